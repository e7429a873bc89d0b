"""Reads data as a model expects it, and predicts it in blocks."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from lacunary.console import format_count, print_note, quiet, track
from lacunary.errors import InputError
from lacunary.fusion.alignment.adapter import Slots
from lacunary.fusion.alignment.drift import warn_about_drift
from lacunary.fusion.data.dataset import Dataset
from lacunary.fusion.data.options import DataOptions
from lacunary.fusion.data.read import PICKLE_SUFFIXES, DataSource, add_text_modality, is_wide, read_data
from lacunary.fusion.extraction.batch import extract_all
from lacunary.fusion.extraction.clips import is_media, list_clips
from lacunary.fusion.extraction.extractor import VERSION, Extractor, describe_differences
from lacunary.fusion.intervals import compute_observed_fractions
from lacunary.fusion.model import FusionState
from lacunary.io.tables import read_table
from lacunary.runtime.extras import require_extras

_BLOCK_SAMPLES = 2_048


def predict_samples(model: FusionState, data: DataSource, reading: DataOptions) -> pl.DataFrame:
    """Return a row of predictions per sample of `data`, in order."""
    frames = [
        build_prediction_table(model, block.samples["id"], slots, model.ensemble.predict(slots))
        for block, slots in iterate_blocks(
            model, preprocess(model, read_for_model(model, data, reading)), _BLOCK_SAMPLES, "Predicting"
        )
    ]
    predictions = pl.concat(frames)
    if empty := int(predictions["prior_only"].sum()):
        print_note(
            f"{format_count(empty, 'sample')} had no usable modality and received the prior; see the column "
            "`prior_only`."
        )
    return predictions


def read_for_model(model: FusionState, source: DataSource, options: DataOptions, with_targets: bool = False) -> Dataset:
    """Read `source` with the model's layouts, extracting clips if necessary. Reject features from another extractor."""
    labelled = ("train", "valid", "test") if with_targets else ()
    if is_media(source) or (model.extractor and _is_table(source)):
        return _extract_clips(model, source, labelled)
    if is_wide(source):
        options = options.model_copy(update=model.targets)
    data = read_data(source, labelled, model.layouts, options)
    if model.extractor and not data.extractor:
        print_note(f"{data.origin} has no manifest, so its features are assumed to be from the model's extractor.")
    elif model.extractor and data.extractor and (mismatches := describe_differences(model.extractor, data.extractor)):
        raise InputError(
            f"{data.origin} comes from another extractor: its {'; its '.join(mismatches)}. "
            "Pass the clips instead, to extract them with the model's settings."
        )
    return data


def _is_table(source: DataSource) -> bool:
    return (
        isinstance(source, str | Path) and Path(source).is_file() and Path(source).suffix.lower() not in PICKLE_SUFFIXES
    )


def _extract_clips(model: FusionState, source: DataSource, labelled: Collection[str]) -> Dataset:
    if model.extractor is None:
        raise InputError(
            f"{source}: this model was not fitted on data from `fusion extract`, so it cannot read clips. "
            "Pass a data set with the same features as the training data."
        )
    require_extras("neural", "media")
    if model.extractor["version"] > VERSION:
        raise InputError("This model's features came from a newer extractor. Upgrade lacunary.")
    extractor = Extractor.from_record(model.extractor)
    path = Path(str(source))
    clip_directory = (path if path.is_dir() else path.parent).absolute()
    clips, samples = list_clips(path, openface=clip_directory if extractor.openface else None)
    with TemporaryDirectory(prefix="lacunary-") as directory:
        extract_all(clips, samples, extractor, Path(directory, "data"))
        with quiet():
            return replace(read_data(Path(directory, "data"), labelled, model.layouts), origin=str(source))


def preprocess(model: FusionState, data: Dataset) -> Dataset:
    """Return `data` with its text embedded and its columns encoded as the model expects."""
    if model.encoder is not None:
        data = add_text_modality(data, model.encoder)
    data = model.adapter.preprocess(data)
    warn_about_drift(model.adapter, data)
    return data


def iterate_blocks(model: FusionState, data: Dataset, size: int, description: str) -> Iterator[tuple[Dataset, Slots]]:
    for first in track(range(0, len(data), size), description):
        block = data.take(np.arange(first, min(first + size, len(data))))
        yield block, model.adapter(block)


def build_prediction_table(model: FusionState, ids: pl.Series, slots: Slots, outputs: np.ndarray) -> pl.DataFrame:
    task = model.task
    columns = {"id": ids}
    if task.classes:
        columns["label"] = pl.Series(task.classes).gather(task.compute_logits(outputs).argmax(axis=1))
    if task.score_mean is not None:
        scores = task.compute_score(outputs)
        columns["score"] = pl.Series(scores)
        if model.intervals is not None:
            low, high = model.intervals.compute_bounds(scores, compute_observed_fractions(slots), task.score_range)
            columns |= {"score_low": pl.Series(low), "score_high": pl.Series(high)}
    for name, probability in zip(task.classes, task.compute_probabilities(outputs).T, strict=True):
        columns[f"p_{name}"] = pl.Series(probability)
    used_modalities = [index for index in range(len(slots.values)) if model.ensemble.uses_modality(index)]
    return pl.DataFrame(columns | {"prior_only": pl.Series(~slots.masks[:, used_modalities].any(axis=(1, 2)))})


def reject_overwriting_input(data: DataSource, output: Path) -> None:
    """Raise InputError if `output` is a table of the data set."""
    inside = isinstance(data, str | Path) and output.resolve().parent == Path(data).resolve()
    if inside and output.is_file() and not read_table(output, min_column_count=1).find_column("prior_only"):
        raise InputError(f"{output} is part of the data set. Choose another name for the output.")
