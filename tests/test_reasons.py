"""Reasons, against the coefficients, the table of points, LightGBM and the scores themselves."""

import json
import warnings
from dataclasses import replace
from functools import cache
from itertools import permutations, product
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
from scipy import sparse as sp
from scipy.special import expit, logit

import fairfront as ff
from fairfront.errors import UnseenValuesWarning
from fairfront.linalg.matrix import Matrix
from fairfront.models.features import FeatureMap, Inputs
from fairfront.models.fitted import LinearModel
from fairfront.models.learners.forest import contributions, expected_logit
from fairfront.models.learners.training import as_forest
from tests.test_scorecard import applicants, in_bins
from tests.test_storage import document_of, load_document

X, A, y = applicants(600)
NEW, NEW_A, _ = applicants(40, seed=1)
# With no pool of rare towns, a new town is the average one.
X, NEW = (table.replace({"town": {"Chur": "Zug"}}) for table in (X, NEW))
NUMBERS = ["age", "debt"]
SAVED = Path(__file__).parent / "saved" / "format-1"


def model_of(hypothesis, X=X, A=A, **options):
    return ff.solve_gamma_fair(
        X, A, y, 0.02, hypothesis=hypothesis, gain="absolute", **options
    ).model


def total(table):
    return table.attrs["reference"] + table.filter(like="effect").sum(axis=1).to_numpy()


