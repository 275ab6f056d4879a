"""evaluate, judged by scikit-learn, SciPy, closed forms and sums over pairs."""

import re

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse as sp
from scipy import stats
from sklearn import metrics

import fairfront as ff
from fairfront.metrics.intervals import Moments, largest
from tests import oracles

Z = stats.norm.ppf(0.975)
RATES = ["approval_rate", "true_positive_rate", "false_positive_rate", "bad_rate"]


def draw(n=900, n_groups=2, seed=0):
    _, A, y, scores = ff.datasets.make_synthetic(n, n_groups=n_groups, seed=seed)
    return scores, A, y


def weights(n=900):
    return np.random.default_rng(1).integers(0, 4, n)


def noted(result, code):
    return [note.fields for note in result.notes if note.code == code]


@pytest.mark.parametrize("notion", oracles.STRATA)
@pytest.mark.parametrize("n_groups", [2, 4])
@pytest.mark.parametrize("estimated", [False, True])
def test_gap_and_eta_match_the_contrasts(notion, n_groups, estimated):
    scores, A, y = draw(n_groups=n_groups)
    if estimated:
        A = 0.7 * np.eye(n_groups)[A] + 0.3 * np.random.default_rng(0).dirichlet(
            [1] * n_groups, 900
        )
    C, eta = oracles.contrasts(A, y, notion, weights())
    given = ff.GroupProbabilities(A, estimator="weighted") if estimated else A
    result = ff.evaluate(scores, given, y, notion=notion, sample_weight=weights())
    assert result.imbalance == pytest.approx(np.abs(C @ scores).max(), abs=1e-12)
    assert result.eta == pytest.approx(eta, abs=1e-12)
    assert bool(noted(result, "estimated_groups")) == estimated


def test_losses_and_auc_match_scikit_learn():
    scores, A, y = draw()
    scores, w = scores.round(1).clip(0.05, 0.95), {"sample_weight": weights()}
    for loss, judge in [(None, metrics.brier_score_loss), ("log", metrics.log_loss)]:
        result = ff.evaluate(scores, A, y, loss=loss, **w)
        assert result.loss == pytest.approx(judge(y, scores, **w))
    assert result.auc == pytest.approx(metrics.roc_auc_score(y, scores, **w))
    errors = ff.evaluate(scores > 0.5, A, y, loss="zero_one", **w).loss
    assert errors == pytest.approx(metrics.zero_one_loss(y, scores > 0.5, **w))
    tripled = ff.evaluate(scores, A, y, loss=ff.LogLoss(scale=3), **w).to_frame()
    np.testing.assert_allclose(tripled.loc["loss"], 3 * result.to_frame().loc["loss"])


def test_decisions_match_scikit_learn():
    scores, A, y = draw(n_groups=3)
    scores, w = scores.round(1), weights()
    result = ff.evaluate(scores, A, y, threshold=0.5, sample_weight=w)
    for group, row in result.by_group.iterrows():
        s, truth, own = (values[group == A] for values in (scores, y, w))
        tn, fp, fn, tp = metrics.confusion_matrix(truth, s >= 0.5, sample_weight=own).ravel()
        expected = [(tp + fp) / own.sum(), tp / (tp + fn), fp / (fp + tn), fp / (tp + fp)]
        np.testing.assert_allclose(row[RATES], expected)
        assert row.auc == pytest.approx(metrics.roc_auc_score(truth, s, sample_weight=own))
        assert row.effective_rows == pytest.approx(own.sum() ** 2 / (own**2).sum())
        assert row.base_rate == pytest.approx(np.average(truth, weights=own))
    approved = result.by_group.approval_rate
    np.testing.assert_allclose(result.by_group.approval_ratio, approved / approved.max())
    assert result.to_frame().value["approval_ratio"] == pytest.approx(min(approved) / max(approved))


