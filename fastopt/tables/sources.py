"""What a user gives to train on, as datasets. Tables are converted into a scratch folder."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fastopt.data.dataset import Dataset
from fastopt.data.folder import MANIFEST
from fastopt.support.options import option
from fastopt.tables.apply import options_like
from fastopt.tables.convert import carry_out, convert
from fastopt.tables.encode.plan import Plan
from fastopt.tables.encode.target import check_task
from fastopt.tables.read.options import ReadOptions, as_list


def paths_in(given: Any) -> list[str]:
    listed = given if isinstance(given, list | tuple) else [given]
    return [os.fspath(each) for each in listed if isinstance(each, str | os.PathLike)]


def is_dataset(given: Any) -> bool:
    return len(paths := paths_in(given)) == 1 and Path(paths[0], MANIFEST).is_file()


def _opened(given: Any) -> Dataset | None:
    for path in paths_in(given):
        if not (os.path.exists(path) or any(mark in path for mark in "*?[")):
            raise FileNotFoundError(f"there is no file or folder {path}")
    if isinstance(given, Dataset):
        return given
    return Dataset.open(paths_in(given)[0]) if is_dataset(given) else None


def check_output(path: Path, inputs: Any = ()) -> None:
    """Fail now, and not after the work is done."""
    if not path.resolve().parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent}")
    if path.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    if path.exists() and any(
        os.path.exists(each) and path.samefile(each) for each in paths_in(inputs)
    ):
        raise FileExistsError(f"{path} is one of the inputs, so it cannot be the output")


def describe(data: Dataset) -> Iterable[str]:
    """What `convert` made of each column."""
    report, target = data.metadata["report"], (data.encoding or {})["target"]
    width = min(max(map(len, [*report, target["name"]])), 32)
    yield from (f"{name:<{width}}  {outcome}" for name, outcome in report.items())
    classes = f", {len(target['classes'])} classes" if target["classes"] else ""
    yield f"{target['name']:<{width}}  target: {target['task']}{classes}"
    yield (
        f"{len(data):,} rows of {data.sources[0].shape[0]} features; "
        f"{data.metadata['rows_without_target']:,} rows lacked a target and were left out"
    )
    if data.metadata["rows_without_target"] and target["kind"] == "text":
        yield f"If NA, null or the like is a class, keep it with {option('not_missing', 'NA')}"


@dataclass
class Sources:
    """`earlier` is the encoding of a model to carry on, and `also` has other columns to read."""

    table: Any
    target: Any = None
    validation: Any = None
    task: str | None = None
    drop: Any = ()
    text: Any = ()
    weight: str | None = None
    reading: Mapping[str, Any] = field(default_factory=dict)
    earlier: Mapping[str, Any] | None = None
    also: Sequence[str] = ()

    def load(self, scratch: Path, say: Callable[[str], Any], progress: bool | None) -> Dataset:
        check_task(self.task)
        _opened(self.validation)
        if (data := _opened(self.table)) is not None:
            self._check_agrees(data)
            return data
        earlier = self.earlier
        target = earlier["target"]["name"] if self.target is None and earlier else self.target
        if target is None:
            found = paths_in(self.table)[0] if paths_in(self.table) else "this"
            raise ValueError(
                f"{found} is not a dataset folder: for a table, give {option('target')}"
            )
        given = {**self.reading, "text": self.text}
        options = options_like(earlier["reading"], given) if earlier else ReadOptions(**given)
        task = self.task or (earlier["target"]["task"] if earlier else None)
        plan = Plan(
            self.table,
            str(target),
            as_list(self.drop),
            task,
            options,
            self.weight,
            earlier,
            self.also,
        )
        say("\n".join(describe(data := carry_out(plan, scratch / "data", progress=progress))))
        return data

    def _check_agrees(self, data: Dataset) -> None:
        encoding = data.encoding or {"target": {"name": None, "task": self.task}}
        if (
            self.drop
            or self.text
            or (self.reading.get("missing") and self.validation is None)
            or self.target not in (None, encoding["target"]["name"])
            or self.task not in (None, encoding["target"]["task"])
            or self.weight not in (None, encoding.get("weight"))
        ):
            raise ValueError("a dataset's target and columns are fixed: convert the table again")
        if data.label_count not in (1, 2) or data.has_ids or data.is_sparse or not len(data):
            raise ValueError(
                f"the data must hold rows of dense features and targets, but is {data}"
            )

    def load_validation(self, data: Dataset, scratch: Path) -> Dataset | None:
        if self.validation is None:
            return None
        if (validation := _opened(self.validation)) is not None:
            if (data.encoding or {}).get("id") != (validation.encoding or {}).get("id"):
                raise ValueError(
                    "the validation data is encoded differently: give its table instead"
                )
            return validation
        if data.encoding is None:
            raise ValueError(
                f"the data was not made from a table, so {option('validation')} must be a dataset"
            )
        folder, weight = scratch / "validation", data.encoding.get("weight")
        return convert(self.validation, folder, like=data, weight=weight, **self.reading)
