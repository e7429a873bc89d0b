import threading
import time

import pytest

from lacunary.runtime import threads


@pytest.mark.parametrize("core_count", [2, 4])
def test_nested_calls_share_one_budget(monkeypatch, core_count):
    monkeypatch.setattr(threads, "get_core_count", lambda: core_count)
    active, active_counts = set(), []

    def run_leaf(value):
        active.add(threading.get_ident())
        active_counts.append(len(active))
        time.sleep(0.002)
        active.remove(threading.get_ident())
        return value

    def run_inner(_=None):
        return sum(threads.map_concurrently(run_leaf, range(6)))

    def run_outer():
        return sum(threads.map_concurrently(run_inner, range(5)))

    assert threads.run_concurrently(run_outer, run_outer, run_inner) == [75, 75, 15]
    assert max(active_counts) <= core_count


def test_nested_jobs_can_use_every_core(monkeypatch):
    monkeypatch.setattr(threads, "get_core_count", lambda: 3)
    barrier = threading.Barrier(3, timeout=30)
    results = threads.run_concurrently(lambda: set(threads.map_concurrently(lambda _: barrier.wait(), range(3))), int)
    assert results == [{0, 1, 2}, 0]


def test_failed_and_abandoned_jobs_return_their_permits(monkeypatch):
    monkeypatch.setattr(threads, "get_core_count", lambda: 2)

    def abandon_and_fail(_):
        return next(threads.map_concurrently(time.sleep, [0.001] * 9)) + 1

    with pytest.raises(TypeError):
        list(threads.map_concurrently(abandon_and_fail, range(4)))
    barrier = threading.Barrier(2, timeout=30)
    assert set(threads.map_concurrently(lambda _: barrier.wait(), range(2))) == {0, 1}
