"""A small event log that exercises every signal, and an extractor of all their features."""

import numpy as np

from lacunary.graph import Attributes, Edges, build_graph
from lacunary.graph.simulate import simulate
from lacunary.links.extractor import FeatureExtractor, train_signals
from lacunary.links.features.content import encode_content, fit_encoders, with_content_edges
from lacunary.links.features.context import TrainingContext
from lacunary.links.features.view import View
from lacunary.links.pairs import Pairs
from lacunary.links.signals import get_preset_signals
from lacunary.links.training.holdout import plan_operators, with_mixtures
from lacunary.links.training.queries import build_split_queries
from lacunary.links.training.splits import EdgeSplit

SIGNALS = list(get_preset_signals("full"))
SETTINGS = {
    "relation": "reads",
    "preset": "full",
    "repeats": True,
    "sequence": {"dimensions": 8, "epochs": 2},
    "lightgcn": [{"dimensions": 8, "steps": 3}],
    "bpr": {"dimensions": 8, "steps": 3},
    "walks": [{"dimensions": 8}],
}


def build_log_graph():
    simulation, rng = simulate(40, 60, 900, width=4), np.random.default_rng(0)
    reads = simulation.tables["reads"].sample(700, with_replacement=True, seed=0)
    reads = reads.with_columns(day=rng.integers(60, size=700), stars=rng.choice([1, 4, 5], 700, p=[0.1, 0.4, 0.5]))
    relations = {
        "reads": Edges(file=reads, time="day", rating="stars"),
        "coauthors": Edges(file=simulation.tables["coauthors"], source="author", target="author", directed=False),
        "cites": Edges(file=simulation.tables["cites"], source="paper", target="paper"),
        "views": Edges(file=simulation.tables["reads"].sample(fraction=0.6, seed=1)),
    }
    return build_graph(relations, {"paper": Attributes(file=simulation.vectors, ids=simulation.paper_ids)})


def build_extractor(graph, settings):
    content = encode_content(graph, fit_encoders(graph, graph.get_relation(settings.relation), 0))
    view = View.from_graph(with_content_edges(graph, content, 0), settings.relation)
    empty_queries = build_split_queries(EdgeSplit(view.graph, view.relation), np.zeros(0, np.int32))
    operators = with_mixtures(view, plan_operators(view, settings), settings, empty_queries)
    return FeatureExtractor.from_operators(view, operators, train_signals(view, operators, TrainingContext(content)))


def build_all_pairs(view):
    return Pairs.from_lists(np.arange(view.shape[0]), [np.arange(view.shape[1])] * view.shape[0])
