"""Models that lacunary 0.4.0 stored, and the outputs that it gave. make_format_1.py wrote the archives."""

import json
import subprocess
import sys
import tarfile
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from lacunary import attrs
from lacunary.attrs import storage
from lacunary.attrs.neural.settings import PRESETS, deserialize_settings, serialize_settings

FORMAT_1 = Path(__file__).with_name("format_1")
FIXTURE_NAMES = sorted(path.name.removesuffix(".tar.xz") for path in FORMAT_1.glob("*.tar.xz"))
BUILT_IN_TAGS = {"array", "list", "tuple", "dict", "sparse", "series", "content"}


@pytest.fixture(scope="module")
def fixture_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("format_1")
    for name in FIXTURE_NAMES:
        with tarfile.open(FORMAT_1 / f"{name}.tar.xz") as archive:
            archive.extractall(root / name, filter="data")
    return root


@pytest.fixture
def empty_registry(monkeypatch):
    monkeypatch.setattr(storage, "_CLASSES", {})
    monkeypatch.setattr(storage, "_LAYOUTS", {})


def read_parts(model_directory):
    return json.loads((model_directory / "parts.json").read_text(encoding="utf-8"))


def collect_tags(value):
    if not isinstance(value, list):
        return set()
    tag, *children = value
    return {tag} if tag == "series" else {tag}.union(*map(collect_tags, children))


def assert_output_matches(fixture_directory, model_directory, output_directory):
    (data,) = fixture_directory.glob("data*")
    expected_directory = fixture_directory / "expected"
    if fixture_directory.name.startswith("classify"):
        expected = pl.read_csv(expected_directory / "classes.csv")
        assert_frame_equal(attrs.classify(data, model=model_directory), expected, abs_tol=1e-4, check_dtypes=False)
        return
    attrs.complete(data, output_directory, model=model_directory)
    file_names = {path.name for path in expected_directory.iterdir()}
    assert {path.name for path in output_directory.iterdir()} == file_names
    for path in expected_directory.glob("*.csv"):
        # Confidences are rounded to three decimals, and values to two.
        tolerance = 0.0011 if path.stem.endswith("_confidence") else 0.011
        assert_frame_equal(pl.read_csv(output_directory / path.name), pl.read_csv(path), abs_tol=tolerance)
    for path in expected_directory.glob("*.npy"):
        np.testing.assert_allclose(np.load(output_directory / path.name), np.load(path), atol=1e-4, rtol=1e-4)
    actual, expected = (
        json.loads((directory / "completion.json").read_text(encoding="utf-8"))
        for directory in (output_directory, expected_directory)
    )
    # The summary is prose, and may be reworded.
    assert actual | {"summary": len(actual["summary"])} == expected | {"summary": len(expected["summary"])}


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_stored_model_gives_stored_output(fixture_root, tmp_path, name):
    assert_output_matches(fixture_root / name, fixture_root / name / "model", tmp_path / "output")


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_saving_again_preserves_format_and_output(fixture_root, tmp_path, name):
    original, copy = fixture_root / name / "model", tmp_path / "model"
    (attrs.Classifier if name.startswith("classify") else attrs.CompletionModel).load(original).save(copy)
    assert (copy / "parts.json").read_bytes() == (original / "parts.json").read_bytes()
    assert_output_matches(fixture_root / name, copy, tmp_path / "output")


def test_fixtures_contain_exactly_the_stored_tags(fixture_root):
    attrs.Classifier.load(fixture_root / "classify-hgnn-ac-edges" / "model")
    attrs.CompletionModel.load(fixture_root / "complete-table-auto" / "model")
    tags = set().union(*(collect_tags(read_parts(fixture_root / name / "model")) for name in FIXTURE_NAMES))
    assert tags == storage.get_stored_tags() | BUILT_IN_TAGS


@pytest.mark.parametrize(("name", "imports_torch"), [("complete-table-auto", False), ("complete-hgnn-ac-edges", True)])
def test_new_process_imports_torch_only_for_neural_model(fixture_root, name, imports_torch):
    code = "import sys, lacunary.attrs as a; a.CompletionModel.load(sys.argv[1]); print('torch' in sys.modules)"
    command = [sys.executable, "-c", code, fixture_root / name / "model"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip() == str(imports_torch)


def test_neural_settings_keys_map_to_their_values():
    # Swapping two fields of the same type would pass validation, so compare with the values that 0.4.0 stored.
    expected = {
        "completer": "mlp", "attention": True, "drop": 0.3, "reconstruction_weight": 0.1, "edge_weight": 1, "heads": 8,
        "dimensions": 64, "dropout": 0.5, "learning_rate": 0.005, "weight_decay": 0.001, "epochs": 125, "patience": 30,
        "final_epochs": 12, "seed": 0,
    }  # fmt: skip
    assert serialize_settings(PRESETS["hgnn-ac-edges"]) == expected
    assert deserialize_settings(expected) == PRESETS["hgnn-ac-edges"]


@pytest.mark.usefixtures("empty_registry")
def test_class_and_field_names_are_not_stored(tmp_path):
    @storage.stored("Tag", "first", "second")
    @dataclass
    class RenamedModel:
        method: str
        row_count: int

    storage.save(RenamedModel("auto", 3), tmp_path / "model", "test model")
    assert read_parts(tmp_path / "model") == ["Tag", ["dict", ["tuple", "first", "auto"], ["tuple", "second", 3]]]
    assert astuple(storage.load(tmp_path / "model", "test model", lambda method: None)) == ("auto", 3)


@pytest.mark.usefixtures("empty_registry")
def test_invalid_registration_is_rejected():
    @dataclass
    class Point:
        x: int
        y: int

    for keys in (["x"], ["x", "x"], ["x", "y", "z"]):
        with pytest.raises(TypeError, match="one distinct key for each"):
            storage.stored("Point", *keys)(Point)
    storage.stored("Point", "x", "y")(Point)
    with pytest.raises(TypeError, match="already registered"):
        storage.stored("Point", "x", "y")(Point)
