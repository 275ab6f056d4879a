"""The boosted class."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import cvxpy as cp
import numpy as np

from fairfront.data.basis import build_basis
from fairfront.data.folds import check_folding
from fairfront.data.sample import Block
from fairfront.errors import InputError
from fairfront.hypotheses.base import ClassRecord, Hypothesis, Problem
from fairfront.hypotheses.boosted.features import LearntColumns
from fairfront.hypotheses.boosted.monotone import slack
from fairfront.hypotheses.features import Inputs
from fairfront.hypotheses.learners.columns import as_columns
from fairfront.hypotheses.learners.crossfit import CrossFit, cross_fit
from fairfront.hypotheses.learners.fitted import FOLDS
from fairfront.hypotheses.least_squares.interior import InteriorModel
from fairfront.hypotheses.least_squares.mapped import MappedOracle
from fairfront.hypotheses.models import LinearModel
from fairfront.messages import Note, Option
from fairfront.programs.coefficients import Coordinates
from fairfront.programs.restrictions import Restrictions
from fairfront.programs.solvers import LOCK

_SCOPE = (
    "The certificate covers every {kind}combination of {count} columns made from these fitted "
    "ridge and tree learners, not all boosted trees. It and the figures are of out-of-fold scores. "
    "New rows get the mean of the {folds} folds' learners, which flatters the training rows."
)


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
        check_folding(FOLDS, self.seed)
        as_columns(self.exclude)
        self._directions()

    def _directions(self) -> dict[Any, int]:
        """A record holds them as pairs, since JSON would turn a position into a name."""
        given: Any = {} if self.monotone is None else self.monotone
        pairs = list(given.items()) if isinstance(given, Mapping) else given
        if not (isinstance(pairs, list) and all(map(_is_direction, pairs))):
            raise InputError(
                "{option} is not usable. Give each column +1 if the score may only rise with it, "
                "or -1 if it may only fall.",
                option=Option("monotone", self.monotone),
            )
        return {column: int(sign) for column, sign in pairs}

    def record(self) -> ClassRecord:
        directions = [[*as_columns(column), sign] for column, sign in self._directions().items()]
        params = {"monotone": directions, "exclude": as_columns(self.exclude)}
        title = f"boosted (learnt group proxy{', monotone' * bool(directions)})"
        return ClassRecord(self._name, params | {"seed": int(self.seed)}, title)

    def start(self, problem: Problem) -> MappedOracle:
        sample, seed, monotone = problem.sample, int(self.seed), self._directions()
        fit = cross_fit(sample, problem.gaps, monotone=monotone, exclude=self.exclude, seed=seed)
        features = LearntColumns(fit.learners, seed)
        if monotone:
            features = replace(features, ranges=_ranges(problem, features, fit))
        inputs = Inputs(sample.encoder, features)
        basis, limits = build_basis(features.out_of_fold(sample, fit.folds)), None
        if monotone:
            with LOCK:
                limits = Restrictions(Coordinates(basis, inputs.names, sample.census.n_rows, True))
                limits.add_own(lambda m: {"monotone": slack(features, m.coef, cp.abs) >= 0})
        fields = {"kind": "monotone " * bool(monotone), "count": len(inputs.names), "folds": FOLDS}
        notes = [Note("boosted_scope", _SCOPE, **fields), *fit.notes]
        return MappedOracle(problem, inputs, basis, limits, _finished, lambda _: notes)

    def shadow_prices(self, prices: dict[str, Any]) -> dict[str, Any]:
        return {}


def _is_direction(pair: Any) -> bool:
    if not (isinstance(pair, list | tuple) and len(pair) == 2):
        return False
    return isinstance(pair[0], str | Integral) and isinstance(pair[1], Real) and abs(pair[1]) == 1


def _ranges(problem: Problem, features: LearntColumns, fit: CrossFit) -> Any:
    def ends(block: Block) -> Any:
        ratios = features.ratios(fit.out_of_fold(block))
        return ratios.min(axis=1, initial=np.inf), ratios.max(axis=1, initial=-np.inf)

    low, high = zip(*problem.sample.rows.map(ends), strict=True)
    return np.array([np.min(low, axis=0), np.max(high, axis=0)])


def _finished(model: LinearModel) -> InteriorModel:
    features, coef = model.inputs.features, model.coef.copy()
    if isinstance(features, LearntColumns) and features.ranges is not None:
        # A solver meets the condition only to its tolerance. More of s makes up the rest.
        coef[0] -= min(slack(features, coef).min(), 0)
    params = model.params() | {"coefficients": coef.tolist()}
    return InteriorModel.from_params(model.inputs, **params)
