"""`recommend`: the top targets for each source."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse

from lacunary.console import format_count, print_note, track
from lacunary.errors import InputError
from lacunary.graph import Graph
from lacunary.graph.core import find_indices
from lacunary.io.output import collect_frames
from lacunary.io.tables import TableSource
from lacunary.links.explanation.contributions import sum_by_family
from lacunary.links.explanation.reasons import build_reasons
from lacunary.links.inference.engine import Engine
from lacunary.links.inference.filters import QuotaRules, Where, build_filter_mask, build_quotas
from lacunary.links.inference.query import ListRules, Queries
from lacunary.links.inputs.history import build_fresh_events, read_query_events
from lacunary.links.inputs.id_tables import (
    IdSource,
    TargetList,
    get_id_columns,
    read_ids,
    read_targets,
    reject_respelled_ids,
)
from lacunary.links.model import ModelSource, ModelState
from lacunary.links.storage.directory import load_model
from lacunary.runtime.cluster import open_mapper


@dataclass(frozen=True)
class _RecommendJob:
    """What every block of a `recommend` call shares."""

    engine: Engine
    rules: ListRules
    explain: bool
    graph: Graph
    """The ids and names. The engine's own graph is pickled without names."""


def recommend(
    model: ModelSource,
    k: int = 20,
    *,
    output: str | Path | None = None,
    sources: IdSource | None = None,
    history: TableSource | None = None,
    only: IdSource | None = None,
    exclude: IdSource | None = None,
    where: Where | None = None,
    at_most: QuotaRules | None = None,
    new_only: bool = False,
    explain: bool = False,
    cluster: str | None = None,
) -> pl.DataFrame:
    """List the best targets for each source.

    Args:
        model: A model, or its directory.
        k: The length of each list. One is shorter only where fewer targets pass the rules.
        output: A .csv, .tsv or .parquet file to write as well.
        sources: The ids to list for; by default all of the model's, and then the new ones in `history`.
        history: Fresh events, with the columns that the fit took. They affect only their own source's list.
        only: The only targets to list. A table of source and target holds for the sources that it names.
        exclude: Targets never to list, in the same forms.
        where: Values that a target's attributes must have, as `{"genre": ["Drama", "War"]}`.
        at_most: How many targets of a list may share a value, as `{"brand": 2}`.
        new_only: Leave out a source's known targets, also where the model was fitted with `repeats`.
        explain: Add `because`, `because_of`, and each feature family's part of the score.
        cluster: A Dask scheduler's address, or "local".

    Returns:
        Rows of source, target, `rank`, `score` and `basis` and, where targets have names, `name`.

    Example:
        >>> recommend(model, k=5, sources=["ann"], where={"genre": "Drama"})
    """
    rules = {"where": where, "at_most": at_most, "new_only": new_only}
    batches = recommend_batches(model, k, sources, history, only, exclude, explain, cluster, **rules)  # type: ignore[arg-type]
    return collect_frames(batches, output, sources, history, only, exclude)


def recommend_batches(
    model: ModelSource,
    k: int = 20,
    sources: IdSource | None = None,
    history: TableSource | None = None,
    only: IdSource | None = None,
    exclude: IdSource | None = None,
    explain: bool = False,
    cluster: str | None = None,
    *,
    where: Where | None = None,
    at_most: QuotaRules | None = None,
    new_only: bool = False,
) -> Iterator[pl.DataFrame]:
    """Like `recommend`, as a stream of frames, one block of sources at a time."""
    model = load_model(model)
    included, excluded = (
        None if id_source is None else read_targets(id_source, model.graph, model.relation)
        for id_source in (only, exclude)
    )
    rules = replace(build_list_rules(model, k, included, excluded, where, at_most), new_only=new_only)
    ids, queries = _build_queries(model, sources, history)
    queries = _add_per_source_targets(queries, ids, included, excluded, model.view.shape[1])
    job = _RecommendJob(model.engine, rules, explain, Graph(model.graph.ids, {}, names=model.graph.names))
    index_blocks = list(model.engine.split_queries(queries, rules))
    blocks = (
        (ids[int(indices[0]) : int(indices[-1]) + 1] if len(indices) else ids, queries.take(indices))
        for indices in index_blocks
    )
    with open_mapper(cluster) as mapper:
        yield from track(mapper(_recommend_block, job, blocks), "Recommending", len(index_blocks))


