import networkx as nx
import numpy as np
import polars as pl
import pytest
from scipy import io, sparse

from lacunary import InputError
from lacunary.cli.options import EdgeTableOptions
from lacunary.graph import Attributes, Edges, build_graph, read_graph
from lacunary.graph.write import write_graph
from lacunary.schema.scales import infer_liked_threshold

LOG = pl.DataFrame(
    {
        "Date": ["2024-01-01", "2024-01-02", None, "2024-01-04", "2024-01-05"],
        "user": ["a", "a", "b", "b", None],
        "film": ["x", "y", "x", "y", "x"],
        "stars": [5, 2, 4, None, 1],
        "action": ["view", "view", "buy", "view", "view"],
    }
)
FRIENDS = nx.gnm_random_graph(100, 1_500, seed=0)


def get_pairs(graph, name=None):
    relation = graph.get_relation(name)
    sources, targets = relation.get_endpoints()
    return sorted(zip(graph.ids[relation.source][sources], graph.ids[relation.target][targets], strict=True))


def test_standard_column_names_are_detected_and_incomplete_rows_counted(capsys):
    graph = read_graph(LOG)
    relation = graph.get_relation()
    assert get_pairs(graph) == [("a", "x"), ("b", "x"), ("b", "y")]
    assert (relation.rating_column, relation.time_column, relation.clock) == ("stars", "Date", "dates")
    np.testing.assert_array_equal(relation.events.times, [1704067200, 1704153600, np.nan, 1704326400])
    said = capsys.readouterr().err
    for fact in ("1 row with no user", "1 row with no Date"):
        assert fact in said
    assert "1 pair rated below 4" in said
    assert read_graph(LOG, columns=["user", "film"]).get_relation().edge_count == 4
    assert read_graph(LOG, liked=5).get_relation().edge_count == 2


@pytest.mark.parametrize(
    ("ratings", "liked"),
    [
        ([1, 5], 4),
        ([0.5, 3, 5], 3.5),
        ([1, 10], 6),
        ([0, 1], 1),
        ([-1, 1], 1),
        ([4, 5], 4),
        ([1], 1),
        ([0.1, 0.9], 0.9),
    ],
)
def test_default_liked_threshold_is_above_scale_midpoint(ratings, liked):
    assert infer_liked_threshold(np.array(ratings, float)) == liked


def test_each_event_type_becomes_relation():
    graph = read_graph(LOG, columns=["user", "film"], event="action", order="date")
    assert list(graph.relations) == ["buy", "view"]
    assert get_pairs(graph, "buy") == [("b", "x")]
    assert graph.get_relation("view").clock == "order"
    assert list(build_graph({"view": Edges(file=LOG, event="action")}).relations) == ["view", "buy"]


def test_a_return_cancels_a_purchase_and_a_vote_keeps_its_sign():
    table = pl.DataFrame({"user": list("aaab"), "item": list("xxyx"), "n": [1, -1, -1, 1]})
    graph = read_graph(table, weight="n")
    assert get_pairs(graph) == [("b", "x")]
    assert graph.get_relation().disliked.toarray().tolist() == [[0, 1], [0, 0]]


def test_display_names_and_list_cells_are_parsed():
    films = pl.DataFrame(
        {
            "id": list("zyw"),
            "Title": ["Up | Down", "1917", None],
            "genres": ["Drama|War", "War", "Drama | War"],
            "moods": ["sad, slow", "slow", "slow, sad"],
            "place": ["Troy, NY", "Rye, NY", "Troy, NY"],
        }
    )
    graph = build_graph({"rated": Edges(file=LOG)}, {"film": Attributes(file=films)})
    assert graph.names["film"].to_list() == [None, None, "1917", "Up | Down"]
    features = graph.features["film"]
    assert [name for name, kind in features.kinds.items() if kind == "tags"] == ["genres", "moods"]
    assert features.frame["genres"].to_list() == ["Drama|War", None, "War", "Drama|War"]


def test_a_written_log_reads_back_with_its_events_and_names(tmp_path):
    films = Attributes(file=pl.DataFrame({"id": ["x", "y"], "label": ["Up", "It"]}), name="label")
    graph = build_graph({"rated": Edges(file=LOG, liked=5)}, {"film": films})
    write_graph(graph, tmp_path)
    again = read_graph(tmp_path)
    assert again.compute_hashes() == graph.compute_hashes()
    assert (again.get_relation().clock, again.names["film"].to_list()) == ("dates", ["Up", "It"])
    np.testing.assert_equal(vars(again.get_relation().events), vars(graph.get_relation().events))


def test_triples_are_rejected_with_suggested_options(tmp_path):
    lines = (f"n{head}\t{('likes', 'knows', 'knows')[tail % 3]}\tn{tail}\n" for head, tail in FRIENDS.edges)
    (tmp_path / "facts.tsv").write_text("".join(lines))
    with pytest.raises(InputError, match="--columns head,tail --event relation --same-type"):
        EdgeTableOptions().read(tmp_path / "facts.tsv")
    graph = EdgeTableOptions(columns="head,tail", event="relation", same_type=True).read(tmp_path / "facts.tsv")
    assert (list(graph.relations), graph.count_nodes("node")) == (["likes", "knows"], 100)
    assert sum(relation.edge_count for relation in graph.relations.values()) == 1_500


