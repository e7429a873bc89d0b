"""Each writing command, stopped in this process at a fixed point. test_faults.py stops real processes."""

import resource
import signal
from importlib.util import find_spec
from pathlib import Path

import pytest

from lacunary.attrs.simulate import write_demo_graph
from lacunary.io.output import atomic

SAVED = Path(__file__).parents[1] / "fusion" / "format-1"
WRITERS = {
    "links predict {academic}/model {academic}/pairs.csv -o out.parquet": None,
    "links evaluate {attrs}/edges/reads.csv -o out": "report",
    "attrs complete {attrs} --method mean -o out": "completed graph",
    "attrs classify {attrs} --type paper --labels {attrs}/labels.csv -o out.csv": None,
    "attrs embed {attrs} --type author -o out.csv.gz": None,
    "attrs evaluate {attrs} --methods mean --seeds 1 -o out": "report",
    "fusion fit {fusion} --model linear -o out": "fusion model",
    "fusion predict {saved}/model {saved}/data -o out.csv": None,
    "fusion explain {saved}/model {saved}/data -o out": "explanation",
    "fusion evaluate {fusion} --models linear --seeds 1 -o out": "report",
}
"""Each with the kind of folder that it writes."""


@pytest.fixture(scope="module")
def inputs(academic, tmp_path_factory):
    write_demo_graph(directory := tmp_path_factory.mktemp("attrs"))
    data = tmp_path_factory.mktemp("fusion")
    if find_spec("torch"):
        from lacunary.fusion.simulate import generate_planted_evidence

        for name, table in generate_planted_evidence(60)[0].items():
            table.write_csv(data / f"{name}.csv")
    return {"academic": academic.directory, "attrs": directory, "fusion": data, "saved": SAVED}


def read_contents(pattern):
    paths = (path for top in Path().glob(pattern) for path in (top, *top.rglob("*")))
    return {path: path.is_file() and path.read_bytes() for path in paths}


@pytest.mark.parametrize("command", WRITERS, ids=lambda command: "-".join(command.split()[:2]))
def test_interrupt_or_full_disk_preserves_previous_output(command, inputs, lacunary, tmp_path, monkeypatch):
    def stop_once_written(_path):
        assert read_contents("out*") == before, "a kill at this moment would do harm"
        signal.raise_signal(signal.SIGINT)

    def fill_the_disk(*arguments, beside=atomic._build_sibling_path):
        resource.setrlimit(resource.RLIMIT_FSIZE, (50, room[1]))
        return beside(*arguments)

    if command.startswith("fusion"):
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    words, room = [word.format(**inputs) for word in command.split()], resource.getrlimit(resource.RLIMIT_FSIZE)
    if kind := WRITERS[command]:
        with atomic.write_directory_atomically("out", kind) as directory:
            (directory / "earlier").write_text("output")
    else:
        Path(words[-1]).write_text("earlier output")
    before = read_contents("*")

    monkeypatch.setattr(atomic, "_flush_file", stop_once_written)
    assert lacunary(*words).status == 130
    assert read_contents("*") == before

    monkeypatch.setattr(atomic, "_build_sibling_path", fill_the_disk)
    try:
        run = lacunary(*words)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, room)
    assert run.status == 2 and f"{words[-1]} was not written. Check" in run.err
    assert read_contents("*") == before
