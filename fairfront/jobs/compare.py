"""Judge given models against each other by the rule."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fairfront.data.arrays import Floats
from fairfront.data.containers import as_frame, listing
from fairfront.data.sample import Block
from fairfront.data.scores import gather, people_inputs, read_people, read_scores
from fairfront.disqualification.ranking import Standings
from fairfront.disqualification.rule import read_gain, read_gamma
from fairfront.errors import InputError
from fairfront.jobs.options import UserFunction
from fairfront.measures.losses import Loss, loss_terms, read_loss, unscaled_scaling
from fairfront.measures.notions import Gaps
from fairfront.measures.ranking import ScoreDistribution
from fairfront.messages import Note, Option
from fairfront.results import cautions
from fairfront.results.comparison import Comparison, ComparisonDetails
from fairfront.results.summaries import small_cell_notes

_WARNED = 3  # models named as ranking backwards


def compare(
    scores: Mapping[Any, Any] | pd.DataFrame,
    A: Any,
    y: Any,
    gamma: float | None = None,
    *,
    loss: str | Loss | None = None,
    notion: str = "equal_opportunity",
    gain: str | None = None,
    scaling: UserFunction | None = None,
    sample_weight: Any = None,
    pos_label: Any = None,
) -> Comparison:
    """Rank models by effective unfairness and, given γ, choose the most accurate fair one.

    A model's effective unfairness is the least γ at which none of the others disqualifies it.
    The verdicts speak of these models on these rows, so use rows that none was trained on.

    Parameters
    ----------
    scores : dict or data frame
        Each model's name, and its probabilities or 0/1 decisions for the same rows.
    gamma : float, optional
        The exchange rate, from 0 to infinity. Smaller demands more fairness.
    gain, scaling : optional
        As in :func:`solve_gamma_fair`. "zero_one" loss has no scaling of its own, so it needs one.

    The other parameters are those of :func:`evaluate`.
    """
    gamma = None if gamma is None else read_gamma(gamma)
    chosen, models = read_loss(loss), _read_models(scores)
    given = people_inputs(A, y, sample_weight)
    sample = read_people(A, y, sample_weight, pos_label)
    gaps = Gaps.checked(notion, sample.census)
    directed = read_gain(gain, gaps.single) == "directed"
    rate = unscaled_scaling(chosen, gaps.eta, scaling)
    losses, means, notes = _measure(models, given, gather(sample), gaps, chosen)
    gaps = gaps.oriented(means[losses.argmin()])
    imbalances = np.array([gaps.imbalance(row) for row in means])
    standings = Standings.of(losses, imbalances, rate, directed, gamma)
    notes += small_cell_notes(gaps) + cautions.estimated_groups(A)
    return Comparison(
        gamma, tuple(notes), ComparisonDetails(tuple(models), standings, gaps, chosen)
    )


def _read_models(scores: Any) -> dict[Hashable, Any]:
    if not isinstance(scores, Mapping):
        if not hasattr(scores, "columns"):
            raise InputError(
                f"scores is a {type(scores).__name__}, which names no models. Pass a dict such as "
                "{'old': s1, 'new': s2}, or a data frame with one column for each model."
            )
        scores = as_frame(scores, "scores")
        if len(repeated := scores.columns[scores.columns.duplicated()].unique()):
            raise InputError(f"scores repeats the name {listing(repeated)}. Name each model once.")
    models = dict(scores.items())
    if not models:
        raise InputError("scores holds no model. Pass each model's scores under its name.")
    if None in models:
        raise InputError("A model is named None, which results use for no model. Rename it.")
    return models


def _measure(
    models: dict[Hashable, Any], given: dict[str, Any], people: Block, gaps: Gaps, loss: Loss
) -> tuple[Floats, Floats, list[Note]]:
    """Each model's unscaled loss and group means, and warnings. One is converted at a time."""
    across = people.cells.T.tocsr()
    losses, means, warnings = [], [], []
    for name, values in models.items():
        scores = read_scores(values, f"scores[{name!r}]", given)[people.index]
        losses.append(loss_terms(loss, scores, people.weight, people.positive).sum())
        if np.isinf(losses[-1]):
            raise InputError(
                "The model {name!r} has infinite log loss, because a score of exactly 0 or 1 is "
                "wrong. Clip the scores, or use {squared}.",
                name=name,
                squared=Option("loss", "squared"),
            )
        means.append(gaps.averaging @ (across @ scores))
        # Sorting every model would take most of the time, so only those are ranked whose mean
        # among positives is no higher than among everyone.
        if people.positive @ scores <= people.positive.sum() * (people.weight @ scores):
            auc = ScoreDistribution.of(people, scores).auc()
            warnings += cautions.under_chance(auc, gaps, f"The scores of {name!r}", model=name)
    if (more := len(warnings) - _WARNED) > 0:
        text = "{models:,} more model(s) rank the outcome backwards."
        warnings[_WARNED:] = [Note.warning("more_backwards", text, models=more)]
    return np.array(losses), np.array(means), warnings
