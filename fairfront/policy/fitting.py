"""The stages of finding a policy: fit, trace, set the cut-offs, measure, choose and bound."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from scipy import sparse as sp

from fairfront.data.column_roles import group_notes
from fairfront.data.passes import Job, LocalRows, Rows, summed
from fairfront.data.sample import Block, Sample
from fairfront.errors import InfeasibleError, Note, Option
from fairfront.evaluation import cautions
from fairfront.evaluation.held_out import on_validation
from fairfront.frontier.rule import Rule
from fairfront.linalg.matrix import Floats, Matrix, scale_rows
from fairfront.metrics.calibration import CALIBRATE, calibration_error, residual_sums
from fairfront.metrics.decisions import ScoreDistribution
from fairfront.metrics.gaps import Gaps, small_cell_notes
from fairfront.models.base import Hypothesis, Problem
from fairfront.models.fitted import LinearModel
from fairfront.policy import choice, summary
from fairfront.policy.applicants import (
    FOLDS,
    HELD_OUT,
    Applicants,
    Outcomes,
    PolicyRows,
    outcomes_on,
)
from fairfront.policy.cutoffs import Cutoff, cutoff_on, held_on_all, within
from fairfront.policy.families import ONE_CUTOFF, family_of
from fairfront.policy.figures import PathFigures, PolicySearch, Question, Source
from fairfront.policy.path import Step, Tracer
from fairfront.policy.program import Selection, solve_selection
from fairfront.policy.result import Policy, make_policy
from fairfront.policy.rule import DecisionModel
from fairfront.policy.terms import Amounts, Parity, Prices, Quota
from fairfront.solvers.backend import Solvers

# Enough rows to see any fault in a score that matters.
_ROWS = 50_000
_TIED = (
    "The next rows tie, and tied rows that do not all fit are all declined. Finer features break "
    "ties."
)

_STEPS = 25
# The walk keeps the last rule that passes, so coarse steps would give away value.
_STEPS_TO_WALK = 80
_RETRACES = 2
_TOL = 1e-4


def of_score(rows: Applicants, name: str | None, gaps: Gaps) -> list[Note]:
    """Nothing else compares a given score with the labels, so a risk score would pass unseen."""
    if name is None:
        return []
    n = len(rows.weight)
    some = np.sort(np.random.default_rng(0).choice(n, min(n, _ROWS), replace=False))
    people = Block(rows.X, rows.cells, rows.weight, rows.positive, np.arange(n)).take(some)
    scores, total = rows.chance[some], people.weight.sum()
    auc = ScoreDistribution.of(people, scores).auc()
    if backwards := cautions.under_chance(auc, gaps, f"The scores in {name!r}"):
        return backwards
    error = calibration_error(residual_sums(scores, people.weight / total, people.positive / total))
    if not cautions.uncalibrated(error, gaps):
        return []
    text = (
        "The scores in {name!r} miss the real rate of the good outcome by about {error:.2f}, so "
        "the expected payoffs, and which approvals pay, are off too. {calibrate} corrects that."
    )
    fields = {"name": name, "error": error, "calibrate": CALIBRATE}
    return [Note.warning("uncalibrated", text, **fields)]


def of_payoffs(rows: Applicants) -> list[Note]:
    backwards = np.broadcast_to(rows.stakes.negative > rows.stakes.positive, rows.weight.shape)
    if (share := float(rows.weight @ backwards)) <= 0.5:
        return []
    text = (
        "For {share:.0%} of people, approving a bad outcome is worth more than approving a good "
        "one, so the rule favours the riskiest. Check {payoffs}, where a loss is a negative number."
    )
    return [Note.warning("payoffs_backwards", text, share=share, payoffs=Option("payoffs"))]


def of_ties(rows: Applicants, quota: Quota, cutoff: Cutoff) -> list[Note]:
    prices, rate, spending = cutoff
    if quota.is_short(rate, rows.weight):
        text = "Only {rate:.1%} of these rows are approved, though {option}. " + _TIED
        option = Option("approval_rate", quota.approval_rate)
        return [Note.warning("ties_at_cut", text, rate=rate, option=option)]
    if quota.budget and quota.is_unspent(prices, spending, rows.ledger[2]):
        text = "Only {spent:.1%} of the budget is spent, though more approvals would pay. " + _TIED
        return [Note.warning("ties_at_cut", text, spent=spending / quota.budget)]
    return []


class PolicyFit:
    """A class's path of rules on a sample.

    Figures are of all the rows or, with ``confidence``, of those held out. No row is judged by a
    learner that was fitted on it.
    """

    def __init__(
        self,
        hypothesis: Hypothesis,
        question: Question,
        sample: Sample,
        notion: str,
        total_weight: float,
        seed: int,
        job: Job,
    ) -> None:
        self._question, self._sample, self._total_weight = question, sample, total_weight
        terms, self._gaps = question.terms, Gaps.checked(notion, sample.counts)
        self._amounts = terms.amounts
        self._quota = Quota(terms.approval_rate, terms.budget and terms.budget / total_weight)
        self._rows = PolicyRows.of(sample, self._amounts, seed)
        if question.confidence is not None:
            self._check_splittable()
            self._rows = self._rows.holding_out(sample, self._gaps.strata, seed)
        fitting = self._rows.fitting
        gaps, loss = Gaps.checked(notion, fitting.counts), hypothesis.read_loss(None)
        problem = Problem(fitting, gaps, loss, Solvers(None), _TOL, job)
        self._family = family = family_of(hypothesis, problem, self._amounts, self._quota)
        self._traced = Applicants.of(
            fitting.blocks(), family.chance, self._amounts, family.out_of_fold
        )
        tracer = partial(Tracer, family, self._traced, gaps, self._quota, question.parity, job.tick)
        self._follow(tracer())
        if self._rows.n_drawn and question.confidence is None and question.gamma is None:
            self._retrace(tracer)

    def _follow(self, tracer: Tracer) -> None:
        """Trace the path, set its cut-offs, and measure its rules."""
        self._steps = tracer.trace(_STEPS if self._rows.unseen is None else _STEPS_TO_WALK)
        self._cuts: dict[Step, Cutoff] = {}
        if self._rows.n_drawn and self._quota != Quota():
            cutoffs = list(map(self._cut, self._steps))
            held = held_on_all(self._family, self._deployed, self._everyone, cutoffs, self._quota)
            self._cuts = dict(zip(self._steps, held, strict=True))
        if self._quota.approval_rate and self._quota.budget:
            self._keep_affordable()
        if self._rows.unseen is None:
            # The figures are those of the very rows and scores that were traced.
            decisions = map(tracer.approved, self._steps)
            self._outcomes = Outcomes.of(decisions, self._traced, variances=False)
        else:
            self._outcomes = outcomes_on(self._judged, self._rules())

    def _retrace(self, tracer: Callable[[Floats], Tracer]) -> None:
        """A target can be tighter than a draw's sampling error. Aim off by that error."""
        parity, errors = self._question.parity, np.zeros_like(self._steps[0].rates)
        for _ in range(_RETRACES):
            rates = self._figures(self._outcomes).rates
            if any(map(parity.holds, rates)):
                return
            k = int(np.argmin(list(map(parity.unfairness, rates))))
            errors = errors + rates[k] - self._steps[k].rates
            self._follow(tracer(errors))

    def _keep_affordable(self) -> None:
        """A cut can always meet the approval rate or the budget, but not always both."""
        terms, budget, steps = self._question.terms, self._quota.budget, self._steps
        if not within(least := min(self._cut(step).spending for step in steps), budget):
            raise InfeasibleError(
                "No rule was found that meets both {rate} and {budget}: the least spending found "
                "is {best:,.9g}. Raise the budget, or approve fewer. {class_}",
                class_="" if self._family.prices_cost else ONE_CUTOFF,
                rate=Option("approval_rate", terms.approval_rate),
                budget=Option("budget", terms.budget),
                best=least * self._total_weight,
            )
        self._steps = [step for step in steps if within(self._cut(step).spending, budget)]

    def _check_splittable(self) -> None:
        counts = self._gaps.members @ self._rows.local.counts.rows
        if round(counts.min(), 6) < FOLDS:
            # Too few to split, so the rows needed are reckoned for a rule at parity.
            even = np.full((len(self._gaps.strata), self._gaps.n_groups), 0.5)
            raise self._too_few(even, np.maximum(counts, 1) * HELD_OUT)

    @cached_property
    def _deployed(self) -> Applicants:
        """The local rows, with the scores that new rows would get."""
        if self._rows.unseen is None and not self._family.out_of_fold:
            return self._traced
        return Applicants.of(self._rows.local.blocks(), self._family.chance, self._amounts)

    def _cut(self, step: Step) -> Cutoff:
        """Cut-offs would drift, so are set on deployed scores."""
        if self._quota == Quota() or self._deployed is self._traced:
            return Cutoff(step.prices, step.approval_rate, step.spending)
        if step not in self._cuts:
            multipliers = step.prices.multipliers
            self._cuts[step] = cutoff_on(self._family, self._deployed, multipliers, self._quota)
        return self._cuts[step]

    def _applicants(self, rows: Rows[Block] | None, out_of_fold: bool = False) -> Rows[Applicants]:
        """Stored if learners score them, which is slow."""
        assert rows is not None
        family = self._family
        mapped = family.out_of_fold if out_of_fold else None
        scored = rows.derive(partial(_as_applicants, family.chance, self._amounts, mapped))
        return scored.stored() if family.out_of_fold else scored

    @cached_property
    def _judged(self) -> list[Rows[Applicants]]:
        unseen = self._applicants(self._rows.unseen)
        if self._question.confidence is not None:
            return [unseen]
        return [unseen, self._applicants(self._rows.others, out_of_fold=True)]

    @cached_property
    def _everyone(self) -> list[Rows[Applicants]]:
        """With the scores that are deployed."""
        return [self._judged[0], self._applicants(self._rows.others)]

    def _rules(self) -> list[DecisionModel]:
        return [self._family.rule(self._cut(step).prices) for step in self._steps]

    def policy(
        self, exchange: Rule | None, validation: Block | None, notes: Sequence[Note]
    ) -> Policy:
        path = self._figures(self._outcomes)
        k = self._choose(exchange, path)
        checked, assured = self._validate(validation, k)
        multipliers = np.array([_price_of_parity(s.prices, self._gaps).sum() for s in self._steps])
        question, n_rows = self._question, self._sample.counts.n_rows
        prices = (cutoff := self._cut(self._steps[k])).prices
        rule = self._family.rule(prices)
        search = PolicySearch(
            rule,
            question,
            n_rows,
            self._total_weight,
            self._source,
            path,
            multipliers,
            k,
            checked,
            assured,
        )
        margins = rule.margin_mapped(self._deployed.X, self._deployed.stakes)
        every = (*notes, *summary.cautions(search), *self._notes(cutoff))
        if not k:  # the target does not bind, even if it took a correction to meet the terms
            prices = replace(prices, multipliers=np.zeros_like(prices.multipliers))
        return make_policy(
            search,
            self._upper_bound(path, k),
            self._shadow_prices(prices, path.rates[k], margins),
            every,
        )

    @property
    def _source(self) -> Source:
        if self._question.confidence is not None:
            return "held_out"
        return "out_of_fold" if self._family.out_of_fold else "training"

    def _figures(self, outcomes: Outcomes) -> PathFigures:
        sums = (
            own / outcomes.weight.sum()
            for own in (outcomes.approved, outcomes.gained, outcomes.ledger)
        )
        return PathFigures(outcomes.gaps(self._gaps), *sums)

    def _choose(self, exchange: Rule | None, path: PathFigures) -> int:
        parity, confidence = self._question.parity, self._question.confidence
        if exchange is not None:
            return choice.best_fair(exchange, path.rates, path.ledger[:, 0])
        if confidence is None:
            merits = [step.merit for step in self._steps]
            return choice.best_within(parity, path.rates, merits, path.gaps)
        traced, means = (
            np.array([step.rates for step in self._steps]),
            partial(self._outcomes.means, gaps=path.gaps),
        )
        if (k := choice.last_shown(parity, confidence, traced, path.gaps, means)) is not None:
            return k
        rows = means(0).effective_rows
        if not parity.holds(fairest := choice.with_finer_steps(traced[-1], rows)):
            raise choice.unreachable(parity, traced, path.gaps)
        raise self._too_few(fairest, rows)

    def _too_few(self, rates: Floats, rows: Floats) -> InfeasibleError:
        question, n_rows = self._question, self._sample.counts.n_rows
        assert question.confidence is not None
        return choice.too_few_rows(question.parity, question.confidence, rates, rows, n_rows)

    def _validate(
        self, rows: Block | None, k: int
    ) -> tuple[PathFigures | None, tuple[float, float] | None]:
        if rows is None:
            return None, None
        with on_validation([]):
            outcomes = outcomes_on([self._applicants(LocalRows([rows]))], self._rules())
            path = self._figures(outcomes)
        return path, choice.assured(outcomes.means(k, path.gaps), path.gaps.n_groups)

    def _upper_bound(self, path: PathFigures, k: int) -> float:
        """The program with the true groups.

        Ties or held-out rows can move the policy off its terms, so both its own figures and the
        terms are covered.
        """
        figures, quota, question = path.figures(k), self._quota, self._question
        parity = question.parity if question.gamma is None else Parity(gap=figures.gap)
        budget, rates = quota.budget and max(quota.budget, figures.spending), [quota.approval_rate]
        if quota.approval_rate and abs(quota.approval_rate - figures.approval_rate) > 1e-12:
            rates.append(figures.approval_rate)
        if self._rows.unseen is None:
            rows = self._traced
        elif self._rows.n_drawn:
            rows = self._deployed
        else:
            held_out = self._rows.unseen.map(lambda block: block)
            rows = Applicants.of(held_out, self._family.chance, self._amounts)
        programs = (partial(_selection, path.gaps, parity, Quota(rate, budget)) for rate in rates)
        return max(self._bound(program, rows, self._steps[k]) for program in programs)

    def _bound(
        self, program: Callable[[Applicants], Selection], rows: Applicants, step: Step
    ) -> float:
        local = program(rows)
        local = replace(local, weight=local.weight / local.weight.sum())
        prices = solve_selection(local, step.prices)
        if self._rows.n_drawn:
            # Terms that all the rows just allow can be out of the draw's reach, and its duals wild.
            tried = prices, self._cut(step).prices
            *totals, weight = summed(self._judged, partial(_surplus, program, tried))
            bound = float(min(np.divide(totals, weight) + list(map(local.allowance, tried))))
        else:
            bound = local.bound(prices)
        return bound + 1e-12 * abs(bound)  # so that rounding cannot put it below the value

    def _shadow_prices(self, prices: Prices, rates: Floats, margins: Floats) -> dict[str, float]:
        by_stratum, quota = _price_of_parity(prices, self._gaps), self._quota
        found = {"max_gap": float(by_stratum.sum())}
        if self._question.min_ratio is not None:
            found = {"min_ratio": float(by_stratum @ rates.max(axis=1))}
        if quota.approval_rate is not None:
            found["approval_rate"] = prices.approval
        if quota.budget is not None:
            found["budget"] = prices.spending
            if not self._family.prices_cost and quota.approval_rate is None:
                # More budget goes to the rows nearest the cut-off.
                near = np.argsort(np.abs(margins))[: round(len(margins) ** 0.5)]
                found["budget"] = prices.approval / (float(self._deployed.cost[near].mean()) or 1)
        return found

    def _notes(self, cutoff: Cutoff) -> list[Note]:
        sample, rows = self._sample, self._deployed
        notes = [
            *of_score(rows, self._family.given_score, self._gaps),
            *of_payoffs(rows),
            *of_ties(rows, self._quota, cutoff),
            *small_cell_notes(self._gaps),
            *sample.notes,
            *group_notes(sample),
        ]
        if drawn := self._rows.n_drawn:
            text = (
                "The scores and the path of rules were found on {drawn:,} rows drawn at random. "
                "The cut-offs, the choice, the figures and the bound also use the rows not drawn."
            )
            notes.append(Note("policy_subsample", text, drawn=drawn))
        return [*notes, *self._family.notes]


def _price_of_parity(prices: Prices, gaps: Gaps) -> Floats:
    """The dual of each stratum's limit: all that is paid for raising its lowest rates."""
    return np.asarray(np.maximum(-prices.multipliers, 0).reshape(-1, gaps.n_groups).sum(axis=1))


def _selection(gaps: Gaps, parity: Parity, quota: Quota, rows: Applicants) -> Selection:
    contrasts = scale_rows(rows.cells, 1 / rows.weight) @ sp.csr_array(gaps.averaging.T)
    limits = quota.approval_rate, rows.cost, quota.budget
    return Selection(rows.weight, rows.worth, contrasts, gaps.n_groups, parity, *limits)


def _as_applicants(
    chance: LinearModel, amounts: Amounts, mapped: Callable[[Block], Matrix] | None, block: Block
) -> Applicants:
    return Applicants.of([block], chance, amounts, mapped)


def _surplus(
    program: Callable[[Applicants], Selection], tried: Sequence[Prices], rows: Applicants
) -> Floats:
    """One part's sum of positive margins at each set of prices, then its weight."""
    totals = (rows.weight @ np.maximum(own, 0) for own in map(program(rows).margins, tried))
    return np.array([*totals, rows.weight.sum()])
