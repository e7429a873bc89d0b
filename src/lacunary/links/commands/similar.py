"""`similar` and `audience`: lists that start from a target."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse

from lacunary.console import format_count, print_note, track
from lacunary.errors import InputError
from lacunary.estimators.log_odds import expit
from lacunary.io.output import collect_frames
from lacunary.kernels.sparse_products import find_largest_products, fuse_rankings
from lacunary.links.commands.recommend import append_names, build_list_rules
from lacunary.links.features import rows
from lacunary.links.features.snapshot import Hop
from lacunary.links.inference.engine import Engine
from lacunary.links.inference.filters import QuotaRules, Where
from lacunary.links.inference.query import ListRules
from lacunary.links.inference.similarity import TargetSimilarity
from lacunary.links.inference.slots import select_within_quotas
from lacunary.links.inputs.id_tables import IdSource, get_id_columns, read_ids, read_targets
from lacunary.links.model import ModelSource, ModelState
from lacunary.links.pairs import Pairs
from lacunary.links.storage.directory import load_model
from lacunary.runtime.threads import map_concurrently

_BLOCK_TARGETS = 256
_CANDIDATES = 100
_AUDIENCE_PAIRS = 3_000_000


def similar(
    model: ModelSource,
    k: int = 20,
    *,
    output: str | Path | None = None,
    targets: IdSource | None = None,
    only: IdSource | None = None,
    exclude: IdSource | None = None,
    where: Where | None = None,
    at_most: QuotaRules | None = None,
) -> pl.DataFrame:
    """List what goes with each target, by behaviour, order, side edges and content.

    Args:
        model: A model, or its directory.
        k: The length of each list. Popular targets, at a score of 0, fill what nothing else does.
        output: A .csv, .tsv or .parquet file to write as well.
        targets: The ids to list for; by default all.
        only, exclude, where, at_most: As in `recommend`, for the similar targets.

    Returns:
        Rows of the target, `similar`, `rank` and `score` (0 to 1) and, where targets have names, `name`.

    Example:
        >>> similar(model, k=5, targets=["Toy Story"])
    """
    model = load_model(model)
    included, excluded = (
        None if id_source is None else read_targets(id_source, model.graph, model.relation, by_source=False)
        for id_source in (only, exclude)
    )
    rules = build_list_rules(model, k, included, excluded, where, at_most)
    selected = _read_target_indices(model, targets)
    blocks = np.split(selected, range(_BLOCK_TARGETS, len(selected), _BLOCK_TARGETS))
    results = track(
        map_concurrently(lambda block: find_similar_targets(model.engine, block, rules), blocks),
        "Comparing",
        len(blocks),
    )
    return collect_frames(
        (_build_frame(model, *lists, "similar", model.relation.target) for lists in results),
        output,
        targets,
        only,
        exclude,
    )


def audience(
    model: ModelSource,
    k: int = 20,
    *,
    output: str | Path | None = None,
    targets: IdSource | None = None,
    new_only: bool = False,
) -> pl.DataFrame:
    """List the sources that are likeliest to want each target.

    Args:
        model: A model, or its directory.
        k: The length of each list.
        output: A .csv, .tsv or .parquet file to write as well.
        targets: The ids to list for; by default all.
        new_only: No source that has the target, also after a fit with `repeats`.

    Returns:
        Rows of the target, a source, `rank` and `score`, which is that of `predict` and so compares across sources.
        A source that has the target is left out, unless the model was fitted with `repeats`.

    Example:
        >>> audience(model, k=100, targets=["Toy Story"])
    """
    model = load_model(model)
    k = min(build_list_rules(model, k, None, None, None, None).k, model.view.shape[0])
    selected = _read_target_indices(model, targets)
    candidate_count = max(
        2 * k, 2 * _CANDIDATES, min(model.view.shape[0], _AUDIENCE_PAIRS // 100 // max(len(selected), 1))
    )
    size = max(1, _AUDIENCE_PAIRS // candidate_count)

    def iter_frames() -> Iterator[pl.DataFrame]:
        for block in np.split(selected, range(size, len(selected), size)):
            candidates = _retrieve_sources(model.engine, block, candidate_count, model.engine.repeats and not new_only)
            scores = expit(model.engine.score_pairs(candidates.targets, candidates.pair_sources).astype(np.float64))
            best = _select_top(candidates, scores, ListRules(k))
            yield _build_frame(model, *best, get_id_columns(model.relation)[0], model.relation.source)

    return collect_frames(iter_frames(), output, targets)


def find_similar_targets(engine: Engine, targets: np.ndarray, rules: ListRules) -> tuple[Pairs, np.ndarray]:
    """Return each target's most similar targets in order, and their scores."""
    width = engine.view.shape[1]
    allowed = np.ones(width, bool) if rules.allowed is None else rules.allowed
    candidate_count = min(width, max(_CANDIDATES, 2 * rules.k) * (10 if rules.quotas else 1))
    scores = TargetSimilarity.from_extractor(engine.extractor).compute_scores(targets, allowed, candidate_count)
    popular = engine.generator.get_popular_targets(engine.view)
    popular = popular[allowed[popular]][: candidate_count + 1 if rules.quotas else min(rules.k, width) + 1]
    # A tiny score keeps the fillers in the order of their popularity, below everything else.
    filler_scores = np.tile(1e-12 / np.arange(1, len(popular) + 1), len(targets))
    cells = (np.repeat(np.arange(len(targets)), len(popular)), np.tile(popular, len(targets)))
    scores = sparse.csr_array(scores + sparse.csr_array((filler_scores, cells), scores.shape))
    scores = rows.filter_entries(scores, scores.indices != targets[rows.expand_row_indices(scores.indptr)])
    pairs, values = _select_top(Pairs(targets, scores.indptr, scores.indices), scores.data, rules)
    return pairs, values.round(9)


