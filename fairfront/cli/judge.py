"""The commands ``evaluate``, ``compare`` and ``audit``, which judge scores that the file holds."""

import math
from dataclasses import asdict, replace
from typing import Any

import pandas as pd

from fairfront.cli.flags import Flags
from fairfront.cli.inputs import Inputs, measures, names_folder
from fairfront.cli.status import flag_wording
from fairfront.cli.steps import opened_inputs, save_result, write_plot_and_report
from fairfront.cli.terminal import (
    Terminal,
    decisions_record,
    evaluation_record,
    model_record,
    pick,
    show_groups,
)
from fairfront.errors import InputError
from fairfront.evaluation.audit import audit as audit_scores
from fairfront.evaluation.compare import compare as compare_scores
from fairfront.evaluation.evaluate import INTERVALS, Evaluation, rule_words, who
from fairfront.evaluation.evaluate import evaluate as evaluate_scores
from fairfront.metrics.decisions import DecisionRule

# The columns of an evaluation that are shown if it has them, with their headings and formats.
_MEASURED = {
    "rows": ("people", ",.0f"),
    "approval_rate": ("approved", ".1%"),
    "approval_ratio": ("ratio", ".2f"),
    "approval_ratio_weighted": ("by weighting", ".2f"),
    "mean_score": ("mean score", "z.4g"),
    "mean_residual": ("mean residual", "z.4g"),
    "p_value": ("p-value", ".2g"),
    "standardised_difference": ("std. difference", "+z.2f"),
}
_LEAST_P = 0.001


def evaluate(flags: Flags, terminal: Terminal) -> dict[str, Any]:
    """Measure the ``--decision`` or ``--score`` column in each group."""
    if bool(flags.score) == bool(flags.decision):
        raise InputError("Name the column to measure with one of --decision and --score.")
    if flags.decision and flags.given & {"threshold", "approval_rate", "calibrate", "continuous"}:
        raise InputError("Only a --score can be cut, calibrated or continuous, not a --decision.")
    options = pick(flags, "calibrate", "threshold", "approval_rate", "intersections")
    options |= measures(flags)
    with opened_inputs(flags, terminal) as inputs:
        if flags.decision:
            scores, options["threshold"] = inputs.decisions.astype(float), 1
        else:
            scores = inputs.frame[_one_score(inputs)]
        _, A, y = inputs.data
        result = evaluate_scores(scores, A, y, **options, **inputs.people)
    if terminal.verbose:
        terminal.summary(result.describe(flag_wording))
    else:
        terminal.say(who(result), notes=result.notes)
    _show_measured(result, terminal, scored=not flags.decision)
    write_plot_and_report(
        result, flags, inputs, terminal, data=(scores, A, y) if inputs.in_memory else None
    )
    return {"input": inputs.record(), **evaluation_record(result), "notes": result.notes}


def _one_score(inputs: Inputs) -> str:
    name, *others = inputs.roles.scores
    if others:
        raise InputError("This takes one --score column. The command compare takes several.")
    return name


def _show_measured(result: Evaluation, terminal: Terminal, *, scored: bool) -> None:
    table = result.by_group if scored else result.by_group.drop(columns="mean_score")
    columns = {
        heading: [_cell(row, name, spec) for _, row in table.iterrows()]
        for name, (heading, spec) in _MEASURED.items()
        if name in table
    }
    title = f"Each group against its reference, or else the highest. {INTERVALS}"
    terminal.by_group(title, table.index, columns)


def _cell(row: pd.Series, name: str, spec: str) -> str:
    """Write one of a group's figures, or nothing if it has none."""
    if math.isnan(value := row[name]):
        return ""
    if name == "p_value" and value < _LEAST_P:
        return f"<{_LEAST_P}"
    if name == "approval_ratio" and not math.isnan(row["p_value"]):  # the reference has no test
        return f"{value:{spec}} [{row[name + '_low']:{spec}}, {row[name + '_high']:{spec}}]"
    return format(value, spec)


def compare(flags: Flags, terminal: Terminal) -> dict[str, Any]:
    """Rank the models whose scores are in the ``--score`` columns."""
    rule = DecisionRule.read(flags.threshold, flags.approval_rate)
    if flags.validation is not None and (flags.report is None or names_folder(flags)):
        raise InputError(
            "In compare, --validation adds to the page about a file. Give one file and --report, "
            "or compare the validation rows themselves."
        )
    with opened_inputs(flags, terminal) as inputs:
        _, A, y = inputs.data
        scores = inputs.frame[inputs.roles.scores]
        options = pick(flags, "calibrate") | measures(flags) | asdict(rule) | inputs.people
        result = compare_scores(scores, A, y, flags.gamma, gain=flags.gain, **options)
        names = inputs.roles.scores if rule.decides else []
        decisions = {n: evaluate_scores(scores[n], A, y, **options) for n in names}
    terminal.describe(result)
    for name, evaluation in decisions.items():
        show_groups(f"{rule_words(rule)}, by {name}:", terminal, evaluation)
    rows: dict[str, Any] = {"data": (scores, A, y)} if inputs.in_memory else {}
    if later := inputs.validation:
        rows["validation"] = later.frame[inputs.roles.scores], *later.as_validation[1:]
    write_plot_and_report(result, flags, inputs, terminal, **rows, **asdict(rule))
    return {
        "input": inputs.record(),
        "verdict": asdict(result.verdict),
        **pick(result, "gamma", "eta", "best"),
        "models": result.to_frame(),
        "decisions": {n: evaluation_record(e) for n, e in decisions.items()} or None,
        "notes": result.notes,
    }


def audit(flags: Flags, terminal: Terminal) -> dict[str, Any]:
    """Search for a correction that disqualifies the ``--score`` column, and save it if found."""
    with opened_inputs(flags, terminal, folders=False) as inputs:
        name = _one_score(inputs)
    later = inputs.validation
    validation = later and (later.frame[name], *later.as_validation)
    options = pick(flags, "calibrate", "threshold", "approval_rate", "seed") | measures(flags)
    options |= {"validation": validation, **inputs.people}
    with terminal.busy("Searching for a correction"):
        result = audit_scores(inputs.frame[name], *inputs.data, flags.gamma, **options)
    terminal.describe(result)
    if result.alternative is not None:
        alternative = replace(result.alternative, missing_codes=inputs.readings[name].missing_codes)
        save_result(alternative, "alternative", flags, inputs, terminal)
    elif flags.out is not None:
        terminal.say(f"No fairer alternative was shown, so {flags.out} was not written.")
    notes = [f"The scores are those of the column {name}."]
    write_plot_and_report(result, flags, inputs, terminal, validation=validation, notes=notes)
    after = result.before_after.after if result.before_after else None
    return {
        "input": inputs.record(),
        "validation": later and later.record(),
        "verdict": asdict(result.verdict),
        "gamma": result.gamma,
        "eta": result.evaluation.eta,
        **pick(result, "disqualified", "gamma_lower_bound", "chosen", "candidates"),
        "model": model_record(result.alternative),
        "decisions": decisions_record(result.evaluation, after),
        "notes": result.notes,
    }
