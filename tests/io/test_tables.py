import gzip

import pandas as pd
import polars as pl
import pytest

from lacunary import InputError
from lacunary.io import limits
from lacunary.io.tables import cells, read_batches, read_table

ROWS = [("007", "NA", "1.5"), ("7", "b", "2"), ("007", "b", "0.25"), ("12", "=1+1", "4"), ("7", "c d", "5")]
BODY = "".join(",".join(row) + "\n" for row in ROWS)
CLEAN = "user,item,count\n" + BODY

SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "runs of spaces": CLEAN.replace("c d", '"c d"').replace(",", "   "),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n"),
    "a line of blanks": CLEAN.replace("\n", "\n \t \n", 2),
    "rows of empty cells": CLEAN + ",,\n,,\n",
    "an empty last column": CLEAN.replace("\n", ",\n"),
    "a title": "Export of reads\n" + CLEAN,
    "titles padded by a spreadsheet": "Export of reads,,\nMarch,,\n,,\n" + CLEAN,
    "merged cells over the header": "Who,,How much\n" + CLEAN,
    "header case": "USER, Item ,Count\n" + BODY,
    "padded cells": CLEAN.replace(",", " , "),
    "quoted cells": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
}


def read_cells(table):
    return list(zip(table.parse_ids("user"), table.parse_ids("item"), table.parse_numbers("count"), strict=True))


EXPECTED = [(user, item, float(count)) for user, item, count in ROWS]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize("way", SAVED)
def test_csv_variants_parse_like_clean_file(saved, way):
    assert read_cells(read_table(saved(SAVED[way]))) == EXPECTED


def test_every_format_and_frame_gives_the_same_cells(saved, tmp_path):
    frame = pl.DataFrame(ROWS, ["user", "item", "count"], orient="row")
    frame.write_parquet(tmp_path / "t.parquet")
    frame.write_ndjson(tmp_path / "t.jsonl")
    frame.write_excel(tmp_path / "t.xlsx")
    files = [tmp_path / f"t.{kind}" for kind in ("parquet", "jsonl", "xlsx")]
    for source in [
        *files,
        saved(gzip.compress(CLEAN.encode()), "t.csv.gz"),
        frame,
        frame.to_arrow(),
        frame.to_pandas(),
    ]:
        assert read_cells(read_table(source)) == EXPECTED


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("ann,tea\nbob,jam\nann,jam\n", 3),
        ("person,food\nann,tea\nbob,jam\n", 2),
        ("name,,age\nann,tea,NA\nbob,jam,3\neve,pie,4\n", 3),
        ("Reads\n7,2\n3,4\n5,6\n", 3),
        ("1 2\n3 4\n", 2),
        ("u1,i9\nu2,i3\nu4,i5\n", 3),
        ("# a comment\n# from to\n1\t2\n3\t4\n5\t6\n", 3),
    ],
)
def test_a_first_row_is_a_header_only_when_it_holds_names(saved, text, rows):
    assert read_table(saved(text)).frame.height == rows


@pytest.mark.parametrize("start", ["", "Unnamed: 0", "...1", "index", "X", ",X", "level_0,index"])
def test_row_number_column_is_dropped(saved, start):
    rows = "".join(f"{index}," * (1 + start.count(",")) + line + "\n" for index, line in enumerate(BODY.splitlines()))
    assert read_table(saved(f"{start},user,item,count\n{rows}")).drop_index_columns().frame.rows() == ROWS


@pytest.mark.parametrize("text", ["index,a,b\n1,2,3\n1,4,5\n", "X,Y,id\n1,2,3\n2,4,5\n", "X,a,b\n0.5,2,3\n1,4,5\n"])
def test_data_column_with_row_number_name_is_kept(saved, text):
    assert read_table(saved(text)).drop_index_columns().frame.width == 3


def test_repeated_headers_are_skipped_and_counted(saved, capsys):
    path = saved("\ufeff" + CLEAN.replace("\n007,b", "\n\ufeffuser,item,count\n007,b"))
    assert read_cells(read_table(path)) == EXPECTED
    assert "skipped 1 repeat of the header" in capsys.readouterr().err


@pytest.mark.parametrize(
    "index", [pd.Index([7, 3, 5], name="id"), pd.RangeIndex(10, 16, 2, name="id"), pd.Index([7, 3, 5]), None]
)
def test_a_pandas_index_in_parquet_reads_as_in_its_frame(tmp_path, index):
    frame = pd.DataFrame({"a": [1, 2, 3], "b": list("xyz")}, index=index)
    frame.to_parquet(tmp_path / "t.parquet")
    assert pl.concat(batch.frame for batch in read_batches(tmp_path / "t.parquet", batch_size=2)).equals(
        read_table(frame).frame
    )


