"""Accuracy losses, and scalings: how much fairness a loss of accuracy must buy at the rate γ."""

import math
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Protocol

import numpy as np
from scipy.special import xlog1py, xlogy

from fairfront.data.passes import Rows
from fairfront.data.sample import CONTINUOUS, Block
from fairfront.errors import InputError, Note, unusable
from fairfront.linalg.matrix import Floats

# A user's scaling is inverted by bisection on log γ between these ends.
_LEAST, _MOST = 1e-15, 1e15
# An error of over five times the root mean square is extreme. At most 4% of the weight has one.
_EXTREME = 5**2


class Scaling(Protocol):
    """``f_γ(cost)``: non-decreasing in both arguments, and 0 at no cost."""

    def __call__(self, gamma: float, cost: Any) -> Any:
        """``f_γ`` of a cost or an array of costs."""

    def least_gamma(self, gain: Floats, cost: Floats) -> tuple[float, int]:
        """The least γ at which no gain exceeds ``f_γ`` of its cost, and the pair that sets it.

        Gains are positive, and there is at least one.
        """


@dataclass(frozen=True)
class RootScaling:
    """``f_γ(a) = sqrt(γ · rate · a)``, with ``f_γ(0) = 0`` even at γ = ∞."""

    rate: float

    def __call__(self, gamma: float, cost: Any) -> Any:
        cost = np.maximum(cost, 0.0)
        if gamma == 0:
            return np.zeros_like(cost)[()]
        with np.errstate(invalid="ignore", over="ignore"):
            return np.where(cost > 0, np.sqrt(gamma * self.rate * cost), 0.0)[()]

    def least_gamma(self, gain: Floats, cost: Floats) -> tuple[float, int]:
        if (free := cost <= 0).any():
            return math.inf, int(np.argmax(np.where(free, gain, 0)))
        with np.errstate(over="ignore"):
            ratio = gain**2 / (self.rate * cost)
        return float(ratio.max()), int(ratio.argmax())


@dataclass(frozen=True)
class UserScaling:
    """A user's ``f(gamma, cost)``, which is given costs multiplied by ``scale``.

    Its value is divided by ``unit``. ``function`` is None in a result that was stored without it.
    """

    function: Callable[[float, float], float] | None
    scale: float = 1.0
    unit: float = 1.0

    @classmethod
    def checked(cls, function: Any, scale: float = 1.0, unit: float = 1.0) -> "UserScaling":
        """Refuse a function that is plainly not a scaling: the certificate needs it monotone."""
        if not callable(function):
            raise InputError(f"scaling={function!r} is not callable. Pass f(gamma, cost).")
        scaling = cls(function, scale, unit)
        costs = np.logspace(-9, 0, 19)
        values = np.array([scaling(gamma, costs) for gamma in (0.001, 0.03, 1.0)])
        if (values[1:] < values[:-1]).any() or (values[:, 1:] < values[:, :-1]).any():
            raise InputError(
                "scaling falls as γ or the cost grows. Pass an f(gamma, cost) that never does."
            )
        return scaling

    def __call__(self, gamma: float, cost: Any) -> Any:
        costs = np.asarray(cost, dtype=float)
        values = [self._value(gamma, a) for a in costs.ravel().tolist()]
        return np.reshape(values, costs.shape)[()]

    def _value(self, gamma: float, cost: float) -> float:
        """Call the user's function for one cost, and check what it returns."""
        if self.function is None:
            raise InputError(
                "This result was made with a scaling function, which was not stored with it. "
                "Pass the function again, as select(..., scaling=f)."
            )
        if cost <= 0:
            return 0.0
        cost *= self.scale
        try:
            value = float(self.function(gamma, cost))
        except OverflowError:
            return math.inf
        except (TypeError, ValueError, ArithmeticError) as error:
            remedy = "It must take gamma and a cost, and return a number."
            raise InputError(f"scaling({gamma}, {cost}) failed: {error}. {remedy}") from error
        if not value >= 0:
            raise InputError(f"scaling({gamma}, {cost}) is {value}. It must be 0 or more.")
        return value / self.unit

    def least_gamma(self, gain: Floats, cost: Floats) -> tuple[float, int]:
        best, setter = 0.0, int(gain.argmax())
        # Likely winners go first, so that few pairs need more than one call.
        for k in np.argsort(-gain / np.sqrt(np.maximum(cost, 1e-300))).tolist():
            g, a = float(gain[k]), float(cost[k])
            if g <= self._value(max(best, _LEAST), a):
                continue
            if g > self._value(_MOST, a):
                return math.inf, k
            low, high = max(best, _LEAST), _MOST
            for _ in range(60):
                middle = math.sqrt(low * high)
                low, high = (middle, high) if g > self._value(middle, a) else (low, middle)
            best, setter = high, k
        return best, setter

    def __reduce__(self) -> tuple[Any, ...]:
        # A lambda cannot be pickled, and the rest of a result is worth having without it.
        function = self.function if can_pickle(self.function) else None
        return UserScaling, (function, self.scale, self.unit)


def can_pickle(function: object) -> bool:
    try:
        pickle.dumps(function)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    return True


