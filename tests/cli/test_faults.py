import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from types import SimpleNamespace

import polars as pl
import pytest

from lacunary import links
from lacunary.io.tables import read_table

COMMAND = [sys.executable, "-m", "lacunary", "links"]


@pytest.fixture
def previous(academic, tmp_path):
    """A model and a table from an earlier run, and a graph to fit."""
    shutil.copytree(academic.directory / "model", tmp_path / "model")
    (tmp_path / "top.csv").write_text("earlier,output\n1,2\n")
    (tmp_path / "edges.csv").write_text("user,item\n" + "".join(f"{index % 7},{index % 11}\n" for index in range(40)))
    return tmp_path


def has_started_writing(directory):
    with suppress(FileNotFoundError):
        return any(path.is_dir() or path.stat().st_size for path in directory.glob(".*.partial-*"))


def stop_while_writing(words, directory, how, delay):
    process = subprocess.Popen([*COMMAND, *words], cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    while process.poll() is None and not has_started_writing(directory):
        time.sleep(0.001)
    time.sleep(delay)
    process.send_signal(how)
    errors = process.communicate()[1].decode()
    return process.returncode, errors


@pytest.mark.parametrize("seed", range(2))
def test_a_killed_fit_leaves_a_model_that_loads(previous, seed):
    stop_while_writing(
        ["fit", "edges.csv", "-o", "model"], previous, signal.SIGKILL, random.Random(seed).random() / 100
    )
    assert links.recommend(previous / "model", 1).height in (7, 300)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_recommend_leaves_the_previous_table(previous, how):
    (previous / "ids.csv").write_text("author\n" + "".join(f"new{index}\n" for index in range(100_000)))
    status, errors = stop_while_writing(["recommend", "model", "-o", "top.csv", "--for", "ids.csv"], previous, how, 0)
    assert read_table(previous / "top.csv").frame.columns == ["earlier", "output"]
    assert "Traceback" not in errors
    if how != signal.SIGKILL:
        assert status == 128 + how
        assert not list(previous.glob(".*.partial-*"))


def test_sigint_exits_cleanly_when_library_converts_exception(previous, lacunary, monkeypatch):
    def interrupt_query(*_):
        with suppress(BaseException):
            signal.raise_signal(signal.SIGINT)
        raise RuntimeError("Query interrupted")

    monkeypatch.setattr("lacunary.io.tables.delimited.read_grids", interrupt_query)
    run = lacunary("links", "fit", previous / "edges.csv", "-o", previous / "model")
    assert (run.status, run.err) == (130, "Stopped.\n")


def test_swallowed_sigint_stops_work_without_interrupting_cleanup(previous, lacunary, monkeypatch):
    steps = []

    def deaf_query(*_):
        with suppress(BaseException):
            signal.raise_signal(signal.SIGINT)
        try:
            time.sleep(30)
            steps.append("work")
        finally:
            time.sleep(0.3)
            steps.append("clean-up")

    monkeypatch.setattr("lacunary.io.tables.delimited.read_grids", deaf_query)
    run = lacunary("links", "fit", previous / "edges.csv", "-o", previous / "model")
    assert (run.status, run.err, steps) == (130, "Stopped.\n", ["clean-up"])


@pytest.mark.parametrize("words", [["fit", "edges.csv", "-o", "model"], ["recommend", "model", "-o", "top.csv"]])
def test_full_disk_prints_one_error_and_preserves_output(previous, words):
    def raise_disk_full():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2_000, 2_000))

    assert links.recommend(previous / "model", 1).height == 300
    links.fit(previous / "edges.csv")  # Compiled kernels are written to disk too, so do that first.
    run = subprocess.run([*COMMAND, *words], cwd=previous, capture_output=True, text=True, preexec_fn=raise_disk_full)
    assert run.returncode == 2
    assert "Traceback" not in run.stderr
    assert run.stderr.endswith("free disk space.\n")
    assert links.load(previous / "model").relation.name == "reads"
    assert read_table(previous / "top.csv").frame.columns == ["earlier", "output"]
    assert not list(previous.glob(".*.partial-*"))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["fit", "nothing.csv", "-o", "m"], "nothing.csv does not exist"),
        (["fit", "edges.csv", "-o", "."], "did not write"),
        (["fit", "edges.csv", "-o", "m", "--relation", "likes"], "Choose from: edges"),
        (["predict", "edges.csv", "edges.csv", "-o", "s.csv"], "not a model"),
        (["predict", "model", "edges.csv", "-o", "s.json"], "extension"),
        (["predict", "model", "edges.csv", "-o", "edges.csv"], "also an input"),
        (["recommend", "model", "-o", "s.csv", "-k", "0"], "at least 1"),
        (["explain", "model", "P1", "A1"], "no author 'P1'"),
        (["evaluate", "edges.csv", "-o", "r"], "too few"),
    ],
)
def test_bad_input_is_status_2_and_one_message(previous, lacunary, monkeypatch, words, cause):
    monkeypatch.chdir(previous)
    run = lacunary("links", *words)
    assert (run.status, run.out) == (2, "")
    assert cause in run.err


def test_a_missing_extra_names_the_install_command(previous, lacunary, monkeypatch):
    monkeypatch.setattr("lacunary.runtime.extras.find_spec", lambda _: None)
    run = lacunary("links", "recommend", previous / "model", "-o", previous / "top.csv", "--cluster", "local")
    assert run.status == 2
    assert 'pip install ".[cluster]"' in run.err


def test_help_imports_nothing_heavy_and_links_needs_no_extra():
    code = """
import sys, lacunary.cli.main
assert not {"numpy", "polars", "pydantic"} & set(sys.modules)
import lacunary.links, lacunary.report.links
assert not {"torch", "distributed", "av"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_compiled_kernels_give_the_same_lists_without_the_compiler(academic, tmp_path):
    expected = links.recommend(academic.directory / "model", 3)
    code = """
import sys
from lacunary import links
links.recommend(sys.argv[1], 3, output=sys.argv[2])
assert not {"numba.np.arraymath", "scipy.linalg", "scipy.special", "lightgbm"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code, academic.directory / "model", tmp_path / "top.parquet"], check=True)
    assert read_table(tmp_path / "top.parquet").frame.equals(expected)


def test_the_demo_runs_and_ends_with_the_path_of_its_page(tmp_path, lacunary):
    run = lacunary("demo", "-o", tmp_path)
    assert run.status == 0
    assert "simulated" in run.out
    assert run.out.count("$ lacunary links") == 5
    assert run.out.endswith(f"{tmp_path / 'report' / 'index.html'}\n")


def test_quoted_glob_stays_one_argument_on_windows(lacunary, tmp_path, monkeypatch):
    for index in range(2):
        (tmp_path / f"part-{index}.csv").write_text(f"user,item\nu{index},tea\nu{index},jam\n")
    monkeypatch.setattr("typer.core.os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    assert lacunary("links", "fit", tmp_path / "part-*.csv", "-o", tmp_path / "model").status == 0
    assert pl.read_parquet(tmp_path / "model" / "edges-0.parquet").height == 4
