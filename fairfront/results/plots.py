"""Pictures of a frontier. Colours are from the Okabe-Ito set, for colour-blind readers."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from fairfront.measures.notions import ZERO
from fairfront.results.points import FrontierPoint, Setting

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#555555"


def axes(ax: "Axes | None") -> "Axes":
    """The given axes, or new ones."""
    if ax is None:
        # Importing pyplot takes longer than most solves.
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=(7, 4.5), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def draw_frontier(setting: Setting, points: Sequence[FrontierPoint], ax: "Axes | None") -> "Axes":
    ax = axes(ax)
    gap, loss = np.array([(point.imbalance, point.loss) for point in points]).T
    ax.plot(gap, loss, "o-", color=BLUE, markersize=3.5, linewidth=1.2, label="solved models")
    ax.plot(gap[0], loss[0], "s", color=GREY, markersize=7, label="most accurate")
    ax.axvline(0, color=GREY, linewidth=0.6)
    ax.set_xlabel("gap in mean score" if setting.gaps.single else "widest gap in mean score")
    ax.set_ylabel(f"{setting.loss.name} loss on the training rows")
    ax.set_title(textwrap.fill(setting.title, 70), fontsize="medium", parse_math=False)
    ax.ticklabel_format(useOffset=False)
    # Far past zero the loss is so much higher that it would flatten the part people choose from.
    if gap[0] > ZERO and gap[-1] < -gap[0]:
        low, high = loss[0], np.interp(-gap[0], gap[::-1], loss[::-1])
        ax.set_xlim(-gap[0], 1.1 * gap[0])
        if high > low:
            ax.set_ylim(low - 0.08 * (high - low), high)
    ax.legend(frameon=False)
    return ax


def draw_choice(
    setting: Setting,
    points: Sequence[FrontierPoint],
    chosen: FrontierPoint,
    gamma: float,
    ax: "Axes | None",
) -> "Axes":
    ax = draw_frontier(setting, points, ax)
    (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
    if abs(chosen.imbalance) > ZERO:
        cost = np.linspace(0, 1, 200) ** 2 * max(top - chosen.loss, 0)
        allowed = setting.scaling(gamma, cost / setting.loss.scale)
        stop = left if setting.gain == "directed" else 0
        edge = np.maximum(chosen.imbalance - allowed, stop)
        edge, loss = np.append(chosen.imbalance, edge), np.append(bottom, chosen.loss + cost)
        ax.fill_betweenx(loss, stop, edge, color=ORANGE, alpha=0.12, linewidth=0)
        inside = np.append(True, edge[:-1] > stop)
        name = "a model past this line would disqualify it"
        ax.plot(edge[inside], loss[inside], "--", color=ORANGE, linewidth=1.2, label=name)
    name = f"chosen at γ = {gamma:.3g}"
    ax.plot(chosen.imbalance, chosen.loss, "*", color=ORANGE, markersize=15, label=name, zorder=3)
    ax.set(xlim=(left, right), ylim=(bottom, top))
    ax.legend(frameon=False)
    return ax
