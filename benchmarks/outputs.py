"""Record what fairfront outputs, and check that a refactoring changes none of it.

To hold a working tree to a commit, record that commit's outputs with this file, then check::

    export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
    git worktree add ../before COMMIT
    cp benchmarks/outputs.py ../before/benchmarks/
    (cd ../before && python -m benchmarks.outputs record ../record)
    python -m benchmarks.outputs check ../record
    python -m benchmarks.outputs check ../record --only 'policy|report'

Each case has one text file, and its name starts with its area. ``check`` compares numbers to a
relative 1e-7 or an absolute 1e-9, and all else exactly. It prints a short diff for each case that
differs, and then exits with 1. The learners in a saved boosted model are packed as bytes, so they
must agree to the bit. Record and check on one machine, with the same dependencies.

Only public names are used, so private modules may move freely.
"""

import argparse
import contextlib
import difflib
import functools
import io
import itertools
import json
import math
import os
import re
import shlex
import sys
import tempfile
import time
import warnings
from collections.abc import Mapping
from pathlib import Path

import cvxpy as cp
import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.base import clone

import fairfront as ff
from fairfront.cli import main as command_line

NUMBER = re.compile(r"(-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)")
LONG_NUMBER = re.compile(r"(?<![\w.])\d+\.\d{10,}(?:e[-+]?\d+)?")
DIFF_LINES = 24
DIFF_WIDTH = 240

# The documented attributes of results. Each is recorded wherever a result has it.
ATTRIBUTES = """
    loss imbalance gamma eta lower_scored multiplier baseline certificate scope max_violation
    global_violation loss_gap by_group shadow_prices effective_unfairness own_score auc threshold
    witness best disqualified gamma_lower_bound chosen candidates evaluation before_after searched
    excluded n_folds seed decisions before after ratio gap approval_rate value realised_value
    spending swaps cutoff upper_bound validation model feature_names coef intercept notes
"""

CASES = {}


# Writing results as text


def show(label, value):
    """Print a value, and all that is public in it, under a label."""
    if isinstance(value, str) and hasattr(value, "code"):
        print(f"{label}: [{value.level} {value.code}] {value}")
        show(f"{label}.fields", dict(value.fields))
    elif isinstance(value, pd.DataFrame | pd.Series):
        table = pd.DataFrame(value)
        print(f"{label}: {[str(kind) for kind in table.dtypes]} {value.attrs}\n{table.to_csv()}")
    elif isinstance(value, np.ndarray | np.generic):
        print(f"{label}: {value.dtype} {value.tolist()}")
    elif isinstance(value, Mapping) and value:
        for key, item in value.items():
            show(f"{label}[{key!r}]", item)
    elif isinstance(value, list | tuple) and any(hasattr(item, "code") for item in value):
        for place, item in enumerate(value):
            show(f"{label}[{place}]", item)
    else:
        print(f"{label}: {value!r}")
        if type(value).__module__.startswith("fairfront") and not isinstance(value, str):
            show_parts(label, value)


def show_parts(label, result):
    if str(result) != repr(result):
        print(result)
    for name in ATTRIBUTES.split():
        if hasattr(result, name):
            show(f"{label}.{name}", getattr(result, name))
    if hasattr(result, "to_frame"):
        show(f"{label}.to_frame()", result.to_frame())


def attempt(function, *arguments, **options):
    """Show what a call gives, or how it is refused."""
    try:
        show(function.__name__, function(*arguments, **options))
    except (ff.FairfrontError, TypeError, ValueError) as error:
        print(f"{function.__name__} raises {type(error).__name__}: {error}")


def show_plot(result, **options):
    figure = Figure()
    result.plot(ax=figure.add_subplot(), **options)
    for axes in figure.axes:
        legend = axes.get_legend()
        texts = [*axes.texts, *(legend.get_texts() if legend else ())]
        show("plot", [axes.get_title(), axes.get_xlabel(), axes.get_ylabel()])
        show("plot texts", [text.get_text() for text in texts])
        for line in axes.lines:
            show("plot line", line.get_xydata())


def show_file(path):
    print(f"--- {path.as_posix()}")
    if path.suffix == ".png":
        print(path.read_bytes()[:24].hex())  # the signature and the size
    elif path.suffix == ".parquet":
        show("table", pd.read_parquet(path))
    elif path.suffix == ".xlsx":
        show("table", pd.read_excel(path))
    else:
        print(path.read_bytes().decode())


def show_predictions(result, X, A=None):
    X, A = X[:25], None if A is None else A[:25]
    if isinstance(result, ff.Policy):
        for method in result.decide, result.margin, result.reasons:
            attempt(method, X)
        return
    model = result.points[-1].model if isinstance(result, ff.Frontier) else result.model
    attempt(model.predict_score, X, A=A)
    attempt(model.reasons, X, top=3, A=A)
    if hasattr(model, "points_table"):
        attempt(model.points_table)


