"""The class of corrections to a score that the user already has."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, Literal

import numpy as np

from fairfront.data.arrays import Floats, Ints
from fairfront.data.basis import Basis, build_basis
from fairfront.data.drawing import draw_rows
from fairfront.data.rows import add
from fairfront.data.sample import Block, Sample
from fairfront.data.scores import check_calibrate
from fairfront.errors import InputError
from fairfront.hypotheses.around.features import AroundColumns, check_range
from fairfront.hypotheses.around.oracle import AroundOracle, ScoredBlock
from fairfront.hypotheses.base import ClassRecord, Hypothesis, Problem
from fairfront.hypotheses.decisions.around import LimitedFamily, free_family
from fairfront.hypotheses.decisions.family import Quota, RuleFamily
from fairfront.hypotheses.decisions.terms import Amounts
from fairfront.hypotheses.features import Inputs
from fairfront.hypotheses.learners.columns import (
    as_columns,
    column_position,
    excluded_features,
)
from fairfront.hypotheses.learners.fences import Fences
from fairfront.hypotheses.least_squares.linear import Linear
from fairfront.hypotheses.radius import choose_radius
from fairfront.measures.calibration import calibrate
from fairfront.messages import Note, Option, listing
from fairfront.programs.coefficients import Coefficients
from fairfront.programs.restrictions import Restrictions

# A row's bounds limit the shift however small its v is, so a few scores of 1e-15 would forbid any
# recalibration. Past 1 in 1,000 the logit is held still.
_WIDEST_LOGIT = 7.0
_LITTLE_ROOM = Note.warning(
    "radius_for_accuracy",
    "That radius was chosen for accuracy alone. The better your score, the smaller it is, and the "
    "fewer fairer corrections can challenge it. To admit more, give {option} a larger number.",
    option=Option("max_norm"),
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
    calibrate : bool
        The column holds points, ranks or deciles, in either direction. A monotone map, fitted to
        these rows, turns them into ``s``.
    exclude : list, optional
        Columns, by name or position, that the correction may not read.
    coef_bounds : dict, optional
        ``{feature: (low, high)}`` for ``w``, in the units of ``X``. None is no limit.
    constraints : callable, optional
        As for :class:`Linear`; ``m.coef`` is ``w`` and ``m.intercept`` is ``b``.
    max_norm : float or "cv", optional
        A limit on the Euclidean norm of ``w`` for standardised features. "cv" picks it once, by
        cross-validating the most accurate correction.
    """

    score: str | int | None = None
    _: KW_ONLY
    calibrate: bool = False
    exclude: Iterable[Any] = ()
    coef_bounds: Mapping[Any, tuple[float | None, float | None]] | None = None
    constraints: Callable[[Any], Any] | None = None
    max_norm: float | Literal["cv"] | None = None

    _name = "around"

    def __post_init__(self) -> None:
        if isinstance(self.score, bool) or not isinstance(self.score, str | Integral):
            raise InputError(
                "{option} needs the name of the column that holds your model's scores.",
                option=Option("Around"),
            )
        check_calibrate(self.calibrate)
        as_columns(self.exclude)
        self._limits()

    def _limits(self, **changed: Any) -> Linear:
        """The shift is limited as a linear model is."""
        given = {name: getattr(self, name) for name in ("max_norm", "coef_bounds", "constraints")}
        return Linear(**given | changed)

    def record(self) -> ClassRecord:
        norm = self._limits().record().params["max_norm"]
        (score,), constrained = as_columns(self.score), bool(self.coef_bounds or self.constraints)
        params = {"score": score, "exclude": as_columns(self.exclude), "max_norm": norm}
        params["calibrate"] = bool(self.calibrate)
        parts = [
            "group-blind",
            *["calibrated"] * bool(self.calibrate),
            *(["max_norm cv" if norm == "cv" else f"max_norm {norm:g}"] if norm else []),
        ]
        title = f"around {score!r} ({', '.join(parts + ['constrained'] * constrained)})"
        return ClassRecord(self._name, params, title, constrained=constrained)

    def start(self, problem: Problem) -> AroundOracle:
        features, notes = self._columns(problem.sample)
        radius, chosen = self._radius(problem, features)
        return self._oracle(features, notes + chosen, problem, radius)

    def policies(self, problem: Problem, amounts: Amounts, quota: Quota) -> RuleFamily:
        features, _ = self._columns(problem.sample)
        if not (self.coef_bounds or self.constraints or self.max_norm):
            return free_family(problem, features, amounts)
        radius, chosen = self._radius(problem, features)
        shifts = self._shifts(problem, features, radius)
        family: RuleFamily = LimitedFamily(problem, *shifts, amounts, quota)
        family.notes += tuple(chosen)
        return family

    def _columns(self, sample: Sample) -> tuple[AroundColumns, list[Note]]:
        excluded = excluded_features(sample.encoder, self.exclude)
        return _fenced(sample, self._score_feature(sample), excluded)

    def _radius(self, problem: Problem, features: AroundColumns) -> tuple[float | None, list[Note]]:
        if not isinstance(self.max_norm, str):
            return self.max_norm, []
        mapped = features.transform_training(problem.sample)
        radius, note = choose_radius(problem, mapped, partial(self._oracle, features, []))
        return radius, [note, _LITTLE_ROOM]

    def _oracle(
        self, features: AroundColumns, notes: list[Note], problem: Problem, radius: float | None
    ) -> AroundOracle:
        return AroundOracle(problem, *self._shifts(problem, features, radius), features.name, notes)

    def _shifts(
        self, problem: Problem, features: AroundColumns, radius: float | None
    ) -> tuple[Inputs, Basis, Restrictions | None]:
        sample, inputs = problem.sample, Inputs(problem.sample.encoder, features)
        scored = sample.with_rows(sample.rows.derive(partial(_scored, features)))
        basis, own = build_basis(scored), self.constraints
        constraints = own and (lambda m: own(_Correction(m, scored)))
        limits = self._limits(max_norm=radius, constraints=constraints)
        return inputs, basis, limits.restrictions(problem, inputs, basis, linear=True)

    def _score_feature(self, sample: Sample) -> AroundColumns:
        """The map with no fences yet but the logit's."""
        position = column_position(sample.encoder, self.score, "Around")
        column = sample.encoder.columns[position]
        if column.levels is not None or column.flags_missing:
            raise InputError(
                "The score {name!r} has text or missing values. Give every row a probability, or "
                "drop the rows that your model did not score.",
                name=column.name,
            )
        k = int(np.searchsorted(sample.encoder.owners, position))
        widest = np.full(len(sample.encoder.feature_names), _WIDEST_LOGIT)
        features = AroundColumns(k, column.name, Fences(-widest, widest))
        if not self.calibrate:
            check_range(column.name, sample.profile.low[k], sample.profile.high[k])
            return features
        drawn = draw_rows(sample, 0)
        found = calibrate(features.given(drawn.X), drawn.weight, drawn.positive)
        return replace(features, calibration=found.map)


