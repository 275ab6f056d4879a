"""Programs written against release 41b2e08 keep working, and saved files load whole.

Additions pass, and removals and changes fail. The wording of new notes and errors is free.
"""

import copy
import inspect
import json
import math
import re
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fairfront as ff
from fairfront.data.sample import read_sample
from fairfront.models import CLASSES
from fairfront.models.fitted import training_scores
from fairfront.models.records import _KINDS
from tests import format_2, release

FOLDER = Path(__file__).parent / "saved" / "release-41b2e08"
THEN = {path.stem: json.loads(path.read_text()) for path in FOLDER.glob("*.json")}
PEOPLE = pd.read_csv(FOLDER / "people.csv")
FORMAT_2 = FOLDER.parent / "format-2"
EXPECTED = json.loads((FORMAT_2 / "expected.json").read_text("utf-8"))

ROUNDING = 1e-12  # another machine's BLAS
OBJECTIVE = 1e-7  # a solver's accuracy in the loss
OPTIMUM = 1e-5  # and in the scores and gaps of one fixed program
# Each answer's imbalance is within 2·tol of the exact one's, so two answers differ by 4·tol.
SEARCH = 4 * 1e-4


def differences(now, then, within=0, at=""):
    """Where ``now`` lacks or changes what ``then`` holds. The sort "object" promises nothing."""
    if isinstance(then, dict) and isinstance(now, dict):
        lost = [f"{at}/{key} is gone" for key in then if key not in now]
        pairs = [(key, now[key], then[key]) for key in then if key in now]
    elif isinstance(then, list) and isinstance(now, list) and len(now) == len(then):
        lost, pairs = [], zip(range(len(now)), now, then, strict=True)
    else:
        if isinstance(then, float):
            then = pytest.approx(then, abs=within, rel=within, nan_ok=True)
        return [] if then in (now, "object") else [f"{at} is {now!r}, and was {then!r}"]
    return lost + [
        d for key, new, old in pairs for d in differences(new, old, within, f"{at}/{key}")
    ]


@cache
def result(job, *name):
    return job(PEOPLE, *name)


@pytest.fixture(scope="module")
def interface():
    solution, frontier = result(release.solve, "linear"), result(release.trace, "linear")
    held_out = result(release.audit), result(release.validate)
    return release.interface(release.public_objects(PEOPLE, solution, frontier, *held_out))


def test_additions_pass_and_removals_and_changes_do_not():
    then = {"a": {"b": [1.0, "x"]}, "c": None}
    assert differences({"a": {"b": [1.01, "x"], "new": 1}, "c": None}, then, 0.1) == []
    assert len(differences({"a": {"b": [1.2, "y"]}}, then, 0.1)) == 3
    assert len(differences({"a": {"b": [1.0]}, "c": 0}, then, 0.1)) == 2


def test_names_signatures_attributes_and_columns(interface):
    then = THEN["interface"]
    # The classifier's default γ is now spelt None, and test_estimator.py checks that it is 0.05.
    then = copy.deepcopy(then)
    gamma = then["signatures"]["GammaFairClassifier"]["gamma"]
    assert gamma["default"] == "0.05"
    gamma["default"] = "None"
    # Logistic is now regularised by default where rows are few.
    then["signatures"]["Logistic"]["max_norm"]["default"] = "'auto'"
    # With two labels the notion is still equal opportunity. With none, or amounts, it cannot be.
    solves = "solve_gamma_fair", "trace_frontier", "formulate", "cross_validate"
    for name in ("evaluate", "compare", *solves):
        then["signatures"][name]["notion"]["default"] = "None"
    for part in ("names", "errors", "attributes", "signatures"):
        assert differences(interface[part], then[part]) == []
    for name, before in then["signatures"].items():
        added = [given for key, given in interface["signatures"][name].items() if key not in before]
        assert all("default" in given or "VAR" in given["kind"] for given in added), name
    for name, columns in then["tables"].items():
        assert [column for column in interface["tables"][name] if column in columns] == columns


@pytest.mark.parametrize("command", THEN["interface"]["flags"])
def test_flags(command):
    now, then = release.flags()[command], THEN["interface"]["flags"][command]
    if "--solver" in then:  # it now takes any installed solver, so it lists no choices
        then = then | {"--solver": then["--solver"] | {"choices": "object"}}
    if "--tol" in then:  # left out, it now takes the library's default, which is the same
        default = inspect.signature(ff.solve_gamma_fair).parameters["tol"].default
        now["--tol"]["default"] = now["--tol"]["default"] or default
    required = {flag for flag, about in then.items() if about["required"]}
    assert {flag for flag, about in now.items() if about["required"]} <= required
    assert differences(now, {flag: then[flag] | {"required": "object"} for flag in then}) == []


@pytest.mark.parametrize("name", THEN["commands"])
def test_exit_statuses_and_json_keys(name):
    then = THEN["commands"][name]
    assert differences(release.commanded(FOLDER / "people.csv", then), then) == []


@pytest.mark.parametrize("name", THEN["solutions"])
def test_solutions(name):
    solution = result(release.solve, name)
    now, then = release.solved(PEOPLE, name, solution), THEN["solutions"][name]
    assert solution.certificate.max_violation <= 1e-4
    for part, within in {
        "exact": ROUNDING,
        "prices": 0,
        "baseline": OPTIMUM,
        "by_group": OPTIMUM,
    }.items():
        assert differences(now[part], then[part], within) == []
    assert now["baseline"]["loss"] == pytest.approx(then["baseline"]["loss"], abs=OBJECTIVE)

    now, then = now["chosen"], then["chosen"]
    moved = abs(now["imbalance"] - then["imbalance"])
    assert moved <= SEARCH
    # Both lie on one frontier, whose slope is the multiplier.
    cost = moved * max(now["multiplier"], then["multiplier"]) + OBJECTIVE
    assert abs(now["loss"] - then["loss"]) <= cost
    # The loss is strongly convex in the scores, so that cost bounds their mean square distance.
    assert np.mean(np.subtract(now["scores"], then["scores"]) ** 2) <= cost


