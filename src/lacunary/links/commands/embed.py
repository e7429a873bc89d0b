"""`embed`: exports a vector for each node."""

from pathlib import Path

import numpy as np
import polars as pl

from lacunary.console import format_count, print_note
from lacunary.errors import InputError
from lacunary.graph.metapaths import list_steps
from lacunary.io.output import collect_frames
from lacunary.kernels.linalg import multiply_sparse
from lacunary.links.features.snapshot import Hop
from lacunary.links.features.view import View
from lacunary.links.model import ModelSource, ModelState
from lacunary.links.signals.als import ALS, factorize
from lacunary.links.storage.directory import load_model
from lacunary.runtime.threads import limit_blas_threads

_PROPAGATION_ROUNDS = 3


def embed(model: ModelSource, type: str, *, output: str | Path | None = None) -> pl.DataFrame:
    """Give each node of a type a vector. A source's dot product with a target's says how well they suit.

    The vectors are ALS factors of the predicted relation. A node with no edge in it gets the mean of its neighbours'
    along side edges and content. They change with each `fit` and `update`, so export all types together.

    Args:
        model: A model, or its directory.
        type: A node type.
        output: A .csv, .tsv or .parquet file to write as well.

    Returns:
        The column `id`, then `e0`, `e1` and so on. A node that nothing leads to has zeros.

    Example:
        >>> embed(model, "movie", output="movies.parquet")
    """
    model = load_model(model)
    if type not in model.graph.ids:
        raise InputError(f"The model has no node type {type!r}. Choose from: {', '.join(model.graph.ids)}.")
    vectors = model.engine.extractor.get_or_compute(embed, lambda: _compute_vectors(model))[type]
    if zero_count := int((~vectors.any(axis=1)).sum()):
        print_note(f"Zero vectors go to {format_count(zero_count, f'{type} node')} that no edge or content leads to.")
    frame = pl.DataFrame(vectors, [f"e{index}" for index in range(vectors.shape[1])], orient="row")
    return collect_frames([frame.insert_column(0, model.graph.ids[type].rename("id"))], output)


def _compute_vectors(model: ModelState) -> dict[str, np.ndarray]:
    view, extractor = model.view, model.engine.extractor
    stored = (
        extractor.learned[name] for name, operator in extractor.plan.operators.items() if operator.signal == "als"
    )
    factors = next(stored, None)
    if factors is None:
        with limit_blas_threads():
            factors = factorize(view.source_matrix, ALS.plan(view, model.settings))
    width = factors["targets"].shape[1]
    vectors = {node_type: np.zeros((len(ids), width), np.float32) for node_type, ids in model.graph.ids.items()}
    for node_type, side_factors in (
        (view.task.step.start, factors["sources"]),
        (view.task.step.end, factors["targets"]),
    ):
        vectors[node_type][: len(side_factors)] += side_factors
    for _ in range(_PROPAGATION_ROUNDS):
        vectors = {node_type: _fill_from_neighbours(view, vectors, node_type) for node_type in vectors}
    return vectors


def _fill_from_neighbours(view: View, vectors: dict[str, np.ndarray], node_type: str) -> np.ndarray:
    """Return the vectors of `node_type`, with each zero row replaced by the mean of its neighbours' vectors."""
    filled = vectors[node_type].copy()
    empty = np.flatnonzero(~filled.any(axis=1))
    masses = np.zeros(len(empty))
    for step in (step for step in list_steps(view.graph) if step.start == node_type):
        weights = view.snapshot.get_operator(Hop(step, "walk"))[empty]
        filled[empty] += multiply_sparse(weights, vectors[step.end])
        masses += weights @ vectors[step.end].any(axis=1)
    filled[empty] /= masses.clip(1e-9)[:, None]
    return filled
