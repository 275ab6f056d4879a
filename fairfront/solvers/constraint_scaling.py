"""Restate a user's constraint in numbers near 1, whatever the units of their columns.

Solvers' tolerances are absolute. A coefficient on an amount in cents may be 1e-9, and a limit on
its absolute value then counts as met by any model at all. A solver's own equilibration cannot
mend that: it is limited in range, and does not reach the variables that cvxpy adds for each atom.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy import atoms
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.elementwise.elementwise import Elementwise
from cvxpy.atoms.elementwise.power import Power
from cvxpy.constraints import Equality, Inequality
from scipy import sparse as sp

from fairfront.linalg.matrix import Floats

# Atoms with f(c·x) = c·f(x) for every c > 0.
_DEGREE_ONE = (
    atoms.abs,
    atoms.max,
    atoms.maximum,
    atoms.min,
    atoms.minimum,
    atoms.norm1,
    atoms.norm_inf,
    atoms.Pnorm,
    atoms.sum_largest,
)
# An expression is sized on this many random models, with standardised coefficients of this size.
_PROBES = 6
_TYPICAL = 0.3
# A limit sets its row's size, unless it is this much smaller than the row's ordinary values.
_LEAST_LIMIT = 0.01


class Limit(NamedTuple):
    """A constraint as solvers get it. Its dual, times ``unit``, is a price in the user's units."""

    constraint: Any
    unit: float | Floats = 1.0  # how much the constraint moves for one unit of the user's


@contextmanager
def restoring_values(leaves: Iterable[Any]) -> Iterator[None]:
    """A block in which cvxpy variables may be overwritten, since their values are put back."""
    before = [(leaf, leaf.value) for leaf in leaves]
    try:
        yield
    finally:
        for leaf, value in before:
            leaf.save_value(value)


def is_only_of(part: Any, variable: Any) -> bool:
    """Whether ``variable`` is the one variable of a constraint or an expression."""
    return [leaf.id for leaf in part.variables()] == [variable.id]


def rescale(constraint: Any, standard: Any) -> Limit:
    """An equivalent constraint in numbers near 1.

    Only comparisons of homogeneous functions of the standardised coefficients are restated. Other
    functions, and other variables, have a scale of their own that the user has already chosen.
    """
    comparison = isinstance(constraint, Inequality | Equality)
    if not (comparison and is_only_of(constraint, standard) and _is_scalable(constraint.expr)):
        return Limit(constraint)
    with restoring_values([standard]), np.errstate(all="ignore"):
        expression, unit = _without_square(constraint, standard)
        reach = _size(expression, standard)
        standard.save_value(np.zeros(standard.size))
        limit = np.nan_to_num(np.abs(expression.value), posinf=0)
        size = np.where(limit > 0, np.maximum(limit, _LEAST_LIMIT * reach), reach)
        row = cp.multiply(1 / size, _with_unit_arguments(expression, standard))
    return Limit(row == 0 if isinstance(constraint, Equality) else row <= 0, unit / size)


def _without_square(constraint: Any, standard: Any) -> tuple[Any, float]:
    """Rewrite ``|x|² ≤ c`` as ``|x| ≤ √c``, whose cone solvers take to full accuracy.

    It gives the expression to hold at or below 0, and the factor ``d√c/dc`` that converts its dual.
    Any other constraint comes back as its own expression, with a factor of 1.
    """
    unchanged = constraint.expr, 1.0
    sign = -1 if constraint.args[0].is_constant() else 1  # -1: a concave form, held from below
    square, limit = constraint.args[::sign]
    simple = _degree(square) == 2 and square.is_scalar() and square.args[0].is_affine()
    fixed = limit.is_scalar() and limit.is_constant() and not constraint.parameters()
    if not (simple and fixed and sign * limit.value > 0):
        return unchanged
    x, radius = cp.vec(square.args[0], order="F"), float(np.sqrt(sign * limit.value).item())
    if isinstance(square, atoms.QuadForm):
        matrix = sign * sp.csr_array(square.args[1].value).toarray()
        if (root := _root(matrix, _size(x, standard))) is None:
            return unchanged
        x = root @ x
    elif isinstance(square, atoms.quad_over_lin):
        x = x / np.sqrt(square.args[1].value.item())
    return cp.norm(x) - radius, 1 / (2 * radius)


def _root(matrix: Floats, ordinary: Floats) -> Floats | None:
    """``R`` with ``R'R = matrix``, if that holds for every entry. It may be singular.

    ``ordinary`` is the size of each entry of the vector, which may be in very different units.
    """
    size = np.sqrt(np.abs(np.diag(matrix)))
    # A row that is only rounding must not be scaled up to look like the others.
    size = np.maximum(size, 1e-4 * (np.max(size * ordinary) or 1) / ordinary)
    sizes = np.outer(size, size)
    values, vectors = np.linalg.eigh(matrix / sizes)
    root = np.sqrt(np.maximum(values, 0))[:, None] * vectors.T * size
    return root if (np.abs(root.T @ root - matrix) <= 1e-12 * sizes).all() else None


def _degree(atom: Any) -> float | None:
    """The ``k`` with ``f(c·x) = cᵏ·f(x)``, where ``x`` is every argument, or a square's first."""
    if isinstance(atom, _DEGREE_ONE):
        return 1
    if isinstance(atom, atoms.quad_over_lin | atoms.QuadForm) and atom.args[1].is_constant():
        return 2
    return 2 if isinstance(atom, Power) and atom.p.value == 2 else None


def _is_scalable(expression: Any) -> bool:
    """Whether every nonlinear atom is homogeneous, so that a factor can be taken out of it."""
    if expression.is_affine():
        return True
    known = isinstance(expression, AffAtom) or _degree(expression) is not None
    return known and all(_is_scalable(arg) for arg in expression.args)


def _size(expression: Any, standard: Any) -> Floats:
    """Each entry's largest absolute value over a few ordinary models."""
    values = []
    for probe in np.random.default_rng(0).normal(0, _TYPICAL, (_PROBES, standard.size)):
        standard.save_value(probe)
        values.append(np.abs(expression.value))
    size = np.max(values, axis=0)
    return np.where(np.isfinite(size) & (size > 0), size, 1.0)


def _with_unit_arguments(expression: Any, standard: Any) -> Any:
    """The same function, with each nonlinear ``f(x)`` written as ``sizeᵏ·f(x / size)``."""
    if expression.is_affine():
        return expression
    args = [_with_unit_arguments(arg, standard) for arg in expression.args]
    if (degree := _degree(expression)) is None:
        return expression.copy(args)
    count = len(args) if degree == 1 else 1
    varying = [_size(arg, standard) for arg in args[:count] if not arg.is_constant()]
    size = np.max(np.broadcast_arrays(*varying), axis=0)
    if isinstance(expression, atoms.norm1) and expression.is_scalar():
        return cp.sum(cp.multiply(size, cp.abs(cp.multiply(1 / size, args[0]))))
    if isinstance(expression, atoms.QuadForm):
        # The matrix usually undoes the units, so it takes up each entry's own size.
        matrix = np.outer(size, size) * sp.csr_array(args[1].value).toarray()
        most = (np.abs(matrix).max() or 1.0) * (1 if expression.is_convex() else -1)
        return most * cp.quad_form(cp.multiply(1 / size, args[0]), matrix / most, assume_PSD=True)
    if not isinstance(expression, Elementwise):
        size = size.max()
    args[:count] = [cp.multiply(1 / size, arg) for arg in args[:count]]
    return cp.multiply(size**degree, expression.copy(args))
