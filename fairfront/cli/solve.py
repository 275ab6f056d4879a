"""The commands ``solve``, ``frontier``, ``policy`` and ``demo``, which fit a model."""

import math
from dataclasses import asdict, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fairfront.cli.files.table import spelt
from fairfront.cli.inputs import Flags, Inputs, hypothesis_of
from fairfront.cli.status import DONE, flag_wording
from fairfront.cli.steps import opened_inputs, report, validation_of, write_plot
from fairfront.cli.terminal import (
    Terminal,
    class_record,
    evaluation_record,
    model_record,
    setting_record,
    show_decisions,
    solution_record,
)
from fairfront.data.groups import group_name
from fairfront.data.passes import running
from fairfront.data.sample import read_sample
from fairfront.datasets import load_adult
from fairfront.errors import InputError, Note, unusable
from fairfront.evaluation.before_after import Incumbent, before_after, lazy_evaluations
from fairfront.evaluation.evaluate import Evaluation, rule_words
from fairfront.evaluation.held_out import on_validation, read_validation
from fairfront.frontier.result import Solution
from fairfront.frontier.rule import read_gamma
from fairfront.frontier.solve import solve_gamma_fair, trace_frontier
from fairfront.metrics.decisions import DecisionRule
from fairfront.metrics.gaps import Gaps, format_gap
from fairfront.metrics.intervals import bracket
from fairfront.models.fitted import training_scores
from fairfront.policy.figures import PolicyFigures, PolicyOutcome
from fairfront.policy.result import Policy
from fairfront.policy.solve import solve_policy
from fairfront.report import write_report
from fairfront.storage import save, save_with_readings
from fairfront.storage.atomic import check_outputs

_AS_GIVEN = ("min_ratio", "max_gap", "notion", "approval_rate", "budget", "confidence", "seed")
_PATH_LINES = 8

_CREDIT = (
    "Adult census data: B. Becker and R. Kohavi (1996), UCI Machine Learning Repository, "
    "doi:10.24432/C5XW20, CC BY 4.0. The good outcome is an income above $50,000."
)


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
    terminal = Terminal(flags.as_json, flags.written)
    with opened_inputs(flags, terminal) as inputs:
        options, (X, A, y) = _options(flags, inputs), inputs.data
        later = validation_of(flags, inputs, terminal)
        if gamma is None:
            result = trace_frontier(X, A, y, **options, **inputs.people).select(**limits)
        else:
            result = solve_gamma_fair(X, A, y, gamma, **options, **inputs.people)
        terminal.summary(result.describe(flag_wording))
        decisions = _decisions(result, inputs, rule, terminal)
    validation = later and _validated(result, inputs, later, rule, terminal)
    _save(result, "model", flags, inputs, terminal)
    given = {"validation": later and later.as_validation, **asdict(rule)}
    notes = later.notes if later else ()
    report(result, flags, inputs, terminal, options=options, seed=flags.seed, notes=notes, **given)
    record = {"input": inputs.record(), **solution_record(result)}
    terminal.finish(record | {"decisions": decisions, "validation": validation})
    return DONE


