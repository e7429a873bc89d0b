"""`predict`: scores given pairs and classifies each."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

from lacunary.console import print_note
from lacunary.estimators.log_odds import expit
from lacunary.graph.course import as_submission
from lacunary.io.output import collect_frames
from lacunary.io.tables import TableSource
from lacunary.links.commands.recurrence import estimate_recurring_fraction
from lacunary.links.inference.cutoffs import apply_cutoff, parse_positive_rate, sample_null_pairs
from lacunary.links.inference.engine import Engine
from lacunary.links.inputs.id_tables import UnknownIdCounter, read_pairs
from lacunary.links.model import ModelSource
from lacunary.links.storage.directory import load_model
from lacunary.runtime.cluster import Mapper, open_mapper

_MAX_PAIRS_PER_PASS = 3_000_000


def predict(
    model: ModelSource,
    pairs: TableSource,
    output: str | Path | None = None,
    *,
    positive_rate: float | str = "auto",
    threshold: float | None = None,
    submission: bool = False,
    cluster: str | None = None,
) -> pl.DataFrame:
    """Score given pairs, and decide on each.

    Args:
        model: A model, or its directory.
        pairs: A table of source and target. Its other columns are passed through.
        output: A .csv, .tsv or .parquet file to write as well.
        positive_rate: The fraction of pairs to predict as edges. "auto" estimates it, and takes the cutoff of highest
            expected F1.
        threshold: Mark the pairs that score at least this, instead.
        submission: Give only the columns `Index` and `Predicted`.
        cluster: A Dask scheduler's address, or "local".

    Returns:
        One row for each pair, in order: the two ids, `score`, `predicted`, then the input's other columns.

    Example:
        >>> predict(model, pl.DataFrame({"author": ["A1"], "paper": ["P7"]}))
    """
    return collect_frames(predict_batches(model, pairs, positive_rate, threshold, submission, cluster), output, pairs)


def predict_batches(
    model: ModelSource,
    pairs: TableSource,
    positive_rate: float | str = "auto",
    threshold: float | None = None,
    submission: bool = False,
    cluster: str | None = None,
) -> Iterator[pl.DataFrame]:
    """Like `predict`, as a stream of frames.

    The cutoff needs every score first, so a long file's rows are spooled to disk.
    """
    rate = parse_positive_rate(positive_rate, threshold)
    model = load_model(model)
    unknown = UnknownIdCounter(model.graph, model.relation)
    with open_mapper(cluster) as mapper, _BatchSpool() as batches:
        for rows in read_pairs(pairs, model.graph, model.relation):
            unknown.add(rows)
            batches.add(
                np.stack([rows.sources, rows.targets]), append_input_columns(rows.ids, rows.other_columns.frame)
            )
        unknown.check("got a score from popularity alone")
        null_pairs = np.zeros((2, 0), np.int32)
        known_fraction = None
        if rate is None and threshold is None:
            sample = np.hstack(
                [ends[:, :: unknown.row_count // _MAX_PAIRS_PER_PASS + 1] for ends in batches.iter_indices()]
            )
            if (known_fraction := estimate_recurring_fraction(model, *sample)) is None:
                null_pairs = sample_null_pairs(model.view, *sample)
        all_scores = _score_by_source(model.engine, lambda: chain(batches.iter_indices(), [null_pairs]), mapper)
        scores, null_scores = np.split(all_scores, [unknown.row_count])
        decision = apply_cutoff(scores, rate, threshold, null_scores, known_fraction)
        print_note(f"{decision.reason} {int(decision.predicted.sum()):,} of {len(scores):,} pairs are predicted.")
        start = 0
        for frame in batches.iter_frames():
            span = slice(start, start := start + frame.height)
            if submission:
                yield as_submission(span.start, decision.predicted[span])
            else:
                yield insert_scores(frame, scores[span], decision.predicted[span])


class _BatchSpool(ExitStack):
    """The node indices and rows of each batch. The first stays in memory, and the others are written to disk."""

    def __init__(self) -> None:
        super().__init__()
        self._first: list[tuple[np.ndarray, pl.DataFrame]] = []
        self._stems: list[Path] = []

    @cached_property
    def _directory(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="lacunary-")))

    def add(self, ends: np.ndarray, frame: pl.DataFrame) -> None:
        if not self._first:
            self._first.append((ends, frame))
            return
        self._stems.append(self._directory / str(len(self._stems)))
        np.save(f"{self._stems[-1]}.npy", ends)
        frame.write_ipc(f"{self._stems[-1]}.arrow")

    def iter_indices(self) -> Iterator[np.ndarray]:
        yield self._first[0][0]
        yield from (np.load(f"{stem}.npy") for stem in self._stems)

    def iter_frames(self) -> Iterator[pl.DataFrame]:
        yield self._first[0][1]
        yield from (pl.read_ipc(Path(f"{stem}.arrow").read_bytes()) for stem in self._stems)


def append_input_columns(ids: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
    """Return the ids followed by the input's other columns. A name that is taken gets the prefix `input_`."""
    columns = ids.get_columns()
    reserved = {*ids.columns, "score", "predicted"}
    for column in others:
        name = column.name
        while name in reserved or (name != column.name and name in others.columns):
            name = f"input_{name}"
        reserved.add(name)
        columns.append(column.rename(name))
    return pl.DataFrame(columns)


def insert_scores(frame: pl.DataFrame, scores: np.ndarray, predicted: np.ndarray) -> pl.DataFrame:
    score_columns = (
        pl.Series("score", expit(scores.astype(np.float64))),
        pl.Series("predicted", predicted.astype(np.int8)),
    )
    return pl.DataFrame([*frame.get_columns()[:2], *score_columns, *frame.get_columns()[2:]])


def _score_by_source(engine: Engine, batches: Callable[[], Iterator[np.ndarray]], mapper: Mapper) -> np.ndarray:
    """Score in passes over whole sources, so that each source is propagated once however the file is ordered."""
    counts = sum(np.bincount(ends[0] + 1, minlength=engine.view.shape[0] + 1) for ends in batches())
    source_passes = np.cumsum(counts) // _MAX_PAIRS_PER_PASS
    scores = np.empty(np.sum(counts), np.float32)
    for pass_index in np.unique(source_passes).tolist():
        is_in_pass = source_passes == pass_index
        rows = []
        pairs = []
        start = 0
        for ends in batches():
            selected = np.flatnonzero(is_in_pass[ends[0] + 1])
            rows.append(start + selected)
            pairs.append(ends[:, selected])
            start += ends.shape[1]
        sources, targets = np.hstack(pairs)
        scores[np.concatenate(rows)] = engine.score_pairs(sources, targets, mapper)
    return scores
