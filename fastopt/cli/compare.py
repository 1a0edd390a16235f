"""`fastopt compare`"""

import itertools
from argparse import Namespace
from typing import Any

import fastopt as fo
from fastopt.atomic import scratch_folder
from fastopt.cli import plots
from fastopt.cli.inputs import check_output
from fastopt.cli.job import Job
from fastopt.cli.output import print_json, print_table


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
        job = Job(args, scratch)
        for optimizer, lr, batch_size in grid:
            settings = job.settings(optimizer=optimizer, lr=lr, batch_size=batch_size)
            model = job.model(settings)
            rows.append({"optimizer": optimizer, "lr": settings.lr, "batch": settings.batch_size})
            try:
                built = settings.build(model, job.train)
                report = job.report(
                    fo.fit(model, *built, settings.epochs, validation=job.validation)
                )
            except fo.DivergenceError as error:
                rows[-1]["note"] = f"diverged at step {error.step}"
                continue
            reports[f"{optimizer}, lr {settings.lr:g}, batch {settings.batch_size}"] = report
            rows[-1] |= {"steps": report["trace"]["steps"][-1], "seconds": sum(report["seconds"])}
            rows[-1] |= {"loss": report["loss"][-1]}
            rows[-1] |= {f"val {name}": values[-1] for name, values in report["validation"].items()}
    rows.sort(key=lambda row: row.get("val loss", float("inf")))
    print_table(rows, job.log)
    if not reports:
        raise FloatingPointError("every run diverged: try lower rates with --lrs")
    plots.draw_curves(reports, args.out)
    print(f"Wrote {args.out}", file=job.log)
    if args.json:
        print_json(rows)
