"""Compare fairfront with exhaustive search, on one named problem or on a small CSV of your own."""

import argparse
import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from benchmarks import page, problems
from benchmarks.definition import NOTIONS
from benchmarks.judge import GAMMAS, POINT_COUNTS, TARGET, TOL, Verdict, judge

_COARSE_EVERY = 7  # shares no factor with the number of seeds, so every width is covered
_BOUNDS = ("max_violation", "loss_gap", "global_violation")


def run(quick: bool, folder: Path | None) -> page.Section:
    verdicts = []
    for k, name in enumerate(problems.names(quick, folder)):
        counts = () if quick or k % _COARSE_EVERY else POINT_COUNTS
        verdicts.append(
            judge(problems.build(name, folder), GAMMAS[1:3] if quick else GAMMAS, counts)
        )
        for row in _finding_rows(verdicts[-1:]):
            print(*row, sep="  ", file=sys.stderr, flush=True)
    return report(verdicts, plot=not quick)


def report(verdicts: list[Verdict], *, plot: bool = False) -> page.Section:
    by_class = defaultdict(list)
    for verdict in verdicts:
        by_class[verdict.problem.kind].append(verdict)
    failures = tuple(
        f"{v.problem.name}: {f.check}, {f.where}"
        for v in verdicts
        for f in v.findings
        if f.promised
    )
    missed = sum(bool((v.errors > TARGET).any()) for v in verdicts)
    errors = np.concatenate([v.errors for v in verdicts])
    unresolved = int((errors < -TARGET).sum())
    rows = _finding_rows(verdicts)
    header = ["problem", "check", "promised", "count", "worst", "where"]
    parts = [
        f"Problems: {len(verdicts)}, of which {sum(v.nonconvex for v in verdicts)} have a "
        f"non-convex frontier. A grid model beats the frontier by over {TARGET:g} in "
        f"**{missed}**. Promises broken: **{len(failures)}**. The grid left {unresolved:,} of "
        f"{len(errors):,} points unresolved"
        + (", so this search is **inconclusive**." if 2 * unresolved >= len(errors) else "."),
        "### Certificates",
        _certificate_table(by_class),
    ]
    misses = page.table(header, rows) if rows else "None."
    tables = ["### Frontier", _frontier_table(by_class), *([_by_count(verdicts)] if plot else [])]
    tables += ["### Chosen model", _choice_table(by_class), "### Every miss", misses]
    lists = "\n\n".join(tables)
    parts.append(page.appendix("accuracy", "Each choice, and every miss", lists) if plot else lists)
    return page.Section("\n\n".join(parts), failures)


def _quantiles(values, *shares: float) -> list[str]:
    return [f"{np.quantile(values, q):.1e}" if len(values) else "" for q in shares]


def _frontier_table(by_class: dict) -> str:
    rows = []
    for kind, verdicts in by_class.items():
        errors = np.concatenate([v.errors for v in verdicts])
        reached = errors[np.isfinite(errors)]
        past = sum(f.check == "frontier past zero" for v in verdicts for f in v.findings)
        counts = [len(verdicts), len(errors), (errors > TARGET).sum() - past, past]
        error = _quantiles(np.maximum(reached, 0), 0.5, 1)
        resolution = _quantiles(np.maximum(-reached, 0), 0.5, 0.9)
        rows.append([kind, *counts, *error, *resolution, (errors < -TARGET).sum()])
    header = (
        "class, problems, points, misses down to balance, misses past it, median error, "
        "worst error, median resolution, 90th percentile, unresolved points"
    )
    return page.table(header.split(", "), rows)


