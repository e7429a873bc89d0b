from types import SimpleNamespace

import polars as pl
import pytest

from lacunary import links
from lacunary.links.inference.engine import Engine
from lacunary.links.inference.scorer import Scorer
from lacunary.links.summary import Summary
from lacunary.links.training.retrieval import build_default_generator

from .event_log import SETTINGS, build_all_pairs, build_extractor, build_log_graph


@pytest.fixture(scope="session")
def case(tmp_path_factory):
    settings = links.LinkSettings.parse(SETTINGS)
    with pytest.MonkeyPatch.context() as patch:
        # The reference solves exactly. `test_als_matches_implicit` covers the default, truncated solves.
        patch.setattr("lacunary.links.signals.als._APPROXIMATE_SOLVE", (50, 1e-6))
        extractor = build_extractor(build_log_graph(), settings)
    view, ids = extractor.view, list(extractor.plan.features)
    engine = Engine(
        extractor, build_default_generator(settings), Scorer.from_weights({}), Scorer.from_weights({}), (0, 0, 0)
    )
    directory = tmp_path_factory.mktemp("operators") / "model"
    links.LinkModel(engine, settings, Summary(0, {}, "", {})).save(directory)
    values = dict(
        zip(
            ids, extractor.extract_pair_features(build_all_pairs(view), ids).reshape(len(ids), *view.shape), strict=True
        )
    )
    events = view.relation.events
    log = pl.DataFrame(
        {"source": events.sources, "target": events.targets, "time": events.times, "stars": events.ratings}
    )
    dense = view.source_matrix.toarray().astype(float)
    return SimpleNamespace(
        extractor=extractor, view=view, values=values, loaded=links.load(directory), x=dense, log=log
    )
