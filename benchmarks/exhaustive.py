"""Exhaustive search: a grid over every parameter of a class, refined at each imbalance.

It uses no derivative and no solver. Every model that it reports is a member of the class, so it
can prove an answer wrong. It can show one right only to within its own resolution.
"""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from benchmarks.definition import Cells

_COARSE_NODES = 30_000
_FINE_NODES = 64
_MOST_NODES = 128
_KEPT_NODES = 12
_ROUNDS = 36
_OWN_LEVELS = 12
_BETWEEN = 48
_PROJECTIONS = 4
_REACH = 1 / 50
_BATCH_SCORES = 40_000  # keeps the scores of a batch in cache


class Models(NamedTuple):
    """Members of a class. Each column of ``theta`` is one of them."""

    theta: np.ndarray
    loss: np.ndarray
    imbalance: np.ndarray

    def take(self, which) -> "Models":
        return Models(self.theta[:, which], self.loss[which], self.imbalance[which])

    def best_within(self, levels: np.ndarray) -> np.ndarray:
        """For each level, the position of the least loss at that imbalance or less; else −1."""
        front = _undominated(self.imbalance, self.loss)
        place = np.searchsorted(self.imbalance[front], levels, side="right") - 1
        return np.where(place < 0, -1, front[place])

    def least_loss(self, levels: np.ndarray) -> np.ndarray:
        return np.append(self.loss, np.inf)[self.best_within(levels)]


def join(*parts: Models) -> Models:
    return Models(*(np.concatenate(field, axis=-1) for field in zip(*parts, strict=True)))


