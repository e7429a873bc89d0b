"""Every command of the three tools, on a small and a large simulated input, from the command line and from Python."""

import compileall
import contextlib
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

import polars as pl
from common import parse_arguments, print_table, run_lacunary, run_python

from lacunary.cli import attrs, fusion
from lacunary.cli.main import app
from lacunary.graph.shop import simulate_shop
from lacunary.graph.simulate import simulate


def iter_links_commands(directory: Path, scale: int) -> Iterator[list[object]]:
    shop, data, model, output_path = (
        simulate_shop(600 * scale, 300 * scale),
        directory / "data",
        directory / "model",
        directory / "out.csv",
    )
    shop.write(data)
    shop.orders.select("customer", pl.col("product").shuffle(0)).write_csv(directory / "pairs.csv")
    yield ["links", "fit", data, "-o", model]
    yield ["links", "predict", model, directory / "pairs.csv", "-o", output_path]
    yield from (["links", command, model, "-o", output_path] for command in ("recommend", "similar", "audience"))
    yield ["links", "recommend", model, "--explain", "-o", output_path]
    yield ["links", "embed", model, "--type", "product", "-o", output_path]
    yield ["links", "explain", model, "C1", "P1"]
    yield ["links", "update", model, data, "-o", directory / "updated"]
    yield ["links", "evaluate", data, "-o", directory / "report"]


def iter_attrs_and_fusion_commands(directory: Path) -> Iterator[list[object]]:
    for name, tool in (("attrs", attrs), ("fusion", fusion)):
        (directory / name / "data").mkdir(parents=True)
        tool.write_demo_data(directory / name / "data")
        yield from ([name, *command_arguments] for command_arguments in tool.list_demo_commands(directory / name))


def time_commands(commands: Iterator[list[object]]) -> None:
    """Time each command in a new process, and again in this process, where imports are already done."""
    rows = []
    for command_arguments in commands:
        cost, started = run_lacunary(*command_arguments), time.perf_counter()
        with contextlib.redirect_stdout(sys.stderr):
            app([str(argument) for argument in command_arguments], standalone_mode=False)
        rows.append(
            {
                "command": " ".join(
                    [*command_arguments[:2], *(argument for argument in command_arguments if argument == "--explain")]
                ),
                "process, s": f"{cost.seconds:.1f}",
                "in Python, s": f"{time.perf_counter() - started:.1f}",
            }
        )
    print_table(rows)


def time_startup(directory: Path) -> None:
    """Print the minimum of seven interleaved runs of each job, with the source compiled to bytecode as after `pip
    install`.
    """
    compileall.compile_dir(files("lacunary"), quiet=1)
    reads = simulate(400, 2_000, 13_500, width=0).tables["reads"][:10_000]
    reads.write_csv(directory / "reads.csv")
    reads.select(pl.first("author"), pl.last("paper")).write_csv(directory / "pair.csv")
    reads[:1, :1].write_csv(directory / "one.csv")
    jobs = {
        "import NumPy, SciPy's sparse, Polars and Numba": lambda: run_python(
            "-c", "import numpy, scipy.sparse, polars, numba"
        ),
        f"fit {reads.height:,} edges": lambda: run_lacunary(
            "links", "fit", directory / "reads.csv", "-o", directory / "model"
        ),
        "one pair": lambda: run_lacunary(
            "links", "predict", directory / "model", directory / "pair.csv", "-o", directory / "out.csv"
        ),
        "one list": lambda: run_lacunary(
            "links", "recommend", directory / "model", "--for", directory / "one.csv", "-o", directory / "out.csv"
        ),
    }
    rounds = [{name: job() for name, job in jobs.items()} for _ in range(7)]
    costs = {name: min((round_costs[name] for round_costs in rounds), key=lambda cost: cost.seconds) for name in jobs}
    print_table(
        [{"job": name, "s": f"{cost.seconds:.2f}", "CPU s": f"{cost.cpu_seconds:.2f}"} for name, cost in costs.items()]
    )


if __name__ == "__main__":
    parts = {
        "start": time_startup,
        "links-small": lambda directory: time_commands(iter_links_commands(directory, 1)),
        "links-large": lambda directory: time_commands(iter_links_commands(directory, 20)),
        "attrs-fusion": lambda directory: time_commands(iter_attrs_and_fusion_commands(directory)),
    }
    for part in parse_arguments(__doc__, list(parts)).parts:
        print(f"## {part}\n", flush=True)
        with tempfile.TemporaryDirectory() as temporary:
            parts[part](Path(temporary))
