"""Worker processes in a user's program either answer or fail at once."""

import subprocess
import sys

import pytest

PROGRAM = """
import multiprocessing, sys
import polars as pl
import lacunary
from lacunary import attrs, links

TABLE = pl.DataFrame({{"a": [1.0, 2.0, None, 4.0], "b": [2.0, 4.0, 6.0, 8.0]}})
{setup}

def run_job(_):
    try:
        return {job}
    except lacunary.InputError as error:
        return str(error)

if __name__ == "__main__":
    with multiprocessing.get_context({method!r}).Pool(1) as pool:
        print(pool.map_async(run_job, [0]).get(timeout=100)[0])
"""
LOAD, RECOMMEND = "model = links.load(sys.argv[1])", "model.recommend(2, sources=['C1']).height"
COMPLETE = "attrs.complete(TABLE, method='mean').table().height"


@pytest.mark.parametrize(
    ("method", "setup", "job", "expected"),
    [
        ("forkserver", LOAD, RECOMMEND, "2"),
        ("fork", LOAD, RECOMMEND, '"spawn"'),
        ("spawn", LOAD, RECOMMEND, "2"),
        ("fork", COMPLETE, COMPLETE, '"spawn"'),
        ("fork", "TABLE.group_by('a').len()", COMPLETE, '"spawn"'),
        ("fork", "", "links.recommend(sys.argv[1], 2, sources=['C1']).height", "2"),
    ],
)
def test_worker_responds_or_error_names_remedy(shop, tmp_path, method, setup, job, expected):
    program = PROGRAM.format(method=method, setup=setup, job=job)
    (tmp_path / "program.py").write_text(program if setup else program.replace("TABLE =", "#"))
    run = subprocess.run(
        [sys.executable, tmp_path / "program.py", shop.directory / "model"], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    assert run.stdout.strip() == expected if expected.isdigit() else expected in run.stdout
