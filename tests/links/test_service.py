"""Filters, reasons, similar targets, audiences, embeddings and updates."""

import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from lacunary import InputError, links
from lacunary.graph import read_graph

PAIR_COLUMNS = ["customer", "product"]


def join_attributes(shop, lists, column="product"):
    return lists.join(
        shop.data.products.select("aisle", "brand", **{column: "product"}), on=column, maintain_order="left"
    )


def test_filters_act_before_retrieval_and_quotas_hold(shop):
    lists = join_attributes(
        shop, shop.model.recommend(4, sources=["C1", "nobody"], where=["aisle=Tea", "aisle=yarn", "brand=A"])
    )
    assert (lists.height, set(lists["brand"])) == (8, {"A"})
    assert set(lists["aisle"]) <= {"tea", "yarn"}
    narrow = replace(
        shop.model, engine=replace(shop.model.engine, generator=replace(shop.model.engine.generator, size=20))
    )
    varied = join_attributes(shop, narrow.recommend(10, at_most={"aisle": 1}))
    assert varied.n_unique(["customer", "aisle"]) == varied.height == 10 * shop.model.view.shape[0]
    assert narrow.recommend(10, sources=["C7"], at_most="aisle=1").equals(
        varied.filter(customer="C7").drop("aisle", "brand")
    )
    for rule, cause in (
        ({"where": {"colour": "red"}}, "Choose from"),
        ({"at_most": ["brand=0"]}, "at least 1"),
        ({"where": "tea"}, "no `=`"),
    ):
        with pytest.raises(InputError, match=cause):
            shop.model.recommend(**rule)


def test_pair_filter_applies_only_to_its_sources(shop, tmp_path):
    unfiltered = shop.model.recommend(5, sources=["C1", "C2"])
    pairs = unfiltered.filter(customer="C1").select(PAIR_COLUMNS)[2:4]
    pairs.write_csv(tmp_path / "own.csv", include_header=False)
    for table in (pairs, tmp_path / "own.csv"):
        only, excluded = (
            shop.model.recommend(5, sources=["C1", "C2"], **{rule: table}) for rule in ("only", "exclude")
        )
        assert set(only.filter(customer="C1")["product"]) == set(pairs["product"])
        assert excluded.join(pairs, on=PAIR_COLUMNS).is_empty()
        assert only.filter(customer="C2").equals(unfiltered.filter(customer="C2"))
        assert excluded.filter(customer="C2").equals(unfiltered.filter(customer="C2"))


def test_reason_cites_only_products_that_the_customer_bought(shop):
    lists = shop.model.recommend(5, sources=["C1", "C2", "C3"], explain=True)
    cited = lists.select("customer", "because", product="because_of").join(
        shop.data.orders.select(PAIR_COLUMNS).unique(), on=PAIR_COLUMNS
    )
    named = cited.join(shop.data.products, on="product")
    assert (named["because"] == "because you bought " + named["name"]).sum() == 15
    assert lists.columns[-1] == "name"


def test_friends_are_counted_and_never_named(academic):
    lists = academic.model.recommend(sources=[f"A{index}" for index in range(20)], explain=True)
    assert lists["because"].str.contains(r"because \d+ of your coauthors read it").any()
    assert not lists["because"].str.contains(r"A\d").any()
    friends = links.fit(read_graph([("a", "b"), ("a", "c"), ("b", "d"), ("c", "d")], directed=False))
    assert friends.recommend(sources=["a"], explain=True)["because"].to_list() == ["2 connections in common"]
    chain = links.fit(read_graph([("a", "b"), ("b", "c"), ("c", "d")], directed=False))
    assert chain.recommend(sources=["a"], only=["d"], explain=True)["because"][0].startswith(
        "because you are connected"
    )


def test_similar_targets_are_specific_and_from_the_same_category(shop):
    result = shop.model.similar(5)
    assert result.columns == ["product", "similar", "rank", "score", "name"]
    assert result.height == 5 * 300
    assert not (result["product"] == result["similar"]).any()
    assert (join_attributes(shop, result)["aisle"] == join_attributes(shop, result, "similar")["aisle"]).mean() > 0.4
    assert result["similar"].value_counts()["count"].max() < 60
    assert shop.model.similar(5, targets=["P8"]).equals(result.filter(product="P8"))


def test_an_audience_is_the_sources_that_predict_scores_highest(shop):
    result = shop.model.audience(5, targets=["P8"])
    scored = shop.model.predict(pl.DataFrame({"customer": shop.model.graph.ids["customer"], "product": "P8"}))
    assert (
        result["score"].to_list()
        == scored.filter(pl.col("score") < 1)["score"].top_k(5).sort(descending=True).to_list()
    )
    assert result.columns == ["product", "customer", "rank", "score"]


def test_vectors_put_a_customer_near_their_products(shop):
    customers, products = (shop.model.embed(kind) for kind in PAIR_COLUMNS)
    dots = customers.drop("id").to_numpy() @ products.drop("id").to_numpy().T
    assert products["id"].equals(shop.model.graph.ids["product"], check_names=False)
    assert dots[shop.model.relation.get_endpoints()].mean() > dots.mean() + dots.std()