def show_all(result, X, A=None):
    """Show a result and its predictions, before and after it is saved."""
    show("result", result)
    show_predictions(result, X, A)
    show_plot(result)
    ff.save(result, "saved.json")
    show_file(Path("saved.json"))
    loaded = ff.load("saved.json")
    show("loaded", loaded)
    show_predictions(loaded, X, A)


def show_report(result, **options):
    ff.write_report(result, "report.html", **options)
    show_file(Path("report.html"))


def steady(text):
    """Round long numbers, and replace what differs from one run to the next."""
    text = text.replace(str(Path.cwd()), "FOLDER").replace(ff.__version__, "VERSION")
    text = re.sub(r" at 0x[0-9a-f]+", "", text)
    # A saved file's checksum follows the last bit of every number. Loading the file tests it.
    text = re.sub(r'"sha256": "[0-9a-f]{64}"', '"sha256": "CHECKSUM"', text)
    return LONG_NUMBER.sub(lambda found: repr(float(f"{float(found[0]):.9g}")), text)


# Data

COLUMNS = ["age", "education-num", "hours-per-week", "workclass", "marital-status"]


@functools.cache
def people():
    """Adult with blanks, weights, a small group, estimated groups and made-up scores."""
    X, A, y = (part[:2400] for part in ff.datasets.load_adult(raw=True, group=["race", "sex"]))
    random = np.random.default_rng(0)
    married, male = X["marital-status"].str.startswith("Married"), A["sex"] == "Male"
    points = 300 + 20 * X["education-num"] + X["age"] + X["hours-per-week"] + 100 * married
    chance = (0.25 + 0.5 * male + random.uniform(-0.2, 0.2, len(y))).round(3)
    table = X[COLUMNS].assign(
        sex=A["sex"],
        race=A["race"].where(A["race"].isin(["White", "Black"]), "Other"),
        income=y,
        weight=random.integers(1, 4, len(y)),
        points=points,
        old=(1 / (1 + np.exp((690 - points) / 42))).round(4),
        new=(0.07 + 0.36 * married).round(4),
        male=chance,
        female=(1 - chance).round(3),
        amount=random.integers(1, 10, len(y)),
    )
    table["hours-per-week"] = table["hours-per-week"].mask(random.random(len(y)) < 0.03)
    table["workclass"] = table["workclass"].mask(table["workclass"] == "?")
    return table


def adult(group="sex", extra=(), later=False):
    table = people()[1500:] if later else people()[:1500]
    A = ff.GroupProbabilities(table[["female", "male"]]) if group == "estimated" else table[group]
    return table[[*COLUMNS, *extra]], A, table["income"]


def column(name, later=False):
    return people()[name][1500:] if later else people()[name][:1500]


def synthetic(rows=1000, groups=2, seed=0):
    return tuple(ff.datasets.make_synthetic(rows, 4, n_groups=groups, seed=seed)[:3])


def coarse():
    X, A, y = synthetic()
    return (X[:, :2] > 0).astype(float), A, y


def blend():
    X, A, y, bayes = ff.datasets.make_synthetic(1000, 4)
    return np.column_stack([bayes, bayes / 2 + 0.25, 1 / (1 + np.exp(X[:, 1]))]), A, y


def lazy(data):
    return tuple(dd.from_pandas(part, npartitions=2) for part in data)


def case(name):
    return lambda function: CASES.setdefault(name, function)


def cases(area, function, table):
    """Add a case for each entry of a table, whose values make the function's arguments."""
    for name, arguments in table.items():
        CASES[f"{area}-{name}"] = lambda arguments=arguments: function(*arguments())


def weighted(**options):
    return {"sample_weight": column("weight"), **options}


def of(hypothesis, **options):
    return {"hypothesis": hypothesis, **options}


def own_scaling(gamma, cost):
    return 3 * np.sqrt(gamma * cost)


def own_limits(model):
    return {"volume": model.mean_score() >= 0.27, "age": model.coef_of("age") <= 0.001}


SIGNS = {"age": (0, None), "hours-per-week": (None, 0.001)}
RISING = {"education-num": 1}


# Solving

