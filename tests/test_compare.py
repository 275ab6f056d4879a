"""compare, judged by the definition applied pair by pair."""

import math
import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure

import fairfront as ff
from tests import oracles

GROUP, LABEL = np.array([0, 0, 1, 1]), np.array([1, 0, 1, 0])


def model(loss, gap, A=GROUP, y=LABEL):
    """Scores with this squared loss, in which group 1's positives lead group 0's by the gap."""
    scores = np.where(y == 1, 0.7 + gap * (A - 0.5), 0.0)
    rest = loss - oracles.squared_loss(scores, y)
    return np.where(y == 1, scores, math.sqrt(rest / np.mean(y == 0)))


def compare(points, gamma=None, **options):
    scores = {name: model(*point) for name, point in points.items()}
    return ff.compare(scores, GROUP, LABEL, gamma, **options)


def names_on_the_line_of(name, result):
    """The other models that the summary's ranking names beside this one."""
    (row,) = [line for line in str(result).splitlines() if line.startswith(f"{name}  ")]
    return [word for word in row.split()[1:] if word in result.witness]


def test_the_authors_example_on_adult():
    _, A, y = ff.datasets.load_adult(raw=True)
    people = (A == "Male").to_numpy(), y.to_numpy()
    scores = {"first": model(0.149, 0.11, *people), "second": model(0.150, 0.051, *people)}
    result = ff.compare(scores, A, y, 1 / 20)
    assert result.eta == pytest.approx(1769 / 48842)
    assert result.effective_unfairness == {"second": 0, "first": pytest.approx(0.0630, abs=5e-5)}
    assert result.witness == {"first": "second", "second": None}
    assert result.best == "second"
    assert result.to_frame().disqualified["first"]
    assert names_on_the_line_of("first", result) == ["second", "second"]
    assert re.search(r"Female\s+lower", result.describe(verbose=True))
    assert ff.compare(scores, A, y, 1 / 15).best == "first"
    assert ff.compare(scores, A, y, result.effective_unfairness["first"]).best == "first"


def by_definition(scores, C, y, weight, directed):
    """Each model's loss and size of gap; then gains and costs, incumbents by challengers."""
    loss, gaps = oracles.squared_loss(scores, y, weight), scores @ C.T
    size = np.abs(gaps).max(axis=1)
    gain = size[:, None] - (np.outer(np.sign(gaps[:, 0]), gaps[:, 0]) if directed else size)
    gain[(size[:, None] < 1e-9) | (gain < 1e-9)] = 0
    return loss, size, gain, np.maximum((loss - loss[:, None]).round(13), 0)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(
    seed=st.integers(0, 10**6),
    count=st.integers(1, 7),
    n_groups=st.sampled_from([2, 2, 3]),
    notion=st.sampled_from(list(oracles.STRATA)),
    gamma=st.sampled_from([0, 0.0137, 0.137, 1.37, math.inf]),
    absolute=st.booleans(),
    scale=st.sampled_from([1, 1e-4, 250]),
)
def test_verdicts_follow_the_definition(seed, count, n_groups, notion, gamma, absolute, scale):
    rng = np.random.default_rng(seed)
    A, y = np.tile(np.repeat(np.arange(n_groups), 2), 2), np.tile([0, 1], 2 * n_groups)
    # Coarse scores give ties in loss and in gap, and exact zeros.
    scores, weight = rng.integers(0, 3, (count, len(y))) / 2, rng.integers(1, 3, len(y))
    C, eta = oracles.contrasts(A, y, notion, weight)
    loss, size, gain, cost = by_definition(scores, C, y, weight, len(C) == 1 and not absolute)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = np.where(gain > 0, gain**2 * eta / (2 * cost), 0)
        beaten = (gain > np.where(cost > 0, np.sqrt(gamma * 2 * cost / eta), 0)).any(axis=1)
    options = {"notion": notion, "sample_weight": weight, "loss": ff.SquaredLoss(scale)}
    options["gain"] = "absolute" if absolute else None
    result = ff.compare(dict(enumerate(scores)), A, y, gamma, **options)
    table = result.to_frame().sort_index()
    np.testing.assert_allclose(table.loss, scale * loss, rtol=1e-10)
    np.testing.assert_allclose(table.imbalance.abs(), size, atol=1e-12)
    np.testing.assert_allclose(table.effective_unfairness, ratio.max(axis=1), rtol=1e-8)
    np.testing.assert_allclose(
        list(result.effective_unfairness.values()), np.sort(ratio.max(axis=1)), rtol=1e-8
    )
    np.testing.assert_array_equal(table.disqualified, beaten)
    assert (result.best is None) == beaten.all()
    if result.best is not None:
        assert not beaten[result.best]
        assert loss[result.best] == pytest.approx(loss[~beaten].min())
    for k, (witness, fairer) in enumerate(table[["witness", "fairer_alternative"]].to_numpy()):
        assert (0 if witness is None else ratio[k, witness]) == pytest.approx(ratio[k].max())
        assert (fairer is None) == (size[k] < size.min() + 1e-9)
        assert fairer is None or size[fairer] < size[k]
    assert "None" not in str(result)


