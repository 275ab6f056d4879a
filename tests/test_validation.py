"""The user's own validation rows, and scikit-learn's splitters."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import sparse as sp
from scipy import stats
from sklearn.model_selection import GroupKFold, KFold, PredefinedSplit, RepeatedKFold

import fairfront as ff
from fairfront.data.sampling import make_folds
from fairfront.evaluation.scores import read_people
from tests.test_audit_method import search

X, A, y, SCORES = ff.datasets.make_synthetic(3000, 3)
OLD, NEW = slice(0, 2000), slice(2000, None)
TRAINING, LATER = ((X[rows], A[rows], y[rows]) for rows in (OLD, NEW))
GAMMAS = [0.01]


def codes(notes):
    return {note.code for note in notes}


def test_validation_figures_are_those_of_the_fit_to_the_training_rows():
    weight = np.random.default_rng(0).uniform(0.5, 2, 1000)
    found = ff.cross_validate(*TRAINING, GAMMAS, validation=(*LATER, weight), threshold=0.5)
    scores = ff.solve_gamma_fair(*TRAINING, 0.01).model.predict_score(X[NEW])
    high, low = ((y[NEW] == 1) & (A[NEW] == group) for group in (1, 0))
    gap = np.average(scores, weights=weight * high) - np.average(scores, weights=weight * low)
    (row,) = found.to_frame().itertuples()
    assert row.imbalance == pytest.approx(gap, abs=1e-3)
    assert row.loss == pytest.approx(np.average((scores - y[NEW]) ** 2, weights=weight), abs=1e-4)
    assert "validation_overlap" not in codes(found.notes)


def test_validation_rows_affect_no_fit():
    other = X[NEW] * 3 + 1, 1 - A[NEW], 1 - y[NEW]
    tables = [
        ff.cross_validate(*TRAINING, GAMMAS, validation=rows, threshold=0.5).to_frame()
        for rows in (LATER, other)
    ]
    pd.testing.assert_frame_equal(*(table.filter(like="in_sample") for table in tables))
    assert tables[0].loss[0] != tables[1].loss[0]

    # They do choose among an audit's candidates, each of which is fitted without them.
    corrector = search(SCORES[OLD], *TRAINING)
    for rows in (NEW, slice(2000, 2500)):
        later = SCORES[rows], X[rows], A[rows], y[rows]
        result = ff.audit(SCORES[OLD], *TRAINING, validation=later)
        fit = corrector.fit(None)[result.candidates.index.get_loc(result.chosen)]
        np.testing.assert_allclose(result.alternative.coef, corrector.model(fit).coef, rtol=1e-12)
        assert re.search(r"validation\s+rows\s+chose", result.describe(verbose=True))


def test_an_audits_figures_are_of_the_validation_rows():
    result = ff.audit(SCORES[OLD], *TRAINING, validation=(SCORES[NEW], *LATER))
    new = result.alternative.predict_score(X[NEW], scores=SCORES[NEW])
    extra = (new - y[NEW]) ** 2 - (SCORES[NEW] - y[NEW]) ** 2
    row = result.candidates.loc[result.chosen]
    assert row.cost == pytest.approx(extra.mean())
    assert row.cost_high - row.cost == pytest.approx(1.96 * stats.sem(extra), rel=1e-4)
    assert row.imbalance == pytest.approx(ff.evaluate(new, *LATER[1:]).imbalance)
    assert result.evaluation.by_group.rows.sum() == 1000
    assert result.n_folds == 0


def test_a_predefined_split_is_the_same_as_validation_rows():
    split = PredefinedSplit(np.repeat([-1, 0], [2000, 1000]))
    one = ff.cross_validate(X, A, y, GAMMAS, cv=split)
    two = ff.cross_validate(*TRAINING, GAMMAS, validation=LATER)
    held_out = [name for name in one.to_frame() if "in_sample" not in name]
    np.testing.assert_allclose(one.to_frame()[held_out], two.to_frame()[held_out], atol=1e-6)
    assert "never_held_out" in codes(one.notes)


def test_a_row_held_out_twice_counts_once():
    repeated = ff.cross_validate(*LATER, [1], cv=RepeatedKFold(n_splits=2, random_state=0))
    once = ff.cross_validate(*LATER, [1], cv=KFold(2, shuffle=True, random_state=0))
    pd.testing.assert_frame_equal(repeated.to_frame(), once.to_frame())
    assert "repeated_splits" in codes(repeated.notes) - codes(once.notes)


def test_one_borrowers_loans_stay_together():
    borrower = np.random.default_rng(0).integers(200, size=1000)
    folds = make_folds(read_people(*LATER[1:], None, None), (), 4, 0, borrower)
    assert (pd.Series(folds).groupby(borrower).nunique() == 1).all()
    for cv in (2, GroupKFold(2)):
        found = ff.cross_validate(*LATER, [1], cv=cv, groups=borrower.astype(str))
        assert re.search(r"\b2 folds", str(found))
        assert found.baseline.by_group.rows.sum() == 1000
    with pytest.raises(ff.InputError, match=r"Split 1\b.*cv.*groups"):
        ff.cross_validate(*LATER, [1], cv=list(KFold(2).split(X[NEW])), groups=borrower)


def overlap(old, new, outcomes=(y[OLD], y[NEW])):
    later = new, A[NEW], outcomes[1]
    found = ff.cross_validate(old, A[OLD], outcomes[0], [np.inf], validation=later)
    return [note.fields["rows"] for note in found.notes if note.code == "validation_overlap"]


@pytest.mark.parametrize("kind", [np.asarray, sp.csr_array, pd.DataFrame])
def test_overlap_is_counted(kind):
    assert overlap(kind(X[OLD]), kind(X[NEW])) == []
    assert overlap(kind(X[OLD]), kind(X[1997:2997]), (y[OLD], y[1997:2997])) == [3]


def test_a_few_chance_matches_with_few_training_rows_are_not_overlap():
    coarse = pd.DataFrame(X.round(1))
    old, new = coarse[:120], coarse[120:]
    assert not old.duplicated().any()
    assert len(new.assign(y=y[120:]).merge(old.assign(y=y[:120])))
    found = ff.cross_validate(old, A[:120], y[:120], GAMMAS, validation=(new, A[120:], y[120:]))
    assert "validation_overlap" not in codes(found.notes)


def test_overlap_is_seen_through_types_and_order_but_chance_is_not_overlap():
    table = pd.DataFrame((3 * X).round(), columns=["a", "b", "c"]).assign(d="text")
    assert overlap(table[OLD], table[NEW]) == []
    copy = table[:1000].astype({"a": int, "d": "category"}).iloc[:, ::-1]
    assert overlap(table[OLD], copy, (y[OLD], y[:1000])) == [1000]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"validation": LATER[:2]}, r"validation.*\(X, A, y\)"),
        ({"validation": LATER, "cv": 3}, r"validation.*\bcv\b"),
        ({"validation": (X[NEW], A[NEW] + 1, y[NEW])}, "validation.*groups.*1, 2.*0, 1"),
        ({"validation": (X[NEW, :2], *LATER[1:])}, r"validation.*\bX\b.*\b2\b.*\b3\b"),
        ({"validation": (X, *LATER[1:])}, "validation.*3,000.*1,000"),
        ({"cv": GroupKFold()}, r"\bcv\b.*'groups'"),
        ({"cv": []}, r"\bcv\b.*no row"),
        ({"cv": [(np.arange(1500), np.arange(1000, 2000))]}, r"Split 1\b.*\bcv\b"),
        ({"groups": A[OLD]}, r"groups.*\b2\b.*\b5\b"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ff.InputError, match=message):
        ff.cross_validate(*TRAINING, GAMMAS, **options)


def test_a_certain_mistake_leaves_the_log_loss_finite():
    far = np.vstack([X[NEW][:-1], 100 * np.sign(X[OLD].T @ (y[OLD] - y[OLD].mean()))])
    labels = np.append(y[NEW][:-1], 0)
    found = ff.cross_validate(
        *TRAINING, [1], validation=(far, A[NEW], labels), hypothesis="logistic"
    )
    assert np.isfinite(found.to_frame()).all(axis=None)
    assert "capped_loss" in codes(found.decisions[1].notes)


def test_a_new_category_is_a_note_on_the_validation_rows():
    old, new = (pd.DataFrame({"x": X[rows, 0], "town": "Graz"}) for rows in (OLD, NEW))
    new.loc[3, "town"] = "Linz"
    found = ff.cross_validate(old, *TRAINING[1:], [1], validation=(new, *LATER[1:]))
    (note,) = [note for note in found.notes if note.code == "unseen_in_training"]
    assert "validation" in note.fields["about"].lower()
    assert "'town'" in note


def test_a_validation_row_needs_the_score_that_is_corrected():
    table = pd.DataFrame({"x": X[:, 0], "old": 0.3 + 0.1 * y + 0.3 / (1 + np.exp(-X[:, 1]))})
    new = table.iloc[NEW].copy()
    new.iloc[3, 1] = np.nan
    options = {"validation": (new, *LATER[1:]), "hypothesis": ff.Around("old", max_norm=1)}
    with pytest.raises(ff.InputError, match=r"validation.*'old'.*row 3\b"):
        ff.cross_validate(table.iloc[OLD], *TRAINING[1:], [np.inf], **options)
