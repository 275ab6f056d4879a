"""What the page about a solution says."""

from typing import Any

from fairfront.evaluation.before_after import BeforeAfter, new_kinds
from fairfront.evaluation.evaluate import other_gap
from fairfront.evaluation.reanalysis import N_FOLDS, Reanalysis, reanalyse_solution
from fairfront.evaluation.request import Request
from fairfront.frontier.points import FrontierPoint
from fairfront.frontier.result import Solution, chosen_point, lower_scored, reach, with_tiny_groups
from fairfront.metrics.gaps import ZERO, gap_spec
from fairfront.metrics.losses import UserScaling
from fairfront.report import people, words
from fairfront.report.chart import Chart, Mark
from fairfront.report.model import parameters
from fairfront.report.words import CostUnit, Figure, ranged


def solution_page(result: Solution, request: Request) -> dict[str, Any]:
    """The values for solution.html."""
    gaps, analysis = result.setting.gaps, reanalyse_solution(result, request)
    fitted, tested = analysis.in_sample, analysis.tests.get(result.gamma)
    model = parameters([result.baseline.model, result.model], gaps, analysis.sizes)
    notes = [*result.notes, *analysis.choices.frontier.notes, *model["notes"], *analysis.notes]
    on_fitted, large = (fitted.notes, fitted.headline) if fitted else ((), None)
    if tested:
        # A warning that both kinds of rows raise is one warning, given with the tested figures.
        notes += [n if n in on_fitted else n.about("On the test rows") for n in tested.notes]
        notes += new_kinds(on_fitted, tested.notes, "On the fitted rows")
    else:
        notes += on_fitted
    rows = "the validation rows" if request.validation else "held-out rows"
    return {
        "result": tested.validating(result, rows) if tested else result,
        "gaps": gaps,
        "notes": with_tiny_groups(notes, result.setting),
        "analysis": analysis,
        "n_folds": N_FOLDS,
        "fitted_ratios": people.ratios(large.before, large.after) if large and tested else [],
        "model": model,
        "reach": reach(result.frontier.curve),
        "restrictions": _restrictions(result),
        "own_scaling": isinstance(result.setting.scaling, UserScaling),
        "solver": request.options.get("solver"),
        "seed": request.seed if request.data and request.validation is None else None,
        **_findings(result, tested or fitted),
        **_picture(result, analysis),
    }


def _findings(result: Solution, change: BeforeAfter | None) -> dict[str, Any]:
    """All on one basis: the test rows if there are any, and otherwise the fitted ones."""
    if change:
        return people.findings({"Most accurate": change.before, "Chosen": change.after}, change)
    setting = result.setting
    before, after = setting.means(result.baseline), setting.means(chosen_point(result))
    means = people.mean_scores(setting.gaps, {"Most accurate": before, "Chosen": after})
    worst_off = lower_scored(setting, result.baseline)
    return {"worst_off": worst_off, "change": None, "means": means, "decisions": None}


def _picture(result: Solution, analysis: Reanalysis) -> dict[str, Any]:
    """The chart of the frontier, and the marks at each stop of the slider."""
    least, setting, size = result.baseline.loss, result.setting, result.setting.unit
    unit = CostUnit(least, setting.loss_unit)

    def mark(point: FrontierPoint) -> Mark:
        gap, cost = setting.large_gap(point, result.baseline), point.loss - least
        figures = {"gap": Figure(words.gap(gap, size)), "cost": unit.figure(cost)}
        return Mark(gap, unit.of(cost), figures=figures)

    tests, points = analysis.tests, analysis.choices.points
    runs = _runs(result, points)
    chosen = [points[gamma] for gamma in runs]
    held = {gamma: _held_mark(tests[gamma].headline, unit) for gamma in runs if gamma in tests}
    # Points far past balance serve the proof only, and would dwarf the ones on offer.
    edge = min(0, *(point.imbalance for point in chosen)) - ZERO * size
    traced = [point for point in analysis.choices.frontier.points if point.imbalance >= edge]
    curve = list(map(mark, sorted(traced + chosen, key=lambda point: point.imbalance)))
    # The gap of the user's own score is known only over all the groups.
    own = result.frontier.own_score if setting.large.groups == setting.gaps.groups else None
    given = Mark(own.imbalance, unit.of(own.loss - least)) if own else None
    return {
        "chart": Chart([*curve, *held.values(), *([given] if given else [])], unit, x_unit=size),
        "curve": curve,
        "held_curve": list(held.values()),
        "one_point": len(traced) == 1,
        "start": mark(result.baseline),
        "given": given,
        "own": list(runs).index(result.gamma),
        "stops": [
            {"gamma": gamma, "run": run, "fit": mark(points[gamma]), "held": held.get(gamma)}
            for gamma, run in runs.items()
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
    after, cost = change.after, change.loss_change.triple
    unit, spec = CostUnit(change.before.loss, fitted.scale), gap_spec(after.gaps.counts.unit)
    gap = after.figures["imbalance"].triple
    figures = {"gap": ranged(*gap, spec), "cost": unit.figure(*cost)}
    if after.continuous:
        figures[after.gaps.not_averaged] = ranged(*other_gap(after).triple, spec)
    else:
        figures["ratio"] = next(iter(people.ratios(after)), Figure("withheld"))
        figures["auc"] = ranged(*after.figures["auc"].triple, ".3f")
    return Mark.of(gap, cost, unit)._replace(figures=figures)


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