PROBLEMS = {
    "linear": lambda: (synthetic(), {}),
    "linear-table": lambda: (adult(), weighted(gain="absolute")),
    "linear-unbounded": lambda: (synthetic(), of(ff.Linear(bounded=False), solver="OSQP")),
    "linear-limits": lambda: (adult(), of(ff.Linear(coef_bounds=SIGNS, constraints=own_limits))),
    "linear-cv": lambda: (synthetic(), of(ff.Linear(max_norm="cv"), loss=ff.SquaredLoss(2))),
    "linear-group": lambda: (synthetic(groups=3), of(ff.Linear(use_group="interactions"))),
    "linear-odds": lambda: (adult("race"), {"notion": "equalized_odds"}),
    "linear-estimated": lambda: (adult("estimated"), {"notion": "demographic_parity"}),
    "linear-scaling": lambda: (synthetic(), {"scaling": own_scaling, "pos_label": 0, "tol": 1e-3}),
    "logistic": lambda: (synthetic(), of("logistic")),
    "logistic-table": lambda: (adult("race"), weighted(hypothesis="logistic")),
    "logistic-squared": lambda: (synthetic(), of("logistic", loss="squared", gain="absolute")),
    "logistic-limits": lambda: (adult(), of(ff.Logistic(coef_bounds=SIGNS, max_norm=1.5))),
    "logistic-cv": lambda: (adult(), of(ff.Logistic(max_norm="cv"), gain="absolute")),
    "logistic-group": lambda: (synthetic(), of(ff.Logistic(use_group="intercept"))),
    "tabular": lambda: (coarse(), of("tabular", notion="predictive_equality")),
    "mixture": lambda: (blend(), of(ff.Mixture())),
    "boosted": lambda: (synthetic(), of("boosted", gain="absolute")),
    "boosted-monotone": lambda: (
        adult("race"),
        weighted(hypothesis=ff.Boosted(monotone=RISING, exclude=["workclass"], seed=1)),
    ),
    "around": lambda: (adult(extra=["old"]), of(ff.Around("old", exclude=["age"]))),
    "around-points": lambda: (
        adult(extra=["points"]),
        of(ff.Around("points", calibrate=True, coef_bounds=SIGNS, max_norm="cv")),
    ),
    "scorecard": lambda: (adult(), of(ff.Scorecard(monotone=RISING, max_bins=4), gain="absolute")),
    "scorecard-free": lambda: (synthetic(), of(ff.Scorecard(max_norm=None, max_bins=3))),
}


def solve(data, options):
    X, A, _ = data
    show_all(ff.solve_gamma_fair(*data, 0.01, **options), X, A if hasattr(A, "dtype") else None)


def trace(data, options):
    X, A, _ = data
    frontier = ff.trace_frontier(*data, 6, **options)
    show_all(frontier, X, A if hasattr(A, "dtype") else None)
    attempt(frontier.gamma_table)
    attempt(frontier.select, 0.02)
    attempt(frontier.select, max_gap=0.03)
    attempt(frontier.select, max_loss_increase=0.01, gain="absolute")


cases("solve", solve, PROBLEMS)
cases("frontier", trace, PROBLEMS)


@case("solve-extremes")
def extremes():
    X, A, y = synthetic()
    attempt(ff.solve_gamma_fair, X, A, y, 0)
    attempt(ff.solve_gamma_fair, X, A, y, math.inf)
    attempt(ff.solve_gamma_fair, sparse.csr_array(X), A, 2 * y - 1, 0.01)
    attempt(ff.solve_gamma_fair, np.column_stack([X, A, X[:, 0], 0 * A]), A, y, 0.01)
    attempt(ff.solve_gamma_fair, *adult(["race", "sex"]), 0.001, notion="demographic_parity")
    attempt(ff.trace_frontier, X, A, y)
    for gain in "directed", "absolute":
        points = ff.Point(0.21, -0.02), ff.Point(0.2, 0.1)
        attempt(ff.disqualifies, *points, 0.1, own_scaling, gain=gain)


@case("solve-new-rows")
def new_rows():
    X = adult(later=True)[0][:5]
    for hypothesis in "logistic", ff.Scorecard(max_norm=1):
        model = ff.solve_gamma_fair(*adult(), 1, hypothesis=hypothesis).model
        for rows in X.assign(workclass="Unseen"), X.assign(age=1e6), X.drop(columns="age"):
            attempt(model.predict_score, rows)


@case("solve-large")
def large():
    """Enough rows for blocks, the subsample and the draws."""
    data = synthetic(410_000)
    for hypothesis in "linear", "logistic":
        result = ff.solve_gamma_fair(*data, 0.02, hypothesis=hypothesis)
        show("result", result)
    show_report(result, data=data)


