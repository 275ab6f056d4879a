"""Arrays and checks for the learners' records. Nothing in a record is run or handed to C code."""

import base64
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, ValidationError

from fairfront.errors import InputError


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, strict=True)

    @classmethod
    def checked(cls, record: object) -> Self:
        try:
            return cls.model_validate(record)
        except ValidationError as error:
            first = error.errors()[0]
            raise damaged(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def damaged(cause: str) -> InputError:
    return InputError(
        "The saved model is damaged ({cause}). Use an unedited copy, or fit it again.", cause=cause
    )


def require(holds: object, cause: str) -> None:
    if not holds:
        raise damaged(cause)


def pack(values: NDArray[Any], dtype: str) -> str:
    """Base64 of the values' bytes, a third of the size of their digits."""
    return base64.b64encode(values.astype(dtype).tobytes()).decode()


def unpack(text: str, dtype: str, shape: tuple[int, ...], name: str) -> NDArray[Any]:
    try:
        values = np.frombuffer(base64.b64decode(text, validate=True), dtype).reshape(shape)
    except ValueError:
        raise damaged(f"{name} does not decode to the right number of values") from None
    require(np.isfinite(values).all(), f"{name} is not finite")
    return values