def _choice_table(by_class: dict) -> str:
    rows = []
    for kind, verdicts in by_class.items():
        for gain in ("directed", "absolute"):
            pairs = [(c.regret, c.distance) for v in verdicts for c in v.choices if c.gain == gain]
            found = np.array([p for p in pairs if np.isfinite(p[0])]).reshape(-1, 2)
            regret, distance = np.maximum(found[:, 0], 0), np.abs(found[:, 1])
            figures = [*_quantiles(regret, 0.5, 1), *_quantiles(distance, 0.5, 1)]
            far = (distance > 2 * TOL).sum()
            rows.append([kind, gain, len(pairs), *figures, far, len(pairs) - len(found)])
    header = (
        "class, gain, solves, median regret, worst regret, median distance, worst distance, "
        "over 2·tol apart, grid has no fair model"
    )
    return page.table(header.split(", "), rows)


def _certificate_table(by_class: dict) -> str:
    rows = []
    for kind, verdicts in by_class.items():
        scopes = Counter(scope for v in verdicts for scope in v.scopes)
        found = Counter((f.check, f.promised) for v in verdicts for f in v.findings)
        row = [kind, scopes["global"], sum(v.balanced for v in verdicts)]
        row += [found[check, True] for check in _BOUNDS[:2]]
        row += [scopes["local"], *(found[check, False] for check in _BOUNDS[:2])]
        row += [found[check, True] for check in (_BOUNDS[2], "floor", "solver error")]
        row += [found["failed point", False]]
        rows.append(row)
    broken = [f"`{check}` broken" for check in _BOUNDS]
    header = ["class", "global", "of which balanced", *broken[:2], "local", *broken]
    header += ["floor broken", "solver errors", "failed points"]
    return page.table(header, rows)


def _finding_rows(verdicts: list[Verdict]) -> list[list]:
    rows = []
    for verdict in verdicts:
        alike = defaultdict(list)
        for finding in verdict.findings:
            alike[finding.check, "yes" if finding.promised else "no"].append(finding)
        for key, findings in alike.items():
            worst = max(findings, key=lambda finding: finding.size)
            size = "" if np.isnan(worst.size) else f"{worst.size:.1e}"
            rows.append([f"`{verdict.problem.name}`", *key, len(findings), size, worst.where])
    return rows


def _by_count(verdicts: list[Verdict]) -> str:
    errors = np.array(
        [
            [v.by_count[count] for count in POINT_COUNTS]
            for v in verdicts
            if len(v.by_count) == len(POINT_COUNTS)
        ]
    )
    median, worst = np.median(errors, axis=0), errors.max(axis=0)
    labels = ("best stored model", "straight lines")
    header = ["n_points", *(f"{label}, {of}" for label in labels for of in ("median", "worst"))]
    rows = [
        [count, *(f"{of[j, k]:.2%}" for k in range(2) for of in (median, worst))]
        for j, count in enumerate(POINT_COUNTS)
    ]
    return "\n\n".join(
        [
            "### Error between the points",
            f"On {len(errors)} of the problems, under absolute gain: the largest error in loss at "
            "any imbalance, as a share of the loss that the frontier spans.",
            page.table(header, rows),
        ]
    )


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("problem", help="a name such as logistic/rare/3, or a CSV file")
    parser.add_argument("--data", type=Path, help="the folder with COMPAS and German")
    parser.add_argument("--gamma", type=float, nargs="+", default=GAMMAS)
    parser.add_argument("--label", help="the file's column of 0/1 labels")
    parser.add_argument("--group", help="the file's column of groups")
    parser.add_argument("--features", nargs="+", help="by default, all other columns")
    parser.add_argument("--hypothesis", choices=problems.CLASSES, default="linear")
    parser.add_argument("--notion", choices=NOTIONS, default=NOTIONS[0])
    given = parser.parse_args(arguments)
    try:
        if not (given.problem.lower().endswith(".csv") or given.label):
            problem = problems.build(given.problem, given.data)
        elif given.label and given.group:
            choices = (given.label, given.group, given.features, given.hypothesis, given.notion)
            problem = problems.from_csv(Path(given.problem), *choices)
        else:
            parser.error("A file needs --label and --group.")
        section = report([judge(problem, given.gamma)])
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print(section.markdown)
    return int(bool(section.failures))


if __name__ == "__main__":
    sys.exit(main())
