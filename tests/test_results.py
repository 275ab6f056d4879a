"""Selection, summaries, notes, plots, and what happens when a solver goes wrong."""

import itertools
import math
import re
import subprocess
import sys
import threading
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import LinearRegression
from threadpoolctl import threadpool_info

import fairfront as ff
from fairfront.data import passes as threads
from fairfront.frontier.result import Validation
from fairfront.metrics.intervals import Estimate
from fairfront.models.least_squares import LeastSquaresOracle
from fairfront.solvers import backend as solvers
from tests import oracles
from tests.oracles import squared_loss

X, CODES, Y, BAYES = ff.datasets.make_synthetic(2000, 3)
A = np.array(["$x$ low", "high"])[CODES]


def notes(result):
    return {note.code: note for note in result.notes}


def line_with(result, figure):
    """The first paragraph of the full summary that shows this figure."""
    lines = re.sub(r"\n +", " ", result.describe(verbose=True)).splitlines()
    return next(line for line in lines if figure in line)


@pytest.fixture(scope="module")
def frontier():
    return ff.trace_frontier(X, A, Y)


@pytest.mark.parametrize("gain", ["directed", "absolute"])
@pytest.mark.parametrize("share", [0, 0.3, 0.6, 0.9, 1, 2])
def test_select_is_the_definition_applied_to_the_stored_points(frontier, gain, share):
    gamma = share * frontier.effective_unfairness
    scaling = ff.SquaredLoss().scaling(frontier.eta)
    fair = [
        point
        for point in frontier.points
        if not any(ff.disqualifies(q, point, gamma, scaling, gain=gain) for q in frontier.points)
    ]
    chosen, exact = (
        frontier.select(gamma, gain=gain),
        ff.solve_gamma_fair(X, A, Y, gamma, gain=gain),
    )
    assert chosen.loss == pytest.approx(min(point.loss for point in fair), abs=1e-8)
    assert exact.loss >= chosen.loss - chosen.certificate.loss_gap - 1e-8
    assert chosen.imbalance == pytest.approx(exact.imbalance, abs=frontier.baseline.imbalance / 20)


def test_a_limit_on_the_gap_or_the_loss_reports_its_gamma(frontier):
    by_gap, by_loss = frontier.select(max_gap=0.02), frontier.select(max_loss_increase=0.001)
    step = frontier.baseline.imbalance / 24
    assert 0.02 - step <= by_gap.imbalance <= 0.02
    after = frontier.points[[p.loss for p in frontier.points].index(by_loss.loss) + 1]
    assert by_loss.loss <= frontier.baseline.loss + 0.001 < after.loss
    for chosen in (by_gap, by_loss):
        assert frontier.select(chosen.gamma).loss == chosen.loss
        assert frontier.select(0.999 * chosen.gamma).loss > chosen.loss
    assert frontier.select(max_gap=0).gamma == 0


@pytest.mark.parametrize("given", [{}, {"gamma": 1, "max_gap": 1}, {"max_gap": -1}])
def test_select_needs_one_good_argument(frontier, given):
    with pytest.raises(ff.InputError):
        frontier.select(**given)


@pytest.mark.parametrize(
    "choice", [{"gamma": 0.01}, {"max_gap": 0.03}, {"max_loss_increase": 0.004}]
)
def test_a_choice_between_distant_points_says_so(frontier, choice):
    coarse = ff.trace_frontier(X, A, Y, 2).select(**choice, gain="absolute")
    assert "coarse_frontier" in notes(coarse)
    assert "coarse_frontier" not in notes(frontier.select(**choice, gain="absolute"))


def test_numbered_groups_are_not_read_as_counts():
    result = ff.solve_gamma_fair(X, CODES == 1, Y, 0)
    assert re.search(
        "group False.*group True", line_with(result, f"{result.baseline.imbalance:.4f}")
    )
    assert "group False" in line_with(result, f"{result.eta:.4g}")


def test_a_scaling_may_overflow():
    result = ff.solve_gamma_fair(X, A, Y, 100, scaling=lambda gamma, cost: math.expm1(gamma * cost))
    assert 0 < result.frontier.effective_unfairness < math.inf


