"""The current version of a Delta table, read through its transaction log by deltalake."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from lacunary.console import print_note
from lacunary.errors import InputError
from lacunary.io.tables.arrow import convert_arrow_table
from lacunary.io.tables.parts import build_natural_sort_key
from lacunary.runtime import extras


def read_delta_batches(directory: Path, batch_size: int) -> Iterator[pl.DataFrame]:
    """Yield frames of about `batch_size` rows. An empty table yields one frame, with its columns."""
    try:
        extras.require_extras("delta")
    except InputError as error:
        raise InputError(f"{directory} is a Delta table. {error}") from None
    import pyarrow as pa
    from deltalake.exceptions import DeltaError

    try:
        reader = _open_reader(directory)
        pending_batches: list[pa.RecordBatch] = []
        row_count = 0
        for batch in reader:
            if row_count >= batch_size:
                yield convert_arrow_table(pa.Table.from_batches(pending_batches, reader.schema))
                pending_batches, row_count = [], 0
            pending_batches.append(batch)
            row_count += batch.num_rows
        yield convert_arrow_table(pa.Table.from_batches(pending_batches, reader.schema))
    except (DeltaError, pa.ArrowException, OSError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{directory} is not a readable Delta table ({reason}). Export it to Parquet.") from None


def _open_reader(directory: Path) -> Any:
    import pyarrow as pa
    import pyarrow.dataset as ds
    from deltalake import DeltaTable
    from pyarrow import fs

    root = str(directory.resolve())
    table = DeltaTable(root)
    if table.protocol().min_reader_version > 1 and table.protocol().reader_features != ["timestampNtz"]:
        # Only scan() applies deletion vectors and column mapping, and it offers no control of the file order.
        print_note(f"{directory}: rows are not in write order. If their order matters, use a time column.")
        return pa.RecordBatchReader.from_stream(
            table.scan(session_config={"datafusion.execution.target_partitions": "1"})
        )
    dataset = table.to_pyarrow_dataset(
        filesystem=fs.SubTreeFileSystem(root, fs.LocalFileSystem()),
        parquet_read_options=ds.ParquetReadOptions(coerce_int96_timestamp_unit="us"),
    )
    actions = pa.table(table.get_add_actions())
    write_times = {
        Path(path).name: time
        for path, time in zip(actions["path"].to_pylist(), actions["modification_time"].to_pylist(), strict=True)
    }
    fragments = sorted(
        dataset.get_fragments(),
        key=lambda file: (write_times.get(Path(file.path).name, 0), build_natural_sort_key(Path(file.path))),
    )
    return ds.FileSystemDataset(fragments, dataset.schema, dataset.format, dataset.filesystem).scanner().to_reader()
