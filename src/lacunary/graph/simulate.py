"""A simulated academic graph: communities, long-tailed degrees, citations, co-authors and paper vectors."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from lacunary.graph.core import Graph
from lacunary.graph.read import build_graph
from lacunary.schema.spec import Attributes, Edges

_SCHEMA = {"reads": ("author", "paper"), "coauthors": ("author", "author"), "cites": ("paper", "paper")}


@dataclass(frozen=True)
class Simulation:
    tables: dict[str, pl.DataFrame]
    vectors: np.ndarray
    """Row i describes paper Pi."""
    topics: np.ndarray
    """The community of each paper."""

    @property
    def paper_ids(self) -> list[str]:
        return [f"P{paper}" for paper in range(len(self.topics))]

    def graph(self) -> Graph:
        relations = {
            name: Edges(file=self.tables[name], source=source, target=target, directed=name != "coauthors")
            for name, (source, target) in _SCHEMA.items()
        }
        features = {"paper": Attributes(file=self.vectors, ids=self.paper_ids)} if self.vectors.size else {}
        return build_graph(relations, features)

    def with_test_pairs(self, seed: int = 0) -> tuple[Simulation, pl.DataFrame]:
        """Hold out 10% of the reads. Return the rest, and the held-out reads and as many non-edges, with a `label`."""
        reads, rng = self.tables["reads"].sample(fraction=1, shuffle=True, seed=seed), np.random.default_rng(seed)
        size = reads.height // 10
        nodes = (column.unique(maintain_order=True) for column in reads)
        drawn = pl.DataFrame([ids.gather(rng.integers(len(ids), size=2 * size)) for ids in nodes])
        others = drawn.join(reads, on=reads.columns, how="anti", maintain_order="left").head(size)
        pairs = pl.concat([reads.head(size).with_columns(label=1), others.with_columns(label=0)])
        visible = replace(self, tables=self.tables | {"reads": reads[size:]})
        return visible, pairs.sample(fraction=1, shuffle=True, seed=seed)

    def write(self, directory: Path) -> None:
        """Write the tables and their graph.toml."""
        directory.mkdir(parents=True, exist_ok=True)
        sections = []
        for name, (source, target) in _SCHEMA.items():
            self.tables[name].write_csv(directory / f"{name}.csv")
            sections.append(f'[relations.{name}]\nfile = "{name}.csv"\nsource = "{source}"\ntarget = "{target}"\n')
            sections[-1] += "directed = false\n" if name == "coauthors" else ""
        if self.vectors.size:
            np.save(directory / "papers.npy", self.vectors)
            (directory / "papers.txt").write_text("\n".join(self.paper_ids) + "\n", encoding="utf-8")
            sections.append('[features.paper]\nfile = "papers.npy"\nids = "papers.txt"\n')
        (directory / "graph.toml").write_text("\n".join(sections), encoding="utf-8")


def simulate(
    authors: int = 600, papers: int = 4_000, reads: int = 24_000, *, width: int = 32, seed: int = 0
) -> Simulation:
    """Draw about `reads` reads, four citations a paper, two co-authors an author, and vectors of `width`."""
    rng = np.random.default_rng(seed)
    communities = max(2, min(authors, papers) // 40)
    fields, topics = (rng.permutation(size) % communities for size in (authors, papers))
    activity, fame = rng.lognormal(0, 0.9, authors), rng.lognormal(0, 1.1, papers)

    def sample_nodes(weights: np.ndarray, groups: np.ndarray, requested: np.ndarray) -> np.ndarray:
        """Sample a node by weight for each requested community: mostly from it, sometimes from another."""
        drift = rng.choice([0, 1, -1], len(requested), p=[0.8, 0.1, 0.1])
        anywhere = rng.integers(communities, size=len(requested))
        requested = np.where(rng.random(len(requested)) < 0.05, anywhere, (requested + drift) % communities)
        order = np.argsort(groups, kind="stable")
        bounds = np.concatenate([[0], np.cumsum(np.bincount(groups, weights))])
        draws = rng.uniform(bounds[requested], bounds[requested + 1])
        return order[np.searchsorted(np.cumsum(weights[order]), draws).clip(max=len(order) - 1)]

    citing = rng.integers(papers, size=4 * papers)
    cited = sample_nodes(fame, topics, topics[citing])
    writer = rng.integers(authors, size=2 * authors)
    colleague = sample_nodes(activity, fields, fields[writer])
    reader = rng.choice(authors, reads * 6 // 10, p=activity / activity.sum())
    read = sample_nodes(fame, topics, fields[reader])
    # The other reads follow a citation from a paper already read, or copy a co-author's read.
    followed, shared = (
        rng.integers(len(read), size=reads * 3 // 10),
        rng.integers(len(read), size=reads // 10),
    )
    references = _sample_neighbours(citing, cited, read[followed], rng)
    sharers = _sample_neighbours(writer, colleague, reader[shared], rng)
    all_reads = (
        np.concatenate([reader, reader[followed], sharers]),
        np.concatenate([read, references, read[shared]]),
    )
    tables = {
        "reads": _build_table(*all_reads, author="A", paper="P"),
        "coauthors": _build_table(
            np.minimum(writer, colleague), np.maximum(writer, colleague), author="A", coauthor="A"
        ),
        "cites": _build_table(citing, cited, citing="P", cited="P"),
    }
    vectors = rng.normal(size=(communities, width))[topics] + 1.5 * rng.normal(size=(papers, width))
    return Simulation(tables, vectors.astype(np.float32), topics)


def _sample_neighbours(starts: np.ndarray, ends: np.ndarray, nodes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a random neighbour of each node, or the node itself if it has none."""
    order = np.argsort(starts, kind="stable")
    first, last = (np.searchsorted(starts[order], nodes, side) for side in ("left", "right"))
    edge_indices = (first + rng.random(len(nodes)) * (last - first)).astype(np.int64).clip(max=len(order) - 1)
    return np.where(last > first, ends[order[edge_indices]], nodes)


def _build_table(starts: np.ndarray, ends: np.ndarray, **prefixes: str) -> pl.DataFrame:
    rows = pl.DataFrame(dict(zip(prefixes, (starts, ends), strict=True))).unique(maintain_order=True)
    rows = rows.select((prefix + pl.col(name).cast(pl.String)).alias(name) for name, prefix in prefixes.items())
    return rows.filter(pl.nth(0) != pl.nth(1))
