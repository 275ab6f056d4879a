"""Work that is saved changes no answer, and restarts go where nothing is proved."""

import numpy as np
import pytest

import fairfront as ff
from fairfront.hypotheses.logistic.restarts import Restarts


def test_linear_points_that_wait_for_one_scan_give_the_same_answer(monkeypatch):
    X, A, y, _ = ff.datasets.make_synthetic(3000, 6)
    at_once = ff.solve_gamma_fair(X, A, y, 0.01, gain="absolute")
    monkeypatch.setattr("fairfront.hypotheses.least_squares.oracle._MANY_ROWS", 0)
    monkeypatch.setattr("fairfront.hypotheses.least_squares.oracle._POOL_ROWS", {True: 3})
    waiting = ff.solve_gamma_fair(X, A, y, 0.01, gain="absolute")
    assert waiting.imbalance == pytest.approx(at_once.imbalance, abs=2e-4)
    assert waiting.loss == pytest.approx(at_once.loss, abs=2e-5)
    for point in waiting.frontier.points:
        scores = X @ point.model.coef + point.model.intercept
        assert np.abs(scores - 0.5).max() <= 0.5 + 1e-6
        assert point.loss == pytest.approx(np.mean((scores - y) ** 2), abs=1e-7)


@pytest.mark.parametrize("width", [3, 30])
@pytest.mark.parametrize(("gamma", "restarted"), [(np.inf, False), (0.001, True)])
def test_random_starts_are_tried_at_any_rank_unless_the_choice_is_proved(
    monkeypatch, width, gamma, restarted
):
    drawn, draw = [], Restarts._draw
    monkeypatch.setattr(Restarts, "_draw", lambda *args: drawn.append(args) or draw(*args))
    X, A, y, _ = ff.datasets.make_synthetic(400, width)
    result = ff.solve_gamma_fair(X, A, y, gamma, hypothesis="logistic", gain="absolute")
    assert bool(drawn) == restarted
    assert restarted or result.certificate.scope == "global"
