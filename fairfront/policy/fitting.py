"""The stages of finding a policy: fit, trace, set the cut-offs, measure, choose and bound.

Up to three sets of scored rows take part. The path is traced on the *traced* rows, which have
out-of-fold scores if the class has learners. Cut-offs are set on the *deployed* rows, which have
the scores that new rows would get. The figures are of the *judged* rows. For rows in memory, with
no learners and no ``confidence``, the three are the same.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import compress

import numpy as np
from scipy import sparse as sp

from fairfront.data.passes import Job, LocalRows, Rows, summed
from fairfront.data.sample import Block, Sample
from fairfront.data.sampling import sample_rows
from fairfront.errors import InfeasibleError, Note, Option
from fairfront.evaluation import cautions
from fairfront.evaluation.held_out import on_validation
from fairfront.frontier.rule import Rule
from fairfront.linalg.matrix import Floats, scale_rows
from fairfront.metrics.calibration import CALIBRATE, calibration_error, residual_sums
from fairfront.metrics.gaps import Gaps, small_cell_notes
from fairfront.models.base import Hypothesis, Problem
from fairfront.models.learners.crossfit import refuse_counts
from fairfront.policy import choice, summary
from fairfront.policy.applicants import FOLDS, HELD_OUT, Applicants, Outcomes, PolicyRows
from fairfront.policy.cutoffs import decide, set_on_all_rows
from fairfront.policy.families import ONE_CUTOFF, family_of
from fairfront.policy.figures import PolicySearch, Question, Source
from fairfront.policy.path import Tracer
from fairfront.policy.program import Selection, solve_selection
from fairfront.policy.result import Policy, make_policy
from fairfront.policy.terms import Cutoff, Parity, Prices, Terms
from fairfront.solvers.backend import Solvers

# Enough rows to see any fault in a score that matters.
_ROWS = 50_000
_TIED = (
    "The next rows tie, and tied rows that do not all fit are all declined. Finer features break "
    "ties."
)

# About how many rules a path has. Other rows than the traced ones may pass or fail a rule just at
# the target, and coarse steps would then give away value.
_STEPS = 25
_FINE_STEPS = 80
# How many times a path is traced again to make up for a subsample's error.
_RETRACES = 2
# The accuracy asked of a class's most accurate model.
_TOL = 1e-4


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
        self._gaps = Gaps.checked(notion, sample.counts)
        # From here on, weights sum to 1.
        budget = question.terms.budget and question.terms.budget / total_weight
        self._terms = terms = replace(question.terms, budget=budget)
        self._rows = PolicyRows.of(sample, terms.amounts, seed)
        refuse_counts(sample_rows(self._rows.local, seed), "A policy")
        if question.confidence is not None:
            self._check_splittable(question.confidence)
            self._rows = self._rows.holding_out(sample, self._gaps.cohorts, seed)
        fitting = self._rows.fitting
        gaps, loss = Gaps.checked(notion, fitting.counts), hypothesis.read_loss(None)
        problem = Problem(fitting, gaps, loss, Solvers(None), _TOL, job)
        self._family = family = family_of(hypothesis, problem, terms)
        self._score = partial(Applicants.of, family.outcome_model, terms.amounts)
        self._traced = self._score(*fitting.blocks(), mapped=family.out_of_fold)
        tracer = partial(Tracer, family, self._traced, gaps, terms, question.parity, job.tick)
        self._follow(tracer())
        if self._rows.n_drawn and question.confidence is None and question.gamma is None:
            self._retrace(tracer)

    def _check_splittable(self, confidence: float) -> None:
        """Refuse a group with too few rows to hold some out, and say how many would do."""
        counts = self._gaps.members @ self._rows.local.counts.rows
        if round(counts.min(), 6) < FOLDS:
            # No rule can be fitted, so the rows needed are reckoned for one at parity.
            even = np.full((len(self._gaps.strata), self._gaps.n_groups), 0.5)
            held_out, n_rows = np.maximum(counts, 1) * HELD_OUT, self._sample.counts.n_rows
            raise choice.too_few_rows(self._question.parity, confidence, even, held_out, n_rows)

    @cached_property
    def _deployed(self) -> Applicants:
        """The local rows, with the scores that new rows would get."""
        if self._rows.unseen is None and not self._family.out_of_fold:
            return self._traced
        return self._score(*self._rows.local.blocks())

    @cached_property
    def _judged(self) -> list[Rows[Applicants]]:
        """The rows that the figures and the bound are of."""
        if self._rows.unseen is None:
            return [LocalRows([self._traced])]
        unseen = self._scored(self._rows.unseen)
        if self._question.confidence is not None:
            return [unseen]
        return [unseen, self._scored(self._rows.others, out_of_fold=True)]

    @cached_property
    def _everyone(self) -> list[Rows[Applicants]]:
        """All the rows, local or not, with the scores that new rows would get."""
        return [self._judged[0], self._scored(self._rows.others)]

    def _scored(self, rows: Rows[Block] | None, out_of_fold: bool = False) -> Rows[Applicants]:
        """Score rows where they are. Scores from learners are stored, since learners are slow."""
        assert rows is not None
        mapped = self._family.out_of_fold if out_of_fold else None
        scored = rows.derive(partial(self._score, mapped=mapped))
        return scored.stored() if self._family.out_of_fold else scored

    def _follow(self, tracer: Tracer) -> None:
        """Trace the path, set its cut-offs, and measure its rules."""
        self._steps = tracer.trace(_STEPS if self._rows.unseen is None else _FINE_STEPS)
        self._cutoffs = self._deployed_cutoffs()
        if self._terms.approval_rate and self._terms.budget:
            self._keep_affordable()
        if self._rows.unseen is None:
            # The figures are those of the very rows and scores that were traced.
            decisions = map(tracer.approved, self._steps)
            self._outcomes = Outcomes.of(decisions, self._traced, variances=False)
        else:
            self._outcomes = self._outcomes_on(self._judged)
        self._path = self._outcomes.figures(self._gaps)

    def _deployed_cutoffs(self) -> list[Cutoff]:
        """Set each cut-off again on the deployed scores, where the traced one would drift."""
        family, terms = self._family, self._terms
        if not terms.limits_volume or (rows := self._deployed) is self._traced:
            return list(self._steps)
        cutoffs = [decide(family, rows, step.prices.multipliers, terms)[0] for step in self._steps]
        if self._rows.n_drawn:
            return set_on_all_rows(family, rows, self._everyone, cutoffs, terms)
        return cutoffs

    def _keep_affordable(self) -> None:
        """Drop the rules that overspend. A cut can meet either limit, but not always both."""
        affordable = [self._terms.affords(cutoff.spending) for cutoff in self._cutoffs]
        if not any(affordable):
            raise InfeasibleError(
                "No rule was found that meets both {rate} and {budget}: the least spending found "
                "is {best:,.9g}. Raise the budget, or approve fewer. {class_}",
                class_="" if self._family.prices_cost else ONE_CUTOFF,
                rate=Option("approval_rate", self._terms.approval_rate),
                budget=Option("budget", self._question.terms.budget),
                best=min(cutoff.spending for cutoff in self._cutoffs) * self._total_weight,
            )
        self._steps = list(compress(self._steps, affordable))
        self._cutoffs = list(compress(self._cutoffs, affordable))

    def _outcomes_on(self, tables: list[Rows[Applicants]]) -> Outcomes:
        """What every rule of the path does on these rows, in one pass."""
        rules = [self._family.rule(cutoff.prices) for cutoff in self._cutoffs]
        return summed(tables, partial(Outcomes.of_rules, rules))

    def _retrace(self, tracer: Callable[[Floats], Tracer]) -> None:
        """Trace again if no rule meets the target on all the rows.

        A target can be tighter than a subsample's sampling error. The fairest rule shows that
        error, as its rates on all rows less those on the subsample, and the new path allows for it.
        """
        parity, errors = self._question.parity, np.zeros_like(self._steps[0].rates)
        for _ in range(_RETRACES):
            if any(map(parity.holds, rates := self._path.rates)):
                return
            k = int(np.argmin(list(map(parity.unfairness, rates))))
            errors = errors + rates[k] - self._steps[k].rates
            self._follow(tracer(errors))

    def policy(self, exchange: Rule | None, validation: Block | None, notes: list[Note]) -> Policy:
        """Choose a rule, by ``exchange`` if the target is γ, and gather what is known of it."""
        k = self._choose(exchange)
        validated, assured = None, None
        if validation is not None:
            with on_validation([]):
                outcomes = self._outcomes_on([LocalRows([self._score(validation)])])
                validated = outcomes.figures(self._gaps)
            assured = choice.assured(outcomes.means(k, self._gaps), self._gaps.n_groups)
        source: Source = "out_of_fold" if self._family.out_of_fold else "training"
        search = PolicySearch(
            rule=self._family.rule(self._cutoffs[k].prices),
            question=self._question,
            n_rows=self._sample.counts.n_rows,
            total_weight=self._total_weight,
            source=source if self._question.confidence is None else "held_out",
            path=self._path,
            multipliers=np.array([self._price_of_parity(s.prices).sum() for s in self._steps]),
            chosen=k,
            validation=validated,
            assured=assured,
        )
        all_notes = (*notes, *summary.cautions(search), *self._notes(self._cutoffs[k]))
        return make_policy(search, self._upper_bound(k), self._shadow_prices(k), all_notes)

    def _choose(self, exchange: Rule | None) -> int:
        """The place on the path of the rule to deploy."""
        parity, confidence, path = self._question.parity, self._question.confidence, self._path
        if exchange is not None:
            return choice.best_fair(exchange, path.rates, path.ledger[:, 0])
        if confidence is None:
            merits = [step.merit for step in self._steps]
            return choice.best_within(parity, path.rates, merits, path.gaps)
        traced = np.array([step.rates for step in self._steps])
        means, n_rows = partial(self._outcomes.means, gaps=path.gaps), self._sample.counts.n_rows
        return choice.last_shown(parity, confidence, traced, path.gaps, means, n_rows)

    def _upper_bound(self, k: int) -> float:
        """Bound the value of any selection of the judged rows, by the program with the true groups.

        Ties or held-out rows can move the policy off its terms, so both its own figures and the
        terms are covered.
        """
        figures, terms, question = self._path.figures(k), self._terms, self._question
        parity = question.parity if question.gamma is None else Parity(gap=figures.gap)
        terms = replace(terms, budget=terms.budget and max(terms.budget, figures.spending))
        covered = [terms]
        if terms.approval_rate and abs(terms.approval_rate - figures.approval_rate) > 1e-12:
            covered.append(replace(terms, approval_rate=figures.approval_rate))
        programs = (partial(_selection, self._path.gaps, parity, limits) for limits in covered)
        bound = max(self._bound(program, k) for program in programs)
        return bound + 1e-12 * abs(bound)  # so that rounding cannot put it below the value

    def _bound(self, program: Callable[[Applicants], Selection], k: int) -> float:
        """Find a program's duals on local rows. By weak duality, they bound it on all rows."""
        rows = self._deployed if self._rows.n_drawn else self._traced
        if self._rows.unseen is not None and not self._rows.n_drawn:
            rows = self._score(*self._rows.unseen.map(lambda block: block))
        local = replace(program(rows), weight=rows.weight / rows.weight.sum())
        tried = [solve_selection(local, self._steps[k].prices)]
        if self._rows.n_drawn:
            # Terms that all rows just allow can be out of a subsample's reach, and its duals wild.
            tried.append(self._cutoffs[k].prices)
        *totals, weight = summed(self._judged, partial(_surplus, program, tried))
        return float(min(np.divide(totals, weight) + list(map(local.allowance, tried))))

    def _price_of_parity(self, prices: Prices) -> Floats:
        """The dual of each stratum's limit: all that is paid for raising its lowest rates."""
        paid = np.maximum(-prices.multipliers, 0)
        return np.asarray(paid.reshape(-1, self._gaps.n_groups).sum(axis=1))

    def _shadow_prices(self, k: int) -> dict[str, float]:
        """The value gained for each unit that a limit is relaxed, by the limit's option."""
        prices, terms, rows = self._cutoffs[k].prices, self._terms, self._deployed
        # At the baseline the target does not bind, even if it took a correction to meet the terms.
        by_stratum = self._price_of_parity(prices) if k else np.zeros(len(self._gaps.strata))
        shadow = {"max_gap": float(by_stratum.sum())}
        if self._question.min_ratio is not None:
            shadow = {"min_ratio": float(by_stratum @ self._path.rates[k].max(axis=1))}
        if terms.approval_rate is not None:
            shadow["approval_rate"] = prices.approval
        if terms.budget is not None:
            shadow["budget"] = prices.spending
            if not self._family.prices_cost and terms.approval_rate is None:
                # More budget goes to the rows nearest the cut-off.
                margins = self._family.rule(prices).margin_mapped(rows.X, rows.stakes)
                near = np.argsort(np.abs(margins))[: round(len(margins) ** 0.5)]
                shadow["budget"] = prices.approval / (float(rows.stakes.cost[near].mean()) or 1)
        return shadow

    def _notes(self, cutoff: Cutoff) -> list[Note]:
        """The notes that need the rows themselves."""
        notes = [
            *_score_warnings(self._deployed, self._family.given_score, self._gaps),
            *_tie_warnings(self._deployed, self._terms, cutoff),
            *small_cell_notes(self._gaps),
            *self._sample.notes,
        ]
        if self._rows.n_drawn:
            text = (
                "The scores and the path of rules were found on {drawn:,} rows drawn at random. "
                "The cut-offs, the choice, the figures and the bound also use the rows not drawn."
            )
            notes.append(Note("policy_subsample", text, drawn=self._rows.n_drawn))
        return [*notes, *self._family.notes]


