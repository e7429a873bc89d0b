"""Serving: the latency of one list, the server under load, similar targets, and updates."""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import psutil
from common import as_pairs, compute_list_quality, parse_arguments, print_table
from logs import build_movie_graph, filter_purchases, read_ratings, read_retail_log
from peers import fit_reference_als, to_edge_table
from scipy import sparse
from threadpoolctl import threadpool_limits

from lacunary import links
from lacunary.console import quiet
from lacunary.graph import Attributes, Edges, Graph, build_graph, read_graph
from lacunary.graph.content import normalize_rows
from lacunary.graph.simulate import simulate
from lacunary.links.inference.query import ListRules, Queries
from lacunary.links.training import splits
from lacunary.metrics.classification import compute_auc
from lacunary.server import handlers, schema

REQUESTS = 100_000
REPLACEMENTS = 20
HEAD = "POST /recommend HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json"


def load_or_fit(directory: Path, work_directory: Path) -> links.LinkModel:
    return (
        links.load(work_directory / directory.name)
        if (work_directory / directory.name).exists()
        else links.fit(directory, work_directory / directory.name)
    )


def measure_median_ms(function: Callable, inputs: Iterable) -> str:
    seconds = []
    for argument in inputs:
        started = time.perf_counter()
        function(argument)
        seconds.append(time.perf_counter() - started)
    return f"{1e3 * np.median(seconds):.1f}"


def measure_list_latency(model: links.LinkModel) -> dict[str, str]:
    """Through Python's `recommend` and through the server's own function, without and with three fresh events."""
    ids = model.graph.ids[model.relation.source].sample(200, seed=0).to_list()
    clicks = model.graph.ids[model.relation.target].sample(3, seed=0).to_list()
    frames = [pl.DataFrame({"source": name, "target": clicks}) for name in ids]
    events = [{"target": target} for target in clicks]
    return {
        "recommend, ms": measure_median_ms(lambda name: model.recommend(sources=[name]), ids),
        "with history": measure_median_ms(lambda frame: model.recommend(sources=[frame[0, 0]], history=frame), frames),
        "request, ms": measure_median_ms(
            lambda name: handlers.recommend(model, [schema.RecommendRequest(source=name)]), ids
        ),
        "request with history": measure_median_ms(
            lambda name: handlers.recommend(model, [schema.RecommendRequest(source=name, history=events)]), ids
        ),
    }


def run_latency(data: Path, work_directory: Path) -> None:
    for name in ("academic", "gowalla"):
        model = load_or_fit(data / name, work_directory)
        edges = sparse.csr_matrix(model.relation.matrix.sign())
        with threadpool_limits(1, "blas"):
            peer = fit_reference_als(edges)
            peer_latency = measure_median_ms(
                lambda index, peer=peer, edges=edges: peer.recommend(index, edges[index], 20, recalculate_user=True),
                range(200),
            )
        print_table([{"graph": name} | measure_list_latency(model) | {"ALS with recalculate_user": peer_latency}])


def run_latency_10x(data: Path, work_directory: Path) -> None:
    print_table([measure_list_latency(links.fit(simulate(66_110, 799_370, 10_000_000, width=0).graph()))])


async def generate_load(port: int, ids: list[str], is_done: Callable[[int], bool]) -> tuple[list[float], int]:
    """Request lists over eight persistent connections until `is_done`.

    Return each request's latency, and the failure count.
    """
    seconds, failures = [], []

    async def run_connection() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while not is_done(len(seconds)):
            body = json.dumps({"source": ids[len(seconds) % len(ids)]})
            head = f"{HEAD}\r\nContent-Length: {len(body)}"
            started = time.perf_counter()
            writer.write(f"{head}\r\n\r\n{body}".encode())
            reply = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(reply.lower().split(b"content-length:")[1].split()[0]))
            seconds.append(time.perf_counter() - started)
            failures.append(reply.split()[1] != b"200")
        writer.close()

    await asyncio.gather(*(run_connection() for _ in range(8)))
    return seconds, sum(failures)


