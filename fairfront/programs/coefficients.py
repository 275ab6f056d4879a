"""A model's coefficients as cvxpy variables: as solvers see them, and as users do."""

import difflib
from numbers import Integral
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse as sp

from fairfront.data.basis import Basis
from fairfront.data.containers import as_column, as_numbers
from fairfront.data.rows import add
from fairfront.errors import InputError
from fairfront.messages import listing
from fairfront.programs.solvers import LOCK

# Weights whose sum is this small beside their sizes cancel, but for rounding.
_CANCELLED = 1e-12


class Coordinates:
    """The variable ``standard``, and the maps from it to the other forms of a model."""

    def __init__(self, basis: Basis, names: tuple[str, ...], n_rows: int, linear: bool) -> None:
        if not names:
            raise InputError("There are no features, so no coefficient to limit. Pass some.")
        self.feature_names = names
        self.basis, self.n_rows, self.linear = basis, n_rows, linear
        # Solvers see the mean score and the standardised coefficients, one for every column:
        # dropping a collinear column would change the class once its coefficient is limited.
        self.standard = cp.Variable(1 + len(names))
        spread = np.where(basis.spread > 0, basis.spread, 1.0)
        self.to_packed = np.diag(np.concatenate([[1], 1 / spread]))
        self.to_packed[0, 1:] = -basis.mean / spread
        self.varying = 1 + np.flatnonzero(basis.spread)
        self.unit = spread * basis.packing.unit
        to_theta = basis.from_packed @ self.to_packed
        self.to_theta = sp.csr_array(np.where(np.abs(to_theta) < 1e-13, 0, to_theta))

    def positions(self, feature: object) -> list[int]:
        """With interactions, a feature's name stands for its coefficient in every group."""
        names = self.feature_names
        if isinstance(feature, Integral) and not isinstance(feature, bool):
            if -len(names) <= int(feature) < len(names):
                return [int(feature) % len(names)]
            raise InputError(
                f"There is no feature at position {feature}. Use 0 to {len(names) - 1}, "
                "or a name as text."
            )
        found = [k for k, n in enumerate(names) if feature in (n, n.partition(" × group=")[0])]
        if found:
            return found
        close = [name for name in names if name.startswith(f"{feature}=")]
        if not close and "=" in str(feature):
            # Of two levels only the second is a feature.
            column = str(feature).partition("=")[0]
            close = [name for name in names if name.startswith(f"{column}=")]
            close = difflib.get_close_matches(str(feature), close, n=3, cutoff=0)
        close = close or difflib.get_close_matches(str(feature), names, n=3)
        hint = f"Did you mean {listing(close)}?" if close else f"They are {listing(names)}."
        raise InputError(f"{feature!r} is not one of the {len(names)} features. {hint}")


class Coefficients:
    """A model's coefficients as cvxpy expressions, in the units of ``X``.

    Attributes
    ----------
    coef : expression, shape (n_features,)
    intercept : scalar expression
    feature_names : tuple of str
    """

    def __init__(self, coordinates: Coordinates) -> None:
        self._coordinates, self.feature_names = coordinates, coordinates.feature_names
        basis, unit, standard = coordinates.basis, coordinates.unit, coordinates.standard
        self.coef = cp.multiply(1 / unit, standard[1:])
        centre = basis.packing.shift + basis.packing.unit * basis.mean
        self.intercept = np.concatenate([[1], -centre / unit]) @ standard

    def coef_of(self, feature: str | int) -> Any:
        """One coefficient, by name or position."""
        found = self._coordinates.positions(feature)
        return self.coef[found[0] if len(found) == 1 else found]

    def mean_score(self, weights: Any = None) -> Any:
        """The mean score of the training rows, weighted by ``weights`` times ``sample_weight``.

        As in ``numpy.average``, weights may have either sign, and their sum is divided out. So a
        total, such as a profit, is ``weights.sum() * mean_score(weights)``.
        """
        at, name = self._coordinates, "The weights argument of mean_score"
        if not at.linear:
            raise InputError(
                "mean_score is not convex in a logistic model's coefficients. Use Linear, "
                "or limit the volume with a threshold afterwards."
            )
        rows, sums = at.basis.rows, np.concatenate([[1], at.basis.mean])
        if weights is not None:
            values = as_numbers(as_column(weights, name), name)
            if len(values) != at.n_rows:
                raise InputError(f"{name} has {len(values):,} rows. Pass one for each row of X.")
            signed = np.array([values, np.abs(values)])
            ((sums, size),) = rows.fold(lambda b: (b.X.sums(signed[:, b.index] * b.weight),), add)
            if not abs(sums[0]) > _CANCELLED * size[0]:
                raise InputError(
                    "The weights of mean_score are all zero or sum to zero, so they give no mean. "
                    "For a contrast, subtract two means: m.mean_score(a) - m.mean_score(b)."
                )
        with LOCK:
            return (sums / sums[0] @ at.to_packed) @ at.standard
