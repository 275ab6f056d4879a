"""The tables, plots and JSON records that several commands share."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from fairfront.cli._terminal import Terminal
from fairfront.data.atomic import StrPath, replacing
from fairfront.data.groups import label
from fairfront.errors import InputError
from fairfront.hypotheses.base import ClassRecord
from fairfront.results.details import details
from fairfront.results.evaluation import RATE_WORDS, Evaluation
from fairfront.results.frontier import Solution
from fairfront.results.points import Setting
from fairfront.results.summaries import defined

_PLOT_FORMATS = (".png", ".svg", ".pdf")


def check_plot(path: str | None) -> None:
    if path is not None and Path(path).suffix.lower() not in _PLOT_FORMATS:
        raise InputError(f"Cannot tell the format of {path}. End its name in .png, .svg or .pdf.")


def write_plot(result: Any, path: StrPath | None, terminal: Terminal) -> None:
    if path is not None:
        figure = Figure(figsize=(7.5, 5), layout="constrained")
        result.plot(figure.subplots())
        with replacing(path) as temporary:
            figure.savefig(temporary, dpi=130, format=Path(path).suffix[1:].lower())
        terminal.wrote("plot", path)


def show_decisions(title: str, evaluations: Mapping[str, Evaluation], terminal: Terminal) -> None:
    """One line for each group and set of scores."""
    groups = next(iter(evaluations.values())).by_group.index
    rows = []
    for k, group in enumerate(groups):
        for name, evaluation in evaluations.items():
            figures = evaluation.by_group.iloc[k]
            rates = [defined(figures[rate], ".1%") for rate in RATE_WORDS]
            ratio, auc = defined(figures["approval_ratio"], ".2f"), defined(figures["auc"], ".3f")
            rows.append([label(group), name, rates[0], ratio, *rates[1:], auc])
    approved, *others = RATE_WORDS.values()
    terminal.table(title, ["group", "scores", approved, "ratio to highest", *others, "AUC"], rows)


def evaluation_record(evaluation: Evaluation) -> dict[str, Any]:
    return {
        "threshold": evaluation.threshold,
        **evaluation.to_frame().to_dict("index"),
        "by_group": evaluation.by_group,
    }


def class_record(own: ClassRecord) -> dict[str, Any]:
    facts = {name: getattr(own, name) for name in ("use_group", "bounded", "constrained")}
    return {"name": own.kind, "max_norm": None, **own.params, **facts}


def setting_record(setting: Setting) -> dict[str, Any]:
    return {
        "hypothesis": class_record(setting.hypothesis),
        "loss": setting.loss.name,
        "notion": setting.gaps.notion,
        "gain": setting.gain,
        "tol": setting.tol,
    }


def model_record(model: Any) -> dict[str, Any] | None:
    if not hasattr(model, "coef"):
        return None
    coef = dict(zip(model.feature_names, model.coef, strict=True))
    own = {"score_coef": model.score_coef} if hasattr(model, "score_coef") else {}
    if calibration := getattr(model, "calibration", None):
        own["calibration"] = calibration.record()
    return {"intercept": model.intercept, "coef": coef, **own}


def solution_record(result: Solution) -> dict[str, Any]:
    return {
        "settings": setting_record(details(result).setting),
        "gamma": result.gamma,
        "eta": result.eta,
        "loss": result.loss,
        "imbalance": result.imbalance,
        "lower_scored": result.lower_scored,
        "baseline": {"loss": result.baseline.loss, "imbalance": result.baseline.imbalance},
        "certificate": asdict(result.certificate),
        "shadow_prices": result.shadow_prices,
        "by_group": result.by_group,
        "model": model_record(result.model),
        "notes": result.notes,
    }
