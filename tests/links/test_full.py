import polars as pl
import pytest

from lacunary import links
from lacunary.graph.simulate import simulate
from lacunary.links.signals.walks import WalkEmbeddings

SMALL = {
    "preset": "full",
    "rounds": 1,
    "lightgcn": [{"dimensions": 16, "steps": 15, "layers": layers} for layers in (1, 2)],
    "bpr": {"dimensions": 16, "steps": 15},
    "walks": [{"dimensions": 16}, {"dimensions": 16, "over": "sides", "q": 0.5}],
}


def test_full_learns_folds_in_and_resumes_only_on_the_same_data(tmp_path, monkeypatch, capsys, auc_of):
    simulation, pairs = simulate(200, 800, 6_000).with_test_pairs()
    model = links.fit(simulation.graph(), tmp_path / "whole", settings=SMALL)
    assert {"LightGCN", "BPR", "walks"} <= {feature.family for feature in model.engine.extractor.plan.features.values()}
    assert auc_of(tmp_path / "whole", pairs) > 0.85
    history = simulation.tables["reads"].filter(author="A1").with_columns(author=pl.lit("new"))
    lists = links.recommend(model, sources=["A1", "new"], history=history).partition_by("author")
    assert len(set(lists[0]["paper"]) & set(lists[1]["paper"])) >= 8

    def run_interrupted_fit(graph):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(WalkEmbeddings, "build_model", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
            links.fit(graph, tmp_path / "resumed", settings=SMALL)
        return capsys.readouterr().err

    run_interrupted_fit(simulation.graph())
    assert "Resuming" not in run_interrupted_fit(simulate(200, 800, 6_000, seed=1).graph())
    links.fit(simulation.graph(), tmp_path / "resumed", settings=SMALL)
    assert capsys.readouterr().err.count("Resuming") == 3
    assert (tmp_path / "resumed" / "model.json").read_text() == (tmp_path / "whole" / "model.json").read_text()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["resumed", "whole"]
