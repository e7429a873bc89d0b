"""Plans which meta-paths to count, from the graph's schema and within a budget."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any

from lacunary.graph.metapaths import MetaPath, Step, format_path, iter_meta_paths, list_steps
from lacunary.links.features.snapshot import Hop, Norm
from lacunary.links.features.view import View

_MAX_EXAMINED_PATHS = 50_000


@dataclass(frozen=True)
class Chain:
    """A meta-path from the sources to the targets, with the normalization of each hop."""

    hops: tuple[Hop, ...]
    family: str

    @property
    def path(self) -> MetaPath:
        return tuple(hop.step for hop in self.hops)

    @property
    def norm(self) -> Norm:
        return self.hops[0].norm

    @property
    def name(self) -> str:
        return f"{format_path(self.path)} [{self.norm}]"

    def to_record(self) -> dict[str, Any]:
        return {"hops": [hop.to_record() for hop in self.hops], "family": self.family}

    @staticmethod
    def from_record(fields: dict[str, Any]) -> Chain:
        return Chain(tuple(map(Hop.from_record, fields["hops"])), fields["family"])


def plan_chains(view: View, max_count: int) -> list[Chain]:
    """Return at most `max_count` chains, the most informative first."""
    chains: dict[tuple[Hop, ...], Chain] = {}
    for path, norm, family in _iter_candidate_paths(view):
        later_norm: Norm = "symmetric" if norm == "recent" else norm
        hops = (Hop(path[0], norm), *(Hop(step, later_norm) for step in path[1:]))
        if not _is_predicted_edge(view, path):
            chains.setdefault(hops, Chain(hops, family))
    return list(chains.values())[:max_count]


def plan_latest_item_chains(view: View, max_count: int) -> list[Chain]:
    """Return chains from a source's last few targets to others along side edges and content, such as the same brand."""
    examined = islice(iter_meta_paths(view.graph, view.task.step.end, 2), _MAX_EXAMINED_PATHS)
    paths = [
        path
        for path in examined
        if path[-1].end == view.task.step.end and path[0].relation not in view.task.event_relations
    ]
    direct = [path for path in paths if len(path) == 1 or path[0].start != path[0].end]
    return [Chain((Hop(view.task.step, "latest"), *map(Hop, path)), "order") for path in direct[:max_count]]


def _iter_candidate_paths(view: View) -> Iterator[tuple[MetaPath, Norm, str]]:
    input_graph = view.graph.drop_derived_relations()
    examined = islice(iter_meta_paths(input_graph, view.task.step.start, 5), _MAX_EXAMINED_PATHS)
    paths = [path for path in examined if path[-1].end == view.task.step.end]
    # A path through one side relation goes before those that mix several, so every relation gets its turn.
    paths.sort(key=lambda path: (len(path) + 2 * max(len(_get_side_relations(view, path)) - 1, 0), len(path)))
    simple = [path for path in paths if len(path) <= 3 and len(_get_side_relations(view, path)) <= 1]
    collaborative = (view.task.step, view.task.step.reverse(), view.task.step)
    for norm in ("symmetric", "walk", "count"):
        yield collaborative, norm, "meta-paths"
    if view.relation.times is not None:
        yield collaborative, "recent", "recency"
        yield from ((path, "recent", "recency") for path in simple[:4] if path[0] == view.task.step)
    yield from ((path, "symmetric", _select_family(view, path)) for path in simple)
    yield (*collaborative, *collaborative[1:]), "symmetric", "meta-paths"
    yield from ((path, "symmetric", "content") for path in _iter_content_paths(view, simple))
    for path in simple:
        yield from ((variant, "symmetric", "directed paths") for variant in _iter_directed_variants(view, path))
    for path in simple:
        if len(path) == 2 or (len(path) == 3 and path[1] == path[2].reverse() != path[2]):
            yield path, "count", "meta-paths"
            yield path, "walk", "meta-paths"
    yield from _iter_high_order_paths(view)
    yield from ((path, "symmetric", _select_family(view, path)) for path in paths if len(path) <= 4)
    shared = [
        path
        for path in paths
        if len(path) == 5 and len(_get_side_relations(view, path)) == 1 and path[0] == view.task.step
    ]
    yield from (
        (path, "symmetric", _select_family(view, path))
        for path in shared
        if path[-2:] == collaborative[1:] or path[:3] == collaborative
    )


def _iter_high_order_paths(view: View) -> Iterator[tuple[MetaPath, Norm, str]]:
    """Yield H_k = R C^k and G_k = S R C^k, for each relation C among targets and S among sources."""
    within = [
        step for step in list_steps(view.graph.drop_derived_relations(), directions=True) if step.start == step.end
    ]
    starts: list[MetaPath] = [(view.task.step,)]
    if not view.relation.is_within_type:
        starts += [
            (step, view.task.step) for step in within if step.start == view.task.step.start and step.direction == "both"
        ]
    for start, next_step in product(starts, within):
        if next_step.start == view.task.step.end:
            is_two_way = next_step.direction == "both"
            for power in range(1, (5 if is_two_way else 4) - len(start) + 1):
                yield (*start, *[next_step] * power), "symmetric", "high order" if is_two_way else "directed paths"


def _iter_content_paths(view: View, simple: list[MetaPath]) -> Iterator[MetaPath]:
    for content_step in list_steps(view.graph):
        if view.graph.relations[content_step.relation].is_derived:
            if content_step.start == view.task.step.end:
                yield from ((view.task.step, content_step), (view.task.step, content_step, content_step))
                yield view.task.step, view.task.step.reverse(), view.task.step, content_step
                yield from [(*path, content_step) for path in simple if len(path) == 2 and path[0] != view.task.step][
                    :2
                ]
            if content_step.start == view.task.step.start:
                yield from ((content_step, view.task.step), (content_step, content_step, view.task.step))
            if view.relation.is_within_type:
                yield (content_step,)


def _iter_directed_variants(view: View, path: MetaPath) -> Iterator[MetaPath]:
    """Yield the path with each two-way step over a directed relation made one-way, as in co-citation and coupling."""

    def list_directions(step: Step) -> list[Step]:
        if step.direction == "both" and view.graph.relations[step.relation].directed:
            return [replace(step, direction="forward"), replace(step, direction="backward")]
        return [step]

    if sum(len(list_directions(step)) > 1 for step in path) <= 2:
        yield from product(*map(list_directions, path))


def _get_side_relations(view: View, path: MetaPath) -> set[str]:
    return {step.relation for step in path} - {view.task.step.relation}


def _select_family(view: View, path: MetaPath) -> str:
    target_step_count = sum(step.start == step.end == view.task.step.end for step in path)
    return "high order" if target_step_count >= (3 if view.relation.is_within_type else 2) else "meta-paths"


def _is_predicted_edge(view: View, path: MetaPath) -> bool:
    return len(path) == 1 and path[0].relation == view.task.step.relation and path[0].direction != "backward"
