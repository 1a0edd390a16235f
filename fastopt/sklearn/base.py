"""What the classifier and the regressor share."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.utils import assert_all_finite, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted

from fastopt.data.dataset import Dataset
from fastopt.data.loader import Loader
from fastopt.models.errors import DataError
from fastopt.models.mlp import MLP, network_of
from fastopt.models.weighting import weigh
from fastopt.optim.optimizer import Optimizer
from fastopt.sklearn import lbfgs, validation
from fastopt.sklearn.conventions import convention_of, gradient_scale, reporter
from fastopt.sklearn.solver import Plateau, forget_unused, initialise, make_optimizer, penalty_for
from fastopt.sklearn.weights import adopt, blank_model, current_model, is_adopted
from fastopt.train.errors import DivergenceError
from fastopt.train.history import History
from fastopt.train.loop import fit

_SOLVER_SETTINGS = (
    "solver",
    "alpha",
    "beta_1",
    "beta_2",
    "epsilon",
    "momentum",
    "nesterovs_momentum",
)


def steps_by_batches(estimator: Any) -> bool:
    """The condition for `partial_fit`."""
    if estimator.solver == "lbfgs":
        raise AttributeError("partial_fit needs solver='adam' or 'sgd', not 'lbfgs'")
    return True


@dataclass(repr=False, eq=False)
class BaseMLP(BaseEstimator):
    """The fields are scikit-learn's arguments, with its defaults and meanings."""

    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"
    _: KW_ONLY
    solver: str = "adam"
    alpha: float = 0.0001
    batch_size: Any = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float = 0.001
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: Any = None
    tol: float = 1e-4
    verbose: Any = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: int = 10
    max_fun: int = 15000

    _kept = None  # type: tuple[Any, Optimizer] | None
    _checked = None  # type: list[Any] | None

    if TYPE_CHECKING:
        _model: ClassVar[MLP]

    def _encode(self, y: np.ndarray, first: bool, incremental: bool, classes: Any) -> Any:
        """(targets, loss, outputs)"""
        raise NotImplementedError

    def _validation_score(self, X: np.ndarray, y: np.ndarray, weights: Any = None) -> float:
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """Train until the loss or validation score stalls, or for `max_iter` epochs."""
        return self._fit(X, y, sample_weight)

    @property
    def model_(self) -> MLP:
        """The `fastopt.MLP` that `coefs_` and `intercepts_` describe."""
        return current_model(self)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coefs_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        state.pop("_checked", None)
        if state.pop("_kept", None):
            state["_solver_state"] = self._state_of_solver()
        if not (self.__sklearn_is_fitted__() and is_adopted(self)):
            return {name: value for name, value in state.items() if name != "_model"}
        del state["coefs_"], state["intercepts_"]
        state["model_"] = state.pop("_model")
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({name: value for name, value in state.items() if name != "model_"})
        if "model_" in state:
            adopt(self, state["model_"])

    def _apply(self, method: str, X: Any) -> np.ndarray:
        if not self.__sklearn_is_fitted__():  # scikit-learn's check would build the tags each time
            check_is_fitted(self)
        X = validation.features(self, X)
        try:
            return getattr(self.model_, method)(X)
        except DataError:
            assert_all_finite(X, estimator_name=type(self).__name__, input_name="X")
            raise

    def _check_settings(self, incremental: bool) -> list[int]:
        validation.check_settings(self)
        if self.early_stopping and incremental:
            raise ValueError("partial_fit does not support early_stopping=True")
        hidden = np.atleast_1d(self.hidden_layer_sizes).tolist()
        if any(size <= 0 for size in hidden):
            raise ValueError(f"hidden_layer_sizes must be > 0, got {self.hidden_layer_sizes}.")
        return hidden

    def _fit(
        self, X: Any, y: Any, weights: Any, incremental: bool = False, classes: Any = None
    ) -> Any:
        hidden = self._check_settings(incremental)
        first = not (hasattr(self, "coefs_") and (incremental or self.warm_start))
        numeric = not is_classifier(self)
        X, y = validation.labelled(self, X, y, first, numeric)
        targets, loss, outputs = self._encode(y, first, incremental, classes)
        arrays = [X, targets]
        if weights is not None:
            weights = np.full(len(targets), weights) if np.isscalar(weights) else weights
            arrays.append(check_array(weights, ensure_2d=False, input_name="sample_weight"))
            if arrays[2].shape != (len(targets),):
                raise ValueError(
                    f"sample_weight has shape {arrays[2].shape}, not {(len(targets),)}"
                )
        random = check_random_state(self.random_state)
        if first:
            dtype = np.float64 if self.solver == "lbfgs" else X.dtype
            model = blank_model([X.shape[1], *hidden, outputs], loss, self.activation, dtype)
            initialise(model, random)
            if issparse(X) and self.alpha and self.solver != "lbfgs":
                forget_unused(model, X)
            self._start(model)
        else:
            model = current_model(self)
            if (model.sizes, model.loss) != ((X.shape[1], *hidden, outputs), loss):
                raise ValueError(
                    f"cannot go on training {model} with other layers, outputs or loss"
                )
            if not hasattr(self, "_solver_state"):  # the weights were assigned, and never fitted
                self._start(model)
        if model is not getattr(self, "_model", None):
            adopt(self, model)
        if self.solver == "lbfgs":
            self.n_iter_, self.loss_ = lbfgs.solve(self, model, Dataset(*arrays))
            return self
        held_out = None
        if self.early_stopping:
            self._plateau = Plateau()  # an earlier fit was scored on other rows
            self._best: list[np.ndarray] | None = None
            stratify = targets if not numeric and outputs == 1 else None
            split = {"test_size": self.validation_fraction, "stratify": stratify}
            parts = train_test_split(*arrays, random_state=random, **split)
            arrays, held_out = parts[::2], parts[1::2]
            if len(held_out[1]) < 2:
                raise ValueError("The validation set is too small. Increase 'validation_fraction'")
        self._train(Dataset(*arrays), held_out, incremental, int(random.randint(2**31)))
        return self

    def _start(self, model: MLP) -> None:
        self._plateau = Plateau()
        self.n_layers_, self.n_outputs_, self.t_ = len(model.sizes), model.sizes[-1], 0
        self.out_activation_ = convention_of(model).out_activation
        self.loss_curve_: list[float] = []
        self.validation_scores_: Any = [] if self.early_stopping else None
        self.best_loss_: float | None = None
        self.best_validation_score_: float | None = None
        self._solver_state: dict[str, Any] | None = None
        self._rate, self._kept = self.learning_rate_init, None
        self._best = None

    def _optimizer_for(self, model: MLP, batch_weight: float, incremental: bool) -> Optimizer:
        """`partial_fit` keeps the last one while it can: its state is as large as the model."""
        key = model, batch_weight, *(getattr(self, name) for name in _SOLVER_SETTINGS)
        if incremental and self._kept and self._kept[0] == key:
            return self._kept[1]
        carried = self._state_of_solver() if incremental else None
        carried = carried if carried and carried["rule"] == self.solver else None
        self._rate = self._rate if carried else self.learning_rate_init
        optimizer = make_optimizer(self, model, batch_weight, self._rate)
        if carried:
            # The moments carry over; the settings are this call's, as its batches may differ.
            saved = optimizer.state_dict()
            for group, earlier in zip(saved["groups"], carried["groups"], strict=True):
                group["steps"], group["slots"] = earlier["steps"], group["slots"] | earlier["slots"]
            optimizer.load_state_dict(saved)
        self._kept, self._solver_state = (key, optimizer), None
        return optimizer

    def _state_of_solver(self) -> dict[str, Any] | None:
        return self._kept[1].state_dict() if self._kept else self._solver_state

    def _train(self, data: Dataset, held_out: Any, incremental: bool, seed: int) -> None:
        model = self.model_
        batch_size = min(200 if self.batch_size == "auto" else self.batch_size, len(data))
        batch_weight = batch_size * weigh(data, network_of(model).loss, model.sizes[-1]).mean
        optimizer = self._optimizer_for(model, batch_weight, incremental)
        report, squares = reporter(model, data), penalty_for(model, data, batch_size)
        self.n_iter_, epochs = 0, 1 if incremental else self.max_iter

        def end_epoch(history: History) -> bool:
            penalty = squares() * self.alpha / 2 / batch_weight
            self._record(report(history.loss[-1]) + float(penalty), len(data), held_out)
            return self._adjust(optimizer)

        try:
            loader = Loader(data, batch_size, self.shuffle, seed + self.t_)
            history = fit(model, optimizer, loader, epochs, progress=False, callback=end_epoch)
            if not (incremental or history.stopped_early):
                warnings.warn(
                    f"Stochastic Optimizer: Maximum iterations ({epochs}) reached and the "
                    "optimization hasn't converged yet.",
                    ConvergenceWarning,
                    stacklevel=4,
                )
        except KeyboardInterrupt:
            warnings.warn("Training interrupted by user.", stacklevel=4)
        except DivergenceError as error:
            raise ValueError(str(error)) from error
        if held_out and self._best:
            model.params = self._best

    def _record(self, loss: float, rows: int, held_out: Any) -> None:
        self.n_iter_, self.t_, self.loss_ = self.n_iter_ + 1, self.t_ + rows, loss
        self.loss_curve_.append(loss)
        if self.verbose:
            print(f"Iteration {self.n_iter_}, loss = {loss:.8f}")
        if not held_out:
            self._plateau.record(-loss, self.tol)
            self.best_loss_ = -self._plateau.best
            return
        score = self._validation_score(*held_out)
        self.validation_scores_ = [*(self.validation_scores_ or []), score]
        if self.verbose:
            print(f"Validation score: {score:f}")
        if self._plateau.record(score, self.tol):
            self.best_validation_score_ = score
            self._best = [param.copy() for param in self._model.params]

    def _adjust(self, optimizer: Optimizer) -> bool:
        """Set the next epoch's rate; True means stop. As in scikit-learn, Adam's is constant."""
        schedule = self.learning_rate if self.solver == "sgd" else "constant"
        rate, stalled = self._rate, self._plateau.epochs > self.n_iter_no_change
        if schedule == "invscaling":
            rate = self.learning_rate_init / (self.t_ + 1) ** self.power_t
        elif schedule == "adaptive" and stalled and rate > 1e-6:
            rate, stalled, self._plateau.epochs = rate / 5, False, 0
        if rate != self._rate:
            self._rate, optimizer.lr = rate, rate * gradient_scale(self._model)
        return stalled
