"""Dask collections give the in-memory answers, however they are cut and wherever they run."""

import itertools
import os
import signal
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import fairfront as ff

dask = pytest.importorskip("dask")
callbacks = pytest.importorskip("dask.callbacks")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

N = 6000
CHANGING_ROWS = r"\.persist\(\)"  # the remedy for rows that differ when they are read again


@pytest.fixture(scope="module")
def table():
    X, A, y, _ = ff.datasets.make_synthetic(N, 3, n_groups=3)
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(X, columns=list("abc"))
    frame["town"] = rng.choice(["Bern", "Graz", "Linz"], N)
    frame.loc[N - 40 :, "town"] = "Ulm"  # a category that only the last partition holds
    frame.loc[rng.choice(N, 50), "b"] = np.nan
    frame["group"], frame["pair"], frame["y"] = A, np.where(A > 0, "p", "q"), y
    frame["weight"] = rng.integers(0, 3, N)
    # Sorted, so that early partitions hold a single group.
    return pd.concat([frame[: N // 2].sort_values("group"), frame[N // 2 :]], ignore_index=True)


FEATURES = ["a", "b", "c", "town"]


def cut(values, edges):
    parts = [dask.delayed(values.iloc[a:b]) for a, b in itertools.pairwise(edges)]
    return dd.from_delayed(parts, meta=values.iloc[:0], verify_meta=False)


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster, set_as_default=False) as connected:
        yield connected


def assert_same(spread, local):
    assert spread.baseline.loss == pytest.approx(local.baseline.loss, abs=1e-9)
    assert spread.baseline.imbalance == pytest.approx(local.baseline.imbalance, abs=1e-5)
    # Each is certified to lie within 2·tol of the exact answer, and they aim within tol/2 of it.
    assert spread.imbalance == pytest.approx(local.imbalance, abs=2e-4)
    slope = local.shadow_prices["imbalance"]
    moved = slope * (local.imbalance - spread.imbalance)
    assert spread.loss == pytest.approx(local.loss + moved, abs=2e-7)
    assert spread.certificate.max_violation <= 1e-4
    assert spread.eta == pytest.approx(local.eta, rel=1e-12)


@pytest.mark.parametrize("hypothesis", ["linear", "logistic"])
@pytest.mark.parametrize(
    ("notion", "group"),
    [
        ("equal_opportunity", "pair"),
        ("predictive_equality", "pair"),
        ("equalized_odds", "group"),
        ("demographic_parity", "group"),
    ],
)
def test_frames_cut_differently_give_the_in_memory_answer(table, hypothesis, notion, group):
    options = {"hypothesis": hypothesis, "notion": notion, "gain": "absolute"}
    X, A, y, weight = table[FEATURES], table[group], table["y"], table["weight"]
    local = ff.solve_gamma_fair(X, A, y, 0.005, sample_weight=weight, **options)
    assert 0 < local.imbalance < local.baseline.imbalance
    parts = cut(X, [0, 500, 500, 4000, N]), cut(A, [0, 1, 5000, N]), cut(y, [0, N])
    with dask.config.set(scheduler="synchronous"):
        spread = ff.solve_gamma_fair(*parts, 0.005, sample_weight=weight.to_numpy(), **options)
        scores = spread.model.predict_score(parts[0])
        assert dask.is_dask_collection(scores)
        np.testing.assert_allclose(scores.compute(), spread.model.predict_score(X), atol=1e-14)
    assert_same(spread, local)


@pytest.mark.parametrize("hypothesis", ["linear", "logistic"])
def test_frontier_of_arrays_holds_real_figures(hypothesis):
    X, A, y, _ = ff.datasets.make_synthetic(N, 4)
    parts = da.from_array(X, (1700, 3)), da.from_array(A, 2500), da.from_array(y[:, None], 999)
    frontier = ff.trace_frontier(*parts, 10, hypothesis=hypothesis)
    local = ff.trace_frontier(X, A, y, hypothesis=hypothesis)
    assert len(frontier.points) == 10
    assert frontier.effective_unfairness == pytest.approx(local.effective_unfairness, rel=0.02)
    for point in frontier.points:
        scores = point.model.predict_score(X)
        gap = scores[(A == 1) & (y == 1)].mean() - scores[(A == 0) & (y == 1)].mean()
        assert point.imbalance == pytest.approx(gap, abs=1e-12)
        if hypothesis == "linear":
            raw = X @ point.model.coef + point.model.intercept
            assert np.abs(raw - 0.5).max() <= 0.5 + 1e-7


def test_group_probabilities_and_a_model_that_uses_the_group():
    X, A, y, _ = ff.datasets.make_synthetic(2000, 2)
    shares = np.column_stack([0.8 - 0.6 * A, 0.2 + 0.6 * A])
    options = {"hypothesis": ff.Linear(use_group="intercept"), "gain": "absolute"}
    local = ff.solve_gamma_fair(X, ff.GroupProbabilities(shares), y, 0.005, **options)
    parts = da.from_array(X, (700, 2)), ff.GroupProbabilities(da.from_array(shares, (900, 1)))
    spread = ff.solve_gamma_fair(*parts, y, 0.005, **options)
    assert_same(spread, local)
    expected = spread.model.predict_score(X, ff.GroupProbabilities(shares))
    np.testing.assert_allclose(spread.model.predict_score(*parts).compute(), expected, atol=1e-14)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("a", np.inf, f"'a'.*infinite.*row {N - 1}"),
        ("y", 2, r"\by\b.*0, 1, 2"),
        ("pair", None, rf"\bA\b.*missing.*row {N - 1}"),
        ("weight", -1, f"sample_weight.*negative.*row {N - 1}"),
    ],
)
def test_a_bad_value_in_the_last_partition_is_placed(table, column, value, message):
    spoiled = table.copy()
    spoiled.loc[N - 1, "weight"] = 1
    spoiled.loc[N - 1, column] = value
    parts = cut(spoiled, [0, 2000, 4000, N])
    with pytest.raises(ff.InputError, match=message):
        ff.solve_gamma_fair(
            parts[FEATURES], parts["pair"], parts["y"], 0.1, sample_weight=parts["weight"]
        )


