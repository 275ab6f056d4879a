"""Tables and sparse arrays give the answer of the dense one-hot array, built here by hand."""

import datetime
import functools
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse as sp

import fairfront as ff
from tests import oracles

N = 240
Z, A, y, _ = ff.datasets.make_synthetic(N, 3, seed=5)
WEIGHT = np.random.default_rng(0).uniform(0.5, 2, N)


def cycle(*values):
    return [values[k % len(values)] for k in range(N)]


COLUMNS = {
    "debt": Z[:, 0].tolist(),
    "town": [["Ayr", "Bath", "Cork"][k] for k in np.digitize(Z[:, 1], [-0.5, 0.5])],
    "job": cycle("clerk", "smith", None, "clerk", "clerk"),
    "owner": ["yes" if z > 0 else "no" for z in Z[:, 2]],
    "insured": cycle(True, False, False, None, True, True, False),
    "children": cycle(0, 2, 1, 3, 0, 1, 1, 4, 0, 0, None),
    "rate": [Decimal(f"{z:.2f}") for z in Z[:, 2]],
}


def by_hand():
    features = {}
    for name, values in COLUMNS.items():
        if isinstance(values[0], str):
            text = np.array([value or "<missing>" for value in values])
            levels = np.unique(text)
            features |= {
                f"{name}={level}": text == level for level in levels[int(len(levels) == 2) :]
            }
            continue
        numbers = np.array([np.nan if value is None else float(value) for value in values])
        absent = np.isnan(numbers)
        mean = np.average(numbers[~absent], weights=WEIGHT[~absent])
        features[name] = np.where(absent, mean, numbers)
        features |= {f"{name}=<missing>": absent} if absent.any() else {}
    return tuple(features), np.column_stack(list(features.values())).astype(float)


NAMES, DENSE = by_hand()


def arrow():
    return pa.table(COLUMNS | {"job": pa.array(COLUMNS["job"]).dictionary_encode()})


TABLES = {
    "pandas": lambda: pd.DataFrame(COLUMNS),
    "objects": lambda: pd.DataFrame(COLUMNS, dtype=object),
    "nullable": lambda: pd.DataFrame(COLUMNS).convert_dtypes(),
    "categorical": lambda: pd.DataFrame(COLUMNS).astype(
        {"job": "category", "town": pd.CategoricalDtype(["Cork", "unused", "Bath", "Ayr"])}
    ),
    "arrow-backed": lambda: arrow().to_pandas(types_mapper=pd.ArrowDtype),
    "arrow": arrow,
    "polars": lambda: pl.DataFrame(COLUMNS).cast(
        {"job": pl.Categorical, "town": pl.Enum(["Cork", "Bath", "Ayr"])}
    ),
}


def balanced(X, hypothesis="linear"):
    options = {"hypothesis": hypothesis, "sample_weight": WEIGHT, "gain": "absolute"}
    return ff.trace_frontier(X, A, y, 2, **options).select(max_gap=0)


@functools.cache
def dense_model(hypothesis):
    return balanced(DENSE, hypothesis).model


def test_the_dense_answer_is_the_plain_programs():
    C = oracles.contrasts(A, y, weight=WEIGHT)[0]
    loss = oracles.squared_loss(dense_model("linear").predict_score(DENSE), y, WEIGHT)
    wanted = oracles.row_by_row(DENSE, y, np.vstack([C, -C]), 0, weight=WEIGHT)
    assert loss == pytest.approx(wanted, abs=1e-8)


@pytest.mark.parametrize("hypothesis", ["linear", "logistic"])
@pytest.mark.parametrize("kind", TABLES)
def test_a_table_gives_the_dense_answer(kind, hypothesis):
    result, wanted = balanced(TABLES[kind](), hypothesis), dense_model(hypothesis)
    assert result.model.feature_names == NAMES
    assert result.model.coef == pytest.approx(wanted.coef, abs=1e-6)
    for make in TABLES.values():
        scores = result.model.predict_score(make())
        assert scores == pytest.approx(wanted.predict_score(DENSE), abs=1e-6)
    (note,) = [note for note in result.notes if note.code == "missing_values"]
    assert note.fields["columns"] == [["job", 48], ["insured", 34], ["children", 21]]


@pytest.mark.parametrize("hypothesis", ["linear", "logistic"])
@pytest.mark.parametrize("make", [sp.csr_array, sp.csc_matrix, sp.coo_array, sp.lil_matrix])
def test_sparse_input_gives_the_dense_answer(make, hypothesis):
    model, wanted = balanced(make(DENSE), hypothesis).model, dense_model(hypothesis)
    for rows in (DENSE, make(DENSE)):
        assert model.predict_score(rows) == pytest.approx(wanted.predict_score(DENSE), abs=1e-6)


