import numpy as np
import pytest
from scipy import sparse, stats

from lacunary.kernels import percentiles, similarity, sparse_products
from lacunary.kernels.als import solve_rows
from lacunary.kernels.item_knn import compute_item_knn_features
from lacunary.kernels.ranks import argsort_within_lists, rank_within_lists
from lacunary.kernels.sparse_products import count_shared_columns
from lacunary.kernels.user_knn import compute_overlap_features, compute_weight_features, solve_local_ease


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def build_binary_matrix(rng, rows, columns, density):
    return sparse.csr_array((rng.random((rows, columns)) < density).astype(np.float32))


def test_dots_and_geometry(rng):
    left, right = rng.standard_normal((2, 20, 13), np.float32)
    rows, others = rng.integers(20, size=(2, 50))
    terms, gaps = left[rows] * right[others], left[rows] - right[others]
    np.testing.assert_allclose(similarity.compute_pair_dots(left, rows, right, others), terms.sum(axis=1), atol=1e-5)
    expected = [np.linalg.norm(gaps, axis=1), np.abs(gaps).sum(axis=1), terms.std(axis=1), np.abs(terms).sum(axis=1)]
    np.testing.assert_allclose(similarity.compute_pair_distances(left, rows, right, others), expected, atol=1e-4)


def test_neighbour_similarity_features(rng):
    neighbours, vectors = build_binary_matrix(rng, 12, 30, 0.1), rng.uniform(-0.3, 0.3, (30, 8)).astype(np.float32)
    row_indices, nodes = np.arange(12), rng.integers(30, size=12)
    actual = similarity.compute_neighbour_similarities(
        neighbours.indptr, neighbours.indices, vectors, row_indices, vectors, nodes
    )
    for row, node, column in zip(neighbours.toarray() > 0, nodes, actual.T, strict=True):
        dots = np.sort(vectors[row] @ vectors[node])
        expected = [dots[-1], dots[-3:].mean(), dots.mean(), dots.std()] if row.any() else [np.nan] * 4
        np.testing.assert_allclose(column, expected, atol=1e-3)


@pytest.mark.parametrize("size", [21, 2_000])
def test_percentiles_skip_missing_values(rng, size):
    values, reference = rng.integers(5, size=6).astype(np.float32), rng.integers(5, size=size).astype(np.float32)
    values[0] = reference[0] = np.nan
    percentile, z_score = percentiles.compute_percentiles_and_z_scores(
        values, np.array([0, 6]), reference, np.array([0, size]), 0.0
    )
    np.testing.assert_allclose(percentile, stats.percentileofscore(reference[1:], values, "mean") / 100, rtol=1e-6)
    np.testing.assert_allclose(z_score, (values - reference[1:].mean()) / reference[1:].std(), atol=1e-5)


@pytest.mark.parametrize("size", [10, 200, 2_000])
def test_values_that_differ_by_rounding_tie(size):
    values = np.resize(np.float32([0.7, np.nextafter(np.float32(0.7), 1)]), size)
    bounds = np.array([0, size])
    percentile, z_score = percentiles.compute_percentiles_and_z_scores(values, bounds, values, bounds, 1e-5)
    assert (percentile == 0.5).all()
    assert np.abs(z_score).max() < 0.01


def test_cosine_similarity_to_word_profile(rng):
    history, words = build_binary_matrix(rng, 5, 20, 0.4), build_binary_matrix(rng, 20, 40, 0.4)
    words = sparse.csr_array(words / np.sqrt(words.sum(axis=1))[:, None])
    pairs = np.arange(0, 101, 20), np.tile(np.arange(20), 5)
    actual = similarity.compute_profile_cosines(
        history.indptr, history.indices, words.indptr, words.indices, words.data, 40, *pairs
    )
    profiles = (history @ words).toarray()
    expected = profiles / np.linalg.norm(profiles, axis=1, keepdims=True) @ words.T
    np.testing.assert_allclose(actual, expected.ravel(), atol=1e-5)


def test_peer_features_against_dense_algebra(rng):
    history = build_binary_matrix(rng, 25, 40, 0.2)
    audience, dense = history.T.tocsr(), history.toarray().astype(float)
    degrees, popularity = history.sum(axis=1), audience.sum(axis=1)
    targets = np.flatnonzero((dense[0] == 0) & (popularity > 1))
    lists, holders = (history.indptr, history.indices), (audience.indptr, audience.indices)
    asking, pairs = (lists, degrees, np.array([0], np.int32)), (np.array([0, len(targets)]), targets)
    regressed = solve_local_ease(*asking, lists, holders, degrees, popularity, 2.0)
    actual = np.vstack(
        [
            compute_overlap_features(*asking, holders, degrees, popularity, *pairs),
            compute_weight_features(*regressed, holders, 25, *pairs),
        ]
    )

    shared = dense @ dense[0]
    allocation = dense @ (dense[0] / popularity.clip(1)) / np.sqrt(degrees)
    peers = np.flatnonzero(shared)[1:]
    gram = dense / np.sqrt(popularity.clip(1)) @ dense.T
    weights = np.zeros(25)
    weights[peers] = np.linalg.solve(gram[np.ix_(peers, peers)] + 2 * np.eye(len(peers)), gram[peers, 0])
    for target, column in zip(targets, actual.T, strict=True):
        has, expected = dense[:, target] > 0, []
        for measure in (shared / np.sqrt(degrees * degrees[0]), shared / degrees, allocation):
            values = np.sort(measure[has])
            expected += [values[-1], values[-2], values.mean(), values[0]]
        expected += [(shared[has] > 0).mean(), weights[has].sum(), weights[has].max(initial=0), weights[has].min()]
        np.testing.assert_allclose(column, expected, atol=1e-5)