@case("solve-errors")
def solve_errors():
    X, A, y = synthetic(600)
    for arguments in [
        (X, A, y, -1),
        (X, A[1:], y, 0.1),
        (X, 0 * A, y, 0.1),
        (X, A, y + A, 0.1),
        (X, A, y * A, 0.1),
        (X, A, np.where(y, "good", "bad"), 0.1),
        (np.where(X > 2, np.nan, X), A, y, 0.1),
    ]:
        attempt(ff.solve_gamma_fair, *arguments)
    for options in [
        *({name: "other"} for name in ("hypothesis", "loss", "notion", "gain", "solver", "tol")),
        {"loss": "log"},
        {"sample_weight": -np.ones(600)},
        of("mixture"),
        of(ff.Linear(coef_bounds={"age": (0, 1)})),
        of(ff.Linear(constraints=lambda m: [m.coef[0] >= 1, m.coef[0] <= 0])),
        of(ff.Linear(constraints=lambda m: [cp.abs(m.coef[0]) >= 1])),
        of(ff.Around("absent")),
        of(ff.Boosted(exclude=["absent"])),
    ]:
        attempt(ff.solve_gamma_fair, X, A, y, 0.1, **options)
    attempt(ff.trace_frontier, X, A, y, 1)
    attempt(ff.trace_frontier(X, A, y, 3).select)
    attempt(ff.GroupProbabilities, X)


@case("storage-errors")
def storage_errors():
    attempt(ff.save, 3, "saved.json")
    attempt(ff.load, "absent.json")
    ff.save(ff.solve_gamma_fair(*synthetic(600), 0.1), "saved.json")
    whole = json.loads(Path("saved.json").read_text(encoding="utf-8"))
    for text in ["{", "[]", *(json.dumps({**whole, key: "other"}) for key in whole)]:
        Path("bad.json").write_text(text, encoding="utf-8")
        attempt(ff.load, "bad.json")


@case("formulate-staffing")
def formulate():
    X, A, y = adult()
    parts = ff.formulate(X, A, y, hypothesis=ff.Linear(coef_bounds=SIGNS))
    staff = cp.Variable(nonneg=True)
    limits = [cp.abs(parts.gaps) <= 0.01, 100 * parts.mean_score() <= staff]
    problem = cp.Problem(cp.Minimize(parts.loss + 0.001 * staff), limits)
    show("model", parts.solve(problem))
    show("answer", [parts.gap_names, problem.status, problem.value, staff.value])
    show("price", limits[0].dual_value)
    attempt(ff.formulate, X, A, y, hypothesis="logistic")


@case("classifier-fits")
def classifier():
    X, A, y = adult()
    for options in {}, {"max_gap": 0.01, "hypothesis": "linear"}, {"pos_label": 0}:
        fitted = clone(ff.GammaFairClassifier(**options)).fit(X, y, sensitive_features=A)
        show("classifier", fitted)
        for name in "solution_", "classes_", "coef_", "intercept_", "feature_names_in_":
            show(name, getattr(fitted, name))
        attempt(fitted.predict_proba, X[:20])
        attempt(fitted.predict, X[:20])
        attempt(fitted.score, X, y)
    attempt(ff.GammaFairClassifier().fit, X, y)
    attempt(ff.GammaFairClassifier().fit, X, y.map({0: "no", 1: "yes"}), sensitive_features=A)


# Measuring, comparing, validating and auditing


def scored(name, group="sex", later=False):
    return column(name, later), *adult(group, later=later)[1:]


def audited(name, group="sex", later=False):
    return column(name, later), *adult(group, later=later)


def evaluate(data, options):
    attempt(ff.evaluate, *data, **options)


def compare(data, options):
    result = ff.compare(*data, **options)
    show("result", result)
    show_plot(result)


def validate(data, options):
    result = ff.cross_validate(*data, [0.002, 0.05], **options)
    show("result", result)
    show_plot(result)
    show_plot(result, figure="loss_increase")


def audit(data, options):
    result = ff.audit(*data, **options)
    show("result", result)
    if result.alternative is not None:
        ff.save(result.alternative, "saved.json")
        show_file(Path("saved.json"))
        for model in result.alternative, ff.load("saved.json"):
            show("alternative", model)
            attempt(model.predict_score, data[1][:25], scores=data[0][:25])
            attempt(model.reasons, data[1][:25], scores=data[0][:25])


def clear_gap(seed=0):
    X, A, y, bayes = ff.datasets.make_synthetic(3000, 4, shift=1.5, seed=seed)
    return bayes, X, A, y


