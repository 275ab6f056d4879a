"""Speed, as a ratio to one scikit-learn Newton fit on the same data in the same process.

Run it on an idle machine: ``python -m benchmarks speed``.
"""

import multiprocessing
import os
import resource
import sys
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from tempfile import TemporaryDirectory
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from scipy.linalg import qr
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import fairfront as ff
from benchmarks import page

# Each certified solve is timed at all of these, and the slowest counts. The answers are the
# balanced model, one in between, and the most accurate model.
ADULT_GAMMAS = (0.02, 0.09, 0.2)
SYNTHETIC_GAMMAS = (0.005, 0.025, 0.1)
_REPORT_SEEDS = 8
_FASTER = "times faster"


def standardised_adult(group="sex"):
    """Adult without its collinear columns, on which scikit-learn's Newton solver gives up."""
    X, A, y = ff.datasets.load_adult(group=group)
    X = independent(X)
    return np.ascontiguousarray((X - X.mean()) / X.std(ddof=0)), A, y.to_numpy()


def independent(X):
    triangle, order = qr(np.corrcoef(X.T), mode="r", pivoting=True)
    return X.iloc[:, np.sort(order[np.abs(np.diag(triangle)) > 1e-9 * abs(triangle[0, 0])])]


def newton(**options):
    """With no penalty, which scikit-learn spells differently from 1.10 on."""
    model = LogisticRegression(solver="newton-cholesky", **options)
    return model.set_params(**{"alpha": 0} if "alpha" in model.get_params() else {"C": np.inf})


