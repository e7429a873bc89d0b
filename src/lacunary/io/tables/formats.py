"""Tables that are not delimited text. Each library is imported only when a file needs it."""

import json
import re
import uuid
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from lacunary.console import print_note
from lacunary.errors import InputError
from lacunary.io.paths import check_archive
from lacunary.io.tables.arrow import convert_arrow_table, convert_pandas_frame, list_categorical_columns
from lacunary.io.tables.pandas_json import parse_pandas_json

MATRIX_COLUMNS = ["row", "column", "value"]
"""The table of a sparse matrix."""
NETWORKX_LINE = r"^(\S+)[ \t,;]+(\S+?)[ \t,;]+(\{(?:'.*)?\})\s*$"

_MAX_TWO_ROW_TABLE_WIDTH = 4
"""An array of two rows and more columns than this is a 2 x E edge index."""


def from_memory(source: Any) -> pl.DataFrame:
    """Convert a data frame, a list or array of rows, a 2 x E edge index, or a sparse matrix to a Polars frame."""
    if hasattr(type(source), "tocoo"):
        entries = source.tocoo()
        return pl.DataFrame([entries.row, entries.col, entries.data], MATRIX_COLUMNS, orient="col")
    if hasattr(type(source), "detach"):
        source = source.detach().cpu().numpy()
    if isinstance(source, list | tuple):
        return pl.DataFrame(source, orient="row", infer_schema_length=None)
    if hasattr(type(source), "__array_interface__") and source.ndim == 2:
        rows = source.T if len(source) == 2 and source.shape[1] > _MAX_TWO_ROW_TABLE_WIDTH else source
        return pl.DataFrame(rows.tolist() if rows.dtype == object else rows, orient="row", infer_schema_length=None)
    source = source.to_frame() if hasattr(type(source), "to_frame") else source
    if any(getattr(getattr(source, "index", None), "names", ())):
        source = source.reset_index(drop=set(source.index.names) <= set(source.columns))  # pandas
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source.collect() if isinstance(source, pl.LazyFrame) else pl.DataFrame(source)
    if hasattr(type(source), "iloc") and hasattr(type(source), "__arrow_c_stream__"):
        return convert_pandas_frame(source)
    if hasattr(type(source), "__arrow_c_stream__"):
        import pyarrow as pa

        return convert_arrow_table(pa.table(source))
    return pl.DataFrame(source)


def as_text(column: pl.Series) -> pl.Series:
    """Convert bytes, UUIDs and pandas' periods and intervals to their CSV spelling. Other columns are unchanged."""
    if column.dtype == pl.Binary:
        distinct = column.drop_nulls().unique()
        return column.replace_strict(distinct, [*map(_format_bytes, distinct)], default=None, return_dtype=pl.String)
    if column.dtype == pl.Object:
        return pl.Series(column.name, [cell if cell is None else str(cell) for cell in column], pl.String)
    if not isinstance(column.dtype, pl.Extension):
        return column
    stored = column.ext.storage()
    kind, details = column.dtype.ext_name(), column.dtype.ext_metadata() or ""
    if kind == "pandas.period":
        from pandas import PeriodIndex

        periods = PeriodIndex.from_ordinals(stored.fill_null(0).to_numpy(), freq=json.loads(details)["freq"])
        return pl.Series(column.name, periods.astype(str).tolist()).set(stored.is_null(), None)
    if kind == "pandas.interval":
        brackets = {"right": "({}, {}]", "left": "[{}, {})", "both": "[{}, {}]", "neither": "({}, {})"}
        text = pl.format(brackets[json.loads(details)["closed"]], "left", "right")
        return stored.struct.unnest().select(text.alias(column.name)).to_series()
    return as_text(stored)


def reduce_decimal_scale(column: pl.Series) -> pl.Series:
    """Cast an integral Decimal column to scale 0, so that ids and labels equal the same digits as text."""
    if isinstance(column.dtype, pl.Decimal) and column.dtype.scale:
        integers = column.cast(pl.Decimal(38, 0))
        if (integers == column).all():
            return integers
    return column


def read_parquet_batches(path: Path, batch_size: int) -> Iterator[pl.DataFrame]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        # In nanoseconds, the default, INT96 timestamps outside the years 1677 to 2262 overflow.
        file = pq.ParquetFile(path, coerce_int96_timestamp_unit="us")
    except pa.ArrowNotImplementedError:  # Only Polars reads its 128-bit integers.
        frame = pl.read_parquet(path, glob=False, hive_partitioning=False)
        yield from frame.iter_slices(batch_size) if frame.height else [frame]
        return
    with file:
        row_offset, row_count = 0, file.metadata.num_rows
        for batch in file.iter_batches(batch_size) if row_count else [file.read()]:
            yield convert_arrow_table(batch, row_offset, row_count)
            row_offset += batch.num_rows


