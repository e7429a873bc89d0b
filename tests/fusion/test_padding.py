import pickle

import numpy as np
import pytest

from lacunary import fusion
from lacunary.fusion.data.read import hash_dataset, read_data
from lacunary.fusion.prediction import read_for_model

ALIGNED_STEPS = {"text": 10, "audio": 10, "vision": 10}
UNALIGNED_STEPS = {"text": 10, "audio": 30, "vision": 20}


def make_split(side, step_counts=ALIGNED_STEPS, sample_count=40):
    """Return one split in MulT's form. The sequences do not depend on the padding `side`."""
    rng = np.random.default_rng(0)
    split = {"id": np.arange(sample_count).astype(bytes), "labels": rng.normal(size=(sample_count, 1, 1))}
    for name, step_count in step_counts.items():
        split[name] = np.zeros((sample_count, step_count, 4))
        for index, padded in enumerate(split[name]):
            length = (4 + index % 7) * step_count // 10
            sequence = padded[-length:] if side == "left" else padded[:length]
            sequence[:] = rng.normal(size=(length, 4))
            if name == "vision":
                sequence[2] = 0
    return split


def write_pickle(path, split):
    path.write_bytes(pickle.dumps({"train": split}))
    return path


@pytest.mark.parametrize("step_counts", [ALIGNED_STEPS, UNALIGNED_STEPS, {"audio": 10}])
@pytest.mark.parametrize("sample_count", [1, 40])
def test_left_and_right_padding_give_same_data(tmp_path, step_counts, sample_count):
    left, right = (
        read_data(write_pickle(tmp_path / f"{side}.pkl", make_split(side, step_counts, sample_count)))
        for side in ("left", "right")
    )
    assert hash_dataset(left) == hash_dataset(right) and left.audit == right.audit
    assert left.modalities["audio"].observed.all()


def test_aligned_modality_keeps_lost_frames_at_both_ends(tmp_path):
    split = make_split("left")
    split["vision"][0, 6] = split["vision"][:, -1] = 0
    data = read_data(write_pickle(tmp_path / "data.pkl", split))
    np.testing.assert_array_equal(data.modalities["vision"].sample, data.modalities["text"].sample)
    assert data.modalities["vision"].observed[:4].tolist() == [False, True, False, False]


def test_format_4_model_keeps_left_padding_as_lost_frames(tmp_path, monkeypatch):
    path = write_pickle(tmp_path / "data.pkl", make_split("left"))
    model = fusion.fit(path, model="linear", replicas=1)
    assert read_for_model(model, path, fusion.DataOptions()).modalities["audio"].observed.all()
    with monkeypatch.context() as patch:
        patch.setattr("lacunary.fusion.storage.FORMAT", 4)
        model.save(tmp_path / "model")
    fusion.load(tmp_path / "model").save(tmp_path / "resaved")
    for name in ("model", "resaved"):
        data = read_for_model(fusion.load(tmp_path / name), path, fusion.DataOptions())
        assert len(data.modalities["audio"].sample) == 40 * 10
