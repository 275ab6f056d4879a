"""Solve for many γ on some of the rows, and score the others."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fairfront.data.arrays import Bools, Floats
from fairfront.data.columns import column_names, is_text
from fairfront.data.containers import as_frame, take
from fairfront.data.encoding import checked_features
from fairfront.data.folds import Split
from fairfront.data.groups import read_membership, split
from fairfront.data.sample import Block, Sample
from fairfront.disqualification.rule import ABSOLUTE
from fairfront.errors import InputError
from fairfront.hypotheses.models import Model, training_scores
from fairfront.jobs.options import Options
from fairfront.jobs.solve import explore
from fairfront.messages import Note
from fairfront.results.details import details
from fairfront.results.frontier import Frontier
from fairfront.results.points import Setting
from fairfront.search.certifying import Certify


@dataclass(frozen=True)
class Fit:
    """The scores that the models of one fit give to some rows.

    ``choices`` holds the point that each γ selects, and ``scores`` those points' and point 0's.
    """

    choices: tuple[int, ...]
    scores: dict[int, Floats]
    setting: Setting
    notes: tuple[Note, ...]
    unseen: tuple[str, ...] = ()


@dataclass(frozen=True)
class Fitter:
    """``X`` and every mask have the input's rows, and ``people`` those of positive weight."""

    X: Any
    A: Any
    y: Any
    options: Options
    gammas: tuple[float, ...]
    whole: Sample
    people: Block
    tick: Callable[[], object]

    def on_all(self, setting: Setting) -> tuple[Fit, dict[int, Model]]:
        frontier, choices = self._solve(self.whole, setting)
        models = {k: frontier.points[k].model for k in {0, *choices}}
        scores = dict(zip(models, training_scores([*models.values()], self.whole), strict=True))
        return Fit(choices, scores, details(frontier).setting, frontier.notes), models

    def weights(self, rows: Bools) -> Floats:
        """The other rows get weight zero and stay in place, where constraints expect them."""
        weight = np.zeros(self.whole.census.n_rows)
        weight[self.people.index] = self.people.weight
        return weight * rows

    def on_split(self, held: Split) -> Fit:
        weight = self.weights(held.train)
        positive = self.whole.census.labels[1]
        sample, setting = self.options.prepare(self.X, self.A, self.y, weight, positive)
        same = sample.encoder.feature_names == self.whole.encoder.feature_names
        if not same and setting.hypothesis.constrained:
            # A level that the fold lacks would shift or remove the coefficients that are limited.
            return replace(self, X=self._encoded()).on_split(held)
        frontier, choices = self._solve(sample, setting)
        rows, (values, names) = np.flatnonzero(held.test), split(self.A)
        membership = read_membership(as_frame(values, "A").iloc[rows], names)
        features = checked_features(take(self.X, rows), 0)
        matrix, unseen = sample.encoder.encode(features, membership.among(sample.census.groups))
        mapped = frontier.baseline.model.inputs.features.transform(matrix)
        scores = {k: frontier.points[k].model.score_mapped(mapped) for k in {0, *choices}}
        return Fit(choices, scores, details(frontier).setting, frontier.notes, tuple(unseen))

    def _solve(self, sample: Sample, setting: Setting) -> tuple[Frontier, tuple[int, ...]]:
        """One search serves all γ: the points solved for one bound the frontier for the next."""
        rules = [setting.rule(gamma) for gamma in self.gammas]
        goal = Certify(tuple(rules), choices_only=True)  # no certificate is reported
        frontier = explore(self.options, sample, setting, goal, self.tick)
        choices = [details(frontier).curve.scan(rule) for rule in rules]
        if None in choices:
            raise InputError("Every solved model is disqualified at some γ. Try {g}.", g=ABSOLUTE)
        return frontier, tuple(k for k in choices if k is not None)

    def _encoded(self) -> pd.DataFrame:
        encoder = replace(self.whole.encoder, use_group=None)
        return pd.DataFrame(
            encoder.encode(self.X, None)[0].toarray(), self.X.index, encoder.plain_features
        )


def for_folds(X: Any, people: dict[str, Any]) -> Any:
    """Text columns as categories, so that one stays text in a fold where it is all missing."""
    if not isinstance(X, pd.DataFrame):
        return X
    table = X.copy(deep=False)
    # The rows are known to line up, but a table from another library has just been given an index.
    table.index = next((v.index for v in people.values() if hasattr(v, "iloc")), X.index)
    for k, (name, (_, values)) in enumerate(zip(column_names(X), X.items(), strict=True)):
        if is_text(values, name):
            table.isetitem(k, values.astype("category"))
    return table
