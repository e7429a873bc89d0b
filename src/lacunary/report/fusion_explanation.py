"""Writes the output of `fusion explain`: tables, a manifest, and a page with charts."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import polars as pl

from lacunary import __version__
from lacunary.fusion import FusionExplanation
from lacunary.fusion.explanation.checks import TRAINING_SEED
from lacunary.io.output import write_directory_atomically, write_json
from lacunary.report.page import templates
from lacunary.storage.model_directory import hash_file

KIND = "explanation"
OPEN_SAMPLES = 20
"""Later samples are initially collapsed, so that a page of thousands opens quickly."""
TOP_OVERALL, TOP_OF_SAMPLE = 20, 8
_UNIX_TIME_RANGE = (1e8, 1e10)
_DAY = 86_400
_UNITS = {"d": _DAY, "h": 3_600, "min": 60, "s": 1, "ms": 1e-3}
_ABS_VALUE = pl.col("value").abs()


def write_explanation(result: FusionExplanation, path: str | Path) -> Path:
    """Write an explanation's tables and page.

    Args:
        result: What `fusion.explain` returned.
        path: A new directory, or that of an earlier explanation.

    Returns:
        The path of the page.

    Example:
        >>> write_explanation(model.explain("data", split="test"), "why")
    """
    tables_by_file_stem = {
        "predictions": result.predictions,
        "modalities": result.modalities,
        "evidence": result.evidence,
        "features": result.features,
        "effects": result.effects,
        "routing": result.routing,
    }
    tables = {name: table for name, table in tables_by_file_stem.items() if not table.is_empty()}
    checks = {"faithfulness": result.faithfulness.to_dicts(), "stability": result.stability.to_dicts()}
    provenance = {"lacunary": __version__, **result.provenance}
    with write_directory_atomically(path, KIND) as directory:
        for name, table in tables.items():
            table.write_csv(directory / f"{name}.csv")
        templates.get_template("fusion_explanation.html").stream(
            samples=_iterate_sample_contexts(_orient_to_minority_class(result)),
            total=result.predictions.height,
            unsettled=int((~result.predictions["settled"]).sum()),
            modalities=_build_bars(_average_by(result.modalities, "modality", _ABS_VALUE, pl.col("coverage"))),
            features=_build_bars(
                _select_largest(_average_by(result.features, ["modality", "feature"], _ABS_VALUE), TOP_OVERALL)
            ),
            effects=_build_bars(_average_by(result.effects, "term", _ABS_VALUE)),
            routing=_build_bars(_average_by(result.routing, "expert", pl.col("weight").alias("value"))),
            across_seeds=[row for row in checks["stability"] if row["change"] == TRAINING_SEED],
            colours=_describe_colours(result),
            opened=OPEN_SAMPLES,
            provenance=provenance,
            number=_format_number,
            **checks,
        ).dump(str(directory / "index.html"), encoding="utf-8")
        hashes = {file.name: hash_file(file) for file in sorted(directory.iterdir())}
        write_json(provenance | checks | {"files_sha256": hashes}, directory / "manifest.json")
    return Path(path) / "index.html"


def _describe_colours(result: FusionExplanation) -> tuple[str, str]:
    """Return the legend text for positive and for negative values."""
    if (rarer := result.provenance["rarer_class"]) is not None:
        return f"for {rarer}", f"against {rarer}"
    if "label" in result.predictions.columns:
        return "for the predicted class", "for the runner-up"
    return "raises the score", "lowers it"


def _orient_to_minority_class(result: FusionExplanation) -> FusionExplanation:
    """For two classes, express all values as the minority class's margin, so that colours agree across samples."""
    if (rarer := result.provenance["rarer_class"]) is None:
        return result
    others = result.predictions.filter(pl.col("label") != rarer)["id"].implode()

    def flip_signs(table: pl.DataFrame) -> pl.DataFrame:
        values = pl.col("^(value|output|baseline)$")
        return table.with_columns(values * pl.when(pl.col("id").is_in(others)).then(-1).otherwise(1) + 0.0)

    return replace(
        result,
        predictions=flip_signs(result.predictions),
        modalities=flip_signs(result.modalities),
        evidence=flip_signs(result.evidence),
        features=flip_signs(result.features),
        effects=flip_signs(result.effects),
    )


