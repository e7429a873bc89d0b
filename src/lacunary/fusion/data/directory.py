"""Reads `samples.csv` and one table per modality, from a directory or from data frames."""

import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from lacunary.console import format_count, print_note
from lacunary.errors import InputError
from lacunary.fusion.data.columns import apply_layout, infer_layout, print_layouts, read_features, read_text_column
from lacunary.fusion.data.dataset import (
    MAX_MODALITIES,
    SAMPLE_SCHEMA,
    Dataset,
    Layout,
    Modality,
    build_sample_table,
    count_absent_samples,
    mask_infinities,
)
from lacunary.fusion.data.timestamps import read_seconds, read_time_columns
from lacunary.io import limits
from lacunary.io.tables import Table, TableSource, cells, read_table
from lacunary.io.tables.labels import SPLITS, strip_float_suffix, warn_similar_labels
from lacunary.io.tables.table_format import AUTO_FORMAT, TableFormat
from lacunary.schema.stated import list_stated_columns, restrict_options

MANIFEST = "manifest.jsonl"
_EXTENSIONS = (".parquet", ".csv", ".tsv", ".csv.gz", ".tsv.gz", ".xlsx")
_UNREAD_EXTENSIONS = (".txt", ".dat", ".jsonl", ".xls", ".npy", ".npz")


def read_directory(
    directory: Path,
    labelled: Collection[str],
    fitted_layouts: Mapping[str, Layout] | None,
    table_format: TableFormat = AUTO_FORMAT,
) -> Dataset:
    """Read each table in `directory` as a modality named after its file."""
    sources: dict[str, Path] = {}
    for path in sorted(directory.iterdir()):
        extension = next((end for end in _EXTENSIONS if path.name.lower().endswith(end)), None)
        if extension and path.is_file() and not path.name.startswith((".", "~$")):
            name = path.name[: -len(extension)]
            if sources.setdefault(name, path) != path:
                raise InputError(f"{directory} has both {sources[name].name} and {path.name}. Remove one.")
        elif path.suffix.lower() in _UNREAD_EXTENSIONS and path.name != MANIFEST:
            print_note(f"{path} was ignored. If it is a modality, save it as a .csv, .tsv, .parquet or .xlsx table.")
    return read_tables(
        sources, labelled, fitted_layouts, str(directory), _read_extractor_record(directory / MANIFEST), table_format
    )


def read_tables(
    sources: Mapping[str, TableSource],
    labelled: Collection[str],
    fitted_layouts: Mapping[str, Layout] | None,
    origin: str = "the given data",
    extractor: Mapping[str, Any] | None = None,
    table_format: TableFormat = AUTO_FORMAT,
) -> Dataset:
    """Read targets for the splits in `labelled`, and only the modalities in `fitted_layouts` (all if None)."""
    sources = _normalize_names(sources, ["samples", "text", *(fitted_layouts or ())], origin)
    if "samples" not in sources:
        raise InputError(f"{origin} has no samples.csv. Add one with an `id` column and a row per sample.")
    sample_table = read_table(sources["samples"], min_column_count=1, name="samples")
    # A table may have only an id column, and ids may contain spaces. Split on spaces only if the header has them.
    if sample_table.frame.width == 1 and " " in sample_table.frame.columns[0].strip():
        sample_table = read_table(sources["samples"], name="samples")
    samples = read_samples(sample_table, labelled, strict=fitted_layouts is None)
    used = set(map(sample_table.find_column, SAMPLE_SCHEMA))
    if fitted_layouts is None and (
        ignored_columns := [name for name in sample_table.drop_index_columns().frame.columns if name not in used]
    ):
        print_note(
            f"{sample_table.origin}: ignored {format_count(len(ignored_columns), 'column')}: "
            f"{', '.join(ignored_columns[:10])}. "
            "A target goes in `label` or `score`, and features in a table of their own."
        )
    names = sorted(set(sources) - {"samples"})
    if fitted_layouts is not None:
        if unused := [name for name in names if name not in fitted_layouts]:
            print_note(f"{origin}: ignored {', '.join(unused)}; the model reads {', '.join(fitted_layouts)}.")
        names = [name for name in names if name in fitted_layouts]
    limits.check_size(origin, "the number of modalities", len(names), MAX_MODALITIES)
    modalities = {}
    audit = {}
    layouts = {}
    if extractor:  # `extract` writes no codes, but may write a floor, such as the log energy of silence.
        table_format = replace(table_format, missing_values=(*table_format.missing_values, "none"))
    unmatched = set(list_stated_columns(table_format))
    for name in names:
        table = read_table(sources[name], name=name).drop_index_columns()
        table = replace(table, table_format=restrict_options(table_format, table))
        unmatched -= set(list_stated_columns(table.table_format))
        if table.find_column("prior_only"):
            print_note(f"{table.origin} contains predictions, so it is not read as a modality.")
        elif not table.frame.is_empty():
            fitted = None if fitted_layouts is None else fitted_layouts[name]
            modalities[name], layouts[name], audit[name] = _read_modality(table, samples["id"], fitted)
    if unmatched and fitted_layouts is None:
        raise InputError(
            f"No modality of {origin} has the column {min(unmatched)!r}. Check `missing_values` and `column_types`."
        )
    return Dataset(samples, modalities, origin, audit, extractor, layouts)


