"""New rows are read as the fit read its own, and a doubtful column is named."""

import json
import re
import subprocess
import sys
import warnings
import zipfile
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import click
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import fairfront as ff
from fairfront.cli import main
from tests.test_storage import document_of

N = 120
ROW = np.arange(N)
Z, A, Y, _ = ff.datasets.make_synthetic(N, 2)
DEBT = np.random.default_rng(0).integers(5, 60, N)
TABLE = pd.DataFrame({"pay": Z[:, 0].round(2), "debt": DEBT, "sex": A, "y": Y})
SOLVE = "--label y --positive 1 --group sex --class linear --gamma inf --out m.json --json"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fit(X):
    return ff.solve_gamma_fair(X, A, Y, np.inf)


def own_scores(X):
    return fit(X).model.predict_score(X)


def noted(done):
    return {note["code"]: note["fields"] for note in done.json["note_details"]}


def predicted(run, file="t.csv", flags=""):
    done = run(f"predict m.json {file} {flags} --out o.parquet --json")
    return pd.read_parquet("o.parquet"), noted(done)


def doubts(column, name="c"):
    """The warnings of a fit, but for those that come of its few rows or its weak column."""
    notes = fit(pd.DataFrame({name: column})).notes
    of_the_fit = {"small_cells", "flat_scores", "cost_of_bounds", "too_many_columns"}
    return {n.code: n.fields for n in notes if n.level == "warning" and n.code not in of_the_fit}


def cells_of(run, file, column):
    """A file's cells and notes as ``predict`` passes them on, with a model of one column."""
    ff.save(fit(pd.DataFrame({column: ROW % 4})).model, "m.json")
    scored, notes = predicted(run, file)
    return scored.drop(columns="score"), notes


# How a column of whole numbers is written, what that means, and the flags that say so.
GAP = ROW % 7 == 0
FORMS = {
    "plain": (lambda v: f"{v}", lambda v: v, None, ""),
    "blank": (lambda v: f"{v}", lambda v: v, "", ""),
    "percent": (lambda v: f"{v}%", lambda v: v / 100, "n/a", ""),
    "money": (lambda v: f"${100 * v:,}.00", lambda v: 100 * v, "-", ""),
    "code": (lambda v: f"{v}", lambda v: v, "-9.0", "--na {}=-9"),
    "coded percent": (lambda v: f"{2 * v}%", lambda v: v / 50, "1", "--na {}=1.0"),
    "words": (lambda v: f"{v}", lambda v: v, "True", "--number {}"),
    "padded": (lambda v: f"{v:04}", lambda v: v, None, "--number {}"),
    "text": (
        lambda v: ["Ayr", "AYR ", "Ely"][v % 3],
        lambda v: "aab"[v % 3],
        "none",
        "--na {}=NONE",
    ),
    "forced text": (lambda v: ["NA", "07", "7"][v % 3], lambda v: "abc"[v % 3], "", "--text {}"),
    "bands": (lambda v: f"{v // 9}-{v // 9 + 1}", lambda v: f"b{v // 9}", "NULL", ""),
}


@settings(max_examples=15, suppress_health_check=list(HealthCheck))
@given(
    forms=st.lists(st.sampled_from(list(FORMS)), min_size=1, max_size=4),
    suffix=st.sampled_from(["csv", "tsv", "xlsx", "parquet"]),
    seed=st.integers(0, 99),
)
def test_predicting_on_the_fitted_file_gives_the_fits_own_scores(run, forms, suffix, seed):
    cells, meant, flags = {"sex": A, "y": Y}, {}, ""
    for k, form in enumerate(forms):
        spell, mean, absent, flag = FORMS[form]
        rng = np.random.default_rng([seed, k])
        values, gap = rng.integers(5, 60, N), rng.permutation(GAP) & (absent is not None)
        cells[f"c{k}"] = pd.Series(map(spell, values)).mask(gap, absent)
        meant[f"c{k}"] = pd.Series(map(mean, values)).mask(gap)
        flags += " " + flag.format(f"c{k}")
    table, name = pd.DataFrame(cells), f"t.{suffix}"
    if suffix in ("csv", "tsv"):
        table.to_csv(name, sep=",\t"[suffix == "tsv"], index=False)
    else:
        (table.to_excel if suffix == "xlsx" else table.to_parquet)(name, index=False)
    loss = run(f"solve {name} {SOLVE} {flags}").json["loss"]
    scored, notes = predicted(run, name)
    assert np.mean((scored["score"] - Y) ** 2) == pytest.approx(loss, abs=1e-9)
    np.testing.assert_allclose(scored["score"], own_scores(pd.DataFrame(meant)), atol=1e-5)
    assert notes.keys() <= {"taken_as_missing"}