@pytest.mark.parametrize("hypothesis", ["linear", "logistic"])
@pytest.mark.parametrize("as_text", [False, True])
def test_one_hot_features_are_never_expanded(as_text, hypothesis):
    n, width = 60_000, 200
    _, groups, labels, _ = ff.datasets.make_synthetic(n, 1)
    codes = (np.arange(n) + groups) % width
    X = (
        pd.DataFrame({"code": pd.Categorical(codes)})
        if as_text
        else sp.eye_array(width).tocsr()[codes]
    )
    dense_model(hypothesis)  # so that imports are not counted
    tracemalloc.start()
    try:
        frontier = ff.trace_frontier(X, groups, labels, 2, hypothesis=hypothesis, gain="absolute")
        frontier.baseline.model.predict_score(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < n * width * 8 / 4


def test_parts_that_see_different_values_agree(monkeypatch):
    table = pd.DataFrame(COLUMNS, dtype=object)
    order = np.lexsort([table[name].isna() for name in ("job", "children", "insured")])
    monkeypatch.setattr("fairfront.data.passes.PART_ROWS", 7)
    result = ff.solve_gamma_fair(
        table.iloc[order], A[order], y[order], 0, sample_weight=WEIGHT[order]
    )
    assert result.model.feature_names == NAMES
    assert result.model.coef == pytest.approx(dense_model("linear").coef, abs=1e-6)


def test_what_training_did_not_see_is_scored_as_the_average_and_warned_of():
    table = pd.DataFrame(COLUMNS)
    model = balanced(table, "logistic").model
    new = table.assign(town="Derry", owner=None, debt=np.nan)
    average = DENSE.copy()
    unseen = [k for k, name in enumerate(NAMES) if name.startswith(("town", "owner", "debt"))]
    average[:, unseen] = np.average(DENSE[:, unseen], axis=0, weights=WEIGHT)
    with pytest.warns(UserWarning, match=r"'debt'\D+240\b.*'town'\D+240\b.*'owner'\D+240\b"):
        scores = model.predict_score(new)
    assert scores == pytest.approx(dense_model("logistic").predict_score(average), abs=1e-6)


@pytest.mark.parametrize("dtype", [object, "str", "category", "datetime64[ns]", "Int64"])
def test_an_empty_column_is_missing_whatever_its_type(dtype):
    table = pd.DataFrame(COLUMNS)
    model = balanced(table).model
    empty = pd.Series([None] * N, dtype=object).astype("string" if dtype == "str" else dtype)
    scores = model.predict_score(table.assign(children=empty, job=empty))
    wanted = model.predict_score(table.assign(children=np.nan, job=np.nan))
    np.testing.assert_array_equal(scores, wanted)


@pytest.mark.parametrize(
    ("odd", "plain"),
    [
        (pd.arrays.FloatingArray(np.array(cycle(1, 2, np.nan)), np.zeros(N, bool)), (1, 2, None)),
        (cycle(Decimal("1.5"), 2, 3.5, True, pd.NA), (1.5, 2, 3.5, 1, None)),
        (cycle(Decimal(1), Decimal(3), Decimal("NaN")), (1, 3, None)),
        (pd.Series(cycle("a", "b", pd.NaT), dtype=object), ("a", "b", None)),
        (cycle("1", " 2.5", "1,200.5", "n/a", ""), (1, 2.5, 1200.5, None, None)),
        (cycle("1,5", "2", "1.200"), (1.5, 2, 1200)),
        (cycle("5%", "12.5 %", "40%"), (0.05, 0.125, 0.4)),
        (cycle("$5", "($12)", "40"), (5, -12, 40)),
        (cycle("a", "b", "a", "A ", "b", " "), ("a", "b", "a", "a", "b", None)),
        (pd.arrays.SparseArray(cycle(0.0, 0.0, 2.0), fill_value=0), (0, 0, 2)),
    ],
)
def test_odd_columns_read_as_their_plain_forms(odd, plain):
    tables = [pd.DataFrame({"z": Z[:, 0], "c": values}) for values in (odd, cycle(*plain))]
    got, wanted = (balanced(table).model for table in tables)
    assert got.feature_names == wanted.feature_names
    assert got.predict_score(tables[0]) == pytest.approx(wanted.predict_score(tables[1]), abs=1e-9)


def test_columns_are_found_by_name_and_the_table_is_left_alone():
    table = pd.DataFrame(COLUMNS)
    model = balanced(table).model
    shuffled = table.iloc[:, ::-1].assign(id=[f"u{k}" for k in range(N)])
    np.testing.assert_array_equal(model.predict_score(shuffled), model.predict_score(table))
    pd.testing.assert_frame_equal(table, pd.DataFrame(COLUMNS))
    with pytest.raises(ff.InputError, match="'town'"):
        model.predict_score(table.drop(columns="town"))
    respelt = table.astype({"debt": str}).assign(town=" " + table["town"].str.upper())
    np.testing.assert_array_equal(model.predict_score(respelt), model.predict_score(table))
    for word in ("ten", "5%", "1,200"):
        with pytest.raises(ff.InputError, match=r"'debt'.*row 0\b"):
            model.predict_score(table.assign(debt=word))


def test_repeated_names_get_suffixes_that_are_free():
    table = pd.DataFrame(Z, columns=["a", "a", "a.1"])
    model = balanced(table).model
    assert model.feature_names == ("a", "a.2", "a.1")
    assert model.predict_score(table) == pytest.approx(balanced(Z).model.predict_score(Z))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([f"u{k}" for k in range(N)], r"\b240\b.*identifier"),
        ([None if k % 4 else f"u{k}" for k in range(N)], "identifier"),
        (cycle(datetime.date(2020, 1, 1), None), r"\bdate.*numbers"),
        (cycle(datetime.datetime(2020, 1, 1, 9)), "datetime.*numbers"),
        (cycle(datetime.timedelta(1)), "timedelta.*numbers"),
        (cycle("1", "2", "3", "many"), "'many'"),
        (cycle("1,200", "2,300", "999"), "numbers as text"),
        (cycle("1%", "2%", "3"), "numbers as text"),
        (cycle([1], [2]), r"\b(list|ndarray)\b"),
        (cycle(1.0, np.inf), r"infinite.*row 1\b"),
    ],
)
def test_unusable_columns_are_refused_by_name(values, message, make):
    with pytest.raises(ff.InputError, match=f"'bad'.*{message}"):
        balanced(make({"z": Z[:, 0], "bad": values}))


