from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import sparse

from lacunary import InputError, attrs
from lacunary.attrs.content_imputation import impute_zero_rows
from lacunary.graph import Attributes, Edges, MatrixFeatures, build_graph, read_graph
from lacunary.graph.content import encode_dense

PLAIN = ["auto", "mean", "neighbours", "propagate", "kriging"]


def build_ring_graph(size, features, **more):
    nodes = [f"n{index}" for index in range(size)]
    edges = pl.DataFrame({"a": nodes, "b": nodes[1:] + nodes[:1]})
    return build_graph(
        {"near": Edges(file=edges, source="node", target="node", directed=False)},
        {"node": Attributes(file=features, **more)},
    )


@pytest.fixture(scope="module")
def results(incomplete_graph):
    return {method: attrs.complete(incomplete_graph, method=method) for method in PLAIN}


def compute_year_error(whole, completion):
    is_missing = completion.filled["paper"][:, 0]
    return np.square(
        (completion.table("paper")["year"] - whole[0].features["paper"].frame["year"]).to_numpy()[is_missing]
    ).mean()


@pytest.mark.parametrize("method", PLAIN)
def test_known_values_are_preserved_and_imputed_values_match_column_type(incomplete_graph, results, method):
    inputs, result = incomplete_graph.features["paper"].frame, results[method]
    filled = result.graph.features["paper"].frame
    assert_frame_equal(
        inputs.with_columns(inputs[name].fill_null(filled[name]) for name in inputs.columns), filled, check_exact=True
    )
    assert not filled.null_count().sum_horizontal().item()
    assert set(filled["venue"]) <= set(inputs["venue"])
    assert result.table("paper")["year"].dtype == pl.Int64
    assert (result.filled["paper"] == inputs.select(pl.all().is_null()).to_numpy()).all()
    assert ((result.confidence["paper"] == 1) == ~result.filled["paper"]).all()


def test_the_graph_beats_the_mean_and_auto_beats_each_method(whole, results):
    errors = {method: compute_year_error(whole, results[method]) for method in PLAIN}
    assert max(errors[method] for method in PLAIN[2:]) < 0.85 * errors["mean"]
    assert min(errors, key=errors.get) == "auto"


def test_category_accuracy_increases_with_confidence(whole, results):
    result = results["auto"]
    is_missing = result.filled["paper"][:, 3]
    right = (result.table("paper")["venue"] == whole[0].features["paper"].frame["venue"]).to_numpy()[is_missing]
    confidence = result.confidence["paper"][is_missing, 3]
    assert right[confidence > np.median(confidence)].mean() > right[confidence <= np.median(confidence)].mean() + 0.05


def test_auto_falls_back_to_mean_on_uninformative_graph(incomplete_graph):
    values = np.random.default_rng(0).normal(size=(incomplete_graph.count_nodes("paper"), 5))
    values[::3] = 0
    result = attrs.complete(replace(incomplete_graph, features={"paper": MatrixFeatures.from_values(values)}))
    assert np.square(result.graph.features["paper"].values[::3]).mean() < 0.05
    assert result.confidence["paper"][::3].mean() < 0.05


def test_a_cell_is_filled_from_the_rest_of_its_row(incomplete_graph):
    truth = np.random.default_rng(0).normal(size=(incomplete_graph.count_nodes("paper"), 1)) * [1, -2, 3]
    values = truth.copy()
    values[::4, 1] = np.nan
    filled = attrs.complete(
        replace(incomplete_graph, features={"paper": MatrixFeatures.from_values(values)})
    ).graph.features["paper"]
    assert np.square(filled.values - truth)[::4, 1].mean() < 0.05 * truth[:, 1].var()


def test_a_type_with_no_attributes_gets_its_neighbours_mean(whole):
    graph = whole[0]
    reads, sizes = graph.get_relation().matrix, graph.features["paper"].frame["megabytes"].to_numpy()
    readers = reads.sum(axis=1) > 0
    got = attrs.complete(graph, method="mean").table("author")["megabytes"].to_numpy()
    np.testing.assert_allclose(got[readers], (reads @ sizes)[readers] / reads.sum(axis=1)[readers], atol=0.0051)