@dataclass(frozen=True)
class Loss:
    """A loss per person, multiplied by ``scale``. The scale changes no verdict."""

    scale: float = 1.0
    name: ClassVar[str]
    _rate: ClassVar[float]  # f_γ(a) = sqrt(γ · _rate · a / η) puts the anchor at γ = 1

    def __post_init__(self) -> None:
        if not (isinstance(self.scale, Real) and 0 < self.scale < math.inf):
            raise unusable("scale", self.scale, "Pass a positive number.")

    def scaling(self, eta: float) -> Scaling:
        """This loss's ``f(gamma, cost)``, where ``eta`` is the smallest cell's share."""
        if not (isinstance(eta, Real) and 0 < eta <= 1):
            raise InputError(f"eta={eta!r} is not a share of the sample. Pass a number in (0, 1].")
        return RootScaling(self._rate / (eta * self.scale))


class SquaredLoss(Loss):
    """``scale · (h − y)²``, with scaling ``f_γ(a) = sqrt(2γa / (η · scale))``."""

    name = "squared"
    _rate = 2.0


class LogLoss(Loss):
    """``−scale · log P(y)``, with scaling ``f_γ(a) = sqrt(γa / (η · scale))``."""

    name = "log"
    _rate = 1.0


class ZeroOneLoss(Loss):
    """``|h − y|``: the error rate of 0/1 decisions, or of decisions drawn at the scores."""

    name = "zero_one"

    def scaling(self, eta: float) -> Scaling:
        raise InputError(
            "0/1 loss has no scaling that clears the Bayes classifier: with base rates ½ ± e in "
            "two equal groups it has imbalance 1, and removing that costs only e. "
            "Pass your own scaling=f(gamma, cost), or use squared loss."
        )


LOSSES: dict[str, type[Loss]] = {kind.name: kind for kind in (SquaredLoss, LogLoss, ZeroOneLoss)}


def loss_terms(loss: Loss, scores: Floats, weight: Any, positive: Any) -> Floats:
    """Each row's weighted loss before scaling; ``positive`` is its weight with label 1."""
    if isinstance(loss, LogLoss):
        return np.asarray(-xlogy(positive, scores) - xlog1py(weight - positive, -scores))
    power = 2 if isinstance(loss, SquaredLoss) else 1
    return np.asarray(positive * (1 - scores) ** power + (weight - positive) * scores**power)


def row_losses(loss: Loss, scores: Floats, people: Block) -> Floats:
    """Each row's loss, before its weight and the loss's scale."""
    if isinstance(loss, SquaredLoss):
        return (scores - people.outcomes) ** 2
    return loss_terms(loss, scores, 1.0, people.outcomes)


def extreme_notes(rows: Rows[Block], predict: Callable[[Block], Floats], loss: float) -> list[Note]:
    """Warn if a few rows make most of ``loss``, the mean squared error of the predictions."""
    count, part = np.sum(rows.map(partial(_extremes, predict, _EXTREME * loss)), axis=0)
    if part <= loss / 2:
        return []
    text = (
        "Just {rows:,} extreme row(s) make {share:.0%} of the squared error, so they steer the "
        "figures. Check them, and consider capping the outcome or taking its logarithm."
    )
    return [Note.warning("extreme_outcomes", text, rows=int(count), share=part / loss)]


def _extremes(predict: Callable[[Block], Floats], least: float, block: Block) -> Floats:
    """How many rows have a squared error over ``least``, and their part of the loss."""
    errors = (predict(block) - block.outcomes) ** 2
    return np.array([np.sum(errors > least), block.weight @ (errors * (errors > least))])


def capped_losses(loss: Loss, scores: Floats, people: Block) -> Floats:
    """Return :func:`row_losses`, but with a finite log loss for a score of 0 or 1 that is wrong.

    Such a score is taken to have given the true label the probability ``1 / 2n``.
    """
    losses = row_losses(loss, scores, people)
    return np.where(np.isinf(losses), math.log(2 * len(losses)), losses)


def logit_losses(
    z: Floats, scores: Floats, weight: Any, positive: Any, squared: bool = False
) -> Floats:
    """Return :func:`loss_terms` for ``scores = σ(z)``. Log loss uses ``z``, to be exact far out."""
    if squared:
        return loss_terms(SquaredLoss(), scores, weight, positive)
    softplus = np.maximum(z, 0) - np.log(np.maximum(scores, 1 - scores))
    return np.asarray(weight * softplus - positive * z)


def read_loss(loss: object, default: str = "squared", continuous: bool = False) -> Loss:
    """Turn the user's ``loss`` into an object. None stands for ``default``."""
    if continuous and not isinstance(read_loss(loss), SquaredLoss):
        raise InputError("With {option} the loss is squared. Leave out {loss}.", option=CONTINUOUS)
    if isinstance(loss, Loss):
        return loss
    name = default if loss is None else loss
    if isinstance(name, str) and name in LOSSES:
        return LOSSES[name]()
    raise InputError(
        f"loss={loss!r} is unknown. Use 'squared', 'log', SquaredLoss(...), LogLoss(...) or, "
        "for given predictions, 'zero_one'."
    )


def unscaled_scaling(loss: Loss, eta: float, user: object = None, unit: float = 1.0) -> Scaling:
    """The scaling for the figures that all work is done in.

    Those are gains in the outcome's ``unit``, and costs in its square, before the loss's ``scale``.
    """
    if user is None:
        return type(loss)().scaling(eta)
    return UserScaling.checked(user, loss.scale * unit**2, unit)
