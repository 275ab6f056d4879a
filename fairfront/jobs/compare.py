"""Judge given models against each other by the rule."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fairfront.data.arrays import Floats
from fairfront.data.containers import as_frame, is_dask
from fairfront.disqualification.ranking import Standings
from fairfront.disqualification.rule import read_gain, read_gamma
from fairfront.errors import InputError
from fairfront.jobs.evaluate import measure, ranked
from fairfront.jobs.options import UserFunction
from fairfront.jobs.scored import People, Scored
from fairfront.measures.calibration import Calibration
from fairfront.measures.decisions import DecisionRule
from fairfront.measures.losses import Loss, read_loss, unscaled_scaling
from fairfront.measures.notions import Gaps, check_notion
from fairfront.messages import Note, Option, listing
from fairfront.results import cautions
from fairfront.results.comparison import Comparison, ComparisonDetails
from fairfront.results.summaries import small_cell_notes

# How many models a kind of warning names, and how it counts the rest.
_MORE = {
    "backwards": (3, "{models:,} more model(s) rank the outcome backwards."),
    "uncalibrated": (1, "{models:,} more model(s) are badly calibrated: {names}."),
}


def compare(
    scores: Mapping[Any, Any] | pd.DataFrame,
    A: Any,
    y: Any,
    gamma: float | None = None,
    *,
    calibrate: bool = False,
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
    check_notion(notion)
    people = People(A, y, sample_weight, pos_label)

    def read(name: Hashable) -> Scored:
        """One model is converted at a time, so memory does not grow with their number."""
        return people.scored(models[name], f"scores[{name!r}]", calibrate)

    names = tuple(models)
    rows: list[tuple[Any, ...]] = []
    for name in names:
        scored = read(name)
        if not rows:
            gaps = Gaps.checked(notion, scored.census)
            directed = read_gain(gain, gaps.single) == "directed"
            rate = unscaled_scaling(chosen, gaps.eta, scaling)
        rows.append(_measure(name, scored, gaps, chosen))
    losses, means, calibrations, own_notes = zip(*rows, strict=True)
    gaps = gaps.oriented(means[np.argmin(losses)])
    imbalances = np.array([gaps.imbalance(row) for row in means])
    standings = Standings.of(np.array(losses), imbalances, rate, directed, gamma)
    shown = {standings.most_accurate, standings.choice}
    figures = {k: measure(read(names[k]), gaps, chosen, DecisionRule()) for k in shown}
    notes = (*_thinned(own_notes), *small_cell_notes(gaps), *cautions.estimated_groups(A))
    kept = ComparisonDetails(names, standings, gaps, chosen, figures, calibrations)
    return Comparison(gamma, notes, kept)


def _read_models(scores: Any) -> dict[Hashable, Any]:
    if not isinstance(scores, Mapping):
        if not hasattr(scores, "columns"):
            raise InputError(
                f"scores is a {type(scores).__name__}, which names no models. Pass a dict such as "
                "{'old': s1, 'new': s2}, or a data frame with one column for each model."
            )
        scores = scores if is_dask(scores) else as_frame(scores, "scores")
        if len(repeated := scores.columns[scores.columns.duplicated()].unique()):
            raise InputError(f"scores repeats the name {listing(repeated)}. Name each model once.")
    models = {name: scores[name] for name in getattr(scores, "columns", scores)}
    if not models:
        raise InputError("scores holds no model. Pass each model's scores under its name.")
    if None in models:
        raise InputError("A model is named None, which results use for no model. Rename it.")
    return models


def _measure(
    name: Hashable, scored: Scored, gaps: Gaps, loss: Loss
) -> tuple[float, Floats, Calibration | None, list[Note]]:
    """A model's unscaled loss, its groups' means, its calibration and the notes on it."""
    total, sums, error = scored.totals(loss)
    if np.isinf(total):
        raise InputError(
            "The model {name!r} has infinite log loss, because a score of exactly 0 or 1 is "
            "wrong. Clip the scores, or use {squared}.",
            name=name,
            squared=Option("loss", "squared"),
        )
    whose, notes = f"The scores of {name!r}", []
    # Sorting every model would take most of the time, so only those are ranked whose mean
    # among positives is no higher than among everyone.
    if sums[1::2].sum() <= gaps.census.base_rate * sums.sum():
        notes = cautions.under_chance(ranked(scored).auc(), gaps, whose, model=name)
    notes = notes or cautions.uncalibrated(error, gaps, whose, model=name)
    notes += cautions.calibrated(scored.calibration, gaps, whose, model=name)
    return total, gaps.averaging @ sums, scored.calibration, notes


def _thinned(by_model: Sequence[list[Note]]) -> Iterator[Note]:
    """The first few warnings of each kind, and a count of the rest."""
    notes = [note for own in by_model for note in own]
    for code, (most, text) in _MORE.items():
        found = [note for note in notes if note.code == code]
        yield from found[:most]
        if names := [note.fields["model"] for note in found[most:]]:
            yield Note.warning(f"more_{code}", text, models=len(names), names=names)
    yield from (note for note in notes if note.code not in _MORE)
