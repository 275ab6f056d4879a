"""The errors that fairfront raises, and how users' names appear in messages."""

import math
from numbers import Real
from typing import Any

from fairfront.messages import Message, Option


class FairfrontError(Exception):
    """Base class of every error that fairfront raises on purpose."""

    def __init__(self, template: Any = "", /, *more: object, **fields: Any) -> None:
        self.message = Message(template if isinstance(template, str) else str(template), **fields)
        super().__init__(self.message, *more)


class InputError(FairfrontError, ValueError):
    """An argument cannot be used. The message names it, the place and the remedy."""


class InfeasibleError(FairfrontError):
    """No model meets the constraints: the hypothesis class is empty."""


class SolverError(FairfrontError):
    """No solver reached an answer that passed the accuracy checks."""


class UnseenValuesWarning(UserWarning):
    """New rows hold values that training did not see."""


def unusable(name: str, value: object, remedy: str) -> InputError:
    # An option without a value is its bare name, and only Python can pass None.
    given = f"{name}=None" if value is None else Option(name, value)
    return InputError("{given} is not usable. {remedy}", given=given, remedy=remedy)


def read_number(name: str, value: object, remedy: str, most: float = math.inf) -> float:
    """An option's value, from 0 to ``most``."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= most:
        raise unusable(name, value, remedy)
    return float(value)


def printable(text: str) -> str:
    """Show control characters, so that no name can move the cursor or start a line."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