@pytest.mark.parametrize(("last", "copied"), [("P", True), ("Q", False)])
def test_a_copy_of_the_group_is_judged_on_all_partitions(table, last, copied):
    # With "Q", the column follows the group within each partition, but not across them.
    code = (table["pair"] == "p") ^ ((table.index >= 4000) & (last == "Q"))
    X = cut(table[FEATURES].assign(code=1.0 + code), [0, 500, 4000, N])
    with pytest.raises(ff.InputError, match=r"group.*'code'") if copied else nullcontext():
        ff.solve_gamma_fair(X, table["pair"], table["y"], 0.1)


def test_lengths_and_indexes_must_agree(table):
    X, A, y = cut(table[FEATURES], [0, 2000, N]), table["pair"], table["y"]
    with pytest.raises(ff.InputError, match=rf"\bA\b.*{N - 1:,}"):
        ff.solve_gamma_fair(X, cut(A, [0, N - 1]), y, 0.1)
    with pytest.raises(ff.InputError, match=r"index.*\bX\b.*\by\b"):
        ff.solve_gamma_fair(X, A, cut(y[::-1], [0, N]), 0.1)


def test_jobs_that_need_the_rows_refuse_without_reading_them(table):
    def unreadable(part):
        raise AssertionError("The table was read.")

    lazy = cut(table, [0, N]).map_partitions(unreadable, meta=table.iloc[:0])
    X, A, y, scores = table[FEATURES], table["pair"], table["y"], np.full(N, 0.5)
    correction = ff.load(Path(__file__).parent / "saved/format-1/correction.json")
    for job in (
        lambda: ff.audit(scores, lazy[FEATURES], A, y),
        lambda: ff.audit(scores, X, lazy["pair"], y),
        lambda: ff.cross_validate(lazy[FEATURES], A, y),
        lambda: ff.cross_validate(X, A, lazy["y"]),
        lambda: ff.compare({"one": scores}, A, lazy["y"], calibrate=True),
        lambda: ff.GammaFairClassifier().fit(X, y, sensitive_features=A).predict(lazy[FEATURES]),
        lambda: correction.predict_score(lazy[FEATURES], scores=scores),
    ):
        with pytest.raises(ff.InputError, match="Dask"):
            job()


@pytest.mark.parametrize("use_group", [None, "intercept"])
def test_filtered_parquet_is_scored_and_evaluated(table, tmp_path, use_group):
    dd.from_pandas(table, npartitions=12).to_parquet(tmp_path)
    lazy, kept = dd.read_parquet(tmp_path).query("a > -1"), table.query("a > -1")
    hypothesis = ff.Linear(use_group=use_group)
    result = ff.solve_gamma_fair(
        kept[FEATURES], kept["pair"], kept["y"], 0.01, hypothesis=hypothesis
    )
    scores = result.model.predict_score(lazy[FEATURES], lazy["pair"])
    expected = result.model.predict_score(kept[FEATURES], kept["pair"])
    np.testing.assert_allclose(scores.compute(), expected, atol=1e-12)
    assert ff.evaluate(scores, lazy["pair"], lazy["y"]).loss == pytest.approx(result.loss, abs=1e-8)


