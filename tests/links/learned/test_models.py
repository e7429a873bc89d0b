import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from lacunary import InputError
from lacunary.graph import Attributes, Edges, build_graph
from lacunary.graph.simulate import simulate
from lacunary.links.learned import BPR, DeepWalk, LightGCN, LightGCNSettings, Node2Vec
from lacunary.metrics.classification import compute_auc

every_model = pytest.mark.parametrize("model", [LightGCN, BPR, DeepWalk, Node2Vec])
SMALL = pl.DataFrame({"who": ["007", "007", "7", "NA"], "what": ["a", "b", "b", "c"]})


@pytest.fixture(scope="module")
def graph():
    return simulate(400, 1_200, 12_000, width=8).graph()


def compute_held_out_auc(model, graph, name, hide):
    relation, rng = graph.get_relation(name), np.random.default_rng(0)
    true = [end[hide(*relation.get_endpoints())] for end in relation.get_endpoints()]
    false = true[0], rng.integers(relation.matrix.shape[1], size=len(true[0]))
    endpoints = zip((relation.source, relation.target), true, false, strict=True)
    pairs = pl.DataFrame(
        {f"end{index}": graph.ids[kind][np.append(*both)] for index, (kind, *both) in enumerate(endpoints)}
    )
    scores = model.fit(graph.with_relation(relation.remove_pairs(*true)), name).score(pairs)["score"]
    return compute_auc(np.arange(len(pairs)) < len(true[0]), scores.to_numpy())


@every_model
def test_finds_held_out_edges(model, graph):
    assert compute_held_out_auc(model(dimensions=32), graph, "reads", lambda s, t: (s + t) % 10 == 0) > 0.72


@pytest.mark.parametrize("model", [LightGCN, DeepWalk])
@pytest.mark.parametrize("name", ["cites", "coauthors"])
def test_predicts_within_one_type(model, graph, name):
    assert compute_held_out_auc(model(dimensions=32), graph, name, lambda s, t: (s + t) % 8 == 0) > 0.7


def test_content_embeds_targets_without_edges(graph):
    alone = type(graph)(graph.ids, {"reads": graph.get_relation("reads")}, graph.features)
    model = LightGCN(dimensions=32).fit(
        alone.with_relation(alone.get_relation().filter_edges(alone.get_relation().get_endpoints()[1] % 4 > 0))
    )
    scores = model.vectors["author"] @ model.vectors["paper"][::4].T
    assert compute_auc(graph.get_relation("reads").matrix.toarray()[:, ::4].ravel() > 0, scores.ravel()) > 0.6


@every_model
def test_scores_by_id_in_order_and_unknown_ids_as_zero(model):
    fitted = model(dimensions=8).fit(SMALL)
    scored = fitted.score(pl.DataFrame({"what": ["a", "c", "a", "new"], "who": ["007", "007", "new", "7"]}))
    assert scored.columns == ["who", "what", "score"]
    assert scored["who"].to_list() == ["007", "007", "new", "7"]
    assert scored["score"][0] > scored["score"][1]
    assert scored["score"][2:].to_list() == [0, 0]
    assert fitted.score(SMALL.clear()).is_empty()
    embeddings = fitted.embeddings("who")
    assert embeddings["id"].to_list() == ["7", "NA", "007"]
    assert np.array_equal(embeddings.drop("id").to_numpy(), fitted.vectors["who"])


@every_model
def test_handles_isolated_node_and_fully_connected_source(model):
    rows = pl.DataFrame({"u": ["a", "a", "b", "c"], "v": ["x", "y", "x", "x"], "w": [1, 2, 1, 0]})
    features = {"v": Attributes(file=pl.DataFrame({"id": ["x", "y"], "size": [1.0, None]}))}
    vectors = model(dimensions=4).fit(build_graph({"r": Edges(file=rows, weight="w")}, features)).vectors["u"]
    assert vectors.dtype == np.float32
    assert np.isfinite(vectors).all()
    assert vectors[1].any()
    assert not vectors[2].any()


def test_invalid_arguments_are_named_in_errors(graph):
    with pytest.raises(InputError, match="layers"):
        LightGCN(layers=0)
    with pytest.raises(InputError, match="dims: no such setting"):
        BPR(dims=8)
    with pytest.raises(InputError, match="no relation 'likes'"):
        DeepWalk(relations=["likes"]).fit(graph)
    with pytest.raises(InputError, match="not fitted"):
        Node2Vec().score(SMALL)
    assert LightGCN(LightGCNSettings(layers=3), seed=4).settings == LightGCNSettings(layers=3, seed=4)


FINGERPRINTS = """
import hashlib
from lacunary.graph.simulate import simulate
from lacunary.links.learned import BPR, LightGCN, Node2Vec
graph = simulate(300, 5_000, 9_000, width=70).graph()
for model in LightGCN(steps=9), LightGCN(steps=9, seed=1), BPR(steps=9), Node2Vec(walks=1):
    print(hashlib.sha256(model.fit(graph).vectors["paper"].tobytes()).hexdigest())
"""


def test_a_seed_gives_the_same_vectors_on_any_number_of_threads():
    def compute_hashes(threads):
        names = ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
        environment = os.environ | dict.fromkeys(names, str(threads))
        return subprocess.check_output([sys.executable, "-c", FINGERPRINTS], env=environment).split()

    single_thread_hashes = compute_hashes(1)
    assert single_thread_hashes == compute_hashes(3)
    assert len(set(single_thread_hashes)) == 4
