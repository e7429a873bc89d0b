"""Tables as Spark, Dask, Delta Lake, pandas and Polars write them."""

import base64
import json
import struct
import subprocess
import sys
from compression import zstd
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import dask.dataframe as dd
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from lacunary import InputError
from lacunary.graph.attributes import parse_features
from lacunary.io.tables import cells, read_batches, read_table
from lacunary.runtime import extras

EDGES = pd.DataFrame({"user": ["007", "b", "c"], "item": ["x", "y", "z"]})
EDGE_ROWS = [("007", "x"), ("b", "y"), ("c", "z")]
INSTANT = datetime(2024, 3, 1, 12, tzinfo=UTC)


def write_part(path, user="u"):
    path.parent.mkdir(parents=True, exist_ok=True)
    pl.DataFrame({"user": [user], "item": ["i"]}).write_parquet(path)


@pytest.fixture(params=["parquet", "feather", "stream", "memory"])
def read_arrow(request, tmp_path):
    def read(table):
        path = tmp_path / f"table.{'parquet' if request.param == 'parquet' else 'arrow'}"
        if request.param == "memory":
            return read_table(table)
        if request.param == "parquet":
            pq.write_table(table, path)
        else:
            with (pa.ipc.new_file if request.param == "feather" else pa.ipc.new_stream)(path, table.schema) as writer:
                writer.write_table(table)
        return read_table(path)

    return read


@pytest.mark.parametrize(
    "configuration", [None, {"delta.enableDeletionVectors": "true"}, {"delta.columnMapping.mode": "name"}]
)
def test_delta_table_excludes_deleted_and_replaced_rows(tmp_path, configuration):
    table = pa.table({"user": [1, 2, 3, 4], "shop": ["007", "007", "a/b c", None]})
    write_deltalake(tmp_path, table, partition_by=["shop"], configuration=configuration)
    DeltaTable(tmp_path).delete('"user" = 2')
    DeltaTable(tmp_path).update({"user": "30"}, predicate='"user" = 3')
    expected = [(1, "007"), (4, None), (30, "a/b c")]
    assert sorted(read_table(tmp_path).frame.rows()) == expected
    assert sorted(row for batch in read_batches(tmp_path, batch_size=1) for row in batch.frame.rows()) == expected


def test_delta_deletion_vector_is_applied(tmp_path):
    """deltalake rewrites files on delete, so this commits an inline deletion vector directly."""
    write_deltalake(tmp_path, EDGES, configuration={"delta.enableDeletionVectors": "true"})
    actions = map(json.loads, (tmp_path / f"_delta_log/{0:020}.json").read_text().splitlines())
    added = next(action["add"] for action in actions if "add" in action)
    # Delta's magic number, then a portable 64-bit Roaring bitmap of the row indices 0 and 2.
    bitmap = struct.pack("<IQIIIHHIHH", 1681511377, 1, 0, 12346, 1, 0, 1, 16, 0, 2)
    vector = {
        "storageType": "i",
        "pathOrInlineDv": base64.z85encode(bitmap).decode(),
        "sizeInBytes": len(bitmap),
        "cardinality": 2,
    }
    commit = [{"remove": {"path": added["path"], "dataChange": True}}, {"add": added | {"deletionVector": vector}}]
    (tmp_path / f"_delta_log/{1:020}.json").write_text("\n".join(map(json.dumps, commit)))
    assert read_table(tmp_path).frame.rows() == [("b", "y")]


def test_delta_appends_are_in_write_order(tmp_path):
    for index in range(6):
        write_deltalake(tmp_path / "log", pa.table({"user": [index], "item": [0]}), mode="append")
    for source in (tmp_path / "log", tmp_path, [tmp_path / "log"]):
        assert read_table(source).frame["user"].to_list() == list(range(6))
    DeltaTable(tmp_path / "log").delete()
    assert read_table(tmp_path / "log").frame.shape == (0, 2)


def test_paths_into_delta_table_are_rejected(tmp_path):
    root = tmp_path / "log"
    write_deltalake(root, EDGES, partition_by=["item"])
    (tmp_path / "link").symlink_to(root / "item=x")
    files = sorted(root.glob("*/*.parquet"))
    for source in (
        root / "*/*.parquet",
        tmp_path / "**/*.parquet",
        root / "item=x",
        files,
        files[0],
        tmp_path / "link",
    ):
        with pytest.raises(InputError, match=r"file of a Delta table.*Pass the table's directory"):
            read_table(source)


