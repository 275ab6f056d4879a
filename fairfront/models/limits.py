"""The limits that users put on coefficients, and the choice of ``max_norm`` by cross-validation."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import Any, Literal

import numpy as np

from fairfront.data.basis import Basis, build_basis
from fairfront.data.passes import LocalRows
from fairfront.data.sample import Block, Sample
from fairfront.data.sampling import assign_folds, sample_rows
from fairfront.errors import InfeasibleError, InputError, Note, Option, SolverError, unusable
from fairfront.metrics.losses import loss_terms
from fairfront.models.base import ClassRecord, Hypothesis, Oracle, Problem, Solved
from fairfront.models.features import Inputs
from fairfront.solvers.backend import LOCK, Solvers
from fairfront.solvers.coefficients import Coefficients, Coordinates
from fairfront.solvers.restrictions import Restrictions

_FOLDS = 5
# Rows times folds. Each fold holds its own copy of the rows, and on many rows few folds suffice.
_MOST_FITTED = 250_000
# From a model that is as good as constant, to one that separates the labels.
_RADII = 2.0 ** np.arange(-7, 11)
_PATIENCE = 2  # doublings in a row that do not help
_REFINEMENTS = (2 ** (1 / 2), 2 ** (1 / 4), 2 ** (1 / 8))
_SAME_LOSS = 1e-7
_CV = Option("max_norm", "cv")
_CHOSEN = (
    "{option} chose a radius of {radius:g}, at which the most accurate model did best in {folds}-"
    "fold cross-validation on {rows:,} rows. It was then held fixed, so only the models within "
    "it were considered."
)
_FEWER_FOLDS = " With so many rows, only {used} of the folds had to be held out."
_DRAWN = " Those rows are a random draw, so the radius may be smaller than all rows would bear."

Start = Callable[[Problem, float], Oracle]


def choose_radius(problem: Problem, mapped: Sample, start: Start) -> tuple[float, Note]:
    """``start`` makes the class's oracle for a fold of the mapped rows, within a radius."""
    _check_rows(mapped)
    rows = sample_rows(mapped, 0)
    dealt = assign_folds(mapped.counts, [rows], (), _FOLDS, 0)
    used = int(np.clip(_MOST_FITTED // len(dealt), 1, _FOLDS))
    # The folds' retries say nothing of the answer, so they get no note.
    problem = replace(problem, solvers=Solvers(problem.solvers.chosen))
    folds = [
        _Fold(
            replace(problem, sample=_only(mapped, rows.take(np.flatnonzero(dealt != k)))),
            rows.take(np.flatnonzero(dealt == k)),
            start,
        )
        for k in range(used)
    ]
    radius = _least(partial(_held_out_loss, folds))
    drawn = len(dealt) < round(mapped.counts.rows.sum())
    text = _CHOSEN + _FEWER_FOLDS * (used < _FOLDS) + _DRAWN * drawn
    counts = {"folds": _FOLDS, "used": used, "rows": len(dealt)}
    return radius, Note("max_norm_cv", text, option=_CV, radius=radius, **counts)


def _only(sample: Sample, rows: Block) -> Sample:
    return sample.with_rows(LocalRows([rows.reweighted(1 / rows.weight.sum())]))


def _check_rows(sample: Sample) -> None:
    counts = sample.counts.rows.reshape(-1, 2).sum(axis=0).round()
    if counts.min() < _FOLDS:
        raise InputError(
            "{option} needs {folds} rows of each label, one for each fold, and only {count:g} have "
            "{y} = {label!r}. Add rows, or give {max_norm} a number.",
            option=_CV,
            folds=_FOLDS,
            count=counts.min(),
            label=sample.counts.labels[counts.argmin()],
        )


def _least(loss_at: Callable[[float], float]) -> float:
    """Double the radius while that helps, and then close in. Radii have three digits."""
    best, least = float(_RADII[-1]), math.inf

    def attempt(radius: float) -> None:
        nonlocal best, least
        radius = float(f"{radius:.3g}")
        if (loss := loss_at(radius)) < least - _SAME_LOSS:
            best, least = radius, loss

    for radius in _RADII:
        attempt(radius)
        if radius > 0.9 * best * 2**_PATIENCE:
            break
    # If no radius gave a model, the solve on all rows will say why.
    for factor in _REFINEMENTS if least < math.inf else ():
        for radius in (best / factor, best * factor):
            attempt(radius)
    return best


@dataclass
class _Fold:
    problem: Problem
    held: Block
    start: Start
    oracle: Oracle | None = None
    fits: dict[float, Solved] = field(default_factory=dict)

    def held_out_loss(self, radius: float) -> float:
        fit = self.fits[radius] = self._fit(radius)
        self.problem.job.tick()
        scores, held = fit.model.score_mapped(self.held.X), self.held
        return float(loss_terms(self.problem.loss, scores, held.weight, held.positive).sum())

    def _fit(self, radius: float) -> Solved:
        if self.oracle is None or not (smaller := [r for r in self.fits if r < radius]):
            self.oracle = self.start(self.problem, radius)
            return self.oracle.baseline()
        if self.oracle.restrictions:
            with LOCK:
                self.oracle.restrictions.add_ball(radius)
        # A descent must start within the ball.
        local = self.oracle.local_search
        return local.baseline_from(self.fits[max(smaller)]) if local else self.oracle.baseline()


def _held_out_loss(folds: list[_Fold], radius: float) -> float:
    try:
        return sum(fold.held_out_loss(radius) for fold in folds)
    except (InfeasibleError, SolverError):  # the other limits may leave no model in a small ball
        return math.inf


@dataclass(frozen=True, kw_only=True)
class WithLimits(Hypothesis):
    """A class with coefficients. Its limits bind the challengers too."""

    use_group: str | None = None
    max_norm: float | Literal["cv"] | None = None
    coef_bounds: Mapping[Any, tuple[float | None, float | None]] | None = None
    constraints: Callable[[Coefficients], Any] | None = None

    def __post_init__(self) -> None:
        if self.use_group not in (None, "intercept", "interactions"):
            raise InputError(
                f"use_group={self.use_group!r} is unknown. Use None, 'intercept' or 'interactions'."
            )
        norm = self.max_norm
        offers_cv = type(self).oracle_in is not WithLimits.oracle_in
        by_cv = offers_cv and isinstance(norm, str) and norm == "cv"
        if not (norm is None or by_cv or (isinstance(norm, Real) and 0 < norm < math.inf)):
            wanted = "a positive number" + " or 'cv'" * offers_cv
            raise unusable("max_norm", norm, f"Pass {wanted}, or leave it out.")
        if self.constraints is not None and not callable(self.constraints):
            raise InputError("constraints must be a function, such as lambda m: [m.coef[0] >= 0].")
        if not isinstance(self.coef_bounds, Mapping | None):
            raise InputError("coef_bounds must be a dict, such as {'income': (0, None)}.")
        for feature, pair in (self.coef_bounds or {}).items():
            if not _is_range(pair):
                raise InputError(
                    f"coef_bounds[{feature!r}] is {pair!r}. Pass (low, high); None is no limit."
                )

    def record(self) -> ClassRecord:
        constrained = bool(self.coef_bounds or self.constraints)
        use = {None: "group-blind", "intercept": "an intercept per group"}
        parts = [use.get(self.use_group, "coefficients per group")]
        if norm := self.max_norm:
            parts.append("max_norm cv" if norm == "cv" else f"max_norm {float(norm):g}")
        title = f"{self._name} ({', '.join(parts + ['constrained'] * constrained)})"
        params = self._recorded_params("coef_bounds", "constraints")
        return ClassRecord(self._name, params, title, self.use_group, constrained=constrained)

    def restrictions(
        self, problem: Problem, inputs: Inputs, basis: Basis, *, linear: bool, always: bool = False
    ) -> Restrictions | None:
        """None if nothing is limited, unless ``always``. ``linear`` scores have a convex mean."""
        if not (self.max_norm or self.coef_bounds or self.constraints or always):
            return None
        radius, notes = self.max_norm, []
        if radius == "cv":
            mapped = inputs.features.transform_training(problem.sample)
            radius, note = choose_radius(problem, mapped, partial(self._on_fold, inputs, linear))
            notes = [note]
        with LOCK:
            n_rows = problem.sample.counts.n_rows
            restrictions = Restrictions(Coordinates(basis, inputs.names, n_rows, linear))
            restrictions.add_bounds(self.coef_bounds or {})
            restrictions.notes = notes
            if radius:
                restrictions.add_ball(float(radius))
            if self.constraints:
                restrictions.add_own(self.constraints)
            if restrictions.general or problem.solvers.chosen:
                problem.solvers.check_cones(restrictions.limits)
        return restrictions if restrictions.limits or always else None

    def oracle_in(
        self, problem: Problem, inputs: Inputs, basis: Basis, limits: Restrictions | None
    ) -> Oracle:
        """The oracle over any basis, such as that of a fold."""
        raise NotImplementedError

    def _on_fold(self, inputs: Inputs, linear: bool, fold: Problem, radius: float) -> Oracle:
        basis = build_basis(fold.sample)
        limits = replace(self, max_norm=radius).restrictions(fold, inputs, basis, linear=linear)
        return self.oracle_in(fold, inputs, basis, limits)


def _is_range(pair: object) -> bool:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        return False
    ends = zip(pair, (math.inf, -math.inf), strict=True)
    return all(v is None or (isinstance(v, Real) and v == v and v != bad) for v, bad in ends)
