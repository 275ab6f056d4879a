"""The rows and options that come with a request for a report, checked against the result."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse as sp

from fairfront.data.cohorts import GroupCounts
from fairfront.data.containers import as_features, as_frame, is_dask
from fairfront.data.groups import Titles, split_groups
from fairfront.errors import InputError
from fairfront.evaluation.held_out import HeldOut, read_validation
from fairfront.evaluation.scores import people_inputs, read_people, read_scores
from fairfront.frontier.points import Setting
from fairfront.metrics.decisions import DecisionRule
from fairfront.metrics.gaps import Gaps
from fairfront.metrics.losses import UserScaling, read_loss
from fairfront.models.base import ClassRecord, read_hypothesis
from fairfront.text import listing

_CONTROLS = ("solver", "solver_options", "time_limit")  # a result does not remember these
_OPTIONS = ("hypothesis", "loss", "outcome", "notion", "gain", "scaling", "tol", *_CONTROLS)


class AlreadyTested(tuple[Any, ...]):
    """The validation rows that a result holds its own figures for. A page only hashes them."""


@dataclass(frozen=True)
class Request:
    """The arguments of ``write_report`` that say what to check and to test on."""

    data: tuple[Any, Any, Any] | None
    validation: tuple[Any, ...] | None
    options: Any  # a dict, once checked
    weight: Any
    pos_label: Any
    rule: DecisionRule
    seed: int
    progress: bool | None

    def checked(self, *, of_scores: bool) -> Self:
        """Check the arguments' shapes. If ``of_scores``, models' scores stand in for ``X``."""
        parts = "scores, A, y" if of_scores else "X, A, y"
        if self.data is not None:
            if not isinstance(self.data, tuple | list) or len(self.data) != 3:
                raise InputError(f"data is not three things. Pass data=({parts}).")
            if any(is_dask(split_groups(part)[0]) for part in (*self.data, self.weight)):
                raise InputError(
                    "A report needs data in memory, and got a Dask collection. "
                    "Compute it first, or leave data out for a shorter report."
                )
        options = self.options
        if not isinstance(options, Mapping | None):
            raise InputError("options is not a dict. Pass one such as {'hypothesis': 'logistic'}.")
        if unknown := [name for name in options or {} if name not in _OPTIONS]:
            raise InputError(f"options has {listing(unknown)}. Use only {', '.join(_OPTIONS)}.")
        given = {name: value for name, value in (options or {}).items() if value is not None}
        data, validation = self.data, self.validation
        if of_scores:
            data, validation = _with_score_table(data), _with_score_table(validation)
        return replace(self, data=data, validation=validation, options=given)

    def positive(self, counts: GroupCounts) -> Any:
        return counts.pos_label if self.pos_label is None else self.pos_label

    def titles(self, counts: GroupCounts) -> Titles:
        """The result's own names for the group and the outcome, or else the data's."""
        stored, given = counts.titles, Titles.of(*self.data[1:]) if self.data else Titles()
        return Titles(stored.groups or given.groups, stored.outcome or given.outcome)

    def validation_rows(self, like: Gaps, *, scored: bool = False) -> HeldOut | None:
        """Read any validation rows that are yet to be tested, as :func:`read_validation` does."""
        if isinstance(self.validation, AlreadyTested | None):
            return None
        training = self.data and (self.data[0], self.data[2], self.weight)
        return read_validation(self.validation, training, like, scored=scored)

    def check_people(self, counts: GroupCounts) -> None:
        """Refuse data whose groups, labels or weights are not those of the result."""
        if self.data is not None:
            people = read_people(
                *self.data[1:], self.weight, self.positive(counts), counts.continuous
            )
            check_counts(people.counts, counts)

    def check_options(self, known: dict[str, Any], kind: str = "") -> None:
        """Refuse any option that contradicts the ``known`` ones of the result.

        A result that is not solved again takes no other options. It names its ``kind``.
        """
        if kind and (extra := sorted(self.options.keys() - known)):
            raise InputError(f"{kind} has no option {extra[0]!r}. Leave it out of options.")
        for name, value in self.options.items():
            if name == "hypothesis":
                value = read_hypothesis(value).record()
            elif name == "loss":
                value = read_loss(value)
            if name in known and value != known[name]:
                new, old = (
                    str(v) if isinstance(v, ClassRecord) else v for v in (value, known[name])
                )
                raise InputError(
                    f"options has {name}={new!r}, but this result has {old!r}. "
                    "Pass the options that gave the result, or leave that one out."
                )

    def solver_options(self, setting: Setting) -> dict[str, Any]:
        """Every option that is needed to ask a solution's question again."""
        if setting.hypothesis.constrained and "hypothesis" not in self.options:
            raise InputError(
                f"The result's class is {setting.hypothesis}, and a result does not keep those "
                "limits. Pass the class again, as options={'hypothesis': ...}."
            )
        return known_options(setting) | {
            "hypothesis": self.options.get("hypothesis") or setting.hypothesis.rebuilt(),
            "scaling": _scaling(setting, self.options.get("scaling")),
            **{name: self.options.get(name) for name in _CONTROLS},
        }

    def fingerprints(self, *, scored: bool) -> dict[str, str | None]:
        """Hashes of the rows. ``scored`` says that validation rows begin with an audit's scores."""
        return {
            "data": _fingerprint(*self.data, self.weight) if self.data else None,
            "validation": _fingerprint(*self.validation[scored:]) if self.validation else None,
        }


