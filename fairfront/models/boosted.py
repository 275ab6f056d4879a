"""The boosted class: least squares on columns that cross-fitted learners make.

The learners are fitted once and then held fixed. What is left to choose is a weight for each of the
few columns in ``boosted_model``, so every point of the frontier is a convex quadratic program.

Scores of two labels lie strictly inside (0, 1), and the number of threads changes nothing.

- Two groups need five rows in each cell, and each group past two adds a learner.
- Past 200,000 rows (fewer if they hold over 100 values each) the learners are fitted on a random
  draw, with a note. The figures and the certificate use all rows.
- A small group's learners read a draw of the other rows: five for each of its own, from 10,000
  to 35,000. On large tables the trees take longer steps, and ridge reads a draw too.
- A table of counts is refused. Sampling weights are fine.
- Fitting needs the system's OpenMP runtime, and the error says how to install it. Scoring does not.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np
from numpy.polynomial import Polynomial

from fairfront.data.basis import build_basis
from fairfront.data.column_roles import as_columns, read_monotone
from fairfront.data.sample import Block
from fairfront.data.sampling import check_seed
from fairfront.errors import Note
from fairfront.linalg.matrix import Floats
from fairfront.metrics.gaps import Gaps
from fairfront.models.base import ClassRecord, Hypothesis, Problem
from fairfront.models.boosted_model import CALIBRATION, N_PLAIN, TERMS, BoostedModel, LearntColumns
from fairfront.models.features import Inputs
from fairfront.models.learners.crossfit import cross_fit
from fairfront.models.learners.estimates import FOLDS, CrossFit
from fairfront.models.least_squares import LeastSquaresOracle
from fairfront.solvers.backend import LOCK
from fairfront.solvers.coefficients import Coordinates
from fairfront.solvers.restrictions import Restrictions

# The pieces of [0, 1] on which a slope is bounded. With eight, the bound is short of the slope by
# at most 1/512 of the slope's second derivative.
_PIECES = 8

_SCOPE = (
    "The certificate covers {kind}combinations of {count} columns made from these fitted ridge and "
    "tree learners, not all boosted trees: the learners' own score, which may be flattened, with "
    "corrections whose weights are at most {reach:.2g}. It and the figures are of out-of-fold "
    "scores. New rows get the mean of the {folds} folds' learners, which flatters the training "
    "rows."
)
# On this many rows a correction may weigh as much as the score itself.
_FULL_WEIGHT_ROWS = 2500


class BoostedOracle(LeastSquaresOracle):
    """Least squares on the training rows' out-of-fold columns, with bounded weights."""

    def __init__(self, problem: Problem, fit: CrossFit, monotone: bool) -> None:
        sample, features = problem.sample, LearntColumns(fit.learners, fit.seed)
        if monotone:
            features = replace(features, ranges=_ranges(problem, features, fit))
        inputs = Inputs(sample.encoder, features)
        basis = build_basis(features.out_of_fold(sample, fit))
        count, rows = len(inputs.names), round(sample.counts.rows.sum())
        reach = math.sqrt(rows / _FULL_WEIGHT_ROWS)
        with LOCK:
            limits = Restrictions(Coordinates(basis, inputs.names, sample.counts.n_rows, True))
            limits.add_bounds(_weight_bounds(count, features.n_plain, reach, basis.unit))
            if monotone:
                limits.add_constraints(lambda m: {"monotone": slack(features, m.coef, cp.abs) >= 0})
        super().__init__(problem, inputs, basis, limits)
        kind = "monotone " if monotone else ""
        scope = Note("boosted_scope", _SCOPE, reach=reach, kind=kind, count=count, folds=FOLDS)
        self._notes = [scope, *fit.notes]

    def model(self, packed: Floats) -> BoostedModel:
        linear, features = super().model(packed), self.inputs.features
        params = linear.params()
        if isinstance(features, LearntColumns) and features.ranges is not None:
            # A solver meets the condition only to its tolerance. More of s makes up the rest.
            params["coefficients"][0] -= min(float(slack(features, linear.coef).min()), 0)
        return BoostedModel.from_params(self.inputs, **params)

    @property
    def notes(self) -> list[Note]:
        # The linear class's note on what its bounds cost would send users to a weaker class.
        return self._notes + self.outcome_notes + self.solvers.notes


