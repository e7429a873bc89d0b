import json
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
import torch

from lacunary.fusion.extraction.acoustics import compute_acoustic_features
from lacunary.fusion.extraction.decode import SAMPLE_RATE, Media, Sound
from lacunary.fusion.extraction.images import load_image_encoder
from lacunary.fusion.extraction.openface import COLUMNS, read_openface
from lacunary.fusion.extraction.simulate import generate_hum, generate_portrait, write_clip
from lacunary.fusion.extraction.tracking import track_face
from lacunary.fusion.pretrained import pin_revision


def _embed_faces(path):
    return list(track_face(Media(path).iterate_video_frames(), 5))


def _find_gaps(faces):
    return [(a.end, b.start) for (a, _), (b, _) in pairwise(faces) if b.start > a.end]


def _black_out(pictures, start, end):
    return [(second, image * np.uint8(not start <= round(second, 3) < end)) for second, image in pictures]


@pytest.mark.parametrize("gap", [(1.0, 2.0), (0.52, 0.56), (1.12, 2.28)])
def test_exactly_the_blacked_out_frames_are_missing(tmp_path, gap):
    faces = _embed_faces(write_clip(tmp_path / "clip.mp4", _black_out(generate_portrait(3), *gap)))
    assert _find_gaps(faces) == [pytest.approx(gap)]
    assert (faces[0][0].start, faces[-1][0].end) == pytest.approx((0, 3), abs=0.041)


def test_variable_frame_rate_keeps_true_times(tmp_path):
    pictures = _black_out(generate_portrait(3), 1, 2)
    uneven = pictures[:25:5] + pictures[25:50] + pictures[50::3]
    assert _find_gaps(_embed_faces(write_clip(tmp_path / "clip.mp4", uneven))) == [pytest.approx((1, 2))]


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_rotated_copy_is_turned_upright(tmp_path, turns):
    stored = [(second, np.rot90(image, -turns)) for second, image in generate_portrait(0.4)]
    upright = _embed_faces(write_clip(tmp_path / "upright.mp4", generate_portrait(0.4)))
    turned = _embed_faces(write_clip(tmp_path / "turned.mp4", stored, rotation=90 * turns))
    assert len(turned) == len(upright) == 2
    assert turned[0][1].column == pytest.approx(upright[0][1].column, abs=0.05)


