"""`fastopt draw`: the library's averages and rules at work on problems small enough to see."""

from argparse import Namespace
from collections.abc import Callable
from typing import Any

import numpy as np

import fastopt as fo
from fastopt.support.ranges import BELOW_ONE
from fastopt.tables import plots
from fastopt.tables.sources import check_output

Surface = Callable[[Any, Any], Any]


def run(args: Namespace) -> None:
    check_output(args.out)
    plots.check_format(args.out)
    usual = 0.98 if args.topic == "averages" else 0.9
    beta = usual if args.beta is None else BELOW_ONE.check("--beta", args.beta)
    figure = plots.Figure(figsize=(11, 4.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    {"averages": _averages, "ravine": _ravine, "saddle": _saddle}[args.topic](left, right, beta)
    plots.save(figure, args.out)
    print(f"Wrote {args.out}")


def _averages(left: Any, right: Any, beta: float) -> None:
    days = np.arange(1, 366)
    series = 20 + 8 * np.sin(days / 58) + np.random.default_rng(1).normal(0, 2.5, len(days))
    for each in sorted({0.5, 0.9, beta}):
        left.plot(days, fo.ewma(series, each), label=f"β = {each:g}")
    right.plot(days, fo.ewma(series, beta, bias_correction=False), "C3", label="uncorrected")
    right.plot(days, fo.ewma(series, beta), "C2", label="corrected")
    titles = "A higher β is smoother, and later", f"Bias correction, at β = {beta:g}"
    for axes, title in zip((left, right), titles, strict=True):
        axes.plot(days, series, ".", color="0.75", markersize=4, zorder=0)
        axes.set(title=title, xlabel="day", ylabel="temperature (made up)", ylim=0)
        axes.legend()


def _descend(
    panels: tuple[Any, Any],
    loss: Surface,
    gradient: Surface,
    start: tuple[float, float],
    rates: tuple[float, float, float, float],
    beta: float,
    steps: int,
) -> None:
    """On the left the paths over contour lines, within its limits, and on the right the losses."""
    left, right = panels
    x, y = np.meshgrid(*(np.linspace(a, b, 200) for a, b in (left.get_xlim(), left.get_ylim())))
    heights = np.sqrt(loss(x, y) - loss(x, y).min())
    left.contour(x, y, heights, 16, colors="0.82", linewidths=0.8)
    rules: dict[Any, Any] = {
        fo.SGD: {},
        fo.Momentum: {"momentum": beta},
        fo.RMSprop: {"alpha": beta},
        fo.Adam: {"betas": (beta, 0.999)},
    }
    for (rule, settings), lr in zip(rules.items(), rates, strict=True):
        path, point = [np.array(start)], np.array(start)
        optimizer = rule(point, lr, **settings)
        while len(path) <= steps and abs(point).max() < 1e6:
            optimizer.step(np.array(gradient(*point)))
            path.append(point.copy())
        style = "--o" if rule is fo.Momentum else "-o"  # its path may lie on SGD's
        left.plot(*np.transpose(path), style, linewidth=1.2, markersize=5, markevery=[-1])
        right.plot(loss(*np.transpose(path)), label=f"{rule.__name__}, lr {lr:g}")
    left.set(xlabel="first weight", ylabel="second weight")
    right.set(xlabel="steps", ylabel="loss", title=f"The loss, at β = {beta:g}")
    right.legend()


def _ravine(left: Any, right: Any, beta: float) -> None:
    left.set(xlim=(-10.5, 3), ylim=(-2.2, 2.2), title="A ravine (+ is its lowest point)")
    left.plot(0, 0, "k+", markersize=10)
    right.set(yscale="log")
    surface = lambda x, y: (x * x + 40 * y * y) / 2, lambda x, y: (x, 40 * y)
    _descend((left, right), *surface, (-10.0, 1.8), (0.047, 0.1, 0.25, 0.3), beta, 50)


def _saddle(left: Any, right: Any, beta: float) -> None:
    left.set(xlim=(-2.2, 1), ylim=(-0.3, 1.6), title="A saddle point (×) and a minimum (+)")
    left.plot(0, 0, "kx", 0, 1, "k+", markersize=10)
    right.set(ylim=(-0.05, 1.2))
    surface = lambda x, y: x * x + (y * y - 1) ** 2 / 2, lambda x, y: (2 * x, 2 * y * (y * y - 1))
    _descend((left, right), *surface, (-2.0, 1e-6), (0.03, 0.03, 0.03, 0.03), beta, 350)
