"""Say the library's messages in the command line's terms."""

import re
from collections.abc import Iterable

from fairfront.errors import printable

# Summaries show users' names unquoted, so only long phrases of our own are replaced there.
_IN_SUMMARIES = {
    "hypothesis='logistic' needs no": "--class logistic needs no",
    "gain='absolute' chooses": "--gain absolute chooses",
    "Pass gamma to choose": "Give --gamma to choose",
    "solve_gamma_fair with gamma=": "fairfront solve with --gamma ",
    "Select from a trace_frontier with more points": "--gamma solves for one choice exactly",
    "by_group has the other": "--json has the other",
    "or set max_norm": "or set --max-norm",
    "column(s) of X (": "feature(s) (",
    "of X has a range": "has a range",
    "and any approval_rate use": "and any --approval-rate use",
    "to matter with exclude=": "to matter with --exclude",
}
_IN_ERRORS = {
    "Both threshold and": "Both --threshold and",
    "a larger tol": "a larger --tol",
    "bin it, for example with pandas.qcut": "bin it",
    "columns, for example with pandas.qcut,": "columns,",
    "X and A have": "The features and the group have",
    "X gives": "The table gives",
    "of X has": "has",
    "of X holds": "holds",
    "of X is": "is",
    "of X runs": "runs",
    "of A has": "has",
    "A has at least": "The group column has at least",
    "A holds": "The group column holds",
    "with y =": "with the label",
}
_FLAGS = {
    "approval_rate": "--approval-rate",
    "exclude": "--exclude",
    "gain": "--gain",
    "gamma": "--gamma",
    "hypothesis": "--class",
    "loss": "--loss",
    "max_gap": "--max-gap",
    "max_loss_increase": "--max-loss-increase",
    "max_norm": "--max-norm",
    "n_points": "--points",
    "sample_weight": "--weight",
    "seed": "--seed",
    "solver": "--solver",
    "threshold": "--threshold",
    "tol": "--tol",
}


def _any_of(phrases: Iterable[str]) -> str:
    """A pattern that also matches across the line breaks of wrapped text."""
    return "|".join(re.escape(phrase).replace(r"\ ", r"\s+") for phrase in phrases)


_QUOTED = r"""(?<![\w=])(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_ERROR_PARTS = re.compile(
    # Quoted text is the user's own, and comes first so that it is passed over.
    rf"{_QUOTED}|(?<![\w/.-])(?:(?P<name>{_any_of(_FLAGS)})=(?:'(?P<value>\w+)')?"
    rf"|(?P<bare>{_any_of(name for name in _FLAGS if '_' in name)})(?![\w/-]|\.\w)"
    rf"|(?P<phrase>{_any_of(_IN_ERRORS)})(?!\w))"
)


def reword_summary(text: str) -> str:
    pattern = _any_of(_IN_SUMMARIES)
    return re.sub(pattern, lambda found: _IN_SUMMARIES[" ".join(found[0].split())], text)


def reword_error(message: str) -> str:
    def reworded(found: re.Match[str]) -> str:
        if found["name"]:
            return f"{_FLAGS[found['name']]} {found['value'] or ''}"
        if found["bare"]:
            return _FLAGS[found["bare"]]
        return _IN_ERRORS[" ".join(found["phrase"].split())] if found["phrase"] else found[0]

    return printable(_ERROR_PARTS.sub(reworded, message))
