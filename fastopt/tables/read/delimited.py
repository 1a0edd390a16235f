"""A CSV or TSV file. Arrow parses blocks of its lines on several threads."""

import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

from fastopt.runtime._pool import get_num_threads
from fastopt.support.options import option
from fastopt.tables.limits import MOST_ROW_BYTES
from fastopt.tables.read.ahead import in_order
from fastopt.tables.read.header import TOP_LINES, find_header, has_numbers, number_columns
from fastopt.tables.read.lines import UTF_8, blocks_of, count_lines, not_text, open_bytes, too_long
from fastopt.tables.read.options import MARKERS, ReadOptions
from fastopt.tables.read.quotes import swallowed_rows
from fastopt.tables.read.table import STRING, Hints, Piece, Table, Wanted, explained

BLOCK_BYTES = 1 << 21
_TOP_BYTES = 1 << 16
_BYTES_A_COLUMN = 1 << 11  # each column of each block has a cost, so wide files get larger blocks
_MOST_BLOCK_BYTES = 1 << 25
_WAITING_BYTES = 1 << 26


class _Parsed(NamedTuple):
    """`columns` is None if the line at `offset` in the block has a `fault`."""

    block: bytes
    columns: list[Any] | None
    unfinished: bytes = b""  # the start of a row whose quote is still open where the block ends
    fault: str = ""
    offset: int = 0


