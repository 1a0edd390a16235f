"""Which columns `convert` reads from which tables, and as what."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import IO, Any

from fastopt.tables.encode.conversion import Conversion
from fastopt.tables.encode.target import CLASSIFICATION, Target
from fastopt.tables.read.files import open_all
from fastopt.tables.read.kinds import Sample, spell_all
from fastopt.tables.read.options import MARKERS, ReadOptions
from fastopt.tables.read.reader import Reader
from fastopt.tables.read.spelling import NUMBER, TEXT, Spelling
from fastopt.tables.read.table import Table, Wanted


class Plan:
    """`earlier` is an encoding of version 1, whose run resumes only if columns are read as then."""

    def __init__(
        self,
        tables: Any,
        target: str,
        drop: list[str],
        task: str | None,
        options: ReadOptions,
        earlier: Mapping[str, Any] | None = None,
    ) -> None:
        self._options, self._task, self._merging = options, task, not earlier
        columns = earlier["columns"] if earlier else []
        ticks = [column["name"] for column in columns if column["kind"] == NUMBER]
        options = replace(options, missing=[*options.missing, *MARKERS]) if earlier else options
        sources = open_all(tables, Wanted([target], ticks=ticks), options)
        self._first = first = sources[0]
        self._target = first.name_of(target)
        known = {first.name_of(name): Spelling(TEXT) for name in options.text}
        if earlier:
            known |= {
                column["name"]: Spelling(column["kind"], column["form"]) for column in columns
            }
            drop = [*drop, *first.names.all[first.width :]]
        names = self._choose_columns(sources, drop, known)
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

    def read(self, spool: IO[bytes], bar: Any, recurring: Sequence[str] = ()) -> Conversion:
        target = Target(self._target, self._spellings[self._target], self._task)
        conversion = Conversion(spool, self._spellings, target, recurring, self._merging)
        for table, reader in enumerate(self._readers):
            for batch in reader.batches():
                bar.update(conversion.add(batch, table))
                if misjudged := conversion.misjudged():
                    spool.seek(0)
                    bar.reset()
                    return self.read(spool, bar, [*recurring, *misjudged])
        return conversion

    def reading(self) -> dict[str, Any]:
        """What reading new rows in the same way takes."""
        said = ("missing", "not_missing", "date_format", "text", "encoding")
        found = {"header": self._first.has_header, "layout": self._first.names.all}
        found["version"] = 2 if self._merging else 1
        return {name: getattr(self._options, name) for name in said} | found
