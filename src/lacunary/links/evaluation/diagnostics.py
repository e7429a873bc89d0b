"""Diagnostic tables of the graph, and of where the model errs."""

import numpy as np
import polars as pl

from lacunary.estimators.log_odds import expit
from lacunary.graph import Graph, Relation
from lacunary.links.evaluation.protocols import LabelledPairs
from lacunary.links.features.view import View
from lacunary.links.inference.cutoffs import apply_cutoff
from lacunary.metrics.classification import bin_probabilities, compute_best_f1, compute_decision_metrics

_POSITIVE_FRACTIONS = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9)
MIN_SLICE_POSITIVES = 20
WEAK_F1_GAP = 0.05
BY_RANK = "rank within the source"


def describe_schema(graph: Graph) -> pl.DataFrame:
    return pl.DataFrame(
        {
            "relation": name,
            "source": relation.source,
            "target": relation.target,
            "directed": relation.directed,
            "edges": relation.edge_count,
            "sources": graph.count_nodes(relation.source),
            "targets": graph.count_nodes(relation.target),
        }
        for name, relation in graph.relations.items()
    )


def compute_degree_distribution(relation: Relation) -> pl.DataFrame:
    """Return, for each end and degree, the fraction of non-isolated nodes with that degree, and with at least that."""
    tails = []
    for end, nodes in zip(
        ("source", "target") if relation.directed else ("node",), relation.get_endpoints(), strict=False
    ):
        degrees, counts = np.unique(np.unique(nodes, return_counts=True)[1], return_counts=True)
        fractions = counts / counts.sum()
        tails.append(
            pl.DataFrame(
                {"end": end, "degree": degrees, "share": fractions, "at_least": fractions[::-1].cumsum()[::-1]}
            )
        )
    return pl.concat(tails)


def compare_cutoffs(labels: np.ndarray, log_odds: np.ndarray, rng: np.random.Generator) -> pl.DataFrame:
    """Return the F1 of each cutoff rule, on samples of the test pairs with different positive fractions."""
    true, false = (rng.permutation(np.flatnonzero(labels == value)) for value in (True, False))
    rows = []
    for fraction in _POSITIVE_FRACTIONS:
        size = min(len(true) / fraction, len(false) / (1 - fraction))
        sample = np.append(true[: max(1, round(fraction * size))], false[: max(1, round((1 - fraction) * size))])
        truth, scores = labels[sample], log_odds[sample]
        rules = {
            "default": apply_cutoff(scores),
            "top half": apply_cutoff(scores, 0.5),
            "threshold 0.5": apply_cutoff(scores, None, 0.5),
        }
        results = {name: compute_decision_metrics(truth, rule.predicted)["f1"] for name, rule in rules.items()}
        rows.append({"true_share": fraction, **results, "best in hindsight": compute_best_f1(truth, scores)})
    return pl.DataFrame(rows)


def compute_error_slices(
    view: View, pairs: LabelledPairs, unreached: np.ndarray, log_odds: np.ndarray, predicted: np.ndarray
) -> pl.DataFrame:
    """Return precision, recall and F1 within groups of test pairs. A group far below the overall F1 is `weak`."""
    ranks = pl.DataFrame({"source": pairs.sources, "score": log_odds})
    ranks = ranks.select(pl.col("score").rank("max", descending=True).over("source"))
    groupings = {
        "source degree": _bin_counts(view.source_degrees[pairs.sources]),
        "target degree": _bin_counts(view.target_degrees[pairs.targets]),
    }
    sides = [other for other in view.graph.relations.values() if other is not view.relation]
    among_targets = [side for side in sides if side.source == side.target == view.task.step.end and not side.is_derived]
    for side in among_targets[:1]:
        groupings[f"in-degree in {side.name}"] = _bin_counts(side.matrix.count_nonzero(axis=0)[pairs.targets])
    groupings[BY_RANK] = _bin_counts(ranks.to_series().to_numpy())
    groupings["local evidence"] = {"a short path": ~unreached, "no short path": unreached}
    rows = [
        {"by": by, "group": name, "pairs": int(rows.sum()), "true": int(pairs.labels[rows].sum())}
        | compute_decision_metrics(pairs.labels[rows], predicted[rows])
        for by, groups in groupings.items()
        for name, rows in groups.items()
        if rows.any()
    ]
    overall = compute_decision_metrics(pairs.labels, predicted)["f1"]
    return pl.DataFrame(rows).with_columns(
        weak=(pl.col("f1") < overall - WEAK_F1_GAP) & (pl.col("true") >= MIN_SLICE_POSITIVES)
    )


def compute_reliability(labels: np.ndarray, log_odds: np.ndarray) -> pl.DataFrame:
    rows = pl.DataFrame({"bin": bin_probabilities(expit(log_odds)), "score": expit(log_odds), "true": labels})
    means = rows.group_by("bin").agg(pl.col("score").mean(), true_share=pl.col("true").mean(), pairs=pl.len())
    return means.sort("bin")


def compute_score_distributions(labels: np.ndarray, log_odds: np.ndarray) -> pl.DataFrame:
    """Return the cumulative distribution of the scores in each class."""
    points, scores = np.linspace(0, 1, 201), expit(log_odds)
    classes = {"edges": np.sort(scores[labels]), "non-edges": np.sort(scores[~labels])}
    fractions = {name: np.searchsorted(values, points, "right") / len(values) for name, values in classes.items()}
    return pl.DataFrame({"score": points, **fractions})


def _bin_counts(values: np.ndarray) -> dict[str, np.ndarray]:
    bands = {"0": (0, 0), "1": (1, 1), "2-3": (2, 3), "4-15": (4, 15), "16-63": (16, 63), "64+": (64, np.inf)}
    return {name: (values >= low) & (values <= high) for name, (low, high) in bands.items()}
