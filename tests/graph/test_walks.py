import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

from lacunary.graph.metapaths import Step
from lacunary.graph.simulate import simulate
from lacunary.graph.skipgram import split_into_tiles, train_skipgram
from lacunary.graph.union import build_adjacency, get_type_slices
from lacunary.graph.walks import build_meta_path_walker, build_node2vec_walker

READS, CITES = (Step("reads", "forward", "author", "paper"), Step("cites", "forward", "paper", "paper"))


@pytest.fixture(scope="module")
def world():
    simulation = simulate(200, 800, 5_000, width=0)
    return simulation, simulation.graph()


def enumerate_walks(walker, count):
    return np.concatenate(list(walker.stream(count, np.random.default_rng(0))))


def test_walks_follow_selected_relations_with_uniform_starts(world):
    _, graph = world
    walker = build_node2vec_walker(graph, ["cites"], 400, q=0.5)
    walks = enumerate_walks(walker, 2 * len(walker.starts))
    assert (build_adjacency(graph, ["cites"])[walks[:, :-1].ravel(), walks[:, 1:].ravel()] > 0).all()
    assert (np.bincount(walks[:, 0])[walker.starts] == 2).all()


def test_meta_path_walks_repeat_their_path_and_end_at_a_dead_end(world):
    _, graph = world
    path, rows = (READS, CITES, READS.reverse()), get_type_slices(graph)
    walks = enumerate_walks(build_meta_path_walker(graph, path, 8), 500)
    assert 0 < (walks[:, -1] < 0).mean() < 1
    for position in range(7):
        step = path[position % 3]
        here, there = walks[walks[:, position] >= 0, position : position + 2].T
        matrix, here, stuck = (step.build_matrix(graph), here - rows[step.start].start, there < 0)
        assert (matrix[here[~stuck], there[~stuck] - rows[step.end].start] > 0).all()
        assert not np.diff(matrix.indptr)[here[stuck]].any()


def test_tiles_hold_every_step_once_with_its_window():
    walks = np.arange(90, dtype=np.int32).reshape(2, 45)
    centres, contexts = split_into_tiles(walks, 3)
    assert centres[centres >= 0].tolist() == list(range(90))
    assert contexts[1].tolist() == list(range(17, 43))
    assert contexts[3, :4].tolist() == [-1, -1, -1, 45]


def test_skipgram_finds_the_communities(world):
    simulation, graph = world
    vectors = train_skipgram(build_node2vec_walker(graph, None, 40), 5_000, dimensions=32)[
        get_type_slices(graph)["paper"]
    ]
    topics = simulation.topics[graph.ids["paper"].str.slice(1).cast(int).to_numpy()]
    nearest = KNeighborsClassifier(metric="cosine").fit(vectors[::2], topics[::2])
    assert nearest.score(vectors[1::2], topics[1::2]) > 0.8
