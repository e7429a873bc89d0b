"""The inference of an edge table's roles from its names, values and positions."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import lacunary
from lacunary import InputError
from lacunary.graph import Edges, build_graph, read_graph

ROW_COUNT = 300
SPELLINGS = {
    "user": ["user", "user_id", "UserID", "userId", "Customer ID", "visitorid", "household_key", "user_id:token"],
    "item": ["item", "item_id", "ProductID", "movieId", "SKU", "StockCode", "parent_asin", "item_id:token"],
    "rating": ["rating", "Stars", "RATING", "rating:float"],
    "time": ["timestamp", "ts", "event_time", "created_at", "unixReviewTime", "timestamp:float"],
}


def generate_log(seed=0):
    """Return a log whose user and item ids are overlapping integers, so that only names can tell them apart."""
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "user": rng.integers(40, size=ROW_COUNT),
            "item": rng.integers(60, size=ROW_COUNT),
            "rating": rng.integers(1, 6, size=ROW_COUNT),
            "time": 1_700_000_000 + rng.integers(10**6, size=ROW_COUNT),
        }
    )


def generate_unrelated_columns(rng):
    return {
        "order_id": rng.permutation(ROW_COUNT) + 5_000,
        "store_id": rng.integers(3, 9, size=ROW_COUNT),
        "price": rng.integers(100, 999, size=ROW_COUNT) / 100,
        "country": ["GB"] * ROW_COUNT,
        "comment": [f"text {index}" for index in rng.integers(50, size=ROW_COUNT)],
        "user_age": rng.integers(18, 80, size=ROW_COUNT),
        "product_category": rng.choice(["a", "b", "c"], ROW_COUNT),
    }


def list_events(graph):
    relation = graph.get_relation()
    events = relation.get_events()
    ends = graph.ids[relation.source].gather(events.sources), graph.ids[relation.target].gather(events.targets)
    return sorted(zip(*ends, *(values for values in (events.ratings, events.times) if values is not None), strict=True))


def generate_dates():
    return [date(2024, 1, 1) + timedelta(int(day)) for day in np.random.default_rng(0).integers(90, size=ROW_COUNT)]


@pytest.mark.parametrize("seed", range(60))
def test_permuted_respelled_and_extended_log_gives_the_same_graph(seed, tmp_path):
    rng, log = np.random.default_rng(seed), generate_log(seed)
    variant = log.rename({name: str(rng.choice(spellings)) for name, spellings in SPELLINGS.items()})
    variant = variant.with_columns(
        pl.Series(name, values) for name, values in generate_unrelated_columns(rng).items() if rng.random() < 0.4
    )
    variant.select(rng.permutation(variant.columns).tolist()).write_csv(tmp_path / "log.csv")
    assert list_events(read_graph(tmp_path / "log.csv")) == list_events(read_graph(log))


@pytest.mark.parametrize("has_header", [True, False])
def test_leading_dates_are_the_time_whatever_their_name(tmp_path, has_header):
    log = generate_log().select(when=pl.Series(generate_dates()), who="u" + pl.col("user").cast(str), what="item")
    log.write_csv(tmp_path / "log.csv", include_header=has_header)
    expected = read_graph(log, columns=["who", "what"], time="when")
    assert list_events(read_graph(tmp_path / "log.csv")) == list_events(expected)


def test_timestamps_and_coordinates_are_not_ids_in_a_headerless_table(tmp_path):
    log = generate_log().with_columns(
        pl.from_epoch("time").dt.to_string("%Y-%m-%dT%H:%M:%SZ"), lat=-pl.col("time") / 7e7
    )
    log.select("user", "time", "lat", pl.col("item") + 100).write_csv(
        tmp_path / "log.tsv", separator="\t", include_header=False
    )
    expected = {"column1": "source", "column2": "time", "column3": "not used", "column4": "target"}
    assert lacunary.inspect(tmp_path / "log.tsv")[0].columns == expected


@pytest.mark.parametrize("name", ["watch_time", "playtime", "tripduration"])
def test_duration_is_neither_an_id_nor_the_time(name):
    log = generate_log().select(pl.col("time").mod(500).alias(name), id_student="user", id_site="item")
    relation = read_graph(log, same_type=False).get_relation()
    assert (relation.columns, relation.time_column) == (("id_student", "id_site"), None)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["order_id", "product_id", "position", "size"], ("order_id", "product_id")),
        (["delta", "language", "user_id", "lexeme_id"], ("user_id", "lexeme_id")),
        (["user", "rating", "comment", "ID"], ("user", "ID")),
        (["user", "friend", "club_id", "x"], ("user", "friend")),
        (["user_id", "store_id", "ad_id", "x"], ("user_id", "ad_id")),
    ],
)
def test_unnamed_end_is_found_by_position_or_id_suffix(names, expected):
    table = pl.DataFrame(np.random.default_rng(0).integers(2, 50, size=(ROW_COUNT, 4)), names)
    assert read_graph(table, same_type=False).get_relation().columns == expected


def test_date_that_describes_the_item_is_not_the_time():
    log = generate_log().select("user", "item", release_date=pl.date(2000 + pl.col("item"), 1, 1))
    assert read_graph(log).get_relation().time_column is None


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["movie", "genre"], ("movie", "genre")),
        (["team", "player"], ("team", "player")),
        (["item", "user"], ("user", "item")),
        (["to_node", "from_node"], ("from_node", "to_node")),
        (["dst", "src"], ("src", "dst")),
    ],
)
def test_two_columns_are_exchanged_only_if_their_names_say_so(names, expected):
    table = pl.DataFrame(generate_log().select("user", "item").to_numpy(), names)
    assert read_graph(table, same_type=False).get_relation().columns == expected


def test_node_types_select_and_order_the_columns():
    log = (
        generate_log()
        .rename({"user": "household_id", "item": "product_id"})
        .with_columns(store_id=pl.col("rating") + 7)
    )
    for source, target in (("household", "product"), ("product", "customer"), ("store", "product")):
        relation = build_graph({"r": Edges(file=log, source=source, target=target)}).get_relation()
        assert relation.columns == tuple(f"{name.replace('customer', 'household')}_id" for name in (source, target))


@pytest.mark.parametrize("names", [["item_id", "product_id", "user"], ["x", "y", "item"]])
def test_split_evidence_gives_the_options_of_each_reading(names):
    table = generate_log().rename(dict(zip(["user", "item", "rating"], names, strict=True)))
    with pytest.raises(InputError, match=r'columns=\[.*time="time"; or columns=\['):
        read_graph(table)
    assert read_graph(table, column_types={names[0]: "id", names[2]: "id"}).get_relation().columns in (
        tuple(names[::2]),
        tuple(names[::-2]),
    )


@pytest.mark.parametrize("template", ["{}", "[{}]"])
@pytest.mark.parametrize("separator", [" ", ", ", "|"])
def test_cell_that_lists_ids_is_rejected(template, separator):
    lists = generate_log().group_by("user").agg(pl.col("item").cast(str).str.join(separator))
    with pytest.raises(InputError, match="holds a list of ids"):
        read_graph(lists.with_columns(item=pl.format(template, "item")))


@pytest.mark.parametrize(
    ("names", "target"),
    [(["artist", "track"], "artist"), (["track", "artist"], "track"), (["title", "movieId"], "movieId")],
)
def test_position_decides_between_equally_named_targets(names, target):
    table = generate_log().rename({"item": names[0], "rating": names[1]})
    assert read_graph(table).get_relation().columns == ("user", target)


def test_column_that_may_be_the_rating_is_named_and_not_used(capsys):
    assert read_graph(generate_log().rename({"rating": "overall"})).get_relation().disliked is None
    assert 'rating="overall"' in capsys.readouterr().err


def test_unique_id_of_a_side_relation_is_its_source():
    table = pl.DataFrame({"id": range(30), "genre": list("abc") * 10, "remark": list("xy") * 15})
    assert build_graph({"is": Edges(file=table, source="film", target="kind")}).get_relation().columns == (
        "id",
        "genre",
    )


def test_ratings_in_exponent_notation_are_ratings():
    log = generate_log()
    assert list_events(read_graph(log.with_columns(pl.format("{}.0E+00", "rating").alias("rating")))) == list_events(
        read_graph(log)
    )


@pytest.mark.parametrize(("lowest", "is_unrated"), [(5, True), (0, False)])
def test_only_isolated_zeros_mean_not_rated(lowest, is_unrated):
    rng = np.random.default_rng(0)
    log = generate_log().with_columns(rating=rng.integers(lowest, 11, ROW_COUNT) * (rng.random(ROW_COUNT) > 0.3))
    assert np.isnan(read_graph(log).get_relation().events.ratings).any() == is_unrated
    assert not np.isnan(read_graph(log, missing_values="none").get_relation().events.ratings).any()
    assert np.nanmin(read_graph(log, missing_values={"rating": 0}).get_relation().events.ratings) > 0


@pytest.mark.parametrize(("unit", "value"), [("s", 86_400), ("ms", 86_400_000), ("ns", 864e11), ("excel", 25_570)])
def test_time_unit_converts_numbers_to_dates(unit, value):
    relation = read_graph(pl.DataFrame({"user": ["a"], "item": ["x"], "time": [value]}), time_unit=unit).get_relation()
    assert (relation.clock, relation.times[0]) == ("dates", pytest.approx(86_400))


def test_inspect_prints_the_schema_and_writes_a_graph_that_reads_the_same(tmp_path, request):
    log = generate_log().select("time", "item", pl.lit("GB").alias("country"), "user", "rating")
    log.write_csv(tmp_path / "log.csv", separator=";")
    result = request.getfixturevalue("lacunary")("inspect", tmp_path / "log.csv", "-o", tmp_path / "out" / "graph.toml")
    assert [line.split() for line in result.out.splitlines()[1:6]] == [
        ["source", "user"],
        ["target", "item"],
        ["time", "time"],
        ["rating", "rating"],
        ["not", "used", "country"],
    ]
    assert list_events(read_graph(tmp_path / "out")) == list_events(read_graph(log))
    assert lacunary.inspect(tmp_path / "out")[0].columns["country"] == "not used"
    with pytest.raises(InputError, match="must be a new"):
        lacunary.inspect(tmp_path / "log.csv", tmp_path / "out" / "graph.toml")


@pytest.mark.parametrize(
    ("command", "role"),
    [
        (["links", "fit"], "source"),
        (["attrs", "complete"], "number"),
        (["fusion", "fit", "--model", "linear", "--score", "time"], "number"),
    ],
)
def test_every_fit_prints_its_schema(tmp_path, request, command, role):
    generate_log()[:60].write_csv(tmp_path / "log.csv")
    result = request.getfixturevalue("lacunary")(*command, tmp_path / "log.csv", "-o", tmp_path / "output")
    assert f"Columns of {tmp_path / 'log.csv'}:" in result.err
    assert f"  {role:<9} user" in result.err
