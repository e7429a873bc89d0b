"""The disk cache of kernels, which extends private Numba classes, and concurrent calls of parallel kernels."""

import os
import subprocess
import sys

HEADER = "from lacunary.kernels.jit import kernel\n"


def run_python(code, directory, **environment):
    command = [sys.executable, "-B", "-c", code]
    run = subprocess.run(command, cwd=directory, env=os.environ | environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run.stdout.split()


def test_cache_is_reused_until_a_called_kernel_in_another_file_changes(tmp_path):
    callee = HEADER + "@kernel()\ndef get_offset():\n    return {}\n"
    caller = HEADER + "from callee import get_offset\n@kernel()\ndef add_offset(x):\n    return x + get_offset()\n"
    code = "from caller import add_offset as f; print(f(10), sum(f.stats.cache_hits.values()))"
    (tmp_path / "caller.py").write_text(caller)
    (tmp_path / "callee.py").write_text(callee.format(1))
    assert run_python(code, tmp_path) == ["11", "0"]
    assert run_python(code, tmp_path) == ["11", "1"]
    (tmp_path / "callee.py").write_text(callee.format(2))
    assert run_python(code, tmp_path) == ["12", "0"]


def test_threads_can_share_a_parallel_kernel_under_the_workqueue_layer(tmp_path):
    (tmp_path / "sums.py").write_text(
        f"{HEADER}from numba import prange\n"
        "@kernel(parallel=True)\n"
        "def sum_remainders(count):\n"
        "    total = 0\n"
        "    for index in prange(count):\n"
        "        total += index % 7\n"
        "    return total\n"
    )
    code = "from concurrent.futures import ThreadPoolExecutor as Pool; from sums import sum_remainders; "
    code += "print(*set(Pool(4).map(sum_remainders, [7_000_000] * 40)))"
    assert run_python(code, tmp_path, NUMBA_THREADING_LAYER="workqueue", NUMBA_NUM_THREADS="2") == ["21000000"]
