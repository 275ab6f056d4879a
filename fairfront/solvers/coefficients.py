"""A model's coefficients as cvxpy variables: as solvers see them, and as users do.

With ``use_group="interactions"``, a feature's name stands for its coefficient in every group. The
weights of ``mean_score`` go by position.
"""

import difflib
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import linalg
from scipy import sparse as sp

from fairfront.data.basis import Basis
from fairfront.data.containers import as_column, as_numbers
from fairfront.data.passes import add
from fairfront.errors import InputError
from fairfront.linalg.matrix import Floats
from fairfront.solvers.backend import LOCK, attempts_for, holds, run
from fairfront.solvers.constraint_scaling import restoring_values
from fairfront.text import listing

# Weights whose sum is this small beside their sizes cancel, but for rounding.
_CANCELLED = 1e-12

# A move that changes an expression by this share of its gradient does so by rounding.
# Sums over the rows of Adult leave 3e-12; the basis draws its own line here too.
_ROUNDING = 1e-10


class Coordinates:
    """The cvxpy variable for a model's coefficients, and the maps from it to their other forms.

    Attributes
    ----------
    standard : cvxpy.Variable, shape (1 + n_features,)
        The mean score, then the coefficients of the standardised features.
    to_packed, to_theta : matrices
        They take ``standard`` to the packed coefficients, and to the basis.
    unit : shape (n_features,)
        A coefficient in the units of ``X``, times this, is the standardised one.
    varying : array of int
        The positions in ``standard`` of the features that are not constant.
    linear : bool
        Whether the score is linear in the coefficients, so that its mean can be constrained.
    """

    def __init__(self, basis: Basis, names: tuple[str, ...], n_rows: int, linear: bool) -> None:
        if not names:
            raise InputError("There are no features, so no coefficient to limit. Pass some.")
        self.feature_names = names
        self.basis, self.n_rows, self.linear = basis, n_rows, linear
        # Solvers see the mean score and the standardised coefficients, one for every column:
        # dropping a collinear column would change the class once its coefficient is limited.
        self.standard = cp.Variable(1 + len(names))
        spread = np.where(basis.spread > 0, basis.spread, 1.0)
        self.to_packed = np.diag(np.concatenate([[1], 1 / spread]))
        self.to_packed[0, 1:] = -basis.mean / spread
        self.varying = 1 + np.flatnonzero(basis.spread)
        self.unit = spread * basis.packing.unit / basis.unit
        to_theta = basis.from_packed @ self.to_packed
        self.to_theta = sp.csr_array(np.where(np.abs(to_theta) < 1e-13, 0, to_theta))

    def positions(self, feature: object) -> list[int]:
        """The positions of a feature's coefficients, given its name or its position.

        With interactions, a name stands for the feature's coefficient in every group.
        """
        names = self.feature_names
        if isinstance(feature, Integral) and not isinstance(feature, bool):
            if -len(names) <= int(feature) < len(names):
                return [int(feature) % len(names)]
            raise InputError(
                f"There is no feature at position {feature}. Use 0 to {len(names) - 1}, "
                "or a name as text."
            )
        matches = [k for k, n in enumerate(names) if feature in (n, n.partition(" × group=")[0])]
        if matches:
            return matches
        close = [name for name in names if name.startswith(f"{feature}=")]
        if not close and "=" in str(feature):
            # Of two levels only the second is a feature.
            column = str(feature).partition("=")[0]
            close = [name for name in names if name.startswith(f"{column}=")]
            close = difflib.get_close_matches(str(feature), close, n=3, cutoff=0)
        close = close or difflib.get_close_matches(str(feature), names, n=3)
        hint = f"Did you mean {listing(close)}?" if close else f"They are {listing(names)}."
        raise InputError(f"{feature!r} is not one of the {len(names)} features. {hint}")


class Coefficients:
    """A model's coefficients as cvxpy expressions, in the units of ``X``.

    Attributes
    ----------
    coef : expression, shape (n_features,)
    intercept : scalar expression
    feature_names : tuple of str
    """

    def __init__(self, coordinates: Coordinates) -> None:
        self._coordinates, self.feature_names = coordinates, coordinates.feature_names
        basis, unit, standard = coordinates.basis, coordinates.unit, coordinates.standard
        self.coef = cp.multiply(1 / unit, standard[1:])
        centre = basis.packing.shift + basis.packing.unit * basis.mean
        self.intercept = basis.origin + np.concatenate([[basis.unit], -centre / unit]) @ standard

    def coef_of(self, feature: str | int) -> Any:
        """One coefficient, by name or position."""
        positions = self._coordinates.positions(feature)
        return self.coef[positions[0] if len(positions) == 1 else positions]

    def mean_score(self, weights: Any = None) -> Any:
        """The mean score of the training rows, weighted by ``weights`` times ``sample_weight``.

        As in ``numpy.average``, weights may have either sign, and their sum is divided out. So a
        total, such as a profit, is ``weights.sum() * mean_score(weights)``.
        """
        at, name = self._coordinates, "The weights argument of mean_score"
        if not at.linear:
            raise InputError(
                "mean_score is not convex in a logistic model's coefficients. Use Linear, "
                "or limit the volume with a threshold afterwards."
            )
        rows, sums, values = at.basis.rows, np.concatenate([[1], at.basis.mean]), None
        if weights is not None:
            values = as_numbers(as_column(weights, name), name)
            if len(values) != at.n_rows:
                raise InputError(f"{name} has {len(values):,} rows. Pass one for each row of X.")
            signed = np.array([values, np.abs(values)])
            ((sums, size),) = rows.fold(lambda b: (b.X.sums(signed[:, b.index] * b.weight),), add)
            if not abs(sums[0]) > _CANCELLED * size[0]:
                raise InputError(
                    "The weights of mean_score are all zero or sum to zero, so they give no mean. "
                    "For a contrast, subtract two means: m.mean_score(a) - m.mean_score(b)."
                )
        start, mass = at.basis.origin, sums[0]
        if at.basis.corrects:
            mass, uncorrected, sums = rows.fold(partial(_correction_sums, values), add)
            start = uncorrected / mass
        with LOCK:
            return start + (at.basis.unit * sums / mass @ at.to_packed) @ at.standard


