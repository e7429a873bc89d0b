"""Shared benchmark helpers: argument parsing, subprocess timing and Markdown tables."""

import argparse
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from lacunary.metrics import ranking


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    gigabytes: float
    """Peak resident memory."""

    def columns(self, name: str) -> dict[str, object]:
        return {
            f"{name}, s": round(self.seconds),
            f"{name}, CPU s": round(self.cpu_seconds),
            f"{name}, GB": f"{self.gigabytes:.1f}",
        }


def parse_arguments(description: str, parts: list[str]) -> argparse.Namespace:
    """Parse `[PART ...] [--data DIRECTORY]`. `parts` defaults to all parts."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    parsed = parser.parse_args()
    if unknown := set(parsed.parts) - set(parts):
        parser.error(f"no part {unknown.pop()!r}")
    parsed.parts = parsed.parts or parts
    return parsed


def run_python(*arguments: object) -> Cost:
    """Run Python with these arguments in a new process."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, peak / 1e9)


def run_lacunary(*arguments: object) -> Cost:
    """Run the `lacunary` CLI in a new process."""
    return run_python("-m", "lacunary", *arguments)


def as_pairs(rows: pl.DataFrame) -> pl.DataFrame:
    """The first two columns as text, called source and target; and the rank, if there is one."""
    return rows.select(
        pl.nth(0).cast(pl.String).alias("source"), pl.nth(1).cast(pl.String).alias("target"), pl.col("^rank$")
    )


def compute_list_quality(lists: pl.DataFrame, edges: pl.DataFrame, k: int) -> dict[str, float]:
    """Return mean recall, NDCG and precision at `k` over sources with a test edge. A source with no list scores 0."""
    edges = as_pairs(edges).unique().with_columns(owner=pl.col("source").rank("dense").cast(pl.Int64) - 1)
    hits = edges.join(as_pairs(lists).filter(pl.col("rank") <= k), on=["source", "target"])
    inputs = hits["owner"].to_numpy(), hits["rank"].cast(pl.Int64).to_numpy(), np.bincount(edges["owner"]), k
    precision = hits.height / k / edges["owner"].n_unique()
    return {
        "recall": ranking.compute_recall(*inputs).mean(),
        "ndcg": ranking.compute_ndcg(*inputs).mean(),
        "precision": precision,
    }


def print_table(rows: list[dict[str, object]]) -> None:
    """Print `rows` as a Markdown table."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    cells = [[row.get(name, "") for name in names] for row in rows]
    for line in [names, ["---"] * len(names), *cells]:
        print("|", " | ".join(f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in line), "|")
    print(flush=True)
