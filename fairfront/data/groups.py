"""Who belongs to which group, and how groups and outcomes are named for people."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse as sp

from fairfront.data import containers
from fairfront.data.containers import as_features, as_frame, is_dask, python_scalar, refuse, take
from fairfront.data.spelling import MISSING_NUMBER, fold, known_levels, merged_levels, words
from fairfront.errors import Hint, InputError, Message, Note, Option, unusable
from fairfront.linalg.matrix import Floats, Sparse
from fairfront.text import listing

Group: TypeAlias = Hashable
Estimator: TypeAlias = Literal["regression", "weighted"]

# More groups than this are almost surely a continuous column or an identifier.
MAX_GROUPS = 100
# Those whose value of an attribute is blank. They are shown, and never compared.
UNKNOWN = "unknown"
# "None" can be an answer, and "NA" can stand for Native American.
_BLANK_WORDS = {"", UNKNOWN, *MISSING_NUMBER} - {"none", "na"}
_NO_GROUP = Message(
    "Give those rows a group, or keep them as unknown with {it}.", it=Option("Attributes")
)
# Published probabilities are often rounded to three or four places.
_SUM_TOLERANCE = 5e-3
# Rounding to two places moves each by up to that much, but a sum by hardly more than this.
_ROUNDED_SUM_TOLERANCE = 0.1

# Two columns that agree on this many rows, spread over the table, are one column.
_COMPARED_ROWS = 200

# Outcomes for which 1 is usually the bad one: stems that mean nothing else, then whole words.
_HARM = (
    r"(default|delinq|dlq|fraud|recid|reoffen|churn|reject|bankrupt|foreclos|arrears|overdue"
    r"|attrition|readmi|mortality|charged? ?off|writ(e|ten) ?off|past ?due|drop(ped)? ?out"
    r"|high ?(risk|priced)|\b(is)?(bad(s|loan|debt|flag)?|fail(s|ed|ure)?|den(y|ied|ial)"
    r"|declined?|(re)?arrest(ed)?|evict(ed|ion)|died|dead|death|late|unpaid|dpd)\b)"
)
_NO_HARM = rf"\b(no|non|not|never|without) ?(\w+ )??{_HARM}\w*|{_HARM} ?free\b"


class GroupProbabilities:
    """Group membership that is estimated, to pass as ``A``.

    A group's mean is estimated by regression on the probabilities. That is right when they are
    calibrated, and say nothing more about a person's score or outcome once the group is known.

    Parameters
    ----------
    probabilities : array or data frame, shape (n, n_groups)
        Each row is non-negative and sums to 1, but for rounding; it is then rescaled to exactly 1.
    groups : sequence, optional
        The groups' names. By default a data frame's column names, or 0, 1, ...
    estimator : "regression" or "weighted"
        "weighted" counts each row in each group by its probability, which usually hides much of
        the gap.
    """

    def __init__(
        self,
        probabilities: Any,
        groups: Sequence[Group] | None = None,
        *,
        estimator: Estimator = "regression",
    ) -> None:
        if estimator not in ("regression", "weighted"):
            raise unusable("estimator", estimator, "Use 'regression' or 'weighted'.")
        self.estimator = estimator
        table = probabilities if is_dask(probabilities) else as_frame(probabilities, "A")
        width = len(table.columns) if hasattr(table, "columns") else table.shape[-1]
        names = getattr(table, "columns", range(width)) if groups is None else groups
        if not isinstance(names, Iterable):
            raise InputError(f"groups={groups!r} is not a list. Pass one name for each column.")
        self.probabilities = probabilities
        self.groups: tuple[Group, ...] = tuple(python_scalar(name) for name in names)
        if width < 2 or len(self.groups) != width or len(set(self.groups)) != width:
            raise InputError(
                f"GroupProbabilities has {width} column(s), named {listing(self.groups)}. "
                "Give one column and one distinct name for each of at least two groups."
            )
        check_count(width)

    # With these two, scikit-learn's splitters can take a fold's rows.
    @property
    def shape(self) -> tuple[int, int]:
        return np.shape(self.probabilities)[0], len(self.groups)

    def __getitem__(self, rows: Any) -> "GroupProbabilities":
        rows = rows[0] if isinstance(rows, tuple) else rows
        some = take(as_features(self.probabilities, "A"), rows)
        return GroupProbabilities(some, self.groups, estimator=self.estimator)


class Member(NamedTuple):
    """A group of one of several attributes, such as ``("sex", "Female")``."""

    attribute: str
    group: Group


class Attribute(NamedTuple):
    """One way to group people. A plain ``A`` is a single attribute, whose name is None.

    ``estimator`` is None for known groups. ``probabilities`` names the groups of estimated ones.
    """

    name: str | None = None
    reference: Group | None = None
    estimator: Estimator | None = None
    probabilities: tuple[Group, ...] = ()

    def holds(self, group: Group) -> bool:
        return not isinstance(group, Member) or group.attribute == self.name


class Attributes:
    """Several attributes, such as sex, race and age, to pass as ``A``.

    Each is compared on its own: every group against the attribute's reference, or the lowest
    against the highest if it has none. A row with a blank counts in no group of that attribute,
    and is shown as "unknown". Spellings that differ only in case or spaces are one group, so on
    Dask each column of text is read once here. No attribute's column is ever a feature.

    Parameters
    ----------
    attributes : dict or data frame
        Each attribute's name, and its column or its :class:`GroupProbabilities`.
    reference : dict, optional
        The reference group of any of the attributes, such as ``{"sex": "Male"}``.
    """

    def __init__(self, attributes: Any, *, reference: Mapping[str, Group] | None = None) -> None:
        is_dict = isinstance(attributes, Mapping)
        names = list(attributes if is_dict else _column_names(attributes))
        if not names or len(set(names)) < len(names) or not all(isinstance(n, str) for n in names):
            raise InputError(
                "Attributes needs one distinct name, as text, for each attribute. Pass a data "
                "frame, or a dict such as {'sex': sex, 'race': race}."
            )
        reference = {} if reference is None else reference
        if not isinstance(reference, Mapping) or set(reference) - set(names):
            remedy = f"Pass a dict with a group for any of {listing(names)}."
            raise unusable("reference", reference, remedy)
        given = {name: split_groups(attributes[name])[0] for name in names}
        # The columns of X with these names are never features.
        self.sources = (*names, *(n for values in given.values() for n in _column_names(values)))
        frames, layout, columns = _frames(given), [], dict[str, Any]()
        for name, frame in frames.items():
            (attribute,) = split_groups(attributes[name])[1]
            groups = attribute.probabilities
            if len(set(frame.columns)) != (len(groups) or 1):
                text = "The attribute {name!r} is not one column, or GroupProbabilities."
                raise InputError(text, name=name)
            for label in frame.columns:
                column = frame[label]
                if not attribute.probabilities:
                    column, groups = _one_spelling(column, name)
                columns[f"{name}: {label}"] = column
            if (group := python_scalar(reference.get(name))) is not None:
                (spelt,) = known_levels([str(group)], groups)
                group = group if spelt is None else spelt
            layout.append(attribute._replace(name=name, reference=group))
        # Dask assigns the columns of one frame without a shuffle.
        self.layout, self.table = tuple(layout), frames[names[0]].assign(**columns)[list(columns)]
        if not is_dask(self.table):
            # The table has an index only if the user gave one, since indexes must then agree.
            indexes = [v.index for v in given.values() if isinstance(v, pd.Series | pd.DataFrame)]
            self.table = self.table.set_axis(indexes[0]) if indexes else self.table.to_numpy(object)

    # With these two, scikit-learn's splitters can take a fold's rows.
    @property
    def shape(self) -> tuple[int, int]:
        return self.table.shape[0], len(self.layout)

    def __getitem__(self, rows: Any) -> "Attributes":
        some = copy(self)
        some.table = take(self.table, rows[0] if isinstance(rows, tuple) else rows)
        return some


def _frames(columns: dict[str, Any]) -> dict[str, Any]:
    """Each attribute's values as a data frame, with rows that line up."""
    if any(map(is_dask, columns.values())):
        if not all(hasattr(values, "divisions") for values in columns.values()):
            raise InputError("On Dask, take all the attributes from the columns of one data frame.")
        return {n: v if v.ndim == 2 else v.to_frame() for n, v in columns.items()}
    frames = {name: as_frame(v, name) for name, v in columns.items()}
    containers.check_aligned(columns, frames)
    return {name: frame.reset_index(drop=True) for name, frame in frames.items()}


