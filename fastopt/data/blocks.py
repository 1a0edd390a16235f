"""Row orders for files beyond memory: large blocks in random order, shuffled within a window.

The page cache is the buffer. A window takes one block from each of equal stretches of the file,
so that every window is a fair sample even of a file that is sorted by label. Large blocks are read
fastest, but if labels change within a stretch, a window needs many small ones to meet them all.
"""

import tempfile
import threading

import numpy as np

from fastopt.data._order import Order
from fastopt.data.dataset import Dataset
from fastopt.data.folder import write_folder
from fastopt.data.mapping import HUGE_PAGE
from fastopt.runtime.limits import allowed_bytes
from fastopt.support.atomic import scratch_folder
from fastopt.support.team import ALONE, Team

WINDOW_BYTES = 1 << 27
_WINDOW_ROWS = 1 << 21  # bounds the table of a window's rows
_STRETCHES = 128
_FINE_STRETCHES = 8192
_FINEST_BYTES = 512
_PROBES = 4096
_FEW_RUNS = 16  # of one target; so few are all met by the usual stretches
_LISTED_ROWS = 1 << 16
_FEWEST_HUGE = 48  # a window of fewer blocks would sample the file too coarsely
_HEADER = 128  # the usual size of a .npy header
_SMALL = 1 << 26  # no process has less room than this, so asking would be a waste of time


def exceeds_memory(data: Dataset) -> bool:
    return data.mapped_bytes > _SMALL and data.mapped_bytes > 0.7 * allowed_bytes()


