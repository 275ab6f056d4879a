"""Classes defined in this file alone solve, save, load and report."""

import hashlib
import json
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import fairfront as ff
from fairfront.evaluation.scores import gather
from fairfront.linalg.matrix import Matrix
from fairfront.models.base import Hypothesis, Oracle, ScoreSums, Solved
from fairfront.models.features import FeatureMap
from fairfront.models.fitted import Model
from fairfront.solvers.target import Support, Target

X, A, Y, _ = ff.datasets.make_synthetic(400, 2, shift=1.5)


@dataclass(frozen=True)
class AboveMean(FeatureMap):
    column: int
    mean: float

    kind = "above_mean"

    @classmethod
    def from_params(cls, encoder, column: int, mean: float):
        return cls(column, mean)

    def params(self):
        return {"column": self.column, "mean": self.mean}

    def names(self, encoder):
        return (f"{encoder.feature_names[self.column]} is high",)

    def transform(self, X):
        return Matrix.of(1.0 * (X.toarray()[:, [self.column]] > self.mean))


@dataclass(frozen=True, eq=False)
class Step(Model):
    low: float
    rise: float

    kind = "step"

    @classmethod
    def from_params(cls, inputs, low: float, rise: float):
        return cls(inputs, low, rise)

    def params(self):
        return {"low": self.low, "rise": self.rise}

    def score_mapped(self, X):
        return self.low + self.rise * X.dense[:, 0]


class StepOracle(Oracle):
    """In closed form: the gap is proportional to the rise, and the loss is a parabola in it."""

    bounded = False

    def __init__(self, problem, inputs):
        self.inputs, self.rows = inputs, gather(problem.sample)
        (block,) = inputs.features.transform_training(problem.sample).blocks()
        self.X, high, weight = block.X, block.X.dense[:, 0], block.weight
        self.share, self.rate = weight @ high, block.positive.sum()
        self.variance = self.share * (1 - self.share)
        self.best = (block.positive @ high - self.share * self.rate) / self.variance
        means = problem.gaps.averaging @ (high @ block.cells)
        self.gaps = problem.gaps.oriented(self.best * means)
        self.lever = self.gaps.imbalance(means)

    def baseline(self):
        return self.solve(Target())

    def solve(self, target):
        kappa, top = self.lever**2 / self.variance, self.best * self.lever
        multiplier = target.multiplier
        if target.bound is not None:
            multiplier = min(multiplier, max(2 * (top - target.bound) / kappa, 0))
        gap = top - multiplier * kappa / 2
        rise = float(gap / self.lever)
        model, rows = Step(self.inputs, float(self.rate - rise * self.share), rise), self.rows
        sums = ScoreSums.squared(model.score_mapped(self.X), rows.cells, rows.weight, rows.positive)
        return Solved(
            target, model, sums, gap, multiplier, Support(gap, sums.loss, multiplier, kappa)
        )


@dataclass(frozen=True)
class Stump(Hypothesis):
    column: int = 0

    _name = "stump"

    def feature_map(self, problem):
        return AboveMean(self.column, float(problem.sample.profile.mean[self.column]))

    def oracle(self, problem, inputs):
        return StepOracle(problem, inputs)


class LinearStump(ff.Linear):
    _name = "linear stump"

    def feature_map(self, problem):
        return Stump().feature_map(problem)


class Renamed(ff.Linear):
    _name = "renamed"


def solve(hypothesis, X=X):
    return ff.solve_gamma_fair(X, A, Y, 0.005, hypothesis=hypothesis, gain="absolute")


@pytest.mark.parametrize("hypothesis", [Stump(), "stump", LinearStump()], ids=str)
def test_a_new_class_gives_the_answer_of_the_linear_class_on_its_column(hypothesis):
    found, wanted = solve(hypothesis), solve("linear", 1.0 * (X[:, [0]] > X[:, 0].mean()))
    assert 1e-3 < wanted.imbalance < wanted.baseline.imbalance - 1e-3
    assert found.imbalance == pytest.approx(wanted.imbalance, abs=4e-4)
    assert found.baseline.loss == pytest.approx(wanted.baseline.loss, abs=1e-9)
    assert found.certificate.scope == "global"
    assert np.mean((found.model.predict_score(X) - Y) ** 2) == pytest.approx(found.loss)