def test_the_gamma_table_holds_each_selection(frontier):
    table = frontier.gamma_table([0.003, 0.02])
    assert list(table["gain"]) == ["directed"] * 2 + ["absolute"] * 2
    for row in table.itertuples():
        assert row.loss == frontier.select(row.gamma, gain=row.gain).loss


def test_the_summary_and_the_group_table_hold_the_real_figures():
    result = ff.solve_gamma_fair(X, A, Y, 0.005, gain="absolute")
    scores = result.model.predict_score(X)
    assert re.search(r"\$x\$ low.*high", line_with(result, f"{result.baseline.imbalance:.4f}"))
    extra = result.loss / result.baseline.loss - 1
    assert f" {extra:.2%}" in line_with(result, f" {result.imbalance:.4f}")
    assert re.search(r"\$x\$ low.*positives", line_with(result, f"{result.eta:.4g}"))
    for group, row in result.by_group.iterrows():
        assert row["rows"] == ((group == A) & (Y == 1)).sum()
        assert row["mean_score_after"] == pytest.approx(scores[(group == A) & (Y == 1)].mean())
    assert result.to_frame().query("chosen")["loss"].item() == result.loss


@pytest.mark.parametrize(
    ("code", "triggering"),
    [
        ("baseline_chosen", (X, A, Y, 1)),
        ("flat_scores", (X[:, :1], A, Y, 0)),
        ("small_cells", (X[:200], A[:200], Y[:200], 0)),
    ],
)
def test_a_note_appears_only_when_it_applies(code, triggering):
    assert code in notes(ff.solve_gamma_fair(*triggering))
    assert not {code, "no_fairer_model"} & {*notes(ff.solve_gamma_fair(X, A, Y, 0.005))}


@pytest.mark.parametrize(("rows", "warns"), [(500, False), (20_000, True)])
def test_the_cost_of_the_bounds_is_reported(rows, warns):
    x, groups, y, _ = ff.datasets.make_synthetic(rows, 3)
    result = ff.solve_gamma_fair(x, groups, y, 1)
    clipped = squared_loss(LinearRegression().fit(x, y).predict(x).clip(0, 1), y)
    note = notes(result)["cost_of_bounds"]
    share = (result.loss - clipped) / (y.var() - clipped)
    assert note.fields["share"] == pytest.approx(share, abs=1e-4)
    assert note.level == ("warning" if warns else "information")


def test_the_plot_shows_the_points_and_the_boundary():
    result = ff.solve_gamma_fair(X, A, Y, 0.005, gain="absolute")
    figure = Figure()
    lines = {line.get_label(): line.get_xydata() for line in result.plot(figure.subplots()).lines}
    figure.draw_without_rendering()
    np.testing.assert_array_equal(lines["solved models"], result.to_frame()[["imbalance", "loss"]])
    gap, loss = lines["a model past this line would disqualify it"][1:-1].T
    allowed = np.sqrt(2 * 0.005 * (loss - result.loss) / result.eta)
    np.testing.assert_allclose(result.imbalance - gap, allowed, atol=1e-7)


def test_progress_shows_only_when_asked_or_at_a_terminal(capfd):
    ff.trace_frontier(X, A, Y, 3)
    assert capfd.readouterr() == ("", "")
    ff.trace_frontier(X, A, Y, 3, progress=True)
    assert "points" in capfd.readouterr().err


def stop_early(monkeypatch, when):
    """Make the solver stop after two iterations and report its answer as optimal."""
    run = solvers.run

    def hasty(problem, name, options):
        if not when(problem, name):
            return run(problem, name, options)
        run(problem, "CLARABEL", {"max_iter": 2})
        return "optimal"

    monkeypatch.setattr(solvers, "run", hasty)
    monkeypatch.setattr("fairfront.solvers.active_set.ActiveSet.solve", lambda *_: None)


