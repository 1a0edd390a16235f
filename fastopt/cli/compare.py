"""`fastopt compare`"""

import itertools
from argparse import Namespace
from typing import Any

import fastopt as fo
from fastopt.cli.inputs import TRAINING, chosen, log_of, reading_options, table_options
from fastopt.cli.output import print_json, print_table
from fastopt.support.atomic import scratch_folder
from fastopt.tables import plots
from fastopt.tables.course import curves_of
from fastopt.tables.experiment import Experiment
from fastopt.tables.recipe import Settings
from fastopt.tables.sources import Sources, check_output
from fastopt.tables.stage import Stage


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
        sources = Sources(
            args.data,
            args.target,
            args.validation,
            reading=reading_options(args),
            **table_options(args),
        )
        data = sources.load(scratch, lambda line: print(line, file=log_of(args)), None)
        validation = sources.load_validation(data, scratch)
        experiment = Experiment(data, validation, scratch, task=args.task, seed=args.seed)
        print(experiment, file=log_of(args), flush=True)
        stage = Stage(experiment, experiment.training)
        held_out = stage.held_out(experiment.masks[experiment.served], as_trained=True)
        for optimizer, lr, batch_size in grid:
            raced = {"optimizer": optimizer, "lr": lr, "batch_size": batch_size, "members": 1}
            given: Any = chosen(args, TRAINING) | {"schedule": args.schedule or "cosine"}
            settings = stage.complete(Settings(**given, **raced))
            rows.append({"optimizer": optimizer, "lr": settings.lr, "batch": settings.batch_size})
            try:
                run = stage.model(settings), settings, settings.epochs
                report = curves_of(stage.fit(*run, averaged=False, validation=held_out))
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
