"""`update` loses no data: shrinkage, concurrency, retries, kills, partial features and deletions."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from lacunary import InputError, links
from lacunary.graph import Attributes, Edges, build_graph

COMMAND = [sys.executable, "-m", "lacunary", "links", "update"]
RELATION_TOML = '[relations.buys]\nfile = "buys.csv"\nsource = "customer"\ntarget = "product"\n'
FEATURES_TOML = '[features.product]\nfile = "products.csv"\n'
RNG = np.random.default_rng(0)
ORDERS = pl.DataFrame(
    {
        "customer": [f"C{index}" for index in RNG.integers(30, size=300)],
        "product": [f"P{index}" for index in RNG.integers(40, size=300)],
        "quantity": RNG.integers(2, 5, size=300),
        "date": [date(2025, 1, 1) + timedelta(index // 5) for index in range(300)],
    }
)
PRODUCTS = pl.DataFrame(
    {
        "product": [f"P{index}" for index in range(40)],
        "name": ["Zebulon quince jelly", *(f"Plain article {index}" for index in range(1, 40))],
        "aisle": ["Xanadu", *["tea", "soap", "7"] * 13],
        "price": np.arange(40) + 0.5,
    }
)
RETURN = ORDERS.head(1).with_columns(quantity=-1, date=date(2025, 4, 1))


def build_shop(orders=ORDERS, products=PRODUCTS, **relations):
    buys = Edges(file=orders, weight="quantity")
    return build_graph({"buys": buys, **relations}, {"product": Attributes(file=products)})


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def build_batch(customer):
    return pl.DataFrame({"customer": customer, "product": "P1", "quantity": 1, "date": date(2025, 4, 1)})


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    return links.fit(build_shop(), tmp_path_factory.mktemp("update") / "model", settings={"rounds": 1})


@pytest.fixture
def directory(fitted, tmp_path):
    return shutil.copytree(fitted.directory, tmp_path / "model")


def test_data_that_lacks_most_edges_is_rejected_unless_allowed(tmp_path, lacunary):
    links.fit(ORDERS, model := tmp_path / "model", settings={"rounds": 1})
    before = read_files(model)
    ORDERS[[0, 150, 299]].write_csv(few := tmp_path / "few.csv")
    run = lacunary("links", "update", model, few, "-o", model)
    assert run.status == 2 and "--add" in run.err and "--allow-shrink" in run.err
    assert read_files(model) == before
    assert lacunary("links", "update", model, few, "-o", model, "--allow-shrink").status == 0
    assert links.load(model).relation.edge_count == 3


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (lambda: build_shop(ORDERS.with_columns(customer="other" + pl.col("customer"))), "relation 'buys'"),
        (lambda: build_shop(products=PRODUCTS.head(5)), "values in the column 'name'"),
        (lambda: build_shop(products=PRODUCTS.drop("aisle")), "values in the column 'aisle'"),
    ],
)
def test_replaced_ids_and_truncated_features_are_rejected(fitted, graph, message):
    with pytest.raises(InputError, match=message):
        fitted.update(graph())


def test_truncated_side_relation_is_rejected():
    views = ORDERS.select("customer", pl.col("product").reverse())
    model = links.fit(build_shop(views=Edges(file=views)), settings={"rounds": 1})
    with pytest.raises(InputError, match="relation 'views'"):
        model.update(build_shop(views=Edges(file=views.head(9))))


def test_concurrent_processes_apply_both_batches(directory, tmp_path):
    for name in "ab":
        build_batch(name).write_csv(tmp_path / f"{name}.csv")
    runs = [
        subprocess.Popen([*COMMAND, directory, tmp_path / f"{name}.csv", "-o", directory, "--add"]) for name in "ab"
    ]
    assert [run.wait() for run in runs] == [0, 0]
    assert {"a", "b"} <= set(links.load(directory).graph.ids["customer"])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "b.csv", "model"]


def test_concurrent_threads_with_one_loaded_model_apply_all_batches(directory):
    model = links.load(directory)
    list(ThreadPoolExecutor(4).map(lambda name: model.update(build_batch(name), directory, add=True), "abcd"))
    assert set("abcd") <= set(links.load(directory).graph.ids["customer"])


def test_retried_batch_changes_nothing_in_any_format_or_order(directory, tmp_path, capsys):
    batch = pl.concat([RETURN, build_batch("a")], how="vertical_relaxed")
    links.update(directory, batch, directory, add=True)
    links.update(directory, build_batch("b"), directory, add=True)
    before = read_files(directory)
    batch.reverse().write_csv(tmp_path / "retry.csv", separator=";")
    for retry in (batch, tmp_path / "retry.csv"):
        capsys.readouterr()
        links.update(directory, retry, directory, add=True)
        assert "unchanged" in capsys.readouterr().err
        assert read_files(directory) == before


def test_rows_of_the_fit_are_not_added_again(shop):
    assert shop.model.update(shop.data.orders.tail(50), add=True) is shop.model


def test_same_purchase_on_another_day_is_added_though_the_model_stores_no_times(fitted):
    assert fitted.relation.clock is None
    model = fitted.update(build_batch("a"), add=True)
    model = model.update(build_batch("a").with_columns(date=date(2025, 4, 2)), add=True)
    assert model.relation.matrix[model.graph.lookup_indices("customer", ["a"])].sum() == 2


@pytest.mark.parametrize("directed", [True, False])
def test_untimed_weights_are_added_once_unless_batch_ids_differ(directed):
    edges = pl.DataFrame({"a": ["x", "y", "z"], "b": ["y", "z", "w"], "n": 1})
    model = links.fit(edges, weight="n", same_type=True, directed=directed)
    assert model.update(edges, add=True) is model
    once = model.update(edges.head(1), add=True, batch_id="monday")
    assert once.relation.matrix.max() == 2
    assert once.update(edges.head(1), add=True) is once
    assert once.update(edges.tail(1), add=True, batch_id="monday") is once
    assert once.update(edges.head(1), add=True, batch_id="tuesday").relation.matrix.max() == 3


def test_batch_id_is_stored_and_requires_add(directory):
    links.update(directory, build_batch("a"), directory, add=True, batch_id="day 1")
    assert "b" not in links.update(directory, build_batch("b"), add=True, batch_id="day 1").graph.ids["customer"]
    with pytest.raises(InputError, match="add=True"):
        links.update(directory, build_shop(), batch_id="day 2")


@pytest.mark.parametrize("text", ["customer,product,quantity,date\n", "Customer;Product;Quantity;Date", "", "\n"])
@pytest.mark.parametrize("source", ["buys.csv", "graph.toml"])
def test_empty_batch_changes_nothing(directory, tmp_path, lacunary, text, source):
    (tmp_path / "buys.csv").write_text(text)
    (tmp_path / "products.csv").write_text("product,price\n")
    (tmp_path / "graph.toml").write_text(RELATION_TOML + FEATURES_TOML)
    before = read_files(directory)
    for output in (directory, tmp_path / "copy"):
        run = lacunary("links", "update", directory, tmp_path / source, "-o", output, "--add")
        assert run.status == 0 and "no rows" in run.err
        assert links.recommend(output).equals(links.recommend(directory))
    assert read_files(directory) == before


def test_empty_part_does_not_hide_the_other_parts(fitted, tmp_path):
    (tmp_path / "part-0.csv").write_text("\n")
    build_batch("a").write_csv(tmp_path / "part-1.csv")
    assert "a" in fitted.update(tmp_path, add=True).graph.ids["customer"]


def test_one_row_without_a_header_is_not_an_empty_batch(tmp_path):
    model = links.fit(pl.DataFrame({"customer": ["ann", "bob"], "product": ["tea", "jam"]}))
    (tmp_path / "row.csv").write_text("ann,jam\n")
    with pytest.raises(InputError, match="header=False"):
        model.update(tmp_path / "row.csv", add=True)


def test_same_whole_data_changes_nothing(fitted):
    assert fitted.update(build_shop(ORDERS.reverse())) is fitted
    graph = build_shop(pl.concat([ORDERS, build_batch("a")], how="vertical_relaxed"))
    once = fitted.update(graph)
    assert once is not fitted and once.update(graph) is once


@pytest.mark.parametrize(
    "patch",
    [
        "atomic._flush_file = kill",
        "shutil.rmtree = kill",
        "atomic._swap_paths = lambda *_: False; rename = Path.rename; Path.rename = lambda *a: kill(rename(*a))",
    ],
    ids=["while-writing", "after-the-swap", "between-two-renames"],
)
def test_kill_and_rerun_equal_one_clean_run(directory, tmp_path, patch):
    RETURN.write_csv(batch := tmp_path / "batch.csv")
    links.update(directory, batch, tmp_path / "expected", add=True)
    code = (
        "import os, shutil, sys; from pathlib import Path; from lacunary import links; "
        "from lacunary.io.output import atomic; kill = lambda *_, **__: os.kill(os.getpid(), 9); "
        f"{patch}; links.update(sys.argv[1], sys.argv[2], sys.argv[1], add=True)"
    )
    assert subprocess.run([sys.executable, "-c", code, directory, batch]).returncode == -signal.SIGKILL
    links.update(directory, batch, directory, add=True)
    assert read_files(directory) == read_files(tmp_path / "expected")
    assert sorted(os.listdir(tmp_path)) == ["batch.csv", "expected", "model"]  # noqa: PTH208


def test_added_feature_cells_replace_only_themselves(fitted, tmp_path):
    (tmp_path / "graph.toml").write_text(FEATURES_TOML)

    def add_features(model, text):
        (tmp_path / "products.csv").write_text(text)
        return model.update(tmp_path, add=True)

    model = add_features(fitted, "product,Price\nP1,99\n")
    model = add_features(model, "product,aisle,price\nP1,7,\nP2,,5\n")
    rows = model.graph.features["product"].frame[model.graph.lookup_indices("product", ["P1", "P2"])].rows()
    assert rows == [("Plain article 1", "7", 99), ("Plain article 2", "soap", 5)]
    assert add_features(model, "product,price\nP2,5\n") is model
    with pytest.raises(InputError, match="'free' is not a number"):
        add_features(model, "product,price\nP2,free\n")


def test_deleted_node_leaves_every_file(directory):
    def read_text():
        texts = [path.read_bytes().lower() for path in directory.iterdir()]
        return b"".join(
            texts + [pl.read_parquet(path).write_csv().lower().encode() for path in directory.glob("*.parquet")]
        )

    assert b"zebulon" in read_text() and b"xanadu" in read_text()
    model = links.update(directory, build_shop(ORDERS.filter(pl.col("product") != "P0"), PRODUCTS[1:]), directory)
    assert b"zebulon" not in read_text() and b"xanadu" not in read_text()
    assert links.recommend(directory).equals(model.recommend())


def test_moved_id_columns_and_other_time_units_are_rejected(shop):
    with pytest.raises(InputError, match="'mycustomers' would be read as 'product'"):
        shop.model.update(shop.later_orders.head(5).select(a="product", mycustomers="customer", date="date"), add=True)
    with pytest.raises(InputError, match="unit of the fit"):
        shop.model.update(shop.later_orders.with_columns(pl.col("date").dt.epoch("ms")), add=True)


@pytest.mark.parametrize(
    "columns",
    [
        {"a": "product", "b": "customer"},
        {"customer": "product", "product": "customer"},
        {"customer": pl.format("r{}", pl.int_range(pl.len())), "product": "customer"},
    ],
)
def test_ids_in_the_wrong_column_are_rejected(shop, columns):
    batch = shop.later_orders.select(**columns, date="date")
    with pytest.raises(InputError, match="column holds ids of"):
        shop.model.update(batch, add=True)


def test_reused_batch_id_names_the_events_that_it_skips(shop, capsys):
    model = shop.model.update(shop.later_orders[:20], add=True, batch_id="1")
    model.update(shop.later_orders[:20], add=True, batch_id="1")
    assert "lacks" not in capsys.readouterr().err
    assert model.update(shop.later_orders[:50], add=True, batch_id="1").relation.edge_count == model.relation.edge_count
    assert "lacks 30 events" in capsys.readouterr().err


def test_pickled_model_keeps_its_attributes_and_names(shop):
    copy = pickle.loads(pickle.dumps(shop.model))
    options = {"sources": ["C1"], "where": {"aisle": "tea"}, "explain": True}
    assert copy.recommend(3, **options).equals(shop.model.recommend(3, **options))
    assert copy.update(shop.later_orders, add=True).relation.edge_count > copy.relation.edge_count


def test_renamed_and_moved_id_columns_are_matched_by_name(shop):
    batch = shop.later_orders.select(loan_id=pl.int_range(pl.len()), item="product", patron="customer", date="date")
    expected = shop.model.update(shop.later_orders, add=True)
    assert shop.model.update(batch, add=True).recommend(3).equals(expected.recommend(3))
