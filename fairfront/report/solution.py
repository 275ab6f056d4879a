"""What the page about a solution says."""

from itertools import groupby
from typing import Any

from fairfront.evaluation.before_after import BeforeAfter
from fairfront.frontier.points import FrontierPoint
from fairfront.frontier.result import Solution, chosen_point, reach
from fairfront.metrics.gaps import ZERO
from fairfront.metrics.losses import UserScaling
from fairfront.report import people, words
from fairfront.report.chart import Chart, Mark
from fairfront.report.inputs import Request, check_options, fingerprints, known_options
from fairfront.report.model import parameters
from fairfront.report.people import ratios
from fairfront.report.reanalysis import N_FOLDS, Reanalysis, reanalyse
from fairfront.report.words import CostUnit, Figure, number, on_both, ranged

_LIMITED = {"max_gap": "the gap", "max_loss_increase": "the rise in loss"}


def solution_page(result: Solution, request: Request) -> dict[str, Any]:
    setting, gaps = result.setting, result.setting.gaps
    check_options(request.options, known_options(setting))
    found = reanalyse(result, request)
    tested = found.held_out and found.held_out.changes[result.gamma]
    model = parameters(result.baseline.model, result.model, gaps, found.sample)
    notes = [*result.notes, *found.frontier.notes, *model["notes"]]
    fitted = found.in_sample.notes if found.in_sample else ()
    if found.held_out and tested:
        notes += [*found.held_out.notes, *on_both(fitted, tested.notes, "On the test rows")]
    else:
        notes += fitted
    return {
        "result": result,
        "hashes": fingerprints(request),
        "gaps": gaps,
        "notes": notes,
        "has_data": found.sample is not None,
        "held_out": found.held_out,
        "obstacle": found.obstacle,
        "n_folds": N_FOLDS,
        "limit": _limit(result),
        "unchanged": result.index == 0,
        "own_score": result.frontier.own_score,
        "fitted_ratios": ratios(found.in_sample.before, found.in_sample.after)
        if found.in_sample and tested
        else [],
        "model": model,
        "proof": _proof(result),
        "settings": _settings(result, request),
        **_findings(result, tested or found.in_sample),
        **_picture(result, found),
    }


def _findings(result: Solution, change: BeforeAfter | None) -> dict[str, Any]:
    """All on one basis: the test rows if there are any, and otherwise the fitted ones."""
    setting = result.setting
    if change is None:
        points = result.baseline, chosen_point(result)
        before, after = map(setting.means, points)
        return {
            "standing": people.standing(setting.gaps, before),
            "change": None,
            "unit": CostUnit(result.baseline.loss, setting.loss.scale),
            "means": people.mean_scores(setting.gaps, {"Most accurate": before, "Proposed": after}),
            "decisions": None,
        }
    return people.findings({"Most accurate": change.before, "Proposed": change.after}, change)


def _limit(result: Solution) -> str:
    """The limit that made the choice, or nothing if γ did."""
    return "".join(f"{number(most, 'g')} on {_LIMITED[on]}" for on, most in result.limit.items())


def _picture(result: Solution, found: Reanalysis) -> dict[str, Any]:
    least = result.baseline.loss
    unit = CostUnit(least, result.setting.loss.scale)

    def mark(point: Any) -> Mark:
        return Mark(point.imbalance, unit.of(point.loss - least))

    tests = found.held_out.changes if found.held_out else {}
    runs = _runs(result, found.chosen)
    chosen = [mark(found.chosen[gamma]) for gamma in runs]
    held = {gamma: _held_mark(tests[gamma], unit) for gamma in runs if gamma in tests}
    # Points far past balance serve the proof only, and would dwarf the ones on offer.
    edge = min(0, *(each.x for each in chosen)) - ZERO
    traced = [mark(point) for point in found.frontier.points if point.imbalance >= edge]
    curve = sorted({*traced, *chosen}, key=lambda each: each.x)
    given = result.frontier.own_score
    chart = Chart([*curve, *held.values(), *([mark(given)] if given else [])], unit)
    return {
        "chart": chart,
        "fitted_unit": unit,
        "curve": chart.line(curve),
        "held_curve": chart.line(list(held.values())),
        "band": chart.band(list(held.values())),
        "one_point": len(traced) == 1,
        "start": chart.place(mark(result.baseline)),
        "own_place": given and chart.place(mark(given)),
        "own": list(runs).index(result.gamma),
        "stops": [
            {
                "gamma": gamma,
                "run": run,
                "figures": _figures(found.chosen[gamma], unit, tests.get(gamma)),
                "fitted": chart.place(place),
                "held": chart.place(held.get(gamma)),
            }
            for (gamma, run), place in zip(runs.items(), chosen, strict=True)
        ],
    }


