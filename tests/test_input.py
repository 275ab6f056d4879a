"""What the solver accepts, what it refuses, and hard columns."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import fairfront as ff

X, A, Y, _ = ff.datasets.make_synthetic(300, 3)
BOTH = pytest.mark.parametrize("hypothesis", ["linear", "logistic"])


def scores(X=X, A=A, y=Y, **options):
    return ff.solve_gamma_fair(X, A, y, 0, **options).model.predict_score(X)


def codes(result):
    return {note.code for note in result.notes}


@cache
def plain_scores(hypothesis="linear"):
    return scores(hypothesis=hypothesis)


@pytest.mark.parametrize(
    "given",
    [
        {"X": X.tolist(), "A": A.tolist(), "y": Y.tolist()},
        {"X": pd.DataFrame(X), "A": pd.Series(A), "y": pd.DataFrame(Y)},
        {"X": np.asfortranarray(X), "A": A[:, None], "y": Y[:, None]},
        {"A": np.where(A, "m", "f"), "y": Y.astype(bool)},
        {"A": pd.Categorical(A, categories=[0, 1, 2]), "y": 2.0 * Y - 1},
        {"A": A == 0, "y": np.where(Y, "good", "bad"), "pos_label": "good"},
        {"y": 2 - Y, "pos_label": 1},
    ],
)
def test_any_coding_gives_the_same_scores(given):
    np.testing.assert_allclose(scores(**given), plain_scores(), atol=1e-8)


def test_several_columns_of_groups_are_their_intersections():
    other = np.where(X[:, 2] > 0, "old", "young")
    crossed = ff.solve_gamma_fair(X, pd.DataFrame({"a": A, "b": other}), Y, 0.003)
    joined = ff.solve_gamma_fair(X, [f"{a} {b}" for a, b in zip(A, other, strict=True)], Y, 0.003)
    assert crossed.loss == pytest.approx(joined.loss, abs=1e-10)
    assert " ".join(map(str, crossed.lower_scored)) == joined.lower_scored


FLAG = X[:, 2] > 1.2
SAME_SPAN = {
    "units": X * [1e-150, 1e150, -1],
    "timestamps": X * [1, 1e3, 1] + [2020, 1.7e9, 0],
    "constant": np.column_stack([X, np.full(300, 7.0), np.zeros(300)]),
    "rounding": np.column_stack([X, np.where(FLAG, 0.3, 0.1 + 0.2)]),
    "duplicate": np.column_stack([X, X]),
    "collinear": np.column_stack([X, X @ [1, 2, 3], X[:, 0] + 1e6]),
    "near duplicate": np.column_stack([X[:, :2], X[:, 0] + 1e-7 * X[:, 2]]),
}


@BOTH
@pytest.mark.parametrize("name", SAME_SPAN)
def test_columns_with_the_same_span_give_the_same_scores(hypothesis, name):
    expected = plain_scores(hypothesis)
    np.testing.assert_allclose(scores(SAME_SPAN[name], hypothesis=hypothesis), expected, atol=1e-6)


def hard_columns(name):
    year = 2000 + 5 * X[:, 0]
    if name == "polynomial":
        return np.column_stack([year, year**2, year**3]), np.vander(X[:, 0], 4)[:, :3]
    if name == "zero-filled timestamps":
        stamp = np.where(FLAG, 0, 1.7e9 + 1e3 * X[:, 0])
        return np.column_stack([stamp, FLAG]), np.column_stack([~FLAG * X[:, 0], FLAG])
    if name == "one-hot in odd units":
        flags = np.eye(6)[np.digitize(X[:, 0], [-1, -0.3, 0.3, 1, 1.6])]
        return 1e9 - 3 * flags, flags[:, 1:]
    outlier = X.copy()
    outlier[0] *= 1e8
    return outlier, np.linalg.qr(np.column_stack([np.ones(300), outlier]))[0][:, 1:]


@BOTH
@pytest.mark.parametrize(
    "name", ["polynomial", "zero-filled timestamps", "one-hot in odd units", "one huge row"]
)
def test_ill_conditioned_columns_match_a_good_basis(hypothesis, name):
    hard, easy = (
        ff.solve_gamma_fair(M, A, Y, 0, hypothesis=hypothesis) for M in hard_columns(name)
    )
    assert hard.baseline.loss == pytest.approx(easy.baseline.loss, abs=1e-7)
    assert hard.loss == pytest.approx(easy.loss, abs=1e-7)


@pytest.mark.parametrize(("placeholder", "scope"), [(1e5, "global"), (1e8, "local"), (1e11, None)])
def test_an_extreme_value_never_gets_a_false_global_certificate(placeholder, scope):
    row = np.flatnonzero(Y)[0]
    # The row is saturated either way, so the two best fits are the same.
    mild, extreme = X.copy(), X.copy()
    mild[row, 0], extreme[row, 0] = 100, placeholder
    if scope is None:
        with pytest.raises(ff.InputError, match=r"'x0'.*range.*placeholder"):
            ff.solve_gamma_fair(extreme, A, Y, 1, hypothesis="logistic")
        return
    expected, result = (
        ff.solve_gamma_fair(M, A, Y, 1, hypothesis="logistic", tol=1e-3) for M in (mild, extreme)
    )
    assert result.loss == pytest.approx(expected.loss, abs=1e-8)
    assert result.certificate.scope == scope
    assert ("extreme_values" in codes(result)) == (scope == "local")


def test_extreme_values_are_refused_when_they_outnumber_the_others_or_weigh_little():
    many, light, weight = X.copy(), X.copy(), np.ones(len(Y))
    rows = np.flatnonzero(Y == 0)[:20]
    many[:, 0] = many[:, 0].round()
    many[rows, 0] = np.linspace(1e11, 2e11, 20)
    light[rows[0], 0], weight[rows[0]] = 1e11, 1e-4
    for features, weights in ((many, None), (light, weight)):
        with pytest.raises(ff.InputError, match=r"'x0'.*range"):
            ff.solve_gamma_fair(features, A, Y, 1, hypothesis="logistic", sample_weight=weights)


@pytest.mark.parametrize(("unit", "scope"), [(1e7, "global"), (1e4, "local")])
def test_an_extreme_difference_of_ordinary_columns_is_never_certified_globally(unit, scope):
    start = 1.7e12 + 3e11 * np.random.default_rng(0).random(len(Y))
    end = start + unit * (X[:, 0] + 2 * Y)
    end[np.flatnonzero(Y == 0)[:5]] = 0
    features = np.column_stack([X[:, 1], start, end])
    result = ff.solve_gamma_fair(features, A, Y, 1, hypothesis="logistic", gain="absolute")
    assert result.certificate.scope == scope
    warned = [note for note in result.notes if note.code == "extreme_values"]
    assert ["'x1'" in note and "'x2'" in note for note in warned] == [True] * (scope == "local")


@pytest.mark.parametrize("seed", [3, 8, 10])
def test_rounding_in_huge_coefficients_does_not_stall_the_fit(seed):
    features, groups, labels, _ = ff.datasets.make_synthetic(300, 4, seed=seed)
    features[0] *= 1e8
    mixed = np.linalg.qr(np.column_stack([np.ones(300), features]))[0][:, 1:]
    plain, rounded = (
        ff.solve_gamma_fair(M, groups, labels, 0, hypothesis="logistic") for M in (features, mixed)
    )
    assert rounded.loss == pytest.approx(plain.loss, abs=1e-7)


def test_vanishing_weights_count_as_rows_of_no_influence():
    weight = np.where(np.arange(300) < 200, 1, 1e-320)
    result = ff.solve_gamma_fair(X, A, Y, 0, hypothesis="logistic", sample_weight=weight)
    expected = ff.solve_gamma_fair(X[:200], A[:200], Y[:200], 0, hypothesis="logistic")
    assert result.loss == pytest.approx(expected.loss, abs=1e-9)
    assert result.by_group["rows"].sum() == Y.sum()


@BOTH
def test_the_number_of_parts_changes_nothing(hypothesis, monkeypatch):
    wide = np.column_stack([X, FLAG, np.arange(300) // 100, np.arange(300) >= 290])
    expected = scores(wide, hypothesis=hypothesis)
    monkeypatch.setattr("fairfront.data.passes.PART_ROWS", 50)
    np.testing.assert_allclose(scores(wide, hypothesis=hypothesis), expected, atol=1e-6)


def test_the_limit_on_groups_is_for_each_attribute_over_all_parts(monkeypatch):
    monkeypatch.setattr("fairfront.data.passes.PART_ROWS", 100)
    row = np.arange(300)
    table = ff.evaluate(row / 300, ff.Attributes({"a": row // 5, "b": row % 60})).by_group
    assert len(table) == 120
    with pytest.raises(ff.InputError, match=r"\b150\b.*\b100\b"):
        ff.evaluate(row / 300, row // 2)


def test_a_model_with_interactions_knows_the_range_of_an_array():
    kind = ff.Linear(use_group="interactions")
    model = ff.solve_gamma_fair(X, A, Y, np.inf, hypothesis=kind).model
    assert (model.unfamiliar([[0, 0, 0], [0, 1e4, 0]]) == "").tolist() == [True, False]


@BOTH
def test_inputs_are_not_changed_and_runs_repeat(hypothesis):
    given = [values.copy() for values in (X + 100, A, Y, np.arange(300) % 3.0)]
    for values in given:
        values.flags.writeable = False
    first, second = (
        scores(*given[:3], sample_weight=given[3], hypothesis=hypothesis) for _ in "12"
    )
    np.testing.assert_array_equal(first, second)


def test_separable_data_gives_a_finite_model_and_a_note():
    y = X[:, 0] > 0.2
    result = ff.solve_gamma_fair(X, A, y, 0.1, hypothesis="logistic")
    assert np.isfinite(result.model.coef).all()
    np.testing.assert_array_equal(result.model.predict_score(X) > 0.5, y)
    assert "separated" in codes(result)


@BOTH
def test_more_columns_than_rows_gives_a_finite_model_and_a_note(hypothesis):
    wide = np.random.default_rng(0).normal(size=(30, 80))
    unlimited = ff.Logistic(max_norm=None) if hypothesis == "logistic" else hypothesis
    result = ff.solve_gamma_fair(wide, A[:30], Y[:30], 0.1, hypothesis=unlimited)
    np.testing.assert_allclose(result.model.predict_score(wide), Y[:30], atol=1e-5)
    assert "too_many_columns" in codes(result)


def spoil(values, value, row=7):
    spoiled = values.astype(object if value is None else float)
    spoiled[row] = value
    return spoiled


SHARES = np.column_stack([A, 1 - A]).astype(float)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"X": spoil(X, np.nan)}, r"\bX\b.*missing.*row 7\b.*column 0"),
        ({"X": pd.DataFrame(spoil(X, np.inf))}, r"'0'.*\bX\b.*infinite.*row 7\b"),
        ({"X": np.ma.masked_greater(X, 2)}, r"\bX\b.*missing.*row 16\b"),
        ({"X": np.full((300, 1), "a")}, r"\bX\b.*'a'.*row 0"),
        ({"X": X + 1j}, r"\bX\b.*complex128"),
        ({"X": X[:, :, None]}, r"\bX\b.*\(300, 3, 1\)"),
        ({"X": np.broadcast_to(0.0, (300, 10**7))}, r"10,000,000.*\b2,000"),
        ({"X": X[:0], "A": A[:0], "y": Y[:0]}, "no rows"),
        ({"A": spoil(A, None)}, r"\bA\b.*missing.*row 7\b"),
        ({"A": ["a", np.nan] * 150}, r"\bA\b.*missing.*row 1\b"),
        ({"A": spoil(A, np.inf)}, r"\bA\b.*infinite.*row 7\b"),
        ({"A": pd.Series([[0], [1]] * 150)}, r"\bA\b.*list"),
        ({"pos_label": np.array([0, 1])}, r"pos_label=array.*\by\b"),
        ({"A": np.zeros(300)}, r"\bA\b.*group.*\b0\.0"),
        ({"A": X[:, 0]}, r"\bA\b.*\b300\b.*\b100\b.*\bbin"),
        ({"A": A[1:]}, r"\bX\b\D*300\b.*\bA\b\D*299"),
        ({"A": pd.Series(A), "y": pd.Series(Y)[::-1]}, r"index.*\bA\b.*\by\b"),
        ({"A": ff.GroupProbabilities(SHARES * 0.9)}, r"\bA\b.*sum.*row 0"),
        ({"A": ff.GroupProbabilities(2 * SHARES - 0.5)}, r"\bA\b.*negative.*row 0"),
        ({"y": spoil(Y, np.nan)}, r"\by\b.*missing.*row 7\b"),
        ({"y": spoil(Y, 2)}, r"\by\b.*\b3\b.*0\.0, 1\.0, 2\.0"),
        ({"y": X[:, 0]}, r"\by\b.*\b300\b.*threshold"),
        ({"y": np.ones(300)}, r"\by\b.*\b1\b.*\b1\.0.*both"),
        ({"y": Y + 1}, r"\by\b.*1, 2.*pos_label"),
        ({"y": Y * A}, r"\b0\b.*\bA\b.*y = 1.*equal_opportunity"),
        ({"y": Y | A, "notion": "equalized_odds"}, r"\b1\b.*\bA\b.*y = 0.*equalized_odds"),
        ({"y": np.column_stack([Y, Y])}, r"\by\b.*\b2 columns"),
        ({"pos_label": "yes"}, r"pos_label='yes'.*\by\b"),
        ({"sample_weight": spoil(np.ones(300), -1)}, r"sample_weight.*negative.*row 7\b"),
        ({"sample_weight": spoil(np.ones(300), np.nan)}, r"sample_weight.*missing.*row 7\b"),
        ({"sample_weight": np.zeros(300)}, "sample_weight.*zero"),
        ({"gamma": -0.1}, "gamma=-0.1"),
        ({"gamma": np.nan}, "gamma=nan"),
        ({"gamma": "0.1"}, "gamma='0.1'"),
        ({"hypothesis": "forest"}, "hypothesis='forest'"),
        ({"hypothesis": ff.Mixture()}, r"'x0'.*Mixture.*\[0, 1\]"),
        ({"loss": "log"}, r"linear.*\blog\b.*loss='squared'"),
        ({"loss": "zero_one"}, "0/1.*compare"),
        ({"loss": "hinge"}, "loss='hinge'"),
        ({"notion": "parity"}, "notion='parity'"),
        ({"gain": "net"}, "gain='net'"),
        ({"gain": "directed", "notion": "equalized_odds"}, "gain='directed'.*gain='absolute'"),
        ({"tol": 0}, "tol=0"),
        ({"solver": "GUROBI"}, "solver='GUROBI'"),
        ({"solver": "OSQP", "hypothesis": ff.Linear(max_norm=1)}, "solver='OSQP'.*max_norm"),
        ({"progress": "yes"}, "progress='yes'"),
    ],
)
def test_bad_input_is_named(given, message):
    with pytest.raises(ff.InputError, match=message):
        ff.solve_gamma_fair(**{"X": X, "A": A, "y": Y, "gamma": 0.1} | given)


@pytest.mark.parametrize(
    "make",
    [
        lambda: ff.Linear(use_group=True),
        lambda: ff.Linear(bounded="no"),
        lambda: ff.GroupProbabilities(SHARES, groups=2),
        lambda: ff.Logistic(max_norm=-1),
        lambda: ff.SquaredLoss(scale=0),
        lambda: ff.GroupProbabilities(A),
        lambda: ff.trace_frontier(X, A, Y, 1),
        lambda: ff.datasets.load_adult(group="age"),
    ],
)
def test_bad_options_are_refused(make):
    with pytest.raises(ff.InputError):
        make()


def test_tabular_refuses_continuous_columns():
    X, A, y, _ = ff.datasets.make_synthetic(11_000, 1)
    with pytest.raises(ff.InputError, match=r"11,000.*Tabular.*10,000"):
        ff.solve_gamma_fair(X, A, y, 0.1, hypothesis=ff.Tabular())


def test_prediction_matches_columns_by_name_and_checks_groups():
    table = pd.DataFrame(X, columns=list("abc"))
    model = ff.solve_gamma_fair(table, A, Y, 0, hypothesis=ff.Linear(use_group="intercept")).model
    assert model.feature_names == ("a", "b", "c", "group=0", "group=1")
    expected = np.column_stack([X, A == 0, A == 1]) @ model.coef + model.intercept
    shuffled = table[["c", "a", "b"]].assign(name="x")
    np.testing.assert_allclose(model.predict_score(shuffled, A), expected, atol=1e-7)
    with pytest.warns(UserWarning, match=r"'[abc]'.*range"):
        assert model.predict_score(100 * X, A).max() == 1
    for given, message in [
        ((table[["a", "c"]], A), r"\bX\b.*'b'"),
        ((X[:, :2], A), r"\bX\b.*\b2\b.*\b3\b"),
        ((table,), r"group.*\bA\b"),
        ((table, A + 1), r"\bA\b.*\b2\b.*0, 1"),
    ]:
        with pytest.raises(ff.InputError, match=message):
            model.predict_score(*given)


def test_the_levels_of_an_index_are_groups_as_columns_are():
    groups = pd.DataFrame({"sex": A, "old": np.arange(len(A)) % 2})
    by_index = scores(A=pd.MultiIndex.from_frame(groups))
    np.testing.assert_array_equal(by_index, scores(A=groups))
