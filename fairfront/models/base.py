"""The interface of a hypothesis class.

A :class:`Hypothesis` holds the user's parameters. Given a :class:`Problem`, it fits a feature map
and makes an :class:`Oracle`, which the search asks for one :class:`Solved` point of the frontier at
a time. A result keeps only a :class:`ClassRecord` of the class.
"""

import inspect
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import numpy as np

from fairfront.data.cohorts import GroupCounts
from fairfront.data.passes import Job
from fairfront.data.sample import CONTINUOUS, Block, Sample
from fairfront.errors import InputError, Note, Option, SolverError
from fairfront.linalg.matrix import Floats, Sparse
from fairfront.metrics.gaps import Gaps
from fairfront.metrics.losses import Loss, SquaredLoss, loss_terms, read_loss
from fairfront.models import CLASSES
from fairfront.models.features import Columns, FeatureMap, Inputs
from fairfront.models.fitted import Model
from fairfront.models.records import name_taken
from fairfront.solvers.target import Support, Target
from fairfront.text import listing

if TYPE_CHECKING:
    from fairfront.data.basis import Basis
    from fairfront.solvers.backend import Solvers
    from fairfront.solvers.restrictions import Restrictions

_DEFINED: dict[str, type["Hypothesis"]] = {}


@dataclass(frozen=True, eq=False)
class ScoreSums:
    """Weighted sums of a model's scores, from which its loss, gaps and spread follow.

    The weights of a whole sample add up to 1, so the sums of its blocks add up to means. ``loss``
    is not yet multiplied by the loss's ``scale``. ``cell_sums`` has one entry for each cell of
    group and label. Scores of a continuous outcome are standardised.
    """

    loss: float
    cell_sums: Floats
    mean_square: float

    @classmethod
    def squared(
        cls, scores: Floats, cells: Sparse, weight: Floats, positive: Floats
    ) -> "ScoreSums":
        """The sums under squared loss. The rows' weights are given as in a ``Block``."""
        loss = float(loss_terms(SquaredLoss(), scores, weight, positive).sum())
        return cls(loss, cells.T @ scores, float(np.einsum("i,i,i", weight, scores, scores)))

    @classmethod
    def of(cls, scores: Floats, block: Block, counts: GroupCounts) -> "ScoreSums":
        """The same for rows that each have one outcome, which may be continuous."""
        errors = scores - counts.standardised(block.outcomes)
        loss, square = (float(np.einsum("i,i,i", block.weight, v, v)) for v in (errors, scores))
        return cls(loss, block.cells.T @ scores, square)

    def __add__(self, other: "ScoreSums") -> "ScoreSums":
        sums, square = self.cell_sums + other.cell_sums, self.mean_square + other.mean_square
        return ScoreSums(self.loss + other.loss, sums, square)

    @property
    def spread(self) -> float:
        """The standard deviation of the scores."""
        return float(max(self.mean_square - self.cell_sums.sum() ** 2, 0) ** 0.5)


@dataclass(frozen=True, eq=False)
class Solved:
    """A point of the frontier: the model that is optimal for a target, and its figures.

    ``multiplier`` is λ, the loss saved by one more unit of imbalance, and ``prices`` are the same
    for the class's limits. ``support`` is a lower bound on the whole frontier, if one was proved.
    """

    target: Target
    model: Model
    figures: ScoreSums
    imbalance: float
    multiplier: float
    support: Support | None
    prices: dict[str, float | Floats] = field(default_factory=dict)
    state: Any = None  # whatever the oracle needs to start from here
    provisional: bool = False  # not yet checked against all rows

    @property
    def loss(self) -> float:
        return self.figures.loss


class LocalSearch(Protocol):
    """Ways to solve again from other starts, for an oracle whose optima may be local."""

    def baseline_from(self, start: Solved) -> Solved:
        """The baseline again, from a model that beats it. It sets the sign of the gaps anew."""

    def solve_again(self, points: Sequence[Solved], start: Solved | None = None) -> list[Solved]:
        """The same targets from another start (zero by default), where that gives better."""

    def random_restart(self, floor: Callable[[Floats], Floats], least: float) -> list[Solved]:
        """Optima reached from random starts, at imbalances of ``least`` or more.

        ``floor`` gives a loss for each imbalance; only a model with a lower loss is of interest.
        """


