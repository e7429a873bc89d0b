"""Install the last commit with no extras into a clean, read-only environment, and run the links demo there."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import parse_arguments, print_table

SOURCE = f"git+{Path(__file__).resolve().parents[1].as_uri()}"


def install(part: str, work_directory: Path) -> dict[str, object]:
    environment, home = work_directory / "environment", work_directory / "home"
    _time_command(sys.executable, "-m", "venv", environment)
    pip, package = environment / "bin" / "pip", SOURCE
    if part == "wheel":
        _time_command(pip, "wheel", "--quiet", "--no-deps", "--wheel-dir", work_directory, SOURCE)
        (package,) = work_directory.glob("*.whl")
    _time_command(pip, "install", "--quiet", package)
    home.mkdir()
    home.chmod(0o777)
    _time_command("chmod", "a+rx", work_directory)
    _time_command("chmod", "-R", "a-w", environment)
    # Root may write anywhere, so it runs the command as a user who may not. That user must be able to read this Python.
    unprivileged = {"cwd": home, "env": {"HOME": str(home)}, "user": "nobody" if os.getuid() == 0 else None}
    command = environment / "bin" / "lacunary"
    first, second = (_time_command(command, "demo", **unprivileged) for _ in range(2))
    helps = [_time_command(command, "--help", **unprivileged) for _ in range(11)]
    return {
        "from": part,
        "first demo, s": round(first),
        "second demo, s": round(second),
        "--help, s": f"{statistics.median(helps):.2f}",
    }


def _time_command(*command: object, **options: object) -> float:
    started = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL, **options)
    return time.perf_counter() - started


if __name__ == "__main__":
    for part in parse_arguments(__doc__, ["wheel", "git"]).parts:
        with tempfile.TemporaryDirectory() as scratch:
            print_table([install(part, Path(scratch))])
