import numpy as np
import polars as pl
import pytest

from lacunary.attrs.completion import result
from lacunary.graph.simulate import simulate


def test_completed_directory_is_valid_input_to_other_commands(directory, lacunary, tmp_path):
    done = tmp_path / "done"
    assert "; the median is off by" in lacunary("attrs", "complete", directory, "-o", done).out
    assert pl.read_csv(done / "paper_filled.csv").columns == pl.read_csv(directory / "paper.csv").columns
    lacunary(
        "attrs",
        "classify",
        done,
        "--type",
        "paper",
        "--labels",
        directory / "labels.csv",
        "-o",
        tmp_path / "c.csv",
        "--save",
        tmp_path / "model",
    )
    explained = lacunary("attrs", "explain", done, "--model", tmp_path / "model", "--node", "P7").out
    assert explained.startswith("neighbour,through,label,given,support\nP")
    lacunary("attrs", "embed", done, "--type", "author", "--dimensions", 8, "-o", tmp_path / "e.parquet")
    assert pl.read_csv(tmp_path / "c.csv").shape == (pl.read_csv(done / "paper.csv").height, 6)
    assert pl.read_parquet(tmp_path / "e.parquet").width == 9


def test_matrix_input_is_written_as_matrix(lacunary, tmp_path):
    simulation = simulate(60, 200, 600, width=4)
    simulation.vectors[:50], simulation.vectors[60, 1] = 0, np.nan
    simulation.write(tmp_path / "in")
    lacunary("attrs", "complete", tmp_path / "in", "-o", tmp_path / "out")
    values, mask = (np.load(tmp_path / "out" / name) for name in ("paper.npy", "paper_filled.npy"))
    assert (tmp_path / "out" / "paper_ids.txt").read_text().split() == simulation.paper_ids
    assert mask.sum() == 201
    assert (mask == (values != simulation.vectors)).all()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["complete", "--method", "magic"], "Choose from: auto, mean"),
        (["embed", "--type", "film"], "no node type 'film'"),
        (["embed", "--type", "paper", "--dimensions", 0], "between 1 and 512"),
        (["classify", "--type", "paper", "--labels", "absent.csv"], "does not exist"),
        (["evaluate", "--svm"], "require training labels"),
        (["evaluate", "--seeds", 0], "between 1 and 100"),
    ],
)
def test_bad_input_gives_one_message_and_no_output(directory, lacunary, tmp_path, words, message):
    run = lacunary("attrs", words[0], directory, *words[1:], "-o", tmp_path / "out.csv")
    assert (run.status, list(tmp_path.iterdir())) == (2, [])
    assert message in run.err


def test_the_input_directory_is_never_replaced(directory, lacunary):
    assert "will not be replaced" in lacunary("attrs", "complete", directory, "-o", directory).err


def test_a_failed_write_leaves_the_previous_output(directory, lacunary, tmp_path, monkeypatch):
    def read_contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    lacunary("attrs", "complete", directory, "-o", tmp_path / "out", "--method", "mean")
    before = read_contents()
    monkeypatch.setattr(result, "write_json", raise_disk_full)
    assert lacunary("attrs", "complete", directory, "-o", tmp_path / "out", "--method", "kriging").status == 2
    assert read_contents() == before


@pytest.mark.parametrize("command", ["embed", "classify"])
def test_no_table_of_the_graph_is_overwritten(directory, lacunary, command):
    before = (directory / "paper.csv").read_bytes()
    labels = ["--labels", directory / "labels.csv"] * (command == "classify")
    run = lacunary("attrs", command, directory, "--type", "paper", *labels, "-o", directory / "paper.csv")
    assert run.status == 2 and "also an input" in run.err
    assert (directory / "paper.csv").read_bytes() == before
