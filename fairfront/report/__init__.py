"""The HTML report: have the result reanalysed, render the page, and write the file whole.

All solving, sampling and scoring is in ``evaluation.reanalysis``. Each kind of result has a module
here that turns those results into the values of its template, which words and lays them out.
"""

import base64
import hashlib
from collections.abc import Callable, Iterable, Mapping
from datetime import date
from functools import cache
from importlib import metadata, resources
from typing import Any

import jinja2

from fairfront.data.sampling import check_seed
from fairfront.errors import InputError, Note
from fairfront.evaluation.audit import Audit
from fairfront.evaluation.compare import Comparison
from fairfront.evaluation.evaluate import Evaluation
from fairfront.evaluation.request import Request
from fairfront.frontier.result import Solution
from fairfront.metrics.decisions import DecisionRule
from fairfront.metrics.gaps import FEW
from fairfront.metrics.verdict import Verdict
from fairfront.policy.result import Policy
from fairfront.report import words
from fairfront.report.audit import audit_page
from fairfront.report.comparison import comparison_page
from fairfront.report.evaluation import evaluation_page
from fairfront.report.people import Names, cells
from fairfront.report.policy import policy_page
from fairfront.report.solution import solution_page
from fairfront.storage.atomic import StrPath, check_outputs, checked_path, replacing

# For each kind of result: its template, and what gives the template its values.
_PAGES: dict[type, tuple[str, Callable[[Any, Request], dict[str, Any]]]] = {
    Solution: ("solution.html", solution_page),
    Audit: ("audit.html", audit_page),
    Policy: ("policy.html", policy_page),
    Comparison: ("comparison.html", comparison_page),
    Evaluation: ("evaluation.html", evaluation_page),
}


def write_report(
    result: Solution | Audit | Policy | Comparison | Evaluation,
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
) -> Verdict | None:
    """Write one self-contained HTML page about a result, for a review committee.

    Parameters
    ----------
    result : Solution, Audit, Policy, Comparison or Evaluation
    path : str or path
        Replaced completely or not at all.
    data : (X, A, y), optional
        The rows that gave the result, in memory; ``(scores, A, y)`` for a comparison or an
        evaluation. A solution is then solved for other γ and tested on held-out rows. Without
        them the page shows what the result holds, and has no hash of the data.
    validation : optional
        Other rows to test on, shaped as ``data``; ``(scores, X, A, y)`` for an audit. Any
        weights go last. They affect no model.
    source : str, optional
        What the page calls the data, such as "loans.csv".
    options : dict, optional
        Any of ``hypothesis``, ``loss``, ``outcome``, ``notion``, ``gain``, ``scaling``, ``tol``
        and ``solver``, as they were given to the solver. The result knows them, except for
        ``coef_bounds`` and ``constraints``, a scaling function that was not stored, and the solver.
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

    Returns
    -------
    Verdict or None
        The page's verdict. A solution's also covers the rows that it was tested on. An evaluation
        has none.

    Raises
    ------
    InputError
        Also if the data or the options are not those of the result.
    """
    if type(result) not in _PAGES:
        raise InputError(
            "A report is about a Solution, an Audit, a Policy, a Comparison or an Evaluation, "
            f"and got {type(result).__name__}. From a frontier, pass frontier.select(gamma)."
        )
    if not isinstance(source, str | None):
        raise InputError("source is not text. Pass a name for the data, such as 'loans.csv'.")
    check_outputs([checked_path(path)])
    check_seed(seed)
    lines = list(notes) if isinstance(notes, Iterable) and not isinstance(notes, str) else [notes]
    if not all(isinstance(line, str) for line in lines):
        raise InputError("notes holds something other than text. Pass a list of strings.")
    points = isinstance(result, Evaluation) and not result.labelled
    rule = DecisionRule.read(threshold, approval_rate, points=points)
    request = Request(
        data, validation, options, sample_weight, pos_label, rule, int(seed), progress
    ).checked(of_scores=isinstance(result, Comparison | Evaluation))
    template, page_of = _PAGES[type(result)]
    page = _completed(page_of(result, request), request, lines)
    hashes = request.fingerprints(scored=isinstance(result, Audit))
    page = {"result": result, "source": source, "hashes": hashes} | page
    html = _environment().get_template(template).render(page)
    with replacing(path) as temporary:
        # The security policy's hashes are of exact bytes, so line ends must not be translated.
        temporary.write_bytes(html.encode("utf-8", "backslashreplace"))
    return getattr(page["result"], "verdict", None)


def _completed(page: dict[str, Any], request: Request, lines: list[Any]) -> dict[str, Any]:
    """Add the values that every page has. ``lines`` are the caller's own notes."""
    gaps, counts = page["gaps"], page["gaps"].counts
    n_people = counts.rows.sum()
    page = {"everyone": n_people, "labelled": not counts.continuous} | page
    return page | {
        "names": Names(request.titles(counts), counts.labels),
        "date": date.today().isoformat(),
        "validated": request.validation is not None,
        "continuous": counts.continuous,
        "weightless": round(counts.n_rows - n_people) if page["everyone"] == n_people else 0,
        "cells": cells(gaps),
        "notes": words.listed([*(n for n in lines if isinstance(n, Note)), *page["notes"]]),
        "own_notes": [str(line) for line in lines if not isinstance(line, Note)],
    }


def _asset(name: str) -> dict[str, str]:
    """A style sheet or a script, with the hash by which the page's security policy allows it."""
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
    environment.filters.update({function.__name__: function for function in words.FILTERS})
    environment.globals.update(style=_asset("style.css"), script=_asset("slider.js"))
    environment.globals.update(version=metadata.version("fairfront"), few=FEW)
    return environment
