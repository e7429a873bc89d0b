"""Reading tables from files and data frames."""

from lacunary.io.tables.lists import reject_flag_column
from lacunary.io.tables.parts import list_table_files
from lacunary.io.tables.read import read_batches, read_table
from lacunary.io.tables.table import Table, TableSource
from lacunary.io.tables.table_format import TableFormat

__all__ = [
    "Table",
    "TableFormat",
    "TableSource",
    "list_table_files",
    "read_batches",
    "read_table",
    "reject_flag_column",
]
