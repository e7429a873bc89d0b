"""Recognition of batches that a model already contains, so that a retried `update --add` changes nothing."""

import hashlib
from collections import defaultdict
from dataclasses import replace

import numpy as np
import polars as pl

from lacunary.console import format_count, print_note
from lacunary.graph import Graph, Relation
from lacunary.graph.events import pack_pairs
from lacunary.links.model import BatchRecord


def drop_applied_tables(
    batch: Graph, raw: Graph, stored: Graph, records: tuple[BatchRecord, ...], batch_id: str | None
) -> tuple[Graph | None, BatchRecord]:
    """Return `batch` without the edge tables that `stored` already contains, and the record to keep of it.

    The graph is None if the whole batch, with its features, was applied before. Digests are taken of `raw`, the batch
    as it was read, which has its times even if the model stores none. They never match across different batch ids.
    """
    known_digests = {digest for record in records if None in (record.id, batch_id) for digest in record.digests}
    tables = defaultdict(list)
    for relation in batch.relations.values():
        tables[relation.event_column or relation.name].append(relation)
    relations: dict[str, Relation] = {}
    digests = []
    for table in tables.values():
        digests.append(_hash_events(raw, [raw.relations[relation.name] for relation in table]))
        is_known = digests[-1] in known_digests
        if not all(_is_applied(batch, relation, stored, is_known) for relation in table):
            relations |= {relation.name: relation for relation in table}
    if batch.features:
        feature_bytes = b"".join(features.to_bytes() for features in batch.features.values())
        digests.append(hashlib.sha256("".join(digests).encode() + feature_bytes).hexdigest())
    record = BatchRecord(batch_id, tuple(digests))
    if tables and not relations and digests[-1] in known_digests:
        return None, record
    for relation in relations.values():
        if _is_timed(relation) and (repeated_count := _count_stored_events(batch, relation, stored)):
            print_note(
                f"{relation.name}: {format_count(repeated_count, 'added event')} equal to stored ones in ids, time and "
                "values. They count as further events. If the batches overlap, add only the new rows."
            )
    return replace(batch, relations=relations), record


def count_missing_events(batch: Graph, stored: Graph) -> int:
    """Return the number of events of `batch` that `stored` does not contain."""
    return sum(
        build_event_frame(relation).height - _count_stored_events(batch, relation, stored)
        for relation in batch.relations.values()
    )


def build_event_frame(relation: Relation) -> pl.DataFrame:
    """Return a row for each event, with the smaller node index first if the relation is undirected."""
    events = relation.get_events()
    if not relation.directed:
        if relation.events is None:
            events = events.take(events.sources < events.targets)
        ends = events.sources, events.targets
        events = replace(events, sources=np.minimum(*ends), targets=np.maximum(*ends))
    return pl.DataFrame(dict(events.iter_columns())).cast({"sources": pl.Int32, "targets": pl.Int32})


def _is_applied(batch: Graph, relation: Relation, stored: Graph, is_known_digest: bool) -> bool:
    """Whether the stored relation contains all of these events.

    Without times, a row with a weight or a rating may be a real repeat of a stored row. Such a table counts as
    applied only if its digest is known, or if it is the whole stored relation.
    """
    events = build_event_frame(relation)
    if _count_stored_events(batch, relation, stored) < events.height:
        return False
    if is_known_digest or _is_timed(relation) or events.width == 2 or events.is_empty():
        return True
    return events.height == build_event_frame(stored.relations[relation.name]).height


def _is_timed(relation: Relation) -> bool:
    times = relation.get_events().times
    return times is not None and not np.isnan(times).any()


def _count_stored_events(batch: Graph, relation: Relation, stored: Graph) -> int:
    """Return the size of the multiset intersection of the relation's events in `batch` and in `stored`."""
    events = build_event_frame(relation)
    sources, targets = (
        stored.find_indices(node_type, batch.ids[node_type])[events[end].to_numpy()]
        for node_type, end in ((relation.source, "sources"), (relation.target, "targets"))
    )
    if not relation.directed:
        sources, targets = np.minimum(sources, targets), np.maximum(sources, targets)
    events = events.with_columns(sources=sources, targets=targets)
    stored_events = build_event_frame(stored.relations[relation.name])
    stored_keys = pack_pairs(stored_events["sources"].to_numpy(), stored_events["targets"].to_numpy())
    stored_events = stored_events.filter(np.isin(stored_keys, pack_pairs(sources, targets)))
    if set(events.columns) != set(stored_events.columns):
        return 0
    new_counts, stored_counts = (frame.group_by(events.columns).len() for frame in (events, stored_events))
    matches = new_counts.join(stored_counts, on=events.columns)
    return int(matches.select(pl.min_horizontal("len", "len_right").sum()).item())


def _hash_events(batch: Graph, relations: list[Relation]) -> str:
    """Return a SHA-256 of the events that depends on neither the file format nor the row order."""
    digest = hashlib.sha256()
    for relation in sorted(relations, key=lambda relation: relation.name):
        events = build_event_frame(relation).sort(pl.all())
        events = events.with_columns(
            sources=batch.ids[relation.source].gather(events["sources"]),
            targets=batch.ids[relation.target].gather(events["targets"]),
        )
        digest.update(f"{relation.name}\0{events.write_csv()}".encode())
    return digest.hexdigest()
