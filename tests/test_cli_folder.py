"""A folder of Parquet files gives the answer of the same rows in one file."""

import re
import socket
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fairfront as ff

pytest.importorskip("distributed")

FLAGS = "--label repaid --group sex --exclude id,old,true --weight weight --gamma 0.02"
# With these, few rows and few columns are enough for a high target.
LOOSE = "--confidence none --reversible all"


def write(table, name="loans", numbers=(0, 9, 11)):
    """A pass costs by the file, so there are few. Their order as text is not that of the rows."""
    Path(name).mkdir()
    size = len(table) // len(numbers)
    for k, number in enumerate(numbers):
        table[size * k : size * (k + 1)].to_parquet(f"{name}/part.{number}.parquet")


def assert_same(found, expected):
    assert found["input"] | {"file": "", "notes": []} == expected["input"] | {
        "file": "",
        "notes": [],
    }
    assert found["baseline"]["loss"] == pytest.approx(expected["baseline"]["loss"], abs=1e-8)
    assert found["imbalance"] == pytest.approx(expected["imbalance"], abs=2e-4)


def test_out_of_core_with_incomplete_rows_decisions_and_a_report(loans, run):
    loans.loc[[700, 1499], "sex"] = None
    loans.to_csv("loans.csv", index=False)
    write(loans)
    assert re.search(r"\b2\b.*'sex'.*\brow 701\b", run(f"solve loans {FLAGS}", 2).err)
    flags = f"{FLAGS} --class linear --drop-incomplete --threshold 0.5 --json"
    found, expected = run(f"solve loans {flags} --report a.html"), run(f"solve loans.csv {flags}")
    assert_same(found.json, expected.json)
    rates = [
        r.json["decisions"]["before"]["by_group"][0]["approval_rate"] for r in (found, expected)
    ]
    assert rates[0] == pytest.approx(rates[1])
    assert "without the rows" in Path("a.html").read_text("utf-8")  # the page must say so


def test_on_the_cluster_that_it_is_told_to_use(loans, run, cluster):
    write(loans, numbers=range(7, 13))
    there = f"--scheduler {cluster.scheduler_address}"
    found = run(f"solve loans {FLAGS} --class linear {there} --out model.json --json").json
    assert cluster.scheduler.n_tasks > 12
    run(f"predict model.json loans --out scored {there}")
    assert_same(found, run(f"solve loans.csv {FLAGS} --class linear --json").json)
    scored = pd.read_parquet("scored")
    assert scored["id"].tolist() == loans["id"].tolist()
    np.testing.assert_allclose(scored["score"], ff.load("model.json").model.predict_score(loans))


def test_a_scheduler_that_does_not_answer(loans, run, monkeypatch):
    write(loans)
    monkeypatch.setattr("fairfront.cli.folder._CONNECT_SECONDS", 0.3)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        refusal = run(f"solve loans {FLAGS} --scheduler {address}", 2).err
    assert address in refusal
    assert "--scheduler" in refusal


@pytest.mark.parametrize(
    ("column", "values", "cause"),
    [
        ("sex", ["F", "M"] * 749 + ["f", "M"], "'sex'.*'F'.*'f'"),
        ("sex", ["F", "M"] * 749 + ["NA", "M"], "'sex'.*'NA'.*null"),
        ("town", ["Graz", "Linz"] * 749 + ["GRAZ", "Linz"], "'town'.*'Graz'.*'GRAZ'"),
        ("debt", ["x", "2", "3"] + ["1", "2", "3"] * 499, "'debt'.*'x'.*null"),
        ("repaid", ["yes", "no"] * 749 + ["maybe", "no"], "'repaid'.*'maybe'"),
        ("debt", ["1", "2", "3"] * 500, "'debt'.*numbers.*--text"),
        ("debt", pd.date_range("2020", periods=1500), "'debt'.*2020-01-01"),
    ],
)
def test_doubtful_columns_are_refused(loans, run, column, values, cause):
    write(loans.assign(**{column: values}))
    assert re.search(cause, run(f"solve loans {FLAGS}", 2).err)


def test_every_file_is_read_and_the_names_of_partitions_are_kept(loans, run):
    names = ["007/000001_0", "007/part-2.PARQUET", "100/a[1].parquet", "100/_old", "100/.b.parquet"]
    for k, name in enumerate(names):
        (path := Path(f"loans/branch={name}")).parent.mkdir(parents=True, exist_ok=True)
        loans[500 * (k % 3) :][:500].to_parquet(path)
    Path("loans/_SUCCESS").touch()
    flags = "--class linear --text branch --out model.json --json"
    found = run(f"solve loans {FLAGS} {flags}").json["input"]
    assert (found["rows"], found["levels"]) == (1500, {"town": 3, "branch": 2})
    run("predict model.json loans --out scored")
    scored = pd.read_parquet("scored")
    assert scored["id"].tolist() == loans["id"].tolist()
    assert scored["branch"].tolist() == ["007"] * 1000 + ["100"] * 500


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda part: part.drop(columns="debt"), r"part\.0\.parquet.*'debt'.*part\.9\.parquet"),
        (lambda part: part.assign(note="a"), r"part\.9\.parquet.*'note'"),
        (lambda part: part.astype({"debt": str}), r"part\.9\.parquet.*'debt'.*text"),
    ],
)
def test_a_file_with_other_columns_is_named(loans, run, change, cause):
    write(loans)
    change(loans[:5]).to_parquet("loans/part.9.parquet")
    assert re.search(cause, run(f"solve loans {FLAGS}", 2).err)