def run_server(data: Path, work_directory: Path) -> None:
    model = load_or_fit(data / "gowalla", work_directory)
    ids = model.graph.ids["user"].shuffle(0).to_list()
    alone = float(
        measure_median_ms(
            lambda index: model.engine.recommend(Queries(np.array([index])), ListRules()), range(0, 20_000, 40)
        )
    )
    model.save(work_directory / "served")
    command = [sys.executable, "-m", "lacunary", "links", "serve", work_directory / "served", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            port, memory = int(process.stderr.readline().rpartition(":")[2]), []
            started, seconds, failed = time.perf_counter(), [], 0
            for _ in range(10):
                latencies, failures = asyncio.run(generate_load(port, ids, lambda count: count >= REQUESTS // 10))
                seconds, failed = seconds + latencies, failed + failures
                memory.append(psutil.Process(process.pid).memory_info().rss / 1e6)
            rate = len(seconds) / (time.perf_counter() - started)
            swapped = asyncio.run(replace_under_load(model, work_directory / "served", process, port, ids))
        finally:
            process.terminate()
    percentiles = {f"p{percentile}, ms": f"{1e3 * np.percentile(seconds, percentile):.1f}" for percentile in (50, 99)}
    print_table(
        [
            {"engine alone, lists/s": round(1e3 / alone), "server": round(rate)}
            | percentiles
            | {"failed": failed, "MB, first and last tenth": f"{memory[0]:.0f}, {memory[-1]:.0f}"}
            | swapped
        ]
    )


async def replace_under_load(
    model: links.LinkModel, directory: Path, process: subprocess.Popen, port: int, ids: list[str]
) -> dict:
    def replace_all() -> None:
        for index in range(REPLACEMENTS):
            replace(model, turnover=(index + 1) / 1e3).save(directory)
            assert "Now serving" in process.stderr.readline()

    swaps = asyncio.create_task(asyncio.to_thread(replace_all))
    seconds, failed = await generate_load(port, ids, lambda count: swaps.done() or count > REQUESTS)
    await swaps
    return {f"failed across {REPLACEMENTS} replacements": f"{failed} of {len(seconds):,}"}


def run_similar(data: Path, work_directory: Path) -> None:
    """A fifth of the sources are unseen. Five of each one's targets, drawn at random, ask for the next ten."""
    ratings, orders = read_ratings(data), filter_purchases(read_retail_log(data, "orders"))
    products = {"target": Attributes(file=data / "retail" / "products.csv")}
    cases = {
        "movielens": (
            ratings,
            ratings.filter(pl.col("rating") >= 3.5),
            lambda log: build_movie_graph(data, log, rating="rating", time="time"),
        ),
        "retail": (
            orders,
            orders,
            lambda log: build_graph({"bought": Edges(file=log.drop("weight"), time="time")}, products),
        ),
    }
    for name, (log, liked, build_case_graph) in cases.items():
        unseen = pl.col("source").is_in(log["source"].unique().sort().sample(fraction=0.2, seed=0).implode())
        model = links.fit(build_case_graph(log.filter(~unseen)), settings={"rounds": 1})
        test_events = (
            liked.filter(unseen).sample(fraction=1, shuffle=True, seed=0).sort("source", "time", maintain_order=True)
        )
        test_events = test_events.unique(["source", "target"], keep="first", maintain_order=True).with_row_index("at")
        known = model.graph.ids[model.relation.target]
        queries = (
            test_events.filter(pl.col("target").is_in(known.implode()))
            .sample(fraction=1, shuffle=True, seed=0)
            .group_by("source", maintain_order=True)
            .head(5)
        )
        after = queries.join(test_events, on="source").filter(
            (pl.col("at_right") - pl.col("at").cast(int)).is_between(1, 10)
        )
        targets = queries["target"].unique().sort()
        columns = normalize_rows(model.view.target_matrix)
        cosines = (columns[model.graph.find_indices(model.relation.target, targets)] @ columns.T).toarray()
        cosines[np.arange(len(targets)), model.graph.find_indices(model.relation.target, targets)] = -1
        nearest = {
            "source": targets.gather(np.arange(len(targets)).repeat(10)),
            "target": known.gather(np.argsort(-cosines)[:, :10].ravel()),
        }
        methods = {
            "cosine": pl.DataFrame(nearest).with_columns(rank=np.tile(np.arange(1, 11), len(targets))),
            "lacunary": as_pairs(model.similar(10, targets=targets)),
        }
        results = {
            method: queries.select("at", source="target").join(lists, on="source").drop("source")
            for method, lists in methods.items()
        }
        print_table(
            [
                {name: method} | compute_list_quality(lists, after.select("at", "target_right"), 10)
                for method, lists in results.items()
            ]
        )


def time_call(function: Callable[[], links.LinkModel]) -> tuple[links.LinkModel, int]:
    started = time.perf_counter()
    return function(), round(time.perf_counter() - started)


def remove_targets(graph: Graph, removed: np.ndarray) -> Graph:
    remaining = np.setdiff1d(np.arange(graph.count_nodes("article")), removed)
    saves, cites = graph.relations.values()
    relations = [
        replace(saves, matrix=saves.matrix[:, remaining], events=None),
        replace(cites, matrix=cites.matrix[remaining][:, remaining], events=None),
    ]
    ids = graph.ids | {"article": graph.ids["article"].gather(remaining)}
    return Graph(
        ids, {relation.name: relation for relation in relations}, {"article": graph.features["article"].take(remaining)}
    )


def run_update_new(data: Path, work_directory: Path) -> None:
    """A fifth of citeulike's articles have no save. Non-edges take the hidden saves' articles, shuffled."""
    graph, rng = read_graph(data / "citeulike"), np.random.default_rng(0)
    split, articles = splits.split_by_targets(graph, "saves", 0.2, rng)
    sources, targets = split.hidden.get_endpoints()
    others = rng.permutation(targets)
    free = ~graph.get_relation().contains(sources, others)
    pairs = to_edge_table(graph, np.append(sources, sources[free]), np.append(targets, others[free]))
    earlier = links.fit(remove_targets(split.visible, articles))
    models = {
        "fit with them": time_call(lambda: links.fit(split.visible)),
        "update": time_call(lambda: earlier.update(split.visible)),
    }
    labels = np.arange(pairs.height) < len(sources)
    print_table(
        [
            {"model": name, "AUC": compute_auc(labels, model.predict(pairs)["score"].to_numpy()), "s": seconds}
            for name, (model, seconds) in models.items()
        ]
    )


def run_update_month(data: Path, work_directory: Path) -> None:
    """New products in retail's last 30 days, from a model of all before and from one that is a month older."""
    log = read_retail_log(data, "orders")
    products = {"target": Attributes(file=data / "retail" / "products.csv")}
    today, before = (
        build_graph({"bought": Edges(file=rows, weight="weight", time="time")}, products)
        for rows in (log, log.filter(pl.col("time") < log["time"].max() - 30 * 86_400))
    )
    earlier = links.fit(before)
    later = (
        filter_purchases(read_retail_log(data, "test"))
        .join(log, on="source", how="semi")
        .join(log, on=["source", "target"], how="anti")
    )
    models = {"refit": time_call(lambda: links.fit(today)), "update": time_call(lambda: earlier.update(today))}
    print_table(
        [
            {"model": name, "s": seconds} | compute_list_quality(model.recommend(10), later, 10)
            for name, (model, seconds) in models.items()
        ]
    )


if __name__ == "__main__":
    parts = {
        part.__name__.removeprefix("run_").replace("_", "-"): part
        for part in (run_latency, run_latency_10x, run_server, run_similar, run_update_new, run_update_month)
    }
    options = parse_arguments(__doc__, list(parts))
    with tempfile.TemporaryDirectory() as temporary, quiet():
        for name in options.parts:
            print(f"## {name}\n", flush=True)
            parts[name](options.data, Path(temporary))
