"""The HTML report: check the request, render the page, and write it whole."""

import base64
import hashlib
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from importlib import metadata, resources
from typing import Any, NamedTuple

import jinja2

from fairfront.data.sampling import check_seed
from fairfront.errors import InputError, Note
from fairfront.evaluation.audit import Audit
from fairfront.evaluation.compare import Comparison
from fairfront.frontier.result import Solution
from fairfront.metrics.decisions import DecisionRule
from fairfront.metrics.gaps import FEW, Gaps
from fairfront.policy.result import Policy
from fairfront.report import words
from fairfront.report.audit import audit_page
from fairfront.report.comparison import comparison_page
from fairfront.report.inputs import Request
from fairfront.report.people import Cast, cells
from fairfront.report.policy import policy_page
from fairfront.report.solution import solution_page
from fairfront.report.words import listed
from fairfront.storage.atomic import StrPath, check_outputs, checked_path, replacing


class _Kind(NamedTuple):
    """A kind of page. ``page`` gives the template its values, with ``gaps`` and ``notes``."""

    template: str
    page: Callable[[Any, Request], dict[str, Any]]
    data: str = "X, A, y"


_KINDS: dict[type, _Kind] = {
    Solution: _Kind("solution.html", solution_page),
    Audit: _Kind("audit.html", audit_page),
    Policy: _Kind("policy.html", policy_page),
    Comparison: _Kind("comparison.html", comparison_page, "scores, A, y"),
}


def write_report(
    result: Solution | Audit | Policy | Comparison,
    path: StrPath,
    *,
    data: tuple[Any, Any, Any] | None = None,
    validation: tuple[Any, ...] | None = None,
    source: str | None = None,
    options: Mapping[str, Any] | None = None,
    sample_weight: Any = None,
    pos_label: Any = None,
    threshold: float | None = None,
    approval_rate: float | None = None,
    seed: int = 0,
    notes: Iterable[str] = (),
    progress: bool | None = None,
) -> None:
    """Write one self-contained HTML page about a result, for a review committee.

    Parameters
    ----------
    result : Solution, Audit, Policy or Comparison
    path : str or path
        Replaced completely or not at all.
    data : (X, A, y), optional
        The rows that gave the result, in memory; ``(scores, A, y)`` for a comparison. A solution
        is then solved for other γ and tested on held-out rows. Without them the page shows what
        the result holds, and says what is absent.
    validation : optional
        Other rows to test on, shaped as ``data``; ``(scores, X, A, y)`` for an audit. Any
        weights go last. They affect no model.
    source : str, optional
        What the page calls the data, such as "loans.csv".
    options : dict, optional
        Any of ``hypothesis``, ``loss``, ``notion``, ``gain``, ``scaling``, ``tol`` and ``solver``,
        as they were given to the solver. The result knows them, except for ``coef_bounds`` and
        ``constraints``, a scaling function that was not stored, and the solver.
    sample_weight, pos_label : optional
        As they were given with ``data``. The result knows the positive label.
    threshold, approval_rate : float, optional
        How scores become decisions, as in :func:`evaluate`. By default the share approved is the
        share of positives. An audit or a policy has settled this already.
    seed : int
        Picks the rows that a solution holds out.
    notes : iterable of str
        Your own lines, shown as text after the warnings.
    progress : bool, optional
        By default a bar appears only at a terminal, during long work.

    Raises
    ------
    InputError
        Also if the data or the options are not those of the result.
    """
    if (kind := _KINDS.get(type(result))) is None:
        raise InputError(
            "A report is about a Solution, an Audit, a Policy or a Comparison, and got "
            f"{type(result).__name__}. From a frontier, pass frontier.select(gamma)."
        )
    if not isinstance(source, str | None):
        raise InputError("source is not text. Pass a name for the data, such as 'loans.csv'.")
    check_outputs([checked_path(path)])
    check_seed(seed)
    lines, rule = _read_notes(notes), DecisionRule.read(threshold, approval_rate)
    request = Request(
        data, validation, options, sample_weight, pos_label, rule, int(seed), progress
    ).checked(kind.data)
    page = kind.page(result, request)
    html = _render(kind.template, page | _shared(page, request, lines) | {"source": source})
    with replacing(path) as temporary:
        # The policy's hashes are of exact bytes, so line ends must not be translated.
        temporary.write_bytes(html.encode("utf-8", "backslashreplace"))


def _read_notes(notes: object) -> list[Any]:
    lines = list(notes) if isinstance(notes, Iterable) and not isinstance(notes, str) else [notes]
    if not all(isinstance(line, str) for line in lines):
        raise InputError("notes holds something other than text. Pass a list of strings.")
    return lines


def _shared(page: dict[str, Any], request: Request, lines: list[str]) -> dict[str, Any]:
    gaps: Gaps = page["gaps"]
    counts = gaps.counts
    everyone = page.get("everyone", counts.rows.sum())
    return {
        "cast": Cast(request.titles(counts), counts.labels),
        "everyone": everyone,
        "weightless": round(counts.n_rows - counts.rows.sum())
        if everyone == counts.rows.sum()
        else 0,
        "cells": cells(gaps),
        "notes": listed([*(n for n in lines if isinstance(n, Note)), *page["notes"]]),
        "own_notes": [str(line) for line in lines if not isinstance(line, Note)],
    }


def _asset(name: str) -> dict[str, str]:
    text = (resources.files("fairfront.report") / "templates" / name).read_text("utf-8")
    return {"text": text, "hash": base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}


@cache
def _environment() -> jinja2.Environment:
    """Kept, since compiling the templates takes longer than filling them."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fairfront.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=words.visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(words.FILTERS)
    return environment


def _render(template: str, page: dict[str, Any]) -> str:
    page_template = _environment().get_template(template)
    return page_template.render(
        page,
        style=_asset("style.css"),
        script=_asset("slider.js"),
        version=metadata.version("fairfront"),
        few=FEW,
    )
