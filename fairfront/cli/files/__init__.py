"""Tables as people save them: reading, typing the columns in use, and writing back.

Private to the command line. Messages name the flags that `docs/files.md` describes.
"""

from fairfront.cli.files._column import CellError
from fairfront.cli.files._parts import is_text, parquet_parts
from fairfront.cli.files._reading import arrow_table, read_table
from fairfront.cli.files._selection import Selection, select, select_for_model
from fairfront.cli.files._table import ReadOptions, Table
from fairfront.cli.files._text import check_spellings, positive_value, spelt
from fairfront.cli.files._writing import check_writable, write_table

__all__ = [
    "CellError",
    "ReadOptions",
    "Selection",
    "Table",
    "arrow_table",
    "check_spellings",
    "check_writable",
    "is_text",
    "parquet_parts",
    "positive_value",
    "read_table",
    "select",
    "select_for_model",
    "spelt",
    "write_table",
]
