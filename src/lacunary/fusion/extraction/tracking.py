"""Detects and tracks one face."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from skimage import data, feature

from lacunary.fusion.extraction.decode import VideoFrame

DETECTION_PIXELS = 160
"""The shorter side, in pixels, of the greyscale image used for face detection."""
_MIN_FACE_PIXELS = 24
_SCENE_CUT_CORRELATION = 0.5
_MIN_TRACKING_CORRELATION = 0.8
_BLANK_STD = 2.0
_PATCH_SIDE = 16


@dataclass(frozen=True)
class Box:
    """A square, in shares of the picture's shorter side."""

    row: float
    column: float
    size: float

    def scale(self, factor: float) -> Box:
        margin = self.size * (factor - 1) / 2
        return Box(self.row - margin, self.column - margin, self.size * factor)

    def to_slices(self, image: np.ndarray) -> tuple[slice, slice]:
        side = min(image.shape[:2])
        rows, columns = (
            slice(max(0, round(edge * side)), round((edge + self.size) * side)) for edge in (self.row, self.column)
        )
        return rows, columns


def track_face(pictures: Iterable[VideoFrame], frame_rate: float) -> Iterator[tuple[VideoFrame, Box]]:
    """Yield each interval that shows the face, as its first frame extended to the interval's end, with the box.

    An interval ends at each tick of `frame_rate`, and when the face region changes abruptly. Every frame is thus
    checked,
    though the detector runs on few.
    """
    current: VideoFrame | None = None
    box: Box | None = None
    previous_patch = detected_patch = np.zeros(_PATCH_SIDE**2)
    for picture in pictures:
        grey = picture.to_array(DETECTION_PIXELS, "gray")
        same_tick = current is not None and _compute_tick(current, frame_rate) == _compute_tick(picture, frame_rate)
        patch = _sample_patch(grey, box)
        if (
            current is not None
            and same_tick
            and (patch @ previous_patch > _SCENE_CUT_CORRELATION or not (patch.any() or previous_patch.any()))
        ):
            current = replace(current, end=picture.end)
            continue
        if current is not None and box is not None:
            yield current, box
        if detection := _detect_face(grey, box):
            box = detection
            detected_patch = _sample_patch(grey, detection)
        elif patch @ detected_patch < _MIN_TRACKING_CORRELATION:
            box = None
            detected_patch = np.zeros(_PATCH_SIDE**2)
        current = picture
        previous_patch = _sample_patch(grey, box)
    if current is not None and box is not None:
        yield current, box


def _compute_tick(picture: VideoFrame, frame_rate: float) -> int:
    return int(picture.start * frame_rate + 1e-6)


def _sample_patch(grey: np.ndarray, box: Box | None) -> np.ndarray:
    """A coarse patch of zero mean and unit length, so that a dot product is a correlation. Zeros if it is blank."""
    region = grey if box is None else grey[box.to_slices(grey)]
    if not region.size:
        return np.zeros(_PATCH_SIDE**2)
    patch = region[np.ix_(*(np.linspace(0, size - 1, _PATCH_SIDE).astype(int) for size in region.shape))].ravel()
    return (
        (patch - patch.mean()) / (patch.std() * _PATCH_SIDE) if patch.std() > _BLANK_STD else np.zeros(_PATCH_SIDE**2)
    )


def _detect_face(grey: np.ndarray, last: Box | None) -> Box | None:
    """Return the face near `last` if there is one, to keep to one person; else the largest."""
    side = min(grey.shape)
    if grey.std() <= _BLANK_STD:
        return None
    searches = [((slice(0, None), slice(0, None)), _MIN_FACE_PIXELS, side)]
    if last is not None:
        size = last.size * side
        searches.insert(
            0, (last.scale(1.8).to_slices(grey), max(_MIN_FACE_PIXELS, round(0.75 * size)), round(1.35 * size))
        )
    for (rows, columns), smallest, largest in searches:
        region = np.ascontiguousarray(grey[rows, columns])
        if min(region.shape) < smallest:
            continue
        sizes = {"min_size": (smallest, smallest), "max_size": (largest, largest)}
        if faces := _load_cascade().detect_multi_scale(region, scale_factor=1.15, step_ratio=1, **sizes):
            face = max(faces, key=lambda face: (face["width"], face["r"], face["c"]))
            return Box((rows.start + face["r"]) / side, (columns.start + face["c"]) / side, face["width"] / side)
    return None


@cache
def _load_cascade() -> Any:
    return feature.Cascade(data.lbp_frontal_face_cascade_filename())
