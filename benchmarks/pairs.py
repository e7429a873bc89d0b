"""Scoring pairs on academic beside implicit's BPR; the cutoff on later data; and the other data sets."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from common import parse_arguments, print_table, run_lacunary
from peers import fit_bpr, to_edge_table

from lacunary import links
from lacunary.graph import Graph, read_graph
from lacunary.links.evaluation.protocols import make_protocol, sample_test_pairs
from lacunary.links.training import negatives, splits
from lacunary.metrics.classification import compute_auc, compute_best_f1, compute_decision_metrics

COURSE_PAIRS = 2_047_262


def compute_quality(model: Path | links.LinkModel, data: Path) -> dict[str, float]:
    scored = links.predict(model, data / "academic" / "test_pairs.csv", positive_rate=0.5)
    labels = scored["label"].cast(int).to_numpy() > 0
    f1 = compute_decision_metrics(labels, scored["predicted"].to_numpy())["f1"]
    return {"F1": f1, "AUC": compute_auc(labels, scored["score"].to_numpy())}


def run_standard(data: Path, work_directory: Path) -> None:
    """Like the course's file, the large one is a quarter known edges, in random order."""
    graph, rng = read_graph(data / "academic"), np.random.default_rng(0)
    relation = graph.get_relation()
    known = np.stack(relation.get_endpoints())[:, rng.permutation(relation.edge_count)[: COURSE_PAIRS // 4]]
    non_edges = negatives.sample_non_edges(
        relation, *map(np.arange, relation.matrix.shape), COURSE_PAIRS - known.shape[1], rng
    )
    sources, targets = rng.permutation(np.hstack([known, non_edges]), axis=1)
    pl.DataFrame([graph.ids["author"][sources], graph.ids["paper"][targets]]).write_csv(work_directory / "pairs.csv")

    started = time.perf_counter()
    fit_bpr(relation.matrix, 0.01, 0.01)
    peer_seconds = time.perf_counter() - started
    fit = run_lacunary("links", "fit", data / "academic", "-o", work_directory / "model")
    predict = run_lacunary(
        "links", "predict", work_directory / "model", work_directory / "pairs.csv", "-o", work_directory / "scores.csv"
    )
    seconds = {"fit": fit.seconds, "predict": predict.seconds, "BPR's fit": peer_seconds}
    costs = {f"{name}, s": round(value) for name, value in seconds.items()}
    costs |= {"ratio": f"{(fit.seconds + predict.seconds) / peer_seconds:.1f}"}
    print_table(
        [
            compute_quality(work_directory / "model", data)
            | costs
            | {"GB": f"{max(fit.gigabytes, predict.gigabytes):.2f}"}
        ]
    )
    _measure_rare_positives(links.load(work_directory / "model"), data)


def _measure_rare_positives(model: links.LinkModel, data: Path) -> None:
    """Every false test pair, with enough true ones to make 5%."""
    pairs = pl.read_csv(data / "academic" / "test_pairs.csv")
    scored = model.predict(
        pairs.filter((pl.col("label") == 0) | (np.random.default_rng(0).random(pairs.height) < 1 / 19))
    )
    labels = scored["label"].to_numpy() > 0
    default = compute_decision_metrics(labels, scored["predicted"].to_numpy())["f1"]
    print_table(
        [{"5% true: default cutoff": default, "best cutoff": compute_best_f1(labels, scored["score"].to_numpy())}]
    )


def run_full(data: Path, work_directory: Path) -> None:
    fit = run_lacunary("links", "fit", data / "academic", "-o", work_directory / "full", "--preset", "full")
    print_table(
        [compute_quality(work_directory / "full", data) | {"seconds": round(fit.seconds), "GB": f"{fit.gigabytes:.2f}"}]
    )


def run_evaluate(data: Path, work_directory: Path) -> None:
    costs = {
        name: run_lacunary("links", name, data / "academic", "-o", work_directory / name)
        for name in ("fit", "evaluate")
    }
    print_table([{f"{name}, s": round(cost.seconds) for name, cost in costs.items()}])


def run_budget(data: Path, work_directory: Path) -> None:
    """What bounding every hop, as on a large graph, costs in quality."""
    print_table([compute_quality(links.fit(data / "academic", settings={"exact_edges": 0}), data)])


def evaluate_held_out(graph: Graph, name: str, **settings: object) -> dict[str, float]:
    """Fit on 90% of the edges, and score the rest against as many uniform non-edges."""
    rng = np.random.default_rng(1)
    protocol = make_protocol(graph, name, "random", None, rng)
    model = links.fit(protocol.visible, relation=name, settings=settings)
    sources, targets, labels = vars(sample_test_pairs(protocol, model.view, rng)["uniform"]).values()
    scores = model.engine.score_pairs(sources, targets)
    metrics = {"F1": compute_decision_metrics(labels, scores > 0)["f1"], "AUC": compute_auc(labels, scores)}
    return metrics | {"popularity's AUC": compute_auc(labels, model.view.target_degrees[targets])}


def run_others(data: Path, work_directory: Path) -> None:
    citeulike = read_graph(data / "citeulike")
    jobs = {
        "citeulike": (citeulike, "saves"),
        "citeulike without its words": (replace(citeulike, features={}), "saves"),
        "yelp": (read_graph(data / "yelp"), "reviews"),
        "academic, cites": (read_graph(data / "academic"), "cites"),
    }
    print_table([{"graph": name} | evaluate_held_out(*job) for name, job in jobs.items()])


def run_completion(data: Path, work_directory: Path) -> None:
    """citeulike with the words of 40% of its articles removed."""
    graph = read_graph(data / "citeulike")
    rows = np.arange(graph.count_nodes("article"))
    rows[np.random.default_rng(0).random(len(rows)) < 0.4] = -1
    graph = replace(graph, features={"article": graph.features["article"].take(rows)})
    print_table(
        [{"completed": flag} | evaluate_held_out(graph, "saves", complete_content=flag) for flag in (False, True)]
    )


def run_drift(data: Path, work_directory: Path) -> None:
    """Fit on the first 80% by time, and score later pairs of known ids, of which 5% are true."""
    rows = []
    for name in ("movielens", "lastfm"):
        graph, rng = read_graph(data / name), np.random.default_rng(0)
        relation = graph.get_relation()
        split = splits.split_by_time(graph, relation.name, 0.2)
        model, edges = links.fit(split.visible), np.stack(split.hidden.get_endpoints())
        edges = edges[:, (model.view.source_degrees[edges[0]] > 0) & (model.view.target_degrees[edges[1]] > 0)]
        true = edges[:, rng.permutation(edges.shape[1])[:500]]
        known = [np.flatnonzero(degrees) for degrees in (model.view.source_degrees, model.view.target_degrees)]
        for source_set, sources in (("all", known[0]), ("later active", np.unique(edges[0]))):
            pairs = to_edge_table(
                graph, *np.hstack([true, negatives.sample_non_edges(relation, sources, known[1], 9_500, rng)])
            )
            scored, labels = model.predict(pairs), np.arange(pairs.height) < true.shape[1]
            default = compute_decision_metrics(labels, scored["predicted"].to_numpy())["f1"]
            rows.append(
                {
                    "graph": name,
                    "false pairs' sources": source_set,
                    "default cutoff": default,
                    "best cutoff": compute_best_f1(labels, scored["score"].to_numpy()),
                }
            )
    print_table(rows)


if __name__ == "__main__":
    parts = {
        part.__name__.removeprefix("run_"): part
        for part in (run_standard, run_drift, run_evaluate, run_full, run_budget, run_others, run_completion)
    }
    options = parse_arguments(__doc__, list(parts))
    with tempfile.TemporaryDirectory() as temporary:
        for name in options.parts:
            print(f"## {name}\n", flush=True)
            parts[name](options.data, Path(temporary))
