"""The meta-path planner of format 1, frozen. That format stored no plan, so its chains are derived again on load.

Nothing here may change or call the current planner: the stored trees expect exactly these chains, in this order.
"""

from collections.abc import Iterator
from itertools import islice, product
from typing import Any, NamedTuple

_CONTENT_PREFIX = "content of "
_MAX_EXAMINED_PATHS = 50_000


class StoredStep(NamedTuple):
    """One relation and the direction in which it is traversed, as a plan stores it."""

    relation: str
    direction: str
    start: str
    end: str

    def reverse(self) -> StoredStep:
        direction = {"forward": "backward", "backward": "forward", "both": "both"}[self.direction]
        return StoredStep(self.relation, direction, self.end, self.start)


type _Path = tuple[StoredStep, ...]
type _Candidate = tuple[_Path, str, str]
"""A path, the normalization of its first hop, and its feature family."""


class Format1Planner:
    """Derives steps and chains from the `relations` of a manifest, of which `predicted` is the model's own."""

    def __init__(self, relations: list[dict[str, Any]], predicted: str, has_times: bool) -> None:
        self.relations = {relation["name"]: relation for relation in relations}
        relation = self.relations[predicted]
        direction = "forward" if relation["directed"] else "both"
        self.step = StoredStep(predicted, direction, relation["source"], relation["target"])
        self.is_within_type = self.step.start == self.step.end
        self.has_times = has_times

    def list_steps(self, *, one_way: bool = False, content: bool = False) -> list[StoredStep]:
        """Return every step. `one_way` adds each direction of a directed relation within one node type."""
        steps = []
        for name, relation in self.relations.items():
            if content or not name.startswith(_CONTENT_PREFIX):
                forward = StoredStep(name, "forward", relation["source"], relation["target"])
                if forward.start == forward.end:
                    steps.append(forward._replace(direction="both"))
                if forward.start != forward.end or (one_way and relation["directed"]):
                    steps += [forward, forward.reverse()]
        return steps

    def is_two_way_over_directed(self, step: StoredStep) -> bool:
        return step.direction == "both" and self.relations[step.relation]["directed"]

    def plan_chains(self, max_count: int) -> dict[str, dict[str, Any]]:
        """Return at most `max_count` chains in their stored form, by name."""
        chains: dict[tuple[_Path, str], str] = {}
        for path, norm, family in self._iter_candidates():
            if len(path) > 1 or path[0].relation != self.step.relation or path[0].direction == "backward":
                chains.setdefault((path, norm), family)
        planned = {}
        for (path, norm), family in islice(chains.items(), max_count):
            norms = [norm, *["symmetric" if norm == "recent" else norm] * (len(path) - 1)]
            spellings = {"forward": "{}>", "backward": "<{}", "both": "{}"}
            name = " ".join(spellings[step.direction].format(step.relation) for step in path)
            hops = [[*step, hop_norm] for step, hop_norm in zip(path, norms, strict=True)]
            planned[f"{name} [{norm}]"] = {"hops": hops, "family": family}
        return planned

    def _iter_paths(self, steps: list[StoredStep], start: str, length: int) -> Iterator[_Path]:
        for step in steps:
            if step.start == start:
                tails = self._iter_paths(steps, step.end, length - 1) if length > 1 else [()]
                yield from ((step, *tail) for tail in tails)

    def _iter_candidates(self) -> Iterator[_Candidate]:
        first, steps = self.step, self.list_steps()
        examined = (path for length in range(1, 6) for path in self._iter_paths(steps, first.start, length))
        paths = [path for path in islice(examined, _MAX_EXAMINED_PATHS) if path[-1].end == first.end]
        paths.sort(key=lambda path: (len(path) + 2 * max(self._count_side_relations(path) - 1, 0), len(path)))
        simple = [path for path in paths if len(path) <= 3 and self._count_side_relations(path) <= 1]
        collaborative = (first, first.reverse(), first)
        yield from ((collaborative, norm, "meta-paths") for norm in ("symmetric", "walk", "count"))
        if self.has_times:
            yield collaborative, "recent", "recency"
            yield from ((path, "recent", "recency") for path in simple[:4] if path[0] == first)
        yield from map(self._build_candidate, simple)
        yield (*collaborative, *collaborative[1:]), "symmetric", "meta-paths"
        yield from ((path, "symmetric", "content") for path in self._iter_content_paths(simple))
        for path in simple:
            if sum(map(self.is_two_way_over_directed, path)) <= 2:
                variants = product(*map(self._list_directions, path))
                yield from ((variant, "symmetric", "directed paths") for variant in variants)
        for path in simple:
            if len(path) == 2 or (len(path) == 3 and path[1] == path[2].reverse() != path[2]):
                yield from ((path, norm, "meta-paths") for norm in ("count", "walk"))
        yield from self._iter_high_order_candidates()
        yield from (self._build_candidate(path) for path in paths if len(path) <= 4)
        for path in paths:
            is_long = len(path) == 5 and self._count_side_relations(path) == 1 and path[0] == first
            if is_long and (path[-2:] == collaborative[1:] or path[:3] == collaborative):
                yield self._build_candidate(path)

    def _iter_high_order_candidates(self) -> Iterator[_Candidate]:
        first = self.step
        within = [step for step in self.list_steps(one_way=True) if step.start == step.end]
        starts: list[_Path] = [(first,)]
        if not self.is_within_type:
            starts += [(step, first) for step in within if step.start == first.start and step.direction == "both"]
        for start, step in product(starts, within):
            if step.start == first.end:
                is_two_way = step.direction == "both"
                for power in range(1, (5 if is_two_way else 4) - len(start) + 1):
                    yield (*start, *[step] * power), "symmetric", "high order" if is_two_way else "directed paths"

    def _iter_content_paths(self, simple: list[_Path]) -> Iterator[_Path]:
        first = self.step
        for step in self.list_steps(content=True):
            if step.relation.startswith(_CONTENT_PREFIX):
                if step.start == first.end:
                    yield from ((first, step), (first, step, step), (first, first.reverse(), first, step))
                    yield from [(*path, step) for path in simple if len(path) == 2 and path[0] != first][:2]
                if step.start == first.start:
                    yield from ((step, first), (step, step, first))
                if self.is_within_type:
                    yield (step,)

    def _list_directions(self, step: StoredStep) -> list[StoredStep]:
        if self.is_two_way_over_directed(step):
            return [step._replace(direction="forward"), step._replace(direction="backward")]
        return [step]

    def _count_side_relations(self, path: _Path) -> int:
        return len({step.relation for step in path} - {self.step.relation})

    def _build_candidate(self, path: _Path) -> _Candidate:
        target_step_count = sum(step.start == step.end == self.step.end for step in path)
        is_high_order = target_step_count >= (3 if self.is_within_type else 2)
        return path, "symmetric", "high order" if is_high_order else "meta-paths"
