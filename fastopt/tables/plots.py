"""Pictures of a training run, and of a model's errors."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fastopt.kernels.ewma import ewma
from fastopt.support.atomic import replacing
from fastopt.support.extras import needs_extra

with needs_extra("cli", "plots"):
    from matplotlib.figure import Figure

_FORMATS = (".png", ".svg", ".pdf")


def check_format(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise ValueError(f"{path} must end in one of {', '.join(_FORMATS)}")


def draw_curves(reports: Mapping[str, Any], path: Path, note: str = "") -> None:
    """A run that diverged has None for its report."""
    figure = Figure(figsize=(11, 4.4), layout="constrained")
    by_epoch, by_seconds = figure.subplots(1, 2, sharey=True)
    lows, highs = [], []
    for label, report in reports.items():
        if report is None:
            by_epoch.plot([], [], "x", label=f"{label}: diverged")
            continue
        steps, epochs = np.array(report["trace"]["steps"]), len(report["loss"])
        smooth = ewma(report["trace"]["loss"], beta=max(1 - 50 / len(steps), 0))
        ends, clock = np.linspace(0, steps[-1], epochs + 1), np.cumsum([0, *report["seconds"]])
        held_out = report["validation"]["loss"]
        (line,) = by_epoch.plot(steps / ends[1], smooth, label=label, linewidth=1.3)
        by_seconds.plot(
            np.interp(steps, ends, clock), smooth, color=line.get_color(), linewidth=1.3
        )
        for axes, marks in ((by_epoch, ends / ends[1]), (by_seconds, clock)):
            axes.plot(marks[1:], held_out, "o", color=line.get_color(), markersize=3.5)
        lows.append(min(smooth.min(), *held_out))
        highs.append(max(smooth[len(smooth) // 20 :].max(), *held_out))
    # The first few losses would flatten everything after them.
    margin = 0.1 * (max(highs) - min(lows)) or 0.1
    by_epoch.set(xlabel="epochs", ylabel="loss", ylim=(min(lows) - margin, max(highs) + 3 * margin))
    by_seconds.set(xlabel="seconds")
    by_epoch.legend(frameon=False)
    figure.suptitle("Training loss, smoothed (lines), and validation loss (dots)")
    figure.supxlabel(note, fontsize="small")
    for axes in (by_epoch, by_seconds):
        axes.grid(alpha=0.25)
    save(figure, path)


def _by_tenths(predicted: np.ndarray, values: np.ndarray) -> tuple[list[float], list[float]]:
    parts = np.array_split(np.argsort(predicted), min(max(len(predicted) // 30, 1), 10))
    return [predicted[part].mean() for part in parts], [values[part].mean() for part in parts]


def draw_errors(
    predicted: np.ndarray,
    y: np.ndarray,
    labels: list[Any],
    importance: Mapping[str, float] | None,
    path: Path,
) -> None:
    """Calibration for probabilities, which have two axes; residuals for other predictions."""
    figure = Figure(figsize=(11 if importance else 6, 4.6), layout="constrained")
    axes, *beside = figure.subplots(1, 2 if importance else 1, squeeze=False)[0]
    if predicted.ndim == 2:
        binary = predicted.shape[1] == 2
        chance = predicted[:, 1] if binary else predicted.max(axis=1)
        marks = _by_tenths(chance, y if binary else predicted.argmax(axis=1) == y)
        ends = [np.min(marks), np.max(marks)]
        axes.plot(ends, ends, color="grey", linewidth=1)
        axes.plot(*marks, "o-")
        event = repr(labels[1]).replace("$", r"\$") if binary else "the predicted class"
        axes.set(
            title="Calibration", xlabel=f"probability of {event}", ylabel="how often it was so"
        )
    else:
        axes.plot(predicted[:5000], (y - predicted)[:5000], ".", markersize=2, alpha=0.3)
        axes.axhline(0, color="grey", linewidth=1)
        axes.plot(*_by_tenths(predicted, y - predicted), "o-")
        axes.set(
            title="Residuals, and their means", xlabel="prediction", ylabel="target − prediction"
        )
    axes.grid(alpha=0.25)
    for other in beside:
        names, rises = zip(*list((importance or {}).items())[:20], strict=True)
        other.barh(range(len(names)), rises)
        other.set_yticks(range(len(names)), [name[:30] for name in names], parse_math=False)
        other.invert_yaxis()
        other.set(title="Importance", xlabel="rise in the loss when the column is shuffled")
    save(figure, path)


def save(figure: Figure, path: Path) -> None:
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=120)