def test_intervals_match_the_textbook():
    scores, A, y = draw()
    result = ff.evaluate(scores, A, y, threshold=0.5)
    table, (low, high) = result.to_frame(), (scores[(g == A) & (y == 1)] for g in (0, 1))
    ends = np.array([0, -Z, Z])
    gap = high.mean() - low.mean() + ends * np.hypot(stats.sem(low), stats.sem(high))
    np.testing.assert_allclose(table.loc["imbalance"], gap)
    losses = (scores - y) ** 2
    np.testing.assert_allclose(table.loc["loss"], losses.mean() + ends * stats.sem(losses))
    row, approved = result.by_group.loc[0], (A == 0) & (scores >= 0.5)
    for name, outcomes in [("true_positive_rate", low >= 0.5), ("bad_rate", y[approved] == 0)]:
        wilson = stats.binomtest(outcomes.sum(), len(outcomes)).proportion_ci(method="wilson")
        np.testing.assert_allclose(row[[f"{name}_low", f"{name}_high"]], wilson)
    counts = [f for g in (0, 1) for f in (int((scores[g == A] >= 0.5).sum()), int((g == A).sum()))]
    katz = stats.contingency.relative_risk(*counts).confidence_interval()
    # Ours adds half a row each way, which moves the ends by about 1 / approved.
    np.testing.assert_allclose(table.loc["approval_ratio"][1:], katz, rtol=1 / counts[0])


def test_auc_interval_is_delongs():
    scores, A, y = draw(300)
    scores = scores.round(1)
    wins = (np.sign(scores[y == 1, None] - scores[y == 0]) + 1) / 2
    auc, se = wins.mean(), np.hypot(stats.sem(wins.mean(axis=0)), stats.sem(wins.mean(axis=1)))
    odds = auc / (1 - auc) * np.exp(np.array([0, -Z, Z]) * se / (auc * (1 - auc)))
    np.testing.assert_allclose(ff.evaluate(scores, A, y).to_frame().loc["auc"], odds / (1 + odds))


def test_gap_error_under_weights_and_probabilities_matches_the_jackknife():
    rng = np.random.default_rng(0)
    values, share, w = rng.random(2000), rng.random(2000), rng.lognormal(0, 0.5, 2000)
    cells = np.column_stack([share, 1 - share]) * w[:, None]
    without = (values @ cells - cells * values[:, None]) / (cells.sum(axis=0) - cells)
    jackknife = np.sqrt(1999 * np.var(without[:, 0] - without[:, 1]))
    _, se = Moments.of(sp.csr_array(cells), values).means(np.eye(2)).differences(0, 1)
    assert se == pytest.approx(jackknife, rel=2e-3)


def test_the_largest_of_tied_gaps_is_rarely_called_real():
    noise = np.random.default_rng(0).standard_normal((1000, 12))
    assert np.mean(np.abs(noise).max(axis=1) > Z) > 0.4
    assert np.mean([largest(np.abs(row), np.ones(12)).low > 0 for row in noise]) < 0.065
    alone = largest(np.array([20.0, 1.0, 0.0]), np.ones(3))
    assert (alone.low, alone.high) == pytest.approx((20 - Z, 20 + Z))


def test_weights_repeat_rows_in_figures_but_not_in_intervals():
    scores, A, y = draw()
    w, options = weights(), {"approval_rate": 0.3}
    weighted = ff.evaluate(scores, A, y, sample_weight=w, **options)
    repeated = ff.evaluate(*(np.repeat(v, w) for v in (scores, A, y)), **options)
    columns = [*RATES, "auc", "mean_score"]
    pd.testing.assert_frame_equal(weighted.by_group[columns], repeated.by_group[columns])
    assert (weighted.to_frame().high > repeated.to_frame().high).all()
    scaled = ff.evaluate(scores, A, y, sample_weight=w * 1e9, **options)
    pd.testing.assert_frame_equal(weighted.by_group, scaled.by_group)


