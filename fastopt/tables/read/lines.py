"""A text file as blocks of whole lines in UTF-8, whatever its compression and encoding."""

import codecs
import io
import os
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from fastopt.support.options import option
from fastopt.tables.limits import MOST_ROW_BYTES

UTF_8 = "utf-8"
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


def not_text(path: str, encoding: str, line: int | None = None) -> ValueError:
    place = "" if line is None else f" (see line {line})"
    return ValueError(
        f"{path} is not {encoding} text{place}. Save it as UTF-8, or give its encoding: "
        f"{option('encoding', 'cp1252')} for most files from Excel, "
        "or latin-1, utf-16, utf-8 or another"
    )


def too_long(path: str, where: str) -> ValueError:
    return ValueError(f"{path} has {where} of over {MOST_ROW_BYTES >> 20} MiB, the limit")


def open_bytes(path: str) -> Any:
    # Arrow would expand a leading ~ of a relative path.
    file = pa.OSFile(os.fsencode(os.path.realpath(path)))
    compression = COMPRESSIONS.get(os.path.splitext(path)[1].lower())
    return pa.CompressedInputStream(file, compression) if compression else file


def blocks_of(path: str, encoding: str, size: int) -> Iterator[bytes]:
    """Each block ends with a line end, and none starts with the file's byte order mark."""
    with open_bytes(path) as stream:
        text = None if encoding == UTF_8 else io.TextIOWrapper(stream, encoding, newline="")

        def read() -> bytes:
            try:
                return text.read(size).encode() if text else stream.read(size)
            except UnicodeError:
                raise not_text(path, encoding) from None

        rest, data = b"", read().removeprefix(codecs.BOM_UTF8)
        while data:
            # A final CR may be the first half of a CRLF.
            end = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
            if end:
                yield b"".join((rest, memoryview(data)[:end]))
            rest = data[end:] if end else rest + data
            if len(rest) > MOST_ROW_BYTES:
                raise too_long(path, "a line")
            data = read()
        if rest:
            yield rest + b"\n"


def count_lines(data: bytes) -> int:
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")
