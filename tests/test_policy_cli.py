"""The command ``policy`` gives what the library gives for the same table."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import fairfront as ff
from fairfront.cli import main

PEOPLE = ("--label", "repaid", "--positive", "yes", "--group", "sex")


def loans(seed):
    rng, n = np.random.default_rng(seed), 800
    male = rng.random(n) < 0.5
    table = pd.DataFrame({"income": rng.normal(size=n) + male, "hours": rng.normal(size=n) + male})
    table = table.assign(Amount=rng.uniform(1, 9, n), score=expit(table["income"])).round(4)
    repaid = np.where(rng.random(n) < table["score"], "yes", "no")
    return table.assign(sex=np.where(male, "M", "F"), repaid=repaid)


@pytest.fixture
def policy(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    loans(0).to_csv("loans.csv", index=False)
    loans(1).to_csv("later.csv", index=False)

    def run(*arguments):
        with pytest.raises(SystemExit) as caught:
            main(["policy", "loans.csv", *PEOPLE, *arguments])
        return caught.value.code, *capsys.readouterr()

    return run


def test_the_command_allocates_a_budget_as_the_library_does(policy, tmp_path):
    terms = ("--around", "score", "--payoffs", "amount, -5", "--cost", "amount", "--budget", "1500")
    outputs = (
        "--out",
        "policy.json",
        "--plot",
        "path.svg",
        "--confidence",
        "None",
        "--json",
        "--verbose",
    )
    status, out, text = policy("--min-ratio", "0.8", *terms, "--validation", "later.csv", *outputs)
    assert status == 0, text
    table, later, record = loans(0), loans(1), json.loads(out)
    expected = ff.solve_policy(
        table.iloc[:, :4], table["sex"], table["repaid"], pos_label="yes", min_ratio=0.8,
        hypothesis=ff.Around("score"), payoffs=("Amount", -5), cost="Amount", budget=1500,
        confidence=None,
    )  # fmt: skip
    rates = later.assign(approved=expected.decide(later)).groupby("sex")["approved"].mean()
    assert np.array_equal(ff.load("policy.json").decide(later), expected.decide(later))
    settings = record["settings"]
    assert (settings["payoffs"], settings["cost"]) == (["Amount", -5], "Amount")
    assert (settings["hypothesis"]["name"], settings["budget"]) == ("around", 1500)
    assert record["value"] == pytest.approx(expected.value)
    assert record["validation"]["ratio"] == pytest.approx(rates.min() / rates.max())
    assert [group["group"] for group in record["by_group"]] == ["F", "M"]
    assert record["verdict"]["code"] != "holds"
    assert settings["confidence"] is None
    assert "group_proxy" in {note["code"] for note in record["note_details"]}
    assert "--not-for-gap" in text
    # The table of the path labels the chosen rule's row.
    assert re.search(rf"[a-z] +{expected.ratio:.3f} +{expected.gap:.3f} ", text)
    assert ff.load("policy.json").verdict.code == record["verdict"]["code"]
    assert (tmp_path / "path.svg").stat().st_size


@pytest.mark.parametrize(
    ("arguments", "expected", "words"),
    [
        ((), 2, "--min-ratio.*--max-gap"),
        (("--min-ratio", "race=0.8"), 2, "--min-ratio.*'race'.*--attribute"),
        (("--min-ratio", "0.8", "--reversible", "incom"), 2, "'incom'"),
        (("--min-ratio", "80"), 2, "--min-ratio 80"),
        (("--min-ratio", "0.8", "--payoffs", "3"), 2, "--payoffs 3"),
        (("--min-ratio", "0.8", "--validation", "later.csv", "--out", "later.csv"), 2, "later.csv"),
        (
            ("--min-ratio", "0.97", "--confidence", "0.95", "--approval-rate", "0.3"),
            3,
            "800 .*--min-ratio 0.97.*--confidence 0.95",
        ),
    ],
)
def test_failures_have_their_status_and_name_the_flag(policy, arguments, expected, words):
    status, _, error = policy(*arguments, "--class", "logistic")
    assert status == expected
    assert re.search(words, error)


@pytest.mark.parametrize("source", ["past.csv", "past"])
def test_real_terms_are_those_of_the_library(run, tmp_path, monkeypatch, source):
    pytest.importorskip("distributed")
    monkeypatch.chdir(tmp_path)
    table = loans(0)
    today = table["income"] > 0.3
    table["age"] = pd.Series(np.where(table["Amount"] > 5, "old", "young")).mask(table.index < 99)
    table["repaid"], table["today"] = table["repaid"].where(today), np.where(today, "In", "Out")
    table.to_csv("past.csv", index=False)
    (tmp_path / "past").mkdir()
    table.to_parquet("past/0.parquet")
    line = f"policy {source} --label repaid --attribute sex=m --attribute age --around score"
    line += " --min-ratio 0.7 --min-ratio SEX=0.85 --incumbent today --approved in --json"
    assert "--missing-labels keep" in " ".join(run(line, 2).err.split())
    line += " --missing-labels keep --limit amount=2200 --reversible all --confidence none"
    found = run(f"{line} --min-group-size 50 --out policy.json --report page.html").json
    X, A = table.iloc[:, :4], ff.Attributes(table[["sex", "age"]], reference={"sex": "M"})
    expected = ff.solve_policy(
        X, A, table["repaid"], pos_label="yes", min_ratio={"sex": 0.85, "age": 0.7},
        hypothesis=ff.Around("score"), incumbent=today, missing_labels="keep", reversible=True,
        limits={"Amount": ("Amount", 2200)}, confidence=None,
    )  # fmt: skip
    approved = pd.Series(ff.load("policy.json").decide(table))
    assert found["input"]["features"] == list(X)
    assert found["value"] == pytest.approx(expected.value, rel=1e-3)
    assert found["verdict"]["code"] == "met_on_these_rows"
    assert found["baseline"]["approval_rate"] == pytest.approx(today.mean())
    assert found["limits"][0]["used"] == pytest.approx(table["Amount"][approved].sum())
    rates, sex = approved.groupby(table["sex"]).mean(), found["by_attribute"][0]
    assert (sex["target"], sex["ratio_after"]) == pytest.approx((0.85, rates["F"] / rates["M"]))


def test_validation_rows_need_not_hold_the_incumbents_decisions(policy):
    loans(0).assign(today=lambda rows: rows["income"] > 0.3).to_csv("loans.csv", index=False)
    terms = "--around score --min-ratio 0.8 --confidence none --incumbent today --out policy.json"
    status, out, text = policy(*terms.split(), "--validation", "later.csv", "--json")
    assert status == 0, text
    later = loans(1)
    rates = pd.Series(ff.load("policy.json").decide(later)).groupby(later["sex"]).mean()
    assert json.loads(out)["validation"]["ratio"] == pytest.approx(rates.min() / rates.max())


def test_the_page_has_a_hash_of_the_validation_rows(policy, tmp_path):
    def hashes(later):
        terms = "--around score --min-ratio 0.8 --confidence none --report page.html"
        assert policy(*terms.split(), "--validation", later)[0] == 0
        page = (tmp_path / "page.html").read_text("utf-8")
        assert page.count("No target</th>") == 4  # both groups, on both kinds of rows
        return re.findall(r">([0-9a-f]{64})</code>", page)

    (data, other), (_, same) = hashes("later.csv"), hashes("loans.csv")
    assert data == same != other


def test_a_policy_needs_no_label_around_a_score_and_selects_a_batch(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    loans(0).drop(columns="repaid").to_csv("past.csv", index=False)
    line = "policy past.csv --group sex --min-ratio 0.8 --cost amount --budget 1600"
    assert "--label" in run(line, 2).err
    found = run(f"{line} --around score --out policy.json --report page.html --json").json
    assert (found["settings"]["confidence"], found["verdict"]["code"]) == (0.95, "holds")
    batch = loans(1)[:200].assign(Visits=lambda rows: 1 + (rows["hours"] > 0))
    batch.loc[0, "income"] = np.nan
    batch.to_csv("batch.csv", index=False)

    def chosen(flags):
        run(f"predict policy.json batch.csv {flags} --reasons 1 --out chosen.csv")
        decisions = pd.read_csv("chosen.csv")["decision"]
        assert decisions.isna().tolist() == (batch.index == 0).tolist()
        return batch[decisions == 1]

    rows = chosen("--count 60 --limit budget=250 --limit visits=90")
    assert (len(rows), rows["Amount"].sum() <= 250, rows["Visits"].sum() <= 90) == (60, True, True)
    assert 350 < chosen("--select")["Amount"].sum() <= 1600 * 199 / 800
    line = "predict policy.json batch.csv --count 60 --limit visits=59 --out none.csv"
    assert "--limit" in run(line, 3).err