class DelimitedFile(Table):
    def __init__(
        self, path: str, wanted: Wanted, partitions: Mapping[str, str | None], options: ReadOptions
    ) -> None:
        self.label = path
        with explained(path):
            self._encoding = options.encoding or _likely_encoding(path, wanted.encoding)
            lines = self._top_lines()
        self.has_header = wanted.had_header if options.header is None else options.header
        in_file = wanted._replace(
            names=[name for name in wanted.names if name not in partitions],
            layout=[name for name in wanted.layout if name not in partitions],
        )
        find = find_header if self.has_header else number_columns
        header = find(path, lines, in_file, options.header is not None)
        if not header.names:
            raise ValueError(f"{path} is empty")
        self.delimiter = header.delimiter
        self._spaced = (header.delimiter + ' "').encode() if header.spaced else b""
        self._skip = len(self._unspaced("".join(lines[: header.lines]).encode()))
        heading = lines[header.lines - 1] if header.lines else ""
        self.quotes_texts = heading.count('"') >= 2 * len(header.names) or any(
            f'"{marker}"' in line for line in lines for marker in MARKERS
        )
        super().__init__(path, [(name, STRING) for name in header.names], wanted, partitions)

    def _top_lines(self) -> list[str]:
        top = b""
        with closing(blocks_of(self.label, self._encoding, _TOP_BYTES)) as blocks:  # type: ignore[type-var]
            for block in blocks:
                top += block
                if count_lines(top) >= TOP_LINES or len(top) > MOST_ROW_BYTES // 4:
                    break
        lines = top.splitlines(keepends=True)[:TOP_LINES]
        if lines and b"\0" in lines[0]:
            raise not_text(self.label, self._encoding)
        texts: list[str] = []
        try:
            texts += map(bytes.decode, lines)
        except UnicodeError:
            raise not_text(self.label, self._encoding, len(texts) + 1) from None
        return texts

    def _advice(self) -> str:
        if not self.has_header:
            return ". With no header, columns go by their numbers from 0"
        if has_numbers(self.names.all):
            return (
                f". If that line is data, give {option('header', False)}, "
                "and columns by their numbers from 0"
            )
        return ""

    def _unspaced(self, block: bytes) -> bytes:
        """Arrow has no option to allow a space before an opening quote."""
        return block.replace(self._spaced, self._spaced[::2]) if self._spaced else block

    def _blocks(self, size: int, skip: int) -> Iterator[bytes]:
        for block in map(self._unspaced, blocks_of(self.label, self._encoding, size)):
            if len(block) > skip:
                yield block[skip:] if skip else block
            skip = max(skip - len(block), 0)

    def _pieces(self, places: Sequence[int], hints: Hints, ahead: bool) -> Iterator[Piece]:
        size = min(max(BLOCK_BYTES, self.width * _BYTES_A_COLUMN), _MOST_BLOCK_BYTES)
        parser, blocks = (
            _Parser(self, places, hints),
            self._blocks(size if ahead else size // 4, self._skip),
        )
        first = list(islice(blocks, 1 + ahead))
        results: Iterator[_Parsed] = map(parser.parse, chain(first, blocks))
        if len(first) > 1 and (threads := get_num_threads()) > 1:
            waiting = max(min(4 * threads, _WAITING_BYTES // size), 2)
            results = in_order(parser.parse, chain(first, blocks), threads, waiting)
        row, offset, unfinished = 0, self._skip, b""
        for parsed in results:
            if unfinished:  # this block began inside quotes, which its parser could not know
                parsed = parser.parse(unfinished + parsed.block)
            if parsed.columns is None:
                raise self._refusal(parsed.fault, offset + parsed.offset)
            unfinished = parsed.unfinished
            offset += len(parsed.block) - len(unfinished)
            if len(unfinished) > MOST_ROW_BYTES:
                raise too_long(
                    self.label, f"a quote left open on line {self._line(offset)}, or a row"
                )
            yield Piece(row, parsed.columns)
            row += len(parsed.columns[0])
        if unfinished:
            raise self._refusal("has a quote that is never closed", offset)

    def _line(self, offset: int) -> int:
        """Counted only for a message, so that reading need not."""
        line = 1
        for block in self._blocks(BLOCK_BYTES, 0):
            line += count_lines(block[:offset])
            if (offset := offset - len(block)) <= 0:
                break
        return line

    def _refusal(self, fault: str, offset: int) -> ValueError:
        if not fault:
            return not_text(self.label, self._encoding, self._line(offset))
        return ValueError(f"line {self._line(offset)} of {self.label} {fault}")


def _likely_encoding(path: str, learnt: str | None) -> str:
    """That of a model's training file, unless this file could only be UTF-8."""
    if learnt not in (None, UTF_8):
        with open_bytes(path) as stream, suppress(UnicodeError):
            top = stream.read(BLOCK_BYTES).rpartition(b"\n")[0]
            if b"\0" not in top and top.decode() != top.decode(learnt, "replace"):
                return UTF_8
    return learnt or UTF_8


class _Parser:
    """A block is cut at a line end, which may lie inside quotes. So a last line is added that
    closes any open quote and has too many fields: Arrow then hands back the row that it ends.
    """

    def __init__(self, file: DelimitedFile, places: Sequence[int], hints: Hints) -> None:
        self._width, self._delimiter = file.width, file.delimiter
        self._last_line = secrets.token_hex(8) + '"' + file.delimiter * file.width
        self._names = list(map(str, range(file.width)))
        included = [self._names[at] for at in places]
        as_text = dict.fromkeys(included, STRING)
        as_typed = as_text | {self._names[at]: pa.float64() for at in places if at in hints.numbers}
        self._as_text, self._typed, self._typed_quoting_gaps = (
            csv.ConvertOptions(
                include_columns=included,
                column_types=types,
                null_values=["", *hints.nulls],
                strings_can_be_null=True,
                quoted_strings_can_be_null=quoted_gaps,
                decimal_point=hints.decimal,
                check_utf8=False,
            )
            for types, quoted_gaps in ((as_text, False), (as_typed, False), (as_typed, True))
        )
        self._places, self._headings, meant = places, file.names.all, hints.multiline
        self._suspects = (
            [] if meant is None else [at for at in range(file.width) if at not in meant]
        )
        self._has_numbers, self._quotes_gaps = as_typed != as_text, False
        nulls = "|".join(map(re.escape, hints.nulls))
        has_texts = STRING in as_typed.values()
        self._quoted_marker = re.compile(f'"(?:{nulls})"'.encode()) if has_texts else None

    def parse(self, block: bytes) -> _Parsed:
        parsed = self._parse_by_hints(block)
        if parsed.columns is None or not self._suspects or b'"' not in block:
            return parsed
        line_end = ord("\n" if b"\n" in block else "\r")
        if np.count_nonzero(np.frombuffer(block, np.uint8) == line_end) <= len(parsed.columns[0]):
            return parsed
        return self._stray_quote(block, parsed.columns) or parsed

    def _stray_quote(self, block: bytes, columns: list[Any]) -> _Parsed | None:
        """Columns that are not wanted can hide rows too."""
        found = dict(zip(self._places, columns, strict=True))
        if others := [at for at in self._suspects if at not in found]:
            names = [self._names[at] for at in others]
            options = csv.ConvertOptions(
                include_columns=names, column_types=dict.fromkeys(names, STRING)
            )
            found |= zip(others, self._parse(block, options).columns or (), strict=True)
        for at in self._suspects:
            if found[at].type == STRING and (
                hidden := swallowed_rows(found[at], at, self._width, self._delimiter)
            ):
                fault = (
                    f"opens a quote in column {self._headings[at]!r} that holds {hidden[1]} more "
                    f"rows: close it, or if that is meant, name the column with {option('text')}"
                )
                return _Parsed(
                    block, None, fault=fault, offset=max(block.find(b'"' + hidden[0]), 0)
                )
        return None

    def _parse_by_hints(self, block: bytes) -> _Parsed:
        try:
            block.isascii() or block.decode()
        except UnicodeDecodeError as error:
            return _Parsed(block, None, offset=error.start)
        if self._has_numbers and not self._quotes_gaps:
            with suppress(pa.ArrowInvalid):
                return self._parse(block, self._typed)
        # Some programs quote the gaps among numbers. A quoted marker among texts must stay a value.
        if self._has_numbers and not (self._quoted_marker and self._quoted_marker.search(block)):
            with suppress(pa.ArrowInvalid):
                parsed, self._quotes_gaps = self._parse(block, self._typed_quoting_gaps), True
                return parsed
        self._quotes_gaps = False
        return self._parse(block, self._as_text)  # the reader takes it from here, value by value

    def _parse(self, block: bytes, conversion: Any) -> _Parsed:
        odd: list[Any] = []

        def note(row: Any) -> str:
            if row.text.strip():  # a line of spaces is blank
                odd.append(row)
            return "skip" if len(odd) < 2 else "error"

        data = b"".join((block, self._last_line.encode(), b"\n"))
        # As one block, line breaks inside quotes need no option, which would cost a second scan.
        reading = csv.ReadOptions(use_threads=False, block_size=len(data), column_names=self._names)
        parsing = csv.ParseOptions(
            delimiter=self._delimiter,
            ignore_empty_lines=self._width > 1,
            invalid_row_handler=note,
        )
        try:
            table = csv.read_csv(pa.BufferReader(data), reading, parsing, conversion)
        except pa.ArrowInvalid:
            if len(odd) < 2:
                raise
        text = odd[0].text
        if text.endswith(self._last_line):
            return _Parsed(block, table.columns, text.removesuffix(self._last_line).encode())
        hint = ": is a quote left open?" if "\n" in text or "\r" in text else "."
        fault = f"has {odd[0].actual_columns} fields, not {self._width}{hint} It is {text[:80]!r}"
        return _Parsed(block, None, fault=fault, offset=_start_of_line(block, text.encode()))


def _start_of_line(block: bytes, line: bytes) -> int:
    at = block.find(line)
    while at >= 0 and not (block[at - 1] in b"\r\n" and block[at + len(line)] in b"\r\n"):
        at = block.find(line, at + 1)
    return max(at, 0)
