"""The scorecard class, against scikit-learn, a plain cvxpy program and its own printed table."""

import pickle
import weakref

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse as sp
from scipy.special import expit, logit
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold
from sklearn.tree import DecisionTreeClassifier

import fairfront as ff
from fairfront.data.sample import read_sample
from fairfront.errors import UnseenValuesWarning
from tests.test_storage import document_of, load_document

FREE = ff.Scorecard(max_norm=None)


def applicants(n=1500, seed=0):
    """Risk is U-shaped in age, steps at a debt of 40, and is high where income is missing."""
    rng = np.random.default_rng(seed)
    A = rng.choice(["F", "M"], n)
    towns = ["Bern", "Graz", "Linz", "Zug", "Chur"]
    X = pd.DataFrame(
        {
            "age": rng.integers(18, 80, n),
            "debt": rng.integers(0, 100, n),
            "income": np.where(rng.random(n) < 0.1, np.nan, rng.lognormal(10 + (A == "M"), 1)),
            "town": rng.choice(towns, n, p=[0.4, 0.3, 0.27, 0.015, 0.015]),
            "owner": rng.choice(["no", "yes"], n),
        }
    )
    z = 1.5 - ((X["age"] - 50) / 20) ** 2 - 1.5 * (X["debt"] >= 40) + 0.5 * (X["town"] == "Graz")
    z += 0.7 * (np.log(X["income"]) - 10).fillna(-2) + 0.4 * (X["owner"] == "yes")
    return X, A, (rng.random(n) < expit(z)).astype(int).to_numpy()


X, A, y = applicants()


def solve(hypothesis=FREE, data=(X, A, y), gamma=0.02, **options):
    return ff.solve_gamma_fair(*data, gamma, hypothesis=hypothesis, gain="absolute", **options)


def fit(hypothesis=FREE, data=(X, A, y), **options):
    return solve(hypothesis, data, np.inf, **options)


def holds(label, values):
    if label.startswith("["):
        low, high = map(float, label[1:-1].split(", "))
        return (low <= values) & (values < high)
    return values.astype(object).fillna("<missing>").isin(label.split(" | "))


def in_bins(table, rows):
    """Rows by the table's lines, found from the printed labels as a clerk would."""
    found = np.column_stack([holds(own.bin, rows[own.feature]) for own in table.itertuples()])
    for k in np.flatnonzero(table["bin"] == "<unseen>"):
        found[:, k] = ~found[:, table["feature"] == table["feature"][k]].any(axis=1)
    return found.astype(float)


def labels(model, feature):
    return model.points_table().query("feature == @feature")["bin"].tolist()


@pytest.fixture(scope="module")
def result():
    return solve()


def test_points_add_up_to_the_score_even_for_values_never_seen(result):
    new = applicants(300, seed=1)[0]
    new.loc[:4, "town"], new.loc[3:7, "owner"] = "Oslo", None
    new.loc[8:9, "age"], new.loc[10:11, "debt"] = np.nan, [-5, 110]
    table = result.model.points_table(base=500, odds=4, double=25)
    with pytest.warns(UnseenValuesWarning, match=r"'age'\D+2\b.*'town'\D+5\b"):
        scores = result.model.predict_score(new)
    found = in_bins(table, new)
    assert (found.sum(axis=1) == X.shape[1]).all()
    assert found @ table["points"] == pytest.approx(500 + 25 * np.log2(scores / (1 - scores) / 4))


def test_an_unseen_level_gets_the_average_points(result):
    town = result.model.points_table().query("feature == 'town'").reset_index()
    assert town["points"].iloc[-1] == pytest.approx(np.mean(in_bins(town, X) @ town["points"]))


def test_the_baseline_is_logistic_regression_on_the_bins(result):
    found = in_bins(result.model.points_table(), X)
    peer = LogisticRegression(C=1e8, tol=1e-10, max_iter=1000).fit(found, y).predict_proba(found)
    assert result.baseline.model.predict_score(X) == pytest.approx(peer[:, 1], abs=2e-4)
    assert result.loss == pytest.approx(log_loss(y, result.model.predict_score(X)))
    assert abs(result.imbalance) < 0.8 * abs(result.baseline.imbalance)
    assert "scorecard_scope" in [note.code for note in result.notes]


@pytest.mark.parametrize("max_bins", [2, 3])
def test_cuts_are_those_of_a_tree_grown_best_first(max_bins):
    model = fit(ff.Scorecard(max_bins=max_bins, max_norm=None), (X[["age"]], A, y)).model
    tree = DecisionTreeClassifier(
        criterion="log_loss", max_leaf_nodes=max_bins, min_samples_leaf=39
    )
    scores = tree.fit(X[["age"]], y).predict_proba(X[["age"]])[:, 1]
    assert model.predict_score(X) == pytest.approx(scores, abs=1e-4)


