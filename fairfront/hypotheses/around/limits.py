"""A correction's coefficients as users limit them."""

from collections.abc import Mapping
from copy import copy
from typing import Any

from fairfront.data.arrays import Floats
from fairfront.programs.coefficients import Coefficients, Coordinates


class Correction(Coefficients):
    """``w`` and ``b``, without the columns ``v`` and ``s`` that follow the features."""

    def __init__(self, coordinates: Coordinates, centre: Floats) -> None:
        own = copy(coordinates)
        own.feature_names = coordinates.feature_names[:-2]
        super().__init__(own)
        self.coef, self.intercept = self.coef[:-2], self.coef[-2] - centre @ self.coef[:-2]

    def bounds(self, given: Mapping[Any, Any]) -> dict[Any, Any]:
        """The user's bounds, checked, and with positions from the end moved past those two."""
        for feature in given:
            self.coef_of(feature)
        return {k if isinstance(k, str) or k >= 0 else k - 2: pair for k, pair in given.items()}
