"""What the page about a solution says."""

from typing import Any, NamedTuple

from fairfront.errors import InputError
from fairfront.hypotheses.models import LinearModel
from fairfront.measures.notions import ZERO
from fairfront.measures.scalings import UserScaling
from fairfront.messages import Note
from fairfront.report import _tables, _words
from fairfront.report._chart import Chart, Mark
from fairfront.report._inputs import Request, check_options, fingerprint, known_options
from fairfront.report._reanalysis import N_FOLDS, Reanalysis, reanalyse, slider_gammas
from fairfront.report._words import Figure, number, ranged
from fairfront.results.details import details
from fairfront.results.evaluation import BeforeAfter
from fairfront.results.frontier import Frontier, Solution
from fairfront.results.summaries import FEW

_NO_DATA = (
    "This report was written from the result alone, without its data. It therefore has no held-out "
    "figures, decision table or data hash, and its frontier has only the points that were stored."
)
_LIMITED = {"max_gap": "the gap", "max_loss_increase": "the extra error"}


class _Stop(NamedTuple):
    """One position of the slider."""

    gamma: float
    gap: float
    loss: float
    held_out: BeforeAfter | None


def solution_page(result: Solution, request: Request) -> dict[str, Any]:
    setting, gaps = details(result).setting, details(result).setting.gaps
    check_options(request.options, known_options(setting))
    found = None if request.data is None else reanalyse(result, request.data, request)
    frontier = result.frontier if found is None else found.frontier
    validation = None if found is None else found.held_out
    held_out = None if validation is None else validation.decisions[result.gamma]
    change = held_out or (None if found is None else found.in_sample)
    stops, coefficients = _stops(result, frontier, found), _coefficients(result, found)
    notes = [*result.notes, *frontier.notes, *_change_notes(found, held_out)]
    notes += validation.notes if validation else ()
    if coefficients and coefficients["extreme"]:
        text = (
            "{count} yes-or-no feature(s) have a coefficient beyond ±{limit}, which usually pushes "
            "a score to almost 0 or 1. That happens when everyone in a category had the same "
            "outcome, and may not hold for new people. They are marked † among the coefficients."
        )
        count, limit = coefficients["extreme"], _tables.EXTREME
        notes.append(Note.warning("extreme_coefficients", text, count=count, limit=limit))
    return {
        "finding": [
            _words.who(gaps, setting.means(result.baseline), "the most accurate model"),
            _choice(result, held_out),
        ],
        "absent": _NO_DATA if found is None else found.obstacle,
        "gamma": _words.gamma(result.gamma),
        "limit": _limit(result),
        "gap_meaning": _words.gap_meaning(gaps),
        "single": gaps.single,
        "held": held_out is not None,
        "own": [stop.gamma for stop in stops].index(result.gamma),
        **_picture(result, frontier, stops),
        "decisions": change and _tables.decisions(change.before, change.after),
        "notes": _words.notes(notes),
        "coefficients": coefficients,
        "log_odds": getattr(result.model, "link", None) == "logistic",
        "proof": _proof(result),
        "cells": _tables.cells(gaps),
        "settings": _settings(result, request, held_out is not None),
        "hash": fingerprint(request),
    }


def _change_notes(found: Reanalysis | None, held_out: BeforeAfter | None) -> list[Note]:
    """The finding quotes both kinds of figure, so the notes on both belong on the page."""
    fitted = () if found is None else found.in_sample.notes
    if held_out is None:
        return list(fitted)
    return [
        *(note if note in held_out.notes else note.about("In sample") for note in fitted),
        *(note.about("Held out") for note in held_out.notes if note not in fitted),
    ]


def _limit(result: Solution) -> str:
    """The limit that made the choice, or nothing if γ did."""
    return "".join(
        f"{number(most, 'g')} on {_LIMITED[on]}" for on, most in details(result).limit.items()
    )


def _choice(result: Solution, held_out: BeforeAfter | None) -> str:
    at, limit, old = f"γ = {_words.gamma(result.gamma)}", _limit(result), result.baseline
    start = f"Under a limit of {limit}, which implies {at}," if limit else f"At {at}"
    start += " the chosen model"
    if details(result).index == 0:
        text = f"{start} is that same model"
    else:
        rise = result.loss - old.loss
        size = number(rise, ".2g")
        if old.loss > ZERO * details(result).setting.loss.scale:
            size = f"{rise / old.loss:.2%}" if rise >= 1e-4 * old.loss else "under 0.01%"
        left = _words.gap(result.imbalance)
        does = "closes the gap" if left == "0" else f"brings the gap to {left}"
        text = f"{start} {does} on the rows it was fitted to, with {size} more prediction error"
    if held_out is None:
        return f"{text}; it was not tested on held-out rows."
    shown = ranged(*details(held_out.after).figures["imbalance"].triple, "z.4f")
    after = f"{shown.value} (95% interval: {shown.interval})"
    before = number(held_out.before.imbalance, "z.4f")
    if details(result).index == 0 and before == shown.value:
        return f"{text}; on held-out rows the gap is {after}."
    doubt = "" if details(held_out).narrowed else ", so no improvement is shown there"
    return f"{text}; on held-out rows the gap goes from {before} to {after}{doubt}."


