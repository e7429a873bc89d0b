import shutil
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from lacunary import InputError, fusion
from lacunary.fusion.storage import FORMAT

FORMAT_1 = Path(__file__).parent / "format-1"


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_model_of_each_format_predicts_what_it_did_when_saved(version):
    directory = FORMAT_1.with_name(f"format-{version}")
    result = fusion.predict(directory / "model", (directory if version >= 4 else FORMAT_1) / "data")
    assert_frame_equal(result, pl.read_csv(directory / "predictions.csv"), abs_tol=1e-3)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("weights.safetensors", lambda content: content[:-9], "damaged: weights.safetensors"),
        ("weights.safetensors", lambda content: content[:-1] + bytes([content[-1] ^ 1]), "damaged"),
        ("model.json", lambda content: content[:200], "damaged: model.json"),
        ("model.json", lambda content: content.replace(b'"members"', b'"memberz"'), "damaged: model.json"),
        ("model.json", lambda content: content.replace(b'"format": 1', b'"format": 99'), "Upgrade lacunary"),
    ],
)
def test_damaged_or_newer_model_is_rejected(lacunary, tmp_path, name, change, message):
    model = shutil.copytree(FORMAT_1 / "model", tmp_path / "model")
    (model / name).write_bytes(change((model / name).read_bytes()))
    run = lacunary("fusion", "predict", model, FORMAT_1 / "data", "-o", tmp_path / "out.csv")
    assert run.status == 2 and message in run.err and not (tmp_path / "out.csv").exists()


def test_earlier_model_keeps_its_rules(tmp_path):
    """It left categories out, and refused a table that lacked a feature. Saving it again changes neither."""
    tables = {path.stem: pl.read_csv(path) for path in (FORMAT_1 / "data").iterdir()}
    fusion.load(FORMAT_1 / "model").save(tmp_path / "model")
    expected = fusion.predict(FORMAT_1 / "model", tables)
    assert fusion.predict(tmp_path / "model", tables | {"room": tables["room"].with_columns(a=pl.lit("b"))}).equals(
        expected
    )
    with pytest.raises(InputError, match="differ in f0"):
        fusion.predict(tmp_path / "model", tables | {"room": tables["room"].drop("f0")})
