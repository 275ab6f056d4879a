"""The limits that define a class: bounds, a norm ball and the user's own constraints."""

import difflib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse as sp

from fairfront.data.arrays import Floats
from fairfront.data.basis import Basis
from fairfront.data.containers import as_column, as_numbers, listing, refuse
from fairfront.data.rows import add
from fairfront.data.sample import Block
from fairfront.errors import InfeasibleError, InputError
from fairfront.programs.solvers import holds, is_feasible


class Coefficients:
    """A model's coefficients as cvxpy expressions, in the units of ``X``.

    Attributes
    ----------
    coef : expression, shape (n_features,)
    intercept : scalar expression
    feature_names : tuple of str
    """

    def __init__(self, basis: Basis, names: tuple[str, ...], n_rows: int, linear: bool) -> None:
        self.feature_names = names
        self._basis, self._n_rows, self._linear = basis, n_rows, linear
        # Solvers see the mean score and the standardised coefficients, one for every column:
        # dropping a collinear column would change the class once its coefficient is limited.
        self._standard = cp.Variable(1 + len(names))
        spread = np.where(basis.spread > 0, basis.spread, 1.0)
        self._to_packed = np.diag(np.concatenate([[1], 1 / spread]))
        self._to_packed[0, 1:] = -basis.mean / spread
        self._unit = spread * basis.packing.unit
        to_theta = basis.from_packed @ self._to_packed
        self._to_theta = sp.csr_array(np.where(np.abs(to_theta) < 1e-13, 0, to_theta))
        self.coef = cp.multiply(1 / self._unit, self._standard[1:])
        centre = basis.packing.shift + basis.packing.unit * basis.mean
        self.intercept = np.concatenate([[1], -centre / self._unit]) @ self._standard

    def coef_of(self, feature: str | int) -> Any:
        """One coefficient, by name or position."""
        found = self._positions(feature)
        return self.coef[found[0] if len(found) == 1 else found]

    def mean_score(self, weights: Any = None) -> Any:
        """The mean score of the training rows, weighted by ``weights`` times ``sample_weight``."""
        if not self._linear:
            raise InputError(
                "mean_score is not convex in a logistic model's coefficients. Use Linear, "
                "or limit the volume with a threshold afterwards."
            )
        sums = np.concatenate([[1], self._basis.mean])
        if weights is not None:
            (sums,) = self._basis.rows.fold(partial(_weighted_sums, self._checked(weights)), add)
            if not sums[0] > 0:
                raise InputError("The weights of mean_score are all zero. Make some positive.")
        return (sums / sums[0] @ self._to_packed) @ self._standard

    def _checked(self, weights: Any) -> Floats:
        name = "The weights argument of mean_score"
        values = as_numbers(as_column(weights, name), name)
        if len(values) != self._n_rows:
            raise InputError(f"{name} has {len(values):,} rows. Pass one for each row of X.")
        refuse(values < 0, f"{name} is negative", "Use weights of 0 or more.")
        return values

    def _positions(self, feature: object) -> list[int]:
        """With interactions, a feature's name stands for its coefficient in every group."""
        names = self.feature_names
        if isinstance(feature, Integral) and -len(names) <= int(feature) < len(names):
            return [int(feature) % len(names)]
        found = [k for k, n in enumerate(names) if feature in (n, n.partition(" × group=")[0])]
        if found:
            return found
        close = [name for name in names if name.startswith(f"{feature}=")]
        close = close or difflib.get_close_matches(str(feature), names, n=3)
        hint = f"Did you mean {listing(close)}?" if close else f"They are {listing(names)}."
        raise InputError(f"{feature!r} is not one of the {len(names)} features. {hint}")


def _weighted_sums(weights: Floats, block: Block) -> tuple[Floats]:
    return (block.X.sums((weights[block.index] * block.weight)[None])[0],)


@dataclass(frozen=True)
class _Limit:
    constraint: Any
    unit: float = 1.0  # how much the constraint moves for one unit of the user's


