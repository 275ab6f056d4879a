"""A scorecard's table of points."""

import math
from numbers import Real

import pandas as pd

from fairfront.data.arrays import Floats
from fairfront.errors import InputError, unusable
from fairfront.hypotheses.features import Inputs
from fairfront.hypotheses.scorecard.bins import Bins
from fairfront.messages import Option


def points_table(
    inputs: Inputs, coef: Floats, intercept: float, base: float, odds: float, double: float
) -> pd.DataFrame:
    """Every column gets the same average points, so no constant is left to add."""
    features, columns = inputs.features, inputs.encoder.columns
    if not isinstance(features, Bins):
        text = "Only a scorecard has a table of points. Solve with {option}."
        raise InputError(text, option=Option("hypothesis", "scorecard"))
    for name, value, least in (("base", base, -math.inf), ("odds", odds, 0), ("double", double, 0)):
        if isinstance(value, bool) or not (isinstance(value, Real) and least < value < math.inf):
            wanted = "positive" if least == 0 else "finite"
            raise unusable(name, value, f"Pass a {wanted} number.")
    factor = double / math.log(2)
    average = intercept + features.reference(inputs.encoder).mapped.toarray()[0] @ coef
    each = (base + factor * (average - math.log(odds))) / len(columns)
    rows = [
        (column.name, label, each + factor * value)
        for column, bins, values in zip(
            columns, features.columns, features.values(coef), strict=True
        )
        for label, value in bins.listed(column, values)
    ]
    return pd.DataFrame(rows, columns=["feature", "bin", "points"])
