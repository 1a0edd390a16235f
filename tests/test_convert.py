"""Tables as people save them give the same dataset as a clean one, or a message."""

import gzip
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

import fastopt as fo

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "age": RANDOM.integers(18, 80, 60),
        "income": (RANDOM.random(60) * 9000).round(2),
        "city": RANDOM.choice(["Paris", "São Paulo", 'The "Hub", NY', "#1"], 60),
        "joined": pd.date_range("2020-01-05", periods=60, freq="11D"),
        "member": RANDOM.random(60) < 0.5,
        "score": np.where(RANDOM.random(60) < 0.2, np.nan, RANDOM.random(60).round(4)),
        "label": RANDOM.choice(["b", "c", "a"], 60),
    }
)
CLEAN = FRAME.to_csv(index=False)


def assert_same(a, b):
    assert_allclose(a[:][0], b[:][0], atol=1e-5)
    assert_array_equal(a[:][1], b[:][1])


def test_each_kind_of_column(convert):
    data = convert(CLEAN)
    X, y = data[:]

    def standard(values):
        return ((values - values.mean()) / values.std(ddof=0)).fillna(0)

    assert_allclose(X[:, :2], standard(FRAME[["age", "income"]]), atol=1e-6)
    assert_array_equal(X[:, 2:6], pd.get_dummies(FRAME.city)[FRAME.city.unique()])
    assert_allclose(X[:, 6], standard(pd.Series(range(60))), atol=1e-6)
    assert len(set(zip(X[:, 9].round(4), FRAME.joined.dt.day_of_week, strict=True))) == 7
    assert_allclose(X[:, 11:13], standard(FRAME[["member", "score"]].astype(float)), atol=1e-6)
    assert_array_equal(X[:, 13], FRAME.score.isna())
    assert_array_equal(np.array(data.encoding["target"]["classes"])[y], FRAME.label)
    assert f"{FRAME.score.isna().sum()} missing" in data.metadata["report"]["score"]


