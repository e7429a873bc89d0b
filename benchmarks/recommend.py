"""Top-20 lists beside implicit's ALS for time and tuned peers for quality; cold targets; histories."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from common import compute_list_quality, parse_arguments, print_table, run_lacunary, run_python
from peers import GRIDS, build_tuned_lists, to_edge_table

from lacunary import links
from lacunary.graph import read_graph
from lacunary.links.training import negatives, splits
from lacunary.metrics.classification import compute_auc

K = 20
TESTS = {
    "gowalla": "test.parquet",
    "academic": "test_pairs.csv",
    "citeulike": "test.csv",
    "yelp": "test.csv",
    "taobao": "test.parquet",
}


def read_test_edges(directory: Path) -> pl.DataFrame:
    path = directory / TESTS[directory.name]
    rows = pl.read_parquet(path) if path.suffix == ".parquet" else pl.read_csv(path)
    return rows.filter(label=1) if "label" in rows.columns else rows


def measure(lists: pl.DataFrame, edges: pl.DataFrame) -> dict[str, float]:
    quality = compute_list_quality(lists, edges, K)
    return {"Recall@20": quality["recall"], "NDCG@20": quality["ndcg"]}


def compare_with_als(directory: Path, work_directory: Path) -> None:
    """Time the fit and all lists as whole processes."""
    graph = [directory / "events.parquet", "--event", "action"] if directory.name == "taobao" else [directory]
    fit = run_lacunary("links", "fit", *graph, "-o", work_directory / "model")
    lists = run_lacunary("links", "recommend", work_directory / "model", "-o", work_directory / "lists.parquet")
    peer = run_python(Path(__file__).with_name("als_peer.py"), graph[0], work_directory / "als.parquet", *graph[2:])
    lacunary_columns = (
        measure(pl.read_parquet(work_directory / "lists.parquet"), read_test_edges(directory))
        | fit.columns("fit")
        | lists.columns("lists")
    )
    peer_columns = {
        "ALS, s": round(peer.seconds),
        "ALS's NDCG@20": measure(pl.read_parquet(work_directory / "als.parquet"), read_test_edges(directory))[
            "NDCG@20"
        ],
    }
    print_table([lacunary_columns | peer_columns | {"ratio": f"{(fit.seconds + lists.seconds) / peer.seconds:.1f}"}])


def run_peers(data: Path, work_directory: Path) -> None:
    for name in ("academic", "citeulike", "yelp"):
        tuned = {
            peer: build_tuned_lists(read_graph(data / name), *GRIDS[peer], K)
            for peer in ("ALS", "BPR", "item-kNN", "RP3beta", "EASE")
        }
        print_table(
            [
                {name: f"{peer} {best}"} | measure(lists, read_test_edges(data / name))
                for peer, (best, lists) in tuned.items()
            ]
        )


def compare_with_ease(edges: pl.DataFrame) -> None:
    """As unordered pairs, 80/20 at random."""
    edges = edges.select(user=pl.nth(0), item=pl.nth(1))
    is_test = np.random.default_rng(0).random(edges.height) < 0.2
    graph = read_graph(edges.filter(~is_test), same_type=False)
    ridge, ease = build_tuned_lists(graph, *GRIDS["EASE"], K)
    methods = {f"exact EASE {ridge}": ease, "lacunary": links.fit(graph).recommend(K)}
    print_table([{"method": name} | measure(lists, edges.filter(is_test)) for name, lists in methods.items()])


def run_dense_small(data: Path, work_directory: Path) -> None:
    compare_with_ease(pl.read_csv(data / "movielens" / "ratings.csv"))


def run_dense_1m(data: Path, work_directory: Path) -> None:
    compare_with_ease(
        pl.concat(pl.read_parquet(data / "ml-1m" / f"{name}.parquet") for name in ("events", "valid", "test"))
    )


def run_cold(data: Path, work_directory: Path) -> None:
    """A fifth of citeulike's articles lose every save. Non-edges are drawn from the same articles."""
    graph, rng = read_graph(data / "citeulike"), np.random.default_rng(0)
    split, articles = splits.split_by_targets(graph, "saves", 0.2, rng)
    edges = split.hidden.get_endpoints()
    non_edges = negatives.sample_non_edges(graph.get_relation(), np.unique(edges[0]), articles, len(edges[0]), rng)
    scores = links.predict(links.fit(split.visible), to_edge_table(graph, *np.hstack([edges, non_edges])))["score"]
    print_table([{"cold articles, AUC": compute_auc(np.arange(len(scores)) < len(edges[0]), scores.to_numpy())}])


def run_history(data: Path, work_directory: Path) -> None:
    """A tenth of academic's authors are left out of the fit, and their reads are given as history."""
    graph, edges = read_graph(data / "academic"), read_test_edges(data / "academic")
    relation = graph.get_relation()
    sources, targets = relation.get_endpoints()
    is_new_author = np.random.default_rng(0).random(relation.matrix.shape[0])[sources] < 0.1
    reads = to_edge_table(graph, sources[is_new_author], targets[is_new_author])
    authors = reads["source"].unique()
    without = links.fit(graph.with_relation(relation.filter_edges(~is_new_author)))
    lists = {
        "in the fit": links.fit(graph).recommend(sources=authors),
        "as history": without.recommend(sources=authors, history=reads),
    }
    expected = edges.filter(pl.nth(0).cast(pl.String).is_in(authors.implode()))
    print_table([{"authors": name} | measure(author_lists, expected) for name, author_lists in lists.items()])


if __name__ == "__main__":
    other_parts = {
        part.__name__.removeprefix("run_").replace("_", "-"): part
        for part in (run_peers, run_dense_small, run_dense_1m, run_cold, run_history)
    }
    options = parse_arguments(__doc__, [*TESTS, *other_parts])
    with tempfile.TemporaryDirectory() as temporary:
        for part in options.parts:
            print(f"## {part}\n", flush=True)
            other_parts[part](options.data, Path(temporary)) if part in other_parts else compare_with_als(
                options.data / part, Path(temporary)
            )
