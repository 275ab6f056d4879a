"""The exhaustive judge passes right answers and catches planted wrong ones."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import fairfront as ff
from benchmarks import accuracy, page, problems
from benchmarks.__main__ import main
from benchmarks.judge import Answers, ask, examine, judge

GAMMA = 0.002
KEY = ("absolute", GAMMA)


@pytest.fixture(scope="module")
def problem():
    return problems.build("linear/opposite/1")


@pytest.fixture(scope="module")
def answers(problem):
    return ask(problem, [GAMMA])


def broken(problem, answers):
    return {finding.check for finding in examine(problem, answers).findings if finding.promised}


def test_right_answers_pass_at_a_resolution_finer_than_the_target(problem, answers):
    verdict = examine(problem, answers)
    assert not verdict.findings
    assert np.median(np.abs(verdict.errors)) < 1e-8


def test_a_frontier_slightly_too_high_is_caught(problem):
    # Members of the class, truly reported, but denied the best first coefficient.
    rows = (problem.X, problem.A, problem.y)
    best = ff.trace_frontier(*rows, 2).baseline.model.coef[0]
    narrow = ff.Linear(coef_bounds={0: (best + 0.005, None)})
    frontier = ff.trace_frontier(*rows, 4, hypothesis=narrow)
    assert broken(problem, Answers(frontier)) == {"frontier", "frontier past zero"}


def test_a_misreported_loss_is_caught(problem, answers):
    first, *rest = answers.frontier.points
    frontier = replace(answers.frontier, points=(replace(first, loss=first.loss - 1e-6), *rest))
    assert broken(problem, Answers(frontier)) == {"misreported"}


def test_a_floor_slightly_too_high_is_caught(problem, answers):
    right = answers.solved[KEY]
    curve = right.frontier.curve
    raised = tuple(line._replace(loss=line.loss + 1e-5) for line in curve.supports)
    proof = replace(right.frontier, curve=replace(curve, supports=raised))
    wrong = replace(right, frontier=proof)
    assert broken(problem, Answers(answers.frontier, {KEY: wrong})) == {"floor"}


def test_a_grid_that_resolves_little_is_called_inconclusive(problem, answers):
    verdict = examine(problem, answers)
    assert "inconclusive" not in accuracy.report([verdict]).markdown
    assert "inconclusive" in accuracy.report([replace(verdict, errors=verdict.errors - 1)]).markdown


def test_a_steep_stretch_before_a_plateau_is_crossed():
    hard = problems.build("logistic-squared/separable/2")
    result = ff.solve_gamma_fair(hard.X, hard.A, hard.y, 0.02, **hard.options)
    assert result.certificate.max_violation <= 1e-4


def test_an_unfair_choice_is_caught(problem, answers):
    right = answers.solved[KEY]
    most_accurate = right.frontier.select(np.inf)
    unfair = replace(most_accurate, gamma=right.gamma, certificate=right.certificate)
    found = broken(problem, Answers(answers.frontier, {KEY: unfair}))
    assert found == {"max_violation", "global_violation"}


def test_a_needlessly_fair_choice_is_caught(problem, answers):
    planted = Answers(answers.frontier, {("absolute", 1.0): answers.solved[KEY]})
    assert broken(problem, planted) == {"loss_gap"}


def test_a_solver_error_fails_the_run(monkeypatch):
    def fail(*args, **options):
        raise ff.SolverError("planted")

    monkeypatch.setattr(ff, "solve_gamma_fair", fail)
    assert accuracy.main(["tabular/plain/0", "--gamma", "0.1"]) == 1


def test_the_search_loads_no_solver():
    code = "import sys, benchmarks.exhaustive; assert not {'fairfront', 'cvxpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=page.ROOT, check=True)


def test_a_file_of_ones_own(problem, tmp_path, capsys):
    path = tmp_path / "own.csv"
    pd.DataFrame(problem.X).assign(g=problem.A, y=problem.y).to_csv(path, index=False)
    flags = ["--label", "y", "--group", "g", "--gamma", "0.01", "--plot", str(tmp_path / "a.png")]
    assert main(["exhaustive", str(path), *flags]) == 0
    printed = capsys.readouterr().out
    assert "Promises broken: **0**" in printed
    _, ours, grid, _ = map(float, printed.splitlines()[1].split())
    best = ff.trace_frontier(problem.X, problem.A, problem.y, 2).baseline.loss
    assert [ours, grid] == pytest.approx([best, best], abs=1e-6)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(SystemExit):
        accuracy.main([str(path), "--label", "y", "--group", "g", "--hypothesis", "tabular"])
    assert "A grid can search 6 cells" in capsys.readouterr().err


def test_rewriting_one_section_leaves_the_others(tmp_path):
    path = tmp_path / "page.md"
    text = "top\n<!-- begin a -->\nold\n<!-- end a -->\n<!-- begin b -->\nkept\n<!-- end b -->\n"
    path.write_text(text)
    page.rewrite("a", "new", path)
    assert path.read_text() == text.replace("old", "new")


def test_no_grid_model_beats_the_boosted_class_within_its_limits():
    verdict = judge(problems.build("boosted/rare/0"), [GAMMA])
    assert not verdict.findings
    assert set(verdict.scopes) == {"global"}


@pytest.mark.parametrize("name", ["around/separable/2", "boosted/rare/0"])
def test_the_mapped_classes_pass_at_a_fine_resolution(name, monkeypatch):
    # A grid comes only within about 1e-5 of the corners of the boosted limits, so widen them.
    monkeypatch.setattr("fairfront.models.boosted._FULL_WEIGHT_ROWS", 1e-4)
    monkeypatch.setattr("benchmarks.exhaustive._REACH", 100)
    problem = problems.build(name)
    verdict = examine(problem, ask(problem, [GAMMA]))
    assert not verdict.findings
    assert set(verdict.scopes) == {"global"}
    assert np.median(np.abs(verdict.errors)) < 1e-7


@pytest.mark.parametrize("gamma", [0.2, 0.4])
def test_a_frontier_that_ends_on_a_plateau_of_saturated_models_is_certified(gamma):
    problem = problems.build("logistic-squared/separable/5")
    result = ff.solve_gamma_fair(problem.X, problem.A, problem.y, gamma, **problem.options)
    assert result.certificate.max_violation <= 1e-4
    assert result.imbalance == result.baseline.imbalance


@pytest.mark.parametrize("name", ["linear/attributes/5", "linear/estimated/0"])
def test_attributes_and_estimated_groups_pass_and_another_gap_is_caught(name):
    problem = problems.build(name)
    answers = ask(problem, [GAMMA])
    assert not examine(problem, answers).findings
    guessed = [g._replace(shares=g.shares.round()) for g in problem.groupings]
    assert "misreported" in broken(replace(problem, groupings=guessed), answers)