def _correction_sums(factors: Floats | None, block: Any) -> tuple[Any, ...]:
    """A ``ScoredBlock``'s weight, its score's sum, and what each packed coefficient adds to it."""
    weight = block.weight * (1 if factors is None else factors[block.index])
    return weight.sum(), weight @ block.score, block.X.sums((weight * block.reach)[None])[0]


def pin_unseen(standard: Any, null: Floats, parts: list[Any]) -> list[Any]:
    """Constraints that fix the moves which change no score, and no constraint or objective.

    ``null`` has a column for each move that changes no score, and ``parts`` holds the constraints
    and objectives. Fixing such moves changes no optimum. Left free, they let the solver's iterates
    run to 1e6, where it loses the accuracy to prove either an optimum or that there is none.
    """
    if not null.shape[1]:
        return []
    seen = [np.zeros((null.shape[1],) * 2)]
    for affine in (piece for part in parts for piece in _affine_parts(part, standard)):
        with restoring_values(affine.variables()):
            for variable in affine.variables():
                variable.save_value(np.zeros(variable.shape))
            rows = sp.csr_array(affine.grad[standard].T)
        size = np.sqrt(rows.power(2).sum(axis=1))
        seen.append(rows @ null / np.where(size > 0, size, 1)[:, None])
    _, values, vectors = linalg.svd(np.vstack(seen), full_matrices=False, lapack_driver="gesvd")
    unseen = vectors[values <= _ROUNDING] @ null.T
    return [unseen @ standard == 0] if len(unseen) else []


def _affine_parts(node: Any, standard: Any) -> Iterator[Any]:
    """The largest affine expressions through which ``node`` depends on the coefficients."""
    for arg in node.args:
        if any(variable.id == standard.id for variable in arg.variables()):
            yield from [arg] if arg.is_affine() else _affine_parts(arg, standard)


class Ties:
    """Chooses, among feasible coefficients with the same scores, those of least norm.

    Collinear features, such as the levels of a category, cause such ties, along the columns of
    ``null``. Least norm is the unconstrained class's choice too. Left alone, an interior-point
    solver drifts as far as it likes from every bound, and the coefficients cannot be read.
    """

    def __init__(self, standard: Any, null: Floats, constraints: list[Any]) -> None:
        self._standard, self._null, self._constraints = standard, null, constraints

    @cached_property
    def _program(self) -> tuple[Any, Any, Any]:
        """The problem ``min |move|²`` over feasible ``base + null @ move``, and its leaves."""
        base, move = cp.Parameter(self._standard.size), cp.Variable(self._null.shape[1])
        # Rounding would fill the zeros of a one-hot table's directions, and slow the solver.
        null = np.where(np.abs(self._null) < 1e-14, 0, self._null)
        link = self._standard == base + null @ move
        objective = cp.Minimize(cp.sum_squares(move))
        return cp.Problem(objective, [link, *self._constraints]), base, move

    def settle(self, solved: Floats, usable: Callable[[Floats], bool]) -> Floats:
        """The least standardised coefficients with the scores of ``solved``, or else ``solved``.

        A candidate must meet the constraints and pass ``usable``, the caller's further check.
        """
        if not self._null.shape[1]:
            return solved
        least = solved - self._null @ (self._null.T @ solved)
        if self._meets(least, usable):
            return least
        problem, base, move = self._program
        base.value = least
        duals = [dual for c in self._constraints for dual in c.dual_variables]
        with restoring_values([*problem.variables(), *duals]):
            for name, options in attempts_for(problem, None):
                if run(problem, name, options) in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
                    candidate = np.asarray(least + self._null @ move.value)
                    if self._meets(candidate, usable):
                        return candidate
        return solved

    def _meets(self, candidate: Floats, usable: Callable[[Floats], bool]) -> bool:
        with restoring_values([self._standard]):
            self._standard.save_value(candidate)
            return all(holds(c) for c in self._constraints) and usable(candidate)