@pytest.mark.parametrize(
    ("hypothesis", "title"),
    [(Stump(0), "stump"), (LinearStump(), "linear stump"), (Renamed(), "renamed")],
)
def test_a_new_class_saves_loads_and_reports(hypothesis, title, tmp_path):
    result = solve(hypothesis)
    ff.save(result, tmp_path / "result.json")
    loaded = ff.load(tmp_path / "result.json")
    assert repr(loaded) == repr(result)
    np.testing.assert_array_equal(loaded.model.predict_score(X), result.model.predict_score(X))
    ff.write_report(loaded, tmp_path / "page.html", data=(X, A, Y))
    page = (tmp_path / "page.html").read_text("utf-8")
    assert title in page
    assert 'data-figure="held-gap"' in page


def test_a_record_whose_class_is_not_imported_says_so(tmp_path):
    ff.save(solve(Stump()).model, tmp_path / "model.json")
    document = json.loads((tmp_path / "model.json").read_text())
    assert document["content"]["model"]["kind"] == "step"
    document["content"]["model"]["kind"] = "elsewhere"
    # The checksum of docs/saving.md, in which whole numbers are written as integers.
    content = json.loads(
        json.dumps(document["content"]),
        parse_float=lambda text: int(float(text)) if float(text).is_integer() else float(text),
    )
    text = json.dumps(content, sort_keys=True, separators=(",", ":"))
    document["sha256"] = hashlib.sha256(text.encode()).hexdigest()
    (tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.raises(ff.InputError, match=r"(?i)model\.json.*'elsewhere'.*import"):
        ff.load(tmp_path / "model.json")


def test_a_search_varies_a_parameter_of_the_class():
    given = ff.Logistic(max_norm=5.0, coef_bounds={0: (0, None)})
    grid = {"hypothesis__max_norm": [0.01, 2.0]}
    classifier = ff.GammaFairClassifier(0.001, hypothesis=given, gain="absolute")
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(classifier, grid, cv=2, scoring="neg_log_loss")
        search.fit(X, Y, sensitive_features=A)
    assert search.best_estimator_.hypothesis == ff.Logistic(max_norm=2, coef_bounds={0: (0, None)})
    assert given.max_norm == 5
    assert clone(given) == pickle.loads(pickle.dumps(given)) == given


@pytest.mark.parametrize(
    ("params", "message"),
    [({"max_norm": -1}, "max_norm=-1"), ({"depth": 1}, "'depth'")],
)
def test_a_bad_parameter_changes_nothing(params, message):
    hypothesis = ff.Linear(max_norm=1)
    with pytest.raises(ff.InputError, match=message):
        hypothesis.set_params(**params)
    assert hypothesis == ff.Linear(max_norm=1)


def test_a_map_that_would_load_as_its_parent_is_not_saved(tmp_path):
    class BelowMean(AboveMean):
        def transform(self, X):
            return Matrix.of(1 - super().transform(X).dense)

    class Flipped(ff.Linear):
        def feature_map(self, problem):
            return BelowMean(0, 0.0)

    with pytest.raises(ff.InputError, match=r"BelowMean.*kind"):
        ff.save(solve(Flipped()), tmp_path / "result.json")


def test_a_built_in_name_cannot_be_taken():
    with pytest.raises(ff.InputError, match=r"Impostor.*'linear'"):
        type("Impostor", (ff.Logistic,), {"_name": "linear"})


class Preset(ff.Linear):
    def __init__(self, limit=0.1, **others):
        super().__init__(max_norm=limit, **others)


@dataclass(frozen=True, kw_only=True)
class Annotated(ff.Linear):
    extra: object = None


@pytest.mark.parametrize(
    "hypothesis",
    [Preset(), *(Annotated(max_norm=0.1, extra=extra) for extra in (np.arange(3), len, np.inf))],
)
def test_a_subclass_with_other_parameters_is_recorded_as_the_class_that_it_is(hypothesis, tmp_path):
    ff.save(solve(hypothesis), tmp_path / "result.json")
    ff.save(ff.load(tmp_path / "result.json"), tmp_path / "loaded.json")
    content = json.loads((tmp_path / "loaded.json").read_text("utf-8"))["content"]
    record = content["frontier"]["settings"]["hypothesis"]
    assert record["kind"] == "linear"
    assert ff.Linear(**record["params"]) == ff.Linear(max_norm=0.1)
