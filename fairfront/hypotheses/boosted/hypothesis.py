"""The boosted class."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

from fairfront.data.basis import build_basis
from fairfront.data.folds import check_seed
from fairfront.data.sample import Block
from fairfront.hypotheses.base import ClassRecord, Hypothesis, Problem
from fairfront.hypotheses.boosted.features import N_PLAIN, LearntColumns
from fairfront.hypotheses.boosted.monotone import slack
from fairfront.hypotheses.boosted.oracle import BoostedOracle
from fairfront.hypotheses.decisions.family import Quota, RuleFamily
from fairfront.hypotheses.decisions.learnt import boosted_family
from fairfront.hypotheses.decisions.terms import Amounts
from fairfront.hypotheses.features import Inputs
from fairfront.hypotheses.learners.columns import as_columns, read_monotone
from fairfront.hypotheses.learners.crossfit import CrossFit, cross_fit
from fairfront.hypotheses.learners.fitted import FOLDS
from fairfront.messages import Note
from fairfront.programs.coefficients import Coordinates
from fairfront.programs.restrictions import Restrictions
from fairfront.programs.solvers import LOCK

_SCOPE = (
    "The certificate covers {kind}combinations of {count} columns made from these fitted ridge and "
    "tree learners, not all boosted trees: the learners' own score, which may be flattened, with "
    "corrections whose weights are at most {reach:.2g}. It and the figures are of out-of-fold "
    "scores. New rows get the mean of the {folds} folds' learners, which flatters the training "
    "rows."
)
# On this many rows a correction may weigh as much as the score itself.
_FULL_WEIGHT_ROWS = 2500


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

    def __post_init__(self) -> None:
        check_seed(self.seed)
        as_columns(self.exclude)
        read_monotone(self.monotone)

    def record(self) -> ClassRecord:
        directions = list(map(list, read_monotone(self.monotone).items()))
        params = {"monotone": directions, "exclude": as_columns(self.exclude)}
        title = f"boosted (learnt group proxy{', monotone' * bool(directions)})"
        return ClassRecord(self._name, params | {"seed": int(self.seed)}, title)

    def _fit(self, problem: Problem) -> CrossFit:
        monotone, seed = read_monotone(self.monotone), int(self.seed)
        sample, gaps = problem.sample, problem.gaps
        return cross_fit(sample, gaps, monotone=monotone, exclude=self.exclude, seed=seed)

    def start(self, problem: Problem) -> BoostedOracle:
        sample, monotone, fit = problem.sample, read_monotone(self.monotone), self._fit(problem)
        features = LearntColumns(fit.learners, int(self.seed))
        if monotone:
            features = replace(features, ranges=_ranges(problem, features, fit))
        inputs = Inputs(sample.encoder, features)
        basis = build_basis(features.out_of_fold(sample, fit.folds))
        reach = math.sqrt(round(sample.census.rows.sum()) / _FULL_WEIGHT_ROWS)
        with LOCK:
            limits = Restrictions(Coordinates(basis, inputs.names, sample.census.n_rows, True))
            limits.add_bounds(_weight_bounds(len(inputs.names), reach))
            if monotone:
                limits.add_own(lambda m: {"monotone": slack(features, m.coef, cp.abs) >= 0})
        fields = {"kind": "monotone " * bool(monotone), "count": len(inputs.names), "folds": FOLDS}
        notes = [Note("boosted_scope", _SCOPE, reach=reach, **fields), *fit.notes]
        return BoostedOracle(problem, inputs, basis, limits, notes)

    def policies(self, problem: Problem, amounts: Amounts, quota: Quota) -> RuleFamily:
        fit = self._fit(problem)
        return boosted_family(problem.sample.encoder, fit, amounts, monotone=bool(self.monotone))

    def shadow_prices(self, prices: dict[str, Any]) -> dict[str, Any]:
        return {}


def _weight_bounds(count: int, reach: float) -> dict[int, tuple[float, float]]:
    """A box that holds the constants and each learner alone, and widens as sampling error falls.

    Learners that find nothing give nearly constant columns, and free weights would magnify those
    until they fitted the noise.
    """
    own = {0: (0.0, 1 + reach), N_PLAIN - 1: (-(1 + reach) / 2, (1 + reach) / 2)}
    return dict.fromkeys(range(count), (-reach, reach)) | own


def _ranges(problem: Problem, features: LearntColumns, fit: CrossFit) -> Any:
    def ends(block: Block) -> Any:
        ratios = features.ratios(fit.out_of_fold(block))
        return ratios.min(axis=1, initial=np.inf), ratios.max(axis=1, initial=-np.inf)

    low, high = zip(*problem.sample.rows.map(ends), strict=True)
    return np.array([np.min(low, axis=0), np.max(high, axis=0)])