def test_ties_at_the_cut_share_the_approvals():
    scores = np.array([0.9, 0.5, 0.5, 0.1, 0.5, 0.5, 0.1, 0.1])
    A, y = np.repeat(["a", "b"], 4), np.array([1, 0] * 4)
    for order in (np.arange(8), np.arange(8)[::-1]):
        result = ff.evaluate(scores[order], A[order], y[order], approval_rate=0.25)
        assert result.threshold == 0.5
        np.testing.assert_allclose(result.by_group.approval_rate, [1.5 / 4, 0.5 / 4])
        assert [tie["share"] for tie in noted(result, "ties")] == pytest.approx([0.5])
    assert not noted(ff.evaluate(scores, A, y, approval_rate=0.625), "ties")


@pytest.mark.parametrize("rate", [0, 0.001, 0.3, 1])
def test_the_share_approved_is_the_one_asked_for(rate):
    table = ff.evaluate(*draw(), approval_rate=rate, sample_weight=weights()).by_group
    assert table.approval_rate @ table.share == pytest.approx(rate, abs=1e-12)
    assert (table.approval_rate_low < table.approval_rate_high).all()
    assert table.bad_rate.isna().all() == (rate == 0)


@pytest.mark.parametrize("policy", [{"threshold": 1e-5}, {"approval_rate": 0.3}])
def test_rows_that_are_not_in_memory_give_nearly_the_same(policy):
    scores, A, y = draw(3000, n_groups=3)
    scores = np.append(1e-4 * scores[2:], [0, 1])  # rare events, which even bins would merge
    exact = ff.evaluate(scores, A, y, **policy)
    lazy = (da.from_array(values, chunks=((1, 1699, 1300),)) for values in (scores, A, y))
    binned = ff.evaluate(*lazy, **policy)
    assert (binned.loss, binned.imbalance) == pytest.approx((exact.loss, exact.imbalance), rel=1e-9)
    assert binned.auc == pytest.approx(exact.auc, abs=1e-4)
    close = 1e-12 if "threshold" in policy else 5e-3
    np.testing.assert_allclose(binned.by_group[RATES], exact.by_group[RATES], atol=close)
    assert noted(binned, "binned_scores")
    assert not noted(exact, "binned_scores")


@pytest.mark.parametrize("top", [0.3, 0.7])  # as narrow floats, one is above and one below
@pytest.mark.parametrize(
    ("kind", "taken"), [("f4", np.float32), ("f4", float), ("f2", np.float16), ("f8", float)]
)
def test_a_threshold_taken_from_the_scores_approves_those_at_it(top, kind, taken):
    _, A, y = draw()
    scores = np.where(y, top, 0.2).astype(kind)
    table = ff.evaluate(scores, A, y, threshold=taken(scores.max())).by_group
    assert list(table.true_positive_rate) == pytest.approx([1, 1])
    assert list(table.false_positive_rate) == [0, 0]


@pytest.mark.parametrize("kind", ["float32", "float16", "Float32", "float[pyarrow]", "dask"])
def test_a_narrow_float_at_the_threshold_is_approved(kind):
    _, A, y = draw()
    scores = pd.Series(np.where(y, 0.7, 0.6))
    if kind == "dask":
        given = [da.from_array(values) for values in (scores.to_numpy(np.float32), A, y)]
    else:
        given = scores.astype(kind), A, y
    table = ff.evaluate(*given, threshold=0.7).by_group
    assert list(table.true_positive_rate) == pytest.approx([1, 1])
    assert list(table.false_positive_rate) == [0, 0]


