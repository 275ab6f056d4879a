"""The class of corrections to a score that the user already has."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, Literal

import numpy as np

from fairfront.data.basis import Basis, build_basis
from fairfront.data.column_roles import as_columns, column_position, excluded_features
from fairfront.data.passes import add
from fairfront.data.sample import Block, Sample
from fairfront.data.sampling import sample_rows
from fairfront.errors import InputError, Note, Option
from fairfront.linalg.basis import widen
from fairfront.linalg.matrix import Floats, Ints, scale_rows
from fairfront.metrics.calibration import calibrate, check_calibrate
from fairfront.models.around_model import AroundColumns, AroundModel, check_range, corrected
from fairfront.models.base import ClassRecord, Hypothesis, Problem, ScoreSums
from fairfront.models.features import Inputs, Winsoriser
from fairfront.models.least_squares import (
    LeastSquaresOracle,
    Linear,
    Scan,
    ScoreBounds,
    basis_notes,
    least_squares,
)
from fairfront.models.limits import choose_radius
from fairfront.solvers.coefficients import Coefficients
from fairfront.solvers.programs import Quadratic
from fairfront.solvers.restrictions import Restrictions
from fairfront.text import listing

# The bounds alone would let a score of 1e-9 be shifted by 1e9.
_WIDEST_SHIFT = 100.0
# Keeps the Gram matrix definite if a feature varies only where v is 0. It moves no loss by 1e-10.
_RIDGE = 1e-14
_OWN = (
    "Your score {name!r}, uncorrected, has a loss of {loss:.6f} and a gap of {gap:.4f}. The "
    "certificate covers its corrections that are linear in {X}, within your limits, and no other "
    "model. If the score was trained on these rows, the figures flatter it."
)
_REVERSED = Note.warning(
    "reversed_score",
    "Your score is lower for positives than for negatives. If it is the probability of the other "
    "label, such as of default, pass 1 minus it.",
)

# A row's bounds limit the shift however small its v is, so a few scores of 1e-15 would forbid any
# recalibration. Past 1 in 1,000 the logit is held still.
_WIDEST_LOGIT = 7.0
_LITTLE_ROOM = Note.warning(
    "radius_for_accuracy",
    "That radius was chosen for accuracy alone. The better your score, the smaller it is, and the "
    "fewer fairer corrections can challenge it. To admit more, give {option} a larger number.",
    option=Option("max_norm"),
)


# Least squares for scores ``s + v·z``, where ``v = s(1 − s)`` and the shift ``z`` is linear.
#
# The basis, the limits and the bounds all speak of ``z``. In terms of the score, the bounds of rows
# with a small ``v`` would be too slight for a solver to see.


@dataclass(frozen=True)
class ScoredBlock(Block):
    score: Floats


class AroundOracle(LeastSquaresOracle):
    """``basis`` spans the shifts, and its rows are ``ScoredBlock``s."""

    def __init__(
        self,
        problem: Problem,
        inputs: Inputs,
        basis: Basis,
        restrictions: Restrictions | None,
        name: str,
        notes: list[Note],
    ) -> None:
        mix, self._name, self._notes, self._scale = basis.mix, name, notes, problem.loss.scale
        self._own, gram, cell_sums, with_score = basis.rows.fold(
            partial(_moments, basis.extra), add
        )
        self._with_score = with_score @ mix
        # From here on the columns are v·Z.
        gram = mix.T @ gram @ mix + _RIDGE * basis.gram
        scaled = replace(basis, gram=gram, cell_sums=cell_sums @ mix)
        super().__init__(problem, inputs, scaled, restrictions)

    def _score_bounds(self, most: int) -> ScoreBounds:
        return ScoreBounds(self.basis, most, _scan)

    def _least_squares(self) -> Quadratic:
        """The target is ``y − s``, and the score's own means are added."""
        plain = least_squares(self.basis, self.gaps)
        moment = self.basis.cell_sums[1::2].sum(axis=0) - self._with_score
        centre, offset = plain.inverse(moment), self.gaps.averaging @ self._own.cell_sums
        return replace(plain, centre=centre, least=self._own.loss - moment @ centre, offset=offset)

    def _unclipped_figures(self, theta: Floats) -> ScoreSums:
        shift, own = super()._unclipped_figures(theta), self._own
        square = own.mean_square + 2 * float(self._with_score @ theta) + shift.mean_square
        return ScoreSums(shift.loss, own.cell_sums + shift.cell_sums, square)

    def model(self, packed: Floats) -> AroundModel:
        # A feature that is excluded or constant gets no rounding error for a coefficient.
        packed = packed * np.append(True, ~self.basis.packing.constant)
        return AroundModel.from_params(self.inputs, **super().model(packed).params())

    @property
    def own_score(self) -> tuple[float, float]:  # type: ignore[override]
        gap = self.gaps.imbalance(self.gaps.averaging @ self._own.cell_sums)
        return self._scale * self._own.loss, gap

    @property
    def notes(self) -> list[Note]:
        loss, gap = self.own_score
        own = Note("own_score", _OWN, name=self._name, loss=loss, gap=gap)
        sums, rate = self._own.cell_sums, self.gaps.counts.base_rate
        backwards = [_REVERSED] * bool(sums[1::2].sum() < (1 - 1e-9) * rate * sums.sum())
        return [
            own,
            *backwards,
            *self._notes,
            *self.solvers.notes,
            *basis_notes(self.basis, self.gaps, self.inputs, self.restrictions),
        ]


