"""A row's term of log loss plus ``λI``, as a function of its logit, and parabolas under it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from fairfront.data.arrays import Bools, Floats
from fairfront.measures.losses import logit_losses

# Where a range is cut, as shares of its length.
_CUTS = (1 / 32, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1)
# Over a shorter range, the rise above a tangent would be lost in rounding.
_SHORTEST = 0.05


def clip_to_envelope(z: Floats, mu: Floats) -> tuple[Floats, Bools]:
    """Logits moved back to where their term leaves its convex envelope, and which ones moved.

    The envelope of ``softplus(z) − yz + μσ(z)`` is its tangent where ``σ > 1/μ`` (slope ``1 − y``),
    or for negative ``μ`` where ``σ < 1 − 1/|μ|`` (slope ``−y``).
    """
    side = np.sign(mu)
    steep = np.abs(mu) > 1
    edge = -side * np.log(np.where(steep, np.abs(mu) - 1, 1))
    bent = steep & (side * (z - edge) > 0)
    return np.where(bent, edge, z), bent


@dataclass(frozen=True)
class RowTerms:
    """``softplus(z) − label·z + mu·σ(z)`` for each row, or its convex envelope."""

    label: Floats
    mu: Floats
    envelope: bool = False

    def at(self, z: Floats) -> tuple[Floats, Floats, Floats]:
        """The value, and the first and second derivatives."""
        inner, bent = clip_to_envelope(z, self.mu) if self.envelope else (z, np.False_)
        score = expit(inner)
        slope = score - self.label + self.mu * score * (1 - score)
        value = logit_losses(inner, score, 1.0, self.label) + self.mu * score + slope * (z - inner)
        return value, slope, np.where(bent, 0, self._second(score))

    def _second(self, score: Floats) -> Floats:
        return score * (1 - score) * (1 + self.mu * (1 - 2 * score))

    def curvature(self, z: Floats, down: Floats, up: Floats) -> Floats:
        """An ``a`` that keeps the tangent at ``z``, plus ``aΔ²/2``, under the term in a range."""
        return np.minimum(*(self._one_side(z, reach, s) for reach, s in ((down, -1), (up, 1))))

    def _one_side(self, z: Floats, reach: Floats, side: int) -> Floats:
        value, slope, second = self.at(z)
        trough, depth = self._trough()
        near = rise = turn = np.zeros(len(z))
        least = np.full(len(z), np.inf)
        for cut in _CUTS:
            far = cut * np.maximum(reach, _SHORTEST)
            far_value, far_slope, far_second = self.at(z + side * far)
            # The second derivative has one local minimum, so a piece's least is there or at an end.
            holds = (near <= side * (trough - z)) & (side * (trough - z) <= far)
            low = np.minimum(np.minimum(second, far_second), np.where(holds, depth, np.inf))
            least = np.minimum(least, _least_ratio(near, far, rise, turn, low))
            rise, turn = far_value - value - side * slope * far, side * (far_slope - slope)
            near, second = far, far_second
        return least

    def _trough(self) -> tuple[Floats, Floats]:
        """Where the second derivative is most negative, and its value; infinite if it never is."""
        steep = (np.abs(self.mu) > 1) & (not self.envelope)
        mu = np.where(steep, self.mu, 2)
        centred = (np.sqrt(1 + 3 * mu**2) + 1) / (3 * mu)  # 2σ − 1
        depth = self._second((1 + centred) / 2)
        return 2 * np.arctanh(centred.clip(-1 + 1e-15, 1 - 1e-15)), np.where(steep, depth, np.inf)


def _least_ratio(near: Floats, far: Floats, rise: Floats, turn: Floats, low: Floats) -> Floats:
    """The least ``2(rise + turn·x + low·x²/2)/Δ²`` from near to far, where ``x = Δ − near``."""
    if not near.any():
        return low
    # The ratio is a quadratic in u = 1/Δ.
    a, b = 2 * (rise - turn * near) + low * near**2, 2 * (turn - low * near)
    vertex = (-b / (2 * np.maximum(a, 1e-100))).clip(1 / far, 1 / near)
    return np.asarray(low + np.min([u * (a * u + b) for u in (1 / far, vertex, 1 / near)], axis=0))
