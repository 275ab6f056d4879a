"""Draw docs/img/method.png: a frontier, its supporting lines and the scan."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import fairfront as ff

GAMMA = 0.05
BLUE, GREY, RED = "#0072b2", "#999999", "#d55e00"


def main() -> None:
    data = ff.datasets.load_adult(raw=True)
    fine, coarse = (ff.trace_frontier(*data, n, gain="absolute") for n in (40, 5))
    points, scaling = coarse.points, ff.SquaredLoss().scaling(coarse.eta)
    top, least = points[0].imbalance, points[0].loss
    t = np.linspace(0, top, 400)
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    bound, scan = figure.subplots(1, 2, sharey=True)
    for axes in (bound, scan):
        axes.plot(*zip(*((p.imbalance, p.loss) for p in fine.points), strict=True), color=BLUE)
        axes.set_xlabel("gap")
        axes.spines[["top", "right"]].set_visible(False)
    height = points[-1].loss - least
    bound.set(ylabel="loss", ylim=(least - 0.15 * height, least + 1.1 * height))

    bound.set_title("Each solved point gives a line under the frontier")
    bound.lines[0].set_label("the frontier")
    lines = np.array([p.loss + p.multiplier * (p.imbalance - t) for p in points])
    bound.plot(t, lines.T, color=GREY, lw=0.8)[0].set_label("supporting lines, of slope −λ")
    bound.fill_between(t, 0, lines.max(axis=0), color="#eeeeee", label="under the floor: no model")
    bound.scatter([p.imbalance for p in points], [p.loss for p in points], color=BLUE, zorder=3)

    scan.set_title(f"The scan at γ = {GAMMA}")
    answer = ff.solve_gamma_fair(*data, GAMMA, gain="absolute")
    cost = np.linspace(0, 1.1, 400) ** 2 * height
    for p, colour, name in ((points[0], RED, "the baseline"), (answer, "black", "the answer")):
        edge = (p.imbalance - scaling(GAMMA, cost)).clip(0)
        label = f"limit for {name}"
        scan.plot(edge[edge > 0], p.loss + cost[edge > 0], "--", color=colour, lw=1, label=label)
    out = [p for p in fine.points if p.imbalance > answer.imbalance]
    scan.plot([p.imbalance for p in out], [p.loss for p in out], "x", c=RED, label="disqualified")
    scan.plot(answer.imbalance, answer.loss, "*", c="black", ms=12, label="the answer")
    for axes in (bound, scan):
        axes.legend(frameon=False)
    figure.savefig(Path(__file__).parents[1] / "docs" / "img" / "method.png", dpi=110)


if __name__ == "__main__":
    main()
