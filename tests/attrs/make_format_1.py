"""Write the archives in format_1/. Run it with lacunary 0.4.0 (d41685f) on PYTHONPATH, and with no later version.

Each archive holds `data` (a graph directory) or `data.csv`, `model`, and the outputs for that data in `expected`.
"""

import sys
import tarfile
import tempfile
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from lacunary import attrs
from lacunary.attrs.neural.settings import PRESETS
from lacunary.attrs.simulate import simulated, with_holes
from lacunary.graph import MatrixFeatures, TableFeatures
from lacunary.graph.simulate import simulate
from lacunary.graph.write import write_graph


def simulate_table(row_count):
    rng = np.random.default_rng(0)
    group = rng.integers(20, size=row_count)
    size = rng.normal(size=row_count)
    words = np.array(
        ["red", "green", "blue", "small", "large", "round", "square", "soft", "hard", "warm", "cold", "light"]
    )
    table = pl.DataFrame(
        {
            "customer": [f"C{index}" for index in range(row_count)],
            "size": size.round(2),
            "price": np.exp(size + group % 3 + 0.2 * rng.normal(size=row_count)).round(2),
            "rating": (3 + size + 0.3 * rng.normal(size=row_count)).round().clip(1, 5),
            "city": [f"city{index}" for index in group],
            "region": [f"region{index % 3}" for index in group],
            "joined": [str(date(2020, 1, 1) + timedelta(int(30 * index + rng.integers(3)))) for index in group],
            "note": [" ".join([words[index % 12], *rng.choice(words, 8)]) for index in group],
        }
    )
    return table.with_columns(column.set(pl.Series(rng.random(row_count) < 0.1), None) for column in table)


def simulate_matrix(labels, width, missing_cell_fraction=0.0, counts=False):
    rng = np.random.default_rng(0)
    classes = labels["label"].rank("dense").to_numpy() - 1
    values = rng.normal(size=(4, width))[classes] + 0.5 * rng.normal(size=(len(classes), width))
    values = (rng.poisson(np.exp(values - 2)) if counts else values.round(2)).astype(np.float32)
    values[rng.random(values.shape) < missing_cell_fraction] = np.nan
    return MatrixFeatures(values, rng.random(len(values)) > 0.2)


def clear_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def write_archive(path, data, labels=None, method="auto"):
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        model, expected = root / "model", root / "expected"
        if isinstance(data, pl.DataFrame):
            source = root / "data.csv"
            data.write_csv(source)
        else:
            source = root / "data"
            source.mkdir()
            write_graph(data, source)
        if labels is None:
            attrs.complete(source, method=method, save=model)
            attrs.complete(source, expected, model=model)
        else:
            attrs.classify(source, "paper", labels, method=method, save=model)
            expected.mkdir()
            attrs.classify(source, model=model).write_csv(expected / "classes.csv")
        with tarfile.open(path, "w:xz") as archive:
            for member in sorted(root.iterdir()):
                archive.add(member, member.name, filter=clear_owner)


def main(names):
    for name, settings in PRESETS.items():
        PRESETS[name] = settings.model_copy(update={"epochs": 10, "final_epochs": 2, "dimensions": 8, "heads": 2})
    full_graph, labels = simulated(100)
    graph = replace(full_graph, features={"paper": with_holes(full_graph.features["paper"])})
    unattributed = replace(graph, features={})
    second_labels = labels[::3].with_columns(label=pl.lit("survey"))
    table = simulate_table(200)
    kinds = {"city": "category", "size": "number", "note": "text"}
    text_features = TableFeatures(table.select(*kinds).head(labels.height), kinds, "paper")
    large_graph = simulate(20, 270, 600, width=0, seed=0).graph()
    large_labels = pl.DataFrame({"paper": large_graph.ids["paper"][:30], "label": ["a", "b"] * 15})

    def with_matrix(*args, **kwargs):
        return replace(graph, features={"paper": simulate_matrix(labels, *args, **kwargs)})

    cases = {
        "complete-table-auto": (table,),
        "complete-table-mean": (table, None, "mean"),
        "complete-matrix-rows": (with_matrix(6),),
        "complete-matrix-cells": (with_matrix(66, 0.05),),
        "complete-matrix-narrow": (with_matrix(3, 0.1),),
        "complete-matrix-counts": (with_matrix(66, counts=True),),
        "complete-matrix-hgnn-ac": (with_matrix(66), None, "hgnn-ac"),
        **{
            f"complete-{method}": (graph, None, method)
            for method in ("mean", "neighbours", "propagate", "kriging", "hgnn-ac-edges")
        },
        "classify-text": (replace(graph, features={"paper": text_features}), labels),
        "classify-matrix": (with_matrix(34), labels[:20]),
        "classify-no-attributes": (replace(large_graph, features={}), large_labels),
        "classify-multi-label": (graph, pl.concat([labels, second_labels])),
        "classify-hgnn-ac-edges": (graph, labels[:40], "hgnn-ac-edges"),
        "classify-hgnn-ac-no-attributes": (unattributed, labels[:40], "hgnn-ac"),
    }
    for name in names or cases:
        write_archive(Path(__file__).with_name("format_1") / f"{name}.tar.xz", *cases[name])


if __name__ == "__main__":
    main(sys.argv[1:])
