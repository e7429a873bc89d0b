"""The CS3319 course directory, which has no graph.toml."""

from pathlib import Path

import numpy as np
import polars as pl

from lacunary.schema.spec import Attributes, Edges, GraphFile

_READS = "bipartite_train_ann.txt"
_VECTORS = "feature.pkl"


def describe_course_directory(directory: Path) -> GraphFile | None:
    """Return the equivalent of a graph.toml for the directory, or None if it is not the course's."""
    if not (directory / _READS).exists():
        return None
    relations = {
        "reads": Edges(file=_READS, source="author", target="paper"),
        "coauthors": Edges(file="author_file_ann.txt", source="author", target="author", directed=False),
        "cites": Edges(file="paper_file_ann.txt", source="paper", target="paper"),
    }
    features = {"paper": Attributes(file=_VECTORS)} if (directory / _VECTORS).exists() else {}
    return GraphFile(relations=relations, features=features)


def as_submission(first_index: int, predicted: np.ndarray) -> pl.DataFrame:
    """Return predictions in the course competition's format, indexed from `first_index`."""
    return pl.DataFrame({"Index": first_index + np.arange(len(predicted)), "Predicted": predicted.astype(np.int8)})