@dataclass(frozen=True)
class Family:
    """A class of predictors on some cells, as a map from parameters to loss and imbalance."""

    cells: Cells
    design: np.ndarray
    axis: np.ndarray  # increasing values, from which each parameter's coarse grid is taken
    logistic: bool = False
    log_loss: bool = False

    def admit(self, theta: np.ndarray) -> np.ndarray:
        """Move each node that lies outside the class onto its boundary."""
        return theta

    def measure(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Loss and imbalance of each column of scores, or of logits if the class is logistic."""
        scores = 0.5 + 0.5 * np.tanh(values / 2) if self.logistic else values
        loss = self.cells.log_loss(values) if self.log_loss else self.cells.squared_loss(scores)
        return loss, self.cells.imbalance(scores)

    def models(self, theta: np.ndarray) -> Models:
        size, parts = max(_BATCH_SCORES // len(self.design), 64), []
        for start in range(0, theta.shape[1], size):
            some = self.admit(theta[:, start : start + size])
            parts.append(Models(some, *self.measure(self.design @ some)))
        return join(*parts)


class _Bounded(Family):
    def admit(self, theta):
        scores = self.design @ theta
        low, high = scores.min(axis=0), scores.max(axis=0)
        floor, ceiling = np.clip(low, 0, 1), np.clip(high, 0, 1)
        shrink = (ceiling - floor) / np.maximum(high - low, 1e-300)
        moved = theta * shrink
        moved[0] += floor - low * shrink
        return moved


@dataclass(frozen=True, kw_only=True)
class _Boxed(_Bounded):
    """The weights of the columns have limits too. Those hold 0, so shrinking keeps them."""

    to_theta: np.ndarray
    to_weights: np.ndarray
    limits: np.ndarray

    def admit(self, theta):
        # Clipping a weight alone would move the scores far, so the free weights make up for it.
        weights, limits = self.to_weights @ theta[1:], self.limits[:, :, None]
        joint, held = self.to_weights @ self.to_weights.T, np.zeros(weights.shape, dtype=bool)
        for _ in range(_PROJECTIONS):
            excess = weights - np.clip(weights, *limits)
            held[np.abs(excess).argmax(axis=0), np.arange(held.shape[1])] |= excess.any(axis=0)
            system = joint * (held.T[:, :, None] & held.T[:, None]) + 1e-9 * np.diag(
                joint.diagonal() + 1
            )
            pull = np.linalg.solve(system, (excess * held).T[:, :, None])[:, :, 0]
            weights = weights - joint @ pull.T
        weights = np.clip(weights, *limits)
        return super().admit(np.vstack([theta[:1], self.to_theta @ weights]))


class _Around(Family):
    """The first feature is a score ``s``. The values are shifts ``z`` in ``s + s(1 − s)·z``."""

    def admit(self, theta):
        s, z = self.cells.X[:, :1], self.design @ theta
        # Each is at most 1 in the class: the score's two bounds, and the widest shift.
        used = np.max([z * s, z * (s - 1), np.abs(z) / 100], axis=(0, 1))
        return theta / np.maximum(used, 1)

    def measure(self, values):
        s = self.cells.X[:, :1]
        return super().measure(s + s * (1 - s) * values)


class _Table(Family):
    def admit(self, theta):
        return np.clip(theta, 0, 1)


class _Simplex(Family):
    def admit(self, theta):
        weights = np.maximum(theta, 0)
        weights[:, weights.sum(axis=0) == 0] = 1
        return weights / weights.sum(axis=0)


def boosted_limits(rows: int, columns: int) -> np.ndarray:
    """The least and the greatest weight of each column, as docs/method.md states them."""
    reach = np.sqrt(rows) * _REACH
    high = np.array([1 + reach, reach, reach, (1 + reach) / 2, *[reach] * (columns - 4)])
    return np.array([[0, *-high[1:]], high])


def family(kind: str, cells: Cells, rows: int = 0) -> Family:
    """The class called ``kind`` in ``problems.CLASSES``. Only the boosted one needs ``rows``."""
    unit = np.linspace(0, 1, 201)
    if kind == "tabular":
        return _Table(cells, np.eye(len(cells.X)), unit)
    if kind == "mixture":
        return _Simplex(cells, cells.X, unit)
    X = cells.X[:, 1:] if kind == "around" else cells.X
    if kind in ("boosted", "around"):
        # Their columns are nearly collinear, which would leave a grid's valleys too narrow.
        left, values, _ = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
        X = left[:, values > 1e-9 * values[0]]
    spread = X.std(axis=0)
    standard = (X - X.mean(axis=0)) / np.where(spread > 0, spread, 1)
    design = np.column_stack([np.ones(len(standard)), standard])
    # Dense near zero, and wide enough to reach scores that are all but 0 or 1.
    wide = np.sinh(np.linspace(-4.5, 4.5, 201))
    if kind == "around":
        return _Around(cells, design, wide / 10)
    if kind == "boosted":
        to_theta = standard.T @ (cells.X - cells.X.mean(axis=0)) / len(X)
        maps = {"to_theta": to_theta, "to_weights": np.linalg.pinv(to_theta)}
        limits = boosted_limits(rows, cells.X.shape[1])
        return _Boxed(cells, design, wide / wide[-1], limits=limits, **maps)
    if kind == "linear":
        return _Bounded(cells, design, wide / wide[-1])
    if kind == "unbounded":
        return Family(cells, design, wide / 10)
    return Family(cells, design, wide, logistic=True, log_loss=kind == "logistic")


def search(family: Family, levels: np.ndarray, seed: int = 0) -> Models:
    """The undominated models of a grid refined at ``levels`` and at even levels of its own."""
    rng = np.random.default_rng(seed)
    size = family.design.shape[1]
    side = min(int(_COARSE_NODES ** (1 / size)), len(family.axis))
    values = family.axis[np.linspace(0, len(family.axis) - 1, side).round().astype(int)]
    found = _prune(family.models(np.array(np.meshgrid(*[values] * size)).reshape(size, -1)))
    width = 1.0 if family.logistic else 0.15
    found = _prune(join(found, _refine(family, found, np.full(4, np.inf), width, rng)))
    top = found.imbalance[found.loss.argmin()]
    own = [np.linspace(0, end, _OWN_LEVELS) for end in (top, found.imbalance.min())]
    levels = np.unique(np.concatenate([levels, *own]).round(12))
    levels = np.append(levels, np.inf)
    # The second pass starts from the best of any level, so a good basin spreads to its neighbours.
    for shrink in (1, 0.1):
        found = _prune(join(found, _refine(family, found, levels, width * shrink, rng)))
    ends = found.theta[:, _starts(found, levels)]
    between = ends[:, :-1, None] + np.diff(ends)[:, :, None] * np.linspace(0, 1, _BETWEEN)
    return _prune(join(found, family.models(between.reshape(size, -1))))


def _starts(found: Models, levels: np.ndarray) -> np.ndarray:
    best = found.best_within(levels)
    return np.where(best < 0, found.imbalance.argmin(), best)


def _refine(family: Family, found: Models, levels, width: float, rng) -> Models:
    """Move a small grid for each level to its best nodes, and reshape it to their spread."""
    centre = found.theta[:, _starts(found, levels)].T
    count, size = centre.shape
    side = max(round(_FINE_NODES ** (1 / size)), 2)
    lattice = np.array(list(product(np.linspace(-1, 1, side), repeat=size)))
    lattice /= lattice.std()
    # With many parameters, some corners stand for all.
    lattice = rng.permutation(lattice)[:_MOST_NODES] if len(lattice) > _MOST_NODES else lattice
    reach = width * (1 + np.abs(centre).max(axis=1) / 4)
    axes = reach[:, None, None] * np.eye(size)
    weights = np.log(_KEPT_NODES + 0.5) - np.log(np.arange(1, _KEPT_NODES + 1))
    weights /= weights.sum()
    seen = []
    for _ in range(_ROUNDS):
        # Turned at random, so that no valley stays between the grid's directions.
        nodes = lattice @ np.linalg.qr(rng.normal(size=(size, size)))[0]
        models = family.models((centre[:, None] + nodes @ axes).reshape(-1, size).T)
        loss, imbalance = models.loss.reshape(count, -1), models.imbalance.reshape(count, -1)
        best = np.argsort(_merit(loss, imbalance, levels), axis=1)[:, :_KEPT_NODES]
        within = np.where(imbalance <= levels[:, None], loss, np.inf).argmin(axis=1)
        kept = np.column_stack([best[:, :2], within]) + len(nodes) * np.arange(count)[:, None]
        seen.append(models.take(kept.ravel()))
        steps = nodes[best]
        centre = centre + ((weights @ steps)[:, None] @ axes)[:, 0]
        spread = (steps * weights[:, None]).transpose(0, 2, 1) @ steps
        axes = np.linalg.cholesky(0.85 * spread + 0.15 * np.eye(size), upper=True) @ axes
    return join(*seen)


def _merit(loss: np.ndarray, imbalance: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Rank each grid's nodes by loss, less its trend in imbalance, and by distance from the level.

    Ranking by loss among the nodes within the level would stall the grid against that boundary.
    """
    bound = np.isfinite(levels)[:, None]
    distance = np.where(bound, np.abs(imbalance - levels[:, None]), 0)
    loss = loss - loss.mean(axis=1, keepdims=True)
    moved = imbalance - imbalance.mean(axis=1, keepdims=True)
    variance = (moved**2).mean(axis=1, keepdims=True) + 1e-40
    rest = loss - bound * moved * (loss * moved).mean(axis=1, keepdims=True) / variance
    return rest / (rest.std(axis=1, keepdims=True) + 1e-20) + distance / np.sqrt(variance)


def _undominated(key: np.ndarray, loss: np.ndarray) -> np.ndarray:
    order = np.lexsort((loss, key))
    least = np.minimum.accumulate(loss[order])
    return order[np.append(True, least[1:] < least[:-1])]


def _prune(models: Models) -> Models:
    """Drop each model that another beats as a challenger in every direction."""
    keys = (models.imbalance, -models.imbalance, np.abs(models.imbalance))
    return models.take(np.unique(np.concatenate([_undominated(k, models.loss) for k in keys])))
