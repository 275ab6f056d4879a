"""A saved file of each kind in format 3, and all that each must give when it is opened.

``test_format_3.py`` holds today's code to ``saved/format-3``, which is never rewritten once it is
released. ``python -m tests.format_3 NEW_FOLDER`` made it. What Python saved is described as it was
before saving, so the record does not rest on ``load``.
"""

import contextlib
import json
import shlex
import sys
import tempfile
from pathlib import Path

import numpy as np

import fairfront as ff
from tests import format_2
from tests.format_2 import FEATURES, FITTED, LATER, NEW, TABLE, cells
from tests.release import own_scaling, plain, read

# The command line's files also hold how their table was read.
COMMAND = "command-solution"


def attributes(rows):
    """One with a reference and blanks, one without either, and one that is estimated."""
    sex = rows["sex"].where(rows.index % 13 != 0)
    shares = np.column_stack([1 - rows["p_male"], rows["p_male"]])
    estimated = ff.GroupProbabilities(shares, groups=["a", "b"])
    columns = {"sex": sex, "senior": rows["senior"], "origin": estimated}
    return ff.Attributes(columns, reference={"sex": "M"})


def solutions():
    """Those of format 2, and what format 3 adds: attributes, limits, pools and amounts."""
    X, A, y = FITTED[FEATURES], FITTED["sex"], FITTED["repaid"]
    pooled = X.assign(
        town=X["town"].where(X.index % 25 != 0, (X.index % 4).map("village{}".format))
    )
    amount = 1000 + 300 * FITTED["true"] + 50 * y

    def amounts(X, hypothesis, notion):
        options = {"hypothesis": hypothesis, "outcome": "continuous", "notion": notion}
        return ff.solve_gamma_fair(X, A, amount, 0.01, gain="absolute", **options)

    with_old = X.assign(points=FITTED["points"].rsub(1700))
    return format_2.solutions() | {
        "attributes": ff.solve_gamma_fair(pooled, attributes(FITTED), y, max_gap=0.05),
        "continuous-linear": amounts(X, "linear", "mean_residual"),
        "continuous-around": amounts(with_old, ff.Around("points"), "demographic_parity"),
        "model-continuous-boosted": amounts(X, "boosted", "demographic_parity").model,
    }


def policies():
    def solve(hypothesis, more=(), A=FITTED["sex"], y=FITTED["repaid"], **options):
        return ff.solve_policy(FITTED[[*FEATURES, *more]], A, y, hypothesis=hypothesis, **options)

    around, here = ff.Around("true"), {"confidence": None}
    later = LATER[[*FEATURES, "true", "amount"]], LATER["sex"], LATER["repaid"]
    money = {"payoffs": ("amount", -4), "cost": "amount", "budget": 600, "validation": later}
    approved = FITTED["old"] > 0.3
    today = {"incumbent": approved, "missing_labels": "keep", "y": FITTED["repaid"].where(approved)}
    gains = 1 + FITTED["band"].to_numpy() / 4
    hours = {"limits": {"hours": ("weight", 350)}, "payoffs": (gains, -1), "A": attributes(FITTED)}
    bounded = ff.Around("true", coef_bounds={"debt": (0, None)})
    return {
        "policy-boosted": solve("boosted", min_ratio=0.6, approval_rate=0.5),
        "policy-around": solve(around, ["true", "amount"], min_ratio=0.7, **money, **here),
        "policy-around-limited": solve(bounded, ["true"], max_gap=0.2, **here),
        "policy-attributes": solve(
            around, ["true", "weight"], min_ratio={"sex": 0.7}, **hours, **here
        ),
        "policy-incumbent": solve("logistic", min_ratio=0.7, reversible=True, **today, **here),
        "policy-scorecard": solve("scorecard", gamma=0.05, scaling=own_scaling),
    }


def of_policy(policy):
    """What format 3 adds to a policy."""
    tables = {"by_attribute": cells(policy.by_attribute), "limits": cells(policy.limits)}
    batch = {"selected": plain(policy.select(NEW))}
    return read(policy, "verdict.code directions strongest_declined") | tables | batch


def described(name, result):
    added = of_policy(result) if isinstance(result, ff.Policy) else {}
    return format_2.described(name, result) | added


def record(folder):
    folder.mkdir()
    results = solutions() | policies() | {"correction": format_2.correction()}
    for name, result in results.items():
        ff.save(result, folder / f"{name}.json")
    path = folder / f"{COMMAND}.json"
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        format_2.command(f"{format_2.COMMANDS[COMMAND]} --out {shlex.quote(str(path))}", TABLE)
    files = {name: described(name, result) for name, result in results.items()}
    text = json.dumps({"files": files, "predict": format_2.predicted(path)}, ensure_ascii=False)
    (folder / "expected.json").write_text(f"{text}\n", "utf-8")


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve())