def test_node_without_embedding_is_logged(capsys):
    ratings = pl.DataFrame({"user": list("aabbc"), "film": list("xyxyz"), "stars": [5, 5, 4, 5, 1]})
    vectors = links.fit(ratings).embed("film")
    assert not any(vectors.filter(id="z").row(0)[1:])
    assert "Zero vectors go to 1 film node " in capsys.readouterr().err


def test_update_adds_and_deletes_nodes_and_lists_new_targets(shop, tmp_path, capsys):
    new = shop.data.products[:15].with_columns(product="new " + pl.col("product"))
    orders = pl.concat([shop.data.orders, shop.later_orders]).filter(pl.col("customer") != "C1")
    replace(shop.data, orders=orders, products=pl.concat([shop.data.products, new])).write(tmp_path / "today")
    links.update(shop.directory / "model", tmp_path / "today", tmp_path / "model")
    assert "15 new and 0 deleted product" in (notes := capsys.readouterr().err)
    assert "refit" not in notes
    model = links.load(tmp_path / "model")
    assert model.engine.ranker == shop.model.engine.ranker
    assert "C1" not in model.graph.ids["customer"]
    lists = model.recommend(10)
    assert lists.join(orders, on=PAIR_COLUMNS).is_empty()
    assert lists["product"].str.starts_with("new").mean() == pytest.approx(15 / 315, abs=0.015)
    assert model.similar(1, targets=["new P4"])["similar"].to_list() == ["P4"]
    old, today = (version.engine.extractor.learned["content"]["target-vectors"] for version in (shop.model, model))
    np.testing.assert_allclose(today[model.graph.find_indices("product", new["product"])], old[:15], atol=1e-5)


def test_incremental_update_matches_full_update_and_large_change_asks_for_refit(shop, capsys):
    all_data = replace(shop.data, orders=pl.concat([shop.data.orders, shop.later_orders]))
    added = shop.model.update(shop.later_orders, add=True)
    assert added.recommend(3).drop("score").equals(shop.model.update(all_data.graph()).recommend(3).drop("score"))
    with pytest.raises(InputError, match="add=True"):
        shop.model.update(shop.later_orders)
    added.update(shop.data.orders.with_columns(customer="other " + pl.col("customer")), add=True)
    assert "A refit is due" in capsys.readouterr().err


def test_update_keeps_trees_and_adapts_to_later_events(shop):
    """After the fit, every customer buys the bestsellers."""
    model, orders = shop.model, shop.data.orders
    bestsellers = orders["product"].value_counts().sort("count", "product").tail(8).select("product")
    bestseller_orders = (
        orders.select("customer").unique().join(bestsellers, how="cross").with_columns(date=pl.date(2025, 7, 1))
    )
    ranker = model.update(bestseller_orders, add=True).engine.ranker
    assert ranker.boosters[:-1] == model.engine.ranker.boosters
    refreshed = replace(model, engine=replace(model.engine, ranker=ranker))
    before, after = (version.recommend(3).join(bestsellers, on="product").height for version in (model, refreshed))
    assert after > 1.5 * before
    assert model.update(bestseller_orders.head(100), add=True).engine.ranker == model.engine.ranker
    assert len(refreshed.update(bestseller_orders, add=True).engine.ranker.boosters) == 2


def test_each_command_writes_its_table(shop, tmp_path, lacunary):
    model, output_path = shop.directory / "model", tmp_path / "out.csv"
    (tmp_path / "ids.csv").write_text("product\nP3\n")
    for arguments, rows in (
        (["similar", model, "--for", tmp_path / "ids.csv", "-k", 4, "--where", "aisle=tea"], 4),
        (["audience", model, "--for", tmp_path / "ids.csv", "-k", 6], 6),
        (["embed", model, "--type", "product"], 300),
        (["recommend", model, "-k", 9, "--at-most", "brand=1", "--new-only"], 6 * shop.model.view.shape[0]),
    ):
        assert lacunary("links", *arguments, "-o", output_path).status == 0
        assert pl.read_csv(output_path).height == rows
    shop.later_orders.write_csv(output_path, separator=";", include_header=True)
    assert lacunary("links", "update", model, output_path, "-o", tmp_path / "next", "--add").status == 0
    assert links.load(tmp_path / "next").relation.edge_count > shop.model.relation.edge_count


@pytest.mark.parametrize("names", [("score", "score_id"), ("from peers", "^a.*$"), ("name", "similar")])
def test_input_column_names_do_not_clash_with_output_columns(names):
    table = pl.DataFrame(dict(zip(names, (list("aabbc"), list("xyyzz")), strict=True)))
    model = links.fit(table)
    assert model.recommend(1, explain=True)[:, :2].rows()[0] == ("a", "z")
    assert model.predict(table.with_columns(predicted=1, input_predicted=2)).width == 6
    assert model.similar(1).height == 3


def test_scoring_imports_no_training_library(shop):
    code = "import sys; from lacunary import links; m = links.load(sys.argv[1]); m.recommend(1, sources=['C1']); "
    code += "m.predict([('C1', 'P2')]); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code, shop.directory / "model"], capture_output=True, text=True, check=True
    )
    assert not re.findall(r"\b(lightgbm|sklearn|implicit|pandas|matplotlib|torch)\b", loaded.stdout)
