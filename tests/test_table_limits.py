"""Tables up to the stated limits are read whole, and those beyond are refused."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fastopt.tables import limits
from fastopt.tables.encode import conversion


def test_20000_columns(convert, rng):
    values = rng.integers(0, 100, (12, 20_000))
    names = ["label", *(f"c{at}" for at in range(1, 20_000))]
    lines = [",".join(map(str, row)) for row in (names, *values)]
    data, features = convert("\n".join(lines)), values[:, 1:]
    assert_allclose(data[:][0], (features - features.mean(0)) / features.std(0), atol=1e-5)


def test_too_many_columns(convert):
    names = ",".join(map("c{}".format, range(limits.MOST_COLUMNS)))
    with pytest.raises(ValueError, match="100,001 columns; the limit is 100,000"):
        convert(f"label,{names}\n")


def test_long_texts_are_remembered_by_their_digests(convert):
    texts = [f"{n}{'x' * 3_000_000}" for n in range(3)] * 2
    data = convert(pd.DataFrame({"t": texts, "label": [0, 1] * 3}).to_csv(index=False))
    assert data[:][0].tolist() == np.eye(3).tolist() * 2
    assert len(data.encoding["columns"][0]["texts"]["bytes"]) < 200


def test_too_long_a_row_or_cell(convert):
    size = limits.MOST_ROW_BYTES + (1 << 22)
    start = "t,label\n" + "a,0\n" * 99
    for table in (
        start + "x" * size,
        start + '"' + "x\n" * size,
        pd.DataFrame({"t": ["x" * size, "a"], "label": [0, 1]}),
    ):
        with pytest.raises(ValueError, match="of over 16 MiB, the limit"):
            convert(table)


@pytest.fixture
def few_texts(monkeypatch):
    monkeypatch.setattr(conversion, "MOST_TEXTS", 150_000)


def users(numbers):
    return pd.DataFrame({"user": [f"u{n}" for n in numbers], "x": numbers, "label": numbers % 2})


def test_an_identifier_does_not_count_towards_the_limit_on_texts(convert, few_texts):
    assert "left out" in convert(users(np.arange(200_000))).metadata["report"]["user"]
    with pytest.raises(ValueError, match=r"over 150,000 distinct values.*'user'.*drop="):
        convert(users(np.arange(400_000) // 2))


def test_texts_that_repeat_only_late_are_all_kept(convert, few_texts):
    data = convert(users(np.arange(200_000) % 100_000))
    assert "100,000 values" in data.metadata["report"]["user"]
    assert data[:][1].tolist() == [0, 1] * 100_000
