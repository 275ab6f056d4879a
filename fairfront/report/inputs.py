"""What the caller passed, checked against what the result knows."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse as sp

from fairfront.data.containers import as_features, as_frame, is_dask
from fairfront.data.groups import Titles, split_groups
from fairfront.data.sample import GroupCounts
from fairfront.errors import InputError
from fairfront.evaluation.scores import read_people
from fairfront.frontier.points import Setting
from fairfront.metrics.decisions import DecisionRule
from fairfront.metrics.losses import UserScaling, read_loss
from fairfront.models.base import ClassRecord, read_hypothesis
from fairfront.text import listing

_OPTIONS = ("hypothesis", "loss", "notion", "gain", "scaling", "tol", "solver")


@dataclass(frozen=True)
class Request:
    data: tuple[Any, Any, Any] | None
    validation: tuple[Any, ...] | None
    options: Any  # a dict, once checked
    weight: Any
    pos_label: Any
    rule: DecisionRule
    seed: int
    progress: bool | None

    def checked(self, parts: str) -> Self:
        """``parts`` names what ``data`` should hold."""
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
        return replace(self, options=given)

    def positive(self, counts: GroupCounts) -> Any:
        return counts.labels[1] if self.pos_label is None else self.pos_label

    def titles(self, counts: GroupCounts) -> Titles:
        """The result's own names for the group and the outcome, or else the data's."""
        own = counts.titles
        given = Titles.of(*self.data[1:]) if self.data else Titles()
        return Titles(own.groups or given.groups, own.outcome or given.outcome)

    def check_people(self, counts: GroupCounts) -> None:
        if self.data is not None:
            people = read_people(*self.data[1:], self.weight, self.positive(counts))
            check_counts(people.counts, counts)

    def check_settled(self, what: str, known: dict[str, Any]) -> None:
        """For a result whose question the report does not ask again."""
        if extra := sorted(self.options.keys() - known):
            raise InputError(f"{what} has no option {extra[0]!r}. Leave it out of options.")
        check_options(self.options, known)


def mismatch(what: str, rows: str = "data") -> InputError:
    return InputError(
        f"{rows} is not what this result came from: {what}. "
        f"Pass the same X, A, y, sample_weight and pos_label, or leave {rows} out."
    )


def check_counts(found: GroupCounts, known: GroupCounts, rows: str = "data") -> None:
    if found.n_rows != known.n_rows:
        raise mismatch(f"it has {found.n_rows:,} rows, not {known.n_rows:,}", rows)
    if found.groups != known.groups:
        raise mismatch(f"its groups are {listing(found.groups)}, not {listing(known.groups)}")
    if found.labels != known.labels:
        raise mismatch(f"its negative and positive labels are {found.labels}, not {known.labels}")
    if not np.allclose(found.share, known.share, rtol=1e-8, atol=0):
        raise mismatch("its groups and labels have other counts or weights", rows)


def check_options(given: dict[str, Any], known: dict[str, Any]) -> None:
    """Refuse any option that contradicts the result. Those not in ``known`` cannot be checked."""
    for name in (name for name in given if name in known):
        value = given[name]
        if name == "hypothesis":
            value = read_hypothesis(value).record()
        elif name == "loss":
            value = read_loss(value)
        if value != known[name]:
            theirs, own = (
                str(v) if isinstance(v, ClassRecord) else v for v in (value, known[name])
            )
            raise InputError(
                f"options has {name}={theirs!r}, but this result has {own!r}. "
                "Pass the options that gave the result, or leave that one out."
            )


def known_options(setting: Setting) -> dict[str, Any]:
    own = {name: getattr(setting, name) for name in ("hypothesis", "loss", "gain", "tol")}
    return own | {"notion": setting.gaps.notion}


def solver_options(setting: Setting, given: dict[str, Any]) -> dict[str, Any]:
    """Every option that is needed to ask the result's question again."""
    if setting.hypothesis.constrained and "hypothesis" not in given:
        raise InputError(
            f"The result's class is {setting.hypothesis}, and a result does not keep those limits. "
            "Pass the class again, as options={'hypothesis': ...}."
        )
    return known_options(setting) | {
        "hypothesis": given.get("hypothesis") or setting.hypothesis.rebuilt(),
        "scaling": _scaling(setting, given.get("scaling")),
        "solver": given.get("solver"),
    }


def _scaling(setting: Setting, given: Any) -> Any:
    own = setting.scaling
    if not isinstance(own, UserScaling):
        if given is not None:
            raise InputError("options has a scaling, but this result used none. Leave it out.")
        return None
    if given is None and own.function is None:
        raise InputError(
            "This result was made with a scaling function, which was not stored with it. "
            "Pass it again, as options={'scaling': f}."
        )
    if given is not None and own.function is not None:
        other, costs = UserScaling.checked(given, own.scale), np.logspace(-6, 0, 7)
        if not all(np.allclose(own(g, costs), other(g, costs)) for g in (0.01, 1.0)):
            raise InputError("options has another scaling than this result's. Leave it out.")
    return own.function if given is None else given


def fingerprints(request: Request, *, scored: bool = False) -> dict[str, str | None]:
    """``scored`` says that the validation rows begin with an audit's scores."""
    other = request.validation
    return {
        "data": _fingerprint(*request.data, request.weight) if request.data else None,
        "validation": _fingerprint(*other[scored:]) if other else None,
    }


def _fingerprint(X: Any, A: Any, y: Any, weight: Any = None) -> str:
    """SHA-256 of the values and column names, in order. A table's index does not count."""
    digest, features = hashlib.sha256(), as_features(X)
    tables = [as_frame(split_groups(A)[0], "A"), as_frame(y, "y")]
    if weight is not None:
        tables.append(as_frame(weight, "sample_weight"))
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