def test_an_entry_ranks_last_among_its_ties():
    scores = np.array([3, 1, 3, 2, 5, 5], np.float32)
    ranks = rank_within_lists(scores, np.array([0, 4, 6]), np.array([0, 0, 0, 1]), np.array([0, 1, 3, 4]))
    assert ranks.tolist() == [2, 4, 3, 2]
    assert argsort_within_lists(scores.astype(float), np.array([0, 4, 6])).tolist() == [0, 2, 3, 1, 4, 5]


def test_item_knn_against_dense_algebra(rng):
    history, weights = build_binary_matrix(rng, 40, 30, 0.3), rng.uniform(0.1, 1, 40).astype(np.float32)
    audience, dense = history.T.tocsr(), history.toarray()
    overlaps = dense.T * weights @ dense
    masses, matrices = overlaps.diagonal().copy(), (history.indptr, history.indices, audience.indptr, audience.indices)
    pairs = np.arange(0, 91, 30), np.tile(np.arange(30), 3)
    actual = compute_item_knn_features(*matrices, weights, masses, *pairs)
    for has, columns in zip(dense[:3] > 0, np.split(actual, 3, axis=1), strict=True):
        shared = overlaps[has]
        cosines = np.sort(shared / np.sqrt(masses[has, None] * masses), axis=0)
        expected = [*cosines[:-4:-1], np.linalg.norm(cosines, axis=0), (shared / masses[has, None]).max(axis=0)]
        expected += [shared.max(axis=0) / masses, (shared > 0).mean(axis=0)]
        np.testing.assert_allclose(columns, expected, rtol=1e-4)


def csr(matrix):
    return matrix.indptr, matrix.indices, matrix.data


def test_products_of_queries_and_tables_against_dense_algebra(rng):
    queries, table = (
        sparse.random_array(shape, density=0.3, format="csr", dtype=np.float32, rng=rng)
        for shape in [(6, 20), (20, 30)]
    )
    terms = queries.toarray()[:, :, None] * table.toarray()
    targets = rng.integers(30, size=(6, 12), dtype=np.int32)
    actual = sparse_products.compute_products_at(csr(queries), csr(table), 30, np.arange(0, 73, 12), targets.ravel())
    for row, expected in zip(actual, (terms.sum(axis=1), terms.max(axis=1)), strict=True):
        np.testing.assert_allclose(row.reshape(6, 12), np.take_along_axis(expected, targets, 1), rtol=1e-5)

    blocked, scales = build_binary_matrix(rng, 6, 30, 0.2), rng.integers(3, size=30).astype(np.float32)
    scores = terms.sum(axis=1) * scales * (1 - blocked.toarray())
    best = np.argsort(-scores, axis=1, kind="stable")[:, :15]
    columns, values = sparse_products.find_largest_products(csr(queries), csr(table), scales, csr(blocked), 15)
    np.testing.assert_allclose(values, np.take_along_axis(scores, best, 1), rtol=1e-5)
    np.testing.assert_array_equal(columns, np.where(values > 0, best, -1))


def test_dense_top_k_handles_any_sign(rng):
    left, right = rng.standard_normal((6, 5), np.float32), rng.standard_normal((70, 5), np.float32)
    scores, blocked, allowed = (
        similarity.multiply_deterministically(left, right.T.copy()),
        build_binary_matrix(rng, 6, 70, 0.1),
        rng.random(70) < 0.9,
    )
    np.testing.assert_allclose(scores, left @ right.T, atol=1e-5)
    expected = np.argsort(np.where(allowed & (blocked.toarray() == 0), -scores, np.inf), axis=1)[:, :40]
    np.testing.assert_array_equal(
        sparse_products.find_largest_columns(scores, np.arange(70, dtype=np.int32), allowed, csr(blocked), 40), expected
    )


def test_rank_fusion_sums_scores_and_pads_with_popular_targets():
    rankings, credits = (
        np.array([[[4, 2, -1]], [[2, 7, 5]]], np.int32),
        np.array([[3, 2, 1], [1.5, 1, 0.5]], np.float32),
    )
    blocked = sparse.csr_array(np.eye(1, 9, 1, np.float32))
    actual = sparse_products.fuse_rankings(rankings, credits, 3, np.array([4, 1, 8, 0], np.int32), 9, csr(blocked), 6)
    assert actual.tolist() == [[2, 4, 7, 8, 0, -1]]


def test_a_source_vector_solves_the_normal_equations(rng):
    history, targets = build_binary_matrix(rng, 4, 30, 0.3), rng.standard_normal((30, 6), np.float32)
    gram = targets.T @ targets + 2 * np.eye(6)
    whitening = np.linalg.inv(np.linalg.cholesky(gram)).astype(np.float32)
    actual = solve_rows(history.indptr, history.indices, targets @ whitening.T, 10.0, 30, 1e-4) @ whitening
    for has, vector in zip(history.toarray() > 0, actual, strict=True):
        expected = np.linalg.solve(gram + 9 * targets[has].T @ targets[has], 10 * targets[has].sum(axis=0))
        np.testing.assert_allclose(vector, expected, atol=1e-3)


@pytest.mark.parametrize("others", [0, 5, 70])
def test_shared_columns_are_a_product_of_patterns(rng, others):
    table = build_binary_matrix(rng, 80, 40, 0.3)
    rows, others = rng.integers(80, size=9), rng.integers(80, size=others)
    actual = count_shared_columns((table.indptr, table.indices, table.data), 40, rows, others)
    np.testing.assert_array_equal(actual, table.toarray()[rows] @ table.toarray()[others].T)