def test_bins_are_few_and_full_with_rare_levels_pooled_and_missing_apart(result):
    table = result.model.points_table()
    sizes = in_bins(table, X).sum(axis=0)
    assert sizes[sizes > 0].min() >= np.sqrt(len(X))
    assert table.groupby("feature").size().max() == 6 + 1
    assert any(label.startswith(("[39,", "[40,", "[41,")) for label in labels(result.model, "debt"))
    assert "Chur | Zug" in labels(result.model, "town")
    assert "town=<rare>" in result.model.feature_names
    income = table.query("feature == 'income'").set_index("bin")["points"]
    assert income["<missing>"] < income.median() - 20


def test_many_levels_are_merged_by_their_rates():
    rng = np.random.default_rng(1)
    level = rng.integers(0, 12, len(y))
    outcome = rng.random(len(y)) < np.array([0.1, 0.5, 0.9])[level % 3]
    table = pd.DataFrame({"job": pd.Series(level).map("{:02}".format).mask(level == 0)})
    model = fit(ff.Scorecard(max_bins=3, max_norm=None), (table, A, outcome)).model
    expected = ["03 | 06 | 09", "01 | 04 | 07 | 10", "02 | 05 | 08 | 11", "<missing>", "<unseen>"]
    assert labels(model, "job") == expected


def test_levels_that_are_noise_are_not_merged_by_their_rates():
    noise = pd.DataFrame(np.random.default_rng(0).integers(0, 25, (len(y), 10))).astype(str)
    found, constant = fit(data=(noise, A, y)), log_loss(y, np.full(len(y), y.mean()))
    # Twice the gain in log likelihood is about 50: one for each free bin.
    assert 2 * len(y) * (constant - found.loss) < 100


def test_a_monotone_baseline_solves_the_chain_of_inequalities():
    directions = {"age": 1, "debt": -1, "income": 1}
    found = fit(ff.Scorecard(monotone=directions, max_norm=None))
    table = found.model.points_table()
    points, chains = cp.Variable(len(table)), []
    for name, sign in directions.items():
        rows = np.flatnonzero((table["feature"] == name) & (table["bin"] != "<missing>"))
        chains.append(sign * cp.diff(points[rows]) >= 0)
    z = sp.csr_array(in_bins(table, X)) @ points
    plain = cp.Problem(cp.Minimize(cp.sum(cp.logistic(z) - cp.multiply(y, z))), chains)
    assert found.loss == pytest.approx(plain.solve("CLARABEL") / len(y), abs=1e-6)
    assert found.loss > fit().loss + 0.005  # age is not monotone, so the chain binds


def test_every_model_of_a_monotone_frontier_is_monotone():
    family = ff.Scorecard(monotone={0: -1, "income": 1, "owner=yes": -1}, max_norm=1.0)
    ages = X.iloc[[0] * 100].assign(age=np.arange(100))
    incomes = X.iloc[[0] * 100].assign(income=np.geomspace(1, 1e6, 100))
    owners = X.iloc[[0, 0]].assign(owner=["no", "yes"])
    for point in ff.trace_frontier(X, A, y, 4, hypothesis=family).points:
        for rows, sign in ((ages, -1), (incomes, 1), (owners, -1)):
            assert (sign * np.diff(point.model.predict_score(rows))).min() >= -1e-15


@pytest.mark.filterwarnings("ignore::fairfront.errors.UnseenValuesWarning")  # of two rare towns
def test_the_default_radius_shrinks_the_points_of_a_small_sample():
    small, (new, _, outcome) = applicants(200, seed=2), applicants(3000, seed=3)
    new = new.assign(town=new["town"].where(new["town"].isin(["Bern", "Graz"]), "Linz"))
    losses = [
        log_loss(outcome, fit(own, small).model.predict_score(new)) for own in ("scorecard", FREE)
    ]
    assert losses[0] < losses[1] - 0.01


@pytest.mark.parametrize("notion", ["predictive_equality", "equalized_odds", "demographic_parity"])
def test_notions_with_many_estimated_groups_and_weights(notion):
    rng = np.random.default_rng(0)
    shares = rng.dirichlet([1, 1, 1], len(y)) * 0.4 + 0.6 * np.eye(3)[(A == "M") * 1]
    groups, weight = ff.GroupProbabilities(shares), rng.uniform(0, 2, len(y))
    options = {"notion": notion, "sample_weight": weight}
    found = solve(data=(X, groups, y), gamma=0.005, **options)
    design = in_bins(found.model.points_table(), X)
    plain = solve("logistic", (design, groups, y), 0.005, **options)
    assert found.baseline.loss == pytest.approx(plain.baseline.loss, abs=1e-7)
    assert found.imbalance == pytest.approx(plain.imbalance, abs=2e-3)
    assert found.imbalance < found.baseline.imbalance


