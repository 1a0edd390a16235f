"""`fastopt compare`"""

import itertools
from argparse import Namespace
from typing import Any

import fastopt as fo
from fastopt.cli import plots
from fastopt.cli.inputs import check_output, log_of
from fastopt.cli.output import print_json, print_table
from fastopt.cli.training import experiment_of, report_of, settings_of
from fastopt.support.atomic import scratch_folder


def run(args: Namespace) -> None:
    check_output(args.out, args.data)
    plots.check_format(args.out)
    usual = ["adam"] if args.lrs or args.batch_sizes else ["sgd", "momentum", "rmsprop", "adam"]
    grid = itertools.product(
        args.optimizers or usual, args.lrs or [None], args.batch_sizes or [None]
    )
    rows: list[dict[str, Any]] = []
    reports = {}
    with scratch_folder(args.out.resolve().parent) as scratch:
        experiment = experiment_of(args, scratch)
        for optimizer, lr, batch_size in grid:
            settings = settings_of(args, optimizer=optimizer, lr=lr, batch_size=batch_size)
            settings.complete(len(experiment.train))
            rows.append({"optimizer": optimizer, "lr": settings.lr, "batch": settings.batch_size})
            try:
                report = report_of(experiment.fit(settings)[1])
            except fo.DivergenceError as error:
                rows[-1]["note"] = f"diverged at step {error.step}"
                continue
            reports[f"{optimizer}, lr {settings.lr:g}, batch {settings.batch_size}"] = report
            rows[-1] |= {"steps": report["trace"]["steps"][-1], "seconds": sum(report["seconds"])}
            rows[-1] |= {"loss": report["loss"][-1]}
            rows[-1] |= {f"val {name}": values[-1] for name, values in report["validation"].items()}
    rows.sort(key=lambda row: row.get("val loss", float("inf")))
    print_table(rows, log_of(args))
    if not reports:
        raise FloatingPointError("every run diverged: try lower rates with --lrs")
    plots.draw_curves(reports, args.out)
    print(f"Wrote {args.out}", file=log_of(args))
    if args.json:
        print_json(rows)
