"""The limits that users may put on a class's coefficients."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, Literal

from fairfront.data.basis import Basis, build_basis
from fairfront.errors import InputError, unusable
from fairfront.hypotheses.base import ClassRecord, Hypothesis, Problem
from fairfront.hypotheses.features import Inputs
from fairfront.hypotheses.oracle import Oracle
from fairfront.hypotheses.radius import choose_radius
from fairfront.programs.coefficients import Coefficients, Coordinates
from fairfront.programs.restrictions import Restrictions
from fairfront.programs.solvers import LOCK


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
            n_rows = problem.sample.census.n_rows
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