def test_weights_set_the_bins_whatever_their_scale():
    weight = (X["age"] < 60) * 7.0
    weighted, kept = (
        fit(sample_weight=weight),
        fit(data=(X[weight > 0], A[weight > 0], y[weight > 0])),
    )
    pd.testing.assert_frame_equal(
        weighted.model.points_table(), kept.model.points_table(), atol=1e-4
    )


def test_frames_arrays_and_sparse_arrays_give_one_scorecard():
    frame = X[["age", "debt"]].assign(stamp=1.7e18 + 1e9 * X["debt"] ** 2, flag=(X["age"] > 70) * 1)
    expected = fit(data=(frame, A, y)).model.predict_score(frame)
    for values in (frame.to_numpy(), sp.csr_array(frame.to_numpy())):
        assert fit(data=(values, A, y)).model.predict_score(values) == pytest.approx(expected)


def test_dask_learns_the_same_bins_from_a_stated_subsample(monkeypatch):
    dd = pytest.importorskip("dask.dataframe")
    monkeypatch.setattr("fairfront.data.sampling.MOST_ROWS", 900)
    table = dd.from_pandas(X[["age", "town"]].assign(A=A, y=y), npartitions=2)
    found = fit(data=(table[["age", "town"]], table["A"], table["y"]))
    local = fit(data=(X[["age", "town"]], A, y))
    pd.testing.assert_frame_equal(found.model.points_table(), local.model.points_table(), atol=1e-2)
    (note,) = [note for note in found.notes if note.code == "bins_subsample"]
    assert 850 < note.fields["drawn"] < 1100
    assert note.fields["rows"] == len(y)
    assert found.loss == pytest.approx(log_loss(y, found.model.predict_score(X)))


def test_cross_validation_learns_the_bins_again_in_each_fold():
    scores, cuts = np.empty(len(y)), set()
    for train, test in KFold(3).split(X):
        model = fit(data=(X.iloc[train], A[train], y[train])).model
        scores[test] = model.predict_score(X.iloc[test])
        cuts.add(tuple(labels(model, "income")))
    assert len(cuts) == 3
    found = ff.cross_validate(X, A, y, [np.inf], hypothesis=FREE, gain="absolute", cv=KFold(3))
    assert found.baseline.loss == pytest.approx(log_loss(y, scores), abs=1e-6)


def test_saving_and_the_classifier(tmp_path):
    family = ff.Scorecard(monotone={1: -1}, max_bins=3, max_norm=1.0)
    found = solve(family)
    ff.save(found, tmp_path / "card.json")
    loaded = ff.load(tmp_path / "card.json")
    for copy in (loaded.model, pickle.loads(pickle.dumps(found.model))):
        assert (copy.predict_score(X) == found.model.predict_score(X)).all()
        pd.testing.assert_frame_equal(copy.points_table(), found.model.points_table())
    classifier = clone(ff.GammaFairClassifier(gamma=0.02, hypothesis=family, gain="absolute"))
    classifier.fit(X, y, sensitive_features=A)
    assert classifier.predict_proba(X)[:, 1] == pytest.approx(found.model.predict_score(X))
    asked = document_of(loaded, tmp_path)["content"]["frontier"]["settings"]["hypothesis"]
    assert asked["kind"] == "scorecard"
    assert asked["params"] == {"monotone": [[1, -1]], "max_bins": 3, "max_norm": 1.0}
    assert dict(ff.Scorecard(**asked["params"]).monotone) == {1: -1}


def test_the_report_states_the_scope_and_names_no_rare_level(tmp_path):
    data = X[["age", "debt", "town"]][:600], A[:600], y[:600]
    result = fit(ff.Scorecard(max_bins=3, max_norm=None), data)
    ff.write_report(result, tmp_path / "card.html", data=data)
    page = (tmp_path / "card.html").read_text("utf-8")
    assert "no other bins" in page
    assert all(label in page for label in labels(result.model, "debt")[:-1])
    assert "Chur" not in page


@pytest.mark.parametrize(
    ("place", "change"),
    [(0, {"cuts": [3.0, 2.0]}), (0, {"shares": [1.0]}), (3, {"bins": [0, 1, 2, 3, 9]})],
)
def test_bins_that_do_not_fit_their_columns_are_refused(result, place, change, tmp_path):
    document = document_of(result.model, tmp_path)
    assert load_document(document, tmp_path, sign=True).feature_names == result.model.feature_names
    document["content"]["inputs"]["features"]["params"]["columns"][place] |= change
    with pytest.raises(ff.InputError, match=r"edited\.json.*(cut|bin)s? "):
        load_document(document, tmp_path, sign=True)


