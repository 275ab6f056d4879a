"""Points and deciles as scores."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn.metrics import roc_auc_score

import fairfront as ff
from fairfront.metrics.calibration import calibrate
from tests.test_storage import load_document

X, A, y, TRUE = ff.datasets.make_synthetic(6000, 3)
POINTS = (600 + 30 * logit(TRUE)).round()
RECODINGS = [np.exp(POINTS / 50), 1000 - POINTS, 1 / POINTS]
SQUEEZED = (POINTS - POINTS.min()) / np.ptp(POINTS)


def noted(result, code):
    return [note.fields for note in result.notes if note.code == code]


def test_the_true_probabilities_are_recovered():
    found = calibrate(POINTS, np.ones(len(y)), 1.0 * y)
    for scores in (found.cross_fitted, found.ordered, found.map(POINTS)):
        assert np.sqrt(np.mean((scores - TRUE) ** 2)) < 0.02
    np.testing.assert_allclose(found.map(POINTS), found.ordered, atol=2e-3)


def test_deciles_get_their_own_weighted_rates():
    decile, weight = pd.qcut(TRUE, 10, labels=False), np.where(y, 1.0, 3.0)
    rates = np.bincount(decile, weight * y) / np.bincount(decile, weight)
    found = calibrate(1.0 * decile, weight, weight * y).map
    np.testing.assert_allclose(found(np.arange(10)), rates, atol=0.035)
    assert (np.diff(found.log_odds) > 0).all()


def test_no_row_is_calibrated_by_its_own_fold():
    folds = np.arange(len(y)) % 5
    own, ones = folds == 1, np.ones(len(y))
    one, two = (calibrate(POINTS, ones, 1.0 * v, folds).cross_fitted for v in (y, y ^ own))
    np.testing.assert_array_equal(one[own], two[own])
    assert np.abs(one - two)[~own].max() > 0.05


@pytest.mark.parametrize(("k", "direction"), [(0, "higher"), (1, "lower"), (2, "lower")])
def test_a_monotone_recoding_changes_no_verdict(k, direction):
    one, two = (ff.audit(s, X, A, y, 0.02, calibrate=True) for s in (POINTS, RECODINGS[k]))
    pd.testing.assert_frame_equal(one.candidates, two.candidates, rtol=1e-4)
    assert 0 < two.gamma_lower_bound < 1
    assert noted(two, "calibrated")[0]["direction"] == direction


def test_evaluation_keeps_the_order_of_the_points():
    found = ff.evaluate(-POINTS, A, y, calibrate=True, approval_rate=0.3)
    plain = ff.evaluate(SQUEEZED, A, y, approval_rate=0.3)
    assert found.auc == pytest.approx(roc_auc_score(y, POINTS), abs=1e-12)
    np.testing.assert_allclose(found.by_group.approval_rate, plain.by_group.approval_rate)
    assert found.loss == pytest.approx(np.mean((TRUE - y) ** 2), abs=5e-4)
    table = ff.compare({"a": POINTS, "b": RECODINGS[1]}, A, y, calibrate=True).to_frame()
    np.testing.assert_allclose(table.loss, found.loss)


def test_the_saved_alternative_takes_raw_points(tmp_path):
    result = ff.audit(1000 - POINTS, X, A, y, calibrate=True)
    ff.save(result.alternative, tmp_path / "alternative.json")
    scores = ff.load(tmp_path / "alternative.json").predict_score(X, scores=1000 - POINTS)
    np.testing.assert_array_equal(scores, result.alternative.predict_score(X, scores=1000 - POINTS))
    after = result.before_after.after
    assert ff.evaluate(scores, A, y).imbalance == pytest.approx(after.imbalance, abs=3e-3)
    document = json.loads((tmp_path / "alternative.json").read_text("utf-8"))
    saved = document["content"]["model"]["params"]
    saved["calibration"] = {"points": [1, 2, 3], "log_odds": [0, 1, 0]}
    with pytest.raises(ff.InputError, match="monotone"):
        load_document(document, tmp_path, sign=True)


def test_validation_points_use_the_training_rows_map():
    later = POINTS[4000:], X[4000:], A[4000:], y[4000:]
    result = ff.audit(POINTS[:4000], X[:4000], A[:4000], y[:4000], calibrate=True, validation=later)
    scores = calibrate(POINTS[:4000], np.ones(4000), 1.0 * y[:4000]).map(later[0])
    assert result.evaluation.loss == pytest.approx(np.mean((scores - later[3]) ** 2))


@pytest.mark.parametrize("k", range(len(RECODINGS)))
def test_a_recoding_changes_no_verdict_on_validation_rows(k):
    later = np.isin(POINTS, POINTS[:4000]) & (np.arange(6000) >= 4000)

    def candidates(points):
        first, rows = ([v[own] for v in (points, X, A, y)] for own in (slice(4000), later))
        return ff.audit(*first, calibrate=True, validation=rows).candidates

    pd.testing.assert_frame_equal(candidates(POINTS), candidates(RECODINGS[k]), rtol=1e-7)


def test_a_thinned_map_is_the_same_either_way_round():
    up, down = (calibrate(sign * TRUE, np.ones(6000), 1.0 * y) for sign in (1, -1))
    assert len(up.map.points) < 1000
    # A step is 1/50 of a normal score, and the probability rises by under 1/2 for each of those.
    np.testing.assert_allclose(up.map(TRUE), up.ordered, atol=0.01)
    np.testing.assert_allclose(up.map(SQUEEZED), down.map(-SQUEEZED), rtol=1e-9)


@pytest.mark.parametrize(("change", "warned"), [(0, False), (40, True), (-150, True)])
def test_validation_points_on_another_scale_draw_a_warning(change, warned):
    later = POINTS[4000:] + change, X[4000:], A[4000:], y[4000:]
    result = ff.audit(POINTS[:4000], X[:4000], A[:4000], y[:4000], calibrate=True, validation=later)
    assert bool(noted(result, "uncalibrated")) == warned


@pytest.mark.parametrize("code", [0, -1, 7777, 9003, 50_000])
def test_a_code_for_no_score_is_refused(code):
    coded = np.where(np.arange(6000) % 8, POINTS, code)
    around = ff.Around(0, calibrate=True)
    for job in (
        lambda: ff.evaluate(coded, A, y, calibrate=True),
        lambda: ff.audit(coded, X, A, y, calibrate=True),
        lambda: ff.compare({"plain": POINTS, "coded": coded}, A, y, calibrate=True),
        lambda: ff.solve_policy(coded[:, None], A, y, min_ratio=0.8, hypothesis=around),
        lambda: calibrate(POINTS, np.ones(6000), 1.0 * y).map(coded[:2]),
    ):
        with pytest.raises(ff.InputError, match=rf"holds {code}, .*no score"):
            job()


def test_a_code_beside_deciles_is_known_by_its_outcomes():
    deciles = 1.0 + pd.qcut(TRUE, 10, labels=False)
    with pytest.raises(ff.InputError, match="holds -1, "):
        ff.evaluate(np.where(np.arange(6000) % 8, deciles, -1), A, y, calibrate=True)
    # Here the lowest score stands as far apart, but those who have it are the worst.
    assert ff.evaluate(np.where(deciles > 1, deciles, -1), A, y, calibrate=True).auc > 0.7


def test_new_points_may_pass_the_training_range():
    fitted = calibrate(POINTS, np.ones(6000), 1.0 * y).map
    ends = np.array([POINTS.min(), POINTS.max()])
    np.testing.assert_array_equal(fitted(ends + np.array([-60, 60])), fitted(ends))


def test_calibrate_is_true_or_false():
    with pytest.raises(ff.InputError, match="calibrate='no'"):
        ff.evaluate(TRUE, A, y, calibrate="no")
    with pytest.raises(ff.InputError, match="calibrate='no'"):
        ff.audit(TRUE, X, A, y, calibrate="no")


def test_badly_calibrated_scores_draw_a_warning_and_others_none():
    (found,) = noted(ff.evaluate(TRUE**2, A, y), "uncalibrated")
    assert found["error"] == pytest.approx(np.sqrt(np.mean((TRUE - TRUE**2) ** 2)), abs=0.015)
    sharpened = TRUE**3 / (TRUE**3 + (1 - TRUE) ** 3)
    with pytest.raises(ff.InputError, match="calibrate=True"):
        ff.audit(sharpened, X, A, y, 1.0)
    assert not ff.audit(sharpened, X, A, y, 1.0, calibrate=True).disqualified
    models = {"true": TRUE, "points": SQUEEZED, "decisions": 1 * (TRUE > 0.5)}
    assert [f["model"] for f in noted(ff.compare(models, A, y), "uncalibrated")] == ["points"]
    for start in range(0, 6000, 200):
        rows = slice(start, start + 200)
        assert not noted(ff.evaluate(TRUE[rows], A[rows], y[rows]), "uncalibrated")
    with pytest.raises(ff.InputError, match="calibrate=True"):
        ff.evaluate(POINTS, A, y)


@pytest.mark.parametrize("points", [np.full(6000, 7.0), 5.0 * y])
def test_constant_and_perfect_points_stay_inside_0_and_1(points):
    assert 0 < ff.evaluate(points, A, y, calibrate=True, loss="log").loss < 0.7
