"""A saved file of each kind in format 2, and all that each must give when it is opened.

``test_compatibility.py`` holds today's code to ``saved/format-2``, which is never rewritten.
``python -m tests.format_2 NEW_FOLDER`` made it. What Python saved is described as it was before
saving, so the record does not rest on ``load``.
"""

import contextlib
import io
import json
import math
import shlex
import sys
import tempfile
from pathlib import Path

import pandas as pd

import fairfront as ff
from fairfront.cli import main
from tests.release import own_scaling, plain, read

PEOPLE = pd.read_csv(Path(__file__).parent / "saved" / "release-41b2e08" / "people.csv")
TABLE = PEOPLE.assign(
    debt=PEOPLE["debt"].where(PEOPLE.index % 11 != 0),
    points=(850 - 500 * PEOPLE["old"]).round(-1),
    amount=1.0 + PEOPLE.index % 7,
)
FITTED, LATER, NEW = TABLE[:400], TABLE[400:600], TABLE[-16:]
FEATURES = ["income", "debt", "town"]
CHOICES = {"gamma": 0.01, "max_gap": 0.05, "max_loss_increase": 0.002}
POLICY_FIGURES = "ratio gap approval_rate value realised_value spending"

# Files that the command line writes also hold how their table was read.
READING = "typed.csv --label repaid --group sex --features income,debt,town --na=-9 --decimal ."
COMMANDS = {
    "command-solution": f"solve {READING} --class linear --gamma 0.02 --gain absolute",
    "command-correction": f"audit {READING} --score old",
    "command-policy": f"policy {READING} --class logistic --min-ratio 0.9",
}


def solutions():
    def solve(hypothesis, more=(), A=FITTED["sex"], **options):
        X, options = FITTED[[*FEATURES, *more]], {"gain": "absolute"} | options
        return ff.solve_gamma_fair(X, A, FITTED["repaid"], 0.01, hypothesis=hypothesis, **options)

    def trace(hypothesis, columns, A=FITTED["sex"], **options):
        X, y = FITTED[columns], FITTED["repaid"]
        return ff.trace_frontier(X, A, y, 4, hypothesis=hypothesis, **options)

    limited = ff.Linear(coef_bounds={"debt": (0, None)}, constraints=lambda m: [m.coef[:2] <= 0.05])
    crossed, odds = FITTED[["sex", "senior"]], {"notion": "equalized_odds"}
    return {
        "linear": solve(limited, scaling=own_scaling, loss=ff.SquaredLoss(scale=3)),
        "logistic-cv": solve(ff.Logistic(max_norm="cv"), sample_weight=FITTED["weight"]),
        "boosted": solve("boosted"),
        "around": solve(ff.Around("points", calibrate=True), ["points"]),
        "scorecard": solve(ff.Scorecard(monotone={"income": 1})),
        "tabular": trace("tabular", ["band", "town"]).select(max_gap=0.02),
        "mixture": trace("mixture", ["true", "old", "flat"]).select(math.inf),
        "frontier": trace(ff.Linear(use_group="interactions"), ["income"], crossed, **odds),
        "model-boosted-monotone": solve(ff.Boosted(monotone={"income": 1}, seed=1)).model,
    }


def policies():
    def solve(hypothesis, more=(), validated=False, **options):
        fitted, later = ((t[[*FEATURES, *more]], t["sex"], t["repaid"]) for t in (FITTED, LATER))
        validation = later if validated else None
        return ff.solve_policy(*fitted, hypothesis=hypothesis, validation=validation, **options)

    budget = {"payoffs": ("amount", -4), "cost": "amount", "budget": 600}
    limited = ff.Around("true", coef_bounds={"debt": (0, None)})
    sure = {"confidence": 0.8, "approval_rate": 0.5}
    return {
        "policy-boosted": solve("boosted", min_ratio=0.8, approval_rate=0.5),
        "policy-around": solve(
            ff.Around("true"), ["true", "amount"], True, min_ratio=0.7, **budget
        ),
        "policy-around-limited": solve(limited, ["true"], max_gap=0.1, notion="equal_opportunity"),
        "policy-scorecard": solve("scorecard", gamma=0.05, scaling=own_scaling),
        "policy-linear-confidence": solve("linear", min_ratio=0.5, **sure),
    }


