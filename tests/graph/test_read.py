import numpy as np
import polars as pl
import pytest

from lacunary import InputError
from lacunary.graph import Attributes, Edges, build_graph, read_graph
from lacunary.graph.content import encode_features
from lacunary.graph.nearest import find_nearest_neighbours
from lacunary.graph.simulate import simulate

READS = Edges(file=pl.DataFrame({"user": [1, 2], "item": [12, 13]}))


def get_edges(graph, name=None):
    relation = graph.get_relation(name)
    sources, targets = relation.get_endpoints()
    rows = graph.ids[relation.source][sources], graph.ids[relation.target][targets], relation.matrix.data
    return sorted(zip(*rows, strict=True))


def test_directory_and_frames_give_same_graph_in_any_row_order(tmp_path):
    simulation = simulate(50, 200, 600)
    simulation.write(tmp_path)
    simulation.tables["reads"].reverse().write_csv(tmp_path / "reads.csv")
    assert read_graph(tmp_path).compute_hashes() == simulation.graph().compute_hashes()


def test_repeats_and_self_loops_are_handled_once_and_counted(capsys):
    table = pl.DataFrame({"a": list("xyxz"), "b": list("yxyz"), "n": [1, 5, 2, 1], "t": [3, 2, 1, 0]})
    graph = read_graph(table, weight="n", time="t", same_type=True)
    assert get_edges(graph) == [("x", "y", 3), ("y", "x", 5)]
    assert graph.get_relation().times.tolist() == [1, 2]
    assert "merged 1 repeated row and dropped 1 self-loop" in capsys.readouterr().err
    assert get_edges(read_graph(table, directed=False)) == [("x", "y", 1), ("y", "x", 1)]


@pytest.mark.parametrize("flags", [[1, 0], ["yes", "no"], [True, False], [1.0, 0.0]])
def test_the_zeros_of_an_unnamed_column_are_never_silently_edges(flags):
    table = pl.DataFrame({"user": ["a", "b"], "item": ["x", "y"], "clicked": flags})
    with pytest.raises(InputError, match='weight="clicked"'):
        read_graph(table)
    graph = read_graph(table, weight="Clicked")
    assert get_edges(graph) == [("a", "x", 1)]
    assert graph.count_nodes("user") == 2
    assert read_graph(table, columns=["user", "item"]).get_relation().edge_count == 2


def test_integer_and_text_ids_are_the_same_ids():
    side = Edges(file=pl.DataFrame({"item": ["12", "012"], "tag": ["t", "t"]}))
    assert build_graph({"reads": READS, "tags": side}).ids["item"].to_list() == ["12", "13", "012"]


def test_a_side_table_that_shares_no_id_is_an_error():
    table = pl.DataFrame({"item": ["12.0", "13.0"], "tag": ["t", "u"]})
    with pytest.raises(InputError, match="shares no item id"):
        build_graph({"reads": READS, "tags": Edges(file=table)})
    with pytest.raises(InputError, match="shares no item id"):
        build_graph({"reads": READS}, {"item": Attributes(file=table)})


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        ("[relations.r\n", "not valid TOML"),
        ('[relations.r]\nfile = "r.csv"\n', "needs `source`"),
        ('[relations.r]\nfile = "r.csv"\nsource = "a"\ntarget = "b"\nwieght = "w"\n', "wieght: no such setting"),
        ('[relations.r]\nfile = "s.csv"\nsource = "a"\ntarget = "b"\n', "s.csv does not exist"),
        ('[relations.r]\nfile = "r.csv"\nsource = "a"\ntarget = "b"\ntime = "t"\n', "no column 't'"),
        (
            '[relations.r]\nfile = "r.csv"\nsource = "a"\ntarget = "b"\ndirected = false\n',
            "same source and target type",
        ),
    ],
)
def test_invalid_graph_toml_raises_descriptive_error(tmp_path, toml, cause):
    (tmp_path / "r.csv").write_text("a,b\n1,2\n")
    (tmp_path / "graph.toml").write_text(toml)
    with pytest.raises(InputError, match=cause):
        read_graph(tmp_path)


