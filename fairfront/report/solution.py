"""What the page about a solution says."""

from typing import Any

from fairfront.evaluation.before_after import BeforeAfter, prominent
from fairfront.evaluation.reanalysis import N_FOLDS, Reanalysis
from fairfront.evaluation.request import Request
from fairfront.frontier.points import FrontierPoint
from fairfront.frontier.result import Solution, chosen_point, lower_scored, reach, tiny_groups
from fairfront.metrics.gaps import ZERO, gap_spec
from fairfront.metrics.losses import UserScaling
from fairfront.report import people, words
from fairfront.report.chart import Chart, Mark
from fairfront.report.model import parameters
from fairfront.report.words import CostUnit, Figure, new_kinds, number, ranged

_LIMITED = {"max_gap": "the gap", "max_loss_increase": "the rise in loss"}


def solution_page(result: Solution, analysis: Reanalysis, request: Request) -> dict[str, Any]:
    """The values for solution.html."""
    gaps, encoder = result.setting.gaps, result.model.inputs.encoder
    fitted, tested = analysis.in_sample, analysis.tests.get(result.gamma)
    model = parameters(result.baseline.model, result.model, gaps, analysis.sizes)
    notes = [*result.notes, *analysis.choices.frontier.notes, *model["notes"], *analysis.notes]
    on_fitted = fitted.notes if fitted else ()
    if tested:
        # A warning that both kinds of rows raise is one warning, given with the tested figures.
        notes += [n if n in on_fitted else n.about("On the test rows") for n in tested.notes]
        notes += new_kinds(on_fitted, tested.notes, "On the fitted rows")
    else:
        notes += on_fitted
    notes += tiny_groups(result.setting)
    # The limit that made the choice, or nothing if γ did.
    limit = "".join(f"{number(most, 'g')} on {_LIMITED[on]}" for on, most in result.limit.items())
    return {
        "gaps": gaps,
        "notes": notes,
        "obstacle": analysis.obstacle,
        "n_folds": N_FOLDS,
        "limit": limit,
        "own_score": result.frontier.own_score,
        "fitted_ratios": people.ratios(fitted.before, fitted.after) if fitted and tested else [],
        "model": model,
        "reach": reach(result.frontier.curve),
        "restrictions": _restrictions(result),
        "columns": [column.name for column in encoder.columns],
        "uses_group": encoder.use_group is not None,
        "settings": _settings(result, limit, request),
        **_findings(result, tested or fitted),
        **_picture(result, analysis),
    }


def _findings(result: Solution, change: BeforeAfter | None) -> dict[str, Any]:
    """All on one basis: the test rows if there are any, and otherwise the fitted ones."""
    setting = result.setting
    if change is None:
        points = result.baseline, chosen_point(result)
        before, after = map(setting.means, points)
        return {
            "worst_off": lower_scored(setting, result.baseline),
            "change": None,
            "means": people.mean_scores(setting.gaps, {"Most accurate": before, "Chosen": after}),
            "decisions": None,
        }
    return people.findings({"Most accurate": change.before, "Chosen": change.after}, change)


def _picture(result: Solution, analysis: Reanalysis) -> dict[str, Any]:
    """The chart of the frontier, and the figures at each stop of the slider."""
    least, size = result.baseline.loss, result.setting.unit
    unit = CostUnit(least, result.setting.loss_unit)

    def mark(point: FrontierPoint) -> Mark:
        return Mark(result.setting.large_gap(point, result.baseline), unit.of(point.loss - least))

    tests, points = analysis.tests, analysis.choices.points
    runs = _runs(result, points)
    chosen = [mark(points[gamma]) for gamma in runs]
    held = {gamma: _held_mark(tests[gamma].headline, unit) for gamma in runs if gamma in tests}
    # Points far past balance serve the proof only, and would dwarf the ones on offer.
    edge = min(0, *(points[gamma].imbalance for gamma in runs)) - ZERO * size
    traced = [point for point in analysis.choices.frontier.points if point.imbalance >= edge]
    in_order = sorted([*traced, *map(points.__getitem__, runs)], key=lambda point: point.imbalance)
    curve = list(dict.fromkeys(map(mark, in_order)))
    # The gap of the user's own score is known only over all the groups.
    own = None if tiny_groups(result.setting) else result.frontier.own_score
    given = Mark(own.imbalance, unit.of(own.loss - least)) if own else None
    chart = Chart([*curve, *held.values(), *([given] if given else [])], unit, x_unit=size)
    return {
        "chart": chart,
        "curve": chart.line(curve),
        "held_curve": chart.line(list(held.values())),
        "band": chart.band(list(held.values())),
        "one_point": len(traced) == 1,
        "start": chart.place(mark(result.baseline)),
        "own_place": chart.place(given),
        "own": list(runs).index(result.gamma),
        "stops": [
            {
                "gamma": gamma,
                "run": run,
                "figures": _figures(place.x, points[gamma].loss, unit, size, tests.get(gamma)),
                "fitted": chart.place(place),
                "held": chart.place(held.get(gamma)),
            }
            for (gamma, run), place in zip(runs.items(), chosen, strict=True)
        ],
    }


