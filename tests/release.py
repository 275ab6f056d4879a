"""What a release does through its public interface, as plain data.

``test_compatibility.py`` holds today's code to the record in ``saved/release-41b2e08``. To record
another release, unpack it and run ``PYTHONPATH=UNPACKED python tests/release.py NEW_FOLDER``.
A record is never rewritten.
"""

import contextlib
import inspect
import io
import json
import math
import shlex
import shutil
import sys
import tempfile
from operator import attrgetter
from pathlib import Path
from unittest import mock

import click
import cvxpy as cp
import numpy as np
import pandas as pd

import fairfront as ff
from fairfront.cli import main

FEATURES = ["income", "debt", "years", "town"]
SHOWN = 40  # rows whose scores are kept for a saved file


def make_people():
    X, A, y, bayes = ff.datasets.make_synthetic(800, 3, shift=1.5)
    rng = np.random.default_rng(0)
    return pd.DataFrame(X.round(2), columns=FEATURES[:3]).assign(
        town=rng.choice(["Bern", "Graz", "Linz"], len(y)),
        band=np.digitize(X[:, 0], [-0.5, 0.5]),
        sex=np.where(A, "M", "F"),
        senior=rng.random(len(y)) < 0.5,
        p_male=(0.1 + 0.6 * A + 0.2 * rng.random(len(y))).round(2),
        weight=rng.integers(1, 4, len(y)),
        true=bayes.round(3),
        old=(bayes * np.where(X[:, 0] < 0, 0.4, 1)).clip(0.01, 0.99).round(3),
        flat=(0.4 + 0.2 * bayes).round(3),
        repaid=y,
    )


def own_scaling(gamma, cost):
    return math.sqrt(9 * gamma * cost)


def policy(m):
    return {"sizes": cp.abs(m.coef[:3]) <= 0.05, "volume": m.mean_score() >= 0.55}


def problems(people):
    """By name: X, A, γ and the options."""
    X, A = people[FEATURES], people["sex"]
    estimated = ff.GroupProbabilities(
        np.c_[1 - people["p_male"], people["p_male"]], ["F", "M"], estimator="weighted"
    )
    tailed = X.assign(income=X["income"].where(X.index != 3, 40.0))
    gappy = X.assign(debt=X["debt"].where(X.index % 9 != 0))
    absolute, logistic = {"gain": "absolute"}, {"hypothesis": "logistic"}

    def case(gamma, X=X, A=A, **options):
        return X, A, gamma, options

    return {
        "linear": case(0.02, **absolute),
        "directed": case(0.06),
        "balanced": case(0.0),
        "unbounded": case(0.02, hypothesis=ff.Linear(bounded=False), **absolute),
        "outlier": case(0.005, tailed, **absolute),
        "missing": case(0.02, gappy, solver="OSQP", **absolute),
        "constraints": case(0.005, hypothesis=ff.Linear(constraints=policy), **absolute),
        "interactions": case(0.02, hypothesis=ff.Linear(use_group="interactions"), **absolute),
        "intersections": case(0.01, A=people[["sex", "senior"]], notion="equalized_odds"),
        "estimated": case(0.01, A=estimated, notion="predictive_equality", **absolute),
        "weighted": case(
            0.05,
            sample_weight=people["weight"],
            notion="demographic_parity",
            loss=ff.SquaredLoss(scale=3),
            **absolute,
        ),
        "scaling": case(0.02, scaling=own_scaling, **absolute),
        "tabular": case(0.02, people[["band", "town"]], hypothesis=ff.Tabular(), **absolute),
        "mixture": case(0.02, people[["true", "old", "flat"]], hypothesis=ff.Mixture(), **absolute),
        "logistic": case(0.02, **logistic, **absolute),
        "logistic-directed": case(0.01, **logistic),
        "logistic-squared": case(0.02, loss="squared", pos_label=0, **logistic, **absolute),
        "logistic-limited": case(
            0.01,
            hypothesis=ff.Logistic(
                use_group="intercept", max_norm=0.8, coef_bounds={"debt": (0, None)}
            ),
            **absolute,
        ),
    }


TRACED = ["linear", "tabular", "mixture", "logistic"]


def plain(value):
    """Only what JSON holds, with tables as their columns."""
    if isinstance(value, pd.DataFrame):
        value = {"index": list(value.index)} | value.to_dict("list")
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def read(result, names):
    return {name: plain(attrgetter(name)(result)) for name in names.split()}


def point(found, X, A):
    scores = found.model.predict_score(X, A)
    return read(found, "loss imbalance") | {"scores": plain(scores[:SHOWN])}


def solve(people, name):
    X, A, gamma, options = problems(people)[name]
    return ff.solve_gamma_fair(X, A, people["repaid"], gamma, **options)


