"""How time and memory grow, on simulated graphs: ten times academic, a million sources, a hub, and 50M pairs."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from common import parse_arguments, print_table, run_lacunary

from lacunary.graph.simulate import Simulation, simulate
from lacunary.io.output import write_table
from lacunary.metrics.classification import compute_auc

SIZES = {
    "1x": (6_611, 79_937, 1_000_000),
    "10x": (66_110, 799_370, 10_000_000),
    "1M-sources": (1_000_000, 20_000, 6_000_000),
    "hub": (6_611, 79_937, 1_000_000),
}
"""The numbers of authors, papers and sampled reads, before duplicates and test edges are removed."""
LIST_COUNT = 2_000


def add_hubs(simulation: Simulation) -> Simulation:
    """Add an author who reads half the papers, and a paper that half the authors read and half the papers cite."""
    reads, cites = simulation.tables["reads"], simulation.tables["cites"]
    authors, papers = (column.unique().sort()[::2] for column in reads)
    hub_reads = [pl.DataFrame({"author": "A0", "paper": papers}), pl.DataFrame({"author": authors, "paper": "P0"})]
    cited = pl.DataFrame({"citing": papers, "cited": "P0"})
    tables = {"reads": pl.concat([reads, *hub_reads]).unique(maintain_order=True), "cites": pl.concat([cites, cited])}
    return replace(simulation, tables=simulation.tables | tables)


def measure_size(name: str, work_directory: Path) -> dict[str, object]:
    """Fit, score a tenth of the edges and as many non-edges, and make 2,000 lists.

    A million sources get 20,000 pairs, and a list each.
    """
    simulation = simulate(*SIZES[name], width=0)
    simulation, pairs = (add_hubs(simulation) if name == "hub" else simulation).with_test_pairs()
    simulation.write(work_directory / "graph")
    source_arguments = ["--for", work_directory / "authors.csv"]
    if name == "1M-sources":
        pairs = pairs.head(20_000)
        source_arguments = []
    pairs.write_parquet(work_directory / "pairs.parquet")
    pairs.select("author").unique(maintain_order=True).head(LIST_COUNT).write_csv(work_directory / "authors.csv")
    edges = simulation.tables["reads"].height
    del simulation
    costs = {
        "fit": run_lacunary("links", "fit", work_directory / "graph", "-o", work_directory / "model"),
        "predict": run_lacunary(
            "links",
            "predict",
            work_directory / "model",
            work_directory / "pairs.parquet",
            "-o",
            work_directory / "s.parquet",
        ),
        "lists": run_lacunary(
            "links", "recommend", work_directory / "model", *source_arguments, "-o", work_directory / "l.parquet"
        ),
    }
    row = {"graph": name, "edges": f"{edges:,}"} | {f"{step}, s": round(cost.seconds) for step, cost in costs.items()}
    row["GB"] = f"{max(cost.gigabytes for cost in costs.values()):.1f}"
    return row | {
        "AUC": compute_auc(
            pairs["label"].to_numpy() > 0, pl.read_parquet(work_directory / "s.parquet")["score"].to_numpy()
        )
    }


def measure_streaming(work_directory: Path) -> None:
    """Measure the peak memory of `predict` for 2M and 50M pairs, with a small model."""
    simulate(1_000, 4_000, 3_000, width=0).tables["reads"].write_csv(work_directory / "reads.csv")
    run_lacunary("links", "fit", work_directory / "reads.csv", "-o", work_directory / "small")
    reads, rng, rows = pl.read_csv(work_directory / "reads.csv"), np.random.default_rng(0), []
    for millions in (2, 50):
        batches = (
            pl.DataFrame([column.gather(rng.integers(reads.height, size=1_000_000)) for column in reads])
            for _ in range(millions)
        )
        write_table(batches, work_directory / "many.csv")
        cost = run_lacunary(
            "links",
            "predict",
            work_directory / "small",
            work_directory / "many.csv",
            "-o",
            work_directory / "many.parquet",
        )
        rows.append({"pairs": f"{millions}M", "seconds": round(cost.seconds), "GB": f"{cost.gigabytes:.2f}"})
    print_table(rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        for part in parse_arguments(__doc__, [*SIZES, "stream"]).parts:
            if part == "stream":
                measure_streaming(Path(temporary))
            else:
                print_table([measure_size(part, Path(temporary))])
