"""Recomputes MMSA's text vectors from their BERT tokens, so that gaps can be applied before encoding."""

from functools import lru_cache
from typing import Any

import numpy as np

from lacunary.console import print_note, track
from lacunary.errors import InputError
from lacunary.fusion.data.dataset import Modality
from lacunary.fusion.pretrained import Pretrained, pin_revision

BERT = "google-bert/bert-base-uncased"
_CLS_TOKEN_ID = 101
_CHECKED_SAMPLES = 8
_MAX_RELATIVE_ERROR = 0.01
_BATCH_TOKENS = 1_000


def identify_encoder(text: Modality) -> Pretrained | None:
    """Return BERT if it reproduces the first samples' vectors from their tokens. The file does not name its encoder."""
    if text.tokens is None or not len(text.tokens) or text.tokens[0] != _CLS_TOKEN_ID:
        return None
    print_note(f"Checking whether {BERT} produced the text vectors.")
    try:
        encoder = pin_revision(BERT)
        config = encoder.load("AutoConfig")
        in_vocabulary = text.tokens.min() >= 0 and text.tokens.max() < config.vocab_size
        fits_context = np.bincount(text.sample).max() <= config.max_position_embeddings
        if not (in_vocabulary and fits_context and config.hidden_size == len(text.columns)):
            return None
        first_rows = text.select_rows(text.sample < text.sample[0] + _CHECKED_SAMPLES)
        error = np.nansum((_encode(first_rows, encoder) - first_rows.values) ** 2)
    except InputError:
        print_note(f"{BERT} could not be loaded.")
        return None
    return encoder if error < _MAX_RELATIVE_ERROR * np.nansum(first_rows.values**2) else None


def encode_remaining_tokens(text: Modality, is_dropped: np.ndarray, encoder: Pretrained) -> np.ndarray:
    """Return the vectors of the rows that are not dropped. The encoder always receives [CLS] and [SEP]."""
    is_special = (np.diff(text.sample, prepend=-1) != 0) | (np.diff(text.sample, append=-1) != 0)
    is_input = is_special | ~is_dropped
    return _encode(text.select_rows(is_input), encoder)[~is_dropped[is_input]]


def _encode(text: Modality, encoder: Pretrained) -> np.ndarray:
    """Return a vector per token. Texts are batched by length, so none is padded."""
    import torch

    assert text.tokens is not None
    lengths = np.bincount(text.sample)[text.sample]
    vectors = np.empty_like(text.values)
    for length in track(np.unique(lengths), "Embedding text"):
        texts = np.flatnonzero(lengths == length).reshape(-1, length)
        for rows in np.array_split(texts, min(len(texts), -(-texts.size // _BATCH_TOKENS))):
            with torch.inference_mode():
                vectors[rows] = _load_network(encoder)(torch.from_numpy(text.tokens[rows])).last_hidden_state.numpy()
    return vectors


@lru_cache(maxsize=1)
def _load_network(encoder: Pretrained) -> Any:
    return encoder.load_network()