MEASURES = {
    "plain": lambda: (scored("old"), {}),
    "threshold": lambda: (scored("old", "race"), weighted(threshold=0.3, notion="equalized_odds")),
    "ties": lambda: (scored("new", "estimated"), {"approval_rate": 0.3, "loss": "log"}),
    "points": lambda: (scored("points"), {"calibrate": True, "approval_rate": 0.3}),
    "zero-one": lambda: (scored("income"), {"loss": "zero_one", "pos_label": 0}),
    "out-of-range": lambda: (scored("points"), {}),
    "two-cuts": lambda: (scored("old"), {"threshold": 0.5, "approval_rate": 0.5}),
}
COMPARISONS = {
    "plain": lambda: (scored(["old", "new", "male"]), {}),
    "gamma": lambda: (scored(["old", "new"]), {"gamma": 0.01, "gain": "absolute", "loss": "log"}),
    "groups": lambda: (scored(["old", "new"], "race"), weighted(gamma=0.1, scaling=own_scaling)),
    "points": lambda: (scored(["points", "age"]), {"gamma": 0.05, "calibrate": True}),
}
VALIDATIONS = {
    "linear": lambda: (adult("race"), weighted(cv=3, threshold=0.4)),
    "logistic": lambda: (synthetic(), of("logistic", gain="absolute", groups=np.arange(1000) // 2)),
    "scorecard": lambda: (synthetic(), of(ff.Scorecard(max_norm=1, max_bins=3), cv=2, seed=1)),
    "boosted-rows": lambda: (adult(), of("boosted", validation=adult(later=True))),
}
AUDITS = {
    "shown": lambda: (clear_gap(), {"gamma": 0.01}),
    "rows": lambda: (clear_gap(), {"validation": clear_gap(1), "threshold": 0.5, "loss": "log"}),
    "points": lambda: (audited("points"), {"calibrate": True, "exclude": ["age"], "seed": 1}),
    "groups": lambda: (
        audited("old", "race"),
        weighted(gamma=0.05, notion="equalized_odds", min_group_size=0),
    ),
    "estimated": lambda: (audited("old", "estimated"), {"notion": "demographic_parity"}),
}
cases("evaluate", evaluate, MEASURES)
cases("compare", compare, COMPARISONS)
cases("validate", validate, VALIDATIONS)
cases("audit", audit, AUDITS)


@case("audit-errors")
def audit_errors():
    scores, X, A, y = audited("old")
    attempt(ff.audit, 1 - scores, X, A, y)
    attempt(ff.audit, scores, X.assign(copy=y), A, y)
    attempt(ff.audit, scores, X.assign(sex=A), A, y)
    attempt(ff.audit, scores, X, A, y, exclude=["agee"])
    attempt(ff.audit, scores, X, A, y, validation=(X, A, y))


@case("compare-errors")
def compare_errors():
    attempt(ff.compare, {}, *adult()[1:])
    attempt(ff.compare, *scored(["old", "points"]))
    attempt(ff.compare, *scored(["old", "new"]), loss="zero_one")


@case("validate-errors")
def validate_errors():
    attempt(ff.cross_validate, *adult(), cv=1)
    attempt(ff.cross_validate, *adult(), [0.1], validation=adult("race", later=True))
    attempt(ff.cross_validate, *adult(), [0.1], validation=adult())


# Policies


def target(hypothesis, **options):
    return {"hypothesis": hypothesis, "min_ratio": 0.8, **options}


def policy(data, options):
    show_all(ff.solve_policy(*data, **options), data[0])


POLICIES = {
    "boosted": lambda: (adult(), target("boosted", confidence=None, validation=adult(later=True))),
    "boosted-confidence": lambda: (
        synthetic(3000),
        target("boosted", approval_rate=0.5, confidence=0.9),
    ),
    "boosted-budget": lambda: (
        adult("race", ["amount"]),
        target(ff.Boosted(monotone=RISING), payoffs=("amount", -2), cost="amount", budget=2000)
        | {"confidence": None},
    ),
    "around": lambda: (adult(extra=["old"]), weighted(**target(ff.Around("old"), confidence=None))),
    "around-limits": lambda: (
        adult(extra=["points"]),
        target(ff.Around("points", calibrate=True, coef_bounds=SIGNS), approval_rate=0.4),
    ),
    "around-estimated": lambda: (
        adult("estimated", ["old"]),
        target(ff.Around("old"), confidence=None),
    ),
    "linear": lambda: (synthetic(), of("linear", max_gap=0.05, payoffs=(2, -1))),
    "linear-gamma": lambda: (synthetic(), of("linear", gamma=0.05, scaling=own_scaling)),
    "logistic": lambda: (adult(), target("logistic", approval_rate=0.3)),
    "logistic-odds": lambda: (synthetic(groups=3), target("logistic", notion="equalized_odds")),
    "logistic-confidence": lambda: (
        synthetic(3000),
        target(ff.Logistic(max_norm=2), confidence=0.9, validation=synthetic(seed=1)),
    ),
    "scorecard": lambda: (adult(), target(ff.Scorecard(monotone=RISING), approval_rate=0.4)),
    "mixture": lambda: (blend(), target("mixture", notion="equal_opportunity")),
}
cases("policy", policy, POLICIES)


@case("policy-large")
def large_policy():
    X, A, y, bayes = ff.datasets.make_synthetic(70_000, 2)
    X = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "score": bayes})
    show("result", ff.solve_policy(X, A, y, **target(ff.Around("score"), approval_rate=0.4)))


