"""`explain`: why one pair got its score."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from lacunary.console import format_count
from lacunary.errors import InputError
from lacunary.estimators.log_odds import expit
from lacunary.links.explanation.contributions import sum_by_family
from lacunary.links.explanation.paths import GraphPath, find_strongest_paths
from lacunary.links.model import ModelSource, ModelState
from lacunary.links.pairs import Pairs
from lacunary.links.storage.directory import load_model

_MAX_PATHS = 5


@dataclass(frozen=True)
class Explanation:
    source: str
    target: str
    known: bool
    """Whether the outcome is fixed, as an edge (score 1) or a dislike (score 0). There are then no contributions."""
    score: float
    raw_score: float
    """The log-odds of `score`, and the sum of `contributions`."""
    contributions: pl.DataFrame
    """`family` and `value`: the baseline, then each feature family by the size of its effect."""
    paths: list[GraphPath]
    earlier: int = 0
    """How often the pair itself has occurred, if the model learns repeats."""

    def __str__(self) -> str:
        lines = [f"{self.source} -> {self.target}: score {self.score:.4f}"]
        if self.known:
            lines.append(
                "This pair is a known edge."
                if self.score
                else "This pair was rated down, or its weights sum to less than 0."
            )
        else:
            lines += [f"This pair has happened {format_count(self.earlier, 'time')} before."] if self.earlier else []
            lines += ["", "Contributions to the log-odds:"]
            lines += [f"  {value:+8.3f}  {family}" for family, value in self.contributions.iter_rows()]
            lines.append(f"  {self.raw_score:+8.3f}  total")
        lines += ["", "Strongest paths:" if self.paths else "No short path joins the two."]
        return "\n".join(lines + [f"  {path.text}" for path in self.paths])


def explain(model: ModelSource, source: str | int, target: str | int) -> Explanation:
    """Say why one pair got its score. This is for analysts: its paths name other sources.

    Args:
        model: A model, or its directory.
        source: A known source's id.
        target: A known target's id.

    Returns:
        The pair's `predict` score, split among feature families, and the strongest paths between its ends.

    Example:
        >>> print(explain(model, "A1", "P7"))
    """
    model = load_model(model)
    engine, relation = model.engine, model.relation
    names = (str(source).strip(), str(target).strip())
    ends = np.concatenate(
        [_find_node(model, *end) for end in zip((relation.source, relation.target), names, strict=True)]
    )
    if relation.is_within_type and ends[0] == ends[1]:
        raise InputError(f"A node is never linked to itself. Name two different {relation.source} ids.")
    paths = next(
        find_strongest_paths(
            model.view, model.settings.chains, Pairs.group_by_source(ends[:1], ends[1:])[0], _MAX_PATHS
        )
    )
    schema = {"family": pl.String, "value": pl.Float64}
    fixed_score = float(engine.get_fixed_scores(ends[:1], ends[1:])[0])
    if np.isinf(fixed_score):
        return Explanation(*names, True, float(expit(fixed_score)), fixed_score, pl.DataFrame(schema=schema), paths)
    direction_count = 1 if relation.directed else 2
    pairs, _ = Pairs.group_by_source(ends[:direction_count], ends[::-1][:direction_count])
    contributions = sum_by_family(
        engine, engine.classifier, engine.extractor.extract_pair_features(pairs, engine.classifier.features)
    )
    families = {family: float(values.mean()) for family, values in contributions.items()}
    rows = sorted(families.items(), key=lambda item: (item[0] != "baseline", -abs(item[1])))
    raw = sum(families.values())
    table = pl.DataFrame(rows, schema, orient="row")
    earlier = _count_pair_events(model, *ends) if engine.repeats else 0
    return Explanation(*names, False, float(expit(raw)), raw, table, paths, earlier)


def _count_pair_events(model: ModelState, source: int, target: int) -> int:
    events = model.relation.get_events()
    is_pair = (events.sources == source) & (events.targets == target)
    if not model.relation.directed:
        is_pair |= (events.sources == target) & (events.targets == source)
    return int((is_pair if events.weights is None else is_pair & (events.weights > 0)).sum())


def _find_node(model: ModelState, node_type: str, name: str) -> np.ndarray:
    indices = model.graph.find_indices(node_type, pl.Series([name]))
    if indices[0] < 0:
        source, target = model.relation.source, model.relation.target
        raise InputError(f"The model has no {node_type} {name!r}. Give a known {source}, then a known {target}.")
    return indices
