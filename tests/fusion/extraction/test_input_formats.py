import struct

import av
import numpy as np
import polars as pl
import pytest
from PIL import Image

from lacunary.fusion.extraction.decode import SAMPLE_RATE, Media
from lacunary.fusion.extraction.images import embed_image
from lacunary.fusion.extraction.openface import COLUMNS, read_openface

GRADIENT = np.arange(256).reshape(16, 16)


@pytest.mark.parametrize(("suffix", "codec"), [("wav", "pcm_s16le"), ("mkv", "flac"), ("ogg", "libopus")])
def test_non_utf8_metadata_is_ignored(tmp_path, suffix, codec):
    path = tmp_path / f"clip.{suffix}"
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, SAMPLE_RATE, layout="mono")
        container.metadata["title"] = stream.metadata["title"] = "caf\udce9"
        frame = av.AudioFrame.from_ndarray(np.full((1, SAMPLE_RATE), 999, np.int16), "s16", "mono")
        frame.rate, frame.pts = SAMPLE_RATE, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    assert b"caf\xe9" in path.read_bytes()
    assert len(Media(path).read_audio().samples) == pytest.approx(SAMPLE_RATE, rel=0.02)


def decode_tiff(tmp_path, pixels, **options):
    """Write `pixels` as a TIFF, and return the first channel of the image that the encoder receives."""
    path = tmp_path / "image.tif"
    Image.fromarray(pixels.view(np.int32) if pixels.dtype == np.uint32 else pixels).save(path)
    if pixels.dtype == np.uint32:
        signed_tag, unsigned_tag = (struct.pack("<HHII", 339, 3, 1, sample_format) for sample_format in (2, 1))
        path.write_bytes(path.read_bytes().replace(signed_tag, unsigned_tag))
    return embed_image(path, lambda images, side: images[0].numpy()[..., 0], **options)


@pytest.mark.parametrize(
    ("dtype", "white_level"),
    [
        *(("float32", level) for level in (1, 255, 65_535)),
        *(("uint16", level) for level in (255, 4_095, 65_535)),
        *(("int32", level) for level in (255, 65_535, 2**31 - 1)),
        ("uint32", 2**32 - 1),
    ],
)
def test_high_bit_depth_tiff_matches_8_bit_image(tmp_path, dtype, white_level):
    expected = GRADIENT.clip(20, 200)
    np.testing.assert_array_equal(decode_tiff(tmp_path, (expected * white_level / 255).astype(dtype)), expected)


@pytest.mark.parametrize(("dtype", "low", "high"), [("float32", -1, 1), ("float32", 0, 1e-4), ("int32", 0, 10**6)])
def test_nonstandard_range_is_scaled_from_minimum_to_maximum(tmp_path, dtype, low, high):
    np.testing.assert_array_equal(decode_tiff(tmp_path, (low + GRADIENT * (high - low) / 255).astype(dtype)), GRADIENT)


def test_non_finite_pixels_do_not_affect_scale(tmp_path):
    assert decode_tiff(tmp_path, np.float32([[np.nan, np.inf, -np.inf, 0.2]])).tolist() == [[0, 255, 0, 51]]
    assert not decode_tiff(tmp_path, np.full((2, 2), np.nan, np.float32)).any()


def test_extractor_version_2_keeps_its_pixel_values(tmp_path):
    assert decode_tiff(tmp_path, np.int32([[255, 65_535]]), version=2).tolist() == [[0, 255]]


def read_people(tmp_path, tracklets, position_columns=(), **options):
    """Return the person of each kept frame. A tracklet is (person, face_id, first frame, end frame)."""
    rows = [
        {"frame": frame + 1, "face_id": face_id, "timestamp": frame / 25, "success": 1, "confidence": 1}
        | dict.fromkeys(COLUMNS, person)
        | dict.fromkeys(position_columns, 100 * person + frame % 3)
        for person, face_id, first, end in tracklets
        for frame in range(first, end)
    ]
    pl.DataFrame(rows).sort("frame").write_csv(tmp_path / "clip.csv")
    return read_openface(tmp_path / "clip.csv", 0.8, None, **options)["AU12_r"].to_list()


@pytest.mark.parametrize("position_columns", [(), ("x_30", "y_30")])
@pytest.mark.parametrize(
    ("tracklets", "frame_count"),
    [
        ([(1, 0, 0, 10), (1, 1, 12, 30), (1, 2, 30, 35), (1, 0, 40, 45)], 38),
        ([(1, 1, 0, 20), (2, 0, 5, 15)], 20),
        ([(1, 0, 0, 20), (2, 1, 5, 35), (1, 2, 22, 40)], 38),
        ([(1, 0, 0, 10), (2, 1, 12, 30), (1, 0, 25, 40)], 25),
    ],
)
def test_main_person_is_kept_across_face_id_changes(tmp_path, tracklets, frame_count, position_columns):
    assert read_people(tmp_path, tracklets, position_columns) == [1] * frame_count


@pytest.mark.parametrize("position_columns", [("x_30", "y_30"), ("pose_Tx", "pose_Ty")])
def test_swapped_face_ids_are_resolved_by_position(tmp_path, position_columns):
    tracklets = [(1, 0, 0, 20), (2, 1, 5, 20), (1, 1, 22, 40), (2, 0, 22, 40)]
    assert read_people(tmp_path, tracklets, position_columns) == [1] * 38


def test_extractor_version_2_keeps_most_frequent_face_id(tmp_path):
    assert read_people(tmp_path, [(1, 0, 0, 10), (1, 1, 12, 30)], version=2) == [1] * 18
