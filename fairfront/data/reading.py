"""How a file's cells became a column's values. A model keeps this, to read new rows alike."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from fairfront.data import numerals

_KEY = "fairfront.readings"


@dataclass(frozen=True)
class Reading:
    """How one column was read.

    Attributes
    ----------
    missing_codes
        The user's own words and numbers for a missing value.
    unit
        "%", a currency sign, "days" for a duration, or "". `None` if it was not recorded.
    decimal
        The decimal mark, if the user gave it.
    words_are_missing
        Whether any cell without a number counted as missing.
    """

    missing_codes: tuple[str, ...] = ()
    unit: str | None = ""
    decimal: str | None = None
    words_are_missing: bool = False

    def without_codes(self, values: pd.Series) -> pd.Series:
        """A column that was given in Python, with durations as days and its codes as missing."""
        if self.unit == "days" and values.dtype.kind == "m":
            values = (values / pd.Timedelta(days=1)).astype(float)
        if values.dtype.kind in "iuf":
            codes = numerals.values(pa.array(self.missing_codes, pa.string()))
            codes /= 100 if self.unit == "%" else 1
            if values.dtype.kind == "f":  # as a float32, -9.9 is another number
                codes = codes.astype(np.dtype(f"f{getattr(values.dtype, 'itemsize', 8)}"))
            return values.mask(np.isin(values.to_numpy(float, na_value=np.nan), codes))
        rows, found = pd.factorize(values)
        texts = pa.array([str(value).strip() for value in found], pa.string())
        return values.mask(np.append(numerals.is_code(texts, self.missing_codes), False)[rows])


class Readings(dict[str, Reading]):
    """By column. They travel in a data frame's ``attrs``, through any job, to the encoder."""

    @classmethod
    def of(cls, X: Any) -> Self:
        return cls(X.attrs.get(_KEY, {}) if isinstance(X, pd.DataFrame) else {})

    def attach(self, frame: pd.DataFrame) -> pd.DataFrame:
        frame.attrs[_KEY] = self
        return frame

    def __deepcopy__(self, memo: object) -> Self:
        return self  # pandas copies attrs for each column that is taken
