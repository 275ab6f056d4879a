"""A limit on the gap or on the loss, which chooses a point in place of γ."""

from dataclasses import dataclass, replace

import numpy as np

from fairfront.errors import InputError, read_number
from fairfront.frontier.certificate import Curve
from fairfront.frontier.rule import Rule, read_gamma
from fairfront.metrics.gaps import ZERO
from fairfront.metrics.losses import RootScaling

_LOSS_ERROR = 1e-10  # of a solved loss, so a smaller saving is none
_ROOM = 1.0005  # at exactly κ every challenger ties, which branch and bound cannot settle
_GRID = 4097  # places between two points at which a limit on the loss is looked for


def read_choice(gamma: object, max_gap: object, max_loss_increase: object) -> dict[str, float]:
    """Check that exactly one of the three is given, and return it under its name."""
    limits = {"max_gap": max_gap, "max_loss_increase": max_loss_increase}
    given = {name: value for name, value in limits.items() if value is not None}
    if len(given) + (gamma is not None) != 1:
        raise InputError("Pass exactly one of gamma, max_gap and max_loss_increase.")
    if gamma is not None:
        return {"gamma": read_gamma(gamma)}
    return {name: read_number(name, v, "Pass a number of 0 or more.") for name, v in given.items()}


@dataclass(frozen=True)
class GapLimit:
    """Asks for the most accurate model whose absolute imbalance is at most ``most``.

    ``judge`` gives the scaling and the kind of gain for the γ that the choice implies.
    """

    most: float
    judge: Rule

    def choose(self, curve: Curve) -> int:
        """The position of the best point within the limit, or else of the least imbalanced."""
        size = np.abs(curve.imbalance)
        allowed = np.flatnonzero(size <= max(self.most + ZERO, size.min()))
        return int(allowed[curve.loss[allowed].argmin()])

    def reach(self, curve: Curve) -> tuple[float, float]:
        """The imbalance at which the class's best model probably lies, and the furthest it may."""
        k, likely = self.choose(curve), min(self.most, float(curve.imbalance[0]))
        no_saving = curve.loss[k] <= curve.floor(np.array([likely]))[0] + _LOSS_ERROR
        return likely, float(curve.imbalance[k]) if no_saving else likely


@dataclass(frozen=True)
class LossLimit:
    """Asks for the least imbalanced model whose loss is at most ``most`` over the baseline's.

    The loss is not yet multiplied by its scale. The rest is as in :class:`GapLimit`.
    """

    most: float
    judge: Rule

    def choose(self, curve: Curve) -> int:
        allowed = np.flatnonzero(curve.loss <= curve.loss[0] + self.most)
        return int(allowed[np.abs(curve.imbalance[allowed]).argmin()])

    def reach(self, curve: Curve) -> tuple[float, float]:
        k, ceiling = self.choose(curve), curve.loss[0] + self.most
        top = float(curve.imbalance[k])
        if top <= ZERO or k == len(curve.loss) - 1:
            return top, top
        at = np.linspace(max(curve.imbalance[k + 1], 0), top, _GRID)
        likely = at[curve.interpolate(at) <= ceiling].min(initial=top)
        furthest = at[curve.floor(at) <= ceiling - _LOSS_ERROR].min(initial=top)
        return float(likely), float(furthest)


Limit = GapLimit | LossLimit


def implied_rule(curve: Curve, k: int, judge: Rule) -> Rule:
    """The rule at the least γ at which point ``k`` is not disqualified."""
    gamma, _ = curve.unfairness(k, judge.scaling, judge.directed)
    endless = judge.directed and curve.end == -np.inf and curve.imbalance[k] > ZERO
    if endless and isinstance(judge.scaling, RootScaling):
        # Unbounded scores have ever stronger challengers. No point attains their limit, κ.
        kappas = [support.kappa for support in curve.supports if support.kappa < np.inf]
        gamma = max(gamma, _ROOM * min(kappas, default=0.0) / judge.scaling.rate)
    return replace(judge, gamma=gamma)
