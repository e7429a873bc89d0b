"""Meta-paths: sequences of relations from one node type to another."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from scipy import sparse

from lacunary.graph.core import Graph

type Direction = Literal["forward", "backward", "both"]


@dataclass(frozen=True)
class Step:
    """One relation, traversed in one direction or both."""

    relation: str
    direction: Direction
    start: str
    end: str

    def __str__(self) -> str:
        return {"forward": "{}>", "backward": "<{}", "both": "{}"}[self.direction].format(self.relation)

    def reverse(self) -> Step:
        opposite: dict[Direction, Direction] = {"forward": "backward", "backward": "forward", "both": "both"}
        return Step(self.relation, opposite[self.direction], self.end, self.start)

    def build_matrix(self, graph: Graph) -> sparse.csr_array:
        """Return the edge weights, with a row for each node of type `start`."""
        relation = graph.relations[self.relation]
        if self.direction == "forward" or not relation.directed:
            return relation.matrix
        transposed = relation.matrix.T.tocsr()
        return transposed if self.direction == "backward" else relation.matrix.maximum(transposed)


type MetaPath = tuple[Step, ...]


def list_steps(graph: Graph, *, directions: bool = False) -> list[Step]:
    """Return every step of the schema.

    A relation within one type is traversed both ways, and with `directions` also each way.
    """
    steps = []
    for name, relation in graph.relations.items():
        if relation.is_within_type:
            steps.append(Step(name, "both", relation.source, relation.target))
        if not relation.is_within_type or (directions and relation.directed):
            forward = Step(name, "forward", relation.source, relation.target)
            steps += [forward, forward.reverse()]
    return steps


def iter_meta_paths(graph: Graph, start: str, max_length: int, end: str | None = None) -> Iterator[MetaPath]:
    """Yield every meta-path from the node type `start`, shortest first. Their number grows exponentially."""
    allowed = list_steps(graph)

    def iter_paths(length: int, node_type: str) -> Iterator[MetaPath]:
        for step in allowed:
            if step.start == node_type and (length > 1 or end in (None, step.end)):
                tails = iter_paths(length - 1, step.end) if length > 1 else [()]
                yield from ((step, *tail) for tail in tails)

    for length in range(1, max_length + 1):
        yield from iter_paths(length, start)


def format_path(path: MetaPath) -> str:
    """Return a name such as `reads> <reads reads>`."""
    return " ".join(map(str, path))
