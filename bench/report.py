"""Writes one Markdown report, with its chart, from pytest-benchmark's JSON.

python -m bench.report RESULTS.json REPORT.md [EARLIER.md]

Sections that the run lacks are taken from the earlier report, with their own hardware.
"""

import ast
import json
import sys
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from bench.race import BEST, LIMIT, OURS

WHOLE_JOBS = "whole_jobs"
ORDER = (
    WHOLE_JOBS,
    "quality",
    "tables",
    "fit",
    "embeddings",
    "ranks",
    "sklearn",
    "drop_in",
    "loader",
    "torch",
    "jax",
    "step",
    "ewma",
    "process",
    "gpu",
)


def duration(seconds: float) -> str:
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{float(f'{seconds / size:.3g}'):g} {unit}"


def ratios(info: dict[str, Any]) -> dict[str, list[float]]:
    """For each other contender, its time over ours in each round."""
    times = dict(info["seconds"])
    ours = times.pop(OURS)
    found = {name: [t / o for t, o in zip(ts, ours, strict=True)] for name, ts in times.items()}
    if peers := [values for name, values in found.items() if name != LIMIT]:
        found[BEST] = min(peers, key=median)
    return found


def ratio_text(name: str, *values: float) -> str:
    if name == LIMIT:
        return "–".join(f"{100 * value:.0f}" for value in values) + "%"
    return "–".join(f"{value:.2f}" if value < 3 else f"{value:.1f}" for value in values) + "x"


def race_row(info: dict[str, Any]) -> list[str]:
    found, seconds = ratios(info), median(info["seconds"][OURS])
    cells = {
        name: f"{ratio_text(name, median(v))} ({ratio_text(name, min(v), max(v))[:-1]})"
        for name, v in found.items()
    }
    peers = "; ".join(f"{name} {cell}" for name, cell in cells.items() if name not in (BEST, LIMIT))
    verdicts = [
        f"{ratio_text(name, goal)}{'' if name in (BEST, LIMIT) else f' {name}'}: "
        + ("met" if median(found[name]) >= goal else "**missed**")
        for name, goal in info["targets"].items()
    ]
    speed = float(f"{info.get('rows', 0) / seconds:.3g}")
    rate = f", {speed:,.0f} rows/s" if speed else ""
    return [
        info["case"],
        duration(seconds) + rate,
        peers,
        cells.get(LIMIT, ""),
        "; ".join(verdicts),
    ]


def gauge_row(info: dict[str, Any]) -> list[str]:
    value, most, unit = median(info["values"]), info["most"], info["unit"]
    spread = f" ({min(info['values']):.3g}–{max(info['values']):.3g})" * (len(info["values"]) > 1)
    verdict = f"{most:g} {unit}: {'met' if value <= most else '**missed**'}" if most else ""
    return [info["case"], f"{value:.3g} {unit}{spread}", verdict]


def table(head: list[str], rows: list[list[str]]) -> list[str]:
    lines = [f"| {' | '.join(cells)} |" for cells in (head, ["---"] * len(head), *rows)]
    return [*lines, ""] if rows else []


def title_of(name: str) -> str:
    if name == WHOLE_JOBS:
        return "Whole jobs"
    source = Path(__file__).with_name(f"test_{name}.py").read_text()
    return str(ast.get_docstring(ast.parse(source)))


def section(infos: list[dict[str, Any]]) -> list[str]:
    head = ["Case", "fastopt", "Times as fast as", "Of the limit", "Target"]
    lines = table(head, [race_row(i) for i in infos if "seconds" in i])
    lines += table(["Case", "Measured", "At most"], [gauge_row(i) for i in infos if "values" in i])
    if family := [median(ratios(info)[BEST]) for info in infos if "family" in info]:
        mean = geometric_mean(family)
        verdict = "met" if mean >= 2 else "**missed**"
        summary = f"Over the {len(family)} other shapes, the geometric mean against"
        lines += [f"{summary} the fastest peer is {mean:.2f}x (target 2x: {verdict}).", ""]
    return lines


def draw(infos: list[dict[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.8), layout="constrained")
    colours = {OURS: "C3", "torch fused": "C0", "Optax": "C2"}
    for axes, chart in zip(figure.subplots(1, 2, sharey=True), ("size", "threads"), strict=True):
        lines = defaultdict(list)
        for info in (info for info in infos if info.get("chart") == chart):
            for name in colours.keys() & info["seconds"].keys():
                size = info["elements"] if chart == "threads" else None
                x = info.get("threads", info["elements"])
                lines[name, size].append(
                    (x, info["elements"] / median(info["seconds"][name]) / 1e9)
                )
        for (name, size), points in sorted(lines.items(), key=lambda item: item[0][0] != OURS):
            style = "o--" if size and size > 10**7 else "o-"
            label = f"{name}, {size / 1e6:g}M" if size else name
            axes.plot(*zip(*sorted(points), strict=True), style, color=colours[name], label=label)
        axes.set(xlabel="parameters" if chart == "size" else "threads")
        axes.set_xscale("log") if chart == "size" else axes.locator_params("x", integer=True)
        axes.grid(alpha=0.25)
        if lines:
            axes.legend(frameon=False)
    figure.axes[0].set(ylabel="billion parameters a second", ylim=0)
    figure.suptitle("One float32 Adam step")
    figure.savefig(path, dpi=110)


def hardware_of(machine: dict[str, Any]) -> str:
    own, cpu = machine["fastopt"], machine["cpu"]
    widest = next((f for f in ("avx512f", "avx2", "asimd") if f in cpu.get("flags", ())), "unknown")
    return (
        f"*{cpu.get('brand_raw')} (family {cpu.get('family')}, {widest}), "
        f"{own['threads']} threads, {own['memory'] / 2**30:.0f} GiB, {machine['system']}; "
        f"OpenBLAS kernels: {', '.join(own['blas'])}. Sizes: {own['scale']}.*"
    )


def write(results: dict[str, Any], path: Path, earlier: str = "") -> None:
    machine, sections = results["machine_info"], defaultdict(list)
    for benchmark in results["benchmarks"]:
        file, info = Path(benchmark["fullname"].partition("::")[0]), benchmark["extra_info"]
        name = file.stem.removeprefix("test_")
        sections[WHOLE_JOBS if info.get("whole_job") else name].append(info)
    sections.get(WHOLE_JOBS, []).sort(key=lambda info: info["whole_job"])
    versions = ", ".join(map(" ".join, machine["fastopt"]["versions"].items()))
    lines = [
        "# Benchmark results",
        "",
        "Whole jobs come first, then their parts, then single kernels. "
        "Ratios are medians over interleaved rounds, with the lowest and highest in brackets. "
        "Below 1x, fastopt is slower. `docs/benchmarks.md` gives the method.",
        "",
        f"Versions: Python {machine['python_version']}, {versions}.",
        "",
    ]
    kept = dict(part.split("\n", 1) for part in earlier.split("\n## ")[1:])
    for name in ORDER:
        if infos := sections.get(name):
            lines += [f"## {title_of(name)}", "", hardware_of(machine), "", *section(infos)]
            if name == "step":
                draw(infos, path.with_suffix(".png"))
                lines += [f"![Adam's throughput against size and threads]({path.stem}.png)", ""]
        elif title_of(name) in kept:
            lines += [f"## {title_of(name)}", kept[title_of(name)]]
    path.write_text("\n".join(lines))


if __name__ == "__main__":
    results, report, *others = map(Path, sys.argv[1:])
    write(json.loads(results.read_text()), report, "".join(map(Path.read_text, others)))
    print(report.read_text())
