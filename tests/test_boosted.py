"""The boosted class, judged by the plain row-by-row program and by scores of new rows."""

import html
import json
import re
import subprocess
import sys

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse as sp
from scipy.special import expit
from threadpoolctl import threadpool_limits

import fairfront as ff
from benchmarks.exhaustive import boosted_limits
from fairfront.data.sample import read_sample
from fairfront.models.boosted import slack
from fairfront.models.fitted import training_scores
from fairfront.models.learners.estimates import Estimates
from tests.oracles import contrasts, squared_loss

OPTIONS = {"hypothesis": "boosted", "gain": "absolute"}


def people(n=600, n_groups=2, seed=0):
    """A raw table. Repaying rises with income but for a dip, and depends on |debt|."""
    rng = np.random.default_rng(seed)
    A = rng.integers(n_groups, size=n)
    X = pd.DataFrame(
        {
            "income": rng.normal(size=n) + A / (n_groups - 1),
            "debt": rng.normal(size=n),
            "hobby": rng.normal(size=n) + 1.5 * (A % 2),
            "town": rng.choice(["Bern", "Graz", "Linz"], n),
        }
    )
    logit = X.income - 1.5 * X.income.between(0, 0.7) - 2 * X.debt.abs() + 1.5
    X.loc[rng.random(n) < 0.05, "debt"] = np.nan
    return X, A, (rng.random(n) < expit(logit)).to_numpy(int)


def note(result, code):
    (found,) = [note for note in result.notes if note.code == code]
    return found


def proxy_sources(result):
    """The columns that the proxy's note names, in its order."""
    return re.findall("income|debt|hobby|town", note(result, "group_proxy").fields["sources"])


@pytest.fixture(scope="module")
def solved():
    return ff.solve_gamma_fair(*people(), 0.003, **OPTIONS)


@pytest.mark.parametrize(
    ("notion", "n_groups", "soft"),
    [
        ("equal_opportunity", 2, False),
        ("predictive_equality", 2, True),
        ("equalized_odds", 3, False),
        ("demographic_parity", 4, True),
    ],
)
def test_the_frontier_is_that_of_the_row_by_row_program(notion, n_groups, soft):
    X, A, y = people(400, n_groups)
    A = 0.8 * np.eye(n_groups)[A] + 0.2 / n_groups if soft else A
    groups, weight = (
        ff.GroupProbabilities(A, estimator="weighted") if soft else A,
        1 + np.arange(len(y)) % 3,
    )
    frontier = ff.trace_frontier(X, groups, y, 4, notion=notion, sample_weight=weight, **OPTIONS)
    sample = read_sample(X, groups, y, sample_weight=weight)
    (block,) = frontier.baseline.model.inputs.features.transform_training(sample).blocks()
    columns, (C, _) = block.X.toarray(), contrasts(A, y, notion, weight)
    w, (low, high) = cp.Variable(columns.shape[1]), boosted_limits(*columns.shape)
    h = cp.Variable() + columns @ w
    scores = training_scores([point.model for point in frontier.points], sample)
    for point, own in zip(frontier.points, scores, strict=True):
        limits = [
            h >= 0,
            h <= 1,
            w >= low,
            w <= high,
            cp.abs(C @ h) <= abs(point.imbalance) + 1e-10,
        ]
        best = cp.Problem(cp.Minimize(weight @ (h - y) ** 2 / weight.sum()), limits).solve(
            "CLARABEL"
        )
        assert point.loss == pytest.approx(best, abs=1e-6)
        assert point.loss == pytest.approx(squared_loss(own, y, weight), abs=1e-9)
    assert abs(frontier.points[-1].imbalance) <= 1e-6


def test_new_rows_get_a_better_model_than_logistic_and_a_smaller_gap(solved):
    X, A, y = people(5000, seed=1)
    logistic = ff.solve_gamma_fair(*people(), 1, hypothesis="logistic").model.predict_score(X)
    before, after = (m.predict_score(X) for m in (solved.baseline.model, solved.model))
    (C,), _ = contrasts(A, y, "equal_opportunity")
    assert squared_loss(before, y) < 0.95 * squared_loss(logistic, y)
    assert abs(C @ after) < abs(C @ before) - 0.01
    assert solved.certificate.scope == "global"