def test_scores_that_use_the_group_attach_to_their_frame(table, tmp_path):
    dd.from_pandas(table, npartitions=3).to_parquet(tmp_path, write_index=False)
    lazy, kind = dd.read_parquet(tmp_path), ff.Linear(use_group="intercept")
    model = ff.solve_gamma_fair(
        table[FEATURES], table["pair"], table["y"], 1, hypothesis=kind
    ).model
    expected = model.predict_score(table, table["pair"])
    np.testing.assert_allclose(model.predict_score(lazy, lazy["pair"]).compute(), expected)
    keyed = dd.from_pandas(table.assign(id=np.arange(N)), npartitions=4)
    joined = keyed[["id", *FEATURES]].merge(keyed[["id", "pair"]].repartition(npartitions=3))
    found = model.predict_score(joined, joined["pair"]).compute()
    np.testing.assert_allclose(np.sort(found), np.sort(expected), atol=1e-12)
    scored = lazy.assign(s=model.predict_score(lazy[FEATURES], lazy["pair"])).compute()
    np.testing.assert_allclose(scored["s"], expected, atol=1e-12)
    apart = model.predict_score(cut(table, [0, 10, N]), cut(table["pair"], [0, 5000, N]))
    np.testing.assert_allclose(apart.compute(), expected, atol=1e-12)
    spoiled = cut(table.assign(a=np.where(table.index == N - 1, np.inf, 0)), [0, 4000, N])
    with pytest.raises(ff.InputError, match=r"partition 1\b.*\brow 1999"):
        model.predict_score(spoiled, spoiled["pair"]).compute()


def test_other_dask_objects_are_refused(table):
    X, A, y = table[FEATURES], table["pair"], table["y"]
    with pytest.raises(ff.InputError, match=r"\bX\b.*Delayed"):
        ff.solve_gamma_fair(dask.delayed(X), A, y, 0.1)
    with pytest.raises(ff.InputError, match=r"sample_weight.*Scalar"):
        ff.solve_gamma_fair(X, A, y, 0.1, sample_weight=cut(y, [0, N]).sum())


def test_a_task_holds_one_file_and_no_unused_column(table, tmp_path):
    wide = table.assign(**{f"unused{k}": 0.0 for k in range(30)})
    dd.from_pandas(wide, npartitions=10).to_parquet(tmp_path)
    lazy, held = dd.read_parquet(tmp_path), []
    with callbacks.Callback(posttask=lambda key, result, *_: held.append(result)):
        result = ff.solve_gamma_fair(lazy[FEATURES], lazy["pair"], lazy["y"], 0.01)
        ff.evaluate(result.model.predict_score(lazy[FEATURES]), lazy["pair"], lazy["y"])
    frames = [pd.DataFrame(part) for part in held if isinstance(part, pd.DataFrame | pd.Series)]
    assert max(map(len, frames)) == N // 10
    assert not any("unused0" in part for part in frames)


@pytest.mark.parametrize(
    "plan",
    [
        lambda lazy: lazy.repartition(npartitions=2),
        lambda lazy: lazy.set_index("a", drop=False),
        lambda lazy: dd.concat([lazy.partitions[:2], lazy.partitions[2:]]),
    ],
)
def test_a_frame_that_dask_must_first_rearrange(table, plan):
    lazy = plan(dd.from_pandas(table, npartitions=3))
    results = [
        ff.solve_gamma_fair(t[FEATURES], t["pair"], t["y"], 0.01, hypothesis="linear")
        for t in (lazy, table)
    ]
    assert_same(*results)


