"""`solver="lbfgs"`: SciPy's optimizer on our gradient."""

import warnings
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csc_array
from sklearn.exceptions import ConvergenceWarning

from fastopt.data.dataset import Dataset
from fastopt.kernels.update.rows import Rows
from fastopt.models.checks import fitting
from fastopt.models.evaluation import loss_and_gradient
from fastopt.models.mlp import MLP, network_of
from fastopt.models.weighting import weigh
from fastopt.sklearn.conventions import gradient_scale, reporter


def _packed(arrays: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([array.ravel() for array in arrays], dtype=np.float64)


def _dense(grad: Any, param: np.ndarray) -> np.ndarray:
    if not isinstance(grad, Rows):
        return grad
    count = len(grad.indices)
    return (
        csc_array((np.ones(count), grad.indices, np.arange(count + 1)), (len(param), count))
        @ grad.values
    )


def solve(settings: Any, model: MLP, data: Dataset) -> tuple[int, float]:
    """Move the model's weights to a minimum. Returns the iterations, and the loss to report."""
    network = network_of(model)
    weighting = weigh(fitting(network, data), network.loss, network.outputs)
    params, scale = network.params, gradient_scale(model)
    ends = np.cumsum([param.size for param in params])
    is_weight = [any(param is each for each in network.by_role["weights"]) for param in params]
    decay = np.repeat(is_weight, np.diff(ends, prepend=0)) * settings.alpha
    decay = decay / (len(data) * weighting.mean)
    report = reporter(model, data)
    offset = report(0.0)  # SciPy stops by the relative change, so constants matter

    def measure(point: np.ndarray) -> tuple[float, float, np.ndarray]:
        for param, end in zip(params, ends, strict=True):
            param[...] = point[end - param.size : end].reshape(param.shape)
        loss, grads = loss_and_gradient(network, data, weighting)
        pull = decay * point
        return (
            loss,
            float((pull * point).sum()) / 2,
            _packed(list(map(_dense, grads, params))) * scale + pull,
        )

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        try:
            loss, penalty, gradient = measure(point)
        except FloatingPointError:  # the line search went too far
            return np.inf, np.zeros_like(point)
        return loss * scale + offset + penalty, gradient

    limits = {"maxfun": settings.max_fun, "maxiter": settings.max_iter, "gtol": settings.tol}
    result = minimize(objective, _packed(params), method="L-BFGS-B", jac=True, options=limits)
    loss, penalty, _ = measure(result.x)
    iterations = min(result.nit, settings.max_iter)
    if result.status:
        warnings.warn(
            f"lbfgs failed to converge after {iterations} iterations: {result.message}. "
            "Increase max_iter or max_fun, or scale the data.",
            ConvergenceWarning,
            stacklevel=4,
        )
    return iterations, report(loss) + penalty
