"""Tables as people save them: reading, typing the columns in use, and writing back.

Private to the command line. Messages name the flags that `docs/files.md` describes.
"""

from fairfront.cli.files._reading import read_table
from fairfront.cli.files._selection import Selection, select, select_for_model
from fairfront.cli.files._table import ReadOptions, Table
from fairfront.cli.files._text import find_value, positive_value
from fairfront.cli.files._writing import check_writable, write_table

__all__ = [
    "ReadOptions",
    "Selection",
    "Table",
    "check_writable",
    "find_value",
    "positive_value",
    "read_table",
    "select",
    "select_for_model",
    "write_table",
]
