"""Loss curves against steps and against seconds."""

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


def draw_curves(reports: dict[str, dict[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(11, 4.4), layout="constrained")
    by_steps, by_seconds = figure.subplots(1, 2, sharey=True)
    lows, highs = [], []
    for label, report in reports.items():
        steps, epochs = np.array(report["trace"]["steps"]), len(report["loss"])
        smooth = ewma(report["trace"]["loss"], beta=max(1 - 25 / len(steps), 0))
        ends, clock = np.linspace(0, steps[-1], epochs + 1), np.cumsum([0, *report["seconds"]])
        held_out = report["validation"]["loss"]
        (line,) = by_steps.plot(steps, smooth, label=label, linewidth=1.3)
        by_seconds.plot(
            np.interp(steps, ends, clock), smooth, color=line.get_color(), linewidth=1.3
        )
        for axes, marks in ((by_steps, ends), (by_seconds, clock)):
            axes.plot(marks[1:], held_out, "o", color=line.get_color(), markersize=3.5)
        lows.append(min(smooth.min(), *held_out))
        highs.append(max(smooth[len(smooth) // 20 :].max(), *held_out))
    # The first few losses would flatten everything after them.
    margin = 0.1 * (max(highs) - min(lows)) or 0.1
    by_steps.set(xlabel="steps", ylabel="loss", ylim=(min(lows) - margin, max(highs) + 3 * margin))
    by_seconds.set(xlabel="seconds")
    by_steps.legend(frameon=False)
    figure.suptitle("Training loss, smoothed (lines), and validation loss (dots)")
    for axes in (by_steps, by_seconds):
        axes.grid(alpha=0.25)
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=120)