@case("policy-errors")
def policy_errors():
    for options in [
        of("linear"),
        target("tabular"),
        target("linear", max_gap=0.1),
        target("linear", min_ratio=2),
        target("linear", budget=10),
        target("linear", payoffs=(-1, 1)),
        target("linear", payoffs=("age", -1)),
        target("linear", approval_rate=1.5),
        target("linear", min_ratio=0.99, confidence=0.99),
    ]:
        attempt(ff.solve_policy, *adult(), **options)


# Reports


def report(job, problem, held_out=None):
    """Write a result's page without its data, with it, and with any validation rows."""
    data, options = problem
    result = job(*data, **options)
    show_report(result)
    given = {"data": data[-3:], "sample_weight": options.get("sample_weight")}
    show_report(result, **given, source="a <sample>", notes=["One & another line."])
    if held_out is not None:
        show_report(result, **given, validation=held_out)


def solved(*data, **options):
    return ff.solve_gamma_fair(*data, 0.01, **options)


REPORTS = {
    "linear": lambda: (solved, PROBLEMS["linear-table"](), adult(later=True)),
    "groups": lambda: (solved, PROBLEMS["linear-odds"]()),
    "estimated": lambda: (solved, PROBLEMS["linear-estimated"]()),
    "logistic": lambda: (solved, PROBLEMS["logistic-group"](), synthetic(seed=1)),
    "tabular": lambda: (solved, PROBLEMS["tabular"]()),
    "boosted": lambda: (solved, (synthetic(600), of("boosted")), synthetic(seed=1)),
    "around": lambda: (solved, PROBLEMS["around"]()),
    "scorecard": lambda: (solved, PROBLEMS["scorecard-free"]()),
    "audit": lambda: (ff.audit, AUDITS["shown"](), clear_gap(1)),
    "audit-groups": lambda: (ff.audit, AUDITS["groups"]()),
    "compare": lambda: (ff.compare, COMPARISONS["gamma"](), scored(["old", "new"], later=True)),
    "compare-points": lambda: (ff.compare, COMPARISONS["points"]()),
    "policy-boosted": lambda: (ff.solve_policy, POLICIES["boosted"]()),
    "policy-logistic": lambda: (ff.solve_policy, POLICIES["logistic"](), adult(later=True)),
    "policy-confidence": lambda: (ff.solve_policy, POLICIES["logistic-confidence"]()),
}
cases("report", report, REPORTS)


@case("report-options")
def report_options():
    data, options = PROBLEMS["linear-limits"]()
    result = solved(*data, **options)
    show_report(result, data=data, options=options, threshold=0.4, seed=1)
    show_report(ff.trace_frontier(*data, 5).select(max_gap=0.02), data=data, approval_rate=0.3)
    attempt(ff.write_report, result, "report.html", data=data)
    attempt(ff.write_report, result, "report.html", data=adult(later=True), options=options)
    attempt(ff.write_report, result.frontier, "report.html")
    attempt(ff.write_report, result, "absent/report.html")


# Dask


def solve_lazily(data, options):
    X, A, y = lazy(data)
    result = solved(X, A, y, **options)
    show("result", result)
    show("scores", np.asarray(result.model.predict_score(X).compute())[::50])


cases(
    "dask-solve",
    solve_lazily,
    {
        "linear": lambda: (adult("race"), {"sample_weight": lazy([column("weight")])[0]}),
        "logistic": lambda: (adult(), of(ff.Logistic(max_norm=1.5), gain="absolute")),
        "boosted": lambda: (adult(), of("boosted")),
        "around": PROBLEMS["around"],
        "scorecard": lambda: (adult(), of(ff.Scorecard(max_norm=1, max_bins=3))),
    },
)


@case("dask-evaluate")
def evaluate_lazily():
    attempt(ff.evaluate, *lazy(scored("old", "race")), approval_rate=0.3)
    attempt(ff.compare, *lazy(scored(["old", "new"])), 0.05)
    attempt(ff.evaluate, *lazy(scored("points")))
    attempt(ff.audit, *lazy(audited("old")))


@case("dask-policy")
def policy_lazily():
    for hypothesis in "boosted", "logistic":
        X, A, y = lazy(adult())
        result = ff.solve_policy(X, A, y, **target(hypothesis, approval_rate=0.3))
        show("result", result)
        show("margins", np.asarray(result.margin(X).compute())[::50])