class LowerBounds(Protocol):
    """Global bounds near points that are only known to be local optima."""

    @property
    def can_tighten(self) -> bool:
        """Whether :meth:`supports` can give tighter bounds, at a higher cost."""

    def supports(self, points: Sequence[Solved], *, tight: bool = False) -> list[Support]:
        """A line under the whole frontier for each point that allows one."""


class Oracle:
    """Finds the optimal models of one class on one sample.

    For a loss ``L`` and an imbalance ``I``, a target asks for the least ``L + λI`` (the weighted
    program) or the least ``L`` with ``I ≤ ε`` (the ε-constrained program). A subclass supplies
    :meth:`baseline`, which is called first, and :meth:`solve`. The rest is optional.
    """

    gaps: Gaps
    optima_are_global = True
    # Whether scores stay in [0, 1], so that no gap exceeds 1.
    bounded = True
    # Beyond this λ, the loss is lost in the programs' rounding.
    max_multiplier = 1e5
    # Whether passes over the rows are worth saving at some cost in the global bound.
    costly_passes = False
    # The same programs on a subsample, whose points are good starts.
    subsample: "Oracle | None" = None
    local_search: LocalSearch | None = None
    lower_bounds: LowerBounds | None = None
    # The loss and imbalance of a given score that the class corrects, once the gaps have a sign.
    own_score: tuple[float, float] | None = None
    # For a class with coefficients: their coordinates, and the limits on them.
    basis: "Basis | None" = None
    restrictions: "Restrictions | None" = None

    @property
    def covers_class(self) -> bool:
        """Whether the programs reach every member. If not, nothing is proved of the whole class."""
        unreliable = self.restrictions and self.restrictions.unreliable
        return not (unreliable or (self.basis and self.basis.lost))

    def baseline(self) -> Solved:
        """The most accurate model. It sets the sign of ``gaps``."""
        raise NotImplementedError

    def solve(self, target: Target) -> Solved:
        """The optimum of the weighted or the ε-constrained program, or a ``SolverError``."""
        raise NotImplementedError

    def solve_all(self, targets: Sequence[Target]) -> list[Solved | SolverError]:
        """A point for each target, or the reason for its absence."""
        points: list[Solved | SolverError] = []
        for target in targets:
            try:
                points.append(self.solve(target))
            except SolverError as error:
                points.append(error)
        return points

    def confirm(self, points: Sequence[Solved]) -> list[Solved | None]:
        """The points with figures from all rows; None for a provisional one that did not hold."""
        return list(points)

    def least_imbalance(self) -> float:
        """A proved lower bound on the absolute imbalance of every member."""
        return 0.0

    @property
    def notes(self) -> list[Note]:
        """What users should know about the solves so far."""
        return []


@dataclass(frozen=True)
class Problem:
    """What a class is fitted to: the rows, the gaps and the loss, and the means of solving."""

    sample: Sample
    gaps: Gaps
    loss: Loss
    solvers: "Solvers"
    tol: float
    job: Job = field(default_factory=Job)


@dataclass(frozen=True)
class ClassRecord:
    """What a result keeps of its class. Constraints are code, so only their presence is kept."""

    kind: str
    params: dict[str, Any]
    title: str
    use_group: str | None = None
    bounded: bool = field(default=True, compare=False)  # whether scores stay in [0, 1]
    constrained: bool = False

    def __str__(self) -> str:
        return self.title

    def rebuilt(self) -> "Hypothesis":
        """The class itself, less any constraints and bounds on coefficients."""
        try:
            return class_named(self.kind)(**self.params)
        except TypeError as error:
            raise InputError(
                f"The class {self.title} cannot be made again from the result ({error}). "
                "Pass it again, as options={'hypothesis': ...}."
            ) from error


