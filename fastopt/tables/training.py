"""`fit_table`: from a table to a model, with scores that say how far to trust it."""

import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from fastopt.models import stored
from fastopt.models.errors import DataError
from fastopt.models.mlp import MLP, model_of, network_of
from fastopt.models.network import Network
from fastopt.support import storage
from fastopt.support.atomic import scratch_folder, sweep_scratch
from fastopt.support.options import option
from fastopt.support.team import ALONE, Team
from fastopt.tables.course import train
from fastopt.tables.experiment import Experiment
from fastopt.tables.features.inputs import needed_columns
from fastopt.tables.problem import declared
from fastopt.tables.recipe import Settings
from fastopt.tables.sharing import datasets_for
from fastopt.tables.sources import Sources, check_output
from fastopt.train import ranks
from fastopt.train.errors import DivergenceError
from fastopt.train.ranks.agreement import insist_on

Place = str | os.PathLike[str]
_READING = "missing", "not_missing", "decimal", "date_format", "encoding", "header"


def checkpoint_of(out: Path) -> Path:
    return out.with_name(out.name + ".checkpoint")


def _check_files(table: Any, out: Path | None, plot: Path | None, resume: bool) -> None:
    if out is None and resume:
        raise ValueError("resume needs out=, beside which the checkpoint lies")
    if out:
        check_output(out, table)
        if out.exists():
            try:
                MLP.load(out)
            except ValueError as error:
                if "is your own" not in str(error):
                    raise FileExistsError(
                        f"{out} exists and is not a model: choose another {option('out')}"
                    ) from None
        if (checkpoint := checkpoint_of(out)).exists() and not resume:
            raise FileExistsError(
                f"{checkpoint} holds an unfinished run: give {option('resume', True)}, or remove it"
            )
        if checkpoint.exists() and "recipe" not in storage.read(checkpoint)["model"]:
            raise ValueError(
                f"{checkpoint} is from an earlier fastopt, whose defaults this one cannot resume: "
                "use it as a model as it is, finish it with that version, or remove it"
            )
    if plot:
        from fastopt.tables import plots

        check_output(plot, table)
        plots.check_format(plot)
        if out and plot.resolve() == out.resolve():
            raise ValueError(f"{option('plot')} and {option('out')} must be different files")


def _earlier(init: Any, settings: Mapping[str, Any]) -> tuple[Network | None, Any]:
    """The model to carry on, and the part of its encoding that it uses."""
    if init is None:
        return None, None
    network = network_of(init if isinstance(init, MLP) else MLP.load(init))
    if not network.recipe:
        raise ValueError(
            "init must be a model that fit_table or `fastopt train` of this version made"
        )
    if fixed := [
        name for name in ("hidden", "activation", "members") if settings.get(name) is not None
    ]:
        raise ValueError(f"{fixed[0]} cannot be chosen with init, whose layers are kept")
    if not (encoding := network.encoding):
        return network, None
    needed = set(needed_columns(network.recipe["features"]))
    return network, encoding | {"columns": [c for c in encoding["columns"] if c["name"] in needed]}


