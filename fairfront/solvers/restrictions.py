"""The limits that define a class: bounds, a norm ball and the user's own constraints."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy import linalg
from scipy import sparse as sp

from fairfront.errors import InfeasibleError, InputError, Note
from fairfront.linalg.matrix import Floats
from fairfront.solvers.backend import SCALE, holds, is_feasible
from fairfront.solvers.coefficients import Coefficients, Coordinates, Ties, pin_unseen
from fairfront.solvers.constraint_scaling import Limit, is_only_of, rescale, restoring_values

Prices = dict[str, float | Floats]  # by the label of each limit

# Solution.shadow_prices gives the price of fairness under this label.
GAP_LABEL = "imbalance"
# A limit with less room than this, in numbers of size 1, holds with equality.
TIGHT = 1e-7
# Moving a standardised coefficient this far changes no loss that the accuracy checks can see.
_UNSEEN = 1e-10
# A solver's tolerances hide a direction in which standardised coefficients move the scores this
# little. That matters only if the limits let the coefficients go this far along it.
_FAINT, _FAR = 1e-6, 1e4
_FAINT_WARNING = Note.warning(
    "faint_combination",
    "Some columns nearly cancel, and under these limits the solver cannot be trusted with their "
    "difference, so nothing is proved of the whole class. Put the difference in a column of its "
    "own in place of one of them, or drop one.",
)


class Bound(NamedTuple):
    """``side`` times a standardised coefficient is at most, or equal to, ``limit``."""

    position: int
    side: float
    limit: float
    equal: bool


class Tight(NamedTuple):
    """One ``entry`` of a limit that has no room, and its gradient in the user's units."""

    label: str
    entry: int
    normal: Floats
    equal: bool