@dataclass(frozen=True, kw_only=True)
class Boosted(Hypothesis):
    """Scores linear in what ridge and boosted trees learn of the label and the group.

    The learners are cross-fitted on five folds and then held fixed, so the class is convex under
    squared loss and every certificate is global. The group is never an input, but it is estimated
    from ``X``; a note says how well.

    Parameters
    ----------
    monotone : dict, optional
        ``{column: +1 or -1}``. The score never falls, or never rises, as that column alone grows.
        These columns are also kept out of the estimate of the group.
    exclude : list, optional
        Columns, by name or position, that the estimate of the group may not read. They still
        predict the label.
    seed : int
        Sets the folds and the trees' choice of columns.
    """

    monotone: Mapping[Any, int] | None = None
    exclude: Iterable[Any] = ()
    seed: int = 0

    _name = "boosted"
    _continuous = True
    shows_prices = False

    def __post_init__(self) -> None:
        check_seed(self.seed)
        as_columns(self.exclude)
        read_monotone(self.monotone)

    def record(self) -> ClassRecord:
        directions = list(map(list, read_monotone(self.monotone).items()))
        params = {"monotone": directions, "exclude": as_columns(self.exclude)}
        title = f"boosted (learnt group proxy{', monotone' if directions else ''})"
        return ClassRecord(self._name, params | {"seed": int(self.seed)}, title)

    def fit_learners(self, problem: Problem) -> CrossFit:
        """Cross-fit the learners. A policy uses them too, without the oracle."""
        return cross_fit(problem, read_monotone(self.monotone), self.exclude, int(self.seed))

    def start(self, problem: Problem) -> BoostedOracle:
        monotone = bool(read_monotone(self.monotone))
        # A group that is not compared still counts in the estimates of those that are.
        everyone = replace(problem, gaps=Gaps.of(problem.gaps.notion, problem.sample.counts))
        return BoostedOracle(problem, self.fit_learners(everyone), monotone)


def _weight_bounds(
    count: int, n_plain: int, reach: float, unit: float
) -> dict[int, tuple[float, float]]:
    """A box that holds the constants and each learner alone, and widens as sampling error falls.

    Learners that find nothing give nearly constant columns, and free weights would magnify those
    until they fitted the noise. The columns are standardised, so the weights are in ``unit``.
    """
    most = unit * (1 + reach)
    wider = {0: (0.0, most), n_plain - 1: (-most / 2, most / 2)}
    return dict.fromkeys(range(count), (-unit * reach, unit * reach)) | wider


def _ranges(problem: Problem, features: LearntColumns, fit: CrossFit) -> Any:
    """The least and the greatest of each of the features' ``ratios``, over the training rows."""

    def ends(block: Block) -> Any:
        ratios = features.ratios(fit.out_of_fold(block))
        return ratios.min(axis=1, initial=np.inf), ratios.max(axis=1, initial=-np.inf)

    low, high = zip(*problem.sample.rows.map(ends), strict=True)
    return np.array([np.min(low, axis=0), np.max(high, axis=0)])


def slack(features: LearntColumns, coef: Any, absolute: Callable[[Any], Any] = np.abs) -> Any:
    """Values, concave in ``coef``, that prove the score monotone if none is negative.

    Monotone features reach the score only through the two learners' probabilities of the label, and
    each of those is monotone in them. The score is a cubic in their mean ``s``, plus ``c`` times
    their difference. So it rises with both if its slope in ``s`` is at least ``2|c|``, for every
    ``s`` and every value of the proxy within ``features.ranges``. That slope is a quadratic, which
    is no lower than the least of its Bézier control points.

    ``coef`` is an array, or a cvxpy expression with ``absolute=cp.abs``.
    """
    assert features.ranges is not None
    if features.learners.continuous:  # the slope in s is one weight
        return coef[:1] - 2 * absolute(coef[1])
    middle, half = features.ranges.mean(axis=0), np.diff(features.ranges, axis=0)[0] / 2
    plain = np.column_stack([_control_points(shape) for shape in CALIBRATION])
    least = plain @ coef[: N_PLAIN - 1] - 2 * absolute(coef[N_PLAIN - 1])
    # One row for each contrast, since one cvxpy expression for each would be slow to compile.
    proxies = coef[N_PLAIN:].reshape((len(features.contrasts), len(TERMS)), order="C")
    strata = np.array([contrast.stratum for contrast in features.contrasts])
    for rows in (np.flatnonzero(strata == stratum) for stratum in np.unique(strata)):
        within = features.contrasts[rows[0]].within
        points = np.array([_control_points(term.shape * within) for term in TERMS])
        for learner in (0, 1):
            slopes = proxies[rows] @ (points * [[term.mix[learner]] for term in TERMS])
            least = least + middle[learner, rows] @ slopes - half[learner, rows] @ absolute(slopes)
    return least


def _control_points(shape: Polynomial) -> Floats:
    """The Bézier control points of a cubic's slope, on each piece of [0, 1]."""
    slope, knots = shape.deriv(), np.linspace(0, 1, _PIECES + 1)
    between = slope(knots[:-1]) + slope.deriv()(knots[:-1]) / (2 * _PIECES)
    return np.concatenate([slope(knots), between])
