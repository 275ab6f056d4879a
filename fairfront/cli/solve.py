"""The commands ``solve``, ``frontier``, ``policy`` and ``demo``, which fit a model."""

import math
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fairfront.cli.files.table import spelt
from fairfront.cli.flags import Flags
from fairfront.cli.inputs import Inputs, hypothesis_of
from fairfront.cli.status import flag_wording
from fairfront.cli.steps import opened_inputs, save_result, write_plot, write_plot_and_report
from fairfront.cli.terminal import Terminal, evaluation_record, model_record, pick, show_decisions
from fairfront.data.groups import group_name
from fairfront.data.passes import running
from fairfront.data.sample import encode_sample
from fairfront.datasets import load_adult
from fairfront.errors import InputError, Note, unusable
from fairfront.evaluation.before_after import lazy_evaluations
from fairfront.evaluation.cautions import estimated_groups
from fairfront.evaluation.evaluate import Evaluation, rule_words
from fairfront.evaluation.held_out import on_validation, read_validation
from fairfront.evaluation.reanalysis import on_training_rows
from fairfront.frontier.points import Setting
from fairfront.frontier.result import Solution
from fairfront.frontier.rule import read_gamma
from fairfront.frontier.solve import solve_gamma_fair, trace_frontier
from fairfront.metrics.decisions import DecisionRule
from fairfront.metrics.gaps import format_gap
from fairfront.metrics.intervals import bracket
from fairfront.models.base import ClassRecord
from fairfront.policy.figures import PolicyOutcome
from fairfront.policy.result import Policy
from fairfront.policy.solve import solve_policy
from fairfront.report import write_report
from fairfront.storage import save
from fairfront.storage.atomic import check_outputs
from fairfront.text import percent

