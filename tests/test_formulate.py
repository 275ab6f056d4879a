"""The convex classes as cvxpy parts, against the solver and against row-by-row programs."""

import contextlib

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from scipy.special import expit, logit

import fairfront as ff
from tests import oracles

Z, A, y, _ = ff.datasets.make_synthetic(300, 3, seed=4)
TABLE = pd.DataFrame(
    {"debt": Z[:, 0], "cents": 1e9 * Z[:, 1], "band": pd.qcut(Z[:, 2], 3, labels=list("abc"))}
)
DENSE = np.column_stack([Z[:, :2], pd.get_dummies(TABLE["band"], dtype=float)])
WEIGHT = np.random.default_rng(0).uniform(0, 2, len(y))
C = oracles.contrasts(A, y)[0]


def limits(m):
    return [cp.abs(m.coef_of("cents")) <= 5e-11, m.mean_score() <= 0.4, m.coef[2:] >= 0]


@pytest.mark.parametrize("in_class", [True, False])
@pytest.mark.parametrize("notion", ["equal_opportunity", "equalized_odds"])
def test_the_same_constraints_give_the_same_model_and_prices(notion, in_class):
    options = {"notion": notion, "sample_weight": WEIGHT, "loss": ff.SquaredLoss(scale=3)}
    limited = ff.Linear(constraints=limits)
    result = ff.solve_gamma_fair(TABLE, A, y, 0.01, hypothesis=limited, gain="absolute", **options)
    assert 1e-3 < result.imbalance < result.baseline.imbalance
    p = ff.formulate(TABLE, A, y, hypothesis=limited if in_class else "linear", **options)
    own = [cp.max(cp.abs(p.gaps)) <= result.imbalance, *([] if in_class else limits(p))]
    problem = cp.Problem(cp.Minimize(p.loss), own)
    model = p.solve(problem)
    units = np.array([1, 1e9, 1, 1, 1])
    assert model.coef * units == pytest.approx(result.model.coef * units, abs=1e-6)
    assert model.intercept == pytest.approx(result.model.intercept, abs=1e-6)
    assert p.coef.value * units == pytest.approx(model.coef * units, abs=1e-9)
    assert (problem.status, problem.value) == ("optimal", pytest.approx(result.loss, abs=1e-9))
    for constraint, price in zip(own, result.shadow_prices.values(), strict=False):
        assert constraint.dual_value == pytest.approx(price, rel=1e-4, abs=1e-8)


def test_the_parts_take_the_values_of_the_models_scores():
    three = np.array(list("xyz"))[A + (Z[:, 0] > 1)]
    p = ff.formulate(TABLE, three, y, notion="equalized_odds", sample_weight=WEIGHT)
    scores = p.solve(cp.Problem(cp.Minimize(p.loss))).predict_score(TABLE)
    assert p.loss.value == pytest.approx(oracles.squared_loss(scores, y, WEIGHT), abs=1e-9)
    assert p.mean_score(y).value == pytest.approx(np.average(scores, weights=y * WEIGHT))

    def mean(group, among):
        return np.average(scores, weights=WEIGHT * (three == group) * (y == (among == "positives")))

    wanted = [mean(high, among) - mean(low, among) for high, low, among in p.gap_names]
    assert len(set(p.gap_names)) == 6
    assert min(wanted) > 0
    assert p.gaps.value == pytest.approx(wanted, abs=1e-9)


@pytest.mark.parametrize("outcome", ["binary", "continuous"])
def test_a_correction_s_mean_score_holds_for_columns_that_are_shifted_and_scaled(outcome):
    year, usual = 2010 + (3 * Z[:, 1]).round(), np.where(Z[:, 2] < 1.2, 5.0, 0.0)
    table = pd.DataFrame({"s": expit(Z[:, 0] / 4), "year": year, "usual": usual})
    labels = y if outcome == "binary" else 40 + 7 * y + Z[:, 1]
    options = {"outcome": outcome, "notion": "demographic_parity", "sample_weight": WEIGHT}
    p = ff.formulate(table, A, labels, hypothesis=ff.Around("s"), **options)
    scores = p.solve(cp.Problem(cp.Minimize(p.loss))).predict_score(table)
    assert p.mean_score().value == pytest.approx(np.average(scores, weights=WEIGHT))
    assert p.mean_score(y).value == pytest.approx(np.average(scores, weights=y * WEIGHT))