def test_a_comparison_on_dask_is_the_one_in_memory():
    scores, A, y = draw()
    table = pd.DataFrame({"a": scores, "b": scores**2, "c": scores / 2, "A": A, "y": y})
    table["w"] = 1.0 + np.arange(len(y)) % 3
    exact, lazy = (
        ff.compare(t[["a", "b", "c"]], t.A, t.y, 0.05, sample_weight=t.w)
        for t in (table, dd.from_pandas(table, 3))
    )
    pd.testing.assert_frame_equal(lazy.to_frame(), exact.to_frame(), rtol=1e-9)
    assert [note.code for note in lazy.notes] == [note.code for note in exact.notes]
    with pytest.raises(ff.InputError, match=r"calibrate=True.*Dask"):
        ff.evaluate(*map(da.from_array, (scores, A, y)), calibrate=True)


def test_many_parts_in_memory_are_exact():
    scores, A, y = draw(70_000)
    assert ff.evaluate(scores, A, y).auc == pytest.approx(metrics.roc_auc_score(y, scores), 1e-10)


def test_labels_groups_and_orientation():
    scores, A, y = draw()
    names = np.where(A == 0, "z\x1b[31m", "a")
    result = ff.evaluate(scores, names, np.where(y, "paid", "late"), pos_label="paid")
    assert result.imbalance == pytest.approx(ff.evaluate(scores, A, y).imbalance)
    assert result.lower_scored == "z\x1b[31m"
    assert "\x1b" not in str(result)
    both = ff.evaluate(scores, pd.DataFrame({"a": A, "b": np.arange(900) % 2}), y, threshold=0.5)
    assert list(both.by_group.index) == [(0, 0), (0, 1), (1, 0), (1, 1)]
    row = both.by_group.iloc[1]
    assert re.search(rf"a = 0 & b = 1 +{row.rows:.0f} +{row.approval_rate:.1%}", str(both))


def test_degenerate_cells_and_scores():
    scores, A, y = np.array([0.0, 0.6, 0.4, 0.7]), [0, 0, 0, 1], [1, 1, 0, 1]
    result = ff.evaluate(scores, A, y, loss="log", threshold=0.65)
    assert result.loss == np.inf
    (note,) = [note for note in result.notes if note.code == "infinite_loss"]
    assert note in " ".join(str(result).split())
    assert result.to_frame().high["imbalance"] == np.inf  # one positive in group 1
    assert result.by_group.loc[1, ["auc", "false_positive_rate"]].isna().all()
    assert result.by_group.approval_ratio_high[0] > result.by_group.approval_ratio[0] == 0
    _, A, y = draw()
    perfect = ff.evaluate(y, A, y).to_frame().loc["auc"]
    assert perfect.low < perfect.value == pytest.approx(1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scores": [0.1, 1.2, 0.3, 0.4]}, r"scores.*\[0, 1\].*\brow 1\b"),
        ({"scores": [0.1, np.nan, 0.3, 0.4]}, r"scores.*missing.*\brow 1\b"),
        ({"scores": list("abcd")}, "scores.*'a'"),
        ({"scores": np.full((4, 2), 0.5)}, "predict_proba"),
        ({"scores": [0.1, 0.2]}, r"\b4\b.*scores.*\b2\b"),
        ({"scores": pd.Series([0.1] * 4, index=[3, 2, 1, 0])}, r"index.*\by\b.*scores"),
        ({"A": [0, 1, 0, 1]}, r"\b0\b.*\bA\b.*y = 1"),
        ({"sample_weight": [1, -1, 1, 1]}, r"sample_weight.*\brow 1\b"),
        ({"threshold": 0.5, "approval_rate": 0.5}, "threshold.*approval_rate"),
        ({"approval_rate": 30}, "approval_rate=30"),
        ({"threshold": np.nan}, "threshold=nan"),
        ({"loss": "hinge"}, "loss='hinge'"),
        ({"notion": "parity"}, "notion='parity'"),
    ],
)
def test_bad_input_is_named(change, message):
    given = {"scores": [0.1, 0.2, 0.3, 0.4], "A": [0, 0, 1, 1], "y": pd.Series([0, 1, 0, 1])}
    with pytest.raises(ff.InputError, match=message):
        ff.evaluate(**given | change)