@pytest.mark.parametrize(("prefix", "names"), [("p", ["x", "y"]), ("", ["x", "y"]), ("", ["user1", "user2"])])
def test_homogeneous_edge_table_is_not_silently_bipartite(prefix, names):
    table = pl.DataFrame([(f"{prefix}{a}", f"{prefix}{b}") for a, b in FRIENDS.edges], names, orient="row")
    with pytest.raises(InputError, match=r"one node type.*directed=False"):
        read_graph(table)
    assert read_graph(table, directed=False).count_nodes("node") == 100
    assert list(read_graph(table, same_type=False).ids) == names


@pytest.mark.parametrize("names", [["user_id", "item_id"], ["source", "target"], ["a", "b"], ["id1", "id2"]])
@pytest.mark.parametrize("rows", [300, 3_000, 30_000])
def test_equal_user_and_item_ids_are_distinct_nodes(names, rows):
    table = pl.DataFrame(np.random.default_rng(0).integers(0, 100, (rows, 2)), names)
    assert list(read_graph(table).ids) == names


def test_every_form_of_a_networkx_graph_gives_its_edges_and_weights(tmp_path):
    weighted = FRIENDS.copy()
    nx.set_edge_attributes(weighted, {(a, b): {"kind": "a, b", "weight": 1 + a % 3} for a, b in weighted.edges})
    matrix = nx.to_scipy_sparse_array(weighted)
    nx.write_edgelist(weighted, tmp_path / "edges.txt")
    forms = [
        read_graph(weighted),
        read_graph(matrix, directed=False),
        read_graph(tmp_path / "edges.txt", directed=False, weight="weight"),
    ]
    for graph in forms:
        assert (graph.get_relation().matrix != matrix).nnz == 0
    assert read_graph(np.array(weighted.edges).T, directed=False).get_relation().edge_count == 1_500


def test_matrix_market_has_no_edge_for_its_size_line(tmp_path):
    io.mmwrite(tmp_path / "m.mtx", sparse.coo_array([[0, 2, 0], [3, 0, 0]]))
    graph = read_graph(tmp_path / "m.mtx")
    assert get_pairs(graph) == [("1", "2"), ("2", "1")]
    assert graph.get_relation().matrix.data.tolist() == [2, 3]


def test_parts_directory_is_accepted_unless_it_contains_test_set(tmp_path):
    for index, part in enumerate(LOG.iter_slices(2)):
        part.write_parquet(tmp_path / f"{index}.parquet")
    assert get_pairs(read_graph(tmp_path)) == get_pairs(read_graph(LOG))
    LOG.write_parquet(tmp_path / "test.parquet")
    with pytest.raises(InputError, match=r"no graph\.toml"):
        read_graph(tmp_path)


def test_error_remedy_uses_option_syntax_of_caller(tmp_path):
    (tmp_path / "r.csv").write_text("a,b,date\n1,2,01/02/2024\n3,4,03/04/2024\n")
    (tmp_path / "graph.toml").write_text('[relations.r]\nfile = "r.csv"\nsource = "a"\ntarget = "b"\n')
    with pytest.raises(InputError, match='time_format="%d/%m/%Y"'):
        read_graph(tmp_path / "r.csv")
    with pytest.raises(InputError, match="--time-format %d/%m/%Y"):
        EdgeTableOptions().read(tmp_path / "r.csv")
    with pytest.raises(InputError, match=r'time_format = "%d/%m/%Y" in graph\.toml'):
        EdgeTableOptions().read(tmp_path)


def test_non_leading_id_columns_are_found_by_name_or_raise():
    orders = pl.DataFrame({"price": [2.5, 4.0], "film": ["x", "y"], "user": ["a", "b"]})
    films = Attributes(file=pl.DataFrame({"year": [1999, 1999], "film_id": ["x", "y"]}))
    graph = build_graph({"bought": Edges(file=orders, source="user", target="film")}, {"film": films})
    assert get_pairs(graph) == [("a", "x"), ("b", "y")]
    assert graph.features["film"].frame.to_dict(as_series=False) == {"year": [1999, 1999]}
    assert get_pairs(read_graph(orders)) == [("a", "x"), ("b", "y")]


def test_event_column_is_not_silently_used_as_ids_or_merged(capsys):
    log = pl.DataFrame({"event_type": ["view", "buy"] * 5, "user": list("aabbccddee"), "item": list("vwxyzvwxyz")})
    with pytest.raises(InputError, match=r'columns=\["a", "b"\], event="event_type"'):
        read_graph(log.rename({"user": "a", "item": "b"}))
    assert read_graph(log).get_relation().columns == ("user", "item")
    assert 'event="event_type"' in capsys.readouterr().err


def test_unnamed_columns_are_not_silently_dropped(tmp_path, capsys):
    (tmp_path / "ratings.dat").write_text("1::10::5::978300760\n2::11::1::978302109\n")
    read_graph(tmp_path / "ratings.dat")
    assert 'rating="column3", time="column4"' in capsys.readouterr().err