def staffing(loss, gaps, mean_score, integer):
    """Reviewers, ten at most, must cover each band's expected cases."""
    staff = cp.Variable(3, integer=integer)
    cases = cp.hstack([band.sum() * mean_score(band) for band in DENSE[:, 2:].T])
    objective = -cp.sum(cases @ np.array([1, 2, 3])) if integer else 1000 * loss
    constraints = [cases <= 11 * staff, cp.sum(staff) <= 10, gaps <= 0.01, gaps >= -0.01]
    return cp.Problem(cp.Minimize(objective + cp.sum(staff)), constraints), staff


@pytest.mark.parametrize("integer", [False, True])
def test_a_larger_problem_matches_the_row_by_row_one(integer):
    p = ff.formulate(TABLE, A, y)
    problem, staff = staffing(p.loss, p.gaps, p.mean_score, integer)
    problem = cp.Problem(problem.objective, [*problem.constraints, cp.abs(p.gaps) <= 1])
    model = p.solve(problem)  # cvxpy warns of abs on its way to HiGHS, which must not show
    scores = DENSE @ cp.Variable(5) + cp.Variable()
    plain, wanted = staffing(
        cp.sum_squares(scores - y) / len(y), C @ scores, lambda w: w / w.sum() @ scores, integer
    )
    plain = cp.Problem(plain.objective, [*plain.constraints, scores >= 0, scores <= 1])
    assert problem.value == pytest.approx(plain.solve("HIGHS" if integer else "CLARABEL"), rel=1e-7)
    assert staff.value == pytest.approx(wanted.value, abs=1e-3)
    raw = DENSE @ (model.coef * [1, 1e9, 1, 1, 1]) + model.intercept
    assert np.abs(raw - 0.5).max() <= 0.5 + 1e-6


def test_the_loss_can_be_a_constraint_and_a_parameter_can_be_swept():
    p, budget = ff.formulate(TABLE, A, y), cp.Parameter()
    problem = cp.Problem(cp.Minimize(p.gaps[0]), [p.loss <= budget, *p.constraints])
    signed = C * np.sign(C @ p.solve(cp.Problem(cp.Minimize(p.loss))).predict_score(TABLE))
    for gap in (0.02, -0.03):
        budget.value = oracles.row_by_row(DENSE, y, signed, gap)
        assert signed @ p.solve(problem).predict_score(TABLE) == pytest.approx(gap, abs=1e-6)


def test_what_is_appended_for_one_problem_is_not_imposed_on_the_next():
    p = ff.formulate(TABLE, A, y)
    constraints = p.constraints
    constraints += [p.mean_score() <= 0.1]
    p.solve(cp.Problem(cp.Minimize(p.loss), constraints))
    assert p.mean_score().value == pytest.approx(0.1)
    p.solve(cp.Problem(cp.Minimize(p.loss)))
    assert p.loss.value == pytest.approx(oracles.row_by_row(DENSE, y, C, None), abs=1e-8)


def test_an_objective_that_tells_collinear_coefficients_apart_is_respected():
    p = ff.formulate(TABLE, A, y)
    model = p.solve(cp.Problem(cp.Minimize(p.loss + cp.square(p.coef_of("band=a") - 2))))
    assert model.coef[2] == pytest.approx(2, abs=1e-5)


def conflict(error):
    """The labels of the constraints that an error names."""
    labels = ["debt >= 0", "scores in [0, 1]", *(f"problem.constraints[{k}]" for k in range(3))]
    return {label for label in labels if label in str(error)}


def test_conflicts_are_named():
    p = ff.formulate(TABLE, A, y, hypothesis=ff.Linear(coef_bounds={"debt": (0, None)}))
    for constraint, named in [
        (p.coef[0] <= -0.01, {"debt >= 0", "problem.constraints[1]"}),
        (p.coef[0] >= 0.5, {"problem.constraints[1]", "scores in [0, 1]"}),
    ]:
        with pytest.raises(ff.InfeasibleError) as caught:
            p.solve(cp.Problem(cp.Minimize(p.loss), [p.mean_score() <= 0.9, constraint]))
        assert conflict(caught.value) == named


def test_a_tiny_objective_gives_the_same_model_and_scaled_prices():
    found = []
    for scale in (1, 1e-8):
        p = ff.formulate(TABLE, A, y, loss=ff.SquaredLoss(scale=scale))
        gap = p.gaps[0] <= 0.01
        problem = cp.Problem(cp.Minimize(p.loss), [gap])
        scores = p.solve(problem).predict_score(TABLE)
        found.append([*scores, gap.dual_value / scale, problem.value / scale])
    assert found[1] == pytest.approx(found[0], abs=1e-6)


