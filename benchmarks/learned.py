"""The trained graph models, alone and beside PyTorch Geometric and gensim."""

import time
from pathlib import Path

import numpy as np
import polars as pl
from common import parse_arguments, print_table
from peers import build_top_lists
from recommend import K, measure, read_test_edges
from sklearn.preprocessing import normalize

from lacunary.graph import Graph, read_graph
from lacunary.graph.simulate import simulate
from lacunary.graph.union import build_adjacency, get_type_slices, normalize_adjacency
from lacunary.graph.walks import build_node2vec_walker
from lacunary.links.learned import BPR, DeepWalk, LightGCN, LightGCNSettings
from lacunary.links.learned.propagation import GraphEncoder
from lacunary.links.learned.training import build_trainer
from lacunary.metrics.classification import compute_best_f1

BATCH = 65_536
TOP_K_SETTINGS = LightGCNSettings(
    steps=900, patience=0, odds=100, l2=0.002, carry=0.15, negatives=4, popular=0, nearby=0
)
"""Chosen on a tenth of gowalla's training edges, in shorter runs. Negatives are uniform, as in the paper."""


def time_call(function, *call_arguments):
    """Return the result of `function`, and its wall and CPU time."""
    wall, cpu = time.perf_counter(), time.process_time()
    result = function(*call_arguments)
    return result, {"seconds": f"{time.perf_counter() - wall:.1f}", "CPU seconds": f"{time.process_time() - cpu:.1f}"}


def fit(model, graph: Graph):
    """Fit once on a small graph first, so that loading compiled code is not counted."""
    type(model)(dimensions=4).fit(simulate().graph())
    return time_call(model.fit, graph)


def compute_pair_f1(data: Path, graph: Graph, authors: np.ndarray, papers: np.ndarray) -> float:
    test = pl.read_csv(data / "academic" / "test_pairs.csv", infer_schema=False)
    left, right = graph.find_indices("author", test[:, 0]), graph.find_indices("paper", test[:, 1])
    scores = np.einsum("ij,ij->i", authors[left], papers[right]) * ((left >= 0) & (right >= 0))
    return compute_best_f1(test[:, 2].cast(int).to_numpy(), scores)


def run_starter(data: Path) -> None:
    """The course's starter model: free input vectors, two mean-aggregation layers, a dot product."""
    import torch
    from torch_geometric.nn import HeteroConv, SAGEConv

    graph, width = read_graph(data / "academic"), 64
    links = {}
    for name, relation in graph.relations.items():
        links[relation.target, f"{name}_back", relation.source] = _to_torch_csr(relation.matrix)
        if relation.directed:
            links[relation.source, name, relation.target] = _to_torch_csr(relation.matrix.T.tocsr())
    authors, papers = (torch.tensor(end).long() for end in graph.get_relation().get_endpoints())

    def train():
        torch.manual_seed(0)
        start = {kind: (0.1 * torch.randn(graph.count_nodes(kind), width)).requires_grad_() for kind in graph.ids}
        first, second = (HeteroConv({key: SAGEConv(width, width) for key in links}) for _ in range(2))
        optimiser = torch.optim.Adam([*start.values(), *first.parameters(), *second.parameters()], 0.01)

        def encode():
            return second({kind: rows.relu() for kind, rows in first(start, links).items()}, links)

        for _ in range(150):
            vectors, batch = encode(), torch.randint(len(authors), (BATCH,))
            true, false = (
                vectors["paper"][papers[batch]],
                vectors["paper"][torch.randint(graph.count_nodes("paper"), (BATCH,))],
            )
            loss = (1 - (vectors["author"][authors[batch]] * (true - false)).sum(dim=1)).relu().mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        return {kind: rows.detach().numpy() for kind, rows in encode().items()}

    vectors, cost = time_call(train)
    print_table(
        [{"model": "starter GNN", "best F1": compute_pair_f1(data, graph, vectors["author"], vectors["paper"]), **cost}]
    )


def run_academic(data: Path) -> None:
    graph, rows = read_graph(data / "academic"), []
    for model in LightGCN(), BPR():
        _, cost = fit(model, graph)
        f1 = compute_pair_f1(data, graph, model.vectors["author"], model.vectors["paper"])
        rows.append({"model": type(model).__name__, "best F1": f1, **cost})
    print_table(rows)