@pytest.mark.parametrize(
    "plan",
    [
        lambda left, right: left.merge(right, on="id"),
        lambda left, right: left.merge(right, on="id").sort_values("weight"),
        lambda left, right: left.merge(right, on="id").shuffle("c", ignore_index=True),
    ],
)
def test_rows_stay_together_through_a_shuffle(table, tmp_path, plan):
    keyed = table.assign(id=np.arange(N))
    sides = keyed[["id", *FEATURES]], keyed[["id", "pair", "y", "weight"]][::-1]
    for name, side, count in zip("lr", sides, (4, 3), strict=True):
        dd.from_pandas(side, count, sort=False).to_parquet(tmp_path / name, write_index=False)
    lazy = plan(*(dd.read_parquet(tmp_path / name) for name in "lr"))
    spread, local = (
        ff.solve_gamma_fair(t[FEATURES], t["pair"], t["y"], 0.01, gain="absolute")
        for t in (lazy, table)
    )
    assert_same(spread, local)
    scores = spread.model.predict_score(lazy[FEATURES])
    assert ff.evaluate(scores, lazy["pair"], lazy["y"]).loss == pytest.approx(spread.loss, abs=1e-9)


@pytest.mark.parametrize("hypothesis", ["linear", "logistic"])
def test_rows_that_change_between_passes_are_refused(table, hypothesis):
    seeds = itertools.count()
    X = da.from_array(table[["a", "c"]].to_numpy(), (3000, 2))
    X = X.map_blocks(lambda rows: np.random.default_rng(next(seeds)).permutation(rows), dtype=float)
    with pytest.raises(ff.InputError, match=CHANGING_ROWS):
        ff.solve_gamma_fair(X, table["pair"], table["y"], 0.01, hypothesis=hypothesis)


def test_awkward_columns_are_not_taken_for_changing_rows(table):
    k = np.arange(N)
    X = table[["a"]].assign(
        rounded=np.where(k % 3, 0.3, 0.1 + 0.2),
        zero=0.0,
        usual=7.0 * (k % 50 > 0),
        time=1.7e18 + 1e9 * table["c"],
    )
    A, y = table["pair"], table["y"]
    assert_same(*(ff.solve_gamma_fair(x, A, y, 0.01) for x in (cut(X, [0, 1000, N]), X)))


def test_a_partition_of_weight_zero_is_dropped(table):
    X, A, y = table[FEATURES], table["pair"], table["y"]
    weight = (np.arange(N) >= 1000).astype(float)
    spread = ff.solve_gamma_fair(cut(X, [0, 1000, N]), A, y, 0.01, sample_weight=weight)
    assert_same(spread, ff.solve_gamma_fair(X[1000:], A[1000:], y[1000:], 0.01))


@pytest.mark.parametrize("n_groups", [2, 3])
def test_points_that_share_a_long_partition_count_every_row(n_groups):
    X, A, y, _ = ff.datasets.make_synthetic(20_000, 4, n_groups=n_groups)
    frontier = ff.trace_frontier(da.from_array(X, X.shape), A, y, 6, hypothesis="logistic")
    local = ff.trace_frontier(X, A, y, hypothesis="logistic")
    assert frontier.effective_unfairness == pytest.approx(local.effective_unfairness, rel=0.02)
    for point in frontier.points:
        scores = point.model.predict_score(X)
        means = [scores[(group == A) & (y == 1)].mean() for group in range(n_groups)]
        assert abs(point.imbalance) == pytest.approx(np.ptp(means), abs=1e-12)
        assert point.loss == pytest.approx(log_loss(y, scores), abs=1e-12)


@pytest.mark.parametrize(("hypothesis", "most"), [("linear", 25), ("logistic", 60)])
def test_passes_are_few(hypothesis, most):
    X, A, y, _ = ff.datasets.make_synthetic(40_000, 5)
    reads = []

    def read(block):
        reads.append(len(block))
        return block

    lazy = da.from_array(X, (20_000, 5)).map_blocks(read, meta=X[:0])
    with dask.config.set(scheduler="synchronous"):
        result = ff.solve_gamma_fair(lazy, A, y, 0.01, hypothesis=hypothesis, gain="absolute")
    assert 0 < result.imbalance < result.baseline.imbalance
    assert 4 <= sum(reads) / len(X) <= most


@pytest.mark.parametrize("hypothesis", ["linear", "logistic"])
def test_a_cluster_that_loses_a_worker_gives_the_same_answer(table, client, hypothesis, tmp_path):
    X, A, y = table[FEATURES], table["pair"], table["y"]
    options = {"hypothesis": hypothesis, "gain": "absolute"}
    workers = set(client.run(os.getpid).values())

    def read(part, folder=tmp_path):
        # The twentieth read kills the worker that is making it, in mid-pass.
        with (folder / "reads").open("a") as log:
            log.write(".")
        if (folder / "reads").stat().st_size >= 20 and not (folder / "killed").exists():
            (folder / "killed").write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return part

    lazy = cut(X, [0, 1500, 3000, 4500, N]).map_partitions(read, meta=X.iloc[:0])
    with client.as_current():
        spread = ff.solve_gamma_fair(lazy, A, y, 0.005, **options)
    # A cluster that is closed while it still restarts the worker may hang.
    client.wait_for_workers(2, timeout=120)
    assert int((tmp_path / "killed").read_text()) in workers
    assert_same(spread, ff.solve_gamma_fair(X, A, y, 0.005, **options))


