"""The hypothesis classes that users choose from."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar

import cvxpy as cp
import numpy as np

from fairfront.data.basis import Basis, build_basis
from fairfront.data.sample import Sample
from fairfront.errors import InputError
from fairfront.hypotheses.least_squares.oracle import LeastSquaresOracle
from fairfront.hypotheses.least_squares.tabular import TabularOracle
from fairfront.hypotheses.logistic.landscape import Landscape
from fairfront.hypotheses.logistic.oracle import LogisticOracle
from fairfront.hypotheses.oracle import Oracle
from fairfront.measures.losses import Loss, SquaredLoss
from fairfront.measures.notions import Gaps
from fairfront.programs.restrictions import Coefficients, Restrictions
from fairfront.programs.solvers import LOCK, Solvers


@dataclass(frozen=True)
class Family:
    """What a result keeps of its class. Constraints are code, so only their presence is kept."""

    name: str
    use_group: str | None = None
    bounded: bool = True
    max_norm: float | None = None
    constrained: bool = False

    def __str__(self) -> str:
        if self.name not in (Linear._name, Logistic._name):
            return self.name
        use = {None: "group-blind", "intercept": "an intercept per group"}
        parts = [use.get(self.use_group, "coefficients per group")]
        parts += [f"max_norm {self.max_norm:g}"] if self.max_norm else []
        parts += ["constrained"] * self.constrained
        return f"{'unbounded ' * (not self.bounded)}{self.name} ({', '.join(parts)})"

    def rebuilt(self) -> "Hypothesis":
        """The class itself, less any constraints and bounds on coefficients."""
        shared: dict[str, Any] = {"use_group": self.use_group, "max_norm": self.max_norm}
        classes = [Linear(bounded=self.bounded, **shared), Logistic(**shared), Tabular(), Mixture()]
        return next(kind for kind in classes if kind._name == self.name)


class Hypothesis:
    """A set of predictors: those to choose from, and those that may challenge the choice."""

    _name: ClassVar[str]
    _losses: ClassVar[tuple[str, ...]] = ("squared",)  # the first is the default

    @property
    def _family(self) -> Family:
        return Family(self._name)

    def _check_loss(self, loss: Loss) -> None:
        if loss.name == "zero_one":
            raise InputError(
                "0/1 loss is not convex in a model's scores once they are thresholded, and has no "
                "anchored scaling. It is accepted only by compare and evaluate. Use 'squared'."
            )
        if loss.name not in self._losses:
            raise InputError(
                f"The {self._name} class does not go with {loss.name} loss: its scores can reach "
                "0 or 1, where that loss is infinite. Use loss='squared', or 'logistic'."
            )

    def _program(
        self, sample: Sample, gaps: Gaps, loss: Loss, solvers: Solvers, tol: float
    ) -> Oracle:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class _WithCoefficients(Hypothesis):
    use_group: str | None = None
    max_norm: float | None = None
    coef_bounds: Mapping[Any, tuple[float | None, float | None]] | None = None
    constraints: Callable[[Coefficients], Any] | None = None

    def __post_init__(self) -> None:
        if self.use_group not in (None, "intercept", "interactions"):
            raise InputError(
                f"use_group={self.use_group!r} is unknown. Use None, 'intercept' or 'interactions'."
            )
        norm = self.max_norm
        if norm is not None and not (isinstance(norm, Real) and 0 < norm < math.inf):
            raise InputError(f"max_norm={norm!r} is not usable. Pass a positive number or None.")
        if self.constraints is not None and not callable(self.constraints):
            raise InputError("constraints must be a function, such as lambda m: [m.coef[0] >= 0].")
        if not isinstance(self.coef_bounds, Mapping | None):
            raise InputError("coef_bounds must be a dict, such as {'income': (0, None)}.")
        for feature, pair in (self.coef_bounds or {}).items():
            if not _is_range(pair):
                raise InputError(
                    f"coef_bounds[{feature!r}] is {pair!r}. Pass (low, high); None is no limit."
                )

    @property
    def _family(self) -> Family:
        return Family(
            self._name,
            self.use_group,
            max_norm=None if self.max_norm is None else float(self.max_norm),
            constrained=bool(self.coef_bounds or self.constraints),
        )

    def _restrictions(
        self, sample: Sample, basis: Basis, solvers: Solvers, *, always: bool = False
    ) -> Restrictions | None:
        if not (self.max_norm or self.coef_bounds or self.constraints or always):
            return None
        with LOCK:
            restrictions = _unrestricted(sample, basis, linear=isinstance(self, Linear))
            restrictions.add_bounds(self.coef_bounds or {})
            if self.max_norm:
                restrictions.add_ball(self.max_norm)
            if self.constraints:
                restrictions.add_own(self.constraints)
            solvers.check_cones(restrictions.constraints)
        return restrictions if restrictions.constraints or always else None


def _is_range(pair: object) -> bool:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        return False
    ends = zip(pair, (math.inf, -math.inf), strict=True)
    return all(v is None or (isinstance(v, Real) and v == v and v != bad) for v, bad in ends)


def _unrestricted(sample: Sample, basis: Basis, *, linear: bool) -> Restrictions:
    names = sample.encoder.feature_names
    if not names:
        raise InputError("X has no columns, so there is no coefficient to limit. Pass some.")
    return Restrictions(Coefficients(basis, names, sample.census.n_rows, linear))


@dataclass(frozen=True, kw_only=True)
class Linear(_WithCoefficients):
    """Scores ``w·x + b`` under squared loss. Every certificate is global.

    Parameters
    ----------
    bounded : bool
        Hold every training row's score in [0, 1], and clip on new rows. If false, this is plain
        least squares and scores are never clipped.
    use_group : None, "intercept" or "interactions"
        Give each group its own intercept, or all its own coefficients. Using the group at
        decision time is unlawful in many settings.
    max_norm : float, optional
        A limit on the Euclidean norm of the standardised coefficients.
    coef_bounds : dict, optional
        ``{feature: (low, high)}``, by name or position, in the units of ``X``. None is no limit.
    constraints : callable, optional
        Takes ``m``, with ``m.coef``, ``m.coef_of(name)``, ``m.intercept`` and
        ``m.mean_score(weights=None)``. Returns a list or a dict of convex cvxpy constraints.
    """

    bounded: bool = True
    _name = "linear"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.bounded, bool | np.bool_):
            raise InputError(f"bounded={self.bounded!r} is not usable. Pass True or False.")

    @property
    def _family(self) -> Family:
        return replace(super()._family, bounded=bool(self.bounded))

    def _program(
        self,
        sample: Sample,
        gaps: Gaps,
        loss: Loss,
        solvers: Solvers,
        tol: float,
        *,
        expose: bool = False,
    ) -> LeastSquaresOracle:
        basis = build_basis(sample)
        return LeastSquaresOracle(
            basis,
            sample.encoder,
            gaps,
            self._restrictions(sample, basis, solvers, always=expose),
            solvers,
            link="clip" if self.bounded else "identity",
            generate_rows=self.bounded,
        )


@dataclass(frozen=True, kw_only=True)
class Logistic(_WithCoefficients):
    """Scores ``σ(w·x + b)``, under log loss or squared loss.

    Points are local optima. Under log loss the certificate adds a global bound. The parameters
    are those of :class:`Linear`, without ``bounded`` and ``m.mean_score``.
    """

    _name = "logistic"
    _losses = ("log", "squared")

    def _program(
        self, sample: Sample, gaps: Gaps, loss: Loss, solvers: Solvers, tol: float
    ) -> Oracle:
        basis = build_basis(sample)
        restrictions = self._restrictions(sample, basis, solvers)
        squared = isinstance(loss, SquaredLoss)
        return LogisticOracle(
            Landscape(basis, sample.encoder, gaps, restrictions, solvers, squared, tol)
        )


@dataclass(frozen=True)
class Tabular(Hypothesis):
    """One free score for each distinct row of ``X`` in each group, under squared loss.

    This is the class of all predictors, so it uses the group. It suits discrete or binned
    features, up to 10,000 distinct rows. A row unseen in training gets the training base rate.
    """

    _name = "tabular"

    @property
    def _family(self) -> Family:
        return Family(self._name, "intercept")

    def _program(
        self, sample: Sample, gaps: Gaps, loss: Loss, solvers: Solvers, tol: float
    ) -> Oracle:
        return TabularOracle(sample, gaps, solvers)


@dataclass(frozen=True)
class Mixture(Hypothesis):
    """Convex combinations of the columns of ``X``, which are models' scores, under squared loss."""

    _name = "mixture"

    def _program(
        self, sample: Sample, gaps: Gaps, loss: Loss, solvers: Solvers, tol: float
    ) -> Oracle:
        for column in sample.encoder.columns:
            if column.levels is not None or column.flags_missing:
                raise InputError(
                    f"Column {column.name!r} of X has text or missing values. "
                    "Mixture needs every model's score for every row."
                )
        names, low, high = sample.encoder.feature_names, sample.profile.low, sample.profile.high
        for k in np.flatnonzero((low < 0) | (high > 1)):
            raise InputError(
                f"Column {names[k]!r} of X runs from {low[k]:g} to {high[k]:g}. "
                "Mixture needs scores in [0, 1]: pass probabilities, or rescale them."
            )
        basis = build_basis(sample)
        with LOCK:
            simplex = _unrestricted(sample, basis, linear=True)
            simplex.add_bounds(dict.fromkeys(range(len(names)), (0, None)))
            simplex.add_own(lambda m: {"sum": cp.sum(m.coef) == 1, "intercept": m.intercept == 0})
        return LeastSquaresOracle(
            basis, sample.encoder, gaps, simplex, solvers, link="clip", generate_rows=False
        )


def read_hypothesis(hypothesis: object) -> Hypothesis:
    if isinstance(hypothesis, Hypothesis):
        return hypothesis
    for kind in (Linear, Logistic):
        if isinstance(hypothesis, str) and hypothesis == kind._name:
            return kind()
    raise InputError(
        f"hypothesis={hypothesis!r} is unknown. Use 'linear', 'logistic', Linear(...), "
        "Logistic(...), Tabular() or Mixture()."
    )
