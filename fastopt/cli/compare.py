"""`fastopt compare`"""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from fastopt.cli.inputs import TRAINING, chosen, log_of, reading_options, table_options
from fastopt.cli.output import print_json, print_table
from fastopt.support.atomic import scratch_folder
from fastopt.tables import plots
from fastopt.tables.experiment import Experiment
from fastopt.tables.race import DEMO_SETTINGS, Outcome, Race, demo_data, entrants
from fastopt.tables.recipe import Settings
from fastopt.tables.sources import Sources, check_output

_RACED = "optimizer", "lr", "batch_size", "beta", "schedule"


def run(args: Namespace) -> None:
    check_output(args.out, args.data)
    plots.check_format(args.out)
    if args.schedule and args.schedules:
        raise ValueError("give --schedule or --schedules, not both")
    say = partial(print, file=log_of(args), flush=True)
    given = {name: value for name, value in chosen(args, TRAINING).items() if value is not None}
    raced = {name: values for name in _RACED if (values := getattr(args, f"{name}s"))}
    asked = entrants(given if args.data else DEMO_SETTINGS | given, raced)
    with scratch_folder(args.out.resolve().parent) as scratch:
        race = Race(_experiment(args, scratch, say), asked)
        say(shared := _shared_settings(race))
        say(f"A constant prediction has a validation loss of {race.constant_loss:.5g}")
        outcomes = list(race.outcomes())
    rows = sorted(map(_row, outcomes), key=lambda row: row.get("val loss", float("inf")))
    print_table(rows, log_of(args))
    for outcome in outcomes:
        if outcome.trouble:
            say(f"{_label(outcome.settings, race)}: {outcome.trouble}. {_advice(outcome)}")
    curves = {_label(outcome.settings, race): outcome.curves for outcome in outcomes}
    if not any(curves.values()):
        raise FloatingPointError("every run diverged: try lower rates with --lrs")
    plots.draw_curves(curves, args.out, shared)
    say(f"Wrote {args.out}")
    if args.json:
        print_json(rows)


def _experiment(args: Namespace, scratch: Path, say: Callable[[str], Any]) -> Experiment:
    if not args.data:
        if args.target or args.validation or any(table_options(args).values()):
            raise ValueError("options about columns need a table: name its file")
        say("No data was given, so this is the demo's: 32 random numbers and a label of 0 or 1")
    sources = Sources(
        args.data or demo_data(),
        args.target,
        args.validation,
        reading=reading_options(args),
        **table_options(args),
    )
    data = sources.load(scratch, say, None)
    validation = sources.load_validation(data, scratch)
    experiment = Experiment(data, validation, scratch, task=args.task, seed=args.seed)
    say(str(experiment))
    return experiment


def _differs(race: Race, name: str) -> bool:
    return len({getattr(settings, name) for settings in race.settings}) > 1


def _label(settings: Settings, race: Race) -> str:
    parts = [settings.optimizer, f"lr {settings.lr:g}", f"batch {settings.batch_size}"]
    parts += [f"β {settings.beta:g}"] if settings.beta is not None else []
    return ", ".join(parts + [settings.schedule] * _differs(race, "schedule"))


def _shared_settings(race: Race) -> str:
    first = race.settings[0]
    names = "epochs", "schedule", "decay_rate", "warmup", "weight_decay", "dropout", "seed"
    values = {name: getattr(first, name) for name in names if not _differs(race, name)}
    listed = [
        f"{name.replace('_', ' ')} {value:{'g' * isinstance(value, float)}}"
        for name, value in values.items()
        if value is not None
    ]
    network = f"Network {'-'.join(map(str, race.sizes))} with {first.activation}"
    return ", ".join(
        [network + " and numeric embeddings" * bool(first.numeric_embeddings), *listed]
    )


def _row(outcome: Outcome) -> dict[str, Any]:
    settings, curves, trouble, _ = outcome
    row = {"optimizer": settings.optimizer, "lr": settings.lr, "batch": settings.batch_size}
    row |= {} if settings.beta is None else {"beta": settings.beta}
    row |= {"schedule": settings.schedule}
    if curves:
        row |= {"steps": curves["trace"]["steps"][-1], "seconds": round(sum(curves["seconds"]), 4)}
        row |= {"loss": curves["loss"][-1]}
        row |= {f"val {name}": values[-1] for name, values in curves["validation"].items()}
    return row | ({"note": trouble} if trouble else {})


def _advice(outcome: Outcome) -> str:
    lr = outcome.settings.lr
    if not outcome.went_far:
        return f"Its steps may be too short: try --lrs {lr * 10:g},{lr * 100:g}, or more --epochs"
    return f"Its steps may be too long: try --lrs {lr / 10:g},{lr / 100:g}, or --warmup 100"
