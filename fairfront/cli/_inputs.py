"""From a file and the flags that name its columns to the arguments of a job."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pandas as pd

from fairfront.cli import files
from fairfront.cli._terminal import Terminal
from fairfront.cli._values import idle_codes, positive_value
from fairfront.cli.files._selection import Selection, feature_names
from fairfront.data.groups import GroupProbabilities
from fairfront.data.reading import Readings
from fairfront.data.titles import assumed_outcome
from fairfront.data.wording import counted
from fairfront.errors import InputError
from fairfront.messages import Note

Flags = SimpleNamespace
_CAUSES = ("second_header", "nul_characters")
_SHARES = "It must hold probabilities, from 0 to 1."


@dataclass(frozen=True)
class Roles:
    """The columns that the flags name, as the file spells them."""

    label: str
    groups: list[str]
    probabilities: list[str]
    weight: list[str]  # one or none
    scores: list[str]
    features: list[str] | None
    exclude: list[str]
    around: list[str]  # a feature that every row needs; one or none

    @classmethod
    def read(cls, table: files.Table, flags: Flags) -> "Roles":
        def named(flag: str) -> list[str]:
            return table.find_all(getattr(flags, flag, ()))

        check_group_flags(flags)
        roles = cls(
            table.find(flags.label),
            named("group"),
            named("group_probabilities"),
            [] if flags.weight is None else [table.find(flags.weight)],
            named("score"),
            (named("features") or None) if hasattr(flags, "features") else [],
            named("exclude"),
            [] if getattr(flags, "around", None) is None else [table.find(flags.around)],
        )
        if roles.label in (*roles.groups, *(roles.features or ())):
            raise InputError(f"{roles.label!r} is the label, so it cannot be a group or a feature.")
        for name in {*roles.groups, *roles.probabilities} & {*(roles.features or ())}:
            raise InputError(
                f"{name!r} is the group. Take it out of --features; solve and frontier let a "
                "model read the group with --use-group."
            )
        return roles

    @property
    def values(self) -> list[str]:
        return [self.label, *self.groups]

    @property
    def numbers(self) -> list[str]:
        return [*self.probabilities, *self.weight, *self.scores]


@dataclass(frozen=True, eq=False)
class Inputs:
    """Typed columns, in a pandas frame or a Dask one, and what each is for."""

    source: str
    frame: Any
    roles: Roles
    features: tuple[str, ...]
    levels: dict[str, int]  # of each feature that holds categories
    positive: Any
    n_rows: int
    dropped: int
    notes: tuple[Note, ...]
    assumed: bool = False  # that `positive` is the good outcome

    def with_direction(self, labels: list[Any]) -> "Inputs":
        """Say so if the good outcome was assumed, and warn if its name suggests a bad one."""
        if not self.assumed:
            return self
        other = next(value for value in labels if value != self.positive)
        note = assumed_outcome(self.roles.label, self.positive, other)
        return replace(self, notes=(note, *self.notes))

    @property
    def in_memory(self) -> bool:
        return isinstance(self.frame, pd.DataFrame)

    @property
    def data(self) -> tuple[Any, Any, Any]:
        """``X``, ``A`` and ``y``."""
        A = group_of(self.frame, self.roles.groups, self.roles.probabilities)
        return self.frame[list(self.features)], A, self.frame[self.roles.label]

    @property
    def people(self) -> dict[str, Any]:
        """The options that every job takes."""
        weight = self.frame[self.roles.weight[0]] if self.roles.weight else None
        return {"sample_weight": weight, "pos_label": self.positive}

    @property
    def as_validation(self) -> tuple[Any, Any, Any, Any]:
        return *self.data, self.people["sample_weight"]

    @property
    def description(self) -> str:
        roles = self.roles
        groups = (" × " if roles.groups else ", ").join(roles.groups or roles.probabilities)
        return (
            f"{self.n_rows:,} rows of {Path(self.source).name}. The good outcome is "
            f"{'assumed to be ' * self.assumed}{roles.label} = {self.positive}; "
            f"the groups are {'by ' * bool(roles.groups)}{groups}"
            f"{''.join(f'; the weight is {name}' for name in roles.weight)}."
        )

    def announce(self, terminal: Terminal) -> None:
        sizes = {name: f" ({counted(n, 'level')})" for name, n in self.levels.items()}
        names = ", ".join(name + sizes.get(name, "") for name in self.features)
        features = f"Features ({len(self.features)}): {names}."
        terminal.say(self.description, *[features] * bool(self.features), notes=self.notes)
        terminal.summary("")

    def record(self) -> dict[str, Any]:
        return {
            "file": self.source,
            "rows": self.n_rows,
            "dropped": self.dropped,
            "label": self.roles.label,
            "positive": self.positive,
            "group": self.roles.groups or self.roles.probabilities,
            "weight": next(iter(self.roles.weight), None),
            "features": self.features,
            "levels": self.levels,
            "notes": self.notes,
        }


def group_of(frame: Any, groups: list[str], probabilities: list[str]) -> Any:
    if probabilities:
        return GroupProbabilities(frame[probabilities])
    return frame[groups[0] if len(groups) == 1 else groups]


def check_group_flags(flags: Flags) -> None:
    if bool(flags.group) == bool(flags.group_probabilities):
        raise InputError("Name the group's column with --group, or give --group-probabilities.")


def read_options(flags: Flags) -> files.ReadOptions:
    return files.ReadOptions(**{f.name: getattr(flags, f.name) for f in fields(files.ReadOptions)})


def names_folder(flags: Flags) -> bool:
    if not (folder := Path(flags.file).is_dir()) and flags.scheduler is not None:
        raise InputError(f"--scheduler is for a folder of Parquet files, not {flags.file}.")
    return folder


@contextmanager
def opened(path: str, flags: Flags) -> Iterator[files.Table]:
    """A file's table. Two faults cause errors of many kinds, so each error then names them."""
    if Path(path).is_dir():
        raise InputError(f"{path} is a folder, and this needs its rows in memory. Give one file.")
    table = files.read_table(path, read_options(flags))
    try:
        yield table.noting(*idle_codes(table)) if path == flags.file else table
    except InputError as error:
        for note in (note for note in table.notes if note.code in _CAUSES):
            raise InputError("{cause} {error}", cause=note, error=error.message) from error
        raise


