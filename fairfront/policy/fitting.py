"""The stages of finding a policy: score the rows, search, measure on all rows, and disclose."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from fairfront.data.passes import LocalRows, Rows, add
from fairfront.data.sampling import sample_rows
from fairfront.errors import InfeasibleError, Note, Option
from fairfront.evaluation.held_out import HeldOut, on_validation
from fairfront.frontier.rule import Rule
from fairfront.linalg.matrix import Floats, scale_rows
from fairfront.metrics.gaps import Gaps
from fairfront.metrics.intervals import Moments
from fairfront.models.learners.crossfit import auc
from fairfront.policy import summary
from fairfront.policy.applicants import Applicants, Facts, PolicyRows, path_figures
from fairfront.policy.batch import fit_rates, regressors
from fairfront.policy.directions import Approvals, Directions
from fairfront.policy.figures import ONE_SIDED, PathFigures, PolicySearch, RateModel, assured
from fairfront.policy.index import ONE_CUTOFF, Index
from fairfront.policy.result import Policy, make_policy
from fairfront.policy.rule import DecisionModel
from fairfront.policy.search import Answer, Search
from fairfront.policy.selection import Candidate, Selection, ledger
from fairfront.policy.terms import Question

_STEPS, _GAMMA_STEPS = 12, 25  # rules fitted for a path; and if γ chooses among them
_RETRIES = 6  # times that the search on a draw makes up for what all the rows then show
_WINDOW = 4000  # a cut on all rows lies within this many drawn rows of the draw's own
_PRICE_LEEWAY = 1.1  # for the error of the linear program's prices, which come from a draw
_EXPLAINED = 300  # rows whose effects say which columns carry the correction
_TESTED = 2000  # approved rows on which each direction is tested
_AT_CUT = 25  # rows on each side of the cut, from which reasons are measured
_REVEALING = 0.9  # AUC
_NO_LEAD = 0.01  # of the payoffs at stake: a rule that leads a lottery by less has nothing to lose
_AS_PROXY = (
    " It tells {group} from the rest with an AUC of {auc:.2f}. The group is not an input, but "
    "using a proxy may be treated like using it."
)
_TIED = " Tied rows that do not all fit are all declined. Finer features break ties."


class PolicyFit:
    """A class's rules on a sample. ``gaps`` compares the groups that the target limits."""

    def __init__(
        self, question: Question, rows: PolicyRows, gaps: Gaps, directions: Directions, index: Index
    ) -> None:
        self._question, self._rows, self._gaps = question, rows, gaps
        self._directions, self._index = directions, index
        self._mapped = index.inputs.features.transform(rows.block.X)
        score = partial(rows.facts.score, index.inputs, index.scorer)
        self._local = local = score(rows.block, self._mapped)
        self._everyone: Rows[Applicants] = LocalRows([local])
        if rows.n_drawn:
            scored = rows.sample.rows.derive(score)
            self._everyone = scored.stored() if index.rankings.priced else scored
        self._strong = np.quantile(
            local.probability, 0.9, weights=local.weight, method="inverted_cdf"
        )
        self._first = int(local.incumbent is not None)  # the first rule's place in the figures
        self._problem = Selection(
            index.untied(local.X.dense),
            local.X.dense,
            local.weight,
            local.payoff,
            local.rates(self._figures(LocalRows([local]), gaps, []).gaps),
            question.limits(gaps),
            local.stakes.uses,
            np.array([*question.terms.most.values()]) / rows.total_weight,
            question.terms.approval_rate,
            index.unseen(rows.block) if index.unseen else None,
        )

    def _figures(self, rows: Rows[Applicants], like: Gaps, rules: list[Candidate]) -> PathFigures:
        lines = [np.append(-rule.cutoff, rule.coef) for rule in rules]
        table = np.reshape(lines, (len(rules), 1 + len(self._index.rankings.score)))
        return path_figures(rows, like, table, list(self._question.terms.most), self._strong)

    def _margins(self, rule: Candidate) -> Floats:
        return np.asarray(self._problem.columns @ rule.coef - rule.cutoff)

    # The search

    def choose(self) -> tuple[Search, Candidate]:
        """The search, and its rule. A draw's figures are scaled to those of all the rows."""
        problem, limits, most = self._problem, self._problem.limits, self._problem.most
        for attempt in range(_RETRIES):
            search, answer = self._solve(problem)
            if not answer.met and (attempt or not self._rows.n_drawn):
                raise self._refusal(search, answer)
            if not self._rows.n_drawn:
                return search, answer.rule
            rule = self._recut(answer.rule, any(search.prices(answer.rule)[1 : 1 + len(most)]))
            figures = self._figures(self._everyone, self._gaps, [rule])
            rates, used = figures.rates[-1], np.array([each[-1] for each in figures.used.values()])
            short = np.maximum(-limits.slack(rates) - 1e-11, 0)
            over = np.maximum(used - most - 1e-10 * np.abs(used), 0)
            # The first search may also have left a resource unspent.
            if answer.met and not (short.any() or over.any()) and (attempt or not len(used)):
                return search, rule
            # The rule's own figures are still those of the draw.
            by_rate = np.divide(rates, rule.rates, out=np.ones(len(rates)), where=rule.rates > 0)
            by_use = np.divide(used, rule.used, out=np.ones(len(used)), where=rule.used != 0)
            problem = replace(
                problem,
                rates=scale_rows(problem.rates, by_rate),
                use=problem.use * by_use[:, None],
                limits=limits.tightened(np.minimum(attempt * short, limits.parity / 2)),
                most=most - attempt * over,
            )
        raise InfeasibleError(
            "The rules found on {drawn:,} rows drawn at random narrowly miss {target} or a limit "
            "on all the rows. Loosen them a little, or try another {seed}.",
            drawn=self._rows.n_drawn,
            target=self._question.option,
        )

    def _solve(self, problem: Selection) -> tuple[Search, Answer]:
        """Search with a cap on each resource's price, which would else carry the correction."""
        search = Search(problem, self._question.confidence)
        if problem.rankings.priced and len(problem.most):
            prices = _PRICE_LEEWAY * problem.resource_prices()
            # At a fixed approval rate, a resource that binds needs whatever price keeps it.
            free = problem.approval_rate is None
            caps = {k: price for k, price in enumerate(prices, 1) if free or not price}
            capped = replace(search, problem=replace(problem, price_caps=caps))
            answer = capped.solve()
            spare = problem.most - answer.rule.used > 0.02 * np.abs(problem.most)
            if answer.met or spare[prices == 0].all():
                return capped, answer
        return search, search.solve()

    def _recut(self, rule: Candidate, spend: bool = False) -> Candidate:
        """Move a cut-off so that the approval rate and the resources hold on all the rows.

        If a resource binds, ``spend`` lowers the cut-off until the next row would not fit.
        """
        problem = self._problem
        if problem.approval_rate is None and not len(problem.most):
            return rule
        index = np.concatenate([[-np.inf], np.sort(problem.columns @ rule.coef), [np.inf]])
        ends = np.searchsorted(index, rule.cutoff) + np.array([-_WINDOW, _WINDOW])
        pool = partial(_pooled, rule.coef, index.take(ends, mode="clip"))
        pooled, near = np.hstack(self._everyone.map(pool)), -np.inf if spend else rule.cutoff
        return replace(rule, cutoff=problem.cutoff(pooled[0], pooled[1:], near))

    def _refusal(self, search: Search, answer: Answer) -> InfeasibleError:
        """Say why no rule will do: the terms, the number of rows, or the target itself."""
        question, limits, (rule, _, needed) = self._question, self._problem.limits, answer
        if (over := rule.used - search.problem.most).max(initial=0) > 0:
            return InfeasibleError(
                "No rule was found within the limit on {name!r}, {most:,.9g}: the least use found "
                "is {best:,.9g}. Raise it, or lower any {approval_rate}. {class_}",
                name=(name := list(question.terms.most)[over.argmax()]),
                most=question.terms.most[name],
                best=rule.used[over.argmax()] * self._rows.total_weight,
                class_="" if self._index.rankings.priced else ONE_CUTOFF,
            )
        if not (search.problem.affordable(rule) and search.baseline.approval_rate):
            return InfeasibleError(
                "Even with no target the best rule found approves nobody, or too few. Check that "
                "{payoffs} make some approvals pay, that {approval_rate}, {budget} or {limits} "
                "allow some, and that the scores are not all tied.",
                payoffs=Option("payoffs"),
            )
        nearest = Search(search.problem).solve() if question.confidence and not needed else answer
        too_few = needed or nearest.met
        k = (rule.slack - search.need(rule) if too_few else nearest.rule.slack).argmin()
        low, high = self._sized(limits.low[k]), self._sized(limits.high[k])
        fields = {"target": question.option, "low": low, "high": high}
        if too_few:
            return InfeasibleError(
                "{n_rows:,} rows are too few to show {target} on new people at {level}, for {low} "
                "against {high}. {how_many} Ask for less, merge small groups or raise "
                "{min_group_size}, or set {confidence} to None to meet it on these rows only.",
                n_rows=len(self._problem.weight),
                level=Option("confidence", question.confidence),
                how_many=f"Roughly {needed:,} are needed." if needed else "More may not help.",
                rows_needed=needed,
                **fields,
            )
        return InfeasibleError(
            "No group-blind rule was found that meets {target} under these terms. The best found "
            "is {shown:g} on these rows, for {low} against {high}. Ask for less, merge small "
            "groups, or loosen the terms, the class's limits or the choice of features.",
            best=(best := float(limits.figure(nearest.rule.slack)[k])),
            # Rounded to the side that was reached.
            shown=(math.floor if question.min_ratio else math.ceil)(best * 1e4) / 1e4,
            **fields,
        )

    def _sized(self, mean: int) -> str:
        """Say whose rate this is, and how many rows it rests on."""
        return f"{self._gaps.describe(mean, titled=True)} ({self._gaps.rows[mean]:,.0f} rows)"

    def _path(self, search: Search, rule: Candidate, gamma: bool) -> tuple[list[Candidate], int]:
        """The rules from the baseline to the fairest, and the place of the one for the target."""
        path = search.path(_GAMMA_STEPS if gamma else _STEPS, rule)
        if self._rows.n_drawn:
            if np.array_equal(rule.coef, path[0].coef) and rule.value == path[0].value:
                # The rule is the baseline, cut again on all the rows.
                path = [rule, *(other for other in path[1:] if other is not rule)]
            for k in range(len(path) if gamma else 1):
                path[k] = rule if path[k] is rule else self._recut(path[k])
        elif rule is not path[0]:
            rule = search.best([rule, *path])
        return path, path.index(rule)

    # The policy

    def policy(
        self, exchange: Rule | None, held: tuple[HeldOut, Facts] | None, notes: list[Note]
    ) -> Policy:
        """Choose a rule, and gather its figures. ``exchange`` is the rule of γ, if that chooses."""
        question, problem, limits = self._question, self._problem, self._problem.limits
        search, rule = self.choose()
        path, k = self._path(search, rule, bool(exchange))
        figures = self._figures(self._everyone, self._gaps, path)
        figures = figures.fair_to_incumbent(self._payoff_optimism(path[0]))
        k = _best_fair(exchange, figures, self._first) if exchange else k
        deployed = self._deployed(rule := path[k])
        slack = limits.slack(figures.rates[self._first + k])
        reserve = np.minimum(search.need(rule), rule.slack).clip(0, limits.parity)
        if exchange:
            # γ's choice then stands for a target: no gap wider than its own.
            reserve = np.full(len(slack), slack.min())
            problem = replace(problem, limits=limits.tightened(reserve))
            search = Search(replace(search.problem, limits=problem.limits))
        design = regressors(deployed, question.terms.amounts, self._rows.block.X, self._mapped)
        rates = fit_rates(design, problem.weight, problem.rates, self._index.clues)
        expected = limits.figure(slack - rule.optimism.clip(0))
        validated, bounds, on_new = self._validated(held, deployed, path, k)
        found = PolicySearch(
            rule=deployed,
            question=question,
            n_rows=self._rows.sample.counts.n_rows,
            total_weight=self._rows.total_weight,
            source="training",
            path=figures,
            multipliers=np.pad(_multipliers(search, path[1:]), (self._first + 1, 0)),
            chosen=self._first + k,
            validation=validated,
            assured=bounds,
            directions=self._directions.by_name(self._directions.kept),
            expected=float(expected.min() if question.min_ratio else expected.max()),
            rates=RateModel(*rates, reserve),
        )
        said = self._directions.warnings(self.approvals(rule), self.approvals(path[0]))
        said += self._near_lottery(rule, path[0])
        said += [*on_new, *summary.cautions(found), *self._ties(figures, self._first + k, rule)]
        said += [*self._correction(rule, path[0]), *notes, *self._directions.notes]
        bound = max(self._bound(problem, figures.gaps), float(figures.value[found.chosen]))
        prices = self._shadow_prices(search, rule if k else search.baseline)
        return make_policy(found, bound, prices, (*said, *self._index.notes))

    def _payoff_optimism(self, rule: Candidate) -> float:
        """The real payoff that a rule loses if each row is ranked by learners that never saw it."""
        if (unseen := self._problem.unseen) is None:
            return 0.0
        weight, index = self._local.weight, unseen @ rule.coef
        level = np.clip(1 - rule.approval_rate, 0, 1)
        cutoff = np.quantile(index, level, weights=weight, method="inverted_cdf")
        lost = 1.0 * (self._margins(rule) > 0) - (index > cutoff)
        return float((weight * self._local.realised) @ lost)

    def _deployed(self, rule: Candidate) -> DecisionModel:
        """The rule, with reasons measured from a mix of the rows on either side of its cut."""
        plain = self._index.rule(rule.coef, rule.cutoff)
        deployed = replace(plain, at_cut=np.zeros(len(plain.inputs.encoder.columns)))
        margins = self._margins(rule)
        order = np.argsort(np.abs(margins))
        above, below = order[margins[order] > 0][:_AT_CUT], order[margins[order] <= 0][:_AT_CUT]
        # Each side weighs as much as the other is far, so that the mix has a margin of 0.
        far = [abs(margins[side].sum()) or 1.0 for side in (below, above)]
        effects = deployed.explanation().effects(self._rows.block.X.take(np.append(above, below)))
        weights = np.repeat(far, [len(above), len(below)])
        return replace(deployed, at_cut=np.average(effects, axis=0, weights=weights))

    def _shadow_prices(self, search: Search, rule: Candidate) -> dict[str, float]:
        """The value of one more unit of the target, the approval rate and each resource."""
        terms, prices = self._question.terms, search.prices(rule)
        named = {self._question.option.name: float(prices[1 + len(terms.most) :].sum())}
        if terms.approval_rate is not None:
            named["approval_rate"] = float(prices[0])
        return named | dict(zip(terms.most, prices[1:].tolist(), strict=False))

    def _bound(self, problem: Selection, gaps: Gaps) -> float:
        """Bound the value of any selection of all the rows, by the duals of the rows searched."""
        duals = problem.duals

        def surplus(rows: Applicants) -> tuple[float]:
            sums = ledger(rows.weight, rows.payoff, rows.stakes.uses, rows.rates(gaps))
            return (duals.surplus(sums),)

        return float(self._everyone.fold(surplus, add)[0] + duals.allowance)

    def _validated(
        self,
        given: tuple[HeldOut, Facts] | None,
        rule: DecisionModel,
        path: list[Candidate],
        k: int,
    ) -> tuple[PathFigures | None, tuple[float, float] | None, list[Note]]:
        """The path on the validation rows, the bounds that they show, and any warnings."""
        if given is None:
            return None, None, []
        held, facts = given
        with on_validation(held.notes):
            X = rule.encode(held.X, deciding=False).take(held.people.index)
            rows = facts.score(rule.inputs, self._index.scorer, replace(held.people, X=X))
            # Without today's decisions on these rows, the rule with no target stands in.
            rules = [path[0], *path] if self._first and facts.incumbent is None else path
            figures = self._figures(LocalRows([rows]), held.gaps, rules).fair_to_incumbent()
        approved = rows.X.dense @ path[k].coef > path[k].cutoff
        means = Moments.of(rows.cells, approved.astype(float)).means(figures.gaps.members)
        limits, rates = self._question.limits(figures.gaps), figures.rates[self._first + k]
        notes = list(held.notes)
        if self._question.gamma is None and not limits.holds(rates):
            contrast = limits.matrix(len(rates))
            error = np.sqrt(((contrast @ means.covariance) * contrast).sum(axis=1))
            clear = (contrast @ rates + limits.gap < -ONE_SIDED * error).any()
            notes.insert(0, summary.missed(self._question, figures, self._first + k, bool(clear)))
        return figures, assured(means, figures.gaps), notes

    # What must be disclosed

    def approvals(self, rule: Candidate) -> Approvals:
        """Some of the rows that a rule approves, on which to test the directions."""
        block, rows = self._rows.block, np.flatnonzero(self._margins(rule) > 0)
        some = block.take(rows[:: 1 + len(rows) // _TESTED])
        return Approvals(self._index.rule(rule.coef, rule.cutoff), some, block.X)

    def _near_lottery(self, rule: Candidate, plain: Candidate) -> list[Note]:
        """Warn if a rule has lost most of the ``plain`` rule's lead over approving at random."""
        average = self._problem.weight @ self._problem.payoff
        lead, best = (each.value - each.approval_rate * average for each in (rule, plain))
        if best <= _NO_LEAD * self._problem.size[0] or lead >= best / 2:
            return []
        text = (
            "The policy is nearer a lottery than the best rule with no target: it keeps {share:.0%}"
            " of that rule's lead over approving at random. It does most to raise {group}. Ask for "
            "less or, if that group is small, merge it or raise {min_group_size}."
        )
        group = self._sized(self._problem.limits.low[(rule.slack - plain.slack).argmax()])
        return [Note.warning("near_lottery", text, share=max(lead / best, 0), group=group)]

    def _correction(self, rule: Candidate, plain: Candidate) -> list[Note]:
        """Name the columns whose effects, beside the ``plain`` rule's, bring the rates closer."""
        problem, block = self._problem, self._rows.block
        after, before = (self._margins(each) / problem.spread(each.coef) for each in (rule, plain))
        if np.ptp(after - before) < 1e-5:  # only the cut has moved
            return []
        some = sample_rows(self._rows.local, 0, _EXPLAINED, _EXPLAINED / 6)
        gained = np.maximum(rule.slack - plain.slack, 0)
        contrast = gained @ problem.contrast @ problem.rates / block.weight
        effects = []
        for each in (rule, plain):
            deployed = self._index.rule(each.coef, each.cutoff)
            spread = float(deployed.margin_encoded(some.X).std()) or 1.0
            effects.append(deployed.explanation().effects(some.X) / spread)
        moved = effects[0] - effects[1]
        moved -= np.average(moved, axis=0, weights=some.weight)
        parts = (some.weight * contrast[np.searchsorted(block.index, some.index)] @ moved).clip(0)
        shares, columns = parts / (parts.sum() or 1), self._index.inputs.encoder.columns
        top = {columns[k].name: shares[k] for k in np.argsort(-shares)[:4] if shares[k] >= 0.05}
        if not top:
            return []
        low = int(problem.limits.low[gained.argmax()])
        inside = np.clip(block.cells @ self._gaps.mixed_members[low], 0, block.weight)
        revealed = auc(after - before, inside, block.weight - inside)
        warned = any(n.code == "group_proxy" and n.level == "warning" for n in self._index.notes)
        note = (Note.warning if revealed >= _REVEALING and not warned else Note)(
            "correction_columns",
            "The correction is carried by {listed}." + ("" if warned else _AS_PROXY),
            listed=", ".join(f"{name!r} ({share:.0%})" for name, share in top.items()),
            columns=list(top),
            group=self._gaps.describe(low, titled=True),
            auc=revealed,
        )
        return [note]

    def _ties(self, path: PathFigures, k: int, rule: Candidate) -> list[Note]:
        """Warn if tied rows leave the approval rate short or a scarce resource unspent."""
        problem, margins = self._problem, self._margins(rule)
        if (aim := problem.approval_rate) is not None:
            rate = path.figures(k).approval_rate
            if aim - rate <= max(0.005, problem.weight.max() * (1 - 1e-9)):
                return []
            text = "Only {rate:.1%} of these rows are approved, where the aim was {aim:.1%}."
            return [Note.warning("ties_at_cut", text + _TIED, rate=rate, aim=aim)]
        tied = np.isclose(margins, margins[margins <= 0].max(initial=-np.inf), rtol=1e-9, atol=0)
        if tied.sum() < 2 or problem.payoff @ tied <= 0:
            return []
        text = "Only {spent:.1%} of {name!r} is spent, though more approvals would pay." + _TIED
        more = problem.use @ (problem.weight * tied)
        return [
            Note.warning("ties_at_cut", text, spent=used[k] / most, name=name)
            for (name, used), most, extra in zip(path.used.items(), problem.most, more, strict=True)
            if most - extra < used[k] < 0.995 * most
        ]


def _pooled(coef: Floats, ends: Floats, rows: Applicants) -> Floats:
    """Each level of an index, clipped to the ends, with its value, its weight and its uses."""
    levels, place = np.unique(np.clip(rows.X.dense @ coef, *ends), return_inverse=True)
    amounts = np.vstack([rows.payoff, np.ones(len(place)), rows.stakes.uses]) * rows.weight
    return np.array([levels, *(np.bincount(place, each) for each in amounts)])


def _multipliers(search: Search, rules: list[Candidate]) -> Floats:
    """What each rule pays for a point of the rate."""
    first, unit = 1 + len(search.problem.most), search.problem.limits.unit
    return np.array([(search.prices(rule)[first:] / unit(rule.rates)).sum() for rule in rules])


def _best_fair(exchange: Rule, path: PathFigures, first: int) -> int:
    """The most valuable rule that no other on the path disqualifies. Lost value is the cost."""
    gaps, costs = path.to_frame()["gap"].to_numpy()[first:].clip(0), -path.value[first:]
    order: list[int] = np.argsort(costs, kind="stable").tolist()
    return next(k for k in order if exchange.margins(costs[k], gaps[k], costs, gaps).max() <= 0)
