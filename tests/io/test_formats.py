import bz2
import gzip
import json
import lzma
import subprocess
import sys
import uuid
import zipfile

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter

from lacunary import InputError
from lacunary.io import limits
from lacunary.io.tables import TableFormat, read_batches, read_table, reject_flag_column

PAIRS = [(f"u{index % 7}", f"i{index}") for index in range(40)]
FRAME = pl.DataFrame(PAIRS, ["user", "item"], orient="row")
CSV = FRAME.write_csv().encode()


def render_text(rows, separator):
    return "".join(separator.join(row) + "\n" for row in rows)


@pytest.fixture
def rows_of(tmp_path):
    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(tmp_path / name, **options).frame.rows()

    return read


@pytest.mark.parametrize("header", [[], [("who", "where")]])
@pytest.mark.parametrize(("separator", "name"), [("\t", "t.tsv"), ("\t", "t.txt"), (";", "t.csv"), ("::", "t.dat")])
@pytest.mark.parametrize("mark", [", ", ",", "|", " "])
def test_ids_containing_other_separators_are_preserved(rows_of, header, separator, name, mark):
    rows = [(f"{user}{mark}x", f"{item}{mark}y{mark}z") for user, item in PAIRS]
    assert rows_of(render_text(header + rows, separator), name) == rows


@pytest.mark.parametrize("cells", [['"Big" Hits', "a"], ['"open', 'closed 7"'], ['"whole"', '7"']])
def test_quote_in_rectangular_tsv_is_literal(rows_of, cells):
    rows = [*PAIRS[:9], ("u1", cells[0]), *PAIRS[9:30], ("u2", cells[1]), *PAIRS[30:]]
    assert rows_of(render_text(rows, "\t"), "t.tsv") == rows


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
@pytest.mark.parametrize("cell", ['7" single', '"Big" Hits', "two\nlines", "a\tb,c;d", "x\n# no comment"])
def test_pandas_quoted_cells_round_trip_at_any_batch_size(tmp_path, separator, cell):
    rows = [*PAIRS, *[("u1", cell), ("u2", "plain")] * 20]
    pd.DataFrame(rows, columns=["user", "item"]).to_csv(tmp_path / "t.txt", sep=separator, index=False)
    assert pl.concat(batch.frame for batch in read_batches(tmp_path / "t.txt", batch_size=3)).rows() == rows


def test_comment_lines_are_counted_and_a_hashtag_is_an_id(rows_of, capsys):
    rows = [*PAIRS, ("#python", "i1")]
    assert rows_of(render_text(rows[:9], "\t") + "# next\tpart\n#end\n" + render_text(rows[9:], "\t")) == rows
    assert "skipped 2 comment lines" in capsys.readouterr().err


def test_numpy_comment_header_names_columns(tmp_path):
    (tmp_path / "t.csv").write_text("# user,item\n1,2\n3,4\n")
    assert read_table(tmp_path / "t.csv").frame.to_dict(as_series=False) == {"user": ["1", "3"], "item": ["2", "4"]}


def test_header_is_detected_when_value_equals_column_name(rows_of):
    rows = [("ann", "tag"), ("bob", "jam"), ("ann", "jam")]
    assert rows_of(render_text([("user", "tag"), *rows], ",")) == rows


@pytest.mark.parametrize(
    ("content", "first"),
    [
        ("id  w\n1  2,5\n2  1,5\n", ("1", "2,5")),
        ("1|2|0,5\n3|4|1,5\n", ("1", "2", "0,5")),
        ("Lee, A|u1\nRay, B|u2\n", ("Lee, A", "u1")),
        ("1,a;b\n2,c;d\n", ("1", "a;b")),
        ("1,Up,A|B\n2,It,C|D\n", ("1", "Up", "A|B")),
        ("1,2,2024-01-01 10:00\n3,4,2024-01-02 11:00\n", ("1", "2", "2024-01-01 10:00")),
        ("% bip\n1 2\t5\n2 3\t6\n", ("1", "2", "5")),
        ("Report, March\nuser\titem\n1\t2\n3\t4\n", ("1", "2")),
        ("a,b\n1,2,\n3,4,\n", ("1", "2")),
        ('id,text\n1,"' + "x\n" * 300 + '"\n2,y\n', ("1", "x\n" * 299 + "x")),
    ],
    ids=range(10),
)
def test_separator_is_distinguished_from_punctuation_in_cells(rows_of, content, first):
    rows = rows_of(content)
    assert (rows[0], len(rows)) == (first, 2)


