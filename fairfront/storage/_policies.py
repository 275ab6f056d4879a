"""Policies to and from their records."""

from dataclasses import asdict
from typing import Any

import numpy as np

from fairfront.hypotheses.base import ClassRecord
from fairfront.hypotheses.decisions.rules import DecisionModel
from fairfront.hypotheses.decisions.terms import Terms
from fairfront.hypotheses.records import restore
from fairfront.results.details import details
from fairfront.results.policy import Policy, make_policy
from fairfront.results.policy_figures import PathFigures, PolicyDetails, Question
from fairfront.storage import _schema as schema
from fairfront.storage._models import read_inputs, write_inputs
from fairfront.storage._results import read_notes, read_population, write_notes, write_population

_BOUNDS = ("least_ratio", "widest_gap")


def write_policy(policy: Policy) -> dict[str, Any]:
    kept = details(policy)
    return {
        "kind": "policy",
        "settings": {
            "hypothesis": asdict(kept.question.hypothesis),
            "notion": kept.path.gaps.notion,
            **kept.question.options,
        },
        "upper_bound": policy.upper_bound,
        "shadow_prices": policy.shadow_prices,
        "notes": write_notes(policy.notes),
        "rows": int(kept.n_rows),
        "total_weight": kept.total_weight,
        "figures_from": kept.source,
        "chosen_rule": kept.chosen,
        "multipliers": kept.multipliers.tolist(),
        "path": _write_path(kept.path),
        "validation": kept.validation and _write_path(kept.validation),
        "validation_bounds": kept.assured and dict(zip(_BOUNDS, kept.assured, strict=True)),
        "inputs": write_inputs(kept.rule.inputs),
        "rule": kept.rule.record(),
    }


def read_policy(saved: schema.SavedPolicy) -> Policy:
    asked, bounds = saved.settings, saved.validation_bounds
    terms = Terms.read(asked.payoffs, asked.cost, asked.approval_rate, asked.budget)
    targets = asked.min_ratio, asked.max_gap, asked.gamma, asked.confidence
    kept = PolicyDetails(
        restore(DecisionModel, read_inputs(saved.inputs), saved.rule.kind, saved.rule.params),
        Question(ClassRecord(**vars(asked.hypothesis)), terms, *targets),
        saved.rows,
        saved.total_weight,
        saved.figures_from,
        _read_path(saved.path, asked.notion),
        np.array(saved.multipliers),
        saved.chosen_rule,
        _read_path(saved.validation, asked.notion) if saved.validation else None,
        (bounds.least_ratio, bounds.widest_gap) if bounds else None,
    )
    return make_policy(kept, saved.upper_bound, dict(saved.shadow_prices), read_notes(saved.notes))


def _write_path(path: PathFigures) -> dict[str, Any]:
    value, realised, spending = path.ledger.T.tolist()
    return {
        "population": write_population(path.gaps),
        "approved": path.approved.tolist(),
        "swapped_in": path.gained.tolist(),
        "value": value,
        "realised_value": realised,
        "spending": spending,
    }


def _read_path(saved: schema.PolicyPath, notion: str) -> PathFigures:
    gaps = read_population(saved.population, notion)
    ledger = np.column_stack([saved.value, saved.realised_value, saved.spending])
    return PathFigures(gaps, np.array(saved.approved), np.array(saved.swapped_in), ledger)