def solved(people, name, result):
    X, A, *_ = problems(people)[name]
    return {
        "exact": read(result, "gamma eta lower_scored certificate.scope model.feature_names"),
        "prices": {label: list(np.shape(price)) for label, price in result.shadow_prices.items()},
        "baseline": point(result.baseline, X, A),
        "chosen": point(result, X, A) | {"multiplier": result.shadow_prices["imbalance"]},
        "by_group": plain(result.by_group.drop(columns="mean_score_after")),
    }


def trace(people, name):
    X, A, _, options = problems(people)[name]
    return ff.trace_frontier(X, A, people["repaid"], 12, **options)


def traced(frontier):
    return [read(found, "loss imbalance multiplier") for found in frontier.points]


def evaluation(result):
    figures = read(result, "loss imbalance auc eta lower_scored threshold by_group")
    return figures | {"frame": plain(result.to_frame())}


def evaluated(people):
    given = people["old"], people["sex"], people["repaid"]
    weighted = {"sample_weight": people["weight"], "notion": "equalized_odds", "loss": "log"}
    return {
        "plain": evaluation(ff.evaluate(*given)),
        "threshold": evaluation(ff.evaluate(*given, threshold=0.5)),
        "rate": evaluation(ff.evaluate(*given, approval_rate=0.3, **weighted)),
    }


def compared(people, gamma=0.05):
    result = ff.compare(people[["true", "old", "flat"]], people["sex"], people["repaid"], gamma)
    figures = read(result, "gamma best eta effective_unfairness witness")
    return figures | {"frame": plain(result.to_frame())}


def audit(people):
    return ff.audit(people["old"], people[FEATURES], people["sex"], people["repaid"], 0.05)


def audited(people, result):
    names = (
        "gamma gamma_lower_bound disqualified chosen candidates searched excluded n_folds seed "
        "before_after.before.loss before_after.after.loss before_after.after.imbalance"
    )
    return read(result, names) | {
        "evaluation": evaluation(result.evaluation),
        "alternative": model_record(result.alternative, people[FEATURES], None, people),
    }


def validate(people):
    given = people[FEATURES], people["sex"], people["repaid"]
    return ff.cross_validate(*given, [0, 0.02, math.inf], cv=2, gain="absolute")


def validated(result):
    return {
        str(float(gamma)): read(change, "before.loss before.imbalance after.loss after.imbalance")
        for gamma, change in result.decisions.items()
    }


def formulated(people):
    p = ff.formulate(people[FEATURES], people["sex"], people["repaid"])
    problem = cp.Problem(cp.Minimize(p.loss), [cp.abs(p.gaps) <= 0.02, p.coef_of("debt") >= 0])
    scores = p.solve(problem).predict_score(people[:SHOWN])
    figures = {"value": problem.value, "status": problem.status, "scores": scores}
    return plain(figures) | read(p, "gap_names feature_names gaps.value intercept.value")


def classified(people):
    X, A, y = people[FEATURES], people["sex"], people["repaid"]
    fitted = ff.GammaFairClassifier(math.inf).fit(X, y, sensitive_features=A)
    figures = {
        "probabilities": fitted.predict_proba(X[:SHOWN]),
        "labels": fitted.predict(X[:SHOWN]),
        "score": fitted.score(X, y),
        "imbalance": ff.imbalance_scorer()(fitted, X, y, sensitive_features=A),
    }
    names = "classes_ n_features_in_ feature_names_in_ intercept_ coef_ solution_.loss"
    return plain(figures) | read(fitted, names)


def rule_and_data():
    first, second = ff.Point(0.149, 0.11), ff.Point(0.150, -0.051)
    verdicts = [
        ff.disqualifies(second, first, gamma, loss.scaling(eta=0.04), gain=gain)
        for gamma in (0, 0.05, 0.1, 0.3, 0.7, 2, math.inf)
        for loss in (ff.SquaredLoss(), ff.LogLoss(), ff.SquaredLoss(scale=4))
        for gain in ("directed", "absolute")
    ]
    rows = ff.datasets.make_synthetic(20, 2, n_groups=3)
    return {"verdicts": verdicts, "synthetic": read(rows, "X A y bayes")}


def signature(function):
    found = {}
    for k, (name, given) in enumerate(inspect.signature(function).parameters.items()):
        found[name] = {"kind": given.kind.name}
        if given.kind in (given.POSITIONAL_ONLY, given.POSITIONAL_OR_KEYWORD):
            found[name]["position"] = k
        if given.default is not given.empty:
            found[name]["default"] = repr(given.default)
    return found


