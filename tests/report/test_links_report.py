import html
import json
import os
import re
import shutil
import subprocess

import polars as pl
import pytest
from PIL import Image

from lacunary import links
from lacunary.graph import Edges, build_graph
from lacunary.report.links import write
from lacunary.report.page import escape_latex

NAME = "=1+1 <script>alert(1)</script> $x_1$ 100% 阅读过的论文 and a very long tail to the relation's name"
SMALL = {"dimensions": 8, "steps": 5}


@pytest.fixture(scope="module")
def report(academic, tmp_path_factory):
    tables = academic.simulation.tables
    graph = build_graph(
        {
            NAME: Edges(file=tables["reads"], source="作者", target="<b>paper"),
            f"cites {NAME}": Edges(file=tables["cites"], source="<b>paper", target="<b>paper"),
        }
    )
    settings = {"preset": "full", "rounds": 1, "lightgcn": [SMALL], "bpr": SMALL, "walks": [{"dimensions": 8}] * 2}
    evaluation = links.evaluate(graph, test=academic.pairs, sweep=True, settings=settings)
    return write(evaluation, tmp_path_factory.mktemp("report") / "out").parent


def test_all_figures_are_print_quality(report):
    image_paths = sorted((report / "figures").glob("*.png"))
    assert [path.stem[:2] for path in image_paths] == [f"{number:02}" for number in range(1, 13)] + ["li"] * 2
    for path in image_paths:
        with Image.open(path) as image:
            assert image.width / 300 in (3.25, 6.75)
            grey = image.convert("L")
            edges = [(0, 0, 1, grey.height), (grey.width - 1, 0, grey.width, grey.height)]
            edges += [(0, 0, grey.width, 1), (0, grey.height - 1, grey.width, grey.height)]
            assert all(grey.crop(edge).getextrema()[0] == 255 for edge in edges), f"{path.name} is clipped"
        pdf = path.with_suffix(".pdf").read_bytes()
        assert b"/FontFile2" in pdf
        assert b"/Type3" not in pdf
        assert path.with_suffix(".svg").exists()
        assert path.with_suffix(".tex").read_text().startswith("\\caption{")
        assert pl.read_csv(report / "tables" / f"{path.stem}.csv").height


def test_users_names_stay_text(report):
    page = (report / "index.html").read_text()
    assert "<script" not in page
    assert "<b>" not in page
    assert NAME in html.unescape(page)
    assert pl.read_csv(report / "tables" / "01_schema.csv")["relation"][0] == "'" + NAME
    assert escape_latex(r"\input{x} 5% a_b") == r"\textbackslash{}input\{x\} 5\% a\_b"


def test_metrics_record_what_produced_them(report, academic):
    metrics = json.loads((report / "metrics.json").read_text())
    assert metrics["test"]["auc"] > 0.8
    assert metrics["provenance"].keys() >= {"lacunary", "settings", "data"}
    assert pl.read_csv(report / "tables" / "test_scores.csv").select(academic.pairs.columns).equals(academic.pairs)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_fits_a_phone_with_every_picture_and_no_other_file(report, tmp_path):
    frame = html.escape((report / "index.html").read_text())
    (tmp_path / "phone.html").write_text(
        f"""<meta charset="utf-8"><iframe width="375" srcdoc="{frame}" onload="
        const page = this.contentDocument, shown = [...page.images].filter(image => image.naturalWidth).length;
        document.body.textContent = `width ${{page.documentElement.scrollWidth}} pictures ${{shown}}`"></iframe>"""
    )
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = ["chromium", *flags, (tmp_path / "phone.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    width, pictures = map(int, re.search(r"width (\d+) pictures (\d+)", shown).groups())
    assert width <= 375
    assert pictures == 14