def window_rows_for(data: Dataset, buffer_bytes: int | None = None) -> int:
    """Three windows are in memory at most: the last, this one and the next."""
    size = buffer_bytes or min(WINDOW_BYTES, allowed_bytes() // 10)
    return min(max(size // max(data.row_bytes, 1), 1), _WINDOW_ROWS)


def _widest_stride(data: Dataset) -> int:
    return max(abs(source.array.strides[0]) for source in data.sources)


def fine_blocks_for(data: Dataset, window_rows: int) -> int:
    """How many blocks a window needs, or 0 if the usual large ones mix the targets well enough.

    They do not if in many places a target is more like a near row's than like a farther one's.
    """
    total = len(data.sources[0].array)
    fine = min(window_rows * _widest_stride(data) // _FINEST_BYTES, window_rows, _FINE_STRETCHES)
    if total <= window_rows or fine <= _STRETCHES or data.sources[-1].matrix is not None:
        return 0
    near = window_rows // fine
    far = max(total // _PROBES, 4 * near)
    starts = np.arange(0, total - far, far)
    order = Order(0)
    order.use_table(0, np.concatenate([starts, starts + near, starts + far]))
    targets = data.labels() if data.label_count else data.select(-1)
    with targets.reading(2 * len(starts)):
        samples = targets.take(order, 0, 3 * len(starts))
    for sample in samples:
        here, beside, beyond = sample.real.astype(np.float64).reshape(3, len(starts), -1)
        with np.errstate(invalid="ignore"):
            gaps = np.abs(beyond - here).sum(axis=1), np.abs(beside - here).sum(axis=1)
        wins, losses = np.count_nonzero(gaps[0] > gaps[1]), np.count_nonzero(gaps[0] < gaps[1])
        if wins - losses > max(4 * np.sqrt(wins + losses), _FEW_RUNS):
            return fine
    return 0


class Blocks:
    """How a dataset's underlying arrays are cut, and how many of its rows each block holds."""

    def __init__(self, data: Dataset, window_rows: int, fine: int = 0) -> None:
        self.data, self.members = data, data.order()
        self.total, stride = len(data.sources[0].array), _widest_stride(data)
        if not fine and window_rows * stride >= _FEWEST_HUGE * HUGE_PAGE and stride <= HUGE_PAGE:
            # Blocks that are the huge pages of the widest file are read three times as fast.
            self.per_window = window_rows * stride // HUGE_PAGE
            self.windows = (self.total * stride + _HEADER) // (self.per_window * HUGE_PAGE) + 1
            starts = np.arange(self.windows * self.per_window + 1) * HUGE_PAGE - _HEADER
            self.edges = np.clip(-(-starts // stride), 0, self.total)
        else:
            self.per_window = min(fine or _STRETCHES, window_rows)
            self.windows = max(-(-self.total // window_rows), 1)
            at = np.arange((blocks := self.windows * self.per_window) + 1)
            self.edges = self.total // blocks * at + self.total % blocks * at // blocks
        self.counts = np.diff(self.edges if len(data) == self.total else self._members_before())

    def _members_before(self) -> np.ndarray:
        """How many of the dataset's rows lie before each edge."""
        before, seen = np.zeros_like(self.edges), 0
        for start in range(0, self.total, _LISTED_ROWS):
            stop = min(start + _LISTED_ROWS, self.total)
            kept = self.members.reached(np.arange(start, stop))
            inside = slice(*np.searchsorted(self.edges, (start, stop), "right"))
            before[inside] = seen + np.searchsorted(kept, self.edges[inside])
            seen += len(kept)
        return before

    def rows_of(self, chosen: np.ndarray) -> np.ndarray:
        starts, sizes = self.edges[chosen], self.edges[chosen + 1] - self.edges[chosen]
        rows = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
        rows += np.arange(len(rows))
        return rows if len(self.data) == self.total else self.members.reached(rows)


class WindowOrder(Order):
    """Position p is row (first + p) mod length of the epoch. With no key, that is file order."""

    def __new__(cls, blocks: Blocks, key: str | None, first: int = 0) -> "WindowOrder":
        return super().__new__(cls, len(blocks.data))  # type: ignore[call-arg]

    def __init__(self, blocks: Blocks, key: str | None, first: int = 0) -> None:
        self._blocks, self._key, self._first = blocks, key, first
        windows, per_window = blocks.windows, blocks.per_window
        self._layout = np.arange(windows * per_window).reshape(windows, per_window)
        for stretch in range(per_window if key else 0):
            turn = Order(windows, [(0, windows, f"{key} stretch {stretch}")]).rows(0, windows)
            self._layout[:, stretch] = stretch * windows + turn
        self._ends = np.cumsum(blocks.counts[self._layout].sum(axis=1))
        self._start, self._table = 0, np.empty(0, np.int64)
        self._reader: threading.Thread | None = None
        self._ahead: tuple[int, np.ndarray] | None = None
        self._held: list[int] = []

    def cover(self, position: int, count: int) -> int:
        end = self._start + len(self._table)
        if self._start <= position and position + count <= end:
            return end
        parts = [
            self._table[position - self._start :] if self._start <= position else self._table[:0]
        ]
        end = position + len(parts[0])
        while end < position + count:
            at = (self._first + end) % int(self._ends[-1])
            window = self._window_at(at)
            rows = self._load(window)
            parts.append(rows[len(rows) - (int(self._ends[window]) - at) :])
            end += len(parts[-1])
        self._start, self._table = position, np.concatenate(parts)
        self.use_table(position, self._table)
        return end

    def _window_at(self, position: int) -> int:
        return int(np.searchsorted(self._ends, position, "right"))

    def _load(self, window: int) -> np.ndarray:
        """This window's rows. The next is read, and its rows are listed, while these are used."""
        if self._reader:
            self._reader.join()
        if not (self._ahead and self._ahead[0] == window):
            self._read(window)
        assert self._ahead
        rows = self._ahead[1]
        self._held.append(window)
        if self._ends[window] < self._ends[-1]:
            following = self._window_at(int(self._ends[window]))
            self._reader = threading.Thread(target=self._read, args=(following,), daemon=True)
            self._reader.start()
        return rows

    def _read(self, window: int) -> None:
        blocks = self._blocks
        chosen = self._layout[window][blocks.counts[self._layout[window]] > 0]
        pager, edges = blocks.data.pager, blocks.edges
        reader = threading.Thread(target=pager.read_ahead, args=(edges[chosen], edges[chosen + 1]))
        reader.start()
        # Mapped pages that were just used would outlast those read ahead, so let go of them.
        while len(self._held) > 2:
            used = self._layout[self._held.pop(0)]
            pager.release(edges[used], edges[used + 1])
        rows = blocks.rows_of(chosen)
        if self._key:
            shuffle = Order(len(rows), [(0, len(rows), f"{self._key} window {window}")])
            rows = rows[shuffle.rows(0, len(rows))]
        reader.join()
        self._ahead = window, rows


def sweep(data: Dataset, in_file_order: bool = False, team: Team = ALONE) -> Order:
    """For a pass in which order does not matter: one that reads a huge file only once.

    It is the same for a whole team, so that each rank can take its span of the positions.
    """
    huge = data.scattered and (in_file_order or team.from_leader(lambda: exceeds_memory(data)))
    if huge and not data.pager.barely_touched(len(data)):
        return WindowOrder(Blocks(data, team.from_leader(lambda: window_rows_for(data))), None)
    return data.order()


def share_of(data: Dataset, team: Team, compact: bool) -> Dataset:
    """This rank's rows. With `compact`, those scattered over a mapped file get files of their own.

    Reading them again then leaves the large file alone. The copy has no name on disk.
    """
    span = team.span(len(data))
    if not (compact and data.scattered and data.mapped_bytes) or data.is_prepared:
        return data.part(span) if team.size > 1 else data
    chunks = data.stored().chunks(sweep(data, True, team), span)
    with scratch_folder(tempfile.gettempdir()) as folder:
        write_folder(
            folder, chunks, False, data.metadata, data.encoding, data.has_ids, data.has_cells
        )
        return Dataset.open(folder)