def test_single_column_list_is_detected_from_header(rows_of):
    assert rows_of("id\nLee, A\nRay, B\n", min_column_count=1) == [("Lee, A",), ("Ray, B",)]


def test_header_with_trailing_separator_is_accepted(tmp_path):
    (tmp_path / "t.csv").write_text("a,b,\n1,2\n3,4\n")
    assert read_table(tmp_path / "t.csv").frame.columns == ["a", "b"]


def test_csv_resaved_as_single_spreadsheet_column_is_recovered(rows_of):
    resaved = 'id,title;\n1,Up;\n"2,""Fly, The""";\n3,Steins;Gate\n4,It;\n'
    assert rows_of(resaved) == [("1", "Up"), ("2", "Fly, The"), ("3", "Steins;Gate"), ("4", "It")]


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ["Müller", "crème brûlée", "São Paulo"]),
        ("gb18030", ["北京", "上海", "电子产品"]),
        ("cp932", ["東京", "さくら", "カメラ"]),
        ("cp1251", ["Иван", "Москва", "книга"]),
        ("utf-16", ["José", "北京", "a"]),
    ],
)
def test_localized_excel_csv_exports_are_read(rows_of, capsys, encoding, words):
    rows = [(user, words[index % 3]) for index, (user, _) in enumerate(PAIRS)]
    assert rows_of(render_text([("user", "item"), *rows], ",").encode(encoding)) == rows
    assert (f"read as {encoding}" in capsys.readouterr().err) == (encoding != "utf-16")


def test_explicit_format_overrides_detection(tmp_path):
    lines = "1;2;3\nwho~sum~day\nŁukasz~1.234~01/02/2024\nŻaneta~5~03/04/2024\n"
    (tmp_path / "t.csv").write_text(lines, "cp1250")
    table = read_table(tmp_path / "t.csv", table_format=TableFormat("~", "cp1250", 1, ",", "%d/%m/%Y"))
    assert table.parse_ids("who").to_list() == ["Łukasz", "Żaneta"]
    assert table.parse_numbers("sum").to_list() == [1234, 5]
    assert table.parse_times("day").to_list() == [1706745600, 1712102400]


