"""Event logs: order, repeats, ratings and event types."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit
from sklearn.metrics import f1_score

from lacunary import InputError, links
from lacunary.graph import read_graph
from lacunary.links.learned import SequenceModel, recurrent
from lacunary.metrics.classification import compute_auc

FAST_SETTINGS = {"rounds": 2, "candidates": 60}


def generate_sequences(seed=0, users=500, length=9):
    """Return a log in which each item is followed by one of two fixed items with probability 0.8."""
    rng = np.random.default_rng(seed)
    successors, walks = rng.integers(300, size=(300, 2)), [rng.integers(300, size=users)]
    for _ in range(length - 1):
        walks.append(
            np.where(
                rng.random(users) < 0.8,
                successors[walks[-1], rng.integers(2, size=users)],
                rng.integers(300, size=users),
            )
        )
    log = {
        "user": np.tile(np.arange(users), length),
        "item": np.ravel(walks),
        "position": np.repeat(np.arange(length), users),
    }
    return pl.DataFrame(log).with_columns(pl.format("u{}", "user"), pl.format("i{}", "item"))


def compute_hit_rate(lists, expected):
    return lists.join(expected, on=["user", "item"]).height / expected.height


@pytest.fixture(scope="module")
def ordered():
    return links.fit(generate_sequences().filter(pl.col("position") < 7), order="position", settings=FAST_SETTINGS)


def test_order_is_learned_and_the_gain_goes_when_it_is_shuffled(ordered):
    log = generate_sequences()
    shuffled = log.filter(pl.col("position") < 7).with_columns(pl.col("position").shuffle(0))
    shuffled_model = links.fit(shuffled, order="position", settings=FAST_SETTINGS)
    assert (
        compute_hit_rate(ordered.recommend(2), log.filter(position=7))
        > 0.6
        > 0.3
        > compute_hit_rate(shuffled_model.recommend(2), log.filter(position=7))
    )


@pytest.mark.parametrize("position", [7, 0, None])
def test_a_history_comes_after_the_stored_events_however_it_is_numbered(ordered, position):
    history = generate_sequences().filter(position=7).drop("position")
    history = history if position is None else history.with_columns(position=position)
    assert compute_hit_rate(ordered.recommend(2, history=history), generate_sequences().filter(position=8)) > 0.6
    assert compute_hit_rate(ordered.fold_in(history).recommend(2), generate_sequences().filter(position=8)) > 0.6


def test_the_order_of_a_history_counts_and_no_query_affects_another(ordered):
    history = pl.DataFrame({"user": ["a", "a", "b", "b"], "item": ["i1", "i2"] * 2, "position": [0, 1, 1, 0]})
    lists = ordered.recommend(3, sources=["a", "b", "u3"], history=history)
    assert lists.filter(user="a")["item"][0] != lists.filter(user="b")["item"][0]
    assert lists.filter(user="a").equals(ordered.recommend(3, sources=["a"], history=history[:2]))
    assert lists.filter(user="u3").equals(ordered.recommend(3, sources=["u3"]))
    assert ordered.recommend(3, sources=["a"], history=[("a", "nothing")])["basis"][0] == "popular"


def test_the_sequence_model_learns_alone():
    log = generate_sequences()
    model = SequenceModel(dimensions=32, epochs=60, learning_rate=0.02).fit(
        read_graph(log.filter(pl.col("position") < 8), order="position")
    )
    true = log.filter(position=8).drop("position")
    scores = model.score(pl.concat([true, true.with_columns(pl.col("item").shuffle(0))]))["score"].to_numpy()
    assert compute_auc(np.arange(len(scores)) < true.height, scores) > 0.8
    with pytest.raises(InputError, match="a time or an order"):
        SequenceModel().fit(true)


def test_recurrent_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    weights, starts = recurrent.initialize_layers(4, 2, rng), np.arange(9) % 5 == 0
    inputs, output_gradients = rng.standard_normal((2, 9, 4), np.float32)
    gradients = {}
    gradients["inputs"] = recurrent.forward(weights, 2, inputs, starts)[1](output_gradients, gradients)
    for name, values in (weights | {"inputs": inputs}).items():
        # Stepping uphill in every component keeps the difference well above float32's rounding error.
        step, sums = np.copysign(3e-4 * rng.standard_normal(values.shape, np.float32), gradients[name]), []
        for sign in (1, -2, 1):
            values += sign * step
            sums.append(float((recurrent.forward(weights, 2, inputs, starts)[0] * output_gradients).sum(dtype=float)))
        assert (sums[0] - sums[1]) / 2 == pytest.approx((gradients[name] * step).sum(), rel=0.05, abs=2e-5), name


@pytest.fixture(scope="module")
def habits():
    """Each week, a user buys each of five favourite items with probability 0.3, and about one other item."""
    rng = np.random.default_rng(0)
    is_favourite = rng.random((400, 2_000)).argsort(axis=1) < 5
    is_bought = rng.random((20, *is_favourite.shape), np.float32) < np.where(is_favourite, 0.3, 0.0005)
    log = pl.DataFrame(np.argwhere(is_bought), ["week", "user", "item"])
    model = links.fit(log, columns=["user", "item"], time="week", repeats=True, same_type=False, settings=FAST_SETTINGS)
    return (
        is_favourite,
        is_bought.any(axis=0),
        lambda mask: model.predict(pl.DataFrame(np.argwhere(mask), ["user", "item"])),
    )


def test_known_and_new_pairs_are_scored_on_one_scale(habits):
    favourite, known, predict = habits
    new = ~known & known.any(axis=0) & (np.arange(2_000) % 100 == 0)
    often, once, never = (logit(predict(mask)["score"].median()) for mask in (favourite, known & ~favourite, new))
    assert often - never == pytest.approx(np.log(0.3 / 0.0005), abs=1)
    assert once == pytest.approx(never, abs=1)


@pytest.mark.parametrize(("users", "new_fraction"), [(400, 0), (400, 0.02), (1, 0)])
def test_default_cutoff_selects_favourites_among_past_pairs(habits, users, new_fraction):
    favourite, known, predict = habits
    is_queried = (known | (np.random.default_rng(1).random(known.shape) < new_fraction))[:users]
    assert f1_score(favourite[:users][is_queried], predict(is_queried)["predicted"]) > 0.85


@pytest.mark.parametrize("size", [50, 1_000])
def test_balanced_pairs_are_not_treated_as_past_pairs(habits, size, capsys):
    favourite, known, predict = habits
    probabilities = np.where(favourite, 0.3, 0.0005) * known.any(axis=0)
    predict(
        np.random.default_rng(1).random(known.shape) < size * (probabilities / probabilities.sum() + 1 / known.size)
    )
    assert "of the new pairs look true" in capsys.readouterr().err


def test_repeats_are_listed_and_scored_only_on_request(shop, capsys):
    pair_columns = ["customer", "product"]
    known, later = (
        shop.data.orders.select(pair_columns).unique(maintain_order=True),
        shop.later_orders.select(pair_columns).unique(),
    )
    links.fit(shop.data.orders[:150].vstack(shop.data.orders[:50].with_columns(date=pl.date(2026, 1, 1))))
    assert "repeats=True" in capsys.readouterr().err
    model = links.fit(shop.directory / "graph", repeats=True, settings=FAST_SETTINGS)
    lists = model.recommend(5)
    assert lists.join(later, on=pair_columns).height > 1.3 * shop.model.recommend(5).join(later, on=pair_columns).height
    assert model.recommend(5, new_only=True).join(known, on=pair_columns).is_empty()
    scored = model.predict(known.join(later.with_columns(again=True), on=pair_columns, how="left"))
    assert scored["score"].max() < 1
    assert compute_auc(scored["again"].is_not_null().to_numpy(), scored["score"].to_numpy()) > 0.75
    probabilities = expit(logit(scored["score"].to_numpy()) + logit(model.summary.base_rate))
    for rows in (np.argsort(abs(probabilities - probability))[:2] for probability in (0.1, 0.3)):
        assert scored["score"][rows].min() > 0.5
        assert (
            model.predict(scored[rows].select(pair_columns))["predicted"].to_list()
            == (probabilities[rows] > 0.2).tolist()
        )
    assert model.audience(5, targets=["P8"]).join(known, on=pair_columns).height
    assert model.audience(5, targets=["P8"], new_only=True).join(known, on=pair_columns).is_empty()
    *pair, repeat_count = shop.data.orders.group_by(pair_columns).len().sort("len", *pair_columns).row(-1)
    assert f"has happened {repeat_count} times before" in str(model.explain(*pair))
    with pytest.raises(InputError, match="requires a time or an order"):
        links.fit(known, repeats=True)


@pytest.fixture(scope="module")
def rated():
    """Each user likes one of two genres, and watches both equally often."""
    rng = np.random.default_rng(0)
    users, films = np.nonzero(rng.random((300, 120)) < 0.15)
    stars = np.where(users % 2 == films % 2, 5, 1)
    table = pl.DataFrame({"user": [f"u{user}" for user in users], "item": films, "stars": stars})
    return table.cast({"item": pl.String}), links.fit(table, settings=FAST_SETTINGS)


def test_disliked_target_is_not_listed_or_cited_and_lowers_similar_targets(rated):
    table, model = rated
    lists = model.recommend(200)
    assert lists.join(table, on=["user", "item"]).is_empty()
    assert model.predict(table.filter(stars=1))["score"].max() == 0
    cited = model.recommend(5, sources=["u1", "u2"], explain=True).select("user", item="because_of")
    assert cited.join(table, on=["user", "item"])["stars"].to_list() == [5] * 10
    history = pl.DataFrame(
        {"user": ["fan"] * 6 + ["foe"] * 6, "item": list(range(0, 12, 2)) * 2, "stars": [5] * 6 + [1] * 6}
    )
    history_lists = model.recommend(10, sources=["fan", "foe"], history=history)
    even = history_lists.group_by("user", maintain_order=True).agg((pl.col("item").cast(int) % 2 == 0).mean())["item"]
    assert even[0] > 0.8 > 0.2 > even[1]


def test_return_cancels_purchase_and_negative_weight_blocks_target():
    rows = [("a", "x", 2), ("a", "x", -2), ("a", "y", -1), ("a", "z", 1), *(("b", item, 1) for item in "xyz")]
    model = links.fit(pl.DataFrame(rows, ["user", "item", "n"], orient="row"), weight="n")
    assert model.recommend(sources=["a"])["item"].to_list() == ["x"]
    assert model.recommend(sources=["b"], history=pl.DataFrame({"user": "b", "item": "z", "n": -1}))[
        "item"
    ].to_list() == ["z"]


@pytest.mark.parametrize("seed", range(3))
def test_a_view_is_evidence_for_a_buy_and_stays_a_candidate(seed):
    rng = np.random.default_rng(0)
    views = pl.DataFrame(dict(zip(("user", "item"), np.nonzero(rng.random((300, 400)) < 0.05), strict=True)))
    log = pl.concat(
        [
            views.with_columns(action=pl.lit("view")),
            views.sample(fraction=0.4, seed=0).with_columns(action=pl.lit("buy")),
        ]
    )
    model = links.fit(log, event="action", relation="buy", same_type=False, settings=FAST_SETTINGS, seed=seed)
    history = pl.DataFrame({"user": "new", "item": ["5", "6", "7"], "action": ["view", "view", "buy"]})
    lists = model.recommend(2, sources=["new"], history=history, explain=True)
    assert set(lists.select("item", "because").rows()) == {(item, "because you viewed it before") for item in "56"}
    with pytest.raises(InputError, match="no event 'cart'"):
        model.recommend(history=history.with_columns(action=pl.lit("cart")))
