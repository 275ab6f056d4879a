"""Judge a fitted model on other rows: validation rows, folds, or a random split.

A job builds a :class:`HeldOut`, scores its rows, and asks it for a ``BeforeAfter``.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from fairfront.data.cohorts import is_known
from fairfront.data.column_checks import heard_by
from fairfront.data.column_roles import names_of
from fairfront.data.containers import as_features, as_frame, check_aligned, is_dask
from fairfront.data.encoding import Encoder
from fairfront.data.sample import Block
from fairfront.errors import FairfrontError, InputError, Message, Note, Option
from fairfront.evaluation.before_after import BeforeAfter, Incumbent
from fairfront.evaluation.grouping import MIN_GROUP_SIZE, among_large, on_other_rows
from fairfront.evaluation.scores import gather, people_inputs, read_people, read_scores
from fairfront.frontier.points import Setting
from fairfront.linalg.matrix import Floats, Matrix
from fairfront.metrics.calibration import Calibration
from fairfront.metrics.decisions import DecisionRule
from fairfront.metrics.gaps import Gaps
from fairfront.metrics.losses import Loss
from fairfront.models.fitted import Model, in_slabs

K = TypeVar("K")
_VALIDATION = Option("validation")


@dataclass(frozen=True)
class HeldOut:
    """Rows on which scores are judged, with the gaps among them.

    Attributes
    ----------
    people : Block
        The rows of positive weight. Its ``index`` gives their places in a vector of scores.
    gaps : Gaps
        Of these rows' own counts, but signed as the gaps of the training rows are.
    notes : list of Note
        What there is to say of these rows. Encoding and scoring them may add to it.
    X, A, y, scores
        Validation rows as the user gave them; otherwise None. Only an audit's have ``scores``.
    """

    people: Block
    gaps: Gaps
    notes: list[Note] = field(default_factory=list)
    X: Any = None
    A: Any = None
    y: Any = None
    scores: Any = None

    @classmethod
    def renumbered(cls, people: Block, gaps: Gaps) -> Self:
        """For scores that have one entry for each of these people, and none for other rows."""
        return cls(replace(people, index=np.arange(len(people.index))), gaps)

    def encode(self, encoder: Encoder) -> Matrix:
        """The validation rows' features, in the encoding of the training rows.

        Nobody is decided here, so a value that training never had is filled in and noted.
        """
        with on_validation(self.notes):
            return encoder.transform(self.X, self.A)

    def probabilities(self, scores: Any, calibration: Calibration | None) -> Floats:
        """Given scores of the validation rows, through the training rows' calibration, if any."""
        inputs = people_inputs(self.A, self.y, None)
        points = calibration is not None or self.gaps.counts.continuous
        values = read_scores(scores, "scores", inputs, points=points)
        return values if calibration is None else calibration(values)

    def incumbent(
        self, scores: Floats, loss: Loss, rule: DecisionRule, min_group_size: float = MIN_GROUP_SIZE
    ) -> Incumbent:
        """Evaluate scores. The result's ``against(new_scores)`` gives a ``BeforeAfter``."""
        return Incumbent(self.people, scores, self.gaps, loss, rule, min_group_size)

    def compare(
        self,
        scores: Callable[[K], Floats],
        baseline: K,
        chosen: dict[float, K],
        setting: Setting,
        rule: DecisionRule,
    ) -> dict[float, BeforeAfter]:
        """For each γ, its choice beside the baseline. Equal choices share one result.

        ``scores`` gives the scores of a choice. ``setting`` gives the loss and the gap's sign.
        """
        signed = replace(self, gaps=replace(self.gaps, sign=setting.gaps.sign))
        incumbent = signed.incumbent(scores(baseline), setting.loss, rule)
        changes = {choice: incumbent.against(scores(choice)) for choice in set(chosen.values())}
        return {gamma: changes[choice] for gamma, choice in chosen.items()}

    def compare_models(
        self,
        X: Matrix,
        baseline: Model,
        chosen: dict[float, Model],
        setting: Setting,
        rule: DecisionRule,
    ) -> dict[float, BeforeAfter]:
        """Score the encoded rows ``X`` by each model, and :meth:`compare` them."""
        if self.X is not None:
            baseline.inputs.features.check(self.X)
        scores = score_models([baseline, *chosen.values()], X)
        return self.compare(scores.__getitem__, baseline, chosen, setting, rule)


def score_models(models: Iterable[Model], X: Matrix) -> dict[Model, Floats]:
    """Each model's scores of encoded rows. A feature map that models share is applied once."""
    distinct = list(dict.fromkeys(models))
    maps = {id(model.inputs.features): model.inputs.features for model in distinct}

    def score(rows: Matrix) -> Floats:
        mapped = {key: features.transform(rows) for key, features in maps.items()}
        return np.column_stack([m.score_mapped(mapped[id(m.inputs.features)]) for m in distinct])

    return dict(zip(distinct, in_slabs(score, X).T, strict=True))