def test_batches_hold_every_row_once(saved):
    path = saved("a,b\n" + "".join(f"{row},{row % 7}\n" + "a,b\n" * (row == 4_000) for row in range(5_000)))
    batches = list(read_batches(path, batch_size=1_000))
    assert len(batches) > 1
    assert pl.concat(batch.frame for batch in batches)["a"].to_list() == [str(row) for row in range(5_000)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"SQLite format 3\0" + bytes(100), "a SQLite database"),
        (bytes(range(256)), "neither a supported table format nor text"),
        ("user,item\n1,2\n3,4\n5,6,7\n8,9\n10,11\n", "line 4"),
        ("user\n1\n2\n", "needs 2"),
        ("a,b\n" + "x" * 2 * limits.LINE_BYTES * 2, "length of a line"),
        ("user\titem\n4\t7\t8\n2\t7\t9\n3\t5\t8\n", "write.table"),
        ("user item\n4 7 8\n2 7 9\n3 5 8\n", "write.table"),
        ("user\n1\t7\n2\t9\n3\t5\n", "write.table"),
        ('"user" "item"\n"1" 7 8\n"2" 7 9\n"3" 5 8\n', "write.table"),
        ('"user" "item"\n"1" "u7" "i8"\n"2" "u7" "i9"\n"3" "u5" "i8"\n', "write.table"),
        ('a,b\n1,"x\n2,y\n3,z\n4,w"\n5,v\n', "line 2: a quote is not closed"),
    ],
    ids=range(12),
)
def test_an_unreadable_file_names_the_cause(saved, content, cause):
    with pytest.raises(InputError, match=f"table.csv.*{cause}"):
        read_table(saved(content))


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx", "t.jsonl", "t.csv.gz"])
def test_a_damaged_file_is_an_input_error(saved, name):
    with pytest.raises(InputError, match=name):
        read_table(saved(b"PK not what its name says", name))


def test_file_exceeding_decompression_limit_is_rejected(saved, monkeypatch):
    monkeypatch.setattr(limits, "EXPANSION_FREE_BYTES", 10_000)
    with pytest.raises(InputError, match="decompressed size"):
        read_table(saved(gzip.compress(b"1,2\n" * 1_000_000), "t.csv.gz"))


def test_ids_are_text_whatever_their_type():
    assert read_table(pd.DataFrame({"a": [12.0, 7.0], "b": [12, 7]})).parse_ids("a").to_list() == ["12", "7"]
    for bad, cause in ((["a", None], "data row 2"), ([2.0**60], "lost digits"), (["x" * 3_000], "limit")):
        with pytest.raises(InputError, match=cause):
            cells.parse_ids(pl.Series("id", bad), "t")


@pytest.mark.parametrize(
    "spelled", [["1234.5", "2"], ["1234,5", "2"], ["1,234.5", "2"], ["1.234,5", "2"], ["1 234,5", "2,0"]]
)
def test_number_formats_are_parsed(spelled):
    assert cells.parse_numbers(pl.Series(spelled), "t").to_list() == [1234.5, 2]


@pytest.mark.parametrize(
    "spelled",
    [
        ["2024-03-31", "2024-04-02"],
        ["31/03/2024", "02/04/2024"],
        ["3/31/2024", "4/2/2024"],
        ["31.03.24", "02.04.24"],
        ["31 March 2024", "2 Apr 2024"],
        ["Mar 31, 2024", "April 2, 2024"],
        ["2024-03-31T00:00:00Z", "2024-04-02T02:00:00+02:00"],
        ["31/03/2024, 00:00:00", "02/04/2024, 00:00:00"],
        ["20240331", "20240402"],
        pd.to_timedelta([1711843200, 1712016000], unit="s"),
        ["2024年3月31日", "2024年4月2日"],
        ["1711843200", "1712016000"],
    ],
)
def test_date_formats_are_parsed(spelled):
    assert cells.parse_times(pl.Series(spelled), "t").to_list() == [1711843200, 1712016000]


def test_ambiguous_values_are_rejected():
    with pytest.raises(InputError, match="day or the month"):
        cells.parse_times(pl.Series(["01/02/2024", "03/04/2024"]), "t")
    with pytest.raises(InputError, match="year first or last"):
        cells.parse_times(pl.Series(["23-05-30", "24-01-02"]), "t")
    with pytest.raises(InputError, match="decimal comma"):
        cells.parse_numbers(pl.Series(["1,234", "5"]), "t")


def test_python_list_is_read_as_rows_and_named_index_as_first_column():
    rows = [("a", "x"), ("b", "y")]
    indexed = pd.DataFrame(rows, columns=["user", "item"]).set_index("user")
    assert read_table(rows).frame.rows() == read_table(indexed).frame.rows() == rows


@pytest.mark.parametrize("footer", ["Total,,12.75\n", "\nGRAND TOTAL:,,12.75\n", "Sum,,12.75\nAverage,,2.55\n"])
def test_rows_of_totals_are_skipped_with_a_note(saved, capsys, footer):
    assert read_cells(read_table(saved(CLEAN + footer))) == EXPECTED
    assert "of totals below the table" in capsys.readouterr().err


@pytest.mark.parametrize("rows", ["a,1,x\nb,2,y\nTotal,4,\n", "a,1,x\nb,2,y\nTotal,3,z\n", "a,0,x\nb,1,y\nSum,1,\n"])
def test_data_row_named_total_is_kept_with_note(saved, capsys, rows):
    assert read_table(saved("firm,size,kind\n" + rows)).frame.height == 3
    assert "as an id" in capsys.readouterr().err


def test_a_known_id_is_never_a_total(saved, capsys):
    assert read_table(saved("firm,size\na,1\nb,2\nTotal,3\n"), known=[pl.Series(["Total"])]).frame.height == 3
    assert not capsys.readouterr().err


def test_ambiguous_point_in_decimal_comma_table_is_not_silently_parsed(saved):
    with pytest.raises(InputError, match=r"'1\.149' may have a thousands point"):
        read_table(saved("id;price;pages\na;2,5;205\nb;3;1.149\n")).parse_numbers("pages")
    assert read_table(saved("id;price;pages\na;2.5;205\nb;3;1.149\n")).parse_numbers("pages")[1] == 1.149
    assert read_table(saved("id;price;pages\na;2,5;1.000.000\nb;3;1.149\n")).parse_numbers("pages")[1] == 1_149