# The flags that `solve_policy` takes just as they are typed.
_POLICY_FLAGS = ("min_ratio", "max_gap", "notion", "approval_rate", "budget", "confidence", "seed")
_POLICY_FIGURES = ("ratio", "gap", "approval_rate", "value", "realised_value", "spending")
_PATH_LINES = 8  # of a policy's path at the terminal; --json has every rule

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
        terminal.summary(result.describe(flag_wording))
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
    terminal.summary(result.describe(flag_wording))
    rows = (
        [gain, f"{gamma:g}", format_gap(gap), f"{loss:.6f}", f"{increase:.6f}"]
        for gain, gamma, gap, loss, increase in choices.itertuples(index=False)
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
    shared = pick(flags, "loss", "notion", "gain", "tol", "solver", "time_limit")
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
    read = partial(encode_sample, X, A, y, use_group=setting.hypothesis.use_group, **inputs.people)
    if inputs.in_memory:
        change = on_training_rows(result, read(), rule)
        before, after = change.before, change.after
        raised = (*change.backwards_notes, *change.notes, *estimated_groups(A))
        notes = [note for note in raised if note not in result.notes]
    else:
        with running(progress=False) as job:
            before, after = lazy_evaluations(models, read(job=job), setting, rule)
        notes = []
    return _shown(before, after, notes, "these rows", terminal)


def _validated(
    result: Solution, inputs: Inputs, later: Inputs, rule: DecisionRule, terminal: Terminal
) -> dict[str, Any]:
    setting, (X, _, y) = result.setting, inputs.data
    training = X, y, inputs.people["sample_weight"]
    rows = read_validation(later.as_validation, training, setting.gaps)
    with on_validation(rows.notes):
        old, new = (m.predict_score(rows.X, rows.A) for m in (result.baseline.model, result.model))
    change = rows.incumbent(old, setting.loss, rule).against(new)
    before, after = change.before, change.after
    terminal.say(
        f"On {later.n_rows:,} validation rows, the gap goes from {format_gap(before.imbalance)} to "
        f"{bracket(after.figures['imbalance'], 'z.4f')}, and the loss from "
        f"{before.loss:.6g} to {after.loss:.6g}. The bracket holds a 95% interval."
    )
    notes = rows.notes + [note for note in change.notes if note not in result.notes]
    return {"input": later.record(), **_shown(before, after, notes, "those rows", terminal)}


def _shown(
    before: Evaluation, after: Evaluation, notes: list[Note], rows: str, terminal: Terminal
) -> dict[str, Any]:
    """Print the decisions before and after on some `rows`, and return their record."""
    title = f"{rule_words(before.rule)}, on {rows}:"
    show_decisions(title, {"most accurate": before, "chosen": after}, terminal)
    terminal.say(notes=notes)
    return {"before": evaluation_record(before), "after": evaluation_record(after), "notes": notes}


def _class_record(hypothesis: ClassRecord) -> dict[str, Any]:
    facts = pick(hypothesis, "use_group", "bounded", "constrained")
    return {"name": hypothesis.kind, "max_norm": None, **hypothesis.params, **facts}


def _setting_record(setting: Setting) -> dict[str, Any]:
    return {
        "hypothesis": _class_record(setting.hypothesis),
        "loss": setting.loss.name,
        "notion": setting.gaps.notion,
        **pick(setting, "gain", "tol"),
    }


def _solution_record(result: Solution) -> dict[str, Any]:
    return {
        "settings": _setting_record(result.setting),
        **pick(result, "gamma", "eta", "loss", "imbalance", "lower_scored"),
        "baseline": pick(result.baseline, "loss", "imbalance"),
        "certificate": asdict(result.certificate),
        **pick(result, "shadow_prices", "by_group"),
        "model": model_record(result.model),
        "notes": result.notes,
    }


def policy(flags: Flags, terminal: Terminal) -> dict[str, Any]:
    """Find the most valuable rule for approving people that meets a target on the groups' rates."""
    if (flags.min_ratio is None) == (flags.max_gap is None):
        raise InputError("Give one target: --min-ratio, such as 0.8, or --max-gap.")
    with opened_inputs(flags, terminal) as inputs:
        X, A, y = inputs.data
        result = solve_policy(
            X,
            A,
            y,
            hypothesis=hypothesis_of(flags, inputs),
            payoffs=_payoffs(flags.payoffs, inputs),
            cost=None if flags.cost is None else _amount(flags.cost, inputs),
            validation=inputs.validation.as_validation if inputs.validation else None,
            **pick(flags, *_POLICY_FLAGS),
            **inputs.people,
        )
    terminal.summary(result.describe(flag_wording))
    _show_groups(result, terminal)
    _show_path(result, terminal)
    save_result(result, "policy", flags, inputs, terminal)
    write_plot_and_report(result, flags, inputs, terminal)
    return {"input": inputs.record(), **_policy_record(result)}


def _payoffs(typed: str, inputs: Inputs) -> tuple[float | str, float | str]:
    if len(parts := typed.split(",")) != 2:
        raise unusable("payoffs", typed, "Give two numbers or columns with a comma between: 1,-5.")
    return _amount(parts[0], inputs), _amount(parts[1], inputs)


def _amount(typed: str, inputs: Inputs) -> float | str:
    """Return the column that was typed, or else the number. The library refuses anything else."""
    if (name := spelt(typed.strip(), inputs.roles.features)) in inputs.roles.features:
        return name
    try:
        return float(typed.replace("−", "-"))
    except ValueError:
        return name


def _percent(value: float) -> str:
    """Write a share, or nothing if it is a share of nobody."""
    return "" if math.isnan(value) else percent(value)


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
    """Print the chosen rule among a few others, spread evenly over the ratios or gaps."""
    path = result.to_frame()
    along = path["gap" if result.search.question.min_ratio is None else "ratio"].fillna(0)
    levels = np.linspace(along.iloc[0], along.iloc[-1], _PATH_LINES)
    shown = {int((along - level).abs().argmin()) for level in levels}
    names = {0: "no target", result.search.chosen: "this policy"}
    rows = (
        [
            names.get(rule.Index, ""),
            f"{rule.ratio:.3f}",
            f"{rule.gap:.3f}",
            _percent(rule.approval_rate),
            f"{rule.value:,.5g}",
            f"{rule.value_lost:,.3g}",
        ]
        for rule in path.iloc[sorted({*shown, result.search.chosen})].itertuples()
    )
    header = ["rule", "ratio", "gap", "approved", "value", "value lost"]
    terminal.table("What each ratio costs, for each applicant:", header, rows)


def _outcome_record(outcome: PolicyOutcome) -> dict[str, Any]:
    record = pick(outcome, *_POLICY_FIGURES)
    record["baseline"] = pick(outcome.baseline, *_POLICY_FIGURES)
    return record | pick(outcome, "by_group", "swaps")


def _policy_record(result: Policy) -> dict[str, Any]:
    search = result.search
    return {
        "settings": {
            "hypothesis": _class_record(search.question.hypothesis),
            "notion": search.path.gaps.notion,
            **search.question.options,
        },
        "figures_from": search.source,
        **_outcome_record(result),
        **pick(result, "upper_bound", "shadow_prices"),
        "validation": result.validation and _outcome_record(result.validation),
        "model": model_record(result.model),
        "cutoff": result.cutoff,
        "path": result.to_frame(),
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
    terminal.summary(f"{linear}\n")
    logistic = solve_gamma_fair(X, A, y, 0.02, hypothesis="logistic", gain="absolute")
    terminal.summary(f"{logistic}\n")
    save(logistic, model)
    terminal.wrote("model", model)
    write_plot(logistic, plot, terminal)
    write_report(logistic, report, data=(X, A, y), source="the Adult census data", notes=[_CREDIT])
    terminal.wrote("report", report)
    return {"linear": _solution_record(linear), "logistic": _solution_record(logistic)}
