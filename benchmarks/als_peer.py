"""Usage: als_peer.py GRAPH OUTPUT [EVENT].

Fit implicit's ALS (256 factors, 15 iterations) and write every top-20 list.
"""

import sys

import numpy as np
from peers import fit_reference_als, to_edge_table
from scipy import sparse
from threadpoolctl import threadpool_limits

from lacunary.graph import read_graph

graph = read_graph(sys.argv[1], event=next(iter(sys.argv[3:]), None))
edges = sparse.csr_matrix(graph.get_relation().matrix.sign())
sources = np.arange(edges.shape[0])
with threadpool_limits(1, "blas"):
    model = fit_reference_als(edges)
top_targets = model.recommend(sources, edges, N=20)[0]
lists = to_edge_table(graph, sources.repeat(20), top_targets.ravel()).with_columns(
    rank=np.tile(np.arange(1, 21), len(sources))
)
lists.write_parquet(sys.argv[2])
