"""CPU training in fusion and in attrs' neural methods, on a simulated CUDA host."""

import subprocess
import sys
from unittest.mock import Mock

import polars as pl
import pytest
import torch

from lacunary import attrs, fusion
from lacunary.attrs.neural.settings import PRESETS
from lacunary.fusion.simulate import wide_table
from lacunary.fusion.training.seeding import seed_training
from lacunary.graph.simulate import simulate

CUDA_FUNCTIONS = ("_lazy_init", "is_available", "device_count", "manual_seed", "manual_seed_all", "get_rng_state")
PRECISION_SCRIPT = """
import torch
from lacunary import fusion
from lacunary.fusion.simulate import generate_planted_evidence

def get_precisions():
    backends = torch.backends
    owners = [backends, backends.cuda.matmul, backends.cudnn, backends.cudnn.conv, backends.cudnn.rnn]
    return [owner.fp32_precision for owner in [*owners, backends.mkldnn, backends.mkldnn.matmul]]

tables = generate_planted_evidence(60)[0]
for statement in [
    "torch.backends.cudnn.allow_tf32 = False",
    "torch.backends.cuda.matmul.allow_tf32 = True",
    "torch.set_float32_matmul_precision('medium')",
    "torch.backends.cudnn.conv.fp32_precision = 'tf32'",
    "torch.backends.cuda.matmul.fp32_precision = 'ieee'",
    "torch.backends.fp32_precision = 'tf32'",
]:
    exec(statement)
    expected = get_precisions()
    fusion.fit(tables, model="concat-gru", epochs=1, replicas=1, slots=10, device="cpu").predict(tables)
    print(get_precisions() == expected)
"""


@pytest.fixture
def gpu(monkeypatch):
    """Return a mock that records each call that would query, seed or initialise a GPU."""
    # PyTorch imports this on the first optimizer, and the import inspects the real functions.
    import torch._dynamo

    gpu = Mock()
    gpu.is_available.return_value = True
    gpu.device_count.return_value = 1
    gpu.current_stream.return_value.is_capturing.return_value = False
    for name in (*CUDA_FUNCTIONS, "set_rng_state"):
        monkeypatch.setattr(torch.cuda, name, getattr(gpu, name))
    monkeypatch.setattr(torch.accelerator, "current_stream", gpu.current_stream)
    monkeypatch.setattr(torch.accelerator, "is_available", gpu.is_available)
    monkeypatch.setattr(torch._C, "_accelerator_getAccelerator", lambda: torch.device("cuda"))
    return gpu


@pytest.mark.parametrize("model", ["linear", "boosted", "forest", "concat-gru", "anchored", "reliability-distilled"])
def test_fusion_on_cpu_makes_no_gpu_call(gpu, model):
    table = wide_table(80, 8)
    rng_state = torch.get_rng_state()
    fusion.fit(table, model=model, epochs=1, replicas=1, device="cpu").predict(table)
    assert gpu.mock_calls == []
    assert torch.equal(torch.get_rng_state(), rng_state)


def test_text_embedding_on_cpu_makes_no_gpu_call(tiny_bert, gpu):
    table = wide_table(40, 8).with_columns(text=pl.lit("device test"))
    fusion.fit(table, model="linear", replicas=1, device="cpu", text_encoder=tiny_bert)
    assert gpu.mock_calls == []


@pytest.mark.parametrize("method", list(PRESETS))
def test_attrs_neural_method_makes_no_gpu_call(gpu, monkeypatch, tmp_path, method):
    monkeypatch.setitem(PRESETS, method, PRESETS[method].model_copy(update={"epochs": 2}))
    simulate(60, 200, 1_000).write(tmp_path / "graph")
    attrs.complete(tmp_path / "graph", method=method)
    assert gpu.mock_calls == []


def test_cuda_training_seeds_one_device_and_restores_its_state(gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    with seed_training(7, "cuda"):
        assert (torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark) == (True, False)
    assert (torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark) == (False, True)
    gpu.manual_seed.assert_called_once_with(7)
    gpu.set_rng_state.assert_called_once_with(gpu.get_rng_state.return_value, 3)


def test_caller_tf32_settings_raise_no_error_and_are_unchanged():
    result = subprocess.run([sys.executable, "-c", PRECISION_SCRIPT], capture_output=True, text=True)
    assert result.stdout.split() == ["True"] * 6, result.stderr
