"""The commands ``solve``, ``frontier`` and ``demo``, which fit a model."""

from dataclasses import asdict, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd

from fairfront.cli.flags import Flags
from fairfront.cli.inputs import Inputs
from fairfront.cli.options import given, hypothesis_of, measures
from fairfront.cli.steps import opened_inputs, publish, save_result, write_page, write_plot
from fairfront.cli.terminal import Terminal, class_record, model_record, pick, rates_table
from fairfront.data.passes import running
from fairfront.data.sample import encode_sample
from fairfront.datasets import load_adult
from fairfront.errors import InputError, failing, flag_wording, paragraphs
from fairfront.evaluation.before_after import lazy_evaluations, new_kinds
from fairfront.evaluation.evaluate import rule_words
from fairfront.evaluation.held_out import read_validation
from fairfront.evaluation.reanalysis import on_training_rows
from fairfront.frontier.points import Setting
from fairfront.frontier.result import Frontier, Solution, with_tiny_groups
from fairfront.frontier.solve import solve_gamma_fair, trace_frontier
from fairfront.metrics.decisions import DecisionRule
from fairfront.metrics.gaps import format_gap
from fairfront.metrics.verdict import text_table
from fairfront.storage import save
from fairfront.storage.atomic import check_outputs

_CREDIT = (
    "Adult census data: B. Becker and R. Kohavi (1996), UCI Machine Learning Repository, "
    "doi:10.24432/C5XW20, CC BY 4.0. The good outcome is an income above $50,000."
)


def solve(flags: Flags, terminal: Terminal) -> dict[str, Any]:
    """Find the γ-fair model, or the best one within a limit on the gap or the loss."""
    choice = given(flags, "gamma", "max_gap", "max_loss_increase")
    if len(choice) != 1:
        hint = "The command frontier shows what each --gamma would choose."
        raise InputError(f"Give one of --gamma, --max-gap and --max-loss-increase. {hint}")
    rule = DecisionRule.read(flags.threshold, flags.approval_rate)
    with opened_inputs(flags, terminal) as inputs:
        (X, A, y), options = inputs.data, _options(flags, inputs)
        result = solve_gamma_fair(X, A, y, **choice, **options, **inputs.people)
        decisions = _decisions(result, inputs, rule)
    tables, validation, rows = [], None, None
    if decisions:
        tables.append(_change_table(decisions, "these rows", flags))
    if later := inputs.validation:
        rows = *later.data, later.weight
        result, validation, table = _validated(result, inputs, later, rule, flags)
        tables.append(table)
    if decisions and validation:
        # As on the page, a warning that both kinds of rows raise is given once.
        decisions["notes"] = new_kinds(decisions["notes"], validation["notes"], "Fitted rows")
    terminal.notes += [note for part in (decisions, validation) if part for note in part["notes"]]
    # One table fits the screen: of validation rows, else of decisions, else the result's own.
    shown = tables if flags.verbose else tables[-1:]
    terminal.describe(result, *shown, table=flags.verbose or not tables)
    save_result(result, "model", inputs, terminal)
    page = {"options": options, "seed": flags.seed, "validation": rows, **asdict(rule)}
    record = _solution_record(result) | publish(result, inputs, terminal, **page)
    return record | {"decisions": decisions, "validation": validation}


def _options(flags: Flags, inputs: Inputs) -> dict[str, Any]:
    """Return the options that `solve_gamma_fair` and `trace_frontier` share."""
    shared = measures(flags, "gain", "tol", "solver", "time_limit")
    return {"hypothesis": hypothesis_of(flags, inputs), **shared}


def _decisions(result: Solution, inputs: Inputs, rule: DecisionRule) -> dict[str, Any] | None:
    """Return the JSON key ``decisions``. A folder is read again only if a flag asks for them."""
    setting, (X, A, y) = result.setting, inputs.data
    options = {"use_group": setting.hypothesis.use_group, **inputs.people}
    read = partial(encode_sample, X, A, y, continuous=setting.gaps.counts.continuous, **options)
    if inputs.in_memory:
        change = on_training_rows(result, read(), rule)
        raised = (*change.backwards_notes, *change.notes)
        notes = [note for note in raised if note not in result.notes]
        return {"before": change.before, "after": change.after, "notes": notes}
    if not rule.decides:
        return None
    models = result.baseline.model, result.model
    with running(progress=False) as job:
        before, after = lazy_evaluations(models, read(job=job), setting, rule)
    return {"before": before, "after": after, "notes": []}