SAVED = {
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "all quoted": FRAME.to_csv(index=False, quoting=1),
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "NA": FRAME.to_csv(index=False, na_rep="NA"),
    "padded": FRAME.to_csv(index=False, sep="|", na_rep="NA")
    .replace("Paris", " Paris ")
    .replace("|NA", "| NA"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,,\n", 3) + "\n\n",
    "title": "Customers by label\n\n" + CLEAN,
    "spreadsheet title": "Customers,,,,,,\n,,,,,,\n" + CLEAN,
    "index column": FRAME.to_csv(),
    "day first": FRAME.to_csv(index=False, date_format="%d/%m/%Y"),
    "month first": FRAME.to_csv(index=False, date_format="%m/%d/%y"),
    "money": FRAME.assign(income=FRAME.income.map("${:,.2f}".format)).to_csv(index=False),
    "a line of spaces": CLEAN.replace("\n", "\n   \n", 5),
    "mixed line ends": CLEAN.replace("\n", "\r", 9).replace("\n", "\r\n", 9),
    "no last line end": CLEAN.rstrip(),
    "quoted gaps": FRAME.to_csv(index=False, quoting=2),
    "quoted NA among numbers": FRAME.to_csv(index=False, quoting=1, na_rep="NA"),
    "index saved twice": FRAME.reset_index(names="Unnamed: 0").to_csv(),
    "slashes": FRAME.to_csv(index=False, date_format="%Y/%-m/%-d"),
    "zones": FRAME.to_csv(index=False, date_format="%Y-%m-%dT02:00:00+02:00"),
    "a named zone": FRAME.to_csv(index=False, date_format="%Y-%m-%d 09:00 Asia/Tokyo"),
    "spaces before quotes": FRAME.to_csv(index=False, quoting=2).replace(',"', ', "'),
    "a comma after each row": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "rupees": FRAME.assign(income=FRAME.income.map("₹ {:,.2f}".format)).to_csv(index=False),
    "twelve hours": FRAME.to_csv(index=False, date_format="%Y-%m-%d %I:%M%p"),
    "fractions of a second": FRAME.to_csv(index=False, date_format="%d/%m/%Y %H:%M:%S.000"),
    "yes and no": CLEAN.replace("True", "Yes").replace("False", "no"),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it(convert, way):
    assert_same(convert(SAVED[way]), convert(CLEAN))


def test_gzip_parquet_frames_encodings_and_several_files(convert, tmp_path):
    expected = convert(CLEAN)
    assert_same(convert(gzip.compress(CLEAN.encode()), name="t.csv.gz"), expected)
    assert_same(convert(FRAME.to_parquet(), name="t.parquet"), expected)
    assert_same(convert(FRAME), expected)
    for encoding in ("latin-1", "utf-16"):
        with pytest.raises(ValueError, match="encoding='cp1252'"):
            convert(CLEAN.encode(encoding))
        assert_same(convert(CLEAN.encode(encoding), encoding=encoding), expected)
    (parts := tmp_path / "parts").mkdir()
    FRAME[:25].to_csv(parts / "a.csv", index=False)
    FRAME[25:].iloc[:, ::-1].to_parquet(parts / "b.parquet")
    assert_same(convert(parts), expected)
    FRAME.drop(columns="age").to_csv(parts / "c.csv", index=False)
    with pytest.raises(ValueError, match=r"c.csv has no column 'age'"):
        convert(parts)


def long_table(last, first=None):
    rows = [
        f"{row % 100 if first is None else first},{row % 7},{row % 2}\n" for row in range(1_000_000)
    ]
    return "x,z,label\n" + "".join(rows) + last + "\n"


def test_a_column_that_changes_a_million_rows_in(convert):
    data = convert(long_table("2.5,1,1"))
    column = data.encoding["columns"][0]
    assert len(data) == 1_000_001
    assert data[-1][0][0] * column["spread"] + column["center"] == pytest.approx(2.5, abs=1e-4)
    with pytest.raises(
        ValueError, match=r"'unknown' in column 'x', data row 1000001.*missing=.*text="
    ):
        convert(long_table("unknown,1,1"))
    assert (
        "1 missing" in convert(long_table("unknown,1,1"), missing="unknown").metadata["report"]["x"]
    )
    assert "101 values" in convert(long_table("unknown,1,1"), text="x").metadata["report"]["x"]
    assert (
        convert(long_table("late,1,1\nlate,1,0", first=""))
        .metadata["report"]["x"]
        .startswith("text")
    )


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (CLEAN, {"target": "lable"}, "Did you mean 'label'. Its columns: age, income, city"),
        (CLEAN, {"drop": ["agee"]}, "no column 'agee'"),
        (CLEAN + "1,2,3\n", {}, "line 62 .* 3 fields, not 7"),
        (CLEAN + "1,2,x,2020-01-01,True,1,a,extra\n", {}, "line 62 .* 8 fields"),
        (CLEAN + "1,lots,x,2020-01-01,True,1,a\n", {}, "'lots' in column 'income'"),
        (CLEAN + "1,1,x,2020-02-31,True,1,a\n", {}, "'2020-02-31' in column 'joined'"),
        (SAVED["day first"] + "1,1,x,31/02/2020,True,1,a\n", {}, "'31/02/2020' in column 'joined'"),
        (CLEAN + '1,1,x,2020-01-01,True,1,"a\n', {}, "line 62 .* quote that is never closed"),
        (CLEAN.encode() + b"1,1,\xe9,2020-01-01,True,1,a\n", {}, "not utf-8 text .see line 62"),
        (CLEAN + "1,interrupted,x\n", {}, "line 62 .* 3 fields"),
        ("gr\xf6\xdfe,label\n1,0\n".encode("latin-1"), {}, "not utf-8 text.*encoding="),
        (CLEAN, {"encoding": "klingon"}, "no text encoding"),
        ("", {}, "is empty"),
        (CLEAN + "1,inf,x,2020-01-01,True,1,a\n", {}, "'income' .* is inf in data row 61"),
        ("d,label\n01/02/2024,0\n03/04/2024,1\n", {}, "two ways: give date_format="),
        ("x;label\n1,234;0\n5,678;1\n", {}, "'1,234' .* two ways.*decimal="),
        ('s,label\n"3,5","4,364"\n"1,2","5,000"\n', {}, "'4,364' .* two ways.*decimal="),
        ("d,label\n01/02/2024,0\n13/04/2024,1\n", {"date_format": "%m/%d/%Y"}, "'13/04/2024'"),
        ("x,x,label\n1,2,0\n", {}, "2 columns named 'x'"),
        ("x,label\n1,a\n2,a\n", {}, "only one value"),
        ("x,label\n", {}, "no values"),
        ("x,label\n1,0\n1,1\n", {}, "no column but the target"),
        (CLEAN, {"task": "regression"}, "holds text"),
        (pd.DataFrame({"x": [[1], [2]], "label": [0, 1]}), {}, "column 'x' .* drop="),
    ],
    ids=lambda value: value[-25:] if isinstance(value, str) else "",
)
def test_what_cannot_be_read_names_cause_and_place(convert, tmp_path, table, options, message):
    with pytest.raises(ValueError, match=message):
        convert(table, **options)
    assert not list(tmp_path.glob("data*"))


