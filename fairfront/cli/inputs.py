"""From a file and the flags that name its columns to the arguments of a job."""

import inspect
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
import pyarrow as pa

from fairfront.cli.files.column import Column
from fairfront.cli.files.read import read_table
from fairfront.cli.files.selection import Selection, select
from fairfront.cli.files.table import ReadOptions, Table, na_flag, spelt
from fairfront.cli.flags import Flags
from fairfront.cli.groups import Grouping
from fairfront.data.columns import Reading
from fairfront.data.groups import assumed_outcome
from fairfront.data.spelling import fold
from fairfront.errors import InputError, Note, Option
from fairfront.models.base import Hypothesis, class_named
from fairfront.text import counted, listed, quoted, suggestion

# Labels whose second value is taken for the good outcome without --positive.
_BINARY = (("0", "1"), ("no", "yes"), ("n", "y"), ("false", "true"))
_SHARES = "It must hold probabilities, from 0 to 1."
# The parameters of hypothesis classes whose flags have another name.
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


def _idle_codes(table: Table) -> Iterator[Note]:
    """Warn of each ``--na`` that matches no cell."""
    types = {column.name: column.type for column in table.cells.schema}
    plain = [n for n, t in types.items() if not (pa.types.is_nested(t) or "binary" in str(t))]
    for typed in table.options.na:
        scope, code = table.scoped(typed)
        columns = (Column.of(table, name, []) for name in ([scope] if scope else plain))
        if not any(column.holds([code]).any() for column in columns):
            hint = suggestion(typed.partition("=")[0], plain) if "=" in typed and not scope else ""
            text = "--na {code!r} matches no cell, so it changed nothing.{hint}"
            yield Note.warning("idle_code", text, code=typed, hint=hint)


@dataclass(frozen=True)
class Roles:
    """What each column in use is for, by the file's own spelling of its name.

    A file and a folder get their roles from this one place, so the flags mean the same for both.
    """

    label: str
    grouping: Grouping
    weight: list[str]  # one or none
    scores: list[str]
    around: list[str]  # one or none: a feature that every row needs, even outside --features
    features: list[str] = field(default_factory=list)

    @property
    def values(self) -> list[str]:
        """The columns of categories that every row needs."""
        return [self.label, *self.grouping.groups]

    @property
    def numbers(self) -> list[str]:
        """The columns of numbers that every row needs."""
        return [*self.grouping.probabilities, *self.weight, *self.scores, *self.around]

    @property
    def optional(self) -> list[str]:
        """The columns whose cells may be blank."""
        return [*self.grouping.known, *self.grouping.estimated, *self.features]


def read_roles(table: Table, flags: Flags, notes: list[Note]) -> Roles:
    """Find the columns that the flags name, and the features. Remarks are added to `notes`."""

    def named(flag: str) -> list[str]:
        return table.find_all(getattr(flags, flag, ()))

    grouping = Grouping.read(table, flags)
    roles = Roles(
        label=table.find(flags.label),
        grouping=grouping,
        weight=[] if flags.weight is None else [table.find(flags.weight)],
        scores=named("score"),
        around=[] if flags.around is None else [table.find(flags.around)],
    )
    features, excluded = named("features"), named("exclude")
    if roles.label in (*grouping.columns, *features):
        raise InputError(f"{roles.label!r} is the label, so it cannot be a group or a feature.")
    if both := {*grouping.columns} & {*features}:
        raise InputError(
            f"{min(both)!r} is the group. Take it out of --features; solve and frontier let a "
            "model read the group with --use-group."
        )
    if both := {*roles.weight, *roles.scores, *roles.around} & {roles.label, *grouping.columns}:
        raise InputError(f"{listed(both)} cannot be a weight or score and a label or group too.")
    if hasattr(flags, "features") and not features:  # compare has no features
        taken = {roles.label, *grouping.columns, *roles.weight, *roles.scores, *excluded}
        features = [name for name in table.columns if name not in taken]
        if unnamed := [name for name in features if name in table.unnamed]:
            text = "Not used as features, being an index or without a heading: {columns:20}."
            notes.append(Note("unnamed_columns", text, columns=unnamed))
        excluded += unnamed
    features = [name for name in map(table.find, features) if name not in excluded]
    return replace(roles, features=list(dict.fromkeys(features + roles.around)))