def test_no_fair_member():
    points = {"up": (0.2, 0.05), "down": (0.2, -0.05), "worse": (0.21, 0.1)}
    for gamma in (None, 0.1, math.inf):
        result = compare(points, gamma)
        assert result.best is None
        assert set(result.effective_unfairness.values()) == {math.inf}
        assert re.search(r"opposite[^']*gain='absolute'[^']*'up'", str(result))
    assert compare(points, 0.1, gain="absolute").best == "up"


def test_a_witness_may_overshoot_but_a_fairer_alternative_may_not():
    result = compare({"near": (0.2, 0.003), "far": (0.21, -0.23), "even": (0.25, 0.001)}, 0.05)
    assert result.witness["near"] == "far"
    assert result.to_frame().fairer_alternative.to_dict() == {
        "near": "even",
        "far": "near",
        "even": None,
    }
    assert names_on_the_line_of("near", result) == ["far", "even"]
    assert "far" not in names_on_the_line_of("even", result)[1:]
    assert "reversed" in str(result)  # a reader must not take the witness for a fairer model


def test_ties_and_rounding_residue():
    result = compare({"b": (0.2, 1e-9), "a": (0.2, 1e-9), "other": (0.19, -0.2)})
    assert result.best == "b"
    assert result.effective_unfairness["a"] == 0
    assert result.to_frame().imbalance["other"] == pytest.approx(0.2)


def test_a_users_scaling_sees_the_scaled_cost():
    points = {"old": (0.2, 0.2), "new": (0.21, 0.05)}
    options = {"scaling": lambda gamma, cost: gamma * cost, "loss": ff.SquaredLoss(scale=3)}
    assert compare(points, **options).effective_unfairness["old"] == pytest.approx(0.15 / 0.03)
    assert [compare(points, gamma, **options).best for gamma in (4.9, 5.1)] == ["new", "old"]


@pytest.mark.parametrize("e", [0.1, 0.01, 0.001])
def test_zero_one_loss_has_no_anchor(e):
    """Two equal groups with base rates ½ ± e: the Bayes classifier's gap of 1 costs e to remove."""
    weight = [0.5 - e, 0.5 + e, 0.5 + e, 0.5 - e]
    scores = {"bayes": GROUP, "everyone": np.ones(4)}
    options = {"loss": "zero_one", "sample_weight": weight}
    with pytest.raises(ff.InputError, match="scaling="):
        ff.compare(scores, GROUP, LABEL, 1, **options)
    result = ff.compare(scores, GROUP, LABEL, scaling=lambda g, a: math.sqrt(g * a), **options)
    table = result.to_frame()
    assert table.imbalance["bayes"] == pytest.approx(1)
    assert table.loss["everyone"] - table.loss["bayes"] == pytest.approx(e)
    assert result.effective_unfairness["bayes"] == pytest.approx(1 / e)


def test_log_loss_uses_its_own_scaling():
    old, new = model(0.2, 0.2), model(0.21, 0.05)
    cost = oracles.log_loss(new, LABEL) - oracles.log_loss(old, LABEL)
    result = ff.compare(pd.DataFrame({"old": old, "new": new}), GROUP, LABEL, loss="log")
    assert result.effective_unfairness["old"] == pytest.approx(0.15**2 * 0.25 / cost)


def test_a_thousand_models_are_not_copied():
    _, A, y, bayes = ff.datasets.make_synthetic(5000)
    scores = {k: bayes ** (1 + k / 1000 * A) for k in range(1000)}
    tracemalloc.start()
    result = ff.compare(scores, A, y, 0.05)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * bayes.nbytes / 8
    assert len(result.to_frame()) == 1000
    assert len(str(result).splitlines()) < 40


