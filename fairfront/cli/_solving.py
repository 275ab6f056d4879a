"""The commands ``solve`` and ``frontier``."""

from dataclasses import asdict, replace
from typing import Any

from fairfront.cli import _showing
from fairfront.cli._failures import DONE
from fairfront.cli._hypothesis import hypothesis_of
from fairfront.cli._inputs import Flags, Inputs
from fairfront.cli._opening import opened_inputs, validation_of
from fairfront.cli._reporting import report
from fairfront.cli._terminal import Terminal
from fairfront.data.atomic import check_outputs
from fairfront.data.sample import read_sample
from fairfront.data.validation import on_validation, read_validation
from fairfront.disqualification.rule import read_gamma
from fairfront.errors import InputError
from fairfront.hypotheses.models import training_scores
from fairfront.jobs.before_after import Incumbent, before_after, lazy_evaluations
from fairfront.jobs.solve import solve_gamma_fair, trace_frontier
from fairfront.measures.decisions import DecisionRule
from fairfront.measures.notions import Gaps
from fairfront.messages import Note
from fairfront.results.details import details
from fairfront.results.evaluation import Evaluation, bracket, rule_words
from fairfront.results.frontier import Solution
from fairfront.results.summaries import number
from fairfront.storage import save


def solve(flags: Flags) -> int:
    limits = {"max_gap": flags.max_gap, "max_loss_increase": flags.max_loss_increase}
    if sum(value is not None for value in (flags.gamma, *limits.values())) != 1:
        raise InputError(
            "Give one of --gamma, --max-gap and --max-loss-increase. "
            "The command frontier shows what each --gamma would choose."
        )
    gamma = None if flags.gamma is None else read_gamma(flags.gamma)
    rule = DecisionRule.read(flags.threshold, flags.approval_rate)
    check_outputs([flags.out, flags.report, flags.plot], [flags.file, flags.validation])
    terminal = Terminal(flags.as_json)
    with opened_inputs(flags, terminal) as inputs:
        options, (X, A, y) = _options(flags, inputs), inputs.data
        later = validation_of(flags, inputs, terminal)
        if gamma is None:
            result = trace_frontier(X, A, y, **options, **inputs.people).select(**limits)
        else:
            result = solve_gamma_fair(X, A, y, gamma, **options, **inputs.people)
        terminal.summary(result)
        decisions = _decisions(result, inputs, rule, terminal)
    validation = later and _validated(result, inputs, later, rule, terminal)
    _save(result, "model", flags, terminal)
    given = {"validation": later and later.as_validation, **asdict(rule)}
    notes = later.notes if later else ()
    report(result, flags, inputs, terminal, options=options, seed=flags.seed, notes=notes, **given)
    record = {"input": inputs.record(), **_showing.solution_record(result)}
    terminal.finish(record | {"decisions": decisions, "validation": validation})
    return DONE


def frontier(flags: Flags) -> int:
    check_outputs([flags.out, flags.plot], [flags.file])
    terminal = Terminal(flags.as_json)
    with opened_inputs(flags, terminal) as inputs:
        options, (X, A, y) = _options(flags, inputs), inputs.data
        result = trace_frontier(X, A, y, flags.points, **options, **inputs.people)
    choices = result.gamma_table()
    terminal.summary(result)
    terminal.table(
        "What each γ chooses among these points:",
        ["gain", "γ", "gap", "loss", "increase"],
        (
            [gain, f"{gamma:g}", number(gap), f"{loss:.6f}", f"{increase:.6f}"]
            for gain, gamma, gap, loss, increase in choices.itertuples(index=False)
        ),
    )
    _save(result, "frontier", flags, terminal)
    terminal.finish(
        {
            "input": inputs.record(),
            "settings": _showing.setting_record(details(result).setting),
            "eta": result.eta,
            "effective_unfairness": result.effective_unfairness,
            "points": result.to_frame()[["loss", "imbalance", "multiplier"]],
            "choices": choices,
            "notes": result.notes,
        }
    )
    return DONE


def _options(flags: Flags, inputs: Inputs) -> dict[str, Any]:
    shared = {name: getattr(flags, name) for name in ("loss", "notion", "gain", "tol", "solver")}
    return {"hypothesis": hypothesis_of(flags, inputs), **shared}


def _decisions(
    result: Solution, inputs: Inputs, rule: DecisionRule, terminal: Terminal
) -> dict[str, Any] | None:
    """Show what the change does to decisions. A folder is read again only if a flag asks."""
    if not (inputs.in_memory or rule.decides):
        return None
    X, A, y = inputs.data
    models = result.baseline.model, result.model
    setting = details(result).setting
    sample = read_sample(X, A, y, use_group=setting.hypothesis.use_group, **inputs.people)
    # Not predict_score, by which a cross-fitted model would flatter the rows that it learnt from.
    if inputs.in_memory:
        old, new = training_scores(models, sample)
        options: dict[str, Any] = {
            "loss": setting.loss,
            "notion": setting.gaps.notion,
            **asdict(rule),
        }
        change = before_after(old, new, A, y, **options, **inputs.people)
        before, after = change.before, change.after
        notes = [note for note in change.notes if note not in result.notes]
    else:
        (before, after), notes = lazy_evaluations(models, sample, setting, rule), []
    return _shown(before, after, notes, "these rows", terminal)


def _validated(
    result: Solution, inputs: Inputs, later: Inputs, rule: DecisionRule, terminal: Terminal
) -> dict[str, Any]:
    setting, (X, _, y) = details(result).setting, inputs.data
    rows = read_validation(
        later.as_validation, (X, y, inputs.people["sample_weight"]), setting.gaps.census
    )
    notes = list(rows.notes)
    with on_validation(notes):
        gaps = replace(Gaps.checked(setting.gaps.notion, rows.census), sign=setting.gaps.sign)
        old, new = (m.predict_score(rows.X, rows.A) for m in (result.baseline.model, result.model))
    change = Incumbent(rows.people, old, gaps, setting.loss, rule).against(new)
    before, after = change.before, change.after
    terminal.say(
        f"On {later.n_rows:,} validation rows, the gap goes from {number(before.imbalance)} to "
        f"{bracket(details(after).figures['imbalance'], 'z.4f')}, and the loss from "
        f"{before.loss:.6g} to {after.loss:.6g}. The bracket holds a 95% interval."
    )
    notes += [note for note in change.notes if note not in result.notes]
    return {"input": later.record(), **_shown(before, after, notes, "those rows", terminal)}


def _shown(
    before: Evaluation, after: Evaluation, notes: list[Note], rows: str, terminal: Terminal
) -> dict[str, Any]:
    title = f"{rule_words(details(before).rule)}, on {rows}:"
    _showing.show_decisions(title, {"most accurate": before, "chosen": after}, terminal)
    terminal.say(notes=notes)
    records = map(_showing.evaluation_record, (before, after))
    return {**dict(zip(("before", "after"), records, strict=True)), "notes": notes}


def _save(result: Any, what: str, flags: Flags, terminal: Terminal) -> None:
    if flags.out is not None:
        save(result, flags.out)
        terminal.wrote(what, flags.out)
    _showing.write_plot(result, flags.plot, terminal)