def test_a_model_applies_its_missing_codes_in_python_too(run):
    coded = TABLE.assign(debt=np.where(GAP, -9.9, DEBT), town=np.array(["a", "b", "??"])[ROW % 3])
    coded.to_csv("t.csv", index=False)
    run(f"solve t.csv {SOLVE} --na -9.90 --na town=??")
    expected = own_scores(coded[["pay", "debt", "town"]].replace({-9.9: np.nan, "??": np.nan}))
    for kind in ("float64", "float32", "Float32", "float[pyarrow]"):
        new = coded.astype({"debt": kind})
        np.testing.assert_allclose(ff.load("m.json").model.predict_score(new), expected, atol=1e-5)
        assert new["debt"].notna().all()


def test_a_code_for_one_column_spares_the_others_and_an_idle_one_is_named(run):
    TABLE.assign(y=np.where(GAP, 7, Y)).to_csv("t.csv", index=False)
    assert "--na y=7 --drop-incomplete" in run(f"solve t.csv {SOLVE}", 2).err
    done = run(f"solve t.csv {SOLVE} --na Y=7 --na dept=7 --drop-incomplete")
    assert (DEBT[~GAP] == 7).any()
    assert ff.load("m.json").model.feature_names == ("pay", "debt")
    assert noted(done)["idle_code"]["code"] == "dept=7"
    assert "'debt'" in noted(done)["idle_code"]["hint"]


def test_a_missing_code_is_applied_once_to_the_cells_as_typed(run):
    TABLE.assign(debt=np.where(GAP, "7", [f"{v:03}" for v in DEBT])).to_csv("t.csv", index=False)
    run(f"solve t.csv {SOLVE} --na debt=7 --number debt")
    Path("new.csv").write_text("pay,debt\n0,007\n0,7.01\n0,7\n")
    padded, near, missing = predicted(run, "new.csv")[0]["score"]
    assert padded == pytest.approx(near, abs=1e-3)
    assert padded != pytest.approx(missing, abs=1e-3)


def test_an_inferred_decimal_mark_is_kept_for_new_rows(run):
    table = TABLE.assign(pay=[f"{k % 3},5" for k in ROW], debt=[f"{v + 1}.000" for v in DEBT])
    table.to_csv("t.csv", index=False, sep=";")
    run(f"solve t.csv {SOLVE}")
    Path("new.csv").write_text("pay,debt\n1,5.000\n1,5000\n1,5\n")
    grouped, plain, small = predicted(run, "new.csv")[0]["score"]
    assert grouped == plain != small


@pytest.mark.parametrize(
    ("separator", "cells"),
    [
        (",", [f"${v * 25_001:,}" for v in DEBT]),
        (";", [f"{v * 25_001:,} €".replace(",", ".") for v in DEBT]),
        (";", [f"{v},5" for v in DEBT]),
    ],
)
def test_python_scores_the_text_of_the_file_that_the_command_fitted(run, separator, cells):
    TABLE.assign(debt=cells).to_csv("t.csv", index=False, sep=separator)
    run(f"solve t.csv {SOLVE}")
    text, expected = pd.read_csv("t.csv", sep=separator), own_scores(np.c_[TABLE["pay"], DEBT])
    model = ff.load("m.json").model
    np.testing.assert_allclose(model.predict_score(text), expected, atol=1e-6)
    alone = model.predict_score(text.iloc[[DEBT.argmin()]])
    assert alone == pytest.approx(expected[DEBT.argmin()], abs=1e-6)
    np.testing.assert_allclose(predicted(run)[0]["score"], expected, atol=1e-6)


def test_blank_groups_are_refused_with_the_remedy_that_keeps_their_rows(run):
    TABLE.assign(sex=np.where(ROW < 5, "", A)).to_csv("t.csv", index=False)
    assert "--attribute" in run(f"solve t.csv {SOLVE}", 2).err
    run(f"solve t.csv {SOLVE}".replace("--group", "--attribute"))
    assert ff.load("m.json").frontier.setting.gaps.counts.n_rows == N