def read_validation(
    given: object, training: tuple[Any, Any, Any] | None, like: Gaps, *, scored: bool = False
) -> HeldOut:
    """Check the user's ``(X, A, y)``, perhaps with weights last, and scores first if ``scored``.

    ``like`` holds the gaps of the training rows, whose groups and labels these rows must share.
    ``training`` holds those rows' ``X``, ``y`` and ``sample_weight``, if they are at hand.
    """
    if not isinstance(given, tuple | list) or len(given) - scored not in (3, 4):
        parts = "scores, X, A, y" if scored else "X, A, y"
        text = "{validation} is not ({parts}). Pass those, and any weights last."
        raise InputError(text, parts=parts)
    X, A, y, weight = (*given[scored:], None)[:4]
    notes: list[Note] = []
    with on_validation(notes):
        people = people_inputs(A, y, weight)
        table = as_features(X)
        check_aligned({"X": X} | people, {"X": table} | people)
        sample = read_people(A, y, weight, like.counts.pos_label, like.counts.continuous)
        counts, known = sample.counts, like.counts
        # A tiny group may be in either set of rows alone. A large one is likely a misspelling.
        large = compress(counts.groups, counts.group_rows.round(6) >= MIN_GROUP_SIZE)
        new = set(filter(is_known, large)) - set(known.groups)
        differ = bool(new or set(among_large(like).groups) - set(counts.groups))
        if differ or (counts.labels != known.labels and not known.continuous):
            what = "groups" if differ else "labels"
            raise InputError(
                "The {what} are {own}, but those of the training rows are {known}. "
                "Code both alike, and include rows of each.",
                what=what,
                own=list(getattr(counts, what)),
                known=list(getattr(known, what)),
            )
        gaps = on_other_rows(like, counts)
    if training and weight is None and training[2] is not None:
        text = "The training rows have weights, and {validation} has none, so its rows count alike."
        notes.append(Note.warning("unweighted_validation", text, validation=_VALIDATION))
    notes += _overlap(training[:2], (table, y)) if training else []
    return HeldOut(gather(sample), gaps, notes, X, A, y, given[0] if scored else None)


@contextmanager
def errors_headed(where: str) -> Iterator[None]:
    """Within the block, an error begins by saying which rows it is about."""
    try:
        yield
    except FairfrontError as error:
        raise type(error)("{where}: {why}", where=where, why=error.message) from error


@contextmanager
def on_validation(notes: list[Note]) -> Iterator[None]:
    """For work on validation rows: errors say so, and warnings are added to ``notes``."""
    raised: list[Note] = []
    with errors_headed(Message("In {rows}", rows=_VALIDATION)), heard_by(raised.append):
        yield
    notes += [note.about("Validation rows") for note in dict.fromkeys(raised)]


def _overlap(training: tuple[Any, Any], validation: tuple[Any, Any]) -> list[Note]:
    """Warn if validation rows are also training rows. Each argument is ``(X, y)``.

    Different people can have equal rows, so a warning needs more matches than chance gives.
    """
    if any(map(is_dask, training)):
        text = "The training rows are not in memory, so {validation} was not searched for them."
        return [Note("overlap_unchecked", text, validation=_VALIDATION)]
    tables = as_features(training[0]), validation[0]
    shared = sorted(set(names_of(tables[0])) & set(names_of(tables[1])))
    old, new = _row_hashes(tables[0], training[1], shared), _row_hashes(*validation, shared)
    # A new row matches a training row about as often as those match each other (Good and Turing).
    rate, count = old.duplicated(keep=False).mean(), int(new.isin(old).sum())
    expected = len(new) * rate
    spread = math.sqrt(expected * (1 - rate) * (1 + 2 * len(new) / len(old)))
    if count <= expected + 4 * spread:
        return []
    text = (
        "{rows:,} of the {total:,} rows of {validation} equal a training row in every feature and "
        "the outcome, where chance explains about {expected:,.0f}. Rows that the fit has seen "
        "flatter it, so keep each person in one of the two."
    )
    return [Note.warning("validation_overlap", text, rows=count, total=len(new), expected=expected)]


def _row_hashes(table: Any, y: Any, names: list[str]) -> pd.Series:
    """A hash of each row's features and outcome, whatever the columns' order and types."""
    if isinstance(table, pd.DataFrame):
        table = table.set_axis(names_of(table), axis=1)[names]
    elif hasattr(table, "tocsr"):
        table = table @ np.random.default_rng(0).normal(size=table.shape[1])
    columns = [column for _, column in as_frame(table, "X").items()]
    columns.append(as_frame(y, "y").iloc[:, 0])
    plain = {
        k: c.to_numpy(float, na_value=np.nan)
        if c.dtype.kind in "biuf"
        else c.astype(str).to_numpy()
        for k, c in enumerate(columns)
    }
    return pd.util.hash_pandas_object(pd.DataFrame(plain), index=False)
