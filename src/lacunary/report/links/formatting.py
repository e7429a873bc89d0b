"""Formats metrics with their intervals."""

from typing import Any

import polars as pl

_NAMES = {"f1": "F1", "auc": "AUC", "ap": "AP", "ndcg": "NDCG", "mrr": "MRR"}


def get_row(rows: pl.DataFrame, method: str, metric: str) -> dict[str, Any]:
    return rows.filter(method=method, metric=metric).row(0, named=True)


def format_interval(row: dict[str, Any], value: str = "value", prefix: str = "") -> str:
    low, high = row[f"{prefix}low"], row[f"{prefix}high"]
    return f"{row[value]:.3f}" + (f" [{low:.3f}, {high:.3f}]" if low == low else "")


def format_metric_table(frame: pl.DataFrame, keys: list[str], lead: str) -> pl.DataFrame:
    lines = []
    for names, rows in frame.partition_by(keys, as_dict=True).items():
        line = dict(zip(keys, names, strict=True))
        line[_format_metric_name(lead)] = format_interval(get_row(rows, names[-1], lead))
        line["model's lead"] = (
            "" if names[-1] == "model" else format_interval(get_row(rows, names[-1], lead), "lead", "lead_")
        )
        lines.append(
            line | {_format_metric_name(row["metric"]): format_interval(row) for row in rows.iter_rows(named=True)}
        )
    return pl.DataFrame(lines)


def _format_metric_name(metric: str) -> str:
    return _NAMES.get(metric, metric.replace("_", " "))
