import json

import pytest

from lacunary import InputError
from lacunary.storage import model_directory
from lacunary.storage.model_directory import read_model, write_model


def write(path, mark):
    with write_model(path, "model", 1, {"mark": mark}) as directory:
        for name in "abc":
            (directory / name).write_text(mark)


@pytest.mark.parametrize("reads_before", range(4))
def test_model_replaced_during_load_returns_consistent_new_version(tmp_path, monkeypatch, reads_before):
    write(tmp_path / "m", "old")
    reads = iter(range(100))

    def replace_during_read(path, contents=model_directory._read_optional_file):
        if next(reads) == reads_before:
            write(tmp_path / "m", "new")
        return contents(path)

    monkeypatch.setattr(model_directory, "_read_optional_file", replace_during_read)
    stored = read_model(tmp_path / "m", "model", 1)
    assert (stored.details, stored.files) == ({"mark": "new"}, dict.fromkeys("abc", b"new"))


def test_modified_manifest_is_rejected_and_manifest_without_checksums_loads(tmp_path):
    write(tmp_path / "m", "old")
    manifest = tmp_path / "m" / "model.json"
    intact = json.loads(manifest.read_text())
    manifest.write_text(json.dumps(intact | {"details": {"mark": "odd"}}))
    with pytest.raises(InputError, match=r"damaged: model\.json"):
        read_model(tmp_path / "m", "model", 1)
    fingerprint = intact.pop("checksum")
    manifest.write_text(json.dumps(intact))
    assert read_model(tmp_path / "m", "model", 1).fingerprint == fingerprint
