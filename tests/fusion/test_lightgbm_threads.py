"""LightGBM's thread count in all three tools, in a process that has loaded PyTorch."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from lacunary import fusion, links
from lacunary.attrs.boosting import BoostedTrees, TreeDataset
from lacunary.estimators import lightgbm_runtime
from lacunary.fusion.simulate import wide_table
from lacunary.graph.simulate import simulate
from lacunary.links.training import trees


@pytest.mark.parametrize(
    ("platform", "modules", "expected"), [("darwin", ["torch"], 1), ("darwin", [], 4), ("linux", ["torch"], 4)]
)
def test_thread_count_is_limited_only_on_macos_with_pytorch(monkeypatch, platform, modules, expected):
    monkeypatch.setattr(lightgbm_runtime, "sys", SimpleNamespace(platform=platform, modules=modules))
    assert lightgbm_runtime.get_thread_count(4) == expected


def run_fusion(directory):
    table = wide_table(120, 8)
    fusion.fit(table, directory, model="boosted", replicas=1)
    return fusion.predict(directory, table).rows()


def run_attrs(directory):
    inputs = np.random.default_rng(0).normal(size=(200, 3))
    examples = TreeDataset(inputs, inputs.sum(axis=1))
    return BoostedTrees.fit(examples, 5, examples)(inputs).tolist()


def run_links(directory):
    simulate(150, 500, 3_000).write(directory)
    return links.fit(directory, settings={"rounds": 1}).recommend(k=3).rows()


@pytest.mark.parametrize("run_tool", [run_fusion, run_attrs, run_links])
def test_macos_uses_one_thread_and_gives_same_results(monkeypatch, tmp_path, run_tool):
    monkeypatch.setattr("lacunary.fusion.models.boosted.get_core_count", lambda: 2)
    monkeypatch.setattr(trees, "get_core_count", lambda: 4)
    monkeypatch.setattr(trees, "IS_WAIT_POLICY_PASSIVE", True)
    expected = run_tool(tmp_path / "default")
    thread_counts = []
    check_status = lightgbm_runtime.lightgbm.basic._safe_call

    def record_thread_count(status):
        thread_counts.append(lightgbm_runtime.lightgbm.basic._LIB.OMP_NUM_THREADS())
        check_status(status)

    lightgbm_runtime.load_booster(BoostedTrees.fit(TreeDataset(np.eye(2), np.ones(2)), 1).model_text)
    monkeypatch.setattr(lightgbm_runtime.lightgbm.basic, "_safe_call", record_thread_count)
    monkeypatch.setattr(lightgbm_runtime, "sys", SimpleNamespace(platform="darwin", modules=sys.modules))
    assert run_tool(tmp_path / "macos") == expected
    assert set(thread_counts) == {1}


@pytest.mark.skipif(sys.platform == "darwin", reason="the multithreaded call would crash")
def test_booster_is_parsed_on_one_thread_after_multithreaded_call():
    model_text = BoostedTrees.fit(TreeDataset(np.eye(2), np.ones(2)), 1, num_threads=2).model_text
    assert lightgbm_runtime.lightgbm.basic._LIB.OMP_NUM_THREADS() == 2
    lightgbm_runtime.load_booster(model_text)
    assert lightgbm_runtime.lightgbm.basic._LIB.OMP_NUM_THREADS() == 1