def seconds(work, repeats):
    """The median time of some work."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def in_turn(jobs, repeats):
    """The median time of each job. They take turns, so that a slow spell slows all alike."""
    rounds = [[seconds(job, 1) for job in jobs.values()] for _ in range(repeats)]
    return dict(zip(jobs, np.median(rounds, axis=0).tolist(), strict=True))


def certified(data, gamma, **options):
    if not ff.solve_gamma_fair(*data, gamma, **options).certificate.max_violation <= 1e-4:
        raise AssertionError("A timed solve was not certified.")


def at_each(gammas, data, **options):
    return [seconds(partial(certified, data, gamma, **options), 1) for gamma in gammas]


class Row(NamedTuple):
    work: str
    figure: float
    target: float | None = None
    unit: str = "fits"
    seconds: float | None = None

    @property
    def met(self):
        return self.figure >= self.target if self.unit == _FASTER else self.figure <= self.target

    def __str__(self):
        if self.target is None:
            return f"{self.figure:.2f} s"
        text = f"{self.figure:.{0 if self.unit == _FASTER else 2}f}"
        text = text if self.met else f"**{text}**"
        return text + f" ({self.seconds:.1f} s)" if self.seconds else text


def ratio(work, ours, unit, target, units="fits"):
    return Row(work, ours / unit, target, units, ours)


def plain_point(X, A, y, bound):
    """One ε-constrained point, with a score and its bounds for each row."""
    cells = [(group == A) & (y == 1) for group in ("Male", "Female")]
    contrast = (cells[0] / cells[0].sum() - cells[1] / cells[1].sum()).to_numpy()
    coef, intercept = cp.Variable(X.shape[1]), cp.Variable()
    scores = cp.Variable(len(y))  # twice as fast as repeating the product in each constraint
    constraints = [scores == X @ coef + intercept, scores >= 0, scores <= 1]
    constraints.append(contrast @ scores <= bound)
    return cp.Problem(cp.Minimize(cp.sum_squares(scores - y) / len(y)), constraints).solve(
        "CLARABEL"
    )


def plain_seconds(A, y):
    """Twenty plain points, from two, on sparse one-hot columns, which suit it best."""
    X = independent(ff.datasets.load_adult().X)  # Clarabel fails on the collinear ones
    X = csr_array((X / X.abs().max()).to_numpy())
    return 10 * sum(seconds(partial(plain_point, X, A, y, bound), 1) for bound in (0.04, 0.01))


def grid_search_seconds(X, A, y):
    from fairlearn.reductions import GridSearch, TruePositiveRateParity

    search = GridSearch(newton(), TruePositiveRateParity(), grid_size=20)
    return seconds(partial(search.fit, X, y, sensitive_features=A), 1)


def adult(quick):
    X, _, y = data = standardised_adult()
    crossed = (X, ff.datasets.load_adult(group=["race", "sex"]).A, y)
    solves = {
        "linear": (ADULT_GAMMAS, data, {}),
        "logistic": (ADULT_GAMMAS, data, {"hypothesis": "logistic"}),
        "linear ball": (ADULT_GAMMAS, data, {"hypothesis": ff.Linear(max_norm=0.08)}),
        "logistic ball": (ADULT_GAMMAS, data, {"hypothesis": ff.Logistic(max_norm=2)}),
        "odds": ((0.0001, 0.001, 0.01), crossed, {"notion": "equalized_odds"}),
    }
    jobs = {
        (name, gamma): partial(certified, rows, gamma, **options)
        for name, (gammas, rows, options) in solves.items()
        for gamma in gammas[: 1 if quick else None]
    }
    jobs["curve", None] = partial(ff.trace_frontier, *data, 20, hypothesis="logistic")
    jobs["unit", None] = partial(newton().fit, X, y)
    certified(data, 0.02)  # loads the libraries
    times = in_turn(jobs, 1 if quick else 5)
    t = {name: max(times[job] for job in jobs if job[0] == name) for name, _ in jobs}
    without = "solves without one"
    return [
        Row("Adult, one scikit-learn fit", unit := t["unit"]),
        ratio("Adult, certified linear solve", t["linear"], unit, 1.5),
        ratio("Adult, 20 logistic points", t["curve"], unit, 2.2),
        ratio("Adult, certified logistic solve", t["logistic"], unit, 6),
        ratio("Adult, linear in a ball", t["linear ball"], t["linear"], 1.5, without),
        ratio("Adult, logistic in a ball", t["logistic ball"], t["logistic"], 1.5, without),
        ratio("Adult, race × sex, equalized odds, linear", t["odds"], unit, 15),
        Row("Adult, peak memory of all the above", peak_bytes() / 1e9, 1, "GB"),
    ]


def slow_peers():
    _, A, y = data = standardised_adult()
    line, curve = (
        seconds(partial(ff.trace_frontier, *data, 20, hypothesis=name), 5)
        for name in ("linear", "logistic")
    )
    plain, grid = plain_seconds(A, y), grid_search_seconds(*data)
    return [
        Row("Adult, 20 linear points against plain cvxpy", plain / line, 100, _FASTER, line),
        Row("Adult, 20 logistic points against `GridSearch`", grid / curve, 10, _FASTER, curve),
    ]


def tall():
    X, _, y = data = ff.datasets.make_synthetic(1_000_000, 50)[:3]
    tenth = ff.datasets.make_synthetic(100_000, 50)[:3]
    certified(tenth, 0.02)
    times = {
        name: [at_each(SYNTHETIC_GAMMAS, rows, hypothesis=name) for rows in (data, tenth)]
        for name in ("linear", "logistic")
    }
    held = peak_bytes() / X.nbytes
    unit = seconds(partial(newton().fit, X, y), 3)
    rows = [Row("1,000,000 × 50, one scikit-learn fit", unit)]
    for (name, (large, small)), target in zip(times.items(), (1, 5), strict=True):
        rows.append(ratio(f"1,000,000 × 50, certified {name}", max(large), unit, target))
        growth = sum(large) / sum(small)
        rows.append(Row(f"Ten times the rows, {name}", growth, 12, "times the time"))
    rows.append(Row("1,000,000 × 50, peak memory of the process", held, 3, "times `X`"))
    solved, reported = report_seconds(data)
    return [*rows, ratio("1,000,000 × 50, logistic report", reported, solved, 8, "solves")]


def medium():
    X, _, y = data = ff.datasets.make_synthetic(200_000, 50)[:3]
    certified([part[:500] for part in data], 0.02)
    times = at_each(SYNTHETIC_GAMMAS, data, hypothesis="logistic")
    unit = seconds(partial(newton().fit, X, y), 3)
    return [
        Row("200,000 × 50, one scikit-learn fit", unit),
        ratio("200,000 × 50, certified logistic", max(times), unit, 5),
    ]


def wide():
    X, _, y = data = ff.datasets.make_synthetic(20_000, 300)[:3]
    certified((X[:, :3], *data[1:]), 0.02)
    times = at_each(SYNTHETIC_GAMMAS, data)
    unit = seconds(partial(newton().fit, X, y), 3)
    return [
        Row("20,000 × 300, one scikit-learn fit", unit),
        ratio("20,000 × 300, certified linear", max(times), unit, 10),
    ]


def memory():
    """Absolute gain takes the most, since it tightens the global bound."""
    X, *_ = data = ff.datasets.make_synthetic(20_000, 200)[:3]
    solve = partial(ff.solve_gamma_fair, gamma=0.05, hypothesis="logistic", gain="absolute")
    solve(X[:500, :3], data[1][:500], data[2][:500])
    tracemalloc.start()
    solve(*data)
    times = 1 + tracemalloc.get_traced_memory()[1] / X.nbytes
    work = "20,000 × 200, logistic, `X` and the most allocated beside it"
    return [Row(work, times, 2.5, "times `X`")]


def report_seconds(data):
    """Of a logistic solve, and of its report."""
    start = time.perf_counter()
    result = ff.solve_gamma_fair(*data, 0.025, hypothesis="logistic")
    solved = time.perf_counter() - start
    with TemporaryDirectory() as folder:
        return solved, seconds(partial(ff.write_report, result, f"{folder}/r.html", data=data), 1)


def small_reports():
    """The work differs more between seeds than between widths, so both meet several, in turn."""
    report_seconds(ff.datasets.make_synthetic(200, 2)[:3])  # loads the libraries
    times = {10: [], 12: []}
    for seed in range(_REPORT_SEEDS):
        for width in sorted(times, reverse=bool(seed % 2)):
            data = ff.datasets.make_synthetic(1000, width, seed=seed)[:3]
            times[width].append(report_seconds(data)[1])
    ten, twelve = map(np.mean, times.values())
    return [ratio("1,000 × 10, logistic report", ten, twelve, 1, "report of 1,000 × 12")]


def _limited(case, threads):
    with threadpool_limits(threads):
        return case()


def _measured(case, threads):
    """In a process of its own, so that its memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_limited, case, threads).result()


