import json
import os
import shutil
import signal
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from PIL import Image
from polars.testing import assert_frame_equal

from lacunary import InputError, fusion
from lacunary.fusion.extraction import features
from lacunary.fusion.extraction.clips import list_clips
from lacunary.fusion.extraction.openface import COLUMNS
from lacunary.fusion.extraction.simulate import generate_hum, generate_portrait, write_clip, write_demo_clips
from lacunary.fusion.extraction.store import ClipStore
from lacunary.fusion.prediction import read_for_model


@pytest.fixture(scope="module")
def made(tiny, tmp_path_factory):
    """Clips, the data set extracted from them, and a model of it."""
    directory = tmp_path_factory.mktemp("made")
    write_demo_clips(directory / "clips")
    table = directory / "clips" / "clips.csv"
    pl.read_csv(table).with_columns(text=pl.lit("Hum 2 - times!")).write_csv(table)
    fusion.extract(table, directory / "data", **tiny)
    fusion.fit(directory / "data", directory / "model", model="linear")
    return directory


@pytest.fixture
def calls(monkeypatch):
    """The ids of the clips that get extracted."""
    seen = []
    extract = features._extract
    monkeypatch.setattr(features, "_extract", lambda clip, *rest: seen.append(clip.id) or extract(clip, *rest))
    return seen


def _read_contents(directory):
    return {file.name: file.read_bytes() for file in directory.iterdir()}


def test_output_has_directory_layout(made):
    text = pl.read_parquet(made / "data" / "text.parquet").filter(id="clip3")
    entries = [json.loads(line) for line in (made / "data" / "manifest.jsonl").read_text().splitlines()]
    assert text["word"].to_list() == ["Hum", "2", "times!"] and (text["start"] < text["end"]).all()
    assert pl.read_csv(made / "data" / "samples.csv")["label"][:2].to_list() == ["low", "high"]
    assert entries[0]["coverage"]["audio"] == pytest.approx(1, abs=0.03) and entries[0]["coverage"]["vision"] > 0.95
    assert len({e["source_sha256"] for e in entries}) == 10 and len({e["settings_sha256"] for e in entries}) == 1


