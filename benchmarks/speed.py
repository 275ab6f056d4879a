"""Speed, as a ratio to one scikit-learn Newton fit on the same data in the same process.

Run it on an idle machine: ``python -m benchmarks speed``.
"""

import multiprocessing
import resource
import sys
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import starmap
from tempfile import TemporaryDirectory

import cvxpy as cp
import numpy as np
from scipy.linalg import qr
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression

import fairfront as ff

# Each certified solve is timed at all of these, and the slowest counts. The answers are the
# balanced model, one in between, and the most accurate model.
ADULT_GAMMAS = (0.02, 0.09, 0.2)
SYNTHETIC_GAMMAS = (0.005, 0.025, 0.1)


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


def certified(data, gammas, repeats, **options):
    def solve(gamma):
        if not ff.solve_gamma_fair(*data, gamma, **options).certificate.max_violation <= 1e-4:
            raise AssertionError("A timed solve was not certified.")

    return [seconds(partial(solve, gamma), repeats) for gamma in gammas]


def row(work, times, unit, target):
    ratios = [t / unit for t in times]
    spread = f" (fastest γ: {min(ratios):.1f})" * (len(ratios) > 1)
    return (
        work,
        max(times),
        f"{max(ratios):.1f} fits{spread}",
        f"{target:g} fits",
        max(ratios) <= target,
    )


def ratio(work, ours, unit, target, units):
    return work, ours, f"{ours / unit:.1f} {units}", f"{target:g}", ours / unit <= target


def faster(work, ours, theirs, target):
    return (
        work,
        ours,
        f"{theirs / ours:.0f} times faster ({theirs:.1f} s)",
        f"{target} times",
        theirs / ours >= target,
    )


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
    X, A, y = data = standardised_adult()
    repeats, gammas = (1, ADULT_GAMMAS[:1]) if quick else (5, ADULT_GAMMAS)
    ff.solve_gamma_fair(*data, 0.02)  # loads the libraries
    linear = certified(data, gammas, repeats)
    logistic = certified(data, gammas, repeats, hypothesis="logistic")
    balls = [
        certified(data, gammas, repeats, hypothesis=kind(max_norm=radius))
        for kind, radius in ((ff.Linear, 0.08), (ff.Logistic, 2))
    ]
    line = seconds(partial(ff.trace_frontier, *data, 20), repeats)
    curve = seconds(partial(ff.trace_frontier, *data, 20, hypothesis="logistic"), repeats)
    crossed = (X, ff.datasets.load_adult(group=["race", "sex"]).A, y)
    odds = certified(
        crossed, (0.0001, 0.001, 0.01)[: len(gammas)], repeats, notion="equalized_odds"
    )
    peak = peak_bytes()
    unit = seconds(partial(newton().fit, X, y), 2 * repeats - 1)
    rows = [
        ("Adult, one scikit-learn fit", unit, "the unit", "", None),
        row("Adult, certified linear solve", linear, unit, 1.2),
        row("Adult, 20 logistic points", [curve], unit, 1.5),
        row("Adult, certified logistic solve", logistic, unit, 6),
        ratio("Adult, linear in a ball", max(balls[0]), max(linear), 1.5, "solves without one"),
        ratio("Adult, logistic in a ball", max(balls[1]), max(logistic), 1.5, "solves without one"),
        row("Adult, race × sex, equalized odds, linear", odds, unit, 15),
        ("Adult, peak memory of all the above", None, f"{peak / 1e9:.2f} GB", "1 GB", peak < 1e9),
    ]
    if not quick:
        rows.append(
            faster("Adult, 20 linear points against plain cvxpy", line, plain_seconds(A, y), 100)
        )
        rows.append(
            faster(
                "Adult, 20 logistic points against `GridSearch`",
                curve,
                grid_search_seconds(*data),
                10,
            )
        )
    return rows


def tall():
    X, _, y = data = ff.datasets.make_synthetic(1_000_000, 50)[:3]
    tenth = ff.datasets.make_synthetic(100_000, 50)[:3]
    ff.solve_gamma_fair(*tenth, 0.02)
    times = {
        name: [certified(d, SYNTHETIC_GAMMAS, 1, hypothesis=name) for d in (data, tenth)]
        for name in ("linear", "logistic")
    }
    held = peak_bytes() / X.nbytes
    unit = seconds(partial(newton().fit, X, y), 3)
    rows = [("1,000,000 × 50, one scikit-learn fit", unit, "the unit", "", None)]
    for (name, (large, small)), target in zip(times.items(), (1, 5), strict=True):
        growth = sum(large) / sum(small)
        rows.append(row(f"1,000,000 × 50, certified {name}", large, unit, target))
        rows.append(
            (
                f"Ten times the rows, {name}",
                None,
                f"{growth:.1f} times the time",
                "12 times",
                growth <= 12,
            )
        )
    return [
        *rows,
        (
            "1,000,000 × 50, peak memory of the process",
            None,
            f"{held:.1f} times `X`",
            "3 times",
            held <= 3,
        ),
    ]


def wide():
    X, _, y = data = ff.datasets.make_synthetic(20_000, 300)[:3]
    ff.solve_gamma_fair(X[:, :3], *data[1:], 0.02)
    times = certified(data, SYNTHETIC_GAMMAS, 1)
    unit = seconds(partial(newton().fit, X, y), 3)
    return [
        ("20,000 × 300, one scikit-learn fit", unit, "the unit", "", None),
        row("20,000 × 300, certified linear", times, unit, 10),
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
    return [(work, None, f"{times:.1f} times `X`", "2.5 times", times <= 2.5)]


def report_seconds(n_rows, n_features):
    """Of a logistic solve, and of its report."""
    data = ff.datasets.make_synthetic(n_rows, n_features)[:3]
    start = time.perf_counter()
    result = ff.solve_gamma_fair(*data, 0.025, hypothesis="logistic")
    solved = time.perf_counter() - start
    with TemporaryDirectory() as folder:
        return solved, seconds(partial(ff.write_report, result, f"{folder}/r.html", data=data), 1)


def reports():
    report_seconds(200, 2)  # loads the libraries
    (_, ten), (_, twelve), (solved, large) = starmap(
        report_seconds, [(1000, 10), (1000, 12), (1_000_000, 50)]
    )
    return [
        ratio("1,000 × 10, logistic report", ten, twelve, 1, "reports of 1,000 × 12"),
        ratio("1,000,000 × 50, logistic report", large, solved, 8, "solves"),
    ]


def run(quick):
    """The table, as Markdown. Each case has its own process, so that its memory is its own."""
    lines = ["| work | seconds | measured | target | met |", "|---|---|---|---|---|"]
    for case in [partial(adult, quick)] + [tall, wide, memory, reports] * (not quick):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            for work, time_taken, measured, target, met in pool.submit(case).result():
                cells = work, f"{time_taken:.2f}" if time_taken else "", measured, target
                verdict = "" if met is None else "yes" if met else "**no**"
                lines.append(f"| {' | '.join(cells)} | {verdict} |")
    method = (
        'The unit is one `LogisticRegression(C=inf, solver="newton-cholesky")` fit on the same '
        "array, with the same cores, in the same process. Adult is standardised, without its "
        "collinear columns; its times are medians of five. A certified solve uses the default "
        f"gain and is timed at three values of γ (Adult by sex: {ADULT_GAMMAS}; synthetic: "
        f"{SYNTHETIC_GAMMAS}), of which the slowest counts. Plain cvxpy's time is ten times "
        "that of two points."
    )
    return "\n".join([method, "", *lines])
