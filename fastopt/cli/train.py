"""`fastopt train`"""

import sys
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

import fastopt as fo
from fastopt.atomic import scratch_folder, sweep_scratch
from fastopt.cli.defaults import SMALL_ROWS, Settings, cross_validated_decay
from fastopt.cli.inputs import check_output, log_of
from fastopt.cli.job import Job
from fastopt.cli.output import print_json, print_table


def run(args: Namespace) -> None:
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
        job = Job(
            args, scratch, stored if stored and stored["reading"].get("version", 1) == 1 else None
        )
        settings = job.settings()
        model, history, kept = _train(args, job, settings, checkpoint)
    model.absorb_target_scaling()
    model.save(args.out)
    checkpoint.unlink()

    report = job.report(history)
    final = {name: values[kept] for name, values in report["validation"].items()}
    shown = sorted(
        {*range(0, len(history.loss), len(history.loss) // 12 + 1), kept, len(history.loss) - 1}
    )
    print_table(
        [
            {"epoch": at + 1, "rate": history.lr[at], "loss": report["loss"][at]}
            | {f"val {name}": values[at] for name, values in report["validation"].items()}
            | {"rows/s": round(len(job.train) / history.seconds[at])}
            for at in shown
        ],
        job.log,
    )
    scores = ", ".join(f"{name} {value:.5g}" for name, value in final.items())
    print(f"Validation after epoch {kept + 1}: {scores}\nWrote {args.out}", file=job.log)
    if args.plot:
        plots.draw_curves({settings.optimizer: report}, args.plot)
    if args.json:
        task = "classification" if job.problem.classes else "regression"
        summary = {"task": task, "model": str(args.out), "epoch": kept + 1, "validation": final}
        print_json(summary | {"settings": asdict(settings), "history": report})


def _train(
    args: Namespace, job: Job, settings: Settings, checkpoint: Path
) -> tuple[fo.MLP, fo.History, int]:
    """Returns the model, the history, and the epoch whose weights were validated and kept."""
    small = 12 <= len(job.train) < SMALL_ROWS and args.weight_decay is None and not args.patience
    model, resuming = job.model(settings), checkpoint.exists()
    if small:
        settings.weight_decay = cross_validated_decay(
            settings, lambda: job.model(settings), job.train
        )
        print(f"Cross-validation chose a weight decay of {settings.weight_decay:.2g}", file=job.log)
    if args.resume:
        print(f"Resuming {checkpoint}" if resuming else "There is no run to resume", file=job.log)
    plan = f"{settings.optimizer} at {settings.lr:g}, {settings.schedule} schedule"
    print(f"{model}\n{plan}, batches of {settings.batch_size:,}", file=job.log, flush=True)
    patience = None if small else args.patience or settings.epochs
    try:
        history = fo.fit(
            model,
            *settings.build(model, job.train),
            settings.epochs,
            validation=job.validation,
            patience=patience,
            checkpoint=checkpoint,
        )
    except (fo.DataError, fo.DivergenceError):
        checkpoint.unlink(missing_ok=True)  # it could only fail again
        raise
    except KeyboardInterrupt:
        print("To carry on, repeat the command with --resume", file=sys.stderr)
        raise
    if small and job.train is not job.data:
        print(
            f"The data is small, so the saved model is refitted on all {len(job.data):,} rows",
            file=job.log,
        )
        model = job.model(settings)
        fo.fit(model, *settings.build(model, job.data), settings.epochs, progress=False)
    return model, history, len(history.loss) - 1 if small else history.best_epoch or 0
