"""One test suite for every signal, on a small event log that exercises all of them."""

import gc
import json
import weakref

import numpy as np
import polars as pl
import pytest
from implicit.cpu.als import AlternatingLeastSquares
from scipy import sparse

from lacunary import InputError, links
from lacunary.graph import Attributes, Edges, build_graph
from lacunary.links.features import rows
from lacunary.links.features.histories import UNKNOWN_SOURCE_INDEX, Histories
from lacunary.links.features.plan import FAMILIES
from lacunary.links.inference.engine import build_blocked_matrix
from lacunary.links.inference.query import ListRules, Queries
from lacunary.links.pairs import Pairs
from lacunary.links.signals.als import choose_factor_count, factorize
from lacunary.links.signals.base import PairBlock, RetrievalRequest

from .event_log import SIGNALS, build_all_pairs, build_extractor
from .references import FOLD_IN_REFERENCES, REFERENCES


def get_feature_ids(case, signal):
    return [name for name, feature in case.extractor.plan.features.items() if feature.operator == signal]


@pytest.mark.parametrize("signal", SIGNALS)
def test_signal_matches_reference(case, signal):
    assert signal in case.extractor.plan.operators
    assert bool(get_feature_ids(case, signal)) == (signal in REFERENCES)
    for name, expected in REFERENCES.get(signal, lambda *_: {})(case, case.extractor.learned[signal]).items():
        assert np.nanstd(expected) > 0
        np.testing.assert_allclose(case.values[f"{signal}/{name}"], expected, rtol=2e-3, atol=2e-5)


@pytest.mark.parametrize("signal", SIGNALS)
def test_value_is_independent_of_other_pairs_and_features(case, signal):
    pairs, _ = Pairs.group_by_source(np.array([3, 31, 31, 31]), np.array([7, 0, 50, 0]))
    for name in get_feature_ids(case, signal):
        np.testing.assert_array_equal(
            case.extractor.extract_pair_features(pairs, [name])[0],
            case.values[name][pairs.pair_sources, pairs.targets],
            name,
        )


@pytest.mark.parametrize("signal", SIGNALS)
def test_signal_is_unchanged_by_save_and_load(case, signal):
    operator, ids = case.extractor.plan.operators[signal], get_feature_ids(case, signal)
    assert case.loaded.engine.extractor.plan.operators[signal].parameters == json.loads(json.dumps(operator.parameters))
    assert {case.extractor.plan.features[name].family for name in ids} <= set(FAMILIES)
    actual = case.loaded.engine.extractor.extract_pair_features(build_all_pairs(case.view), ids)
    np.testing.assert_array_equal(actual, np.array([case.values[name].ravel() for name in ids]).reshape(actual.shape))


class CarriedHistories(Histories):
    """A stored source whose events all arrive with the query. Its side edges and its identity stay as stored."""

    def __init__(self, view, source):
        stored = Histories(view, np.array([source]))
        super().__init__(view, stored.sources, {name: stored.get_events(name) for name in view.task.event_relations})

    def get_events(self, name):
        return self.fresh[name]


def extract_features(case, histories, ids):
    pairs = Pairs.from_lists(histories.sources, [np.arange(case.x.shape[1])])
    return case.extractor.extract_list_features(PairBlock.from_pairs(pairs, histories), ids)


HISTORY_ONLY_SIGNALS = [
    name
    for name in SIGNALS
    if name not in {"degrees", "paths", "mixture", "user-knn", "content", "conversions", *FOLD_IN_REFERENCES}
]


@pytest.mark.parametrize("signal", SIGNALS)
def test_query_history_matches_stored_history(case, signal):
    """The query carries all events of source 5. A signal with source vectors estimates them from those events."""
    ids = [name for name in get_feature_ids(case, signal) if not case.extractor.plan.features[name].relative]
    actual = dict(zip(ids, extract_features(case, CarriedHistories(case.view, 5), ids), strict=True))
    if signal in FOLD_IN_REFERENCES:
        expected = FOLD_IN_REFERENCES[signal](case, signal)
    else:
        expected = {name: case.values[name][5] for name in ids}
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, rtol=1e-3, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("signal", HISTORY_ONLY_SIGNALS)
def test_unknown_source_matches_stored_source_with_the_same_history(case, signal):
    stored = Histories(case.view, np.array([5]))
    events = {name: stored.get_events(name) for name in case.view.task.event_relations}
    ids = [name for name in get_feature_ids(case, signal) if not case.extractor.plan.features[name].relative]
    actual = extract_features(case, Histories(case.view, np.array([UNKNOWN_SOURCE_INDEX]), events), ids)
    np.testing.assert_allclose(actual, [case.values[name][5] for name in ids], rtol=1e-5, atol=1e-7)


def test_query_time_ages_the_history(case):
    ids = ["trends/source: time since its last event", "repeats/in reads: time since"]
    queries = Queries(np.array([5]), relation="reads", times=np.array([case.view.now + 7]))
    actual = extract_features(case, queries.build_histories(case.view), ids)
    np.testing.assert_allclose(actual, [case.values[name][5] + 7 for name in ids])


