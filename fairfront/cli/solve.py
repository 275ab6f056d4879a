"""The commands ``solve``, ``frontier`` and ``demo``, which fit a model."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from fairfront.cli.flags import Flags
from fairfront.cli.inputs import Inputs, hypothesis_of, measures
from fairfront.cli.steps import opened_inputs, save_result, write_plot, write_plot_and_report
from fairfront.cli.terminal import (
    Terminal,
    class_record,
    decisions_record,
    model_record,
    pick,
    show_groups,
)
from fairfront.data.passes import running
from fairfront.data.sample import encode_sample
from fairfront.datasets import load_adult
from fairfront.errors import InputError
from fairfront.evaluation.before_after import lazy_evaluations
from fairfront.evaluation.cautions import estimated_groups
from fairfront.evaluation.evaluate import Evaluation, rule_words
from fairfront.evaluation.held_out import read_validation
from fairfront.evaluation.reanalysis import on_training_rows
from fairfront.frontier.points import Setting
from fairfront.frontier.result import Solution
from fairfront.frontier.rule import read_gamma
from fairfront.frontier.solve import solve_gamma_fair, trace_frontier
from fairfront.metrics.decisions import DecisionRule
from fairfront.metrics.gaps import format_gap
from fairfront.report import write_report
from fairfront.storage import save
from fairfront.storage.atomic import check_outputs

_CREDIT = (
    "Adult census data: B. Becker and R. Kohavi (1996), UCI Machine Learning Repository, "
    "doi:10.24432/C5XW20, CC BY 4.0. The good outcome is an income above $50,000."
)


def solve(flags: Flags, terminal: Terminal) -> dict[str, Any]:
    """Find the γ-fair model, or the best one within a limit on the gap or the loss."""
    limits = pick(flags, "max_gap", "max_loss_increase")
    if sum(value is not None for value in (flags.gamma, *limits.values())) != 1:
        raise InputError(
            "Give one of --gamma, --max-gap and --max-loss-increase. "
            "The command frontier shows what each --gamma would choose."
        )
    gamma = None if flags.gamma is None else read_gamma(flags.gamma)
    rule = DecisionRule.read(flags.threshold, flags.approval_rate)
    with opened_inputs(flags, terminal) as inputs:
        X, A, y = inputs.data
        options = _options(flags, inputs)
        result = solve_gamma_fair(X, A, y, gamma, **limits, **options, **inputs.people)
        # A table of decisions follows wherever the rows are at hand.
        terminal.describe(result, table=terminal.verbose or not inputs.in_memory)
        decisions = _decisions(result, inputs, rule, terminal)
    later = inputs.validation
    validation = later and _validated(result, inputs, later, rule, terminal)
    save_result(result, "model", flags, inputs, terminal)
    page = {"options": options, "seed": flags.seed, "validation": later and later.as_validation}
    write_plot_and_report(result, flags, inputs, terminal, **page, **asdict(rule))
    record = {"input": inputs.record(), **_solution_record(result)}
    return record | {"decisions": decisions, "validation": validation}


def frontier(flags: Flags, terminal: Terminal) -> dict[str, Any]:
    """Trace the trade-off between loss and gap, and show which point each γ chooses."""
    with opened_inputs(flags, terminal) as inputs:
        X, A, y = inputs.data
        options = _options(flags, inputs)
        result = trace_frontier(X, A, y, flags.points, **options, **inputs.people)
    choices = result.gamma_table()
    terminal.describe(result)
    rows = (
        [gain, f"{gamma:g}", format_gap(gap, result.setting.unit), f"{loss:.6g}", f"{increase:.5g}"]
        for gain, gamma, gap, loss, increase in choices.itertuples(index=False)
        if terminal.verbose or gain == result.setting.gain
    )
    header = ["gain", "γ", "gap", "loss", "increase"]
    terminal.table("What each γ chooses among these points:", header, rows)
    save_result(result, "frontier", flags, inputs, terminal)
    write_plot_and_report(result, flags, inputs, terminal)
    return {
        "input": inputs.record(),
        "settings": _setting_record(result.setting),
        **pick(result, "eta", "effective_unfairness"),
        "points": result.to_frame()[["loss", "imbalance", "multiplier"]],
        "choices": choices,
        "notes": result.notes,
    }


def _options(flags: Flags, inputs: Inputs) -> dict[str, Any]:
    """Return the options that `solve_gamma_fair` and `trace_frontier` share."""
    shared = measures(flags) | pick(flags, "gain", "tol", "solver", "time_limit")
    return {"hypothesis": hypothesis_of(flags, inputs), **shared}


def _decisions(
    result: Solution, inputs: Inputs, rule: DecisionRule, terminal: Terminal
) -> dict[str, Any] | None:
    """Show what the change does to each group. A folder is read again only if a flag asks."""
    if not (inputs.in_memory or rule.decides):
        return None
    X, A, y = inputs.data
    setting = result.setting
    options: dict[str, Any] = {"use_group": setting.hypothesis.use_group, **inputs.people}
    read = partial(encode_sample, X, A, y, continuous=inputs.roles.continuous, **options)
    if inputs.in_memory:
        change = on_training_rows(result, read(), rule)
        before, after = change.before, change.after
        raised = (*change.backwards_notes, *change.notes, *estimated_groups(A))
        notes = [note for note in raised if note not in result.notes]
    else:
        models = result.baseline.model, result.model
        with running(progress=False) as job:
            before, after = lazy_evaluations(models, read(job=job), setting, rule)
        notes = []
    if terminal.verbose or inputs.validation is None:
        _show_change(before, after, "these rows", terminal)
    terminal.say(notes=notes)
    return decisions_record(before, after) | {"notes": notes}


def _validated(
    result: Solution, inputs: Inputs, later: Inputs, rule: DecisionRule, terminal: Terminal
) -> dict[str, Any]:
    """Show the same change on the validation rows."""
    setting, (X, _, y) = result.setting, inputs.data
    training = X, y, inputs.people["sample_weight"]
    rows = read_validation(later.as_validation, training, setting.gaps)
    encoded, chosen = rows.encode(result.model.inputs.encoder), {result.gamma: result.model}
    (change,) = rows.compare_models(encoded, result.baseline.model, chosen, setting, rule).values()
    before, after = change.before, change.after
    effect = change.effect_words(f"On {later.n_rows:,} validation rows, the chosen model")
    terminal.say(f"{effect} {change.cost_words()}")
    notes = rows.notes + [note for note in change.notes if note not in result.notes]
    _show_change(before, after, "those rows", terminal)
    terminal.say(notes=notes)
    return {"input": later.record(), **decisions_record(before, after), "notes": notes}


def _show_change(before: Evaluation, after: Evaluation, rows: str, terminal: Terminal) -> None:
    what = "Means" if before.continuous else rule_words(before.rule)
    show_groups(f"{what}, on {rows} (most accurate -> chosen):", terminal, before, after)


def _setting_record(setting: Setting) -> dict[str, Any]:
    return {
        "hypothesis": class_record(setting.hypothesis),
        "loss": setting.loss.name,
        "notion": setting.gaps.notion,
        **pick(setting, "gain", "tol"),
    }


def _solution_record(result: Solution) -> dict[str, Any]:
    return {
        "verdict": asdict(result.verdict),
        "settings": _setting_record(result.setting),
        **pick(result, "gamma", "eta", "loss", "imbalance", "lower_scored"),
        "baseline": pick(result.baseline, "loss", "imbalance"),
        "certificate": asdict(result.certificate),
        **pick(result, "shadow_prices", "by_group"),
        "model": model_record(result.model),
        "notes": result.notes,
    }


def demo(flags: Flags, terminal: Terminal) -> dict[str, Any]:
    """Solve the Adult census data with two classes, and write the second's outputs."""
    folder = Path(flags.out)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {folder}: {error.strerror}.") from error
    model, plot, report = (folder / name for name in ("model.json", "frontier.png", "report.html"))
    check_outputs([model, plot, report])
    X, A, y = load_adult(raw=True)
    y = y.rename("income over $50,000")
    terminal.say(_CREDIT, f"{len(y):,} rows; groups by sex. Features: {', '.join(X)}.", "")
    linear = solve_gamma_fair(X, A, y, 0.09)
    terminal.summary("The linear class:")
    terminal.describe(linear, table=False)
    terminal.summary("\nThe logistic class:")
    logistic = solve_gamma_fair(X, A, y, 0.02, hypothesis="logistic", gain="absolute")
    terminal.describe(logistic, table=False)
    save(logistic, model)
    terminal.wrote("model", model)
    write_plot(logistic, plot, terminal)
    write_report(logistic, report, data=(X, A, y), source="the Adult census data", notes=[_CREDIT])
    terminal.wrote("report", report)
    return {"linear": _solution_record(linear), "logistic": _solution_record(logistic)}