def fit_table(
    table: Any,
    target: Any = None,
    *,
    time: str | None = None,
    group: str | None = None,
    weight: str | None = None,
    loss: Any = None,
    effort: str = "default",
    init: MLP | Place | None = None,
    task: str | None = None,
    drop: Any = (),
    text: Any = (),
    validation: Any = None,
    out: Place | None = None,
    resume: bool = False,
    plot: Place | None = None,
    progress: bool | None = None,
    log: Callable[[str], Any] | None = None,
    distributed: bool = True,
    **options: Any,
) -> MLP:
    """Train the default model on a table. Its `report` has the scores on held-out rows.

    The recipe largely follows Holzmüller et al. (2024), [Better by
    Default](https://arxiv.org/abs/2407.04491).

    Args:
        table: CSV or TSV files (which may be gzipped), Parquet files, a folder of them, or a data
            frame, or a dataset.
        target: The column to predict. A dataset knows its own.
        time: A column of dates or numbers. Train for rows later than these, and validate on the
            last.
        group: A column of ids. Train for new ones, and validate on ids that were held out.
        weight: A column of sample weights.
        loss: As for `MLP`, or with its setting, as in "quantile:0.9". It implies the task. By
            default the target decides.
        effort: "fast", "default" or "best". Each takes about five times as long as the last.
        init: A model, or its file, to carry on from.
        task: "classification" or "regression". By default the target decides.
        drop: Columns to leave out.
        text: Columns to read as categories, whatever they look like.
        validation: A table to validate with. No rows are then held out.
        out: Where to save the model. A checkpoint lies beside it meanwhile.
        resume: Finish the run in that checkpoint.
        plot: Where to draw the loss curves.
        progress: Show a bar. By default, only on a terminal.
        log: Called with each line of what `fastopt train` would say, as `print` could be.
        distributed: Under `torchrun` or in a process group, all ranks must make this call, and
            train one model together. False makes this process train by itself.
        **options: Those for reading, as for `convert`, and the training options of `fastopt train`:
            `hidden`, `activation`, `members`, `dropout`, `optimizer`, `lr`, `beta`, `weight_decay`,
            `batch_size`, `epochs`, `patience`, `schedule`, `decay_rate`, `warmup`, `seed` and
            `sync_every`.
    """
    with (team := ranks.join() if distributed else ALONE).together():
        say = log if log and team.leads else lambda line: None
        reading = {name: options.pop(name) for name in _READING if name in options}
        if unknown := sorted(options.keys() - Settings.__dataclass_fields__):
            raise TypeError(f"fit_table has no option {unknown[0]!r}")
        settings, (start, earlier) = Settings(effort, **options), _earlier(init, options)
        if (loss := None if loss is None else declared(loss)) and task is None:
            task = "classification" if loss.kind.has_labels else "regression"
        questions: Any = {"task": task, "loss": loss, "time": time, "group": group}
        named = {"target": target, "time": time, "group": group, "weight": weight, "task": task}
        named |= {"drop": drop, "seed": settings.seed, "effort": effort}
        insist_on(team, {name: str(value) for name, value in named.items()})
        own = {"loss": loss, "activation": settings.activation}
        out, plot = (None if each is None else Path(each) for each in (out, plot))
        if team.from_leader(lambda: _is_finished(table, out, plot, resume, say)):
            return _leaders(team, MLP.load(out, loss) if team.leads and out else None, own)

        checkpoint = out and checkpoint_of(out)
        also = [str(name) for name in (time, group) if name is not None]
        sources = Sources(
            table, target, validation, task, drop, text, weight, reading, earlier, also
        )
        beside = out.resolve().parent if out else None
        with scratch_folder(
            beside if beside and beside.is_dir() else tempfile.gettempdir()
        ) as scratch:
            data, held_out = datasets_for(team, sources, scratch, say, progress)
            experiment = Experiment(
                data, held_out, scratch, **questions, init=start, seed=settings.seed, team=team
            )
            say(str(experiment))
            try:
                trains = team.leads or experiment.team is team
                model = _leaders(
                    team,
                    train(experiment, settings, checkpoint, say, progress) if trains else None,
                    own,
                )
            except (DataError, DivergenceError):
                if checkpoint and team.leads:
                    checkpoint.unlink(missing_ok=True)  # it could only fail again
                raise
        if team.leads:
            _write(model, out, plot, settings)
    return model


def _is_finished(
    table: Any, out: Path | None, plot: Path | None, resume: bool, say: Callable[[str], Any]
) -> bool:
    """Whether a run to resume has already ended. It first checks what will be written."""
    _check_files(table, out, plot, resume)
    if not (resume and out):
        return False
    if (checkpoint := checkpoint_of(out)).exists() or not out.exists():
        say(f"Resuming {checkpoint}" if checkpoint.exists() else "There is no run to resume")
        return False
    sweep_scratch(out.resolve().parent)
    say(
        f"{out} is a finished model, and is left as it is. "
        f"To train another in its place, leave out {option('resume', True)}"
    )
    return True


def _leaders(team: Team, model: Any, declared: Mapping[str, Any]) -> MLP:
    """The first rank's model, on every rank."""
    state = team.from_leader(lambda: stored.state_of(network_of(model)))
    return model if team.leads else model_of(stored.network_from(state, declared))


def _write(model: MLP, out: Path | None, plot: Path | None, settings: Settings) -> None:
    if out:
        model.save(out)
        checkpoint_of(out).unlink()
    if plot and model.report:
        from fastopt.tables import plots

        plots.draw_curves({settings.optimizer: model.report["history"]}, plot)