def test_query_of_another_relation_is_rejected(case):
    with pytest.raises(InputError, match="predicts the relation 'reads', not 'views'"):
        case.loaded.engine.recommend(Queries(np.array([5]), relation="views"), ListRules())


@pytest.mark.parametrize("signal", SIGNALS)
def test_retrievals_respect_filters_and_estimate_work(case, signal):
    def build_request(sources):
        histories = Histories(case.view, sources)
        return RetrievalRequest(
            histories, 8, np.arange(case.x.shape[1]) % 3 > 0, build_blocked_matrix(histories, repeats=True)
        )

    request, instance = build_request(np.arange(len(case.x))), case.extractor.get_signal(signal)
    for retrieval in instance.get_retrievals().values():
        candidates = Pairs.from_padded(request.histories.sources, padded := retrieval.find(request))
        assert len(candidates) > len(case.x)
        assert request.allowed[candidates.targets].all()
        assert not request.blocked.toarray()[candidates.groups, candidates.targets].any()
        np.testing.assert_array_equal(retrieval.find(build_request(np.array([20]))), padded[[20]])
        assert sum(retrieval.estimate_work(request.histories).values()) > 0
    work = instance.estimate_work(PairBlock.from_pairs(build_all_pairs(case.view), request.histories))
    assert all(sum(work[feature.name].values()) > 0 for feature in instance.features)


@pytest.mark.parametrize(("complete", "missing"), [(False, [True, True, False]), (True, [True, False, False])])
def test_missing_content_is_completed_or_missing_but_never_zero(complete, missing):
    """Items v and w have no content, and only v is connected to any that has."""
    reads = pl.DataFrame({"user": list("aabbbc"), "item": list("xyyzvw")})
    vectors = Attributes(file=np.array([[1, 2], [2, -1], [-3, 1.0]]), ids=list("xyz"))
    graph = build_graph({"reads": Edges(file=reads)}, {"item": vectors})
    extractor = build_extractor(graph, links.LinkSettings(relation="reads", complete_content=complete))
    pairs, _ = Pairs.group_by_source(np.zeros(3, int), graph.find_indices("item", pl.Series(list("wvz"))))
    assert (
        np.isnan(extractor.extract_pair_features(pairs, ["content/content against the source's profile"])[0]).tolist()
        == missing
    )
    assert extractor.learned["content"]["target-imputed"][pairs.targets].tolist() == [False, complete, False]


def test_long_history_keeps_most_recent_targets(case):
    histories = Histories(case.view, np.arange(len(case.x)))
    truncated = histories.truncate_rows(histories.edges, 3, by_recency=True)
    latest = case.log.group_by("source", "target").agg(pl.col("time").max())
    times = np.zeros(case.x.shape)
    times[latest["source"], latest["target"]] = latest["time"]
    assert (rows.count_degrees(truncated) == case.x.sum(1).clip(max=3)).all()
    dropped = (case.x > 0) & (truncated.toarray() == 0)
    assert (np.where(truncated.toarray() > 0, times, np.inf).min(1) >= np.where(dropped, times, -1).max(1)).all()


@pytest.mark.parametrize("seed", range(5))
def test_blocks_hold_every_pair_once_in_order(seed):
    rng = np.random.default_rng(seed)
    pairs, _ = Pairs.group_by_source(rng.zipf(1.5, 400_000) % 3_000, np.arange(400_000))
    blocks = list(pairs.iter_blocks())
    assert max(map(len, blocks)) <= 100_000
    for part in ("pair_sources", "targets"):
        np.testing.assert_array_equal(np.concatenate([getattr(block, part) for block in blocks]), getattr(pairs, part))


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((20, 5_000), 5), ((6_000, 80_000), 64), ((30_000, 40_000), 224), ((70_000, 800_000), 64)],
)
def test_als_is_wide_only_where_both_sides_are_large_and_it_is_affordable(shape, expected):
    assert choose_factor_count(*shape) == expected


def test_unreferenced_model_is_freed_without_garbage_collection(case, tmp_path):
    """A server that replaces its model allocates few objects, so the cyclic collector rarely runs."""
    case.loaded.save(tmp_path / "model")
    gc.disable()
    try:
        model = links.load(tmp_path / "model")
        model.engine.extractor.extract_pair_features(
            build_all_pairs(model.view), list(model.engine.extractor.plan.features)
        )
        model.recommend(3, explain=True)
        model.similar(3)
        view = weakref.ref(model.view)
        del model
        assert view() is None
    finally:
        gc.enable()


@pytest.mark.filterwarnings("ignore:OpenBLAS")
def test_als_matches_implicit():
    rng = np.random.default_rng(0)
    edges = sparse.csr_array(np.float32(rng.random((90, 120)) < 0.05 + 0.4 * np.kron(np.eye(3), np.ones((30, 40)))))
    factors = factorize(edges, {"factors": 3, "regularisation": 5.0, "confidence": 4.0, "passes": 15, "seed": 0})
    reference = AlternatingLeastSquares(3, 5.0, 4.0, iterations=15, random_state=0)
    reference.fit(sparse.csr_matrix(edges), show_progress=False)
    expected = reference.user_factors @ reference.item_factors.T
    assert np.linalg.norm(factors["sources"] @ factors["targets"].T - expected) < 0.05 * np.linalg.norm(expected)