def correction():
    people = TABLE[FEATURES], TABLE["sex"], TABLE["repaid"]
    return ff.audit(TABLE["points"], *people, calibrate=True).alternative


def cells(table):
    """Missing text is null, and not pandas' own marker."""
    return plain(table.astype(object).where(table.notna(), None))


def of_notes(result):
    return [[note.code, note.level, str(note), note.fields] for note in result.notes]


def of_model(name, model):
    others = {"A": NEW[["sex", "senior"] if name == "frontier" else "sex"]}
    if "correction" in name:
        others = {"scores": NEW["old" if name in COMMANDS else "points"]}
    found = read(model, "feature_names") | {"scores": plain(model.predict_score(NEW, **others))}
    if name != "tabular":
        found |= read(model, "coef intercept") | {"reasons": cells(model.reasons(NEW, 2, **others))}
    return found | ({"points": plain(model.points_table())} if "scorecard" in name else {})


def of_frontier(name, frontier):
    scaling = own_scaling if name == "linear" else None  # which no file holds
    choices = {k: frontier.select(**{k: v}, scaling=scaling) for k, v in CHOICES.items()}
    return read(frontier, "eta effective_unfairness") | {
        "own_score": frontier.own_score and read(frontier.own_score, "loss imbalance"),
        "table": plain(frontier.to_frame()),
        "choices": {k: read(own, "loss certificate.max_violation") for k, own in choices.items()},
        "fairest": of_model(name, frontier.points[-1].model)["scores"],
        "notes": of_notes(frontier),
    }


def of_solution(name, solution):
    return read(solution, "gamma loss imbalance eta lower_scored shadow_prices by_group") | {
        "certificate": read(solution.certificate, "scope max_violation global_violation loss_gap"),
        "model": of_model(name, solution.model),
        "frontier": of_frontier(name, solution.frontier),
        "notes": of_notes(solution),
    }


def of_policy(name, policy):
    def outcome(own):
        baseline = read(own.baseline, POLICY_FIGURES)
        return read(own, f"{POLICY_FIGURES} by_group swaps") | {"baseline": baseline}

    return read(policy, "upper_bound shadow_prices cutoff") | {
        **outcome(policy),
        "validation": policy.validation and outcome(policy.validation),
        "path": plain(policy.to_frame()),
        "margins": plain(policy.margin(NEW)),
        "decisions": plain(policy.decide(NEW)),
        "reasons": cells(policy.reasons(NEW, 2)),
        "model": policy.model and of_model(name, policy.model),
        "notes": of_notes(policy),
    }


def described(name, result):
    kinds = {ff.Solution: of_solution, ff.Frontier: of_frontier, ff.Policy: of_policy}
    return kinds.get(type(result), of_model)(name, result)


def command(line, rows):
    """Run it where typed.csv holds the rows, with percentages and a code for missing."""
    typed = rows.assign(income=rows["income"].map("{:.0%}".format), debt=rows["debt"].fillna(-9))
    typed.to_csv("typed.csv", index=False)
    with contextlib.redirect_stdout(io.StringIO()):
        try:
            main(shlex.split(line))
        except SystemExit as stop:
            if stop.code:
                raise


def predicted(path):
    """The columns that ``predict`` adds, told nothing of how to read the rows."""
    old = "--score old" * ("correction" in path.name)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        command(f"predict {shlex.quote(str(path))} typed.csv {old} --out scored.csv", NEW)
        return plain(pd.read_csv("scored.csv").drop(columns=NEW.columns))


def record(folder):
    folder.mkdir()
    results = solutions() | policies() | {"correction": correction()}
    for name, result in results.items():
        ff.save(result, folder / f"{name}.json")
    by_command = {}
    for name, line in COMMANDS.items():
        path = folder / f"{name}.json"
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            command(f"{line} --out {shlex.quote(str(path))}", TABLE)
        results[name], by_command[name] = ff.load(path), predicted(path)
    files = {name: described(name, result) for name, result in results.items()}
    text = json.dumps({"files": files, "predict": by_command}, ensure_ascii=False)
    (folder / "expected.json").write_text(f"{text}\n", "utf-8")


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve())