def read_feather(path: Path) -> pl.DataFrame:
    import pyarrow as pa

    with path.open("rb") as file:
        is_stream = not file.read(6).startswith(b"ARROW1")
        file.seek(0)
        try:
            table = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(file).read_all()
        except pa.ArrowNotImplementedError:  # Only Polars reads its 128-bit integers.
            return pl.read_ipc_stream(path.read_bytes()) if is_stream else pl.read_ipc(path.read_bytes())
        except OSError as error:  # pyarrow's exception for a truncated message
            raise ValueError(error) from None
    return convert_arrow_table(table)


def read_categorical_columns(path: Path, file_type: str) -> frozenset[str]:
    """Return the columns that the schema of a Parquet or Feather file declares as categorical."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    with path.open("rb") as file:
        is_stream = not file.read(6).startswith(b"ARROW1")
        file.seek(0)
        read_schema = (
            pq.read_schema if file_type == "Parquet" else pa.ipc.open_stream if is_stream else pa.ipc.open_file
        )
        try:
            return list_categorical_columns(read_schema(file))
        except pa.ArrowNotImplementedError:  # Only Polars reads its 128-bit integers.
            return frozenset()


def read_matrix_market(path: Path) -> pl.DataFrame:
    """Return the entries of a Matrix Market file. Rows and columns count from 1, as in the file."""
    from scipy import io, sparse

    return from_memory(sparse.coo_array(io.mmread(path, spmatrix=False))).with_columns(pl.col("row", "column") + 1)


def parse_json(text: str, source_name: str) -> pl.DataFrame:
    """Parse JSON Lines, an array of records or of rows, or any orient of pandas' to_json. NaN is an empty cell."""
    if "NaN" in text or "Infinity" in text:
        text = re.sub(r'("(?:[^"\\]|\\.)*+")|NaN|-?Infinity', lambda match: match[1] or "null", text)
    if re.match(r"\s*\{.*\}[ \t]*\n\s*\{", text):
        return pl.read_ndjson(text.encode(), infer_schema_length=None)
    document = json.loads(text)
    if isinstance(document, dict) and (frame := parse_pandas_json(document, source_name)) is not None:
        return frame
    if isinstance(document, list) and document and isinstance(document[0], dict):
        return pl.read_json(text.encode(), infer_schema_length=None)
    return from_memory(document)


def parse_networkx_edges(text: str, origin: str) -> pl.DataFrame:
    """Parse lines such as `a b {'weight': 2}`, with a column for each attribute."""
    lines = pl.Series(text.split("\n"))
    cells = lines.str.extract_groups(NETWORKX_LINE).struct.rename_fields(["column1", "column2", "data"]).struct.unnest()
    edges = lines.str.contains(r"^\s*[^#\s]|^#\S")
    if (is_malformed := edges & cells["data"].is_null()).any():
        raise InputError(
            f"{origin}, line {is_malformed.arg_true()[0] + 1}: expected two ids and their attributes. Correct it."
        )
    cells = cells.filter(edges)
    keys = cells["data"].str.extract_all(r"'[\w ]+':").explode().drop_nulls().unique(maintain_order=True)
    value = r""" (?:np\.\w+\()?('[^']*'|"[^"]*"|[^,)}]*)"""
    values = (cells["data"].str.extract(key + value).str.strip_chars("'\"").alias(key[1:-2]) for key in keys)
    return cells.drop("data").with_columns(values)


def read_sheet(path: Path, origin: str, skip_rows: int | None) -> pl.DataFrame:
    """Return the longest visible sheet of a workbook, as text."""
    import fastexcel

    check_archive(path)
    try:
        book = fastexcel.read_excel(path)
        load = partial(book.load_sheet, header_row=None, skip_rows=skip_rows)
        sheets = [load(name, dtypes="string") for name in book.sheet_names]
        longest = max((sheet for sheet in sheets if sheet.visible == "visible"), key=lambda sheet: sheet.height)
        exact = load(longest.name, dtypes="float").to_polars()
    except fastexcel.FastExcelError as error:
        raise ValueError(error) from None
    if len(sheets) > 1:
        print_note(f"{origin}: read {longest.name!r}, the longest visible sheet of its {len(sheets)} sheets.")
    # As text, fastexcel rounds numbers to nine decimals.
    grid = pl.DataFrame(
        numbers.cast(pl.String).zip_with((text.cast(pl.Float64, strict=False) != numbers).fill_null(False), text)
        for text, numbers in zip(longest.to_polars(), exact, strict=True)
    )
    return grid.select(pl.all().str.strip_chars().replace("", None))


def _format_bytes(data: bytes) -> str:
    text = data.decode(errors="surrogateescape")
    if text.isprintable():
        return text
    return str(uuid.UUID(bytes=data)) if len(data) == 16 else data.hex()
