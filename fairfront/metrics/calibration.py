"""From points, ranks or deciles to probabilities, and whether scores are probabilities already.

The log-odds are a monotone broken line in the normal score of each row's rank. Only ranks enter,
so every monotone recoding of the points, rising or falling, gives the same probabilities. Unlike
isotonic regression it makes no new ties, and has no steps whose noise a challenger could remove.

AUC and decisions keep the points' order. New rows use the training rows' map, which interpolates at
unseen points and keeps at most 1,000. A warning appears when scores clearly miss the real rates, as
when validation rows have shifted.
"""

import math
import re
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, ndtri

from fairfront.data.cohorts import GroupCounts
from fairfront.data.sample import Block
from fairfront.data.sampling import stratified_folds
from fairfront.errors import InputError, Note, Option, unusable
from fairfront.linalg.matrix import Bools, Floats, Ints
from fairfront.metrics.decisions import ScoreDistribution, midranks
from fairfront.metrics.intervals import Estimate

_N_FOLDS = 5
_EDGES = np.array([-np.inf, *np.linspace(-2, 2, 7), np.inf])  # of the line's pieces
_GRID = 50  # steps to a unit of normal score, in which rows are summed and the map is stored
_MOST_STORED = 1000  # distinct points. Up to this, the map holds each, and recodings agree on them
_LEAST_SLOPE = 1e-3  # so that the order of the points is kept exactly
# Prior standard deviations, which matter only with few rows: of a coefficient, and of a bend.
_SIZE, _BEND = 5.0, 0.3
# The edges of the bands in which calibration is checked: of probabilities, and of ranks.
_BINS = expit(np.linspace(-6, 6, 25))
_RANK_BANDS = np.linspace(-3, 3, len(_BINS))  # in normal scores

# How files write "no score", apart from zero or a negative number among positive points.
_CODE = re.compile(r"9+[6-9]|900\d|(\d)\1{3,}")
_MOST_CODES = 6  # at one end of the scale
_NEIGHBOURS = 8  # distinct points, whose span says how far the next one may lie
_PILE = 3  # rows with one value, which a thin tail does not give
# The chance that a score which says nothing is taken to rank backwards.
_FALSE_ALARM = 1e-3

IS_CODE = 'looks like a code for "no score"'
CALIBRATE = Option("calibrate", True)


@dataclass(frozen=True, eq=False)
class Calibration:
    """A monotone map. Its log-odds are interpolated between the points, and level beyond them.

    ``error`` is the :func:`calibration_error` that it left on its own rows. It is not saved.
    """

    points: Floats
    log_odds: Floats
    error: float = 0.0

    def __call__(self, points: Floats) -> Floats:
        if (coded := self.is_code(points)).any():
            remedy = "If the scale has changed, fit again."
            raise _no_score("The score", np.unique(points[coded]), self.points, remedy)
        return np.asarray(expit(np.interp(points, self.points, self.log_odds)))

    def is_code(self, points: Floats) -> Bools:
        """Mark the new points that are no scores: whole numbers well off the training scale."""
        low, high = self.points[[0, -1]]
        beyond = np.maximum(low - points, points - high) / (high - low or np.inf)
        suspects = np.unique(points[(beyond > 0.2) & (points % 1 == 0)])
        spelt = np.isin(points, [value for value in suspects if _spelt_as_code(value, low)])
        return np.asarray(spelt | (np.isin(points, suspects) & (beyond > 3)))

    @property
    def rising(self) -> bool:
        """Whether more points mean a greater probability of the positive label."""
        return bool(self.log_odds[-1] >= self.log_odds[0])

    def record(self) -> dict[str, list[float]]:
        return {"points": self.points.tolist(), "log_odds": self.log_odds.tolist()}

    @classmethod
    def from_record(cls, record: dict[str, list[float]]) -> Self:
        points, log_odds = (np.array(record.get(key, [])) for key in ("points", "log_odds"))
        if len(record) != 2 or not 0 < len(points) == len(log_odds):
            raise ValueError("a calibration needs points, and log_odds for each")
        steps = np.diff(log_odds)
        if (np.diff(points) <= 0).any() or ((steps < 0).any() and (steps > 0).any()):
            raise ValueError("a calibration must be monotone")
        return cls(points, log_odds)


class Calibrated(NamedTuple):
    """The map for new rows, and the probabilities of the rows that it was fitted to."""

    map: Calibration
    cross_fitted: Floats  # each from the folds without the row: for losses and gaps
    ordered: Floats  # from all rows, so in the points' own order: for ranks and decisions