def test_delta_table_without_extra_names_install_command(tmp_path, monkeypatch):
    write_deltalake(tmp_path, EDGES)
    monkeypatch.setattr(extras, "find_spec", lambda module: None)
    with pytest.raises(InputError, match=r"is a Delta table.*pip install.*delta"):
        read_table(tmp_path)


@pytest.mark.parametrize("pattern", ["*.parquet", "_delta_log/*.json"])
def test_corrupt_delta_table_is_rejected(tmp_path, pattern):
    write_deltalake(tmp_path, EDGES)
    next(tmp_path.glob(pattern)).write_text("{corrupt")
    with pytest.raises(InputError, match="not a readable Delta table"):
        read_table(tmp_path)


@pytest.mark.parametrize(
    ("marker", "name"),
    [
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("snapshot/snapshot-1", "Paimon"),
    ],
)
def test_other_table_formats_are_rejected(tmp_path, marker, name):
    write_part(tmp_path / "data/0.parquet")
    (tmp_path / marker).parent.mkdir()
    (tmp_path / marker).touch()
    for source in (tmp_path, tmp_path / "data", tmp_path / "data/*.parquet"):
        with pytest.raises(InputError, match=f"{name} table"):
            read_table(source)


def test_partition_values_are_decoded_strings(tmp_path):
    values = ["007", "a/b c", "São=1%", None]
    pd.DataFrame({"user": range(4), "shop id": values}).to_parquet(tmp_path / "log", partition_cols=["shop id"])
    assert sorted(read_table(tmp_path / "log").frame.rows()) == list(enumerate(values))


def test_single_partition_is_column_and_parent_directories_are_not(tmp_path):
    root = tmp_path / "run=1/log"
    write_part(root / "day=05/0.parquet")
    for source in (root, root / "day=05", root / "*/*.parquet", root / "**/*.parquet", [root / "day=05"]):
        assert read_table(source).frame.to_dicts() == [{"user": "u", "item": "i", "day": "05"}]


