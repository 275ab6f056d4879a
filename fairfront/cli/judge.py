"""The commands ``compare`` and ``audit``, which judge scores that the file holds."""

from dataclasses import asdict, replace
from typing import Any

from fairfront.cli.flags import Flags
from fairfront.cli.inputs import names_folder
from fairfront.cli.steps import opened_inputs, save_result, write_plot_and_report
from fairfront.cli.terminal import (
    Terminal,
    decisions_record,
    evaluation_record,
    model_record,
    pick,
    show_decisions,
)
from fairfront.errors import InputError
from fairfront.evaluation.audit import audit as audit_scores
from fairfront.evaluation.compare import Comparison, closing, findings, unfairness_words
from fairfront.evaluation.compare import compare as compare_scores
from fairfront.evaluation.evaluate import evaluate, rule_words
from fairfront.metrics.decisions import DecisionRule
from fairfront.metrics.gaps import direction, format_gap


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
        options = pick(flags, "calibrate", "loss", "notion") | asdict(rule) | inputs.people
        result = compare_scores(scores, A, y, flags.gamma, gain=flags.gain, **options)
        names = inputs.roles.scores if rule.decides else []
        decisions = {n: evaluate(scores[n], A, y, **options) for n in names}
    terminal.say(*findings(result))
    _show_ranking(result, terminal)
    terminal.say(closing(result), notes=result.notes)
    for name, evaluation in decisions.items():
        show_decisions(f"{rule_words(rule)}, by {name}:", terminal, evaluation)
    rows: dict[str, Any] = {"data": (scores, A, y)} if inputs.in_memory else {}
    if later := inputs.validation:
        rows["validation"] = later.frame[inputs.roles.scores], *later.as_validation[1:]
    write_plot_and_report(result, flags, inputs, terminal, **rows, **asdict(rule))
    return {
        "input": inputs.record(),
        **pick(result, "gamma", "eta", "best"),
        "models": result.to_frame(),
        "decisions": {n: evaluation_record(e) for n, e in decisions.items()} or None,
        "notes": result.notes,
    }


def _show_ranking(result: Comparison, terminal: Terminal) -> None:
    rows = []
    for name, row in result.to_frame().iterrows():
        unfairness = unfairness_words(row["effective_unfairness"])
        figures = f"{row['loss']:.6g}", format_gap(row["imbalance"]), unfairness
        others = (row["witness"] or "", row["fairer_alternative"] or "")
        verdict = "best" if row.get("best") else "disqualified" if row.get("disqualified") else ""
        rows.append([name, *figures, *others, verdict])
    header = ["model", "loss", "gap", "effective unfairness", "set by", "fairer alternative", ""]
    terminal.table(direction(result.gaps), header, rows)


def audit(flags: Flags, terminal: Terminal) -> dict[str, Any]:
    """Search for a correction that disqualifies the ``--score`` column, and save it if found."""
    with opened_inputs(flags, terminal, folders=False) as inputs:
        name, *others = inputs.roles.scores
    if others:
        raise InputError("An audit takes one --score column. The command compare takes several.")
    later = inputs.validation
    validation = later and (later.frame[name], *later.as_validation)
    options = pick(flags, "calibrate", "loss", "notion", "threshold", "approval_rate", "seed")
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
    after = result.before_after and result.before_after.after
    return {
        "input": inputs.record(),
        "validation": later and later.record(),
        "gamma": result.gamma,
        "eta": result.evaluation.eta,
        **pick(result, "disqualified", "gamma_lower_bound", "chosen", "candidates"),
        "model": model_record(result.alternative),
        "decisions": decisions_record(result.evaluation, after),
        "notes": result.notes,
    }
