"""What a hypothesis class offers, and what a result keeps of it."""

import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Self

from fairfront.data.sample import Sample
from fairfront.errors import InputError
from fairfront.hypotheses import CLASSES
from fairfront.hypotheses.features import Columns, FeatureMap, Inputs
from fairfront.hypotheses.oracle import Oracle
from fairfront.hypotheses.records import register
from fairfront.measures.losses import Loss, read_loss
from fairfront.measures.notions import Gaps
from fairfront.messages import Option, listing

if TYPE_CHECKING:
    from fairfront.hypotheses.decisions.family import Quota, RuleFamily
    from fairfront.hypotheses.decisions.terms import Amounts
    from fairfront.programs.solvers import Solvers

_DEFINED: dict[str, type["Hypothesis"]] = {}


@dataclass(frozen=True)
class Problem:
    """What a class is fitted to. ``tick`` is called after each piece of long work."""

    sample: Sample
    gaps: Gaps
    loss: Loss
    solvers: "Solvers"
    tol: float
    tick: Callable[[], object] = lambda: None


@dataclass(frozen=True)
class ClassRecord:
    """What a result keeps of its class. Constraints are code, so only their presence is kept."""

    kind: str
    params: dict[str, Any]
    title: str
    use_group: str | None = None
    bounded: bool = True  # whether scores stay in [0, 1]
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

    def __init_subclass__(cls) -> None:
        if "_name" in vars(cls):
            register(cls, cls._name, _DEFINED, CLASSES)

    def feature_map(self, problem: Problem) -> FeatureMap:
        """The map, fitted to the sample."""
        return Columns()

    def oracle(self, problem: Problem, inputs: Inputs) -> Oracle:
        raise NotImplementedError

    def start(self, problem: Problem) -> Oracle:
        return self.oracle(problem, Inputs(problem.sample.encoder, self.feature_map(problem)))

    def policies(self, problem: Problem, amounts: "Amounts", quota: "Quota") -> "RuleFamily":
        """The rules that a policy is chosen from. By default, one model and one cut-off."""
        from fairfront.hypotheses.decisions.one_model import OneModelFamily  # it needs a solver

        return OneModelFamily(problem, amounts, quota, self.start(problem))

    def record(self) -> ClassRecord:
        return ClassRecord(self._name, self._recorded_params(), self._name)

    def _recorded_params(self, *left_out: str) -> dict[str, Any]:
        """As they come back from a file, so that a loaded record equals a fresh one."""
        kept = {}
        for name in _parameters(_DEFINED[self._name]):
            # What JSON cannot hold, such as a function, is left out.
            with suppress(TypeError, ValueError, AttributeError):
                text = json.dumps(getattr(self, name), default=_plain, allow_nan=False)
                kept[name] = json.loads(text)
        return {name: value for name, value in kept.items() if name not in left_out}

    def shadow_prices(self, prices: dict[str, Any]) -> dict[str, Any]:
        """Those of the constraints that are the user's to relax."""
        return prices

    def read_loss(self, loss: object) -> Loss:
        chosen = read_loss(loss, default=self._losses[0])
        if chosen.name == "zero_one":
            raise InputError(
                "0/1 loss is not convex in a model's scores once they are thresholded, and has no "
                "anchored scaling. It is accepted only by compare and evaluate. Use 'squared'."
            )
        if chosen.name not in self._losses:
            raise InputError(
                "The {name} class does not go with {loss} loss: it is fitted by least squares, "
                "which can give scores of 0 or 1, or all but. Use {option}, or {other}.",
                name=self._name,
                loss=chosen.name,
                option=Option("loss", self._losses[0]),
                other=Option("hypothesis", "logistic"),
            )
        return chosen

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters by name, as scikit-learn's searches read them."""
        return {
            name: getattr(self, name) for name in _parameters(type(self)) if hasattr(self, name)
        }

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
    own = inspect.signature(kind).parameters.values()
    named = [p.name for p in own if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    return named if len(named) == len(own) else [*named, *(field.name for field in fields(kind))]


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else float(value)


def class_named(name: object) -> type[Hypothesis]:
    if isinstance(name, str) and name in CLASSES:
        import_module(f"fairfront.hypotheses.{CLASSES[name]}")
    if not isinstance(name, str) or name not in _DEFINED:
        raise InputError(
            "{option} is unknown. Use one of {names}, or a class such as Logistic(...).",
            option=Option("hypothesis", name),
            names=listing(CLASSES, len(CLASSES)),
        )
    return _DEFINED[name]


def read_hypothesis(hypothesis: object) -> Hypothesis:
    return hypothesis if isinstance(hypothesis, Hypothesis) else class_named(hypothesis)()
