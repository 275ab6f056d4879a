"""From a file and the flags that name its columns to the arguments of a job."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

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
_MANY_VALUES = 10  # a label with more is no slip of the pen
_SHARES = "It must hold probabilities, from 0 to 1."
# The parameters of hypothesis classes whose flags have another name.
_FLAG_NAMES = {"score": "around", "exclude": "not_for_gap"}


def _good_value(column: pd.Series, typed: str | None, flag: str) -> tuple[Any, Any]:
    """Return the good value of a column of outcomes or decisions, and its one other value.

    `typed` is what followed `flag`. Only 0/1, no/yes, n/y and false/true go without.
    """
    counts = column.value_counts(sort=False)
    stored = {str(value): value for value in counts.index}
    values, name = list(stored), quoted(column.name)
    start = f"Column {name} has the values {listed(values)}"
    if len(values) < 2:
        raise InputError(f"{start} only, and needs two.")
    if len(values) > 2:
        remedy = ""
        if len(values) > _MANY_VALUES and flag == "--positive":
            remedy = " For an amount, solve, frontier, compare and evaluate take --continuous."
        elif len(values) > _MANY_VALUES:
            remedy = " For scores, evaluate takes --score."
        elif column.index.name:  # of a folder, only the distinct values are at hand
            rarest = counts.idxmin()
            remedy = (
                f" The rarest, {quoted(rarest)}, is first on {column.index.name} "
                f"{(column == rarest).idxmax()}. If it means unknown, give "
                f"{na_flag(column.name, rarest)} --drop-incomplete."
            )
        raise InputError(f"{start}, and needs exactly two.{remedy}")
    if typed is None:
        values.sort(key=fold)
        if tuple(map(fold, values)) not in _BINARY:
            raise InputError(f"{start}. Say which is the good one with {flag}.")
        good = values[1]
    elif (good := spelt(typed, values)) not in values:
        raise InputError(
            f"{flag} {quoted(typed)} is not in column {name}."
            f"{suggestion(typed, values)} Its values are {listed(values)}."
        )
    return stored.pop(good), *stored.values()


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

    label: list[str]  # one or none, as are the decision, the weight and around
    continuous: bool
    blank_labels: bool  # whether a row may lack its label
    decision: list[str]
    grouping: Grouping
    weight: list[str]
    scores: list[str]
    around: list[str]  # a feature that every row needs, even outside --features
    features: list[str] = field(default_factory=list)

    @property
    def values(self) -> list[str]:
        """The columns of categories that every row needs."""
        label = [] if self.continuous or self.blank_labels else self.label
        return [*label, *self.decision, *self.grouping.groups]

    @property
    def numbers(self) -> list[str]:
        """The columns of numbers that every row needs."""
        label = self.label if self.continuous else []
        return [*label, *self.grouping.probabilities, *self.weight, *self.scores, *self.around]

    @property
    def partial(self) -> list[str]:
        """The label, if only some rows have it."""
        return self.label if self.blank_labels else []

    @property
    def optional(self) -> list[str]:
        """The columns whose cells may be blank."""
        return [*self.partial, *self.grouping.known, *self.grouping.estimated, *self.features]


def read_roles(table: Table, flags: Flags, notes: list[Note]) -> Roles:
    """Find the columns that the flags name, and the features. Remarks are added to `notes`."""

    def named(flag: str) -> list[str]:
        return table.find_all(getattr(flags, flag, ()))

    def one(typed: str | None) -> list[str]:
        return [] if typed is None else [table.find(typed)]

    grouping = Grouping.read(table, flags)
    # Dropping the unlabelled would bias a policy, so its error must offer to keep them.
    refused_later = flags.missing_labels == "error" and not flags.drop_incomplete
    roles = Roles(
        label=one(flags.label),
        continuous=bool(flags.continuous),
        blank_labels=flags.missing_labels == "keep" or refused_later,
        decision=one(flags.decision),
        grouping=grouping,
        weight=one(flags.weight),
        scores=named("score"),
        around=one(flags.around),
    )
    features, excluded = named("features"), named("exclude")
    for role, names in (("label", roles.label), ("decision", roles.decision)):
        if both := {*names} & {*grouping.columns, *features}:
            raise InputError(f"{listed(both)} is the {role}, so it cannot be a group or a feature.")
    if both := {*grouping.columns} & {*features}:
        raise InputError(
            f"{listed(both)} is the group. Take it out of --features; solve and frontier let a "
            "model read the group with --use-group."
        )
    people = {*roles.label, *roles.decision, *grouping.columns}
    if both := {*roles.weight, *roles.scores, *roles.around} & people:
        raise InputError(f"{listed(both)} cannot be a weight or score and a label or group too.")
    if hasattr(flags, "features") and not features:  # compare has no features
        taken = {*people, *roles.weight, *roles.scores, *excluded}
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
    positive, approved
        The label's good outcome, and the decision that approves.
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
    n_rows: int
    dropped: int
    notes: tuple[Note, ...]
    readings: dict[str, Reading]
    positive: Any = None
    approved: Any = None
    validation: "Inputs | None" = None

    def settled(self, flags: Flags, values: Mapping[str, pd.Series]) -> "Inputs":
        """Find the good outcome, the approval and the references among the columns' `values`."""
        roles, notes, positive, approved = self.roles, self.notes, None, None
        if roles.label and not roles.continuous:
            positive, other = _good_value(values[roles.label[0]], flags.positive, "--positive")
            if flags.positive is None:
                notes = (assumed_outcome(roles.label[0], positive, other), *notes)
        elif flags.positive is not None:
            raise InputError("--positive needs a --label with two values. Leave it out.")
        if "approved" in flags.given and not roles.decision:
            raise InputError("--approved needs a column of decisions. Name one, or leave it out.")
        for name in roles.decision:
            approved, other = _good_value(values[name], flags.approved, "--approved")
            if flags.approved is None:
                _refuse_harm(name, approved, other)
        roles = replace(roles, grouping=roles.grouping.spelt_as(values))
        return replace(self, roles=roles, notes=notes, positive=positive, approved=approved)

    @property
    def in_memory(self) -> bool:
        return isinstance(self.frame, pd.DataFrame)

    @cached_property
    def data(self) -> tuple[Any, Any, Any]:
        """``X``, ``A`` and ``y``."""
        A = self.roles.grouping.of(self.frame)
        y = self.frame[self.roles.label[0]] if self.roles.label else None
        return self.frame[self.roles.features], A, y

    @property
    def decisions(self) -> Any:
        """Whether each row was approved, by the column of decisions."""
        return (self.frame[self.roles.decision[0]] == self.approved).astype(bool)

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
        parts = [f"The groups are by {roles.grouping}"]
        for name in roles.label:
            good = f"the good outcome is {name} = {self.positive}"
            parts.append(f"the outcome is {name}" if roles.continuous else good)
        parts += [f"an approval is {name} = {self.approved}" for name in roles.decision]
        parts += [f"the weight is {name}" for name in roles.weight]
        yield f"{self.n_rows:,} rows of {Path(self.source).name}. {'; '.join(parts)}."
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
            "label": next(iter(self.roles.label), None),
            "positive": self.positive,
            "decision": next(iter(self.roles.decision), None),
            "approved": self.approved,
            "group": self.roles.grouping.columns,
            "attributes": self.roles.grouping.attributes,
            "reference": self.roles.grouping.reference,
            "weight": next(iter(self.roles.weight), None),
            "features": self.roles.features,
            "levels": self.levels,
            "notes": self.notes,
        }


