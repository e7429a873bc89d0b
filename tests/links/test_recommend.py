from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from lacunary import InputError, links
from lacunary.graph import read_graph
from lacunary.graph.simulate import simulate
from lacunary.links.evaluation.protocols import make_protocol
from lacunary.metrics.classification import compute_auc

PAIR_COLUMNS = ["author", "paper"]


def count_hits(lists, edges):
    return lists.join(edges, on=PAIR_COLUMNS).height


@pytest.fixture(scope="module")
def lists(academic):
    return links.recommend(academic.model)


def test_every_source_gets_k_distinct_new_targets_in_order(academic, lists):
    sources = academic.model.graph.count_nodes("author")
    assert lists["rank"].to_list() == list(range(1, 21)) * sources
    assert lists.n_unique(PAIR_COLUMNS) == lists.height
    assert count_hits(lists, academic.simulation.tables["reads"]) == 0
    assert (np.diff(lists["score"].to_numpy().reshape(sources, 20)) <= 0).all()


def test_lists_beat_popularity_and_the_best_single_signal(academic, lists):
    edges = academic.pairs.filter(label=1)
    popular = academic.simulation.tables["reads"]["paper"].value_counts(sort=True)["paper"][:20]
    assert count_hits(lists, edges) > 2 * edges["paper"].is_in(popular.implode()).sum()
    summary = academic.model.summary
    assert summary.lists["model"] == max(summary.lists.values())


def test_list_is_the_same_for_one_source_and_after_loading(academic, lists):
    assert links.recommend(academic.directory / "model", sources=["A7"]).equals(lists.filter(author="A7"))


def test_large_k_lists_every_remaining_target(academic):
    known = academic.simulation.tables["reads"].filter(author="A7").height
    result = links.recommend(academic.model, 10**9, sources=["A7"])
    assert result.height == result["paper"].n_unique() == academic.model.graph.count_nodes("paper") - known


def test_only_and_exclude(academic, lists):
    top = lists.filter(author="A7")["paper"].to_list()
    result = links.recommend(academic.model, sources=["A7", "nobody"], only=top[:5], exclude=top[:2])
    assert [set(part["paper"]) for part in result.partition_by("author")] == [set(top[2:5])] * 2
    assert links.recommend(academic.model, sources=["A7"], exclude=["nothing"])["paper"].to_list() == top
    assert links.recommend(academic.model, only=["nothing"]).is_empty()
    with pytest.raises(InputError, match="only 0 and 1"):
        links.recommend(academic.model, only=pl.DataFrame({"paper": top[:2], "in_stock": [0, 1]}))


def test_an_unknown_source_gets_the_popular_list_marked_as_such(academic):
    result = links.recommend(academic.model, 1, sources=["nobody", "A7"], explain=True)
    assert result["basis"].to_list() == ["popular", "personal"]
    assert result["paper"][0] in academic.simulation.tables["reads"]["paper"].mode()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A7\nA8\n", 2),
        ("author\nA7\n", 1),
        ("user_id\nA7\n", 1),
        ("nobody\n", 1),
        ("A9999\nA7\n", 2),
        ("who\nA7\n", 1),
        ("People to write to\n\nAuthor\nA7\n", 1),
        ("author\n", 0),
    ],
)
def test_a_file_of_ids_with_or_without_a_header(academic, tmp_path, text, expected):
    (tmp_path / "ids.txt").write_text(text)
    assert links.recommend(academic.model, 1, sources=tmp_path / "ids.txt").height == expected


@pytest.mark.parametrize("write", [pl.DataFrame.write_parquet, pl.DataFrame.write_ndjson])
def test_a_format_that_names_its_columns_loses_no_id(academic, tmp_path, write):
    path = tmp_path / ("ids.parquet" if write is pl.DataFrame.write_parquet else "ids.jsonl")
    write(pl.DataFrame({"who": ["A7", "A8"]}), path)
    assert links.recommend(academic.model, 1, sources=path)["author"].to_list() == ["A7", "A8"]


def test_whole_number_ids_are_not_mistaken_for_row_numbers_or_floats(tmp_path, capsys):
    model = links.fit(pl.DataFrame({"user": np.arange(40) % 7, "item": np.arange(40) % 11}))
    numbered = pl.DataFrame({"index": [0, 1], "who": [5, 3], "what": [2, 9]})
    assert links.recommend(model, 1, sources=numbered.drop("what"))["user"].to_list() == ["5", "3"]
    assert links.predict(model, numbered).select("user", "item", "index").rows() == [("5", "2", 0), ("3", "9", 1)]
    numbered.write_csv(tmp_path / "bare.csv", include_header=False)
    links.predict(model, tmp_path / "bare.csv")
    assert "counts from 0" in capsys.readouterr().err
    floats = pl.DataFrame({"user": ["5.0"], "item": ["2"]})
    for arguments in ({"history": floats}, {"sources": floats["user"]}):
        with pytest.raises(InputError, match=r"'5\.0' where the model has '5'"):
            links.recommend(model, **arguments)


