"""Sequential convex steps to one local optimum of the logistic class.

A descent is a generator: it yields the model it wants evaluated and is sent the derivatives.
That lets many descents share each pass over the rows.
"""

from collections.abc import Generator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import linalg

from fairfront.errors import Option, SolverError
from fairfront.linalg.matrix import Floats
from fairfront.metrics.gaps import ZERO, Gaps
from fairfront.models.logistic.derivatives import Derivatives, Evaluator, Query
from fairfront.solvers.active_set import Step
from fairfront.solvers.programs import StepProgram
from fairfront.solvers.target import Form, Target

_MAX_STEPS = 300
_MAX_BACKTRACKS = 30
_OLDEST = 3  # steps for which a Hessian is updated and not computed
# Below this decrement the quadratic model is trusted over the merit function.
_NEAR = 1e-4
_ENOUGH = 1e-8  # the largest decrement at which a descent may end
_LEAP = 10.0  # the longest step, as a multiple of Newton's
_SLOW = 1 / 20  # the ratio of one decrement to the last that calls for a new Hessian
# With huge coefficients, rounding hides a fall in loss of this size. The certificate is charged.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Iterate:
    """A model, and all that is needed to step from it."""

    at: Floats
    packed: Floats
    derivatives: Derivatives
    hessian: Floats
    multipliers: Floats
    age: int = 0  # steps since the Hessian was computed
    decrement: float = np.inf
    prices: dict[str, float | Floats] = field(default_factory=dict)


class Guess(NamedTuple):
    """A Hessian from elsewhere. It serves one step, or if trusted, while steps converge fast."""

    hessian: Floats
    trusted: bool


Run: TypeAlias = Generator[Query, Derivatives, Iterate]


