"""Judge a fitted model on other rows: validation rows, folds, or a random split.

A job builds a :class:`HeldOut`, scores its rows, and asks it for a ``BeforeAfter``.

Each fold has its own model, so pooled scores that hardly vary would rank people by their fold. So
the AUC is of each person's rank within their fold, and for nearly constant scores so are approvals
at a rate. The AUC's interval is widened for the covariance between folds, by up to 41% near chance.
Folds of under 10 rows give it none.

Under log loss a wrong 0 or 1 counts as a chance of 1 in 2n, with a warning, to keep losses
comparable.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from fairfront.data.cohorts import GroupCounts, is_known
from fairfront.data.column_checks import heard_by
from fairfront.data.column_roles import names_of
from fairfront.data.containers import as_features, as_frame, check_aligned, is_dask
from fairfront.data.encoding import Encoder
from fairfront.data.groups import group_name
from fairfront.data.passes import LocalRows
from fairfront.data.sample import Block
from fairfront.errors import FairfrontError, InputError, Message, Note, Option
from fairfront.evaluation.before_after import BeforeAfter, change_warnings, side_notes
from fairfront.evaluation.evaluate import Evaluation, measure
from fairfront.evaluation.grouping import on_other_rows
from fairfront.evaluation.scores import (
    Scored,
    gather,
    people_inputs,
    read_people,
    read_scores,
    scores_of,
    with_scores,
)
from fairfront.frontier.points import Setting
from fairfront.linalg.matrix import Floats, Ints, Matrix
from fairfront.metrics.calibration import Calibration
from fairfront.metrics.decisions import DecisionRule, ScoreDistribution, percentiles
from fairfront.metrics.gaps import MIN_GROUP_SIZE, Gaps, is_flat
from fairfront.metrics.intervals import Estimate, PairedComparison, paired_means, weighted_mean
from fairfront.metrics.losses import Loss, capped_losses, row_losses
from fairfront.models.fitted import Model, in_slabs

K = TypeVar("K")
_VALIDATION = Option("validation")
_CAPPED = (
    "{rows:,} score(s) of exactly 0 or 1 were wrong, which would make the log loss infinite. "
    "In the loss, each counts as having given the outcome a chance of 1 in {odds:,}."
)
_RANKED_ROWS = 10  # in smaller folds, a person's rank says too little
_WEAK_RANKING = 3.0  # standard errors above chance, within which a ranking may be all noise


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
    folds
        Each person's fold, if probabilities are pooled from several models; otherwise None.
    """

    people: Block
    gaps: Gaps
    notes: list[Note] = field(default_factory=list)
    X: Any = None
    A: Any = None
    y: Any = None
    scores: Any = None
    folds: Ints | None = None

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
    ) -> "Incumbent":
        """Evaluate scores. The result's ``against(new_scores)`` gives a ``BeforeAfter``."""
        rule = rule if self.gaps.counts.continuous else rule.or_usual(self.gaps.counts)
        return Incumbent(self, scores, loss, rule, min_group_size)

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


class Incumbent:
    """Scores that are evaluated once, and then set beside any number of challengers.

    Score vectors have one entry for each row of the input. A group of fewer than ``least`` rows
    sets no approval ratio or headline.
    """

    def __init__(
        self, rows: HeldOut, scores: Floats, loss: Loss, rule: DecisionRule, least: float
    ) -> None:
        self._rows, self._loss, self._rule, self._least = rows, loss, rule, least
        self._block, self.evaluation = self._measure(scores)

    def _measure(self, scores: Floats) -> tuple[Block, Evaluation]:
        """The people with these scores, and their figures."""
        gaps, folds = self._rows.gaps, self._rows.folds
        block = with_scores(self._rows.people, scores)
        scores = scores_of(block)
        if folds is not None:
            ranks = _fold_ranks(scores, block.weight, folds)
            if self._rule.threshold in (None, "median") and is_flat(float(scores.std()), gaps):
                order = np.quantile(scores, ranks)
                block = replace(block, X=Matrix.of(np.column_stack([scores, order])))
        scored = Scored(LocalRows([block]), gaps.counts)
        result = measure(scored, gaps, self._loss, self._rule, self._least, capped=True)
        if folds is not None:
            aucs = ScoreDistribution.of(block, ranks, gaps.counts).aucs()
            result = replace(result, aucs=[_widened(auc, aucs[-1], folds) for auc in aucs])
        if wrong := int(np.isinf(row_losses(self._loss, scores, block)).sum()):
            note = Note.warning("capped_loss", _CAPPED, rows=wrong, odds=2 * len(scores))
            result = replace(result, notes=(*result.notes, note))
        return block, result

    def against(self, scores: Floats, paired: PairedComparison | None = None) -> BeforeAfter:
        """Compare with a challenger's scores.

        ``paired`` supplies the intervals of the gap and the cost, if they must allow for a fit.
        """
        old, before, loss = self._block, self.evaluation, self._loss
        new, after = self._measure(scores)
        first, second, large = scores_of(old), scores_of(new), before.gaps
        if paired is None:
            large = before.gaps.preferring_large(self._least)
            means = paired_means(large, old.cells, *(large.values(s, old) for s in (first, second)))
            extra = capped_losses(loss, second, old) - capped_losses(loss, first, old)
            large = large.oriented(means.value)
            paired = PairedComparison(large, means, weighted_mean(old.weight, extra))
        else:
            after = replace(after, gap_estimate=paired.imbalance)
        notes = *change_warnings(before, after, large, (old, new)), *side_notes(before, after)
        cost = paired.cost.times(loss.scale)
        return BeforeAfter(before, after, notes, cost, large, narrowed=paired.least_gain() > 0)