def test_on_pure_noise_the_combination_adds_little_to_the_learners_own_error():
    (new, _, _), excess = people(500, seed=9), []
    for seed in range(3):
        X, A, _ = people(200, seed=seed)
        y = np.random.default_rng(seed + 10).integers(2, size=200)
        model = ff.solve_gamma_fair(X, A, y, 9, **OPTIONS).baseline.model
        s = model.inputs.features.learners.predict(model.inputs.encoder.transform(new)).s
        # A fair coin's expected Brier score is 1/4 + (score − 1/2)².
        excess.append(4 * ((model.predict_score(new) - 0.5) ** 2 - (s - 0.5) ** 2))
    assert np.mean(excess) < 0.015


@pytest.mark.parametrize("constant", ["features", "groups"])
def test_columns_that_vary_only_by_fold_or_by_rounding_are_not_magnified(constant):
    X, A, y = people(200)
    X = X.assign(income=1, debt=1, hobby=1, town="Graz") if constant == "features" else X
    A = (
        ff.GroupProbabilities(np.tile([0.3, 0.7], (200, 1)), estimator="weighted")
        if constant == "groups"
        else A
    )
    result = ff.solve_gamma_fair(X, A, y, 0.01, **OPTIONS)
    assert result.certificate.scope == "global"
    assert np.abs(result.model.coef).max() < 1.3


@pytest.mark.parametrize(
    "kind", [ff.Boosted(monotone={1: 1}), ff.Boosted(exclude=[1]), ff.Around(1)], ids=repr
)
def test_a_number_that_is_both_a_position_and_another_columns_name_is_refused(kind):
    X, A, y = people(100)
    with pytest.raises(ff.InputError, match="'1'"):
        ff.trace_frontier(X.set_axis([1, 2, 3, 4], axis=1), A, y, hypothesis=kind)


def test_figures_are_out_of_fold_and_say_so(solved):
    X, _, y = people()
    assert squared_loss(solved.model.predict_score(X), y) < solved.loss - 0.005
    assert "out-of-fold" in note(solved, "boosted_scope")


def test_scores_stay_strictly_inside_the_unit_interval():
    X, A, _ = people(300)
    model = ff.solve_gamma_fair(X, A, X.income + X.hobby / 8 > 0.5, 1, **OPTIONS).model
    with pytest.warns(UserWarning, match="'income'"):
        scores = model.predict_score(X.assign(income=np.linspace(-1e300, 1e300, len(X))))
    assert 0 < scores.min() < 0.01
    assert 0.99 < scores.max() < 1


def steps_in_income(frontier):
    X = people(60, seed=2)[0]
    grid = X.loc[X.index.repeat(50)].assign(income=np.tile(np.linspace(-4, 5, 50), len(X)))
    return np.diff([p.model.predict_score(grid).reshape(-1, 50) for p in frontier.points])


@pytest.mark.parametrize(
    ("notion", "n_groups", "sign"),
    [("equal_opportunity", 2, 1), ("equalized_odds", 3, 1), ("demographic_parity", 2, -1)],
)
def test_every_model_of_a_monotone_frontier_is_monotone(notion, n_groups, sign):
    X, A, y = people(300, n_groups)
    kind = ff.Boosted(monotone={"income": sign})
    frontier = ff.trace_frontier(X, A, y == (sign > 0), 3, hypothesis=kind, notion=notion)
    steps = sign * steps_in_income(frontier)
    assert steps.min() >= -1e-14
    assert steps.max() > 0.02
    assert "income" not in proxy_sources(frontier)


def test_without_the_option_the_same_score_is_not_monotone(solved):
    assert steps_in_income(solved.frontier).min() < -0.02


def test_the_monotone_condition_bounds_the_true_slope_closely():
    kind = ff.Boosted(monotone={0: 1})
    features = ff.trace_frontier(*people(300), 2, hypothesis=kind).baseline.model.inputs.features
    rng, learners = np.random.default_rng(0), features.learners
    p, q = rng.uniform(0.001, 0.999, size=(2, 4000)), rng.integers(2, size=(2, 4000, 1, 1))
    p[1], q = p[0], np.concatenate([q, 1 - q], axis=-1)

    def columns(step):
        return features.columns(Estimates(p + step, q, ((1,),), learners.shares)).toarray()

    slopes = np.vstack([(columns(h) - columns(-h)) / 1e-6 for h in 1e-6 * np.eye(2)[:, :, None]])
    for coef in rng.normal(size=(20, 8)):
        assert 0 <= (slopes @ coef).min() - slack(features, coef).min() + 1e-6 < 0.2