def run(quick):
    """The table, as Markdown."""
    both, alone = (1, os.cpu_count()), (1,)
    cases = [(partial(adult, quick), both)]
    if not quick:
        cases += [(slow_peers, alone), (medium, both), (tall, both), (wide, both)]
        cases += [(memory, alone), (small_reports, alone)]
    lines = []
    for case, settings in cases:
        for first, *rest in zip(*(_measured(case, n) for n in settings), strict=True):
            if first.target is None:
                target, met = "the unit", ""
            else:
                target = f"{first.target:g} {first.unit}"
                met = "yes" if all(row.met for row in (first, *rest)) else "**no**"
            lines.append((first.work, first, rest[0] if rest else "", target, met))
    method = (
        'The unit is one `LogisticRegression(C=inf, solver="newton-cholesky")` fit on the same '
        "array, with the same cores, in the same process. Adult is standardised, without its "
        "collinear columns; its times are medians of five, taken in turn. A certified solve uses "
        f"the default gain and is timed at three values of γ (Adult by sex: {ADULT_GAMMAS}; "
        f"synthetic: {SYNTHETIC_GAMMAS}), of which the slowest counts. Plain cvxpy's time is ten "
        f"times that of two points. The small reports are means over {_REPORT_SEEDS} seeds."
    )
    table = page.table(("work", "one thread", "all cores", "target", "met"), lines)
    return f"{method}\n\n{table}"