def test_names_stay_text():
    names = [r"$\nope{$", "_hidden", "a\nb", ("gbm", 3)]
    result = compare({name: (0.2 + k / 100, 0.2 - k / 20) for k, name in enumerate(names)}, 0.05)
    ax = result.plot(Figure().subplots())
    ax.figure.draw_without_rendering()
    assert [text.get_text() for text in ax.texts] == [str(n).replace("\n", "\\n") for n in names]
    assert set(result.to_frame().index) == set(names)
    assert "a\nb" not in str(result)


@pytest.mark.parametrize(
    ("scores", "options", "message"),
    [
        ({}, {}, r"scores.*\bno\b"),
        (np.zeros((4, 2)), {}, "scores.*ndarray"),
        ({None: LABEL}, {}, "None"),
        (pd.DataFrame(np.zeros((4, 2)), columns=["a", "a"]), {}, "scores.*'a'"),
        ({"a": LABEL, "b": 2 * LABEL}, {}, r"scores\['b'\].*\[0, 1\]"),
        ({"a": LABEL[:3]}, {}, r"scores\['a'\].*\b3\b"),
        ({"a": GROUP}, {"loss": "log"}, "'a'.*infinite.*loss='squared'"),
        ({"a": LABEL}, {"gamma": -1}, "gamma=-1"),
        ({"a": LABEL}, {"gain": "directed", "notion": "equalized_odds"}, "gain='directed'"),
        ({"a": LABEL}, {"scaling": lambda gamma, cost: 1 / gamma}, r"scaling.*f\(gamma, cost\)"),
    ],
)
def test_bad_input_is_named(scores, options, message):
    with pytest.raises(ff.InputError, match=message):
        ff.compare(scores, GROUP, LABEL, **options)


def test_models_that_rank_backwards_are_refused():
    _, A, y, bayes = ff.datasets.make_synthetic(400)
    sound = {"good": bayes, "flat": np.full(400, 0.5)}
    noise = dict(enumerate(np.random.default_rng(0).random((100, 400))))
    assert ff.compare(sound | noise, A, y).best is not None
    with pytest.raises(ff.InputError, match=r"'risk'.*backwards.*1 minus"):
        ff.compare(sound | {"risk": 1 - bayes}, A, y)


@pytest.mark.parametrize("cut", [{"approval_rate": 0.2}, {"threshold": 0.7}])
def test_the_headline_uses_the_cut_that_was_given(cut):
    _, A, y, bayes = ff.datasets.make_synthetic(400)
    approved = bayes >= cut.get("threshold", np.quantile(bayes, 0.8))
    summary = repr(ff.compare({"bayes": bayes}, A, y, **cut))
    assert all(f"{approved[g == A].mean():.1%}" in summary for g in (0, 1))


def test_a_tiny_group_decides_nothing_and_a_worse_ratio_is_named():
    rng = np.random.default_rng(0)
    sex, age = rng.integers(0, 2, (2, 4000))
    old = 0.1 + 0.5 * rng.random(4000) + 0.25 * sex
    y = 1 * (rng.random(4000) < old)
    models = {"old": old, "new": old - 0.22 * (sex - 0.5) + 0.06 * (age - 0.5)}
    age[np.argsort(old)[:3]] = 2
    result = ff.compare(models, ff.Attributes({"sex": sex, "age": age}), y, 0.001)
    assert result.best == "new"
    notes = {note.code: note.fields for note in result.notes}
    approved = pd.Series(models["new"]).rank(ascending=False) <= y.sum()
    rates = approved.groupby(age).mean()
    assert notes["ratio_worsens"]["attribute"] == "age"
    assert notes["ratio_worsens"]["after"] == pytest.approx(rates[0] / rates[1])
    assert notes["small_groups"]["groups"] == ["age = 2"]


def test_a_winner_that_only_squeezes_the_scores_is_warned_of():
    _, A, y, p = ff.datasets.make_synthetic(3000, 2)
    result = ff.compare({"best": p, "flat": 0.4 + (p - 0.4) / 2}, A, y, 1e-4)
    assert result.best == "flat"
    (note,) = (note for note in result.notes if note.code == "squeezed")
    assert note.fields["correlation"] == pytest.approx(1)
    assert note.fields["gaps"][1] == pytest.approx(note.fields["gaps"][0] / 2)
