"""PyTorch Geometric's FeaturePropagation with its defaults, on a graph directory. Writes peer.npy there."""

import sys
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.transforms import FeaturePropagation

from lacunary.graph import read_graph
from lacunary.graph.union import build_adjacency, get_type_slices

directory = Path(sys.argv[1])
graph = read_graph(directory)
matrix, papers, features = build_adjacency(graph).tocoo(), get_type_slices(graph)["paper"], graph.features["paper"]
values = torch.zeros(matrix.shape[0], features.values.shape[1])
missing = torch.ones_like(values, dtype=torch.bool)
values[papers], missing[papers] = torch.from_numpy(features.values), torch.from_numpy(~features.present)[:, None]
edges = torch.from_numpy(np.stack(matrix.coords)).long()
np.save(directory / "peer.npy", FeaturePropagation(missing)(Data(x=values, edge_index=edges)).x[papers].numpy())
