"""Models and extracted data that release 0.4.0 wrote. make_release_fixtures.py describes the archives."""

import ast
import json
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from lacunary import fusion
from lacunary.fusion import migrations
from lacunary.fusion.extraction.clips import list_clips
from lacunary.fusion.extraction.extractor import Extractor
from lacunary.fusion.models import MODELS
from lacunary.fusion.pretrained import pin_revision

TEST_DIRECTORY = Path(__file__).parent
FIXTURE_NAMES = [*MODELS, "wide-log-score", "wide-label", "text"]
TOLERANCE = 1e-4
KERNEL_TOLERANCE = 3e-4
"""For "wide-log-score", whose stored scores differ by up to 1.2e-4 from the same model evaluated in float64."""


def unpack_archive(name, tmp_path_factory):
    directory = tmp_path_factory.mktemp(name)
    with tarfile.open(TEST_DIRECTORY / "release-0.4.0" / f"{name}.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture(scope="module")
def models_root(tmp_path_factory):
    return unpack_archive("models", tmp_path_factory)


@pytest.fixture(scope="module")
def extracted_root(tmp_path_factory):
    return unpack_archive("extracted", tmp_path_factory)


def read_details(model_directory):
    details = json.loads((model_directory / "model.json").read_text())["details"]
    details["settings"]["budget"] = float(details["settings"]["budget"])  # Validation turns the default 300 into 300.0.
    return details


def get_data_path(models_root, name):
    return models_root / (models_root / "models" / name / "data_path.txt").read_text()


def load_model(model_directory, models_root):
    """Load a model, and point its text encoder, which is stored by absolute path, at the unpacked copy."""
    model = fusion.load(model_directory)
    if model.encoder is None:
        return model
    encoder = pin_revision(str(models_root / "encoder"))
    assert encoder.revision == model.encoder.revision
    return replace(model, encoder=encoder)


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_model_gives_stored_predictions_before_and_after_saving(models_root, tmp_path, name):
    directory = models_root / "models" / name
    expected = pl.read_parquet(directory / "predictions.parquet")
    fusion.load(directory / "model").save(tmp_path / "model")
    for model_directory in (directory / "model", tmp_path / "model"):
        actual = load_model(model_directory, models_root).predict(get_data_path(models_root, name))
        assert_frame_equal(actual, expected, abs_tol=KERNEL_TOLERANCE if name == "wide-log-score" else TOLERANCE)


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_saving_preserves_stored_keys_and_values(models_root, tmp_path, name):
    directory = models_root / "models" / name / "model"
    fusion.load(directory).save(tmp_path / "model")
    expected = read_details(directory)
    for layout in expected["layouts"].values():
        layout |= {"detects_left_padding": False, "missing_values": {}, "empty": []}
    assert json.dumps(read_details(tmp_path / "model")) == json.dumps(expected)
    assert (tmp_path / "model/weights.safetensors").read_bytes() == (directory / "weights.safetensors").read_bytes()


def test_saving_preserves_format_5(tmp_path):
    directory = TEST_DIRECTORY / "format-5" / "model"
    fusion.load(directory).save(tmp_path / "model")
    assert json.dumps(read_details(tmp_path / "model")) == json.dumps(read_details(directory))
    assert (tmp_path / "model/weights.safetensors").read_bytes() == (directory / "weights.safetensors").read_bytes()


@pytest.mark.parametrize(("name", "internal_table"), [("anchored", "effects"), ("experts", "routing")])
def test_model_gives_stored_explanation(models_root, name, internal_table):
    directory = models_root / "models" / name
    explanation = fusion.load(directory / "model").explain(get_data_path(models_root, name), ids=["s0", "s1"])
    tables = {
        "modalities": explanation.modalities,
        "evidence": explanation.evidence,
        "features": explanation.features,
        "effects": explanation.effects,
        "routing": explanation.routing,
    }
    for table_name in ("modalities", "evidence", "features", internal_table):
        assert_frame_equal(tables[table_name], pl.read_parquet(directory / f"{table_name}.parquet"), abs_tol=TOLERANCE)
    assert explanation.provenance == json.loads((directory / "provenance.json").read_text())


def test_fixtures_cover_every_model_and_stored_part(models_root):
    manifests = [read_details(directory / "model") for directory in (models_root / "models").iterdir()]
    members = [member for details in manifests for member in details["members"]]
    inputs = [record for details in manifests for record in details["inputs"].values()]
    layouts = [record for details in manifests for record in details["layouts"].values()]
    assert {member["name"] for member in members} == set(MODELS)
    assert {record["kind"] for record in inputs} == {"signal", "irregular", "static"}
    assert {rule for details in manifests for rule in details["alignment"].values()} == {"time", "progress"}
    target_types = {(bool(each["task"]["classes"]), each["task"]["score_mean"] is not None) for each in manifests}
    assert target_types == {(True, True), (True, False), (False, True)}
    for records, keys in (
        (manifests, ("encoder", "intervals", "targets")),
        (members, ("log_score", "replica")),
        (inputs, ("dense", "zero_padding", "carry", "levels")),
        (layouts, ("categories", "clock")),
    ):
        assert [key for key in keys if not any(record[key] for record in records)] == []


@pytest.mark.parametrize("name", [name for name, spec in MODELS.items() if spec.is_neural])
def test_stored_keys_cover_every_tensor_of_network(models_root, name):
    network = fusion.load(models_root / "models" / name / "model").ensemble.members[0].network
    assert len(network.get_stored_arrays()) == len(network.network.state_dict())


def test_restore_arrays_rejects_mismatched_keys_and_shapes(models_root):
    network = fusion.load(models_root / "models/linear/model").ensemble.members[0].network
    tensors = network.get_stored_arrays()
    with pytest.raises(ValueError, match=r"head\.bias has shape \(1,\)"):
        network.restore_arrays(tensors | {"head.bias": tensors["head.bias"][:1]})
    del tensors["head.bias"]
    with pytest.raises(ValueError, match=r"Missing or unexpected arrays: \['head\.bias'\]"):
        network.restore_arrays(tensors)


def test_migrations_import_nothing_from_lacunary():
    paths = Path(migrations.__file__).parent.glob("*.py")
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_text()))]
    imports = [ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    assert imports and not [line for line in imports if "lacunary" in line or line.startswith("from .")]


def test_model_of_extracted_data_gives_stored_predictions(extracted_root, tmp_path):
    expected = pl.read_parquet(extracted_root / "predictions.parquet")
    fusion.load(extracted_root / "model").save(tmp_path / "model")
    for model_directory in (extracted_root / "model", tmp_path / "model"):
        assert_frame_equal(fusion.predict(model_directory, extracted_root / "extracted"), expected, abs_tol=TOLERANCE)


def test_extracted_clips_are_reused_under_stored_settings(extracted_root, tmp_path):
    """The archive has no encoders, so a clip whose cache key changed could not be extracted again."""
    pytest.importorskip("av")
    from lacunary.fusion.extraction.batch import extract_all

    stored_directory = extracted_root / "extracted"
    output_directory = shutil.copytree(stored_directory, tmp_path / "extracted")
    extractor = Extractor.from_record(fusion.load(extracted_root / "model").extractor)
    extract_all(*list_clips(extracted_root / "clips/clips.csv"), extractor, output_directory)
    for name in ("manifest.jsonl", "samples.csv"):
        assert (output_directory / name).read_text() == (stored_directory / name).read_text()
    for name in ("text.parquet", "audio.parquet", "vision.parquet"):
        assert_frame_equal(pl.read_parquet(output_directory / name), pl.read_parquet(stored_directory / name))
