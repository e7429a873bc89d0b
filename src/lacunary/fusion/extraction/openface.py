"""A user's OpenFace CSV file as the vision modality."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from lacunary.errors import InputError
from lacunary.fusion.extraction.extractor import VERSION
from lacunary.fusion.extraction.face_linking import select_main_person
from lacunary.io.tables import read_table

_FRAME_COUNT_TOLERANCE = 2
_POSITION_COLUMNS = (("x_30", "y_30"), ("pose_Tx", "pose_Ty"))
"""Position columns: the nose tip in pixels, or else the head in millimetres."""
_ACTION_UNITS = (1, 2, 4, 5, 6, 7, 9, 10, 12, 14, 15, 17, 20, 23, 25, 26, 45)
COLUMNS = [f"AU{unit:02}_r" for unit in _ACTION_UNITS] + [f"AU{unit:02}_c" for unit in sorted([*_ACTION_UNITS, 28])]
"""The intensities of 17 action units, and the presence of 18."""


def read_openface(
    path: Path, min_confidence: float, pictures: Sequence[tuple[float, float]] | None, version: int = VERSION
) -> pl.DataFrame:
    """A row for each frame that OpenFace tracked with confidence. Of several people, the one seen most is kept.

    `pictures` are the start and end of each of the clip's own. With None, the file's timestamps are taken on trust.
    Before extractor `version` 3, each `face_id` counted as a different person.
    """
    table = read_table(path, header=True)
    rows = pl.DataFrame({name: table.parse_numbers(name) for name in ("timestamp", "success", "confidence", *COLUMNS)})
    rows = rows.with_columns(face=table.get_column("face_id") if table.find_column("face_id") else pl.lit(0))
    rows = rows.with_columns(
        frame=table.parse_numbers("frame") - 1 if table.find_column("frame") else _infer_frame_numbers(rows)
    )
    frames = rows.select("frame", "timestamp").drop_nulls().unique("frame", keep="first").sort("frame")
    if frames.is_empty():
        return frames
    lacks_timestamps = frames.height > 1 and frames["timestamp"].n_unique() == 1
    if lacks_timestamps and pictures is not None and not pictures:
        raise InputError(f"{path} has no timestamps, and the clip has no pictures to take them from")
    times = _align_to_video(frames, np.array(pictures), lacks_timestamps) if pictures else _use_timestamps(frames, 0.0)
    position = next((pair for pair in _POSITION_COLUMNS if all(map(table.find_column, pair))), None)
    x, y = map(table.parse_numbers, position) if position and rows["face"].n_unique() > 1 else (0.0, 0.0)
    passed = rows.with_columns(x=x, y=y).filter(pl.col("success") == 1, pl.col("confidence") >= min_confidence)
    passed = (
        select_main_person(passed) if version >= 3 else passed.filter(pl.col("face") == pl.col("face").mode().min())
    )
    return times.join(passed, "frame", maintain_order="left").select("start", "end", pl.col(COLUMNS).cast(pl.Float32))


def _infer_frame_numbers(rows: pl.DataFrame) -> pl.Expr:
    """Return frame numbers for a file without a `frame` column."""
    stamps = rows["timestamp"].drop_nulls().unique().sort().to_numpy()
    if len(stamps) < 2:
        return pl.int_range(pl.len()).over("face").cast(pl.Float64)
    numbers = np.cumsum((np.diff(stamps, prepend=0) / np.median(np.diff(stamps))).round())
    return pl.col("timestamp").replace_strict(stamps, numbers, default=None)


def _align_to_video(frames: pl.DataFrame, pictures: np.ndarray, lacks_timestamps: bool) -> pl.DataFrame:
    """OpenFace stamps a frame with its number over a nominal rate, or with 0 if it read a directory of images."""
    number = frames["frame"].to_numpy().astype(int)
    first, last = pictures[0, 0], pictures[-1, 1]
    nominal_step = frames["timestamp"][-1] / max(number[-1], 1)
    same_rate = np.isclose(
        nominal_step, [(last - first) / len(pictures), np.median(np.diff(pictures))], rtol=0.02
    ).any()
    if abs(number[-1] + 1 - len(pictures)) <= _FRAME_COUNT_TOLERANCE or same_rate:
        in_range = (number >= 0) & (number < len(pictures))
        return frames.filter(in_range).with_columns(
            start=pictures[number[in_range], 0], end=pictures[number[in_range], 1]
        )
    # The frames were taken from the clip at another rate.
    if not lacks_timestamps:
        return _use_timestamps(frames, first)
    step = (last - first) / (number[-1] + 1)
    return frames.with_columns(start=first + number * step, end=first + (number + 1) * step)


def _use_timestamps(frames: pl.DataFrame, origin: float) -> pl.DataFrame:
    """A frame ends when the next begins, unless frames are missing from the file."""
    start = pl.col("timestamp") + origin
    step = start.diff().median().fill_null(0.04)
    return frames.with_columns(start=start, end=pl.min_horizontal(start.shift(-1), start + 1.5 * step))