def public_objects(people, solution, frontier, audit, validation):
    """By name: an object, and the attributes that its manual promises."""
    given = people["sex"], people["repaid"]
    return {
        "solution": (
            solution,
            "model loss imbalance gamma eta lower_scored baseline certificate by_group "
            "shadow_prices frontier notes to_frame plot",
        ),
        "certificate": (solution.certificate, "scope max_violation global_violation loss_gap"),
        "model": (solution.model, "predict_score feature_names coef intercept"),
        "frontier": (
            frontier,
            "points baseline eta effective_unfairness notes select gamma_table to_frame plot",
        ),
        "point": (frontier.baseline, "loss imbalance multiplier model shadow_prices"),
        "evaluation": (audit.evaluation, "by_group notes to_frame"),
        "comparison": (ff.compare(people[["true", "old"]], *given), "notes to_frame plot"),
        "audit": (audit, "by_group notes"),
        "before_after": (audit.before_after, "before after by_group notes"),
        "alternative": (audit.alternative, "predict_score coef score_coef score_limits"),
        "validation": (validation, "decisions baseline notes to_frame plot"),
        "formulation": (
            ff.formulate(people[FEATURES], *given),
            "coef coef_of intercept mean_score loss gaps constraints solve",
        ),
        "classifier": (ff.GammaFairClassifier(), "fit predict predict_proba score"),
        "linear": (ff.Linear(), "use_group max_norm coef_bounds constraints bounded"),
        "logistic": (ff.Logistic(), "use_group max_norm coef_bounds constraints"),
        "loss": (ff.SquaredLoss(), "scale scaling"),
    }


def interface(objects):
    """Signatures, the sort of each attribute, and the columns of each table."""
    functions = {name: getattr(ff, name) for name in ff.__all__}
    errors = {
        name: {base.__name__: True for base in functions.pop(name).__mro__}
        for name in ff.__all__
        if name.endswith("Error")
    }
    for made_by_jobs in ("Certificate", "Frontier", "Solution", "datasets"):
        del functions[made_by_jobs]
    functions |= {name: getattr(ff.datasets, name) for name in ("load_adult", "make_synthetic")}
    attributes, tables = {}, {}
    for owner, (result, names) in objects.items():
        for name in names.split():
            key, value = f"{owner}.{name}", getattr(result, name)
            if inspect.ismethod(value):
                functions[key] = value
                value = value() if name in ("to_frame", "gamma_table") else value
            if isinstance(value, pd.DataFrame):
                tables[key] = [str(column) for column in value.columns]
            sorts = (float, str, tuple, dict, np.ndarray, pd.DataFrame, cp.Expression, object)
            attributes[key] = next(sort.__name__ for sort in sorts if isinstance(value, sort))
    return {
        "names": dict.fromkeys(ff.__all__, True),
        "errors": errors,
        "attributes": attributes,
        "tables": tables,
        "signatures": {name: signature(function) for name, function in functions.items()},
    }


def flags():
    """Each command's arguments and flags, from the click group that ``main`` runs."""
    with (
        mock.patch.object(click.Group, "main", autospec=True, return_value=0) as started,
        contextlib.suppress(SystemExit),
    ):
        main([])
    group = started.call_args.args[0]
    found = {}
    for name, command in {"fairfront": group, **group.commands}.items():
        found[name] = {}
        # An argument's place is among the arguments, wherever the options are declared.
        in_order = sorted(command.params, key=lambda given: isinstance(given, click.Option))
        for k, given in enumerate(in_order):
            about = given.to_info_dict()
            kept = {key: about.get(key) for key in ("default", "multiple", "is_flag", "required")}
            kept["choices"] = dict.fromkeys(about["type"].get("choices", ()), True)
            spellings = given.opts if isinstance(given, click.Option) else [f"argument {k}"]
            found[name] |= dict.fromkeys(spellings, kept)
    return found


WHO = "people.csv --label repaid --group sex"
FIT = f"{WHO} --features {','.join(FEATURES)}"
# Each list runs in order, in a folder of its own.
COMMANDS = {
    "solve": [
        f"solve {FIT} --gamma 0.02 --gain absolute --min-coef debt=0 --out m.json --plot p.svg",
        "predict m.json people.csv --threshold 0.5 --out scored.csv",
        f"solve {FIT} --class linear --gamma inf --weight weight",
        f"solve {WHO} --features band --class tabular --max-gap 0.02",
        f"solve {WHO} --features true,old,flat --class mixture --max-loss-increase 0.01",
    ],
    "frontier": [
        f"frontier {FIT} --class linear --points 6 --out f.json",
        "predict f.json people.csv --gamma 0.05 --out scored.csv",
    ],
    "judge": [
        f"compare {WHO} --score true,old --gamma 0.05 --approval-rate 0.4",
        f"audit {FIT} --score old --gamma 0.05 --out a.json --report a.html",
        "predict a.json people.csv --score old --out scored.csv",
        f"audit {WHO} --features years --score true",
    ],
    "failures": [
        f"solve {FIT}",
        f"solve {FIT} --gamma 0.1 --no-such-flag",
        f"solve {FIT} --gamma -1",
        "solve absent.csv --label repaid --group sex --gamma 0.1",
        f"solve {FIT} --gamma 0.1 --out people.csv",
        f"solve {FIT} --gamma 0.1 --class linear --min-coef income=5",
        "predict people.csv people.csv --out scored.csv",
    ],
}


