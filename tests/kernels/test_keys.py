import numpy as np
import pytest

from lacunary.kernels.top_k import select_largest, write_largest


@pytest.mark.parametrize("arrange", [np.sort, lambda keys: -np.sort(-keys), np.array])
def test_top_k_matches_full_sort(arrange):
    rng = np.random.default_rng(0)
    for size in [*range(1, 30), 500]:
        max_count = int(rng.integers(1, size + 1))
        values = rng.integers(1, 9, size).astype(np.float32)
        keys = arrange(values.view(np.int32).astype(np.int64) << 32 | (2**31 - 1 - np.arange(size)))
        best = np.sort(keys)[::-1][:max_count]
        assert select_largest(keep_mask := keys.copy(), max_count) == best[-1]
        assert set(keep_mask[:max_count]) == set(best)
        columns, actual = np.empty(max_count, np.int32), np.empty(max_count, np.float32)
        write_largest(keys, columns, actual)
        np.testing.assert_array_equal(columns, np.argsort(-values, kind="stable")[:max_count])
        np.testing.assert_array_equal(actual, values[columns])
