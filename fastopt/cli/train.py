"""`fastopt train`"""

import sys
from argparse import Namespace
from dataclasses import asdict
from functools import partial

import fastopt as fo
from fastopt.cli.inputs import check_output, log_of
from fastopt.cli.output import print_json, print_table
from fastopt.cli.training import experiment_of, report_of, settings_of
from fastopt.support.atomic import scratch_folder, sweep_scratch


def run(args: Namespace) -> None:
    say = partial(print, file=log_of(args), flush=True)
    check_output(args.out, args.data)
    if args.out.exists():
        try:
            fo.MLP.load(args.out)
        except ValueError:
            raise FileExistsError(
                f"{args.out} exists and is not a model: choose another --out"
            ) from None
    checkpoint = args.out.with_name(args.out.name + ".checkpoint")
    if checkpoint.exists() and not args.resume:
        raise FileExistsError(f"{checkpoint} holds an unfinished run: give --resume, or remove it")
    if args.resume and args.out.exists() and not checkpoint.exists():
        sweep_scratch(args.out.resolve().parent)
        finished = f"{args.out} is a finished model, and is left as it is"
        print(f"{finished}. To train another in its place, leave out --resume", file=log_of(args))
        if args.json:
            print_json({"model": str(args.out), "finished": True})
        return
    if args.plot:
        from fastopt.cli import plots

        check_output(args.plot, args.data)
        plots.check_format(args.plot)
        if args.plot.resolve() == args.out.resolve():
            raise ValueError("--plot and --out must be different files")

    with scratch_folder(args.out.resolve().parent) as scratch:
        stored = fo.MLP.load(checkpoint).encoding if checkpoint.exists() else None
        earlier = stored if stored and stored["reading"].get("version", 1) == 1 else None
        experiment, settings = experiment_of(args, scratch, earlier), settings_of(args)
        if args.resume:
            say(f"Resuming {checkpoint}" if checkpoint.exists() else "There is no run to resume")
        try:
            model, history, kept = experiment.best_model(settings, args.patience, checkpoint, say)
        except (fo.DataError, fo.DivergenceError):
            checkpoint.unlink(missing_ok=True)  # it could only fail again
            raise
        except KeyboardInterrupt:
            print("To carry on, repeat the command with --resume", file=sys.stderr)
            raise
    model.save(args.out)
    checkpoint.unlink()

    report = report_of(history)
    final = {name: values[kept] for name, values in report["validation"].items()}
    shown = sorted(
        {*range(0, len(history.loss), len(history.loss) // 12 + 1), kept, len(history.loss) - 1}
    )
    print_table(
        [
            {"epoch": at + 1, "rate": history.lr[at], "loss": report["loss"][at]}
            | {f"val {name}": values[at] for name, values in report["validation"].items()}
            | {"rows/s": round(len(experiment.train) / history.seconds[at])}
            for at in shown
        ],
        log_of(args),
    )
    scores = ", ".join(f"{name} {value:.5g}" for name, value in final.items())
    print(f"Validation after epoch {kept + 1}: {scores}\nWrote {args.out}", file=log_of(args))
    if args.plot:
        plots.draw_curves({settings.optimizer: report}, args.plot)
    if args.json:
        task = "classification" if experiment.problem.classes else "regression"
        summary = {"task": task, "model": str(args.out), "epoch": kept + 1, "validation": final}
        print_json(summary | {"settings": asdict(settings), "history": report})