@dataclass(frozen=True)
class Hypothesis:
    """A set of predictors: those to choose from, and those that may challenge the choice.

    Defining a subclass with a ``_name`` makes it known to every job, file and report.
    """

    _name: ClassVar[str]
    _losses: ClassVar[tuple[str, ...]] = ("squared",)  # the first is the default
    _continuous: ClassVar[bool] = False  # whether it can predict a continuous outcome
    shows_prices: ClassVar[bool] = True  # false if its limits are not the user's to relax

    def __init_subclass__(cls) -> None:
        if "_name" in vars(cls):
            if cls._name in CLASSES and cls.__module__ != f"fairfront.{CLASSES[cls._name]}":
                raise name_taken(cls, cls._name)
            _DEFINED[cls._name] = cls

    @property
    def unread(self) -> Any:
        """The columns, by name or position, on which no score of the class depends."""
        return ()

    def feature_map(self, problem: Problem) -> FeatureMap:
        """Fit the map from encoded rows to the columns that the class's models read."""
        return Columns()

    def oracle(self, problem: Problem, inputs: Inputs) -> Oracle:
        """Make the oracle for models that read these inputs."""
        raise NotImplementedError

    def start(self, problem: Problem) -> Oracle:
        """Fit the feature map and make the oracle. Every solve begins here.

        A class whose oracle needs more of the fit than the map overrides this method alone.
        """
        return self.oracle(problem, Inputs(problem.sample.encoder, self.feature_map(problem)))

    def record(self) -> ClassRecord:
        """Describe the class, for results and saved files."""
        return ClassRecord(self._name, self._recorded_params(), self._name)

    def _recorded_params(self, *left_out: str) -> dict[str, Any]:
        """The parameters as a file gives them back, so that a loaded record equals a fresh one."""
        params = {}
        for name in _parameters(_DEFINED[self._name]):
            # What JSON cannot hold, such as a function, is left out.
            with suppress(TypeError, ValueError, AttributeError):
                text = json.dumps(getattr(self, name), default=_plain, allow_nan=False)
                params[name] = json.loads(text)
        return {name: value for name, value in params.items() if name not in left_out}

    def read_loss(self, loss: object, continuous: bool = False) -> Loss:
        """The loss that an option names, if this class can be fitted under it to such outcomes."""
        if continuous and not self._continuous:
            raise InputError(
                "The {name} class gives probabilities, so it does not go with {option}. Use "
                "{linear}, {boosted}, or {Around} on a prediction that you have.",
                name=self._name,
                option=CONTINUOUS,
                linear=Option("hypothesis", "linear"),
                boosted=Option("hypothesis", "boosted"),
            )
        chosen = read_loss(loss, self._losses[0], continuous)
        if chosen.name == "zero_one":
            text = "0/1 loss is not convex, so only compare and evaluate take it. Use 'squared'."
            raise InputError(text)
        if chosen.name not in self._losses:
            raise InputError(
                "The {name} class does not go with {loss} loss: it is fitted by least squares, "
                "which can give scores of 0 or 1. Use {option}, or {other}.",
                name=self._name,
                loss=chosen.name,
                option=Option("loss", self._losses[0]),
                other=Option("hypothesis", "logistic"),
            )
        return chosen

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters by name, as scikit-learn's searches read them."""
        names = _parameters(type(self))
        return {name: getattr(self, name) for name in names if hasattr(self, name)}

    def set_params(self, **params: Any) -> Self:
        """Change parameters in place, as scikit-learn's searches do on their own copy."""
        if unknown := params.keys() - (known := self.get_params()):
            raise InputError(
                f"The hypothesis {type(self).__name__} has no parameter {min(unknown)!r}. "
                f"It has {listing(known) or 'none'}."
            )
        vars(self).update(vars(type(self)(**known | params)))
        return self

    def __dir__(self) -> list[str]:
        """Users are offered the parameters. The other methods serve the library, and may change."""
        public = {*self.get_params(), "get_params", "set_params"}
        return [name for name in super().__dir__() if name in public or name.startswith("_")]


def _parameters(kind: type[Hypothesis]) -> list[str]:
    """The names that a class's constructor takes, with its fields if it passes any on."""
    declared = inspect.signature(kind).parameters.values()
    named = [p.name for p in declared if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    inherited = [field.name for field in fields(kind)] if len(named) < len(declared) else []
    return named + inherited


def _plain(value: Any) -> Any:
    """An array or a number of another library, in JSON's types."""
    return value.tolist() if hasattr(value, "tolist") else float(value)


def class_named(name: object) -> type[Hypothesis]:
    """The class with this ``_name``. A built-in one is imported on first use."""
    if isinstance(name, str) and name in CLASSES:
        import_module(f"fairfront.{CLASSES[name]}")
    if not isinstance(name, str) or name not in _DEFINED:
        raise InputError(
            "{option} is unknown. Use one of {names}, or a class such as Logistic(...).",
            option=Option("hypothesis", name),
            names=listing(CLASSES, len(CLASSES)),
        )
    return _DEFINED[name]


def read_hypothesis(hypothesis: object) -> Hypothesis:
    """The ``hypothesis`` option as an object. A name stands for the class's defaults."""
    return hypothesis if isinstance(hypothesis, Hypothesis) else class_named(hypothesis)()
