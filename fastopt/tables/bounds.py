"""The range of a regression's targets, less any wild ones. Predictions are kept within it."""

import numpy as np

Bounds = tuple[float, float]

_GAP = 6.0  # times as far out as the value before it
_TAIL = 0.02  # of the rows; more are not slips
_FEWEST_EXPLAINED = 3


def _is_explained(far: np.ndarray, cells: np.ndarray) -> bool:
    """Whether one value of a column, or a short run of them, picks out many of the `far` rows."""
    least = max(0.3 * far.sum(), _FEWEST_EXPLAINED)
    for column in cells.T if far.sum() >= least else ():
        own = np.sort(column[far])
        values, counts = np.unique(own, return_counts=True, equal_nan=False)
        trimmed = len(own) // 5
        for low, high in ([values[counts.argmax()]] * 2, (own[trimmed], own[-1 - trimmed])):
            inside = (column >= low) & (column <= high)
            if (inside & far).sum() >= max(least, inside.sum() / 4):
                return True
    return False


def tame_range(y: np.ndarray, cells: np.ndarray) -> Bounds:
    """A target is wild if a wide gap cuts it off and no column explains it. A long tail is not."""
    values, by_row = np.sort(y.ravel()), y.reshape(len(y), -1)
    at = int(len(values) * _TAIL) + 1
    if len(values) <= 20 or values[at] == values[-1 - at]:
        return float(values[0]), float(values[-1])

    def end_of(tail: np.ndarray, other_end: float) -> float:
        distances = np.abs(tail - other_end)
        for gap in np.flatnonzero(distances[1:] > _GAP * distances[:-1]):
            far = (np.abs(by_row - other_end) >= distances[gap + 1]).any(axis=1)
            if not _is_explained(far, cells):
                return float(tail[gap])
        return float(tail[-1])

    return end_of(values[at::-1], values[-1 - at]), end_of(values[-1 - at :], values[at])
