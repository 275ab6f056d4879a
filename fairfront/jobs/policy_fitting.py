"""The stages of finding a policy: fit, trace, set the cut-offs, measure, choose and bound."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from scipy import sparse as sp

from fairfront.data.arrays import Bools, Floats, Ints, scale_rows
from fairfront.data.drawing import draw_size, portion, rows_where, uniform
from fairfront.data.folds import deal_rows
from fairfront.data.recodings import group_notes
from fairfront.data.rows import LocalRows, Rows, add
from fairfront.data.sample import Block, Sample
from fairfront.data.validation import on_validation
from fairfront.disqualification.rule import Rule
from fairfront.errors import InfeasibleError
from fairfront.hypotheses.base import Hypothesis, Problem
from fairfront.hypotheses.decisions.cutting import within
from fairfront.hypotheses.decisions.family import Applicants, Quota
from fairfront.hypotheses.decisions.one_model import ONE_CUTOFF
from fairfront.hypotheses.decisions.outcomes import Outcomes, outcomes_on
from fairfront.hypotheses.decisions.rules import DecisionModel
from fairfront.hypotheses.decisions.terms import Amounts
from fairfront.hypotheses.models import LinearModel
from fairfront.jobs import policy_checks
from fairfront.measures.notions import Gaps
from fairfront.measures.parity import Parity, Prices
from fairfront.messages import Note, Option
from fairfront.programs.selection import Selection, solve_selection
from fairfront.programs.solvers import Solvers
from fairfront.results import policy_words, summaries
from fairfront.results.policy import Policy, make_policy
from fairfront.results.policy_figures import PathFigures, PolicyDetails, Question, Source
from fairfront.search import policy_choice
from fairfront.search.policy_cuts import Cutoff, cutoff_on, held_on_all
from fairfront.search.policy_path import Step, Tracer

_STEPS = 25
# The walk keeps the last rule that passes, so coarse steps would give away value.
_STEPS_TO_WALK = 80
# Of five folds, three fit the scores and two are held out.
_FOLDS, _FITTING_FOLDS = 5, 3
_TOL = 1e-4


class PolicyFit:
    """A class's path of rules on a sample.

    The sample's rows play three parts. ``local`` are those in memory, on which cut-offs are set.
    The scores and the path are fitted on all of them or, with ``confidence``, on 60%. Figures are
    of the ``judged`` rows: all those of the sample or, with ``confidence``, all but that 60%.
    """

    def __init__(
        self,
        hypothesis: Hypothesis,
        question: Question,
        sample: Sample,
        notion: str,
        total_weight: float,
        seed: int,
        tick: Callable[[], object],
    ) -> None:
        self._question, self._sample, self._total_weight = question, sample, total_weight
        terms, self._gaps = question.terms, Gaps.checked(notion, sample.census)
        self._amounts = terms.amounts
        self._quota = Quota(terms.approval_rate, terms.budget and terms.budget / total_weight)
        self._local = fitting = sample if sample.rows.in_memory else _draw(sample, seed)
        self._judged, unjudged = sample.rows, []
        if question.confidence is not None:
            fitted = self._fitting_rows(seed)
            fitting = portion(self._local, partial(np.isin, test_elements=fitted))
            self._judged = rows_where(
                sample.rows, partial(np.isin, test_elements=fitted, invert=True)
            )
            unjudged = [rows_where(sample.rows, partial(np.isin, test_elements=fitted))]
        gaps, loss = Gaps.checked(notion, fitting.census), hypothesis.read_loss(None)
        problem = Problem(fitting, gaps, loss, Solvers(None), _TOL, tick)
        self._family = family = hypothesis.policies(problem, self._amounts, self._quota)
        self._traced = Applicants.of(
            fitting.blocks(), family.chance, self._amounts, family.out_of_fold
        )
        # Otherwise the figures are those of the very rows and scores that were traced.
        self._measured_anew = fitting is not sample
        self._tracer = Tracer(family, self._traced, gaps, self._quota, question.parity, tick)
        self._steps = self._tracer.trace(_STEPS_TO_WALK if self._measured_anew else _STEPS)
        self._cuts: dict[Step, Cutoff] = {}
        if terms.approval_rate and terms.budget:
            self._keep_affordable()
        if self._n_drawn and self._quota != Quota():
            everyone = [self._judged_applicants, *map(self._applicants, unjudged)]
            cutoffs = list(map(self._cut, self._steps))
            held = held_on_all(family, self._deployed, everyone, cutoffs, self._quota)
            self._cuts = dict(zip(self._steps, held, strict=True))
            self._keep_affordable()

    @property
    def _n_drawn(self) -> int:
        """0 if all rows are in memory."""
        drawn, rows = (round(own.census.rows.sum()) for own in (self._local, self._sample))
        return int(drawn * (drawn < rows))

    def _keep_affordable(self) -> None:
        """A cut can always meet the approval rate or the budget, but not always both."""
        terms, budget, steps = self._question.terms, self._quota.budget, self._steps
        if not within(least := self._cut(steps[0]).spending, budget):
            raise InfeasibleError(
                "No rule was found that meets both {rate} and {budget}: the least spending found "
                "is {best:,.9g}. Raise the budget, or approve fewer. {class_}",
                class_="" if self._family.prices_cost else ONE_CUTOFF,
                rate=Option("approval_rate", terms.approval_rate),
                budget=Option("budget", terms.budget),
                best=least * self._total_weight,
            )
        self._steps = [step for step in steps if within(self._cut(step).spending, budget)]

    def _fitting_rows(self, seed: int) -> Ints:
        census = self._local.census
        counts = self._gaps.members @ census.rows
        if round(counts.min(), 6) < _FOLDS:
            # Too few to split, so the rows needed are reckoned for a rule at parity.
            even = np.full((len(self._gaps.strata), self._gaps.n_groups), 0.5)
            raise self._too_few(even, np.maximum(counts, 1) * (1 - _FITTING_FOLDS / _FOLDS))
        folds = deal_rows(census, blocks := self._local.blocks(), self._gaps.strata, _FOLDS, seed)
        return np.concatenate([block.index for block in blocks])[folds < _FITTING_FOLDS]

    @cached_property
    def _deployed(self) -> Applicants:
        """The local rows, with the scores that new rows would get."""
        if not (self._measured_anew or self._family.out_of_fold):
            return self._traced
        return Applicants.of(self._local.blocks(), self._family.chance, self._amounts)

    def _cut(self, step: Step) -> Cutoff:
        """Cut-offs would drift, so are set on deployed scores."""
        if self._quota == Quota() or self._deployed is self._traced:
            return Cutoff(step.prices, step.approval_rate, step.spending)
        if step not in self._cuts:
            multipliers = step.prices.multipliers
            self._cuts[step] = cutoff_on(self._family, self._deployed, multipliers, self._quota)
        return self._cuts[step]

    def _applicants(self, rows: Rows[Block]) -> Rows[Applicants]:
        """Stored if learners score them, which is slow."""
        scored = rows.derive(partial(_as_applicants, self._family.chance, self._amounts))
        return scored.stored() if self._family.out_of_fold else scored

    @cached_property
    def _judged_applicants(self) -> Rows[Applicants]:
        return self._applicants(self._judged)

    @cached_property
    def _rules(self) -> list[DecisionModel]:
        return [self._family.rule(self._cut(step).prices) for step in self._steps]

    def policy(
        self, exchange: Rule | None, validation: Block | None, notes: Sequence[Note]
    ) -> Policy:
        if self._measured_anew:
            outcomes = outcomes_on(self._judged_applicants, self._rules)
        else:
            decisions = map(self._tracer.approved, self._steps)
            outcomes = Outcomes.of(decisions, self._traced, variances=False)
        path = self._figures(outcomes)
        k = self._choose(exchange, path, outcomes)
        checked, assured = self._validate(validation, k)
        multipliers = np.array([_price_of_parity(s.prices, self._gaps).sum() for s in self._steps])
        question, n_rows = self._question, self._sample.census.n_rows
        prices = (cutoff := self._cut(self._steps[k])).prices
        rule = self._family.rule(prices)
        kept = PolicyDetails(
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
        every = (*notes, *policy_words.cautions(kept), *self._notes(cutoff))
        return make_policy(
            kept,
            self._upper_bound(path, k),
            self._shadow_prices(prices, path.rates[k], margins),
            every,
        )

    @property
    def _source(self) -> Source:
        if self._question.confidence is not None:
            return "held_out"
        return "out_of_fold" if self._family.out_of_fold and not self._measured_anew else "training"

    def _figures(self, outcomes: Outcomes) -> PathFigures:
        sums = (
            own / outcomes.weight.sum()
            for own in (outcomes.approved, outcomes.gained, outcomes.ledger)
        )
        return PathFigures(outcomes.gaps(self._gaps), *sums)

    def _choose(self, exchange: Rule | None, path: PathFigures, outcomes: Outcomes) -> int:
        parity, confidence = self._question.parity, self._question.confidence
        if exchange is not None:
            return policy_choice.best_fair(exchange, path.rates, path.ledger[:, 0])
        if confidence is None:
            merits = [step.merit for step in self._steps]
            return policy_choice.best_within(parity, path.rates, merits, path.gaps)
        traced, means = (
            np.array([step.rates for step in self._steps]),
            partial(outcomes.means, gaps=path.gaps),
        )
        if (
            k := policy_choice.last_shown(parity, confidence, traced, path.gaps, means)
        ) is not None:
            return k
        rows = means(0).effective_rows
        if not parity.holds(fairest := policy_choice.with_finer_steps(traced[-1], rows)):
            raise policy_choice.unreachable(parity, traced, path.gaps)
        raise self._too_few(fairest, rows)

    def _too_few(self, rates: Floats, rows: Floats) -> InfeasibleError:
        question, n_rows = self._question, self._sample.census.n_rows
        assert question.confidence is not None
        return policy_choice.too_few_rows(question.parity, question.confidence, rates, rows, n_rows)

    def _validate(
        self, rows: Block | None, k: int
    ) -> tuple[PathFigures | None, tuple[float, float] | None]:
        if rows is None:
            return None, None
        with on_validation([]):
            outcomes = outcomes_on(self._applicants(LocalRows([rows])), self._rules)
            path = self._figures(outcomes)
        return path, policy_choice.assured(outcomes.means(k, path.gaps), path.gaps.n_groups)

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
        chance, rows = self._family.chance, self._traced
        if self._measured_anew and self._judged.in_memory:
            rows = Applicants.of(self._judged.map(lambda block: block), chance, self._amounts)
        elif self._measured_anew:
            rows = self._deployed
        programs = (partial(_selection, path.gaps, parity, Quota(rate, budget)) for rate in rates)
        return max(self._bound(program, rows, self._steps[k].prices) for program in programs)

    def _bound(
        self, program: Callable[[Applicants], Selection], rows: Applicants, start: Prices
    ) -> float:
        local = program(rows)
        local = replace(local, weight=local.weight / local.weight.sum())
        prices = solve_selection(local, start)
        if self._judged.in_memory:
            bound = local.bound(prices)
        else:
            total, weight = self._judged_applicants.fold(partial(_surplus, program, prices), add)
            bound = float(total / weight) + local.allowance(prices)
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
            *policy_checks.of_score(rows, self._family.given_score, self._gaps),
            *policy_checks.of_payoffs(rows),
            *policy_checks.of_ties(rows, self._quota, cutoff),
            *summaries.small_cell_notes(self._gaps),
            *sample.notes,
            *group_notes(sample),
        ]
        if drawn := self._n_drawn:
            text = (
                "The scores and the path of rules were found on {drawn:,} rows drawn at random. "
                "The cut-offs, the choice, the figures and the bound also use the rows not drawn."
            )
            notes.append(Note("policy_subsample", text, drawn=drawn))
        return [*notes, *self._family.notes]


def _draw(sample: Sample, seed: int) -> Sample:
    """Every row has the same chance, so that those left over are a fair test."""
    return portion(sample, partial(_is_drawn, draw_size(sample) / sample.census.rows.sum(), seed))


def _is_drawn(share: float, seed: int, index: Ints) -> Bools:
    return uniform(index, seed + 2) < share


def _price_of_parity(prices: Prices, gaps: Gaps) -> Floats:
    """The dual of each stratum's limit: all that is paid for raising its lowest rates."""
    return np.asarray(np.maximum(-prices.multipliers, 0).reshape(-1, gaps.n_groups).sum(axis=1))


def _selection(gaps: Gaps, parity: Parity, quota: Quota, rows: Applicants) -> Selection:
    contrasts = scale_rows(rows.cells, 1 / rows.weight) @ sp.csr_array(gaps.averaging.T)
    limits = quota.approval_rate, rows.cost, quota.budget
    return Selection(rows.weight, rows.worth, contrasts, gaps.n_groups, parity, *limits)


def _as_applicants(chance: LinearModel, amounts: Amounts, block: Block) -> Applicants:
    return Applicants.of([block], chance, amounts)


def _surplus(
    program: Callable[[Applicants], Selection], prices: Prices, rows: Applicants
) -> tuple[float, ...]:
    """One part's sum of positive margins, and its weight."""
    margins = program(rows).margins(prices)
    return float(rows.weight @ np.maximum(margins, 0)), float(rows.weight.sum())
