import threading

import pytest

from lacunary.runtime import threads


@pytest.mark.parametrize("cores", [1, 2, 4])
def test_concurrent_jobs_return_in_order_within_core_limit(monkeypatch, cores):
    monkeypatch.setattr(threads, "get_core_count", lambda: cores)
    results = threads.run_concurrently(*(lambda index=index: (index, threading.get_ident()) for index in range(9)))
    numbers, thread_ids = zip(*results, strict=True)
    assert numbers == tuple(range(9))
    assert thread_ids[0] == threading.get_ident()
    assert len(set(thread_ids)) <= cores


def test_calling_thread_runs_job_when_no_permit_is_free(monkeypatch):
    monkeypatch.setattr(threads, "get_core_count", lambda: 2)
    meeting = threading.Barrier(2, timeout=30)
    assert set(threads.run_concurrently(lambda: 2, meeting.wait, meeting.wait)) == {0, 1, 2}