def read_file(flags: Flags) -> Inputs:
    with opened(flags.file, flags) as table:
        roles = Roles.read(table, flags)
        notes: list[Note] = []
        taken = roles.values + roles.numbers
        features = feature_names(table, roles.features, roles.exclude, taken, notes)
        needed = roles.numbers + roles.around
        chosen = files.select(table.noting(*notes), roles.values, needed, features + roles.around)
        labels = chosen.frame[roles.label]
        positive = positive_value(labels, flags.positive)
        inputs = _gathered(table, chosen, roles, positive, flags)
    return inputs.with_direction(list(labels.cat.categories))


def read_like(first: Inputs, path: str, flags: Flags) -> Inputs:
    """A second file, with the columns, types, spellings and missing codes of the first."""
    roles, frame = first.roles, first.frame
    needed = roles.numbers + roles.around
    known = {
        name: list(v.cat.categories) if v.dtype != float else None for name, v in frame.items()
    }
    with opened(path, flags) as table:
        chosen = files.select(
            table, roles.values, needed, first.features, known, Readings.of(frame)
        )
        second = _gathered(table, chosen, roles, first.positive, flags)
    return replace(second, notes=tuple(note.about(Path(path).name) for note in second.notes))


def _gathered(
    table: files.Table, chosen: Selection, roles: Roles, positive: Any, flags: Flags
) -> Inputs:
    frame, features = chosen.frame, chosen.features
    check_range(frame, roles.weight, float("inf"), "Weights are 0 or more.")
    check_shares(frame, roles.probabilities)
    if not getattr(flags, "calibrate", False):
        check_range(frame, roles.scores, 1, f"{_SHARES} For points or deciles, add --calibrate.")
    levels = {name: frame[name].nunique() for name in features if frame[name].dtype != float}
    counts, notes = (len(frame), len(table) - len(frame)), chosen.table.notes
    return Inputs(
        table.source,
        frame,
        roles,
        features,
        levels,
        positive,
        *counts,
        notes,
        flags.positive is None,
    )


def check_shares(frame: pd.DataFrame, names: Iterable[str]) -> None:
    check_range(frame, names, 1, _SHARES)


def check_range(frame: pd.DataFrame, names: Iterable[str], most: float, remedy: str) -> None:
    """The library checks this too, but does not know the file's line numbers."""
    for name in names:
        if (bad := ~frame[name].between(0, most)).any():
            line = bad.idxmax()
            found = f"{frame.at[line, name]:g} on {frame.index.name} {line}"
            raise InputError(f"Column {name!r} has {found}. {remedy}")
