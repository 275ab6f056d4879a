"""From ``--group``, ``--group-probabilities`` or ``--attribute`` to the library's ``A``."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import pandas as pd

from fairfront.cli.files.table import Table, spelt
from fairfront.cli.flags import Flags
from fairfront.data.groups import Attributes, Estimator, GroupProbabilities
from fairfront.data.spelling import MISSING_NUMBER, fold
from fairfront.errors import InputError

# "None" is an answer, for a religion or a disability.
_UNKNOWN_WORDS = sorted(MISSING_NUMBER - {"none"})


@dataclass(frozen=True)
class Grouping:
    """The columns that say who is compared, by the file's own spelling of their names.

    Attributes
    ----------
    groups, probabilities
        The columns of ``--group`` and ``--group-probabilities``, which every row needs.
    attributes
        Each attribute's one column of values, or its several columns of probabilities. Their
        cells may be blank.
    reference
        The reference group of any of the attributes.
    """

    groups: list[str]
    probabilities: list[str]
    attributes: dict[str, list[str]] = field(default_factory=dict)
    reference: dict[str, str] = field(default_factory=dict)
    estimator: Estimator = "regression"

    @classmethod
    def read(cls, table: Table, flags: Flags) -> Self:
        if sum(map(bool, (flags.group, flags.group_probabilities, flags.attribute))) != 1:
            raise InputError(
                "Say who is compared with one of --group, --group-probabilities and --attribute. "
                "For several attributes, known or estimated, repeat --attribute."
            )
        attributes: dict[str, list[str]] = {}
        references: dict[str, str] = {}
        for typed in flags.attribute:
            named, reference = _attributes(table, typed)
            if twice := named.keys() & attributes.keys():
                raise InputError(f"--attribute names {min(twice)!r} twice. Keep one.")
            attributes |= named
            if reference:
                references |= dict.fromkeys(named, reference)
        groups, shares = table.find_all(flags.group), table.find_all(flags.group_probabilities)
        return cls(groups, shares, attributes, references, flags.estimator)

    @property
    def known(self) -> list[str]:
        """The attributes' columns of values."""
        return [columns[0] for columns in self.attributes.values() if len(columns) == 1]

    @property
    def estimated(self) -> list[str]:
        """The attributes' columns of probabilities."""
        return [n for columns in self.attributes.values() if len(columns) > 1 for n in columns]

    @property
    def columns(self) -> list[str]:
        return [*self.groups, *self.probabilities, *self.known, *self.estimated]

    def typing(self, table: Table, *others: str) -> Table:
        """Return the table with the options under which its attributes are read like features.

        Their values are categories, and words such as NA are blanks unless ``--text`` says not.
        The same goes for the columns in `others`.
        """
        options = table.options
        values, literal = [*self.known, *others], table.find_all(options.text)
        na = (f"{n}={word}" for n in values if n not in literal for word in _UNKNOWN_WORDS)
        text, number = (*options.text, *values), (*options.number, *self.estimated)
        options = replace(options, text=text, number=number, na=(*options.na, *na))
        return replace(table, options=options)

    def spelt_as(self, values: Mapping[str, pd.Series]) -> Self:
        """Spell each reference as its column does. `values` holds those of the known attributes."""
        reference = {}
        for name, typed in self.reference.items():
            columns = self.attributes[name]
            groups = columns if len(columns) > 1 else [*values[name].dropna().unique()]
            reference[name] = spelt(typed, groups)
        return replace(self, reference=reference)

    def of(self, frame: Any) -> Any:
        """Return ``A`` for the rows of a pandas frame or a Dask one."""

        def estimated(columns: list[str]) -> GroupProbabilities:
            return GroupProbabilities(frame[columns], estimator=self.estimator)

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
        names = [
            f"{name} (against {self.reference[name]})" if name in self.reference else name
            for name in self.attributes
        ]
        return " × ".join(self.groups) or ", ".join(self.probabilities or names)


def _attributes(table: Table, typed: str) -> tuple[dict[str, list[str]], str]:
    """Parse ``COLS``, ``COL=REFERENCE`` or ``NAME:COLS[=REFERENCE]`` into columns and a reference.

    A column's name may hold any of the marks, so the file's own names are tried first.
    """
    if fold(typed) in map(fold, table.columns):
        typed += "="
    column, reference = table.scoped(typed)
    if column is not None:
        return {column: [column]}, reference.strip()
    named, _, reference = typed.partition("=")
    name, _, columns = named.partition(":")
    if not columns:
        # A reference belongs to one column.
        found = [table.find(named)] if reference else table.find_all([named])
        return {column: [column] for column in found}, reference
    if len(found := table.find_all([columns])) < 2 or not name.strip():
        raise InputError(
            f"--attribute {typed!r} needs a name and a column of probabilities for each of at "
            "least two groups, as in race:p_white,p_black,p_other."
        )
    return {name.strip(): found}, reference.strip()
