"""The logistic class."""

from dataclasses import dataclass

from fairfront.data.basis import Basis, build_basis
from fairfront.hypotheses.base import Problem
from fairfront.hypotheses.features import Inputs
from fairfront.hypotheses.limits import WithLimits
from fairfront.hypotheses.logistic.landscape import Landscape
from fairfront.hypotheses.logistic.oracle import LogisticOracle
from fairfront.programs.restrictions import Restrictions


@dataclass(frozen=True, kw_only=True)
class Logistic(WithLimits):
    """Scores ``σ(w·x + b)``, under log loss or squared loss.

    Points are local optima. Under log loss the certificate adds a global bound. The parameters
    are those of :class:`Linear`, without ``bounded`` and ``m.mean_score``.
    """

    _name = "logistic"
    _losses = ("log", "squared")

    def oracle(self, problem: Problem, inputs: Inputs) -> LogisticOracle:
        basis = build_basis(inputs.features.transform_training(problem.sample))
        limits = self.restrictions(problem, inputs, basis, linear=False)
        return self.oracle_in(problem, inputs, basis, limits)

    def oracle_in(
        self, problem: Problem, inputs: Inputs, basis: Basis, limits: Restrictions | None
    ) -> LogisticOracle:
        return LogisticOracle(Landscape(problem, inputs, basis, limits))