def test_bad_problems_are_refused():
    p, whole = ff.formulate(TABLE, A, y), cp.Variable(integer=True)
    with pytest.raises(ff.InputError, match=r"formulate.*linear"):
        ff.formulate(TABLE, A, y, hypothesis="logistic")
    for problem, message in [
        (p.loss, r"cp\.Problem"),
        (cp.Problem(cp.Maximize(p.loss)), "convex"),
        (cp.Problem(cp.Minimize(p.loss + cp.Variable())), "unbounded"),
        (cp.Problem(cp.Minimize(p.loss), [p.gaps <= cp.Parameter()]), "Parameter"),
    ]:
        with pytest.raises(ff.InputError, match=message):
            p.solve(problem)
    with pytest.raises(ff.InputError, match="solver='nosuch'"):
        p.solve(cp.Problem(cp.Minimize(p.loss)), solver="nosuch")
    with pytest.raises(ff.InputError, match=r"OSQP.*cone"):
        p.solve(cp.Problem(cp.Minimize(p.loss), [cp.norm(p.coef) <= 1]), solver="OSQP")
    with pytest.raises(ff.InputError, match=r"HIGHS.*integer"):
        p.solve(cp.Problem(cp.Minimize(p.loss), [p.coef[0] == whole]), solver="HIGHS")


@pytest.mark.parametrize("price", [1e-6, 1, 1e6, 1e12])
def test_the_units_of_an_objective_do_not_matter(price):
    X, groups, labels, _ = ff.datasets.make_synthetic(400, 12)
    p, deals = ff.formulate(X, groups, labels), cp.Variable(nonneg=True)
    volume = p.mean_score() <= 0.4
    problem = cp.Problem(cp.Maximize(price * deals), [deals <= 2e4 * p.mean_score(labels), volume])
    p.solve(problem)
    rows = np.column_stack([np.ones(400), X])
    plain = optimize.linprog(
        -2e4 * rows[labels == 1].mean(axis=0),
        np.vstack([rows.mean(axis=0), rows, -rows]),
        np.r_[0.4, np.ones(400), np.zeros(400)],
        bounds=(None, None),
    )
    assert problem.value / price == pytest.approx(-plain.fun, rel=1e-6)
    assert np.shape(volume.dual_value) == ()
    assert volume.dual_value / price == pytest.approx(-plain.ineqlin.marginals[0], rel=1e-4)


def test_integer_programs_without_an_answer_are_told_apart():
    p, staff = ff.formulate(Z, A, y), cp.Variable(integer=True)
    spare = p.mean_score() <= 0.9
    with pytest.raises(ff.InputError, match="unbounded"):
        p.solve(cp.Problem(cp.Maximize(staff), [spare, staff >= p.mean_score()]))
    with pytest.raises(ff.InfeasibleError) as caught:
        p.solve(cp.Problem(cp.Maximize(staff), [spare, staff >= 0.2, staff <= 0.8]))
    assert conflict(caught.value) == {"problem.constraints[1]", "problem.constraints[2]"}


@pytest.mark.parametrize("loss_per_default", [0.3, 5])
def test_signed_weights_give_a_profit_whatever_the_sign_of_their_sum(loss_per_default):
    p, payoff = ff.formulate(Z, A, y), np.where(y, 1, -loss_per_default)
    assert (payoff.sum() > 0) == (loss_per_default < 1)
    problem = cp.Problem(cp.Maximize(payoff.sum() * p.mean_score(payoff)))
    scores = p.solve(problem).predict_score(Z)
    rows = np.column_stack([np.ones(300), Z])
    limits = np.vstack([rows, -rows]), np.r_[np.ones(300), np.zeros(300)]
    best = -optimize.linprog(-payoff @ rows, *limits, bounds=(None, None)).fun
    assert [problem.value, payoff @ scores] == pytest.approx([best, best], abs=1e-5)


OLD = expit(0.6 * Z[:, 0] + 0.3 * Z[:, 1] - 0.2)