def _select_top(candidates: Pairs, scores: np.ndarray, rules: ListRules) -> tuple[Pairs, np.ndarray]:
    order = candidates.argsort_by_score(scores)
    ranked = Pairs(candidates.sources, candidates.bounds, candidates.targets[order])
    keep_mask = select_within_quotas(ranked, rules.k, rules.quotas)
    return ranked.filter(keep_mask), scores[order][keep_mask]


def _retrieve_sources(engine: Engine, targets: np.ndarray, candidate_count: int, repeats: bool) -> Pairs:
    """Return candidate sources for each target: those of its similar targets, then the most active ones."""
    view = engine.view
    similarity = TargetSimilarity.from_extractor(engine.extractor)
    active = np.argsort(-view.source_degrees, kind="stable").astype(np.int32)
    holders = rows.to_arrays(view.snapshot.get_incoming_operator(Hop(view.task.step)))
    dislikes = (
        sparse.csr_array(view.target_matrix.shape)
        if view.relation.disliked is None
        else view.relation.disliked.T.tocsr()
    )
    blocked_matrix = dislikes if repeats else dislikes + view.target_matrix
    if view.relation.is_within_type:
        blocked_matrix = blocked_matrix + sparse.eye_array(view.shape[1])

    def retrieve_block(block: np.ndarray) -> np.ndarray:
        near = similarity.compute_scores(block, np.ones(view.shape[1], bool), _CANDIDATES // 2)
        near = near + rows.from_entries(np.arange(len(block)), block, np.full(len(block), 10), near.shape)
        blocked = rows.to_arrays(rows.take_rows(blocked_matrix, block))
        retrieved = find_largest_products(
            rows.to_arrays(near),
            holders,
            np.ones(view.shape[0], np.float32),
            blocked,
            candidate_count - candidate_count // 10,
        )[0]
        credits = 1 / np.arange(1, retrieved.shape[1] + 1, dtype=np.float32)[None]
        return fuse_rankings(
            retrieved[None], credits, retrieved.shape[1], active, view.shape[0], blocked, candidate_count
        )

    selected = np.sort(
        np.vstack(
            list(
                map_concurrently(retrieve_block, np.split(targets, range(_BLOCK_TARGETS, len(targets), _BLOCK_TARGETS)))
            )
        ),
        axis=1,
    )
    return Pairs.from_padded(targets, selected)


def _read_target_indices(model: ModelState, id_source: IdSource | None) -> np.ndarray:
    relation = model.relation
    if id_source is None:
        return np.arange(model.view.shape[1], dtype=np.int32)
    ids, origin = read_ids(id_source, model.graph.ids[relation.target], (relation.columns[1], relation.target))
    indices = model.graph.find_indices(relation.target, ids)
    if len(unknown := ids.filter(indices < 0)):
        if len(unknown) == len(ids):
            raise InputError(f"{origin}: no id here, such as {ids[0]!r}, is a known {relation.target}. Check them.")
        print_note(f"{origin}: ignored {format_count(len(unknown), 'unknown id')}, such as {unknown[0]!r}.")
    return indices[indices >= 0]


def _build_frame(model: ModelState, pairs: Pairs, scores: np.ndarray, column: str, node_type: str) -> pl.DataFrame:
    target_column = get_id_columns(model.relation)[1]
    columns = [
        model.graph.ids[model.relation.target].gather(pairs.pair_sources).alias(target_column),
        model.graph.ids[node_type].gather(pairs.targets).alias(column),
        pl.Series("rank", pairs.offsets.astype(np.int64) + 1),
        pl.Series("score", scores, pl.Float64),
    ]
    return append_names(pl.DataFrame(columns), model.graph, node_type, pairs.targets)
