"""Shadow prices at a kink, where the duals are not unique.

At an optimum, the loss's downhill slope is a combination of the normals of the limits that are
tight, and the duals are its weights. If those normals are dependent, as when two limits say the
same, many combinations serve, and a solver returns any one. What relaxing a limit saves is then its
least weight in any of them, which is a linear program.
"""

import cvxpy as cp
import numpy as np
from scipy import linalg

from fairfront.linalg.matrix import Floats
from fairfront.metrics.gaps import Gaps
from fairfront.solvers.active_set import Step, gap_rows, multiplier_of
from fairfront.solvers.backend import LOCK, run
from fairfront.solvers.restrictions import GAP_LABEL, TIGHT, Prices, Restrictions
from fairfront.solvers.target import Target

_DEPENDENT = 1e-9  # a singular value of unit normals that counts as zero
_SAME = 1e-4  # a price that falls by less than this share keeps the program's more exact dual


def one_sided(
    step: Step, gaps: Gaps, means: Floats, slopes: Floats, limits: Restrictions | None
) -> Prices:
    """An optimal step's prices, as the savings from relaxing each limit alone.

    ``means`` are those at the optimum. The rows of ``slopes`` are gradients there, in the basis: of
    the loss, of each mean, and of each tight cut. Where the gap saves less than its multiplier,
    that saving is added under ``GAP_LABEL``.
    """
    multiplier, pairs = multiplier_of(gaps, step.multipliers), gap_rows(gaps, Target(1.0))
    duals = {name: np.array(price, dtype=float) for name, price in step.prices.items()}
    if multiplier < 0 or not (multiplier or any(dual.any() for dual in duals.values())):
        return step.prices
    with LOCK:
        tight = limits.tight(step.packed) if limits and step.packed is not None else []
    if pairs is None or tight is None:
        return step.prices
    widest = pairs[pairs @ means >= gaps.imbalance(means) - TIGHT]
    gradient, jacobian, cuts = np.split(slopes, [1, 1 + len(means)])
    rows = np.vstack([-gradient, widest @ jacobian, cuts])
    if limits:
        rows = np.vstack([rows @ limits.coordinates.to_theta, *(row.normal for row in tight)])
    size = np.maximum(np.linalg.norm(rows, axis=1), 1e-300)
    downhill, normals = rows[0] / size[0], rows[1:] / size[1:, None]
    left, values, right = linalg.svd(normals, full_matrices=False, lapack_driver="gesvd")
    spanned = values > _DEPENDENT
    # A normal's weight is unique unless the others span it, which shows as a leverage below 1.
    loose = np.sum(left[:, spanned] ** 2, axis=1) < 1 - _DEPENDENT
    first = len(normals) - len(tight)
    duals[GAP_LABEL] = np.array(multiplier)
    owners = [(GAP_LABEL, 0, np.arange(len(widest)))]
    owners += [(row.label, row.entry, np.array([first + k])) for k, row in enumerate(tight)]
    if not (owners := [owner for owner in owners if loose[owner[2]].any()]):
        return step.prices
    signed = np.ones(len(normals))
    signed[first:] = [not row.equal for row in tight]
    with LOCK:
        weights, counted = cp.Variable(len(normals)), cp.Parameter(len(normals))
        balance = right[spanned] @ normals.T @ weights == right[spanned] @ downhill
        problem = cp.Problem(cp.Minimize(counted @ weights), [balance, weights[signed > 0] >= 0])
        for label, entry, members in owners:
            dual = duals[label].flat[entry]
            if signed[members[0]] and dual <= _DEPENDENT:
                continue
            units = size[1:][members].min() / size[1:]
            counted.value = np.where(np.isin(np.arange(len(normals)), members), units, 0)
            # It is unbounded for an equality that cannot move alone, which then keeps its dual.
            if run(problem, "HIGHS", {}) == cp.OPTIMAL:
                saving = problem.value * size[0] / size[1:][members].min()
                if saving < dual - _SAME * abs(dual):
                    duals[label].flat[entry] = saving
    if duals[GAP_LABEL] == multiplier:
        del duals[GAP_LABEL]
    return {name: dual if dual.ndim else float(dual) for name, dual in duals.items()}