def frontier(flags: Flags) -> int:
    check_outputs([flags.out, flags.plot], [flags.file])
    terminal = Terminal(flags.as_json, flags.written)
    with opened_inputs(flags, terminal) as inputs:
        options, (X, A, y) = _options(flags, inputs), inputs.data
        result = trace_frontier(X, A, y, flags.points, **options, **inputs.people)
    choices = result.gamma_table()
    terminal.summary(result.describe(flag_wording))
    terminal.table(
        "What each γ chooses among these points:",
        ["gain", "γ", "gap", "loss", "increase"],
        (
            [gain, f"{gamma:g}", format_gap(gap), f"{loss:.6f}", f"{increase:.6f}"]
            for gain, gamma, gap, loss, increase in choices.itertuples(index=False)
        ),
    )
    _save(result, "frontier", flags, inputs, terminal)
    terminal.finish(
        {
            "input": inputs.record(),
            "settings": setting_record(result.setting),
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
    setting = result.setting
    read = partial(read_sample, X, A, y, use_group=setting.hypothesis.use_group, **inputs.people)
    # Not predict_score, by which a cross-fitted model would flatter the rows that it learnt from.
    if inputs.in_memory:
        old, new = training_scores(models, read())
        options: dict[str, Any] = {
            "loss": setting.loss,
            "notion": setting.gaps.notion,
            **asdict(rule),
        }
        change = before_after(old, new, A, y, **options, **inputs.people)
        before, after = change.before, change.after
        notes = [note for note in change.notes if note not in result.notes]
    else:
        with running(progress=False) as job:
            before, after = lazy_evaluations(models, read(job=job), setting, rule)
        notes = []
    return _shown(before, after, notes, "these rows", terminal)


def _validated(
    result: Solution, inputs: Inputs, later: Inputs, rule: DecisionRule, terminal: Terminal
) -> dict[str, Any]:
    setting, (X, _, y) = result.setting, inputs.data
    rows = read_validation(
        later.as_validation, (X, y, inputs.people["sample_weight"]), setting.gaps.counts
    )
    notes = list(rows.notes)
    with on_validation(notes):
        gaps = replace(Gaps.checked(setting.gaps.notion, rows.counts), sign=setting.gaps.sign)
        old, new = (m.predict_score(rows.X, rows.A) for m in (result.baseline.model, result.model))
    change = Incumbent(rows.people, old, gaps, setting.loss, rule).against(new)
    before, after = change.before, change.after
    terminal.say(
        f"On {later.n_rows:,} validation rows, the gap goes from {format_gap(before.imbalance)} to "
        f"{bracket(after.figures['imbalance'], 'z.4f')}, and the loss from "
        f"{before.loss:.6g} to {after.loss:.6g}. The bracket holds a 95% interval."
    )
    notes += [note for note in change.notes if note not in result.notes]
    return {"input": later.record(), **_shown(before, after, notes, "those rows", terminal)}


def _shown(
    before: Evaluation, after: Evaluation, notes: list[Note], rows: str, terminal: Terminal
) -> dict[str, Any]:
    title = f"{rule_words(before.rule)}, on {rows}:"
    show_decisions(title, {"most accurate": before, "chosen": after}, terminal)
    terminal.say(notes=notes)
    records = map(evaluation_record, (before, after))
    return {**dict(zip(("before", "after"), records, strict=True)), "notes": notes}


def _save(result: Any, what: str, flags: Flags, inputs: Inputs, terminal: Terminal) -> None:
    if flags.out is not None:
        save_with_readings(result, flags.out, inputs.readings)
        terminal.wrote(what, flags.out)
    write_plot(result, flags.plot, terminal)


def policy(flags: Flags) -> int:
    if (flags.min_ratio is None) == (flags.max_gap is None):
        raise InputError("Give one target: --min-ratio, such as 0.8, or --max-gap.")
    check_outputs([flags.out, flags.plot, flags.report], [flags.file, flags.validation])
    terminal = Terminal(flags.as_json, flags.written)
    with opened_inputs(flags, terminal) as inputs:
        (X, A, y), other = inputs.data, validation_of(flags, inputs, terminal)
        result = solve_policy(
            X,
            A,
            y,
            hypothesis=hypothesis_of(flags, inputs),
            payoffs=_payoffs(flags.payoffs, inputs),
            cost=None if flags.cost is None else _amount(flags.cost, inputs),
            validation=other.as_validation if other else None,
            **{name: getattr(flags, name) for name in _AS_GIVEN},
            **inputs.people,
        )
    terminal.summary(result.describe(flag_wording))
    _show_groups(result, terminal)
    _show_path(result, terminal)
    _save(result, "policy", flags, inputs, terminal)
    report(result, flags, inputs, terminal, notes=() if other is None else other.notes)
    terminal.finish({"input": inputs.record(), **_record(result)})
    return DONE


def _payoffs(typed: str, inputs: Inputs) -> tuple[float | str, float | str]:
    if len(parts := typed.split(",")) != 2:
        raise unusable("payoffs", typed, "Give two numbers or columns with a comma between: 1,-5.")
    return _amount(parts[0], inputs), _amount(parts[1], inputs)


def _amount(typed: str, inputs: Inputs) -> float | str:
    if (name := spelt(typed.strip(), list(inputs.features))) in inputs.features:
        return name
    try:
        return float(typed.replace("−", "-"))
    except ValueError:
        return name


def _percent(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.1%}"


def _show_groups(result: Policy, terminal: Terminal) -> None:
    columns = {
        "approval_rate_before": "approved before",
        "approval_rate_after": "after",
        "bad_rate_before": "bad rate before",
        "bad_rate_after": "after",
        "swapped_in": "swapped in",
        "bad_rate_in": "their bad rate",
        "swapped_out": "swapped out",
        "bad_rate_out": "their bad rate",
    }
    figures = {**result.by_group, **result.swaps}
    rows = (
        [group_name(group), *(_percent(figures[name].iloc[k]) for name in columns)]
        for k, group in enumerate(result.by_group.index)
    )
    terminal.table("By group:", ["group", *columns.values()], rows)


def _show_path(result: Policy, terminal: Terminal) -> None:
    path = result.to_frame()
    along = path["gap" if result.search.question.min_ratio is None else "ratio"].fillna(0)
    levels = np.linspace(along.iloc[0], along.iloc[-1], _PATH_LINES)
    shown = {int((along - level).abs().argmin()) for level in levels} | {result.search.chosen}
    rows = (
        [
            "this policy" * rule.chosen or "no target" * (rule.Index == 0),
            f"{rule.ratio:.3f}",
            f"{rule.gap:.3f}",
            _percent(rule.approval_rate),
            f"{rule.value:,.5g}",
            f"{rule.value_lost:,.3g}",
        ]
        for rule in path.iloc[sorted(shown)].itertuples()
    )
    header = ["rule", "ratio", "gap", "approved", "value", "value lost"]
    terminal.table("What each ratio costs, for each applicant:", header, rows)


def _figures(figures: PolicyFigures) -> dict[str, Any]:
    return {own.name: getattr(figures, own.name) for own in fields(PolicyFigures)}


def _outcome(outcome: PolicyOutcome) -> dict[str, Any]:
    tables = {"by_group": outcome.by_group, "swaps": outcome.swaps}
    return {**_figures(outcome), "baseline": _figures(outcome.baseline), **tables}


def _record(result: Policy) -> dict[str, Any]:
    kept, validation = result.search, result.validation
    return {
        "settings": {
            "hypothesis": class_record(kept.question.hypothesis),
            "notion": kept.path.gaps.notion,
            **kept.question.options,
        },
        "figures_from": kept.source,
        **_outcome(result),
        "upper_bound": result.upper_bound,
        "shadow_prices": result.shadow_prices,
        "validation": None if validation is None else _outcome(validation),
        "model": model_record(result.model),
        "cutoff": result.cutoff,
        "path": result.to_frame(),
        "notes": result.notes,
    }


def demo(flags: Flags) -> int:
    folder, terminal = Path(flags.out), Terminal(flags.as_json, flags.written)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {folder}: {error.strerror}.") from error
    model, plot, report = (folder / name for name in ("model.json", "frontier.png", "report.html"))
    check_outputs([model, plot, report])
    X, A, y = load_adult(raw=True)
    data = X, A, (y := y.rename("income over $50,000"))
    terminal.say(_CREDIT, f"{len(y):,} rows; groups by sex. Features: {', '.join(X)}.", "")
    linear = solve_gamma_fair(X, A, y, 0.09)
    terminal.summary(f"{linear}\n")
    logistic = solve_gamma_fair(X, A, y, 0.02, hypothesis="logistic", gain="absolute")
    terminal.summary(f"{logistic}\n")
    save(logistic, model)
    terminal.wrote("model", model)
    write_plot(logistic, plot, terminal)
    write_report(logistic, report, data=data, source="the Adult census data", notes=[_CREDIT])
    terminal.wrote("report", report)
    results = {"linear": linear, "logistic": logistic}
    terminal.finish({name: solution_record(result) for name, result in results.items()})
    return DONE
