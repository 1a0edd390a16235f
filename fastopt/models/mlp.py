"""`MLP`: the public face of a linear model or a multi-layer perceptron."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastopt.data.dataset import Dataset
from fastopt.models import evaluation, stored
from fastopt.models.activation import Activation
from fastopt.models.architecture import Architecture, as_given
from fastopt.models.checks import fitting, standardize
from fastopt.models.loss import Loss
from fastopt.models.network import Network
from fastopt.models.parameters import Parameters
from fastopt.models.weighting import weigh
from fastopt.support import owners, storage
from fastopt.support.fixed import Fixed
from fastopt.support.ranges import whole
from fastopt.support.services import service


def _is_table(given: Any) -> bool:
    if isinstance(given, list | tuple):
        return not given or isinstance(given[0], str | os.PathLike | Mapping)
    if isinstance(given, str | os.PathLike):
        return not os.fspath(given).endswith(".npy")
    return hasattr(given, "keys") or hasattr(given, "columns")


def _of_the_network(name: str, doc: str) -> Any:
    return property(
        lambda model: getattr(model._network, name),
        lambda model, value: setattr(model._network, name, value),
        doc=doc,
    )


class MLP:
    """A stack of dense layers: a linear model, or a multi-layer perceptron. Its settings are
    fixed once it is made.

    Args:
        sizes: The widths from inputs to outputs. Two sizes make a linear model.
        loss: What training makes small: "logistic", "softmax", "squared", "huber", "quantile",
            "poisson", "gamma" or a `Loss`.
        activation: What follows each hidden layer: "relu", "silu", "gelu" (the exact form), "tanh",
            "logistic", "identity" or an `Activation`.
        dtype: "float32" or "float64". Data of any real dtype is converted as it is read.
        seed: Chooses the initial weights and dropout's masks.
        dropout: The share of each hidden layer's values that a training step zeroes (Srivastava et
            al., 2014).
        input_scale: Learn a factor for each input. Each starts at 1.
        members: Train this many networks, up to 1,024, in one pass over the data, and predict from
            the mean of their scores.
        embeddings: (count, width) for each field of a dataset's `ids`. Each id picks a row of
            learnt values, which join the inputs; `sizes[0]` does not count them.
        numeric_embeddings: (pieces, width). Each input also gives `width` values, which are learnt
            piecewise-linear functions of it (Gorishniy et al., 2022). A third number limits that to
            the first so many inputs.
    """

    sizes = Fixed[tuple[int, ...]]()
    loss = Fixed[str | Loss]()
    activation = Fixed[str | Activation]()
    dtype = Fixed[np.dtype]()
    dropout = Fixed[float]()
    input_scale = Fixed[bool]()
    members = Fixed[int]()
    embeddings = Fixed[tuple[tuple[int, int], ...]]()
    numeric_embeddings = Fixed[tuple[int, ...] | None]()
    knots = property(lambda model: model._network.knots, doc="Of numeric embeddings, or None.")
    scaling = _of_the_network("scaling", "The centre and spread of each input, or None.")
    encoding = _of_the_network("encoding", "That of the table that it was trained on, or None.")

    def __init__(
        self,
        sizes: Sequence[int],
        loss: str | Loss = "logistic",
        activation: str | Activation = "relu",
        dtype: Any = "float32",
        seed: int = 0,
        *,
        dropout: float = 0.0,
        input_scale: bool = False,
        members: int = 1,
        embeddings: Sequence[tuple[int, int]] | None = None,
        numeric_embeddings: tuple[int, ...] | None = None,
    ) -> None:
        options = dropout, input_scale, members, seed, embeddings, numeric_embeddings
        self._hold(Network(Architecture.checked(sizes, loss, activation, dtype, *options)))
        self._network.initialise(seed)

    def _hold(self, network: Network) -> None:
        self._network, made = network, network.architecture
        self.sizes, self.dtype = made.sizes, made.dtype
        self.loss, self.activation = as_given(made.loss), as_given(made.activation)
        self.dropout, self.input_scale, self.members = made.dropout, made.input_scale, made.members
        self.embeddings, self.numeric_embeddings = made.embeddings, made.numeric_embeddings
        owners.register(self, network.block)

    def __repr__(self) -> str:
        return str(self._network.architecture)

    @property
    def params(self) -> list[np.ndarray]:
        """For each member, any input scales and embeddings, and then W1, b1, W2, b2, ..."""
        return Parameters(self._network.params)

    @params.setter
    def params(self, values: Sequence[Any]) -> None:
        expected, given = [p.shape for p in self.params], [np.shape(value) for value in values]
        if given != expected:
            raise ValueError(f"expected parameters of shapes {expected}, got {given}")
        self.params[:] = values

    @property
    def named_params(self) -> dict[str, list[np.ndarray]]:
        """The same arrays by their roles, such as "weights" and "biases"."""
        return {role: Parameters(arrays) for role, arrays in self._network.by_role.items()}

    def standardize(self, data: Any) -> None:
        """From now on, centre and scale inputs by the mean and spread that they have in `data`.

        Numeric embeddings that have no knots yet take them from it too.

        Args:
            data: A dataset, or an array of features.
        """
        standardize(self._network, data)

    def loss_and_grad(
        self, X: Any, y: Any, weights: Any = None, ids: Any = None, *, step: int | None = None
    ) -> tuple[float, list[Any]]:
        """The mean loss of a batch, and its gradient in new arrays ordered like `params`.

        Any loader's batch can be passed as it is, even (X, y, ids). The gradient of an embedding,
        and of the weights of sparse features, is `Rows`.

        Args:
            X: Features.
            y: Targets.
            weights: A weight for each row.
            ids: For embeddings.
            step: The number of the step, which chooses dropout's masks. Only dropout needs it.
        """
        network = self._network
        if step is None and self.dropout:
            raise TypeError("a model with dropout needs step=, a number that differs at each step")
        if self.embeddings and ids is None:
            weights, ids = None, weights
        data = fitting(network, Dataset(X, y, *[weights] * (weights is not None), ids=ids))
        weighting = weigh(data, network.loss, network.outputs)
        step = -1 if step is None else whole("step", step, 0)
        return evaluation.loss_and_gradient(network, data, weighting, step)

    @property
    def report(self) -> dict[str, Any] | None:
        """Of a model from `fit_table`: its held-out scores, its settings and its history."""
        return self._network.recipe and self._network.recipe.get("report")

    def evaluate(self, data: Any, class_weight: Any = None, **reading: Any) -> dict[str, float]:
        """The loss, with accuracy and AUC or with RMSE, as they apply.

        A model of a table also takes a table. That adds average precision, and under names such as
        "baseline_loss" what a constant would score.

        Args:
            data: A dataset with targets, or a table.
            class_weight: As for `fit`.
            **reading: Options for reading a table, as for `convert`.
        """
        network = self._network
        if network.recipe or (network.encoding and _is_table(data)):
            return service("evaluate_table")(network, data, class_weight, reading)
        weighting = weigh(fitting(network, data), network.loss, network.outputs, class_weight)
        return evaluation.metrics_of(network, data, weighting)

    def importance(self, table: Any, seed: int = 0, **reading: Any) -> dict[str, float]:
        """For each column, largest first: how much the loss rises when its values are shuffled.

        Args:
            table: Rows with targets, which the model was not trained on.
            seed: Chooses the shuffles.
            **reading: Options for reading a table, as for `convert`.
        """
        return service("importance")(self._network, table, seed, reading)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write an ONNX file, with an input for each column of the table. It needs `onnx`.

        Args:
            path: The file to write.
        """
        service("export")(self._network, path)

    def predict(self, X: Any = None, ids: Any = None, **reading: Any) -> np.ndarray:
        """A label or a value for each row: of shape (rows,), or (rows, k) if a row has k
        targets.

        Args:
            X: An array, a .npy path or a dataset. A model of a table also takes table files, a data
                frame, a dict or a list of dicts, and then returns the table's own labels.
            ids: For embeddings, unless `X` is a dataset that has them.
            **reading: Options for reading a table, as for `convert`.
        """
        network = self._network
        if network.encoding and _is_table(X):
            return service("predict_table")(network, X, reading)
        return evaluation.predictions(network, self._inputs(X, ids))

    def predict_proba(self, X: Any = None, ids: Any = None, **reading: Any) -> np.ndarray:
        """A column for each class. With several logistic outputs, each one's chance of a 1.

        Args:
            X: As for `predict`.
            ids: For embeddings, unless `X` is a dataset that has them.
            **reading: Options for reading a table, as for `convert`.
        """
        network = self._network
        if not (network.task.has_labels and network.loss.has_link):
            raise ValueError(f"a model with the {self.loss} loss has no probabilities: use predict")
        if network.encoding and _is_table(X):
            return service("table_probabilities")(network, X, reading)
        return evaluation.probabilities(network, self._inputs(X, ids))

    def _inputs(self, X: Any, ids: Any) -> Dataset:
        if ids is not None and isinstance(X, Dataset):
            raise TypeError("a dataset carries its own ids: make it as Dataset(X, ids=ids)")
        given = X if ids is None else Dataset(X, ids=ids)
        return fitting(self._network, given, labelled=False, empty=True)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file, atomically.

        Args:
            path: The file to write.
        """
        storage.write(path, {"model": stored.state_of(self._network)})

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        loss: Loss | None = None,
        activation: Activation | None = None,
    ) -> "MLP":
        """Read a model. A file holds no code.

        Args:
            path: A file that `save` wrote, or a checkpoint of `fit`.
            loss: The loss again, if it is your own.
            activation: The activation again, if it is your own.
        """
        contents, declared = storage.read(path), {"loss": loss, "activation": activation}
        try:
            stored.check_declarations(contents["model"], declared)
            return model_of(stored.network_from(contents["model"], declared), cls)
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise ValueError(f"cannot load the model in {path}: {error}") from None

    def __getstate__(self) -> dict[str, Any]:
        return stored.state_of(self._network) | {"declared": self._network.architecture.own}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._hold(stored.network_from(state, state.get("declared", {})))


def network_of(model: MLP) -> Network:
    return model._network


def model_of(network: Network, kind: type[MLP] = MLP) -> MLP:
    model = kind.__new__(kind)
    model._hold(network)
    return model
