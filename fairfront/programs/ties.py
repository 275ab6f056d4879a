"""Choose among coefficients that give the same scores, as collinear columns allow."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import linalg
from scipy import sparse as sp

from fairfront.data.arrays import Floats
from fairfront.programs.balancing import values_kept
from fairfront.programs.solvers import attempts_for, holds, run

# A move that changes an expression by this share of its gradient does so by rounding.
# Sums over the rows of Adult leave 3e-12; the basis draws its own line here too.
_ROUNDING = 1e-10


def pin_unseen(standard: Any, null: Floats, parts: list[Any]) -> list[Any]:
    """Hold still the moves that change no score and none of the given constraints or objectives.

    That changes no optimum. Left free, such a move lets the solver's iterates run to 1e6, where
    it loses the accuracy to prove either an optimum or that there is none.
    """
    if not null.shape[1]:
        return []
    seen = [np.zeros((null.shape[1],) * 2)]
    for affine in (found for part in parts for found in _affine_parts(part, standard)):
        with values_kept(affine.variables()):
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
    """Picks the standardised coefficients of least norm that meet some constraints.

    That is the unconstrained class's choice too. Left alone, an interior-point solver drifts as
    far as it likes from every bound, and the coefficients cannot be read.
    """

    def __init__(self, standard: Any, null: Floats, constraints: list[Any]) -> None:
        self._standard, self._null, self._constraints = standard, null, constraints

    @cached_property
    def _program(self) -> tuple[Any, Any, Any]:
        base, move = cp.Parameter(self._standard.size), cp.Variable(self._null.shape[1])
        # Rounding would fill the zeros of a one-hot table's directions, and slow the solver.
        null = np.where(np.abs(self._null) < 1e-14, 0, self._null)
        link = self._standard == base + null @ move
        objective = cp.Minimize(cp.sum_squares(move))
        return cp.Problem(objective, [link, *self._constraints]), base, move

    def settle(self, solved: Floats, usable: Callable[[Floats], bool]) -> Floats:
        """The least coefficients with the scores of ``solved``, or failing that ``solved``."""
        if not self._null.shape[1]:
            return solved
        least = solved - self._null @ (self._null.T @ solved)
        if self._meets(least, usable):
            return least
        problem, base, move = self._program
        base.value = least
        duals = [dual for c in self._constraints for dual in c.dual_variables]
        with values_kept([*problem.variables(), *duals]):
            for name, options in attempts_for(problem, None):
                if run(problem, name, options) in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
                    found = np.asarray(least + self._null @ move.value)
                    if self._meets(found, usable):
                        return found
        return solved

    def _meets(self, candidate: Floats, usable: Callable[[Floats], bool]) -> bool:
        with values_kept([self._standard]):
            self._standard.save_value(candidate)
            return all(holds(c) for c in self._constraints) and usable(candidate)
