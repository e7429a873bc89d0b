"""Comparison of a model's graph with the graph of an update."""

import numpy as np
import polars as pl

from lacunary.errors import InputError
from lacunary.graph import Features, Graph, Relation, TableFeatures
from lacunary.graph.events import pack_pairs
from lacunary.io.option_syntax import format_options
from lacunary.links.updating.batches import build_event_frame


def is_same_graph(old: Graph, new: Graph) -> bool:
    """Whether both have the same ids, names, features and events, in any row order."""
    if old.compute_hashes() != new.compute_hashes() or old.names.keys() != new.names.keys():
        return False
    return all(names.equals(new.names[node_type]) for node_type, names in old.names.items()) and all(
        _has_same_events(relation, new.relations[name]) for name, relation in old.relations.items()
    )


def count_shared_edges(old: Graph, new: Graph, name: str) -> int:
    """Return the number of matrix entries of the relation `name` that both graphs have."""
    relation = new.relations[name]
    sources, targets = (
        old.find_indices(node_type, new.ids[node_type])[end]
        for node_type, end in zip((relation.source, relation.target), relation.get_endpoints(), strict=True)
    )
    is_known = (sources >= 0) & (targets >= 0)
    return int(
        np.isin(
            pack_pairs(sources[is_known], targets[is_known]), pack_pairs(*old.relations[name].get_endpoints())
        ).sum()
    )


def reject_shrinkage(old: Graph, new: Graph) -> None:
    """Raise InputError if `new` lacks over half of a relation's edges, or of a feature's values on remaining nodes."""
    remedy = (
        f"The model is unchanged. If the data holds only new rows, use {format_options(add=True)}. "
        f"To delete what it lacks, use {format_options(allow_shrink=True)}."
    )
    for name, relation in old.relations.items():
        shared_count = count_shared_edges(old, new, name) // (1 if relation.directed else 2)
        if 2 * shared_count < relation.edge_count:
            raise InputError(
                f"The new data lacks {relation.edge_count - shared_count:,} of the model's {relation.edge_count:,} "
                "edges in the "
                f"relation {name!r}. {remedy}"
            )
    for node_type, features in old.features.items():
        old_indices = old.find_indices(node_type, new.ids[node_type])
        new_masks = _get_value_masks(new.features[node_type])
        for column, had_value in _get_value_masks(features.take(old_indices)).items():
            lost_count = int((had_value & ~new_masks.get(column, np.False_)).sum())
            if 2 * lost_count > had_value.sum():
                raise InputError(
                    f"The new data lacks {lost_count:,} of the model's {had_value.sum():,} values in {column} of "
                    f"{node_type!r}. {remedy}"
                )


def _has_same_events(old: Relation, new: Relation) -> bool:
    return build_event_frame(old).sort(pl.all()).equals(build_event_frame(new).sort(pl.all()))


def _get_value_masks(features: Features) -> dict[str, np.ndarray]:
    """Return which nodes have a value, keyed by a description of the column."""
    if isinstance(features, TableFeatures):
        return {f"the column {column.name!r}": column.is_not_null().to_numpy() for column in features.frame}
    return {"the feature matrix": features.present}
