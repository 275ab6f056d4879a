"""The commands ``compare`` and ``audit``, which judge scores that the file holds."""

from typing import Any

from fairfront.cli import _showing
from fairfront.cli._failures import DISQUALIFIED, DONE
from fairfront.cli._inputs import Flags, Inputs, read_file
from fairfront.cli._terminal import Terminal
from fairfront.data.atomic import check_outputs
from fairfront.errors import InputError
from fairfront.jobs.audit import audit as audit_scores
from fairfront.jobs.compare import compare as compare_scores
from fairfront.jobs.evaluate import evaluate
from fairfront.measures.decisions import DecisionRule
from fairfront.report import write_report
from fairfront.results import comparison
from fairfront.results.details import details
from fairfront.results.evaluation import rule_words
from fairfront.results.summaries import direction, number
from fairfront.storage import save


def compare(flags: Flags) -> int:
    rule = DecisionRule.read(flags.threshold, flags.approval_rate)
    _showing.check_plot(flags.plot)
    check_outputs([flags.plot], [flags.file])
    terminal = Terminal(flags.as_json)
    inputs = _read(flags, terminal)
    _, A, y = inputs.data
    scores, options = inputs.frame[inputs.roles.scores], _options(flags, inputs)
    cut = {name: options.pop(name) for name in ("threshold", "approval_rate")}
    result = compare_scores(scores, A, y, flags.gamma, gain=flags.gain, **options)
    terminal.say(*comparison.opening(result))
    _show_ranking(result, terminal)
    terminal.say(comparison.closing(result), notes=result.notes)
    decisions = {
        name: evaluate(scores[name], A, y, **cut, **options) for name in scores if rule.decides
    }
    if decisions:
        _showing.show_decisions(f"{rule_words(rule)}:", decisions, terminal)
    _showing.write_plot(result, flags.plot, terminal)
    terminal.finish(
        {
            "input": inputs.record(),
            "gamma": result.gamma,
            "eta": result.eta,
            "best": result.best,
            "models": result.to_frame(),
            "decisions": {n: _showing.evaluation_record(e) for n, e in decisions.items()} or None,
            "notes": result.notes,
        }
    )
    return DONE


def _show_ranking(result: comparison.Comparison, terminal: Terminal) -> None:
    rows = []
    for name, row in result.to_frame().iterrows():
        figures = (
            f"{row['loss']:.6g}",
            number(row["imbalance"]),
            f"{row['effective_unfairness']:.4g}",
        )
        others = (row["witness"] or "", row["fairer_alternative"] or "")
        verdict = "best" if row.get("best") else "disqualified" if row.get("disqualified") else ""
        rows.append([name, *figures, *others, verdict])
    header = ["model", "loss", "gap", "effective unfairness", "set by", "fairer alternative", ""]
    terminal.table(direction(details(result).gaps), header, rows)


def audit(flags: Flags) -> int:
    check_outputs([flags.out, flags.report], [flags.file])
    terminal = Terminal(flags.as_json)
    inputs = _read(flags, terminal)
    name, *others = inputs.roles.scores
    if others:
        raise InputError("An audit takes one --score column. The command compare takes several.")
    options = _options(flags, inputs)
    with terminal.busy("Searching for a correction"):
        result = audit_scores(
            inputs.frame[name], *inputs.data, flags.gamma, seed=flags.seed, **options
        )
    terminal.summary(result)
    if flags.out is not None and result.alternative is None:
        terminal.say(f"No fairer alternative was shown, so {flags.out} was not written.")
    elif flags.out is not None and result.alternative is not None:
        save(result.alternative, flags.out)
        terminal.wrote("alternative", flags.out)
    if flags.report is not None:
        barred = f"Excluded from the search: {', '.join(inputs.roles.exclude)}."
        notes = [inputs.description, *[barred] * bool(inputs.roles.exclude), *inputs.notes]
        write_report(result, flags.report, data=inputs.data, notes=notes, **inputs.people)
        terminal.wrote("report", flags.report)
    after = result.before_after and _showing.evaluation_record(result.before_after.after)
    terminal.finish(
        {
            "input": inputs.record(),
            "gamma": result.gamma,
            "eta": result.evaluation.eta,
            "disqualified": result.disqualified,
            "gamma_lower_bound": result.gamma_lower_bound,
            "chosen": result.chosen,
            "candidates": result.candidates,
            "model": _showing.model_record(result.alternative),
            "decisions": {"before": _showing.evaluation_record(result.evaluation), "after": after},
            "notes": result.notes,
        }
    )
    return DISQUALIFIED if result.disqualified else DONE


def _read(flags: Flags, terminal: Terminal) -> Inputs:
    with terminal.busy(f"Reading {flags.file}"):
        inputs = read_file(flags)
    inputs.announce(terminal)
    return inputs


def _options(flags: Flags, inputs: Inputs) -> dict[str, Any]:
    shared = ("loss", "notion", "threshold", "approval_rate")
    return {name: getattr(flags, name) for name in shared} | inputs.people
