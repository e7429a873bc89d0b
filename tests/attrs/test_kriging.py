import numpy as np

from lacunary.attrs.completion.methods import kriging
from lacunary.attrs.data.codec import EncodedBlock
from lacunary.attrs.data.operators import GraphOperators
from lacunary.graph.simulate import simulate


def test_jacobi_sweeps_converge_to_exact_solution(monkeypatch):
    monkeypatch.setattr(kriging, "_TOLERANCE", 1e-5)
    network, rng = GraphOperators(simulate(40, 120, 400, width=0).graph()), np.random.default_rng(0)
    type_rows = network.type_slices["paper"]
    known = rng.random((type_rows.stop - type_rows.start, 3)) < 0.5
    block = EncodedBlock((rng.normal(size=known.shape) * known).astype(np.float32), known, np.arange(3), np.arange(3))
    diagonal, pull = network.degree / 0.97 + 1e-4, rng.uniform(1, 5, network.node_count).astype(np.float32)
    got = kriging.solve(network, "paper", block, diagonal, pull, spectral_radius=0.9)
    marks, values = network.pad_to_all_nodes("paper", known), network.pad_to_all_nodes("paper", block.values)
    for column in range(3):
        system = np.diag(diagonal + pull * marks[:, column]) - network.adjacency.toarray()
        np.testing.assert_allclose(
            got[:, column], np.linalg.solve(system, pull * values[:, column])[type_rows], atol=1e-3
        )
