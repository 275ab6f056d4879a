"""The benchmark of policies must itself tell a rule that holds from one that does not."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import norm

from benchmarks import policy_populations, policy_simulation
from benchmarks.policies import remembering


def test_a_true_ratio_agrees_with_the_closed_form():
    people = policy_populations.plain(200_000, np.random.default_rng(0))
    approved = people.X["income"].to_numpy() > 0.5
    assert people.ratio(approved) == pytest.approx(norm.sf(0.5) / norm.sf(-0.5), abs=0.005)


def test_a_true_ratio_is_weighted_and_of_the_worst_attribute():
    groups = np.array([0, 1, 0, 1]), np.array([0, 0, 1, 1])
    people = policy_populations.People(None, None, None, groups, np.array([1.0, 3, 3, 1]))
    # The attributes' rates are 1 and 1/4, then 1/4 and 1.
    assert people.ratio(np.array([1, 0, 1, 1])) == pytest.approx(0.25)
    # Now they are 1/4 and 1, then 1 and 1/4; without the weights both ratios would be 1/2.
    assert people.ratio(np.array([1, 1, 0, 1])) == pytest.approx(0.25)
    # Only the second attribute is unequal.
    assert people._replace(weight=None).ratio(np.array([1, 1, 0, 0])) == 0


@pytest.mark.parametrize(
    ("short", "refused", "fails"), [(5, 0, False), (12, 0, True), (5, 80, True), (0, 100, True)]
)
def test_refusals_do_not_hide_shortfalls(short, refused, fails):
    ratios = [0.79] * short + [None] * refused + [0.9] * (100 - short - refused)
    given = SimpleNamespace(scenarios=["two groups"], runs=100, quick=False, seed=0)
    given.remember = lambda _function, _name, _seed, run: ratios[run]
    assert bool(policy_simulation.confidence(given).failures) == fails


def test_a_stopped_benchmark_goes_on_from_its_file(tmp_path):
    calls = []

    def square(number):
        calls.append(number)
        return number**2

    assert remembering(tmp_path / "runs")(square, 3) == 9
    again = remembering(tmp_path / "runs")
    assert [again(square, 3), again(square, 4)] == [9, 16]
    assert calls == [3, 4]
