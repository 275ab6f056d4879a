"""Saving and loading: what comes back, what is refused, and what a file may hold."""

import copy
import datetime
import functools
import hashlib
import json
import math
import pickle
import re
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest

import fairfront as ff

pytestmark = pytest.mark.filterwarnings("ignore:A saved table of scores")
FORMAT_1 = Path(__file__).parent / "saved" / "format-1"


@functools.cache
def people():
    Z, A, y, _ = ff.datasets.make_synthetic(400, 3, seed=1)
    X = pd.DataFrame(
        {
            "debt": Z[:, 0],
            "opened": 1.7e9 + 1e4 * Z[:, 1],
            "income": np.where(np.arange(400) % 9 == 0, np.nan, 3e4 + 8e3 * Z[:, 2]),
            "région": np.array(["nord", "sud", "東", None], dtype=object)[np.arange(400) % 4],
            "owner": np.where(Z[:, 2] > 0, "yes", "no"),
        }
    )
    return X, np.array(["f", "m"])[A], y


def root(gamma, cost):
    return math.sqrt(20 * gamma * cost)


OPTIONS = {
    "linear": {},
    "logistic": {"hypothesis": ff.Logistic(use_group="interactions"), "gain": "absolute"},
    "unbounded": {"hypothesis": ff.Linear(bounded=False), "loss": ff.SquaredLoss(scale=3.7)},
    "table": {"hypothesis": ff.Tabular(), "notion": "equalized_odds"},
    "lambdas": {
        "hypothesis": ff.Linear(constraints=lambda m: [m.coef[:2] <= 0.05, m.mean_score() <= 0.4]),
        "scaling": lambda gamma, cost: root(gamma, cost),
    },
}


@functools.cache
def solved(name):
    X, A, y = people()
    X = X[["région", "owner"]] if name == "table" else X
    return ff.solve_gamma_fair(X, A, y, 0.02, **OPTIONS[name])


def through_file(result, folder):
    ff.save(result, folder / "result.json")
    return ff.load(folder / "result.json")


def document_of(result, folder):
    ff.save(result, folder / "document.json")
    return json.loads((folder / "document.json").read_text("utf-8"))


def through_pickle(result, folder):
    return pickle.loads(pickle.dumps(result))


def through_joblib(result, folder):
    joblib.dump(result, folder / "result.joblib")
    return joblib.load(folder / "result.joblib")


def assert_same(got, wanted):
    X, A, _ = people()
    assert repr(got) == repr(wanted)
    for name in ("gamma", "loss", "imbalance", "eta", "lower_scored", "certificate", "notes"):
        assert getattr(got, name) == getattr(wanted, name)
    np.testing.assert_equal(got.shadow_prices, wanted.shadow_prices)
    pd.testing.assert_frame_equal(got.to_frame(), wanted.to_frame(), check_exact=True)
    pd.testing.assert_frame_equal(got.by_group, wanted.by_group, check_exact=True)
    assert got.model.feature_names == wanted.model.feature_names
    np.testing.assert_array_equal(got.model.predict_score(X, A), wanted.model.predict_score(X, A))


@pytest.mark.parametrize("trip", [through_file, through_pickle, through_joblib])
@pytest.mark.parametrize("name", OPTIONS)
def test_a_solution_comes_back_whole(name, trip, tmp_path):
    assert_same(trip(solved(name), tmp_path), solved(name))


@pytest.mark.parametrize("name", OPTIONS)
def test_a_loaded_frontier_selects_the_same(name, tmp_path):
    frontier = solved(name).frontier
    loaded = through_file(frontier, tmp_path)
    assert repr(loaded) == repr(frontier)
    again = {"scaling": root} if name == "lambdas" else {}
    choices = [{"gamma": gamma} for gamma in (0, 0.003, 0.05, math.inf)]
    choices += [{"max_gap": 0.02}, {"max_loss_increase": 1e-3}, {"gamma": 0.01, "gain": "absolute"}]
    for choice in choices:
        assert_same(loaded.select(**choice, **again), frontier.select(**choice))


def test_a_solution_keeps_a_rule_that_is_not_its_frontiers(tmp_path):
    chosen = solved("linear").frontier.select(math.inf, gain="absolute", scaling=root)
    assert_same(through_file(chosen, tmp_path), chosen)
    saved = json.loads((tmp_path / "result.json").read_text("utf-8"), parse_constant=pytest.fail)
    content = saved["content"]
    assert (content["gamma"], content["scaling"]) == ("Infinity", "custom")
    assert content["frontier"]["settings"]["scaling"] == "standard"