def _normalize_names(sources: Mapping[str, TableSource], expected: list[str], origin: str) -> dict[str, TableSource]:
    """Return `sources` with keys that match `expected` case-insensitively in the expected spelling."""
    original_names: dict[str, str] = {}
    for name in sources:
        if (other := original_names.setdefault(name.casefold(), name)) != name:
            raise InputError(f"{origin} has both {other} and {name}, which differ only in case. Remove one.")
    spellings = original_names | {name.casefold(): name for name in expected}
    return {spellings[key]: sources[name] for key, name in original_names.items()}


def read_samples(table: Table, labelled: Collection[str], strict: bool = True) -> pl.DataFrame:
    """Return the validated table of samples. Unless `strict`, a non-numeric score is treated as missing."""
    ids = table.parse_ids("id")
    if ids.is_empty():
        raise InputError(f"{table.origin} lists no samples. Add a row for each.")
    cells.reject_cells(
        table.origin, ids, ~ids.is_first_distinct(), "is a duplicate id. Each sample must have exactly one row."
    )
    columns = {"id": ids} | {name: read_text_column(table, name) for name in ("group", "split", "label", "text")}
    split_names = columns["split"].str.to_lowercase().fill_null("train")
    columns["split"] = split_names.replace_strict(SPLITS, default=None, return_dtype=pl.String)
    cells.reject_cells(
        table.origin, split_names, columns["split"].is_null(), "is not a split. Use train, valid or test."
    )
    is_hidden = ~columns["split"].is_in(list(labelled))
    columns["label"] = strip_float_suffix(columns["label"].set(is_hidden, None))
    warn_similar_labels(columns["label"], table.origin)
    if table.find_column("score"):
        visible_frame = table.frame.with_columns(pl.when(~is_hidden).then(table.get_column("score")))
        if not strict:
            numeric = read_text_column(table, "score").str.contains(r"^[-+.,\d][-+.,\d eE']*$")
            visible_frame = visible_frame.with_columns(pl.when(numeric).then(pl.col(table.get_column("score").name)))
        score = replace(table, frame=visible_frame).parse_numbers("score")
        infinite = score.is_infinite().fill_null(False)
        cells.reject_cells(table.origin, score, infinite, "is not a finite score. Correct it or leave the cell empty.")
        columns["score"] = score
    return build_sample_table(columns)


def _read_modality(table: Table, ids: pl.Series, fitted: Layout | None) -> tuple[Modality, Layout, dict[str, int]]:
    row_ids = table.parse_ids("id")
    sample = row_ids.replace_strict(ids, range(len(ids)), default=-1, return_dtype=pl.Int64).to_numpy()
    if (sample < 0).all():
        raise InputError(
            f"{table.origin} shares no ids with the samples (it has {row_ids[0]!r}, they have {ids[0]!r}). "
            "Use the same ids in both tables, or remove this table."
        )
    if unknown_id_count := int((sample < 0).sum()):
        print_note(
            f"{table.origin}: ignored {format_count(unknown_id_count, 'row')} whose id is not among the samples."
        )
    reserved = {table.find_column(name) for name in ("id", "time", "start", "end", "word")}
    # With a `word` column, `confidence` is the alignment confidence and not a feature.
    reserved.add(table.find_column("word") and table.find_column("confidence"))
    names = [name for name in table.frame.columns if name not in reserved]
    for target in ("label", "split"):
        if table.find_column(target):
            raise InputError(
                f"{table.origin} has a column {target!r}, and each table here is read as features. "
                "Remove the column, or move the table out of the directory."
            )
    start, end = read_time_columns(table)
    sample_codes = np.unique(row_ids.to_numpy(), return_inverse=True)[1] if unknown_id_count else sample
    if fitted is None:
        layout = infer_layout(table, names, sample_codes, timed=start is not None)
        print_layouts(table.origin, [layout], {})
    else:
        layout = apply_layout(table, names, sample_codes, start is not None, fitted)
    if layout.clock is not None:
        start = read_seconds(table, layout.clock, layout.clock_unit)
    order = np.lexsort([sample] if start is None else [start, sample])[unknown_id_count:]
    modality = replace(
        read_features(table, layout, sample, order),
        start=None if start is None else start[order],
        end=None if end is None else end[order],
        words=read_text_column(table, "word").fill_null("").to_numpy()[order] if table.find_column("word") else None,
    )
    audit = (
        mask_infinities(modality.values)
        | count_absent_samples(modality, len(ids))
        | {"rows of unknown ids": unknown_id_count}
    )
    return modality, layout, audit


def _read_extractor_record(manifest: Path) -> Mapping[str, Any] | None:
    if not manifest.is_file():
        return None
    try:
        with manifest.open(encoding="utf-8") as lines:
            return json.loads(lines.readline()).get("settings")
    except ValueError, AttributeError:
        raise InputError(f"{manifest} is damaged. Run `fusion extract` again, or remove it.") from None