def test_the_fits_decimal_mark_settles_new_rows(run):
    TABLE.assign(pay=ROW % 3, debt=[f"{v}.000" for v in DEBT]).to_csv("t.csv", index=False)
    run(f"solve t.csv {SOLVE} --decimal ,")
    scored, notes = predicted(run)
    np.testing.assert_allclose(scored["score"], own_scores(np.c_[ROW % 3, DEBT]), atol=1e-6)
    assert notes["decimal_assumed"]["mark"] == ","
    Path("new.csv").write_text("pay,debt,other\n1,5.125,0.5\n")
    assert re.search("'5.125'.*--decimal", run("predict m.json new.csv --out o.csv", 2).err)


@pytest.mark.parametrize(("then", "now"), [("{}%", "{}"), ("{}", "{}%"), ("${}", "€{}")])
def test_another_unit_is_refused(run, then, now):
    TABLE.assign(debt=list(map(then.format, DEBT))).to_csv("t.csv", index=False)
    TABLE.assign(debt=list(map(now.format, DEBT))).to_csv("new.csv", index=False)
    run(f"solve t.csv {SOLVE}")
    for line in ("predict m.json new.csv --out o.csv", f"solve t.csv {SOLVE} --validation new.csv"):
        assert re.search(r"'debt' of new\.csv.*line 2\b.*training", run(line, 2).err)


def test_the_same_unit_may_be_written_in_another_way(run):
    signed = TABLE.assign(pay=[f"${v}" for v in TABLE["pay"]], debt=[f"{v}%" for v in DEBT])
    signed.to_csv("t.csv", index=False)
    run(f"solve t.csv {SOLVE}")
    book = openpyxl.Workbook()
    for row in [("pay", "debt"), *zip(TABLE["pay"], DEBT / 100, strict=True)]:
        book.active.append(row)
    book.save("plain.xlsx")
    run("predict m.json plain.xlsx --out o.csv", 2)
    for cell in book.active["B"]:
        cell.number_format = "0%"
    book.save("shown.xlsx")
    scored, notes = predicted(run, "shown.xlsx")
    np.testing.assert_allclose(scored["score"], own_scores(TABLE[["pay", "debt"]]), atol=1e-6)
    assert notes == {}