@pytest.mark.parametrize("name", THEN["frontiers"])
def test_frontiers_are_the_same_curve_whichever_points_are_visited(name):
    frontier = result(release.trace, name)
    now, then = pd.DataFrame(release.traced(frontier)), pd.DataFrame(THEN["frontiers"][name])
    assert len(now) <= 12
    for end in (0, -1):
        assert now["imbalance"].iloc[end] == pytest.approx(then["imbalance"].iloc[end], abs=OPTIMUM)
    # These frontiers are convex: each one's points lie between the other's tangents and chords.
    for one, other in ((now, then), (then, now)):
        at, loss, slope = other[::-1][["imbalance", "loss", "multiplier"]].to_numpy().T
        for gap, found in zip(one["imbalance"], one["loss"], strict=True):
            slack = OBJECTIVE + OPTIMUM * slope
            assert (found >= loss + slope * (at - gap) - slack).all()
            assert found <= np.interp(gap, at, loss) + slack.max()


@pytest.mark.parametrize(
    ("job", "run", "within"),
    [
        ("evaluate", release.evaluated, 1e-9),
        ("compare", release.compared, 1e-9),
        ("rule_and_data", lambda _: release.rule_and_data(), ROUNDING),
        ("formulate", release.formulated, OPTIMUM),
        ("classifier", release.classified, OPTIMUM),
    ],
)
def test_jobs(job, run, within):
    assert differences(run(PEOPLE), THEN["jobs"][job], within) == []


def test_audit():
    """Its intervals were too narrow, so they have grown and its bounds have fallen."""
    now, then = release.audited(PEOPLE, result(release.audit)), dict(THEN["jobs"]["audit"])
    assert 0 < now["gamma_lower_bound"] <= then.pop("gamma_lower_bound")
    for name, old in then.pop("candidates").items():
        new = now["candidates"][name]
        if name.endswith(("_low", "_high", "_bound")):
            assert (np.subtract(new, old) * (1 if name.endswith("_high") else -1) > -1e-4).all()
        else:
            assert differences(new, old, 10 * OPTIMUM) == []
    assert differences(now, then, 10 * OPTIMUM) == []


def test_cross_validation():
    now, then = release.validated(result(release.validate)), THEN["jobs"]["cross_validate"]
    for gamma, figures in then.items():
        # The search's play is in the training gap. New rows may magnify it a little.
        within = 2 * SEARCH if 0 < float(gamma) < math.inf else OPTIMUM
        assert differences(now[gamma], figures, within) == []


def check_saving_again(path, described, then, tmp_path):
    """Load a file, check what it gives before and after it is saved again, and return it."""
    loaded = ff.load(path)
    assert differences(described(path.stem, loaded), then, ROUNDING) == []
    ff.save(loaded, tmp_path / "again.json")
    again = ff.load(tmp_path / "again.json")
    assert differences(described(path.stem, again), then, ROUNDING) == []
    assert str(again) == str(loaded)
    return loaded


@pytest.mark.parametrize("name", THEN["files"])
def test_the_releases_files_load_whole_and_survive_saving_again(name, tmp_path):
    path, then = FOLDER / "files" / name, THEN["files"][name]
    assert differences(release.loaded(PEOPLE, path), then, ROUNDING) == []
    ff.save(ff.load(path), tmp_path / name)
    assert differences(release.loaded(PEOPLE, tmp_path / name), then, ROUNDING) == []
    assert str(ff.load(tmp_path / name)) == str(ff.load(path))


@pytest.mark.parametrize("name", EXPECTED["files"])
def test_files_of_format_2_load_whole_and_survive_saving_again(name, tmp_path):
    path, then = FORMAT_2 / f"{name}.json", EXPECTED["files"][name]
    loaded = check_saving_again(path, format_2.described, then, tmp_path)
    if isinstance(loaded, ff.Solution | ff.Policy):
        ff.write_report(loaded, tmp_path / "report.html")
        assert "sex" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("name", EXPECTED["predict"])
def test_files_of_format_2_still_say_how_to_read_new_rows(name):
    now = format_2.predicted(FORMAT_2 / f"{name}.json")
    assert differences(now, EXPECTED["predict"][name], ROUNDING) == []


def test_a_saved_boosted_model_still_finds_its_training_rows_folds():
    """A report on a loaded result needs this, and the file holds only the seed."""
    loaded, rows = ff.load(FORMAT_2 / "boosted.json"), format_2.FITTED
    sample = read_sample(rows[format_2.FEATURES], rows["sex"], rows["repaid"])
    (scores,) = training_scores([loaded.model], sample)
    assert np.mean((scores - rows["repaid"]) ** 2) == pytest.approx(loaded.loss, abs=OBJECTIVE)


def test_each_class_model_and_feature_map_has_a_saved_file():
    texts = (path.read_text("utf-8") for path in FOLDER.parent.glob("format-*/*.json"))
    kinds = {kind for text in texts for kind in re.findall(r'"kind": "(\w+)"', text)}
    ff.load(FORMAT_2 / "boosted.json")  # imports every built-in kind
    built_in = {kind for kind, cls in _KINDS.items() if cls.__module__.startswith("fairfront.")}
    assert len(built_in) >= 14
    assert kinds >= {*CLASSES, *built_in}
