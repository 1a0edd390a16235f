"""Which columns `convert` reads from which tables, and as what."""

from collections.abc import Mapping, Sequence
from typing import IO, Any

from fastopt.tables.encode.conversion import Conversion
from fastopt.tables.encode.target import CLASSIFICATION, Target, check_task
from fastopt.tables.read.files import open_all
from fastopt.tables.read.kinds import Sample, spell_all
from fastopt.tables.read.options import ReadOptions
from fastopt.tables.read.reader import Reader
from fastopt.tables.read.spelling import NUMBER, TEXT, Spelling
from fastopt.tables.read.table import Table, Wanted


class Plan:
    """The columns of an `earlier` encoding are read as they were then, and none is left out.

    Beside them, only those named in `also` are read.
    """

    def __init__(
        self,
        tables: Any,
        target: str,
        drop: list[str],
        task: str | None,
        options: ReadOptions,
        weight: str | None = None,
        earlier: Mapping[str, Any] | None = None,
        also: Sequence[str] = (),
    ) -> None:
        check_task(task)
        self._options, self._task = options, task
        columns = [*earlier["columns"], earlier["target"]] if earlier else []
        sources = open_all(tables, Wanted([target, *(c["name"] for c in columns)]), options)
        self._first = first = sources[0]
        self._target, self.weight = first.name_of(target), weight and first.name_of(weight)
        known = {first.name_of(name): Spelling(TEXT) for name in options.text}
        known |= {first.name_of(c["name"]): Spelling(c["kind"], c["form"]) for c in columns}
        self._earlier = {column["name"]: column for column in columns}
        if self.weight:
            if self.weight == self._target or self.weight in drop:
                raise ValueError(
                    f"{self.weight!r} is the weight, so it cannot be the target or dropped"
                )
            known[self.weight] = Spelling(NUMBER)
        names = self._choose_columns(sources, drop, known)
        if earlier:
            wanted = {*known, *map(first.name_of, also), self._target}
            names = [name for name in names if name in wanted]
        samples = [Sample(source, names, options, sources, known) for source in sources]
        if self._target not in known:
            judge = next((each for each in samples if each.has_values(self._target)), samples[0])
            known[self._target] = judge.target_spelling(self._target, task)
            if judge.is_categorical(self._target):
                self._task = task or CLASSIFICATION
        spellings = spell_all(samples, names, known)
        self._spellings = spellings[0]
        if known[self._target].kind == TEXT:
            self._spellings = self._spellings | {self._target: known[self._target]}
        self._readers = [Reader(*pair, options) for pair in zip(sources, spellings, strict=True)]

    def _choose_columns(self, sources: list[Table], drop: list[str], asked: Any) -> list[str]:
        first, every = sources[0], sources[0].names.all
        dropped = [
            every[at] for name in drop for at in first.names.places(name) or [first.place(name)]
        ]
        if self._target in dropped:
            raise ValueError(f"{self._target!r} is the target, so it cannot be dropped")
        indexes = [n for n in every if first.is_index(n) and n != self._target and n not in asked]
        self.left_out = dict.fromkeys(indexes, "left out: the index that pandas saved")
        self.left_out |= dict.fromkeys(dropped, "left out, as asked")
        names = [name for name in every if name and name not in self.left_out]
        if unnamed := every.count(""):
            self.left_out["(no name)"] = f"{unnamed} left out: a column needs a name"
        for source in sources[1:]:
            others = [name for name in source.names.all if name and not source.is_index(name)]
            if extra := [name for name in others if not first.names.places(name)]:
                raise ValueError(f"{source.label} has columns that {first.label} lacks: {extra}")
            if len({source.place(name) for name in names}) < len(names):
                raise ValueError(f"{source.label} lacks a column that differs from another in case")
        return names

    def read(self, files: list[IO[bytes]], bar: Any, recurring: Sequence[str] = ()) -> Conversion:
        target = Target(self._target, self._spellings[self._target], self._task)
        conversion = Conversion(
            files, self._spellings, target, self.weight, recurring, self._earlier
        )
        for table, reader in enumerate(self._readers):
            for batch in reader.batches():
                bar.update(conversion.add(batch, table))
                if misjudged := conversion.misjudged():
                    bar.reset()
                    return self.read(files, bar, [*recurring, *misjudged])
        return conversion

    def reading(self) -> dict[str, Any]:
        """What reading new rows in the same way takes."""
        said = ("missing", "not_missing", "date_format", "text", "encoding")
        found = {"header": self._first.has_header, "layout": self._first.names.all}
        found["version"] = 2
        return {name: getattr(self._options, name) for name in said} | found