def test_staffing_around_a_score_matches_the_row_by_row_problem():
    p = ff.formulate(np.column_stack([OLD, Z[:, 2]]), A, y, hypothesis=ff.Around(0))
    problem, staff = staffing(p.loss, p.gaps, p.mean_score, integer=False)
    model = p.solve(problem)
    shift = np.column_stack([logit(OLD), Z[:, 2]]) @ cp.Variable(2) + cp.Variable()
    scores = OLD + cp.multiply(OLD * (1 - OLD), shift)
    plain, wanted = staffing(
        cp.sum_squares(scores - y) / len(y), C @ scores, lambda w: w / w.sum() @ scores, False
    )
    plain = cp.Problem(plain.objective, [*plain.constraints, scores >= 0, scores <= 1])
    assert problem.value == pytest.approx(plain.solve("CLARABEL"), rel=1e-7)
    assert staff.value == pytest.approx(wanted.value, abs=1e-3)
    new = model.predict_score(np.column_stack([OLD, Z[:, 2]]))
    assert new == pytest.approx(scores.value, abs=1e-4)


@pytest.mark.parametrize(
    ("hypothesis", "X"),
    [
        (ff.Around(0, max_norm=2.0), np.column_stack([OLD, Z])),
        (ff.Boosted(), Z),
        (ff.Boosted(monotone={1: 1}), Z),
        (ff.Mixture(), np.column_stack([OLD, expit(-Z[:, 1]), np.full(len(y), 0.5)])),
    ],
)
def test_every_convex_class_gives_the_solvers_point(hypothesis, X):
    result = ff.solve_gamma_fair(X, A, y, max_gap=0.03, hypothesis=hypothesis)
    assert result.imbalance == pytest.approx(0.03, abs=1e-6)
    p = ff.formulate(X, A, y, hypothesis=hypothesis)
    model = p.solve(cp.Problem(cp.Minimize(p.loss), [p.gaps <= result.imbalance]))
    assert p.loss.value == pytest.approx(result.loss, abs=1e-8)
    assert model.predict_score(X) == pytest.approx(result.model.predict_score(X), abs=1e-4)
    means = [p.mean_score(y * (group == A)).value for group in (0, 1)]
    assert means == pytest.approx(result.by_group.mean_score_after.tolist(), abs=1e-5)


def test_a_failed_problem_keeps_no_earlier_answer():
    p, least = ff.formulate(Z, A, y), cp.Parameter(value=0.3)
    problem = cp.Problem(cp.Maximize(-p.loss), [p.mean_score() >= least])
    p.solve(problem)
    with pytest.raises(ff.SolverError, match="time_limit"):
        p.solve(problem, time_limit=0)
    assert (problem.status, problem.value, p.coef.value) == (None, None, None)
    least.value = 1.2
    with pytest.raises(ff.InfeasibleError):
        p.solve(problem)
    assert (problem.status, problem.value, p.coef.value) == (cp.INFEASIBLE, -np.inf, None)
    unbounded = cp.Problem(cp.Minimize(p.loss + cp.Variable()))
    with pytest.raises(ff.InputError):
        p.solve(unbounded)
    assert unbounded.status == cp.UNBOUNDED


def test_solver_options_reach_the_solver():
    p = ff.formulate(Z, A, y, solver="OSQP", solver_options={"max_iter": 1})
    problem = cp.Problem(cp.Minimize(p.loss), [p.gaps <= 0.01])
    with pytest.raises(ff.SolverError):
        p.solve(problem)
    p.solve(problem, solver="CLARABEL", solver_options={})
    assert p.gaps.value == pytest.approx(0.01)
    p, staff = ff.formulate(Z, A, y), cp.Variable(integer=True)
    whole = cp.Problem(cp.Minimize(staff), [p.mean_score() >= 0.45, staff >= 10 * p.mean_score()])
    p.solve(whole, solver_options={"mip_rel_gap": 0.0})
    assert staff.value == pytest.approx(5)


def test_wild_numbers_give_an_answer_or_our_own_error():
    rng, p, v = np.random.default_rng(32), ff.formulate(Z, A, y), cp.Variable(4, nonneg=True)
    M = rng.normal(size=(5, 4)) * 10.0 ** rng.integers(-8, 13, (5, 4))
    b, c = 10.0 ** rng.integers(-6, 13, 5), rng.normal(size=4) * 10.0 ** rng.integers(-6, 13, 4)
    problem = cp.Problem(cp.Maximize(c @ v + p.coef[0]), [M @ v <= b])
    with contextlib.suppress(ff.FairfrontError):
        p.solve(problem)
    assert (problem.status == cp.OPTIMAL) == (v.value is not None)