class Restrictions:
    """The labelled constraints on a model's coefficients, and their shadow prices.

    Every limit is held as a cvxpy constraint on ``coordinates.standard``, and ``theta`` is the
    expression for the same model in the basis. Bounds and the ball are also held as numbers, in
    ``bounds`` and ``radius``, for the active-set method. The methods that read a solver's values or
    duals must be called under ``LOCK``, straight after the solve.
    """

    def __init__(self, coordinates: Coordinates) -> None:
        self.coordinates = coordinates
        self.theta = coordinates.to_theta @ coordinates.standard
        self._limits: dict[str, Limit] = {}
        self.bounds: dict[str, Bound] = {}
        self.radius = 0.0  # of the ball, if there is one
        self.general: list[str] = []  # the labels of the limits of other kinds
        self.unreliable = False  # whether a solver was given columns too alike for it to resolve
        self.notes: list[Note] = []
        self._ball = cp.Parameter(2, nonneg=True)  # a scale, and the radius times it
        self._low = np.full(len(coordinates.feature_names), -np.inf)
        self._high = -self._low

    @property
    def limits(self) -> list[Any]:
        """The constraints that define the class."""
        return [limit.constraint for limit in self._limits.values()]

    @cached_property
    def constraints(self) -> list[Any]:
        """The limits, with the moves that nothing sees held fixed. Add every limit first.

        This suits a program in which nothing else reads the coefficients.
        """
        limits = self.limits
        return limits and limits + pin_unseen(self.coordinates.standard, self.null, limits)

    def add_bounds(self, bounds: Mapping[Any, tuple[float | None, float | None]]) -> None:
        """Add ``{feature: (low, high)}``, in the units of ``X``. None is no limit."""
        # A feature may be reached twice, by name and by position. The tighter bound counts.
        for feature, (low, high) in bounds.items():
            for k in self.coordinates.positions(feature):
                self._low[k] = max(self._low[k], -math.inf if low is None else low)
                self._high[k] = min(self._high[k], math.inf if high is None else high)
        for k, (least, most) in enumerate(zip(self._low, self._high, strict=True)):
            if least > most:
                name = self.coordinates.feature_names[k]
                raise _infeasible([f"{name} >= {least:.15g}", f"{name} <= {most:.15g}"])
            # As two inequalities, a pinned coefficient would have no unique prices.
            sides = [("==", least)] if least == most else [(">=", least), ("<=", most)]
            for relation, bound in sides:
                if math.isfinite(bound):
                    self._add_bound(k, relation, float(bound))

    def _add_bound(self, k: int, relation: str, bound: float) -> None:
        unit = float(self.coordinates.unit[k])
        # Solvers fail on a far bound, such as 1e12 for "no limit", unless it is scaled down.
        size = abs(unit) / max(1, abs(bound * unit))
        value, limit = size / unit * self.coordinates.standard[1 + k], bound * size
        label = f"{self.coordinates.feature_names[k]} {relation} {bound:g}"
        if label in self._limits:
            label = f"{label} (position {k})"
        side, equal = -1.0 if relation == ">=" else 1.0, relation == "=="
        self._limits[label] = Limit(value == limit if equal else side * value <= side * limit, size)
        self.bounds[label] = Bound(k, side * np.sign(unit), side * bound * abs(unit), equal)

    def add_ball(self, radius: float) -> None:
        """Limit the Euclidean norm of the standardised coefficients.

        A second call changes the radius, in programs that are already stated too.
        """
        if len(varying := self.coordinates.varying):
            # As with a far bound, a huge radius is scaled down.
            self.radius, size = radius, 1 / max(radius, 1)
            self._ball.value = np.array([size, size * radius])
            if (ball := self._limits.get("max_norm")) is None:
                scaled = self._ball[0] * self.coordinates.standard[varying]
                ball = Limit(cp.norm(scaled) <= self._ball[1])
            self._limits["max_norm"] = Limit(ball.constraint, size)

    def add_constraints(self, build: Callable[[Coefficients], Any]) -> None:
        """Add the constraints that a user's function returns, once checked and rescaled."""
        for name, constraint in _labelled(build, Coefficients(self.coordinates)).items():
            _check_constraint(name, constraint)
            if str(name) in (GAP_LABEL, *self._limits):
                raise InputError(f"The label {name!r} of a constraint is taken. Rename it.")
            self.general.append(str(name))
            self._limits[str(name)] = rescale(constraint, self.coordinates.standard)

    def values(self) -> tuple[Floats, Floats] | None:
        """The solver's model, in the basis and as packed coefficients; None if infeasible."""
        if not all(holds(constraint) for constraint in self.limits):
            return None
        if not self.unreliable and self._reaches_faint_direction:
            self.unreliable, self.notes = True, [*self.notes, _FAINT_WARNING]
        return self.forms(self.settled(self._ties, lambda: True))

    @cached_property
    def _reaches_faint_direction(self) -> bool:
        """Whether the limits allow huge coefficients whose effects on the scores nearly cancel."""
        if not self.coordinates.basis.extra.shape[1]:
            return False
        _, sizes, axes = linalg.svd(self.coordinates.to_theta.toarray(), full_matrices=False)
        faint, standard = axes[sizes < _FAINT], self.coordinates.standard
        leaves = [leaf for c in self.limits for leaf in (*c.variables(), *c.dual_variables)]
        with restoring_values([standard, *leaves]):
            far = (way @ standard >= _FAR for way in (*faint, *-faint))
            ordinary = cp.abs(self.theta) <= _FAR / 100  # scores
            return any(is_feasible([*self.limits, ordinary, limit]) for limit in far)

    def solved(self) -> Floats:
        """The solver's standardised coefficients."""
        return self._clipped(self.coordinates.standard.value)

    def forms(self, standard: Floats) -> tuple[Floats, Floats]:
        """Standardised coefficients, clipped to their bounds, in the basis and packed."""
        standard = self._clipped(standard)
        return self.coordinates.to_theta @ standard, self.coordinates.to_packed @ standard

    def settled(self, ties: Ties, usable: Callable[[], bool]) -> Floats:
        """The solver's standardised coefficients, or smaller ones with the same scores.

        ``usable`` is asked about each candidate while the cvxpy variable holds it.
        """

        def fits(standard: Floats) -> bool:
            return usable() and np.abs(self._clipped(standard) - standard).max() <= _UNSEEN

        return ties.settle(self.solved(), fits)

    def _clipped(self, standard: Floats) -> Floats:
        unit = self.coordinates.unit
        return np.concatenate([standard[:1], self.clip(standard[1:] / unit) * unit])

    @cached_property
    def null(self) -> Floats:
        """Orthonormal moves of the standardised coefficients that change no score."""
        to_theta, rank = self.coordinates.to_theta, self.coordinates.basis.rank
        return np.asarray(linalg.qr(to_theta.T.toarray())[0][:, rank:])

    def from_theta(self) -> Floats:
        """The map from the basis to the standardised coefficients of least norm."""
        some = linalg.solve_triangular(self.coordinates.to_packed, self.coordinates.basis.to_packed)
        return np.asarray(some - self.null @ (self.null.T @ some))

    @cached_property
    def _ties(self) -> Ties:
        return Ties(self.coordinates.standard, self.null, self.limits)

    def clip(self, coef: Floats) -> Floats:
        """Coefficients moved exactly inside their bounds, so that no sign is wrong by rounding."""
        return np.clip(coef, self._low, self._high)

    def slackness(self) -> float:
        """The inequalities' part of the duality gap: the sum of each dual times its slack."""
        return sum(
            float(np.sum(np.maximum(-constraint.dual_value * constraint.expr.value, 0)))
            for constraint in self.limits
            if isinstance(constraint, cp.constraints.Inequality)
        )

    def prices(self) -> Prices:
        """The loss saved for each unit that a limit is relaxed."""
        prices: Prices = {}
        for name, limit in self._limits.items():
            dual = limit.constraint.dual_value
            # A cone's dual is a list whose first part prices its radius.
            value = np.array(dual[0] if isinstance(dual, list) else dual, dtype=float)
            value = value * limit.unit / SCALE
            prices[name] = float(value.item()) if value.size == 1 else value
        return prices

    def tight(self, packed: Floats) -> list[Tight] | None:
        """The limits that a model meets with no room; None if one has no gradient to give."""
        at, tight = self.coordinates, []
        standard = linalg.solve_triangular(at.to_packed, packed)
        for label, (k, side, limit, equal) in self.bounds.items():
            if limit - side * standard[1 + k] <= TIGHT * max(abs(limit), 1):
                # An equality's price is for a higher right side, whatever the sign of the unit.
                normal = np.eye(1, len(standard), 1 + k)[0] * side / abs(at.unit[k])
                tight.append(Tight(label, 0, normal, equal))
        coef = np.bincount(at.varying, standard[at.varying], len(standard))
        if self.radius and (norm := np.linalg.norm(coef)) >= self.radius * (1 - TIGHT):
            tight.append(Tight("max_norm", 0, coef / norm, False))
        with restoring_values([at.standard]):
            at.standard.save_value(standard)
            for label in self.general:
                constraint, unit = self._limits[label]
                equal = isinstance(constraint, cp.constraints.Equality)
                comparison = equal or isinstance(constraint, cp.constraints.Inequality)
                if not (comparison and is_only_of(constraint, at.standard)):
                    return None
                if not len(entries := np.flatnonzero(constraint.expr.value >= -TIGHT)):
                    continue
                if (gradient := constraint.expr.grad[at.standard]) is None:
                    return None
                # cvxpy orders a matrix's entries by column.
                normals = gradient.toarray().reshape(-1, *constraint.shape, order="F") / unit
                normals = normals.reshape(len(standard), -1)
                tight += [Tight(label, int(k), normals[:, k], equal) for k in entries]
        return tight

    def plain_prices(self, duals: Floats, ball: float) -> Prices:
        """As :meth:`prices`, from a working set's duals of the bounds and of the ball."""
        units = np.abs(self.coordinates.unit[[bound.position for bound in self.bounds.values()]])
        prices = dict(zip(self.bounds, (duals * units).tolist(), strict=True))
        return prices | ({"max_norm": ball} if self.radius else {})

    def conflict(
        self, score_bounds: list[Any], others: Mapping[str, Any] = {}, always: Iterable[Any] = ()
    ) -> InfeasibleError:
        """An error that names constraints which cannot hold together, none of them spare.

        The candidates are these limits, the ``score_bounds`` as one, and the labelled limits in
        ``others``. The constraints in ``always`` are imposed in every trial, and never named.
        """
        groups = {name: [limit.constraint] for name, limit in {**self._limits, **others}.items()}
        groups |= {"scores in [0, 1]": score_bounds} if score_bounds else {}
        names, step = list(groups), len(groups)
        # Dropping halves, then quarters and so on, takes few solves among thousands of bounds.
        while step > 1:
            step = (step + 1) // 2
            for spare in [names[k : k + step] for k in range(0, len(names), step)]:
                rest = [name for name in names if name not in spare]
                if rest and not is_feasible([*always, *(c for n in rest for c in groups[n])]):
                    names = rest
        return _infeasible(names)