def test_the_proxy_is_disclosed_and_can_be_denied_a_column(solved):
    proxy = note(solved, "group_proxy").fields
    assert set(proxy_sources(solved)[:2]) == {"hobby", "income"}
    assert 10 <= int(re.search(r"(\d+)%", proxy["sources"])[1]) < 100
    # Among everyone, the best possible AUC is Φ(sqrt(1 + 1.5²) / √2) = 0.90.
    assert 0.84 < proxy["auc"] < 0.92
    blind = ff.trace_frontier(*people(), 2, hypothesis=ff.Boosted(exclude=["hobby", 0]))
    assert note(blind, "group_proxy").fields["auc"] < 0.58
    X, inputs = people(50, seed=3)[0], blind.baseline.model.inputs
    a, b = (
        inputs.features.learners.predict(inputs.encoder.transform(rows))
        for rows in (X, X.assign(hobby=3.0, income=3.0))
    )
    np.testing.assert_array_equal(a.q, b.q)
    assert np.abs(a.s - b.s).max() > 0.1


def test_the_proxy_note_does_not_lead_with_a_tiny_group():
    X, A, y = people(400)
    tiny = np.arange(len(y)) < 24
    X["hobby"] -= 5 * tiny  # which all but gives them away, and is not yet a copy
    options = OPTIONS | {"notion": "demographic_parity"}
    frontier = ff.trace_frontier(X, np.where(tiny, 2, A), y, 2, **options)
    proxy = note(frontier, "group_proxy").fields
    assert proxy["group"] in ("group 0", "group 1")
    assert 0.84 < proxy["auc"] < 0.94


def test_the_proxy_does_not_read_whether_a_monotone_column_is_missing():
    X, A, y = people(200)
    # A third of the other group has a value too, or the column would be refused as a copy.
    X = X[["income"]].where(((A == 1) | (np.arange(200) % 3 == 0))[:, None])
    frontier = ff.trace_frontier(
        X, A, y, 2, hypothesis=ff.Boosted(monotone={0: 1}), gain="absolute"
    )
    assert proxy_sources(frontier) == []


def test_a_proxy_with_no_columns_still_balances():
    X, A, y = people(200)
    result = ff.solve_gamma_fair(X, A, y, 0, hypothesis=ff.Boosted(exclude=list(X)))
    assert abs(result.imbalance) <= 1e-6
    assert proxy_sources(result) == []


def test_the_seed_sets_the_answer_and_the_threads_do_not(solved):
    X, A, y = people()
    with threadpool_limits(3):
        again = ff.solve_gamma_fair(X, A, y, 0.003, **OPTIONS)
    np.testing.assert_array_equal(again.model.predict_score(X), solved.model.predict_score(X))
    other = ff.trace_frontier(X, A, y, 2, hypothesis=ff.Boosted(seed=1))
    assert other.baseline.loss != solved.baseline.loss


def test_sparse_and_partitioned_rows_give_the_same_model(monkeypatch):
    da = pytest.importorskip("dask.array")
    monkeypatch.setattr("fairfront.data.sampling.MOST_ROWS", 1000)
    X, A, y, _ = ff.datasets.make_synthetic(2000, 3)
    X = np.where(X > 0.3, X, 0)
    forms = [(X, A, y), (sp.csr_array(X), A, y), [da.from_array(v, 700) for v in (X, A, y)]]
    dense, *others = (ff.trace_frontier(*form, 2, **OPTIONS) for form in forms)
    drawn = note(dense, "learners_subsample").fields
    assert drawn["rows"] == 2000
    assert 900 < drawn["drawn"] < 1200
    for other in others:
        assert other.points[-1].loss == pytest.approx(dense.points[-1].loss, abs=1e-7)
    (scores,) = training_scores([dense.baseline.model], read_sample(X, A, y))
    assert dense.baseline.loss == pytest.approx(squared_loss(scores, y), abs=1e-9)


def test_a_saved_model_scores_without_lightgbm_or_a_solver(solved, tmp_path):
    X = people(40, seed=4)[0]
    ff.save(solved, tmp_path / "model.json")
    X.to_parquet(tmp_path / "rows.parquet")
    code = (
        "import sys, pandas, fairfront as ff; model = ff.load('model.json').model\n"
        "print(model.predict_score(pandas.read_parquet('rows.parquet')).tolist())\n"
        "assert not {'cvxpy', 'lightgbm'} & set(sys.modules)"
    )
    out = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    assert json.loads(out) == solved.model.predict_score(X).tolist()


