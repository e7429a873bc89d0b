import subprocess
import sys

import pytest

from lacunary.fusion.simulate import wide_table

SCRIPT = """
from lacunary import InputError
from lacunary.cli.main import main
from lacunary.fusion import Model

def fail_to_save(model, path):
    raise InputError("Saving failed.")

if {fails}:
    Model.save = fail_to_save
main()
"""


@pytest.mark.parametrize(("fails", "status", "last_line"), [(False, 0, "Wrote "), (True, 2, "Error: Saving failed.")])
def test_fit_prints_no_leak_report_at_exit(tmp_path, fails, status, last_line):
    wide_table(60, 8).write_csv(tmp_path / "table.csv")
    arguments = ["fusion", "fit", tmp_path / "table.csv", "-o", tmp_path / "model", "--model", "linear"]
    command = [sys.executable, "-c", SCRIPT.format(fails=fails), *arguments]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert "nanobind" not in result.stdout
    assert result.returncode == status and result.stdout.splitlines()[-1].startswith(last_line)
