"""Selects the reader for a data source, and embeds the `text` column as a modality."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TypeGuard

import numpy as np

from lacunary.console import format_count, print_note
from lacunary.errors import InputError
from lacunary.fusion.data.dataset import MAX_WORDS, Dataset, Layout, Modality, build_column_names, count_absent_samples
from lacunary.fusion.data.directory import read_directory, read_tables
from lacunary.fusion.data.mmsa import read_mmsa
from lacunary.fusion.data.options import DataOptions
from lacunary.fusion.data.wide import read_wide
from lacunary.fusion.pretrained import Pretrained
from lacunary.fusion.text.embedding import embed_texts
from lacunary.io import limits
from lacunary.io.option_syntax import use_option_syntax
from lacunary.io.tables import TableSource

PICKLE_SUFFIXES = (".pkl", ".pickle", ".pt")

type DataSource = TableSource | Mapping[str, TableSource]
"""A directory, a pickle, one wide table, or the directory's tables by name: `{"samples": frame, "audio": frame}`."""


def read_data(
    source: DataSource,
    labelled: Collection[str] = ("train", "valid", "test"),
    fitted_layouts: Mapping[str, Layout] | None = None,
    options: DataOptions | None = None,
) -> Dataset:
    """Read `source`, with targets only for the splits in `labelled`.

    At prediction, pass the model's `fitted_layouts`.
    """
    options = options or DataOptions()
    path = Path(source) if isinstance(source, str | PathLike) else None
    if is_wide(source):
        with use_option_syntax("keywords"):
            return read_wide(source, labelled, fitted_layouts, options)
    if options != DataOptions(missing_values=options.missing_values, column_types=options.column_types):
        raise InputError(
            f"{path or 'The given data'} is not one table, so the table options do not apply. "
            "Omit them: the targets are the columns `label` and `score` of the samples."
        )
    if isinstance(source, Mapping):
        with use_option_syntax("keywords"):
            return read_tables(source, labelled, fitted_layouts, table_format=options.format)
    assert path is not None
    if path.is_dir():
        with use_option_syntax("keywords"):
            return read_directory(path, labelled, fitted_layouts, options.format)
    if options != DataOptions():
        raise InputError(f"{path} is not a table or a directory, so `missing_values` and `column_types` do not apply.")
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    return read_mmsa(path, labelled, all(layout.detects_left_padding for layout in (fitted_layouts or {}).values()))


def is_wide(source: DataSource) -> TypeGuard[TableSource]:
    if isinstance(source, str | PathLike):
        return not Path(source).is_dir() and Path(source).suffix.lower() not in PICKLE_SUFFIXES
    return not isinstance(source, Mapping)


def print_audit(data: Dataset) -> None:
    for name, counts in data.audit.items():
        anomalies = "".join(
            f"; {description}: {number:,}" for description, number in counts.items() if number and description != "rows"
        )
        print_note(f"Read {format_count(counts['rows'], 'row')} of {name}{anomalies}.")


def hash_dataset(data: Dataset) -> str:
    """Return the SHA-256 of the parsed data, which does not depend on the input format."""
    digest = hashlib.sha256(data.samples.write_csv().encode())
    for name, rows in sorted(data.modalities.items()):
        digest.update(name.encode())
        for array in (rows.values, rows.sample, rows.start, rows.end):
            digest.update(b"" if array is None else np.ascontiguousarray(array).reshape(-1).data)
    return digest.hexdigest()


def add_text_modality(data: Dataset, encoder: Pretrained) -> Dataset:
    """Return `data` with its `text` column embedded as the text modality, one row per word."""
    texts = [text.split() for text in data.samples["text"].fill_null("")]
    lengths = [len(words) for words in texts]
    limits.check_size(data.origin, "the number of words in one text", max(lengths, default=0), MAX_WORDS)
    if not any(lengths):
        return data
    values = np.concatenate([vectors for vectors in embed_texts(texts, encoder) if len(vectors)])
    text = Modality(
        build_column_names("t", values.shape[1]),
        values,
        np.repeat(np.arange(len(data)), lengths),
        words=np.array([word for words in texts for word in words], dtype=object),
    )
    audit = {"rows": len(values)} | count_absent_samples(text, len(data))
    return replace(data, modalities={**data.modalities, "text": text}, audit={**data.audit, "text": audit})
