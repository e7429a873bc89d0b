"""`update`: recompute a model's features from new data, and keep its trained trees."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from lacunary.console import format_count, print_note, quiet
from lacunary.errors import InputError
from lacunary.graph import Graph, GraphSource, Relation, TableOptions
from lacunary.graph.attributes import describe_fitted_columns, use_fitted_columns
from lacunary.graph.core import find_indices
from lacunary.graph.events import Events
from lacunary.graph.merge import merge_graphs
from lacunary.io.option_syntax import format_options
from lacunary.io.output import check_output_directory, lock_directory
from lacunary.links.extractor import FeatureExtractor, train_signals
from lacunary.links.features.content import encode_content, with_content_edges
from lacunary.links.features.context import TrainingContext
from lacunary.links.features.view import View
from lacunary.links.model import KIND, ModelSource, ModelState
from lacunary.links.split_kind import SplitKind
from lacunary.links.storage.directory import load_model, save_model
from lacunary.links.training.preflight import warn_outlying_times
from lacunary.links.updating.batches import count_missing_events, drop_applied_tables
from lacunary.links.updating.changes import count_shared_edges, is_same_graph, reject_shrinkage
from lacunary.links.updating.correction import correct_ranker
from lacunary.links.updating.reading import conform_graph, read_update
from lacunary.runtime.threads import limit_blas_threads

_REFIT_TURNOVER = 0.3


def update_model(
    model: ModelSource,
    graph: GraphSource,
    output: str | Path | None,
    add: bool,
    batch_id: str | None,
    allow_shrink: bool,
    options: TableOptions,
) -> ModelState:
    """Apply an update and, under the lock of `output`, save it. The arguments are those of `lacunary.links.update`."""
    if batch_id is not None and not (add and batch_id):
        raise InputError(f"A batch id must not be empty, and applies only with {format_options(add=True)}.")
    if output is None:
        return _apply_update(load_model(model), graph, add, batch_id, allow_shrink, options)
    directory = Path(output).resolve()
    with lock_directory(directory):
        check_output_directory(output, KIND)
        # A model that was loaded from the output directory may predate another update of it.
        is_stale = isinstance(model, ModelState) and model.directory == directory and directory.exists()
        old = load_model(directory if is_stale and add else model)
        new = _apply_update(old, graph, add, batch_id, allow_shrink, options)
        if new is not old or old is model or old.directory != directory:
            return save_model(new, output)
        return new


def _apply_update(
    model: ModelState, source: GraphSource, add: bool, batch_id: str | None, allow_shrink: bool, options: TableOptions
) -> ModelState:
    """Return the updated model, or `model` itself if the data changes nothing."""
    stored = model.graph.drop_derived_relations()
    if len(stored.relations) < len(model.graph.relations) and not model.encoders:
        raise InputError("This model has format 1, which stores no encoders for its node features. Fit it again.")
    if batch_id is not None and any(record.id == batch_id for record in model.batches):
        print_note(f"The model already has the batch {batch_id!r}, and is unchanged.")
        _warn_about_skipped_events(source, stored, model, options)
        return model
    with use_fitted_columns(describe_fitted_columns(stored.features)):
        raw = read_update(source, stored, model.relation, add, options)
    graph = conform_graph(raw, stored, add)
    batches = model.batches
    if add:
        if not graph.ids:
            print_note("The batch has no rows. The model is unchanged.")
            return model
        batch, record = drop_applied_tables(graph, raw, stored, batches, batch_id)
        graph = stored if batch is None else merge_graphs(stored, batch)
        batches += (record,)
    elif not allow_shrink:
        reject_shrinkage(stored, graph)
    encoders = {
        node_type: encoder.erase_absent_values(graph.features[node_type])
        for node_type, encoder in model.encoders.items()
    }
    if is_same_graph(stored, graph) and all(encoders[name] is model.encoders[name] for name in encoders):
        print_note("The model already has this data, and is unchanged.")
        return model
    updated = _relearn_signals(replace(model, encoders=encoders, batches=batches), graph)
    _log_changes(model, updated)
    return updated


def _warn_about_skipped_events(source: GraphSource, stored: Graph, model: ModelState, options: TableOptions) -> None:
    """Print a note if a batch that was skipped for its id has events that the model lacks."""
    try:
        with quiet():
            batch = conform_graph(read_update(source, stored, model.relation, True, options), stored, True)
    except InputError:
        return
    if missing_count := count_missing_events(batch, stored):
        print_note(
            f"Warning: the model lacks {format_count(missing_count, 'event')} of this batch: the id was used for other "
            "rows, or a later update removed them. To add those events, give only them, under a new batch id."
        )


def _relearn_signals(model: ModelState, graph: Graph) -> ModelState:
    """Return the model on `graph`, with each signal warm-started from its stored arrays."""
    relation = graph.relations[model.relation.name]
    if not relation.edge_count:
        raise InputError(f"The relation {relation.name!r} has no edges in the new data. Check its weights and ids.")
    old_sources, old_targets = (
        find_indices(model.graph.ids[node_type], graph.ids[node_type])
        for node_type in (relation.source, relation.target)
    )
    content = encode_content(graph, model.encoders)
    view = View.from_graph(with_content_edges(graph, content, model.settings.seed), relation.name)
    warn_outlying_times(view)
    old = model.engine.extractor
    context = TrainingContext(content, source_rows=old_sources, target_rows=old_targets)
    with limit_blas_threads():
        extractor = FeatureExtractor(view, old.plan, train_signals(view, old.plan.operators, context, old.learned))
        ranker = model.engine.ranker
        if model.summary.split is SplitKind.TIME:
            later_events = _select_later_events(relation, old_sources, old_targets, model.view.now)
            ranker = correct_ranker(model.engine, later_events, model.settings.seed)
    is_cold = ((old_targets < 0) | np.isin(old_targets, model.engine.cold_start_targets)) & (view.target_degrees == 0)
    engine = replace(
        model.engine, extractor=extractor, ranker=ranker, cold_start_targets=np.flatnonzero(is_cold).astype(np.int32)
    )
    shared_count = count_shared_edges(model.graph, graph, relation.name)
    shared_fraction = shared_count / max(relation.matrix.nnz, model.relation.matrix.nnz)
    turnover = 1 - (1 - model.turnover) * shared_fraction
    return replace(model, engine=engine, turnover=turnover, fingerprint=None, directory=None)


def _select_later_events(relation: Relation, old_sources: np.ndarray, old_targets: np.ndarray, now: float) -> Events:
    """Return the events after `now` between nodes of the old model, in that model's node indices."""
    events = relation.get_events()
    events = replace(events, sources=old_sources[events.sources], targets=old_targets[events.targets])
    return events.take((np.asarray(events.times) > now) & (events.sources >= 0) & (events.targets >= 0))


def _log_changes(old: ModelState, new: ModelState) -> None:
    changes = []
    for node_type in dict.fromkeys((old.relation.source, old.relation.target)):
        shared_count = int((old.graph.find_indices(node_type, new.graph.ids[node_type]) >= 0).sum())
        added_count, deleted_count = (model.graph.count_nodes(node_type) - shared_count for model in (new, old))
        changes.append(f"{added_count:,} new and {deleted_count:,} deleted {node_type} nodes")
    print_note(
        f"{new.relation.name}: {format_count(new.relation.edge_count, 'edge')}, from {old.relation.edge_count:,}; "
        f"{'; '.join(changes)}."
    )
    if new.turnover > _REFIT_TURNOVER:
        print_note(
            f"A refit is due: {new.turnover:.0%} of the edges were added or deleted since the trees were trained."
        )