def _refuse_harm(name: str, assumed: Any, other: Any) -> None:
    """Refuse to assume that 1 is an approval in a column with a name such as "denied"."""
    try:
        assumed_outcome(name, assumed, other)
    except InputError:
        text = "{name!r} sounds like a harm. Give {other} if that is the approval, or else {same}."
        options = {"other": Option("approved", other), "same": Option("approved", assumed)}
        raise InputError(text, name=name, **options) from None


def given(flags: Flags, *names: str) -> dict[str, Any]:
    """Return those of these flags that were typed, so that the library's defaults apply."""
    return {name: getattr(flags, name) for name in names if name in flags.given}


def measures(flags: Flags) -> dict[str, Any]:
    """Return the options that say what loss and gap are measured, and among which groups."""
    if flags.continuous and flags.given & {"threshold", "approval_rate"}:
        raise InputError("--continuous takes neither --threshold nor --approval-rate.")
    outcome = {"outcome": "continuous"} if flags.continuous else {}
    return given(flags, "loss", "notion", "min_group_size") | outcome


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
        table = roles.grouping.typing(table, *roles.partial).noting(*notes)
        chosen = select(table, roles.values, roles.numbers, roles.optional)
        return _checked(table, chosen, roles, flags).settled(flags, chosen.frame)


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
        second = _checked(table, chosen, roles, flags)
    name = Path(flags.validation).name
    notes = tuple(note.about(name) for note in second.notes)
    return replace(second, notes=notes, positive=first.positive, approved=first.approved)


def _checked(table: Table, chosen: Selection, roles: Roles, flags: Flags) -> Inputs:
    """Check the labels, weights, probabilities and scores that were chosen from a table."""
    frame = chosen.frame
    for name in roles.partial if flags.missing_labels == "error" else ():
        if len(lines := frame.index[frame[name].isna()]):
            raise unlabelled(f"{table.source}, first on {table.unit} {lines[0]},", name, len(lines))
    check_range(frame, roles.weight, float("inf"), "Weights are 0 or more.")
    check_range(frame, roles.grouping.probabilities + roles.grouping.estimated)
    if roles.label and not (flags.calibrate or roles.continuous):
        check_range(frame, roles.scores, 1, f"{_SHARES} For points or deciles, add --calibrate.")
    levels = {name: frame[name].nunique() for name in roles.features if frame[name].dtype != float}
    dropped, notes = len(table) - len(frame), chosen.table.notes
    return Inputs(table.source, frame, roles, levels, len(frame), dropped, notes, chosen.readings)


def unlabelled(where: str, label: str, count: int) -> InputError:
    """The error for rows that have no outcome, where a policy was not told what to do with them."""
    return InputError(
        f"{where} has {counted(count, 'row')} with no {quoted(label)}. If outcomes are known only "
        "for some, give --missing-labels keep; or give --drop-incomplete to leave such rows out."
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
        "exclude": features_named(flags.not_for_gap, features) or None,
        "max_bins": flags.max_bins,
    }
    options = {name: value for name, value in asked.items() if value is not None}
    class_name = flags.class_name
    if "class_name" not in flags.given:
        class_name = "around" if flags.around else "linear" if flags.continuous else class_name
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


def features_named(typed: Iterable[str], features: list[str]) -> list[str]:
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
    lows, highs = tightest(flags.min_coef, names, max), tightest(flags.max_coef, names, min)
    return {name: (lows.get(name), highs.get(name)) for name in lows | highs}


def tightest(
    typed: Iterable[tuple[str, float]], names: list[str], tighter: Callable[[float, float], float]
) -> dict[str, float]:
    """Return one limit for each name that was typed, in any case and perhaps more than once."""
    limits: dict[str, float] = {}
    for text, value in typed:
        name = spelt(text, names)
        limits[name] = tighter(value, limits.get(name, value))
    return limits
