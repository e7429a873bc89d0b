"""Heterogeneous graphs: data structures, readers, meta-paths and simulations."""

from lacunary.graph.core import Graph, Relation
from lacunary.graph.features import Features, MatrixFeatures, TableFeatures
from lacunary.graph.inspection import inspect
from lacunary.graph.read import GraphSource, TableOptions, build_graph, read_graph
from lacunary.schema.spec import Attributes, Edges

__all__ = [
    "Attributes",
    "Edges",
    "Features",
    "Graph",
    "GraphSource",
    "MatrixFeatures",
    "Relation",
    "TableFeatures",
    "TableOptions",
    "build_graph",
    "inspect",
    "read_graph",
]