def shape(value):
    """The keys of JSON at every depth, and the sort of each value that is not null."""
    if isinstance(value, dict):
        return {key: shape(item) for key, item in value.items()}
    if isinstance(value, list):
        return {"[]": shape(value[0])} if value and not isinstance(value[0], str) else "list"
    if value is None:
        return "object"
    return "float" if type(value) is int else type(value).__name__


def commanded(table, lines):
    found = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copy(table, "people.csv")
        for line in lines:
            with (
                contextlib.redirect_stdout(io.StringIO()) as out,
                contextlib.redirect_stderr(io.StringIO()),
            ):
                try:
                    main([*shlex.split(line), "--json"])
                except SystemExit as stop:
                    status = stop.code
            printed = shape(json.loads(out.getvalue())) if out.getvalue() else None
            found[line] = {"status": status, "json": printed}
    return found


def model_record(model, X, A, people):
    X = X[:SHOWN]
    if hasattr(model, "score_coef"):
        scores = model.predict_score(X, scores=people["old"][:SHOWN])
    else:
        scores = model.predict_score(X, A[:SHOWN] if isinstance(A, pd.Series) else None)
    names = ("feature_names", "coef", "intercept", "score_coef", "score_limits")
    kept = " ".join(name for name in names if hasattr(model, name))
    return read(model, kept) | {"scores": plain(scores)}


def loaded(people, path):
    """All that a saved file gives back. Its name is that of its problem, then any variant."""
    result = ff.load(path)
    X, A, *_ = problems(people)[path.name.split(".")[0]]
    if not isinstance(result, ff.Solution | ff.Frontier):
        return model_record(result, X, A, people)
    frontier = getattr(result, "frontier", result)
    found = read(frontier, "eta effective_unfairness notes") | {"frame": plain(frontier.to_frame())}
    found["prices"] = [plain(dict(each.shadow_prices)) for each in frontier.points]
    found["ends"] = [model_record(frontier.points[k].model, X, A, people) for k in (0, -1)]
    if "scaling" not in path.name:
        found["choices"] = plain(frontier.gamma_table([0.001, 0.02, 1]))
    if result is frontier:
        return found
    names = (
        "loss imbalance gamma eta lower_scored notes shadow_prices by_group certificate.scope "
        "certificate.max_violation certificate.global_violation certificate.loss_gap"
    )
    return read(result, names) | {
        "frontier": found,
        "model": model_record(result.model, X, A, people),
    }


def record(folder):
    (folder / "files").mkdir(parents=True)
    make_people().to_csv(table := folder / "people.csv", index=False)
    people = pd.read_csv(table)
    solutions = {name: solve(people, name) for name in problems(people)}
    frontiers = {name: trace(people, name) for name in TRACED}
    verdict, validation = audit(people), validate(people)
    unsaved = ("linear", "directed", "balanced", "logistic", "logistic-directed", "tabular")
    files = {name: result for name, result in solutions.items() if name not in unsaved} | {
        "linear.max-gap": frontiers["linear"].select(max_gap=0.03),
        "mixture.max-loss": frontiers["mixture"].select(max_loss_increase=0.005),
        "tabular.frontier": frontiers["tabular"],
        "logistic.model": solutions["logistic"].model,
        "logistic.correction": verdict.alternative,
    }
    for name, result in files.items():
        ff.save(result, folder / "files" / f"{name}.json")
    objects = public_objects(people, solutions["linear"], frontiers["linear"], verdict, validation)
    parts = {
        "interface": interface(objects) | {"flags": flags()},
        "commands": {name: commanded(table, lines) for name, lines in COMMANDS.items()},
        "solutions": {name: solved(people, name, result) for name, result in solutions.items()},
        "frontiers": {name: traced(frontier) for name, frontier in frontiers.items()},
        "jobs": {
            "evaluate": evaluated(people),
            "compare": compared(people),
            "audit": audited(people, verdict),
            "cross_validate": validated(validation),
            "formulate": formulated(people),
            "classifier": classified(people),
            "rule_and_data": rule_and_data(),
        },
        "files": {path.name: loaded(people, path) for path in sorted(folder.glob("files/*"))},
    }
    for name, part in parts.items():
        lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in part.items()]
        (folder / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve())