@pytest.mark.parametrize("source", ["t/0.parquet", "t"])
@pytest.mark.parametrize("scale", [3, 10])
def test_sparks_decimals_and_far_dates_are_read_and_kept(run, source, scale):
    if source == "t":
        pytest.importorskip("distributed")
    kind, until = pa.decimal128(38, scale), [datetime(9999, 12, 31), datetime(1, 1, 2, 3)] * 60
    numbers = {n: pa.array([Decimal(str(v)) for v in TABLE[n]], kind) for n in ("pay", "debt", "y")}
    table = pa.table({**numbers, "sex": A, "until": until})
    Path("t").mkdir()
    pq.write_table(table, "t/0.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    found = run(f"solve {source} {SOLVE.replace('--positive 1', '--exclude until')}").json
    assert found["loss"] == pytest.approx(fit(TABLE[["pay", "debt"]]).loss)
    run(f"predict m.json {source} --out o.parquet")
    assert pq.read_table("o.parquet").drop_columns("score").to_pydict() == table.to_pydict()
    run("predict m.json t/0.parquet --out o.csv")
    written = pd.read_csv("o.csv", dtype=str)
    assert set(written["y"]) == {f"{k}.{'0' * scale}" for k in (0, 1)}
    assert written["until"][0].startswith("9999-12-31")


def test_a_model_that_recorded_nothing_reads_as_it_used_to(tmp_path):
    model = ff.load(Path(__file__).parent / "saved/format-1/solution.json").model
    columns = document_of(model, tmp_path)["content"]["inputs"]["encoding"]["columns"]
    assert [c["range"] for c in columns if c["type"] == "number"] == [None] * 3
    assert [(c["reading"]["unit"], c["reading"]["missing_codes"]) for c in columns] == [
        (None, [])
    ] * 5


@pytest.mark.parametrize("make", [pd.DataFrame, np.asarray])
def test_values_far_outside_training_are_named_after_loading(make):
    X = TABLE[["pay", "debt"]]
    ff.save(fit(make(X)).model, "m.json")
    model, name = ff.load("m.json"), "debt" if make is pd.DataFrame else "x1"
    model.predict_score(make(X.assign(debt=2 * DEBT)))
    span = rf"'{name}'\D+5\D+60"  # rounded outwards
    with pytest.warns(UserWarning, match=rf"{span}\D+1\D+9999\D+7\b"):
        model.predict_score(make(X.assign(debt=np.where(ROW == 7, 9999, DEBT))))
    with pytest.warns(UserWarning, match=rf"{span}\D+{N}\b"):
        model.predict_score(make(X.assign(debt=DEBT / 100)))


def test_durations_are_days_and_periods_are_dates(run):
    days = pd.to_timedelta(DEBT, unit="D")
    for unit in ("s", "ns"):
        TABLE.assign(debt=days.as_unit(unit)).to_parquet(f"{unit}.parquet")
    run(f"solve s.parquet {SOLVE}")
    plain = fit(TABLE[["pay", "debt"]]).model
    np.testing.assert_allclose(ff.load("m.json").model.coef, plain.coef)
    np.testing.assert_allclose(predicted(run, "ns.parquet")[0]["score"], plain.predict_score(TABLE))
    for debt in (days, pd.Series(days).astype("duration[ms][pyarrow]")):
        scores = ff.load("m.json").model.predict_score(TABLE.assign(debt=debt))
        np.testing.assert_allclose(scores, plain.predict_score(TABLE))
    TABLE.to_parquet("plain.parquet")
    assert re.search("'debt'.*days", run("predict m.json plain.parquet --out o.csv", 2).err)
    months = pd.period_range("2020-01", periods=N, freq="M")
    TABLE.assign(debt=days, month=months).to_parquet("p.parquet")
    assert re.search(r"'month'.*date.*'2020-01'", run(f"solve p.parquet {SOLVE}", 2).err)
    run("predict m.json p.parquet --out o.csv")
    assert pd.read_csv("o.csv")["month"][1] == "2020-02"


@pytest.mark.parametrize("index", [pd.RangeIndex(50, 50 + N), pd.Index(ROW[::-1] ** 2)])
@pytest.mark.parametrize("source", ["t/0.parquet", "t"])
def test_predict_keeps_a_named_index(run, monkeypatch, index, source):
    if source == "t":
        pytest.importorskip("distributed")
        monkeypatch.setattr("fairfront.cli.folder._PART_BYTES", 1)
    ff.save(fit(TABLE[["pay", "debt"]]), "m.json")
    Path("t").mkdir()
    TABLE.set_axis(index.rename("who")).to_parquet("t/0.parquet", row_group_size=50)
    assert list(predicted(run, source)[0]["who"]) == list(index)
    assert len(list(Path("o.parquet").glob("*"))) == (3 if source == "t" else 0)


def test_an_index_in_python_is_named_in_a_fit_and_found_for_scoring():
    X = TABLE[["pay", "debt"]]
    indexed = pa.Table.from_pandas(X.set_index("debt"))
    assert {n.code: n.fields for n in fit(indexed).notes}["stored_index"] == {"columns": ["debt"]}
    np.testing.assert_array_equal(fit(X).model.predict_score(indexed), own_scores(X))


@pytest.mark.parametrize(
    "kind",
    [pa.string_view(), *(pa.dictionary(i, pa.string()) for i in (pa.uint8(), pa.uint64()))],
    ids=str,
)
def test_arrow_layouts_read_as_plain_text(kind):
    def stored(values):
        return pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values).cast(kind)))

    towns, words = ["a", "b", "c", None] * (N // 4), np.array(["no", "yes"])
    X = pd.DataFrame({"town": stored(towns)})
    expected = fit(pd.DataFrame({"town": towns})).loss
    classifier = ff.GammaFairClassifier(np.inf, pos_label="yes")
    assert list(classifier.fit(X, stored(words[Y]), sensitive_features=A).classes_) == ["no", "yes"]
    for table in (X, pa.table(X)):
        found = ff.solve_gamma_fair(
            table, stored(words[A]), stored(words[Y]), np.inf, pos_label="yes"
        )
        assert found.loss == pytest.approx(expected)


def test_odd_cells_are_missing_or_refused():
    hidden = pa.array(["a", None, "b"] * 40).dictionary_encode(null_encoding="encode")
    assert fit(pa.table({"c": hidden})).model.feature_names == ("c=<missing>", "c=a", "c=b")
    assert doubts(pd.Series(["a\ud800", "b"] * 60, dtype=object)) == {}
    ticks = np.array([0.5, *ROW[1:].astype("m8[s]")], dtype=object)
    for X in (ticks, pd.DataFrame({"c": ticks})):
        with pytest.raises(ff.InputError, match=r"durations|timedelta"):
            fit(X)


def test_python_refuses_text_that_is_no_category():
    amounts = pd.Series(DEBT).astype(str)
    for text in (amounts + " EUR", "1/1/19" + (amounts + "0").str[:2]):
        with pytest.raises(ff.InputError, match=r"'c'.*as text"):
            doubts(text)
    for fine in (amounts.astype("category"), amounts + "-" + amounts, ["0", "1"] * 60):
        assert doubts(fine) == {}
    with pytest.raises(ff.InputError, match=r"'c'.*'1'.*'Exempt'"):
        doubts(pd.Series(ROW).astype(str).mask(ROW == 0, "Exempt"))
    with pytest.raises(ff.InputError, match=r"'Exempt'.*row 7\b.*column 1\b"):
        fit(np.c_[Z[:, 0].astype(object), np.where(ROW == 7, "Exempt", amounts)])


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("applicant", 1000 + ROW, True),
        ("LoanID", ROW**4, True),
        ("customer_id", 5000 + ROW * 2 // 3, True),
        ("income", 20_000 + ROW**3, False),
        ("customerid", ROW**4, True),
        ("acct_num", ROW**4, True),
        ("SSN", ROW**4, True),
        ("price index", 100 + ROW**3, False),
        ("unpaid", ROW**4, False),
        ("paid", DEBT, False),
        ("branch_id", ROW % 5, False),
    ],
)
def test_identifiers_are_told_from_amounts(name, values, expected):
    assert ("identifier_feature" in doubts(values, name)) == expected


