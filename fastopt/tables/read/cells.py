"""An Arrow column of any type as clean text, or as float64."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastopt.tables.read.dates import seconds_of
from fastopt.tables.read.spelling import BOOLEAN, DATE, NUMBER, SPACES, TEXT
from fastopt.tables.read.table import STRING
from fastopt.tables.read.typed import is_string

_NAMING_EXTENSIONS = ("arrow.uuid", "pandas.interval")


def kind_of(arrow_type: Any) -> str | None:
    """What a type holds. A dictionary only stores its values more compactly."""
    types = pa.types
    if types.is_dictionary(arrow_type):
        return kind_of(arrow_type.value_type)
    if is_string(arrow_type) or types.is_null(arrow_type):
        return TEXT
    if getattr(arrow_type, "extension_name", None) in _NAMING_EXTENSIONS:
        return TEXT
    if types.is_boolean(arrow_type):
        return BOOLEAN
    if types.is_timestamp(arrow_type) or types.is_date(arrow_type) or types.is_time(arrow_type):
        return DATE
    numeric = types.is_integer, types.is_floating, types.is_decimal, types.is_duration
    return NUMBER if any(test(arrow_type) for test in numeric) else None


def whole(column: Any) -> Any:
    """One array, with no dictionary."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def as_floats(column: Any) -> Any:
    """Of numbers, booleans or times. A duration counts in seconds."""
    column = whole(column)
    if pa.types.is_temporal(column.type):
        return pa.array(seconds_of(column))
    if pa.types.is_decimal(column.type):  # the direct cast does not round to the nearest
        column = column.cast(STRING)
    return column.cast(pa.float64(), safe=False)


def as_texts(column: Any) -> Any:
    column = whole(column)
    if isinstance(column.type, pa.BaseExtensionType):
        return pa.array([v if v is None else str(v) for v in column.to_pylist()], STRING)
    if not pa.types.is_floating(column.type):
        return column.cast(STRING)
    # A code turns into a float once one is missing, and Arrow would write a long one as 1e+15.
    values = column.to_numpy(zero_copy_only=False)
    values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
    integral = (np.abs(values) < 2**63) & (values == np.rint(values))
    digits = pa.array(np.where(integral, values, 0).astype(np.int64)).cast(STRING)
    return pc.if_else(integral, digits, pa.array(values, from_pandas=True).cast(STRING))


def cleaned(texts: Any, missing: Sequence[str], markers: Sequence[str] = ()) -> Any:
    """Trimmed, and null if blank or `missing`. `markers` are missing only where they were padded.

    A parser has already nulled the bare ones, and left those in quotes as values.
    """
    trimmed = pc.utf8_trim(texts, SPACES)
    data = trimmed.buffers()[2]
    if data is not None and np.frombuffer(data, np.uint8).max(initial=0) > 127:
        trimmed = pc.replace_substring(trimmed, "\u00a0", " ")
    lengths = pc.binary_length(trimmed)
    absent = pc.equal(lengths, 0)
    if missing:
        absent = pc.or_(absent, pc.is_in(trimmed, pa.array(missing, STRING)))
    if markers and not lengths.equals(before := pc.binary_length(texts)):
        marked = pc.is_in(trimmed, pa.array(markers, STRING))
        absent = pc.or_(absent, pc.and_(marked, pc.less(lengths, before)))
    return pc.if_else(absent, None, trimmed) if absent.true_count else trimmed
