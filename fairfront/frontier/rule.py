"""Rothblum and Yona's rule: when one predictor disqualifies another.

A challenger's *gain* is the imbalance that it removes, and its *cost* is the loss that it adds.
It disqualifies the incumbent if ``gain > f_γ(cost)``, where ``f`` is the scaling.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from fairfront.errors import InputError, Option, read_number
from fairfront.linalg.matrix import Floats
from fairfront.metrics.gaps import ZERO
from fairfront.metrics.losses import RootScaling, Scaling, UserScaling

DIRECTED, ABSOLUTE = Option("gain", "directed"), Option("gain", "absolute")


@dataclass(frozen=True)
class Point:
    """A predictor's loss and imbalance. Points that are compared share one sign convention."""

    loss: float
    imbalance: float


def read_gamma(gamma: object) -> float:
    remedy = "Pass a number from 0 to infinity; useful values lie between 0 and 1."
    return read_number("gamma", gamma, remedy)


def read_point(name: str, point: Any) -> Point:
    """Check that something has a finite ``loss`` and ``imbalance``, and give them as a point."""
    values: list[Any] = [getattr(point, field, None) for field in ("loss", "imbalance")]
    if not all(isinstance(value, Real) and math.isfinite(value) for value in values):
        raise InputError(f"{name} is {point!r}. Pass Point(loss, imbalance), both finite.")
    return Point(*values)


def read_gain(gain: object, single: bool) -> str:
    """Check the ``gain`` option, or give its default. ``single`` says that there is one gap."""
    if gain is None:
        return "directed" if single else "absolute"
    if gain not in ("directed", "absolute"):
        raise InputError(f"gain={gain!r} is unknown. Use 'directed' or 'absolute'.")
    if gain == "directed" and not single:
        text = "{directed} needs a single gap, and here there are several. Use {absolute}."
        raise InputError(text, directed=DIRECTED, absolute=ABSOLUTE)
    return str(gain)


def gains(incumbent: Any, challengers: Any, directed: bool) -> Floats:
    """What each challenger gains in imbalance. Amounts within ``ZERO`` are 0."""
    challengers = np.where(np.abs(challengers) > ZERO, challengers, 0.0)
    left = np.sign(incumbent) * challengers if directed else np.abs(challengers)
    gain = np.abs(incumbent) - left
    return np.where((np.abs(incumbent) > ZERO) & (np.abs(gain) > ZERO), gain, 0.0)


@dataclass(frozen=True)
class Rule:
    """The rule at one γ, with its scaling and its kind of gain: directed or absolute."""

    gamma: float
    scaling: Scaling
    directed: bool

    def allowance(self, cost: Any) -> Floats:
        """The most that may be gained at each cost without disqualifying."""
        return np.asarray(self.scaling(self.gamma, cost))

    def margins(self, loss: Any, imbalance: Any, losses: Any, imbalances: Any) -> Floats:
        """Gain less allowance for each challenger: positive where it disqualifies."""
        return gains(imbalance, imbalances, self.directed) - self.allowance(losses - loss)


def effective_unfairness(
    incumbent: Point, losses: Floats, imbalances: Floats, scaling: Scaling, directed: bool
) -> tuple[float, int | None]:
    """The least γ at which no challenger disqualifies, and the challenger that sets it."""
    gain = gains(incumbent.imbalance, imbalances, directed)
    fairer = np.flatnonzero(gain > 0)
    if not len(fairer):
        return 0.0, None
    gamma, k = scaling.least_gamma(gain[fairer], losses[fairer] - incumbent.loss)
    # Rounded up, so that the rule does not disqualify the incumbent at the γ given back.
    return gamma * (1 + 1e-14), int(fairer[k])


def disqualifies(
    challenger: Point,
    incumbent: Point,
    gamma: float,
    scaling: Callable[[float, float], float],
    *,
    gain: str = "directed",
) -> bool:
    """Whether ``I(h) − I(h') > f_γ(max(L(h') − L(h), 0))``, for the challenger ``h'``.

    Parameters
    ----------
    challenger, incumbent : Point
        Anything with ``loss`` and ``imbalance``, signed in the same way.
    gamma : float
        The exchange rate, from 0 to infinity. Smaller demands more fairness.
    scaling : callable
        ``f(gamma, cost)``, such as ``SquaredLoss().scaling(eta)``.
    gain : "directed" or "absolute"
        Directed gain takes both imbalances in the incumbent's direction, so it credits passing
        zero. Absolute gain compares their sizes. An imbalance or gain within 1e-6 is zero.
    """
    challenger, incumbent = read_point("challenger", challenger), read_point("incumbent", incumbent)
    checked = scaling if isinstance(scaling, RootScaling) else UserScaling.checked(scaling)
    rule = Rule(read_gamma(gamma), checked, read_gain(gain, single=True) == "directed")
    over = rule.margins(incumbent.loss, incumbent.imbalance, challenger.loss, challenger.imbalance)
    return bool(over > 0)
