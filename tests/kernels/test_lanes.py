import numpy as np
import pytest
from scipy import sparse

from lacunary.kernels import lanes
from lacunary.kernels.lanes import ALL_LANES, LANES
from lacunary.kernels.rows import allocate_aligned

SEEDS = range(5)


def build_problem(seed):
    rng = np.random.default_rng(seed)
    matrix = sparse.random_array((70, 90), density=0.1, format="csr", dtype=np.float32, rng=rng)
    values = allocate_aligned(70, lanes.LANES)
    values[:] = rng.random(values.shape) * (rng.random(values.shape) < 0.3)
    return matrix, values


def compute_reference_push(kernel, matrix, values, *budget):
    into, touched = allocate_aligned(matrix.shape[1], values.shape[1]), np.zeros(96, np.uint8)
    rows = np.flatnonzero(values.any(axis=1)).astype(np.int32)
    kernel(
        matrix.indptr, matrix.indices, matrix.data, values, rows, into, touched, ALL_LANES[: values.shape[1]], *budget
    )
    assert lanes.take_touched(touched).tolist() == np.flatnonzero(into.any(axis=1)).tolist()
    assert not touched.any()
    return into


@pytest.mark.parametrize("seed", SEEDS)
def test_push_matches_sparse_product_with_no_or_large_budget(seed):
    matrix, values = build_problem(seed)
    exact = compute_reference_push(lanes.push, matrix, values)
    np.testing.assert_allclose(exact, matrix.T @ values, rtol=1e-5)
    ample = compute_reference_push(lanes.push_within_budget, matrix, values, np.ones(70, np.float32), matrix.nnz)
    np.testing.assert_array_equal(ample, exact)
    ends = np.random.default_rng(seed).permutation(90).astype(np.int32)
    arriving = matrix.T.tocsr()[ends]
    gathered = np.ones((90, LANES), np.float32)
    lanes.gather(arriving.indptr, arriving.indices, arriving.data, ends, values, gathered, ALL_LANES)
    np.testing.assert_array_equal(gathered, exact)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_budget_keeps_each_lanes_strongest_rows(seed):
    _, values = build_problem(seed)
    identity = sparse.eye_array(70, 90, format="csr", dtype=np.float32)
    keep_mask = compute_reference_push(lanes.push_within_budget, identity, values, np.ones(70, np.float32), 5)[:70] > 0
    assert (keep_mask.sum(axis=0) == 5).all()
    # Values are compared in bins a quarter wide.
    assert (1.25 * np.where(keep_mask, values, np.inf).min(axis=0) >= np.where(keep_mask, 0, values).max(axis=0)).all()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_lane_does_not_depend_on_the_others(seed):
    matrix, values = build_problem(seed)
    alone = values[:, [9]]
    together, single = (
        compute_reference_push(lanes.push_within_budget, matrix, state, np.ones(70, np.float32), 40)
        for state in (values, alone)
    )
    np.testing.assert_array_equal(together[:, 9], single[:, 0])


@pytest.mark.parametrize("seed", SEEDS)
def test_pull_gives_the_sum_and_the_largest_term(seed):
    matrix, values = build_problem(seed)
    arriving, targets = matrix.T.tocsr(), np.random.default_rng(seed).integers(90, size=3 * LANES)
    total, strongest = np.zeros((2, len(targets)), np.float32)
    order, groups = np.argsort(targets), LANES + np.arange(len(targets)) // 3
    lanes.pull(
        arriving.indptr,
        arriving.indices,
        arriving.data,
        values,
        targets[order],
        order,
        groups,
        total,
        strongest,
        ALL_LANES,
    )
    terms = arriving.toarray()[targets] * values.T[np.arange(len(targets)) // 3]
    np.testing.assert_allclose(total, terms.sum(axis=1), rtol=1e-5)
    np.testing.assert_allclose(strongest, terms.max(axis=1), rtol=1e-5)


@pytest.mark.parametrize("max_count", [1, 4, 100])
def test_top_k_breaks_ties_by_row_index(max_count):
    _, values = build_problem(max_count)
    values[:] = values.round(1)
    allowed = np.arange(70) % 7 > 0
    actual = lanes.find_largest_rows(values, np.arange(70, dtype=np.int32), allowed, max_count, ALL_LANES)
    for lane, column in enumerate(values.T):
        expected = [row for row in np.argsort(-column, kind="stable") if column[row] > 0 and allowed[row]][:max_count]
        assert sorted(actual[lane][actual[lane] >= 0]) == sorted(expected)


def test_add_normalized_scales_each_lane_to_weight():
    _, values = build_problem(0)
    into = allocate_aligned(70, lanes.LANES)
    lanes.add_normalized(values, np.arange(70, dtype=np.int32), 0.5, into, np.zeros(72, np.uint8), ALL_LANES)
    np.testing.assert_allclose(into, 0.5 * values / values.sum(axis=0), rtol=1e-5)
