"""What a result keeps for the library's own use, apart from its public attributes."""

from typing import Generic, TypeVar

Record = TypeVar("Record")


class Detailed(Generic[Record]):
    """A result whose last field is one plain record, which a job builds and the faces read."""

    _details: Record


def details(result: Detailed[Record]) -> Record:
    return result._details  # noqa: SLF001
