"""Global lower bounds for the logistic class, from the convex envelope of each row's term."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fairfront.hypotheses.logistic.descent import Iterate, Run
from fairfront.hypotheses.logistic.landscape import Landscape
from fairfront.hypotheses.logistic.tightening import tighten
from fairfront.hypotheses.oracle import Solved
from fairfront.measures.support import Support
from fairfront.programs.target import Target


@dataclass(frozen=True)
class Envelopes:
    _landscape: Landscape

    @property
    def can_tighten(self) -> bool:
        landscape = self._landscape
        return landscape.provable and not landscape.restrictions and landscape.evaluator.few_rows

    def supports(self, points: Sequence[Solved], *, tight: bool = False) -> list[Support]:
        points = [p for p in points if self._landscape.provable and not p.support and p.multiplier]
        ends = self._landscape.drive([self._relax(point.state) for point in points])
        pairs = zip(points, ends, strict=True)
        return [self._line(point, end, tight) for point, end in pairs if isinstance(end, Iterate)]

    def _relax(self, state: Iterate) -> Run:
        descent = replace(self._landscape.descent(Target()), envelope=state.multipliers)
        return descent.start(state.at, state.packed, state.multipliers)

    def _line(self, point: Solved, relaxed: Iterate, tight: bool) -> Support:
        """The line that a lower bound on ``L + λI`` gives."""
        least = relaxed.derivatives.figures.loss
        if tight:
            terms = self._landscape.evaluator.dense_terms(point.state.multipliers)
            least = max(least, tighten(*terms, point.state.at, relaxed.at))
        loss = least - relaxed.decrement - point.multiplier * point.imbalance
        return Support(point.imbalance, loss, point.multiplier)
