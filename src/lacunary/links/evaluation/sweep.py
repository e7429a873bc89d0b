"""LightGCN alone at several sizes."""

from itertools import product

import polars as pl

from lacunary.console import track
from lacunary.graph import Graph
from lacunary.kernels.similarity import compute_pair_dots
from lacunary.links.evaluation.protocols import LabelledPairs
from lacunary.links.learned import LightGCN
from lacunary.metrics.classification import compute_best_f1

_LAYERS, _DIMENSIONS = (1, 2, 3), (16, 64, 128)


def sweep_lightgcn(visible: Graph, name: str, pairs: LabelledPairs, seed: int) -> pl.DataFrame:
    """LightGCN alone at several sizes, each at its best threshold. The model chooses nothing from this."""
    relation, rows = visible.relations[name], []
    for layers, dimensions in track(list(product(_LAYERS, _DIMENSIONS)), "Sweeping LightGCN"):
        vectors = LightGCN(layers=layers, dimensions=dimensions, odds=1, steps=45, seed=seed).fit(visible, name).vectors
        scores = compute_pair_dots(vectors[relation.source], pairs.sources, vectors[relation.target], pairs.targets)
        rows.append({"layers": layers, "dimensions": dimensions, "f1": compute_best_f1(pairs.labels, scores)})
    return pl.DataFrame(rows)
