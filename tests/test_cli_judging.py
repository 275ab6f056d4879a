"""Points, validation files and folders on the command line, and the order of the summaries."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fairfront as ff

PEOPLE = "--label repaid --group sex"
FEATURES = ["income", "debt", "years"]


def test_points_are_audited_on_a_validation_file_and_corrected(loans, run):
    loans["points"] = (850 - 500 * loans["old"]).round()
    first, later = loans[:900], loans[900:]
    first.to_csv("first.csv", index=False)
    later.iloc[:, ::-1].to_csv("later.csv", index=False)
    audit = f"audit first.csv {PEOPLE} --features {','.join(FEATURES)} --score points"
    assert "--calibrate" in run(audit, 2).err
    audit += " --calibrate --validation later.csv"
    assert "later.csv" in run(f"{audit} --out later.csv", 2).err
    found = run(f"{audit} --out new.json --report a.html --json").json

    given, rows = ((t["points"], t[FEATURES], t["sex"], t["repaid"]) for t in (first, later))
    expected = ff.audit(*given, validation=rows, calibrate=True, pos_label="yes")
    assert found["gamma_lower_bound"] == pytest.approx(expected.gamma_lower_bound)
    assert found["validation"]["rows"] == len(later)
    assert re.search(rf"\b{len(later)} validation", Path("a.html").read_text("utf-8"))
    compare = f"compare first.csv {PEOPLE} --score points,old --calibrate --validation later.csv"
    assert "--report" in run(compare, 2).err
    run(f"{compare} --report b.html")
    assert re.search(rf"\b{len(later)} validation", Path("b.html").read_text("utf-8"))
    run("predict new.json later.csv --score points --out scored.csv")
    scores = expected.alternative.predict_score(later, scores=later["points"])
    assert list(pd.read_csv("scored.csv")["score"]) == pytest.approx(list(scores))


def test_a_folder_is_compared_as_its_rows_in_one_file_are(loans, run):
    Path("loans").mkdir()
    for k, part in enumerate((loans[:400], loans[400:])):
        part.to_parquet(f"loans/{k}.parquet")
    flags = f"{PEOPLE} --score old,true --weight weight --gamma 0.05 --json"
    found, expected = (run(f"compare {name} {flags}").json for name in ("loans", "loans.csv"))
    assert found["models"] == [pytest.approx(row) for row in expected["models"]]


@pytest.mark.parametrize("source", ["hires.csv", "hires"])
def test_decisions_without_outcomes_are_counted_as_pandas_counts_them(loans, run, source):
    pytest.importorskip("distributed")
    hires = loans[["sex", "town"]].assign(result=np.where(loans["old"] > 0.5, "Hired", "Not"))
    hires.loc[::7, "town"] = None
    hires.to_csv("hires.csv", index=False)
    Path("hires").mkdir()
    hires.to_parquet("hires/0.parquet")
    line = f"evaluate {source} --decision result --attribute sex=m --attribute town=graz"
    assert "--approved" in run(line, 2).err
    done = run(f"{line} --approved hired --intersections --report page.html --json")
    found = pd.DataFrame(done.json["by_group"]).set_index(["attribute", "group"])
    hired = hires["result"] == "Hired"
    rates = hired.groupby(hires["town"].fillna("unknown")).mean()
    assert found.loc["town", "approval_rate"].to_dict() == pytest.approx(rates.to_dict())
    assert found.at[("town", "Bern"), "approval_ratio"] == pytest.approx(rates.Bern / rates.Graz)
    assert found.loc["sex & town", "rows"].sum() == len(hires)
    assert re.search(rf"^town = Bern +\d+ +{rates.Bern:.1%} ", done.err, re.MULTILINE)
    assert "Bern" in Path("page.html").read_text("utf-8")


def test_points_are_cut_at_their_median_and_labels_add_the_loss(loans, run):
    loans["points"], loans["denied"] = 300 + 500 * loans["old"], 1 * (loans["old"] < 0.5)
    loans.to_csv("loans.csv", index=False)
    start = "evaluate loans.csv --group sex --json"
    found = run(f"{start} --score points --threshold median").json
    rates = (loans["points"] > loans["points"].median()).groupby(loans["sex"]).mean()
    assert found["approval_ratio"]["value"] == pytest.approx(rates.min() / rates.max())
    assert "loss" not in found
    found = run(f"{start} --score old --label repaid").json
    errors = loans["old"] - (loans["repaid"] == "yes")
    assert found["loss"]["value"] == pytest.approx(np.mean(errors**2))
    assert "--approved 0" in run(f"{start} --decision denied", 2).err
    found = run(f"{start} --decision denied --approved 0 --label repaid").json
    wrong = (loans["denied"] == 1) == (loans["repaid"] == "yes")
    assert found["loss"]["value"] == pytest.approx(wrong.mean())
    assert found["warning_count"] == 0


@pytest.mark.parametrize("command", ["evaluate", "compare", "audit --features income"])
def test_a_group_under_the_least_size_sets_no_gap(loans, run, command):
    loans.loc[loans["old"].nsmallest(80).index, "sex"] = "X"
    loans.to_csv("loans.csv", index=False)
    flags = f"{PEOPLE} --score old --notion demographic_parity --json --min-group-size"
    found = [run(f"{command} loans.csv {flags} {size}").json for size in (50, 100)]
    named = [{n["code"] for n in each["note_details"] if "X" in n["text"]} for each in found]
    assert named[1] - named[0] == {"small_groups"}


@pytest.mark.parametrize(
    "command",
    [
        "solve --max-gap 0.03",
        "audit --score old",
        "policy --min-ratio 0.5 --class linear --confidence none",
    ],
)
def test_a_summary_of_many_groups_says_each_thing_once_on_one_screen(loans, run, command):
    loans.loc[::100, "town"], loans.loc[1::30, "town"] = "Zug", None
    loans[:900].to_csv("first.csv", index=False)
    loans[900:].to_csv("later.csv", index=False)
    flags = "--label repaid --positive yes --attribute sex --attribute town --features income,debt"
    done = run(f"{command} first.csv {flags} --validation later.csv --json")
    assert len(done.err.splitlines()) <= 24
    assert done.err.count("good outcome") == 1
    warnings = [note for note in done.json["note_details"] if note["level"] == "warning"]
    assert done.err.count("Warning: ") == len(warnings)
    kinds = [(note["code"], note["fields"].get("about")) for note in warnings]
    assert len(set(kinds)) == len(kinds)
    assert sum("Zug" in n["text"] and "about" not in n["fields"] for n in warnings) == 1


def test_tables_of_decisions_have_the_approval_ratio_and_nothing_infinite(loans, run):
    flags = "--score old,true --threshold 0.5 --report a.html --verbose"
    out = run(f"compare loans.csv {PEOPLE} {flags}").out
    assert "true" in Path("a.html").read_text("utf-8")
    rates = (loans["old"] >= 0.5).groupby(loans["sex"]).mean()
    assert f"{rates.min():.1%} {rates.min() / rates.max():.2f}" in " ".join(out.split())
    ranked = ff.compare(loans[["old", "true"]], loans["sex"], loans["repaid"], pos_label="yes")
    assert ranked.effective_unfairness["old"] == float("inf")
    assert re.search(r"^ *old .*every gamma", out, re.MULTILINE)  # its row says so in words
    assert " inf" not in out


@pytest.mark.parametrize("job", ["evaluate", "audit", "compare", "cross_validate"])
def test_summaries_answer_in_a_committees_order(loans, job):
    old, X, people = loans["old"], loans[FEATURES], (loans["sex"], loans["repaid"])
    first = {
        "evaluate": (old, *people),
        "audit": (old, X, *people),
        "compare": ({"old": old, "true": loans["true"]}, *people, 0.05),
        "cross_validate": (X, *people, [0.01]),
    }
    result = getattr(ff, job)(*first[job], pos_label="yes")
    costs = []
    if job in ("audit", "cross_validate"):
        change = result.before_after if job == "audit" else result.decisions[0.01]
        given, costs = change.before, [f"{abs(change.after.loss / change.before.loss - 1):.2%}"]
        rates = given.by_group.approval_rate
    elif job == "compare":  # which describes its most accurate model
        usual = (loans["repaid"] == "yes").mean()
        given = ff.evaluate(loans["true"], *people, approval_rate=usual, pos_label="yes")
        rates = given.by_group.approval_rate
    else:
        approved = old.rank(ascending=False) <= (loans["repaid"] == "yes").sum()
        given, rates = result, approved.groupby(loans["sex"]).mean()
    # The outcome, who is worse off, what a remedy costs, how sure that is, and then the method.
    worst = [f"sex = {rates.idxmin()}", f"{rates.min():.1%}"]
    answers = ["repaid = yes", *worst, *costs, " 95%", "equal opportunity", f"{given.eta:.4g}"]
    text = " ".join(result.describe(verbose=True).split())
    places = [text.index(answer) for answer in answers]
    assert places == sorted(places)