def test_inputs_are_not_written_to():
    given = [*draw(), weights().astype(float)]
    for values in given:
        values.flags.writeable = False
    assert ff.evaluate(*given[:3], sample_weight=given[3], approval_rate=0.2).auc > 0.7


def test_only_scores_that_clearly_rank_backwards_get_a_warning():
    _, A, y, bayes = ff.datasets.make_synthetic(400)
    first = ff.evaluate(1 - bayes, A, y).notes[0]
    assert (first.code, first.level) == ("backwards", "warning")
    noise = np.random.default_rng(0).random(400)
    for scores in (bayes, noise, 1 - noise):  # one of the two is under 0.5, by chance
        assert not noted(ff.evaluate(scores, A, y), "backwards")


def hiring(n=3000):
    """Points for applicants of three attributes, with blanks and one tiny group."""
    rng = np.random.default_rng(3)
    sex = rng.choice(["F", "M", None], n, p=[0.45, 0.45, 0.1])
    race = rng.choice(["b", "w", "x"], n, p=[0.3, 0.6, 0.1]).astype(object)
    race[:6] = "tiny"
    points = rng.normal(600 - 15 * (sex == "F") - 25 * (race == "b"), 50).round()
    points[:6] = 300
    return pd.DataFrame({"sex": sex, "race": race, "points": points})


def attributes(table):
    return ff.Attributes(table[["sex", "race"]], reference={"sex": "M", "race": "w"})


@pytest.mark.parametrize("threshold", [620, "median", None])
def test_the_table_without_outcomes_matches_pandas_and_scipy(threshold):
    table = hiring()
    result = ff.evaluate(table.points, attributes(table), threshold=threshold, intersections=True)
    table["sex & race"] = table.sex + " & " + table.race
    hired = table.points >= 620 if threshold == 620 else table.points > table.points.median()
    for (name, group), row in result.by_group.iterrows():
        inside = table[name].fillna("unknown") == group
        base = table[name] == {"sex": "M", "race": "w", "sex & race": "M & w"}[name]
        assert row["rows"] == inside.sum()
        assert row["mean_score"] == pytest.approx(table.points[inside].mean())
        if group == "unknown":
            assert row.filter(regex="ratio|p_value|difference").isna().all()
        elif inside.sum() > 1 and not inside.equals(base):
            ours, theirs = table.points[inside], table.points[base]
            difference = (ours.mean() - theirs.mean()) / table.points.std(ddof=0)
            assert row["standardised_difference"] == pytest.approx(difference)
            if threshold is None:
                test = stats.ttest_ind_from_stats(
                    *(f(v) for v in (ours, theirs) for f in (np.mean, pd.Series.std, len)), False
                )
            else:
                counts = [[hired[who].sum(), (~hired[who]).sum()] for who in (inside, base)]
                test, ratio = stats.fisher_exact(counts), hired[inside].mean() / hired[base].mean()
                assert row["approval_ratio"] == pytest.approx(ratio, abs=1e-12)
            assert row["p_value"] == pytest.approx(test.pvalue, rel=1e-5)
    assert "tiny" not in result.lower_scored.group
    assert "race = tiny" in noted(result, "small_groups")[0]["groups"]
    assert not re.search("loss|positive|auc|outcome", f"{result} {[*result.by_group]}".lower())


@pytest.mark.parametrize("weighted", [False, True])
def test_without_outcomes_dask_agrees_with_memory(weighted):
    table = hiring().assign(points=lambda t: t.points + t.index / 1e7, weight=lambda t: t.index % 2)
    tables = [
        ff.evaluate(
            rows.points,
            attributes(rows),
            threshold="median",
            intersections=True,
            sample_weight=rows.weight if weighted else None,
        ).by_group
        for rows in (table, dd.from_pandas(table, 3))
    ]
    pd.testing.assert_frame_equal(*tables, atol=1e-6)