def _average_by(table: pl.DataFrame, keys: str | list[str], *columns: pl.Expr) -> pl.DataFrame:
    return table.group_by(keys, maintain_order=True).agg(column.mean() for column in columns)


def _select_largest(table: pl.DataFrame, max_count: int) -> pl.DataFrame:
    return table.filter(_ABS_VALUE > 0).sort(_ABS_VALUE, descending=True, maintain_order=True).head(max_count)


def _build_bars(table: pl.DataFrame) -> list[dict[str, Any]]:
    """The rows, each with its `length` as a percentage of the longest."""
    return table.with_columns(length=(100 * _ABS_VALUE / _ABS_VALUE.max()).fill_nan(0).round(1)).to_dicts()


def _iterate_sample_contexts(result: FusionExplanation) -> Iterator[dict[str, Any]]:
    tables = (result.modalities, result.evidence, result.features, result.effects, result.routing)
    by_id = [table.partition_by("id", as_dict=True) for table in tables]
    for prediction in result.predictions.to_dicts():
        sample_rows = (
            parts.get((prediction["id"],), table.clear()) for parts, table in zip(by_id, tables, strict=True)
        )
        modalities, evidence, features, effects, routing = sample_rows
        yield {
            "prediction": prediction,
            "modalities": modalities.to_dicts(),
            "features": _build_bars(_select_largest(features, TOP_OF_SAMPLE)),
            "effects": _select_largest(effects, TOP_OF_SAMPLE).to_dicts(),
            "routing": _select_largest(routing.rename({"weight": "value"}), TOP_OF_SAMPLE).to_dicts(),
        } | _build_timeline(evidence.filter(pl.col("modality").is_in(result.provenance["sequences"])))


def _build_timeline(evidence: pl.DataFrame) -> dict[str, Any]:
    """Segments that all have one value come from a single row, and make no timeline."""
    is_constant = ((pl.col("value").n_unique() == 1) & pl.col("observed").all() & (_ABS_VALUE > 0)).over("modality")
    cells = evidence.filter(~is_constant | pl.col("words").is_not_null().any().over("modality")).to_dicts()
    strongest = max((abs(cell["value"]) for cell in cells), default=0) or 1
    rows: dict[str, list[dict[str, Any]]] = {}
    for cell in cells:
        cell["shade"] = ("p" if cell["value"] >= 0 else "n") + str(round(5 * abs(cell["value"]) / strongest))
        rows.setdefault(cell["modality"], []).append(cell)
    timed = next((sample_rows for sample_rows in rows.values() if sample_rows[0]["start"] is not None), None)
    ticks = _format_times([cell["start"] for cell in timed]) if timed else [f"{10 * index}%" for index in range(10)]
    return {"timeline": rows, "ticks": ticks}


def _format_times(starts: list[float]) -> list[str]:
    """In the largest unit that a segment nearly fills, or as moments in UTC where they count from 1970."""
    step = starts[1] - starts[0]
    if not _UNIX_TIME_RANGE[0] < starts[0] <= starts[-1] < _UNIX_TIME_RANGE[1]:
        unit = next((name for name, seconds in _UNITS.items() if step >= (0.1 if name == "s" else 0.9) * seconds), "ms")
        return [f"{start / _UNITS[unit]:,.1f} {unit}" for start in starts]
    shown = len("2024-03-31") if step >= _DAY else len("2024-03-31 18:05:00") if step >= 1 else -1
    return [f"{datetime.fromtimestamp(start, UTC):%Y-%m-%d %H:%M:%S.%f}"[:-3][:shown] for start in starts]


def _format_number(value: float, sign: str = "") -> str:
    """About three digits, whatever the score's unit."""
    size = abs(value)
    return format(value, sign + (",.0f" if size >= 100 else ".2f" if size >= 0.1 or size < 1e-9 else ".2g"))
