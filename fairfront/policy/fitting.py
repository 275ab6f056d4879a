"""The stages of finding a policy: fit the columns, search, measure on all rows, and disclose."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse as sp

from fairfront.data.passes import LocalRows, Rows, add
from fairfront.data.sample import Block
from fairfront.data.sampling import sample_rows
from fairfront.errors import InfeasibleError, Note, Option
from fairfront.evaluation.held_out import HeldOut, on_validation
from fairfront.frontier.rule import Rule
from fairfront.linalg.matrix import Floats, Ints, Matrix, scale_rows
from fairfront.metrics.gaps import Gaps
from fairfront.metrics.intervals import Moments
from fairfront.models.learners.crossfit import auc
from fairfront.policy import summary
from fairfront.policy.applicants import Applicants, Facts, PolicyRows, path_figures
from fairfront.policy.batch import fit_rates
from fairfront.policy.directions import Directions
from fairfront.policy.figures import ONE_SIDED, PathFigures, PolicySearch, RateModel, assured
from fairfront.policy.index import ONE_CUTOFF, Index, column_names
from fairfront.policy.result import Policy, make_policy
from fairfront.policy.rule import DecisionModel
from fairfront.policy.search import Answer, Candidate, Search, Selection, ledger
from fairfront.policy.terms import Limits, Question

# How many rules are fitted for a path, and how many if γ chooses among them.
_STEPS, _GAMMA_STEPS = 12, 25
# How many times the search on a draw makes up for what all the rows then show.
_RETRIES = 6
# A cut on all rows lies within this many drawn rows of the draw's own.
_WINDOW = 4000
_PRICE_LEEWAY = 1.1  # for the error of the linear program's prices, which come from a draw
_EXPLAINED = 300  # rows whose effects say which columns carry the correction
_AT_CUT = 25  # rows on each side of the cut, from which reasons are measured
_REVEALING = 0.9  # AUC
_AS_PROXY = (
    " It tells {group} from the rest with an AUC of {auc:.2f}. The group is not an input, but "
    "using a proxy may be treated like using it."
)
_MANY = 0.05  # of the approved
_UNEVEN = (
    "The correction counts some numbers against their trend. If one improved by a standard "
    "deviation, this share of the approved would be declined: {listed}. Their effect on the "
    "outcome turns, so they have no direction unless the class gives them one."
)
_DOUBTFUL = (
    "The way that {columns} should count is in doubt: the effect beside the other columns is not "
    "seen alone. The score follows that effect, and the correction adds nothing to it."
)
_DRAWN = (
    "The scores and the rules were found on {drawn:,} rows drawn at random. The cut-off, the "
    "figures and the bound use all the rows."
)
_TIED = (
    "The next rows tie, and tied rows that do not all fit are all declined. Finer features break "
    "ties."
)


class PolicyFit:
    """A class's rules on a sample. ``gaps`` compares the groups that the target limits."""

    def __init__(
        self, index: Index, question: Question, rows: PolicyRows, gaps: Gaps, total_weight: float
    ) -> None:
        self._index, self._question, self._rows, self._total = index, question, rows, total_weight
        self._encoder, self._block = rows.sample.encoder, Block.stack(*rows.local.blocks())
        score = partial(rows.facts.score, self._encoder, index.scorer)
        self._local = local = score(self._block)
        self._everyone: Rows[Applicants] = LocalRows([local])
        if rows.n_drawn:
            scored = rows.sample.rows.derive(score)
            self._everyone = scored.stored() if index.priced else scored
        self._gaps, self._limits = gaps, question.limits(gaps)
        self._strong = float(
            np.quantile(local.probability, 0.9, weights=local.weight, method="inverted_cdf")
        )
        local_gaps = self._figures(LocalRows([local]), gaps, []).gaps
        self._selection = Selection(
            local.X.dense,
            index.untied_score(local.X.dense),
            index.lower,
            index.upper,
            local.weight,
            local.payoff,
            local.rates(local_gaps),
            self._limits,
            local.stakes.uses,
            np.array([*question.terms.most.values()]) / total_weight,
            question.terms.approval_rate,
            index.project,
            index.unseen(self._block) if index.unseen else None,
            index.fixed_scale,
            np.arange(len(index.score)) > len(question.terms.most) if index.priced else None,
        )

    def _figures(self, rows: Rows[Applicants], like: Gaps, rules: list[Candidate]) -> PathFigures:
        lines = [np.append(-rule.cutoff, rule.coef) for rule in rules]
        table = np.reshape(lines, (len(rules), 1 + len(self._index.score)))
        return path_figures(rows, like, table, list(self._question.terms.most), self._strong)

    def _solve(self, selection: Selection) -> tuple[Search, Answer]:
        """Search with a cap on each resource's price, which would else carry the correction.

        At a fixed approval rate, a resource that binds needs whatever price keeps it.
        """
        search, confidence = Search(selection), self._question.confidence
        if self._index.priced and len(selection.most):
            highest = _PRICE_LEEWAY * search.resource_prices()
            if selection.approval_rate is not None:
                highest[highest > 0] = np.inf
            capped = Search(replace(selection, highest_prices=highest))
            answer = capped.solve(confidence)
            spare = selection.most - answer.rule.used > 0.02 * np.abs(selection.most)
            if answer.met or spare[highest == 0].all():
                return capped, answer
        return search, search.solve(confidence)

    def choose(self) -> tuple[Search, Candidate]:
        """The search, and its rule. A draw's figures are scaled to those of all the rows."""
        selection = self._selection
        for attempt in range(_RETRIES):
            search, answer = self._solve(selection)
            if not answer.met and (attempt or not self._rows.n_drawn):
                raise self._refusal(search, answer)
            if not self._rows.n_drawn:
                return search, answer.rule
            prices = search.prices(answer.rule, self._question.confidence)
            rule = self._recut(answer.rule, spend=any(prices[1 : 1 + len(selection.most)]))
            figures = self._figures(self._everyone, self._gaps, [rule])
            rates, used = figures.rates[-1], np.array([each[-1] for each in figures.used.values()])
            short = np.maximum(-self._limits.slack(rates) - 1e-11, 0)
            over = np.maximum(used - self._selection.most - 1e-10 * np.abs(used), 0)
            # The first search may also have left a resource unspent.
            if answer.met and not (short.any() or over.any()) and (attempt or not len(used)):
                return search, rule
            drawn = answer.rule
            by_rate = np.divide(rates, drawn.rates, out=np.ones(len(rates)), where=drawn.rates > 0)
            by_use = np.divide(used, drawn.used, out=np.ones(len(used)), where=drawn.used != 0)
            inside = np.minimum(attempt * short, self._limits.parity / 2)
            selection = replace(
                selection,
                rates=scale_rows(selection.rates, by_rate),
                use=selection.use * by_use[:, None],
                limits=self._limits.tightened(inside),
                most=self._selection.most - attempt * over,
            )
        raise InfeasibleError(
            "The rules found on {drawn:,} rows drawn at random narrowly miss {target} or a limit "
            "on all the rows. Loosen them a little, or try another {seed}.",
            drawn=self._rows.n_drawn,
            target=self._question.option,
        )

    @property
    def _first(self) -> int:
        """The place of the first rule in a path's figures, after any incumbent."""
        return int(self._rows.facts.incumbent is not None)

    def _recut(self, rule: Candidate, spend: bool = False) -> Candidate:
        """Move a cut-off so that the approval rate and the resources hold on all the rows.

        If a resource binds, ``spend`` lowers the cut-off until the next row would not fit.
        """
        selection, one = self._selection, np.ones(1)
        if selection.approval_rate is None and not len(selection.most):
            return rule
        index = np.concatenate([[-np.inf], np.sort(selection.columns @ rule.coef), [np.inf]])
        ends = np.searchsorted(index, rule.cutoff) + np.array([-_WINDOW, _WINDOW])
        pooled = self._everyone.map(partial(_pooled, rule.coef, index.take(ends, mode="clip")))
        levels, weight, *uses = np.hstack(pooled)
        none, use = np.zeros(0, np.intp), np.reshape(uses, (-1, len(weight))) / weight
        bare = Limits(none, none, np.zeros(0), np.zeros(0))
        people = weight, levels, sp.csr_array((0, len(weight))), bare, use, selection.most
        ranking = Selection(levels[:, None], one, one, one, *people, selection.approval_rate)
        near = levels.min() if spend else rule.cutoff
        return replace(rule, cutoff=Search(ranking).cut(one, near=near).cutoff)

    def _refusal(self, search: Search, answer: Answer) -> InfeasibleError:
        """Say why no rule will do: the terms, the number of rows, or the target itself."""
        question, rule, terms = self._question, answer.rule, self._question.terms
        if (over := rule.used - search.problem.most).max(initial=0) > 0:
            return InfeasibleError(
                "No rule was found within the limit on {name!r}, {most:,.9g}: the least use found "
                "is {best:,.9g}. Raise it, or lower any {approval_rate}. {class_}",
                name=(name := list(terms.most)[over.argmax()]),
                most=terms.most[name],
                best=rule.used[over.argmax()] * self._total,
                class_="" if self._index.priced else ONE_CUTOFF,
            )
        if not (answer.affordable and search.baseline.approval_rate):
            return InfeasibleError(
                "Even with no target the best rule found approves nobody, or too few. Check that "
                "{payoffs} make some approvals pay, that {approval_rate}, {budget} or {limits} "
                "allow some, and that the scores are not all tied.",
                payoffs=Option("payoffs"),
            )
        nearest = search.solve(None) if question.confidence and not answer.rows_needed else answer
        k = int((rule.slack - rule.error if answer.rows_needed else nearest.rule.slack).argmin())
        best = float(self._limits.figure(nearest.rule.slack)[k])
        fields: dict[str, Any] = {
            "target": question.option,
            "low": self._gaps.describe(self._limits.low[k], titled=True),
            "high": self._gaps.describe(self._limits.high[k], titled=True),
        }
        if answer.rows_needed or nearest.met:
            needed = answer.rows_needed
            return InfeasibleError(
                "{n_rows:,} rows are too few to show {target} on new people at {level}, for {low} "
                "against {high}. {how_many} Ask for less, merge small groups or raise "
                "{min_group_size}, or set {confidence} to None to meet it on these rows only.",
                n_rows=len(self._local.weight),
                level=Option("confidence", question.confidence),
                how_many=f"Roughly {needed:,} are needed." if needed else "More may not help.",
                rows_needed=needed,
                **fields,
            )
        # Rounded to the side that was reached.
        shown = (math.floor if question.min_ratio else math.ceil)(best * 1e4) / 1e4
        return InfeasibleError(
            "No group-blind rule was found that meets {target} under these terms. The best found "
            "is {shown:g} on these rows, for {low} against {high}. Ask for less, merge small "
            "groups, or loosen the terms, the class's limits or the choice of features.",
            best=best,
            shown=shown,
            **fields,
        )

    def reversals(self, rule: Candidate, signs: Ints) -> dict[str, float]:
        """For these directions, the share of the approved who would be declined if they improved.

        The improvement is one standard deviation. Columns that decline nobody are left out.
        """
        deployed, approved = self._index.rule(rule.coef, rule.cutoff), self._margins(rule) > 0
        rows = np.flatnonzero(approved)[:: 1 + approved.sum() // 2000]
        X, weight, shares = self._block.X.take(rows).toarray(), self._block.weight[rows], {}
        for k in np.flatnonzero(signs).tolist() if len(rows) else ():
            pick = np.eye(1, 1 + len(signs), 1 + k)[0]
            values = self._block.X.affine(pick)
            better = X + signs[k] * values.std() * pick[1:]
            better[:, k] = better[:, k].clip(values.min(), values.max())
            if share := weight @ (deployed.margin_encoded(Matrix.of(better)) <= 0) / weight.sum():
                shares[self._encoder.columns[self._encoder.owners[k]].name] = float(share)
        return dict(sorted(shares.items(), key=lambda item: -item[1]))

    def _margins(self, rule: Candidate) -> Floats:
        return np.asarray(self._selection.columns @ rule.coef - rule.cutoff)

    def _deployed(self, rule: Candidate) -> DecisionModel:
        """The rule, with reasons measured from a mix of the rows on either side of its cut."""
        deployed = replace(
            self._index.rule(rule.coef, rule.cutoff), at_cut=np.zeros(len(self._encoder.columns))
        )
        margins = self._margins(rule)
        order = np.argsort(np.abs(margins))
        sides = [order[(margins[order] > 0) == side][:_AT_CUT] for side in (True, False)]
        sides = [rows for rows in sides if len(rows)]
        # Each side weighs as much as the other is far, so that the mix has a margin of 0.
        weights = [abs(margins[rows].mean()) for rows in sides[::-1]]
        effects = deployed.explanation().effects
        means = [effects(self._block.X.take(rows)).mean(axis=0) for rows in sides]
        return replace(deployed, at_cut=np.average(means, axis=0, weights=weights))

    def _path(self, search: Search, rule: Candidate, gamma: bool) -> tuple[list[Candidate], int]:
        """The rules from the baseline to the fairest, and the place of the one for the target."""
        path = search.path(_GAMMA_STEPS if gamma else _STEPS, rule)
        if self._rows.n_drawn:
            if np.array_equal(rule.coef, path[0].coef) and rule.value == path[0].value:
                # The rule is the baseline, cut again on all the rows.
                path = [rule, *(other for other in path[1:] if other is not rule)]
            path = [
                self._recut(each) if each is not rule and (gamma or each is path[0]) else each
                for each in path
            ]
        elif rule is not path[0]:
            rule = search.best([rule, *path], self._question.confidence)
        return path, path.index(rule)

    def policy(
        self,
        exchange: Rule | None,
        directions: Directions,
        validation: tuple[HeldOut, Facts] | None,
        notes: list[Note],
    ) -> Policy:
        """Choose a rule, and gather its figures."""
        question, selection = self._question, self._selection
        search, rule = self.choose()
        path, k = self._path(search, rule, bool(exchange))
        figures = self._figures(self._everyone, self._gaps, path)
        k = _best_fair(exchange, figures, self._first) if exchange else k
        deployed = self._deployed(rule := path[k])
        slack = self._limits.slack(figures.rates[self._first + k])
        reserve = search.reserve(rule, question.confidence)
        if exchange:
            # γ's choice then stands for a target: no gap wider than its own.
            reserve = np.full(len(slack), slack.min())
            search = Search(replace(search.problem, limits=self._limits.tightened(reserve)))
        prices = self._shadow_prices(search, rule if k else search.baseline)
        regressed = self._block.X, selection.weight, selection.rates, self._index.clues
        expected = self._limits.figure(slack - rule.optimism.clip(0))
        validated, bounds, on_new = self._validated(validation, deployed, path, k)
        signs = directions.kept[directions.kept != 0].tolist()
        names = column_names(self._encoder, directions.kept != 0)
        found = PolicySearch(
            rule=deployed,
            question=question,
            n_rows=self._rows.sample.counts.n_rows,
            total_weight=self._total,
            source="training",
            path=figures,
            multipliers=np.pad(self._multipliers(search, path), (self._first, 0)),
            chosen=self._first + k,
            validation=validated,
            assured=bounds,
            directions=dict(zip(names, signs, strict=True)),
            expected=float(expected.min() if question.min_ratio else expected.max()),
            rates=RateModel(*fit_rates(deployed, question.terms.amounts, *regressed), reserve),
        )
        said = [*self._against_merit(rule, path[0], directions), *on_new, *summary.cautions(found)]
        said += [*self._ties(found), *(self._correction(rule, path[0]) if k else []), *notes]
        bound = max(self._bound(search, figures.gaps), figures.value[found.chosen])
        return make_policy(found, float(bound), prices, (*said, *self._method_notes(directions)))

    def _against_merit(
        self, rule: Candidate, plain: Candidate, directions: Directions
    ) -> list[Note]:
        """Warn of the reversals that were allowed, and of those in numbers with no direction."""
        allowed = self.reversals(rule, directions.merit * directions.reversible)
        notes = summary.reversed_directions(allowed)
        after, before = (self.reversals(each, directions.uneven) for each in (rule, plain))
        if names := [name for name in after if after[name] > before.get(name, 0) + _MANY]:
            listed = ", ".join(f"{name!r} ({after[name]:.1%})" for name in names)
            notes.append(Note.warning("reversal", _UNEVEN, listed=listed, columns=names))
        return notes

    def _method_notes(self, directions: Directions) -> list[Note]:
        notes = []
        if self._rows.n_drawn:
            notes.append(Note("policy_subsample", _DRAWN, drawn=self._rows.n_drawn))
        if barred := column_names(self._encoder, directions.barred):
            notes.append(Note("no_direction", _DOUBTFUL, columns=barred))
        return notes + self._index.notes

    def _shadow_prices(self, search: Search, rule: Candidate) -> dict[str, float]:
        """The value of one more unit of the target, the approval rate and each resource."""
        terms, prices = self._question.terms, search.prices(rule, self._question.confidence)
        named = {self._question.option.name: float(prices[1 + len(terms.most) :].sum())}
        if terms.approval_rate is not None:
            named["approval_rate"] = float(prices[0])
        return named | dict(zip(terms.most, prices[1:].tolist(), strict=False))

    def _multipliers(self, search: Search, path: list[Candidate]) -> Floats:
        """What each rule pays for a point of the rate."""
        first, unit = 1 + len(self._selection.most), self._limits.unit
        paid = [(search.prices(rule)[first:] / unit(rule.rates)).sum() for rule in path[1:]]
        return np.array([0.0, *paid])

    def _bound(self, search: Search, gaps: Gaps) -> float:
        """Bound the value of any selection of all the rows, by the duals of the rows searched."""
        limits = search.problem.limits if self._question.gamma is not None else self._limits
        if self._rows.n_drawn:
            search = Search(replace(self._selection, limits=limits))
        duals = search.bound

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
            rows = facts.score(self._encoder, self._index.scorer, replace(held.people, X=X))
            # Without today's decisions on these rows, the rule with no target stands in.
            rules = [path[0], *path] if self._first and facts.incumbent is None else path
            figures = self._figures(LocalRows([rows]), held.gaps, rules)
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

    def _correction(self, rule: Candidate, plain: Candidate) -> list[Note]:
        """Name the columns whose effects, beside the ``plain`` rule's, bring the rates closer."""
        some = sample_rows(self._rows.local, 0, _EXPLAINED, _EXPLAINED / 6)
        at = np.searchsorted(self._block.index, some.index)
        gained = np.maximum(rule.slack - plain.slack, 0)
        weights = gained @ self._limits.matrix(len(rule.rates))
        contrast = weights @ self._selection.rates / self._block.weight
        effects = []
        for each in (rule, plain):
            deployed = self._index.rule(each.coef, each.cutoff)
            spread = float(deployed.margin_encoded(some.X).std()) or 1.0
            effects.append(deployed.explanation().effects(some.X) / spread)
        moved = effects[0] - effects[1]
        moved -= np.average(moved, axis=0, weights=some.weight)
        parts = np.maximum((some.weight * contrast[at]) @ moved, 0)
        shares = parts / (parts.sum() or 1)
        top = [k for k in np.argsort(-shares)[:4] if shares[k] >= 0.05]
        if not top or np.allclose(*(each.coef / np.abs(each.coef).max() for each in (rule, plain))):
            return []
        low = int(self._limits.low[gained.argmax()])
        within = self._block.cells @ self._gaps.mixed_members[low] / self._block.weight
        change = np.subtract(*(m / (m.std() or 1) for m in map(self._margins, (rule, plain))))
        inside = self._block.weight * within.clip(0, 1)
        revealed = auc(change, inside, self._block.weight - inside)
        warned = any(n.code == "group_proxy" and n.level == "warning" for n in self._index.notes)
        names = [self._encoder.columns[k].name for k in top]
        note = (Note.warning if revealed >= _REVEALING and not warned else Note)(
            "correction_columns",
            "The correction is carried by {listed}." + ("" if warned else _AS_PROXY),
            listed=", ".join(
                f"{name!r} ({shares[k]:.0%})" for name, k in zip(names, top, strict=True)
            ),
            columns=names,
            group=self._gaps.describe(low, titled=True),
            auc=revealed,
        )
        return [note]

    def _ties(self, found: PolicySearch) -> list[Note]:
        """Warn if tied rows leave the approval rate short or a scarce resource unspent."""
        selection, path, k = self._selection, found.path, found.chosen
        rate, heaviest = path.figures(k).approval_rate, selection.weight.max() * (1 - 1e-9)
        if (selection.approval_rate or 0) - rate > max(0.005, heaviest):
            text = "Only {rate:.1%} of these rows are approved, where the aim was {aim:.1%}. "
            aim = selection.approval_rate
            return [Note.warning("ties_at_cut", text + _TIED, rate=rate, aim=aim)]
        margins = found.rule.margin_encoded(self._block.X) if len(selection.most) else np.zeros(0)
        if selection.approval_rate is not None or not (margins <= 0).any():
            return []
        tied = np.isclose(margins, margins[margins <= 0].max(), rtol=1e-9, atol=0)
        used, most = np.array([amounts[k] for amounts in path.used.values()]), selection.most
        over = used + selection.use @ (selection.weight * tied) > most
        short = over & (used < 0.995 * most) & (tied.sum() > 1) & (selection.payoff @ tied > 0)
        text = "Only {spent:.1%} of {name!r} is spent, though more approvals would pay. " + _TIED
        names = list(path.used)
        return [
            Note.warning("ties_at_cut", text, spent=used[j] / most[j], name=names[j])
            for j in np.flatnonzero(short)
        ]


def _pooled(coef: Floats, ends: Floats, rows: Applicants) -> Floats:
    """Each level of an index, clipped to the ends, with its weight and its uses."""
    levels, place = np.unique(np.clip(rows.X.dense @ coef, *ends), return_inverse=True)
    amounts = rows.weight, *(rows.stakes.uses * rows.weight)
    return np.array([levels, *(np.bincount(place, values) for values in amounts)])


def _best_fair(exchange: Rule, path: PathFigures, first: int) -> int:
    """The most valuable rule that no other on the path disqualifies. Lost value is the cost."""
    gaps, costs = path.to_frame()["gap"].to_numpy()[first:].clip(0), -path.value[first:]
    order: list[int] = np.argsort(costs, kind="stable").tolist()
    return next(k for k in order if exchange.margins(costs[k], gaps[k], costs, gaps).max() <= 0)
