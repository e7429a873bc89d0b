import operator
import os
import signal
import socket
import time

import pytest
from distributed import Client, LocalCluster

from lacunary import InputError, links
from lacunary.graph.simulate import simulate
from lacunary.links import pairs
from lacunary.links.inference import engine
from lacunary.runtime.cluster import open_mapper


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as local_cluster:
        yield local_cluster


def test_workers_give_the_local_results(academic, cluster, tmp_path):
    address, model = cluster.scheduler_address, academic.model
    assert links.predict(model, academic.pairs, cluster=address).equals(links.predict(model, academic.pairs))
    assert links.recommend(model, cluster=address).equals(links.recommend(model))
    graph = simulate(200, 400, 3_000).graph()
    for name, scheduler_address in (("here", None), ("there", address)):
        links.fit(graph, tmp_path / name, settings={"rounds": 2}, cluster=scheduler_address)
    assert (tmp_path / "here" / "model.json").read_text() == (tmp_path / "there" / "model.json").read_text()


def test_killed_worker_does_not_change_results(academic, cluster, monkeypatch):
    expected = links.predict(academic.model, academic.pairs)
    with Client(cluster, set_as_default=False) as client:
        worker_pid = min(client.run(os.getpid).values())
    killed = []

    def kill_after_first_block(blocks, *_):
        yield next(blocks)
        if not killed:
            killed.append(os.kill(worker_pid, signal.SIGKILL))
        yield from blocks

    monkeypatch.setattr(pairs, "BLOCK_SOURCES", 16)
    monkeypatch.setattr(engine, "track", kill_after_first_block)
    assert links.predict(academic.model, academic.pairs, cluster=cluster.scheduler_address).equals(expected)
    assert killed


def test_loss_of_the_last_state_replica_does_not_change_results(cluster):
    with Client(cluster, set_as_default=False) as client, open_mapper(cluster.scheduler_address) as mapper:
        client.wait_for_workers(2)

        def get_replica_workers():
            return next(workers for key, workers in client.who_has().items() if str(key).startswith("int-"))

        def iter_blocks():
            while len(get_replica_workers()) > 1:
                client.amm.run_once()
                time.sleep(0.05)
            [last_worker] = get_replica_workers()
            os.kill(client.run(os.getpid)[last_worker], signal.SIGKILL)
            yield from range(30)

        assert list(mapper(operator.add, 100, iter_blocks())) == list(range(100, 130))


def test_unreachable_scheduler_raises_input_error(academic, monkeypatch):
    monkeypatch.setattr("lacunary.runtime.cluster._CONNECT_TIMEOUT_SECONDS", 0.5)
    with socket.socket() as unlistening_socket, pytest.raises(InputError, match="No Dask scheduler answers"):
        unlistening_socket.bind(("127.0.0.1", 0))
        links.predict(academic.model, academic.pairs, cluster=f"tcp://127.0.0.1:{unlistening_socket.getsockname()[1]}")


def test_scheduler_without_workers_times_out(academic, monkeypatch, capsys):
    monkeypatch.setattr("lacunary.runtime.cluster._WORKER_TIMEOUT_SECONDS", 0.3)
    empty = LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with empty, pytest.raises(InputError, match="No worker joined"):
        links.predict(academic.model, academic.pairs, cluster=empty.scheduler_address)
    assert "no workers yet" in capsys.readouterr().err


def test_task_that_kills_its_workers_gives_a_message():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"allowed_failures": 0}}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        open_mapper(cluster.scheduler_address) as mapper,
        pytest.raises(InputError, match="workers died repeatedly"),
    ):
        list(mapper(lambda _, status: os._exit(status), 0, [1]))
