import shutil

import numpy as np
import polars as pl
import pytest

from lacunary import InputError, fusion
from lacunary.fusion.data.read import add_text_modality, read_data
from lacunary.fusion.evaluation.scenarios import remove_rows
from lacunary.fusion.pretrained import pin_revision
from lacunary.fusion.text import embedding


def _build_reviews(size=80):
    rng = np.random.default_rng(0)
    label = rng.choice(["good", "bad"], size)
    texts = [f"{rng.choice(['it is', 'so', 'all of it'])} {word}" for word in label]
    return pl.DataFrame({"id": range(size), "label": label, "text": [None, *texts[1:]]})


def test_text_is_encoded_once(tiny_bert, monkeypatch):
    encoder = pin_revision(tiny_bert)
    texts = [["one", "two"], [], ["three"]]
    first = embedding.embed_texts(texts, encoder)
    monkeypatch.setattr(embedding, "encode_texts", None)
    assert [len(vectors) for vectors in first] == [2, 0, 1]
    assert all(np.array_equal(*pair) for pair in zip(first, embedding.embed_texts(texts, encoder), strict=True))


def test_damaged_cache_is_named(tiny_bert, monkeypatch, tmp_path):
    monkeypatch.setenv("LACUNARY_CACHE", str(tmp_path))
    (tmp_path / "texts.sqlite").write_text("not a database")
    with pytest.raises(InputError, match=r"texts\.sqlite.*Delete it"):
        embedding.embed_texts([["word"]], pin_revision(tiny_bert))


def test_text_longer_than_the_encoders_window_loses_no_word(tiny_bert):
    long, short = embedding.encode_texts([["abcde"] * 400, ["a", "b"]], pin_revision(tiny_bert))
    assert long.shape == (400, 24) and np.isfinite(long).all()
    np.testing.assert_allclose(short, embedding.encode_texts([["a", "b"]], pin_revision(tiny_bert))[0], atol=5e-3)


def test_every_overflow_window_is_encoded(tiny_bert):
    """Each word is one token, and a window holds `WINDOW_TOKENS` less the two special tokens."""
    encoder = pin_revision(tiny_bert)
    window_size = embedding.WINDOW_TOKENS - 2
    words = np.random.default_rng(0).choice(list("abcdefgh"), 3 * window_size + 7).tolist()
    windows = [words[start : start + window_size] for start in range(0, len(words), window_size)]
    expected = np.concatenate(embedding.encode_texts(windows, encoder))
    _, actual, _ = embedding.encode_texts([["a"], words, words[::-1]], encoder)
    np.testing.assert_allclose(actual, expected, atol=5e-3, equal_nan=False)


def test_words_dropped_before_encoding_do_not_leak(tiny_bert):
    encoder = pin_revision(tiny_bert)
    samples = pl.DataFrame({"id": [1, 2], "text": ["very good film", "very bad film"]})
    rows = add_text_modality(read_data({"samples": samples}), encoder).modalities["text"]
    is_dropped = np.tile([False, True, False], 2)
    afterwards, before = (remove_rows(rows, is_dropped, 2, given).values for given in (None, encoder))
    assert not np.array_equal(afterwards[:2], afterwards[2:])
    assert np.array_equal(before[:2], before[2:])


def test_text_column_is_learned_and_explained_in_words(tiny_bert):
    samples = _build_reviews()
    result = fusion.explain(fusion.fit(samples, model="linear", text_encoder=tiny_bert), samples)
    assert result.predictions["prior_only"][0]
    assert (result.predictions["label"] == samples["label"])[1:].all()
    assert result.evidence.filter(id="1", segment=9)["words"].item() == samples["label"][1]


def test_encoder_that_changed_or_is_absent_is_rejected(tiny_bert, tmp_path):
    shutil.copytree(tiny_bert, tmp_path / "bert")
    encoder = pin_revision(str(tmp_path / "bert"))
    (tmp_path / "bert" / "model.safetensors").write_bytes(b"other")
    with pytest.raises(InputError, match="not those that the model was fitted with"):
        embedding.encode_texts([["word"]], encoder)
    with pytest.raises(InputError, match="cannot load"):
        pin_revision(str(tmp_path / "absent"))


@pytest.mark.parametrize("family", ["T5", "GPT2"])
def test_text_vectors_do_not_depend_on_batch(tiny_bert, tmp_path, family):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_bert, pad_token=None, padding_side="left")
    tokenizer.save_pretrained(tmp_path)
    sizes = {"vocab_size": 80, "hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
    config = getattr(transformers, f"{family}Config")(**sizes)
    getattr(transformers, f"{family}Model")(config).save_pretrained(tmp_path)
    encoder = pin_revision(str(tmp_path))
    _, beside = embedding.encode_texts([["much", "longer"], ["a", "b"]], encoder)
    np.testing.assert_allclose(beside, embedding.encode_texts([["a", "b"]], encoder)[0], atol=5e-3)
