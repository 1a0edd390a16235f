"""Runs worklists on one GPU. A step queues a copy and a launch, and waits for nothing."""

import ctypes
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fastopt.kernels.update._worklist import FIELDS, Worklist
from fastopt.kernels.update.cuda.groups import lanes_for
from fastopt.kernels.update.cuda.picks import GROUPS_PER_BLOCK, PICKS, groups_in_row, words_for
from fastopt.kernels.update.cuda.ptx import ptx_of
from fastopt.kernels.update.cuda.staging import Stagings
from fastopt.kernels.update.formats import FORMATS
from fastopt.kernels.update.variant import Spec
from fastopt.rules.parts import MOST_TERMS
from fastopt.runtime.cuda.driver import (
    Event,
    call,
    cu,
    is_capturing,
)
from fastopt.runtime.cuda.gpu import gpu
from fastopt.runtime.cuda.streams import current_streams, handle_of, unordered
from fastopt.support.extras import needs_extra

with needs_extra("cuda", "arrays on a GPU"):
    from fastopt.kernels.update.cuda import kernel as kernels
    from fastopt.kernels.update.cuda import phase_kernels, row_kernels

FORMAT, GROUP, SETTINGS, FIRST_BLOCK, BLOCKS, SOURCE, LENGTH = map(
    FIELDS.index, ("format", "group", "settings", "first_block", "blocks", "source", "length")
)


class Launch(NamedTuple):
    """Adjacent rows that share a kernel."""

    kernel: Any
    rows: int
    count: int  # type: ignore[assignment]
    blocks: int
    source: int  # of the first row
    is_empty: bool


class Launcher:
    def __init__(self, number: int) -> None:
        self.number, self.context = number, gpu(number).context
        self._functions: dict[Any, Any] = {}
        self._stagings = Stagings(self.context)
        self._lock = threading.Lock()
        with self.context:
            self._fence = Event()

    def run(self, worklist: Worklist, stream: Any = None) -> None:
        def kernel_for(group: int, number: int, by_rows: bool) -> Any:
            spec = worklist.groups[group][0].specs[number]
            kernel = (
                row_kernels.update_kernel(spec.for_rows) if by_rows else kernels.update_kernel(spec)
            )
            others = [phase_kernels.phase_kernel(phase) for phase in spec.phases]
            others += [phase_kernels.MEANS_KERNEL] * bool(spec.rule.means)
            if by_rows and worklist.groups[group][0].averages:
                averaging.add(kernel)
                others.append(row_kernels.NOTE_KERNEL)
            if spec.rule.passing and stream is not None:
                raise ValueError(
                    f"{spec.rule.name} multiplies on the current stream: leave out stream="
                )
            if others:
                phases[kernel] = spec.phases
                with self._lock, self.context:
                    for other in others:
                        self._function(other)
            return kernel

        averaging: set[Any] = set()
        phases: dict[Any, list[Spec]] = {}
        words = MOST_TERMS * any(variant.rule.means for variant, _ in worklist.groups)
        with self._staged(worklist, stream, kernel_for, words) as (handle, launches, layouts, sums):
            worklist.mark_written()
            for index, launch in enumerate(launches):
                kernel, rows, count, blocks = launch[:4]
                shared = blocks, handle, rows, count, layouts, worklist.control
                for phase in () if launch.is_empty else phases.get(kernel, ()):
                    self._launch(phase_kernels.phase_kernel(phase), *shared, sums)
                    if phase.kind == "tensor":
                        ends = phase.targets[0], phase.targets[-1]
                        self._launch(
                            phase_kernels.MEANS_KERNEL, count, handle, rows, *ends, sums, 0
                        )
                    elif phase.kind == "element":
                        worklist.transform(launch.source)
                self._launch(kernel, *shared, not index)
                if kernel in averaging:
                    self._launch(row_kernels.NOTE_KERNEL, *shared, 0)

    def find_norm(self, worklist: Worklist, stream: Any = None) -> None:
        def kernel_for(group: int, number: int, by_rows: bool) -> Any:
            return (row_kernels if by_rows else kernels).norm_kernel(FORMATS[number])

        staged = self._staged(worklist, stream, kernel_for, 1, measuring=True)
        with staged as (handle, launches, layouts, sums):
            done = 0
            for kernel, rows, count, blocks, *_ in launches:
                self._launch(
                    kernel, blocks, handle, rows, count, layouts, worklist.control, sums + 8 * done
                )
                done += blocks
            self._launch(kernels.TOTAL_KERNEL, 1, handle, sums, done, 0, worklist.control, 0)

    @contextmanager
    def _staged(
        self, worklist: Worklist, stream: Any, kernel_for: Any, sums: int, measuring: bool = False
    ) -> Iterator[tuple[int, list[Launch], int, int]]:
        """Queue the upload. Yields the stream, the launches, and where layouts and sums lie.

        There are so many `sums` for each block.
        """
        worklist.check()
        streams = (
            current_streams(worklist.owners, self.number) if stream is None else [handle_of(stream)]
        )
        rows, layouts = worklist.export()
        picks = _list_picks(worklist, rows, by_element=measuring) if worklist.pickers else []
        rows, runs = _sorted_by_kernel(rows, kernel_for)
        runs = [(kernel, part) for kernel, run in runs for part in _turns(kernel, run)]
        blocks, settings = rows[:, BLOCKS], [values.view(np.int64) for _, values in worklist.groups]
        starts = np.cumsum([rows.size + len(layouts), *map(len, settings + picks)])
        with self._lock, self.context:
            if is_capturing(streams[0]):
                raise RuntimeError(
                    "a fastopt step cannot be captured in a CUDA graph, because a replay would "
                    "not see new rates or addresses: call step outside the graph"
                )
            for kernel, _ in runs:  # compile first: a failure must not leave half a step done
                self._function(kernel)
            words = int(starts[-1])
            staging = self._stagings.take(8 * (words + (sums and sums * int(blocks.sum()))))
            base, launches = staging.device.address, []
            rows[:, SETTINGS] = base + 8 * starts[rows[:, GROUP]]
            if picks:
                numbers = rows[by_rows := rows[:, PICKS] > 0, PICKS] - 1
                rows[by_rows, PICKS] = base + 8 * starts[len(settings) + numbers]
            for kernel, run in runs:
                ends = np.cumsum(blocks[run])
                rows[run, FIRST_BLOCK] = ends - blocks[run]
                address = base + run.start * rows.strides[0]
                first, count = rows[run.start], run.stop - run.start
                empty = count == 1 and not first[LENGTH]
                launches.append(
                    Launch(kernel, address, count, int(ends[-1]), int(first[SOURCE]), empty)
                )
            np.concatenate([rows.ravel(), layouts, *settings, *picks], out=staging.words[:words])
            for other in streams[1:]:
                self._fence.record(other)
                self._fence.hold(streams[0])
            try:
                call(cu.cuMemcpyHtoDAsync, base, staging.pinned.address, 8 * words, streams[0])
                yield streams[0], launches, base + rows.nbytes, base + 8 * words
            finally:
                # No allocator knows of work on a stream that the caller has named.
                held = unordered(worklist.owners) if stream is None else worklist.owners
                self._stagings.send(staging, streams[0], held)
            for other in streams[1:]:  # or its allocator might reuse a gradient too soon
                staging.finished.hold(other)

    def _function(self, kernel: Any) -> Any:
        if kernel not in self._functions:
            ptx = ptx_of(kernel, self.context.capability, call(cu.cuDriverGetVersion))
            name = re.findall(r"\.entry\s+([\w$]+)", ptx)[0]
            module = call(cu.cuModuleLoadData, ptx.encode() + b"\0")
            self._functions[kernel] = call(cu.cuModuleGetFunction, module, name.encode())
        return self._functions[kernel]

    def _launch(self, kernel: Any, blocks: int, stream: int, *words: int) -> None:
        arguments = tuple(map(int, words)), (ctypes.c_int64,) * len(words)
        shape = blocks, 1, 1, kernels.THREADS, 1, 1
        call(cu.cuLaunchKernel, self._function(kernel), *shape, 0, stream, arguments, 0)


