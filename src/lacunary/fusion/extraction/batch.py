"""Extracts a list of clips into a data directory, resuming from earlier runs."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from lacunary.console import format_count, print_note, track
from lacunary.errors import InputError
from lacunary.fusion.data.directory import MANIFEST
from lacunary.fusion.extraction.clips import Clip, list_clips
from lacunary.fusion.extraction.extractor import Extractor, ExtractSettings
from lacunary.io.output import check_output_directory, lock_directory, write_directory_atomically, write_table
from lacunary.io.tables import TableSource
from lacunary.runtime.cluster import open_mapper

KIND = "fusion data set"
_NO_ROWS = pl.DataFrame(schema={"id": pl.String, "start": pl.Float64, "end": pl.Float64})


def extract_dataset(
    clips: TableSource,
    output: str | Path,
    extract_settings: ExtractSettings,
    openface: str | Path | None,
    prune: bool,
    cluster: str | None,
) -> pl.DataFrame:
    """Extract `clips` into `output` under its lock, and return a status row per clip."""
    check_output_directory(output, KIND)
    if openface is not None and not Path(openface).is_dir():
        raise InputError(f"{openface} is not a directory. Pass the directory that contains OpenFace's CSV files.")
    clip_list, samples = list_clips(clips, None if openface is None else Path(openface).absolute())
    # The lock covers the check too: a concurrent run could otherwise add clips that this one then drops.
    with lock_directory(output):
        if not prune:
            _reject_dropped_clips(clip_list, Path(output))
        extractor = Extractor.from_settings(extract_settings, clip_list)
        entries = extract_all(clip_list, samples, extractor, Path(output), cluster)
    rows = [{key: entry[key] for key in ("id", "status", "reason", "seconds")} | entry["coverage"] for entry in entries]
    return pl.DataFrame(rows, schema_overrides={"reason": pl.String}, infer_schema_length=None)


def extract_all(
    clips: list[Clip], samples: pl.DataFrame, extractor: Extractor, output: Path, cluster: str | None = None
) -> list[dict[str, Any]]:
    """Extract `clips` into `output`. The caller must hold `lock_directory(output)`, unless `output` is private."""
    # These need the media extra, which the rest of `fusion` does not.
    from lacunary.fusion.extraction.features import IMAGE, MODALITIES, extract_clip
    from lacunary.fusion.extraction.store import ClipStore, hash_json

    store = ClipStore(output)
    record = extractor.to_record()
    identities = [
        {"id": clip.id, "file": clip.source and clip.source.name, "source_sha256": clip.hash_source()}
        | {"companions_sha256": clip.hash_sidecars(), "settings_sha256": hash_json(record), "settings": record}
        for clip in track(clips, "Hashing clips")
    ]
    entries = [store.find_finished(identity) or {} for identity in identities]
    pending_indices = [index for index, entry in enumerate(entries) if not entry]
    if len(pending_indices) < len(clips):
        print_note(
            f"Skipped {format_count(len(clips) - len(pending_indices), 'finished clip')}; {len(pending_indices):,} "
            "remaining."
        )
    with open_mapper(cluster) if cluster else nullcontext(_map_sequentially) as mapper:
        results = mapper(extract_clip, extractor, [clips[index] for index in pending_indices])
        for index, extracted in zip(pending_indices, track(results, "Extracting", len(pending_indices)), strict=True):
            store.add(identities[index], extracted)
            entries[index] = extracted.entry
    entries = [{"id": identity["id"]} | entry | identity for identity, entry in zip(identities, entries, strict=True)]
    if all(entry["status"] == "failed" for entry in entries):
        store.clear()
        raise InputError(f"No clip could be read. {clips[0].source}: {entries[0]['reason']}. Check the files.")
    for entry in (entry for entry in entries if entry["reason"]):
        print_note(f"{entry['file'] or entry['id']}: {entry['status']}: {entry['reason']}.")
    with write_directory_atomically(output, KIND) as directory:
        for name in [*MODALITIES, *[IMAGE] * any(IMAGE in entry["coverage"] for entry in entries)]:
            rows = store.iterate_rows(name, entries)
            write_table(chain([next(rows, _NO_ROWS)], rows), directory / f"{name}.parquet")
        write_table(samples, directory / "samples.csv")
        (directory / MANIFEST).write_text("".join(json.dumps(entry) + "\n" for entry in entries), encoding="utf-8")
    store.clear()
    return entries


def _reject_dropped_clips(clips: list[Clip], output: Path) -> None:
    """Raise InputError if `output` has clips that `clips` lacks. It may hold the only copy of their features."""
    from lacunary.fusion.extraction.store import ClipStore

    listed_ids = {clip.id for clip in clips if clip.source and clip.source.is_file()}
    existing_ids = (entry["id"] for entry in ClipStore(output).previous_entries.values() if entry["status"] != "failed")
    if dropped_ids := [name for name in existing_ids if name not in listed_ids]:
        raise InputError(
            f"{output} would lose {format_count(len(dropped_ids), 'clip')}, such as {dropped_ids[0]!r}, now "
            "unlisted or without "
            "a file. "
            "List old and new clips together (finished ones are skipped), choose another directory, "
            "or add --prune to drop them."
        )


def _map_sequentially(function: Callable[[Any, Any], Any], shared: Any, blocks: Iterable[Any]) -> Iterator[Any]:
    """Map on the calling thread, so that Ctrl-C does not wait for a long clip."""
    return (function(shared, block) for block in blocks)
