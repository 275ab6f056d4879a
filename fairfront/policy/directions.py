"""Directions: the numbers whose effect on the outcome is clear, so that no policy may turn it."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from scipy.special import expit
from scipy.stats import rankdata

from fairfront.data.column_roles import (
    as_columns,
    column_position,
    excluded_features,
    monotone_signs,
    read_monotone,
)
from fairfront.data.encoding import Encoder
from fairfront.data.sample import Block
from fairfront.data.sampling import sample_rows, uniform
from fairfront.errors import Note
from fairfront.linalg.matrix import Bools, Floats, Ints, Matrix
from fairfront.models.around import Around
from fairfront.models.base import Hypothesis, Problem
from fairfront.models.boosted import Boosted
from fairfront.models.limits import WithLimits
from fairfront.models.scorecard import Scorecard
from fairfront.policy.rule import DecisionModel
from fairfront.policy.terms import Amounts

_CLEAR, _CONFIRMED = 3.0, 2.0  # standard errors of a trend beside the other columns, and alone
# A turn must be sure, in standard errors, and not trivial, as a share of the effect's range.
_TURN, _DIP = 2.0, 0.05
_DETERMINED = 0.95  # the R² beyond which a column's own effect cannot be told
_ROWS, _VALUES = 40_000, 4e6  # the most that trends are judged on
_MANY = 0.05  # of the approved
_ALLOWED = (
    "As {reversible} allows, merit can count against people. If it improved by a standard "
    "deviation, each of these would lose this share of the approved their approval: {listed}."
)
_UNEVEN = (
    "The correction counts some numbers against their trend. If one improved by a standard "
    "deviation, this share of the approved would be declined: {listed}. Their effect on the "
    "outcome turns, so they have no direction unless the class gives them one."
)
_DOUBTFUL = (
    "The way that {columns} should count is in doubt: the effect beside the other columns is not "
    "seen alone. The score follows that effect, and the correction adds nothing to it."
)


class Approvals(NamedTuple):
    """A rule, some rows that it approves, and the features of all the rows."""

    rule: DecisionModel
    approved: Block
    everyone: Matrix

    def lost(self, signs: Ints) -> dict[str, float]:
        """For these directions, the share of the approved who would be declined if they improved.

        The improvement is one standard deviation. Columns that decline nobody are left out.
        """
        encoder, weight, shares = self.rule.inputs.encoder, self.approved.weight, {}
        for k in np.flatnonzero(signs).tolist() if len(weight) else ():
            values = self.everyone.affine(np.eye(1, 1 + len(signs), 1 + k)[0])
            X = self.approved.X.toarray()
            X[:, k] = np.clip(X[:, k] + signs[k] * values.std(), values.min(), values.max())
            if share := weight @ (self.rule.margin_encoded(Matrix.of(X)) <= 0) / weight.sum():
                shares[encoder.columns[encoder.owners[k]].name] = float(share)
        return dict(sorted(shares.items(), key=lambda item: -item[1]))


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

    encoder: Encoder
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

    def by_name(self, values: Ints | Bools) -> dict[str, int]:
        """The features' values that are not 0, by the names of the user's columns."""
        columns, owners = self.encoder.columns, self.encoder.owners
        return {columns[owners[k]].name: int(values[k]) for k in np.flatnonzero(values)}

    @property
    def notes(self) -> list[Note]:
        barred = list(self.by_name(self.barred))
        return [Note("no_direction", _DOUBTFUL, columns=barred)] if barred else []

    def warnings(self, policy: Approvals, baseline: Approvals) -> list[Note]:
        """Warn of the reversals that were allowed, and of those in a trend that turns."""
        allowed, notes = policy.lost(self.merit * self.reversible), []
        uneven = self.beside * (self.alone == self.beside) * self.turns
        after, before = policy.lost(uneven), baseline.lost(uneven)
        worse = {name: lost for name, lost in after.items() if lost > before.get(name, 0) + _MANY}
        for text, shares in (_ALLOWED, allowed), (_UNEVEN, worse):
            if listed := ", ".join(f"{name!r} ({share:.1%})" for name, share in shares.items()):
                notes.append(Note.warning("reversal", text, listed=listed, columns=list(shares)))
        return notes

    def imposed_on(self, hypothesis: Any, features: Bools | bool = True) -> Any:
        """The class, held to the directions learnt for these features as well as to its own."""
        learnt = (self.kept - self.given) * features
        if not learnt.any():
            return hypothesis
        if not _takes_bounds(hypothesis):
            monotone = read_monotone(hypothesis.monotone) | self.by_name(learnt)
            return replace(hypothesis, monotone=monotone)
        bounds, known = dict(hypothesis.coef_bounds or {}), _bounds(hypothesis, self.encoder)
        for k in np.flatnonzero(learnt).tolist():
            low, high = known.get(k, (None, None))
            bounds[k] = (0, high) if learnt[k] > 0 else (low, 0)
        return replace(hypothesis, coef_bounds=bounds)


def directions_of(
    hypothesis: Hypothesis, problem: Problem, amounts: Amounts, labels: bool, reversible: Any
) -> Directions:
    """The user's directions, and those that the data show. A payoff or a use is given none.

    Without ``labels``, outcomes are drawn by the user's score.
    """
    encoder, owners = problem.sample.encoder, problem.sample.encoder.owners
    given = monotone_signs(encoder, read_monotone(getattr(hypothesis, "monotone", None)))
    for k, (low, high) in _bounds(hypothesis, encoder).items():
        given[k] = 1 if low >= 0 else -1 if high <= 0 else 0
    if isinstance(reversible, bool | np.bool_):
        free = np.full(len(owners), reversible)
    else:
        named = [column_position(encoder, name, "reversible") for name in as_columns(reversible)]
        free = np.isin(owners, named)
    (alone, beside), turns = np.zeros((2, len(owners)), np.intp), np.zeros(len(owners), bool)
    if not (isinstance(hypothesis, Boosted | Scorecard) or _takes_bounds(hypothesis)):
        return Directions(encoder, given, alone, beside, turns, free)
    rows = sample_rows(problem.sample, 0, min(_ROWS, _VALUES / len(owners)))
    X, label, read = rows.X.toarray(), rows.positive / rows.weight, np.ones(len(owners), bool)
    if isinstance(hypothesis, Around):
        # The score would absorb the effect of every other column.
        columns = hypothesis.fit_columns(problem.sample)[0]
        read[columns.score] = False
        rising = not columns.calibration or columns.calibration.rising
        alone[columns.score] = beside[columns.score] = 1 if rising else -1
        if not labels:
            label = (uniform(rows.index, 1) < columns.scores(rows.X)).astype(float)
    numeric = np.array([column.levels is None for column in encoder.columns])[owners]
    numeric &= np.diff(owners, prepend=-1) > 0  # the others flag missing values
    numeric &= read & ~amounts.features(encoder)
    numeric[excluded_features(encoder, hypothesis.unread)] = False
    source = owners.copy()
    for levels in _one_hot_sets(X, numeric):
        numeric[levels], source[levels] = False, source[levels.start]
    if numeric.any():
        at = np.flatnonzero(numeric[read])
        trends = clear_signs(X[:, read], source[read], at, label, rows.weight)
        beside[numeric], turns[numeric] = trends
        alone[numeric] = _marginal_signs(X[:, numeric], label, rows.weight)
    return Directions(encoder, given, alone, beside * (given == 0), turns, free)


def _takes_bounds(hypothesis: Hypothesis) -> bool:
    """Whether the class has ``coef_bounds`` on the encoded features themselves."""
    plain = type(hypothesis).feature_map is Hypothesis.feature_map
    return isinstance(hypothesis, Around) or (isinstance(hypothesis, WithLimits) and plain)


def _bounds(hypothesis: Any, encoder: Encoder) -> dict[int, tuple[float, float]]:
    """The user's bounds, by position. The class itself refuses any that name no feature."""
    names, bounds = encoder.plain_features, _takes_bounds(hypothesis) and hypothesis.coef_bounds
    return {
        k: (-np.inf if low is None else low, np.inf if high is None else high)
        for k, name in enumerate(names)
        for feature, (low, high) in (bounds or {}).items()
        if feature in (name, k, k - len(names))
    }


def _one_hot_sets(X: Floats, numeric: Bools) -> list[slice]:
    """The runs of three or more 0/1 columns in which every row has a single 1.

    Such a run is one category, and nobody can have more of one level alone. A flag beside its
    opposite is still a flag, so it keeps its direction.
    """
    flags, sets, start = numeric & ((X == 0) | (X == 1)).all(axis=0), [], 0
    while start < len(flags):
        ones, stop = np.zeros(len(X)), start
        while stop < len(flags) and flags[stop] and not ones @ X[:, stop]:
            ones, stop = ones + X[:, stop], stop + 1
        if found := ones.all() and X[:, start:stop].any(axis=0).sum() > 2:
            sets.append(slice(start, stop))
        start = stop if found else start + 1
    return sets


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


def _marginal_signs(X: Floats, label: Floats, weight: Floats) -> Ints:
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
