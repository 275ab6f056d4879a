"""Accuracy losses, and the scaling that each one implies."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from scipy.special import xlog1py, xlogy

from fairfront.data.arrays import Floats
from fairfront.data.sample import Block
from fairfront.errors import InputError, unusable
from fairfront.measures.scalings import RootScaling, Scaling, UserScaling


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
    return loss_terms(loss, scores, 1.0, people.positive / people.weight)


def capped_losses(loss: Loss, scores: Floats, people: Block) -> Floats:
    """The same, but a wrong 0 or 1 counts as a chance of half a row in all, and not as none."""
    losses = row_losses(loss, scores, people)
    return np.where(np.isinf(losses), math.log(2 * len(losses)), losses)


def logit_losses(
    z: Floats, scores: Floats, weight: Any, positive: Any, squared: bool = False
) -> Floats:
    """The same for ``scores = σ(z)``. Log loss is taken from ``z``, so stays exact far out."""
    if squared:
        return loss_terms(SquaredLoss(), scores, weight, positive)
    softplus = np.maximum(z, 0) - np.log(np.maximum(scores, 1 - scores))
    return np.asarray(weight * softplus - positive * z)


def read_loss(loss: object, default: str = "squared") -> Loss:
    if isinstance(loss, Loss):
        return loss
    name = default if loss is None else loss
    if isinstance(name, str) and name in LOSSES:
        return LOSSES[name]()
    raise InputError(
        f"loss={loss!r} is unknown. Use 'squared', 'log', SquaredLoss(...), LogLoss(...) or, "
        "for given predictions, 'zero_one'."
    )


def unscaled_scaling(loss: Loss, eta: float, user: object = None) -> Scaling:
    """The scaling for costs in the loss before its ``scale``, in which all work is done."""
    return type(loss)().scaling(eta) if user is None else UserScaling.checked(user, loss.scale)
