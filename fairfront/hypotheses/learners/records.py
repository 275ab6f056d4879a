"""Arrays and checks for the learners' records. Nothing in a record is run or handed to C code."""

import base64
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from fairfront.hypotheses.records import STRICT, require


class Record(BaseModel):
    model_config = STRICT


def pack(values: NDArray[Any], dtype: str) -> str:
    """Base64 of the values' bytes, a third of the size of their digits."""
    return base64.b64encode(values.astype(dtype).tobytes()).decode()


def unpack(text: str, dtype: str, shape: tuple[int, ...], name: str) -> NDArray[Any]:
    try:
        values = np.frombuffer(base64.b64decode(text, validate=True), dtype).reshape(shape)
    except ValueError:
        raise ValueError(f"{name} does not decode to the right number of values") from None
    require(np.isfinite(values).all(), f"{name} is not finite")
    return values
