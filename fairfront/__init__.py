"""Find the most accurate model that no fairer alternative disqualifies, with a certificate.

The names in ``__all__`` and in ``fairfront.datasets`` are public. Every other module is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

from fairfront.errors import FairfrontError, InfeasibleError, InputError, SolverError

if TYPE_CHECKING:
    from fairfront import datasets
    from fairfront.data.groups import GroupProbabilities
    from fairfront.disqualification.certificate import Certificate
    from fairfront.disqualification.rule import Point, disqualifies
    from fairfront.estimator import GammaFairClassifier, imbalance_scorer
    from fairfront.hypotheses.around.hypothesis import Around
    from fairfront.hypotheses.boosted.hypothesis import Boosted
    from fairfront.hypotheses.least_squares.linear import Linear
    from fairfront.hypotheses.least_squares.mixture import Mixture
    from fairfront.hypotheses.least_squares.tabular import Tabular
    from fairfront.hypotheses.logistic.hypothesis import Logistic
    from fairfront.hypotheses.scorecard.hypothesis import Scorecard
    from fairfront.jobs.audit import audit
    from fairfront.jobs.compare import compare
    from fairfront.jobs.cross_validate import cross_validate
    from fairfront.jobs.evaluate import evaluate
    from fairfront.jobs.formulate import formulate
    from fairfront.jobs.policy import solve_policy
    from fairfront.jobs.solve import solve_gamma_fair, trace_frontier
    from fairfront.measures.losses import LogLoss, SquaredLoss
    from fairfront.report import write_report
    from fairfront.results.frontier import Frontier, Solution
    from fairfront.results.policy import Policy
    from fairfront.storage import load, save

    __version__: str

# Names load on first use, so that the command line's help does not wait for cvxpy.
_HOMES = {
    "Around": "hypotheses.around.hypothesis",
    "Boosted": "hypotheses.boosted.hypothesis",
    "Certificate": "disqualification.certificate",
    "Frontier": "results.frontier",
    "GammaFairClassifier": "estimator",
    "GroupProbabilities": "data.groups",
    "Linear": "hypotheses.least_squares.linear",
    "LogLoss": "measures.losses",
    "Logistic": "hypotheses.logistic.hypothesis",
    "Mixture": "hypotheses.least_squares.mixture",
    "Point": "disqualification.rule",
    "Policy": "results.policy",
    "Scorecard": "hypotheses.scorecard.hypothesis",
    "Solution": "results.frontier",
    "SquaredLoss": "measures.losses",
    "Tabular": "hypotheses.least_squares.tabular",
    "audit": "jobs.audit",
    "compare": "jobs.compare",
    "cross_validate": "jobs.cross_validate",
    "disqualifies": "disqualification.rule",
    "evaluate": "jobs.evaluate",
    "formulate": "jobs.formulate",
    "imbalance_scorer": "estimator",
    "load": "storage",
    "save": "storage",
    "solve_gamma_fair": "jobs.solve",
    "solve_policy": "jobs.policy",
    "trace_frontier": "jobs.solve",
    "write_report": "report",
}

__all__ = [
    "Around",
    "Boosted",
    "Certificate",
    "FairfrontError",
    "Frontier",
    "GammaFairClassifier",
    "GroupProbabilities",
    "InfeasibleError",
    "InputError",
    "Linear",
    "LogLoss",
    "Logistic",
    "Mixture",
    "Point",
    "Policy",
    "Scorecard",
    "Solution",
    "SolverError",
    "SquaredLoss",
    "Tabular",
    "audit",
    "compare",
    "cross_validate",
    "datasets",
    "disqualifies",
    "evaluate",
    "formulate",
    "imbalance_scorer",
    "load",
    "save",
    "solve_gamma_fair",
    "solve_policy",
    "trace_frontier",
    "write_report",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version(__name__)
        if name == "datasets":
            return importlib.import_module(f"{__name__}.datasets")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