# The command line


def write_input(name):
    """Make one of the files that the commands read."""
    table = people()[:1500]
    if name == "later.csv":
        people()[1500:].to_csv(name, index=False)
    elif name == "few.csv":
        people()[1500:1525].to_csv(name, index=False)
    elif name == "people.csv":
        table.to_csv(name, index=False)
    elif name == "people.parquet":
        table.to_parquet(name)
    elif name == "people.xlsx":
        table[:600].to_excel(name, index=False)
    elif name == "semicolons.csv":
        table = table[:600].replace({"Private": "Privé"})
        table.to_csv(name, index=False, sep=";", decimal=",", encoding="cp1252")
    elif name == "messy.csv":
        table = table[:600].assign(
            income=table["income"].map({0: "no", 1: "Yes"}).mask(table.index == 7),
            age=table["age"].astype(str).mask(table.index % 90 == 3, "unknown"),
            amount=(1000 * table["amount"]).map("${:,.2f}".format),
        )
        text = f"Loans\n\n{table.to_csv(index=False)}Total,600\n"
        Path(name).write_text(text, encoding="utf-8")
    elif name == "parts/":
        Path(name).mkdir()
        table[:400].to_parquet("parts/0.parquet", index=False)
        table[400:800].to_parquet("parts/1.parquet", index=False)


def files():
    return {path for path in Path().rglob("*") if path.is_file()}


def commands(*lines):
    """Run commands in turn, and show each one's status, streams and new files."""
    for line in lines:
        arguments = shlex.split(line)
        for name in arguments:
            if not Path(name).exists():
                write_input(name)
        before, out, err = files(), io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            try:
                command_line(arguments)
            except SystemExit as stop:
                status = stop.code
        print(f"$ fairfront {line}\nstatus {status}")
        print(f"--- stdout\n{out.getvalue()}--- stderr\n{err.getvalue()}")
        for path in sorted(files() - before):
            show_file(path)


WHO = "--label income --group sex"
ROLES = f"{WHO} --features {','.join(COLUMNS)}"
LINEAR = f"{ROLES} --class linear --gamma 0.01"
NAMES = "", "solve", "frontier", "policy", "predict", "compare", "audit", "demo"

COMMANDS = {
    "help": ["", "--version", *(f"{name} --help" for name in NAMES)],
    "solve": [
        f"solve people.csv {ROLES} --gamma 0.01 --out m.json --plot p.png",
        "predict m.json few.csv --reasons 2 --threshold 0.4 --out s.csv",
        "predict m.json few.csv --score-column chance --out s.xlsx --json",
        "predict m.json few.csv --out s.parquet",
    ],
    "solve-report": [
        f"solve people.csv {LINEAR} --weight weight --min-coef age=0 --report r.html --json",
        f"solve people.csv {LINEAR} --validation later.csv --approval-rate 0.3 --report v.html",
        f"solve people.csv {LINEAR} --validation later.csv --threshold 0.4 --json",
    ],
    "solve-classes": [
        f"solve people.csv {ROLES} --class boosted --not-for-gap workclass --gamma 0.01 --json",
        f"solve people.csv {ROLES} --class scorecard --monotone age=up --max-bins 3 --gamma 0.1",
        f"solve people.csv {ROLES} --around points --calibrate --max-gap 0.02",
        f"solve people.csv {LINEAR} --use-group intercept --max-norm cv --out m.json",
        "predict m.json few.csv --group sex --out s.csv",
        "solve people.csv --label income --group-probabilities female,male --features old,new "
        "--class mixture --max-loss-increase 0.01",
        "solve people.csv --label income --group race --features new --class tabular --gamma 0.1",
    ],
    "frontier": [
        f"frontier people.csv {ROLES} --class linear --points 5 --out f.json --plot p.png",
        f"frontier people.parquet {ROLES} --points 4 --gain absolute --json",
        "predict f.json few.csv --gamma 0.02 --out s.csv",
        "predict f.json few.csv --out t.csv",
    ],
    "policy": [
        f"policy people.csv {ROLES} --min-ratio 0.8 --approval-rate 0.3 --validation later.csv "
        "--out p.json --report r.html --plot p.png",
        "predict p.json few.csv --reasons 2 --out s.csv",
        f"policy people.csv {ROLES} --around old --max-gap 0.1 --payoffs amount,-2 --cost amount "
        "--budget 2000 --features amount --json",
        f"policy people.csv {ROLES} --class logistic --min-ratio 0.5 --confidence 0.8 --json",
    ],
    "compare": [
        f"compare people.csv {WHO} --score old,new --gamma 0.05 --threshold 0.4 --plot p.png",
        f"compare people.csv {WHO} --score points,age --calibrate --validation later.csv "
        "--report r.html --json",
    ],
    "audit": [
        f"audit people.csv {ROLES} --score points --calibrate --notion demographic_parity "
        "--gamma 0.001 --out a.json --report r.html",
        "predict a.json few.csv --score points --reasons 2 --out s.csv",
        f"audit people.csv {ROLES} --score old --validation later.csv --json",
    ],
    "files": [
        f"solve people.xlsx {LINEAR}",
        f"solve semicolons.csv {LINEAR} --features old --out m.json",
        "predict m.json semicolons.csv --out s.csv",
        f"solve messy.csv {LINEAR}",
        f"solve messy.csv {LINEAR} --drop-incomplete",
        f"solve messy.csv {LINEAR} --drop-incomplete --na age=unknown --features amount --json",
    ],
    "dask-folder": [
        f"solve parts/ {LINEAR} --threshold 0.4 --out m.json",
        "predict m.json parts/ --out scored/",
        f"compare parts/ {WHO} --score old,new --json",
        f"policy parts/ {ROLES},old --around old --min-ratio 0.8",
    ],
    "errors": [
        "other",
        f"solve absent.csv {LINEAR}",
        f"solve people.csv {ROLES}",
        f"solve people.csv {LINEAR} --label incom --json",
        f"solve people.csv {LINEAR} --label race",
        f"solve people.csv {LINEAR} --max-gap 0.1",
        f"solve people.csv {LINEAR} --monotone age=up",
        f"solve people.csv {LINEAR} --min-coef age=5",
        f"solve people.csv {LINEAR} --out people.csv",
        f"solve people.csv {LINEAR} --out absent/m.json",
        f"policy people.csv {ROLES} --min-ratio 2",
        f"audit people.csv {ROLES} --score points",
        "predict people.csv few.csv --out s.csv",
    ],
    "demo": ["demo --out out"],
}
CASES.update({f"cli-{name}": functools.partial(commands, *run) for name, run in COMMANDS.items()})


