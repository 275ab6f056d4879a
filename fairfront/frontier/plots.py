"""Pictures of a frontier. Colours are from the Okabe-Ito set, for colour-blind readers."""

import textwrap
from typing import TYPE_CHECKING

import numpy as np

from fairfront.frontier.certificate import Curve
from fairfront.frontier.points import Setting
from fairfront.frontier.rule import Point
from fairfront.metrics.gaps import ZERO, Gaps
from fairfront.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE, ORANGE, GREEN, GREY = "#0072B2", "#D55E00", "#009E73", "#555555"


def axes(ax: "Axes | None") -> "Axes":
    """The given axes, or new ones."""
    if ax is None:
        # Importing pyplot takes longer than most solves.
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=(7, 4.5), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def caption(ax: "Axes", x: str, y: str, *heading: str) -> "Axes":
    """Add the axis labels, heading and legend. A dollar sign in a name starts no formula."""
    lines = (textwrap.fill(printable(line), 70) for line in heading)
    ax.set_title("\n".join(lines), fontsize="medium", parse_math=False)
    ax.set(xlabel=x, ylabel=y)
    ax.legend(frameon=False)
    return ax


def gap_label(gaps: Gaps) -> str:
    return f"{'' if gaps.single else 'widest '}gap in mean {gaps.averaged}"


def _draw_points(ax: "Axes", setting: Setting, curve: Curve) -> None:
    scale, gap = setting.loss_unit, setting.unit * curve.imbalance
    if len(gap) > 1:
        between = (gap[:-1, None] + np.diff(gap)[:, None] * np.linspace(0, 1, 20)).ravel()
        ax.plot(between, scale * curve.interpolate(between / setting.unit), color=BLUE, linewidth=1)
    ax.plot(gap, scale * curve.loss, "o", color=BLUE, markersize=3.5, label="solved models")
    ax.plot(gap[0], scale * curve.loss[0], "s", color=GREY, markersize=7, label="most accurate")
    ax.axvline(0, color=GREY, linewidth=0.6)


def _frame(ax: "Axes", setting: Setting, curve: Curve, left: float) -> None:
    """Show imbalances down to ``left``, and the losses that go with them."""
    if curve.imbalance[0] > ZERO and curve.imbalance[-1] < left:
        low, high = curve.loss[0], curve.interpolate(np.array([left]))[0]
        ax.set_xlim(setting.unit * left, setting.unit * (1.05 * curve.imbalance[0] - 0.05 * left))
        if high > low:
            ax.set_ylim(setting.loss_unit * (1.08 * low - 0.08 * high), setting.loss_unit * high)


def draw_frontier(setting: Setting, curve: Curve, score: Point | None, ax: "Axes | None") -> "Axes":
    """Draw loss against imbalance, with the user's own score if the class corrects one."""
    ax = axes(ax)
    _draw_points(ax, setting, curve)
    loss = f"{setting.loss.name} loss on the training rows"
    caption(ax, gap_label(setting.gaps), loss, setting.title)
    ax.ticklabel_format(useOffset=False)
    # Far past zero the loss is so much higher that it would flatten the part people choose from.
    _frame(ax, setting, curve, -curve.imbalance[0] * (0.5 if setting.directed else 0.1))
    if score is not None:
        x_ends = _widened(*ax.get_xlim(), score.imbalance)
        y_ends = _widened(*ax.get_ylim(), score.loss)
        ax.plot(score.imbalance, score.loss, "D", color=GREEN, markersize=7, label="your score")
        ax.set(xlim=x_ends, ylim=y_ends)
    ax.legend(frameon=False, loc="best" if score else "upper right")
    return ax


def _widened(low: float, high: float, value: float) -> tuple[float, float]:
    """An axis's limits, moved if they must be to show a value."""
    margin = 0.06 * (max(high, value) - min(low, value))
    return min(low, value - margin), max(high, value + margin)


def _draw_boundary(ax: "Axes", setting: Setting, chosen: Point, gamma: float) -> None:
    """Mark the chosen point, and shade the region where a model would disqualify it."""
    (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
    if abs(chosen.imbalance) > ZERO * setting.unit:
        cost = np.linspace(0, 1, 200) ** 2 * max(top - chosen.loss, 0)
        allowed = setting.unit * setting.scaling(gamma, cost / setting.loss_unit)
        stop = left if setting.directed else 0
        edge = np.maximum(chosen.imbalance - allowed, stop)
        edge, loss = np.append(chosen.imbalance, edge), np.append(bottom, chosen.loss + cost)
        ax.fill_betweenx(loss, stop, edge, color=ORANGE, alpha=0.12, linewidth=0)
        inside = np.append(True, edge[:-1] > stop)
        name = "a model past this line would disqualify it"
        ax.plot(edge[inside], loss[inside], "--", color=ORANGE, linewidth=1.2, label=name)
    name = f"chosen at γ = {gamma:.3g}"
    ax.plot(chosen.imbalance, chosen.loss, "*", color=ORANGE, markersize=14, label=name, zorder=3)
    ax.set(xlim=(left, right), ylim=(bottom, top))


def draw_choice(
    setting: Setting, curve: Curve, score: Point | None, k: int, gamma: float, ax: "Axes | None"
) -> "Axes":
    """Draw the frontier with point ``k`` chosen at ``gamma``."""
    ax = draw_frontier(setting, curve, score, ax)
    chosen = Point(setting.loss_unit * curve.loss[k], setting.unit * curve.imbalance[k])
    _draw_boundary(ax, setting, chosen, gamma)
    ax.legend(frameon=False, loc="best" if score else "upper right")
    # Under directed gain the challenger that decides the choice may lie far outside the picture.
    _, witness = curve.unfairness(k, setting.scaling, setting.directed)
    if witness is not None and setting.unit * curve.imbalance[witness] < ax.get_xlim()[0]:
        inset = ax.inset_axes((0.64, 0.36, 0.34, 0.3))
        _draw_points(inset, setting, curve)
        _frame(inset, setting, curve, 1.3 * curve.imbalance[witness])
        _draw_boundary(inset, setting, chosen, gamma)
        inset.set_title("out to the nearest challenger", fontsize="small")
        inset.tick_params(labelsize="x-small")
    return ax