def _runs(result: Solution, chosen: dict[float, FrontierPoint]) -> dict[float, list[float]]:
    """One stop for all the neighbouring γ whose choices agree to the search's tolerance."""
    near, kinds = 2 * result.setting.tol, {}
    first = None
    for gamma in sorted(chosen):
        if first is None or abs(chosen[gamma].imbalance - chosen[first].imbalance) > near:
            first = gamma
        kinds[gamma] = first
    runs = [list(run) for _, run in groupby(kinds, kinds.get)]
    # The ends of the slider take the ends of γ, at which the test rows' fits agree too.
    return {
        result.gamma if result.gamma in run else run[-1 if run is runs[-1] else 0]: run
        for run in runs
    }


def _held_mark(change: BeforeAfter, fitted: CostUnit) -> Mark:
    gap, cost = change.after.figures["imbalance"], change.loss_change
    return Mark.of(gap, cost, CostUnit(change.before.loss, fitted.scale))


def _figures(point: FrontierPoint, unit: CostUnit, tested: BeforeAfter | None) -> dict[str, Figure]:
    figures = {
        "gap": Figure(words.gap(point.imbalance)),
        "cost": unit.figure(point.loss - unit.whole),
    }
    if tested is not None:
        found, cost = tested.after.figures, tested.loss_change
        figures["held-gap"] = ranged(*found["imbalance"].triple, "z.4f")
        figures["held-cost"] = CostUnit(tested.before.loss, unit.scale).figure(*cost.triple)
        figures["held-ratio"] = next(iter(ratios(tested.after)), Figure("withheld"))
        figures["held-auc"] = ranged(*found["auc"].triple, ".3f")
    return figures


def _restrictions(result: Solution) -> list[str]:
    """The class's limits. Each has a shadow price, whose label states a bound in full."""
    family, found = result.setting.hypothesis, []
    if norm := family.params.get("max_norm"):
        how = ", chosen by cross-validation" * (norm == "cv")
        radius = result.frontier.radius if norm == "cv" else norm
        if not isinstance(radius, str | None):
            found.append(f"the standardised coefficients’ norm is at most {radius:g}{how}")
    if family.constrained:
        labels = (name for point in result.frontier.points for name in point.shadow_prices)
        found += [name for name in dict.fromkeys(labels) if not (norm and name == "max_norm")]
    return found


def _proof(result: Solution) -> dict[str, Any]:
    setting, encoder = result.setting, result.model.inputs.encoder
    curve = result.frontier.curve
    return {
        "reach": reach(curve),
        "local": not curve.optima_are_global,
        "partial": not curve.covers_class,
        "family": str(setting.hypothesis),
        "loss": setting.loss.name,
        "restrictions": _restrictions(result),
        "directed": setting.directed,
        "columns": [column.name for column in encoder.columns],
        "uses_group": encoder.use_group is not None,
    }


def _settings(result: Solution, request: Request) -> dict[str, str]:
    setting = result.setting
    custom = isinstance(setting.scaling, UserScaling)
    limit, seeded = _limit(result), request.data is not None and request.validation is None
    losses = (number(point.loss, ".6g") for point in (result.baseline, result))
    return {
        "Limit asked for": limit,
        "γ": words.gamma(result.gamma) + ", implied by that limit" * bool(limit),
        "Class, loss and notion": setting.title,
        "Loss on the fitted rows": "{} for the most accurate model, {} for the proposed one".format(
            *losses
        ),
        "Limits on coefficients": "; ".join(_restrictions(result)),
        "Gain": setting.gain,
        "Scaling": "the analyst’s own function" if custom else "derived from the loss",
        "Tolerance": f"{setting.tol:g}",
        "Solver asked for": str(request.options.get("solver", "")),
        "Seed": str(request.seed) * seeded,
    }