# Recording and checking


def output(name):
    """Run a case in an empty folder. Give its text, and whether it ran to its end."""
    text, finished = io.StringIO(), True
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(text),
        dask.config.set(scheduler="synchronous"),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", ResourceWarning)  # comes when garbage is collected
        warnings.showwarning = lambda message, kind, *_: print(
            f"{kind.__name__}: {message}", file=text
        )
        try:
            CASES[name]()
        except Exception as error:
            print(f"The case stopped at {type(error).__name__}: {error}")
            finished = False
        return steady(text.getvalue()), finished


def same_number(old, new):
    if float(old) == float(new):
        return old.lstrip("-") == new.lstrip("-")  # 0.50 for 0.5 is a change of format
    return math.isclose(float(old), float(new), rel_tol=1e-7, abs_tol=1e-9)


def same_line(old, new):
    if old == new:
        return True
    old, new = NUMBER.split(old), NUMBER.split(new)
    return old[::2] == new[::2] and all(map(same_number, old[1::2], new[1::2]))


def differences(old, new):
    """A short unified diff, which is empty if the texts agree."""
    old, new = old.split("\n"), new.split("\n")
    for place, (was, now) in enumerate(zip(old, new, strict=False)):
        if same_line(was, now):
            new[place] = was
    lines = difflib.unified_diff(old, new, "recorded", "now", n=1, lineterm="")
    return [line[:DIFF_WIDTH] for line in itertools.islice(lines, DIFF_LINES)]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=["record", "check"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", metavar="PATTERN", help="a regex for case names")
    flags = parser.parse_args()
    names = [name for name in CASES if re.search(flags.only, name)]
    if not names:
        parser.error(f"no case matches {flags.only!r}")
    os.environ["COLUMNS"] = "100"  # help and tables follow the terminal's width
    print(f"fairfront from {Path(ff.__file__).parent}", flush=True)
    failed = []
    for name in names:
        start, path = time.process_time(), flags.folder / f"{name}.txt"
        text, finished = output(name)
        if flags.action == "record":
            flags.folder.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode())
            print(f"{name}: {time.process_time() - start:.1f} s", flush=True)
            faults = [] if finished else text.splitlines()[-1:]
        elif path.exists():
            faults = differences(path.read_bytes().decode(), text)
        else:
            faults = ["It was not recorded."]
        if faults:
            failed.append(name)
            print(f"FAILED {name}", *faults, sep="\n", flush=True)
    print(f"{len(names)} cases in {time.process_time():.0f} CPU s; {len(failed)} failed", *failed)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
