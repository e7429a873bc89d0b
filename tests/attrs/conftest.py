from dataclasses import replace

import pytest

from lacunary.attrs.simulate import add_missing_values, simulate_paper_graph, write_demo_graph


@pytest.fixture(scope="session")
def whole():
    """The simulated graph with no missing values, and every paper's label."""
    return simulate_paper_graph()


@pytest.fixture(scope="session")
def incomplete_graph(whole):
    return replace(whole[0], features={"paper": add_missing_values(whole[0].features["paper"])})


@pytest.fixture(scope="session")
def directory(tmp_path_factory):
    """The same graph with missing values, as files."""
    path = tmp_path_factory.mktemp("attrs")
    write_demo_graph(path)
    return path
