"""A dataset with some rows held out, and the features that the others give."""

from pathlib import Path
from typing import Any

import numpy as np

from fastopt.data.dataset import Dataset, through
from fastopt.data.program import Builder
from fastopt.models.network import Network
from fastopt.models.weighting import weigh
from fastopt.support.options import option
from fastopt.support.team import ALONE, Team
from fastopt.tables import carry
from fastopt.tables.features.fitting import choose_features
from fastopt.tables.features.quantities import Layout
from fastopt.tables.features.signals import fit_signals, signals_of
from fastopt.tables.features.tallies import Tallies
from fastopt.tables.holdouts import LATER, NEW, SIMILAR, Holdouts, find_time
from fastopt.tables.problem import Problem, declared
from fastopt.tables.read.names import Names
from fastopt.tables.read.spelling import TEXT
from fastopt.tables.recipe import SMALL_ROWS
from fastopt.tables.sample import Sample


class Experiment:
    """`time` and `group` name the question that training serves. `init` is a model to carry on."""

    def __init__(
        self,
        data: Dataset,
        validation: Dataset | None,
        scratch: Path,
        *,
        task: str | None = None,
        loss: Any = None,
        time: str | None = None,
        group: str | None = None,
        init: Network | None = None,
        seed: int = 0,
        team: Team = ALONE,
    ) -> None:
        self.team = team if len(data) >= SMALL_ROWS else ALONE  # those who train on it
        self.scratch, self.init, self.encoding = scratch, init, data.encoding
        if data.encoding and "cells" in data.encoding and not data.has_cells:
            self.encoding = None  # only its features were kept
        self.problem = Problem(data, task, loss, init)
        self._inherited: dict[str, Any] | None = None
        self.stored, self.validation = data.stored(), validation and validation.stored()
        if init:
            self._inherit(init)
        weigh(self.stored, declared(self.problem.loss), self.problem.outputs, team=self.team)
        self.sample = sample = Sample(self.stored, seed)
        self.layout = Layout(self.encoding, sample.cells.shape[1])
        self._time, self._group = self._column("time", time), self._column("group", group)
        if self._time and self.layout.columns[self._time]["kind"] == TEXT:
            raise ValueError(
                f"the time {time!r} holds text: if those are dates, give {option('date_format')}"
            )
        self.holdouts, self.training = None, np.ones(len(sample.y), bool)
        if validation is None:
            labels = sample.y.ravel() if self.problem.classes else None
            self.holdouts = Holdouts(
                self.layout, sample.cells, labels, self._time, self._group, seed
            )
            self.training = self.holdouts.training

    def _inherit(self, init: Network) -> None:
        labels = (
            init.encoding
            and self.encoding
            and carry.relabelling(init.encoding["target"], self.encoding["target"])
        )
        self._inherited, self.encoding = carry.adapted(init, self.encoding)
        if isinstance(labels, np.ndarray):
            builder = Builder(1)
            program = builder.program([builder.lookup(0, labels)])

            def relabelled(data: Dataset) -> Dataset:
                cells, y, *weights = data.sources
                return data.with_sources([cells, through(y, program), *weights])

            self.stored = relabelled(self.stored)
            self.validation = self.validation and relabelled(self.validation)

    def _column(self, what: str, name: Any) -> str | None:
        if name is None:
            return None
        names = Names(list(self.layout.columns), [])
        if not (places := names.places(str(name))):
            raise ValueError(
                f"for {option(what)}, the features have {names.lacking(str(name))}. The target, "
                "constants and text that never repeats are not among them"
            )
        return names.all[places[0]]

    @property
    def served(self) -> str:
        return LATER if self._time else NEW if self._group else SIMILAR

    @property
    def masks(self) -> dict[str, np.ndarray | None]:
        """Each question's rows of the sample. None stands for the user's own validation rows."""
        return dict(self.holdouts.masks) if self.holdouts else {self.served: None}

    def __str__(self) -> str:
        mask = self.masks[self.served]
        held = len(self.validation or ()) if mask is None else int(mask.sum())
        hint = f" (if it is a count, give {option('task', 'regression')})" * self._might_be_counts()
        return f"Task: {self.problem}{hint}; {len(self.stored):,} rows, validated on {held:,}"

    def _might_be_counts(self) -> bool:
        classes = self.encoding["target"]["classes"] if self.encoding else [0]
        return self.problem.classes > 2 and all(type(label) is int for label in classes)

    def tallies_for(self, chosen: np.ndarray) -> Tallies:
        """Of features that know only these rows of the sample."""
        sample, problem = self.sample, self.problem
        y, weights = sample.y[chosen], sample.weights[chosen]
        if not weights.any():
            raise ValueError("every training row has the weight 0")
        problem.measure(sample, chosen)
        y = sample.y.clip(*problem.bounds) if problem.bounds else sample.y
        if (features := self._inherited) is None:
            signals = fit_signals(y[chosen], problem.classes, weights)
            (rows,) = (chosen & (sample.weights > 0)).nonzero()
            time = (
                self.holdouts.time
                if self.holdouts
                else self._time or find_time(self.layout, sample.cells)
            )
            features = choose_features(
                self.layout,
                sample.cells,
                rows,
                signals_of(signals, y[rows]),
                [self._group],
                time,
                bool(self._time),
            ) | {"signals": signals}
        unit = sample.weights / weights[weights > 0].mean()
        return Tallies(
            features,
            self.layout,
            sample.cells,
            sample.rows,
            signals_of(features["signals"], y),
            unit,
        )
