"""Finished clips, from an earlier output or from an interrupted run's pending directory."""

import hashlib
import json
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from lacunary.fusion.data.directory import MANIFEST
from lacunary.fusion.extraction.features import MODALITIES, ExtractedClip
from lacunary.io.output import write_directory_atomically, write_json, write_table

Entry = dict[str, Any]
IDENTITY_KEYS = ("id", "source_sha256", "companions_sha256", "settings_sha256")
_BATCH_CLIPS = 64


class ClipStore:
    def __init__(self, output: Path) -> None:
        self.output = output.resolve()
        self.pending = self.output.with_name(f".{self.output.name}.clips")
        self.previous_entries = self._read_previous_entries()

    def find_finished(self, identity: Entry) -> Entry | None:
        """Return the entry of a clip that needs no extraction, or None. Failed clips are always retried."""
        saved = self._get_directory(identity) / "entry.json"
        entry = (
            json.loads(saved.read_text(encoding="utf-8"))
            if saved.is_file()
            else self.previous_entries.get(_compute_key(identity))
        )
        return entry if entry and entry["status"] != "failed" else None

    def add(self, identity: Entry, extracted: ExtractedClip) -> None:
        with write_directory_atomically(self._get_directory(identity), "clip") as directory:
            for name, table in extracted.tables.items():
                write_table(table, directory / f"{name}.parquet")
            write_json(extracted.entry, directory / "entry.json")

    def iterate_rows(self, modality: str, entries: Sequence[Entry]) -> Iterator[pl.DataFrame]:
        """The clips' rows in order, a batch of clips at a time."""
        for first in range(0, len(entries), _BATCH_CLIPS):
            batch = entries[first : first + _BATCH_CLIPS]
            old = [entry["id"] for entry in batch if not self._get_directory(entry).is_dir()]
            files = [self._get_directory(entry) / f"{modality}.parquet" for entry in batch]
            parts = [pl.read_parquet(file, glob=False) for file in files if file.is_file()]
            if old and (self.output / f"{modality}.parquet").is_file():
                earlier = pl.scan_parquet(self.output / f"{modality}.parquet", glob=False)
                parts.append(earlier.filter(pl.col("id").is_in(old)).collect())
            if parts := [part for part in parts if not part.is_empty()]:
                order = pl.col("id").cast(pl.Enum([entry["id"] for entry in batch]))
                yield pl.concat(parts).sort(order, maintain_order=True)

    def clear(self) -> None:
        shutil.rmtree(self.pending, ignore_errors=True)

    def _get_directory(self, identity: Entry) -> Path:
        return self.pending / _compute_key(identity)

    def _read_previous_entries(self) -> dict[str, Entry]:
        """Return the output's manifest entries by key; empty if it is absent or damaged."""
        try:
            for name in MODALITIES:
                pl.scan_parquet(self.output / f"{name}.parquet", glob=False).collect_schema()
            with (self.output / MANIFEST).open(encoding="utf-8") as lines:
                return {_compute_key(entry): entry for entry in map(json.loads, lines)}
        except OSError, ValueError, KeyError, pl.exceptions.PolarsError:
            return {}


def hash_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _compute_key(identity: Entry) -> str:
    return hash_json([identity[name] for name in IDENTITY_KEYS])
