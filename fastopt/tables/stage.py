"""One set of training rows with its features, and the models that are fitted to it."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastopt.data._gather import Source
from fastopt.data.dataset import Dataset, through
from fastopt.data.loader import Loader
from fastopt.data.program import Builder
from fastopt.models.mlp import MLP, network_of
from fastopt.models.network import Network
from fastopt.models.standardize import Scaling
from fastopt.tables import carry
from fastopt.tables.experiment import Experiment
from fastopt.tables.features.inputs import Inputs, tables_of, with_scales
from fastopt.tables.features.quantities import VALUE
from fastopt.tables.features.tallies import Tallies
from fastopt.tables.prepare import read_through
from fastopt.tables.problem import declared
from fastopt.tables.recipe import Settings
from fastopt.tables.scores import best_constant
from fastopt.train.history import History
from fastopt.train.loop import fit
from fastopt.train.ranks.plan import parts_for

_CHUNK_CELLS = 1 << 22


class Stage:
    """Features that were tallied over the `chosen` rows of the sample, and those rows to train on.

    Of a dataset beyond the sample, all other rows train too, but for those held out by a rule.
    """

    def __init__(
        self, experiment: Experiment, chosen: np.ndarray, before: "Stage | None" = None
    ) -> None:
        """A stage `before` it lends its choice of features, so that its model can carry on."""
        self.experiment, self.chosen = experiment, chosen
        self._tallies: Tallies = before._tallies if before else experiment.tallies_for(chosen)
        sample, stored, problem = experiment.sample, experiment.stored, experiment.problem
        self.rows = round(chosen.mean() * len(stored)) if sample.is_whole else len(stored)
        features, by_fold = self._tallies.of(chosen)
        self.features: dict[str, Any] = with_scales(
            features | {"rows": int(chosen.sum())}, before.features if before else None
        )
        if time := features["time"]:
            (moments,) = experiment.layout.values([(time["of"], VALUE)], sample.cells[chosen])
            self.features["time"] = time | {
                "last": max(float(np.nanmax(moments)), time.get("last", -np.inf))
            }
        self.inputs = Inputs(self.features, experiment.layout)
        self.bounds = problem.bounds_of(sample, chosen)
        whole = read_through(
            Inputs(self.features, experiment.layout, by_fold), stored, self._labels(stored)
        )
        self.train = sample.of(whole, chosen) if sample.is_whole else self._weighted(whole)

    def _labels(self, stored: Dataset) -> list[Source]:
        """A wild target is taken for the nearest that is not."""
        y, *weights = stored.sources[1:]
        if not self.bounds:
            return [y, *weights]
        (low, high), builder = self.bounds, Builder(int(np.prod(y.shape)))
        if not self.experiment.sample.is_whole:
            low, high = 2 * low - high, 2 * high - low
        raised = [builder.where(at, -np.inf, low, low, at) for at in range(builder.cells)]
        kept = [builder.where(at, high, np.inf, high, at) for at in raised]
        return [through(y, builder.program(kept), "d"), *weights]

    def _weighted(self, whole: Dataset) -> Dataset:
        """Held-out rows get no weight, which leaves the order of reading as it is."""
        experiment = self.experiment
        if self.chosen.all():
            return whole
        holdouts, sources = experiment.holdouts, experiment.stored.sources
        every = Dataset(*(source.array for source in (sources[0], *sources[2:])))
        held = np.sort(experiment.sample.rows[~self.chosen])

        def chunks() -> Any:
            by_rule = holdouts and (holdouts.time or holdouts.group)
            for at in range(0, len(every), size := _CHUNK_CELLS // experiment.layout.width + 1):
                rows = slice(at, at + size)
                count = min(size, len(every) - at)
                weights = (
                    every.select(1)[rows][0].ravel().astype("f")
                    if len(sources) > 2
                    else np.ones(count, "f")
                )
                if holdouts and by_rule:
                    weights[holdouts.outside(every.select(0)[rows][0].reshape(count, -1))] = 0
                weights[held[slice(*held.searchsorted([at, at + count]))] - at] = 0
                yield (weights,)

        weights = Dataset.write(experiment.scratch / "weights", chunks(), overwrite=True).sources[0]
        ids = whole.sources[-1:] if whole.has_ids else ()
        return whole.with_sources([*whole.sources[:2], weights, *ids], whole.has_ids)

    def held_out(self, chosen: np.ndarray | None, as_trained: bool = False) -> Dataset:
        """Rows of the sample, or with None the user's own validation rows."""
        experiment = self.experiment
        stored = experiment.validation if chosen is None else experiment.stored
        assert stored is not None
        data = read_through(
            self.inputs, stored, self._labels(stored) if as_trained else stored.sources[1:]
        )
        return data if chosen is None else experiment.sample.of(data, chosen)

    def complete(self, settings: Settings) -> Settings:
        if init := self.experiment.init:
            made = init.architecture
            shape: dict[str, Any] = {
                "hidden": list(made.sizes[1:-1]),
                "activation": made.activation,
                "members": made.members,
            }
            settings = replace(settings, **shape, numeric_embeddings=made.numeric_embeddings or ())
        classes = self.experiment.problem.classes
        return replace(settings).complete(self.rows, self.inputs.width, self.features, classes)

    def model(self, settings: Settings, start: Network | None = None, smoothing: float = 0) -> MLP:
        experiment, problem = self.experiment, self.experiment.problem
        model = MLP(
            [self.inputs.width, *settings.hidden, problem.outputs],
            declared(problem.loss)(smoothing=smoothing) if smoothing else problem.loss,
            settings.activation,
            start.dtype if start else problem.dtype,
            settings.seed,
            dropout=settings.dropout,
            input_scale=bool(settings.hidden),
            members=settings.members,
            embeddings=tables_of(self.features),
            numeric_embeddings=settings.numeric_embeddings or None,
        )
        network, sample = network_of(model), experiment.sample
        y = sample.y.clip(*self.bounds) if self.bounds else sample.y
        constant = best_constant(network, y[self.chosen], sample.weights[self.chosen])
        network.encoding, network.helpers["inputs"] = experiment.encoding, self.inputs
        network.recipe = {"features": self.features, "width": experiment.layout.width}
        network.recipe |= {"bounds": self.bounds, "constant": constant}
        network.target_scaling = problem.targets if network.loss.name == "squared" else None
        scaling = network.target_scaling
        if start:
            carry.copy_weights(start, network)
            if scaling and not start.target_scaling:  # into the units that are learnt
                network.target_scaling = Scaling(
                    -scaling.center / scaling.spread, 1 / scaling.spread
                )
                network.absorb_target_scaling()
                network.target_scaling = scaling
        else:
            for last in (layers[-1].params for layers in network.members):
                last["weights"] *= 0.1 * self._unit(network)
                last["biases"][...] = 0 if scaling else constant
        return model

    def _unit(self, network: Network) -> float:
        targets = self.experiment.problem.targets
        raw = targets and not (network.target_scaling or network.loss.has_link)
        return float(targets.spread[0]) if targets and raw else 1.0

    def fit(
        self, model: MLP, settings: Settings, epochs: int, averaged: bool = True, **options: Any
    ) -> History:
        team = self.experiment.team
        loader = Loader(
            self.train,
            settings.batch_size,
            seed=settings.seed,
            rank=team.rank,
            world_size=team.size,
        )
        unit = self._unit(network_of(model))
        updates = len(loader) * parts_for(loader, settings.sync_every)
        optimizer = settings.optimizer_for(model, len(loader), updates, unit, averaged)
        history = fit(model, optimizer, loader, epochs, sync_every=settings.sync_every, **options)
        if averaged and "patience" not in options:
            with optimizer.averaged():
                average = [param.copy() for param in model.params]
            model.params = average
        return history
