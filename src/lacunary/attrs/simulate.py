"""A simulated graph with missing cells, missing rows, and a node type with no attributes."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from lacunary.graph import Graph, TableFeatures
from lacunary.graph.simulate import simulate
from lacunary.graph.write import write_graph

_FIELDS = ("climate", "geology", "oceans", "space")
_DEMO_PAPER_COUNT = 500
_VENUES = ("Atmosphere", "Basin", "Currents", "Deep Sky", "Earth Letters")


def simulate_paper_graph(papers: int = 800, seed: int = 0) -> tuple[Graph, pl.DataFrame]:
    """Return a graph whose papers have a complete attribute table, and a frame with each paper's field as `label`."""
    simulation = simulate(240, papers, 3 * papers, width=0, seed=seed)
    rng = np.random.default_rng(seed)
    graph = simulation.graph()
    topic = simulation.topics[graph.ids["paper"].str.slice(1).cast(int).to_numpy()]
    field = topic % len(_FIELDS)
    noise = rng.normal(size=(3, len(topic)))
    pages = 8 + 3 * field + 2 * noise[1]
    has_topic_venue = rng.random(len(topic)) < 0.8
    table = pl.DataFrame(
        {
            "year": (2000 + 3 * topic + 2.5 * noise[0]).round(),
            "pages": pages.round().clip(min=1),
            "megabytes": (0.2 * pages + 0.2 * noise[2]).round(2).clip(min=0.1),
            "venue": np.array(_VENUES)[
                np.where(has_topic_venue, topic, rng.integers(30, size=len(topic))) % len(_VENUES)
            ],
        }
    )
    features = TableFeatures(
        table, {name: "category" if name == "venue" else "number" for name in table.columns}, "paper"
    )
    labels = pl.DataFrame({"paper": graph.ids["paper"], "label": np.array(_FIELDS)[field]})
    return replace(graph, features={"paper": features}), labels


def add_missing_values(features: TableFeatures, rows: float = 0.3, cells: float = 0.1, seed: int = 0) -> TableFeatures:
    """Return `features` with about the fraction `rows` of its rows, and `cells` of the other cells, set to null."""
    rng = np.random.default_rng(seed)
    (height, width) = features.frame.shape
    missing_masks = (rng.random(height) < rows) | (rng.random((width, height)) < cells)
    columns = [column.set(pl.Series(mask), None) for column, mask in zip(features.frame, missing_masks, strict=True)]
    return replace(features, frame=pl.DataFrame(columns))


def write_demo_graph(directory: Path) -> None:
    """Write the graph, labels.csv for a quarter of the papers, and test_labels.csv to the empty `directory`."""
    graph, labels = simulate_paper_graph(_DEMO_PAPER_COUNT)
    table = graph.features["paper"]
    assert isinstance(table, TableFeatures)
    write_graph(replace(graph, features={"paper": add_missing_values(table)}), directory)
    labels = labels.sample(fraction=1, shuffle=True, seed=0)
    labels[: labels.height // 4].write_csv(directory / "labels.csv")
    labels[labels.height // 4 :].write_csv(directory / "test_labels.csv")
