"""`evaluate`: fits on part of the data, and measures on edges that the fit has not seen."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from lacunary.errors import InputError
from lacunary.graph import Graph
from lacunary.io.tables import TableSource
from lacunary.links.commands.predict import append_input_columns, insert_scores
from lacunary.links.evaluation import diagnostics
from lacunary.links.evaluation.ablations import Ablations, run_ablations
from lacunary.links.evaluation.course import run_course_protocol
from lacunary.links.evaluation.list_metrics import MODEL, ListResults, evaluate_lists, read_lists
from lacunary.links.evaluation.pair_baselines import PairBaselines
from lacunary.links.evaluation.pair_metrics import evaluate_pairs
from lacunary.links.evaluation.protocols import MIN_TEST_EDGES, LabelledPairs, make_protocol, sample_test_pairs
from lacunary.links.evaluation.sweep import sweep_lightgcn
from lacunary.links.features.context import Checkpoints
from lacunary.links.model import ModelState
from lacunary.links.settings import LinkSettings
from lacunary.links.training.fit import train_model
from lacunary.runtime.cluster import map_on_threads
from lacunary.runtime.threads import limit_blas_threads, run_concurrently


@dataclass(frozen=True)
class Evaluation:
    """`lacunary.report.links.write` turns this into a report directory."""

    model: ModelState
    """Fitted without the test edges."""
    split: str
    description: str
    test_edges: int
    left_out: list[str]
    """What the test held that is no hit, and why."""
    lists: ListResults
    pairs: pl.DataFrame
    """By `negatives`, `method` and `metric`: the value, the model's lead over it, and their 95% intervals."""
    test_scores: pl.DataFrame | None
    """A labelled test file, in the form of `predict`."""
    ablations: Ablations
    tables: dict[str, pl.DataFrame]
    """schema, degrees, cutoffs, errors, reliability, scores and, on request, sweep."""
    course: dict[str, float] | None
    hashes: dict[str, str]

    @property
    def metrics(self) -> dict[str, Any]:
        """What metrics.json holds. `test` is the model on the labelled file, or else against uniform non-edges."""

        def to_nested_dict(frame: pl.DataFrame, *keys: str) -> dict[str, Any]:
            if not keys:
                return frame.row(0, named=True)
            parts = frame.partition_by(keys[0], as_dict=True, include_key=False)
            return {name: to_nested_dict(part, *keys[1:]) for (name,), part in parts.items()}

        pairs = to_nested_dict(self.pairs, "negatives", "method", "metric")
        headline = pairs.get("given", pairs["uniform"])[MODEL]
        return {
            "split": self.split,
            "test_edges": self.test_edges,
            "left_out": self.left_out,
            "k": self.lists.k,
            "lists": to_nested_dict(self.lists.overall, "method", "metric"),
            "lists_by_history": to_nested_dict(self.lists.by_history.drop("metric"), "group", "method"),
            "baseline_settings": self.lists.settings,
            "test": {metric: row["value"] for metric, row in headline.items()},
            "pairs": pairs,
        } | ({"course": self.course} if self.course else {})


def evaluate_graph(
    full_graph: Graph,
    settings: LinkSettings,
    test: TableSource | None,
    split: str | None,
    k: int,
    compare: Mapping[str, TableSource] | None,
    course: bool,
    sweep: bool,
) -> Evaluation:
    """Split the graph, fit a model and measure it. The arguments are those of `lacunary.links.evaluate`."""
    predicted = full_graph.get_relation(settings.relation)
    name, rng = predicted.name, np.random.default_rng([settings.seed, 1])
    protocol = make_protocol(full_graph, name, split, test, rng, settings.repeats)
    if protocol.hidden.edge_count < MIN_TEST_EDGES:
        raise InputError(
            f"{protocol.hidden.edge_count} test edges are too few to measure on: at least {MIN_TEST_EDGES} are needed."
        )
    compared = {
        label: read_lists(table, full_graph, predicted, protocol.hits) for label, table in (compare or {}).items()
    }
    with limit_blas_threads():
        result = train_model(protocol.visible, settings, map_on_threads, Checkpoints(), keeps_all_features=True)
        model = result.model
        drawn = sample_test_pairs(protocol, model.view, rng)
        if result.pilot is None or result.full_extractor is None or "uniform" not in drawn:
            raise InputError(
                f"{name!r} is too small or too full to evaluate: it needs some 300 edges, and as many non-edges."
            )
        if protocol.labelled_rows is not None and protocol.labels is not None:
            drawn = {
                "given": LabelledPairs(protocol.labelled_rows.sources, protocol.labelled_rows.targets, protocol.labels)
            } | drawn
        examples = result.pilot.drop_hard_negatives()
        # All three have single-threaded phases, which overlap when they run concurrently.
        lists, scored, ablations = run_concurrently(
            partial(evaluate_lists, model, protocol, k, compared),
            partial(evaluate_pairs, model, PairBaselines(result.full_extractor, examples), drawn),
            partial(run_ablations, result.full_extractor, examples, drawn["uniform"], settings.seed),
        )
        uniform, uniform_scores = drawn["uniform"], scored["uniform"]
        tables = {
            "schema": diagnostics.describe_schema(full_graph),
            "degrees": diagnostics.compute_degree_distribution(predicted),
            "cutoffs": diagnostics.compare_cutoffs(uniform.labels, uniform_scores.log_odds, rng),
            "errors": diagnostics.compute_error_slices(
                model.view, uniform, uniform_scores.unreached, uniform_scores.log_odds, uniform_scores.predicted
            ),
            "reliability": diagnostics.compute_reliability(uniform.labels, uniform_scores.log_odds),
            "scores": diagnostics.compute_score_distributions(uniform.labels, uniform_scores.log_odds),
        } | ({"sweep": sweep_lightgcn(protocol.visible, name, uniform, settings.seed)} if sweep else {})
        test_scores = None
        if protocol.labelled_rows is not None:
            rows = append_input_columns(protocol.labelled_rows.ids, protocol.labelled_rows.other_columns.frame)
            test_scores = insert_scores(rows, scored["given"].log_odds, scored["given"].predicted)
        return Evaluation(
            model=model,
            split=protocol.split,
            description=protocol.description,
            test_edges=len(protocol.hits.sources) // (1 if predicted.directed else 2),
            left_out=protocol.left_out,
            lists=lists,
            pairs=pl.concat(part.metrics for part in scored.values()),
            test_scores=test_scores,
            ablations=ablations,
            tables=tables,
            course=run_course_protocol(full_graph, name, settings) if course else None,
            hashes=full_graph.compute_hashes()
            | {"test edges": full_graph.with_relation(protocol.hidden).compute_hashes()[f"relations.{name}"]},
        )
