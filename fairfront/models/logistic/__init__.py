"""The logistic class: scores ``σ(w·x + b)``.

The imbalance is not convex in ``w``, so a point is a local optimum. Under log loss, convex
relaxations then bound how much better any other model could be.

- ``derivatives``: one pass over the rows, for the loss, the means and their derivatives.
- ``descent``: Newton steps from a start to one local optimum.
- ``restarts``: where descents start, so that they reach the best local optima.
- ``bounds``: the global lower bounds.

This module holds the class, its oracle, and the check for values too extreme to fit.

Larger tables get fewer random starts. There are none once distinct rows times rank passes 400,000,
on Dask, or under ``coef_bounds`` or ``constraints``. From 200,000 rows on, and on Dask, the search
is planned on a subsample, and a descent with far to go starts there.

A row's term in ``L + λI`` is convex when ``|λ·c| ≤ 1``, for its contrast ``c``. With several gaps,
``λ·c`` is the sum of their contrasts times their duals. With estimated groups ``|c|`` can exceed
``1/η``, so a bound on its largest value is used.

Tightening needs absolute gain, no ``max_norm`` or constraints, and a table in memory whose distinct
rows times rank is at most 5,000,000. From 400,000 rows on, and on Dask, a solve computes at most
three bounds, or one under directed gain. After a subsample, directed gain gets none if even an
exact one at the answer would leave a violation over 0.1.

At two numerical limits a warning names the columns, and the certificate is local.

- A combination of columns varies by under 1e-10 of their spread, yet by more than rounding, so it
  cannot be fitted. Under ``constraints``, the threshold is 1e-6.
- In a logistic model, a column's range is over 1e6 times its range among the rows whose scores are
  not saturated at 0 or 1. Past 1e9 the column is refused. A combination of dense columns gets the
  warning past about 1e8, and one with sparse columns is not checked.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
from scipy.special import expit

from fairfront.data.basis import Basis
from fairfront.data.passes import Rows
from fairfront.data.sample import Block
from fairfront.data.sampling import subsample
from fairfront.errors import InputError, Message, Note, Option
from fairfront.linalg.matrix import Bools, Floats, stack_triangles
from fairfront.models.base import Problem, Solved
from fairfront.models.features import Inputs
from fairfront.models.limits import WithLimits
from fairfront.models.logistic.bounds import tighten
from fairfront.models.logistic.descent import Iterate, drive
from fairfront.models.logistic.restarts import LocalOracle
from fairfront.solvers.restrictions import Restrictions
from fairfront.solvers.target import Support, Target

# A row is settled when its weighted error is this small beside the mean weight.
_SETTLED = 1e-2
_ROUNDING = 1e-12  # a relative spread under this counts as none
_SLAB = 8192  # rows at a time in a QR factorisation

# A baseline with less loss than this has separated the labels.
_SEPARATED = 1e-6
# The ratios of ranges at which a feature gets a warning, a combination does, and a feature is
# refused.
_EXTREME, _JOINTLY_EXTREME, _TOO_EXTREME = 1e6, 1e8, 1e9
# Extreme combinations are sought only if some direction has less curvature than this.
_SATURATING = 1e-2
# From the first count on, a subsample repays itself in memory too. From the second, global bounds
# are rationed.
_MANY_ROWS, _COSTLY_ROWS = 200_000, 400_000
# Distinct rows times rank. Tightening passes over them hundreds of times.
_MOST_TIGHTENED = 5_000_000


@dataclass(frozen=True, kw_only=True)
class Logistic(WithLimits):
    """Scores ``σ(w·x + b)``, under log loss or squared loss.

    Points are local optima. Under log loss the certificate adds a global bound. The parameters
    are those of :class:`Linear`, without ``bounded`` and ``m.mean_score``. By default
    ``max_norm`` is "auto": "cv" if there are under 20 rows of the rarer label for each coefficient,
    and otherwise None, which is no limit.
    """

    max_norm: float | Literal["auto", "cv"] | None = "auto"

    _name = "logistic"
    _losses = ("log", "squared")
    _linear = False

    def oracle_in(
        self, problem: Problem, inputs: Inputs, basis: Basis, limits: Restrictions | None
    ) -> "LogisticOracle":
        return LogisticOracle(problem, inputs, basis, limits)


class LogisticOracle(LocalOracle):
    """The local search on all the rows, with global bounds on what it may have missed.

    Where the rows are many or on Dask, ``subsample`` is a :class:`LocalOracle` on a few of them.
    Its optima serve as starts.
    """

    def __init__(
        self, problem: Problem, inputs: Inputs, basis: Basis, limits: Restrictions | None
    ) -> None:
        super().__init__(problem, inputs, basis, limits)
        self.lower_bounds, counts = self, self.gaps.counts
        self.costly_passes = counts.n_rows >= _COSTLY_ROWS or not basis.rows.in_memory
        large = self.costly_passes or counts.n_rows >= _MANY_ROWS
        if large and (rows := subsample(basis.rows, counts, basis.rank)) is not None:
            # The subsample gives only starts, and its retries stay out of the notes.
            problem = replace(problem, solvers=self.solvers.fresh(draft=True))
            self.subsample = LocalOracle(problem, inputs, replace(basis, rows=rows), limits)

    def _check_extremes(self, fit: Iterate) -> None:
        """Warn of or refuse values far outside the rest, such as 999999999 for "unknown".

        Such a row's score saturates, but its size hides the other rows' curvature from the
        decrement. A descent can then stop far from an optimum.
        """
        rows, names = self.basis.rows, self.inputs.names
        ratios = extremeness(rows, fit.packed)
        if (worst := ratios.max(initial=1)) > _EXTREME:
            self.extreme_values = _too_extreme(f"Feature {names[ratios.argmax()]!r}", worst)
            if worst > _TOO_EXTREME:
                raise InputError(self.extreme_values)
        elif np.linalg.eigvalsh(fit.hessian)[0] < _SATURATING:
            ratios = joint_extremeness(rows, fit.packed, ~self.basis.packing.sparse)
            if (worst := ratios.max(initial=1)) > _JOINTLY_EXTREME:
                involved = " and ".join(repr(names[k]) for k in np.argsort(-ratios)[:2])
                subject = f"A combination of features, chiefly {involved},"
                self.extreme_values = _too_extreme(subject, worst)

    @property
    def can_tighten(self) -> bool:
        few = self.evaluator.n_distinct * self.basis.rank <= _MOST_TIGHTENED
        return self.provable and not self.restrictions and few

    def supports(self, points: Sequence[Solved], *, tight: bool = False) -> list[Support]:
        """A line under the whole frontier for each point that is not yet proved global.

        The minimum of the convex envelope of the point's Lagrangian is a lower bound on ``L + λI``.
        With ``tight``, :func:`tighten` tries to raise it.
        """
        lines, descent = [], self.descent(Target())
        points = [p for p in points if self.provable and not p.support and p.multiplier]
        runs = [replace(descent, envelope=p.state.multipliers).start(p.state) for p in points]
        for point, end in zip(points, drive(self.evaluator, runs), strict=True):
            if isinstance(end, Iterate):
                least = end.derivatives.figures.loss
                if tight:
                    terms = self.evaluator.row_terms(point.state.multipliers)
                    least = max(least, tighten(*terms, point.state.at, end.at))
                loss = least - end.decrement - point.multiplier * point.imbalance
                lines.append(Support(point.imbalance, loss, point.multiplier))
        return lines

    @property
    def notes(self) -> list[Note]:
        notes = self.solvers.notes + self.basis_notes
        notes += self.restrictions.notes if self.restrictions else []
        if why := self.extreme_values:
            notes.append(Note.warning("extreme_values", "nothing global is proved. {why}", why=why))
        if self.points and self.points[0].loss < _SEPARATED:
            text = (
                "The features separate the labels perfectly, so no finite model is the most "
                "accurate and the coefficients' size is arbitrary. Look for a column that leaks "
                "the label, or set {option}."
            )
            notes.append(Note.warning("separated", text, option=Option("max_norm")))
        return notes


def extremeness(rows: Rows[Block], packed: Floats) -> Floats:
    """For each feature, its range in all rows over its range in the open rows.

    A row is *settled* if the model ``packed`` predicts it all but exactly, and *open* otherwise.
    Only open rows still shape the fit.
    """
    ends: Floats = rows.fold(partial(_ends, packed), np.maximum)
    low, high, open_low, open_high = ends
    ordinary = open_high + open_low
    # A feature that is constant in the open rows only separates the others, which is harmless.
    varies = ordinary > _ROUNDING * np.maximum(np.abs(open_low), np.abs(open_high))
    return np.asarray(np.where(varies, (high + low) / np.where(varies, ordinary, 1), 1))


def joint_extremeness(rows: Rows[Block], packed: Floats, dense: Bools) -> Floats:
    """Roughly the same for the worst combination of dense features, such as two dates' difference.

    Each feature gets that figure times its part in the combination, of which the largest is 1.
    """
    columns = np.eye(len(packed))[:, np.append(True, dense)]
    open_rows, settled = rows.fold(partial(_triangles, packed, columns), stack_triangles)
    scale = np.linalg.norm(open_rows, axis=0)
    scale[scale == 0] = 1
    _, values, vectors = np.linalg.svd(open_rows / scale)
    varies, ratios = values > _ROUNDING, np.zeros(len(packed) - 1)
    if varies.any():
        # Each direction has a mean square of 1 in the open rows, which the intercept counts.
        directions = scale[0] * vectors[varies].T / values[varies]
        _, reach, mixes = np.linalg.svd(settled / scale @ directions)
        parts = np.abs(directions @ mixes[0])[1:]
        ratios[dense] = reach[0] * parts / parts.max(initial=1e-300)
    return ratios


def _is_open(packed: Floats, block: Block) -> Bools:
    """Which rows the model has not settled."""
    error = np.abs(block.weight * expit(block.X.affine(packed)) - block.positive)
    return np.asarray(error * len(error) > _SETTLED * block.weight.sum())


def _triangles(packed: Floats, columns: Floats, block: Block) -> Floats:
    """The QR triangles of the open and of the settled rows, in the given columns.

    Gram matrices would square the ratio that is sought, and lose it to rounding.
    """
    is_open, both = _is_open(packed, block), np.zeros((2, columns.shape[1], columns.shape[1]))
    for rows, X in block.X.slabs(_SLAB):
        values, chosen = X.affine(columns), is_open[rows]
        both[0] = stack_triangles(both[0], values[chosen])
        both[1] = stack_triangles(both[1], values[~chosen])
    return both


def _ends(packed: Floats, block: Block) -> Floats:
    """Each feature's greatest ``−x`` and ``x`` in all rows, and then in the open rows."""
    open_rows = block.X.take(np.flatnonzero(_is_open(packed, block)))
    return np.vstack([block.X.reach(), open_rows.reach()])


def _too_extreme(subject: str, ratio: float) -> Message:
    return Message(
        f"{subject} has a range {ratio:.0e} times its ordinary range, which a logistic fit "
        "cannot resolve reliably. Mark a placeholder such as 999999999 as missing, cap the values, "
        "or take logarithms."
    )