def test_cross_validation_and_the_classifier_take_it():
    X, A, y = people(300)
    held_out = ff.cross_validate(X, A, y, [1.0], cv=2, hypothesis="boosted")
    assert "boosted" in held_out.describe(verbose=True)
    kind = ff.Boosted(monotone={"income": 1})
    fitted = ff.GammaFairClassifier(gamma=0.01, hypothesis=kind).fit(X, y, sensitive_features=A)
    direct = ff.solve_gamma_fair(X, A, y, 0.01, hypothesis=kind).model.predict_score(X)
    np.testing.assert_allclose(fitted.predict_proba(X)[:, 1], direct, atol=1e-12)


def test_the_command_line_solves_and_predicts(loans, run):
    people = "--label repaid --group sex --features income,debt,town --gamma 0.01 --json"
    kind = "--class boosted --monotone Income=up --not-for-gap debt,town --seed 3"
    out = run(f"solve loans.csv {people} {kind} --out m.json")
    X, saved = loans[["income", "debt", "town"]], ff.load("m.json")
    kind = ff.Boosted(monotone={"income": 1}, exclude=["debt", "town"], seed=3)
    direct = ff.solve_gamma_fair(X, loans.sex, loans.repaid == "yes", 0.01, hypothesis=kind)
    assert saved.loss == pytest.approx(direct.loss, abs=1e-9)
    assert out.json["decisions"]["after"]["loss"]["value"] == pytest.approx(saved.loss, abs=1e-9)
    run("predict m.json loans.csv --out scored.csv")
    np.testing.assert_allclose(pd.read_csv("scored.csv").score, saved.model.predict_score(X))
    refusal = run(f"solve loans.csv {people} --monotone debt=down", 2).err
    assert re.search("logistic.*--monotone", refusal)


def test_a_local_certificate_points_to_the_convex_classes(solved):
    options = {"hypothesis": "logistic", "loss": "squared", "gain": "absolute"}
    assert "boosted" in note(
        ff.solve_gamma_fair(*people(200), 0.01, **options), "local_certificate"
    )
    assert "local_certificate" not in [note.code for note in solved.notes]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"monotone": {"incme": 1}}, "'incme'(?!.*'debt').*'income'"),
        ({"monotone": {"town": 1}}, "monotone.*'town'"),
        ({"monotone": {"income": 2}}, r"monotone=\{'income': 2\}.*\+1"),
        ({"monotone": ["income"]}, r"monotone=\['income'\].*\+1"),
        ({"monotone": {"income": 1, 0: -1}}, "monotone.*'income'"),
        ({"exclude": ["hoby"]}, "'hoby'(?!.*'debt').*'hobby'"),
        ({"exclude": [1.5]}, r"1\.5"),
        ({"seed": -1}, "seed=-1"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(ff.InputError, match=message):
        ff.trace_frontier(*people(100), hypothesis=ff.Boosted(**options))


def test_a_cell_needs_a_row_for_each_fold():
    X, _, y = people(100)
    A = np.full(100, "many")
    A[np.flatnonzero(y)[:5]] = "few"
    assert ff.solve_gamma_fair(X, A, y, 0.01, **OPTIONS).certificate.scope == "global"
    A[np.flatnonzero(y)[0]] = "many"
    with pytest.raises(ff.InputError, match=r"\b5\b.*\b4\b.*\bfew\b"):
        ff.solve_gamma_fair(X, A, y, 0.01, **OPTIONS)


def test_a_missing_openmp_runtime_stops_only_this_class(monkeypatch, tmp_path):
    (tmp_path / "lightgbm.py").write_text("raise OSError('libgomp.so.1: cannot open')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "lightgbm", raising=False)
    X, A, y = people(100)
    with pytest.raises(ff.FairfrontError, match=r"brew install libomp.*apt-get install libgomp1"):
        ff.trace_frontier(X, A, y, **OPTIONS)
    assert ff.trace_frontier(X.assign(pd=0.4), A, y, 2, hypothesis=ff.Around("pd")).points


def test_progress_moves_while_the_learners_are_fitted(capsys):
    ff.trace_frontier(*people(60), 2, progress=True, **OPTIONS)
    assert max(map(int, re.findall(r"(\d+) passes", capsys.readouterr().err))) > 40


def test_the_report_discloses_the_proxy(tmp_path):
    rows = people(150)
    result = ff.solve_gamma_fair(*rows, 0.01, **OPTIONS)
    ff.write_report(result, tmp_path / "r.html", data=rows)
    page = html.unescape((tmp_path / "r.html").read_text(encoding="utf-8"))
    auc = note(result, "group_proxy").fields["auc"]
    assert re.search(rf"AUC[^<]*{auc:.2f}[^<]*{proxy_sources(result)[0]}", page)
