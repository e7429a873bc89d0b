"""The report's summary sentences and tables."""

from typing import Any

import polars as pl

from lacunary.attrs.api.evaluate import AttrsEvaluation
from lacunary.attrs.classification.scores import describe_rare_classes
from lacunary.attrs.completion.scores import format_error
from lacunary.attrs.evaluation.classification import MAJORITY_BASELINE
from lacunary.attrs.evaluation.missingness import CELL_PATTERNS, ROW_PATTERNS
from lacunary.attrs.evaluation.sweep import ALL_NODES_BUCKET, CLASSIFY
from lacunary.attrs.importance import format_top_inputs
from lacunary.console import format_count
from lacunary.report.page import Exhibit

METRIC_TITLES = {
    "relative_error": "squared error / column mean's",
    "recall": "Recall@10 of words",
    "macro_f1": "Macro-F1",
}
METRIC_TITLES |= {"micro_f1": "Micro-F1", "accuracy": "accuracy"}
_ERROR_TITLES = {"error": "auto", "median": "median or mode", "nearest_rows": "nearest rows"}
_MAX_ROWS = 20


def build_verdict(evaluation: AttrsEvaluation) -> list[str]:
    """Return the sentences that open the report."""
    sentences = []
    if (scores := evaluation.classification) is not None:
        auto_score, baseline = (
            _find_row(scores, method=method, metric="macro_f1") for method in ("auto", MAJORITY_BASELINE)
        )
        sentences.append(
            f"On {format_count(evaluation.test_nodes, 'test node')} ({evaluation.protocol}), "
            f"classify reaches Macro-F1 {_format_interval(auto_score)}; the majority class gets "
            f"{baseline['value']:.3f}."
        )
    if evaluation.classes is not None:
        sentences += describe_rare_classes(evaluation.classes, evaluation.test_nodes)
    if (by_column := evaluation.columns) is not None:
        sentences.append(_summarize_columns(by_column))
    if (sweep := evaluation.sweep) is None:
        return sentences
    errors = sweep.filter(
        pl.col("missing").is_in(ROW_PATTERNS), metric="relative_error", method="auto", bucket=ALL_NODES_BUCKET
    )
    half_hidden = _find_row(errors, missing=ROW_PATTERNS[0], share=0.5)
    worst = errors.sort("value").row(-1, named=True)
    unclear = half_hidden["value"] >= 1 or half_hidden["high"] >= 1
    sentences += [
        f"With half of the known {evaluation.source} rows masked at random, auto's squared error is "
        f"{_format_interval(half_hidden)} "
        f"of the column mean's{', so the graph does not clearly help' if unclear else ''}.",
        f"It is weakest with {worst['share']:.0%} masked {worst['missing']}: {_format_interval(worst)}.",
    ]
    if scores is not None:
        sparse_score = _find_row(sweep, method=CLASSIFY, bucket=ALL_NODES_BUCKET, missing=ROW_PATTERNS[0], share=0.9)
        sentences.append(f"With 90% masked at random, classify's Macro-F1 is {_format_interval(sparse_score)}.")
    return sentences


def _summarize_columns(scores: pl.DataFrame) -> str:
    unimproved = scores.filter(~pl.col("beats_median"))["column"]
    text = (
        f"auto beats the median or most frequent value in {scores.height - len(unimproved)} of "
        f"{format_count(scores.height, 'column')}"
    )
    return text + (f"; it is no better in {', '.join(unimproved[:10])}." if len(unimproved) else ".")


def build_columns_exhibit(evaluation: AttrsEvaluation) -> Exhibit | None:
    """Return the table of per-column errors, or None for a matrix."""
    scores = evaluation.columns
    if scores is None or evaluation.column_importance is None:
        return None
    rows = []
    for row in scores.to_dicts():
        fractions = dict(evaluation.column_importance.filter(column=row["column"])["input", "share"].rows())
        errors = {title: format_error(row[key], row["measure"]) for key, title in _ERROR_TITLES.items()}
        better = "neither" if not row["beats_median"] else "both" if row["beats_nearest_rows"] else "only the median"
        inputs = format_top_inputs(dict([*fractions.items()][:2])) if row["beats_median"] else ""
        rows.append({"column": row["column"], **errors, "auto beats": better, "mostly from": inputs})
    caption = (
        "The mean error on held-out cells, with the data's original missing values in the rest of the row. "
        "The nearest-rows baseline is 5-NN imputation on the other columns. "
        "A gain is significant if it exceeds twice its standard error. "
        "An input's percentage is its normalized permutation importance."
    )
    return Exhibit("columns", "How well is each column imputed?", caption, scores, shown=pl.DataFrame(rows))


