"""An evaluation's detail tables: confusion, calibration, interval coverage and cost."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from lacunary.fusion.evaluation.folds import FoldResult, Run
from lacunary.fusion.evaluation.scenarios import Scenario
from lacunary.fusion.metrics import Outcomes, compute_confusion_matrix, get_confidence
from lacunary.metrics.classification import bin_probabilities

_MEAN = pl.all().mean()


def build_confusion_table(truth: Outcomes, predictions: dict[Run, Outcomes], classes: Sequence[str]) -> pl.DataFrame:
    """Return model, true, predicted, count: the mean over seeds, for the pairs that occur."""
    rows = []
    for name in dict.fromkeys(name for name, _ in predictions):
        matrices = [
            compute_confusion_matrix(truth.label, predicted.label, len(classes))
            for run, predicted in predictions.items()
            if run[0] == name
        ]
        counts = np.mean(matrices, axis=0)
        rows += [(name, classes[i], classes[j], counts[i, j]) for i, j in zip(*counts.nonzero(), strict=True)]
    schema = {"model": pl.String, "true": pl.String, "predicted": pl.String, "count": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row")


def build_calibration_table(truth: Outcomes, predictions: dict[Run, Outcomes]) -> pl.DataFrame:
    """Return model, bin, stated, observed, count, pooled over seeds."""
    is_labelled = truth.label >= 0
    frames = []
    for (name, _), predicted in predictions.items():
        if predicted.probabilities is not None and is_labelled.any():
            confidence, is_correct = get_confidence(truth.label[is_labelled], predicted.probabilities[is_labelled])
            columns = {"bin": bin_probabilities(confidence), "stated": confidence, "observed": is_correct}
            frames.append(pl.DataFrame({"model": name} | columns))
    if not frames:
        return pl.DataFrame()
    bins = pl.concat(frames).group_by("model", "bin", maintain_order=True).agg(_MEAN, count=pl.len())
    return pl.concat(model_bins.sort("bin") for model_bins in bins.partition_by("model"))


def build_interval_table(results: Sequence[FoldResult], complete: Scenario) -> pl.DataFrame:
    """Return model, pattern, covered, width of the 90% intervals, on unmodified data and with whole modalities
    removed.
    """
    rows = [
        (name, "as given" if scenario == complete else scenario.pattern, *counts)
        for result in results
        for ((name, _), scenario), counts in sorted(result.intervals.items(), key=lambda item: len(item[0][1].gaps))
        if scenario == complete or scenario.rate == 1
    ]
    table = pl.DataFrame(rows, ["model", "pattern", "covered", "width", "samples"], orient="row")
    if table.is_empty():
        return table
    sums = table.group_by("model", "pattern", maintain_order=True).sum().filter(pl.col("samples") > 0)
    return sums.select("model", "pattern", pl.col("covered", "width") / pl.col("samples"))


def build_cost_table(results: Sequence[FoldResult]) -> pl.DataFrame:
    """Return model, parameters, latency_ms, as means over seeds and folds."""
    rows = [(name, *cost) for result in results for (name, _), cost in result.costs.items()]
    table = pl.DataFrame(rows, ["model", "parameters", "latency_ms"], orient="row")
    means = table.group_by("model", maintain_order=True).agg(_MEAN)
    return means.with_columns(pl.col("parameters").round().cast(pl.Int64))
