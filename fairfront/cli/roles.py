"""What each column of a table is for, as the flags say.

A file and a folder get their roles from this one place, so the flags mean the same for both.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from fairfront.cli.files.table import Table, na_flag, spelt
from fairfront.cli.flags import Flags
from fairfront.data.groups import Attributes, GroupProbabilities, assumed_outcome
from fairfront.data.spelling import MISSING_NUMBER, fold
from fairfront.errors import InputError, Note, Option
from fairfront.text import listed, quoted, suggestion

# Labels whose second value is taken for the good outcome without --positive.
_BINARY = (("0", "1"), ("no", "yes"), ("n", "y"), ("false", "true"))
_MANY_VALUES = 10  # a label with more is no slip of the pen
_FOR_MANY_VALUES = {
    "--positive": " For an amount, solve, frontier, compare and evaluate take --continuous.",
    "--approved": " For scores, evaluate takes --score.",
}
# "None" is an answer, for a religion or a disability.
_UNKNOWN_WORDS = sorted(MISSING_NUMBER - {"none"})


class Roles:
    """The columns in use, by the table's own spelling of their names.

    Attributes
    ----------
    label, decision, weight, around
        Lists of one column or none. ``around`` is a feature too, even outside ``--features``.
    groups, probabilities
        The columns of ``--group`` and ``--group-probabilities``, which every row needs.
    attributes, reference
        Each attribute's one column of values, or its several columns of probabilities; and the
        reference group of any of them.
    known, estimated
        Those columns of values, and those of probabilities. Their cells may be blank.
    partial
        The label, if a row may lack it.
    positive, approved
        The label's good outcome and the decision that approves, once `settle` has found them.
    notes
        What was left out or assumed.
    """

    def __init__(self, table: Table, flags: Flags) -> None:
        self.flags = flags
        self.label, self.decision, self.weight, self.around = (
            [] if typed is None else [table.find(typed)]
            for typed in (flags.label, flags.decision, flags.weight, flags.around)
        )
        self.scores = table.find_all(flags.score)
        self.groups = table.find_all(flags.group)
        self.probabilities = table.find_all(flags.group_probabilities)
        self.attributes, self.reference = _attributes(table, flags)
        self.known = [names[0] for names in self.attributes.values() if len(names) == 1]
        self.estimated = [n for names in self.attributes.values() if len(names) > 1 for n in names]
        self.grouping = [*self.groups, *self.probabilities, *self.known, *self.estimated]
        # Dropping the unlabelled would bias a policy, so their refusal must offer to keep them.
        refused_later = flags.missing_labels == "error" and not flags.drop_incomplete
        self.partial = self.label if flags.missing_labels == "keep" or refused_later else []
        self.positive: Any = None
        self.approved: Any = None
        self.notes: list[Note] = []
        self.features = self._features(table)

    def _features(self, table: Table) -> list[str]:
        """Return ``--features``, or else the columns without a role. No column may have two."""
        features, excluded = table.find_all(self.flags.features), table.find_all(self.flags.exclude)
        for role, names in (("label", self.label), ("decision", self.decision)):
            if both := listed({*names} & {*self.grouping, *features}):
                raise InputError(f"{both} is the {role}, so it cannot be a group or a feature.")
        if both := listed({*self.grouping} & {*features}):
            remedy = "solve and frontier let a model read it with --use-group"
            raise InputError(f"{both} is the group. Take it out of --features; {remedy}.")
        people = {*self.label, *self.decision, *self.grouping}
        if both := listed({*self.weight, *self.scores, *self.around} & people):
            raise InputError(f"{both} cannot be a weight or score and a label or group too.")
        if self.flags.features == ():  # it is None for a command that reads no features
            taken = {*people, *self.weight, *self.scores, *excluded}
            features = [name for name in table.columns if name not in taken]
            if unnamed := [name for name in features if name in table.unnamed]:
                text = "Not used as features, being an index or without a heading: {columns:20}."
                self.notes.append(Note("unnamed_columns", text, columns=unnamed))
            excluded += unnamed
        features = [name for name in map(table.find, features) if name not in excluded]
        return list(dict.fromkeys(features + self.around))

    @property
    def values(self) -> list[str]:
        """The columns of categories that every row needs."""
        label = [] if self.flags.continuous or self.partial else self.label
        return [*label, *self.decision, *self.groups]

    @property
    def numbers(self) -> list[str]:
        """The columns of numbers that every row needs."""
        label = self.label if self.flags.continuous else []
        return [*label, *self.probabilities, *self.weight, *self.scores, *self.around]

    def settle(self, values: Mapping[str, pd.Series]) -> None:
        """Find the good outcome, the approval and the references among the columns' `values`."""
        flags = self.flags
        if self.label and not flags.continuous:
            self.positive, other = _good_value(values[self.label[0]], flags.positive, "--positive")
            if flags.positive is None:
                self.notes.append(assumed_outcome(self.label[0], self.positive, other))
        elif flags.positive is not None:
            raise InputError("--positive needs a --label with two values. Leave it out.")
        if self.decision:
            self.approved = _approval(values[self.decision[0]], flags.approved)
        elif flags.approved is not None:
            raise InputError("--approved needs a column of decisions. Name one, or leave it out.")
        for name, typed in self.reference.items():
            columns = self.attributes[name]
            groups = columns if len(columns) > 1 else [*values[name].dropna().unique()]
            self.reference[name] = spelt(typed, groups)

    def groups_of(self, frame: Any) -> Any:
        """Return the library's ``A`` for the rows of a pandas frame or a Dask one."""

        def estimated(columns: list[str]) -> GroupProbabilities:
            return GroupProbabilities(frame[columns], estimator=self.flags.estimator)

        if self.probabilities:
            return estimated(self.probabilities)
        if self.groups:
            return frame[self.groups[0] if len(self.groups) == 1 else self.groups]
        attributes = {
            name: estimated(columns) if len(columns) > 1 else frame[columns[0]]
            for name, columns in self.attributes.items()
        }
        return Attributes(attributes, reference=self.reference)

    def __str__(self) -> str:
        attributes = [
            f"{name} against {self.reference[name]}" if name in self.reference else name
            for name in self.attributes
        ]
        parts = ["by " + (" × ".join(self.groups) or ", ".join(self.probabilities or attributes))]
        for name in self.label:
            good = f"good outcome {name} = {self.positive}"
            parts.append(f"outcome {name}" if self.flags.continuous else good)
        parts += [f"approval {name} = {self.approved}" for name in self.decision]
        return "; ".join(parts + [f"weight {name}" for name in self.weight])