@pytest.mark.parametrize("name", ["Race", "applicantGender", "ethnicity", "is_black", "race=B"])
def test_a_feature_named_for_a_protected_trait_is_warned_of(name):
    assert doubts(DEBT, name)["protected_feature"]["columns"] == [name.partition("=")[0]]


@pytest.mark.parametrize(
    "name",
    [
        "grace_period",
        "Essex",
        "age",
        "autopay_disabled",
        "black_list",
        "sex_offences",
        "sport=race",
    ],
)
def test_other_names_suggest_no_trait(name):
    assert "protected_feature" not in doubts(DEBT, name)


def test_a_trait_is_warned_of_only_if_it_can_reach_a_score():
    X, A, y, p = ff.datasets.make_synthetic(600, 2)
    race = np.arange(600) % 2
    table = pd.DataFrame({"pay": X[:, 0], "race": race, "old": p})
    both = ff.Attributes({"sex": A, "race": race})

    def warned(result):
        return "protected_feature" in {note.code for note in result.notes}

    assert warned(ff.audit(p, table, A, y))
    assert not warned(ff.audit(p, table, A, y, exclude="race"))
    assert warned(ff.solve_policy(table, A, y, min_ratio=0.5, hypothesis="logistic"))
    assert not warned(ff.solve_gamma_fair(table, both, y, np.inf))
    blind = ff.Around("old", exclude=["race"])
    assert not warned(ff.solve_gamma_fair(table, A, y, np.inf, hypothesis=blind))


def test_an_identifier_is_named_in_an_array():
    notes = [note for note in fit(np.c_[DEBT, 1000 + ROW, Z]).notes if "column" in note.fields]
    assert [(note.code, note.fields["column"]) for note in notes] == [("identifier_feature", "x1")]


def test_the_classifier_and_formulate_warn_of_doubtful_columns():
    X = pd.DataFrame({"debt": DEBT, "id": ROW})
    with pytest.warns(UserWarning, match="'id' .*identifier") as caught:
        ff.GammaFairClassifier(np.inf).fit(X, Y, sensitive_features=A)
    assert len(caught) == 1
    with pytest.warns(UserWarning, match="'id' .*identifier"):
        ff.formulate(X[["id"]], A, Y)


@pytest.mark.parametrize("make", [pd.DataFrame, np.asarray])
def test_a_long_tail_is_told_from_a_code_or_a_unit(make):
    amounts = np.random.default_rng(0).lognormal(8, 2, (N, 1))
    model, new = fit(make(amounts)).model, np.tile(amounts, (10, 1))
    new[:2, 0] = amounts.max() * np.array([5, 8])
    with warnings.catch_warnings(action="error"):
        model.predict_score(make(new))
        model.predict_score(make(new[1:N]))
    code, lone, negative = new.copy(), new.copy(), new.copy()
    code[1], lone[1], negative[1] = new[0], 100 * amounts.max(), -new[0]
    for rows in (code, lone, negative, 100 * new):
        with pytest.warns(UserWarning, match="range"):
            model.predict_score(make(rows))