def run_gowalla(data: Path) -> None:
    graph = read_graph(data / "gowalla")
    relation, (model, cost) = graph.get_relation(), fit(LightGCN(TOP_K_SETTINGS), graph)
    users, items = model.vectors[relation.source], model.vectors[relation.target]
    lists = build_top_lists(lambda block: users[block] @ items.T, graph, np.arange(len(users)), K)
    print_table([{"model": "LightGCN", **measure(lists, read_test_edges(data / "gowalla")), **cost}])


def run_step(data: Path) -> None:
    """One update at 64 dimensions and 2 layers, over the same matrix, from 65,536 edges."""
    import torch
    from torch_geometric.nn import LightGCN as PeerLightGCN

    graph = read_graph(data / "academic")
    relation, rows, matrix = (graph.get_relation(), get_type_slices(graph), normalize_adjacency(build_adjacency(graph)))
    settings = LightGCNSettings(dimensions=64, batch_share=BATCH / relation.edge_count, negatives=1)
    trainer = build_trainer(graph, relation, settings, lambda free: GraphEncoder(free, [], 2, 1))
    # The peer gets the matrix ready normalised; by default it would normalise again in every layer.
    peer, links = (PeerLightGCN(matrix.shape[0], 64, 2, normalize=False), _to_torch_csr(matrix))
    optimiser = torch.optim.Adam(peer.parameters(), fused=True)
    authors, papers = (torch.tensor(end).long() for end in relation.get_endpoints())

    def run_peer_step():
        batch = torch.randint(len(authors), (BATCH,))
        targets = torch.cat([papers[batch], torch.randint(graph.count_nodes("paper"), (BATCH,))])
        pairs = torch.stack([authors[batch].repeat(2) + rows["author"].start, targets + rows["paper"].start])
        optimiser.zero_grad()
        peer.recommendation_loss(*peer(links, pairs).chunk(2), node_id=pairs.unique()).backward()
        optimiser.step()

    steps = {
        "lacunary": lambda: trainer.run_step(matrix, np.ones(relation.edge_count, bool)),
        "PyTorch Geometric": run_peer_step,
    }
    results = []
    for name, step_function in steps.items():
        timestamps = []
        for _ in range(12):
            timestamps.append(time.perf_counter())
            step_function()
        results.append({"library": name, "median seconds a step": float(np.median(np.diff(timestamps)[2:]))})
    print_table(results)


def run_walks(data: Path) -> None:
    """DeepWalk at 128 dimensions, length 40 and window 5. gensim is handed our walks, and they are not timed."""
    import numba
    from gensim.models import Word2Vec

    graph, results = read_graph(data / "academic"), []
    walker, rows = build_node2vec_walker(graph, None, 40), get_type_slices(graph)
    names = np.array([str(node) for node in range(len(walker.degree))], object)

    def add(library: str, rounds: int, authors: np.ndarray, papers: np.ndarray, cost: dict) -> None:
        f1 = compute_pair_f1(data, graph, normalize(authors), normalize(papers))
        results.append({"library": library, "walks a node": rounds, "best F1": f1, **cost})

    for rounds in (1, 5):
        model, cost = fit(DeepWalk(walks=rounds), graph)
        add("lacunary", rounds, model.vectors["author"], model.vectors["paper"], cost)
    chunks = walker.stream(5 * len(walker.starts), np.random.default_rng(0))
    corpus = [walk for chunk in chunks for walk in names[chunk].tolist()]
    options = {"vector_size": 128, "window": 5, "sg": 1, "min_count": 0, "epochs": 1}
    peer, cost = time_call(lambda: Word2Vec(corpus, workers=numba.get_num_threads(), **options))
    vectors = np.zeros((len(names), 128), np.float32)
    vectors[np.array(peer.wv.index_to_key, int)] = peer.wv.vectors
    add("gensim", 5, vectors[rows["author"]], vectors[rows["paper"]], cost)
    print_table(results)


def _to_torch_csr(matrix):
    import torch

    return torch.sparse_csr_tensor(matrix.indptr.astype(int), matrix.indices.astype(int), matrix.data, matrix.shape)


if __name__ == "__main__":
    parts = {
        part.__name__.removeprefix("run_"): part
        for part in (run_starter, run_academic, run_gowalla, run_step, run_walks)
    }
    options = parse_arguments(__doc__, list(parts))
    for part in options.parts:
        parts[part](options.data)
