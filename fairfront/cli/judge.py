"""The commands ``evaluate``, ``compare`` and ``audit``, which judge scores that the file holds."""

from dataclasses import asdict, replace
from typing import Any

from fairfront.cli.flags import Flags
from fairfront.cli.inputs import Inputs, names_folder
from fairfront.cli.options import measures
from fairfront.cli.steps import opened_inputs, publish, save_result
from fairfront.cli.terminal import Terminal, evaluation_record, model_record, pick, rates_table
from fairfront.errors import InputError
from fairfront.evaluation.audit import audit as audit_scores
from fairfront.evaluation.compare import compare as compare_scores
from fairfront.evaluation.evaluate import evaluate as evaluate_scores
from fairfront.evaluation.evaluate import rule_words
from fairfront.metrics.decisions import DecisionRule

# The flags that say how scores become decisions, which every job here takes as they are typed.
_CUTTING = ("calibrate", "threshold", "approval_rate")


def evaluate(flags: Flags, terminal: Terminal) -> dict[str, Any]:
    """Measure the ``--decision`` or ``--score`` column in each group."""
    if bool(flags.score) == bool(flags.decision):
        raise InputError("Name the column to measure with one of --decision and --score.")
    if flags.decision and flags.given & {*_CUTTING, "continuous"}:
        raise InputError("Only a --score can be cut, calibrated or continuous, not a --decision.")
    options = measures(flags, *_CUTTING, "intersections")
    with opened_inputs(flags, terminal) as inputs:
        if flags.decision:
            scores, options["threshold"] = inputs.decisions.astype(float), 1
        else:
            scores = inputs.frame[_one_score(inputs)]
        _, A, y = inputs.data
        result = evaluate_scores(scores, A, y, **options, **inputs.people)
    terminal.describe(result)
    record = publish(result, inputs, terminal, data=(scores, A, y) if inputs.in_memory else None)
    return record | evaluation_record(result) | {"notes": result.notes}


def _one_score(inputs: Inputs) -> str:
    name, *others = inputs.roles.scores
    if others:
        raise InputError("This takes one --score column. The command compare takes several.")
    return name


def compare(flags: Flags, terminal: Terminal) -> dict[str, Any]:
    """Rank the models whose scores are in the ``--score`` columns."""
    rule = DecisionRule.read(flags.threshold, flags.approval_rate)
    if flags.validation is not None and (flags.report is None or names_folder(flags)):
        remedy = "Give one file and --report, or compare the validation rows themselves."
        raise InputError(f"In compare, --validation adds to the page about a file. {remedy}")
    with opened_inputs(flags, terminal) as inputs:
        names, (_, A, y) = inputs.roles.scores, inputs.data
        scores, options = inputs.frame[names], measures(flags, *_CUTTING) | inputs.people
        result = compare_scores(scores, A, y, flags.gamma, gain=flags.gain, **options)
        decisions = {n: evaluate_scores(scores[n], A, y, **options) for n in names if rule.decides}
    terminal.describe(result)
    for name, evaluation in decisions.items() if flags.verbose else ():
        title = f"{rule_words(rule)}, by {name}:"
        terminal.show(f"\n{rates_table(title, evaluation, verbose=True)}")
    page = asdict(rule) | {"data": (scores, A, y) if inputs.in_memory else None}
    if later := inputs.validation:
        page["validation"] = later.frame[names], *later.data[1:], later.weight
    record = publish(result, inputs, terminal, **page) | {"decisions": decisions or None}
    record |= pick(result, "verdict", "notes", "gamma", "eta", "best")
    return record | {"models": result.to_frame()}


def audit(flags: Flags, terminal: Terminal) -> dict[str, Any]:
    """Search for a correction that disqualifies the ``--score`` column, and save it if found."""
    with opened_inputs(flags, terminal, folders=False) as inputs:
        name, later = _one_score(inputs), inputs.validation
    validation = later and (later.frame[name], *later.data, later.weight)
    options = measures(flags, *_CUTTING, "seed") | inputs.people
    options["validation"] = validation
    with terminal.busy("Searching for a correction"):
        result = audit_scores(inputs.frame[name], *inputs.data, flags.gamma, **options)
    terminal.describe(result)
    if result.alternative is not None:
        alternative = replace(result.alternative, missing_codes=inputs.readings[name].missing_codes)
        save_result(alternative, "alternative", inputs, terminal)
    elif flags.out is not None:
        terminal.say(f"No fairer alternative was shown, so {flags.out} was not written.")
    notes = [f"The scores are those of the column {name}."]
    after = result.before_after and result.before_after.after
    return publish(result, inputs, terminal, validation=validation, notes=notes) | {
        **pick(result, "verdict", "gamma", "disqualified", "gamma_lower_bound"),
        **pick(result, "notes", "chosen", "candidates"),
        "validation": later and later.record(),
        "eta": result.evaluation.eta,
        "model": model_record(result.alternative),
        "decisions": {"before": result.evaluation, "after": after},
    }
