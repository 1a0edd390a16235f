"""Where scores start, for a loss that predicts amounts through a link such as exp."""

import numpy as np

from fastopt.data.dataset import Dataset
from fastopt.models.architecture import Architecture
from fastopt.models.network import Network
from fastopt.models.standardize import scaling_of
from fastopt.support.team import Team

FAR = 3.0  # a score that the weights could reach only by growing large
_SCORES = np.arange(-80, 80, 0.125)


def _linked(network: Network, scores: np.ndarray) -> np.ndarray:
    """Through a model that passes its input on, as a link may exist only in compiled code."""
    made, data = network.architecture, Dataset(scores)
    passing = Network(Architecture((1, 1), made.loss, made.activation, made.dtype))
    passing.by_role["weights"][0][...] = 1
    with passing.engine(data, data.order(), None) as engine:
        engine.forward(0, out := np.empty((len(scores), 1), made.dtype), True)
    return out[:, 0]


def start_near_the_mean(network: Network, data: Dataset, trained: set[int], team: Team) -> None:
    """If the last biases are still zero, and the mean target's score is far, predict that mean.

    Large weights would otherwise stand in for the biases, and predict wildly for odd rows.
    `trained` has the `id` of each parameter that is not frozen.
    """
    if not network.loss.links_to_amounts:
        return
    last = [layers[-1].params for layers in network.members]
    if any(each["biases"].any() or id(each["biases"]) not in trained for each in last):
        return
    amounts = _linked(network, _SCORES)
    for output, mean in enumerate(scaling_of(data.select(1), team).center):
        gaps = np.nan_to_num(np.abs(amounts - mean), nan=np.inf)
        # A mean that the link only approaches, as exp does 0, has no score.
        if FAR < abs(score := _SCORES[gaps.argmin()]) < _SCORES[-1] and gaps.min() < abs(mean):
            for each in last:
                each["weights"][:, output] *= id(each["weights"]) not in trained
                each["biases"][output] = score
