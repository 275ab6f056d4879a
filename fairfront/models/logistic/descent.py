"""Sequential quadratic programming, to one local optimum of the logistic class.

Each step minimises a quadratic model of the Lagrangian with the means linearised, and then
backtracks on an exact penalty function. Progress is measured by the *decrement* ``d'Hd`` of a step
``d``: the squared Newton decrement, which near an optimum is twice the fall that remains. A Hessian
costs far more than a gradient, so it is updated by BFGS while convergence stays fast.

A descent is a generator: it yields the model it wants evaluated and is sent the derivatives. That
lets many descents share each pass over the rows.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np
from scipy import linalg

from fairfront.errors import SolverError
from fairfront.linalg.matrix import Floats
from fairfront.metrics.gaps import ZERO, Gaps
from fairfront.models.logistic.derivatives import Derivatives, Evaluator, Query
from fairfront.solvers.active_set import Local, Step
from fairfront.solvers.backend import TimeLimitError
from fairfront.solvers.programs import StepProgram
from fairfront.solvers.target import Form, Target

_MAX_STEPS = 300
_MAX_BACKTRACKS = 30
_OLDEST = 3  # steps for which a Hessian is updated and not computed
# Below this decrement the quadratic model is trusted over the merit function.
_NEAR = 1e-4
_LAST = 1e-6  # steps with a smaller decrement end a descent, and are solved by cvxpy
_ENOUGH = 1e-8  # the largest decrement at which a descent may end
_SLACKNESS = 1e-7  # the most loss that may go to narrowing gaps other than the widest
_LEAP = 10.0  # the longest step, as a multiple of Newton's
_SLOW = 1 / 20  # the ratio of one decrement to the last that calls for a new Hessian
# With huge coefficients, rounding hides a fall in loss of this size. The certificate is charged.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Start:
    """A model to descend from, and an estimate of its duals.

    Attributes
    ----------
    at : shape (rank,)
        The model in orthonormal coordinates, in which steps are taken.
    packed : shape (1 + n_features,)
        The same model as coefficients of the stored rows.
    multipliers : shape (n_means,)
        The duals ``ν`` of the Lagrangian ``L + ν·means``.
    """

    at: Floats
    packed: Floats
    multipliers: Floats


@dataclass(frozen=True)
class Iterate(Start):
    """A model that has been evaluated, with all that is needed to step from it.

    ``hessian`` is the Lagrangian's, exact or approximate. ``decrement`` and ``prices`` are set
    when the descent ends: the first estimates how much further the objective could fall.
    """

    derivatives: Derivatives
    hessian: Floats
    age: int = 0  # steps since the Hessian was computed
    decrement: float = np.inf
    prices: dict[str, float | Floats] = field(default_factory=dict)


Run: TypeAlias = Generator[Query, Derivatives, Iterate]


@dataclass(frozen=True)
class Descent:
    """The search for one target's optimum, under log loss or ``squared`` loss.

    ``tol`` is the error allowed in the imbalance. With ``envelope`` set to some multipliers ``ν``,
    it minimises the convex envelope of ``L + ν·means`` in place of the loss.
    """

    evaluator: Evaluator
    program: StepProgram
    gaps: Gaps
    target: Target
    squared: bool
    tol: float
    envelope: Floats | None = None

    def start(self, start: Start, hessian: Floats | None = None, trusted: bool = False) -> Run:
        """Evaluate a model, and descend from it.

        A ``hessian`` from elsewhere saves computing one. It serves for one step or, if it is
        ``trusted``, for as long as the steps converge fast.
        """
        at, packed, nu = start.at, start.packed, start.multipliers
        age = 0 if hessian is None or trusted else _OLDEST + 1
        derivatives = yield self._query(packed, packed, nu, hessian=hessian is None)
        hessian = derivatives.hessian if hessian is None else hessian
        assert hessian is not None
        now = Iterate(at, packed, nu, derivatives, hessian, age)
        return (yield from self.resume(now, np.inf if trusted else _NEAR))

    def resume(self, now: Iterate, reach: float = _NEAR) -> Run:
        """Descend from an evaluated model, such as the optimum of a nearby target.

        The first step then extrapolates along the frontier, and the Hessian is reused after it if
        its decrement is within ``reach``. Four numbers adapt from step to step:

        - ``damping`` is added to the Hessian's diagonal.
        - ``penalty`` weighs the excess imbalance in the line search.
        - ``stretch`` is the length at which the line search begins.
        - ``mirror`` scales the matrix that stands in for an indefinite Hessian.
        """
        damping, penalty, last, stretch, mirror = 0.0, 0.0, np.inf, 1.0, 1.0
        stalled = False
        # Any step that may be the last is cvxpy's. The envelope gives no point, so drafts serve it.
        near = max(_LAST, self._enough(np.inf)) if self.envelope is None else 0.0
        for _ in range(_MAX_STEPS):
            local = self._local(now, damping, mirror)
            step = self.program.solve(self.gaps, self.target, local, near)
            decrement = local.decrement(step.move)
            multiplier = self.gaps.multiplier(step.multipliers)
            # Slack in a limit, times its dual, adds to the duality gap however flat the loss is.
            gap = decrement + max(float(step.normal @ step.move) + step.slack, 0.0)
            left = 0 if stalled and gap < _ROUNDING else gap
            if self._converged(now, left, step.multipliers):
                if not damping:
                    nu, prices = step.multipliers, self.program.prices(self.gaps, local, step)
                    return replace(now, multipliers=nu, decrement=gap, prices=prices)
                damping = 0.0  # it shrinks the decrement, so judge again without it
                continue
            # The merit function is exact if its penalty exceeds the dual.
            weighted = self.target.bound is None
            penalty = self.target.multiplier if weighted else max(1.5 * multiplier, penalty / 2)
            penalty = min(penalty, self.target.multiplier)
            # Where rows are separable, each Newton step only divides the decrement by e. A
            # step that is k times as long does the work of k of them.
            creeping = 0.25 < decrement / last < 0.5 and decrement < _NEAR and stretch == 1
            leap = np.clip(np.log(decrement / self._enough(multiplier)) + 1, 1, _LEAP)
            stretch = float(leap) if creeping and step.packed is None else 1.0
            # A Hessian is kept if, at the present rate, three more steps would be enough.
            rate = decrement / last
            slow = rate > _SLOW or decrement * rate**3 > _ENOUGH if rate else decrement > reach
            old, fresh = now.derivatives, slow or now.age > _OLDEST
            now, size = yield from self._search(now, step, decrement, penalty, stretch, fresh)
            stalled |= size < 1e-3 and decrement < _ROUNDING
            # If the step met far less curvature than its model had, assume less next time.
            flatter = size == 1 and _rise(old, now.derivatives, step) < 0.15 * decrement
            mirror = max(mirror / 3, 1e-6) if flatter else min(3 * mirror, 1.0)
            # Levenberg–Marquardt: damp more after a short step, and less after a full one.
            if size < 0.3:
                damping = max(4 * damping, decrement / float(step.move @ step.move))
            elif size >= 1:
                damping = damping / 10 if damping > 1e-10 else 0.0
            last = decrement
        raise SolverError("The logistic fit did not converge in many steps. Set {max_norm}.")

    def decrement(self, now: Iterate) -> float:
        """The decrement of a first step from this model, which says how far away the optimum is."""
        local = self._local(now, damping=0.0, mirror=1.0)
        return local.decrement(self.program.solve(self.gaps, self.target, local).move)

    def _enough(self, multiplier: float) -> float:
        """The decrement at which to stop, so that the imbalance is right to well within ``tol``.

        A loss that is off by δ hides a gain of ``δ/λ``, or at most ``sqrt(δ/η)`` where λ is small.
        η is the smallest cell's share of the sample.
        """
        if self.envelope is not None:
            multiplier = self.gaps.multiplier(self.envelope)
        enough = max(min(multiplier * self.tol / 50, _ENOUGH), (self.tol / 8) ** 2 * self.gaps.eta)
        # With restrictions, steps come from a larger program that is solved less exactly.
        return max(enough, 1e-11 if self.program.restrictions else 1e-15)

    def _converged(self, now: Iterate, decrement: float, nu: Floats) -> bool:
        """Whether the model is optimal at its own imbalance, and meets any bound that it must."""
        means, multiplier = now.derivatives.means, self.gaps.multiplier(nu)
        imbalance = self.gaps.imbalance(means)
        # Every gap with a dual must be the widest. The decrement sees that only to second order.
        slackness = (multiplier * imbalance - nu @ means) / max(multiplier, 1)
        if decrement > self._enough(multiplier) or slackness > _SLACKNESS:
            return False
        short = multiplier >= self.target.multiplier * (1 - 1e-6)  # of a bound that costs too much
        if self.target.bound is None or self.target.rough or short:
            return True
        excess = self.target.excess(imbalance)
        return excess <= (ZERO / 100 if self.target.form is Form.BALANCED else self.tol / 20)

    def _local(self, now: Iterate, damping: float, mirror: float) -> Local:
        """The quadratic model at ``now``.

        The model must be convex. If the Hessian is not, it is first augmented across a binding
        bound. Failing that, its eigenvalues are replaced by ``mirror`` times their absolute values.
        """
        d = now.derivatives
        multiplier = self.gaps.multiplier(now.multipliers)
        # Flatter directions hold too little loss to matter, and chasing it inflates coefficients.
        least = max(self._enough(multiplier), 1e-9 if self.program.restrictions else 0)
        least /= 1 + float(now.at @ now.at) / 100
        hessian, gradient, shift = now.hessian, d.gradient, max(damping, least)
        root = _cholesky(hessian, shift)
        binds = 0 < multiplier < self.target.multiplier * 0.99
        if root is None and self.target.bound is not None and binds:
            # Only curvature along the constraint matters, so add a square that vanishes on it.
            normal = now.multipliers @ d.jacobian / multiplier
            needed = self.target.bound - now.multipliers @ d.means / multiplier
            weight = np.abs(hessian).max() / max(normal @ normal, 1e-12)
            root = _cholesky(hessian + weight * np.outer(normal, normal), shift)
            gradient = gradient if root is None else gradient - weight * needed * normal
        if root is None:
            values, vectors = linalg.eigh(hessian)
            mirrored = np.sqrt(mirror * np.abs(values) + shift)[:, None] * vectors.T
            root = np.asarray(np.linalg.qr(mirrored, mode="r"))
        return Local(now.at, root, gradient, d.means, d.jacobian)

    def _search(
        self, now: Iterate, step: Step, decrement: float, penalty: float, size: float, fresh: bool
    ) -> Generator[Query, Derivatives, tuple[Iterate, float]]:
        """Backtrack from ``size`` until the merit falls enough, by Armijo's rule.

        It gives the new iterate and the size that was taken. ``fresh`` asks for a new Hessian
        there, and so does any backtracking.
        """
        old, nu = now.derivatives, step.multipliers
        slope = float(old.gradient @ step.move)
        start = self._merit(old.figures.loss, old.means, penalty)
        linear_means = old.means + old.jacobian @ step.move
        promised = start - self._merit(old.figures.loss + slope, linear_means, penalty)
        to_packed = self.evaluator.to_packed
        direction = to_packed @ step.move if step.packed is None else step.packed - now.packed
        for _ in range(_MAX_BACKTRACKS):
            packed = now.packed + size * direction
            new = yield self._query(packed, now.packed, nu, hessian=fresh)
            fall = start - self._merit(new.figures.loss, new.means, penalty)
            # Near the optimum a good step can raise the merit through the constraint's curvature.
            trusted = size == 1 and decrement < _NEAR and _rise(old, new, step) < 0.9 * decrement
            if new.stride <= 1 and (fall >= 1e-4 * size * promised - 1e-15 or trusted):
                move = size * step.move
                if new.hessian is not None:
                    return Iterate(now.at + move, packed, nu, new, new.hessian), size
                change = new.gradient - old.gradient + nu @ (new.jacobian - old.jacobian)
                hessian = _bfgs_update(now.hessian, move, change)
                return Iterate(now.at + move, packed, nu, new, hessian, now.age + 1), size
            size = 1.0 if size > 1 else size * (0.9 / new.stride if new.stride > 1 else 0.4)
            fresh = True
        if decrement < _ROUNDING:
            return now, 0.0
        raise SolverError("The logistic fit found no step downhill. Set {max_norm}.")

    def _merit(self, loss: float, means: Floats, penalty: float) -> float:
        """The exact penalty function ``L + penalty·excess(I)``."""
        return loss + penalty * self.target.excess(self.gaps.imbalance(means))

    def _query(self, packed: Floats, origin: Floats, nu: Floats, *, hessian: bool) -> Query:
        if self.envelope is None:
            return Query(packed, origin, nu, hessian, self.squared)
        # The bound is only as good as the last decrement, so its Hessian is never reused.
        return Query(packed, origin, self.envelope, hessian=True, squared=False, envelope=True)


def drive(evaluator: Evaluator, runs: Sequence[Run]) -> list[Iterate | SolverError]:
    """Run descents side by side, with one pass over the rows for each round of their queries.

    It gives each one's end, or the error that stopped it.
    """
    done: dict[int, Iterate | SolverError] = {}
    answers: dict[int, Derivatives | None] = dict.fromkeys(range(len(runs)))
    while len(done) < len(runs):
        queries = {}
        for k, answer in answers.items():
            try:
                queries[k] = next(runs[k]) if answer is None else runs[k].send(answer)
            except StopIteration as stop:
                done[k] = stop.value
            except TimeLimitError:
                raise
            except SolverError as error:
                done[k] = error
        if queries:
            answers = dict(zip(queries, evaluator([*queries.values()]), strict=True))
    return [done[k] for k in range(len(runs))]


def _rise(old: Derivatives, new: Derivatives, step: Step) -> float:
    """The Lagrangian's rise above its tangent over a step; ideally half the decrement."""
    nu = step.multipliers
    change = new.figures.loss - old.figures.loss + nu @ (new.means - old.means)
    return float(change - (old.gradient + nu @ old.jacobian) @ step.move)


def _cholesky(hessian: Floats, shift: float) -> Floats | None:
    """The upper Cholesky factor of ``hessian + shift·I``; None unless it is positive definite."""
    root, failed = linalg.lapack.dpotrf(hessian + shift * np.eye(len(hessian)))
    return None if failed else np.asarray(root)


def _bfgs_update(hessian: Floats, move: Floats, change: Floats) -> Floats:
    """Update a Hessian by the gradient's ``change`` over a move, if the curvature is positive."""
    old = hessian @ move
    if min(change @ move, old @ move) <= 1e-18:
        return hessian
    return hessian + np.outer(change, change) / (change @ move) - np.outer(old, old) / (old @ move)
