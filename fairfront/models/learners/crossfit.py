"""Fit the learners on five folds, so that every training row has estimates that never saw it.

A model that is then fitted on those estimates meets the errors that new rows will bring, and not a
learner's memory of its training rows.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fairfront.data.cohorts import split_by_label
from fairfront.data.column_roles import excluded_features, monotone_signs
from fairfront.data.encoding import Encoder
from fairfront.data.groups import group_name
from fairfront.data.passes import each, threads_over_parts
from fairfront.data.sample import Block, Sample, merge_equal
from fairfront.data.sampling import assign_folds, check_fold_sizes, sample_rows
from fairfront.errors import InputError, Note, Option
from fairfront.linalg.matrix import Floats, Sparse
from fairfront.metrics.gaps import Gaps
from fairfront.models.base import Problem
from fairfront.models.features import Winsoriser
from fairfront.models.learners.estimates import FOLDS, CrossFit, Learners, Pair, learnt_groups
from fairfront.models.learners.training import (
    Standardised,
    Task,
    as_sparse,
    fit_forests,
    fit_ridge,
    import_lightgbm,
)

_SHOWN = 3  # columns named as sources of the proxy
# From here on, the features all but give the group away.
_REVEALING = 0.9
# With fewer rows in a group, or outside it, a high AUC may be luck.
_ENOUGH_ROWS = 50
# Rows that each hold under one part in this many are too light to sway a fold, a leaf or a bin.
_FINE = 200
_SUBSAMPLED = (
    "{what} were fitted on {drawn:,} of the {rows:,} rows, drawn at random within each group and "
    "label. The coefficients, the figures and the certificate use all rows."
)
_COUNTS = (
    "With {sample_weight}, these {lines:,} rows look like a table of counts: people who are alike "
    "share one row for each label. {who} must split the people, and cannot split such a row. "
    "Repeat each row by its count, as table.loc[table.index.repeat(counts)] does, and give no "
    "weights. A plain linear or logistic solve takes counts as they are."
)


def holds_counts(rows: Block) -> bool:
    """Whether these weighted rows are a table of counts, and not a sample of people.

    Two people with the same features and group differ in label half the time at most. In a table
    of counts two such rows always do, so a sign test tells it from a survey, whatever the scale
    of the weights. A table whose counts are nearly all small fits as its people do, and passes.
    """
    if not np.isin(rows.outcomes, (0, 1)).all():  # they are continuous
        return False
    if not np.ptp(rows.weight) or len((merged := merge_equal(rows)).weight) == len(rows.weight):
        return False
    ones = rows.reweighted(1 / rows.weight)
    cells = merge_equal(ones).cells
    negative, positive = split_by_label(cells)
    pairs = ((negative + positive).power(2).sum() - ones.cells.power(2).sum()) / 2
    unlike = (negative * positive).sum()
    # Three standard errors; or, in the smallest tables, no exception.
    beyond_chance = 2 * unlike - pairs > 3 * np.sqrt(abs(pairs)) or 3.5 < pairs < unlike + 0.5
    # One person may be given as two rows, weighted by the probability of each label.
    heavy = merged.weight > min(3 * np.median(merged.weight), merged.weight.sum() / _FINE)
    mixed = (merged.positive > 0) & (merged.positive < merged.weight)
    return bool(beyond_chance and merged.weight[heavy & mixed].sum() > merged.weight.sum() / 4)


def refuse_counts(rows: Block, who: object) -> None:
    """Refuse a table of counts to a fit that takes each row for one person."""
    if holds_counts(rows):
        raise InputError(_COUNTS, lines=len(rows.weight), who=who)


def rows_to_learn_on(sample: Sample, seed: int, what: str, code: str) -> tuple[Block, list[Note]]:
    """The people on whom ``what`` is fitted, with a note of this code if they are only a draw."""
    rows = sample_rows(sample, seed)
    refuse_counts(rows, what)
    drawn, total = len(rows.index), round(sample.counts.rows.sum())
    note = Note(code, _SUBSAMPLED, what=what, drawn=drawn, rows=total)
    return rows, [note] if drawn < total else []


def _check_cells(gaps: Gaps) -> None:
    """Refuse groups that are too small to be split into folds."""
    counts = gaps.rows
    # The learners pool all the groups, so a tiny one does no harm beside two that are larger.
    sizes = counts.reshape(-1, gaps.n_groups).min(axis=0).round(6)
    if (sizes >= FOLDS).sum() < 2:
        raise InputError(
            "The learners are fitted on {folds} folds, so each cell needs at least {folds} rows, "
            "but there are only {count:.4g} for {cell}. Add rows, merge small groups, or use "
            "{option}.",
            folds=FOLDS,
            count=counts.min(),
            cell=gaps.describe(int(counts.argmin())),
            option=Option("hypothesis", "logistic"),
        )


def cross_fit(
    problem: Problem, monotone: Mapping[Any, int], exclude: Iterable[Any], seed: int
) -> CrossFit:
    """Learn ``E[y | x]`` and ``P(group | x, stratum)``.

    The first is monotone in the columns of ``monotone``. The second reads neither those nor the
    columns of ``exclude``.
    """
    sample, gaps = problem.sample, problem.gaps
    signs = monotone_signs(sample.encoder, monotone)
    owner = sample.encoder.owners  # a monotone column's flag of missing values stays out too
    unordered = np.flatnonzero(~np.isin(owner, owner[signs != 0]))
    free = np.setdiff1d(unordered, excluded_features(sample.encoder, exclude))
    import_lightgbm()
    block, notes = rows_to_learn_on(sample, seed, "The learners", "learners_subsample")
    _check_cells(gaps)
    check_fold_sizes(sample.counts, (), FOLDS)
    fold = assign_folds(sample.counts, [block], FOLDS, seed)
    winsoriser = Winsoriser.of(block.X, block.weight)
    X, standardised = as_sparse(block.X), Standardised(as_sparse(winsoriser.clip(block.X)))
    task = partial(Task.of, fold, signs, problem.job.on_pass)
    proxies = proxy_tasks(gaps, block, partial(task, features=free))
    tasks = [proxy.thinned(seed + 2) for proxy in proxies.values()]
    tasks.append(task(block.positive, block.weight, np.arange(len(signs))))
    if continuous := sample.counts.continuous:
        target = sample.counts.standardised(block.outcomes)
        tasks[-1] = replace(tasks[-1], target=target, continuous=True)
    with threads_over_parts():
        fits = each(partial(_fit, X, standardised, seed), tasks, len(tasks))
        pairs, importances = zip(*fits, strict=True)
        learners = Learners(
            notion=gaps.notion,
            shares=(gaps.mixed_members @ gaps.counts.share).reshape(-1, gaps.n_groups),
            fences=winsoriser,
            centre=standardised.centre,
            outcome=pairs[-1],
            proxies=list(pairs[:-1]),
            partition=gaps.is_partition,
            continuous=continuous,
        )
        fit = CrossFit(learners, block.index, fold, seed)
        q = fit.out_of_fold(block).q.mean(axis=0).reshape(len(block.X), -1)
    scores = [q[proxy.rows, mean] for mean, proxy in proxies.items()]
    disclosure = proxy_note(gaps, sample.encoder, proxies, scores, importances)
    return replace(fit, notes=(disclosure, *notes))


def _fit(X: Sparse, standardised: Standardised, seed: int, task: Task) -> tuple[Pair, Floats]:
    """Both learners of one task, and the sum of each feature's shares of their importance."""
    ridge, size = fit_ridge(standardised, task)
    forests, gain = fit_forests(X, task, seed)
    importance = size / (size.sum() or 1) + gain / (gain.sum() or 1)
    return Pair(ridge=ridge, forests=forests), importance