@pytest.mark.parametrize("method", PLAIN)
def test_an_isolated_node_gets_the_column_mean_and_no_confidence(method):
    wave = np.sin(np.arange(200) / 10) + 5
    table = pl.DataFrame({"id": [*(f"n{index}" for index in range(200)), "lonely"], "x": [*wave, None]})
    result = attrs.complete(build_ring_graph(200, table), method=method)
    lonely = result.graph.ids["node"].index_of("lonely")
    assert result.table("node")["x"][lonely] == pytest.approx(wave.mean(), abs=1e-4)
    assert result.confidence["node"][lonely, 0] == 0


@pytest.mark.parametrize("method", PLAIN)
def test_completion_works_with_three_known_rows(method):
    table = pl.DataFrame({"id": ["n0", "n1", "n3"], "x": [1.5, 2.5, None], "kind": ["a", "a", "b"], "none": None})
    result = attrs.complete(build_ring_graph(6, table), method=method).table("node")
    assert result["x"].is_between(1.5, 2.5).all()
    assert not result["kind"].has_nulls()
    assert result["none"].is_null().all()


def test_dates_are_imputed_by_rank_in_input_format():
    dates = ["28/01/2020", None, "13/03/2020", "14/02/2020", "15/12/2021"]
    table = pl.DataFrame({"id": [f"n{index}" for index in range(5)], "day": dates})
    assert attrs.complete(build_ring_graph(5, table), method="neighbours").table("node")["day"][1] == "14/02/2020"


def test_wide_word_counts_keep_original_columns():
    rng, topics = np.random.default_rng(0), np.arange(300) // 30
    words = (rng.random((300, 600)) < np.where(np.arange(600) % 10 == topics[:, None], 0.3, 0.005)).astype(np.float32)
    words[::4] = 0
    result = attrs.complete(build_ring_graph(300, sparse.csr_array(words), ids=[f"n{index}" for index in range(300)]))
    filled = result.graph.features["node"].values
    assert (filled == words)[words.any(axis=1)].all()
    assert (filled[::4].argmax(axis=1) % 10 == topics[::4]).mean() > 0.85


def test_output_directory_round_trips(tmp_path):
    odd = ["007", "7", "NA", "=1+1", "a,b", 'say "hi"', "名前"]
    edges = pl.DataFrame({"a": odd, "b": odd[::-1], "w": np.arange(1.0, 8), "t": np.arange(7.0)})
    relation = Edges(file=edges, source="../up", target="b type", weight="w", time="t")
    table = pl.DataFrame({"id": odd[:4], "zip": ["01", "02", None, "01"], "x": [0.1, 1e-9, 1 / 3, None]})
    features = {"../up": Attributes(file=table), "b type": Attributes(file=np.eye(3) / 3, ids=odd[:3])}
    result = attrs.complete(build_graph({"r.1": relation}, features), tmp_path / "out")
    assert read_graph(tmp_path / "out").compute_hashes() == result.graph.compute_hashes()
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_the_same_seed_gives_the_same_values(incomplete_graph, results):
    assert results["auto"].graph.compute_hashes() == attrs.complete(incomplete_graph).graph.compute_hashes()


def test_a_graph_with_no_attributes_is_rejected(incomplete_graph):
    with pytest.raises(InputError, match="No node has attributes"):
        attrs.complete(replace(incomplete_graph, features={}))


def test_content_vectors_are_filled_for_other_tools(whole, incomplete_graph):
    vectors = encode_dense(incomplete_graph.features["paper"], 64)
    filled, is_missing = (
        impute_zero_rows(incomplete_graph, "paper", vectors),
        ~incomplete_graph.features["paper"].present,
    )
    venues = whole[0].features["paper"].frame["venue"].to_numpy()
    assert (filled == vectors)[~is_missing].all()
    assert (
        venues[is_missing] == venues[~is_missing][(filled[is_missing] @ filled[~is_missing].T).argmax(axis=1)]
    ).mean() > 0.5