def _moments(extra: Floats, block: Any) -> tuple[Any, ...]:
    s, X = block.score, widen(block.X, extra)
    v = s * (1 - s)
    own = ScoreSums.squared(s, block.cells, block.weight, block.positive)
    by_cell, with_score = scale_rows(block.cells, v).T.tocsr(), (block.weight * v * s)[None]
    return own, X.gram(block.weight * v**2), X.sums(by_cell), X.sums(with_score)[0]


def _scan(most: int, block: Any, z: Floats) -> Scan:
    """A score is in [0, 1] when ``−1/(1 − s) ≤ z ≤ 1/s``."""
    s = block.score
    up, down = 1 / np.maximum([s, 1 - s], 1 / _WIDEST_SHIFT)
    figures = ScoreSums.squared(corrected(s, z), block.cells, block.weight, block.positive)
    return Scan.of(figures, block.X, z, -down, up, most)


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
        features, notes = self.fit_columns(problem.sample)
        radius, chosen = self.fit_radius(problem, features)
        return self._oracle(features, notes + chosen, problem, radius)

    def fit_columns(self, sample: Sample) -> tuple[AroundColumns, list[Note]]:
        excluded = excluded_features(sample.encoder, self.exclude)
        return _fenced(sample, self._score_feature(sample), excluded)

    def fit_radius(
        self, problem: Problem, features: AroundColumns
    ) -> tuple[float | None, list[Note]]:
        if not isinstance(self.max_norm, str):
            return self.max_norm, []
        mapped = features.transform_training(problem.sample)
        radius, note = choose_radius(problem, mapped, partial(self._oracle, features, []))
        return radius, [note, _LITTLE_ROOM]

    def _oracle(
        self, features: AroundColumns, notes: list[Note], problem: Problem, radius: float | None
    ) -> AroundOracle:
        return AroundOracle(
            problem, *self.shift_basis(problem, features, radius), features.name, notes
        )

    def shift_basis(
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
        features = AroundColumns(k, column.name, Winsoriser(-widest, widest))
        if not self.calibrate:
            check_range(column.name, sample.profile.low[k], sample.profile.high[k])
            return features
        drawn = sample_rows(sample, 0)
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
    names, drawn = sample.encoder.feature_names, sample_rows(sample, 0)
    if np.isin(features.scores(drawn.X), (0, 1)).all():
        raise InputError(
            "The score {name!r} is 0 or 1 in every row, which leaves no room for a correction. "
            "Pass your model's probabilities, not its decisions.",
            name=features.name,
        )
    found = Winsoriser.of(features.regressors(drawn.X), drawn.weight)
    read = ~np.isin(np.arange(len(names)), excluded)
    beyond = (sample.profile.low < found.low) | (sample.profile.high > found.high)
    capped = [names[k] for k in np.flatnonzero(read & beyond) if k != features.score]
    text = (
        "So that outliers cannot limit the correction, it reads the extreme values of {columns} as "
        "the nearest ordinary ones."
    )
    notes = [Note("capped_outliers", text, columns=listing(capped))] * bool(capped)
    notes += features.calibration_notes
    return replace(features, fences=Winsoriser(found.low * read, found.high * read)), notes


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