def test_options_settle_what_is_ambiguous(convert):
    table = "d;x;label\n01/02/2024;1,234;0\n03/02/2024;5,678;1\n"
    date, number = convert(table, date_format="%d/%m/%Y", decimal=",").encoding["columns"]
    assert date["center"] == pd.Timestamp("2024-02-02").timestamp()
    assert number["center"] == pytest.approx(3.456)


def test_rows_without_a_target_are_counted(convert):
    data = convert("x,label\n1,1.5\n2,\n3,NA\n4,2.5\n")
    assert (data[:][1].tolist(), data.metadata["rows_without_target"]) == ([1.5, 2.5], 2)


def test_an_existing_folder_is_never_overwritten_unasked(tmp_path):
    fo.convert(FRAME, tmp_path / "data", "label")
    with pytest.raises(FileExistsError):
        fo.convert(FRAME[:30], tmp_path / "data", "label")
    assert len(fo.convert(FRAME[:30], tmp_path / "data", "label", overwrite=True)) == 30
    assert len(list((tmp_path / "data").iterdir())) == 4


def test_100000_distinct_texts_keep_their_signal_and_leak_nothing(convert, rng):
    def table(rows):
        user = rng.integers(0, 100_000, rows)
        noise, label = rng.integers(0, 100_000, rows), rng.random(rows) < 0.1 + 0.8 * (user % 2)
        texts = {"user": user, "noise": noise, "id": rng.permutation(rows)}
        return pd.DataFrame(texts).map("k{}".format).assign(label=label * 1)

    data = convert(table(500_000))
    assert "left out" in data.metadata["report"]["id"]
    model, new = fo.fit_table(data, effort="fast"), table(50_000)
    auc = roc_auc_score(new.label, model.predict_proba(new)[:, 1])
    assert auc > 0.85
    assert model.report["scores"]["similar rows"]["auc"] == pytest.approx(auc, abs=0.025)


def test_a_saved_model_predicts_from_a_table(convert, tmp_path):
    data = fo.Dataset.open(convert(CLEAN) and tmp_path / "data0")
    model = fo.MLP([14, 30, 3], "softmax")
    fo.fit(model, fo.Adam(model.params, 0.02), fo.Loader(data), 200)
    model.save(tmp_path / "model")
    model = fo.MLP.load(tmp_path / "model")
    reordered = FRAME.iloc[:, -2::-1].assign(extra=1).rename(columns=str.upper)
    reordered.to_csv(tmp_path / "new.csv", sep=";", decimal=",", index=False)
    assert_array_equal(model.predict(tmp_path / "new.csv"), FRAME.label)
    assert_allclose(model.predict_proba(FRAME), model.predict_proba(data), atol=1e-5)
    with pytest.warns(UserWarning, match="'age' is 100% missing.*'city' is 50% missing"):
        assert len(model.predict(FRAME[:2].assign(city=["Oslo", None], age=None, joined=None))) == 2
    assert_same(convert(FRAME, like=model), data)
    with pytest.raises(ValueError, match="no column 'city'"):
        model.predict(FRAME.drop(columns="city"))
    with pytest.raises(ValueError, match=re.escape("like=model")):
        model.predict(convert(FRAME.assign(age=FRAME.age * 2)))


