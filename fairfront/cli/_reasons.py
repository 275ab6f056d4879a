"""The columns that ``predict --reasons`` adds."""

from typing import Any

from fairfront.messages import Note


def reason_columns(table: Any, score_column: str) -> tuple[dict[str, Any], Note]:
    """From a model's table of reasons: the columns to write, and what they are measured from.

    "No reason" is empty text, so that every part of a folder has the same types.
    """
    columns = {
        f"{score_column}_{name}": values.fillna("") if values.dtype == "string" else values
        for name, values in table.items()
    }
    return columns, table.attrs["note"]
