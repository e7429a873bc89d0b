"""Predict missing links and recommend."""

from typing import Any

from lacunary.links.api import LinkModel, evaluate, fit, fold_in, load, serve, update
from lacunary.links.commands.embed import embed
from lacunary.links.commands.explain import Explanation, explain
from lacunary.links.commands.predict import predict, predict_batches
from lacunary.links.commands.recommend import recommend, recommend_batches
from lacunary.links.commands.similar import audience, similar
from lacunary.links.learned import BPR, DeepWalk, LightGCN, Node2Vec, SequenceModel
from lacunary.links.settings import LinkSettings

__all__ = [
    "BPR",
    "DeepWalk",
    "Evaluation",
    "Explanation",
    "LightGCN",
    "LinkModel",
    "LinkSettings",
    "Node2Vec",
    "SequenceModel",
    "audience",
    "embed",
    "evaluate",
    "explain",
    "fit",
    "fold_in",
    "load",
    "predict",
    "predict_batches",
    "recommend",
    "recommend_batches",
    "serve",
    "similar",
    "update",
]


def __getattr__(name: str) -> Any:
    """Import `Evaluation` on first use, since its module loads the training libraries."""
    if name != "Evaluation":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from lacunary.links.evaluation.evaluate import Evaluation

    return Evaluation
