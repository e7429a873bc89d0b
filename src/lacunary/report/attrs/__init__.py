"""The report of an evaluation of attribute completion and node classification."""

from pathlib import Path

from lacunary.attrs.api.evaluate import AttrsEvaluation
from lacunary.report.attrs import figures, results
from lacunary.report.attrs.results import build_verdict
from lacunary.report.page import Report, write_report

__all__ = ["build_verdict", "write"]


def write(evaluation: AttrsEvaluation, path: str | Path) -> Path:
    """Write the report directory atomically.

    Args:
        evaluation: What `attrs.evaluate` returned.
        path: The directory, which gets the page, its figures and tables, and metrics.json.

    Returns:
        The path of the page.

    Example:
        >>> write(attrs.evaluate("graph", seeds=1), "report")
    """
    sections = [
        figures.build_coverage_exhibit(evaluation),
        results.build_columns_exhibit(evaluation),
        results.build_classification_exhibit(evaluation),
        results.build_classes_exhibit(evaluation),
        results.build_importance_exhibit(evaluation),
        results.build_methods_exhibit(evaluation),
        results.build_cells_exhibit(evaluation),
        *(figures.build_missing_rate_exhibit(evaluation, metric) for metric in figures.METRICS),
        figures.build_neighbour_coverage_exhibit(evaluation),
        figures.build_row_coverage_exhibit(evaluation),
        results.build_svm_exhibit(evaluation),
    ]
    exhibits = [section for section in sections if section is not None]
    provenance = {"seeds": evaluation.seeds, "data": evaluation.hashes}
    title = f"Attributes of {evaluation.node_type}"
    return write_report(Report(title, build_verdict(evaluation), exhibits, evaluation.metrics, provenance), path)