@pytest.mark.parametrize(
    ("values", "message"), [(cycle(1, "n/a"), "'n/a'"), (cycle(1, 10**400), "large")]
)
def test_unusable_objects_are_refused_by_name(values, message):
    with pytest.raises(ff.InputError, match=f"'bad'.*{message}"):
        balanced(pd.DataFrame({"bad": pd.Series(values, dtype=object)}))


def column_of(values, **options):
    result = ff.solve_gamma_fair(pd.DataFrame({"c": values}), A, y, np.inf, **options)
    return result.model


def test_codes_and_declared_categories_are_no_numbers():
    assert column_of(pd.Categorical(cycle("1", "2", "3"))).feature_names == ("c=1", "c=2", "c=3")
    assert column_of(cycle("01", "02")).feature_names == ("c=02",)


@pytest.mark.parametrize("on_dask", [False, True])
def test_only_all_the_parts_say_whether_text_is_numbers(on_dask):
    def fitted(values):
        table = pd.DataFrame({"c": values})
        if on_dask:
            table = pytest.importorskip("dask.dataframe").from_pandas(table, 3)
        return ff.solve_gamma_fair(table, A, y, np.inf).model

    assert fitted(np.repeat(["1", "2", "3+"], 80)).feature_names == ("c=1", "c=2", "c=3+")
    text, numbers = np.repeat(["1.200", "2,5", "?"], 80), np.repeat([1200, 2.5, np.nan], 80)
    assert fitted(text).coef == pytest.approx(column_of(numbers).coef, abs=1e-7)


@pytest.mark.parametrize(
    ("sizes", "features", "pooled"),
    [
        ({"a": 120, "b": 110, "x": 9, "y": 1}, ("c=<rare>", "c=a", "c=b"), True),
        ({"a": 120, "b": 110, "x": 10}, ("c=a", "c=b", "c=x"), False),
        ({"a": 120, "b": 119, "y": 1}, ("c=b",), True),
        ({"a": 231, "y": 9}, ("c=a",), True),
    ],
)
def test_new_levels_join_the_rare_ones_or_get_no_decision(sizes, features, pooled):
    levels = np.repeat(list(sizes), list(sizes.values()))
    model = column_of(levels)
    assert model.feature_names == features
    new = pd.DataFrame({"c": ["a", "y", "new", None, " ", "N/A"]})
    assert (model.unfamiliar(new) == "").tolist() == [True, pooled, pooled, False, False, False]
    assert (model.unfamiliar(pd.DataFrame({"c": levels})) == "").all()
    if pooled:
        rate = y[-10:].mean() if "c=<rare>" in features else y.mean()
        assert model.predict_score(new[1:3]) == pytest.approx([rate, rate], abs=1e-6)