def _stops(result: Solution, frontier: Frontier, found: Reanalysis | None) -> list[_Stop]:
    validation, setting = None if found is None else found.held_out, details(result).setting
    stops = []
    for gamma in slider_gammas(result):
        held_out = None if validation is None else validation.decisions[gamma]
        if gamma == result.gamma:
            gap, loss = result.imbalance, result.loss
        elif validation is not None:
            # Solved for this very γ, where selecting would round to a traced point.
            gap, loss = (
                details(validation).in_sample[gamma][name] for name in ("imbalance", "loss")
            )
        else:
            own = getattr(setting.scaling, "function", None)
            try:
                other = frontier.select(gamma, gain=setting.gain, scaling=own)
            except InputError:  # every point is disqualified, or the scaling was not stored
                continue
            gap, loss = other.imbalance, other.loss
        stops.append(_Stop(gamma, gap, loss, held_out))
    return stops


def _held_mark(change: BeforeAfter) -> Mark:
    gap, cost = details(change.after).figures["imbalance"], details(change).loss_change
    return Mark(gap.value, cost.value, (gap.low, gap.high, cost.low, cost.high))


def _picture(result: Solution, frontier: Frontier, stops: list[_Stop]) -> dict[str, Any]:
    least = result.baseline.loss
    chosen = [Mark(stop.gap, stop.loss - least) for stop in stops]
    # Points far past balance serve the proof only, and would dwarf the ones on offer.
    edge = min(0, *(stop.gap for stop in stops)) - ZERO
    traced = [Mark(p.imbalance, p.loss - least) for p in frontier.points if p.imbalance >= edge]
    curve = sorted({*traced, *chosen}, key=lambda mark: mark.gap)
    held = [_held_mark(stop.held_out) for stop in stops if stop.held_out]
    chart = Chart([*curve, *held], details(result).setting.loss.scale)
    return {
        "chart": chart,
        "curve": chart.line(curve),
        "held_curve": chart.line(held),
        "band": chart.band(held),
        "dots": [chart.place(mark) for mark in traced],
        "start": chart.place(Mark(result.baseline.imbalance, 0)),
        "stops": [
            {
                "gamma": _words.gamma(stop.gamma),
                "figures": _figures(stop, least),
                "fitted": chart.place(mark),
                "held": chart.place(_held_mark(stop.held_out) if stop.held_out else None),
            }
            for stop, mark in zip(stops, chosen, strict=True)
        ],
    }


def _figures(stop: _Stop, least: float) -> dict[str, Figure]:
    # Two searches agree on one model's loss only to rounding.
    rise = stop.loss - least if abs(stop.loss - least) > 1e-8 * least else 0.0
    figures = {
        "gap": Figure(_words.gap(stop.gap)),
        "cost": Figure(_words.cost(rise)),
        "loss": Figure(number(stop.loss, ".6g")),
    }
    if stop.held_out is not None:
        found = details(stop.held_out.after).figures
        figures["held-gap"] = ranged(*found["imbalance"].triple, "z.4f")
        figures["held-cost"] = ranged(*details(stop.held_out).loss_change.triple, "+z.6f")
        figures["held-auc"] = ranged(*found["auc"].triple, ".3f")
    return figures


def _coefficients(result: Solution, found: Reanalysis | None) -> dict[str, Any] | None:
    before, after = result.baseline.model, result.model
    if not isinstance(before, LinearModel) or not isinstance(after, LinearModel):
        return None
    rare = _tables.rare_features(after, details(result).setting.gaps)
    spread = binary = None
    if found is not None:
        rare |= (found.nonzero_rows > 0) & (found.nonzero_rows < FEW)
        spread, binary = found.spread, found.binary
    extreme = _tables.extreme_features(before, after, binary)
    return _tables.coefficients(before, after, rare, spread, extreme)


def _restrictions(result: Solution) -> list[str]:
    """The class's limits. Each has a shadow price, whose label states a bound in full."""
    family, found = details(result).setting.hypothesis, []
    if norm := family.params.get("max_norm"):
        found.append(f"the standardised coefficients have a Euclidean norm of at most {norm:g}")
    if family.constrained:
        labels = (name for point in result.frontier.points for name in point.shadow_prices)
        found += [name for name in dict.fromkeys(labels) if not (norm and name == "max_norm")]
    return found


def _proof(result: Solution) -> dict[str, Any]:
    certificate, setting = result.certificate, details(result).setting
    return {
        "whole_class": certificate.scope == "global",
        "violation": _words.at_most(certificate.max_violation),
        "global_violation": _words.at_most(certificate.global_violation),
        "loss_gap": _words.at_most(certificate.loss_gap),
        "family": str(setting.hypothesis),
        "restrictions": _restrictions(result),
        "points": len(result.frontier.points),
        "directed": setting.gain == "directed",
        "columns": [column.name for column in result.model.inputs.encoder.columns],
        "uses_group": result.model.inputs.encoder.use_group is not None,
    }


def _settings(result: Solution, request: Request, held: bool) -> dict[str, str]:
    setting = details(result).setting
    custom = isinstance(setting.scaling, UserScaling)
    limit = _limit(result)
    settings = {
        "Limit asked for": limit,
        "γ": _words.gamma(result.gamma) + ", implied by that limit" * bool(limit),
        "Class, loss and notion": setting.title,
        "Limits on coefficients": "; ".join(_restrictions(result)),
        "Gain": setting.gain,
        "Scaling": "the analyst’s own function" if custom else "derived from the loss",
        "Tolerance": f"{setting.tol:g}",
        "Solver asked for": str(request.options.get("solver", "none stated")),
        "Seed": f"{request.seed}, for {N_FOLDS} folds" if held else "none used",
    }
    return {name: value for name, value in settings.items() if value}
