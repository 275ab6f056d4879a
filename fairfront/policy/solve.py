"""Find the most valuable group-blind decisions that meet a target on the groups' rates."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from fairfront.data.cohorts import is_known
from fairfront.data.column_roles import as_columns, excluded_columns, names_of
from fairfront.data.containers import as_features, check_lengths
from fairfront.data.groups import group_name
from fairfront.data.passes import Job, running
from fairfront.data.sample import Sample, copied_columns, read_sample, refuse_label_copies
from fairfront.data.sampling import check_seed, sample_rows
from fairfront.errors import InfeasibleError, InputError, Note, Option, unusable
from fairfront.evaluation.grouping import read_group_size
from fairfront.evaluation.held_out import HeldOut, on_validation, read_validation
from fairfront.frontier.rule import Rule, read_gamma
from fairfront.frontier.solve import UserFunction
from fairfront.metrics.gaps import MIN_GROUP_SIZE, Gaps, check_notion, small_cell_notes
from fairfront.metrics.losses import UserScaling
from fairfront.models.around import Around
from fairfront.models.base import Hypothesis, Problem, read_hypothesis
from fairfront.models.learners.crossfit import refuse_counts
from fairfront.models.learners.estimates import FOLDS
from fairfront.policy.applicants import Facts, PolicyRows, read_incumbent, with_stand_ins
from fairfront.policy.directions import Directions, directions_of
from fairfront.policy.fitting import PolicyFit
from fairfront.policy.index import index_of
from fairfront.policy.result import Policy
from fairfront.policy.terms import Question, Target, Terms, is_number, target_of
from fairfront.solvers.backend import Solvers

_CONFIDENCE = 0.95
_DRAWN = (
    "The scores and the rules were found on {drawn:,} rows drawn at random. The cut-off, the "
    "figures and the bound use all the rows."
)
_TOL = 1e-4  # the accuracy asked of a class's most accurate model


def solve_policy(
    X: Any,
    A: Any,
    y: Any = None,
    *,
    min_ratio: float | Mapping[str, float] | None = None,
    max_gap: float | Mapping[str, float] | None = None,
    gamma: float | None = None,
    scaling: UserFunction | None = None,
    hypothesis: str | Hypothesis = "boosted",
    notion: str = "demographic_parity",
    approval_rate: float | None = None,
    payoffs: tuple[Any, Any] = (1, -1),
    cost: Any = None,
    budget: float | None = None,
    limits: Mapping[str, tuple[Any, float]] | None = None,
    confidence: float | None = _CONFIDENCE,
    reversible: Any = (),
    incumbent: Any = None,
    missing_labels: str = "error",
    min_group_size: float = MIN_GROUP_SIZE,
    validation: tuple[Any, ...] | None = None,
    seed: int = 0,
    sample_weight: Any = None,
    pos_label: Any = None,
    progress: bool | None = None,
) -> Policy:
    """Find the most valuable rule for approving people that meets a target on the groups' rates.

    With ``s = P(y = 1 | x)`` and payoffs ``(a, b)``, an approval is worth ``u = a·s + b·(1 − s)``.
    The rule maximises ``E[approved·u]``. It is deterministic, and never reads the group.

    Parameters
    ----------
    X, A, y
        Features, groups and labels, as for :func:`solve_gamma_fair`. ``Around`` needs no ``y``.
    min_ratio : float or dict, optional
        The least ratio of a group's rate to the reference's, or else to the highest. Under
        ``Attributes``, a dict gives one for each attribute that is to be limited.
    max_gap : float or dict, optional
        Or the largest difference between two groups' rates.
    gamma, scaling : optional
        Or an exchange rate with your own ``f(gamma, cost)``. The cost is the value lost for each
        applicant, and the gain is the fall in the size of the gap.
    hypothesis : "boosted", Boosted, Around, or a class with coefficients
        A class with coefficients gives one of its models, within its limits, and one cut-off.
    notion : str
        Which rates are compared. By default, those of approval among everyone.
    approval_rate : float, optional
        The share to approve. By default the incumbent's, or else whatever pays.
    payoffs : pair
        What approving a positive and a negative are worth. A loss is negative. Each, like a cost or
        a use, is a number, the name of a column of ``X``, or an array with a number for each row.
        Such a column never carries the correction.
    cost, budget : optional
        What each approval uses, and the most that the approvals among these rows may use in all.
    limits : dict, optional
        Any number of such resources, as ``{name: (use, most)}``.
    confidence : float or None
        The probability that the target holds on new people. None meets it on these rows only.
    reversible : list of columns, or True
        A number whose effect on the outcome is clear never counts the other way, unless named here.
    incumbent : array of bool, or a column's name, optional
        Today's decisions, which are then the baseline of every table and cost.
    missing_labels : "error" or "keep"
        With "keep", rates count everyone, and the learners use the rows that have a label.
    min_group_size : float
        Groups with fewer rows are shown, but set no limit.
    validation : (X, A, y), optional
        Other rows on which to measure the policy. They never affect it. Weights may come last.
    seed : int
        Draws the rows that are searched, if there are very many.
    sample_weight, pos_label, progress
        As for :func:`solve_gamma_fair`.

    Returns
    -------
    Policy

    Raises
    ------
    InfeasibleError
        With the best value found, or roughly how many rows ``confidence`` needs.
    InputError, SolverError
    """
    chosen, targets = read_hypothesis(hypothesis), _read_targets(min_ratio, max_gap, gamma)
    exchange, confidence = _read_exchange(gamma, scaling, confidence)
    least = read_group_size(min_group_size)
    check_notion(notion)
    check_seed(seed)
    if missing_labels not in ("error", "keep"):
        raise unusable("missing_labels", missing_labels, "Use 'error' or 'keep'.")
    X, today = read_incumbent(incumbent, X)
    terms = Terms.read(X, payoffs, cost, budget, limits, approval_rate)
    keeps = missing_labels == "keep" or y is None
    labels, labelled = with_stand_ins(y, X) if keeps else (y, None)
    facts = Facts(terms.amounts, None if np.all(labelled) else labelled, today)
    with running(progress, unit="rules") as job:
        data = X, A, labels, sample_weight, pos_label
        rows = _read_rows(chosen, notion, facts, data, seed, job)
        amounts, notes = rows.readable_amounts()
        terms = replace(terms, amounts=amounts)
        if today is not None and approval_rate is None:
            terms = replace(terms, approval_rate=_rate_today(rows.sample, today))
        question = Question(chosen.record(), terms, *targets, confidence, least)
        gaps, of_groups = _limited_gaps(question, notion, rows.sample)
        held = None
        if validation is not None:
            training = (X, y, sample_weight) if facts.labelled is None else None
            held = _validation_rows(validation, training, gaps, terms, keeps, incumbent)
        loss = chosen.read_loss(None)
        problem = Problem(rows.learnt, _learnt_gaps(gaps, rows), loss, Solvers(None), _TOL, job)
        notes += [*of_groups, *rows.sample.notes]
        if rows.n_drawn:
            notes.append(Note("policy_subsample", _DRAWN, drawn=rows.n_drawn))

        def fit(directions: Directions) -> PolicyFit:
            index = index_of(chosen, problem, terms, directions)
            return PolicyFit(question, rows, gaps, directions, index)

        directions = directions_of(chosen, problem, amounts, rows.has_labels, reversible)
        try:
            return fit(directions).policy(exchange, held, notes)
        except InfeasibleError as error:
            raise _naming_reversals(error, directions, fit) from None


def _naming_reversals(
    error: InfeasibleError, directions: Directions, fit: Callable[[Directions], PolicyFit]
) -> InfeasibleError:
    """The refusal. If a rule that turns some directions would do, it also says which."""
    freed = replace(directions, reversible=np.ones_like(directions.reversible))
    binding = (directions.kept != freed.kept) | directions.barred
    if not binding.any() or error.message.fields.get("rows_needed"):
        return error
    try:
        free = fit(freed)
        shares = free.approvals(free.choose()[1]).lost(directions.merit * binding)
    except InfeasibleError:
        return error
    columns = [name for name, share in shares.items() if share >= max(shares.values()) / 5]
    return InfeasibleError(
        "{why} It can be met by letting {columns} count against people, so that a better value "
        "may lose an approval. To allow that, give {option}.",
        **error.message.fields | {"why": error.message, "columns": columns or "some numbers"},
        option=Option("reversible", columns or True),
    )


def _read_targets(min_ratio: Any, max_gap: Any, gamma: Any) -> tuple[Target, Target, float | None]:
    """Check that there is one usable target."""
    if sum(value is not None for value in (min_ratio, max_gap, gamma)) != 1:
        text = "Give one target: {min_ratio}, such as 0.8, or {max_gap}, or {gamma} with {scaling}."
        raise InputError(text, gamma=Option("gamma"))

    def read(name: str, target: Any, least: float, remedy: str) -> Target:
        if target is None:
            return None
        values = list(target.values()) if isinstance(target, Mapping) else [target]
        if not (values and all(is_number(value) and least <= value <= 1 for value in values)):
            raise unusable(name, target, remedy)
        if isinstance(target, Mapping):
            return {str(attribute): float(value) for attribute, value in target.items()}
        return float(target)

    return (
        read("min_ratio", min_ratio, 1e-300, "Pass a number above 0 and at most 1, such as 0.8."),
        read("max_gap", max_gap, 0, "Pass a number from 0 to 1, such as 0.05."),
        None if gamma is None else read_gamma(gamma),
    )


def _read_exchange(gamma: Any, scaling: Any, confidence: Any) -> tuple[Rule | None, float | None]:
    """The rule of disqualification if the target is γ, and otherwise the confidence."""
    if confidence is not None and not (is_number(confidence) and 0.5 <= confidence < 1):
        raise unusable("confidence", confidence, "Pass a number from 0.5 to below 1, such as 0.95.")
    if (gamma is None) != (scaling is None):
        raise InputError(
            "{gamma} and {scaling} go together, since decisions have no scaling of their own. "
            "Pass f(gamma, cost) with it, or use {min_ratio} or {max_gap} alone.",
            gamma=Option("gamma"),
        )
    if gamma is None:
        return None, confidence and float(confidence)
    if confidence not in (None, _CONFIDENCE):
        text = "{confidence} needs {min_ratio} or {max_gap}, not {gamma}."
        raise InputError(text, gamma=Option("gamma"))
    return Rule(read_gamma(gamma), UserScaling.checked(scaling), directed=False), None


def _read_rows(
    hypothesis: Hypothesis, notion: str, facts: Facts, data: tuple[Any, ...], seed: int, job: Job
) -> PolicyRows:
    """Read ``X``, ``A``, ``y``, the weights and the good label, and refuse what cannot be used."""
    X, A, y, weight, pos_label = data
    if (record := hypothesis.record()).use_group:
        raise InputError(
            "A policy never reads the group, and the class {title} does. Use a group-blind one, "
            "such as {option}.",
            title=record.title,
            option=Option("hypothesis", "logistic"),
        )
    if facts.labelled is not None and not facts.labelled.any():
        given = isinstance(hypothesis, Around) and not hypothesis.calibrate
        if not given or record.params["max_norm"] == "cv" or notion != "demographic_parity":
            raise InputError(
                "There are no labels in {y}. Without them a policy needs your own probabilities, "
                "as {option}, and can compare only approval rates.",
                option=Option("Around"),
            )
        pos_label = None
    # A payoff or a cost reaches the decision even if the class does not read it.
    unread = [name for name in as_columns(hypothesis.unread) if name not in facts.amounts.names]
    people = {"sample_weight": weight, "pos_label": pos_label}
    try:
        sample = read_sample(X, A, y, **people, unread=unread, job=job)
    except InputError as error:
        if error.message.fields.get("what") != "y is missing":
            raise
        # To drop those rows, as other jobs advise, would change the groups' rates.
        text = "{what} at {at}. If outcomes are known only for some people, give {keep}."
        keep = Option("missing_labels", "keep")
        raise InputError(text, keep=keep, **error.message.fields) from None
    facts.amounts.check(sample.encoder)
    for values in (*facts.amounts.listed, facts.incumbent):
        if isinstance(values, np.ndarray):
            name = "incumbent" if values is facts.incumbent else "an array of amounts"
            check_lengths({"X": sample.counts.n_rows, name: len(values)})
    rows = PolicyRows.of(sample, facts, seed, weight)
    if rows.has_labels:
        refuse_counts(sample_rows(rows.learnt, seed), "A policy")
    if facts.labelled is not None and rows.has_labels:
        # The stand-ins for missing labels hid any copy of the real ones.
        ignored, copies = excluded_columns(sample.encoder, unread), copied_columns(rows.learnt)
        refuse_label_copies([sample.encoder.names[k] for k in copies.of_label if k not in ignored])
    return rows


def _rate_today(sample: Sample, today: Any) -> float:
    rate = float(sum(sample.rows.map(lambda block: block.weight @ today[block.index])))
    if not 1e-12 < rate < 1 - 1e-12:
        text = "{incumbent} approves {rate:.0%} of these rows. Check it, or give {approval_rate}."
        raise InputError(text, rate=rate)
    return rate


def _limited_gaps(question: Question, notion: str, sample: Sample) -> tuple[Gaps, list[Note]]:
    """The gaps that the target limits, with a warning of any groups too small for that."""
    counts, target, least = sample.counts, question.target, question.min_group_size
    names = [attribute.name for attribute in counts.attributes if attribute.name]
    if isinstance(target, dict) and (unknown := [name for name in target if name not in names]):
        text = "{option} names {unknown}, but the attributes of {A} are {names}."
        raise InputError(
            text, option=Option(question.option.name), unknown=unknown, names=names or "unnamed"
        )
    limited = [
        a for a in counts.attributes if target is None or target_of(target, a.name) is not None
    ]
    groups = [g for g in counts.groups if is_known(g) and any(a.holds(g) for a in limited)]
    gaps = Gaps.checked(notion, counts, least).only(groups)
    every = Gaps.of(notion, counts)
    sizes = every.effective_rows.reshape(-1, every.n_groups).min(axis=0).round(6)
    few = {
        group: size
        for group, size in zip(every.groups, sizes, strict=True)
        if group in groups and (size < least or group in every.inestimable)
    }
    references = [(attribute.name, attribute.reference) for attribute in limited]
    listed = ", ".join(f"{group_name(g, counts.titles)} ({n:.0f})" for g, n in few.items())
    if not gaps.groups or any(group in references for group in few):
        text = "Too few rows are left to compare: {listed}. Add rows, or lower {min_group_size}."
        raise InputError(text, listed=listed)
    notes = [] if question.confidence else small_cell_notes(gaps)
    if few:
        why = "are estimated too roughly or " if counts.estimated else ""
        text = (
            "These groups " + why + "have under {least:g} rows, so no limit covers them: {listed}."
        )
        names = list(map(group_name, few))
        notes.append(Note.warning("small_groups", text, least=least, listed=listed, groups=names))
    return gaps, notes


def _learnt_gaps(gaps: Gaps, rows: PolicyRows) -> Gaps:
    """The groups that a proxy is learnt for: those with enough labelled rows for the folds."""
    if rows.facts.labelled is None:
        return gaps.on(rows.learnt.counts)
    everyone = replace(gaps, counts=rows.learnt.counts)
    sizes = everyone.rows.reshape(-1, gaps.n_groups).min(axis=0).round(6)
    if not (learnt := everyone.only(set(compress(gaps.groups, sizes >= FOLDS)))).groups:
        raise InputError(
            "Under {folds} rows of {group} have a label, so nothing can be learnt of them. With "
            "your own score, as {option}, leave out {y}.",
            folds=FOLDS,
            group=group_name(gaps.groups[sizes.argmin()], gaps.counts.titles),
            option=Option("Around"),
        )
    return learnt


def _validation_rows(
    given: Any, training: Any, gaps: Gaps, terms: Terms, keeps: bool, incumbent: Any
) -> tuple[HeldOut, Facts]:
    """Read the validation rows. They may lack labels, and hold today's decisions, as ``X`` does."""
    labelled = today = None
    if isinstance(given, tuple | list) and len(given) in (3, 4):
        X, A, y, *weight = given
        with on_validation([]):
            if isinstance(incumbent, str) and incumbent in names_of(as_features(X)):
                X, today = read_incumbent(incumbent, X)
            terms.amounts.refuse_unusable(as_features(X))
            if keeps or y is None:
                y, labelled = with_stand_ins(y, X)
                y = y if labelled.any() else np.array(gaps.counts.labels)[y]
        given = X, A, y, *weight
    return read_validation(given, training, gaps), Facts(terms.amounts, labelled, today)
