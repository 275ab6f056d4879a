"""What is proved of the whole logistic class, on each full data set."""

from itertools import product
from pathlib import Path

import fairfront as ff
from benchmarks import data, page

_GAMMAS = (0.002, 0.01, 0.05)
_QUICK_ROWS = 2000


def run(quick: bool, folder: Path | None) -> page.Section:
    rows, failures = [], []
    for name in data.available(folder):
        X, A, y = data.load(name, folder)
        if quick:
            X, A, y = X.iloc[:_QUICK_ROWS, :5], A[:_QUICK_ROWS], y[:_QUICK_ROWS]
        for gain, gamma in product(("directed", "absolute"), _GAMMAS[1:2] if quick else _GAMMAS):
            try:
                result = ff.solve_gamma_fair(X, A, y, gamma, hypothesis="logistic", gain=gain)
            except ff.SolverError as error:
                failures.append(f"{name}, {gain}, γ={gamma}: {error}")
                rows.append([name, gain, gamma, "", "", "solver error", "", ""])
                continue
            proof = result.certificate
            gaps = [f"{abs(point.imbalance):.4f}" for point in (result.baseline, result)]
            bounds = [f"{proof.max_violation:.1e}", f"{proof.global_violation:.1e}"]
            rows.append([name, gain, gamma, *gaps, proof.scope, *bounds])
    header = "data, gain, γ, gap before, gap after, scope, `max_violation`, `global_violation`"
    return page.Section(page.table(header.split(", "), rows), tuple(failures))