def calibrate(
    points: Floats,
    weight: Floats,
    positive: Floats,
    folds: Ints | None = None,
    name: str = "The score",
) -> Calibrated:
    """Fit a monotone map from points to probabilities, on all rows and without each fold.

    ``weight`` and ``positive`` are those of a ``Block``. By default there are five folds,
    stratified by label. A code among the points is refused, in an error that opens with ``name``.
    """
    if folds is None:
        shuffled = np.argsort(np.random.default_rng(0).random(len(points)))
        folds = stratified_folds(positive > 0, _N_FOLDS, shuffled)
    levels, level = np.unique(points, return_inverse=True)
    sums = np.array([np.bincount(level, v) for v in (None, weight, positive, weight**2)], float)
    for end in (slice(None), slice(None, None, -1)):
        if count := _count_codes(levels[end], sums[:, end]):
            codes, others = np.split(levels[end], [count])
            raise _no_score(name, codes, others, "If it is a real score, pass the scores' ranks.")
    z = ndtri(np.clip(midranks(np.bincount(level, weight).astype(float)), 1e-12, 1 - 1e-12))
    if z[level] @ (positive - weight * positive.sum() / weight.sum()) < 0:
        z = -z
    grid, step = np.unique((z * _GRID).round(), return_inverse=True)
    design, pieces = _pieces(grid / _GRID), _pieces(z)
    per_row = weight.sum() / (weight @ weight)  # unequal weights count as fewer rows

    def log_odds(rows: Floats) -> Floats:
        sums = (per_row * np.bincount(step[level], rows * v) for v in (weight, positive))
        return pieces @ _fit(design, *sums)

    held_out = np.empty(len(points))
    for fold in np.unique(folds):
        held_out[folds == fold] = log_odds(folds != fold)[level[folds == fold]]
    whole = log_odds(np.ones(len(points)))
    # Both ends of each step are kept, so that the direction of the points does not matter.
    moves = np.diff(step, prepend=-1, append=-1) != 0
    stored = moves[:-1] | moves[1:] | (len(levels) <= _MOST_STORED)
    # By rank, since the fit gives one probability to a stretch in which the rate turns back.
    ordered, bands = expit(whole)[level], np.searchsorted(_RANK_BANDS, z)[level]
    error = calibration_error(residual_sums(ordered, weight, positive, bands))
    return Calibrated(Calibration(levels[stored], whole[stored], error), expit(held_out), ordered)


def _no_score(name: str, codes: Floats, others: Floats, remedy: str) -> InputError:
    text = (
        "{name} holds {codes}, apart from its other points, which run from {low:g} to {high:g}. "
        'That looks like a code for "no score", which must not be ranked. Leave those rows out. '
    )
    fields = {"codes": [*map(int, codes)], "low": others.min(), "high": others.max()}
    return InputError(text + remedy, name=name, **fields)


def _spelt_as_code(value: float, least_score: float) -> bool:
    return value <= 0 < least_score or bool(_CODE.fullmatch(f"{abs(value):.0f}"))


def _count_codes(levels: Floats, sums: Floats) -> int:
    """How many of the first distinct points are codes. The points run inwards from one end.

    A code is a whole number beyond a gap. Either the gap is too wide for the scale, or the rows'
    outcomes do not belong at that end. ``sums`` holds each point's rows, weight, positive weight
    and squared weight.
    """
    for count in range(min(_MOST_CODES, len(levels) - 4), 0, -1):
        codes, others = np.split(levels, [count])
        if (codes % 1).any():
            continue
        gap, steps = abs(others[0] - codes[-1]), np.abs(others - others[0])
        piled = sums[0, :count].max() >= _PILE
        reach = steps[:_NEIGHBOURS][-1] if piled else steps[-1]
        if all(_spelt_as_code(code, others.min()) for code in codes) and gap > reach:
            return count
        apart = gap > max(1.5 * steps[1], np.ptp(codes))
        if piled and apart and (gap > 10 * steps[-1] or _turns_back(sums, count)):
            return count
    return 0