def _runs(result: Solution, chosen: dict[float, FrontierPoint]) -> dict[float, list[float]]:
    """One stop for all the neighbouring γ whose choices agree to the search's tolerance."""
    near = 2 * result.setting.tol * result.setting.unit
    runs: list[list[float]] = []
    for gamma in sorted(chosen):
        if runs and abs(chosen[gamma].imbalance - chosen[runs[-1][0]].imbalance) <= near:
            runs[-1].append(gamma)
        else:
            runs.append([gamma])
    # The ends of the slider take the ends of γ, at which the test rows' fits agree too.
    return {
        result.gamma if result.gamma in run else run[-1 if run is runs[-1] else 0]: run
        for run in runs
    }


def _held_mark(change: BeforeAfter, fitted: CostUnit) -> Mark:
    """The mark of a tested model, whose cost is a share of the tested baseline's loss."""
    gap, cost = change.after.figures["imbalance"], change.loss_change
    return Mark.of(gap.triple, cost.triple, CostUnit(change.before.loss, fitted.scale))


def _figures(
    gap: float, loss: float, unit: CostUnit, size: float, tested: BeforeAfter | None
) -> dict[str, Figure]:
    """A stop's figures on the fitted rows, and as ``held-...`` on any test rows.

    ``size`` is the outcome's unit.
    """
    figures = {
        "gap": Figure(words.gap(gap, size)),
        "cost": unit.figure(loss - unit.whole),
    }
    if tested is not None:
        tested = tested.headline
        held, cost = tested.after.figures, tested.loss_change
        figures["held-gap"] = ranged(*held["imbalance"].triple, gap_spec(size))
        figures["held-cost"] = CostUnit(tested.before.loss, unit.scale).figure(*cost.triple)
        if tested.after.continuous:
            other = "prediction" if tested.after.gaps.of_residuals else "residual"
            return figures | {f"held-{other}": ranged(*held[f"{other}_gap"].triple, gap_spec(size))}
        figures["held-ratio"] = next(
            iter(people.ratios(prominent(tested.after))), Figure("withheld")
        )
        figures["held-auc"] = ranged(*held["auc"].triple, ".3f")
    return figures


def _restrictions(result: Solution) -> list[str]:
    """The class's limits. Each has a shadow price, whose label states a bound in full."""
    family, lines = result.setting.hypothesis, []
    if norm := family.params.get("max_norm"):
        how = ", chosen by cross-validation" if norm == "cv" else ""
        radius = result.frontier.radius if isinstance(norm, str) else norm
        if not isinstance(radius, str | None):
            lines.append(f"the standardised coefficients’ norm is at most {radius:g}{how}")
    if family.constrained:
        labels = (name for point in result.frontier.points for name in point.shadow_prices)
        lines += [name for name in dict.fromkeys(labels) if not (norm and name == "max_norm")]
    return lines


def _settings(result: Solution, limit: str, request: Request) -> dict[str, str]:
    """The lines of the record at the end of the page. Empty ones are left out."""
    setting, gamma = result.setting, words.gamma(result.gamma)
    custom = isinstance(setting.scaling, UserScaling)
    seeded = request.data is not None and request.validation is None
    old, new = (number(point.loss, ".6g") for point in (result.baseline, result))
    return {
        "Limit asked for": limit,
        "γ": f"{gamma}, implied by that limit" if limit else gamma,
        "Class, loss and notion": setting.title,
        "Loss on the fitted rows": f"{old} for the most accurate model, {new} for the chosen one",
        "Limits on coefficients": "; ".join(_restrictions(result)),
        "Gain": setting.gain,
        "Scaling": "the analyst’s own function" if custom else "derived from the loss",
        "Tolerance": f"{setting.tol:g}",
        "Solver asked for": str(request.options.get("solver", "")),
        "Seed": str(request.seed) if seeded else "",
    }