def test_symlinked_partition_is_read_once_despite_cycles(tmp_path):
    root = tmp_path / "log"
    write_part(root / "day=1/0.parquet")
    write_part(tmp_path / "archive/0.parquet")
    links = {"day=2": tmp_path / "archive", "day=1/loop": root, "day=2/loop": root, "up": tmp_path, "latest": "day=1"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    for source in (root, root / "**/*.parquet"):
        assert read_table(source).frame["day"].to_list() == ["1", "2"]
    (root / "day=3").symlink_to("missing")
    with pytest.raises(InputError, match="broken symbolic link"):
        read_table(root)


@pytest.mark.parametrize("template", ["part.{}.parquet", "day={}/0.parquet"])
def test_parts_are_in_natural_order(tmp_path, template):
    for index in range(12):
        write_part(tmp_path / template.format(index), index)
    for source in (tmp_path, tmp_path / template.format("*")):
        assert read_table(source).frame["user"].to_list() == list(range(12))


def test_unnamed_dask_index_is_dropped(tmp_path):
    dd.from_pandas(EDGES, npartitions=2).to_parquet(tmp_path)
    assert read_table(tmp_path).frame.rows() == EDGE_ROWS


@pytest.mark.parametrize("index", [pd.Index([7, 3, 5], name="id"), pd.RangeIndex(9, 3, -2, name="id")])
def test_named_pandas_index_is_first_column(read_arrow, index):
    frame = read_arrow(pa.table(EDGES.set_index(index))).frame
    assert (frame.columns, frame["id"].to_list()) == (["id", "user", "item"], list(index))


def test_unnamed_pandas_index_is_dropped(read_arrow):
    assert read_arrow(pa.table(EDGES.set_axis([7, 3, 5]))).frame.rows() == EDGE_ROWS


def test_stale_range_index_is_rejected(read_arrow):
    with pytest.raises(InputError, match="RangeIndex 'id'"):
        read_arrow(pa.table(EDGES.rename_axis("id")).slice(1))


@pytest.mark.parametrize("data_type", [pa.decimal128(38, 9), pa.decimal256(76, 38)])
@pytest.mark.parametrize("expected", [["0", "100", "12345678901234567890123"], ["0", "10", "1.5"]])
def test_decimal_ids_have_no_trailing_zeros(read_arrow, data_type, expected):
    column = pa.array(map(Decimal, expected), data_type)
    table = read_arrow(pa.table({"id": column, "unused": pa.array([[1]] * 3, pa.list_(data_type))}))
    assert table.parse_ids("id").to_list() == expected
    assert table.parse_numbers("id").to_list() == pytest.approx(list(map(float, expected)))


def test_int96_timestamps_do_not_overflow(tmp_path):
    times = [datetime(1500, 1, 1), datetime(9999, 12, 31)]
    table = pa.table({"id": [1, 2], "time": times})
    pq.write_table(table, tmp_path / "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert read_table(tmp_path / "t.parquet").frame["time"].to_list() == times


def test_fixed_offset_time_zone_keeps_instant(read_arrow):
    frame = pd.DataFrame({"id": [1], "time": [INSTANT.astimezone(timezone(timedelta(hours=5, minutes=30)))]})
    for table in (read_arrow(pa.table(frame)), read_table(frame)):
        assert table.parse_times("time").to_list() == [INSTANT.timestamp()]


def test_parts_in_mixed_time_zones_keep_instants(tmp_path):
    types = [pa.timestamp("ns", "Asia/Tokyo"), pa.timestamp("ms", "+05:30"), pa.timestamp("us")]
    for index, column in enumerate([*(pa.array([INSTANT], data_type) for data_type in types), [date(2024, 3, 1)]]):
        pq.write_table(pa.table({"id": [index], "time": column}), tmp_path / f"{index}.parquet")
    assert read_table(tmp_path).frame["time"].to_list() == [INSTANT] * 3 + [INSTANT.replace(hour=0)]
    pq.write_table(pa.table({"id": [9], "time": [5]}), tmp_path / "9.parquet")
    with pytest.raises(InputError, match="'time' has times in some parts"):
        read_table(tmp_path)


def test_128_bit_ids_keep_all_digits(tmp_path):
    columns = {"user": [2**100 + 1], "item": [1]}
    frame = pl.DataFrame(columns, {"user": pl.Int128, "item": pl.UInt128})
    frame.write_parquet(tmp_path / "t.parquet")
    frame.write_ipc(tmp_path / "t.feather")
    frame.write_ipc_stream(tmp_path / "t.arrow")
    for source in (frame, pd.DataFrame(columns), *tmp_path.iterdir()):
        assert read_table(source).parse_ids("user").to_list() == [str(2**100 + 1)]


def test_duration_is_a_number_of_seconds(read_arrow):
    table = read_arrow(pa.table({"id": [1, 2], "dwell": [timedelta(seconds=1.5), None]}))
    features = parse_features(table, ["dwell"], "visit")
    assert (features.kinds, features.frame["dwell"].to_list()) == ({"dwell": "number"}, [1.5, None])
    assert cells.try_parse_flags(table.get_column("dwell")) is None


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table", "records", "values"])
def test_every_pandas_json_orient_gives_same_rows(tmp_path, orient):
    EDGES.to_json(tmp_path / "t.json", orient=orient)
    assert read_table(tmp_path / "t.json").frame.rows() == EDGE_ROWS


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table"])
@pytest.mark.parametrize("extra_columns", [{}, {"price": 1.5, "stock": 2, "size": "s"}])
def test_json_row_labels_are_first_column(tmp_path, orient, extra_columns):
    frame = EDGES.assign(**extra_columns)
    frame.set_index("user").to_json(tmp_path / "t.json", orient=orient)
    assert read_table(tmp_path / "t.json").frame.rows() == list(frame.itertuples(index=False, name=None))


def test_zstd_frames_are_concatenated_and_truncation_is_rejected(tmp_path):
    content = zstd.compress(b"user,item\n1,2\n") + zstd.compress(b"3,4\n")
    (tmp_path / "t.csv.zst").write_bytes(content)
    assert read_table(tmp_path / "t.csv.zst").frame.rows() == [("1", "2"), ("3", "4")]
    (tmp_path / "t.csv.zst").write_bytes(content[:-2])
    with pytest.raises(InputError, match="truncated or invalid zstd file"):
        read_table(tmp_path / "t.csv.zst")


def test_import_loads_neither_pyarrow_nor_deltalake():
    program = "import sys, lacunary.io.tables; print(*{'pyarrow', 'deltalake'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == []
