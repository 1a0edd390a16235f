"""Names, types and categories mean the same however a table was saved."""

import datetime
import decimal
import os
import unicodedata
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastopt as fo
from tests.test_convert import assert_same

LABELS = np.arange(40) % 2


def kinds(data):
    return {column["name"]: column["kind"] for column in data.encoding["columns"]}


def three_ways(frame, tmp_path):
    frame.to_parquet(tmp_path / "t.parquet")
    return frame, pl.from_pandas(frame), tmp_path / "t.parquet"


def test_names_that_differ_in_case_are_different_columns(convert, tmp_path, rng):
    frame = pd.DataFrame(rng.standard_normal((40, 3)), columns=["Y", "a", "y"])
    for table in (*three_ways(frame, tmp_path), frame.to_csv(index=False)):
        data = convert(table, "y")
        assert_array_equal(data[:][1], frame.y)
        assert list(kinds(data)) == ["Y", "a"]
    with pytest.raises(ValueError, match="no column 'Y'"):
        convert(frame.drop(columns="Y"), like=data)


@pytest.mark.parametrize("name", ["a*.csv", "a?.csv", "~", "a'b\\c.csv", "year=2024/lr=0.1/t.csv"])
def test_a_path_means_that_one_file(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    os.makedirs("year=2024/lr=0.1")
    (tmp_path / "ab.csv").write_text("x,y\n5,7.5\n6,8.5\n")
    (tmp_path / name).write_text("x,y\n1,1.5\n2,2.5\n")
    data = fo.convert(name, "data", "y")
    assert (data[:][1].tolist(), list(kinds(data))) == ([1.5, 2.5], ["x"])


def test_partitions_below_the_given_folder_are_columns(convert, tmp_path, rng):
    frame = pd.DataFrame({"x": rng.random(40), "label": LABELS})
    frame = frame.assign(region=np.repeat(["NA", "a/b c"], 20), year=[9] * 10 + [10] * 30)
    (tmp_path / "run=1").mkdir()
    frame.to_parquet(folder := tmp_path / "run=1" / "parts", partition_cols=["region", "year"])
    data = convert(folder)
    assert kinds(data) == {"x": "number", "region": "text", "year": "number"}
    assert_same(data, convert(frame))
    assert_same(convert([f"{folder}/*/*/*.parquet"]), data)
    assert convert(folder, "region").encoding["target"]["classes"] == ["NA", "a/b c"]


def test_a_declared_type_wins(convert, tmp_path):
    numbers = np.arange(40) % 5
    frame = pd.DataFrame(
        {
            "shop": pd.Categorical(numbers),
            "zip": [f"0200{n}" for n in numbers],
            "code": (1000 + numbers).astype(str),
            "version": [f"1.{10**n}" for n in numbers],
            "wait": pd.to_timedelta(numbers, "min"),
            "price": [decimal.Decimal(int(n)) / 10 for n in numbers],
            "charges": [" ", *(f"{n}.5" for n in range(39))],
            "day": [f"2024-01-0{n + 1}" for n in numbers],
            "label": pd.Categorical(np.arange(40) * 7),
        }
    )
    expected = dict.fromkeys(["shop", "zip", "code", "version"], "text")
    expected |= dict.fromkeys(["wait", "price", "charges"], "number") | {"day": "date"}
    frame.to_parquet(tmp_path / "t.parquet")
    for table in (frame, tmp_path / "t.parquet"):
        data = convert(table)
        assert kinds(data) == expected
        assert [c["center"] for c in data.encoding["columns"][4:6]] == pytest.approx([120, 0.2])
        assert data.encoding["target"]["classes"] == list(frame.label)
    assert kinds(convert(frame[["zip", "label"]].to_csv(index=False))) == {"zip": "text"}


def test_a_frames_values_arrive_as_given(convert):
    late_fraction = pd.Series([*range(5000), 0.5], dtype=object)
    frame = pd.DataFrame({"x": np.arange(5001), "label": late_fraction})
    assert convert(frame)[-1][1] == 0.5
    frame = pd.DataFrame({"label": LABELS})
    frame["id"] = 2**60 + np.arange(40) % 4
    frame["mixed"] = [1, "a", 2.5, None] * 10
    frame["band"] = pd.cut(np.arange(40), 4)
    frame["sparse"] = pd.arrays.SparseArray(LABELS * 2.0)
    frame["month"] = pd.period_range("2020-01", periods=40, freq="M")
    frame["opens"] = [datetime.time(n % 24) for n in range(40)]
    report = convert(frame, text="id").metadata["report"]
    assert [outcome.split(",")[0] for outcome in report.values()] == [
        *("text: 4 values", "text: 3 values", "text: 4 values"),
        *("number: standardised", "date: standardised", "date: standardised"),
    ]


def test_a_saved_index_is_left_out(convert, tmp_path):
    frame = pd.DataFrame({"x": np.arange(40.0), "label": LABELS}, index=np.arange(40)[::-1] ** 2)
    frame.to_csv(tmp_path / "t.csv")
    frame.to_parquet(tmp_path / "a.parquet")
    frame.rename_axis("id").to_parquet(tmp_path / "b.parquet")
    for table in (pd.read_csv(tmp_path / "t.csv"), tmp_path / "a.parquet", tmp_path / "b.parquet"):
        data = convert(table)
        assert list(kinds(data)) == ["x"]
        assert "index that pandas saved" in str(data.metadata["report"])


RESPELLINGS = [
    (["1000", "1001"], ["1000.0", "1001.00"]),
    (["1000.0", "1001.0"], [1000, 1001]),
    (["02001", "10001"], [2001, 10001]),
    ([2001, 10001], ["02001", "10001"]),
    ([10**15, 10**15 + 1], [1e15, 1e15 + 1]),
    (["1.50", "2.25"], [1.5, 2.25]),
    (["Paris", "Straße"], ["PARIS", "STRASSE"]),
    (["São Paulo", "Zoë"], [unicodedata.normalize("NFD", "São Paulo"), "ZOË"]),
    (["2024-01-01", "2024-01-02"], pd.to_datetime(["2024-01-01", "2024-01-02"])),
    (["x" * 500, "y" * 500], ["X" * 500, "y" * 500]),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("first", "second"), RESPELLINGS, ids=lambda pair: str(pair[0])[:12])
def test_one_category_in_two_spellings(convert, first, second):
    old, new = (pd.DataFrame({"k": list(k) * 20, "label": LABELS}) for k in (first, second))
    data = convert(old.to_csv(index=False), text="k")
    for table in (new, new.to_csv(index=False)):
        assert_same(convert(table, like=data), data)
    assert_array_equal(convert([old, new], text="k")[:][0], np.tile(data[:][0], (2, 1)))


@pytest.mark.parametrize(
    ("spellings", "codes"),
    [
        (["a", "A", "b", "c"], [0, 1, 2, 3]),
        (["01", "1", "1.1", "1.10"], [0, 1, 2, 3]),
        (["xY7q", "Xy7Q", "abcd", "ABCD"], [0, 1, 2, 3]),
        (["New York", "NEW YORK", "Rome", "New york"], [0, 0, 1, 0]),
        (["ny", "NY", "Ｒｏｍｅ", "Rome"], [0, 0, 1, 1]),
    ],
)
def test_spellings_within_one_table_stay_apart_only_if_they_look_meant(convert, spellings, codes):
    frame = pd.DataFrame({"k": spellings * 10, "label": LABELS})
    data = convert([frame, frame[:1], frame[1:]])
    for encoded in (data, convert(frame, like=data)):
        assert_array_equal(encoded[:4][0], np.eye(max(codes) + 1)[codes])


def test_letters_are_booleans_only_in_pairs(convert):
    frame = pd.DataFrame({"odor": ["f", "n"] * 20, "ok": ["Y", "N"] * 20, "label": LABELS})
    assert kinds(convert(frame.to_csv(index=False))) == {"odor": "text", "ok": "boolean"}


def test_predict_reports_columns_that_it_cannot_use(cli, rng):
    frame = pd.DataFrame({"shop": rng.choice(["a", "b"], 400), "x": rng.random(400)})
    frame = frame.assign(gappy=np.where(rng.random(400) < 0.7, np.nan, 1), y=frame.x)
    frame.to_csv("t.csv", index=False)
    frame.assign(shop="c", x=None).to_csv("new.csv", index=False)
    cli("train t.csv --target y --epochs 1 --weight-decay 0")
    cli("predict model.safetensors t.csv")
    assert cli.errors == ""
    cli("predict model.safetensors new.csv")
    assert (
        "'shop' is 100% unseen in training, such as 'c'; column 'x' is 100% missing." in cli.errors
    )
    with warnings.catch_warnings(action="error"):  # one gap is no news where gaps were usual
        fo.MLP.load("model.safetensors").predict(frame[:1].assign(gappy=np.nan))


def test_the_class_na_is_kept_where_the_format_or_the_user_says_so(convert, tmp_path):
    frame = pd.DataFrame({"x": [1, np.nan, 3, 4] * 10, "label": ["EU", "NA", "null", None] * 10})
    bare = frame.to_csv(index=False).replace("\n,", "\nNA,")
    tables = [(table, {}) for table in (*three_ways(frame, tmp_path), frame.to_csv(quoting=2))]
    for table, options in [*tables, (bare, {"not_missing": ["NA", "null"]})]:
        data = convert(table, **options)
        assert data.encoding["target"]["classes"] == ["EU", "NA", "null"]
        assert "10 missing" in data.metadata["report"]["x"]
        assert_same(convert(bare, like=data), data)


def test_na_among_features_means_what_it_meant_in_training(convert):
    frame = pd.DataFrame({"k": ["EU", "NA"] * 20, "j": ["a", None] * 20, "label": LABELS})
    data, marked = convert(frame), frame.fillna("NA")
    for table in (marked, marked.to_csv(index=False)):
        assert_same(convert(table, like=data), data)


def test_a_file_with_no_header(cli, rng):
    x = rng.integers(0, 9, (300, 2))
    frame = pd.DataFrame({"y": np.where(x[:, 0] > 4, "yes", "no"), "a": x[:, 0], "b": x[:, 1]})
    frame.to_csv("named.csv", index=False)
    frame.to_csv("t.csv", index=False, header=False)
    frame[["a", "b"]].to_csv("new.csv", index=False, header=False)
    for target in ("y", "yes", "no", "1"):
        assert "--no-header" in cli(f"train t.csv --target {target}", 1)
    assert "300 rows" in cli("train t.csv --no-header --target 0 --out numbered")
    cli("train named.csv --target y --out named")
    assert "--no-header" in cli("predict named new.csv", 1)
    for command in ("numbered new.csv", "numbered t.csv", "named new.csv --no-header"):
        cli(f"predict {command} --out p.csv")
        assert pd.read_csv("p.csv").prediction.tolist() == frame.y.tolist()
    assert_array_equal(fo.MLP.load("numbered").predict(pd.read_csv("t.csv", header=None)), frame.y)
    frame[["a"]].to_csv("narrow.csv", index=False, header=False)
    assert "needs the 3 of the training table" in cli("predict numbered narrow.csv", 1)


def test_numbers_can_be_names(convert, rng):
    frame = pd.DataFrame(rng.integers(0, 4, (40, 4)))
    assert len(convert(frame.to_csv(index=False), 3)) == 40
    assert len(convert(frame.set_axis([2019, 2020, 2021, "label"], axis=1).to_csv())) == 40
    assert len(convert(frame.set_axis([7, 5, 3, 1], axis=1).to_csv(), 1, header=True)) == 40


def test_months_long_ago_and_quotes_inside_fields_are_read_as_pandas_reads_them(convert, tmp_path):
    rows = [f'{1749 + n}-0{n % 9 + 1}\t{n % 3}" disk\t"Hi" she said {n % 2}\n' for n in range(40)]
    data = convert("month\tsize\tlabel\n" + "".join(rows), name="t.tsv")
    frame = pd.read_csv(tmp_path / "t.tsv", sep="\t", parse_dates=["month"])
    assert_same(data, convert(frame))
    assert data.encoding["target"]["classes"] == ["Hi she said 0", "Hi she said 1"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_model_remembers_its_files_encoding(convert, encoding):
    text = pd.DataFrame({"größe": ["é", "€"] * 20, "label": LABELS}).to_csv(index=False)
    data = convert(text.encode(encoding), encoding=encoding)
    for table in (text.encode(encoding), text):
        assert_same(convert(table, like=data), data)


def test_dates_in_a_format_of_ones_own(convert):
    moments = pd.Series(pd.date_range("2024-01-29 13:00:00.25", periods=40, freq="25h"))
    for form in ("%d|%m|%Y %H.%M.%S.%f", "%d/%m/%Y %H:%M:%S.%f", "%Y%m%d%H%M%S"):
        table = pd.DataFrame({"t": moments.dt.strftime(form), "label": LABELS}).to_csv(index=False)
        (column,) = convert(table, date_format=form).encoding["columns"]
        assert_allclose(column["center"], moments.mean().timestamp(), atol=0.3, rtol=0)


def test_a_file_that_quotes_its_texts_tells_na_from_a_gap_in_new_rows_too(convert):
    table = '"k","label"\n' + '"NA","NA"\nNA,"EU"\n"EU",NA\n"EU","EU"\n' * 9
    data = convert(table)
    assert (len(data), data[:][0].shape[1]) == (27, 3)
    assert_same(convert(table, like=data), data)


@pytest.mark.parametrize(
    ("row", "features"), [("{},5,a|b,1", 4), ("{};5,5;6,5", 3), ("{}|a,b|1", 3)]
)
def test_the_delimiter_of_a_file_with_no_header(convert, row, features):
    table = "\n".join(map(row.format, range(40)))
    with pytest.raises(ValueError, match=f"columns: {', '.join(map(str, range(features)))}\\."):
        convert(table, header=False)


def test_a_folders_links_and_unfinished_files_add_no_rows(convert, tmp_path):
    frame = pd.DataFrame({"x": np.arange(40), "label": LABELS})
    for name in ("2024/a.csv", "2024/b.csv.bz2", "_temporary/a.csv"):
        (path := tmp_path / "parts" / name).parent.mkdir(parents=True, exist_ok=True)
        frame.to_csv(path, index=False)
    (tmp_path / "parts" / "latest").symlink_to("2024")
    assert len(convert(tmp_path / "parts")) == 80


@pytest.mark.filterwarnings("error")
def test_pandas_own_types_mean_the_same_in_its_files(convert, tmp_path):
    months = pd.period_range("2020-01", periods=40, freq="M")
    frame = pd.DataFrame(
        {"month": months, "label": LABELS, "shop": pd.Categorical(np.arange(40) // 9)}
    )
    frame.to_parquet(tmp_path / "parts", partition_cols=["shop"])
    assert_same(convert(tmp_path / "parts"), convert(frame))
    frame = frame.assign(band=pd.cut(np.arange(40), 3), year=pd.Categorical(months.asfreq("Y")))
    assert_same(convert(frame.to_csv(index=False), like=convert(frame)), convert(frame))


def test_ids_that_float64_would_merge_are_categories(convert, tmp_path):
    frame = pd.DataFrame(
        {"id": 2**60 + np.arange(40) % 4, "ns": 2**60 + np.arange(40) * 10**9, "label": LABELS}
    )
    for table in (*three_ways(frame, tmp_path), frame.to_csv(index=False)):
        data = convert(table)
        assert kinds(data) == {"id": "text", "ns": "number"}
        assert_array_equal(data[:4][0][:, :4], np.eye(4))
