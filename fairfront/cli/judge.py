"""The commands ``compare`` and ``audit``, which judge scores that the file holds."""

from dataclasses import replace
from typing import Any

from fairfront.cli.inputs import Flags, Inputs, names_folder, read_file
from fairfront.cli.status import DISQUALIFIED, DONE, flag_wording
from fairfront.cli.steps import opened_inputs, report, validation_of, write_plot
from fairfront.cli.terminal import (
    Terminal,
    evaluation_record,
    model_record,
    show_decisions,
)
from fairfront.errors import InputError
from fairfront.evaluation.audit import audit as audit_scores
from fairfront.evaluation.compare import Comparison, closing, findings, unfairness_words
from fairfront.evaluation.compare import compare as compare_scores
from fairfront.evaluation.evaluate import evaluate, rule_words
from fairfront.metrics.decisions import DecisionRule
from fairfront.metrics.gaps import direction, format_gap
from fairfront.storage import save_with_readings
from fairfront.storage.atomic import check_outputs


def compare(flags: Flags) -> int:
    rule = DecisionRule.read(flags.threshold, flags.approval_rate)
    check_outputs([flags.plot, flags.report], [flags.file, flags.validation])
    if flags.validation is not None and (flags.report is None or names_folder(flags)):
        raise InputError(
            "In compare, --validation adds to the page about a file. Give one file and --report, "
            "or compare the validation rows themselves."
        )
    terminal = Terminal(flags.as_json, flags.written)
    with opened_inputs(flags, terminal) as inputs:
        _, A, y = inputs.data
        later = validation_of(flags, inputs, terminal)
        scores, options = inputs.frame[inputs.roles.scores], _options(flags, inputs)
        cut = {name: options.pop(name) for name in ("threshold", "approval_rate")}
        result = compare_scores(scores, A, y, flags.gamma, gain=flags.gain, **options)
        names = inputs.roles.scores if rule.decides else []
        decisions = {name: evaluate(scores[name], A, y, **cut, **options) for name in names}
    terminal.say(*findings(result))
    _show_ranking(result, terminal)
    terminal.say(closing(result), notes=result.notes)
    if decisions:
        show_decisions(f"{rule_words(rule)}:", decisions, terminal)
    write_plot(result, flags.plot, terminal)
    rows: dict[str, Any] = {"data": (scores, A, y)} if inputs.in_memory else {}
    if later:
        given = later.frame[inputs.roles.scores], *later.as_validation[1:]
        rows |= {"validation": given, "notes": later.notes}
    report(result, flags, inputs, terminal, **rows, **cut)
    terminal.finish(
        {
            "input": inputs.record(),
            "gamma": result.gamma,
            "eta": result.eta,
            "best": result.best,
            "models": result.to_frame(),
            "decisions": {n: evaluation_record(e) for n, e in decisions.items()} or None,
            "notes": result.notes,
        }
    )
    return DONE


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


def audit(flags: Flags) -> int:
    check_outputs([flags.out, flags.report], [flags.file, flags.validation])
    terminal = Terminal(flags.as_json, flags.written)
    with terminal.busy(f"Reading {flags.file}"):
        inputs = read_file(flags)
    inputs.announce(terminal)
    name, *others = inputs.roles.scores
    if others:
        raise InputError("An audit takes one --score column. The command compare takes several.")
    options, later = _options(flags, inputs), validation_of(flags, inputs, terminal)
    if later:
        options["validation"] = later.frame[name], *later.as_validation
    with terminal.busy("Searching for a correction"):
        result = audit_scores(
            inputs.frame[name], *inputs.data, flags.gamma, seed=flags.seed, **options
        )
    terminal.summary(result.describe(flag_wording))
    if flags.out is not None and result.alternative is None:
        terminal.say(f"No fairer alternative was shown, so {flags.out} was not written.")
    elif flags.out is not None and result.alternative is not None:
        codes = inputs.readings[name].missing_codes
        alternative = replace(result.alternative, missing_codes=codes)
        save_with_readings(alternative, flags.out, inputs.readings)
        terminal.wrote("alternative", flags.out)
    notes = later.notes if later else ()
    report(result, flags, inputs, terminal, validation=options.get("validation"), notes=notes)
    after = result.before_after and evaluation_record(result.before_after.after)
    terminal.finish(
        {
            "input": inputs.record(),
            "validation": later and later.record(),
            "gamma": result.gamma,
            "eta": result.evaluation.eta,
            "disqualified": result.disqualified,
            "gamma_lower_bound": result.gamma_lower_bound,
            "chosen": result.chosen,
            "candidates": result.candidates,
            "model": model_record(result.alternative),
            "decisions": {"before": evaluation_record(result.evaluation), "after": after},
            "notes": result.notes,
        }
    )
    return DISQUALIFIED if result.disqualified else DONE


def _options(flags: Flags, inputs: Inputs) -> dict[str, Any]:
    shared = ("calibrate", "loss", "notion", "threshold", "approval_rate")
    return {name: getattr(flags, name) for name in shared} | inputs.people