@pytest.mark.parametrize("band", [">={} & <{}", "{} <= age < {}", "> {} to {} DM", "{}-{}"])
def test_bands_are_categories_however_written(run, band):
    bands = [band.format(k, k + 5) for k in 5 * (ROW % 40)]
    assert doubts(bands) == {}
    TABLE.assign(band=bands).to_csv("t.csv", index=False)
    assert run(f"solve t.csv {SOLVE}").json["input"]["levels"] == {"band": 40}


def test_rows_without_the_score_to_correct_are_incomplete(run):
    TABLE.assign(old=np.where(GAP, -1, 0.3 + DEBT / 200)).to_csv("t.csv", index=False)
    line = "solve t.csv --label y --group sex --around old --gamma inf --na old=-1 --json"
    assert re.search(r"line 2\b.*'old'", run(line, 2).err)
    read = run(f"{line} --drop-incomplete --validation t.csv").json["input"]
    assert (read["dropped"], read["features"]) == (GAP.sum(), ["pay", "debt", "old"])
    read = run(f"{line} --drop-incomplete --features debt").json["input"]
    assert read["features"] == ["debt", "old"]
    run(f"{line} --drop-incomplete --out m.json")
    assert re.search(r"line 2\b.*'old'", run("predict m.json t.csv --out o.csv", 2).err)
    assert predicted(run, flags="--drop-incomplete")[0]["score"].count() == N - GAP.sum()


def test_the_header_of_a_second_file_is_no_row(run):
    Path("t.csv").write_text(TABLE[:50].to_csv(index=False) + TABLE[50:].to_csv(index=False))
    assert re.search(r"line 52\b.*header", run(f"solve t.csv {SOLVE}", 2).err)
    run(f"solve t.csv {SOLVE} --drop-incomplete")
    scored, _ = predicted(run, flags="--drop-incomplete")
    np.testing.assert_allclose(scored["score"], own_scores(TABLE[["pay", "debt"]]))


def test_ctrl_c_while_the_commands_load_is_no_verdict(monkeypatch):
    def interrupted(*_, **__):
        raise RuntimeError from KeyboardInterrupt()

    def start():
        with monkeypatch.context() as patch:
            patch.setattr("builtins.__import__", interrupted)
            main(["--help"])

    with pytest.raises(SystemExit, match="130"):
        start()


def test_missing_groups_are_counted():
    with pytest.raises(ff.InputError, match=rf"row 0\b.*\b{GAP.sum()}\b"):
        ff.solve_gamma_fair(Z, np.where(GAP, None, A), Y, 1)


def test_dask_reads_objects_that_it_made_text_and_passes_on_its_workers_warnings(cluster):
    import dask.dataframe as dd
    from distributed import Client

    objects = dd.from_pandas(pd.DataFrame({"c": list(map(Decimal, DEBT.tolist()))}), 1)
    assert fit(objects).model.feature_names == ("c",)
    model = fit(TABLE[["debt"]]).model
    with Client(cluster) as client, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.predict_score(dd.from_pandas(TABLE.assign(debt=9999), 1)).compute()
        client.submit(int).result()  # the warning was sent before this answer
    assert any(re.search(r"'debt'.*9999", str(warning.message)) for warning in caught)


def test_a_second_file_reads_as_the_first(run):
    first = TABLE.assign(debt=np.where(GAP, -9, DEBT), town=np.array(["Ayr", "7", "Ely"])[ROW % 3])
    first.to_csv("t.csv", index=False)
    # By itself, this file's town would be a number.
    second = first[1::3].rename(columns=str.upper).astype({"DEBT": float, "Y": float})
    second.to_csv("u.csv", sep=";", decimal=",", index=False)
    found = run(f"solve t.csv {SOLVE} --na debt=-9 --validation u.csv").json["validation"]["after"]
    meant = first[1::3].replace({"debt": {-9: np.nan}})
    expected = ff.evaluate(ff.load("m.json").model.predict_score(meant), meant["sex"], meant["y"])
    assert found["loss"]["value"] == pytest.approx(expected.loss, abs=1e-12)
    assert abs(found["imbalance"]["value"]) == pytest.approx(expected.imbalance, abs=1e-12)


