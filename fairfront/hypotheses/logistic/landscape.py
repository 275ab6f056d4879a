"""The logistic class on one sample: its descents, and the local optima that they have reached."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fairfront.data.arrays import Floats
from fairfront.data.basis import Basis
from fairfront.data.subsample import subsample
from fairfront.errors import SolverError
from fairfront.hypotheses.base import Problem
from fairfront.hypotheses.features import Inputs
from fairfront.hypotheses.logistic.derivatives import Derivatives, Evaluator
from fairfront.hypotheses.logistic.descent import Descent, Iterate, Run
from fairfront.hypotheses.models import LinearModel
from fairfront.hypotheses.oracle import Solved
from fairfront.measures.losses import SquaredLoss
from fairfront.measures.support import Support
from fairfront.messages import Message
from fairfront.programs.fairness import multiplier_of
from fairfront.programs.restrictions import Restrictions
from fairfront.programs.solvers import Solvers
from fairfront.programs.step import StepProgram
from fairfront.programs.target import Target

# Two runs to one optimum differ by about the stopping decrement. More is another optimum.
BETTER = 1e-7
_ON_BOUND = 1e-5
Start = tuple[Floats, Floats, Floats]  # a model in the basis and packed, and its multipliers


class Landscape:
    def __init__(
        self, problem: Problem, inputs: Inputs, basis: Basis, restrictions: Restrictions | None
    ) -> None:
        self.problem, self.inputs, self.basis = problem, inputs, basis
        self.gaps, self.solvers = gaps, solvers = problem.gaps, problem.solvers
        self.restrictions, self.squared = restrictions, isinstance(problem.loss, SquaredLoss)
        # A looser tolerance would save a step or two, and stop early on columns with outliers.
        self.tol = min(problem.tol, 1e-4)
        self.evaluator = Evaluator(basis, gaps)
        self._steps = StepProgram(self.evaluator.to_theta, len(gaps.share), restrictions, solvers)
        self.zero = self._nearest_to_constant()
        self.points: list[Solved] = []
        self.doubt: Message | None = None  # why the decrement cannot be trusted

    @property
    def provable(self) -> bool:
        return not (self.squared or self.doubt)

    def _nearest_to_constant(self) -> Start:
        """The member of the class that is closest to scoring everyone at the base rate."""
        rank, n_means = self.basis.rank, len(self.gaps.share)
        rate, none = self.gaps.census.share[1::2].sum(), np.zeros(n_means)
        at = np.log(rate / (1 - rate)) * self.basis.factor[:, 0]
        step = self._steps.solve(
            self.gaps, Target(), at, np.eye(rank), np.zeros(rank), none, np.zeros((n_means, rank))
        )
        at = at + step.move
        return at, self.evaluator.to_packed @ at if step.packed is None else step.packed, none

    def on_subsample(self) -> "Landscape | None":
        if (rows := subsample(self.basis.rows, self.gaps.census, self.basis.rank)) is None:
            return None
        problem = replace(self.problem, solvers=Solvers(self.solvers.chosen))
        return Landscape(problem, self.inputs, replace(self.basis, rows=rows), self.restrictions)

    def descent(self, target: Target) -> Descent:
        return Descent(self.evaluator, self._steps, self.gaps, target, self.squared, self.tol)

    def drive(self, runs: Sequence[Run]) -> list[Iterate | SolverError]:
        """Run descents side by side, with one pass for each round of their queries."""
        done: dict[int, Iterate | SolverError] = {}
        answers: dict[int, Derivatives | None] = dict.fromkeys(range(len(runs)))
        while len(done) < len(runs):
            queries = {}
            for k, answer in answers.items():
                try:
                    queries[k] = next(runs[k]) if answer is None else runs[k].send(answer)
                except StopIteration as stop:
                    done[k] = stop.value
                except SolverError as error:
                    done[k] = error
            if queries:
                answers = dict(zip(queries, self.evaluator([*queries.values()]), strict=True))
        return [done[k] for k in range(len(runs))]

    def keep(self, target: Target, end: Iterate) -> Solved:
        self.points.append(point := self.point(target, end))
        return point

    def point(self, target: Target, end: Iterate) -> Solved:
        model = LinearModel.unpack(self.inputs, self.basis.packing, end.packed, "logistic")
        if self.restrictions:
            model = replace(model, coef=self.restrictions.clip(model.coef))
        figures, imbalance = end.derivatives.figures, self.gaps.imbalance(end.derivatives.means)
        multiplier = max(0.0, multiplier_of(self.gaps, end.multipliers))
        support = self._support(end, imbalance, multiplier) if self.provable else None
        return Solved(target, model, figures, imbalance, multiplier, support, end.prices, end)

    def _support(self, end: Iterate, imbalance: float, multiplier: float) -> Support | None:
        """Under log loss, each row's term is convex while its multiplier is within its weight."""
        loss, means = end.derivatives.figures.loss - end.decrement, end.derivatives.means
        if not end.multipliers.any():
            # By Pinsker's inequality, moving the gap by Δ costs at least Δ²/κ.
            kappa = float(self.gaps.direction(means) ** 2 @ (1 / self.gaps.share)) / 2
            return Support(imbalance - (kappa * end.decrement) ** 0.5, loss, 0.0, kappa)
        if multiplier and (np.abs(end.multipliers) <= self.gaps.share).all():
            least = loss + float(end.multipliers @ means)
            return Support(imbalance, least - multiplier * imbalance, multiplier)
        return None


def improves(new: Solved, old: Solved) -> bool:
    missed = new.target.excess(new.imbalance) - old.target.excess(old.imbalance)
    # The two meet a bound only to within a tolerance, which is worth the bound's own multiplier.
    if abs(apart := new.imbalance - old.imbalance) <= _ON_BOUND and old.target.bound:
        missed = apart
    near = old.target.bound is not None and abs(missed) <= _ON_BOUND
    return new.loss + (old if near else old.target).multiplier * missed < old.loss - BETTER
