"""Trained graph models that work alone: fit, score pairs, and read embeddings by id."""

from lacunary.links.learned.bpr import BPR, BPRSettings
from lacunary.links.learned.lightgcn import LightGCN, LightGCNSettings
from lacunary.links.learned.sequence import SequenceModel, SequenceSettings
from lacunary.links.learned.walks import DeepWalk, DeepWalkSettings, Node2Vec, Node2VecSettings

__all__ = [
    "BPR",
    "BPRSettings",
    "DeepWalk",
    "DeepWalkSettings",
    "LightGCN",
    "LightGCNSettings",
    "Node2Vec",
    "Node2VecSettings",
    "SequenceModel",
    "SequenceSettings",
]