@dataclass(frozen=True, eq=False)
class Inputs:
    """Typed columns, in a pandas frame or a Dask one, and what each is for.

    Attributes
    ----------
    levels
        The number of levels of each feature that holds categories.
    positive
        The label's good outcome.
    n_rows, dropped
        The rows in `frame`, and the incomplete ones that were left out.
    readings
        How each column of a file was read. A folder's are taken as stored, and have none.
    validation
        The rows of ``--validation``, read in the same way.
    """

    source: str
    frame: Any
    roles: Roles
    levels: dict[str, int]
    positive: Any
    n_rows: int
    dropped: int
    notes: tuple[Note, ...]
    readings: dict[str, Reading]
    validation: "Inputs | None" = None

    def assuming_positive(self, labels: Iterable[Any]) -> "Inputs":
        """Note that the good outcome was assumed. A label whose name suggests a harm is refused."""
        other = next(value for value in labels if value != self.positive)
        note = assumed_outcome(self.roles.label, self.positive, other)
        return replace(self, notes=(note, *self.notes))

    @property
    def in_memory(self) -> bool:
        return isinstance(self.frame, pd.DataFrame)

    @cached_property
    def data(self) -> tuple[Any, Any, Any]:
        """``X``, ``A`` and ``y``."""
        A = self.roles.grouping.of(self.frame)
        return self.frame[self.roles.features], A, self.frame[self.roles.label]

    @property
    def people(self) -> dict[str, Any]:
        """The options that every job takes."""
        weight = self.frame[self.roles.weight[0]] if self.roles.weight else None
        return {"sample_weight": weight, "pos_label": self.positive}

    @property
    def as_validation(self) -> tuple[Any, Any, Any, Any]:
        """``X``, ``A``, ``y`` and the weights, as the option ``validation`` takes them."""
        return *self.data, self.people["sample_weight"]

    def description(self, *, verbose: bool) -> Iterator[str]:
        """The paragraphs that tell the user which rows and columns are in use."""
        roles = self.roles
        weight = f"; the weight is {roles.weight[0]}" if roles.weight else ""
        yield (
            f"{self.n_rows:,} rows of {Path(self.source).name}. The good outcome is "
            f"{roles.label} = {self.positive}; the groups are by {roles.grouping}{weight}."
        )
        sizes = {name: f" ({counted(n, 'level')})" for name, n in self.levels.items()}
        if names := [name + sizes.get(name, "") for name in roles.features]:
            listing = ", ".join(names) if verbose else "--verbose lists them, and says more"
            yield f"Features ({len(names)}): {listing}."

    def record(self) -> dict[str, Any]:
        """Return the JSON key ``input``."""
        return {
            "file": self.source,
            "rows": self.n_rows,
            "dropped": self.dropped,
            "label": self.roles.label,
            "positive": self.positive,
            "group": self.roles.grouping.columns,
            "attributes": self.roles.grouping.attributes,
            "reference": self.roles.grouping.reference,
            "weight": next(iter(self.roles.weight), None),
            "features": self.roles.features,
            "levels": self.levels,
            "notes": self.notes,
        }


def read_options(flags: Flags) -> ReadOptions:
    return ReadOptions(**{f.name: getattr(flags, f.name) for f in fields(ReadOptions)})


def names_folder(flags: Flags) -> bool:
    """Say whether FILE is a folder, which it must be if ``--scheduler`` is given."""
    if not (folder := Path(flags.file).is_dir()) and flags.scheduler is not None:
        raise InputError(f"--scheduler is for a folder of Parquet files, not {flags.file}.")
    return folder


@contextmanager
def opened(path: str, flags: Flags) -> Iterator[Table]:
    """Yield a file's table. A second header causes errors of many kinds, so each then names it."""
    if Path(path).is_dir():
        raise InputError(f"{path} is a folder, and this needs its rows in memory. Give one file.")
    table = read_table(path, read_options(flags))
    try:
        yield table.noting(*_idle_codes(table)) if path == flags.file else table
    except InputError as error:
        for note in (note for note in table.notes if note.code == "second_header"):
            raise InputError("{cause} {error}", cause=note, error=error.message) from error
        raise


def read_file(flags: Flags) -> Inputs:
    """Read FILE, and type and check the columns in use."""
    with opened(flags.file, flags) as table:
        notes: list[Note] = []
        roles = read_roles(table, flags, notes)
        table = roles.grouping.typing(table).noting(*notes)
        chosen = select(table, roles.values, roles.numbers, roles.optional)
        values = {name: chosen.frame[name].cat.categories for name in roles.grouping.known}
        roles = replace(roles, grouping=roles.grouping.spelt_as(values))
        labels = chosen.frame[roles.label]
        inputs = _checked(table, chosen, roles, positive_value(labels, flags.positive), flags)
    return inputs.assuming_positive(labels.cat.categories) if flags.positive is None else inputs


