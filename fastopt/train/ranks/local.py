"""Local steps: each rank trains by itself, and their changes are averaged in the background.

A round sends the change since the last, and lands when the next is sent. A meeting waits for its
round and also averages the optimizers' state, so that any rank's copy of the run can be saved.
"""

from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

import numpy as np

from fastopt.models.weighting import Weighting
from fastopt.runtime._pool import get_num_threads
from fastopt.train.epoch import Pause, Steps, stepping
from fastopt.train.ranks.dense import DenseChanges, packed, unpack
from fastopt.train.ranks.gloo import GlooTeam
from fastopt.train.ranks.plan import plan_for
from fastopt.train.ranks.tables import Place, TableChanges
from fastopt.train.run import Run

_PATIENCE_SECONDS = 3  # how long a run goes on after Ctrl-C, to reach a meeting that can be saved


class LocalSteps:
    """It must be made anew if anything else changes the weights."""

    def __init__(self, run: Run, team: GlooTeam) -> None:
        self._run, self._team, dtype = run, team, run.network.dtype
        by_rows = set(map(id, run.network.moved_by_rows(run.loader.dataset)))
        places = [Place(g, at) for g in run.optimizer.groups for at in range(len(g.params))]
        self._places = places
        tables = [place for place in places if id(place.param) in by_rows]
        dense = [place.param for place in places if id(place.param) not in by_rows]
        sizes = (sum(a.nbytes for a in each) for each in (dense, [p.param for p in tables]))
        self._plan = plan = plan_for(run, team.from_leader(get_num_threads), *sizes)
        self._dense = DenseChanges(team, dense, dtype, plan.gain)
        self._tables = TableChanges(team, tables, dtype, plan.gain) if tables else None
        self._by_rows = by_rows
        self._flying: Future[float] | None = None

    def epoch(self, weighting: Weighting, pressed: list[bool], saves: bool) -> Iterator[Pause]:
        run, plan, batches = self._run, self._plan, len(self._run.loader)
        touches = self._tables.touches if self._tables else []
        with stepping(run, weighting, plan.parts, touches) as steps:
            losses: list[np.ndarray] = []
            reach, first, began = 0.0, steps.batch, steps.seconds

            def own_reach() -> float:
                """After Ctrl-C, how many more batches are worth waiting for. Otherwise 0."""
                pace = (steps.batch - first) / (steps.seconds - began)
                return bool(pressed) * (1 + _PATIENCE_SECONDS * pace)

            while steps.batch < batches:
                meeting = min(
                    (steps.batch // plan.meetings_every + 1) * plan.meetings_every, batches
                )
                until = min((steps.batch // plan.rounds_every + 1) * plan.rounds_every, meeting)
                while steps.batch < until:
                    losses.append(steps.advance(until))
                    yield Pause(steps.batch * run.loader.batch_size * self._team.size, False, False)
                reach = max(reach, self._land(push=until < meeting))
                cut_short = reach and not (saves and meeting - until <= reach)
                if until == meeting or cut_short:
                    reach = max(reach, self._meet(steps, np.concatenate(losses), own_reach()))
                    losses = []
                    rows = steps.batch * run.loader.batch_size * self._team.size
                    yield Pause(rows, until == meeting, reach > 0)
                else:
                    self._send(own_reach(), plan.hot)

    def _send(self, reach: float, least: int | None) -> None:
        def changes(notes: np.ndarray) -> float:
            self._dense.exchange()
            if self._tables:
                self._tables.exchange(notes[:, 1])
            return float(notes[:, 0].max())

        self._dense.send()
        self._flying = self._team.submit(
            changes, reach, self._tables.send(least) if self._tables else 0
        )

    def _land(self, push: bool) -> float:
        """Returns the greatest reach that a rank had sent."""
        if self._flying is None:
            return 0
        reach, self._flying = self._flying.result(), None
        self._dense.land(push)
        if self._tables:
            self._tables.land()
        return reach

    def _meet(self, steps: Steps, losses: np.ndarray, reach: float) -> float:
        run, team = self._run, self._team
        self._send(reach, None)
        reach = self._land(push=False)
        starts = np.arange(steps.batch - len(losses), steps.batch) * run.loader.batch_size
        sizes = np.clip(run.loader.own_rows - starts, 0, run.loader.batch_size)
        sums = np.stack([losses * sizes, sizes])

        def state(notes: np.ndarray) -> Any:
            self._average_state()
            team.add_up(sums)
            return notes.max(axis=0).tolist()

        progress = run.progress
        progress.ceiling, progress.seconds = team.submit(
            state, progress.ceiling, steps.seconds
        ).result()
        run.record(sums[0] / sums[1])
        progress.loss_sum += float(sums[0].sum())
        return reach

    def _average_state(self) -> None:
        """Compact state cannot be added up, so there every rank takes the first one's."""
        team, dtype, averaged = self._team, self._run.network.dtype, []
        for place in self._places:
            for slot in (arrays[place.at] for arrays in place.group.state.plain_arrays):
                is_table = id(place.param) in self._by_rows
                if slot is None or (is_table and TableChanges.averages(slot, place)):
                    continue
                if slot.dtype == dtype:
                    averaged.append(slot)
                else:
                    team.broadcast(slot)
        team.add_up(values := packed(averaged, dtype))
        unpack(values / team.size, averaged)
        counters = [group.state.counters for group in self._run.optimizer.groups]
        team.broadcast(counts := packed(counters, np.dtype(np.int64)))
        unpack(counts, counters)
        if self._tables:
            self._tables.average_state()
            self._tables.restamp()