def test_columns_that_cannot_be_binned_are_named():
    odd = X[["debt"]].assign(same=1, empty=np.nan, word="a", gap=X["age"].mask(X.index < 3))
    found = fit(ff.Scorecard(max_norm=1.0), (odd, A, y))
    notes = {note.code: note.fields.get("columns") for note in found.notes}
    assert notes["single_bin"] == ["same", "empty", "word"]
    gap = found.model.predict_score(odd.assign(gap=np.nan))
    assert gap == pytest.approx(found.model.predict_score(odd.assign(gap=odd["gap"].mean())))
    table = found.model.points_table(0, 1, np.log(2))
    assert in_bins(table, odd) @ table["points"] == pytest.approx(
        logit(found.model.predict_score(odd))
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ff.Scorecard(max_bins=1), r"max_bins=1\b"),
        (lambda: ff.Scorecard(max_bins=2.5), r"max_bins=2\.5"),
        (lambda: ff.Scorecard(monotone={"age": 2}), "monotone={'age': 2}"),
        (lambda: fit(ff.Scorecard(monotone={"Age": 1})), "monotone.*'Age'.*'age'"),
        (lambda: fit(ff.Scorecard(monotone={"town": 1})), "monotone.*'town'.*categories"),
        (lambda: fit(data=(np.ones(len(y)), A, y)), r"\bX\b.*bins"),
        (
            lambda: fit(ff.Scorecard(max_bins=30), (np.tile(np.arange(len(y)), (100, 1)).T, A, y)),
            "2,900.*2,000.*max_bins",
        ),
        (lambda: fit("logistic").model.points_table(), "hypothesis='scorecard'"),
        (lambda: fit().model.points_table(odds=0), r"odds=0\b"),
        (lambda: fit().model.points_table(base=np.nan), "base=nan"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(ff.InputError, match=message):
        call()


def test_the_command_line_makes_the_same_scorecard(loans, run):
    flags = "--class scorecard --monotone INCOME=down --max-bins 3 --max-norm 1 --gain absolute"
    people = "--label repaid --group sex --features income,debt,town"
    run(f"solve loans.csv {people} --gamma 0.02 {flags} --out card.json")
    data = loans[["income", "debt", "town"]], loans["sex"], loans["repaid"] == "yes"
    expected = solve(ff.Scorecard(monotone={"income": -1}, max_bins=3, max_norm=1), data).model
    pd.testing.assert_frame_equal(
        ff.load("card.json").model.points_table(), expected.points_table()
    )


@pytest.mark.parametrize("trained_as", ["float32", "float64"])
def test_a_float32_takes_the_bin_of_its_printed_value(trained_as):
    rng = np.random.default_rng(1)
    usage = pd.DataFrame({"usage": rng.integers(1, 13, len(y)) / 10})
    labels = rng.random(len(y)) < np.select(
        [usage.usage >= 0.9, usage.usage >= 0.7], [0.1, 0.5], 0.9
    )
    model = fit(FREE, (usage.astype(trained_as), A, labels)).model
    table, narrow = model.points_table(0, 1, np.log(2)), usage.astype("float32")
    assert "[0.7, " in "".join(table["bin"])
    printed = in_bins(table, usage) @ table["points"]
    assert logit(model.predict_score(narrow)) == pytest.approx(printed)
    pd.testing.assert_frame_equal(model.reasons(narrow), model.reasons(usage))
    below = model.predict_score(pd.DataFrame({"usage": [0.7 - 1e-12, 0.6]}))
    assert below[0] == below[1]


def test_an_unseen_level_takes_the_printed_points_of_the_rare_pool():
    towns = X[["town"]].assign(town=X["town"].mask(X.index < 30, "Town " + X.index.astype(str)))
    model = fit(FREE, (towns, A, y)).model
    points = model.points_table(0, 1, np.log(2)).set_index("bin")["points"]
    score = model.predict_score(pd.DataFrame({"town": ["Oslo"]}))
    assert logit(score) == pytest.approx([points["<unseen>"]])


def test_a_large_table_is_not_held_once_mapped_and_gives_the_same_model(result, monkeypatch):
    monkeypatch.setattr("fairfront.models.features._MOST_HELD", 0)
    mapped = result.model.inputs.features.transform_training(read_sample(X, A, y))
    (first_pass,) = mapped.rows.map(weakref.ref)
    assert first_pass() is None
    np.testing.assert_array_equal(solve().model.coef, result.model.coef)