def build_list_rules(
    model: ModelState,
    k: int,
    only: TargetList | None,
    exclude: TargetList | None,
    where: Where | None,
    at_most: QuotaRules | None,
) -> ListRules:
    """Validate the options that apply to all lists of a request, and convert them to masks and quotas."""
    if k < 1:
        raise InputError(f"k is the length of each list, so it must be at least 1, not {k}.")
    allowed = build_filter_mask(model.view, where) if where else None
    if allowed is not None and not allowed.any():
        print_note(f"No {model.relation.target} has those values, so the lists are empty.")
    for target_list, value in ((only, True), (exclude, False)):
        if target_list is not None and target_list.source_ids is None:
            mask = np.full(model.view.shape[1], not value)
            mask[target_list.targets[target_list.targets >= 0]] = value
            allowed = mask if allowed is None else allowed & mask
    return ListRules(k, allowed, quotas=build_quotas(model.view, at_most or {}))


def append_names(frame: pl.DataFrame, graph: Graph, node_type: str, nodes: np.ndarray) -> pl.DataFrame:
    """Append the column `name`, if nodes of this type have names."""
    names = graph.names.get(node_type)
    return frame if names is None else frame.with_columns(name=names.gather(nodes))


def _build_queries(
    model: ModelState, sources: IdSource | None, history: TableSource | None
) -> tuple[pl.Series, Queries]:
    graph, relation = model.graph, model.relation
    ids = graph.ids[relation.source]
    origin = ""
    history_ids, events = (ids.clear(), None) if history is None else read_query_events(history, model.view)
    if sources is None:
        ids = pl.concat(
            [ids, history_ids.filter(graph.find_indices(relation.source, history_ids) < 0).rename(ids.name)]
        )
    else:
        ids, origin = read_ids(sources, ids, (relation.columns[0], relation.source))
    stored = graph.find_indices(relation.source, ids)
    if (stored < 0).any() and len(unknown := ids.filter((stored < 0) & ~ids.is_in(history_ids.implode()).to_numpy())):
        if len(unknown) == len(ids):
            reject_respelled_ids(ids, graph.ids[relation.source], origin)
        print_note(
            f"{origin}: the popular list goes to {format_count(len(unknown), 'unknown id')}, such as {unknown[0]!r}."
        )
    if events is None:
        return ids, Queries(stored)
    events = replace(events, query_indices=find_indices(ids, history_ids)[events.query_indices])
    return ids, Queries(stored, build_fresh_events(model.view, stored, events.take(events.query_indices >= 0)))


def _add_per_source_targets(
    queries: Queries, ids: pl.Series, only: TargetList | None, exclude: TargetList | None, width: int
) -> Queries:
    def build_matrix(target_list: TargetList) -> tuple[np.ndarray, sparse.csr_array]:
        assert target_list.source_ids is not None
        query_indices = find_indices(ids, target_list.source_ids)
        is_known = (query_indices >= 0) & (target_list.targets >= 0)
        cells = (query_indices[is_known], target_list.targets[is_known])
        return np.isin(np.arange(len(ids)), query_indices), sparse.csr_array(
            (np.ones(is_known.sum(), np.float32), cells), (len(ids), width)
        )

    if only is not None and only.source_ids is not None:
        restricted, matrix = build_matrix(only)
        queries = replace(queries, only=matrix, restricted=restricted)
    if exclude is not None and exclude.source_ids is not None:
        queries = replace(queries, exclude=build_matrix(exclude)[1])
    return queries


def _recommend_block(job: _RecommendJob, block: tuple[pl.Series, Queries]) -> pl.DataFrame:
    ids, queries = block
    engine, graph = job.engine, job.graph
    relation = engine.view.relation
    lists = engine.recommend(queries, job.rules)
    pairs = lists.pairs
    is_personal = lists.is_personal[pairs.groups]
    source, target = get_id_columns(relation)
    columns = [
        ids.gather(pairs.groups).alias(source),
        graph.ids[relation.target].gather(pairs.targets).alias(target),
        pl.Series("rank", lists.ranks.astype(np.int64)),
        pl.Series("score", lists.scores),
        pl.Series("basis", ["popular", "personal"]).gather(is_personal.astype(np.uint32)),
    ]
    if job.explain:
        list_reasons = build_reasons(engine, lists, graph)
        columns.append(pl.Series("because", [reason and reason.text for reason in list_reasons], pl.String))
        columns.append(pl.Series("because_of", [reason and reason.because_of for reason in list_reasons], pl.String))
        contributions = sum_by_family(engine, engine.ranker, lists.columns)
        columns += [
            pl.Series(f"from {name}", np.where(is_personal, row, np.nan), nan_to_null=True)
            for name, row in contributions.items()
        ]
    return append_names(pl.DataFrame(columns), graph, relation.target, pairs.targets)
