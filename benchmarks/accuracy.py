"""Compare fairfront with exhaustive search, on a named problem or on a small table of your own."""

import argparse
import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks import page, problems
from benchmarks.definition import NOTIONS
from benchmarks.judge import GAMMAS, POINT_COUNTS, TARGET, TOL, Verdict, judge
from fairfront.errors import InputError
from fairfront.text import spelt_out

_COARSE_EVERY = 7  # shares no factor with the number of seeds, so every width is covered
_BOUNDS = ("max_violation", "loss_gap", "global_violation")


def run(quick: bool, folder: Path | None) -> page.Section:
    verdicts, refused = [], 0
    for k, name in enumerate(problems.names(quick, folder)):
        counts = () if quick or k % _COARSE_EVERY else POINT_COUNTS
        if not (verdict := unless_refused(problems.build(name, folder), quick, counts)):
            refused += 1
            continue
        verdicts.append(verdict)
        for row in _finding_rows(verdicts[-1:]):
            print(*row, sep="  ", file=sys.stderr, flush=True)
    return report(verdicts, refused, plot=not quick)


def unless_refused(problem: problems.Problem, quick: bool, counts=()) -> Verdict | None:
    """The verdict, or None where one column separates the labels and so looks like a leak."""
    try:
        return judge(problem, GAMMAS[1:3] if quick else GAMMAS, counts)
    except InputError as error:
        if "/separable/" not in problem.name or "holds the label" not in str(error):
            raise
        return None


def report(verdicts: list[Verdict], refused: int = 0, *, plot: bool = False) -> page.Section:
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
        + (", so this search is **inconclusive**." if 2 * unresolved >= len(errors) else ".")
        + (f" Another {refused} were refused, as one column copies the label." if refused else ""),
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


def read_problem(path: Path, given: argparse.Namespace) -> problems.Problem:
    """A user's own problem. Without features, every other column is one."""
    label, group, kind = given.label, given.group, given.hypothesis
    if path.suffix.lower() == ".parquet":
        table = pd.read_parquet(path)
    else:
        table = pd.read_csv(path, sep=None, engine="python", encoding="utf-8-sig")
    features = given.features or [column for column in table if column not in (label, group)]
    if missing := [column for column in (label, group, *features) if column not in table]:
        raise ValueError(f"{path} has no column {missing[0]!r}. It has: {', '.join(table)}.")
    if label in features:
        raise ValueError(f"{label!r} is the label. Leave it out of --features.")
    if table[[label, group, *features]].isna().any(axis=None):
        raise ValueError(f"{path} has empty cells in these columns. Fill or drop those rows.")
    y = table[label] == 1 if given.positive is None else table[label].astype(str) == given.positive
    unclear = given.positive is None and not set(table[label]) <= {-1, 0, 1}
    if unclear or table[label].nunique() != 2 or y.nunique() != 2:
        raise ValueError(f"{label!r} must hold two values. Name the good one with --positive.")
    X = pd.get_dummies(table[features], drop_first=True).to_numpy(float) if features else None
    if X is None or not X.size:
        raise ValueError(f"{path} has no feature to search over. Add a column that varies.")
    size, most, what = X.shape[1], problems.MAX_FEATURES, "features"
    if kind == "mixture":
        most = problems.MAX_MIXED
    elif kind == "tabular":
        size = len(table[[group, *features]].drop_duplicates())
        most, what = problems.MAX_CELLS, "cells"
    if size > most:
        raise ValueError(f"A grid can search {most} {what}, not {size}. Choose with --features.")
    A = table[group].to_numpy(str)
    return problems.Problem(path.name, kind, X, A, y.to_numpy(int), notion=given.notion)


def show_frontiers(verdict: Verdict, plot: Path) -> str:
    """Plot fairfront's frontier over the grid's, and give both as a table."""
    ours, grid = verdict.traced, verdict.grid
    # Past zero the frontier may run on to absurd losses, which would flatten the picture.
    ours = ours.take(ours.imbalance >= -ours.imbalance[0] - TARGET)
    best = grid.best_within(np.linspace(ours.imbalance[-1], ours.imbalance[0] + TOL, 400))
    line = grid.take(best[best >= 0])
    ax = Figure(layout="constrained").subplots()
    ax.plot(line.imbalance, line.loss, color="grey", label="exhaustive search")
    ax.plot(ours.imbalance, ours.loss, "o", markersize=4, label="fairfront")
    ax.set(xlabel="gap in mean score", ylabel="loss")
    ax.set_title(f"{verdict.problem.name}, {verdict.problem.kind}", parse_math=False)
    ax.legend()
    ax.figure.savefig(plot, dpi=150)
    least = grid.least_loss(np.append(np.inf, ours.imbalance[1:]))
    columns = {"gap": ours.imbalance, "fairfront's loss": ours.loss, "the grid's loss": least}
    table = pd.DataFrame(columns | {"difference": ours.loss - least})
    return table.to_string(index=False, float_format="{:z.8f}".format) + f"\n\nWrote {plot}.\n"


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks exhaustive", description=__doc__)
    parser.add_argument("problem", help="a CSV or Parquet file, or a name such as logistic/rare/3")
    parser.add_argument("--data", type=Path, help="the folder with COMPAS and German")
    parser.add_argument("--gamma", type=float, nargs="+", default=GAMMAS)
    parser.add_argument("--label", help="the file's column of labels")
    parser.add_argument("--positive", help="the good label, unless it is 1")
    parser.add_argument("--group", help="the file's column of groups")
    parser.add_argument("--features", nargs="+", help="up to three; by default, all other columns")
    parser.add_argument("--plot", type=Path, help="by default exhaustive.png, for a file")
    parser.add_argument("--hypothesis", choices=problems.CLASSES, default="linear")
    parser.add_argument("--notion", choices=NOTIONS, default=NOTIONS[0])
    given = parser.parse_args(arguments)
    try:
        if not (given.problem.lower().endswith(".csv") or given.label):
            problem = problems.build(given.problem, given.data)
        elif given.label and given.group:
            problem = read_problem(Path(given.problem), given)
            given.plot = given.plot or Path("exhaustive.png")
        else:
            parser.error("A file needs --label and --group.")
        verdict = judge(problem, given.gamma)
        if given.plot and verdict.grid:
            print(show_frontiers(verdict, given.plot))
    except (OSError, ValueError) as error:
        parser.error(str(error))
    section = report([verdict])
    print(spelt_out(section.markdown))
    return int(bool(section.failures))


if __name__ == "__main__":
    sys.exit(main())
