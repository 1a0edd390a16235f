"""Row i out is row i in, with its own values, across every buffer of every format."""

import gzip

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastopt as fo
from fastopt.tables.read import delimited, files, reader, typed
from fastopt.tables.read.kinds import Sample, spell_all
from fastopt.tables.read.options import ReadOptions
from fastopt.tables.read.spelling import TEXT, Spelling
from fastopt.tables.read.table import Wanted

FORMATS = ("csv", "gzip", "tsv in utf-16", "parquet", "pandas", "polars")


def saved(frame, way, folder, group_rows=50_000):
    """The table, and the options that reading it needs."""
    if way in ("pandas", "polars"):
        return (frame if way == "pandas" else pl.from_pandas(frame)), {}
    if way == "parquet":
        frame.to_parquet(folder / "t.parquet", row_group_size=group_rows)
        return folder / "t.parquet", {}
    tabs = way.startswith("tsv")
    text = pl.from_pandas(frame).write_csv(
        separator="\t" if tabs else ",", quote_style="non_numeric"
    )
    data = text.encode("utf-16" if tabs else "utf-8")
    path = folder / ("t.csv.gz" if way == "gzip" else "t.csv")
    path.write_bytes(gzip.compress(data, 1) if way == "gzip" else data)
    return path, {"encoding": "utf-16"} if tabs else {}


def read(table, numbers, texts, **options):
    options = ReadOptions(text=texts, **options)
    names, known = [*numbers, *texts], dict.fromkeys(texts, Spelling(TEXT))
    (source,) = files.open_all(table, Wanted(names), options)
    (spellings,) = spell_all([Sample(source, names, options, [source], known)], names, known)
    batches = list(reader.Reader(source, spellings, options).batches())
    return {name: [value for batch in batches for value in batch[name].tolist()] for name in names}


TEXTS = st.text("ab,;\t\"'\n\ré漢\\%", min_size=1, max_size=12).filter(
    lambda t: t == t.strip(" \t")
)
ROWS = st.tuples(
    st.none() | st.floats(-1e30, 1e30),
    st.none() | TEXTS | st.sampled_from(["NA", "null", "007", "1.50", "interrupted"]),
    st.none() | TEXTS,
)
NAMES = st.sampled_from(["Y", "y", "a.b", "a", 'say "x"', "größe", "x,1", "'; --", "*", "{0}"])


@pytest.mark.parametrize("way", FORMATS)
@given(
    rows=st.lists(ROWS, min_size=1, max_size=60),
    names=st.lists(NAMES, min_size=4, max_size=4, unique=True),
    sizes=st.tuples(
        st.integers(8, 300), st.integers(1, 20), st.integers(1, 20), st.integers(1, 20)
    ),
)
def test_rows_names_and_values_survive_buffers_of_any_size(tmp_path, way, rows, names, sizes):
    columns = dict(zip(names, [range(len(rows)), *zip(*rows, strict=True)], strict=True))
    dtypes = dict(zip(names, ("int64", "float64", "string", "string"), strict=True))
    frame = pd.DataFrame({name: pd.Series(v, dtype=dtypes[name]) for name, v in columns.items()})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_MOST_BLOCK_BYTES", sizes[0])
        patch.setattr(typed, "_PIECE_ROWS", sizes[1])
        patch.setattr(reader, "BATCH_ROWS", sizes[2])
        table, options = saved(frame, way, tmp_path, sizes[3])
        found = read(table, names[:2], names[2:], **options)
    for name in names[:2]:
        assert_array_equal(found[name], frame[name])
    assert [found[name] for name in names[2:]] == [list(columns[name]) for name in names[2:]]


@pytest.fixture(scope="module")
def large():
    rng, rows = np.random.default_rng(0), 200_000
    frame = pd.DataFrame(rng.standard_normal((rows, 6)).round(4), columns=list("abcdef"))
    notes = rng.choice(["red", "blue", 'two\nlines, "quoted"'], rows)
    return frame.assign(note=notes, shop=rng.integers(0, 99, rows).astype(str), row=np.arange(rows))


@pytest.mark.parametrize("way", FORMATS)
def test_a_large_table_is_converted_and_predicted_in_order(large, way, tmp_path):
    table, options = saved(large, way, tmp_path)
    data = fo.convert(table, tmp_path / "data", "row", text="shop", **options)
    X, y = data[:]
    assert_array_equal(y, large.row)
    assert_allclose(X[:, 0], (large.a - large.a.mean()) / large.a.std(ddof=0), atol=1e-5)
    assert_array_equal(X[:, 6:9], pd.get_dummies(large.note)[large.note.unique()])
    assert_array_equal(X, fo.convert(large, tmp_path / "frame", "row", text="shop")[:][0])
    model = fo.MLP([X.shape[1], 1], "squared")
    model.encoding = data.encoding
    assert_allclose(model.predict(table), model.predict(X), atol=1e-5)


def test_the_predict_command_keeps_the_order(large, cli, tmp_path):
    large[:5000].assign(y=large.a > 0).to_csv("small.csv", index=False)
    cli("train small.csv --target y --drop row --epochs 10")
    cli(f"predict model.safetensors {saved(large, 'csv', tmp_path)[0].name} --out p.csv")
    assert (pd.read_csv("p.csv").prediction == (large.a > 0)).mean() > 0.95


def test_pieces_out_of_order_are_noticed(monkeypatch):
    pieces = typed.Frame._pieces
    monkeypatch.setattr(typed, "_PIECE_ROWS", 2)
    monkeypatch.setattr(typed.Frame, "_pieces", lambda *args: reversed(list(pieces(*args))))
    with pytest.raises(RuntimeError, match="out of order"):
        read(pd.DataFrame({"x": range(5)}), ["x"], [])


def test_a_faults_line_is_right_after_many_blocks_and_quoted_line_breaks(convert):
    rows = "".join(f'{n},"a\r\nb",{n % 2}\n' for n in range(300_000))
    with pytest.raises(ValueError, match=r"line 600002 .* 2 fields, not 3"):
        convert(f"x,note,label\n{rows}1,2\n{rows}")


@pytest.mark.parametrize("pattern", ["", "/*/part-*"])
def test_files_are_taken_in_natural_order(convert, tmp_path, pattern):
    for number in range(24):
        (folder := tmp_path / "parts" / f"day{number // 12 * 8 + 2}").mkdir(
            parents=True, exist_ok=True
        )
        (folder / f"part-{number % 12}.csv").write_text(f"x,label\n{number},{number}.5\n")
    data = convert([f"{tmp_path}/parts{pattern}"])
    assert_array_equal(data[:][1], np.arange(24) + 0.5)