def complete_column(tmp_path, cells):
    """The written text of a column of four cells, after `complete`."""
    table = pl.DataFrame({"id": [f"n{index}" for index in range(4)], "x": cells})
    result = attrs.complete(build_ring_graph(4, table), tmp_path / "out", method="mean")
    assert read_graph(tmp_path / "out").compute_hashes() == result.graph.compute_hashes()
    return pl.read_csv(tmp_path / "out" / "node.csv", infer_schema=False)["x"].to_list()


@pytest.mark.parametrize("cells", [[2**53 + 1, -(2**60), 7, None], [str(2**53 + 1), str(10**30 + 1), "7", "NA"]])
def test_long_integers_keep_every_digit(tmp_path, cells):
    *known, filled = complete_column(tmp_path, cells)
    assert known == list(map(str, cells[:3])) and filled in known


@pytest.mark.parametrize("power", [-9, -40])
def test_small_numbers_are_filled_to_the_known_precision(tmp_path, power):
    filled = complete_column(tmp_path, [f"2.3e{power}", f"1.1e{power}", f"1.0e{power}", None])[3]
    assert float(filled) == float(f"1.5e{power}")


def test_large_round_numbers_stay_numbers(tmp_path):
    assert float(complete_column(tmp_path, ["1e20", "2e20", "6e20", None])[3]) == pytest.approx(3e20)


@pytest.mark.parametrize("known", [["2020-01-01", "2020-02-01", "2020-03-01"], ["TRUE", "FALSE", "TRUE"]])
def test_na_is_missing_where_it_cannot_be_a_value(tmp_path, known):
    assert complete_column(tmp_path, [*known, "NA"])[3] in known


def test_na_in_categorical_column_is_kept_and_reported(tmp_path, capsys):
    assert complete_column(tmp_path, ["EU", "EU", "AS", "NA"])[3] == "NA"
    assert "column 'x': treated 'NA' as a value" in capsys.readouterr().err


def test_unimputed_cell_has_zero_confidence(incomplete_graph):
    table = pl.DataFrame(
        {"id": incomplete_graph.ids["paper"], "x": np.arange(incomplete_graph.count_nodes("paper")), "none": None}
    )
    sources, targets = incomplete_graph.get_relation().get_endpoints()
    reads = pl.DataFrame({"author": sources, "paper": incomplete_graph.ids["paper"].gather(targets)})
    result = attrs.complete(build_graph({"reads": Edges(file=reads)}, {"paper": Attributes(file=table)}), method="mean")
    assert result.confidence["author"].any(axis=0).tolist() == [True, False]
    assert result.summary[0] == "paper: has no missing values that can be filled."


def test_disconnected_node_is_imputed_from_own_row_with_matching_confidence():
    """The graph tells y almost exactly, and x explains half of its variance. The last 200 nodes have no edge."""
    rng, group = np.random.default_rng(0), np.arange(800) % 40
    y = rng.normal(size=40)[group] + 0.05 * rng.normal(size=800)
    x = y + y.std() * rng.normal(size=800)
    starts = np.repeat(np.arange(600), 4)
    edges = pl.DataFrame({"a": starts, "b": 40 * rng.integers(15, size=len(starts)) + group[starts]})
    table = pl.DataFrame({"id": np.arange(800), "x": x, "y": np.where(np.arange(800) < 600, y, np.nan)})
    relations = {"knows": Edges(file=edges, source="node", target="node")}
    done = attrs.complete(build_graph(relations, {"node": Attributes(file=table)}))
    gain = 1 - np.square(done.table("node")["y"].to_numpy() - y)[600:].mean() / y.var()
    assert gain > 0.35
    assert done.confidence["node"][600:, 1].mean() == pytest.approx(gain, abs=0.12)
