"""Two sets of scores side by side, and each note with a case that must not raise it."""

import pickle
import re

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

import fairfront as ff
from fairfront.evaluation.held_out import HeldOut
from fairfront.evaluation.scores import gather, read_people, read_scores
from fairfront.metrics.decisions import DecisionRule
from fairfront.metrics.gaps import Gaps
from fairfront.metrics.losses import read_loss

X, A, y, SCORES = ff.datasets.make_synthetic(4000)


def before_after(
    before, after, A, y, threshold=None, approval_rate=None, loss=None, notion="equal_opportunity"
):
    """Two score vectors through the held-out path, signed so that the first gap is positive."""
    sample = read_people(A, y, None, None)
    people, gaps = gather(sample), Gaps.checked(notion, sample.counts)
    rows = HeldOut(people, gaps.oriented(gaps.averaging @ (before @ people.cells)))
    incumbent = rows.incumbent(before, read_loss(loss), DecisionRule(threshold, approval_rate))
    return incumbent.against(read_scores(after, "after", {"y": y}))


def shifted(by):
    return expit(logit(SCORES) + by)


def notes(after, **options):
    """The fields of each note, by its code."""
    return {note.code: note.fields for note in before_after(SCORES, after, A, y, **options).notes}


def test_both_sides_are_evaluations_in_one_orientation():
    after = shifted(-1.5 * A)
    result = before_after(SCORES, after, A, y, threshold=0.4)
    alone = ff.evaluate(after, A, y, threshold=0.4)
    assert result.before.imbalance > 0 > result.after.imbalance == pytest.approx(-alone.imbalance)
    table = result.by_group
    np.testing.assert_allclose(table[table.scores == "after"].iloc[:, 1:], alone.by_group)
    extra = (after - y) ** 2 - (SCORES - y) ** 2
    assert result.loss_change.value == pytest.approx(extra.mean())
    assert result.loss_change.se == pytest.approx(stats.sem(extra))
    assert result.before.threshold == result.after.threshold == 0.4
    assert re.search(r"\b0\.4\b", str(result))
    assert len(pickle.dumps(result)) < SCORES.nbytes / 2


def test_by_default_as_many_are_approved_as_are_positive():
    table = before_after(SCORES, SCORES**2, A, y).after.by_group
    assert table.approval_rate @ table.share == pytest.approx(y.mean())


def test_no_change_has_no_note():
    assert notes(SCORES) == {}


def test_squeezed_scores():
    assert "squeezed" in notes(0.25 + SCORES / 2)
    # As narrow, and in nearly the same order, but the groups have really moved together.
    assert "squeezed" not in notes(0.25 + shifted(-0.4 * A) / 2)
    assert "squeezed" not in notes(0.99 * SCORES)


def test_levelling_down():
    assert notes(shifted(-0.5 * A), threshold=0.5)["levelling_down"]["higher"] == "group 1"
    assert "levelling_down" not in notes(shifted(0.5 * (1 - A)), threshold=0.5)
    assert "levelling_down" not in notes(shifted(0.3 - 0.6 * A), threshold=0.5)
    assert "levelling_down" not in notes(shifted(-3 * A), threshold=0.5)  # the gap grew
    parity = notes(shifted(-0.5 * A), threshold=0.5, notion="demographic_parity")
    assert parity["levelling_down"]["rate"] == "approval rate"


def test_a_tiny_group_neither_raises_nor_hides_levelling_down():
    groups = A.copy()
    groups[np.flatnonzero(y)[SCORES[y == 1].argsort()[-12:]]] = 2

    def levelled(after):
        change = before_after(SCORES, after, groups, y, threshold=0.5)
        return [note.fields["higher"] for note in change.notes if note.code == "levelling_down"]

    assert levelled(np.where(groups == 2, np.resize([0.4, 0.9, 0.9], len(y)), SCORES)) == []
    assert levelled(shifted(-0.5 * A)) == ["group 1"]


def test_nearly_constant_scores():
    assert notes(0.5 + SCORES / 100)["flat_scores"]["about"] == "After"
    assert "flat_scores" not in notes(0.5 + SCORES / 4)


def test_small_cells():
    few = before_after(SCORES[:200], SCORES[:200], A[:200], y[:200])
    (note,) = [note for note in few.notes if note.code == "small_cells"]
    sizes = [rows for cell, rows in note.fields["cells"] if "group 0" in cell]
    assert sizes == [y[:200][A[:200] == 0].sum()]
    assert "small_cells" not in notes(SCORES)


def test_a_correction_that_is_a_proxy():
    proxy = A + 0.5 * np.random.default_rng(0).standard_normal(len(A))
    assert notes(shifted(-0.3 * proxy))["proxy"]["auc"] == pytest.approx(
        roc_auc_score(A, proxy), abs=1e-5
    )
    assert "proxy" not in notes(shifted(0.3 * X[:, 1]))
    assert "proxy" not in notes(shifted(0.3))


def test_an_infinite_loss_on_both_sides_is_noted_once():
    wrong = np.append(1.0 - y[0], SCORES[1:])
    result = before_after(wrong, wrong, A, y, loss="log")
    assert [note.code for note in result.notes if note.code.endswith("_loss")] == ["capped_loss"]


def test_bad_scores_are_named():
    with pytest.raises(ff.InputError, match=r"after.*\[0, 1\]"):
        before_after(SCORES, SCORES + 1, A, y)


def test_scores_that_rank_backwards():
    found = before_after(SCORES, 1 - SCORES, A, y).backwards_notes
    (note,) = [note for note in found if note.code == "backwards"]
    assert "after" in note.fields["name"]
    assert note.fields["auc"] == pytest.approx(roc_auc_score(y, 1 - SCORES))


def test_a_small_groups_rates_stay_out_of_the_notes():
    groups = np.zeros(len(y), dtype=int)
    groups[np.flatnonzero(y)[SCORES[y == 1].argsort()[-6:]]] = 1
    after = np.where(groups, np.where(groups.cumsum() > 5, 0, 1), SCORES)
    found = before_after(SCORES, after, groups, y, threshold=0.5).notes
    (note,) = [note for note in found if note.code == "levelling_down"]
    assert (note.fields["higher"], note.fields["lower"]) == ("group 1", "group 0")
    assert not {"higher_before", "higher_after"} & set(note.fields)
    rates = [f"{note.fields[name]:.1%}" for name in ("lower_before", "lower_after")]
    assert re.findall(r"[\d.]+%", note) == rates


def test_only_a_smaller_absolute_gap_counts_as_narrowed():
    for by, narrowed in ((-0.05, True), (0, False), (0.05, False), (-3, False)):
        assert before_after(SCORES, shifted(by * A), A, y).narrowed == narrowed