MAPPED = {
    "around": ff.Around("old"),
    "boosted": ff.Boosted(),
    "scorecard": ff.Scorecard(max_norm=None),
}


@pytest.fixture(scope="module")
def scored():
    X, A, y, bayes = ff.datasets.make_synthetic(1500, 2)
    return pd.DataFrame(X, columns=["a", "b"]).assign(old=bayes), pd.Series(A), pd.Series(y)


def trace(X, A, y, name):
    return ff.trace_frontier(X, A, y, 3, hypothesis=MAPPED[name], gain="absolute")


@pytest.mark.parametrize("name", MAPPED)
def test_mapped_rows_are_stored_for_the_job_and_no_longer(scored, name, tmp_path):
    (X, A, y), files = scored, []

    def read(part):
        files.append(len(list(tmp_path.glob("*/*"))))
        return part

    lazy = cut(X, [0, 700, 700, 1500]).map_partitions(read, meta=X.iloc[:0])
    with dask.config.set(scheduler="synchronous", temporary_directory=str(tmp_path)):
        spread = trace(lazy, A, y, name)
    # Once they are stored, nothing reads the input again.
    assert max(files) < 2
    assert len(files) <= 30
    assert not list(tmp_path.iterdir())
    ends = [[(p.loss, p.imbalance) for p in f.points[::2]] for f in (spread, trace(X, A, y, name))]
    np.testing.assert_allclose(*ends, atol=1e-5)


def test_an_interrupted_job_leaves_no_file(scored, tmp_path):
    X, A, y = scored

    def read(part):
        if list(tmp_path.glob("*/*")):
            raise KeyboardInterrupt
        return part

    lazy = cut(X, [0, 700, 1500]).map_partitions(read, meta=X.iloc[:0])
    options = {"scheduler": "synchronous", "temporary_directory": str(tmp_path)}
    with dask.config.set(options), pytest.raises(KeyboardInterrupt):
        trace(lazy, A, y, "around")
    assert not list(tmp_path.iterdir())


def test_a_folder_that_cannot_hold_temporary_files_is_named(scored, tmp_path):
    X, A, y = scored
    with (
        dask.config.set(temporary_directory=str(tmp_path / "absent")),
        pytest.raises(ff.InputError, match=r"No such.*DASK_TEMPORARY_DIRECTORY"),
    ):
        trace(cut(X, [0, 1500]), A, y, "around")


def test_a_cluster_stores_mapped_rows_on_its_workers_and_frees_them(scored, client, tmp_path):
    X, A, y = scored
    with client.as_current(), dask.config.set(temporary_directory=str(tmp_path / "absent")):
        spread = trace(cut(X, [0, 700, 1500]), A, y, "scorecard")
    assert spread.baseline.loss == pytest.approx(trace(X, A, y, "scorecard").baseline.loss)
    deadline = time.monotonic() + 30
    while any(client.has_what().values()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(client.has_what().values())


@pytest.mark.parametrize("name", [*MAPPED, "policy"])
def test_rows_that_change_before_a_draw_are_refused(scored, name):
    (X, A, y), rng = scored, np.random.default_rng(0)

    def shuffled(part):
        return part.sample(frac=1, random_state=rng).set_index(part.index)

    lazy = cut(X, [0, 1500]).map_partitions(shuffled, meta=X.iloc[:0])
    job = partial(trace, name=name) if name in MAPPED else partial(ff.solve_policy, min_ratio=0.8)
    with pytest.raises(ff.InputError, match=CHANGING_ROWS):
        job(lazy, A, y)


def test_the_mean_of_a_corrected_score_can_be_limited(scored):
    X, A, y = scored
    limited = ff.Around("old", constraints=lambda m: [m.mean_score() <= 0.35])
    result = ff.solve_gamma_fair(cut(X, [0, 700, 1500]), A, y, 0.02, hypothesis=limited)
    assert X["old"].mean() > 0.4
    assert result.model.predict_score(X).mean() == pytest.approx(0.35, abs=1e-6)
