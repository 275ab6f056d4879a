"""Classes with coefficients: their oracles' base, their limits, and the choice of ``max_norm``.

Cross-validation uses five folds of a draw of at most 200,000 rows, and past 50,000 rows holds fewer
of them out. With under five rows of the rarer label, "auto" is a radius of 1.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Literal

import numpy as np

from fairfront.data.basis import Basis, build_basis
from fairfront.data.passes import LocalRows
from fairfront.data.sample import Block, Sample
from fairfront.data.sampling import assign_folds, sample_rows
from fairfront.errors import InfeasibleError, InputError, Note, Option, SolverError, unusable
from fairfront.linalg.matrix import Bools, Floats
from fairfront.metrics.losses import row_losses
from fairfront.models.base import ClassRecord, Hypothesis, Oracle, Problem, Solved
from fairfront.models.features import Inputs, Winsoriser
from fairfront.models.fitted import LinearModel, Link
from fairfront.models.learners.crossfit import holds_counts, refuse_counts
from fairfront.solvers.backend import LOCK, TimeLimitError
from fairfront.solvers.coefficients import Coefficients, Coordinates
from fairfront.solvers.restrictions import Restrictions

_FOLDS = 5
# Rows times folds. Each fold holds its own copy of the rows, and on many rows few folds suffice.
_MOST_FITTED = 250_000
# From a model that is as good as constant, to one that separates the labels.
_RADII = 2.0 ** np.arange(-7, 11)
_PATIENCE = 2  # doublings in a row that do not help
_REFINEMENTS = (2 ** (1 / 2), 2 ** (1 / 4), 2 ** (1 / 8))  # factors about the best radius so far
_SAME_LOSS = 1e-7  # a smaller gain is within the solvers' tolerance
_LITTLE_LOSS = 0.02  # a share of the held-out loss that is worth no warning
_INFLATED = 3  # the factor by which outliers must raise a column's spread to be set aside
_CV = Option("max_norm", "cv")
_CHOSEN = (
    "{option} chose a radius of {radius:g}, at which the most accurate model did best in {folds}-"
    "fold cross-validation on {rows:,} rows. It was then held fixed, so only the models within "
    "it were considered."
)
_WIDENED = (
    "To leave room to close the gap, models within a radius of {radius:g} were considered. With "
    "that room even the most accurate one fits noise, for {cost:.1%} more error in cross-validation"
    ", which no other figure here counts. Fewer columns or {option} would cost less."
)
_FEWER_FOLDS = " With so many rows, only {used} of the folds had to be held out."
_SAMPLED = " Those rows are a random draw, so the radius may be smaller than all rows would bear."
_TOO_FEW = (
    "{option} needs {folds} rows of each label, one for each fold, and only {count:g} have "
    "{y} = {label!r}. Add rows, or give {max_norm} a number."
)

# A rule of thumb. Ogundimu, Altman and Collins (Journal of Clinical Epidemiology 76, 2016) found
# that so many events a variable generally remove the bias of a Cox model with rare predictors.
_ROWS_A_COEFFICIENT = 20
_FEW_ROWS = Note(
    "regularised",
    "There are under {least} rows of the rarer label for each coefficient, so the fit is "
    "regularised. To turn that off, set {max_norm} to None.",
    least=_ROWS_A_COEFFICIENT,
)
# For too few rows to cross-validate: one standard deviation moves the log odds by about 1 at most.
_UNIT_BALL = Note(
    "max_norm_cv",
    "There are too few rows to cross-validate {max_norm}, so the radius is {radius:g}, and only "
    "the models within it were considered.",
    radius=1.0,
)

_TOO_WIDE = (
    "There are as many independent columns as rows ({rows:,}), so the model can reproduce the "
    "labels and its figures say nothing of new people. Drop columns, or set {max_norm}."
)
_WIDE_BUT_LIMITED = (
    "There are as many independent columns as rows ({rows:,}), so only the class's limits keep the "
    "model from reproducing the labels, and its figures flatter it. Judge it on held-out rows."
)
_UNRESOLVED = (
    "A combination of {columns} varies by under 1e-10 of their spread, too little to be fitted, so "
    "nothing is proved of the whole class. If it matters, as the time between two dates may, put "
    "it in a column of its own in place of one of them. If it is only rounding, drop one of them."
)

# Makes a class's oracle for a problem whose rows are already mapped, within a radius.
Start = Callable[[Problem, float], Oracle]


class BasisOracle(Oracle):
    """The oracle of a class with coefficients, which it finds in a basis and within limits."""

    basis: Basis

    def __init__(
        self, problem: Problem, inputs: Inputs, basis: Basis, restrictions: Restrictions | None
    ) -> None:
        self.gaps, self.solvers = problem.gaps, problem.solvers
        self.inputs, self.basis, self.restrictions = inputs, basis, restrictions

    def linear_model(self, packed: Floats, link: Link) -> LinearModel:
        """The model with these packed coefficients, in the user's units and inside its bounds."""
        packed = self.basis.unit * packed
        packed[0] += self.basis.origin
        model = LinearModel.unpack(self.inputs, self.basis.packing, packed, link)
        limits = self.restrictions
        return replace(model, coef=limits.clip(model.coef)) if limits else model

    @property
    def basis_notes(self) -> list[Note]:
        """Warnings of too many columns for the rows, and of columns too collinear to be fitted."""
        notes, limits = [], self.restrictions
        if self.basis.rank >= (rows := round(self.gaps.counts.rows.sum())):
            text = _WIDE_BUT_LIMITED if limits and limits.radius else _TOO_WIDE
            notes.append(Note.warning("too_many_columns", text, rows=rows))
        if lost := [self.inputs.names[k] for k in self.basis.lost]:
            notes.append(Note.warning("unresolved_columns", _UNRESOLVED, columns=lost))
        return notes