def test_new_rows_are_read_as_the_training_rows_were(convert):
    data = convert("price\tlabel\n2.007,50\t0\n17,25\t1\n")
    assert_same(
        convert("price\tlabel\n12.500\t0\n", like=data),
        convert("price,label\n12500,0\n", like=data),
    )
    assert convert("price,label\n1,0\n2,\n", like=data).metadata["rows_without_target"] == 1
    with pytest.raises(ValueError, match="'N' in column"):
        convert("price,label\nN,0\n", like=data)


def test_codes_for_missing_numbers_brackets_and_numeric_dates(convert):
    expected = convert("x,label\n-4.5,0\n,1\n3,1\n")
    assert_same(convert("x,label\n(4.50),0\n-999.0,1\n3,1\n", missing=-999), expected)
    assert_same(
        convert(pd.DataFrame({"x": [-4.5, np.inf, 3], 7: [0, 1, 1]}), 7, missing="inf"), expected
    )
    numeric = convert("d,label\n20240131,0\n20240301,1\n", date_format="%Y%m%d")
    assert_same(numeric, convert("d,label\n2024-01-31,0\n2024-03-01,1\n"))


def test_labels_stay_distinct_and_booleans_are_one_kind(convert, tmp_path):
    def classes(table, **options):
        return convert(table, **options).encoding["target"]["classes"]

    assert classes("x,label\n1,01\n2,010\n3,10\n") == ["01", "010", "10"]
    assert classes("x,label\n1,1.1\n2,1.10\n", task="classification") == ["1.1", "1.10"]
    frame = pd.DataFrame({"x": [1, 2], "label": [True, False]})
    frame.to_csv(tmp_path / "a.csv", index=False)
    assert classes([tmp_path / "a.csv", frame]) == ["False", "True"]
    assert list(map(repr, classes(frame))) == ["False", "True"]
    assert_same(convert(tmp_path / "a.csv", like=convert(frame)), convert(frame))


def test_no_row_is_lost_or_invented(convert):
    assert len(convert(",words,label\n0,3,label\n1,4,other\n")) == 2
    rows = [f"{n},t{n % 3},{n % 2}\n" for n in range(30)]
    broken = {
        "repeats its header": [*rows, "x,note,label\n", *rows],
        "holds numbers, and also '-'": [*rows, "1,t,-\n"],
        "line 2 .* holds 31 more rows": ['1,"open,0\n', *rows, '2,tv 5",1\n', *rows],
    }
    for message, lines in broken.items():
        with pytest.raises(ValueError, match=message):
            convert("x,note,label\n" + "".join(lines))


def test_stray_quotes_are_caught_in_later_files_and_new_rows(convert, tmp_path):
    rows = "".join(f"{n},t{n % 3},{n % 2}\n" for n in range(30))
    clean, broken = tmp_path / "clean.csv", tmp_path / "broken.csv"
    clean.write_text("x,note,label\n" + rows)
    broken.write_text(f'x,note,label\n1,"open,0\n{rows}2,tv 5",1\n{rows}')
    for tables, options in (([clean, broken], {}), (broken, {"like": convert(clean)})):
        with pytest.raises(ValueError, match="holds 31 more rows"):
            convert(tables, **options)
    for options in ({"drop": "note"}, {"like": convert(clean, drop="note")}):
        with pytest.raises(ValueError, match="'note' that holds 31 more rows"):
            convert(broken, **options)
    assert len(convert(broken, like=convert(clean, text="note"))) == 31
    assert len(convert(broken, like=convert(clean), text="note")) == 31
