"""Words and their times: forced alignment of a transcript, or recognition where there is none."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Any

import numpy as np
import torch

from lacunary.errors import InputError
from lacunary.fusion.extraction.boundaries import compute_word_intervals
from lacunary.fusion.extraction.ctc import find_forced_path
from lacunary.fusion.extraction.decode import SAMPLE_RATE
from lacunary.fusion.extraction.spelling import normalize_word
from lacunary.fusion.pretrained import Pretrained

MAX_MISMATCH = 4.0
"""Nats per letter by which a transcript may be less likely than the model's unconstrained output."""
_CHUNK_FRAMES = 750
_CONTEXT_FRAMES = 50
_RECEPTIVE_SAMPLES = 400


@dataclass(frozen=True)
class TimedWords:
    words: list[str]
    start: np.ndarray
    end: np.ndarray
    confidence: np.ndarray
    """The mean probability of the word's letters; 0 for a word that could not be aligned."""
    mismatch: float = np.inf


@dataclass(frozen=True)
class _CtcModel:
    network: Any
    letters: dict[str, int]
    """Each token in lower case. The word delimiter is a space."""
    blank: int
    stride: int


def align_words(samples: np.ndarray, transcript: Sequence[str] | None, model: Pretrained) -> TimedWords | None:
    """Return timed words; None if no word is recognised, or if the transcript does not fit the audio."""
    ctc_model = load_ctc_model(model)
    # Digital silence at the ends would change how the model normalises the rest.
    sounding = np.flatnonzero(np.abs(samples) > 1e-3 * np.abs(samples).max())
    offset = sounding[0] / SAMPLE_RATE
    samples = samples[sounding[0] : sounding[-1] + 1]
    log_probabilities = _compute_log_probabilities(samples, ctc_model)
    words = list(transcript) if transcript is not None else _decode_greedily(log_probabilities, ctc_model)
    tokens, word_indices = _tokenize(words, ctc_model)
    path = find_forced_path(log_probabilities, tokens, ctc_model.blank) if len(tokens) else None
    if path is None:
        return None
    path_log_probabilities = log_probabilities[np.arange(len(path)), np.where(path < 0, ctc_model.blank, tokens[path])]
    frames = np.flatnonzero((path >= 0) & (word_indices[path] >= 0))
    aligned, firsts, sizes = np.unique(word_indices[path[frames]], return_index=True, return_counts=True)
    times = (frames * ctc_model.stride + _RECEPTIVE_SAMPLES / 2) / SAMPLE_RATE
    start, end = compute_word_intervals(samples, times[firsts], times[firsts + sizes - 1])
    # A word with no letter in the vocabulary spans the interval between its neighbours.
    before = np.searchsorted(aligned, np.arange(len(words)))
    starts = np.append(start[0], end)[before]
    ends = np.append(start, end[-1])[before]
    starts[aligned] = start
    ends[aligned] = end
    confidence = np.zeros(len(words))
    confidence[aligned] = np.add.reduceat(np.exp(path_log_probabilities[frames]), firsts) / sizes
    mismatch = float((log_probabilities.max(axis=1) - path_log_probabilities).sum() / len(tokens))
    return TimedWords(words, offset + starts, offset + np.maximum(ends, starts), confidence, mismatch)


def space_words_evenly(words: Sequence[str], duration: float) -> TimedWords:
    edges = np.linspace(0, duration, len(words) + 1)
    return TimedWords(list(words), edges[:-1], edges[1:], np.zeros(len(words)))


@lru_cache(maxsize=1)
def load_ctc_model(model: Pretrained) -> _CtcModel:
    network = model.load_network("AutoModelForCTC")
    tokenizer = model.load("AutoTokenizer")
    if not hasattr(tokenizer, "word_delimiter_token") or not hasattr(network.config, "conv_stride"):
        raise InputError(f"{model.name} is not a character-level speech model. Use a wav2vec2 CTC model.")
    vocabulary = tokenizer.get_vocab()
    letters = {token.lower(): index for token, index in vocabulary.items() if token.isalpha() and len(token) == 1}
    letters |= {"'": vocabulary["'"]} if "'" in vocabulary else {}
    letters[" "] = vocabulary[tokenizer.word_delimiter_token]
    return _CtcModel(network, letters, tokenizer.pad_token_id, int(np.prod(network.config.conv_stride)))


@torch.inference_mode()
def _compute_log_probabilities(samples: np.ndarray, ctc_model: _CtcModel) -> np.ndarray:
    """Frames x letters. Long sound goes in chunks, each with a second of context on both sides."""
    samples = np.pad(samples, (0, max(0, _RECEPTIVE_SAMPLES - len(samples))))
    frames = (len(samples) - _RECEPTIVE_SAMPLES) // ctc_model.stride + 1
    parts = []
    for first in range(0, frames, _CHUNK_FRAMES):
        lead = min(first, _CONTEXT_FRAMES)
        last = first + _CHUNK_FRAMES + _CONTEXT_FRAMES
        chunk = torch.from_numpy(samples[(first - lead) * ctc_model.stride : last * ctc_model.stride])
        logits = ctc_model.network(((chunk - chunk.mean()) / (chunk.std() + 1e-7))[None]).logits[0]
        parts.append(logits[lead : lead + _CHUNK_FRAMES].log_softmax(dim=1).numpy())
    return np.concatenate(parts)


def _decode_greedily(log_probabilities: np.ndarray, ctc_model: _CtcModel) -> list[str]:
    names = {index: letter for letter, index in ctc_model.letters.items()}
    return "".join(names.get(index, "") for index, _ in groupby(log_probabilities.argmax(axis=1).tolist())).split()


def _tokenize(words: Sequence[str], ctc_model: _CtcModel) -> tuple[np.ndarray, np.ndarray]:
    """Return the letter tokens, and each one's word index; -1 for a word delimiter."""
    tokens: list[int] = []
    word_indices: list[int] = []
    for index, word in enumerate(words):
        # An accented letter that the model lacks falls back to its base letter.
        plain = (c if c in ctc_model.letters else unicodedata.normalize("NFD", c)[0] for c in normalize_word(word))
        if letters := "".join(letter for letter in plain if letter in ctc_model.letters).strip():
            tokens += [ctc_model.letters[letter] for letter in f"{letters} "]
            word_indices += [index] * len(letters) + [-1]
    return np.array(tokens, np.int64), np.array(word_indices, np.int64)