def _validated(
    result: Solution, inputs: Inputs, later: Inputs, rule: DecisionRule, flags: Flags
) -> tuple[Solution, dict[str, Any], str]:
    """Return the result judged on the validation rows, the JSON key for them, and their table."""
    setting, (X, _, y) = result.setting, inputs.data
    rows = read_validation((*later.data, later.weight), (X, y, inputs.weight), setting.gaps)
    encoded, chosen = rows.encode(result.model.inputs.encoder), {result.gamma: result.model}
    (change,) = rows.compare_models(encoded, result.baseline.model, chosen, setting, rule).values()
    notes = rows.notes + [n.about("Validation rows") for n in change.notes if n not in result.notes]
    record = {"input": later.record(), **pick(change, "before", "after"), "notes": notes}
    does = f"{change.effect_words('The chosen model')} " if flags.verbose else ""
    cost = paragraphs([f"On the validation rows: {does}{change.cost_words()}"], (), flag_wording)
    table = _change_table(record, f"{later.n_rows:,} validation rows", flags)
    return change.validating(result), record, f"{cost}\n{table}"


def _change_table(change: dict[str, Any], rows: str, flags: Flags) -> str:
    before, after = change["before"], change["after"]
    before = replace(before, gaps=before.gaps.preferring_large())
    what = "Means" if before.continuous else rule_words(before.rule)
    title = f"{what}, on {rows} (most accurate -> chosen):"
    return rates_table(title, before, after, verbose=flags.verbose)


def frontier(flags: Flags, terminal: Terminal) -> dict[str, Any]:
    """Trace the trade-off between loss and gap, and show which point each γ chooses."""
    with opened_inputs(flags, terminal) as inputs:
        (X, A, y), options = inputs.data, _options(flags, inputs)
        result = trace_frontier(X, A, y, flags.points, **options, **inputs.people)
    choices, setting = result.gamma_table(), result.setting
    shown = choices if flags.verbose else choices[choices["gain"] == setting.gain]
    terminal.describe(result, _choices_table(shown, setting))
    save_result(result, "frontier", inputs, terminal)
    return publish(result, inputs, terminal) | {
        **_fit_record(result),
        "effective_unfairness": result.effective_unfairness,
        "points": result.to_frame()[["loss", "imbalance", "multiplier"]],
        "choices": choices,
    }


def _choices_table(choices: pd.DataFrame, setting: Setting) -> str:
    """Lay out what each γ chooses, with one row for each run of γ that chooses the same."""

    def figures(row: Any) -> list[str]:
        gap = format_gap(row.imbalance, setting.unit)
        return [row.gain, gap, f"{row.loss:.6g}", f"{row.loss_increase:.5g}"]

    rows = []
    for chosen, run in groupby(choices.itertuples(), figures):
        gammas = [f"{row.gamma:g}" for row in run]
        rows.append([" to ".join(dict.fromkeys([gammas[0], gammas[-1]])), *chosen])
    return text_table(["--gamma", "gain", "widest gap of any groups", "loss", "increase"], rows)


def _fit_record(result: Solution | Frontier) -> dict[str, Any]:
    """Return the JSON keys that both results have, with every warning of their summaries."""
    setting = result.setting
    settings = {"hypothesis": class_record(setting.hypothesis), "notion": setting.gaps.notion}
    settings |= {"loss": setting.loss.name, **pick(setting, "gain", "tol")}
    notes = with_tiny_groups(result.notes, setting)
    return {"settings": settings, "eta": result.eta, "notes": notes}


def _solution_record(result: Solution) -> dict[str, Any]:
    record = pick(result, "verdict", "gamma", "loss", "imbalance", "lower_scored", "by_group")
    record |= pick(result, "certificate", "shadow_prices") | _fit_record(result)
    baseline = pick(result.baseline, "loss", "imbalance")
    return record | {"baseline": baseline, "model": model_record(result.model)}


def demo(flags: Flags, terminal: Terminal) -> dict[str, Any]:
    """Solve the Adult census data with two classes, and write the second's outputs."""
    folder = Path(flags.out)
    with failing(f"Cannot make the folder {folder}", OSError):
        folder.mkdir(parents=True, exist_ok=True)
    model, plot, report = (folder / name for name in ("model.json", "frontier.png", "report.html"))
    check_outputs([model, plot, report])
    X, A, y = load_adult(raw=True)
    good = "over $50,000"
    y = y.map({0: "up to $50,000", 1: good}).rename("income")
    terminal.say(_CREDIT)
    linear = solve_gamma_fair(X, A, y, 0.09, pos_label=good)
    if flags.verbose:
        terminal.say(f"Features: {', '.join(X)}.", "", "The linear class:")
        terminal.describe(linear)
    else:
        terminal.say("", "The linear class:", linear.verdict.sentences[0])
    terminal.say("", "The logistic class:")
    logistic = solve_gamma_fair(
        X, A, y, 0.02, hypothesis="logistic", gain="absolute", pos_label=good
    )
    terminal.describe(logistic)
    save(logistic, model)
    terminal.written["model"] = str(model)
    write_plot(logistic, plot, terminal)
    page = {"data": (X, A, y), "source": "the Adult census data", "notes": [_CREDIT]}
    tested = write_page(logistic, report, terminal, **page)
    return {"linear": _solution_record(linear), "logistic": _solution_record(logistic) | tested}
