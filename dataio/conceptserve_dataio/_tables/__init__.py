"""Reads and writes tables as people save them: CSV files and Excel workbooks."""

from ._csv import DELIMITERS, csv_bytes
from ._files import OnBadRow, open_table, open_text, parse_table, read_table
from ._numbers import as_number, is_ambiguous
from ._table import Column, Table, name_key, tidy_name
from ._workbook import is_workbook, workbook_rows
