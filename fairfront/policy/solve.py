"""Find the most valuable group-blind decisions that meet a target on the groups' rates."""

from dataclasses import replace
from typing import Any

from fairfront.data.column_roles import as_columns
from fairfront.data.containers import as_column, as_features, as_numbers, is_dask
from fairfront.data.groups import GroupProbabilities
from fairfront.data.passes import running
from fairfront.data.sample import Sample, read_sample
from fairfront.data.sampling import check_seed
from fairfront.errors import InputError, Note, Option, unusable
from fairfront.evaluation.held_out import on_validation, read_validation
from fairfront.frontier.rule import Rule, read_gamma
from fairfront.frontier.solve import UserFunction
from fairfront.metrics.gaps import Gaps, check_notion
from fairfront.metrics.losses import UserScaling
from fairfront.models.around import Around
from fairfront.models.base import Hypothesis, read_hypothesis
from fairfront.models.boosted import Boosted
from fairfront.policy.figures import Question
from fairfront.policy.fitting import PolicyFit
from fairfront.policy.result import Policy
from fairfront.policy.terms import Terms, is_number

_ESTIMATED = Note(
    "estimated_groups_in_policy",
    "Groups are given as probabilities. The rates, the bound and any confidence are about the "
    "weighted groups, and the true groups may be further apart.",
)


def solve_policy(
    X: Any,
    A: Any,
    y: Any,
    *,
    min_ratio: float | None = None,
    max_gap: float | None = None,
    gamma: float | None = None,
    scaling: UserFunction | None = None,
    hypothesis: str | Hypothesis = "boosted",
    notion: str = "demographic_parity",
    approval_rate: float | None = None,
    payoffs: tuple[float | str, float | str] = (1, -1),
    cost: float | str | None = None,
    budget: float | None = None,
    confidence: float | None = None,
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
        Features, groups and labels, as for :func:`solve_gamma_fair`.
    min_ratio : float, optional
        The least ratio of the lowest group's rate to the highest's, above 0 and at most 1.
    max_gap : float, optional
        Or the largest difference between two groups' rates.
    gamma, scaling : optional
        Or an exchange rate with your own ``f(gamma, cost)``. The cost is the value lost for each
        applicant, and the gain is the fall in the size of the gap.
    hypothesis : "boosted", Boosted, Around, or a class with coefficients
        A class with coefficients gives one of its models, within its limits, and one cut-off.
    notion : str
        Which rates are compared. By default, those of approval among everyone.
    approval_rate : float, optional
        The share to approve. By default, whatever pays.
    payoffs : pair of numbers or names of columns of X
        What approving a positive and a negative are worth. A loss is negative. A column that is a
        payoff or a cost is kept out of the estimate of the group.
    cost, budget : optional
        What each approval uses, as a number or a column's name, and the most that the approvals
        among these rows may use in all.
    confidence : float, optional
        Make the target hold on new people with this probability, by holding out 40% of the rows.
    validation : (X, A, y), optional
        Other rows on which to measure the policy. They never affect it. Weights may come last.
    seed : int
        Picks the rows that are held out.
    sample_weight, pos_label, progress
        As for :func:`solve_gamma_fair`.

    Returns
    -------
    Policy

    Raises
    ------
    InfeasibleError
        With the best reachable value, or about how many rows ``confidence`` needs.
    InputError, SolverError
    """
    chosen, terms = read_hypothesis(hypothesis), Terms.read(payoffs, cost, approval_rate, budget)
    exchange = _read_target(min_ratio, max_gap, gamma, scaling, confidence)
    check_notion(notion)
    check_seed(seed)
    numbers = (None if v is None else float(v) for v in (min_ratio, max_gap, gamma, confidence))
    question = Question(chosen.record(), terms, *numbers)
    if question.hypothesis.use_group:
        raise InputError(
            "A policy never reads the group, and the class {title} does. Use a group-blind one, "
            "such as {option}.",
            title=question.hypothesis.title,
            option=Option("hypothesis", "logistic"),
        )
    amounts = terms.amounts.columns
    with running(progress, unit="rules") as job:
        people = {"sample_weight": sample_weight, "pos_label": pos_label}
        # A payoff or a cost reaches the decision even if the class does not read it.
        unread = [c for c in as_columns(chosen.unread) if c not in amounts]
        sample = read_sample(X, A, y, **people, unread=unread, job=job)
        terms.amounts.check(sample)
        if isinstance(chosen, Boosted | Around):
            # They say what a decision is worth, and were not offered as clues to the group.
            chosen = replace(chosen, exclude=[*as_columns(chosen.exclude), *amounts])
        notes = [_ESTIMATED] if isinstance(A, GroupProbabilities) else []
        new_rows = None
        if validation is not None:
            gaps = Gaps.checked(notion, sample.counts)
            rows = read_validation(validation, (X, y, sample_weight), gaps)
            with on_validation(rows.notes):
                terms.amounts.refuse_unusable(as_features(rows.X))
            new_rows = replace(rows.people, X=rows.encode(sample.encoder).take(rows.people.index))
            notes += rows.notes
        total = _total_weight(sample_weight, sample)
        fit = PolicyFit(chosen, question, sample, notion, total, seed, job)
        policy = fit.policy(exchange, new_rows, notes)
    if validation is not None:
        with on_validation([]):
            policy.search.rule.inputs.features.check(rows.X)
    return policy


def _read_target(
    min_ratio: Any, max_gap: Any, gamma: Any, scaling: Any, confidence: Any
) -> Rule | None:
    """Check that there is one usable target. If it is γ, give the rule of disqualification."""
    if sum(value is not None for value in (min_ratio, max_gap, gamma)) != 1:
        text = "Give one target: {min_ratio}, such as 0.8, or {max_gap}, or {gamma} with {scaling}."
        raise InputError(text, gamma=Option("gamma"))
    if min_ratio is not None and not (is_number(min_ratio) and 0 < min_ratio <= 1):
        raise unusable("min_ratio", min_ratio, "Pass a number above 0 and at most 1, such as 0.8.")
    if max_gap is not None and not (is_number(max_gap) and 0 <= max_gap <= 1):
        raise unusable("max_gap", max_gap, "Pass a number from 0 to 1, such as 0.05.")
    if confidence is not None and not (is_number(confidence) and 0.5 <= confidence < 1):
        raise unusable("confidence", confidence, "Pass a number from 0.5 to below 1, such as 0.95.")
    if (gamma is None) != (scaling is None):
        raise InputError(
            "{gamma} and {scaling} go together, since decisions have no scaling of their own. "
            "Pass f(gamma, cost) with it, or use {min_ratio} or {max_gap} alone.",
            gamma=Option("gamma"),
        )
    if gamma is None:
        return None
    if confidence is not None:
        text = "{confidence} needs {min_ratio} or {max_gap}, not {gamma}."
        raise InputError(text, gamma=Option("gamma"))
    return Rule(read_gamma(gamma), UserScaling.checked(scaling), directed=False)


def _total_weight(sample_weight: Any, sample: Sample) -> float:
    """The sum of the user's own weights, which the budget is a total over."""
    if sample_weight is None:
        return float(sample.counts.n_rows)
    if is_dask(sample_weight):
        return float(sample_weight.sum().compute())
    return float(as_numbers(as_column(sample_weight, "sample_weight"), "sample_weight").sum())