def _list_picks(worklist: Worklist, rows: np.ndarray, by_element: bool) -> list[np.ndarray]:
    """The words of each gradient of rows. Its row gets its blocks, and its number from 1."""
    listed = list(map(words_for, worklist.pickers))
    for number, at in enumerate(np.flatnonzero(rows[:, PICKS])):
        (distinct, width), variant = listed[number][:2], worklist.groups[rows[at, GROUP]][0]
        lanes = 1 if by_element else lanes_for(variant.specs[rows[at, FORMAT]].formats)
        rows[at, BLOCKS] = max(-(-distinct * groups_in_row(width, lanes) // GROUPS_PER_BLOCK), 1)
        rows[at, PICKS] = number + 1
    return listed


def _turns(kernel: Any, run: slice) -> list[slice]:
    """Rows with a matrix phase share a workspace, and so go one by one."""
    if kernel.rule and kernel.rule.passing:
        return [slice(at, at + 1) for at in range(run.start, run.stop)]
    return [run]


def _sorted_by_kernel(
    rows: np.ndarray, kernel_for: Any
) -> tuple[np.ndarray, list[tuple[Any, slice]]]:
    kinds = (rows[:, GROUP] * len(FORMATS) + rows[:, FORMAT]) * 2 + (rows[:, PICKS] > 0)
    by_kind = {k: kernel_for(*divmod(k // 2, len(FORMATS)), k % 2) for k in set(kinds.tolist())}
    distinct = list(dict.fromkeys(by_kind[kind] for kind in sorted(by_kind)))
    if len(distinct) == 1:
        return rows, [(distinct[0], slice(0, len(rows)))]
    ranks = np.array([distinct.index(by_kind[kind]) for kind in kinds.tolist()])
    ends = np.cumsum(np.bincount(ranks)).tolist()
    runs = zip(distinct, map(slice, [0, *ends], ends), strict=False)
    return rows[np.argsort(ranks, kind="stable")], list(runs)


launcher = cache(Launcher)