def proxy_tasks(
    gaps: Gaps, block: Block, task: Callable[[Floats, Floats], Task]
) -> dict[int, Task]:
    """The tasks of telling each learnt group from the rest of its stratum.

    Each is keyed by its cell's position among the means of ``gaps``. ``task`` makes one from the
    rows' weights in the group and in the whole stratum.
    """
    members, tasks = block.cells @ gaps.mixed_members.T, {}
    learnt = learnt_groups(gaps.n_groups, gaps.is_partition)
    for stratum, labels in enumerate(gaps.strata):
        by_label = block.weight - block.positive, block.positive
        whole = block.weight if len(labels) > 1 else by_label[labels[0]]
        for mean in (stratum * gaps.n_groups + group for group in learnt):
            tasks[mean] = task(members[:, mean], whole)
    return tasks


def proxy_note(
    gaps: Gaps,
    encoder: Encoder,
    tasks: dict[int, Task],
    scores: Sequence[Floats],
    importances: Sequence[Floats],
) -> Note:
    """Disclose how well the features reveal the group, for the cell where they do so best.

    Parameters
    ----------
    tasks : dict
        From :func:`proxy_tasks`.
    scores : sequence of arrays
        For each task, the out-of-fold estimates of its rows.
    importances : sequence of arrays
        For each task, how much its proxy draws on each feature, on any scale.
    """
    aucs = [
        auc(score, task.weight * task.target, task.weight * (1 - task.target))
        for score, task in zip(scores, tasks.values(), strict=True)
    ]
    # The highest AUC, of the cells with enough rows if any has.
    means, counts = list(tasks), gaps.counts
    everyone = [
        counts.members(labels).sum(axis=0) @ counts.rows / len(counts.attributes)
        for _, labels in gaps.cohorts
    ]
    fewer = np.minimum(gaps.rows, everyone - gaps.rows)[means]
    k = int(np.lexsort((np.negative(aucs), fewer.round(6) < _ENOUGH_ROWS))[0])
    shares = np.bincount(encoder.owners, importances[k], len(encoder.columns))
    top = [j for j in np.argsort(-shares, kind="stable")[:_SHOWN] if shares[j] > 0]
    sources = (f"{encoder.columns[j].name!r} ({shares[j] / shares.sum():.0%})" for j in top)
    return (Note.warning if aucs[k] >= _REVEALING else Note)(
        "group_proxy",
        "The group is not an input, but the model reads an estimate of it, learnt from {X}. "
        "Among {among}, that proxy tells {group} from the rest with an out-of-fold AUC of "
        "{auc:.2f} (0.5 is chance), and draws most on {sources}. Using a proxy may be treated "
        "like using the group; {option} keeps columns out of it.",
        among=gaps.people(means[k]),
        group=group_name(gaps.cohorts[means[k]][0], gaps.counts.titles),
        auc=aucs[k],
        sources=", ".join(sources) or "no column",
        option=Option("the class's exclude"),
    )


def auc(scores: Floats, positive: Floats, negative: Floats) -> float:
    """The probability that a positive outranks a negative. Each row has a weight as either."""
    from sklearn.metrics import roc_auc_score

    labels, weight = np.repeat([1, 0], len(scores)), np.append(positive, negative)
    return float(roc_auc_score(labels, np.tile(scores, 2), sample_weight=weight))
