"""Later input is read with the schema of the fit, or rejected."""

import numpy as np
import polars as pl
import pytest
from fastapi.testclient import TestClient

from lacunary import InputError, links
from lacunary.graph import Attributes, Edges, build_graph
from lacunary.server import create_app

FAST_SETTINGS = {"rounds": 1}


@pytest.fixture(scope="module")
def log():
    """Users and items have overlapping integer ids, and half of the events have the rating 0 for "not rated"."""
    rng = np.random.default_rng(0)
    columns = {"user": rng.integers(100, size=3_000), "item": rng.integers(150, size=3_000)}
    ratings = rng.integers(5, 11, size=3_000) * rng.integers(2, size=3_000)
    return pl.DataFrame(columns | {"rating": ratings, "time": 1_700_000_000 + np.arange(3_000)})


@pytest.fixture(scope="module")
def model(log, tmp_path_factory):
    directory = tmp_path_factory.mktemp("schema") / "model"
    links.fit(log, directory, time_unit="s", settings=FAST_SETTINGS)
    return links.load(directory)


@pytest.mark.parametrize("names", [("UserID", "ItemID"), ("customer_id", "product_id"), ("who", "item_id")])
def test_pair_columns_match_by_name_in_any_style_and_order(model, names):
    pairs = pl.DataFrame({"user": [1, 2, 3], "item": [7, 8, 9]})
    renamed = pairs.select(pl.col("item").alias(names[1]), pl.col("user").alias(names[0]))
    assert model.predict(renamed).equals(model.predict(pairs))


@pytest.mark.parametrize("names", [("sku", "recipient"), ("a", "b"), ("product", "b")])
def test_exclusions_with_exchanged_columns_never_apply_to_everyone(shop, names):
    lists = shop.model.recommend(3, sources=["C1", "C2"])
    sent = pl.DataFrame({names[0]: [lists["product"][3]], names[1]: ["C1"]})
    if names == ("a", "b"):
        with pytest.raises(InputError, match="'a' holds product ids"):
            shop.model.recommend(3, exclude=sent)
    else:
        assert shop.model.recommend(3, sources=["C2"], exclude=sent).equals(lists[3:])


@pytest.mark.parametrize(
    ("change", "cause"), [({"time": pl.col("time") * 1_000}, "unit of the fit"), ({"rating": 80}, "scale of the fit")]
)
def test_other_time_unit_or_rating_scale_is_rejected_everywhere(model, log, change, cause):
    rows = log.with_columns(item=pl.col("item").reverse(), **change)
    event = {"target": "3", "time": rows["time"][0], "rating": rows["rating"][0]}
    response = TestClient(create_app(model), base_url="http://localhost").post("/recommend", json={"history": [event]})
    assert response.status_code == 422 and cause in response.json()["detail"]
    for call in (
        lambda: model.recommend(history=rows),
        lambda: model.update(rows, add=True),
        lambda: links.evaluate(log, test=rows),
    ):
        with pytest.raises(InputError, match=cause):
            call()


def test_time_unit_and_unrated_code_of_the_fit_apply_to_later_rows(log):
    model = links.fit(log.with_columns(pl.col("time") * 1_000), time_unit="ms", settings=FAST_SETTINGS)
    row = pl.DataFrame({"user": ["new"], "item": [3], "rating": [0], "time": [1_700_005_000_000]})
    relation = model.update(row, add=True).relation
    assert (relation.edge_count, relation.times.max()) == (model.relation.edge_count + 1, 1_700_005_000)
    assert model.recommend(sources=["new"], history=row).equals(
        model.recommend(sources=["new"], history=row.drop("rating", "time").with_columns(time=row["time"]))
    )


def test_headerless_file_is_read_like_the_headerless_training_file(log, tmp_path):
    for name, rows in (("train", log[:2_900]), ("later", log[2_900:])):
        rows.select("item", "user").write_csv(tmp_path / f"{name}.csv", include_header=False)
    links.fit(tmp_path / "train.csv", tmp_path / "model", columns=["column2", "column1"], settings=FAST_SETTINGS)
    model = links.load(tmp_path / "model")
    assert model.predict(tmp_path / "later.csv")["source"].cast(int).equals(log[2_900:]["user"], check_names=False)
    assert model.update(tmp_path / "later.csv", add=True).relation.edge_count == log.n_unique(["user", "item"])


def test_word_as_the_filter_value_of_a_numeric_column_is_rejected(log):
    prices = Attributes(file=pl.DataFrame({"item": range(150), "price": np.arange(150) / 2}))
    model = links.fit(build_graph({"rated": Edges(file=log)}, {"item": prices}), settings=FAST_SETTINGS)
    with pytest.raises(InputError, match="'price' holds numbers, and cannot equal 'cheap'"):
        model.recommend(where={"price": "cheap"})


def test_ids_that_lost_their_leading_zeros_are_rejected(log):
    model = links.fit(log.with_columns(pl.col("item").cast(str).str.zfill(5)), settings=FAST_SETTINGS)
    with pytest.raises(InputError, match="'34' where the model has '00034'"):
        model.recommend(exclude=[34])
