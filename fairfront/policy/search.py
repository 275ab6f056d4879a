"""The search for the most valuable rule of a ``Selection``, with a margin for new people.

The linear program gives a start. The coefficients are then fitted on decisions smoothed by a
sigmoid, but every figure and verdict is of the hard rule.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize
from scipy.special import expit, ndtr, ndtri

from fairfront.linalg.matrix import Floats
from fairfront.policy.selection import PENALTY, Candidate, Selection

_ALLOWANCE = 0.15  # standard errors added to the margin, fixed by simulation
_HARD = 1.8  # a hard rule has 1.5 times the optimism of a smooth one; the rest by simulation
_ROUNDS, _HALVINGS = 8, 8
_CLOSE = 0.002  # a rule with less slack to spare than this is not refitted
_FAR = 9.0  # in spreads, standard errors or slack: so far that it stands for no limit
_PATH_STEP = 0.02  # in slack. Between fitted rules further apart, a path has mixes of them
_SPARE_ROWS = 1.1  # at the bare number of rows, half of all samples would still be refused
_LEAST_GROWTH = 1.5  # a sample that is barely larger than one just refused would fare alike


class Answer(NamedTuple):
    """If not ``met``, ``rule`` is the nearest found; it may even break a resource limit."""

    rule: Candidate
    met: bool
    rows_needed: int | None = None  # when only the margin is missing, and more rows would give it


@dataclass(frozen=True, eq=False)
class Search:
    """Rules that meet the limits on new people with some ``confidence``, or else on these rows.

    With no confidence, they keep the slack that is ``wanted``.
    """

    problem: Selection
    confidence: float | None = None
    wanted: Floats | float = 0.0

    @cached_property
    def baseline(self) -> Candidate:
        """The best rule with no target: the class's own score, unless a resource needs a price."""
        p, rankings = self.problem, self.problem.rankings
        if not len(p.most) or p.affordable(replace(p, most=p.most + np.inf).plain):
            return p.plain
        if rankings.priced:
            # Only a target may move the columns that follow the payoff and the uses.
            held = np.arange(len(rankings.score)) > len(p.most)
            lower, upper = np.where(held, rankings.score, [rankings.lower, rankings.upper])
            rankings = replace(rankings, lower=lower, upper=upper, priced=False)
            return Search(replace(p, rankings=rankings)).baseline
        start = p.start(p.duals_without_target)
        rules = [p.plain, start, *Search(p, wanted=-np.inf).refit(start), *p.single_columns]
        return max(rules, key=lambda rule: (p.affordable(rule), p.objective(rule)))

    def solve(self) -> Answer:
        """The most valuable rule found that passes."""
        p, baseline = self.problem, self.baseline
        if self.passes(baseline) or not (p.approval_rate or baseline.approval_rate):
            return Answer(baseline, self.passes(baseline))
        rules = [baseline, *self.refit(p.start(p.duals))]
        if not any(map(self.passes, rules)):
            rules += self.refit(baseline)
        best = self._or_single_column(self._or_wider(self.best(rules)))
        if self.passes(best):
            return Answer(self._polished(best, rules), True)
        return Answer(best, False, self._rows_needed([*filter(p.affordable, [best, *rules])]))

    def path(self, steps: int, chosen: Candidate) -> list[Candidate]:
        """From the baseline to the fairest found, each fairer than the last, and ``chosen``."""
        p, first = self.problem, self.baseline

        def unfairness(rule: Candidate) -> float:
            return max(float((p.limits.parity - rule.slack).max()), 0)

        rules, least = [first], unfairness(first)
        for level in np.linspace(least, 0, steps + 1)[1:] if least else ():
            step = Search(p, wanted=p.limits.parity - level)
            rules.append(step.best(step.refit(rules[-1], 2)))
            if unfairness(rules[-1]) > level + 2 * least / steps:
                break
        for one, other in pairwise(rules.copy()):
            pieces = round(abs(unfairness(one) - unfairness(other)) / _PATH_STEP)
            rules += [self._mix(one, other, k / pieces) for k in range(1, pieces)]
        path = [first]
        for rule in sorted([chosen, *rules, *p.single_columns], key=p.objective, reverse=True):
            fairer = unfairness(rule) < least - _CLOSE and p.affordable(rule)
            if rule not in path and (rule is chosen or fairer):
                path, least = [*path, rule], min(unfairness(rule), least)
        return path

    def passes(self, rule: Candidate) -> bool:
        return self._spare(rule) >= 0

    def best(self, rules: list[Candidate]) -> Candidate:
        """The most valuable rule that passes, or else the nearest. The first wins a tie."""
        objective = self.problem.objective
        return max(rules, key=lambda rule: (min(self._spare(rule), 0), objective(rule)))

    def prices(self, rule: Candidate) -> Floats:
        """The value of one more unit of the approval rate, of each resource and of each slack."""
        if rule.prices is not None:
            return rule.prices
        aim = np.minimum(self.need(rule), -_FAR if rule is self.baseline else rule.slack)
        return _Smoothed(self.problem, rule, np.pad(aim, (len(rule.used), 0))).fit().prices

    def _spare(self, rule: Candidate) -> float:
        """At least 0 if the rule will do, and otherwise how far it is from that."""
        spare = float((rule.slack - self.need(rule)).min()) + 1e-12
        if self.problem.affordable(rule):
            return spare
        return min(spare, 0) - 1e3 * (1 - float(self.problem.unused(rule.used).min(initial=0)))

    # Ways to a better rule

    def refit(self, rule: Candidate, rounds: int = _ROUNDS) -> list[Candidate]:
        """Fit on smoothed decisions, shift the sums onto the hard rule's, and fit again."""
        p, n_uses, rules, missed = self.problem, len(rule.used), [], 0

        def aim(rule: Candidate) -> Floats:
            return np.clip(self.need(rule), -_FAR, p.limits.parity + rule.optimism.clip(0))

        # Aim a little inside, so that whole rows fit, and further each time that they do not.
        inside = np.append(np.zeros(n_uses), np.full(len(rule.slack), _CLOSE / 4))
        for k in range(rounds):
            fit = _Smoothed(p, rule, inside + np.pad(aim(rule), (n_uses, 0))).fit()
            rule = p.cut(fit.coef, near=fit.cutoff)
            prices = fit.prices if fit.reached else None
            rule = replace(rule, optimism=rule.optimism + fit.optimism, prices=prices)
            rules.append(rule)
            passed, unused = any(map(self.passes, rules)), p.unused(rule.used)
            missed = 0 if fit.reached else missed + 1
            tight = 0 <= self._spare(rule) < _CLOSE or (passed and k >= rounds // 2)
            spent = (unused[fit.prices[1 : 1 + n_uses] > 0] < _CLOSE / 2).all()
            if (tight and spent) or (missed > 2 and not passed):
                break
            # Even the nearest rule to a target out of reach must keep within the resources.
            inside[:n_uses] += (1 + missed) * np.maximum(-unused, 0)
            if k > 1 and not passed:
                inside += np.append(-unused, aim(rule) - rule.slack).clip(0) * k / 2
        return rules

    def _or_wider(self, best: Candidate) -> Candidate:
        """More approvals narrow every ratio and its error, so a rule that fails may try those."""
        if self.passes(best) or self.problem.approval_rate is not None:
            return best
        wider = self._between(best, replace(self._fullest(best), prices=None))
        # To lose money for the sake of the margin alone is worse than to ask for more rows.
        if wider.value < 0 < best.value and self._rows_needed([best]):
            return best
        return self.best([best, wider])

    def _or_single_column(self, best: Candidate) -> Candidate:
        """This rule, or the ranking by one column that does better."""
        p = self.problem
        for single in p.single_columns:
            rule = best
            # Under the new rule's own margin the best cut may move, so cut again.
            for _ in range(1 if p.approval_rate else 2):
                if self.passes(best) and p.objective(single) <= p.objective(best):
                    break
                rule = p.cut(single.coef, self.need(rule))
                # For the margin alone, neither lose money nor most of what more rows would keep.
                poor = self.confidence and best.value > max(2 * rule.value, 0)
                if not (poor and (rule.value < 0 or self._rows_needed([best]))):
                    best = self.best([best, rule])
        return best

    def _polished(self, best: Candidate, rules: list[Candidate]) -> Candidate:
        """Use up what a passing rule leaves of its slack and of the resources."""
        p = self.problem
        better = [rule for rule in rules if p.objective(rule) > p.objective(best)]
        if better and (self._spare(best) > _CLOSE or len(p.most)):
            best = self._between(self.best(better), best)
        return self.best([best, self._fullest(best)]) if len(p.most) else best

    def _fullest(self, rule: Candidate) -> Candidate:
        """The same ranking, with as many approved as the terms allow."""
        fullest = self.problem.cut(rule.coef, near=-np.inf)
        return replace(fullest, optimism=rule.optimism, prices=rule.prices)

    def _between(self, bad: Candidate, good: Candidate) -> Candidate:
        """Bisect the line between a rule that fails and one that passes."""
        rules, low, high = [good], 0.0, 1.0
        for _ in range(_HALVINGS):
            t = (low + high) / 2
            rules.append(self._mix(bad, good, t))
            low, high = (low, t) if self.passes(rules[-1]) else (t, high)
        return self.best(rules)

    def _mix(self, one: Candidate, other: Candidate, t: float) -> Candidate:
        """A rule on the line between two. The class's limits are convex, so they hold on it."""
        cutoff = (1 - t) * one.cutoff + t * other.cutoff
        rule = self.problem.cut((1 - t) * one.coef + t * other.coef, near=cutoff)
        if one.prices is not None and other.prices is not None:
            rule = replace(rule, prices=(1 - t) * one.prices + t * other.prices)
        return replace(rule, optimism=np.maximum(one.optimism, other.optimism))

    # The margin

    def need(self, rule: Candidate) -> Floats:
        """The slack at which the limits' chances of failing add up to ``1 - confidence``."""
        if self.confidence is None:
            return np.zeros(len(rule.slack)) + self.wanted
        shown, risk = self._z_scores(rule, self.confidence), 1 - self.confidence
        above = shown - shown.min()
        z = optimize.brentq(lambda z: ndtr(-z - above).sum() - risk, -_FAR, _FAR)
        return np.asarray(rule.slack + (z - shown) * rule.error).clip(0)

    def _z_scores(self, rule: Candidate, confidence: float, factor: float = 1.0) -> Floats:
        """Each slack in standard errors, less optimism and skew, at ``factor`` times the rows."""
        parity, first = self.problem.limits.parity, self.baseline.slack
        # Noise between folds looks like fairness, so a group that began behind gains none by it.
        # The other side may gain one error at most, since the optimism is itself an estimate.
        optimism = np.maximum(rule.optimism, np.where(first < parity, 0, -rule.error))
        # Pushing a group past equal rates earns nothing, or any sample could be made to pass.
        slack = np.minimum(rule.slack - optimism / factor, np.maximum(parity, first))
        skew = np.maximum(-rule.skew, 0) * (2 * ndtri(confidence) ** 2 + 1) / 6  # Cornish–Fisher
        root = np.sqrt(factor)
        return np.asarray(slack * root / rule.error - skew / root - _ALLOWANCE)

    def _rows_needed(self, rules: list[Candidate]) -> int | None:
        """About how many rows it would take for one of these rules, fitted again, to pass."""
        if self.confidence is None:
            return None
        parity, refitted = self.problem.limits.parity, []
        for rule in rules:
            # Where equal rates are within reach of new people, more rows would land on them.
            expected = rule.slack - rule.optimism.clip(0)
            reached = np.maximum(expected + rule.error / 4, self.baseline.slack) >= parity
            slack = np.maximum(rule.slack, np.where(reached, parity, -np.inf))
            refitted.append(replace(rule, slack=slack, optimism=rule.optimism * ~reached))
        for factor in 1.05 ** np.arange(142):  # up to a thousand times the rows
            scores = (self._z_scores(rule, self.confidence, factor) for rule in refitted)
            if any(ndtr(-z).sum() <= 1 - self.confidence for z in scores):
                rows = max(_SPARE_ROWS * factor, _LEAST_GROWTH) * len(self.problem.weight)
                return int(float(f"{rows:.2g}"))
        return None


class _Fit(NamedTuple):
    """The optimum of the smoothed problem, and whether it reached its aim."""

    coef: Floats
    cutoff: float
    optimism: Floats
    prices: Floats
    reached: bool


class _Smoothed:
    """The problem near one rule, with smoothed decisions whose sums start at that rule's own.

    The variables ``x`` are a step in the coefficients, a move of the cut in spreads, and what the
    resources and the slacks fall short by. The *figures* are the objective; the approval rate less
    its target; and each resource's unused share and each slack, less their ``aim``.
    """

    def __init__(self, problem: Selection, rule: Candidate, aim: Floats) -> None:
        self._problem = p = problem
        self._origin = coef = rule.coef if p.spread(rule.coef) > 1e-50 else p.scale / p.sd
        self._level = float(np.clip((rule.cutoff - p.mean @ coef) / p.spread(coef), -_FAR, _FAR))
        # Steps are whitened, so collinear columns cost the optimiser nothing.
        correlation = p.cov / np.outer(p.sd, p.sd) + 0.01 * np.eye(len(coef))
        self._step = linalg.inv(linalg.cholesky(correlation)) * p.scale / p.sd[:, None]
        hard = np.concatenate([[rule.value, rule.approval_rate], rule.used, rule.rates])
        self._offset = hard - p.drawn_ledger @ self._decisions(np.zeros(len(coef) + 3))[2]
        self._aim = np.append([0, p.approval_rate or 0], aim)
        # What falling short costs the objective, and gives to the resources and to the slacks.
        relief = np.array([[-1, -1], [0, 0], [0.1 / PENALTY, 0], [0, 1 / PENALTY]])
        self._relief = np.repeat(relief, [1, 1, len(rule.used), len(rule.slack)], axis=0)

    def _decisions(self, x: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """The coefficients, the standardised index, the smoothed decisions, and their slopes."""
        p, coef = self._problem, self._origin + self._step @ x[:-3]
        index = p.drawn_columns @ (coef / p.spread(coef))
        soft = expit((index - self._level - x[-3]) / p.width)
        return coef, index, soft, soft * (1 - soft) / p.width

    def _figures(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        """The figures, their gradients in ``x``, and their gradients in the ledger's sums."""
        p, (coef, index, soft, slope) = self._problem, self._decisions(x)
        totals, rates = np.split(p.drawn_ledger @ soft + self._offset, [len(p.size)])
        spread, pulled = p.spread(coef), p.drawn_ledger * slope
        growth = p.cov @ coef / spread**2  # of the spread's logarithm
        moves = pulled @ p.drawn_columns / spread - np.outer(pulled @ index, growth)
        by_sum = np.zeros((len(self._aim), len(pulled)))
        by_sum[: len(totals), : len(totals)] = np.diag(np.r_[1 / p.size[:2], -1 / p.size[2:]])
        by_sum[len(totals) :, len(totals) :] = p.limits.gradient(rates)
        figures = np.r_[totals[:2] / p.size[:2], p.unused(totals[2:]), p.limits.slack(rates)]
        figures += self._relief @ x[-2:] - self._aim
        slopes = np.c_[by_sum @ moves @ self._step, -by_sum @ pulled.sum(axis=1), self._relief]
        # The rule has no scale, so a faint pull holds it near the class's own.
        drift, pull = np.log(spread / p.scale), 1.0 if p.rankings.fixed_scale else 0.01
        figures[0] -= pull * drift**2
        slopes[0, :-3] -= 2 * pull * drift * growth @ self._step
        return figures, slopes, by_sum

    def fit(self) -> _Fit:
        """Maximise the smoothed value. The multipliers of what binds there are the prices."""
        p, (x, coef, normals) = self._problem, self._maximise()
        figures, slopes, by_sum = self._figures(x)
        binding = np.append([False, p.approval_rate is not None], figures[2:] < 1e-4)
        held, multipliers = np.vstack([slopes[binding], normals])[:, :-2], np.zeros(len(figures))
        if len(held):
            multipliers[binding] = linalg.lstsq(held.T, -slopes[0, :-2])[0][: binding.sum()]
        pull = self._self_influence(x, (by_sum[0] + multipliers @ by_sum) @ p.drawn_ledger, held)
        optimism = by_sum[len(p.size) :] @ (p.drawn_ledger @ pull) * len(pull) / len(p.weight)
        cutoff = float(p.mean @ coef + (self._level + x[-3]) * p.spread(coef))
        prices = multipliers * p.size[0] / np.append(p.size, np.ones(len(optimism)))
        prices = np.append(-prices[1], prices[2:].clip(0))
        return _Fit(coef, cutoff, optimism, prices, bool(x[-2:].sum() < 1e-3))

    def _maximise(self) -> tuple[Floats, Floats, Floats]:
        """The optimum, its coefficients, and the normals of the class's limits that bind there."""
        p, start = self._problem, np.zeros(len(self._origin) + 3)
        # The optimiser asks for each figure and gradient of a point in turn.
        at = lru_cache(1)(lambda key: self._figures(np.frombuffer(key)))

        def part(rows: slice | int, sign: int = 1) -> dict[str, Any]:
            return {
                "fun": lambda x: sign * at(x.tobytes())[0][rows],
                "jac": lambda x: sign * at(x.tobytes())[1][rows],
            }

        limits: list[Any] = [part(slice(2, None)) | {"type": "ineq"}]
        if p.approval_rate is not None:
            limits.append(part(slice(1, 2)) | {"type": "eq"})
        x, bounds = start, [(-_FAR, _FAR)] * (len(start) - 2) + [(0, None)] * 2
        for _ in range(_ROUNDS):
            halfspaces = np.reshape(p.halfspaces, (-1, len(self._origin) + 1))
            normals = np.pad(halfspaces[:, :-1] @ self._step, ((0, 0), (0, 3)))
            length = np.maximum(linalg.norm(normals, axis=1), 1e-300)
            normals /= length[:, None]
            ends = halfspaces @ np.append(self._origin, 1) / length
            linear = [optimize.LinearConstraint(normals, -ends)] if len(ends) else []
            x = optimize.minimize(
                **part(0, sign=-1),
                x0=x,
                method="SLSQP",
                bounds=bounds,
                constraints=limits + linear,
                options={"maxiter": 60, "ftol": 1e-6},
            ).x
            x = x if np.isfinite(x).all() else start
            wanted = self._origin + self._step @ x[:-3]
            back = (coef := p.allowed(wanted)) - wanted
            if not p.rankings.project or p.spread(back) < 1e-3 * p.spread(wanted):
                break
            p.halfspaces.append(np.append(back, -back @ coef))
        return x, coef, normals[normals @ x + ends < 1e-5]

    def _self_influence(self, x: Floats, priced: Floats, held: Floats) -> Floats:
        """How far each row moved its own decision: leaving it out, to first order.

        The fit is locally a regression of the priced payoff on the columns, among rows near the
        cut, in the directions that no binding limit holds.
        """
        p, (coef, index, _, slope) = self._problem, self._decisions(x)
        near = p.drawn_ledger[1] * slope
        free = linalg.null_space(np.vstack([held, np.append(p.cov @ coef @ self._step, 0)]))
        moves = np.c_[p.drawn_columns @ self._step / p.spread(coef), -np.ones(len(index))] @ free
        gram = moves.T @ (moves * near[:, None]) + 1e-6 * np.eye(free.shape[1])
        leverage = ((moves @ linalg.inv(gram)) * moves).sum(axis=1)
        centred = index - near @ index / (near.sum() + 1e-300)
        # A gradient that is pure noise would give a rise of this size, so none can be less.
        noise = np.sqrt((priced * slope) ** 2 @ leverage / (near.sum() + 1e-300))
        rise = max((priced * slope) @ centred / (near @ centred**2 + 1e-300), noise, 1e-300)
        return np.asarray(np.clip(_HARD * slope**2 * leverage * priced / rise, -0.5, 0.5))
