"""Tables as people save them: reading, typing the columns in use, and writing back.

Private to the command line. Messages name the flags that `docs/files.md` describes.
"""

from fairfront.cli.files._reading import read_table
from fairfront.cli.files._selection import select
from fairfront.cli.files._table import ReadOptions, Table
from fairfront.cli.files._text import spelt
from fairfront.cli.files._writing import write_table

__all__ = ["ReadOptions", "Table", "read_table", "select", "spelt", "write_table"]