def test_face_is_tracked_and_faceless_frames_are_missing(tmp_path):
    scenery = [(1 + second, image[::-1] // 2) for second, image in generate_portrait(1)]
    faces = _embed_faces(write_clip(tmp_path / "clip.mp4", generate_portrait(1) + scenery))
    assert faces[-1][0].end == pytest.approx(1) and faces[0][1].column - faces[4][1].column > 0.04


def test_audio_start_offset_is_preserved(tmp_path):
    sound = Media(
        write_clip(tmp_path / "clip.mkv", generate_portrait(1), generate_hum(200, 0.5), sound_start=0.5)
    ).read_audio()
    table = compute_acoustic_features(sound)
    assert (table["start"][0], table["end"][-1]) == pytest.approx((0.5, 1), abs=0.011)


@pytest.mark.parametrize("pitch", [75, 130, 220, 440])
def test_descriptors_find_pitch_and_level_and_leave_noise_unvoiced(pitch):
    samples = np.concatenate(
        [generate_hum(pitch, 0.5), generate_hum(pitch, 0.5) / 10, np.random.default_rng(0).normal(0, 0.1, SAMPLE_RATE)]
    )
    table = compute_acoustic_features(Sound(samples.astype(np.float32), np.ones(len(samples), bool)))
    loud = table[10:40]
    soft = table[60:90]
    noise = table[110:190]
    assert table.shape == (200, 2 + 74)
    assert loud["pitch_hz"].to_numpy() == pytest.approx(pitch, rel=0.01)
    assert loud["loudness"].mean() - soft["loudness"].mean() == pytest.approx(20, abs=0.2)
    assert noise["pitch_hz"].is_nan().all() and noise["centroid"].mean() == pytest.approx(4_000, rel=0.05)


def test_failed_openface_frames_are_missing_and_not_zero(tmp_path):
    frames = [(1, 0.98), (0, 0.0), (1, 0.4), (1, 0.9), (1, 0.8)]
    lines = [["frame", "face_id", "timestamp", "confidence", "success", "gaze_0_x", *COLUMNS]]
    lines += [
        [index + 1, 0, index / 25, sure, ok, 0.1, *[ok * (index + 1)] * 35] for index, (ok, sure) in enumerate(frames)
    ]
    (tmp_path / "clip.csv").write_text("".join(", ".join(map(str, line)) + "\n" for line in lines))
    table = read_openface(tmp_path / "clip.csv", 0.8, [(index / 25, (index + 1) / 25) for index in range(5)])
    assert table.columns == ["start", "end", *COLUMNS] and len(COLUMNS) == 35
    assert table.select(pl.col("start", "end").round(2), "AU12_r").rows()[:2] == [(0, 0.04, 1), (0.12, 0.16, 4)]
    assert table.height == 3


@pytest.mark.parametrize(
    ("step", "frames", "starts"), [(0.04, 6, [1, 1.1, 1.2]), (0, 6, [1, 1.1, 1.2]), (0, 2, [1, 2.5])]
)
def test_openface_frames_take_the_times_of_the_clips_pictures(tmp_path, step, frames, starts):
    rows = pl.DataFrame({"frame": np.arange(frames) + 1, "timestamp": step * np.arange(frames)})
    rows.with_columns(**dict.fromkeys(["success", "confidence", *COLUMNS], 1)).write_csv(tmp_path / "clip.csv")
    table = read_openface(tmp_path / "clip.csv", 0.8, list(pairwise([1, 1.1, 1.2, 2, 3, 3.5, 4])))
    assert table["start"][:3].to_list() == pytest.approx(starts) and table["end"][-1] == 4


@pytest.mark.parametrize("layout", ["mono", "stereo", "5.1", "7.1"])
def test_loudness_does_not_depend_on_the_channels(write_sound, tmp_path, layout):
    samples = Media(write_sound(tmp_path / "hum.wav", generate_hum(150, 0.2), layout=layout)).read_audio().samples
    assert samples.std() == pytest.approx(generate_hum(150, 0.2).std(), rel=0.01)


def test_default_track_is_taken(write_sound, tmp_path):
    sound = Media(
        write_sound(tmp_path / "two.mkv", generate_hum(100, 0.3), generate_hum(200, 0.3), default=1)
    ).read_audio()
    assert compute_acoustic_features(sound)["pitch_hz"][15] == pytest.approx(200, rel=0.02)


def test_chained_streams_follow_one_another(write_sound, tmp_path):
    links = [
        write_sound(tmp_path / f"{pitch}.ogg", generate_hum(pitch, 1), codec="libopus").read_bytes()
        for pitch in (100, 200)
    ]
    (tmp_path / "chain.ogg").write_bytes(b"".join(links))
    pitch = compute_acoustic_features(Media(tmp_path / "chain.ogg").read_audio())["pitch_hz"]
    assert (len(pitch), pitch[50], pitch[150]) == pytest.approx((200, 100, 200), rel=0.03)


@pytest.mark.parametrize(("codec", "options"), [("aac", None), ("mp3", {"write_xing": "0"})])
def test_estimated_duration_is_not_reported_as_truncation(write_sound, tmp_path, codec, options):
    noise = np.pad(np.random.default_rng(0).normal(0, 0.2, 2 * SAMPLE_RATE), (2 * SAMPLE_RATE, 0))
    media = Media(write_sound(tmp_path / f"whole.{codec}", noise, codec=codec, options=options))
    assert len(media.read_audio().samples) >= 4 * SAMPLE_RATE and not media.describe_damage()


def test_mp3_shorter_than_its_header_says_is_truncated(write_sound, tmp_path):
    whole = write_sound(tmp_path / "cut.mp3", generate_hum(150, 4), codec="mp3").read_bytes()
    (tmp_path / "cut.mp3").write_bytes(whole[: len(whole) // 2])
    media = Media(tmp_path / "cut.mp3")
    assert media.read_audio() is not None and "truncated" in media.describe_damage()[0]


@pytest.mark.parametrize("family", ["Siglip", "CLIP", "ViTMAE", "Swin"])
def test_image_encoder_is_deterministic_and_uses_whole_image(tmp_path, family):
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    options = {"vision_config": sizes, "text_config": sizes} if family in ("Siglip", "CLIP") else sizes
    options = {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1]} if family == "Swin" else options
    torch.manual_seed(0)
    getattr(transformers, f"{family}Model")(getattr(transformers, f"{family}Config")(**options)).save_pretrained(
        tmp_path
    )
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3}))
    picture = torch.randint(256, (112, 112, 3))
    changed = picture.clone()
    changed[80:, 80:] = 0
    same, again, other = load_image_encoder(pin_revision(str(tmp_path)), 2)([picture, picture, changed], 112).to_numpy()
    assert np.abs(again - same).max() < 1e-5 and np.abs(other - same).max() > 1e-3
