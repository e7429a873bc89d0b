"""Stored tables of each target's nearest targets by shared sources.

A query's cost does not depend on the graph's size.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import sparse

from lacunary.kernels.sparse_products import find_largest_products
from lacunary.links.features import rows
from lacunary.links.features.context import Arrays, TrainingContext
from lacunary.links.features.histories import get_all_histories
from lacunary.links.features.plan import Parameters
from lacunary.links.features.view import View
from lacunary.links.settings import LinkSettings
from lacunary.links.signals import queries
from lacunary.links.signals.base import CompositeSignal, FeatureGroup, Retrieval
from lacunary.runtime.threads import map_concurrently

_MAX_CELLS = 3_000_000
_BLOCK_ROWS = 1_024


class TableSignal(CompositeSignal):
    """Learned tables from targets to targets. The parameter `tables` gives each one's `queries`, by name."""

    family: str

    def get_table(self, name: str) -> sparse.csr_array:
        def build() -> sparse.csr_array:
            size = self.view.shape[1]
            indptr = np.pad(self.learned[f"{name}-indptr"], (0, size + 1 - len(self.learned[f"{name}-indptr"])), "edge")
            return sparse.csr_array(
                (self.learned[f"{name}-data"], self.learned[f"{name}-indices"], indptr), (size, size)
            )

        return self.view.get_or_compute((self, name), build)

    def iter_groups(self) -> Iterator[FeatureGroup]:
        self._retrievals = {}
        for table, fields in self.parameters["tables"].items():
            for index, (name, query) in enumerate(fields["queries"].items()):
                table_query = queries.TableQuery(
                    partial(queries.compute_query_weights, query), partial(self.get_table, table)
                )
                family = (
                    "opinions" if query.get("channel") == "disliked" else self.family if "channel" in query else "order"
                )
                yield table_query.build_group(
                    f"{table} of {name}", family, is_score=index < fields["keys"], includes_max_term="channel" in query
                )
                if index < fields["keys"]:
                    self._retrievals[f"{table} of {name}"] = table_query.build_retrieval()

    def get_retrievals(self) -> dict[str, Retrieval]:
        return self._retrievals


class Neighbours(TableSignal):
    family = "peers"

    @classmethod
    def plan(cls, view: View, settings: LinkSettings) -> Parameters:
        ordered = {"a long memory": queries.LONG, "a short memory": queries.SHORT, "the last": queries.LAST}
        queries_by_name = {"the history": queries.build_channel_query(view)} | (
            ordered if view.task.ordered_relations else {}
        )
        if view.relation.disliked is not None:
            queries_by_name["the disliked"] = queries.build_channel_query(view, "disliked")
        tables = {
            "neighbours": {
                "channel": "edges",
                "queries": queries_by_name,
                "keys": 3 if view.task.ordered_relations else 1,
            }
        }
        if len(view.task.event_relations) > 1 or view.relation.disliked is not None:
            queries_by_name = {
                "all that was seen": queries.build_channel_query(view, "seen"),
                "the history": queries.build_channel_query(view),
            }
            tables["seen neighbours"] = {"channel": "seen", "queries": queries_by_name, "keys": 2}
        return {"tables": tables, "kept": choose_table_width(view), "sample": 400, "powers": [0.5, 0.6, 0.4]}

    @classmethod
    def train(cls, view: View, parameters: Parameters, context: TrainingContext) -> Arrays:
        learned: Arrays = {}
        for name, fields in parameters["tables"].items():
            lists = get_all_histories(view).get_channel(fields["channel"])
            learned |= serialize_table(name, compute_co_occurrence(lists, lists, parameters))
        return learned


def choose_table_width(view: View) -> int:
    return int(np.clip(_MAX_CELLS // view.shape[1], 10, 200))


def compute_co_occurrence(
    starts: sparse.csr_array, ends: sparse.csr_array, parameters: Parameters, targets: np.ndarray | None = None
) -> sparse.csr_array:
    """Return the `kept` largest entries of each row of starts.T @ ends, for all targets or for `targets`, with no
    diagonal.

    An entry is divided by the three `powers` of the list's length, the row's mass and the column's mass. Long lists
    and frequent targets are subsampled to `sample` entries.
    """
    list_power, row_power, column_power = parameters["powers"]
    weights = rows.count_degrees(starts).clip(1) ** -list_power
    holders = sparse.csr_array(starts.T * weights)
    row_scales = holders.sum(axis=1).clip(1e-9) ** -row_power
    column_scales = ((weights @ ends).clip(1e-9) ** -column_power).astype(np.float32)
    holders = rows.subsample_rows(holders, parameters["sample"])
    table = rows.to_arrays(rows.subsample_rows(ends, parameters["sample"]))
    targets = np.arange(starts.shape[1]) if targets is None else targets

    def compute_block(block: np.ndarray) -> sparse.csr_array:
        diagonal = (np.arange(len(block) + 1, dtype=np.int32), block.astype(np.int32), np.zeros(0, np.float32))
        queries = rows.to_arrays(rows.take_rows(holders, block))
        columns, values = find_largest_products(queries, table, column_scales, diagonal, parameters["kept"])
        return rows.from_padded(columns, values * row_scales[block, None], ends.shape[1])

    blocks = np.split(targets, range(_BLOCK_ROWS, len(targets), _BLOCK_ROWS))
    return sparse.vstack(list(map_concurrently(compute_block, blocks)), "csr")


def serialize_table(name: str, table: sparse.csr_array) -> Arrays:
    return dict(zip((f"{name}-indptr", f"{name}-indices", f"{name}-data"), rows.to_arrays(table), strict=True))
