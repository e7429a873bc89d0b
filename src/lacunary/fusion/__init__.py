"""Supervised learning on multimodal data with missing values. Each `lacunary fusion` command has a function here."""

from lacunary.fusion.api import Model, compare_alignments, evaluate, explain, extract, fit, load, predict
from lacunary.fusion.data.options import DataOptions
from lacunary.fusion.estimators import FusionClassifier, FusionRegressor
from lacunary.fusion.evaluation.evaluate import FusionEvaluation
from lacunary.fusion.explanation.explain import FusionExplanation
from lacunary.fusion.extraction.extractor import ExtractSettings
from lacunary.fusion.settings import FitSettings

__all__ = [
    "DataOptions",
    "ExtractSettings",
    "FitSettings",
    "FusionClassifier",
    "FusionEvaluation",
    "FusionExplanation",
    "FusionRegressor",
    "Model",
    "compare_alignments",
    "evaluate",
    "explain",
    "extract",
    "fit",
    "load",
    "predict",
]