def _can_rank(folds: Ints) -> bool:
    return len(folds) >= _RANKED_ROWS * len(np.unique(folds))


def _fold_ranks(scores: Floats, weight: Floats, folds: Ints) -> Floats:
    """Each person's share of their fold's weight below them. Tiny folds are ranked together."""
    ranks, folds = np.empty(len(scores)), folds if _can_rank(folds) else 0 * folds
    for within in (folds == k for k in np.unique(folds)):
        ranks[within] = percentiles(scores[within], weight[within])
    return ranks.round(12)  # so that equal ranks in two folds tie


def _widened(auc: Estimate, overall: Estimate, folds: Ints) -> Estimate:
    """An AUC of pooled ranks, with an interval that allows for the covariance between folds."""
    if not _can_rank(folds) and math.isfinite(auc.value):
        return Estimate(auc.value, math.inf, 0.0, 1.0)
    # Each fold helps to fit the others' models. That doubles the variance if they fit only noise.
    noise, signal = _WEAK_RANKING * overall.se, abs(overall.value - 0.5)
    stretch = math.sqrt(1 + (noise / signal) ** 2 if signal > noise else 2)
    low, high = np.clip(auc.value + stretch * (np.array(auc.triple[1:]) - auc.value), 0, 1)
    return Estimate(auc.value, stretch * auc.se, float(low), float(high))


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
        _check_coding(sample.counts, like)
        gaps = on_other_rows(like, sample.counts)
    if new := [g for g in filter(is_known, sample.counts.groups) if g not in like.counts.groups]:
        text = (
            "The training rows lack {groups}, of which {validation} has a few. No gap or verdict "
            "rests on them, which does not clear them. Check the spelling."
        )
        notes.append(Note.warning("new_groups", text, groups=list(map(gaps.name, new))))
    if training and weight is None and training[2] is not None:
        text = "The training rows have weights, and {validation} has none, so its rows count alike."
        notes.append(Note.warning("unweighted_validation", text, validation=_VALIDATION))
    notes += _overlap(training[:2], (table, y)) if training else []
    return HeldOut(gather(sample), gaps, notes, X, A, y, given[0] if scored else None)


def _check_coding(counts: GroupCounts, like: Gaps) -> None:
    """Refuse rows whose groups or labels are not those of the training rows."""
    known = like.counts
    # A tiny group may be in either set of rows alone. A large one is likely a misspelling.
    large = compress(counts.groups, counts.group_rows.round(6) >= MIN_GROUP_SIZE)
    new = set(filter(is_known, large)) - set(known.groups)
    text = "are {own}, but those of the training rows are {known}. Code both alike, and include "
    text += "rows of each."
    if new or set(like.preferring_large().groups) - set(counts.groups):
        # A plain group keeps its type, since 1 and "1" may be the very difference.
        named = group_name if known.attributes[0].name else lambda group: group
        own, theirs = (list(map(named, each.groups)) for each in (counts, known))
        raise InputError(f"The groups {text}", own=own, known=theirs)
    if counts.labels != known.labels and not known.continuous:
        raise InputError(f"The labels {text}", own=[*counts.labels], known=[*known.labels])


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
    values = _plain_values(tables[0], training[1], shared), _plain_values(*validation, shared)
    old, new = (pd.util.hash_pandas_object(table, index=False) for table in values)
    count = int(new.isin(old).sum())
    if not count:  # as is usual, which spares a search of every training column for repeats
        return []
    # A new row matches a training row about as often as those match each other (Good and Turing).
    # If most columns repeat their values, a few rows may lack a pair by luck, so one is added.
    repeating = np.mean([not column.is_unique for _, column in values[0].items()])
    spare = 2 if repeating > 0.5 else 0
    rate = (old.duplicated(keep=False).sum() + spare) / (len(old) + spare)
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


def _plain_values(table: Any, y: Any, names: list[str]) -> pd.DataFrame:
    """The features and the outcome, in a form that ignores the columns' order and types."""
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
    return pd.DataFrame(plain)