def _with_score_table(rows: Any) -> Any:
    """The same rows, with a dict of models' scores as a table."""
    if not isinstance(rows, tuple | list) or len(rows) < 3:
        return rows
    scores, A, y, *weight = rows
    if not isinstance(scores, Mapping):
        return (as_frame(scores, "scores"), *rows[1:]) if np.ndim(scores) == 1 else rows
    people = people_inputs(A, y, None)
    columns = {name: read_scores(v, "scores", people, points=True) for name, v in scores.items()}
    table = pd.DataFrame(columns, next((v.index for v in (y, A) if hasattr(v, "iloc")), None))
    return table, A, y, *weight


def mismatch(what: str, rows: str = "data") -> InputError:
    """The error for rows that are not those of the result."""
    return InputError(
        f"{rows} is not what this result came from: {what}. "
        f"Pass the same X, A, y, sample_weight and pos_label, or leave {rows} out."
    )


def check_counts(given: GroupCounts, known: GroupCounts, rows: str = "data") -> None:
    if given.n_rows != known.n_rows:
        raise mismatch(f"it has {given.n_rows:,} rows, not {known.n_rows:,}", rows)
    if given.groups != known.groups:
        raise mismatch(f"its groups are {listing(given.groups)}, not {listing(known.groups)}")
    if given.labels != known.labels:
        raise mismatch(
            f"its labels, or the ends of its outcome, are {given.labels}, not {known.labels}"
        )
    if not np.allclose(given.share, known.share, rtol=1e-8, atol=0):
        raise mismatch("its groups and labels have other counts or weights", rows)


def gap_options(gaps: Gaps) -> dict[str, Any]:
    return {"notion": gaps.notion, "outcome": "continuous" if gaps.counts.continuous else "binary"}


def known_options(setting: Setting) -> dict[str, Any]:
    """The options of the solver that a solution remembers."""
    stored = {name: getattr(setting, name) for name in ("hypothesis", "loss", "gain", "tol")}
    return stored | gap_options(setting.gaps)


def _scaling(setting: Setting, given: Any) -> Any:
    """The user's scaling function: the stored one, or the one given, which must agree with it."""
    stored = setting.scaling
    if not isinstance(stored, UserScaling):
        if given is not None:
            raise InputError("options has a scaling, but this result used none. Leave it out.")
        return None
    if given is None and stored.function is None:
        raise InputError(
            "This result was made with a scaling function, which was not stored with it. "
            "Pass it again, as options={'scaling': f}."
        )
    if given is not None and stored.function is not None:
        other, costs = UserScaling.checked(given, stored.scale, stored.unit), np.logspace(-6, 0, 7)
        if not all(np.allclose(stored(g, costs), other(g, costs)) for g in (0.01, 1.0)):
            raise InputError("options has another scaling than this result's. Leave it out.")
    return stored.function if given is None else given


def _fingerprint(X: Any, A: Any, y: Any, weight: Any = None) -> str:
    """SHA-256 of the values and column names, in order. A table's index does not count."""
    digest, features = hashlib.sha256(), as_features(X)
    given = {"A": split_groups(A)[0], "y": y, "sample_weight": weight}
    tables = [as_frame(values, name) for name, values in given.items() if values is not None]
    if sp.issparse(features):
        matrix = sp.csr_array(features, dtype=np.float64, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        for part in (matrix.shape, matrix.indptr, matrix.indices, matrix.data):
            digest.update(np.asarray(part, dtype="<f8").tobytes())
    else:
        tables.insert(0, pd.DataFrame(features))
    for table in tables:
        digest.update(ascii((table.shape, [str(name) for name in table.columns])).encode())
        for _, column in table.items():
            digest.update(_column_bytes(column))
    return digest.hexdigest()


def _column_bytes(column: pd.Series) -> bytes:
    if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_complex_dtype(column):
        values = column.to_numpy(dtype=float, na_value=np.nan)
        # NaN and zero each have more than one bit pattern.
        return np.where(np.isnan(values), np.nan, values + 0.0).astype("<f8").tobytes()
    codes, levels = pd.factorize(column.astype(str).where(column.notna()))
    return ascii(list(levels)).encode() + bytes(codes.astype("<i8").tobytes())
