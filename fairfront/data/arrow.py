"""Arrow's layouts, and what pandas keeps in them."""

from typing import Any

import pandas as pd
import pandas.core.arrays.arrow.extension_types  # so that Arrow knows a stored period
import pyarrow as pa
import pyarrow.compute as pc


def to_pandas(values: Any) -> Any:
    """Arrow, Polars or pandas as pandas that can be worked on. Anything else is left alone."""
    if isinstance(values, pa.RecordBatch):
        values = pa.Table.from_batches([values])
    if isinstance(values, pa.Table):
        # pandas cannot parse its own record of a dictionary's type, so the type is given.
        values = plain_table(values).to_pandas(
            types_mapper=lambda t: pd.ArrowDtype(t) if pa.types.is_dictionary(t) else None
        )
    elif isinstance(values, pa.Array | pa.ChunkedArray):
        values = _plain_arrow(values)
    return _plain_pandas(values.to_pandas() if hasattr(type(values), "to_pandas") else values)


def _plain_arrow(values: Any) -> Any:
    """The same values, out of the layouts that pandas, or Arrow itself, cannot work on."""
    stored = values.type
    if pa.types.is_run_end_encoded(stored):
        return _plain_arrow(pc.run_end_decode(values))
    if pa.types.is_dictionary(stored):
        text = pa.types.is_string_view(stored.value_type)
        kind = pa.large_string() if text else stored.value_type
        values = values.cast(pa.dictionary(pa.int32(), kind, stored.ordered))
        # pandas sees a null only among the indices, and not in the dictionary.
        hidden = any(chunk.dictionary.null_count for chunk in getattr(values, "chunks", [values]))
        return values.cast(kind).dictionary_encode() if hidden else values
    simpler = {
        pa.string_view(): pa.large_string(),
        pa.binary_view(): pa.large_binary(),
        pa.float16(): pa.float32(),
    }
    return next((values.cast(new) for old, new in simpler.items() if stored == old), values)


def plain_table(table: pa.Table) -> pa.Table:
    columns = [_plain_arrow(column) for column in table.columns]
    return (
        pa.table(columns, table.column_names, metadata=table.schema.metadata) if columns else table
    )


def _plain_pandas(values: Any) -> Any:
    if isinstance(getattr(values, "dtype", None), pd.ArrowDtype):
        series = pd.Series(values)
        array = pd.arrays.ArrowExtensionArray(_plain_arrow(pa.array(series.array)))
        return pd.Series(array, series.index, name=series.name)
    if isinstance(values, pd.DataFrame):
        backed = [k for k, dtype in enumerate(values.dtypes) if isinstance(dtype, pd.ArrowDtype)]
        values = values.copy(deep=False) if backed else values
        for k in backed:
            values.isetitem(k, _plain_pandas(values.iloc[:, k]).array)
    return values


def stored_index(values: Any) -> list[str]:
    """The named columns of an Arrow table or schema that pandas takes for its index."""
    schema = values.schema if isinstance(values, pa.Table | pa.RecordBatch) else values
    saved = schema.pandas_metadata if isinstance(schema, pa.Schema) else None
    names = (n if isinstance(n, str) else n["name"] for n in (saved or {}).get("index_columns", ()))
    return [str(name) for name in names if name and not str(name).startswith("__index_level_")]


def range_indexes(table: pa.Table) -> dict[str, range]:
    """pandas saves an evenly spaced index as its ends, and not as a column. The named ones."""
    saved = (table.schema.pandas_metadata or {}).get("index_columns", ())
    named = (index for index in saved if isinstance(index, dict) and index["name"])
    found = {str(i["name"]): range(i["start"], i["stop"], i["step"]) for i in named}
    return {n: v for n, v in found.items() if len(v) == len(table) and n not in table.column_names}


def as_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cells as a CSV file would spell them. Arrow would give a period or duration as its ticks."""
    if isinstance(cells.type, pa.ExtensionType) or pa.types.is_duration(cells.type):
        cells = pa.chunked_array([cells.to_pandas().astype("string")])
    return cells.cast(pa.string()).fill_null("")
