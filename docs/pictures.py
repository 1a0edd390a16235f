"""Draws the pictures of choosing-an-optimizer.md with fastopt. Run `make pictures`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import fastopt as fo

FOLDER = Path(__file__).with_name("pictures")


def panels(count):
    figure = Figure(figsize=(10, 3.7), layout="constrained")
    return figure, figure.subplots(1, count)


def save(figure, name):
    for axes in figure.axes:
        if axes.get_legend_handles_labels()[0]:
            axes.legend(
                framealpha=0.9, loc="upper left" if "saddle" in axes.get_title() else "best"
            )
    FOLDER.mkdir(exist_ok=True)
    figure.savefig(FOLDER / f"{name}.png", dpi=100)


def contours(axes, surface, xs, ys, levels=14):
    x, y = np.meshgrid(np.linspace(*xs, 200), np.linspace(*ys, 200))
    axes.contour(x, y, surface(x, y), levels, colors="0.82", linewidths=0.8, linestyles="solid")
    axes.set(xlim=xs, ylim=ys, xticks=[], yticks=[])


RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((2048, 2)) * [1, 1.6]
Y = X @ [2, 1] + RANDOM.normal(0, 1.5, len(X))
BEST = np.linalg.lstsq(X, Y)[0]


def regression_path(batch_size, lr, steps):
    """The two weights of a linear model after each step."""
    model = fo.MLP([2, 1], "squared", dtype="float64")
    weights = model.params[0]
    weights[:, 0], path = (-2, -1.5), [(-2, -1.5)]
    optimizer, loader = fo.SGD(weights, lr), fo.Loader(fo.Dataset(X, Y), batch_size)
    while len(path) <= steps:
        for xb, yb in loader:
            optimizer.step(model.loss_and_grad(xb, yb)[1][0])
            path.append(weights[:, 0].copy())
    return np.array(path[: steps + 1])


def excess_loss(a, b):
    a, b, (xx, xy), (_, yy) = a - BEST[0], b - BEST[1], *(X.T @ X / len(X))
    return xx * a * a + 2 * xy * a * b + yy * b * b


def batch_sizes():
    figure, (left, right) = panels(2)
    contours(left, lambda a, b: np.sqrt(excess_loss(a, b)), (-2.5, 3.6), (-2, 2.6))
    for size, name in ((1, "stochastic (1 row)"), (32, "mini-batch (32)"), (2048, "batch (2,048)")):
        path = regression_path(size, 0.04, 20_480 // size)
        left.plot(*regression_path(size, 0.04, 80).T, linewidth=1.2, label=name)
        shown = np.unique(np.geomspace(1, len(path) - 1, 150).astype(int))
        right.loglog(shown * size, excess_loss(*path[shown].T), linewidth=1.2)
    left.set(title="The first 80 steps")
    right.set(title="Ten epochs", xlabel="rows read", ylabel="loss above the optimum")
    save(figure, "batch-sizes")


def bias_correction():
    figure, axes = panels(1)
    days = np.arange(1, 366)
    series = 20 + 8 * np.sin(days / 58) + np.random.default_rng(1).normal(0, 2.5, len(days))
    axes.plot(days, series, ".", color="0.7", markersize=4)
    axes.plot(days, fo.ewma(series, 0.98, bias_correction=False), label="β = 0.98, uncorrected")
    axes.plot(days, fo.ewma(series, 0.98), label="β = 0.98, corrected")
    axes.plot(days, fo.ewma(series, 0.9), label="β = 0.9, corrected", linewidth=1)
    axes.set(xlabel="sample", ylim=0)
    save(figure, "bias-correction")


def descend(make, start, gradient, steps):
    point, path = np.array(start, float), [start]
    optimizer = make(point)
    for _ in range(steps):
        optimizer.step(np.array(gradient(*point)))
        path.append(point.copy())
    return np.array(path)


def paths():
    figure, (ravine, saddle) = panels(2)
    contours(ravine, lambda x, y: np.sqrt(x * x + 40 * y * y), (-10.5, 3), (-2.2, 2.2))
    contours(saddle, lambda x, y: x * x - y * y, (-2.2, 1), (-0.15, 2), 25)
    rates = {
        fo.SGD: (0.047, 0.05),
        fo.Momentum: (0.075, 0.05),
        fo.RMSprop: (0.15, 0.015),
        fo.Adam: (0.3, 0.05),
    }
    for rule, (steep, flat) in rates.items():
        path = descend(
            lambda p, r=rule, lr=steep: r(p, lr), (-10, 1.8), lambda x, y: (x, 40 * y), 40
        )
        ravine.plot(*path.T, "-o", linewidth=1.1, markersize=5, markevery=[-1], label=rule.__name__)
        path = descend(
            lambda p, r=rule, lr=flat: r(p, lr), (-2, 1e-4), lambda x, y: (2 * x, -2 * y), 400
        )
        steps = int(np.argmax(path[:, 1] > 1.9))
        saddle.plot(
            *path[: steps + 1].T, linewidth=1.3, label=f"{rule.__name__}: out in {steps} steps"
        )
    ravine.plot(0, 0, "k+", markersize=10)
    ravine.set(title="40 steps in a ravine (+ is the minimum)")
    saddle.set(title="Leaving a saddle point")
    save(figure, "paths")


def decay():
    figure, (left, right) = panels(2)
    steps = np.arange(3000)
    schedules = {
        "constant": lambda _: 0.08,
        "inverse time": fo.schedules.inverse_time(0.08, 1.0, every=256),
        "cosine": fo.schedules.cosine(0.08, len(steps)),
    }
    for name, schedule in schedules.items():
        left.plot(steps, [schedule(step) for step in steps], label=name)
        losses = excess_loss(*regression_path(8, schedule, len(steps))[1:].T)
        right.semilogy(steps, np.exp(fo.ewma(np.log(losses), 0.98)))
    left.set(xlabel="steps", ylabel="learning rate", ylim=0)
    right.set(xlabel="steps", ylabel="loss above the optimum, smoothed")
    save(figure, "decay")


if __name__ == "__main__":
    for draw in (batch_sizes, bias_correction, paths, decay):
        draw()
