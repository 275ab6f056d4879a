"""Check the request, render the page, and write it whole."""

import base64
import hashlib
import os
from collections.abc import Iterable, Mapping
from importlib import metadata, resources
from typing import Any

import jinja2

from fairfront.data.atomic import StrPath, check_outputs, replacing
from fairfront.data.folds import check_folding
from fairfront.errors import InputError
from fairfront.measures.decisions import DecisionRule
from fairfront.report import _words
from fairfront.report._audit import audit_page
from fairfront.report._inputs import Request
from fairfront.report._reanalysis import N_FOLDS
from fairfront.report._solution import solution_page
from fairfront.results.audit import Audit
from fairfront.results.frontier import Solution
from fairfront.results.summaries import FEW


def write_report(
    result: Solution | Audit,
    path: StrPath,
    *,
    data: tuple[Any, Any, Any] | None = None,
    options: Mapping[str, Any] | None = None,
    sample_weight: Any = None,
    pos_label: Any = None,
    threshold: float | None = None,
    approval_rate: float | None = None,
    seed: int = 0,
    notes: Iterable[str] = (),
    progress: bool | None = None,
) -> None:
    """Write one self-contained HTML page about a solution or an audit, for a review committee.

    Parameters
    ----------
    result : Solution or Audit
    path : str or path
        Replaced completely or not at all.
    data : (X, A, y), optional
        The rows that gave the result, in memory. For a solution, the whole frontier is then traced
        and cross-validated; for an audit they give the hash only. Without them the page shows what
        the result holds, and says what is absent.
    options : dict, optional
        Any of ``hypothesis``, ``loss``, ``notion``, ``gain``, ``scaling``, ``tol`` and ``solver``,
        as they were given to the solver. The result knows them, except for ``coef_bounds`` and
        ``constraints``, a scaling function that was not stored, and the solver.
    sample_weight, pos_label : optional
        As they were given to the solver or the audit. The result knows the positive label.
    threshold, approval_rate : float, optional
        How scores become decisions, as in :func:`evaluate`. By default the share approved is the
        share of positives. An audit has settled this already.
    seed : int
        Deals a solution's rows into folds. An audit has its own.
    notes : iterable of str
        Your own lines, shown as text among the warnings.
    progress : bool, optional
        By default a bar appears only at a terminal, during long work.

    Raises
    ------
    InputError
        Also if the data or the options are not those of the result.
    """
    if not isinstance(result, Solution | Audit):
        raise InputError(
            f"A report is about a Solution or an Audit, and got {type(result).__name__}. "
            "From a frontier, pass frontier.select(gamma)."
        )
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path={path!r} is not usable. Pass a file name, such as 'report.html'.")
    check_outputs([path])
    check_folding(N_FOLDS, seed)
    lines, rule = _read_notes(notes), DecisionRule.read(threshold, approval_rate)
    request = Request(data, options, sample_weight, pos_label, rule, int(seed), progress).checked()
    if isinstance(result, Audit):
        html = _render("audit.html", audit_page(result, request), lines)
    else:
        html = _render("solution.html", solution_page(result, request), lines)
    with replacing(path) as temporary:
        # The policy's hashes are of exact bytes, so line ends must not be translated.
        temporary.write_bytes(html.encode("utf-8", "backslashreplace"))


def _read_notes(notes: object) -> list[str]:
    lines = list(notes) if isinstance(notes, Iterable) and not isinstance(notes, str) else [notes]
    if not all(isinstance(line, str) for line in lines):
        raise InputError("notes holds something other than text. Pass a list of strings.")
    return [str(line) for line in lines]


def _asset(name: str) -> dict[str, str]:
    text = (resources.files("fairfront.report") / "templates" / name).read_text("utf-8")
    return {"text": text, "hash": base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}


def _render(template: str, page: dict[str, Any], own_notes: list[str]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fairfront.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_words.visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(
        page,
        own_notes=own_notes,
        style=_asset("style.css"),
        script=_asset("slider.js"),
        version=metadata.version("fairfront"),
        few=FEW,
    )
