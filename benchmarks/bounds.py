"""What is proved of the whole logistic class, on each full data set."""

from itertools import product
from pathlib import Path

import fairfront as ff
from benchmarks import data, page

_GAMMAS = (0.002, 0.01, 0.05)
_QUICK_ROWS = 2000
_RULES = (
    ("equal_opportunity", "directed"),
    ("equal_opportunity", "absolute"),
    ("equalized_odds", "absolute"),
)


def run(quick: bool, folder: Path | None) -> page.Section:
    rows, failures = [], []
    for name in data.available(folder):
        X, A, y = data.load(name, folder)
        if quick:
            X, A, y = X.iloc[:_QUICK_ROWS, :5], A[:_QUICK_ROWS], y[:_QUICK_ROWS]
        for (notion, gain), gamma in product(_RULES, _GAMMAS[1:2] if quick else _GAMMAS):
            case = [name, notion.replace("_", " "), gain, gamma]
            try:
                result = ff.solve_gamma_fair(
                    X, A, y, gamma, hypothesis="logistic", gain=gain, notion=notion
                )
            except ff.SolverError as error:
                failures.append(f"{name}, {notion}, {gain}, γ={gamma}: {error}")
                rows.append([*case, "", "", "solver error", "", ""])
                continue
            proof = result.certificate
            gaps = [f"{abs(point.imbalance):.4f}" for point in (result.baseline, result)]
            bounds = [f"{proof.max_violation:.1e}", f"{proof.global_violation:.1e}"]
            rows.append([*case, *gaps, proof.scope, *bounds])
    header = "data, notion, gain, γ, gap before, after, scope, `max_violation`, `global_violation`"
    cases = page.table(header.split(", "), rows)
    link = cases if quick else page.appendix("bounds", "The bound in each case", cases)
    return page.Section(f"{_summary(rows)}\n\n{link}", tuple(failures))


def _summary(rows: list[list]) -> str:
    lines = []
    for rule in dict.fromkeys(tuple(row[1:3]) for row in rows):
        own = [row for row in rows if tuple(row[1:3]) == rule]
        proved = sum(row[6] == "global" for row in own)
        worst = max(float(row[8] or "inf") for row in own)
        lines.append([*rule, f"{proved} of {len(own)}", f"{worst:.1e}"])
    return page.table(["notion", "gain", "global", "largest `global_violation`"], lines)