def _scored(features: AroundColumns, block: Block) -> Block:
    X = features.transform(block.X)
    people = block.cells, block.weight, block.positive, block.index
    return ScoredBlock(features.regressors(X), *people, features.scores(X))


def _fenced(
    sample: Sample, features: AroundColumns, excluded: Ints
) -> tuple[AroundColumns, list[Note]]:
    """The feature map, and a note if it caps any value."""
    names, drawn = sample.encoder.feature_names, draw_rows(sample, 0)
    if np.isin(features.scores(drawn.X), (0, 1)).all():
        raise InputError(
            "The score {name!r} is 0 or 1 in every row, which leaves no room for a correction. "
            "Pass your model's probabilities, not its decisions.",
            name=features.name,
        )
    found = Fences.of(features.regressors(drawn.X), drawn.weight)
    read = ~np.isin(np.arange(len(names)), excluded)
    beyond = (sample.profile.low < found.low) | (sample.profile.high > found.high)
    capped = [names[k] for k in np.flatnonzero(read & beyond) if k != features.score]
    text = (
        "So that outliers cannot limit the correction, it reads the extreme values of {columns} as "
        "the nearest ordinary ones."
    )
    notes = [Note("capped_outliers", text, columns=listing(capped))] * bool(capped)
    notes += features.calibration_notes
    return replace(features, fences=Fences(found.low * read, found.high * read)), notes


class _Correction:
    """The shift's coefficients as a user's constraints get them, with the corrected mean score."""

    def __init__(self, shift: Coefficients, scored: Sample) -> None:
        self._shift, self._scored = shift, scored
        self.coef, self.coef_of, self.intercept = shift.coef, shift.coef_of, shift.intercept
        self.feature_names = shift.feature_names

    def mean_score(self, weights: Any = None) -> Any:
        self._shift.mean_score(weights)  # checks them
        given = None if weights is None else np.asarray(weights, dtype=float).ravel()
        mass, own, moved = self._scored.rows.fold(partial(_score_sums, given), add)
        return (own + moved[0] * self.intercept + moved[1:] @ self.coef) / mass


def _score_sums(given: Floats | None, block: Any) -> tuple[Any, ...]:
    """The weight, the score's sum, and what each coefficient adds to that sum."""
    s, weight = block.score, block.weight * (1 if given is None else given[block.index])
    return weight.sum(), weight @ s, block.X.sums((weight * s * (1 - s))[None])[0]