@pytest.mark.parametrize("trip", [through_file, through_pickle])
def test_a_scaling_that_was_left_out_is_asked_for(trip, tmp_path):
    with pytest.raises(ff.InputError, match="scaling="):
        trip(solved("lambdas").frontier, tmp_path).select(0.01)


def correction():
    return ff.load(FORMAT_1 / "correction.json")


def test_scores_are_identical_in_a_new_process(tmp_path):
    X, A, _ = people()
    old = np.linspace(0, 1, len(X))
    models = {name: solved(name).model for name in OPTIONS}
    wanted = {name: model.predict_score(X, A) for name, model in models.items()}
    wanted["correction"] = correction().predict_score(X, scores=old)
    for name, model in (models | {"correction": correction()}).items():
        ff.save(model, tmp_path / f"{name}.json")
    (tmp_path / "rows").write_bytes(pickle.dumps((X, A, old)))
    script = f"""
import pickle, numpy, fairfront as ff
X, A, old = pickle.load(open("rows", "rb"))
scores = {{name: ff.load(name + ".json").predict_score(X, A) for name in {list(models)}}}
numpy.savez("scores", correction=ff.load("correction.json").predict_score(X, scores=old), **scores)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    with np.load(tmp_path / "scores.npz") as got:
        np.testing.assert_equal(dict(got), wanted)


def test_an_audits_alternative_comes_back(tmp_path):
    X, A, y, bayes = ff.datasets.make_synthetic(1500, shift=2)
    model = ff.audit(bayes, X, A, y).alternative
    got, wanted = [m.predict_score(X, scores=bayes) for m in (through_file(model, tmp_path), model)]
    np.testing.assert_array_equal(got, wanted)
    assert np.abs(got - bayes).max() > 0.01


def test_unseen_values_are_scored_alike_after_loading(tmp_path):
    X = people()[0].head(5).assign(debt=np.nan, région="ouest", owner="unknown")
    model = solved("linear").model
    with pytest.warns(UserWarning, match="'debt'.*'région'.*'owner'"):
        got, wanted = [m.predict_score(X) for m in (through_file(model, tmp_path), model)]
    np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize(
    "pair", [("0", "1"), (0, 2**62), (False, True), (1.0, 2.5), (1, "1"), (("a", 1), ("a", 2.5))]
)
def test_groups_and_labels_keep_their_types(pair, tmp_path):
    X, A, y = people()
    A, labels = pd.Series([pair[int(a == "m")] for a in A]), pd.Series([pair[v] for v in y])
    hypothesis = ff.Linear(use_group="intercept")
    result = ff.solve_gamma_fair(X, A, labels, 1, hypothesis=hypothesis, pos_label=pair[1])
    loaded = through_file(result, tmp_path)
    assert repr(loaded.lower_scored) == repr(result.lower_scored) == repr(pair[0])
    population = document_of(loaded, tmp_path)["content"]["frontier"]["population"]
    kept = [population["negative_label"], population["positive_label"]]
    assert json.dumps(kept) == json.dumps(pair)
    scores = [r.model.predict_score(X, A) for r in (loaded, result)]
    np.testing.assert_array_equal(*scores)


@pytest.mark.parametrize(
    "pair",
    [
        (datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)),
        (pd.Interval(0, 1), pd.Interval(1, 2)),
    ],
)
def test_other_groups_are_refused_and_the_old_file_stays(pair, tmp_path):
    X, A, y = people()
    result = ff.solve_gamma_fair(X, pd.Series([pair[int(a == "m")] for a in A]), y, 1)
    path = tmp_path / "result.json"
    path.write_text("old")
    with pytest.raises(ff.InputError, match=rf"group .* {type(pair[0]).__name__}.*astype\(str\)"):
        ff.save(result, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_file_does_not_grow_with_the_rows(tmp_path):
    sizes = []
    for n in (300, 30_000):
        X, A, y, _ = ff.datasets.make_synthetic(n)
        ff.save(ff.trace_frontier(X, A, y, 2), tmp_path / "frontier.json")
        sizes.append((tmp_path / "frontier.json").stat().st_size)
    assert sizes[1] < 1.2 * sizes[0] < 10_000


def test_wrong_arguments(tmp_path):
    with pytest.raises(ff.InputError, match=r"\bstr\b.*save\(result, path\)"):
        ff.save("model.json", solved("linear"))
    with pytest.raises(ff.InputError, match=r"model\.json.*absent"):
        ff.save(solved("linear"), tmp_path / "absent" / "model.json")
    with pytest.raises(ff.InputError, match=r"absent\.json"):
        ff.load(tmp_path / "absent.json")
    with pytest.raises(ff.InputError, match=r"path.*NoneType"):
        ff.load(None)


@pytest.fixture
def document():
    return json.loads((FORMAT_1 / "solution.json").read_text("utf-8"))


def whole(node):
    if isinstance(node, dict):
        return {key: whole(value) for key, value in node.items()}
    if isinstance(node, list):
        return [whole(value) for value in node]
    return int(node) if isinstance(node, float) and node.is_integer() else node


def load_document(document, folder, *, sign=False):
    if sign:  # by the recipe in the docs, so that only the schema can object
        text = json.dumps(whole(document["content"]), sort_keys=True, separators=(",", ":"))
        document["sha256"] = hashlib.sha256(text.encode()).hexdigest()
    (folder / "edited.json").write_text(json.dumps(document))
    return ff.load(folder / "edited.json")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[: len(data) // 2], r"JSON.*line \d+"),
        (lambda data: b"", r"JSON.*line 1\b"),
        (lambda data: data[:99] + b"\xff" + data[99:], "0xff.*99"),
        (lambda data: b"[1, 2]", "JSON.*fairfront"),
        (lambda data: pickle.dumps(1), "pickle"),
        (lambda data: data.replace(b'"version": 1', b'"version": 4'), r"version 4\b.*\b3\b"),
        (lambda data: data.replace(b'"version": 1', b'"version": "one"'), r"version.*\b1\b.*\b2\b"),
        (lambda data: data.replace(b'"gamma": 0.02', b'"gamma": 0.03'), "checksum"),
    ],
)
def test_a_bad_file_is_named(damage, message, tmp_path):
    (tmp_path / "bad.json").write_bytes(damage((FORMAT_1 / "solution.json").read_bytes()))
    with pytest.raises(ff.InputError, match=rf"bad\.json.*{message}"):
        ff.load(tmp_path / "bad.json")


def test_layout_and_line_endings_are_not_damage(document, tmp_path):
    text = json.dumps(document, indent=4, sort_keys=True).replace("\n", "\r\n")
    (tmp_path / "windows.json").write_bytes(text.encode("utf-8-sig"))
    assert repr(ff.load(tmp_path / "windows.json")) == repr(ff.load(FORMAT_1 / "solution.json"))


def test_whole_numbers_may_be_written_as_integers(tmp_path):
    # As jq and JavaScript write them.
    text, count = re.subn(r"(\d)\.0\b", r"\1", (FORMAT_1 / "solution.json").read_text("utf-8"))
    assert count > 10
    (tmp_path / "plain.json").write_text(text, "utf-8")
    assert repr(ff.load(tmp_path / "plain.json")) == repr(ff.load(FORMAT_1 / "solution.json"))


def at(tree, path):
    return functools.reduce(lambda node, key: node[key], path, tree)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (["chosen_point"], 99, "chosen_point"),
        (["gamma"], math.nan, "gamma"),
        (["certificate", "loss_gap"], math.nan, "loss_gap"),
        (["frontier", "points"], [], "points"),
        (["frontier", "points", 0, "predictor", "coefficients"], [1.0], r"coefficients.*\b9\b"),
        (["frontier", "points", 0, "predictor", "centre", 0], "Infinity", r"centre\.0"),
        (["frontier", "points", 0, "cell_score_sums"], [1.0], r"cell.*\b4\b"),
        (["frontier", "population", "cell_shares"], [0, 0, 0, 0], "'f'.*positives"),
        (
            ["frontier", "inputs", "encoding", "columns", 3, "unseen"],
            [1.0],
            r"columns\.3.*unseen.*\b4\b",
        ),
        (
            ["frontier", "inputs", "encoding", "columns", 4, "levels"],
            ["a", "a"],
            r"columns\.4.*level",
        ),
        (["frontier", "inputs", "encoding", "groups"], [None, {}], r"groups\.0"),
    ],
)
def test_wrong_shapes_are_refused_even_with_a_right_checksum(
    document, path, value, message, tmp_path
):
    at(document["content"], path[:-1])[path[-1]] = value
    with pytest.raises(ff.InputError, match=rf"edited\.json.*{message}"):
        load_document(document, tmp_path, sign=True)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (["path", "approved", 0], [0.1], r"path\.approved.*length"),
        (["path", "swapped_in", 0, 0], -1.0, r"path\.swapped_in\.0\.0"),
        (["path", "realised_value"], [], "path.*length"),
        (["path", "strongest_declined"], [0.0] * 99, "path.*length"),
        (["figures_from"], "guess", "figures_from"),
        (["settings", "gamma"], math.nan, "gamma"),
        (["validation_bounds"], "text", "validation_bounds"),
    ],
)
def test_a_damaged_policy_is_reported_by_the_files_own_names(path, value, message, tmp_path):
    saved = json.loads((FORMAT_1.parent / "format-3" / "policy-boosted.json").read_text("utf-8"))
    at(saved["content"], path[:-1])[path[-1]] = value
    with pytest.raises(ff.InputError, match=rf"edited\.json.*{message}"):
        load_document(saved, tmp_path, sign=True)


def paths(tree, path=()):
    keys = tree if isinstance(tree, dict) else range(len(tree[:1])) if type(tree) is list else []
    for key in keys:
        yield (*path, key)
        yield from paths(tree[key], (*path, key))


def test_no_field_can_be_spoilt_unnoticed(document, tmp_path):
    assert load_document(copy.deepcopy(document), tmp_path, sign=True).gamma == 0.02
    for path in paths(document["content"]):
        spoilt = copy.deepcopy(document)
        at(spoilt["content"], path[:-1])[path[-1]] = {"x": None}
        with pytest.raises(ff.InputError, match=r"edited\.json.*\bcontent[.…,]"):
            load_document(spoilt, tmp_path, sign=True)


@pytest.mark.parametrize("name", ["solution", "frontier", "table", "correction"])
def test_files_of_format_1_give_their_scores(name):
    rows = pd.DataFrame(json.loads((FORMAT_1 / "scores.json").read_text("utf-8")))
    loaded = ff.load(FORMAT_1 / f"{name}.json")
    if name == "correction":
        scores = loaded.predict_score(rows, scores=rows["old"])
    else:
        loaded = loaded.select(max_gap=0.001) if name == "frontier" else loaded
        scores = getattr(loaded, "model", loaded).predict_score(rows, rows["group"])
    # Another machine's BLAS may round a dot product differently.
    np.testing.assert_allclose(scores, rows[name], rtol=0, atol=1e-14)


def test_the_documented_formula_gives_the_scores(document):
    rows = pd.DataFrame(json.loads((FORMAT_1 / "scores.json").read_text("utf-8")))
    frontier, features = document["content"]["frontier"], []
    for column in frontier["inputs"]["encoding"]["columns"]:
        values = rows[column["name"]]
        if column["type"] == "number":
            features += [values.fillna(column["fill"])]
            features += [values.isna()] * column["missing_indicator"]
        else:
            levels = column["levels"][len(column["levels"]) == 2 :]
            features += [values.fillna("<missing>") == level for level in levels]
    model = frontier["points"][document["content"]["chosen_point"]]["predictor"]
    centred = np.column_stack(features).astype(float) - model["centre"]
    scores = np.clip(model["value_at_centre"] + centred @ model["coefficients"], 0, 1)
    np.testing.assert_allclose(scores, rows["solution"], rtol=0, atol=1e-14)


def test_a_note_that_names_an_infinite_option_is_saved(tmp_path):
    result = ff.solve_gamma_fair(*people(), math.inf)
    assert through_file(result, tmp_path).notes == result.notes


@pytest.mark.parametrize("kind", ["linear", "logistic", "scorecard", "boosted"])
def test_a_file_holds_no_rare_name_and_no_extreme_value(kind, tmp_path):
    X, A, y = people()
    firm = [f"firm {letter}" for letter in "abcdefghijkl"] + ["Mill", "MILL"] + ["mill"] * 386
    X = X[["debt", "opened"]].assign(firm=firm, lone=np.where(np.arange(400), np.nan, 81.7263))
    result = ff.solve_gamma_fair(X, A, y, math.inf, hypothesis=kind)
    text = json.dumps(document_of(result, tmp_path))
    ends = [repr(float(end)) for end in X[["debt", "opened"]].agg(["min", "max"]).values.flat]
    assert [cell for cell in [*firm[:14], "81.7263", *ends] if cell in text] == []
    assert any("MILL" in note for note in result.notes)


def test_a_table_of_scores_says_that_it_holds_rows(tmp_path):
    with pytest.warns(UserWarning, match="training row"):
        ff.save(solved("table").model, tmp_path / "table.json")