def build_classes_exhibit(evaluation: AttrsEvaluation) -> Exhibit | None:
    """Return the table of per-class metrics, or None without labels."""
    if (scores := evaluation.classes) is None or scores.is_empty():
        return None
    caption = (
        f"The default classifier on the test nodes, for up to {_MAX_ROWS} classes, rarest first. "
        "A rare class can have low recall but a high AUC; in that case, sort the nodes by its probability."
    )
    rarest = scores.sort("nodes", "class").head(_MAX_ROWS).rename({"auc": "AUC"})
    return Exhibit("classes", "How well is each class predicted?", caption, scores, shown=rarest)


def build_importance_exhibit(evaluation: AttrsEvaluation) -> Exhibit | None:
    """Return the table of permutation importances, or None without labels."""
    if (scores := evaluation.importance) is None or scores.is_empty():
        return None
    caption = (
        "Permutation importance: the mean change in a node's probabilities when one input is shuffled across "
        "nodes, and its fraction of the total."
    )
    return Exhibit("importance", "What does the classifier rely on?", caption, scores, shown=scores.head(_MAX_ROWS))


def build_cells_exhibit(evaluation: AttrsEvaluation) -> Exhibit | None:
    """Return the table of scores on partly hidden rows, or None if none were measured."""
    if evaluation.sweep is None:
        return None
    scores = evaluation.sweep.filter(pl.col("missing").is_in(CELL_PATTERNS), bucket=ALL_NODES_BUCKET).drop("bucket")
    if scores.is_empty():
        return None
    titled = scores.with_columns(
        title=pl.col("missing") + ": " + pl.col("metric").replace({"relative_error": "error", "macro_f1": "Macro-F1"})
    )
    caption = (
        "Half of the known cells masked at random; or half of the nodes, low degree first, reduced to one or "
        "two fields. Values are squared errors relative to that of the column mean."
    )
    table = _pivot_by_method(titled, "title", {title: title for title in titled["title"]})
    return Exhibit("cells", "How well are partly known rows imputed?", caption, scores, shown=table)


def build_classification_exhibit(evaluation: AttrsEvaluation) -> Exhibit | None:
    """Return the table of classification metrics by method, or None without labels."""
    question = "How well are nodes classified?"
    if (scores := evaluation.classification) is None:
        return None
    caption = (
        f"The unmasked graph, with the test predictions of {format_count(len(evaluation.seeds), 'seed')} pooled. "
        "Brackets give 95% intervals from resampling the test nodes."
    )
    return Exhibit("classification", question, caption, scores, shown=_pivot_by_method(scores, "metric", METRIC_TITLES))


def build_methods_exhibit(evaluation: AttrsEvaluation) -> Exhibit | None:
    """Return the table of scores by method with half of the rows hidden, or None without a sweep."""
    question = "Which method imputes best?"
    if evaluation.sweep is None:
        return None
    scores = evaluation.sweep.filter(missing=ROW_PATTERNS[0], share=0.5, bucket=ALL_NODES_BUCKET).drop("bucket")
    caption = f"Half of the known {evaluation.source} rows masked at random."
    if len(evaluation.seeds) > 1:
        caption += " Brackets give 95% intervals over the seeds."
    return Exhibit("methods", question, caption, scores, shown=_pivot_by_method(scores, "metric", METRIC_TITLES))


def build_svm_exhibit(evaluation: AttrsEvaluation) -> Exhibit | None:
    """Return the table of the SVM protocol, or None if it was not run."""
    question = "What does the HGNN-AC paper's protocol give?"
    if (scores := evaluation.svm) is None:
        return None
    caption = (
        "Macro-F1 of a linear SVM on 64-dimensional vectors, trained on a fraction of the test nodes and "
        "scored on the rest, with ten repetitions. "
        "The neural methods' vectors are trained on the given labels; auto's use none."
    )
    names = {fraction: f"{fraction:.0%} of test nodes" for fraction in scores["share"]}
    return Exhibit("svm_protocol", question, caption, scores, shown=_pivot_by_method(scores, "share", names))


def _find_row(frame: pl.DataFrame, **conditions: Any) -> dict[str, Any]:
    return frame.filter(**conditions).row(0, named=True)


def _format_interval(row: dict[str, Any]) -> str:
    format_spec = ".3f" if row["value"] < 100 else ",.0f" if row["value"] < 1e6 else ".1e"
    value, low, high = (format(row[key], format_spec) for key in ("value", "low", "high"))
    return value if low == "nan" else f"{value} [{low}, {high}]"


def _pivot_by_method(frame: pl.DataFrame, pivot_column: str, names: dict[Any, str]) -> pl.DataFrame:
    """Return a row per method and a column per value of `pivot_column`, titled by `names`."""
    return pl.DataFrame(
        {"method": method} | {names[row[pivot_column]]: _format_interval(row) for row in rows.iter_rows(named=True)}
        for (method,), rows in frame.partition_by("method", as_dict=True).items()
    )
