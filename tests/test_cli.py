"""Each command gives what the library gives, and each failure its status and a plain message."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import fairfront as ff
from fairfront.cli import main

PEOPLE = "--label repaid --group sex"
FEATURES = ["income", "debt", "years", "town"]
SOLVE = f"solve loans.csv {PEOPLE} --features {','.join(FEATURES)}"
BY = "compare loans.csv --label repaid --score old --attribute"
AUDIT = f"audit loans.csv {PEOPLE} --features income,debt,years"


def data(loans):
    return loans[FEATURES], loans["sex"], loans["repaid"] == "yes"


def process(line, prelude="", **options):
    code = f"{prelude}\nfrom fairfront.cli import main; main({line.split()!r})"
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.run([sys.executable, "-c", code], check=False, **options)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {"hypothesis": "logistic"}),
        ("--class LINEAR --gain absolute --tol 1e-3", {"gain": "absolute", "tol": 1e-3}),
        ("--class linear --notion equalized_odds --solver osqp", {"notion": "equalized_odds"}),
        (
            "--class linear --max-coef INCOME=0.01 --max-coef income=5 --min-coef town=graz=0.2",
            {
                "hypothesis": ff.Linear(
                    coef_bounds={"income": (None, 0.01), "town=Graz": (0.2, None)}
                )
            },
        ),
        (
            "--use-group intercept --max-norm 0.5 --loss squared",
            {"hypothesis": ff.Logistic(use_group="intercept", max_norm=0.5), "loss": "squared"},
        ),
    ],
)
def test_solve_is_the_librarys(loans, run, flags, options):
    found = run(f"{SOLVE} --gamma 0.02 {flags} --json --out model.json").json
    expected = ff.solve_gamma_fair(*data(loans), 0.02, **options)
    assert found["loss"] == pytest.approx(expected.loss, abs=1e-7)
    assert found["imbalance"] == pytest.approx(expected.imbalance, abs=1e-5)
    assert found["certificate"]["scope"] == expected.certificate.scope
    assert list(found["model"]["coef"]) == list(expected.model.feature_names)
    assert ff.load(found["written"]["model"]).loss == found["loss"]


def test_weights_decisions_and_another_positive_label(loans, run):
    flags = "--gamma 0.02 --weight weight --positive NO --threshold 0.4 --out model.json --json"
    found = run(f"{SOLVE} {flags}").json
    approved = ff.load("model.json").model.predict_score(loans) >= 0.4
    for row in found["decisions"]["after"]["by_group"]:
        weight = loans["weight"] * (loans["sex"] == row["group"]) * (loans["repaid"] == "no")
        assert row["true_positive_rate"] == pytest.approx(np.average(approved, weights=weight))


def test_the_group_is_no_feature_and_the_features_are_listed(loans, run):
    done = run(
        f"solve loans.csv {PEOPLE} --exclude id,OLD --exclude true --gamma inf --json --verbose"
    )
    assert done.json["input"]["features"] == [*FEATURES, "weight"]
    assert re.search(r"\b5\b.*income.*debt.*years.*town\W+3\b.*weight", done.err)
    assert done.json["input"]["levels"] == {"town": 3}
    assert done.json["gamma"] == "Infinity"


def test_group_probabilities_and_intersections(loans, run):
    loans.assign(F=1 * (loans["sex"] == "F"), M=1 * (loans["sex"] == "M")).to_csv("loans.csv")
    start = "solve loans.csv --label repaid --features income,debt --class linear --gamma 0 --json"
    known, estimated = (
        run(f"{start} {g}").json for g in ("--group sex", "--group-probabilities F,M")
    )
    assert estimated["loss"] == pytest.approx(known["loss"], abs=1e-9)
    assert run(f"{start} --group sex,town").json["by_group"][0]["group"] == ["F", "Bern"]


def test_a_limit_instead_of_gamma(loans, run):
    found = run(f"{SOLVE} --class linear --max-gap 0.02 --solver scs --json").json
    assert found["imbalance"] == pytest.approx(0.02, abs=1e-6)
    expected = ff.solve_gamma_fair(*data(loans), max_gap=0.02)
    assert found["gamma"] == pytest.approx(expected.gamma, rel=1e-3)
    found = run(f"{SOLVE} --class linear --max-loss-increase 0.001 --json").json
    assert 0 < found["loss"] - found["baseline"]["loss"] <= 0.001


def test_a_saved_frontier_scores_at_any_gamma(loans, run):
    line = SOLVE.replace("solve", "frontier")
    done = run(f"{line} --class linear --points 9 --out all.json --plot all.svg --json")
    expected = ff.trace_frontier(*data(loans), 9)
    assert [p["loss"] for p in done.json["points"]] == pytest.approx(
        [p.loss for p in expected.points]
    )
    assert "<svg" in Path("all.svg").read_text()
    assert "--gamma" in run("predict all.json loans.csv --out new.csv", 2).err
    run("predict all.json loans.csv --gamma 0.03 --gain absolute --out absolute.csv")
    scores = expected.select(0.03, gain="absolute").model.predict_score(loans)
    np.testing.assert_allclose(pd.read_csv("absolute.csv")["score"], scores, atol=1e-7)
    assert np.abs(scores - expected.select(0.03).model.predict_score(loans)).max() > 1e-3
    run("predict all.json loans.csv --gamma 0.03 --out new.csv")
    scores = expected.select(0.03).model.predict_score(loans)
    np.testing.assert_allclose(pd.read_csv("new.csv")["score"], scores, atol=1e-9)


@pytest.mark.parametrize("later", ["", "--validation loans.csv"])
def test_a_summary_is_a_verdict_one_table_and_the_warnings(loans, run, later):
    loans.loc[loans["old"].nlargest(35).index, "sex"] = "tiny"  # nearly all are approved
    loans.loc[(loans["sex"] == "tiny") & (loans.index % 2 == 0), "repaid"] = "no"
    loans.loc[0, "sex"] = None
    loans.to_csv("loans.csv", index=False)
    line = f"{SOLVE} --class linear --positive yes --gamma inf --threshold 0.5 --drop-incomplete"
    done = run(f"{line} {later} --out model.json --json")
    verdict, table, warnings = done.err.split("\n\n")
    assert done.json["verdict"]["sentences"][0] in " ".join(verdict.split())
    assert "Warning: " not in verdict + table
    assert warnings.count("Warning: ") == done.json["warning_count"]
    assert max(map(len, done.err.splitlines())) <= 100
    # The tiny group has the highest rate, but is not what the others are measured against.
    approved = ff.load("model.json").model.predict_score(loans) >= 0.5
    rates = pd.Series(approved).groupby(loans["sex"]).mean()
    assert rates.idxmax() == "tiny"
    ratios = dict(re.findall(r"^(\w+) +[\d,]+ +\S+% -> \S+% +\S+ -> (\S+)", table, re.MULTILINE))
    assert ratios == {g: f"{rates[g] / rates[['F', 'M']].max():.2f}" for g in "FM"}
    assert re.search(r"^tiny +\d", run(f"{line} {later} --verbose").out, re.MULTILINE)


def test_compare_is_the_librarys(loans, run):
    flags = "--score old,true --gamma 1 --approval-rate 0.3 --json --verbose"
    done = run(f"compare loans.csv {PEOPLE} {flags}")
    expected = ff.compare(loans[["old", "true"]], *data(loans)[1:], 1)
    assert done.json["best"] == expected.best == "true"
    found = {row["model"]: float(row["effective_unfairness"]) for row in done.json["models"]}
    assert found == pytest.approx(expected.effective_unfairness)
    assert done.json["decisions"]["true"]["threshold"] == loans["true"].nlargest(450).min()
    assert set(re.findall(r"top\s+([\d.]+)%", done.err)) <= {"30", "30.0"}
    assert "top" in done.err


def test_an_audit_sets_the_status_and_its_alternative_scores_new_rows(loans, run):
    found = run(f"{AUDIT} --score old --gamma 0.05 --out fix.json --report a.html --json", 1).json
    expected = ff.audit(loans["old"], loans[FEATURES[:3]], *data(loans)[1:], 0.05)
    assert float(found["gamma_lower_bound"]) == pytest.approx(expected.gamma_lower_bound)
    assert "loans.csv" in Path("a.html").read_text("utf-8")
    assert "--score" in run("predict fix.json loans.csv --out new.csv", 2).err
    for flag in ("--gamma 1", "--gain absolute", "--count 3"):
        refusal = run(f"predict fix.json loans.csv --score old {flag} --out new.csv", 2).err
        assert flag.split()[0] in refusal
    run("predict fix.json loans.csv --score old --out new.csv")
    scores = expected.alternative.predict_score(loans, scores=loans["old"])
    np.testing.assert_allclose(pd.read_csv("new.csv")["score"], scores, atol=1e-9)
    assert "not shown" in run(f"{AUDIT} --score true --gamma 1").out  # never "fair"


def test_an_audit_names_the_flag_that_bars_a_copy_of_the_label(loans, run):
    loans.assign(closed=loans["repaid"]).to_csv("leak.csv", index=False)
    line = f"audit leak.csv {PEOPLE} --score true --gamma 1 --exclude id,old"
    assert "--exclude closed" in " ".join(run(line, 2).err.split())
    assert run(f"{line} --exclude closed --json").json["disqualified"] is False


def test_predict_keeps_rows_and_identifiers_and_reports_what_is_new(loans, run):
    run(f"{SOLVE} --class linear --use-group intercept --gamma 0.02 --out model.json")
    new = loans.drop(columns="repaid").iloc[::-1].assign(sex=lambda t: t["sex"].str.lower())
    new.iloc[1, 3], new.iloc[2, 0] = "Ulm", np.nan
    new.to_csv("new.csv", sep=";", decimal=",", index=False)
    assert "--group" in run("predict model.json new.csv --out scored.csv", 2).err
    done = run("predict model.json new.csv --group sex --threshold 0.5 --out scored.csv")
    assert re.search(r"\b1\b.*\bline 3\b.*'town'", done.out)
    assert re.search(r"\b1\b.*\bline 4\b.*'income'", done.out)
    scored = pd.read_csv("scored.csv", sep=";", decimal=",", dtype={"id": str})
    assert scored["id"].tolist() == new["id"].tolist()
    with pytest.warns(UserWarning, match="'income'.*'town'"):
        expected = ff.load("model.json").model.predict_score(new, new["sex"].str.upper())
    np.testing.assert_allclose(scored["score"], expected, atol=1e-12)
    approved = np.where(scored.index.isin([1, 2]), np.nan, expected >= 0.5)
    np.testing.assert_array_equal(scored["score_approved"], approved)


@pytest.mark.parametrize("source", ["new.csv", "new"])
@pytest.mark.parametrize("kind", ["logistic", ff.Around("old")], ids=["logistic", "around"])
def test_no_decision_rests_on_a_guess(loans, run, source, kind):
    if source == "new":
        pytest.importorskip("distributed")
    X = loans[[*FEATURES, "old"]]
    policy = ff.solve_policy(
        X[:600], *(v[:600] for v in data(loans)[1:]), min_ratio=0.8, hypothesis=kind
    )
    ff.save(policy, "policy.json")
    new = X[:40].copy()
    new.loc[0, "income"], new.loc[1, "town"], new.loc[2, "debt"] = np.nan, "Ulm", 9999
    new.to_csv("new.csv", index=False)
    Path("new").mkdir()
    for k, part in enumerate((new[:2], new[2:20], new[20:])):  # one with no decision at all
        part.to_parquet(f"new/{k}.parquet", index=False)
    found = run(f"predict policy.json {source} --reasons 1 --out o.parquet --json").json
    scored = pd.read_parquet("o.parquet")
    assert (found["rows"], found["undecided"]) == (40, 3)
    assert scored[["decision", "margin", "score_effect_1"]][:3].isna().all(axis=None)
    np.testing.assert_array_equal(scored["decision"][3:], policy.decide(new[3:]))
    named = scored["undecided_because"].str.extract(r"'(\w+)'")[0]
    assert named.dropna().to_dict() == {0: "income", 1: "town", 2: "debt"}


def test_only_the_terminal_quotes_a_cell(loans, run):
    first = loans[:400].astype({"debt": object})
    first.loc[[3, 4], "town"], first.loc[5, "debt"] = ["Ulmsecret", "ULMSECRET"], "debtsecret"
    first.loc[6, "town"] = "GRAZ"
    Path("first.csv").write_text("Titlesecret\n" + first.to_csv(index=False))
    later = loans[400:800].copy()
    later.loc[400, "town"], later.loc[401, "income"] = "Latersecret", 7654321
    later.to_csv("later.csv", index=False)
    line = SOLVE.replace("loans", "first") + " --class linear --gamma 1 --number debt"
    done = run(f"{line} --validation later.csv --report r.html --out m.json --json --verbose")
    assert all(cell in done.err for cell in ("Titlesecret", "debtsecret", "GRAZ"))
    for text in (done.out, Path("r.html").read_text("utf-8"), Path("m.json").read_text("utf-8")):
        assert not re.findall(r"(?i:\w+secret)|GRAZ|7,?654,?321", text)


def test_a_model_from_python_scores_booleans_and_missing_categories(loans, run):
    X = loans[["income"]].assign(owner=loans["debt"] > 0, town=loans["town"].replace("Linz", None))
    model = ff.solve_gamma_fair(X, *data(loans)[1:], 0.02).model
    ff.save(model, "model.json")
    X.to_csv("new.csv", index=False)
    assert run("predict model.json new.csv --out new.parquet --json").json["notes"] == []
    np.testing.assert_allclose(pd.read_parquet("new.parquet")["score"], model.predict_score(X))


# Flags that spoil a sound command, and what the error must name.
BAD_FLAGS = {
    "--seed -1 --out a.json --report a.html": "'--seed'",
    "--solver nonesuch": "--solver.*CLARABEL",
    "--weight wieght": "'wieght'.*'weight'.*'income'",
    "--weight debt": r"'debt'.*-0\.381.*\bline 2\b",
    "--min-coef incom=0": "'incom'(?!.*'debt').*'income'",
    "--min-coef income": "FEATURE=NUMBER",
    "--class tabular --max-norm 1": "tabular.*--max-norm",
    "--notion equalized_odds --gain directed": "--gain absolute",
    "--out ./loans.csv": r"\./loans\.csv.*input",
    "--out twice --report twice": "twice.*twice",
    "--report absent/a.html": r"absent/a\.html",
    "--plot a.doc": r"a\.doc.*\.png",
    "--attribute town": "--group.*--attribute",
}


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        *((f"{SOLVE} --gamma 1 {flags}", 2, cause) for flags, cause in BAD_FLAGS.items()),
        (SOLVE, 2, "--gamma.*--max-gap"),
        (f"{SOLVE} --gamma -1", 2, "--gamma -1"),
        (f"{SOLVE} --max-gap -1", 2, "'--max-gap'"),
        (f"{SOLVE} --gamma 1 --time-limit 1e-9 --out a.json", 3, "--time-limit"),
        (f"{SOLVE} --gamma one", 2, "--gamma"),
        (f"{SOLVE} --gama 1", 2, "--gamma"),
        (f"{SOLVE},sex --gamma 1", 2, "--use-group"),
        (f"{SOLVE},repaid --gamma 1", 2, "'repaid'.*label"),
        (f"{SOLVE},id --gamma 1", 2, "'id'.*'000000'"),
        (f"{SOLVE} --gamma 1 --min-coef income=1 --max-coef income=0", 3, "income >= 1"),
        (f"{SOLVE} --gamma 1 --class linear --min-coef income=9", 3, "income >= 9"),
        ("solve loans.csv --label repaid --gamma 1", 2, "--group"),
        (f"{BY} town=Ulm", 2, "'Ulm'.*'Graz'"),
        (f"{BY} twon=Graz", 2, "'twon'.*'town'"),
        (f"{BY} town --attribute TOWN=Graz", 2, "'town'.*twice"),
        (f"{BY} town,repaid", 2, "'repaid'.*label"),
        (f"{BY} race:true", 2, "two groups"),
        (f"{BY} race:true,weight", 2, r"'weight'.*\bline 2\b"),
        (f"evaluate loans.csv {PEOPLE}", 2, "--decision.*--score"),
        ("evaluate loans.csv --group sex --decision repaid --threshold 1", 2, "--score"),
        ("evaluate loans.csv --group sex --score old --positive 0", 2, "--label"),
        ("solve loans.csv --label income --group sex --features debt --gamma 1", 2, "--continuous"),
        (f"solve absent.csv {PEOPLE} --gamma 1", 2, r"absent\.csv"),
        (f"{AUDIT} --score weight", 2, r"'weight'.*\b2\b.*\bline 2\b"),
        (f"{AUDIT} --score old,true", 2, "--score.*compare"),
        (f"audit . {PEOPLE} --score old", 2, "folder.*memory"),
        ("predict loans.csv loans.csv --out new.csv", 2, r"loans\.csv.*JSON"),
    ],
)
def test_a_mistake_gets_a_status_and_a_remedy(loans, run, line, status, cause):
    done = run(f"{line} --json", status)
    assert re.search(cause, done.err.strip().splitlines()[-1])
    assert done.out == ""
    assert [path.name for path in Path().iterdir()] == ["loans.csv"]


def test_users_text_stays_text_in_the_terminal_and_the_plot(loans, run):
    names = {"old": "[bold]$x^$", "true": "max_gap é, \x1b[2J"}
    odd = loans.rename(columns=names).replace({"sex": {"F": "[/red]:smile:", "M": "gain='x'"}})
    odd.to_csv("loans.csv", index=False)
    scores = " ".join(f"--score '{name}'" for name in names.values())
    flags = f"--positive yes {scores} --threshold 0.5 --plot a.png --verbose"
    out = run(f"compare loans.csv {PEOPLE} {flags}").out
    assert "\x1b" not in out
    for text in ("[bold]$x^$", "max_gap é, \\x1b[2J", "[/red]:smile:", "gain='x'"):
        assert text in out
    assert "--" not in out.replace("--gamma", "").replace("--calibrate", "").replace(
        "--verbose", ""
    )


def test_a_defect_is_not_taken_for_a_verdict(loans, run, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: 1 / 0)
    assert "ZeroDivisionError" in run(f"{AUDIT} --score old --out fix.json", 4).err


def test_a_stop_keeps_its_status_though_the_terminal_cannot_be_cleared(loans, run, monkeypatch):
    def stopped(*_):
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            raise OSError("Input/output error")

    monkeypatch.setattr(sys.stdout, "write", stopped)
    run(f"{SOLVE} --class linear --gamma 1", 143)


@pytest.mark.parametrize("name", [n for n in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, n)])
def test_a_signal_while_writing_leaves_the_old_file(loans, run, monkeypatch, name):
    Path("model.json").write_text("old")
    number = getattr(signal, name)
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(number))
    previous = signal.signal(number, signal.default_int_handler)
    try:
        run(f"{SOLVE} --class linear --gamma 1 --out model.json", 128 + number)
    finally:
        signal.signal(number, previous)
    assert Path("model.json").read_text() == "old"
    assert sorted(path.name for path in Path().iterdir()) == ["loans.csv", "model.json"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
def test_a_full_disk_leaves_no_file_and_a_narrow_code_page_no_traceback(loans):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))"
    narrow = os.environ | {"PYTHONIOENCODING": "ascii", "PYTHONDONTWRITEBYTECODE": "1"}
    done = process(f"{SOLVE} --class linear --gamma 1 --out model.json", limit, env=narrow)
    assert done.returncode == 2
    assert "model.json" in done.stderr
    assert "Traceback" not in done.stderr
    assert [path.name for path in Path().iterdir()] == ["loans.csv"]


@pytest.mark.parametrize(
    "command", ["", "solve", "evaluate", "compare", "audit", "predict", "demo"]
)
def test_help_has_examples_and_loads_nothing_heavy(command):
    block = "import sys; sys.modules.update(dict.fromkeys(['numpy', 'pandas', 'cvxpy', 'rich']))"
    done = process(f"{command} --help", block)
    assert done.returncode == 0, done.stderr
    assert re.search(rf"^ +fairfront {command}", done.stdout, re.MULTILINE)


def test_the_demo_gives_the_reference_figures_and_ends_with_the_report(tmp_path, run):
    done = run(f"demo --out {tmp_path} --json")
    linear, logistic = done.json["linear"], done.json["logistic"]
    assert linear["baseline"]["loss"] == pytest.approx(0.121808, abs=1e-6)
    assert linear["imbalance"] == pytest.approx(0.0224, abs=2e-4)
    assert logistic["baseline"]["loss"] == pytest.approx(0.317936, abs=1e-6)
    assert logistic["certificate"]["scope"] == "global"
    assert "report.html" in done.err.splitlines()[-1]
    assert all(Path(path).stat().st_size > 1000 for path in done.json["written"].values())


@pytest.mark.skipif(sys.platform == "win32", reason="needs EPIPE")
def test_help_that_is_piped_to_nobody_is_no_verdict():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as closed:
        assert process("--help", stdout=closed).returncode == 141


@pytest.mark.skipif(sys.platform == "win32", reason="needs EPIPE")
@pytest.mark.parametrize(("stream", "flag"), [("stdout", ""), ("stderr", "--json")])
def test_a_closed_pipe_loses_no_output(loans, run, monkeypatch, stream, flag):
    def piped_to_nobody(line, status):
        reader, writer = os.pipe()
        os.close(reader)
        with suppress(OSError), os.fdopen(writer, "w") as closed, monkeypatch.context() as patch:
            patch.setattr(sys, stream, closed)
            run(f"{SOLVE} --class linear --gamma 1 {line} {flag}", status)

    piped_to_nobody("--out model.json --plot plot.svg", 141)
    assert ff.load("model.json").gamma == 1
    assert Path("plot.svg").read_text("utf-8").rstrip().endswith("</svg>")
    piped_to_nobody("--min-coef incom=0", 2)


def test_a_star_is_not_expanded_on_windows(loans, capsys, monkeypatch):
    line = f"fairfront compare loans.csv {PEOPLE} --score old --na * --json"
    monkeypatch.setattr(sys, "argv", line.split())
    monkeypatch.setattr("click.core.os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    with pytest.raises(SystemExit, match="0"):
        main()
    notes = json.loads(capsys.readouterr().out)["note_details"]
    assert [note["fields"]["code"] for note in notes if note["code"] == "idle_code"] == ["*"]


@pytest.mark.parametrize("encoding", ["utf-16le", "utf-16be"])
def test_utf_16_without_a_byte_order_mark_needs_its_encoding(loans, run, encoding):
    loans.to_csv("wide.csv", index=False, encoding=encoding)
    flags = "--label repaid --group sex --score old --json"
    assert "\\x00" in run(f"compare wide.csv {flags}", 2).err
    run("solve wide.csv --label repaid --group sex --gamma 1 --drop-incomplete", 2)
    told = run(f"compare wide.csv {flags} --encoding {encoding}").json
    assert told["models"] == run(f"compare loans.csv {flags}").json["models"]
    assert "encoding_assumed" not in {n["code"] for n in told["note_details"]}


@pytest.mark.parametrize("source", ["few.csv", "few"])
def test_decisions_are_of_the_cross_fitted_scores_that_the_figures_are_of(loans, run, source):
    pytest.importorskip("distributed")
    few = loans[:300][["income", "debt", "sex", "repaid"]]
    few.to_csv("few.csv", index=False)
    Path("few").mkdir()
    few.to_parquet("few/part.parquet")
    flags = "--label repaid --group sex --class boosted --gamma inf --threshold 0.5"
    found = run(f"solve {source} {flags} --out model.json --json").json
    assert found["decisions"]["after"]["loss"]["value"] == pytest.approx(found["loss"], abs=1e-9)
    deployed = ff.load("model.json").model.predict_score(few)
    assert np.mean((deployed - (few["repaid"] == "yes")) ** 2) < found["loss"] - 1e-3


def with_attributes(loans):
    """Two known attributes, untidily typed, and an estimated one; and the same for the library."""
    rng = np.random.default_rng(1)
    age = pd.Series(np.where(loans["years"] > 0, ">=62", "young")).mask(rng.random(1500) < 0.2)
    north = (1 / (1 + np.exp(-3 * loans["debt"]))).round(3).mask(rng.random(1500) < 0.1)
    shares = pd.DataFrame({"north": north, "south": 1 - north})
    table = loans[["income", "debt", "repaid", "old", "true", "sex"]].join(shares)
    table["age: band"] = age.fillna(pd.Series(rng.choice(["", "?", "NA", "-", "Unknown"], 1500)))
    table.loc[::9, "sex"] = table["sex"].str.lower()
    flags = "--attribute SEX=m --attribute 'age: band=>=62' --attribute area:north,south=North"

    def attributes(rows=slice(None), estimator="regression"):
        area = ff.GroupProbabilities(shares[rows], estimator=estimator)
        columns = {"sex": loans["sex"][rows], "age: band": age[rows], "area": area}
        return ff.Attributes(columns, reference={"sex": "M", "age: band": ">=62", "area": "north"})

    return table, f"--label repaid {flags}", attributes


@pytest.mark.parametrize("source", ["people.csv", "people"])
def test_known_and_estimated_attributes_with_blanks(loans, run, source):
    pytest.importorskip("distributed")
    table, flags, attributes = with_attributes(loans)
    table.to_csv("people.csv", index=False)
    Path("people").mkdir()
    for k, part in enumerate((table[:700], table[700:])):
        part.to_parquet(f"people/{k}.parquet")
    line = f"solve {source} {flags} --exclude old,true --class linear --gamma 0.01 --threshold 0.5"
    done = run(f"{line} --json --verbose")
    y = loans["repaid"] == "yes"
    expected = ff.solve_gamma_fair(loans[["income", "debt"]], attributes(), y, 0.01)
    assert done.json["input"]["features"] == ["income", "debt"]
    assert done.json["loss"] == pytest.approx(expected.loss, abs=1e-6)
    rows = done.json["decisions"]["after"]["by_group"]
    counts = {(row["attribute"], row["group"]): row["rows"] for row in rows}
    assert [key for key in counts if key[1] != "unknown"] == list(expected.by_group.index)
    assert counts["age: band", "unknown"] == (~table["age: band"].isin([">=62", "young"])).sum()
    assert counts["area", "unknown"] == table["north"].isna().sum()
    assert re.search(r"^age: band = unknown +\d", done.err, re.MULTILINE)
    found = run(f"compare {source} {flags} --score old --estimator weighted --json").json
    weighted = ff.evaluate(loans["old"], attributes(estimator="weighted"), y)
    assert found["models"][0]["imbalance"] == pytest.approx(weighted.imbalance)


def test_attributes_of_validation_rows_are_spelt_as_in_the_first_file(loans, run):
    table, flags, attributes = with_attributes(loans)
    table[:900].to_csv("first.csv", index=False)
    table[900:].replace({"young": "YOUNG"}).to_csv("later.csv", index=False)
    line = f"solve first.csv {flags} --features income --class linear"
    found = run(f"{line} --gamma 0.01 --validation later.csv --out model.json --json").json
    later, A = loans[900:], attributes(slice(900, None))
    scores = ff.load("model.json").model.predict_score(later)
    expected = ff.evaluate(scores, A, later["repaid"] == "yes")
    assert found["validation"]["after"]["imbalance"]["value"] == pytest.approx(expected.imbalance)
    figures = found["verdict"]["figures"]
    assert figures["validation_gap_after"] == pytest.approx(expected.imbalance)
    assert figures["validation"] in ("holds", "wider", "not_shown")


def test_a_continuous_outcome_is_solved_judged_and_predicted_in_its_own_units(loans, run):
    pytest.importorskip("distributed")
    noise = np.random.default_rng(0).normal(size=len(loans))
    wage = (600 + 90 * loans["income"] + 70 * (loans["sex"] == "M") + 50 * noise).round(2)
    table = loans[["income", "debt", "sex"]].assign(wage=wage)
    table.to_csv("pay.csv", index=False)
    Path("pay").mkdir()
    table.to_parquet("pay/0.parquet")
    flags = "--label wage --group sex --continuous"
    assert "--notion mean_residual" in run(f"frontier pay.csv {flags}", 2).err
    flags += " --notion demographic_parity --json"
    assert "--threshold" in run(f"solve pay.csv {flags} --gamma 1 --threshold 0.5", 2).err
    runs = [run(f"solve pay.csv {flags} --max-gap 5 --validation pay.csv --out model.json")]
    run("predict model.json pay.csv --reasons 1 --out new.csv")
    scores = pd.read_csv("new.csv")["score"]
    assert np.ptp(scores.groupby(table["sex"]).mean()) == pytest.approx(5, abs=1e-3)
    runs += [run(f"{job} new.csv {flags} --score score") for job in ("evaluate", "compare")]
    losses = runs[0].json["loss"], runs[1].json["loss"]["value"], runs[2].json["models"][0]["loss"]
    assert losses == pytest.approx([np.mean((scores - wage) ** 2)] * 3)
    runs.append(run(f"frontier pay {flags} --points 3"))
    _, (squares,), *_ = np.linalg.lstsq(table[["income", "debt"]].assign(one=1), wage, rcond=None)
    assert runs[-1].json["points"][0]["loss"] == pytest.approx(squares / len(wage))
    assert not re.findall("(?i)approv|positive|good outcome", "".join(done.err for done in runs))


def test_the_command_says_what_its_page_found_on_held_out_rows(loans, run):
    done = run(f"{SOLVE} --class linear --max-gap 0.01 --report page.html --json")
    solution = ff.solve_gamma_fair(*data(loans), max_gap=0.01)
    verdict = ff.write_report(solution, "own.html", data=data(loans))
    assert done.json["verdict"]["sentences"] == list(verdict.sentences)
    assert done.json["verdict"]["figures"]["validation"] == verdict.figures["validation"]
    assert verdict.sentences[-1] in " ".join(done.err.split())
    assert verdict.sentences[-1] in Path("page.html").read_text("utf-8")


def test_validation_rows_may_hold_a_tiny_group_that_training_lacked(loans, run):
    line = f"{SOLVE} --class linear --gamma 0.02 --validation later.csv --json"
    later = loans.assign(income=loans["income"] + 0.001)
    later.assign(sex=later["sex"].mask(later.index < 5, "other")).to_csv("later.csv", index=False)
    found = run(line).json
    assert "new_groups" in {note["code"] for note in found["note_details"]}
    table = found["validation"]["after"]["by_group"]
    assert {row["group"]: row["rows"] for row in table}["other"] == 5
    later.assign(sex=later["sex"].mask(later.index < 50, "Mael")).to_csv("later.csv", index=False)
    assert "Mael" in run(line, 2).err