def test_identical_columns_are_one_and_both_are_written_back(run):
    TABLE[[*TABLE, "debt"]].to_csv("t.csv", index=False)
    assert run(f"solve t.csv {SOLVE}").json["input"]["features"] == ["pay", "debt"]
    run("predict m.json t.csv --out o.csv")
    assert Path("o.csv").read_text().startswith("pay,debt,sex,y,debt,score\n")


def test_a_second_header_points_to_its_row(run):
    Path("t.csv").write_text("X1,X2,X3,y\n" + TABLE.to_csv(index=False))
    assert "--header-row 2" in run(f"solve t.csv {SOLVE}", 2).err
    assert "second_header" not in noted(run(f"solve t.csv {SOLVE} --header-row 2"))


@pytest.mark.parametrize("footer", ["Total,9,1,1\n", "Source: the bank,,,\nPage 1 of 1,,,\n"])
def test_predict_drops_a_footer_only_when_told(run, footer):
    Path("t.csv").write_text(TABLE.to_csv(index=False) + footer)
    run(f"solve t.csv {SOLVE} --drop-incomplete")
    scored, notes = predicted(run, flags="--drop-incomplete")
    np.testing.assert_allclose(scored["score"], own_scores(TABLE[["pay", "debt"]]))
    assert notes["dropped_rows"]["dropped"] == footer.count("\n")
    scored, _ = predicted(run, flags="--number pay --threshold 0.5")
    assert list(scored["score_approved"].isna()) == [False] * N + [True] * footer.count("\n")
    assert "total" in scored["undecided_because"][N]


@pytest.mark.parametrize("heading", ["PAR1", "BZh9", "x" * 257 + "ustar"])
def test_no_heading_or_long_cell_changes_the_format(run, heading):
    Path("t.csv").write_text(f'{heading},b\n1,"{"z" * 200_000}"\n2,y\n')
    cells, _ = cells_of(run, "t.csv", heading)
    assert cells.astype(str).to_dict("list") == {heading: ["1", "2"], "b": ["z" * 200_000, "y"]}


def test_merged_cells_are_filled_and_formulas_without_results_named(run):
    book = openpyxl.Workbook()
    for row in [["Title"], ["x", "town", "y"], [1, "Ayr", 0], [2, None, "=1*1"], [3, None, 1]]:
        book.active.append(row)
    book.active.merge_cells("A1:C1")
    book.active.merge_cells("B3:B4")
    book.save("t.xlsx")
    cells, notes = cells_of(run, "t.xlsx", "x")
    assert cells["town"].fillna("").tolist() == ["Ayr", "Ayr", ""]
    assert (notes["merged_cells"]["ranges"], notes["uncalculated"]["first"]) == (["B3:B4"], "C4")
    ff.save(fit(pd.DataFrame({"y": ROW % 4})).model, "m.json")
    assert re.search("'y'.*C4.*calculate", run("predict m.json t.xlsx --out o.csv", 2).err)


def test_a_workbooks_escapes_are_read_once(run):
    """In the table of shared strings, where Excel keeps text."""
    pd.DataFrame({"x": ["@0", "@1"], "y": 1}).to_excel("a.xlsx", index=False, engine="openpyxl")
    texts, space = ["a_x000D_b", "_x005F_x000D_"], openpyxl.xml.constants
    with zipfile.ZipFile("a.xlsx") as old, zipfile.ZipFile("t.xlsx", "w") as new:
        shared = "".join(f"<si><t>{text}</t></si>" for text in texts)
        new.writestr("xl/s.xml", f'<sst xmlns="{space.SHEET_MAIN_NS}">{shared}</sst>')
        part = f'<Override PartName="/xl/s.xml" ContentType="{space.SHARED_STRINGS}"/>'
        for name in old.namelist():
            xml = old.read(name).decode().replace("<Override", f"{part}<Override", 1)
            for k in "01":
                xml = xml.replace(f'"inlineStr"><is><t>@{k}</t></is>', f'"s"><v>{k}</v>')
            new.writestr(name, xml)
    assert cells_of(run, "t.xlsx", "y")[0]["x"].tolist() == ["a\rb", "_x000D_"]