def test_broken_files_are_reported_without_stopping_batch(tiny, tmp_path):
    (clips := tmp_path / "clips").mkdir()
    write_clip(clips / "sound-only.mkv", sound=generate_hum(150, 1))
    write_clip(clips / "no-sound.mp4", generate_portrait(1))
    write_clip(clips / "silent.mp4", generate_portrait(1), np.zeros(16_000))
    (clips / "silent.txt").write_text("some words")
    for name in ("cut.mp4", "cut.mkv"):
        whole = write_clip(clips / name, generate_portrait(2), generate_hum(150, 2)).read_bytes()
        (clips / name).write_bytes(whole[: len(whole) // 2])
    (clips / "prose.wav").write_text("not a sound")
    result = {row["id"]: row for row in fusion.extract(clips, tmp_path / "data", **tiny).to_dicts()}
    expected = {
        "cut.mkv": ("partial", "truncated"),
        "cut.mp4": ("failed", "truncated"),
        "no-sound.mp4": ("partial", "no sound"),
        "prose.wav": ("failed", "not a media file"),
        "silent.mp4": ("partial", "spread evenly"),
        "sound-only.mkv": ("partial", "no pictures"),
    }
    assert {name: (result[name]["status"], why in result[name]["reason"]) for name, (_, why) in expected.items()} == {
        name: (status, True) for name, (status, _) in expected.items()
    }
    assert result["sound-only.mkv"]["audio"] > 0.95 and result["no-sound.mp4"]["vision"] > 0.95


def test_rerun_redoes_only_what_changed(made, tiny, tmp_path, calls):
    shutil.copytree(made, tmp_path, dirs_exist_ok=True)
    table = tmp_path / "clips" / "clips.csv"
    data = tmp_path / "data"
    fusion.extract(table, data, **tiny)
    assert not calls and _read_contents(data) == _read_contents(made / "data")
    write_clip(tmp_path / "clips" / "clip4.mp4", generate_portrait(0.6), generate_hum(90, 0.6))
    listed = pl.read_csv(table)[3:7]
    listed.with_columns(listed["text"].scatter(3, "other words")).write_csv(table)
    fusion.extract(table, data, prune=True, **tiny)
    assert calls == ["clip4", "clip6"]
    fusion.extract(table, tmp_path / "fresh", **tiny)
    assert _read_contents(data) == _read_contents(tmp_path / "fresh")
    calls.clear()
    fusion.extract(table, data, frame_rate=2, **tiny)
    assert len(calls) == 4


def test_extracted_clips_are_dropped_only_with_prune(made, tiny, tmp_path):
    shutil.copytree(made, tmp_path, dirs_exist_ok=True)
    (tmp_path / "clips" / "clip4.mp4").unlink()
    for clips, message in {"clip0.mp4": "9 clips, such as 'clip1'", "clips.csv": "1 clip, such as 'clip4'"}.items():
        with pytest.raises(InputError, match=f"would lose {message}.*--prune"):
            fusion.extract(tmp_path / "clips" / clips, tmp_path / "data", **tiny)
    assert _read_contents(tmp_path / "data") == _read_contents(made / "data")


def test_interrupted_run_writes_nothing_and_resumes(made, tiny, tmp_path, calls):
    def stop_at_the_ninth(clip, extractor, extract=features._extract):
        if clip.id == "clip8":
            raise KeyboardInterrupt
        return extract(clip, extractor)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(features, "_extract", stop_at_the_ninth)
        fusion.extract(made / "clips" / "clips.csv", tmp_path / "data", **tiny)
    assert not (tmp_path / "data").exists()
    fusion.extract(made / "clips" / "clips.csv", tmp_path / "data", **tiny)
    assert len(calls) == 10 and [path.name for path in tmp_path.iterdir()] == ["data"]
    assert _read_contents(tmp_path / "data") == _read_contents(made / "data")


def test_dask_output_is_identical_after_worker_is_killed(made, tiny, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")

    def kill_at_the_second(store, identity, extracted, add=ClipStore.add):
        if identity["id"] == "clip1":
            os.kill(cluster.workers[0].pid, signal.SIGKILL)
        add(store, identity, extracted)

    monkeypatch.setattr(ClipStore, "add", kill_at_the_second)
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, dashboard_address=None) as cluster:
        fusion.extract(made / "clips" / "clips.csv", tmp_path / "data", cluster=cluster.scheduler_address, **tiny)
    for name in features.MODALITIES:
        assert_frame_equal(
            *(pl.read_parquet(index / "data" / f"{name}.parquet") for index in (tmp_path, made)), abs_tol=2e-3
        )


def test_new_clip_is_predicted_and_explained(made, lacunary, tmp_path):
    clip = write_clip(tmp_path / "new.mp4", generate_portrait(1), generate_hum(226, 1))
    (tmp_path / "new.txt").write_text("Hum 2 times!")
    assert lacunary("fusion", "predict", made / "model", clip, "-o", tmp_path / "out.csv").status == 0
    assert lacunary("fusion", "explain", made / "model", clip, "-o", tmp_path / "why").status == 0
    assert pl.read_csv(tmp_path / "out.csv").select("id", "label").rows() == [("new", "high")]
    assert "times!" in (tmp_path / "why" / "index.html").read_text()


def test_table_of_clips_is_predicted_as_its_data_set_is(made):
    assert_frame_equal(*(fusion.predict(made / "model", made / data) for data in ("clips/clips.csv", "data")))


def test_features_of_another_extractor_are_rejected(made, tiny, anchored, tmp_path):
    fusion.extract(made / "clips" / "clip0.mp4", tmp_path / "data", frame_rate=2, **tiny)
    with pytest.raises(InputError, match=r"frame_rate is 2.0 and the model's is 5"):
        fusion.predict(made / "model", tmp_path / "data")
    with pytest.raises(InputError, match="cannot read clips"):
        fusion.predict(anchored, made / "clips" / "clip0.mp4")


def test_openface_files_replace_face_encoder(made, tiny, tmp_path):
    frames = pl.DataFrame({"timestamp": np.arange(25) / 25, "confidence": 0.95, "success": [1] * 15 + [0] * 10})
    frames.with_columns(**dict.fromkeys(COLUMNS, pl.col("success"))).write_csv(tmp_path / "clip0.csv")
    clips = pl.DataFrame({"file": [str(made / "clips" / f"clip{index}.mp4") for index in range(2)]})
    result = fusion.extract(clips, tmp_path / "data", openface=tmp_path, **tiny)
    assert result["vision"].to_list() == pytest.approx([0.6, 0], abs=0.02) and "clip1.csv" in result["reason"][1]
    assert pl.read_parquet(tmp_path / "data" / "vision.parquet").shape == (15, 3 + 35)


def test_same_named_clips_match_distinct_openface_files(tmp_path):
    for name in ("clips/A/1.mp4", "clips/B/1.mp4", "clips/B/2.mp4", "faces/A/1.csv", "faces/1.csv", "faces/2.csv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    clips, _ = list_clips(tmp_path / "clips", tmp_path / "faces")
    assert [clip.openface.relative_to(tmp_path / "faces").as_posix() for clip in clips] == [
        "A/1.csv",
        "B/1.csv",
        "2.csv",
    ]


def test_images_are_learned_with_no_other_model(tiny, tmp_path):
    rng = np.random.default_rng(0)
    for index in range(13):
        Image.fromarray(rng.integers(60, size=(20, 30, 3), dtype=np.uint8) + 150 * (index % 2)).save(
            tmp_path / f"{index}.png"
        )
    listed = pl.DataFrame({"image": [f"{index}.png" for index in range(12)], "label": ["dark", "light"] * 6})
    listed.write_csv(tmp_path / "images.csv")
    absent = dict.fromkeys(("text_encoder", "speech_model"), str(tmp_path / "absent"))
    assert set(fusion.extract(tmp_path / "images.csv", tmp_path / "data", **tiny | absent)["status"]) == {"success"}
    assert fusion.fit(tmp_path / "data", model="linear").predict(tmp_path / "12.png")["label"].item() == "dark"


def test_sound_files_need_no_image_encoder(tiny, tmp_path):
    write_clip(tmp_path / "hum.flac", sound=generate_hum(150, 1))
    result = fusion.extract(
        tmp_path / "hum.flac", tmp_path / "data", **tiny | {"face_encoder": str(tmp_path / "absent")}
    )
    assert result["audio"].item() > 0.95 and "pictures" not in (result["reason"].item() or "")


def test_extractor_version_1_model_keeps_its_features(made, write_sound, tmp_path):
    model = fusion.load(made / "model")
    first = replace(model, extractor={k: v for k, v in model.extractor.items() if k != "openface"} | {"version": 1})
    stereo = write_sound(tmp_path / "stereo.wav", generate_hum(150, 1), layout="stereo")
    old, new = (read_for_model(each, stereo, fusion.DataOptions()).modalities["audio"] for each in (first, model))
    loudness = old.columns.index("loudness")
    assert np.median(old.values[:, loudness] - new.values[:, loudness]) == pytest.approx(3, abs=0.1)


def test_speech_model_with_no_ctc_head_is_rejected(made, tiny, tmp_path):
    from transformers import Wav2Vec2Model

    shutil.copytree(tiny["speech_model"], tmp_path / "bare")
    Wav2Vec2Model.from_pretrained(tiny["speech_model"]).save_pretrained(tmp_path / "bare")
    with pytest.raises(InputError, match="no weights for lm_head"):
        fusion.extract(
            made / "clips" / "clip0.mp4", tmp_path / "data", **tiny | {"speech_model": str(tmp_path / "bare")}
        )


def test_alignments_are_compared_on_extracted_data(made, lacunary, tmp_path):
    assert lacunary("fusion", "evaluate", made / "data", "--alignments", "-o", tmp_path / "report").status == 0
    assert pl.read_csv(tmp_path / "report" / "tables" / "alignments.csv").height == 5
