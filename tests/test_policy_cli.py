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
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    loans(0).to_csv("loans.csv", index=False)
    loans(1).to_csv("later.csv", index=False)

    def run(*arguments):
        with pytest.raises(SystemExit) as caught:
            main(["policy", "loans.csv", *PEOPLE, *arguments])
        return caught.value.code, *capsys.readouterr()

    return run


def test_the_command_allocates_a_budget_as_the_library_does(run, tmp_path):
    terms = ("--around", "score", "--payoffs", "amount, -5", "--cost", "amount", "--budget", "1500")
    outputs = ("--out", "policy.json", "--plot", "path.svg", "--json", "--verbose")
    status, out, text = run("--min-ratio", "0.8", *terms, "--validation", "later.csv", *outputs)
    table, later, record = loans(0), loans(1), json.loads(out)
    expected = ff.solve_policy(
        table.iloc[:, :4], table["sex"], table["repaid"], pos_label="yes", min_ratio=0.8,
        hypothesis=ff.Around("score"), payoffs=("Amount", -5), cost="Amount", budget=1500,
    )  # fmt: skip
    rates = later.assign(approved=expected.decide(later)).groupby("sex")["approved"].mean()
    assert status == 0
    assert np.array_equal(ff.load("policy.json").decide(later), expected.decide(later))
    settings = record["settings"]
    assert (settings["payoffs"], settings["cost"]) == (["Amount", -5], "Amount")
    assert (settings["hypothesis"]["name"], settings["budget"]) == ("around", 1500)
    assert record["value"] == pytest.approx(expected.value)
    assert record["validation"]["ratio"] == pytest.approx(rates.min() / rates.max())
    assert [group["group"] for group in record["by_group"]] == ["F", "M"]
    assert {"no_confidence", "group_proxy"} <= {note["code"] for note in record["note_details"]}
    assert "--confidence 0.95" in " ".join(text.split())
    assert "--not-for-gap" in text
    # The table of the path labels the chosen rule's row.
    assert re.search(rf"[a-z] +{expected.ratio:.3f} +{expected.gap:.3f} ", text)
    assert "sex = F" in " ".join(str(ff.load("policy.json")).split())
    assert (tmp_path / "path.svg").stat().st_size


@pytest.mark.parametrize(
    ("arguments", "expected", "words"),
    [
        ((), 2, "--min-ratio.*--max-gap"),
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
def test_failures_have_their_status_and_name_the_flag(run, arguments, expected, words):
    status, _, error = run(*arguments, "--class", "logistic")
    assert status == expected
    assert re.search(words, error)