def _selection(gaps: Gaps, parity: Parity, terms: Terms, rows: Applicants) -> Selection:
    """The linear program of these rows, in which each counts in its true group's rate."""
    contrasts = scale_rows(rows.cells, 1 / rows.weight) @ sp.csr_array(gaps.averaging.T)
    columns = rows.weight, rows.payoff, rows.stakes.cost, contrasts
    return Selection(*columns, gaps.n_groups, parity, terms)


def _surplus(
    program: Callable[[Applicants], Selection], tried: Sequence[Prices], rows: Applicants
) -> Floats:
    """One part's sum of positive margins at each set of prices, then its weight."""
    margins = map(program(rows).margins, tried)
    return np.array([*(rows.weight @ np.maximum(m, 0) for m in margins), rows.weight.sum()])


def _score_warnings(rows: Applicants, name: str | None, gaps: Gaps) -> list[Note]:
    """Warn if the user's score, in the column ``name``, misses the labels' rates."""
    if name is None:
        return []
    n = len(rows.weight)
    some = np.sort(np.random.default_rng(0).choice(n, min(n, _ROWS), replace=False))
    people, scores = rows.take(some), rows.probability[some]
    total = people.weight.sum()
    error = calibration_error(residual_sums(scores, people.weight / total, people.positive / total))
    if not cautions.uncalibrated(error, gaps):
        return []
    text = (
        "The scores in {name!r} miss the real rate of the good outcome by about {error:.2f}, so "
        "the expected payoffs, and which approvals pay, are off too. {calibrate} corrects that."
    )
    return [Note.warning("uncalibrated", text, name=name, error=error, calibrate=CALIBRATE)]


def _tie_warnings(rows: Applicants, terms: Terms, cutoff: Cutoff) -> list[Note]:
    """Warn if tied rows leave the approval rate short or the budget unspent."""
    if terms.is_short(cutoff.approval_rate, rows.weight):
        text = "Only {rate:.1%} of these rows are approved, though {option}. " + _TIED
        option = Option("approval_rate", terms.approval_rate)
        return [Note.warning("ties_at_cut", text, rate=cutoff.approval_rate, option=option)]
    if terms.budget and terms.is_unspent(cutoff, rows.ledger[2]):
        text = "Only {spent:.1%} of the budget is spent, though more approvals would pay. " + _TIED
        return [Note.warning("ties_at_cut", text, spent=cutoff.spending / terms.budget)]
    return []
