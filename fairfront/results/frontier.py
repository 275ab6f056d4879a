"""A traced frontier, and the solutions that can be chosen from it."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fairfront.data.groups import Group
from fairfront.disqualification.certificate import Certificate, certify, fair_limit
from fairfront.disqualification.curve import Curve
from fairfront.disqualification.rule import ABSOLUTE, DIRECTED, Point, read_gain, read_gamma
from fairfront.errors import InputError, read_number
from fairfront.hypotheses.models import Model
from fairfront.measures.notions import ZERO
from fairfront.measures.scalings import UserScaling
from fairfront.messages import Note, Option
from fairfront.results import plots, summaries
from fairfront.results.details import Detailed, details
from fairfront.results.points import FrontierPoint, Setting

if TYPE_CHECKING:
    from matplotlib.axes import Axes

USUAL_GAMMAS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
_LOCAL = Note(
    "local_certificate",
    "For a proof that covers a whole class, use {boosted}, or {Around} on a score that you have.",
    boosted=Option("hypothesis", "boosted"),
)
_LIMIT = "Pass a number of 0 or more."


@dataclass(frozen=True)
class FrontierDetails:
    setting: Setting
    curve: Curve


@dataclass(frozen=True, eq=False, repr=False)
class Frontier(Detailed[FrontierDetails]):
    """The trade-off between loss and imbalance in one class, on one sample.

    Attributes
    ----------
    points : tuple of FrontierPoint
        From the most accurate model down in imbalance. Under directed gain they go past zero.
    effective_unfairness : float
        The baseline's γ̂: a larger γ changes nothing. It is what the stored points witness, so it
        errs low, and with very few points it may be far too low.
    notes : tuple of str
        What to know about the data and the solving, including any point that failed.
    """

    points: tuple[FrontierPoint, ...]
    effective_unfairness: float
    notes: tuple[Note, ...]
    _details: FrontierDetails

    @property
    def baseline(self) -> FrontierPoint:
        """The most accurate point."""
        return self.points[0]

    @property
    def eta(self) -> float:
        """The smallest cell's share of the sample."""
        return self._details.setting.gaps.eta

    @property
    def own_score(self) -> Point | None:
        """The loss and imbalance of the score that the class is ``Around``; otherwise None."""
        figures = (note.fields for note in self.notes if note.code == "own_score")
        return next((Point(own["loss"], own["gap"]) for own in figures), None)

    def select(
        self,
        gamma: float | None = None,
        *,
        max_gap: float | None = None,
        max_loss_increase: float | None = None,
        gain: str | None = None,
        scaling: Callable[[float, float], float] | None = None,
    ) -> "Solution":
        """Choose among the stored points, by exactly one of the first three arguments.

        No data is needed and nothing is solved, so the certificate is only as tight as the points
        are close; ``solve_gamma_fair`` makes it tight for one γ.

        Parameters
        ----------
        gamma : float
            The most accurate point that no other disqualifies.
        max_gap : float
            The most accurate point whose absolute imbalance is at most this.
        max_loss_increase : float
            The least imbalanced point whose loss exceeds the baseline's by at most this.
            With either limit, the solution's ``gamma`` is the least at which no stored point
            disqualifies the choice.
        gain, scaling : optional
            Judge by another gain or scaling than the frontier was traced with.
        """
        limits = {"max_gap": max_gap, "max_loss_increase": max_loss_increase}
        limit = {name: value for name, value in limits.items() if value is not None}
        if len(limit) + (gamma is not None) != 1:
            raise InputError("Pass exactly one of gamma, max_gap and max_loss_increase.")
        setting = self._with(gain, scaling)
        curve = self._details.curve
        if gamma is not None:
            rule = setting.rule(read_gamma(gamma))
            if (k := curve.scan(rule)) is None:
                raise InputError("Every stored point is disqualified. Try {other}.", other=ABSOLUTE)
            wanted = fair_limit(curve, rule, curve.floor, setting.tol)
        else:
            within = self._within_gap if "max_gap" in limit else self._within_loss
            k, wanted = within(*limit.values())
            rule = setting.rule(curve.unfairness(k, setting.scaling, setting.directed)[0])
        certificate = certify(curve, k, rule, setting.tol, setting.loss.scale)
        notes = summaries.choice_notes(setting, curve, self.points[k], k, rule.gamma, certificate)
        notes += summaries.coarseness_notes(curve, k, float(wanted))
        notes += [_LOCAL] * (certificate.scope == "local")
        kept = SolutionDetails(k, setting, {name: float(value) for name, value in limit.items()})
        return Solution(self, rule.gamma, certificate, (*notes, *self.notes), kept)

    def _with(self, gain: str | None, scaling: object) -> Setting:
        setting = self._details.setting
        if gain is not None:
            setting = replace(setting, gain=read_gain(gain, setting.gaps.single))
        if setting.directed and not self._details.setting.directed:
            raise InputError(
                "This frontier stops at zero, and directed gain needs the points past it. "
                "Trace it again with {directed}.",
                directed=DIRECTED,
            )
        if scaling is not None:
            setting = replace(setting, scaling=UserScaling.checked(scaling, setting.loss.scale))
        return setting

    def _within_gap(self, max_gap: object) -> tuple[int, float]:
        """The choice, and about the imbalance that it would have if any point could be chosen."""
        curve, most = self._details.curve, read_number("max_gap", max_gap, _LIMIT)
        if not len(allowed := np.flatnonzero(np.abs(curve.imbalance) <= most + ZERO)):
            raise InputError(
                "{limit} is out of reach: the least imbalanced model has {least:.6g}. "
                "Allow that much, or widen the class.",
                limit=Option("max_gap", max_gap),
                least=np.abs(curve.imbalance).min(),
            )
        return int(allowed[curve.loss[allowed].argmin()]), min(most, curve.imbalance[0])

    def _within_loss(self, increase: object) -> tuple[int, float]:
        curve, scale = self._details.curve, self._details.setting.loss.scale
        most = self.baseline.loss + read_number("max_loss_increase", increase, _LIMIT)
        allowed = np.flatnonzero([point.loss <= most for point in self.points])
        wanted = float(np.interp(most / scale, curve.loss, curve.imbalance))
        return int(allowed[np.abs(curve.imbalance[allowed]).argmin()]), max(wanted, 0)

    def gamma_table(self, gammas: Iterable[float] | None = None) -> pd.DataFrame:
        """The gap and loss that each γ selects: under both gains, if traced with directed gain."""
        given = USUAL_GAMMAS if gammas is None else gammas
        values = list(map(read_gamma, given if isinstance(given, Iterable) else [given]))
        rows = []
        for gain in dict.fromkeys([self._details.setting.gain, "absolute"]):
            for gamma in values:
                k = self._details.curve.scan(self._with(gain, None).rule(gamma))
                point = self.points[k or 0]
                gap, loss = (math.nan,) * 2 if k is None else (point.imbalance, point.loss)
                gap = 0.0 if abs(gap) <= ZERO else gap
                rows.append((gain, gamma, gap, loss, loss - self.baseline.loss))
        return pd.DataFrame(rows, columns=["gain", "gamma", "imbalance", "loss", "loss_increase"])

    def to_frame(self) -> pd.DataFrame:
        """Each point's loss, imbalance and multiplier, and each group's mean score."""
        table = pd.DataFrame(
            [(p.loss, p.imbalance, p.multiplier) for p in self.points],
            columns=["loss", "imbalance", "multiplier"],
        )
        gaps = self._details.setting.gaps
        names = [f"mean score, {gaps.describe(k)}" for k in range(len(gaps.share))]
        means = pd.DataFrame([self._details.setting.means(p) for p in self.points], columns=names)
        return pd.concat([table, means], axis=1)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw loss against imbalance, on new axes unless some are given."""
        return plots.draw_frontier(self._details.setting, self._details.curve, self.own_score, ax)

    def __repr__(self) -> str:
        return summaries.frontier(self)


@dataclass(frozen=True)
class SolutionDetails:
    index: int
    setting: Setting
    limit: dict[str, float]  # max_gap or max_loss_increase, if one chose the point in place of γ


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Detailed[SolutionDetails]):
    """A chosen model, with what it cost and what is proved about it. Print it for a summary.

    Attributes
    ----------
    frontier : Frontier
        The points that were solved.
    gamma : float
    certificate : Certificate
    notes : tuple of str
    """

    frontier: Frontier
    gamma: float
    certificate: Certificate
    notes: tuple[Note, ...]
    _details: SolutionDetails

    @property
    def model(self) -> Model:
        return chosen_point(self).model

    @property
    def loss(self) -> float:
        return chosen_point(self).loss

    @property
    def imbalance(self) -> float:
        """Signed so that the baseline's is not negative. With several gaps, the widest."""
        return chosen_point(self).imbalance

    @property
    def baseline(self) -> FrontierPoint:
        """The most accurate point, to show what fairness cost."""
        return self.frontier.baseline

    @property
    def eta(self) -> float:
        """The smallest cell's share of the sample. The summary names that cell."""
        return self.frontier.eta

    @property
    def lower_scored(self) -> Group:
        """The value of ``A`` on the lower side of the baseline's widest gap."""
        gaps = self._details.setting.gaps
        return gaps.cell(gaps.widest(self._details.setting.means(self.baseline))[1])[0]

    @property
    def shadow_prices(self) -> dict[str, object]:
        """The loss saved per unit of slack: in ``"imbalance"``, and in each constraint by label.

        At a kink of the loss, relaxing a limit may save less than its price.
        """
        return {"imbalance": chosen_point(self).multiplier} | dict(chosen_point(self).shadow_prices)

    @property
    def by_group(self) -> pd.DataFrame:
        """Each compared cell's size, and its mean score before and after."""
        return summaries.by_group(self._details.setting, self.baseline, chosen_point(self))

    def to_frame(self) -> pd.DataFrame:
        """The frontier's table, with the chosen point marked."""
        table = self.frontier.to_frame()
        table.insert(3, "chosen", table.index == self._details.index)
        return table

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the frontier, the chosen point, and the curve that no model may cross."""
        return plots.draw_choice(
            self._details.setting,
            details(self.frontier).curve,
            self.frontier.own_score,
            self._details.index,
            self.gamma,
            ax,
        )

    def __repr__(self) -> str:
        return summaries.solution(self)


def chosen_point(solution: Solution) -> FrontierPoint:
    return solution.frontier.points[details(solution).index]