def check_ranked(table, effects):
    """``effects`` has one column for each of the user's."""
    for (_, found), (_, row) in zip(table.iterrows(), effects.iterrows(), strict=True):
        lowest = row[row < -1e-9].sort_values().head(table.shape[1] // 2)
        assert found.filter(like="reason").dropna().tolist() == lowest.index.tolist()
        assert found.filter(like="effect_").dropna().tolist() == pytest.approx(lowest.tolist())
        assert found["other_effects"] == pytest.approx(row.sum() - lowest.sum(), abs=1e-9)


def linear_effects(model, weight):
    """The effects on the new rows, from a model's coefficients."""
    coef, expected = dict(zip(model.feature_names, model.coef, strict=True)), {}
    for name in ("age", "debt", "income"):
        known = X[name].notna()
        moved = NEW[name] - np.average(X[name][known], weights=weight[known])
        expected[name] = (coef[name] * moved).fillna(coef["income=<missing>"])
    for name in ("town", "owner"):
        old, new = (own[name].map(lambda v, n=name: coef.get(f"{n}={v}", 0)) for own in (X, NEW))
        expected[name] = new - np.average(old, weights=weight)
    return pd.DataFrame(expected)


def listed_effects(table, names):
    """A table of reasons with a column for each name, which is 0 where that name is no reason."""
    reasons = table.filter(like="reason").fillna("").to_numpy()
    effects = table.filter(like="effect_").fillna(0).to_numpy()
    return pd.DataFrame({name: (effects * (reasons == name)).sum(axis=1) for name in names})


def all_effects(model, rows):
    """Also those that raise a score, which no public call gives one by one."""
    encoded = model.inputs.encoder.transform(rows)
    return pd.DataFrame(model.explanation().effects(encoded), columns=rows.columns)


@pytest.fixture(scope="module")
def logistic():
    return model_of("logistic")


@pytest.fixture(scope="module")
def boosted():
    return model_of("boosted")


@pytest.mark.parametrize(
    ("hypothesis", "link"), [("logistic", logit), (ff.Linear(bounded=False), np.asarray)]
)
def test_an_effect_is_the_coefficients_times_the_distance_from_the_mean(hypothesis, link):
    weight = np.random.default_rng(0).uniform(0, 2, len(y))
    model = model_of(hypothesis, sample_weight=weight)
    table = model.reasons(NEW, top=3)
    check_ranked(table, linear_effects(model, weight))
    assert total(table) == pytest.approx(link(model.predict_score(NEW)))
    assert table.attrs["note"].code == "reasons"
    assert "average" in table.attrs["note"].fields["reference"]
    assert "not legal advice" in table.attrs["note"]


def test_a_scorecards_effects_are_its_points_less_their_average():
    model = model_of(ff.Scorecard(max_norm=None))
    card = model.points_table(double=np.log(2))
    old, new = (
        (in_bins(card, own) * card["points"].to_numpy()) @ pd.get_dummies(card["feature"])
        for own in (X, NEW)
    )
    check_ranked(model.reasons(NEW), (new - old.mean()).astype(float))
    assert total(model.reasons(NEW)) == pytest.approx(logit(model.predict_score(NEW)))


@pytest.mark.parametrize("use_group", ["intercept", "interactions"])
def test_the_group_is_a_reason_where_a_model_reads_it(use_group):
    model = model_of(ff.Logistic(use_group=use_group), X[NUMBERS])
    rows, mean = NEW[NUMBERS], X[NUMBERS].mean()

    def index(rows, groups=NEW_A):
        return logit(model.predict_score(rows, groups))

    effects = {name: index(rows) - index(rows.assign(**{name: mean[name]})) for name in NUMBERS}
    both = index(pd.DataFrame([mean, mean]), ["F", "M"])
    effects["(group)"] = index(rows.assign(**mean)) - both.mean()
    table = model.reasons(rows, A=NEW_A)
    check_ranked(table, pd.DataFrame(effects))
    assert total(table) == pytest.approx(index(rows))
    with pytest.raises(ff.InputError, match=r"group.*\bA\b"):
        model.reasons(rows)


def test_arrays_are_compared_with_their_mean_too():
    expected = model_of("logistic", X[NUMBERS]).reasons(NEW[NUMBERS])
    for form in (np.array, sp.csr_array):
        found = model_of("logistic", form(X[NUMBERS].to_numpy())).reasons(
            form(NEW[NUMBERS].to_numpy())
        )
        pd.testing.assert_frame_equal(
            found.replace({"x0": "age", "x1": "debt"}), expected, atol=1e-5
        )


def test_a_model_without_averages_says_what_it_is_compared_with(tmp_path):
    model = model_of("logistic", X[NUMBERS].to_numpy())
    document = document_of(model, tmp_path)
    for column in document["content"]["inputs"]["encoding"]["columns"]:
        column["fill"] = 0.0
    with pytest.warns(UserWarning, match="zeros"):
        table = load_document(document, tmp_path, sign=True).reasons(NEW[NUMBERS])
    assert table.attrs["reference"] == pytest.approx(model.intercept)


def test_around_gives_the_shapley_values_of_its_score():
    old = model_of("logistic", X[NUMBERS]).predict_score
    rows, new = (own[["town", *NUMBERS]].assign(old=old(own)) for own in (X, NEW))
    model = model_of(ff.Around("old"), rows)
    expected, orders = np.zeros(new.shape), list(permutations(range(4)))
    # A town that training did not see is scored as the average town.
    average = {"town": "Oslo", **rows.mean(numeric_only=True)}

    @cache
    def score_knowing(known):
        unknown = {name: average[name] for k, name in enumerate(new) if k not in known}
        with warnings.catch_warnings(action="ignore", category=UnseenValuesWarning):
            return model.predict_score(new.assign(**unknown))

    def score(known):
        return score_knowing(frozenset(known))

    inside = np.ones(len(new), dtype=bool)
    for order, k in product(orders, range(4)):
        expected[:, order[k]] += (score(order[: k + 1]) - score(order[:k])) / len(orders)
        inside &= np.abs(score(order[: k + 1]) - 0.5) < 0.4999
    assert inside.sum() > 30
    check_ranked(model.reasons(new)[inside], pd.DataFrame(expected, columns=new.columns)[inside])


def test_around_points_gives_reasons_through_their_calibration():
    rows, new = (own.assign(points=800 - 3 * own["debt"]).drop(columns="debt") for own in (X, NEW))
    model = model_of(ff.Around("points", calibrate=True), rows)
    table = model.reasons(new)
    assert total(table).clip(0, 1) == pytest.approx(model.predict_score(new), abs=1e-6)
    assert table.loc[new["points"].idxmin()].isin(["points"]).any()


def test_an_audits_alternative_counts_the_old_score(tmp_path):
    def old(rows):
        return learnt.predict_score(rows)

    learnt = ff.solve_gamma_fair(X, A, y, np.inf, hypothesis="logistic").model
    ff.save(ff.audit(old(X), X, A, y, 0.5).alternative, tmp_path / "model.json")
    model = ff.load(tmp_path / "model.json")
    table = model.reasons(NEW, 6, scores=old(NEW))
    assert total(table) == pytest.approx(logit(model.predict_score(NEW, scores=old(NEW))))
    own = model.score_coef * (logit(old(NEW)) - logit(old(X)).mean())
    check_ranked(table, linear_effects(model, np.ones(len(y))).assign(**{"(old score)": own}))


@pytest.mark.parametrize(
    ("name", "link"), [("solution", lambda z: z.clip(0, 1)), ("correction", expit)]
)
def test_models_of_format_1_have_reasons(name, link):
    rows = pd.DataFrame(json.loads((SAVED / "scores.json").read_text("utf-8")))
    saved = ff.load(SAVED / f"{name}.json")
    model = getattr(saved, "model", saved)
    found = total(model.reasons(rows, **{"scores": rows["old"]} if name == "correction" else {}))
    assert link(found) == pytest.approx(rows[name].to_numpy())


def test_a_new_feature_map_gets_reasons_for_nothing(logistic):
    class Product(FeatureMap):
        def transform(self, X):
            return Matrix.of(X.toarray()[:, :2].prod(axis=1, keepdims=True))

    inputs = Inputs(logistic.inputs.encoder, Product())
    model = LinearModel(inputs, np.array([2.0]), np.zeros(1), 1.0, "identity")
    (age, debt), found = X[NUMBERS].mean(), all_effects(model, NEW)
    assert found["age"].to_numpy() == pytest.approx((NEW["age"] - age) * (NEW["debt"] + debt))
    assert total(model.reasons(NEW)) == pytest.approx(model.predict_score(NEW))


@pytest.mark.parametrize("leaves", [2, 5, 12])
def test_contributions_are_lightgbms(leaves):
    rng = np.random.default_rng(0)
    values = np.column_stack([X[NUMBERS], X["income"].fillna(0), rng.integers(0, 2, (len(y), 9))])
    settings = {"objective": "binary", "num_leaves": leaves, "min_data_in_leaf": 5, "verbosity": -1}
    booster = lightgbm.train(settings | {"num_threads": 1}, lightgbm.Dataset(values, y), 15)
    forest = as_forest(booster.model_to_string(), np.arange(values.shape[1]))
    expected = booster.predict(values, pred_contrib=True, num_threads=1)
    assert pytest.approx(expected[:, :-1], abs=1e-6) == contributions(forest, values.T).T
    assert expected_logit(forest) == pytest.approx(expected[0, -1], abs=1e-6)


def test_boosted_effects_add_up_and_find_the_true_cause(boosted, tmp_path):
    assert total(boosted.reasons(NEW)) == pytest.approx(boosted.predict_score(NEW), abs=1e-6)
    good = X.iloc[[0] * 3].assign(age=50, debt=10, income=8e4, town="Graz", owner="yes")
    good["age"], good["debt"], good["income"] = [18, 50, 50], [10, 90, 10], [8e4, 8e4, 2e3]
    assert boosted.reasons(good)["reason_1"].tolist() == ["age", "debt", "income"]
    ff.save(boosted, tmp_path / "model.json")
    pd.testing.assert_frame_equal(
        ff.load(tmp_path / "model.json").reasons(NEW), boosted.reasons(NEW)
    )


def test_the_correction_draws_only_on_the_columns_that_its_proxy_reads():
    three = np.where((X["owner"] == "yes") ^ (X.index % 5 == 0), "owner", A)
    family = ff.Boosted(exclude=["age", "debt", "town"])
    model = model_of(family, A=three, notion="demographic_parity")
    assert total(model.reasons(NEW)) == pytest.approx(model.predict_score(NEW), abs=1e-6)
    # With s·d and (1 − s)·d weighted alike, the score is d alone, which is free of s here.
    only_d = [float(name.startswith(("s·d", "(1 − s)·d"))) for name in model.feature_names]
    size = all_effects(replace(model, coef=np.array(only_d)), NEW).abs().mean()
    assert size[["age", "debt", "town"]].max() < 1e-7
    assert size.idxmax() == "owner"


@pytest.mark.parametrize(
    ("hypothesis", "terms"),
    [
        ("boosted", {"payoffs": ("age", "loss"), "cost": "age", "budget": 9000}),
        (ff.Scorecard(monotone={"debt": -1}, max_norm=None), {"approval_rate": 0.5}),
        (ff.Around("old"), {"payoffs": (1, "loss")}),
        (ff.Around("old", max_norm=3), {}),
    ],
)
def test_a_policys_effects_add_up_to_its_margin(hypothesis, terms):
    old = model_of("logistic").predict_score
    rows, new = (own.assign(old=old(own), loss=-0.5 - own["debt"] / 50) for own in (X, NEW))
    terms = terms | {"confidence": None, "reversible": True}
    policy = ff.solve_policy(rows, A, y, min_ratio=0.95, hypothesis=hypothesis, **terms)
    table = policy.reasons(new)
    assert total(table) == pytest.approx(policy.margin(new), abs=1e-6)
    assert table["reason_1"].nunique() > 1


def test_a_cost_is_charged_to_its_own_column_and_never_guessed():
    size, noise = np.random.default_rng(0).uniform(1, 9, (2, len(y)))
    rows = X[NUMBERS].assign(size=size, old=y / 5 + noise / 12)
    family = ff.Around("old", exclude=["size"])
    terms = {"cost": "size", "budget": 700, "confidence": None}
    policy = ff.solve_policy(rows, A, y, min_ratio=0.9, hypothesis=family, **terms)
    level = rows.assign(size=rows["size"].mean())
    expected = policy.margin(rows) - policy.margin(level)
    # Effects are measured from the size of the rows at the cut.
    at_cut = policy.search.rule.at_cut[rows.columns.get_loc("size")]
    level = level.assign(size=level["size"] - at_cut / policy.search.rule.prices[0])
    expected -= at_cut
    assert np.ptp(expected) > 0.1
    tables = policy.reasons(rows), policy.reasons(level)
    found, without = (listed_effects(table, rows.columns) for table in tables)
    assert found.pop("size").to_numpy() == pytest.approx(expected.clip(max=0))
    pd.testing.assert_frame_equal(found, without.drop(columns="size"), rtol=1e-6)
    raised = tables[0]["other_effects"] - tables[1]["other_effects"]
    assert raised.to_numpy() == pytest.approx(expected.clip(min=0))
    with pytest.raises(ff.InputError, match=r"'size'.*missing"):
        policy.reasons(rows.assign(size=np.nan))


def test_the_table_keeps_the_index_and_does_not_depend_on_slabs(logistic, monkeypatch):
    rows = NEW.set_axis(NEW.index[::-1] // 2)[NEW.columns[::-1]].assign(id="x")
    table = logistic.reasons(rows, top=99)
    assert table.index.equals(rows.index)
    assert table.shape[1] == 2 * X.shape[1] + 1
    assert logistic.reasons(rows.iloc[:0], top=99).dtypes.equals(table.dtypes)
    monkeypatch.setattr("fairfront.models.reasons._SLAB", 16)
    pd.testing.assert_frame_equal(logistic.reasons(rows, top=99), table)


def test_a_value_never_seen_is_never_a_reason(logistic):
    with pytest.warns(UnseenValuesWarning):
        table = logistic.reasons(NEW.assign(town="Oslo", debt=np.nan), top=5)
    assert not table.isin(["town", "debt"]).any(axis=None)
    assert table["reason_1"].notna().any()


def test_a_dask_frame_gets_lazy_reasons(boosted):
    dd = pytest.importorskip("dask.dataframe")
    lazy = boosted.reasons(dd.from_pandas(NEW, npartitions=2))
    pd.testing.assert_frame_equal(lazy.compute(), boosted.reasons(NEW))


@pytest.mark.parametrize("top", [0, -1, 1.5, True, None])
def test_a_bad_count_is_refused(logistic, top):
    with pytest.raises(ff.InputError, match=f"top={top}"):
        logistic.reasons(NEW, top)


def test_a_table_of_scores_has_no_reasons():
    with pytest.raises(ff.InputError, match=r"'table'.*reasons"):
        ff.load(SAVED / "table.json").reasons(NEW)


@pytest.mark.parametrize("out", ["out.csv", "out.xlsx", "out.parquet"])
def test_predict_writes_the_reasons_and_names_stay_text(out, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = X[["age", "debt", "town"]].rename(columns={"debt": "=1+1"})
    ff.save(model := model_of("logistic", rows), "model.json")
    rows.to_csv("rows.csv", index=False)
    done = run(f"predict model.json rows.csv --reasons 2 --out {out} --json")
    read = {"csv": pd.read_csv, "xlsx": pd.read_excel, "parquet": pd.read_parquet}[out[4:]]
    found, expected = read(out), model.reasons(rows, 2)
    names = expected["reason_2"].fillna("").replace("=1+1", "'=1+1" if "csv" in out else "=1+1")
    assert found["score_reason_2"].fillna("").tolist() == names.tolist()
    assert names.str.endswith("=1+1").any()
    assert found["score_effect_1"].to_numpy() == pytest.approx(expected["effect_1"], nan_ok=True)
    assert "score_other_effects" in done.json["columns"]
    (note,) = [note for note in done.json["note_details"] if note["code"] == "reasons"]
    assert "average" in note["fields"]["reference"]
    assert note["text"] in done.json["notes"]