def test_a_good_outcome_is_assumed_aloud_and_never_for_a_harm(run):
    TABLE.assign(default=Y).to_csv("t.csv", index=False)
    line = f"solve t.csv {SOLVE} --features pay,debt".replace("--positive 1", "")
    done = run(line)
    assert noted(done)["positive_assumed"]["label"] == "y"
    assert re.search("assumed.*y = 1", done.err)
    assert "--positive 0" in run(f"{line} --label default", 2).err
    told = run(f"{line} --label default --positive 1")
    assert "positive_assumed" not in noted(told)
    assert "assumed" not in told.err


def test_predict_applies_a_policy_and_loads_no_solver(run):
    X = TABLE[["pay", "debt"]]
    policy = ff.solve_policy(X, A, Y, min_ratio=0.8, hypothesis="logistic", confidence=None)
    ff.save(policy, "p.json")
    ff.save(fit(X), "m.json")
    TABLE.to_csv("t.csv", index=False)
    code = """if True:
        import sys
        from fairfront.cli import main
        for name in "pm":
            try:
                main(f"predict {name}.json t.csv --reasons 1 --out {name}.csv".split())
            except SystemExit as stop:
                assert stop.code == 0
        print(sorted({name.partition(".")[0] for name in sys.modules}))"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    loaded = json.loads(done.stdout.splitlines()[-1].replace("'", '"'))
    assert {"pandas", "cvxpy", "clarabel", "matplotlib", "sklearn"} & {*loaded} == {"pandas"}
    scored = pd.read_csv("p.csv")
    np.testing.assert_array_equal(scored["decision"], policy.decide(X))
    np.testing.assert_allclose(scored["score"], policy.model.predict_score(X))
    assert re.search(
        r"p\.json.*--threshold", run("predict p.json t.csv --threshold 0.5 --out o.csv", 2).err
    )


def test_a_stored_float32_score_at_the_threshold_is_approved(run):
    old = np.where(DEBT < 30, 0.7, 0.2)
    model = ff.solve_gamma_fair(pd.DataFrame({"old": old}), A, Y, 1, hypothesis="mixture").model
    ff.save(model, "m.json")
    TABLE.assign(old=old.astype("float32")).to_parquet("t.parquet")
    scored, _ = predicted(run, "t.parquet", "--threshold 0.7")
    np.testing.assert_array_equal(scored["score_approved"], DEBT < 30)


def test_ctrl_c_before_the_work_starts_is_no_verdict(run, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    def fail_to_load(_):
        raise ImportError from KeyboardInterrupt()

    monkeypatch.setattr("fairfront.cli.app.import_module", fail_to_load)
    assert "Interrupted" in run("demo", 130).err
    monkeypatch.setattr(click.Command, "parse_args", stop)
    assert "Interrupted" in run("demo", 130).err


def test_a_late_failure_says_which_files_are_new(run, monkeypatch):
    TABLE.to_csv("t.csv", index=False)
    monkeypatch.setattr("fairfront.cli.steps.write_report", lambda *a, **k: 1 / 0)
    error = run(f"solve t.csv {SOLVE} --report r.html", 4).err.splitlines()[-1]
    assert re.findall(r"\w+\.(?:json|html|csv)", error) == ["m.json"]
    assert "m.json" not in run(f"solve absent.csv {SOLVE}", 2).err


@pytest.mark.parametrize("job", ["solve --gamma 0.05", "policy --max-gap 1 --approval-rate 0.5"])
def test_a_coded_score_and_few_blanks_stop_no_other_row(run, job):
    rng = np.random.default_rng(0)
    points, age = rng.integers(500, 850, 600), rng.uniform(20, 70, 600)
    table = pd.DataFrame(
        {"points": points, "age": [np.nan, *age[1:]], "g": rng.integers(0, 2, 600)}
    )
    table["town"] = ["lone", None, *np.resize(["x", "y"], 598)]
    table["y"] = 1 * (rng.logistic(size=600) < (points - 675) / 60)
    table.to_csv("t.csv", index=False)
    name, options = job.split(" ", 1)
    run(f"{name} t.csv --label y --group g --around points --calibrate {options} --out m.json")
    table.loc[3, "points"] = 999
    table.to_csv("new.csv", index=False)
    run("predict m.json new.csv --reasons 2 --out o.csv")
    assert (
        pd.read_csv("o.csv")["score" if name == "solve" else "decision"]
        .isna()
        .eq(table.index == 3)
        .all()
    )
    saved = ff.load("m.json")
    model = getattr(saved, "model", saved) if name == "solve" else saved
    assert (model.unfamiliar(table) != "").eq(table.index == 3).all()