@pytest.mark.parametrize("hypothesis", ["linear", "logistic"])
def test_an_inaccurate_answer_is_solved_again_and_noted(monkeypatch, hypothesis):
    expected = ff.solve_gamma_fair(X, A, Y, 0, hypothesis=hypothesis)
    stop_early(monkeypatch, lambda problem, name: name == "OSQP")
    result = ff.solve_gamma_fair(X, A, Y, 0, hypothesis=hypothesis, solver="OSQP")
    assert result.loss == pytest.approx(expected.loss, abs=1e-10)
    assert re.search("OSQP.*inaccurate", notes(result)["solved_again"].fields["first"])


@pytest.mark.parametrize("hypothesis", ["linear", "logistic"])
def test_an_inaccurate_answer_is_never_returned(monkeypatch, hypothesis):
    stop_early(monkeypatch, lambda problem, name: True)
    with pytest.raises(ff.SolverError, match="inaccurate"):
        ff.solve_gamma_fair(X, A, Y, 0, hypothesis=hypothesis)


def test_a_sweep_reports_a_point_that_failed(monkeypatch, frontier):
    half = frontier.baseline.imbalance / 2
    stop_early(
        monkeypatch,
        lambda problem, _: any(abs(p.value - half) < 1e-9 for p in problem.parameters()),
    )
    (note,) = [note for note in ff.trace_frontier(X, A, Y).notes if note.code == "failed_point"]
    assert f"{half:.4g}" in note.fields["target"]


def test_a_failed_point_is_named_in_the_outcomes_units(monkeypatch):
    solve, failed = LeastSquaresOracle.solve, []

    def failing(oracle, target):
        if not failed and (target.bound or 0) > 0:
            failed.append(target.bound * amounts.std())
            raise ff.SolverError("It failed.")
        return solve(oracle, target)

    monkeypatch.setattr(LeastSquaresOracle, "solve", failing)
    amounts, options = 1000 * BAYES, {"outcome": "continuous", "notion": "demographic_parity"}
    note = notes(ff.trace_frontier(X, A, amounts, 9, **options))["failed_point"]
    assert f"{failed[0]:.4g}" in note.fields["target"]


def test_a_blas_without_threads_does_not_hold_back_the_others(monkeypatch):
    pools = Mock(info=lambda: [{"num_threads": 3}, {"num_threads": 1}])
    monkeypatch.setattr(threads, "_blas", lambda: pools)
    together = threading.Barrier(3, timeout=10)
    with threads.threads_over_parts():
        assert sorted(threads.each(lambda _: together.wait(), range(3), 3)) == [0, 1, 2]


def test_thread_limits_are_put_back():
    before = threadpool_info()
    ff.solve_gamma_fair(X, A, Y, 0.1)
    assert threadpool_info()[: len(before)] == before


def test_the_synthetic_bayes_predictor_is_calibrated():
    _, _, y, bayes = ff.datasets.make_synthetic(200_000)
    tenth = (10 * bayes).astype(int)
    np.testing.assert_allclose(np.bincount(tenth, y - bayes) / np.bincount(tenth), 0, atol=0.012)


def test_the_solver_needs_no_optional_package():
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['dask', 'distributed', 'ecos', 'polars']));"
        "import fairfront as ff; [getattr(ff, name) for name in ff.__all__];"
        "print(ff.solve_gamma_fair(*ff.datasets.make_synthetic(200)[:3], 0).certificate.scope)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert (done.stdout, done.stderr) == ("global\n", "")


def test_coefficients_cannot_be_changed_under_their_certificate():
    X, A, y, _ = ff.datasets.make_synthetic(300, 2)
    with pytest.raises(ValueError, match="read-only"):
        ff.solve_gamma_fair(X, A, y, 0.01).model.coef[0] += 1


def test_a_mixture_prices_only_the_imbalance():
    _, A, y, bayes = ff.datasets.make_synthetic(300, 2)
    scores = np.column_stack([bayes, np.full(300, y.mean())])
    result = ff.solve_gamma_fair(scores, A, y, 0.01, hypothesis=ff.Mixture())
    assert list(result.shadow_prices) == ["imbalance"]


