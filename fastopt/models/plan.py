"""The words through which Python, the Cython engine and the compiled network talk."""

from typing import NamedTuple

ACTIVATIONS = ("relu", "tanh")
RELU, TANH = range(2)
LOSSES = ("logistic", "softmax", "squared")
LOGISTIC, SOFTMAX, SQUARED = range(3)

# Stages of one call, as bits. _engine.pxd has the same.
FORWARD, SCREEN, SCORE, BACKWARD, FIRST_TILE = 1, 2, 4, 8, 16


class Plan(NamedTuple):
    """One thread's header; a `Layer` for each layer follows. Strides are in bytes."""

    stages: int
    rows: int
    loss_sum: int  # a float64, which each call adds to
    scale: int  # a float64 that multiplies the gradient
    class_weights: int  # an address, or 0
    targets: int
    weights: int
    layers: int
    activation: int
    loss: int
    row_scratch: int  # three values for each row of a tile
    panel_scratch: int
    spare_tile: int
    constants: int  # a one, then from the next cache line on a row of zeros


class Layer(NamedTuple):
    inputs: int
    outputs: int
    weights: int
    biases: int
    x: int  # the tile coming in; the backward pass overwrites it with its gradient
    x_row: int
    z: int  # the tile going out
    z_row: int
    gradient: int  # (inputs + 1) rows of stride gradient_row: the weights', then the biases'
    gradient_row: int
    transposed: int  # the weights, with stride x_row


PLAN_LIKE = (0,) * len(Plan._fields)
LAYER_LIKE = (0,) * len(Layer._fields)
