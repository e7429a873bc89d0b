import os
import sys
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest

from lacunary.cli.main import main

# Tests run in parallel processes, where busy-waiting BLAS threads only add contention.
os.environ.update(OMP_WAIT_POLICY="passive", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")


@dataclass
class CommandResult:
    status: int
    out: str
    err: str


@pytest.fixture(scope="session")
def shared():
    """Return the directory of the real data sets, or skip the test if it is absent."""
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the real data sets are not here")
    return directory


@pytest.fixture
def lacunary(monkeypatch, capsys):
    """Return a function that runs the command line in this process."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["lacunary", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return CommandResult(exit_info.value.code or 0, *capsys.readouterr())

    return run_command


@pytest.fixture(scope="session")
def academic(tmp_path_factory):
    """A small simulated graph: its directory, labelled test pairs, and a link model fitted without them."""
    from lacunary import links
    from lacunary.graph.simulate import simulate

    directory = tmp_path_factory.mktemp("academic")
    simulation, pairs = simulate(300, 1_500, 10_000).with_test_pairs()
    simulation.write(directory / "graph")
    pairs.write_csv(directory / "pairs.csv")
    model = links.fit(directory / "graph", directory / "model", settings={"rounds": 3})
    return SimpleNamespace(directory=directory, simulation=simulation, pairs=pairs, model=model)


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A small simulated shop: its directory, a link model of all but the last two weeks, and the orders of those
    weeks.
    """
    from dataclasses import replace

    import polars as pl

    from lacunary import links
    from lacunary.graph.shop import simulate_shop

    directory = tmp_path_factory.mktemp("shop")
    simulation = simulate_shop(500, 300)
    is_late = pl.col("date") > pl.date(2025, 6, 15)
    names = pl.when(product="P1").then(pl.lit("<img src=x onerror=document.title=1> & co")).otherwise("name")
    training_data = replace(
        simulation, orders=simulation.orders.filter(~is_late), products=simulation.products.with_columns(name=names)
    )
    training_data.write(directory / "graph")
    model = links.fit(directory / "graph", directory / "model", settings={"rounds": 2})
    return SimpleNamespace(
        directory=directory, data=training_data, later_orders=simulation.orders.filter(is_late), model=model
    )