def _infeasible(labels: Iterable[str]) -> InfeasibleError:
    return InfeasibleError(
        f"No model meets these constraints together: {'; '.join(labels)}. Relax or drop one."
    )


def _labelled(build: Callable[[Coefficients], Any], model: Coefficients) -> Mapping[Any, Any]:
    """Call the user's function. Constraints without labels are named by their position."""
    try:
        returned = build(model)
        returned = list(returned) if isinstance(returned, Iterator) else returned
    except InputError:
        raise
    except Exception as error:  # cvxpy raises a bare Exception for 0 <= x <= 1
        raise InputError(
            f"constraints raised {error!r}. It gets m, with m.coef[position], m.coef_of(name), "
            "m.intercept and m.mean_score(), and returns cvxpy constraints, each one comparison "
            "by <=, >= or ==."
        ) from error
    if isinstance(returned, Mapping):
        return returned
    listed = returned if isinstance(returned, list | tuple) else [returned]
    return {f"constraints[{k}]": constraint for k, constraint in enumerate(listed)}


def _check_constraint(name: object, constraint: Any) -> None:
    """Refuse anything but a convex cvxpy constraint with finite numbers."""
    if not isinstance(constraint, cp.Constraint):
        raise InputError(
            f"{name} is {constraint!r}, not a cvxpy constraint. "
            "Return a list or a dict of comparisons such as m.coef[0] >= 0."
        )
    check_numbers(str(name), constraint)
    if not constraint.is_dcp():
        raise InputError(
            f"{name} is not convex by cvxpy's rules, so no certificate could hold. "
            "Write it as convex <= concave, or as affine == affine."
        )


def check_numbers(name: str, part: Any) -> None:
    """Refuse a constraint or a problem with numbers that no solver takes."""
    for leaf in (*part.parameters(), *part.constants()):
        if (value := leaf.value) is None:
            raise InputError(f"{name} has a cvxpy Parameter with no value. Set its value first.")
        if not np.isfinite(value.data if sp.issparse(value) else value).all():
            raise InputError(
                f"{name} holds a missing or infinite number. Fill it, or leave that limit out."
            )
