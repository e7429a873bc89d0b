"""Enumerates the meta-paths that start and end at one node type."""

from itertools import islice

from lacunary.attrs.data.operators import GraphOperators
from lacunary.graph.metapaths import MetaPath, iter_meta_paths, list_steps

_MAX_PATHS, _MAX_LONG_PATHS = 8, 4


def list_closed_paths(operators: GraphOperators, node_type: str) -> list[MetaPath]:
    """Return the closed meta-paths of one or two steps: shorter first, then those that reverse their first step."""
    paths = [
        path for path in islice(iter_meta_paths(operators.graph, node_type, 2), 2_000) if path[-1].end == node_type
    ]
    return sorted(paths, key=lambda path: (len(path), path[-1] != path[0].reverse()))[:_MAX_PATHS]


def list_directed_paths(operators: GraphOperators, node_type: str) -> list[MetaPath]:
    """Return the out, co-citing, in and co-cited meta-paths of each directed relation within `node_type`."""
    paths: list[MetaPath] = []
    for step in list_steps(operators.graph, directions=True):
        if step.start == step.end == node_type and step.direction == "forward":
            matrix = step.build_matrix(operators.graph)
            reverse_step = step.reverse()
            if (matrix != matrix.T).nnz:
                paths += [(step,), (step, reverse_step), (reverse_step,), (reverse_step, step)]
    return paths[:_MAX_PATHS]


def list_long_closed_paths(operators: GraphOperators, node_type: str) -> list[MetaPath]:
    """Return symmetric meta-paths of four steps, such as author-paper-venue-paper-author."""
    halves = [path for path in islice(iter_meta_paths(operators.graph, node_type, 2), 2_000) if len(path) == 2]
    outward = [(first, second) for first, second in halves if node_type not in (first.end, second.end)]
    return [(first, second, second.reverse(), first.reverse()) for first, second in outward[:_MAX_LONG_PATHS]]


def list_encoder_paths(operators: GraphOperators, node_type: str) -> list[MetaPath]:
    """Return the short and long closed meta-paths, which the neural encoder follows."""
    return [*list_closed_paths(operators, node_type), *list_long_closed_paths(operators, node_type)]


def format_relation_names(path: MetaPath) -> str:
    """Return the distinct relation names of `path`, joined by ` + `."""
    return " + ".join(dict.fromkeys(step.relation for step in path))
