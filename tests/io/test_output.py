import json
import sys
from pathlib import Path

import polars as pl
import pytest

from lacunary import InputError
from lacunary.io.output import check_output_table, escape_formulas, write_directory_atomically, write_table
from lacunary.io.tables import read_table
from lacunary.storage.model_directory import read_model, write_model

FRAME = pl.DataFrame({"id": ["=1+1", "007", 'a,"b"', "-5"], "other": ["NA", "x", "y", "@z"]})


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.csv.gz", "t.parquet"])
def test_data_files_keep_their_cells(tmp_path, name):
    write_table([FRAME[:1], FRAME[1:]], tmp_path / name)
    assert read_table(tmp_path / name).frame.equals(FRAME)


def test_formula_cells_are_escaped_for_spreadsheets():
    assert escape_formulas(FRAME).rows() == [("'=1+1", "NA"), ("007", "x"), ('a,"b"', "y"), ("-5", "'@z")]


def test_interrupted_write_preserves_output_and_removes_temporary_files(tmp_path):
    def frames():
        yield FRAME[:1]
        raise KeyboardInterrupt

    write_table(FRAME, tmp_path / "t.csv")
    with write_directory_atomically(tmp_path / "out", "report") as directory:
        (directory / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_table(frames(), tmp_path / "t.csv")
    with pytest.raises(KeyboardInterrupt), write_directory_atomically(tmp_path / "out", "report") as directory:
        (directory / "a").write_text("new")
        raise KeyboardInterrupt
    assert read_table(tmp_path / "t.csv").frame.equals(FRAME)
    assert (tmp_path / "out" / "a").read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "t.csv"]


def test_only_files_written_by_lacunary_are_replaced(tmp_path):
    with write_directory_atomically(tmp_path / "out", "report"):
        pass
    with pytest.raises(InputError, match="another kind"), write_directory_atomically(tmp_path / "out", "model"):
        pass
    (tmp_path / "out" / "thesis.txt").write_text("mine")
    with pytest.raises(InputError, match=r"thesis\.txt"), write_directory_atomically(tmp_path / "out", "report"):
        pass
    with pytest.raises(InputError, match="also an input"):
        check_output_table(tmp_path / "pairs.csv", tmp_path / "out" / ".." / "pairs.csv")
    assert (tmp_path / "out" / "thesis.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda model: (model / "part").write_text("chang"), "damaged: part"),
        (lambda model: (model / "part").unlink(), "damaged: part"),
        (lambda model: (model / "model.json").write_text('{"kind'), "damaged: model.json"),
        (lambda model: (model / "model.json").unlink(), "not a model"),
        (lambda model: (model / "model.json").write_text(json.dumps({"kind": "m", "format": 2})), "Upgrade"),
    ],
)
def test_corrupt_model_error_names_cause(tmp_path, harm, cause):
    with write_model(tmp_path / "m", "m", 1, {"a": 1}) as directory:
        (directory / "part").write_text("whole")
    assert read_model(tmp_path / "m", "m", 1).details == {"a": 1}
    harm(tmp_path / "m")
    with pytest.raises(InputError, match=cause):
        read_model(tmp_path / "m", "m", 1)


@pytest.mark.parametrize("exchanges", [True, False])
def test_directory_is_replaced_atomically_where_supported(tmp_path, monkeypatch, exchanges):
    def record_call(source, target, rename=Path.rename):
        rename(source, target)
        present.append(out.exists())

    if not exchanges:
        monkeypatch.setattr("lacunary.io.output.atomic._swap_paths", lambda *_: False)
    elif sys.platform != "linux":
        pytest.skip("needs renameat2")
    out, present = tmp_path / "out", []
    monkeypatch.setattr(Path, "rename", record_call)
    for name in ("old", "new"):
        with write_directory_atomically(out, "report") as directory:
            (directory / name).touch()
    assert all(present) == exchanges
    assert sorted(path.name for path in tmp_path.rglob("*")) == [".lacunary", "new", "out"]