def _one_spelling(column: Any, name: str) -> tuple[Any, tuple[Group, ...]]:
    """A column with each group in its commonest spelling, and the groups that are text.

    Words for a blank become "unknown". The bands that ``pandas.cut`` makes become text, so that
    they can be named and saved.
    """
    if column.dtype.kind in "biuf":
        return column, ()
    with containers.hashing(name):
        counts = column.value_counts().compute() if is_dask(column) else column.value_counts()
    texts = {v: n for v, n in counts.items() if n and isinstance(v, str | pd.Interval)}
    usual = merged_levels(list(map(str, texts)), texts.values())
    usual = [UNKNOWN if fold(text) in _BLANK_WORDS else text for text in usual]
    changes = {old: new for old, new in zip(texts, usual, strict=True) if old != new}
    return column.astype(object).replace(changes) if changes else column, tuple(usual)


def attribute_columns(X: Any, A: Any) -> list[int]:
    """The positions of the columns of ``X`` that are attributes, or probabilities of groups.

    They are known by their names. In memory, probabilities are also known by their values.
    """
    values, layout = split_groups(A)
    if layout == (Attribute(),):
        return []
    sources = set(map(fold, A.sources if isinstance(A, Attributes) else _column_names(values)))
    table = X if is_dask(X) else as_features(X)
    names = (fold(str(name)).partition("=") for name in getattr(table, "columns", ()))
    held = {k for k, parts in enumerate(names) if {parts[0], "".join(parts)} & sources}
    dense = isinstance(table, pd.DataFrame | np.ndarray) and not is_dask(values)
    if dense and any(a.estimator for a in layout) and len(table) == A.shape[0]:
        rows = slice(None, None, len(table) // _COMPARED_ROWS + 1)
        features, shares = (_numbers(take(t, rows)) for t in (table, as_frame(values, "A")))
        for share in shares.T:
            known = ~np.isnan(share)
            # Two values could agree by luck, and the search for copies looks at those.
            if len(set(share[known])) > 2:
                same = np.isclose(features[known], share[known, None], rtol=0, atol=1e-6)
                held.update(np.flatnonzero(same.all(axis=0)).tolist())
    return sorted(held)


def _numbers(table: Any) -> Floats:
    """A table's columns of floats, with NaN in place of the other columns."""
    frame = pd.DataFrame(table).infer_objects()
    floats, numbers = [dtype.kind == "f" for dtype in frame.dtypes], np.full(frame.shape, np.nan)
    numbers[:, floats] = frame.iloc[:, floats].to_numpy(np.float64, na_value=np.nan)
    return numbers


@dataclass(frozen=True)
class Membership:
    """Each row's share in each group: CSR, rows by ``groups``.

    A row's shares sum to 1, so with several attributes each of them has an equal part of it.
    """

    groups: tuple[Group, ...]
    shares: Sparse

    def present(self) -> set[Group]:
        """Return the groups in which some row has a share."""
        return {self.groups[k] for k in np.flatnonzero(self.shares.sum(axis=0))}

    def among(self, known: tuple[Group, ...]) -> Sparse:
        """The shares, with one column for each known group."""
        if unseen := self.present() - set(known):
            text = "{A} holds {unseen}, which training did not. Recode it as one of {known}."
            raise InputError(text, unseen=list(in_order(unseen)), known=list(known))
        position = {group: k for k, group in enumerate(known)}
        columns = np.array([position.get(group, 0) for group in self.groups], dtype=np.int32)
        parts = self.shares.data, columns[self.shares.indices], self.shares.indptr.astype(np.int32)
        return sp.csr_array(parts, shape=(self.shares.shape[0], len(known)))


def split_groups(A: Any) -> tuple[Any, tuple[Attribute, ...]]:
    """The values of ``A``, and the attributes that its columns hold in turn."""
    if isinstance(A, Attributes):
        return A.table, A.layout
    if isinstance(A, GroupProbabilities):
        return A.probabilities, (Attribute(None, None, A.estimator, A.groups),)
    return A, (Attribute(),)


def read_membership(
    frame: pd.DataFrame, layout: tuple[Attribute, ...], start: int = 0
) -> Membership:
    """Validate the values of ``A``, and return each row's share in each group."""
    groups, shares, first = list[Group](), [], 0
    for attribute in layout:
        read = _estimated_groups if attribute.probabilities else _known_groups
        if attribute.name is None:
            return read(frame, attribute, start)
        columns = frame.iloc[:, first : first + (len(attribute.probabilities) or 1)]
        first += columns.shape[1]
        try:
            part = read(columns, attribute, start)
        except InputError as error:
            raise InputError("In {name!r}: {why}", name=attribute.name, why=error.message) from None
        groups += [Member(attribute.name, group) for group in part.groups]
        shares.append(part.shares)
    return Membership(tuple(groups), sp.hstack(shares, format="csr") / len(layout))


def _estimated_groups(frame: pd.DataFrame, attribute: Attribute, start: int) -> Membership:
    """Read one attribute's probabilities. Under ``Attributes`` a blank row is unknown."""
    check = partial(refuse, start=start, A=Option("A"))
    values = containers.as_floats(frame, "A", start)
    blank = np.asarray(np.isnan(values).all(axis=1))
    if attribute.name is None:
        check(blank, "{A} is missing", _NO_GROUP)
    values = np.column_stack([np.where(blank[:, None], 0, values), blank])
    values = containers.as_numbers(values, "A", start)
    check(values < 0, "{A} has a negative probability", "Use values in [0, 1].")
    totals, names = values.sum(axis=1), attribute.probabilities
    two_places = (np.abs(values - values.round(2)) < 1e-6).all(axis=1)
    rounding = min(_SUM_TOLERANCE * len(names), _ROUNDED_SUM_TOLERANCE) + 1e-6
    off = np.abs(totals - 1) > np.where(two_places, rounding, _SUM_TOLERANCE)
    remedy = "Include every group, and divide each row by its sum."
    check(off, "The probabilities in {A} do not sum to 1", remedy)
    return Membership((*names, UNKNOWN), sp.csr_array(values / totals[:, None]))


def _known_groups(frame: pd.DataFrame, attribute: Attribute, start: int) -> Membership:
    """Read one attribute's values. Several columns give their intersections, named by tuples."""
    if not frame.shape[1]:
        raise InputError("A has no columns. Pass the column that holds each person's group.")
    check, n = partial(refuse, remedy=_NO_GROUP, start=start, A=Option("A")), len(frame)
    codes, groups = np.zeros(n, dtype=np.intp), [tuple[Any, ...]()]
    for _, column in frame.items():
        positions, levels = containers.factorize(column, "A")
        if attribute.name is None:
            check(positions < 0, "{A} is missing")
        else:
            levels = [UNKNOWN if level == "" else level for level in levels]
        levels.append(UNKNOWN)  # which a blank's −1 reaches
        check(np.array([v in (np.inf, -np.inf) for v in levels])[positions], "{A} is infinite")
        codes, pairs = pd.factorize(codes * len(levels) + positions % len(levels))
        groups = [(*groups[pair // len(levels)], levels[pair % len(levels)]) for pair in pairs]
        check_count(len(set(groups) - {(UNKNOWN,)}))
    shares = sp.csr_array((np.ones(n), codes, np.arange(n + 1)), shape=(n, len(groups)))
    return Membership(tuple(g if len(g) > 1 else g[0] for g in groups), shares)


def ordered_groups(layout: tuple[Attribute, ...], present: set[Group]) -> tuple[Group, ...]:
    """The groups of each attribute in turn, with its unknown last. Each needs two to compare."""
    groups: list[Group] = []
    for attribute in layout:
        values = {g.group if isinstance(g, Member) else g for g in filter(attribute.holds, present)}
        unknown = {UNKNOWN} & values if attribute.name else set()
        known = in_order(values - unknown)
        check_count(len(known))
        if len(known) < 2:
            raise InputError(
                "{A}{where} holds one group only, {group!r}. A gap needs at least two: "
                "check the column, and any filter or weights applied to the rows.",
                where=f"'s {attribute.name!r}" if attribute.name else "",
                group=(*known, UNKNOWN)[0],
            )
        if attribute.reference is not None and attribute.reference not in known:
            text = "The reference {group!r} is not a group of {name!r}. Use one of {known}."
            raise InputError(text, group=attribute.reference, name=attribute.name, known=[*known])
        name = attribute.name
        groups += [Member(name, value) for value in (*known, *unknown)] if name else known
    return tuple(groups)


def check_count(count: int) -> None:
    """Refuse more groups than ``MAX_GROUPS``."""
    if count > MAX_GROUPS:
        text = "{A} has at least {count:,} groups, and the limit is {most}. Merge or bin them{how}."
        how = Hint(", for example with pandas.qcut")
        raise InputError(text, count=count, most=MAX_GROUPS, how=how)


def in_order(groups: Iterable[Group]) -> tuple[Group, ...]:
    """An order that does not depend on the order of the rows."""
    listed: list[Any] = list(groups)
    try:
        return tuple(sorted(listed))
    except TypeError:
        return tuple(sorted(listed, key=repr))


@dataclass(frozen=True)
class Titles:
    """The names of the columns of ``A`` and ``y``. Arrays and group probabilities have none."""

    groups: tuple[str, ...] = ()
    outcome: str | None = None

    @classmethod
    def of(cls, A: Any, y: Any) -> Self:
        groups = tuple(str(a.name) for a in A.layout) if isinstance(A, Attributes) else None
        return cls(groups or _column_names(A), next(iter(_column_names(y)), None))

    def pairs(self, group: Group) -> list[tuple[str, Any]]:
        """Return each column of ``A`` with this group's value in it, or nothing without names."""
        if isinstance(group, Member):
            return [group]
        values = group if isinstance(group, tuple) and len(self.groups) > 1 else (group,)
        if len(values) != len(self.groups):
            return []
        return list(zip(self.groups, values, strict=True))

    def label(self, value: object) -> str:
        """Write an outcome with its column, as "repaid = 1"."""
        return f"{self.outcome or 'outcome'} = {value}"


def group_name(group: Group, titles: Titles | None = None, *, brief: bool = False) -> str:
    """Name a group, for a table or a sentence.

    Parameters
    ----------
    titles : Titles, optional
        Without them the name is the bare value, as a table wants it: "Female & White", or "0".
        With them it can stand in a sentence: "sex = Female", or "group 0" if ``A`` has no name.
    brief : bool
        Use the titles only for codes such as 0 or "1", since words speak for themselves.
    """
    if isinstance(group, Member):
        return f"{group.attribute} = {group.group}"
    values = group if isinstance(group, tuple) else (group,)
    bare = " & ".join(map(str, values))
    worded = all(isinstance(value, str) and any(map(str.isalpha, value)) for value in values)
    if titles is None or (brief and worded):
        return bare
    if pairs := titles.pairs(group):
        return " & ".join(f"{column} = {value}" for column, value in pairs)
    return bare if isinstance(group, str | tuple) else f"group {group}"


def assumed_outcome(label: str, positive: object, other: object) -> Note:
    """Note that the good outcome was assumed. If its name suggests a harm, refuse to assume it."""
    fields = {"label": label, "positive": positive, "other": Option("pos_label", other)}
    if re.search(_HARM, re.sub(_NO_HARM, "", words(label))):
        text = (
            "The label {label!r} sounds like a harm, so its good value is not assumed. Give "
            "{other} if {positive} is the bad outcome, or {same} if it is the good one."
        )
        raise InputError(text, same=Option("pos_label", positive), **fields)
    text = (
        "It was assumed that {label} = {positive} is the good outcome, which decides whose "
        "gap is measured. If it is the bad one, give {other}."
    )
    return Note("positive_assumed", text, **fields)


def _column_names(values: Any) -> tuple[str, ...]:
    """Return the names of a table's columns or of a series, if all of them are text."""
    # A table also answers to the name of any of its columns, so its type is asked.
    if hasattr(type(values), "column_names"):
        names = values.column_names
    elif hasattr(type(values), "columns"):
        names = values.columns
    else:
        names = [getattr(values, "name", None)] if hasattr(values, "to_frame") else []
    return tuple(names) if all(isinstance(name, str) and name for name in names) else ()
