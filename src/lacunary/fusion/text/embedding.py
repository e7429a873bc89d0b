"""Contextual word vectors from a pretrained encoder, cached on disk."""

import hashlib
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from lacunary.console import track
from lacunary.errors import InputError
from lacunary.fusion.pretrained import TEXT_ENCODER, Pretrained

# The last layers specialise in the pretraining task. Those below transfer better, and cost less.
LAYER_FRACTION = 2 / 3
WINDOW_TOKENS = 256
BATCH_WORDS = 800


def embed_texts(texts: Sequence[Sequence[str]], encoder: Pretrained) -> list[np.ndarray]:
    """Return one float16 matrix per text, with a row per word. Results are cached on disk."""
    keys = [_compute_cache_key(words, encoder) for words in texts]
    with _open_cache() as cache:
        uncached = {
            key: words
            for key, words in zip(keys, texts, strict=True)
            if words and not cache.execute("SELECT 1 FROM texts WHERE key = ?", [key]).fetchone()
        }
        batches = _batch_by_length(uncached)
        for batch in track(batches, "Embedding text") if batches else ():
            vectors = encode_texts([uncached[key] for key in batch], encoder)
            with cache:
                cache.executemany(
                    "INSERT OR IGNORE INTO texts VALUES (?, ?)",
                    zip(batch, (matrix.tobytes() for matrix in vectors), strict=True),
                )
        return [_read_cached(cache, key, len(words)) for key, words in zip(keys, texts, strict=True)]


def encode_texts(texts: Sequence[Sequence[str]], encoder: Pretrained) -> list[np.ndarray]:
    """Return each word's mean token vector; NaN for a word without tokens. Long texts are split into windows."""
    return _encode(texts, *load_encoder(encoder))


def _encode(texts: Sequence[Sequence[str]], tokenizer: Any, network: Any) -> list[np.ndarray]:
    import torch

    tokens = tokenizer(
        [list(words) for words in texts],
        is_split_into_words=True,
        padding=True,
        truncation=True,
        max_length=min(WINDOW_TOKENS, tokenizer.model_max_length),
        return_overflowing_tokens=True,
        return_tensors="pt",
    )
    sums = [torch.zeros(len(words), network.config.hidden_size) for words in texts]
    counts = [torch.zeros(len(words)) for words in texts]
    text_indices = tokens["overflow_to_sample_mapping"].tolist()
    for windows in torch.arange(len(text_indices)).split(max(len(texts), 8)):
        with torch.inference_mode():
            states = network(
                input_ids=tokens["input_ids"][windows], attention_mask=tokens["attention_mask"][windows]
            ).last_hidden_state
        for window, state in zip(windows.tolist(), states, strict=True):
            word = torch.tensor([-1 if w is None else w for w in tokens.word_ids(window)])
            sums[text_indices[window]].index_add_(0, word[word >= 0], state[word >= 0])
            counts[text_indices[window]].index_add_(0, word[word >= 0], torch.ones(len(word))[word >= 0])
    return [(total / n[:, None]).half().numpy() for total, n in zip(sums, counts, strict=True)]


@lru_cache(maxsize=1)
def load_encoder(encoder: Pretrained) -> tuple[Any, Any]:
    """Return the tokenizer, and the network truncated to LAYER_FRACTION.

    Of an encoder-decoder such as T5, only the encoder.
    """
    with encoder.report_unsupported("a text encoder", TEXT_ENCODER):
        config = encoder.load("AutoConfig")
        tokenizer = encoder.load("AutoTokenizer", add_prefix_space=True, padding_side="right")
        # Padding is masked, so any token id works.
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token or tokenizer.unk_token
        network = encoder.load_network(num_hidden_layers=max(1, round(LAYER_FRACTION * config.num_hidden_layers)))
        network = network.get_encoder() if hasattr(network, "decoder") else network
        _encode([["a", "test"], ["a"]], tokenizer, network)
    return tokenizer, network


def _batch_by_length(texts: dict[bytes, Sequence[str]]) -> list[list[bytes]]:
    """Group texts of similar length, to minimize padding."""
    batches: list[list[bytes]] = []
    for key in sorted(texts, key=lambda key: _estimate_token_count(texts[key])):
        if not batches or (len(batches[-1]) + 1) * len(texts[key]) > BATCH_WORDS:
            batches.append([])
        batches[-1].append(key)
    return batches


def _estimate_token_count(words: Sequence[str]) -> int:
    return sum(1 + 2 * ("'" in word or "-" in word) + (not word[-1].isalnum()) for word in words)


def _compute_cache_key(words: Sequence[str], encoder: Pretrained) -> bytes:
    return hashlib.sha256("\n".join([encoder.revision, f"{LAYER_FRACTION:.3f}", *words]).encode()).digest()


@contextmanager
def _open_cache() -> Iterator[sqlite3.Connection]:
    directory = Path(os.environ.get("LACUNARY_CACHE") or Path.home() / ".cache" / "lacunary")
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(directory / "texts.sqlite", timeout=600)) as cache:
            cache.execute("CREATE TABLE IF NOT EXISTS texts (key BLOB PRIMARY KEY, vectors BLOB)")
            yield cache
    except sqlite3.Error as error:
        raise InputError(
            f"{directory / 'texts.sqlite'}, the cache of embedded text, cannot be used ({error}). "
            "Delete it, or set LACUNARY_CACHE to a directory with free space."
        ) from None


def _read_cached(cache: sqlite3.Connection, key: bytes, word_count: int) -> np.ndarray:
    if not word_count:
        return np.empty((0, 0), np.float16)
    (blob,) = cache.execute("SELECT vectors FROM texts WHERE key = ?", [key]).fetchone()
    return np.frombuffer(blob, np.float16).reshape(word_count, -1)