def _turns_back(sums: Floats, count: int) -> bool:
    """Whether the first points' rate lies clearly nearer the middle than that of the next tenth."""
    codes, others = sums[1:, :count], sums[1:, count:]
    tenth = 1 + np.searchsorted(np.cumsum(others[0]), others[0].sum() / 10)
    weight, positive, square = np.array([v.sum(axis=1) for v in (codes, others[:, :tenth])]).T
    (rate, next_rate), overall = positive / weight, others[1].sum() / others[0].sum()
    pooled = positive.sum() / weight.sum()
    se = math.sqrt(max(pooled * (1 - pooled), 1 / 16) * (square / weight**2).sum())
    return bool((next_rate - rate) * np.sign(next_rate - overall) > 4 * se)


def _pieces(z: Floats) -> Floats:
    """A constant, and the signed length of each piece that lies between 0 and ``z``."""
    lengths = np.clip(z[:, None], _EDGES[:-1], _EDGES[1:]) - np.clip(0, _EDGES[:-1], _EDGES[1:])
    return np.column_stack([np.ones(len(z)), lengths])


def _fit(design: Floats, rows: Floats, positives: Floats) -> Floats:
    """The intercept and the slopes of greatest penalised likelihood."""
    from scipy.optimize import minimize  # slow to import, and scoring does not need it

    width, total = design.shape[1], rows.sum() + 1
    bends = np.diff(np.eye(width)[1:], axis=0)
    penalty = bends.T @ bends / _BEND**2 + np.eye(width) / _SIZE**2

    def objective(coef: Floats) -> tuple[float, Floats]:
        z = design @ coef
        value = rows @ np.logaddexp(0, z) - positives @ z + coef @ penalty @ coef / 2
        return value / total, ((rows * expit(z) - positives) @ design + penalty @ coef) / total

    bounds = [(None, None), *[(_LEAST_SLOPE, None)] * (width - 1)]
    result = minimize(objective, np.full(width, 0.5), jac=True, bounds=bounds, tol=1e-14)
    return np.asarray(result.x)


def residual_sums(
    scores: Floats, weight: Floats, positive: Floats, band: Ints | None = None
) -> Floats:
    """Return the sums that :func:`calibration_error` needs. Those of different rows add.

    The shape is (4, bands): the weight, the residual, its square, and the weighted ``s(1 − s)``. By
    default the bands are those of the score ``s``.
    """
    band = np.searchsorted(_BINS, scores) if band is None else band
    residual = positive - weight * scores
    terms = weight, residual, residual**2, weight * scores * (1 - scores)
    return np.array([np.bincount(band, term, len(_BINS) + 1) for term in terms])


def calibration_error(sums: Floats) -> float:
    """The root mean square distance of the scores from the rate of positives at each score.

    It is 0 unless that stands well out from the noise, and for 0/1 decisions, which claim no more.
    """
    weight, residual, square, softness = sums[:, sums[0] > 0]
    excess, noise = (residual**2 - square) / weight, square / weight
    clear = softness.any() and excess.sum() > 4 * math.sqrt(2 * noise @ noise)
    return math.sqrt(excess.sum()) if clear else 0.0


def ranking_auc(scores: Floats, people: Block) -> Estimate:
    """The AUC of scores that have one entry for each of these people."""
    return ScoreDistribution.of(people, scores).auc()


def refuse_backwards(auc: Estimate, name: str, counts: GroupCounts, of: int = 1) -> None:
    """Refuse a score that clearly ranks backwards. It is one ``of`` so many that are checked."""
    # Among few rows the estimated error can be tiny by luck, so that of pure noise is its floor.
    by_label = counts.rows.sum() * np.array([1 - counts.base_rate, counts.base_rate])
    se = max(auc.se, math.sqrt((1 / by_label).sum() / 12))
    if auc.value - ndtri(_FALSE_ALARM / of) * se < 0.5:
        raise InputError(backwards_note(auc.value, name, counts))


def backwards_note(auc: float, name: str, counts: GroupCounts) -> Note:
    """The warning for a score that ranks backwards, as a risk of the other outcome does."""
    text = (
        "{name} ranks the outcome backwards (AUC {auc:.3f}): it is lower for the positive "
        "label, {positive!r}, than for {negative!r}. If it predicts {negative!r}, pass 1 minus "
        "it. If {negative!r} is the good outcome, give {other}."
    )
    negative, positive = counts.labels
    fields = {"negative": negative, "positive": positive, "other": Option("pos_label", negative)}
    return Note.warning("backwards", text, name=name, auc=auc, **fields)


def check_calibrate(value: object) -> None:
    if not isinstance(value, bool | np.bool_):
        raise unusable("calibrate", value, "Pass True or False.")