@dataclass(frozen=True)
class Descent:
    """One target. With ``envelope`` set to multipliers, it minimises their convex envelope."""

    evaluator: Evaluator
    program: StepProgram
    gaps: Gaps
    target: Target
    squared: bool
    tol: float
    envelope: Floats | None = None

    def start(
        self, at: Floats, packed: Floats, multipliers: Floats, guess: Guess | None = None
    ) -> Run:
        """Descend from a model that has not been evaluated."""
        derivatives = yield self._query(packed, packed, multipliers, hessian=guess is None)
        hessian, trusted = guess or (derivatives.hessian, False)
        assert hessian is not None
        age = _OLDEST + 1 if guess and not trusted else 0
        now = Iterate(at, packed, derivatives, hessian, multipliers, age)
        return (yield from self.resume(now, np.inf if trusted else _NEAR))

    def resume(self, now: Iterate, reach: float = _NEAR) -> Run:
        """Descend from an evaluated model. The first step extrapolates along the frontier.

        The Hessian is kept over that step if its decrement is within ``reach``.
        """
        damping, penalty, last, stretch, mirror = 0.0, 0.0, np.inf, 1.0, 1.0
        stalled = False
        for _ in range(_MAX_STEPS):
            step, decrement = self._step(now, damping, mirror)
            multiplier = float(np.maximum(step.multipliers, 0).sum())
            # Room that is left under a limit is worth its price, however flat the loss.
            gap = decrement + max(float(step.normal @ step.move) + step.slack, 0.0)
            left = 0 if stalled and gap < _ROUNDING else gap
            if self._converged(now, left, multiplier):
                if not damping:
                    nu = step.multipliers
                    return replace(now, multipliers=nu, decrement=gap, prices=step.prices)
                damping = 0.0
                continue
            weighted = self.target.bound is None
            penalty = self.target.multiplier if weighted else max(1.5 * multiplier, penalty / 2)
            penalty = min(penalty, self.target.multiplier)
            # Separated rows shrink the decrement by e at each step, for ever. Leap ahead.
            creeping = 0.25 < decrement / last < 0.5 and decrement < _NEAR and stretch == 1
            leap = np.clip(np.log(decrement / self._enough(multiplier)) + 1, 1, _LEAP)
            stretch = float(leap) if creeping and step.packed is None else 1.0
            # A Hessian is kept if, at the present rate, three more steps would be enough.
            rate = decrement / last
            slow = rate > _SLOW or decrement * rate**3 > _ENOUGH if rate else decrement > reach
            old, fresh = now.derivatives, slow or now.age > _OLDEST
            now, size = yield from self._search(now, step, decrement, penalty, stretch, fresh)
            stalled |= size < 1e-3 and decrement < _ROUNDING
            # Where the true curvature was far below the stand-in's, trust the stand-in less.
            flatter = size == 1 and _bend(old, now.derivatives, step) < 0.15 * decrement
            mirror = max(mirror / 3, 1e-6) if flatter else min(3 * mirror, 1.0)
            if size < 0.3:
                damping = max(4 * damping, decrement / float(step.move @ step.move))
            elif size >= 1:
                damping = damping / 10 if damping > 1e-10 else 0.0
            last = decrement
        raise _failure(f"did not converge in {_MAX_STEPS} steps")

    def _enough(self, multiplier: float) -> float:
        """A loss that is off by δ hides a gain of δ/λ, or at most sqrt(δ/η) where λ is small."""
        if self.envelope is not None:
            multiplier = float(np.maximum(self.envelope, 0).sum())
        enough = max(min(multiplier * self.tol / 50, _ENOUGH), (self.tol / 8) ** 2 * self.gaps.eta)
        # With restrictions, steps come from a larger program that is solved less exactly.
        return max(enough, 1e-11 if self.program.restrictions else 1e-15)

    def _converged(self, now: Iterate, decrement: float, multiplier: float) -> bool:
        if decrement > self._enough(multiplier):
            return False
        short = multiplier >= self.target.multiplier * (1 - 1e-6)  # of a bound that costs too much
        if self.target.bound is None or self.target.rough or short:
            return True
        excess = self.target.excess(self.gaps.imbalance(now.derivatives.means))
        return excess <= (ZERO / 100 if self.target.form is Form.BALANCED else self.tol / 20)

    def _step(self, now: Iterate, damping: float, mirror: float) -> tuple[Step, float]:
        """The step, and its squared Newton decrement.

        An indefinite Hessian is replaced by ``mirror`` times its absolute value.
        """
        d = now.derivatives
        multiplier = float(np.maximum(now.multipliers, 0).sum())
        # Flatter directions hold too little loss to matter, and chasing it inflates coefficients.
        least = max(self._enough(multiplier), 1e-9 if self.program.restrictions else 0)
        least /= 1 + float(now.at @ now.at) / 100
        hessian, gradient = now.hessian, d.gradient
        root = _cholesky(hessian, max(damping, least))
        if (
            root is None
            and self.target.bound is not None
            and 0 < multiplier < self.target.multiplier * 0.99
        ):
            # Only curvature along the constraint matters. A square that vanishes on it is free.
            normal = now.multipliers @ d.jacobian / multiplier
            needed = self.target.bound - now.multipliers @ d.means / multiplier
            weight = np.abs(hessian).max() / max(normal @ normal, 1e-12)
            root = _cholesky(hessian + weight * np.outer(normal, normal), max(damping, least))
            gradient = gradient if root is None else gradient - weight * needed * normal
        if root is None:
            values, vectors = linalg.eigh(hessian)
            mirrored = np.sqrt(mirror * np.abs(values) + max(damping, least))[:, None] * vectors.T
            root = np.asarray(np.linalg.qr(mirrored, mode="r"))
        step = self.program.solve(
            self.gaps, self.target, now.at, root, gradient, d.means, d.jacobian
        )
        return step, float(np.sum((root @ step.move) ** 2))

    def _search(
        self, now: Iterate, step: Step, decrement: float, penalty: float, size: float, fresh: bool
    ) -> Generator[Query, Derivatives, tuple[Iterate, float]]:
        """Backtrack on ``L + penalty · excess``. Gives the new iterate and the step's size."""
        old, nu = now.derivatives, step.multipliers
        slope = float(old.gradient @ step.move)
        start = self._merit(old.figures.loss, old.means, penalty)
        promised = start - self._merit(
            old.figures.loss + slope, old.means + old.jacobian @ step.move, penalty
        )
        way = (
            self.evaluator.to_packed @ step.move
            if step.packed is None
            else step.packed - now.packed
        )
        for _ in range(_MAX_BACKTRACKS):
            packed = now.packed + size * way
            new = yield self._query(packed, now.packed, nu, hessian=fresh)
            fall = start - self._merit(new.figures.loss, new.means, penalty)
            # Near the optimum a good step can raise the merit through the constraint's curvature.
            trusted = size == 1 and decrement < _NEAR and _bend(old, new, step) < 0.9 * decrement
            if new.stride <= 1 and (fall >= 1e-4 * size * promised - 1e-15 or trusted):
                move = size * step.move
                if new.hessian is not None:
                    return Iterate(now.at + move, packed, new, new.hessian, nu), size
                turn = new.gradient - old.gradient + nu @ (new.jacobian - old.jacobian)
                hessian = _secant(now.hessian, move, turn)
                return Iterate(now.at + move, packed, new, hessian, nu, now.age + 1), size
            size = 1.0 if size > 1 else size * (0.9 / new.stride if new.stride > 1 else 0.4)
            fresh = True
        if decrement < _ROUNDING:
            return now, 0.0
        raise _failure("found no step that lowers its objective")

    def _merit(self, loss: float, means: Floats, penalty: float) -> float:
        return loss + penalty * self.target.excess(self.gaps.imbalance(means))

    def _query(self, packed: Floats, origin: Floats, nu: Floats, *, hessian: bool) -> Query:
        if self.envelope is None:
            return Query(packed, origin, nu, hessian, self.squared)
        # The bound is only as good as the last decrement, so its Hessian is never reused.
        return Query(packed, origin, self.envelope, hessian=True, squared=False, envelope=True)


def _failure(how: str) -> SolverError:
    return SolverError("The logistic fit {how}. Set {option}.", how=how, option=Option("max_norm"))


def _bend(old: Derivatives, new: Derivatives, step: Step) -> float:
    """The Lagrangian's rise above its tangent. The model expects half the decrement."""
    nu = step.multipliers
    change = new.figures.loss - old.figures.loss + nu @ (new.means - old.means)
    return float(change - (old.gradient + nu @ old.jacobian) @ step.move)


def _cholesky(hessian: Floats, shift: float) -> Floats | None:
    root, failed = linalg.lapack.dpotrf(hessian + shift * np.eye(len(hessian)))
    return None if failed else np.asarray(root)


def _secant(hessian: Floats, move: Floats, turn: Floats) -> Floats:
    """The BFGS update, where it keeps the curvature positive."""
    old = hessian @ move
    if min(turn @ move, old @ move) <= 1e-18:
        return hessian
    return hessian + np.outer(turn, turn) / (turn @ move) - np.outer(old, old) / (old @ move)