class Restrictions:
    """Labelled constraints on a model's coefficients. ``theta`` is the model in the basis."""

    def __init__(self, model: Coefficients) -> None:
        self.model = model
        self.theta = model._to_theta @ model._standard
        self._limits: dict[str, _Limit] = {}
        self._low = np.full(len(model.feature_names), -np.inf)
        self._high = -self._low

    @property
    def constraints(self) -> list[Any]:
        return [limit.constraint for limit in self._limits.values()]

    def add_bounds(self, bounds: Mapping[Any, tuple[float | None, float | None]]) -> None:
        for feature, (low, high) in bounds.items():
            for k in self.model._positions(feature):
                name, size = self.model.feature_names[k], abs(float(self.model._unit[k]))
                value = np.sign(self.model._unit[k]) * self.model._standard[1 + k]
                if low is not None and low > -math.inf:
                    self._limits[f"{name} >= {low:g}"] = _Limit(value >= low * size, size)
                    self._low[k] = max(self._low[k], low)
                if high is not None and high < math.inf:
                    self._limits[f"{name} <= {high:g}"] = _Limit(value <= high * size, size)
                    self._high[k] = min(self._high[k], high)

    def add_ball(self, radius: float) -> None:
        varying = 1 + np.flatnonzero(self.model._basis.spread)
        if len(varying):
            self._limits["max_norm"] = _Limit(cp.norm(self.model._standard[varying]) <= radius)

    def add_own(self, build: Callable[[Coefficients], Any]) -> None:
        try:
            made = build(self.model)
        except InputError:
            raise
        except (IndexError, TypeError, ValueError, AttributeError) as error:
            raise InputError(
                f"constraints raised {error!r}. It gets m, with m.coef[position], "
                "m.coef_of(name), m.intercept and m.mean_score(), and returns cvxpy constraints."
            ) from error
        if not isinstance(made, Mapping):
            listed = made if isinstance(made, list | tuple) else [made]
            made = {f"constraints[{k}]": constraint for k, constraint in enumerate(listed)}
        for name, constraint in made.items():
            if not isinstance(constraint, cp.Constraint):
                raise InputError(
                    f"{name} is {constraint!r}, not a cvxpy constraint. "
                    "Return a list or a dict of comparisons such as m.coef[0] >= 0."
                )
            if not constraint.is_dcp():
                raise InputError(
                    f"{name} is not convex by cvxpy's rules, so no certificate could hold. "
                    "Write it as convex <= concave, or as affine == affine."
                )
            if str(name) in self._limits:
                raise InputError(f"Two constraints are called {name!r}. Rename one.")
            self._limits[str(name)] = _Limit(constraint)

    def values(self) -> tuple[Floats, Floats] | None:
        """The solver's model, in the basis and as packed coefficients; None if infeasible."""
        standard, unit = self.model._standard.value.copy(), self.model._unit
        if not all(holds(constraint) for constraint in self.constraints):
            return None
        standard[1:] = self.clip(standard[1:] / unit) * unit
        return self.model._to_theta @ standard, self.model._to_packed @ standard

    def clip(self, coef: Floats) -> Floats:
        """Coefficients moved exactly inside their bounds, so that no sign is wrong by rounding."""
        return np.clip(coef, self._low, self._high)

    def slackness(self) -> float:
        """The inequalities' part of the duality gap."""
        return sum(
            float(np.sum(np.maximum(-constraint.dual_value * constraint.expr.value, 0)))
            for constraint in self.constraints
            if isinstance(constraint, cp.constraints.Inequality)
        )

    def prices(self, scale: float) -> dict[str, float | Floats]:
        """The loss saved for each unit that a limit is relaxed."""
        prices: dict[str, float | Floats] = {}
        for name, limit in self._limits.items():
            dual = limit.constraint.dual_value
            # A cone's dual is a list whose first part prices its radius.
            value = np.array(dual[0] if isinstance(dual, list) else dual, dtype=float)
            value = value * (limit.unit / scale)
            prices[name] = float(value.item()) if value.size == 1 else value
        return prices

    def conflict(self, score_bounds: list[Any]) -> InfeasibleError:
        """An error that names constraints which cannot hold together, none of them spare."""
        groups = {name: [limit.constraint] for name, limit in self._limits.items()}
        if score_bounds:
            groups["scores in [0, 1]"] = score_bounds
        for name in list(groups):
            others = [c for other, group in groups.items() if other != name for c in group]
            if others and not is_feasible(others):
                del groups[name]
        return InfeasibleError(
            f"No model meets these constraints together: {'; '.join(groups)}. Relax or drop one."
        )
