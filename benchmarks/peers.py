"""The recommenders that users would pick instead. Each maps a 0/1 matrix to a function from sources to scores."""

from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
import polars as pl
from common import compute_list_quality
from implicit.cpu.als import AlternatingLeastSquares
from implicit.cpu.bpr import BayesianPersonalizedRanking
from implicit.nearest_neighbours import BM25Recommender, CosineRecommender
from scipy import linalg, sparse
from threadpoolctl import threadpool_limits

from lacunary.graph import Graph
from lacunary.links.training import splits
from lacunary.runtime.threads import get_core_count

Scores = Callable[[np.ndarray], np.ndarray]


def fit_als(edges: sparse.csr_array, factors: int, regularisation: float, confidence: float) -> Scores:
    model = partial(AlternatingLeastSquares, factors, regularisation, confidence, iterations=10)
    return _fit_factorization(model, edges)


def fit_bpr(edges: sparse.csr_array, rate: float, regularisation: float) -> Scores:
    return _fit_factorization(partial(BayesianPersonalizedRanking, 256, rate, regularisation, iterations=100), edges)


def fit_item_knn(edges: sparse.csr_array, weighting: str, neighbours: int) -> Scores:
    model = {"cosine": CosineRecommender, "BM25": BM25Recommender}[weighting](
        K=neighbours, num_threads=get_core_count()
    )
    model.fit(sparse.csr_matrix(edges, dtype=np.float64), show_progress=False)
    return lambda sources: (edges[sources] @ model.similarity).toarray()


def fit_rp3beta(edges: sparse.csr_array, alpha: float, beta: float) -> Scores:
    def normalize(matrix: sparse.csr_array) -> sparse.csr_array:
        return sparse.csr_array(matrix * matrix.sum(axis=1).clip(1)[:, None] ** -alpha)

    forward, backward, penalty = normalize(edges), normalize(edges.T), edges.sum(axis=0).clip(1) ** -beta
    return lambda sources: (forward[sources] @ backward @ forward).toarray() * penalty


def fit_ease(edges: sparse.csr_array, ridge: float) -> Scores:
    """Exact, through the Gram matrix of the smaller side: X (X'X + cI)^-1 = (XX' + cI)^-1 X."""
    if edges.shape[1] <= edges.shape[0]:
        precision = _invert_gram((edges.T @ edges).toarray(), ridge)
        return lambda sources: -(edges[sources] @ precision) / precision.diagonal()
    kernel, columns = _invert_gram((edges @ edges.T).toarray(), ridge), edges.T.tocsr()
    blocks = (columns[start : start + 2_000] for start in range(0, columns.shape[0], 2_000))
    diagonal = (1 - np.concatenate([(block * (block @ kernel)).sum(axis=1) for block in blocks])) / ridge
    return lambda sources: -(columns @ kernel[sources].T).T / diagonal


def _invert_gram(gram: np.ndarray, ridge: float) -> np.ndarray:
    gram[np.diag_indices_from(gram)] += ridge
    return np.ascontiguousarray(linalg.inv(gram, overwrite_a=True, assume_a="pos"))


def _fit_factorization(model_factory: Callable, edges: sparse.csr_array) -> Scores:
    with threadpool_limits(1, "blas"):
        model = model_factory(random_state=0, num_threads=get_core_count())
        model.fit(sparse.csr_matrix(edges), show_progress=False)
    return lambda sources: model.user_factors[sources] @ model.item_factors.T


def fit_reference_als(edges: sparse.csr_matrix) -> AlternatingLeastSquares:
    model = AlternatingLeastSquares(256, 30, 10, iterations=15, random_state=0, num_threads=get_core_count())
    model.fit(edges, show_progress=False)
    return model


def to_edge_table(graph: Graph, sources: np.ndarray, targets: np.ndarray) -> pl.DataFrame:
    relation = graph.get_relation()
    return pl.DataFrame({"source": graph.ids[relation.source][sources], "target": graph.ids[relation.target][targets]})


def build_top_lists(scores: Scores, graph: Graph, sources: np.ndarray, k: int) -> pl.DataFrame:
    tops = []
    for start in range(0, len(sources), 256):
        block = sources[start : start + 256]
        values = np.array(scores(block), np.float32, order="C")
        values[graph.get_relation().matrix[block].nonzero()] = -np.inf
        best = np.argpartition(-values, k, axis=1)[:, :k]
        tops.append(np.take_along_axis(best, np.argsort(-np.take_along_axis(values, best, 1)), 1))
    lists = to_edge_table(graph, np.repeat(sources, k), np.concatenate(tops).ravel())
    return lists.with_columns(rank=np.tile(np.arange(1, k + 1), len(sources)))


def build_tuned_lists(
    graph: Graph, fit: Callable[..., Scores], grid: list[tuple], k: int
) -> tuple[tuple, pl.DataFrame]:
    """Choose settings on a tenth of the training edges of 1,500 sources, then fit again and list for all."""
    rng = np.random.default_rng(0)
    split = splits.split_at_random(graph, graph.get_relation().name, 0.1, rng)
    sources, targets = split.hidden.get_endpoints()
    sample = rng.permutation(np.unique(sources))[:1_500]
    validation_edges = to_edge_table(graph, sources[np.isin(sources, sample)], targets[np.isin(sources, sample)])
    visible, all_edges = (sparse.csr_array(part.get_relation().matrix.sign()) for part in (split.visible, graph))
    results = [
        compute_list_quality(build_top_lists(fit(visible, *values), split.visible, sample, 20), validation_edges, 20)
        for values in grid
    ]
    best = grid[np.argmax([result["ndcg"] for result in results])]
    return best, build_top_lists(fit(all_edges, *best), graph, np.arange(all_edges.shape[0]), k)


GRIDS = {
    "ALS, small": (fit_als, [(32, 10, 3), (64, 30, 5), (128, 100, 10)]),
    "ALS": (fit_als, [(256, 5, 10), (256, 30, 10), (256, 30, 40), (256, 100, 40)]),
    "BPR": (fit_bpr, [(0.05, 0.01), (0.05, 0.002)]),
    "item-kNN": (fit_item_knn, list(product(("cosine", "BM25"), (50, 500)))),
    "RP3beta": (fit_rp3beta, list(product((0.6, 0.8, 1.0, 1.2), (0, 0.15, 0.3, 0.5)))),
    "EASE": (fit_ease, [(10,), (30,), (100,), (200,), (400,), (1_000,)]),
}
