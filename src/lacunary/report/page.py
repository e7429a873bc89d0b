"""The report directory: index.html, metrics.json, figures/ and tables/."""

import base64
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from lacunary import __version__
from lacunary.console import track
from lacunary.io.output import escape_formulas, write_directory_atomically, write_json
from lacunary.report.style import use_report_style

KIND = "report"
templates = Environment(
    loader=PackageLoader("lacunary.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
_REPRODUCIBLE_METADATA: dict[str, dict[str, Any]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}


@dataclass(frozen=True)
class Exhibit:
    """One question, answered by a figure or, with no `draw`, by a table."""

    name: str
    """The stem of its file names. Never taken from user input."""
    question: str
    caption: str
    data: pl.DataFrame
    draw: Callable[[], Figure] | None = None
    shown: pl.DataFrame | None = None
    """A table to show on the page, where `data` is too long or too raw."""
    prose: bool = False
    """Whether the table's cells are running text, which may wrap."""


@dataclass(frozen=True)
class Omitted:
    """A question that this run cannot answer, and why."""

    question: str
    reason: str


@dataclass(frozen=True)
class Report:
    title: str
    verdict: Sequence[str]
    """Plain sentences: how good, against what, weakest where."""
    exhibits: Sequence[Exhibit | Omitted]
    metrics: Mapping[str, Any]
    provenance: Mapping[str, Any]
    """Data hashes, settings and seed. The version is added."""
    data_files: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    """Further files for tables/, meant for programs, so their cells are written unchanged."""


def write_report(report: Report, path: str | Path) -> Path:
    """Write the directory, and return the path of its page."""
    provenance = {"lacunary": __version__, **report.provenance}
    with write_directory_atomically(path, KIND) as directory, use_report_style():
        for name in ("figures", "tables"):
            (directory / name).mkdir()
        sections = [_write_section(exhibit, directory) for exhibit in track(report.exhibits, "Drawing figures")]
        for name, frame in report.data_files.items():
            frame.write_csv(directory / "tables" / f"{name}.csv")
        write_json({**report.metrics, "provenance": provenance}, directory / "metrics.json")
        page = templates.get_template("report.html").render(report=report, sections=sections, provenance=provenance)
        (directory / "index.html").write_text(page, encoding="utf-8")
    return Path(path) / "index.html"


def escape_latex(text: str) -> str:
    """Return `text` on one line, with LaTeX's special characters escaped."""
    return re.sub(r"[\\~^<>|&%$#_{}]", lambda match: _LATEX.get(match[0], "\\" + match[0]), " ".join(text.split()))


def _write_section(exhibit: Exhibit | Omitted, directory: Path) -> dict[str, Any]:
    """Write an exhibit's table and figure files, and return its template variables."""
    if isinstance(exhibit, Omitted):
        return {
            "question": exhibit.question,
            "caption": f"Left out: {exhibit.reason}",
            "image": None,
            "table": None,
        }
    escape_formulas(exhibit.data).write_csv(directory / "tables" / f"{exhibit.name}.csv")
    section = {
        "question": exhibit.question,
        "caption": exhibit.caption,
        "image": None,
        "table": exhibit.shown,
        "prose": exhibit.prose,
    }
    if exhibit.draw is None:
        return section | {"table": exhibit.data if exhibit.shown is None else exhibit.shown}
    figure, stem = exhibit.draw(), directory / "figures" / exhibit.name
    for kind, metadata in _REPRODUCIBLE_METADATA.items():
        figure.savefig(f"{stem}.{kind}", metadata=metadata)
        figure.set_layout_engine("none")
    Path(f"{stem}.tex").write_text(f"\\caption{{{escape_latex(exhibit.caption)}}}\n", encoding="utf-8")
    image = base64.b64encode(Path(f"{stem}.png").read_bytes()).decode()
    return section | {"image": image, "inches": figure.get_figwidth()}
