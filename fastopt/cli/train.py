"""`fastopt train`"""

import sys
from argparse import Namespace
from functools import partial
from typing import Any, TextIO

import fastopt as fo
from fastopt.cli.inputs import TRAINING, chosen, log_of, reading_options, table_options
from fastopt.cli.output import print_json, print_scores, print_table
from fastopt.tables.training import checkpoint_of
from fastopt.train.ranks import launched

_OWN = "time group loss init validation out resume plot"
_OWN += " optimizer lr beta batch_size patience members dropout sync_every"


def run(args: Namespace) -> None:
    out, options = log_of(args), table_options(args) | reading_options(args)
    finished = args.resume and args.out.exists() and not checkpoint_of(args.out).exists()
    options |= chosen(args, f"{TRAINING} {_OWN}")
    try:
        model = fo.fit_table(
            args.data, args.target, log=partial(print, file=out, flush=True), **options
        )
    except KeyboardInterrupt:
        if not launched()[0]:
            print("To carry on, repeat the command with --resume", file=sys.stderr)
        raise
    if launched()[0]:  # only the first rank prints
        return
    if finished or not (report := model.report):
        if args.json:
            print_json({"model": str(args.out), "finished": True})
        return
    _print_epochs(report, out)
    print("Scores on held-out rows, and in brackets those of a constant:", file=out)
    print_scores(report["scores"], out)
    print(f"Wrote {args.out}", file=out)
    if args.json:
        served = report["scores"].get(report["serves"], {})
        print_json(report | {"model": str(args.out), "validation": served})


def _print_epochs(report: dict[str, Any], out: TextIO) -> None:
    history = report["history"]
    count = len(history["loss"])
    print_table(
        [
            {"epoch": at + 1, "rate": history["lr"][at], "loss": history["loss"][at]}
            | {f"val {name}": values[at] for name, values in history["validation"].items()}
            | {"seconds": round(history["seconds"][at], 3)}
            for at in sorted({*range(0, count, count // 12 + 1), report["epoch"] - 1, count - 1})
        ],
        out,
    )
