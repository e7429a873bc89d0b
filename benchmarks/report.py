"""The report's list figures, beside those of a script that knows only the files and the output of `recommend`."""

import json
import shutil
import tempfile
from pathlib import Path

import polars as pl
from common import as_pairs, compute_list_quality, parse_arguments, print_table, run_lacunary
from logs import filter_purchases, read_retail_log

K = 20


def compare(graph: Path, test: Path, hits: pl.DataFrame, work_directory: Path) -> dict[str, object]:
    """`hits` are the test's pairs that count, as the script sees them."""
    evaluate = run_lacunary("links", "evaluate", graph, "--test", test, "-o", work_directory / "report")
    fit = run_lacunary("links", "fit", graph, "-o", work_directory / "model")
    hits.select("source").unique().write_csv(work_directory / "sources.csv")
    run_lacunary(
        "links",
        "recommend",
        work_directory / "model",
        "--for",
        work_directory / "sources.csv",
        "-o",
        work_directory / "lists.parquet",
    )
    served = compute_list_quality(pl.read_parquet(work_directory / "lists.parquet"), hits, K)
    reported = json.loads((work_directory / "report" / "metrics.json").read_text())["lists"]["model"]
    row: dict[str, object] = {}
    for name in ("recall", "ndcg"):
        row[f"{name}, report"] = "{value:.4f} [{low:.4f}, {high:.4f}]".format(**reported[name])
        row[f"{name}, script"] = served[name]
    return row | {"evaluate, in fits": f"{evaluate.seconds / fit.seconds:.1f}"}


def select_new_pairs(later: pl.DataFrame, past: pl.DataFrame) -> pl.DataFrame:
    return as_pairs(later).join(as_pairs(past), on=["source", "target"], how="anti")


def run_retail(data: Path, work_directory: Path) -> dict[str, object]:
    hits = select_new_pairs(
        filter_purchases(read_retail_log(data, "test")), filter_purchases(read_retail_log(data, "orders"))
    )
    return compare(data / "retail", data / "retail" / "test.parquet", hits, work_directory)


def run_movielens(data: Path, work_directory: Path) -> dict[str, object]:
    """The latest fifth of the ratings is the test."""
    directory = shutil.copytree(data / "movielens", work_directory / "movielens", copy_function=shutil.copyfile)
    ratings = pl.read_csv(directory / "ratings.csv")
    is_late = pl.col("timestamp") > ratings["timestamp"].quantile(0.8)
    ratings.filter(~is_late).write_csv(directory / "ratings.csv")
    ratings.filter(is_late).write_csv(work_directory / "test.csv")
    return compare(
        directory,
        work_directory / "test.csv",
        as_pairs(ratings.filter(is_late, pl.col("rating") >= 3.5)),
        work_directory,
    )


def run_beauty(data: Path, work_directory: Path) -> dict[str, object]:
    directory = data / "beauty"
    hits = select_new_pairs(pl.read_parquet(directory / "valid.parquet"), pl.read_parquet(directory / "events.parquet"))
    return compare(directory, directory / "valid.parquet", hits, work_directory)


def run_academic(data: Path, work_directory: Path) -> dict[str, object]:
    test = data / "academic" / "test_pairs.csv"
    return compare(data / "academic", test, as_pairs(pl.read_csv(test).filter(label=1)), work_directory)


if __name__ == "__main__":
    parts = {part.__name__.removeprefix("run_"): part for part in (run_retail, run_movielens, run_beauty, run_academic)}
    options = parse_arguments(__doc__, list(parts))
    for name in options.parts:
        with tempfile.TemporaryDirectory() as temporary:
            print_table([{"data": name} | parts[name](options.data, Path(temporary))])