def read_validation_file(first: Inputs, flags: Flags) -> Inputs:
    """Read ``--validation`` with the columns, types, spellings and missing codes of FILE."""
    if not first.in_memory:
        raise InputError("--validation needs FILE to be one file, not a folder. Leave it out.")
    roles = first.roles
    known = {
        n: None if v.dtype == float else list(v.cat.categories) for n, v in first.frame.items()
    }
    with opened(flags.validation, flags) as table:
        chosen = select(table, roles.values, roles.numbers, roles.optional, known, first.readings)
        second = _checked(table, chosen, roles, first.positive, flags)
    name = Path(flags.validation).name
    return replace(second, notes=tuple(note.about(name) for note in second.notes))


def _checked(table: Table, chosen: Selection, roles: Roles, positive: Any, flags: Flags) -> Inputs:
    """Check the weights, probabilities and scores that were chosen from a table."""
    frame = chosen.frame
    check_range(frame, roles.weight, float("inf"), "Weights are 0 or more.")
    check_range(frame, roles.grouping.probabilities + roles.grouping.estimated)
    if not flags.calibrate:
        check_range(frame, roles.scores, 1, f"{_SHARES} For points or deciles, add --calibrate.")
    levels = {name: frame[name].nunique() for name in roles.features if frame[name].dtype != float}
    dropped, notes = len(table) - len(frame), chosen.table.notes
    return Inputs(
        table.source, frame, roles, levels, positive, len(frame), dropped, notes, chosen.readings
    )


def check_range(frame: Any, names: list[str], most: float = 1, remedy: str = _SHARES) -> None:
    """Refuse a number outside 0 to `most`. The library would too, but without the file's line."""
    for name in names:
        if (bad := (frame[name] < 0) | (frame[name] > most)).any():
            line = bad.idxmax()
            cell = f"{frame.at[line, name]:g} on {frame.index.name} {line}"
            raise InputError(f"Column {name!r} has {cell}. {remedy}")


def hypothesis_of(flags: Flags, inputs: Inputs) -> Hypothesis:
    """Build the class that ``--class`` or ``--around`` names, and refuse flags that it lacks."""
    features = inputs.roles.features
    asked = {
        "use_group": getattr(flags, "use_group", None),
        "max_norm": flags.max_norm,
        "coef_bounds": _coef_bounds(flags, inputs) or None,
        "score": next(iter(inputs.roles.around), None),
        "calibrate": flags.calibrate or None,
        "monotone": _directions(flags.monotone, features) or None,
        "exclude": _columns(flags.not_for_gap, features) or None,
        "max_bins": flags.max_bins,
    }
    options = {name: value for name, value in asked.items() if value is not None}
    source = click.get_current_context().get_parameter_source("class_name")
    implied = flags.around is not None and source is click.core.ParameterSource.DEFAULT
    class_name = "around" if implied else flags.class_name
    kind = class_named(class_name)
    takes = inspect.signature(kind).parameters
    for name in sorted(options.keys() - takes):
        chosen, option = Option("hypothesis", class_name), Option(_FLAG_NAMES.get(name, name))
        raise InputError("{chosen} takes no {option}. Leave it out.", chosen=chosen, option=option)
    if flags.max_norm == "none":
        options["max_norm"] = None
    if "seed" in takes:
        options["seed"] = flags.seed
    return kind(**options)


def _columns(typed: Iterable[str], features: list[str]) -> list[str]:
    """Find the features in a flag's values. Commas separate names, unless a name holds them."""
    lists = ([text] if spelt(text, features) in features else text.split(",") for text in typed)
    return [spelt(name.strip(), features) for names in lists for name in names]


def _directions(monotone: Iterable[tuple[str, int]], features: list[str]) -> dict[str, int]:
    """Return the sign that ``--monotone`` gives to each feature."""
    signs: dict[str, int] = {}
    for typed, sign in monotone:
        if signs.setdefault(spelt(typed, features), sign) != sign:
            raise InputError("--monotone gives {name!r} both directions. Keep one.", name=typed)
    return signs


def _coef_bounds(flags: Flags, inputs: Inputs) -> dict[str, tuple[Any, Any]]:
    """Return the tightest limits on each coefficient, whose name may be typed in any case."""
    names = list(inputs.roles.features)
    if inputs.in_memory and (flags.min_coef or flags.max_coef):
        for column in inputs.levels:
            names += [f"{column}={level}" for level in inputs.frame[column].cat.categories]
    lows: dict[str, float] = {}
    highs: dict[str, float] = {}
    for limits, typed, tightest in ((lows, flags.min_coef, max), (highs, flags.max_coef, min)):
        for text, value in typed:
            name = spelt(text, names)
            limits[name] = tightest(value, limits.get(name, value))
    return {name: (lows.get(name), highs.get(name)) for name in lows | highs}