@pytest.mark.parametrize("rare", [["x"], ["x"] * 6 + ["y"] * 6])
@pytest.mark.parametrize("new", [("A1", "B1", "C1"), ("a", "b", "renamed"), (1, 2, 3)])
def test_a_recoded_column_does_not_fall_into_its_pool(rare, new):
    model = column_of([*rare, *cycle("a", "b", "c")[len(rare) :]])
    values = pd.Series(cycle(*new))
    assert ((model.unfamiliar(values.to_frame("c")) == "") == values.isin(["a", "b"])).all()


def test_a_count_with_an_open_end_is_categories():
    assert len(column_of(cycle("0", "1", "2", "3+")).feature_names) == 4


@pytest.mark.parametrize("container", [pd.DataFrame, np.asarray])
def test_fractions_for_percentages_and_negative_codes_are_unfamiliar(container):
    percent = np.linspace(0, 60, N)[:, None]
    model = ff.solve_gamma_fair(container(percent), A, y, np.inf).model
    assert (model.unfamiliar(container(percent / 100)) != "").all()
    assert (model.unfamiliar(container(percent[: N // 4])) == "").all()
    why = model.unfamiliar(container([[0], [-0.5], [-1], [-99]]))
    assert (why == "").tolist() == [True, True, False, False]


@pytest.mark.parametrize("copied", ["group", "label"])
def test_a_blurred_copy_is_refused_but_a_good_predictor_is_not(copied):
    side = np.asarray(A[0] == A if copied == "group" else y, dtype=float)
    noise = np.random.default_rng(0).normal(size=N)
    with pytest.raises(ff.InputError, match=f"{copied}.*'c'"):
        column_of(side + noise / 30)
    assert column_of(side + noise / 3).feature_names == ("c",)


def test_one_huge_value_does_not_silence_its_column_when_rows_are_few():
    rng = np.random.default_rng(0)
    X, group = rng.normal(size=(90, 3)), rng.integers(0, 2, 90)
    good = rng.logistic(size=90) < 2 * X[:, 0]
    row, slopes = np.argmax(good * X[:, 0]), []
    for X[row, 0] in (3, 1e5):
        result = ff.solve_gamma_fair(X, group, good, np.inf, hypothesis="logistic")
        assert "regularised" in [note.code for note in result.notes]
        slopes.append(result.model.coef[0])
    assert slopes[1] == pytest.approx(slopes[0], rel=0.15)


def test_counts_fill_a_level_but_survey_weights_do_not():
    rows = pd.DataFrame({"c": COLUMNS["town"], "A": A, "y": y})
    lines = rows.value_counts().reset_index()
    counted = ff.solve_gamma_fair(
        lines[["c"]], lines["A"], lines["y"], np.inf, sample_weight=lines["count"]
    )
    assert counted.model.predict_score(rows) == pytest.approx(
        column_of(rows["c"]).predict_score(rows), abs=1e-6
    )
    surveyed = column_of(["lone", *rows["c"][1:]], sample_weight=np.full(N, 500))
    assert "c=lone" not in surveyed.feature_names


@functools.cache
def lender():
    table = pd.DataFrame({"pay": 5e4 + 8e3 * Z[:, 0], "town": COLUMNS["town"]})
    table["rate"] = [f"{20 + 3 * z:.1f}%" for z in Z[:, 2]]
    options = {"max_gap": 1, "approval_rate": 0.5, "hypothesis": "logistic"}
    return table, ff.solve_policy(table, A, y, **options)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("pay", np.nan),
        ("pay", 9_999_999),
        ("town", "Derry"),
        ("town", ""),
        ("rate", "20"),
        ("rate", "n/a"),
    ],
)
def test_no_decision_rests_on_a_kind_of_value_that_training_lacked(name, value):
    table, policy = lender()
    new = table.set_axis(range(100, 100 + N))
    new.loc[107, name] = value
    why = policy.search.rule.unfamiliar(new)
    assert why[why != ""].index.tolist() == [107]
    assert name in why[107]
    with pytest.raises(ff.InputError, match=rf"'{name}'.*row 7\b"):
        policy.decide(new)
    np.testing.assert_array_equal(policy.decide(new[why == ""]), np.delete(policy.decide(table), 7))


@pytest.mark.parametrize("rows", [1, N])
@pytest.mark.parametrize("factor", [1e-3, 12])
def test_another_unit_gets_no_decision(factor, rows):
    table, policy = lender()
    new = table.assign(pay=table["pay"] * factor)[:rows]
    assert (policy.search.rule.unfamiliar(new) != "").all()


def test_the_next_year_is_not_far_from_training():
    model = column_of(cycle(2019, 2020, 2021, 2022))
    assert (model.unfamiliar(pd.DataFrame({"c": cycle(2023)})) == "").all()
