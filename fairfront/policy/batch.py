"""Choose among today's applicants together, under hard limits, with no group and no label.

The target is priced into the margin. Hard limits shift who is chosen, so the groups' *estimated*
rates are held too, offset by their error on the training rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.settings import SOLUTION_PRESENT
from scipy import linalg

from fairfront.data.containers import as_features, is_dask
from fairfront.errors import InfeasibleError, InputError, Option, check_whole
from fairfront.linalg.matrix import Bools, Floats, Matrix, Sparse
from fairfront.policy.figures import PolicySearch
from fairfront.policy.rule import DecisionModel, PricedRule
from fairfront.policy.terms import Amounts, read_amount, read_limits
from fairfront.solvers.backend import LOCK, run

_PENALTY = 30.0  # mean margins for each approval by which an estimated rate falls short
_SEARCH = {"mip_rel_gap": 1e-3, "mip_max_nodes": 2000}


@dataclass(frozen=True, eq=False)
class Program:
    """A batch as parts of a cvxpy problem: maximise ``value`` under ``constraints`` and your own.

    Attributes
    ----------
    approve : cvxpy.Variable
        A boolean for each row.
    value : cvxpy.Expression
        The approved rows' margins, less a penalty for ``short``.
    constraints : list
        The limits on the estimated rates, which can always be met, and any that were asked for.
    short : cvxpy.Expression
        By how much each limit on the estimated rates gave way, in points of the rate.
    """

    approve: Any
    value: Any
    constraints: list[Any]
    short: Any


def _in_memory(X: Any) -> Any:
    if is_dask(X):
        raise InputError("A batch is chosen in memory. Call .compute() on it first.")
    return as_features(X)


def regressors(rule: DecisionModel, amounts: Amounts, X: Matrix, mapped: Matrix) -> Floats:
    """A constant, the margin, each use and the mapped features."""
    uses, margins = amounts.of(rule.inputs.encoder, X).uses, rule.margin_mapped(X, mapped)
    return np.asarray(np.c_[np.ones(len(X)), margins, uses.T, mapped.toarray()])


def fit_rates(design: Floats, weight: Floats, rates: Sparse, clues: Bools) -> tuple[Floats, Floats]:
    """The ``coef`` and ``offsets`` of a ``RateModel``. It reads the features in ``clues``."""
    size = np.sqrt(weight @ design**2)
    size[len(size) - len(clues) :] *= clues
    scaled = design / (size := np.where(size > 0, size, np.inf))
    inverse = linalg.pinvh(scaled.T @ (scaled * weight[:, None]), rtol=1e-10)
    coef, approved = inverse @ (rates @ scaled).T / size[:, None], design[:, 1] > 0
    error = rates @ approved - (weight * approved) @ design @ coef
    return coef, error / (weight @ approved or 1)


class Batch:
    """Some new rows as a policy sees them, with the hard limits on them."""

    def __init__(self, search: PolicySearch, X: Any, count: Any, limits: Any) -> None:
        if search.rates is None:
            raise InputError("This policy was saved before it could select a batch. Fit it again.")
        self._search, self._rates, rule = search, search.rates, search.rule
        amounts, encoder = search.question.terms.amounts, rule.inputs.encoder
        encoded = rule.encode(table := _in_memory(X))
        self._design = regressors(rule, amounts, encoded, rule.inputs.features.transform(encoded))
        self.n_rows = len(encoded)
        if count is not None:
            remedy = f"Pass a whole number from 0 to {self.n_rows:,}."
            check_whole("count", count, remedy, 0, self.n_rows)
        if isinstance(limits, Mapping):
            known = {k: use for k, use in amounts.uses.items() if not isinstance(use, list)}
            limits = {
                k: (known[k], v) if k in known and np.isscalar(v) else v for k, v in limits.items()
            }
        uses, most = read_limits(limits, X)
        # A batch's limit may read a column that is no feature.
        others = set(getattr(table, "columns", ())) - set(encoder.plain_features)
        for name, use in uses.items():
            if isinstance(use, str) and use in others:
                uses[name] = read_amount(table[use], "limits", table)
        (given := Amounts(uses=uses)).check(encoder)
        given.refuse_unusable(table)
        self._use, self._most = given.of(encoder, encoded).uses, np.array([*most.values()])
        self.margin = self._design[:, 1]
        if isinstance(rule, PricedRule):
            # A resource under a hard limit needs no price, which would leave some of it unspent.
            held = np.array([name in most for name in amounts.uses], dtype=bool)
            self.margin = self.margin + self._design[:, 2 : 2 + len(held)] @ (rule.prices * held)

    def program(self, count: int | None, inside: float = 0.0) -> Program:
        """The integer program. Each resource is held ``inside`` its limit, in mean uses."""
        rates = self._rates
        limits = self._search.question.limits(self._search.path.gaps).tightened(rates.reserve)
        n, parts = self.n_rows, self._design @ rates.coef
        parts = parts / np.maximum(parts.mean(axis=0), 0.1) + rates.offsets
        size = np.maximum(np.abs(self._use).mean(axis=1), 1e-300)
        with LOCK:
            approve, short = cp.Variable(n, boolean=True), cp.Variable(len(limits.low), nonneg=True)
            slack = (limits.matrix(parts.shape[1]) @ parts.T) @ approve + n * limits.gap
            constraints = [slack + short >= 0]
            if count is not None:
                constraints.append(cp.sum(approve) == count)
            if len(size):
                most = self._most / size - inside
                constraints.append((self._use / size[:, None]) @ approve <= most)
            unit = np.abs(self.margin).mean() or 1
            value = self.margin / unit @ approve - _PENALTY * cp.sum(short)
            return Program(approve, value, constraints, short / n)

    def best(self, count: int | None) -> Bools | None:
        """The best selection found, or None if none is within the limits."""
        for inside in (0, 1e-5):  # the solver's tolerance can break a limit by a hair
            with LOCK:
                program = self.program(count, inside)
                problem = cp.Problem(cp.Maximize(program.value), program.constraints)
                status = run(problem, "HIGHS", dict(_SEARCH))
            if status not in SOLUTION_PRESENT or program.approve.value is None:
                return None
            approved: Bools = program.approve.value > 0.5
            fits = (self._use @ approved <= self._most + 1e-12 * np.abs(self._most)).all()
            if fits and count in (None, approved.sum()):
                return approved
        return None


def select(search: PolicySearch, X: Any, count: Any, limits: Any) -> Bools:
    """See ``Policy.select``."""
    terms = search.question.terms
    if limits is None:
        if arrays := [name for name, use in terms.amounts.uses.items() if isinstance(use, list)]:
            text = "The use of {names} was an array. Pass these rows' own in {limits}."
            raise InputError(text, names=arrays)
        share = _in_memory(X).shape[0] / search.total_weight
        limits = {name: most * share for name, most in terms.most.items()}
    batch = Batch(search, X, count, limits)
    if not batch.n_rows:
        return np.zeros(0, bool)
    counts = [count]
    if count is None and terms.approval_rate is not None:
        counts.insert(0, round(terms.approval_rate * batch.n_rows))
    for wanted in counts:
        if (approved := batch.best(wanted)) is not None:
            return approved
    raise InfeasibleError(
        "No selection of these rows{how_many} was found within {names}. Raise a limit in {limits}, "
        "or change {option}.",
        how_many="" if count is None else f" that approves {count:,}",
        names=list(limits),
        option=Option("count"),
    )