def test_feature_column_types_are_inferred_and_absent_rows_are_missing():
    table = pl.DataFrame(
        {
            "id": ["14", "12", "15"],
            "price": ["1,5", None, "3"],
            "zip": ["007", "7", "007"],
            "title": ["a red wool hat", "a red wool scarf", "two blue steel pans"],
        }
    )
    features = build_graph({"reads": READS}, {"item": Attributes(file=table)}).features["item"]
    assert features.kinds == {"price": "number", "zip": "category", "title": "text"}
    assert features.frame["price"].to_list() == [None, None, 1.5, 3]
    assert features.present.tolist() == [True, False, True, True]
    cosines = (encode_features(features) @ encode_features(features).T).toarray()
    assert cosines[0, 2] > cosines[0, 3]
    assert not cosines[1].any()


def test_nearest_finds_most_true_neighbours():
    vectors = simulate(2_000, 6_000, 100).vectors
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    starts, ends, cosines = find_nearest_neighbours(vectors, 5)
    np.testing.assert_allclose(cosines, (vectors[starts] * vectors[ends]).sum(axis=1), atol=1e-5)
    true = np.argsort(-vectors[:200] @ vectors.T)[:, 1:6]
    assert np.mean([np.isin(true[node], ends[starts == node]).mean() for node in range(200)]) > 0.7


def test_header_with_swapped_node_types_swaps_columns():
    swapped = Edges(file=READS.file.select(Item="item", User="user"), source="user", target="item")
    assert get_edges(build_graph({"reads": swapped})) == get_edges(build_graph({"reads": READS}))


def test_date_features_are_similar_by_time_in_any_format():
    def encoded(*dates):
        table = pl.DataFrame({"id": ["12", "13", "14"], "added": dates})
        return encode_features(
            build_graph({"reads": READS}, {"item": Attributes(file=table)}).features["item"]
        ).toarray()

    iso = encoded("2024-03-30", "2024-03-31", "2019-01-01")
    assert iso.ravel().tolist() == [1, 1, -1]
    np.testing.assert_array_equal(encoded("30 March 2024", "31 March 2024", "1 January 2019"), iso)


@pytest.mark.parametrize("cell", ["$4.50", "4.5 kg", "45%", "(4.5)", "about 4"])
def test_mostly_numeric_column_is_reported(capsys, cell):
    table = pl.DataFrame({"id": ["12", "13", "14"], "price": ["1.5", "2", cell], "kind": ["a", "b", "3"]})
    build_graph({"reads": READS}, {"item": Attributes(file=table)})
    (said,) = capsys.readouterr().err.splitlines()
    assert f"'price': not read as numbers, because of cells such as {cell!r}" in said


def test_lookalike_ids_remain_distinct_with_note(capsys):
    assert read_graph(pl.DataFrame({"user": ["Jos\xe9", "Jose\u0301"], "item": ["x", "y"]})).count_nodes("user") == 2
    assert "user ids look identical" in capsys.readouterr().err


@pytest.mark.parametrize(
    "columns",
    [
        {"X": [12, 13], "item": [13, 99], "size": [1.5, 2.5]},
        {"index": [0, 1], "key": [13, 99], "size": [1.5, 2.5]},
        {"Unnamed: 0": [0, 1], "index": [13, 99], "size": [1.5, 2.5]},
        {"index": [13, 99], "size": [1.5, 2.5], "kind": ["a", "b"]},
    ],
)
def test_row_numbers_are_not_used_as_feature_ids(columns):
    graph = build_graph({"reads": READS}, {"item": Attributes(file=pl.DataFrame(columns))})
    assert graph.features["item"].frame["size"].to_list() == [None, 1.5, 2.5]


def test_mixed_float_and_integer_ids_are_reported(capsys):
    def edges(floats):
        return pl.DataFrame({"user": "u", "item": [*map(str, range(20)), *(f"{index}.0" for index in range(floats))]})

    assert read_graph(edges(1)).count_nodes("item") == 21
    assert "'0.0', and there is also '0'" in capsys.readouterr().err
    with pytest.raises(InputError, match="20 ids have both spellings"):
        read_graph(edges(20))
