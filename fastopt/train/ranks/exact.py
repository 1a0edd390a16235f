"""Exact steps: every rank applies the gradient of the joint batch."""

import math
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastopt.kernels.update.rows import RowBuffer, Rows
from fastopt.models.weighting import Weighting
from fastopt.support import storage
from fastopt.train.divergence import examine, first_ceiling
from fastopt.train.epoch import Pause, opened
from fastopt.train.ranks.dense import packed, unpack
from fastopt.train.ranks.gloo import GlooTeam
from fastopt.train.run import Run, positions_in


class ExactSteps:
    def __init__(self, run: Run, team: GlooTeam) -> None:
        self._run, self._team = run, team

    def epoch(self, weighting: Weighting, pressed: list[bool], saves: bool) -> Iterator[Pause]:
        run, loader, progress = self._run, self._run.loader, self._run.progress
        optimizer, size, unit = run.optimizer, loader.batch_size, run.network.unit_weight(weighting)
        groups, seconds, began = (
            positions_in(run.network, optimizer),
            progress.seconds,
            time.perf_counter(),
        )
        shares = np.array([loader.rows_of_rank(rank) for rank in range(self._team.size)])
        with opened(run, weighting) as (cursor, order, engine):
            grads = [engine.workspace.grads[at] for group in groups for at in group]
            while cursor.batch < len(loader):
                sizes = np.clip(shares - (start := cursor.batch * size), 0, size)
                own, joint, rates = int(sizes[self._team.rank]), int(sizes.sum()), run.next_rates(1)
                loss, finite = engine.gradient(start, own, 1 / (joint * unit), optimizer.steps)
                loader.dataset.check_files()
                if own:
                    mean = loss / (own * unit)
                    progress.ceiling = progress.ceiling or first_ceiling(mean)
                    if not (finite and math.isfinite(mean) and mean <= progress.ceiling):
                        positions = range(start, start + own)
                        progress.ceiling = examine(
                            run, order, weighting, positions, mean, finite, rates.max()
                        )
                added, loss, stopping = self._added(
                    grads, own > 0, loss / unit, bool(pressed), rates
                )
                optimizer.step(added)
                run.took(rates)
                run.record(np.array([loss / joint]))
                cursor.batch += 1
                progress.loss_sum += loss
                progress.seconds = seconds + time.perf_counter() - began
                if cursor.batch == len(loader):
                    self._end()
                yield Pause(cursor.batch * size * self._team.size, True, stopping)

    def _added(
        self, grads: list[Any], has_rows: bool, loss: float, pressed: bool, rates: np.ndarray
    ) -> tuple[list[Any], float, bool]:
        """The sums of the ranks' gradients and losses, and whether Ctrl-C was pressed on any."""
        team, dense = self._team, [grad for grad in grads if not isinstance(grad, RowBuffer)]
        values = packed(dense, self._run.network.dtype)
        if not has_rows:
            values[:] = 0

        def gradient(notes: np.ndarray) -> np.ndarray:
            team.add_up(values)
            return notes

        # Rates cannot be negative, so the sign is free.
        notes = team.submit(gradient, loss, math.copysign(rates.sum(), -pressed or 1)).result()
        if not np.allclose(sums := abs(notes[:, 1]), sums[0], 1e-6, 0):
            raise ValueError(
                f"the ranks' schedules disagree after {self._run.optimizer.steps} steps"
            )
        unpack(values, dense)
        added = list(grads)
        if len(dense) < len(grads):
            own = {at: g.copy() for at, g in enumerate(grads) if isinstance(g, RowBuffer)}
            kept = slice(None if has_rows else 0)
            lists = team.gather([[rows.indices[kept], rows.values[kept]] for rows in own.values()])
            for at, of_ranks in zip(own, zip(*lists, strict=True), strict=True):
                added[at] = Rows(*map(np.concatenate, zip(*of_ranks, strict=True)))
        return added, float(notes[:, 0].sum()), bool(np.signbit(notes[:, 1]).any())

    def _end(self) -> None:
        """Processors of different types round differently, so the first rank's weights prevail."""
        run, team, block = self._run, self._team, self._run.network.block
        digests, seconds = zip(
            *team.gather([storage.digest(block), run.progress.seconds]), strict=True
        )
        if len(set(digests)) > 1:
            block[...] = team.from_leader(lambda: block)
        run.progress.seconds, run.progress.trained = max(seconds), True