def test_bad_folders_and_outputs(loans, run):
    write(loans)
    Path("empty").mkdir()
    assert "parquet" in run(f"solve empty {FLAGS}", 2).err
    assert "--text" in run(f"solve loans {FLAGS} --na unknown", 2).err
    assert "loans/part.0.parquet" in run(f"solve loans {FLAGS} --out loans/part.0.parquet", 2).err
    run(f"solve loans.csv {FLAGS} --class linear --out model.json")
    Path("loans/part.11.parquet").write_bytes(b"cut short")
    assert "part.11.parquet" in run(f"solve loans {FLAGS}", 2).err
    assert "part.11.parquet" in run("predict model.json loans --out scored", 2).err
    assert {path.name for path in Path().iterdir()} == {"empty", "loans", "loans.csv", "model.json"}


def test_subfolders_give_numbers_and_folders_above_give_nothing(loans, run):
    loans = loans.assign(year=np.repeat([2019, 2020, 2022], 500))
    loans.to_csv("loans.csv", index=False)
    loans.to_parquet("run=01/loans", partition_cols=["year"], index=False)
    write(loans, "run=01/flat")
    expected = run(f"solve loans.csv {FLAGS} --class linear --json").json
    for folder in ("loans", "flat"):
        assert_same(run(f"solve run=01/{folder} {FLAGS} --class linear --json").json, expected)


@pytest.mark.parametrize(
    ("values", "cause"),
    [(["Graz", "GRAZ"], "'town'.*'Graz'.*'GRAZ'"), (["1", "2"], "'town'.*numbers.*--text")],
)
def test_a_column_that_begins_empty_is_checked_too(loans, run, monkeypatch, values, cause):
    monkeypatch.setattr("fairfront.cli.folder._FIRST_ROWS", 40)
    town = pd.Series([None] * 300 + values * 600, dtype=object)
    write(loans.assign(town=town), numbers=range(12))
    assert re.search(cause, run(f"solve loans {FLAGS}", 2).err)


@pytest.mark.parametrize("source", ["loans", "loans.parquet"])
def test_floats_taken_as_text_are_known_again_in_python(loans, run, source):
    loans = loans.assign(grade=np.arange(1500) % 3 + (loans["repaid"] == "yes") * 1.0)
    write(loans)
    loans.to_parquet("loans.parquet")
    found = run(f"solve {source} {FLAGS} --class linear --text grade --out model.json --json").json
    scores = ff.load("model.json").model.predict_score(loans)
    errors = (scores - (loans["repaid"] == "yes")) ** 2
    assert np.average(errors, weights=loans["weight"]) == pytest.approx(found["loss"])
    run(f"predict model.json {source} --out scored.parquet")
    np.testing.assert_allclose(pd.read_parquet("scored.parquet")["score"], scores)


@pytest.mark.parametrize("kind", ["--around old", "--class scorecard", "--class boosted"])
def test_the_classes_that_map_their_rows(loans, run, kind):
    loans.to_parquet("loans.parquet")
    write(loans)
    flags = f"{FLAGS.replace('id,old,true', 'id,true')} {kind} --threshold 0.5 --json"
    found, expected = (run(f"solve {source} {flags}").json for source in ("loans", "loans.parquet"))
    assert_same(found, expected)
    for record in (found, expected):
        assert record["decisions"]["before"]["loss"]["value"] == pytest.approx(
            expected["baseline"]["loss"]
        )


def test_a_policy_and_a_comparison(loans, run):
    loans.to_parquet("loans.parquet")
    write(loans)
    people = "--label repaid --group sex --weight weight --json"
    terms = "--exclude id,true --around old --min-ratio 0.9 --approval-rate 0.4"
    found, expected = (
        run(f"policy {s} {people} {terms} {LOOSE}").json for s in ("loans", "loans.parquet")
    )
    for name in ("ratio", "value", "approval_rate", "upper_bound"):
        assert found[name] == pytest.approx(expected[name], abs=2e-3)
    assert found["ratio"] >= 0.9
    terms = "--score old,true --gamma 0.02"
    found, expected = (
        run(f"compare {s} {people} {terms}").json for s in ("loans", "loans.parquet")
    )
    assert found["best"] == expected["best"]
    for ours, theirs in zip(found["models"], expected["models"], strict=True):
        assert ours == pytest.approx(theirs)


def test_around_adds_its_column_to_the_features_as_in_a_file(loans, run):
    write(loans)
    terms = "--label repaid --group sex --features income --min-ratio 0.9 --approval-rate 0.4"
    found, expected = (
        run(f"policy {source} {terms} {LOOSE} --around OLD --json").json
        for source in ("loans", "loans.csv")
    )
    assert found["input"]["features"] == expected["input"]["features"] == ["income", "old"]
    assert found["value"] == pytest.approx(expected["value"], abs=5e-3)
    assert "label" in run(f"policy loans {terms} --around repaid", 2).err
