import pickle
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from transformers import BertConfig, BertModel

from lacunary import fusion
from lacunary.fusion import simulate
from lacunary.fusion.data.read import read_data
from lacunary.fusion.evaluation import bert_tokens
from lacunary.fusion.evaluation.scenarios import remove_rows
from lacunary.fusion.settings import FitSettings
from lacunary.fusion.training.fit import embed_text_column


@pytest.fixture
def bert(tmp_path, monkeypatch):
    torch.manual_seed(0)
    sizes = {"hidden_size": 12, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 12}
    network = BertModel(BertConfig(vocab_size=128, initializer_range=0.5, **sizes)).eval().requires_grad_(False)
    network.save_pretrained(tmp_path / "bert")
    monkeypatch.setattr(bert_tokens, "BERT", str(tmp_path / "bert"))
    return network


def _write_mmsa(directory, network=None):
    """A pickle whose text vectors `network` made from padded tokens. With none, they are unrelated."""
    content = simulate.generate_mmsa((40, 8, 16), steps=10, text_width=12)
    rng = np.random.default_rng(0)
    for part in content.values():
        attention = part["text_bert"][:, 1].astype(int)
        ids = rng.integers(1, 100, attention.shape) * attention
        ids[:, 0] = 101
        ids[np.arange(len(ids)), attention.sum(axis=1) - 1] = 102
        part["text_bert"][:, 0] = ids
        if network:
            part["text"] = network(torch.tensor(ids), torch.tensor(attention)).last_hidden_state.numpy()
    (directory / "data.pkl").write_bytes(pickle.dumps(content))
    return directory / "data.pkl"


@pytest.mark.parametrize("gap", [[1, 2], [0, 1]])
def test_tokens_dropped_before_encoding_do_not_leak(bert, tmp_path, gap):
    data = read_data(_write_mmsa(tmp_path, bert))
    text = data.modalities["text"]
    is_dropped = np.isin(np.arange(len(text.sample)), gap)
    first = text.sample == 0
    rest = remove_rows(text, is_dropped, len(data), bert_tokens.identify_encoder(text))
    shown = [101, *text.tokens[first & ~is_dropped & (text.tokens != 101)]]
    expected = bert(torch.tensor([shown])).last_hidden_state[0, int(is_dropped[0]) :]
    np.testing.assert_allclose(rest.values[rest.sample == 0], expected, atol=1e-4)
    assert not np.allclose(expected, text.values[first & ~is_dropped], atol=0.1)
    np.testing.assert_allclose(rest.values[rest.sample > 0], text.values[~first], atol=1e-4)


@pytest.mark.parametrize("made_by_bert", [True, False])
def test_evaluate_drops_tokens_only_if_encoder_matches(bert, tmp_path, made_by_bert):
    result = fusion.evaluate(_write_mmsa(tmp_path, bert if made_by_bert else None), "linear", seeds=1, slots=10)
    assert (result.provenance["text_encoder"] is not None) == made_by_bert
    assert any("masked after encoding" in remark for remark in result.remarks) != made_by_bert


def test_blank_raw_text_needs_no_encoder(bert, tmp_path):
    data = read_data(_write_mmsa(tmp_path, bert))
    blank = replace(data, samples=data.samples.with_columns(text=pl.lit(" ")))
    assert embed_text_column(blank, FitSettings(embed_text=True, text_encoder=bert_tokens.BERT))[1] is None


def test_unavailable_encoder_does_not_stop_evaluation(bert, tmp_path):
    text = read_data(_write_mmsa(tmp_path, bert)).modalities["text"]
    (tmp_path / "bert" / "model.safetensors").unlink()
    assert bert_tokens.identify_encoder(text) is None
