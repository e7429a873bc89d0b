"""Ranking metrics of the engine's, the baselines' and the user's lists, on the same sources."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from lacunary.console import print_note, track
from lacunary.errors import InputError
from lacunary.graph import Graph, Relation
from lacunary.graph.core import find_indices
from lacunary.graph.events import pack_pairs
from lacunary.io.tables import TableSource
from lacunary.links.evaluation.baselines import iter_baseline_lists
from lacunary.links.evaluation.pair_metrics import build_estimate_table
from lacunary.links.evaluation.protocols import EvaluationProtocol, Hits
from lacunary.links.explanation.reasons import build_reasons
from lacunary.links.features import rows
from lacunary.links.features.histories import UNKNOWN_SOURCE_INDEX
from lacunary.links.inference.query import ListRules, Queries
from lacunary.links.inputs.id_tables import read_all_pairs
from lacunary.links.model import ModelState
from lacunary.links.split_kind import SplitKind
from lacunary.metrics import ranking
from lacunary.metrics.bootstrap import Estimate, resample
from lacunary.runtime.threads import map_concurrently

MODEL = "model"
ALL, NO_HISTORY = "all sources", "no history"
_MAX_SOURCES = 3_000
_DRAWS = 1_000
_PERIODS = 5
_EXAMPLE_LENGTH = 5


@dataclass(frozen=True)
class ListResults:
    k: int
    sources: int
    """How many sources have a hit."""
    measured: int
    """How many of those were drawn to be measured."""
    overall: pl.DataFrame
    """By `method` and `metric`: the value, the model's lead over it, and their 95% intervals."""
    by_history: pl.DataFrame
    """NDCG in the same form, by `group` of sources, with each group's size."""
    by_target: pl.DataFrame
    """The fraction of hits that each method lists, by `group` of targets."""
    by_length: pl.DataFrame
    by_period: pl.DataFrame | None
    examples: pl.DataFrame
    settings: dict[str, dict[str, Any]]
    """The selected setting of each baseline."""
    compared: list[str]