def choose_radius(
    problem: Problem, inputs: Inputs, start: Start, least: float = 0.0
) -> tuple[float, Note]:
    """The ``max_norm`` at which the most accurate model has the least held-out loss, and a note.

    If that is under ``least``, it gives ``least``, and the note says what that costs.
    """
    mapped = inputs.features.transform_training(problem.sample)
    rows = sample_rows(mapped, 0)
    refuse_counts(rows, "Cross-validation")
    if (by_label := mapped.counts.label_rows.round()).min() < _FOLDS:
        label = mapped.counts.labels[by_label.argmin()]
        raise InputError(_TOO_FEW, option=_CV, folds=_FOLDS, count=by_label.min(), label=label)
    fold_of = assign_folds(mapped.counts, [rows], _FOLDS, 0)
    used = int(np.clip(_MOST_FITTED // len(fold_of), 1, _FOLDS))
    # The folds' retries say nothing of the answer, so they get no note.
    problem = replace(problem, sample=mapped, solvers=problem.solvers.fresh(draft=True))
    folds = [_Fold(problem, rows, fold_of == k, start) for k in range(used)]
    radius = _best_radius(folds)
    if radius < least:
        best, wider = (sum(fold.held_out_loss(r) for fold in folds) for r in (radius, least))
        cost = max(wider / (best or math.inf) - 1, 0)
        note = Note.warning if cost > _LITTLE_LOSS else Note
        return least, note("max_norm_cv", _WIDENED, radius=least, cost=cost, option=_CV)
    text = _CHOSEN
    if used < _FOLDS:
        text += _FEWER_FOLDS
    if len(fold_of) < round(mapped.counts.rows.sum()):
        text += _SAMPLED
    counts = {"folds": _FOLDS, "used": used, "rows": len(fold_of)}
    return radius, Note("max_norm_cv", text, option=_CV, radius=radius, **counts)


class _Fold:
    """Fits the most accurate model to the rows that are not ``held`` out, at each radius."""

    def __init__(self, problem: Problem, rows: Block, held: Bools, start: Start) -> None:
        training = rows.take(np.flatnonzero(~held))
        blocks = LocalRows([training.reweighted(1 / training.weight.sum())])
        self._problem = replace(problem, sample=problem.sample.with_rows(blocks))
        self._held, self._start = rows.take(np.flatnonzero(held)), start
        self._fits: dict[float, Solved] = {}

    def held_out_loss(self, radius: float) -> float:
        fit = self._fits[radius] = self._fit(radius)
        self._problem.job.tick()
        scores, held = fit.model.score_mapped(self._held.X), self._held
        losses = row_losses(self._problem.loss, scores, held)
        return float(held.weight @ losses) / self._problem.gaps.counts.unit**2

    def _fit(self, radius: float) -> Solved:
        """Reuse the oracle, and start from the fit at the next smaller radius, which is feasible.

        That is several times faster than a new oracle for each radius.
        """
        if not (smaller := [r for r in self._fits if r < radius]):
            self._oracle = self._start(self._problem, radius)
            return self._oracle.baseline()
        if self._oracle.restrictions:
            with LOCK:
                self._oracle.restrictions.add_ball(radius)
        local = self._oracle.local_search
        return local.baseline_from(self._fits[max(smaller)]) if local else self._oracle.baseline()


def _best_radius(folds: list[_Fold]) -> float:
    """Double the radius while the folds' loss falls, then close in. Radii have three digits."""
    best, least = float(_RADII[-1]), math.inf

    def attempt(radius: float) -> None:
        nonlocal best, least
        radius = float(f"{radius:.3g}")
        try:
            loss = sum(fold.held_out_loss(radius) for fold in folds)
        except TimeLimitError:
            raise
        except (InfeasibleError, SolverError):
            return  # the other limits may leave no model in a small ball
        if loss < least - _SAME_LOSS:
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


@dataclass(frozen=True, kw_only=True)
class WithLimits(Hypothesis):
    """A class with coefficients that the user may limit. The limits bind challengers too.

    The parameters are described in ``Linear``. A subclass supplies :meth:`oracle_in`, which gets a
    basis of the mapped rows and the limits in it: for all the rows, or for a fold.
    """

    use_group: str | None = None
    max_norm: float | Literal["auto", "cv"] | None = None
    coef_bounds: Mapping[Any, tuple[float | None, float | None]] | None = None
    constraints: Callable[[Coefficients], Any] | None = None

    _linear: ClassVar[bool] = True  # whether scores are linear in the coefficients

    def __post_init__(self) -> None:
        if self.use_group not in (None, "intercept", "interactions"):
            raise unusable("use_group", self.use_group, "Pass None, 'intercept' or 'interactions'.")
        norm = self.max_norm
        # "auto" is only for a class that has it as its default.
        named = isinstance(norm, str) and norm in ("cv", type(self).max_norm)
        if not (norm is None or named or (isinstance(norm, Real) and 0 < norm < math.inf)):
            raise unusable("max_norm", norm, "Pass a positive number or 'cv', or leave it out.")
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
        params = self._recorded_params("coef_bounds", "constraints")
        title, constrained = self.describe(self._name), bool(self.coef_bounds or self.constraints)
        return ClassRecord(self._name, params, title, self.use_group, constrained=constrained)

    def describe(self, name: str, *traits: str) -> str:
        """``name``, then in brackets the use of the group, any other ``traits``, and the limits."""
        uses = {None: "group-blind", "intercept": "an intercept per group"}
        parts = [uses.get(self.use_group, "coefficients per group"), *traits]
        if (norm := self.max_norm) and norm != "auto":
            parts.append("max_norm cv" if norm == "cv" else f"max_norm {float(norm):g}")
        if self.coef_bounds or self.constraints:
            parts.append("constrained")
        return f"{name} ({', '.join(parts)})"

    def bounds_on(self, inputs: Inputs) -> Mapping[Any, tuple[float | None, float | None]]:
        """The range of each limited coefficient, by the name or position of its mapped column."""
        return self.coef_bounds or {}

    def oracle(self, problem: Problem, inputs: Inputs) -> Oracle:
        basis = build_basis(inputs.features.transform_training(problem.sample))
        return self.oracle_in(problem, inputs, basis, self.restrictions(problem, inputs, basis))

    def restrictions(self, problem: Problem, inputs: Inputs, basis: Basis) -> Restrictions | None:
        """State the limits as cvxpy constraints, choosing the radius first if it is not given."""
        radius, notes, caps = self.max_norm, list[Note](), np.full(len(basis.spread), np.inf)
        if radius == "auto":
            radius, notes = self.default_norm(problem.sample, basis.rank - 1)
            if radius:
                caps = _ordinary_spread(sample_rows(problem.sample, 0))
                basis = _capped(basis, caps)
        if radius == "cv":
            radius, note = choose_radius(problem, inputs, partial(self._on_fold, inputs, caps))
            notes.append(note)
        return self._within(problem, inputs, basis, radius, notes)

    def _within(
        self, problem: Problem, inputs: Inputs, basis: Basis, radius: Any, notes: list[Note]
    ) -> Restrictions | None:
        """The limits at a radius that is a number or None. It gives None if nothing is limited."""
        bounds = self.bounds_on(inputs)
        if not (radius or bounds or self.constraints):
            return None
        with LOCK:
            n_rows = problem.sample.counts.n_rows
            restrictions = Restrictions(Coordinates(basis, inputs.names, n_rows, self._linear))
            restrictions.add_bounds(bounds)
            restrictions.notes = notes
            if radius:
                restrictions.add_ball(float(radius))
            if self.constraints:
                restrictions.add_constraints(self.constraints)
            if restrictions.general or problem.solvers.chosen:
                problem.solvers.check_cones(restrictions.limits)
        return restrictions if restrictions.limits else None

    def default_norm(
        self, sample: Sample, n_coefficients: int
    ) -> tuple[float | Literal["cv"] | None, list[Note]]:
        """What "auto" stands for on these rows. It never leads to a refusal."""
        rarer = sample.counts.label_rows.round().min()
        # The rows of a table of counts are few, but its people are many.
        if rarer >= _ROWS_A_COEFFICIENT * n_coefficients or holds_counts(sample_rows(sample, 0)):
            return None, []
        if rarer >= _FOLDS:
            return "cv", [_FEW_ROWS]
        if self.coef_bounds or self.constraints:
            return None, []  # a fixed ball might hold no model that meets them
        return _UNIT_BALL.fields["radius"], [_FEW_ROWS, _UNIT_BALL]

    def oracle_in(
        self, problem: Problem, inputs: Inputs, basis: Basis, limits: Restrictions | None
    ) -> Oracle:
        """Make the oracle over any basis of mapped rows, such as that of a fold."""
        raise NotImplementedError

    def _on_fold(self, inputs: Inputs, caps: Floats, fold: Problem, radius: float) -> Oracle:
        """The oracle for one fold's mapped rows, with a fixed radius in the place of "cv"."""
        basis = _capped(build_basis(fold.sample), caps)
        return self.oracle_in(fold, inputs, basis, self._within(fold, inputs, basis, radius, []))


def _ordinary_spread(rows: Block) -> Floats:
    """Each feature's standard deviation with its outliers capped; infinite if they matter little.

    A ball in plain standard deviations would leave a column with one huge value no effect.
    """
    X, caps = rows.X, np.full(rows.X.width, np.inf)
    capped = Winsoriser.of(X).clip(X).dense[:, : len(X.dense_at)].std(axis=0)
    inflated = (capped > 0) & (X.dense.std(axis=0) > _INFLATED * capped)
    caps[X.dense_at[inflated]] = capped[inflated]
    return caps


def _capped(basis: Basis, caps: Floats) -> Basis:
    """The same basis, with coefficients standardised by no more than these spreads."""
    return replace(basis, spread=np.minimum(basis.spread, caps / np.abs(basis.packing.unit)))


def _is_range(pair: object) -> bool:
    """Whether this is ``(low, high)``, with None or a number that can be met at each end."""
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        return False
    ends = zip(pair, (math.inf, -math.inf), strict=True)
    return all(v is None or (isinstance(v, Real) and v == v and v != bad) for v, bad in ends)