def test_compressed_files_and_feather(rows_of, tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("export/t.csv", CSV)
        archive.writestr("__MACOSX/export/._t.csv", b"\0")
    assert read_table(tmp_path / "t.zip").frame.rows() == PAIRS
    packed = {"gz": gzip.compress(CSV), "bz2": bz2.compress(CSV), "xz": lzma.compress(CSV)}
    for suffix, content in (packed | {"zst": pa.compress(CSV, "zstd", asbytes=True)}).items():
        assert rows_of(content, f"t.csv.{suffix}") == PAIRS
    assert rows_of(FRAME.write_ipc(None).getvalue(), "t.feather") == PAIRS


def test_json_in_each_shape_and_with_nan(rows_of):
    records = [{"user": "NaN", "item": "x", "n": float("nan")}, {"user": "b", "item": "y", "n": 2.5}]
    for content in (
        "\n".join(map(json.dumps, records)),
        json.dumps(records, indent=1),
        pd.DataFrame(records).to_json(),
    ):
        assert rows_of(content, "t.json") == [("NaN", "x", None), ("b", "y", 2.5)]


def test_parts_are_concatenated(tmp_path):
    for index, part in enumerate(FRAME.iter_slices(15)):
        part.write_csv(tmp_path / f"part-{index}.csv")
    (tmp_path / "_SUCCESS").touch()
    for source in (tmp_path, tmp_path / "part-*.csv", sorted(tmp_path.glob("*.csv"))):
        assert read_table(source).frame.rows() == PAIRS
    (tmp_path / "users.csv").write_text("user,age\nu1,30\n")
    with pytest.raises(InputError, match=r"users\.csv has different columns"):
        read_table(tmp_path)


def test_partition_directory_becomes_column(tmp_path):
    FRAME.write_parquet(tmp_path / "log", partition_by="user")
    for file in (tmp_path / "log").rglob("*.parquet"):
        pl.read_parquet(file, columns=["item"], hive_partitioning=False).write_parquet(file)
    assert sorted(read_table(tmp_path / "log").frame.select("user", "item").rows()) == sorted(PAIRS)


def test_unusual_id_dtypes_are_formatted_as_in_csv(tmp_path):
    frame = pd.DataFrame(
        {
            "uuid": [uuid.UUID(int=2**127 + index) for index in range(2)],
            "month": pd.period_range("2024-01", periods=2, freq="M"),
            "band": pd.interval_range(0, 2),
            "bytes": [b"\xff\x01", b"ab"],
        }
    )
    frame.to_parquet(tmp_path / "t.parquet")
    expected = frame.drop(columns="bytes").astype(str).assign(bytes=["ff01", "ab"]).to_dict("list")
    for table in map(read_table, (frame, tmp_path / "t.parquet")):
        assert {name: table.parse_ids(name).to_list() for name in expected} == expected


def test_workbook_keeps_precision_and_skips_hidden_sheet(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        shown, hidden = book.add_worksheet(), book.add_worksheet()
        for index, row in enumerate([("id", "weight"), ("007", 2.3e-10), (12, 0.123456789012345)]):
            shown.write_row(index, 0, row)
        for index, row in enumerate(PAIRS):
            hidden.write_row(index, 0, row)
        hidden.hide()
    table = read_table(tmp_path / "t.xlsx")
    assert table.parse_ids("id").to_list() == ["007", "12"]
    assert table.parse_numbers("weight").to_list() == [2.3e-10, 0.123456789012345]


def test_line_length_limit_is_enforced_at_boundary(rows_of):
    cell = "x" * (limits.LINE_BYTES - 10)
    assert rows_of(f'a,b\n1,"{cell}"\n2,y\n')[0] == ("1", cell)
    with pytest.raises(InputError, match="length of a line"):
        rows_of(f"a,b\n1,{cell}{'x' * 20}\n2,y\n")


def test_regex_like_column_name_is_matched_literally(tmp_path):
    (tmp_path / "t.csv").write_text("^a.*$,*,ab\n1,2,3\n")
    table = read_table(tmp_path / "t.csv")
    assert table.frame.select(table.find_column("^a.*$"), table.find_column("*")).row(0) == ("1", "2")


def test_id_list_with_binary_column_is_rejected():
    reject_flag_column(read_table(pl.DataFrame({"id": [0, 1], "price": [0, 3]})), ["id"])
    with pytest.raises(InputError, match="'in_stock' holds only 0 and 1"):
        reject_flag_column(read_table(pl.DataFrame({"id": [0, 1], "in_stock": [0, 1]})), ["id"])


def test_a_plain_csv_is_read_and_written_with_polars_alone(tmp_path):
    (tmp_path / "t.csv").write_bytes(CSV)
    program = (
        "import sys; from lacunary.io.tables import read_table; from lacunary.io.output import write_table;"
        "write_table(read_table('t.csv').parse_ids('user').to_frame(), 'out.csv');"
        "print(*{'pyarrow', 'scipy', 'pandas', 'fastexcel', 'charset_normalizer', 'pydantic'} & set(sys.modules))"
    )
    run = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert run.stdout.split() == []
