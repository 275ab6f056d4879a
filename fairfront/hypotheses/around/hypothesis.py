"""The class of corrections to a score that the user already has."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import cvxpy as cp
import numpy as np

from fairfront.data.arrays import Floats, Ints
from fairfront.data.basis import Basis, build_basis
from fairfront.data.containers import listing
from fairfront.data.rows import add
from fairfront.data.sample import Block, Sample
from fairfront.errors import InputError
from fairfront.hypotheses.around.features import AroundColumns, AroundModel, check_range
from fairfront.hypotheses.around.limits import Correction
from fairfront.hypotheses.base import ClassRecord, Hypothesis, Problem
from fairfront.hypotheses.features import Inputs
from fairfront.hypotheses.learners.columns import (
    as_columns,
    column_position,
    excluded_features,
    owners,
)
from fairfront.hypotheses.learners.drawing import draw_rows
from fairfront.hypotheses.learners.fences import Fences
from fairfront.hypotheses.least_squares.mapped import MappedOracle
from fairfront.hypotheses.limits import WithLimits
from fairfront.hypotheses.oracle import Figures
from fairfront.measures.notions import Gaps
from fairfront.messages import Note, Option
from fairfront.programs.coefficients import Coefficients, Coordinates
from fairfront.programs.restrictions import Restrictions
from fairfront.programs.solvers import LOCK

_FORM = ("the score is kept", "nothing else is added")
_OWN = (
    "Your score {name!r}, uncorrected, has a loss of {loss:.6f} and a gap of {gap:.4f}. The "
    "certificate covers its corrections that are linear in X, within your limits, and no other "
    "model. If the score was trained on these rows, the figures flatter it."
)


@dataclass(frozen=True)
class Around(Hypothesis):
    """Corrections ``s + s(1 − s)·(b + w·x)`` to your own score ``s``, held in [0, 1].

    ``x`` is the features, with ``logit s`` in the place of ``s``. The class is convex under squared
    loss, so every certificate is global. Give it rows that the score was not trained on.

    Parameters
    ----------
    score : str or int
        The column of ``X`` that holds your model's probability of the positive label.
    exclude : list, optional
        Columns, by name or position, that the correction may not read.
    coef_bounds : dict, optional
        ``{feature: (low, high)}`` for ``w``, in the units of ``X``. None is no limit.
    constraints : callable, optional
        As for :class:`Linear`; ``m.coef`` is ``w`` and ``m.intercept`` is ``b``.
    max_norm : float, optional
        A limit on the Euclidean norm of ``w`` for standardised features.
    """

    score: str | int | None = None
    _: KW_ONLY
    exclude: Iterable[Any] = ()
    coef_bounds: Mapping[Any, tuple[float | None, float | None]] | None = None
    constraints: Callable[[Coefficients], Any] | None = None
    max_norm: float | None = None

    _name = "around"

    def __post_init__(self) -> None:
        if isinstance(self.score, bool) or not isinstance(self.score, str | Integral):
            raise InputError(
                "{option} needs the name of the column that holds your model's scores.",
                option=Option("Around"),
            )
        as_columns(self.exclude)
        # The limits are checked as those of any class.
        WithLimits(
            max_norm=self.max_norm, coef_bounds=self.coef_bounds, constraints=self.constraints
        )

    def record(self) -> ClassRecord:
        norm = None if self.max_norm is None else float(self.max_norm)
        (score,), constrained = as_columns(self.score), bool(self.coef_bounds or self.constraints)
        params = {"score": score, "exclude": as_columns(self.exclude), "max_norm": norm}
        parts = ["group-blind", *([f"max_norm {norm:g}"] if norm else [])]
        title = f"around {score!r} ({', '.join(parts + ['constrained'] * constrained)})"
        return ClassRecord(self._name, params, title, constrained=constrained)

    def start(self, problem: Problem) -> MappedOracle:
        sample = problem.sample
        drawn, excluded = draw_rows(sample, 0), excluded_features(sample.encoder, self.exclude)
        features, capped = _fenced(sample, drawn, self._score_feature(sample), excluded)
        inputs = Inputs(sample.encoder, features)
        basis = build_basis(features.transform_training(sample))
        limits = self._restrictions(problem, inputs, basis, features, drawn)
        (own,) = sample.rows.fold(partial(_own_figures, features), add)

        def notes(gaps: Gaps) -> list[Note]:
            gap = gaps.imbalance(gaps.averaging @ own.cell_sums)
            fields = {"name": features.name, "loss": problem.loss.scale * own.loss, "gap": gap}
            return [Note("own_score", _OWN, **fields), *capped]

        return MappedOracle(problem, inputs, basis, limits, AroundModel.of, notes)

    def shadow_prices(self, prices: dict[str, Any]) -> dict[str, Any]:
        return {label: price for label, price in prices.items() if label not in _FORM}

    def _score_feature(self, sample: Sample) -> int:
        position = column_position(sample.encoder, self.score, "Around")
        column = sample.encoder.columns[position]
        if column.levels is not None or column.flags_missing:
            raise InputError(
                "The score {name!r} has text or missing values. Give every row a probability, or "
                "drop the rows that your model did not score.",
                name=column.name,
            )
        k = int(np.searchsorted(owners(sample.encoder), position))
        check_range(column.name, sample.profile.low[k], sample.profile.high[k])
        return k

    def _restrictions(
        self, problem: Problem, inputs: Inputs, basis: Basis, features: AroundColumns, drawn: Block
    ) -> Restrictions:
        with LOCK:
            n_rows = problem.sample.census.n_rows
            limits = Restrictions(Coordinates(basis, inputs.names, n_rows, linear=True))
            correction = partial(Correction, limits.coordinates, features.centre)
            limits.add_bounds(correction().bounds(self.coef_bounds or {}))
            limits.add_own(
                lambda m: dict(zip(_FORM, (m.coef[-1] == 1, m.intercept == 0), strict=True))
            )
            if (radius := self.max_norm) is not None:
                spread = _spread(features, drawn)
                limits.add_own(
                    lambda m: {"max_norm": cp.norm(cp.multiply(spread, m.coef[:-2])) <= radius}
                )
            if (own := self.constraints) is not None:
                limits.add_own(lambda _: own(correction()))
            problem.solvers.check_cones(limits.constraints)
        return limits


def _fenced(
    sample: Sample, drawn: Block, score: int, excluded: Ints
) -> tuple[AroundColumns, list[Note]]:
    """The feature map, and a note if it caps any value."""
    names, profile = sample.encoder.feature_names, sample.profile
    features = AroundColumns(score, names[score], Fences(profile.low, profile.high))
    s = features.scores(drawn.X)
    if not (s * (1 - s)).any():
        raise InputError(
            "The score {name!r} is 0 or 1 in every row, which leaves no room for a correction. "
            "Pass your model's probabilities, not its decisions.",
            name=names[score],
        )
    fences = Fences.of(features.regressors(drawn.X), drawn.weight)
    read = ~np.isin(np.arange(len(names)), excluded)
    features = replace(features, fences=Fences(fences.low * read, fences.high * read))
    reach = fences.high - fences.low
    far = read & ((profile.low < fences.low - reach) | (profile.high > fences.high + reach))
    capped = [names[k] for k in np.flatnonzero(far) if k != score]
    text = (
        "So that outliers do not tie the correction's hands, it reads {columns} as capped at the "
        "last ordinary value."
    )
    return features, [Note("capped_outliers", text, columns=listing(capped))] * bool(capped)


def _spread(features: AroundColumns, drawn: Block) -> Floats:
    """The standard deviation of each feature as the correction reads it."""
    X, weight = (
        features.fences.clip(features.regressors(drawn.X)),
        drawn.weight / drawn.weight.sum(),
    )
    X = replace(X, dense=X.dense - features.centre[X.dense_at])
    squares = replace(X, dense=X.dense**2, sparse=X.sparse.power(2))
    mean, square = (part.sums(weight[None])[0, 1:] for part in (X, squares))
    return np.asarray(np.sqrt(np.maximum(square - mean**2, 0)))


def _own_figures(features: AroundColumns, block: Block) -> tuple[Figures]:
    return (Figures.squared(features.scores(block.X), block.cells, block.weight, block.positive),)
