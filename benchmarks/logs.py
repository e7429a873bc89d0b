"""Lists from logs: the next item, repeats, new items over time, ratings, and kinds of event.

MovieLens-1M may not be passed on. Put its events, valid and test tables, in the form of beauty's, in DATA/ml-1m.
"""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from common import as_pairs, compute_list_quality, parse_arguments, print_table, run_lacunary
from peers import GRIDS, build_tuned_lists

from lacunary import links
from lacunary.graph import Attributes, Edges, build_graph, read_graph

K = 10
DAY = 86_400


def run_next_item(directory: Path, work_directory: Path) -> dict[str, object]:
    """Fit on the training events. Each source's validation item is its own history, and its test item the hit."""
    fit = run_lacunary("links", "fit", directory, "-o", work_directory / "model")
    lists = links.recommend(work_directory / "model", K, history=directory / "valid.parquet")
    quality = compute_list_quality(lists, pl.read_parquet(directory / "test.parquet"), K)
    return {"data": directory.name, "HR@10": quality["recall"], "NDCG@10": quality["ndcg"]} | fit.columns("fit")


def run_taobao(data: Path, work_directory: Path) -> None:
    events = data / "taobao" / "events.parquet"
    fit = run_lacunary("links", "fit", events, "--event", "action", "--relation", "buy", "-o", work_directory / "model")
    quality = compute_list_quality(
        links.recommend(work_directory / "model", K), pl.read_parquet(data / "taobao" / "test.parquet"), K
    )
    print_table([{"HR@10": quality["recall"], "NDCG@10": quality["ndcg"]} | fit.columns("fit")])


def read_retail_log(data: Path, name: str) -> pl.DataFrame:
    rows = pl.read_parquet(data / "retail" / f"{name}.parquet").drop_nulls("CustomerID")
    return rows.select(
        source=pl.col("CustomerID").cast(pl.String),
        target="StockCode",
        weight="Quantity",
        time=pl.col("InvoiceDate").dt.epoch("s"),
    )


def filter_purchases(log: pl.DataFrame) -> pl.DataFrame:
    return log.filter(pl.col("weight") > 0)


def run_repeats(data: Path, work_directory: Path) -> None:
    """The next 30 days of the customers who have bought before."""
    past = filter_purchases(read_retail_log(data, "orders"))
    later = filter_purchases(read_retail_log(data, "test")).join(past, on="source", how="semi")
    counts = past.group_by("source", "target").agg(pl.col("time").n_unique().alias("n"), pl.col("time").max())
    ranked = counts.sort("n", "time", "target", descending=True).with_columns(
        rank=pl.int_range(1, pl.len() + 1).over("source")
    )
    methods = {"own most frequent": ranked, "lacunary": links.fit(data / "retail", repeats=True).recommend(K)}
    print_table(
        [
            {"method": name, "Precision@10": compute_list_quality(lists, later, K)["precision"]}
            for name, lists in methods.items()
        ]
    )


def compare_over_time(model: links.LinkModel, past: pl.DataFrame, liked: pl.DataFrame, later: pl.DataFrame) -> None:
    """Compare lists of new targets, for sources with and without a history.

    `past` has all events, and `liked` the positive ones.
    """
    later = later.join(past, on=["source", "target"], how="anti")
    sources = later["source"].unique().sort()
    methods = {"lacunary": model.recommend(K, sources=sources)}
    for days in (7, 14, 30, 90):
        recent = liked.filter(pl.col("time") > liked["time"].max() - days * DAY).unique(["source", "target"])
        top = recent["target"].value_counts().sort("count", "target", descending=True).head(1_000).select("target")
        new = (
            sources.to_frame()
            .join(top, how="cross", maintain_order="left_right")
            .join(past, on=["source", "target"], how="anti", maintain_order="left")
        )
        methods[f"popular, {days} days"] = new.with_columns(rank=pl.int_range(1, pl.len() + 1).over("source"))
    graph = read_graph(liked.select("source", "target"), same_type=False)
    als = build_tuned_lists(graph, *GRIDS["ALS, small"], 200)[1].join(
        past, on=["source", "target"], how="anti", maintain_order="left"
    )
    methods["tuned ALS"] = als.with_columns(rank=pl.int_range(1, pl.len() + 1).over("source"))
    groups = {
        "with a history": later.join(past, on="source", how="semi"),
        "with none": later.join(past, on="source", how="anti"),
    }
    named = {f"NDCG@10 {name} ({edges['source'].n_unique()})": edges for name, edges in groups.items()}
    print_table(
        [
            {"method": method} | {name: compute_list_quality(lists, edges, K)["ndcg"] for name, edges in named.items()}
            for method, lists in methods.items()
        ]
    )


def run_retail_new(data: Path, work_directory: Path) -> None:
    past = filter_purchases(read_retail_log(data, "orders"))
    compare_over_time(links.fit(data / "retail"), past, past, filter_purchases(read_retail_log(data, "test")))


def read_ratings(data: Path) -> pl.DataFrame:
    rows = pl.read_csv(data / "movielens" / "ratings.csv")
    return rows.select(
        source=pl.nth(0).cast(pl.String), target=pl.nth(1).cast(pl.String), rating="rating", time="timestamp"
    )


def build_movie_graph(data: Path, ratings: pl.DataFrame, **roles: object) -> object:
    edges = Edges(file=ratings, source="user", target="movie", columns=("source", "target"), **roles)
    return build_graph({"rated": edges}, {"movie": Attributes(file=data / "movielens" / "movies.csv")})


def run_movielens_time(data: Path, work_directory: Path) -> None:
    """The latest fifth of the ratings is the test."""
    ratings, liked = read_ratings(data), pl.col("rating") >= 3.5
    is_late = pl.col("time") > ratings["time"].quantile(0.8)
    model = links.fit(build_movie_graph(data, ratings.filter(~is_late), rating="rating", time="time"))
    compare_over_time(model, ratings.filter(~is_late), ratings.filter(~is_late, liked), ratings.filter(is_late, liked))


def run_opinions(data: Path, work_directory: Path) -> None:
    """A random fifth of the ratings is the test, and neither model has the times."""
    ratings = read_ratings(data)
    is_test = np.random.default_rng(0).random(ratings.height) < 0.2
    rows = []
    for name, roles in (("blind to ratings", {}), ("with ratings", {"rating": "rating"})):
        lists = as_pairs(links.fit(build_movie_graph(data, ratings.filter(~is_test), **roles)).recommend(K))
        hits = lists.join(ratings.filter(is_test), on=["source", "target"])["rating"]
        rows.append({"model": name, "liked in the top ten": (hits >= 3.5).sum(), "disliked": (hits < 3.5).sum()})
    print_table(rows)


if __name__ == "__main__":
    parts = {
        part.__name__.removeprefix("run_").replace("_", "-"): part
        for part in (run_taobao, run_repeats, run_retail_new, run_movielens_time, run_opinions)
    }
    options = parse_arguments(__doc__, ["beauty", "listens", "ml-1m", *parts])
    with tempfile.TemporaryDirectory() as temporary:
        for name in options.parts:
            print(f"## {name}\n", flush=True)
            if name in parts:
                parts[name](options.data, Path(temporary))
            else:
                print_table([run_next_item(options.data / name, Path(temporary))])
