"""Data that arrives after the fit, in the forms that nightly jobs produce."""

import numpy as np
import polars as pl
import pytest

from lacunary import InputError, links
from lacunary.graph import read_graph
from lacunary.links.inputs.history import read_query_events

TRAINING_ROWS = {"user": ["1", "1", "2", "2", "3"], "item": ["a", "b", "b", "c", "a"]}


@pytest.mark.parametrize(("fitted", "later"), [("", ".0"), (".0", "")])
def test_ids_that_gain_or_lose_a_decimal_point_are_rejected(fitted, later):
    model = links.fit(pl.DataFrame(TRAINING_ROWS).with_columns(pl.col("user") + fitted))
    rows = pl.DataFrame({"user": [f"1{later}"], "item": ["c"]})
    for call in (lambda: model.update(rows, add=True), lambda: model.recommend(history=rows)):
        with pytest.raises(InputError, match="Spell the ids alike"):
            call()


@pytest.mark.parametrize(("fitted", "month"), [("31/10/2011 09:00", 12), ("10/31/2011 09:00", 1)])
def test_ambiguous_dates_use_the_format_of_the_fit(fitted, month, tmp_path):
    links.fit(pl.DataFrame(TRAINING_ROWS).with_columns(date=pl.lit(fitted)), tmp_path / "model")
    rows = pl.DataFrame({"user": ["3"], "item": ["c"], "date": ["01/12/2012 10:33"]})
    assert links.recommend(tmp_path / "model", 1, sources=["3"], history=rows)["item"].to_list() == ["b"]
    model = links.update(tmp_path / "model", rows, add=True)
    assert pl.from_epoch(pl.Series(read_query_events(rows, model.view)[1].times).cast(int)).dt.month()[0] == month


def test_date_format_also_parses_times_of_day():
    rows = pl.DataFrame({"user": ["3"], "item": ["c"], "date": ["02/01/1970 00:01"]})
    assert read_graph(rows, time_format="%d/%m/%Y").get_relation().times[0] == 86_460


def test_far_future_timestamp_does_not_change_other_scores(shop, capsys):
    pairs = shop.later_orders.select("customer", "product").filter(
        pl.col("customer") != "C1", pl.col("product") != "P1"
    )
    row = shop.data.orders.tail(1).with_columns(customer=pl.lit("C1"), product=pl.lit("P1"))
    right, wrong = (shop.model.update(batch, add=True) for batch in (row, row.with_columns(date=pl.date(2101, 1, 1))))
    np.testing.assert_allclose(wrong.predict(pairs)["score"], right.predict(pairs)["score"], atol=0.01)
    assert "far after all others" in capsys.readouterr().err


@pytest.mark.parametrize("with_orders", [False, True])
def test_new_products_alone_can_be_added(shop, tmp_path, with_orders):
    shop.data.products.tail(2).with_columns(product="new " + pl.col("product")).write_csv(tmp_path / "new.csv")
    shop.later_orders.head(5).write_csv(tmp_path / "day.csv")
    orders = '[relations.bought]\nfile = "day.csv"\nsource = "customer"\ntarget = "product"\ntime = "date"\n'
    (tmp_path / "graph.toml").write_text(orders * with_orders + '[features.product]\nfile = "new.csv"\n')
    model = shop.model.update(tmp_path, add=True)
    assert model.similar(1, targets=["new P299"])["similar"].to_list() == ["P299"]


def test_new_rows_never_replace_the_whole_data():
    rows = pl.DataFrame(TRAINING_ROWS).with_columns(time=1)
    with pytest.raises(InputError, match="add=True"):
        links.fit(rows).update(rows.head(1).with_columns(item=pl.lit("c"), time=2))


def test_earlier_lists_can_be_excluded(shop):
    earlier = shop.model.recommend(2, sources=["C1", "C2"], explain=True).with_columns(pl.lit(0).alias("from baseline"))
    later = shop.model.recommend(2, sources=["C1", "C2"], exclude=earlier)
    assert later.height == 4
    assert later.join(earlier, on=["customer", "product"]).is_empty()