@pytest.mark.parametrize("gain", ["directed", "absolute"])
@pytest.mark.parametrize("bounded", [True, False])
def test_a_limit_is_met_exactly_and_implies_its_gamma(gain, bounded):
    options = {"gain": gain, "hypothesis": ff.Linear(bounded=bounded)}
    result = ff.solve_gamma_fair(X, A, Y, max_gap=0.02, **options)
    assert 0.02 - 1e-6 < result.imbalance <= 0.02
    assert result.certificate.max_violation <= 1e-4
    increase = result.loss - result.baseline.loss
    again = ff.solve_gamma_fair(X, A, Y, max_loss_increase=increase, **options)
    assert again.loss - again.baseline.loss <= increase
    assert again.imbalance == pytest.approx(0.02, abs=2e-4)
    laxer, stricter = (
        ff.solve_gamma_fair(X, A, Y, share * result.gamma, **options) for share in (1.03, 0.97)
    )
    assert stricter.imbalance < 0.02 < laxer.imbalance
    slack = ff.solve_gamma_fair(X, A, Y, max_gap=1, **options)
    assert slack.model is slack.baseline.model
    assert slack.certificate.max_violation <= 1e-4


def test_a_limit_gives_the_row_by_row_optimum():
    result, C = ff.solve_gamma_fair(X, A, Y, max_gap=0.02), oracles.contrasts(A, Y)[0]
    signed = C * np.sign(C @ result.baseline.model.predict_score(X))
    assert result.loss == pytest.approx(oracles.row_by_row(X, Y, signed, 0.02), abs=1e-6)


def test_a_gamma_that_changes_nothing_opens_the_summary_with_one_that_does():
    result = ff.solve_gamma_fair(X, A, Y, 1)
    named = float(re.search(r"0 to ([\d.]+)", str(result).splitlines()[0])[1])
    assert ff.solve_gamma_fair(X, A, Y, named).imbalance < result.imbalance


@pytest.mark.parametrize("asked", [{"gamma": 1}, {"max_gap": 0.02}])
def test_a_summary_of_many_groups_fits_one_screen_and_shows_the_widest_gap(asked):
    row = np.arange(len(Y))
    # The group that is scored lowest is the last and the smallest but for a tiny one.
    race = np.where(np.quantile(BAYES, 0.2) > BAYES, "worst", (row % 5).astype(str))
    race[np.flatnonzero(Y)[:5]] = "tiny"
    result = ff.solve_gamma_fair(X, ff.Attributes({"sex": A, "race": race}), Y, **asked)
    brief, full = str(result).splitlines(), result.describe(verbose=True).splitlines()
    assert len(brief) <= 24
    assert max(map(len, brief)) <= 100
    for (_, group), cell in result.by_group.iterrows():
        figures = rf"= {re.escape(group)} .*{cell['mean_score_after']:.4f}$"
        assert any(re.search(figures, line) for line in full)
        if group in ("worst", "tiny"):
            assert any(re.search(figures, line) for line in brief) == (group == "worst")


@pytest.mark.parametrize(
    ("max_gap", "gap", "narrowed", "code"),
    [
        (0.02, 0.025, True, "holds"),
        (0.02, 0.04, True, "wider"),
        (0.02, -0.04, True, "wider"),
        (0.02, 0.02, False, "not_shown"),
        (1, 0.02, False, "holds"),
        (1, 0.9, False, "wider"),
    ],
)
def test_a_verdict_says_if_it_holds_on_validation_rows(frontier, max_gap, gap, narrowed, code):
    result = frontier.select(max_gap=max_gap)
    tested = replace(result, tested=Validation(-0.1, Estimate.normal(gap, 0.005), narrowed))
    added = {"validation": code, "validation_gap_before": 0.1, "validation_gap_after": abs(gap)}
    assert "validation" not in result.verdict.figures
    assert tested.verdict.figures == result.verdict.figures | added
    assert tested.verdict.code == result.verdict.code
    assert tested.verdict.sentences[-1] in " ".join(str(tested).split())
    assert tested.verdict.sentences[-1] not in " ".join(str(result).split())