def test_decisions_need_no_threshold_and_some_options_need_outcomes():
    scores, A, _ = draw()
    rates = pd.Series(scores > 0.5).groupby(A).mean().to_numpy()
    for given in ((scores > 0.5, A), (da.from_array(scores > 0.5, 400), da.from_array(A, 400))):
        assert ff.evaluate(*given).by_group["approval_rate"].to_numpy() == pytest.approx(rates)
    for name, value in {"calibrate": True, "loss": "log", "notion": "equalized_odds"}.items():
        with pytest.raises(ff.InputError, match=name):
            ff.evaluate(scores, A, **{name: value})


@pytest.mark.parametrize("estimated", [False, True])
def test_p_values_keep_their_level_with_weights_and_estimated_groups(estimated):
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(60):
        p, w = rng.beta(0.5, 0.5, 400), None if estimated else rng.lognormal(size=400)
        A = ff.GroupProbabilities(np.column_stack([p, 1 - p])) if estimated else p > 0.5
        alarms += (
            ff.evaluate(rng.random(400) < 0.3, A, sample_weight=w).by_group.p_value.min() < 0.1
        )
    assert 1 <= alarms <= 11


def test_estimated_groups_give_the_true_ratio_beside_the_weighted_one():
    rng = np.random.default_rng(0)
    p = rng.beta(0.6, 0.9, 20_000)
    approved = rng.random(len(p)) < np.where(rng.random(len(p)) < p, 0.2, 0.5)
    result = ff.evaluate(approved, ff.GroupProbabilities(np.column_stack([1 - p, p])))
    figures = result.to_frame()
    assert figures.low["approval_ratio"] < 0.4 < figures.high["approval_ratio"] < 0.5
    mixed = np.average(approved, weights=p) / np.average(approved, weights=1 - p)
    assert figures.value["approval_ratio_weighted"] == pytest.approx(mixed)
    assert noted(result, "weighted_estimate")[0]["weighted_ratio"] == pytest.approx(mixed)


def test_a_page_without_outcomes_withholds_a_handful_of_people(tmp_path):
    table = hiring()
    result = ff.evaluate(table.points, attributes(table), threshold="median")
    assert result.publishable.loc[("race", "tiny")].iloc[3:].isna().all()
    ff.write_report(result, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8").partition("<main>")[2]
    assert f"{result.by_group.approval_rate['sex', 'F']:.1%}" in page
    assert "tiny</bdi></th><td>6</td><td></td>" in page
    assert not re.search("loss|positive|AUC|good outcome", page)


def test_summaries_fit_one_screen_and_show_each_attributes_worst_off():
    X, A, y, scores = ff.datasets.make_synthetic(3000)
    rng = np.random.default_rng(0)
    race = np.where(np.arange(3000) < 12, "tiny", rng.choice(list("abcdefgh"), 3000))
    people = ff.Attributes({"race": race, "region": rng.choice(list("nsew"), 3000), "sex": A})
    evaluation = ff.evaluate(scores, people, y, approval_rate=0.4)
    models = {k: scores ** (1 + k * A / 50) for k in range(9)}
    audit = ff.audit(scores, X, people, y, approval_rate=0.4)
    for result in (evaluation, audit, ff.compare(models, people, y, 0.001)):
        assert len(str(result).splitlines()) <= 24
        assert max(map(len, str(result).splitlines())) <= 100
        assert all(note.worded() in " ".join(str(result).split()) for note in result.notes)
    rates = evaluation.by_group.approval_rate.drop(("race", "tiny"))
    for result in (evaluation, audit):
        for name, group in rates.groupby(level=0).idxmin():
            assert re.search(rf"^{name} = {group}  ", str(result), re.MULTILINE)
        assert "\nrace = tiny  " not in str(result)
        assert "\nrace = tiny  " in result.describe(verbose=True)
