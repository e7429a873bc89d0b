"""Group OpenFace's rows by person. Its `face_id` is stable only while tracking is uninterrupted."""

import numpy as np
import polars as pl
from scipy.cluster.hierarchy import DisjointSet

_MAX_SUCCESSOR_COUNT = 8


def select_main_person(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of the person with the most frames. `rows` has `face`, `frame` and the position `x`, `y`.

    A tracklet is a run of consecutive frames with one `face`. Tracklets are merged greedily, cheapest link first,
    unless that would give one person two faces in a frame.
    """
    if rows["face"].n_unique() <= 1:
        return rows
    is_tracklet_start = (pl.col("frame").diff().over("face") > 1).fill_null(True)
    rows = rows.drop_nulls("frame").sort("face", "frame").with_columns(tracklet=is_tracklet_start.cum_sum() - 1)
    tracklets = rows.group_by("tracklet", maintain_order=True).agg(
        "frame",
        pl.col("face").first(),
        pl.col("frame", "x", "y").first().name.prefix("first_"),
        pl.col("frame", "x", "y").last().name.prefix("last_"),
    )
    people = DisjointSet(range(tracklets.height))
    frames_by_root = {index: set(frames) for index, frames in enumerate(tracklets["frame"].to_list())}
    for earlier, later in _rank_links(tracklets):
        roots = people[earlier], people[later]
        if frames_by_root[roots[0]].isdisjoint(frames_by_root[roots[1]]):
            smaller, larger = sorted((frames_by_root.pop(root) for root in roots), key=len)
            larger.update(smaller)
            people.merge(earlier, later)
            frames_by_root[people[earlier]] = larger
    main_tracklet = max(range(tracklets.height), key=lambda index: len(frames_by_root[people[index]]))
    return rows.filter(pl.col("tracklet").is_in(people.subset(main_tracklet))).drop("tracklet")


def _rank_links(tracklets: pl.DataFrame) -> list[tuple[int, int]]:
    """Return (earlier, later) tracklet indices, sorted by distance, then by change of `face`, then by time gap."""
    faces = tracklets["face"].to_list()
    first_frames, last_frames = tracklets["first_frame"].to_numpy(), tracklets["last_frame"].to_numpy()
    first_positions = tracklets.select("first_x", "first_y").to_numpy()
    last_positions = tracklets.select("last_x", "last_y").to_numpy()
    start_order = np.argsort(first_frames, kind="stable")
    successor_offsets = np.searchsorted(first_frames[start_order], last_frames, side="right")
    links = []
    for earlier, offset in enumerate(successor_offsets):
        successors = set(start_order[offset : offset + _MAX_SUCCESSOR_COUNT].tolist())
        if earlier + 1 < len(faces) and faces[earlier + 1] == faces[earlier]:
            successors.add(earlier + 1)
        for later in successors:
            distance = np.nan_to_num(np.hypot(*(first_positions[later] - last_positions[earlier])), nan=np.inf)
            gap = first_frames[later] - last_frames[earlier]
            links.append((distance, faces[earlier] != faces[later], gap, earlier, later))
    return [(earlier, later) for *_, earlier, later in sorted(links)]