def test_new_nodes_by_content_by_side_edges_and_by_history():
    simulation = simulate(300, 1_500, 12_000)
    reads, is_every_tenth = simulation.tables["reads"], pl.all().str.slice(1).cast(int) % 10 == 0
    new = reads.select(is_every_tenth)
    model = links.fit(
        replace(simulation, tables=simulation.tables | {"reads": reads.filter(~new["author"] & ~new["paper"])}).graph(),
        settings={"rounds": 3},
    )

    cold = reads.filter(new["paper"] & ~new["author"])
    non_edges = cold.with_columns(pl.col("paper").shuffle(0)).join(reads, on=PAIR_COLUMNS, how="anti")
    scores = links.predict(model, pl.concat([cold, non_edges]))["score"].to_numpy()
    assert compute_auc(np.arange(len(scores)) < cold.height, scores) > 0.8
    assert count_hits(links.recommend(model), cold) > 10

    new_author_reads = reads.filter(new["author"] & ~new["paper"]).sample(fraction=1, shuffle=True, seed=0)
    history, later, authors = new_author_reads[200:], new_author_reads[:200], new_author_reads["author"].unique().sort()
    popular = links.recommend(model, sources=["nobody"]).drop("author").join(authors.to_frame(), how="cross")
    by_coauthors = links.recommend(model, sources=authors)
    folded = links.recommend(model, sources=authors, history=history)
    assert count_hits(folded, later) > count_hits(by_coauthors, later) > 1.5 * count_hits(popular, later)
    assert count_hits(folded, history) == 0
    assert links.recommend(model, sources=authors).equals(by_coauthors)


def test_history_with_non_edges_or_swapped_columns_is_rejected(academic):
    with pytest.raises(InputError, match="only 0 and 1"):
        links.fold_in(academic.model, academic.pairs)
    with pytest.raises(InputError, match="should be author, then paper"):
        links.fold_in(academic.model, academic.pairs.select(a="paper", b="author"))


def test_contributions_add_up_and_every_path_is_in_the_graph(academic):
    tables = {name: set(table.rows()) for name, table in academic.simulation.tables.items()}
    tables["coauthors"] |= {row[::-1] for row in tables["coauthors"]}
    paths = 0
    for author, paper, score in (
        links.predict(academic.model, academic.pairs[:25]).select(*PAIR_COLUMNS, "score").rows()
    ):
        result = links.explain(academic.model, author, paper)
        assert result.contributions["value"].sum() == pytest.approx(np.log(score / (1 - score)), abs=1e-4)
        for path in result.paths:
            paths += 1
            assert all((left, right) in tables[name] for left, name, right in path.edges)
            nodes = [node for left, _, right in path.edges for node in (left, right)]
            assert {node for node in nodes if nodes.count(node) == 1} == {author, paper}
            assert all(node in path.text for node in nodes)
    assert paths > 50


def test_explained_lists_add_up_to_their_scores(academic, lists):
    result = links.recommend(academic.model, sources=["A7"], explain=True)
    np.testing.assert_allclose(
        result.select("^from .*$").sum_horizontal(), lists.filter(author="A7")["score"], atol=1e-6
    )
    assert result["because"].count() > 15


def test_a_row_of_weight_zero_is_no_edge_in_history_or_in_a_test_file(tmp_path):
    table = pl.DataFrame({"user": list("aabbc"), "item": list("xyyzz"), "stars": [3, 4, 5, 1, 2]})
    graph, new_rows = (
        read_graph(table, weight="stars"),
        pl.DataFrame({"user": "d", "item": ["x", "z"], "Stars": [0, 4]}),
    )
    links.fit(graph, tmp_path / "m")
    assert set(links.recommend(tmp_path / "m", sources={"d"}, history=new_rows)["item"]) == {"x", "y"}
    protocol = make_protocol(graph, "edges", None, new_rows.with_columns(user=pl.Series(["c", "a"])), None)
    assert (protocol.hidden.edge_count, protocol.labels.tolist()) == (1, [False, True])
