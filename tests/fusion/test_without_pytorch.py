"""Tables need none of the `neural` extra, and give the same output with and without it."""

import subprocess
import sys

import polars as pl
import pytest

from lacunary import fusion
from lacunary.fusion import simulate

SCRIPT = """
import sys
from importlib.machinery import PathFinder

class BaseInstallFinder(PathFinder):
    @classmethod
    def find_spec(cls, name, *arguments):
        is_extra = name in ("torch", "transformers", "huggingface_hub", "tokenizers", "av", "skimage")
        return None if is_extra else super().find_spec(name, *arguments)

sys.meta_path[sys.meta_path.index(PathFinder)] = BaseInstallFinder
from lacunary.cli.main import main
main()
"""


def run_without_pytorch(*arguments):
    command = [sys.executable, "-c", SCRIPT, "fusion", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_table_is_fitted_predicted_and_explained(tmp_path):
    table, model, output = tmp_path / "table.csv", tmp_path / "model", tmp_path / "predictions.parquet"
    simulate.wide_table(150, 8).write_csv(table)
    for arguments in (
        ["fit", table, "-o", model],
        ["predict", model, table, "-o", output],
        ["explain", model, table, "-o", tmp_path / "explanation"],
        ["evaluate", table, "-o", tmp_path / "report", "--models", "linear", "--seeds", 1],
    ):
        result = run_without_pytorch(*arguments)
        assert result.returncode == 0, result.stderr
    assert pl.read_parquet(output).equals(fusion.fit(table).predict(table))
    assert (tmp_path / "explanation" / "index.html").exists()


@pytest.mark.parametrize("need", ["network", "text", "sequences", "stored network"])
def test_missing_extra_is_named(tmp_path, need):
    table, data = simulate.wide_table(60, 8), tmp_path / "table.csv"
    (table.with_columns(text=pl.lit("some words")) if need == "text" else table).write_csv(data)
    arguments = ["fit", data, "-o", tmp_path / "model", *["--model", "anchored"] * (need == "network")]
    if need == "sequences":
        arguments[1] = tmp_path / "data"
        arguments[1].mkdir()
        for name, rows in simulate.generate_planted_evidence(60)[0].items():
            rows.write_csv(arguments[1] / f"{name}.csv")
    elif need == "stored network":
        fusion.fit(data, tmp_path / "model", model="anchored", epochs=1, replicas=1)
        arguments = ["predict", tmp_path / "model", data, "-o", tmp_path / "predictions.csv"]
    result = run_without_pytorch(*arguments)
    assert result.returncode == 2
    assert "lacunary[neural]" in result.stderr