def with_unknowns(table: Table, values: list[str], numbers: list[str]) -> Table:
    """Return the table with the options under which attributes are read like features.

    The columns `values` hold categories, where words such as NA are blanks unless ``--text``
    says otherwise. The columns `numbers` hold probabilities.
    """
    options, literal = table.options, table.find_all(table.options.text)
    na = (f"{name}={word}" for name in values if name not in literal for word in _UNKNOWN_WORDS)
    text, number = (*options.text, *values), (*options.number, *numbers)
    return replace(table, options=replace(options, text=text, number=number, na=(*options.na, *na)))


def _attributes(table: Table, flags: Flags) -> tuple[dict[str, list[str]], dict[str, str]]:
    """Return the columns of each ``--attribute``, and the references that were typed."""
    if sum(map(bool, (flags.group, flags.group_probabilities, flags.attribute))) != 1:
        ways = "--group, --group-probabilities and --attribute, which can be repeated"
        raise InputError(f"Say who is compared with one of {ways}.")
    attributes: dict[str, list[str]] = {}
    references: dict[str, str] = {}
    for typed in flags.attribute:
        named, reference = _attribute(table, typed)
        if twice := named.keys() & attributes.keys():
            raise InputError(f"--attribute names {min(twice)!r} twice. Keep one.")
        attributes |= named
        if reference:
            references |= dict.fromkeys(named, reference)
    return attributes, references


def _attribute(table: Table, typed: str) -> tuple[dict[str, list[str]], str]:
    """Parse ``COLS``, ``COL=REFERENCE`` or ``NAME:COLS[=REFERENCE]`` into columns and a reference.

    A column's name may hold any of the marks, so the file's own names are tried first.
    """
    column, reference = table.scoped(f"{typed}=" if table.has(typed) else typed)
    if column is not None:
        return {column: [column]}, reference.strip()
    named, _, reference = typed.partition("=")
    name, _, columns = named.partition(":")
    if not columns:
        # A reference belongs to one column.
        found = [table.find(named)] if reference else table.find_all([named])
        return {column: [column] for column in found}, reference
    if len(found := table.find_all([columns])) < 2 or not name.strip():
        needs = "a name, and the probabilities of at least two groups"
        raise InputError(f"--attribute {typed!r} needs {needs}, as in race:p_white,p_black.")
    return {name.strip(): found}, reference.strip()


def _good_value(column: pd.Series, typed: str | None, flag: str) -> tuple[Any, Any]:
    """Return the good value of a column of outcomes or decisions, and its one other value.

    `typed` is what followed `flag`. Only 0/1, no/yes, n/y and false/true go without.
    """
    counts = column.value_counts(sort=False)
    stored = {str(value): value for value in counts.index}
    values = sorted(stored, key=fold)
    start = f"Column {quoted(column.name)} has the values {listed(values)}"
    if len(values) != 2:
        remedy = _FOR_MANY_VALUES[flag] if len(values) > _MANY_VALUES else ""
        # Of a folder only the distinct values are at hand, with no lines.
        if 2 < len(values) <= _MANY_VALUES and column.index.name:
            rarest = counts.idxmin()
            remedy = (
                f" The rarest, {quoted(rarest)}, is first on {column.index.name} "
                f"{(column == rarest).idxmax()}. If it means unknown, give "
                f"{na_flag(column.name, rarest)} --drop-incomplete."
            )
        raise InputError(f"{start}, and needs exactly two.{remedy}")
    if typed is None and tuple(map(fold, values)) not in _BINARY:
        raise InputError(f"{start}. Say which is the good one with {flag}.")
    if (good := values[1] if typed is None else spelt(typed, values)) not in values:
        raise InputError(f"{start}, and not {flag} {quoted(good)}.{suggestion(good, values)}")
    return stored.pop(good), *stored.values()


def _approval(column: pd.Series, typed: str | None) -> Any:
    """Return the decision that approves, which is not assumed under a name such as "denied"."""
    approved, other = _good_value(column, typed, "--approved")
    if typed is None:
        try:
            assumed_outcome(column.name, approved, other)
        except InputError:
            text = "{name!r} sounds like a harm. Give {other} if that approves, or else {same}."
            options = {"other": Option("approved", other), "same": Option("approved", approved)}
            raise InputError(text, name=column.name, **options) from None
    return approved