def test_a_time_limit_reports_gaps_in_the_outcomes_units(monkeypatch):
    amounts, options = 1000 * BAYES, {"outcome": "continuous", "notion": "demographic_parity"}
    clock = itertools.count()
    fake = SimpleNamespace(monotonic=lambda: next(clock), perf_counter=lambda: 0.0)
    monkeypatch.setattr("fairfront.solvers.backend.time", fake)
    gap = ff.trace_frontier(X, A, amounts, 5, time_limit=1e9, **options).baseline.imbalance
    with pytest.raises(ff.SolverError, match=f"{gap:.4f}"):
        ff.trace_frontier(X, A, amounts, 5, time_limit=next(clock) - 2, **options)


def test_a_model_of_ones_own_is_judged_against_the_class():
    frontier = ff.trace_frontier(X, A, Y)
    own = ff.evaluate(frontier.baseline.model.predict_score(X), A, Y)
    assert frontier.effective_unfairness_of(own) == pytest.approx(
        frontier.effective_unfairness, rel=1e-3
    )
    chosen = ff.solve_gamma_fair(X, A, Y, 0.01, gain="absolute")
    point = ff.Point(chosen.loss, chosen.imbalance)
    assert frontier.effective_unfairness_of(point, gain="absolute") == pytest.approx(0.01, rel=0.02)
    assert frontier.effective_unfairness_of(ff.Point(own.loss + 0.01, own.imbalance)) == np.inf
    assert frontier.effective_unfairness_of(ff.Point(1, 0)) == 0
    with pytest.raises(ff.InputError, match="notion"):
        frontier.effective_unfairness_of(ff.evaluate(Y, A, Y, notion="demographic_parity"))


@pytest.mark.parametrize("hypothesis", ["linear", "logistic"])
@pytest.mark.parametrize("job", [ff.solve_gamma_fair, ff.trace_frontier, ff.cross_validate])
def test_the_time_limit_ends_the_job_wherever_it_falls(job, hypothesis, monkeypatch, caplog):
    asked = {ff.solve_gamma_fair: 0.01, ff.trace_frontier: 5, ff.cross_validate: [0.01]}[job]
    clock = itertools.count()
    fake = SimpleNamespace(monotonic=lambda: next(clock), perf_counter=lambda: 0.0)
    monkeypatch.setattr("fairfront.solvers.backend.time", fake)
    with caplog.at_level("INFO", "fairfront"):
        job(X, A, Y, asked, hypothesis=hypothesis, time_limit=1e9)
    assert len(caplog.records) >= 3  # the baseline, balance and the end, at least
    for limit in np.linspace(0, next(clock) - 2, 4):
        with pytest.raises(ff.SolverError, match=r"time_limit.*(point|not yet)"):
            job(X, A, Y, asked, hypothesis=hypothesis, time_limit=limit)


def test_every_summary_prints_under_windows_1252():
    solution = ff.solve_gamma_fair(X, A, Y, 1)
    scores, folds = solution.model.predict_score(X), ff.cross_validate(X, A, Y, [0, np.inf])
    for result in (
        solution,
        solution.frontier,
        folds,
        folds.decisions[0],
        ff.evaluate(scores, A, Y, threshold=0.5),
        ff.compare({"old": scores, "flat": 0.5 + 0 * scores, "weak": scores**2}, A, Y, 0.01),
        ff.audit(scores, X, A, Y, 0.01),
        ff.solve_policy(X, A, Y, min_ratio=0.8, approval_rate=0.4, hypothesis="linear"),
    ):
        assert str(result).encode("cp1252")
    assert "γυνή" in str(ff.evaluate(scores, np.where(A[0] == A, "γυνή", "ἀνήρ"), Y))


def test_a_fall_that_does_not_show_is_no_improvement(frontier):
    tested = Validation(0.05841, Estimate.normal(0.05840, 0.005), narrowed=True)
    result = replace(frontier.select(max_gap=0.02), tested=tested)
    assert result.verdict.figures["validation"] == "not_shown"
