"""From a file and the flags that name its columns to the arguments of a job."""

import inspect
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click
import numpy as np
import pandas as pd
import pyarrow as pa

from fairfront.cli.files.column import Column
from fairfront.cli.files.read import read_table
from fairfront.cli.files.selection import Selection, feature_names, select
from fairfront.cli.files.table import ReadOptions, Table, fold, na_flag, spelt
from fairfront.cli.terminal import Terminal
from fairfront.data.columns import Reading
from fairfront.data.groups import GroupProbabilities, assumed_outcome
from fairfront.errors import InputError, Note, Option
from fairfront.models.base import Hypothesis, class_named
from fairfront.text import counted, listed, quoted, suggestion

_BINARY = (("0", "1"), ("no", "yes"), ("n", "y"), ("false", "true"))

Flags = SimpleNamespace
_CAUSES = ("second_header", "nul_characters")
_SHARES = "It must hold probabilities, from 0 to 1."

_FLAG_NAMES = {"score": "around", "exclude": "not_for_gap"}


def positive_value(labels: pd.Series, typed: str | None = None) -> str:
    """Return the positive value of a selected label column, which must hold two values.

    `typed` is what followed ``--positive``. Only 0/1, no/yes, n/y and false/true go without.
    """
    counts = labels.value_counts(sort=False)
    values = [str(value) for value in counts.index]
    start = f"The label {quoted(labels.name)} has the values {listed(values)}"
    if len(values) < 2:
        raise InputError(f"{start} only, and needs two.")
    if len(values) > 2:
        rarest = counts.idxmin()
        first = labels.index[np.argmax(labels == rarest)]
        raise InputError(
            f"{start}, and needs exactly two. The rarest, {quoted(rarest)}, is first on "
            f"{labels.index.name} {first}. If it means unknown, give "
            f"{na_flag(labels.name, rarest)} --drop-incomplete."
        )
    if typed is not None:
        if (value := spelt(typed, values)) in values:
            return value
        raise InputError(
            f"--positive {quoted(typed)} is not in column {quoted(labels.name)}."
            f"{suggestion(typed, values)} Its values are {listed(values)}."
        )
    values.sort(key=fold)
    if tuple(fold(value) for value in values) in _BINARY:
        return values[1]
    raise InputError(f"{start}. Say which is the good outcome with --positive.")


def idle_codes(table: Table) -> Iterator[Note]:
    """Warn of each ``--na`` that matches no cell."""
    types = {column.name: column.type for column in table.cells.schema}
    plain = [n for n, t in types.items() if not (pa.types.is_nested(t) or "binary" in str(t))]
    for typed in table.options.na:
        own, code = table.scoped(typed)
        columns = (Column.of(table, name, []) for name in ([own] if own else plain))
        if not any(column.holds([code]).any() for column in columns):
            hint = suggestion(typed.partition("=")[0], plain) * ("=" in typed and not own)
            text = "--na {code!r} matches no cell, so it changed nothing.{hint}"
            yield Note.warning("idle_code", text, code=typed, hint=hint)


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
    def read(cls, table: Table, flags: Flags) -> "Roles":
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
    readings: dict[str, Reading] = field(default_factory=dict)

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


def read_options(flags: Flags) -> ReadOptions:
    return ReadOptions(**{f.name: getattr(flags, f.name) for f in fields(ReadOptions)})


def names_folder(flags: Flags) -> bool:
    if not (folder := Path(flags.file).is_dir()) and flags.scheduler is not None:
        raise InputError(f"--scheduler is for a folder of Parquet files, not {flags.file}.")
    return folder


@contextmanager
def opened(path: str, flags: Flags) -> Iterator[Table]:
    """A file's table. Two faults cause errors of many kinds, so each error then names them."""
    if Path(path).is_dir():
        raise InputError(f"{path} is a folder, and this needs its rows in memory. Give one file.")
    table = read_table(path, read_options(flags))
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
        chosen = select(table.noting(*notes), roles.values, needed, features + roles.around)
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
        chosen = select(table, roles.values, needed, first.features, known, first.readings)
        second = _gathered(table, chosen, roles, first.positive, flags)
    return replace(second, notes=tuple(note.about(Path(path).name) for note in second.notes))


def _gathered(table: Table, chosen: Selection, roles: Roles, positive: Any, flags: Flags) -> Inputs:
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
        chosen.readings,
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


def hypothesis_of(flags: Flags, inputs: Inputs) -> Hypothesis:
    lows, highs = (_by_feature(given, inputs) for given in (flags.min_coef, flags.max_coef))
    bounds = {
        name: (max(lows.get(name, []), default=None), min(highs.get(name, []), default=None))
        for name in lows | highs
    }
    asked = {
        "use_group": getattr(flags, "use_group", None),
        "max_norm": flags.max_norm,
        "coef_bounds": bounds or None,
        "score": None if flags.around is None else _column(flags.around, inputs),
        "calibrate": flags.calibrate or None,
        "monotone": _directions(flags, inputs) or None,
        "exclude": _columns(flags.not_for_gap, inputs) or None,
        "max_bins": flags.max_bins,
    }
    source = click.get_current_context().get_parameter_source("class_name")
    implied = flags.around is not None and source is click.core.ParameterSource.DEFAULT
    class_name = "around" if implied else flags.class_name
    kind, given = class_named(class_name), {k: v for k, v in asked.items() if v is not None}
    takes = inspect.signature(kind).parameters
    for name in sorted(given.keys() - takes):
        chosen, option = Option("hypothesis", class_name), Option(_FLAG_NAMES.get(name, name))
        raise InputError("{chosen} takes no {option}. Leave it out.", chosen=chosen, option=option)
    return kind(**given, **({"seed": flags.seed} if "seed" in takes else {}))


def _column(typed: str, inputs: Inputs) -> str:
    return spelt(typed, list(inputs.features))


def _columns(given: tuple[str, ...], inputs: Inputs) -> list[str]:
    """Commas separate names, unless a column's own name holds them."""
    whole = (_column(typed, inputs) for typed in given)
    parts = ([name] if name in inputs.features else name.split(",") for name in whole)
    return [_column(name.strip(), inputs) for names in parts for name in names]


def _directions(flags: Flags, inputs: Inputs) -> dict[str, int]:
    signs: dict[str, int] = {}
    for typed, sign in flags.monotone:
        if signs.setdefault(_column(typed, inputs), sign) != sign:
            raise InputError("--monotone gives {name!r} both directions. Keep one.", name=typed)
    return signs


def _by_feature(given: tuple[tuple[str, float], ...], inputs: Inputs) -> dict[str, list[float]]:
    """With a column and its category in any case, as for the other flags."""
    names = list(inputs.features)
    for column in inputs.features if given and inputs.in_memory else ():
        levels = getattr(inputs.frame[column].dtype, "categories", ())
        names += [f"{column}={level}" for level in levels]
    values: dict[str, list[float]] = {}
    for typed, value in given:
        values.setdefault(spelt(typed, names), []).append(value)
    return values
