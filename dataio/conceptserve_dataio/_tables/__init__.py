"""Reads and writes tables as people save them: CSV files, Excel workbooks and Parquet."""

from ._csv import DELIMITERS, csv_bytes
from ._files import OnBadRow, open_text, parse_table, read_table, table_files
from ._numbers import as_number, is_ambiguous
from ._parquet import PARQUET_SIGNATURE, parquet_bytes, parquet_rows, require_parquet
from ._table import Column, Table, malformed, name_key, tidy_name
from ._workbook import is_workbook, workbook_rows