def read_lists(
    source: TableSource, graph: Graph, relation: Relation, hits: Hits
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the sources, targets and ranks of a file in the format of `recommend`.

    With no `rank`, row order is used.
    """
    pair_rows = read_all_pairs(source, graph, relation)
    ranks = (
        pair_rows.other_columns.parse_numbers("rank")
        if pair_rows.other_columns.find_column("rank")
        else pl.int_range(pair_rows.ids.height, eager=True)
    )
    table = pl.DataFrame({"source": pair_rows.ids.to_series(0), "target": pair_rows.ids.to_series(1), "rank": ranks})
    table = table.sort("rank", maintain_order=True, nulls_last=True).unique(
        ["source", "target"], keep="first", maintain_order=True
    )
    table = table.with_columns(rank=pl.int_range(1, pl.len() + 1).over("source"))
    sources, targets = find_indices(hits.source_ids, table["source"]), find_indices(hits.target_ids, table["target"])
    if not np.isin(sources, hits.sources).any() or 2 * (targets < 0).sum() > len(targets):
        raise InputError(
            f"{pair_rows.other_columns.origin} has no lists for the test's sources. "
            "Give it the columns that `recommend` writes."
        )
    if missing_count := len(np.setdiff1d(hits.sources, sources)):
        print_note(
            f"{pair_rows.other_columns.origin} has no list for {missing_count:,} of the test's sources. "
            "Each of those scores zero."
        )
    return sources, targets, table["rank"].to_numpy()


def evaluate_lists(
    model: ModelState,
    protocol: EvaluationProtocol,
    k: int,
    compared: Mapping[str, tuple[np.ndarray, np.ndarray, np.ndarray]],
) -> ListResults:
    view, hits, seed = model.view, protocol.hits, model.settings.seed
    test_sources = np.unique(hits.sources)
    sources = np.sort(np.random.default_rng(seed).permutation(test_sources)[:_MAX_SOURCES])
    stored = np.where(sources < view.shape[0], sources, UNKNOWN_SOURCE_INDEX).astype(np.int32)
    allowed = np.isin(np.arange(view.shape[1]), protocol.targets) | (protocol.split is not SplitKind.COLD)
    rules = ListRules(k, allowed)
    lists = {MODEL: _recommend_all(model, stored, rules)}
    settings = {}
    kind: SplitKind = (
        SplitKind.RANDOM
        if not view.task.ordered_relations
        else SplitKind.LAST
        if view.relation.times is None
        else SplitKind.TIME
    )
    for name, setting, baseline_lists in iter_baseline_lists(
        model.graph, view.relation.name, kind, stored, min(k, view.shape[1]), allowed, model.engine.repeats, seed
    ):
        lists[name] = (baseline_lists.groups, baseline_lists.targets, baseline_lists.offsets + 1)
        settings[name] = setting
    if clash := set(compared) & set(lists):
        raise InputError(
            f"The name {min(clash)!r} is that of one of the report's own lists. Call yours something else."
        )
    for name, (list_indices, targets, ranks) in compared.items():
        keep_mask = np.isin(list_indices, sources) & (ranks <= k) & (targets >= 0)
        lists[name] = (np.searchsorted(sources, list_indices[keep_mask]), targets[keep_mask], ranks[keep_mask])
    test = _ListEvaluator(model, hits, sources, lists, k)
    tables = (
        test.compute_overall(allowed),
        test.compute_by_history(),
        test.compute_by_target(),
        test.compute_by_length(),
        test.compute_by_period(),
    )
    return ListResults(
        k, len(test_sources), len(sources), *tables, test.build_examples(rules), settings, list(compared)
    )


def _recommend_all(
    model: ModelState, sources: np.ndarray, rules: ListRules
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    queries = Queries(sources)

    def recommend_block(indices: np.ndarray) -> np.ndarray:
        lists = model.engine.recommend(queries.take(indices), rules)
        return np.stack([indices[lists.pairs.groups], lists.pairs.targets, lists.ranks])

    blocks = list(model.engine.split_queries(queries, rules))
    list_indices, targets, ranks = np.hstack(
        list(track(map_concurrently(recommend_block, blocks), "Ranking", len(blocks)))
    )
    return list_indices, targets, ranks


class _ListEvaluator:
    """Holds the hits of the measured sources, and the rank that each method gives each hit; 0 if it is not listed."""

    def __init__(
        self,
        model: ModelState,
        hits: Hits,
        sources: np.ndarray,
        lists: dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]],
        k: int,
    ) -> None:
        view = model.view
        keep_mask = np.isin(hits.sources, sources)
        self.model = model
        self.hits = hits
        self.sources = sources
        self.lists = lists
        self.k = k
        self.list_indices = np.searchsorted(sources, hits.sources[keep_mask])
        self.targets = hits.targets[keep_mask]
        self.times = None if hits.times is None else hits.times[keep_mask]
        self.history = np.pad(view.source_degrees, (0, len(hits.source_ids) - view.shape[0]))[sources]
        self.popularity = np.pad(view.target_degrees, (0, len(hits.target_ids) - view.shape[1]))
        self.repeated = np.isin(
            pack_pairs(sources[self.list_indices], self.targets), rows.pack_entries(view.source_matrix)
        )
        self.draws = np.array(list(resample(sources, _DRAWS, model.settings.seed)), np.float32)
        self.ranks = {}
        for name, (list_indices, targets, ranks) in lists.items():
            order = np.argsort(keys := pack_pairs(list_indices, targets))
            self.ranks[name] = np.append(ranks[order], 0)[
                rows.find_keys(keys[order], pack_pairs(self.list_indices, self.targets))
            ]

    def compute_overall(self, allowed: np.ndarray) -> pl.DataFrame:
        all_hits = np.ones(len(self.list_indices), bool)
        measures = {
            "recall": ranking.compute_recall,
            "ndcg": ranking.compute_ndcg,
            "mrr": ranking.compute_reciprocal_rank,
            "precision": ranking.compute_precision,
        }
        parts = {"": all_hits} | (
            {"_new": ~self.repeated, "_repeated": self.repeated} if self.model.engine.repeats else {}
        )
        estimates: dict[tuple[str, str], Estimate] = {}
        for name, (_, targets, _) in self.lists.items():
            for suffix, hits in parts.items():
                estimates |= {
                    (name, metric + suffix): self._estimate_mean(name, measure, hits)
                    for metric, measure in measures.items()
                }
            # Resampling repeats sources, which can only lower a count of distinct targets; so these get no interval.
            counts = np.bincount(targets, minlength=len(self.popularity))[: len(allowed)][allowed]
            novelty = -np.log2((self.popularity[targets] + 1) / (self.model.view.shape[0] + 1))
            diversity = {
                "coverage": (counts > 0).mean(),
                "novelty": novelty.sum() / max(len(targets), 1),
                "concentration": ranking.compute_gini(counts),
            }
            estimates |= {(name, metric): Estimate(float(value), np.zeros(0)) for metric, value in diversity.items()}
        return build_estimate_table(estimates)

    def compute_by_history(self) -> pl.DataFrame:
        middle = int(np.median(self.history[self.history > 0])) if self.history.any() else 0
        groups = {
            ALL: self.history >= 0,
            NO_HISTORY: self.history == 0,
            f"short history (1 to {middle})": (self.history > 0) & (self.history <= middle),
            f"long history (over {middle})": self.history > middle,
        }
        return pl.concat(
            build_estimate_table(
                {
                    (name, "ndcg"): self._estimate_mean(name, ranking.compute_ndcg, mask[self.list_indices])
                    for name in self.lists
                }
            ).select(pl.lit(group).alias("group"), pl.lit(int(mask.sum())).alias("sources"), pl.all())
            for group, mask in groups.items()
            if mask.any()
        )

    def compute_by_target(self) -> pl.DataFrame:
        """The popular targets are the smallest set that holds half of the edges."""
        ordered = np.sort(self.popularity)[::-1]
        min_popular_degree = ordered[
            np.searchsorted(np.cumsum(ordered, dtype=np.float64), ordered.sum(dtype=np.float64) / 2)
        ]
        degrees = self.popularity[self.targets]
        return self._compute_hit_rates(
            {
                "new": degrees == 0,
                "rare": (degrees > 0) & (degrees < min_popular_degree),
                "popular": degrees >= max(min_popular_degree, 1),
            }
        )

    def compute_by_length(self) -> pl.DataFrame:
        relevant_counts = np.bincount(self.list_indices)[self.list_indices]
        lengths = np.unique(np.linspace(1, self.k, 50).round().astype(int))
        return pl.DataFrame(
            {
                "method": name,
                "k": int(length),
                "recall": ((ranks > 0) & (ranks <= length)) @ (1 / relevant_counts) / len(self.sources),
            }
            for name, ranks in self.ranks.items()
            for length in lengths
        )

    def compute_by_period(self) -> pl.DataFrame | None:
        if (
            self.times is None
            or len(starts := np.unique(np.quantile(self.times, np.arange(_PERIODS) / _PERIODS, method="lower"))) < 2
        ):
            return None
        periods = np.searchsorted(starts, self.times, "right") - 1
        dates = self.model.relation.clock == "dates"
        labels = [
            str(np.datetime64(int(start), "s")).replace("T", " ").removesuffix(" 00:00:00")
            if dates
            else f"{start:.10g}"
            for start in starts
        ]
        return self._compute_hit_rates({label: periods == index for index, label in enumerate(labels)})

    def build_examples(self, rules: ListRules) -> pl.DataFrame:
        """Return the lists of the sources at the quartiles of history length, chosen regardless of their quality."""
        known = np.flatnonzero(self.history > 0)
        known = known[np.argsort(self.history[known], kind="stable")]
        example_rows = np.unique(known[[len(known) * quarter // 4 for quarter in (1, 2, 3)]]) if len(known) else known
        lists = self.model.engine.recommend(
            Queries(self.sources[example_rows]), replace(rules, k=min(rules.k, _EXAMPLE_LENGTH))
        )
        reasons = build_reasons(self.model.engine, lists, self.model.graph)
        records = []
        for index, (group, target, rank) in enumerate(
            zip(lists.pairs.groups, lists.pairs.targets, lists.ranks, strict=True)
        ):
            hit_targets = self.targets[self.list_indices == example_rows[group]]
            reason = reasons[index]
            row = {
                "source": self.hits.source_ids[int(self.sources[example_rows[group]])],
                "rank": int(rank),
                "listed": self._get_target_name(target),
            }
            row |= {"reason": reason.text if reason else "", "hit": "yes" if target in hit_targets else ""}
            records.append(
                row | {"really chose": self._get_target_name(hit_targets[rank - 1]) if rank <= len(hit_targets) else ""}
            )
        return pl.DataFrame(records)

    def _get_target_name(self, target: int) -> str:
        names = self.model.graph.names.get(self.model.relation.target)
        name = names[int(target)] if names is not None and target < len(names) else None
        return name or self.hits.target_ids[int(target)]

    def _estimate_mean(self, name: str, measure: Any, hits: np.ndarray) -> Estimate:
        """Return the metric's mean over the sources that have any of these hits, with bootstrap draws."""
        relevant_counts = np.bincount(self.list_indices[hits], minlength=len(self.sources))
        listed = hits & (self.ranks[name] > 0)
        counted = (relevant_counts > 0).astype(np.float32)
        values = (
            measure(self.list_indices[listed], self.ranks[name][listed], relevant_counts.clip(1), self.k) * counted
        ).astype(np.float32)
        with np.errstate(invalid="ignore"):
            return Estimate(
                float(values.sum(dtype=np.float64) / counted.sum()), self.draws @ values / (self.draws @ counted)
            )

    def _compute_hit_rates(self, groups: dict[str, np.ndarray]) -> pl.DataFrame:
        return pl.DataFrame(
            {"group": group, "hits": int(mask.sum()), "method": name, "listed": (ranks[mask] > 0).mean()}
            for group, mask in groups.items()
            if mask.any()
            for name, ranks in self.ranks.items()
        )
