"""Directions: the numbers whose effect on the outcome is clear, so that no policy may turn it."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.special import expit
from scipy.stats import rankdata

from fairfront.linalg.matrix import Bools, Floats, Ints

_CLEAR, _CONFIRMED = 3.0, 2.0  # standard errors of a trend beside the other columns, and alone
# A turn must be sure, in standard errors, and not trivial, as a share of the effect's range.
_TURN, _DIP = 2.0, 0.05
_DETERMINED = 0.95  # the R² beyond which a column's own effect cannot be told


@dataclass(frozen=True, eq=False)
class Directions:
    """What is known of the way that each encoded feature should count.

    Attributes
    ----------
    given, alone, beside : array of +1, −1 or 0
        The user's signs; each feature's trend by itself; and, where no sign is given, its clear
        trend beside the other columns.
    turns : array of bool
        Whether that trend turns back somewhere.
    reversible : array of bool
        The features that the user allows to count either way.
    """

    given: Ints
    alone: Ints
    beside: Ints
    turns: Bools
    reversible: Bools

    @property
    def kept(self) -> Ints:
        """The directions that a policy keeps."""
        return self.given + np.where(self.reversible | (self.alone != self.beside), 0, self.merit)

    @property
    def merit(self) -> Ints:
        """The better way of each feature that has a clear effect with no turn."""
        return np.asarray(self.alone * (self.beside != 0) * ~self.turns)

    @property
    def barred(self) -> Bools:
        """The features that may not carry the correction, since either way might punish merit."""
        in_doubt = (self.beside != 0) & (self.beside != self.alone) & ~self.turns
        return np.asarray(in_doubt & ~self.reversible)

    @property
    def uneven(self) -> Ints:
        """The better way, on the whole, of each feature whose trend is clear but turns."""
        return np.asarray(self.beside * (self.alone == self.beside) * self.turns)


def clear_signs(
    X: Floats, owner: Ints, numeric: Ints, label: Floats, weight: Floats
) -> tuple[Ints, Bools]:
    """+1, −1 or 0 for the trend of each ``numeric`` feature, and whether it turns.

    In an additive logistic model of broken lines, the trend must be ``_CLEAR`` standard errors. In
    one of steps, a turn is a stretch that runs back by ``_TURN`` of them plus ``_DIP`` of the
    range. Source columns (by ``owner``) that all but determine a number are left out of its model.
    """
    weight = weight / (weight @ weight) * weight.sum()  # sums to the effective rows
    pieces = int(np.clip(weight.sum() / (20 * max(len(numeric), 1)), 3, 6))
    knots = {j: _knots(X[:, j], pieces) for j in numeric}
    parts = [_ramps(x, knots[j]) if j in knots else x[:, None] for j, x in enumerate(X.T)]
    feature = np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])
    lines = np.hstack(parts)
    # A broken line overshoots a step, and steps leave some of a correlated column's effect behind.
    designs = lines, np.where(np.isin(feature, numeric), lines > 0.5, lines)
    standard = (X - X.mean(axis=0)) / np.where(np.ptp(X, axis=0), X.std(axis=0), np.inf)
    correlation = standard.T @ standard / len(X) + 1e-6 * np.eye(X.shape[1])
    signs, fits = np.zeros(len(numeric), np.intp), dict[bytes, list[tuple[Floats, Floats]]]()
    turns = np.zeros(len(numeric), bool)
    for k, j in enumerate(numeric):
        if len(knots[j]) < 2:
            continue
        kept = _apart(correlation, owner, j)[feature]
        if kept.tobytes() not in fits:
            fits[kept.tobytes()] = [_logistic(each[:, kept], label, weight) for each in designs]
        at, widths = np.flatnonzero(feature[kept] == j), np.diff(knots[j]) / np.ptp(knots[j])
        broken, (rises, cov) = ((b[at], v[np.ix_(at, at)]) for b, v in fits[kept.tobytes()])
        line = np.linalg.solve(broken[1], widths)
        trend = line @ broken[0] / np.sqrt(line @ widths)
        heights = np.tri(len(at) + 1, len(at), -1)
        stretches = np.subtract(*heights[np.array(np.triu_indices(len(heights), 1))])
        back = np.sign(trend) * stretches @ rises
        error = np.sqrt(((stretches @ cov) * stretches).sum(axis=1))
        turns[k] = (back - _TURN * error > _DIP * np.ptp(heights @ rises)).any()
        signs[k] = np.sign(trend) * (abs(trend) >= _CLEAR)
    return signs, turns


def marginal_signs(X: Floats, label: Floats, weight: Floats) -> Ints:
    """+1, −1 or 0 for each column alone, by the covariance of its ranks with the label."""
    ranks = rankdata(X, axis=0) / len(X)
    ranks -= np.average(ranks, axis=0, weights=weight)
    terms = ranks * (weight * (label - np.average(label, weights=weight)))[:, None]
    trend, error = terms.sum(axis=0), np.linalg.norm(terms, axis=0)
    return np.asarray(np.sign(trend) * (np.abs(trend) > _CONFIRMED * error), np.intp)


def _knots(x: Floats, pieces: int) -> Floats:
    """Quantiles, with no one value counting for much, since many numbers are mostly 0."""
    values, counts = np.unique(x, return_counts=True)
    mass = np.minimum(counts, max((len(x) - counts.max()) / pieces, 1))
    levels = np.linspace(0.02, 0.98, pieces + 1)
    return np.unique(np.quantile(values, levels, weights=mass, method="inverted_cdf"))


def _ramps(x: Floats, knots: Floats) -> Floats:
    return np.asarray(np.clip((x[:, None] - knots[:-1]) / np.diff(knots), 0, 1))


def _apart(correlation: Floats, owner: Ints, j: int) -> Bools:
    """The features to keep, once the source columns that determine feature ``j`` are dropped."""
    kept = np.ones(len(owner), bool)
    while True:
        others = np.flatnonzero(kept & (owner != owner[j]))
        coef = np.linalg.solve(correlation[np.ix_(others, others)], correlation[others, j])
        if (parts := coef * correlation[others, j]).sum() < _DETERMINED:
            return kept
        kept &= owner != np.bincount(owner[others], parts).argmax()


def _logistic(design: Floats, label: Floats, weight: Floats) -> tuple[Floats, Floats]:
    """Coefficients and their covariance. A faint ridge copes with one-hots and separation."""
    design = (design - design.mean(axis=0)) / np.maximum(np.ptp(design, axis=0), 1e-9)
    design = np.c_[design, np.ones(len(design))]
    coef, ridge = np.zeros(design.shape[1]), 0.1 * np.eye(design.shape[1])
    for _ in range(25):
        fitted = expit(design @ coef)
        rooted = design * np.sqrt(weight * fitted * (1 - fitted))[:, None]
        inverse = linalg.inv(rooted.T @ rooted + ridge)
        step = inverse @ ((weight * (label - fitted)) @ design - ridge @ coef)
        coef += step / max(1, np.abs(design @ step).mean() / 2)
        if np.abs(step).max() < 0.01:
            break
    scores = design * (weight * (label - fitted))[:, None]
    return coef, inverse @ (scores.T @ scores + ridge) @ inverse
