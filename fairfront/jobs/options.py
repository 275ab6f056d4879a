"""The options that the solving jobs share, checked before any pass over the rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

from fairfront.data.groups import GroupProbabilities
from fairfront.data.sample import Sample, read_sample
from fairfront.disqualification.rule import read_gain
from fairfront.errors import unusable
from fairfront.hypotheses.base import Hypothesis, read_hypothesis
from fairfront.measures.losses import Loss, unscaled_scaling
from fairfront.measures.notions import Gaps, check_notion
from fairfront.messages import Note
from fairfront.programs.solvers import read_solver
from fairfront.results.points import Setting

UserFunction = Callable[[float, float], float]
# Below this, tol² is smaller than the error of a solved loss.
_LEAST_TOL = 1e-5
_ESTIMATED = Note(
    "estimated_groups_in_fit",
    "Groups are given as probabilities. The gap and the certificate are about the weighted groups, "
    "and the gap between the true groups may be larger.",
)


@dataclass(frozen=True)
class Options:
    hypothesis: Hypothesis
    loss: Loss
    notion: str
    gain: str | None
    scaling: UserFunction | None
    tol: float
    solver: str | None

    @classmethod
    def read(
        cls,
        hypothesis: object,
        loss: object,
        notion: str,
        gain: str | None = None,
        scaling: UserFunction | None = None,
        tol: float = 1e-4,
        solver: object = None,
    ) -> Self:
        family = read_hypothesis(hypothesis)
        chosen = family.read_loss(loss)
        check_notion(notion)
        read_gain(gain, single=True)
        if not (isinstance(tol, Real) and _LEAST_TOL <= tol <= 0.1):
            raise unusable("tol", tol, f"Pass a number from {_LEAST_TOL} to 0.1.")
        return cls(family, chosen, notion, gain, scaling, float(tol), read_solver(solver))

    def prepare(
        self, X: Any, A: Any, y: Any, sample_weight: Any, pos_label: Any
    ) -> tuple[Sample, Setting]:
        family = self.hypothesis.record()
        sample = read_sample(
            X, A, y, sample_weight=sample_weight, pos_label=pos_label, use_group=family.use_group
        )
        if isinstance(A, GroupProbabilities):
            sample = replace(sample, notes=(*sample.notes, _ESTIMATED))
        gaps = Gaps.checked(self.notion, sample.census)
        gain = read_gain(self.gain, gaps.single)
        scaling = unscaled_scaling(self.loss, gaps.eta, self.scaling)
        return sample, Setting(family, self.loss, gaps, gain, scaling, self.tol)
