"""Simulated data with a known ground truth, for the demo, tests and benchmarks."""

from typing import Any

import numpy as np
import polars as pl

_CLASSES = np.array(["negative", "neutral", "positive"])
_DURATION_SECONDS = 5.0


def generate_planted_evidence(sample_count: int = 600, seed: int = 0) -> tuple[dict[str, pl.DataFrame], pl.DataFrame]:
    """Return tables by name, and for each sample the modality and segment that hold its only evidence.

    The evidence is in either `voice` or `face`; `room` is noise. Each has a different sampling rate, and some gaps.
    """
    rng = np.random.default_rng(seed)
    label = rng.integers(3, size=sample_count)
    segment = rng.integers(10, size=sample_count)
    evidence_modality = rng.choice(["voice", "face"], sample_count)
    strength = rng.uniform(1, 3, sample_count)
    tables = {
        "samples": _build_samples(sample_count, _CLASSES[label]).with_columns(score=((label - 1) * strength).round(2))
    }
    for name, steps, width in (("voice", 100, 6), ("face", 50, 4), ("room", 20, 3)):
        values = rng.normal(size=(sample_count, steps, width))
        evidence = (np.arange(steps) * 10 // steps == segment[:, None]) & (evidence_modality == name)[:, None]
        values[np.arange(sample_count), :, label] += evidence * (2 + strength[:, None])
        gap = np.abs(np.arange(steps) / steps - rng.uniform(0, 3, (sample_count, 1))) < 0.1
        tables[name] = _build_modality_table(values, ~gap | evidence)
    return tables, tables["samples"].select("id", modality=evidence_modality, segment=segment)


def wide_table(samples: int, columns: int, relevant: int = 5, curved: bool = False, seed: int = 0) -> pl.DataFrame:
    """Return a table with a row per sample.

    The first `relevant` columns determine the score, nonlinearly if `curved`.
    """
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(samples, columns))
    effects = values[:, :relevant].copy()
    if curved:
        effects[:, ::2] = 2 * (np.abs(effects[:, ::2]) - 0.8)
    score = effects.sum(axis=1) + rng.normal(0, 0.2 * relevant, samples)
    targets = {"id": _build_ids(samples), "label": np.where(score > 0, "high", "low"), "score": score}
    return pl.DataFrame(targets | {f"x{index}": column for index, column in enumerate(values.T)})


def generate_timed_words(sample_count: int = 300, seed: int = 0) -> dict[str, pl.DataFrame]:
    """Return tables whose label says whether a gesture coincides with the third or the sixth word."""
    rng = np.random.default_rng(seed)
    label = rng.integers(2, size=sample_count)
    word_count = 8
    steps = 100
    edges = np.cumsum(rng.uniform(0.5, 1.5, (sample_count, word_count + 1)), axis=1)
    edges = (edges - edges[:, :1]) / (edges[:, -1:] - edges[:, :1]) * _DURATION_SECONDS
    middle = (edges[:, :-1] + edges[:, 1:])[np.arange(sample_count), 2 + 3 * label] / 2
    gesture = rng.normal(size=(sample_count, steps, 3))
    gesture[..., 0] += 3 * (np.abs(np.arange(steps) * _DURATION_SECONDS / steps - middle[:, None]) < 0.2)
    text = _build_modality_table(
        rng.normal(size=(sample_count, word_count, 4)), np.ones((sample_count, word_count), bool)
    ).drop("time")
    return {
        "samples": _build_samples(sample_count, np.array(["early", "late"])[label]),
        "text": text.with_columns(start=edges[:, :-1].ravel(), end=edges[:, 1:].ravel(), word=pl.lit("word")),
        "gesture": _build_modality_table(gesture, np.ones((sample_count, steps), bool)),
    }


def generate_mmsa(
    sizes: tuple[int, int, int] = (3_395, 728, 727), steps: int = 500, text_width: int = 768, seed: int = 0
) -> dict[str, dict[str, Any]]:
    """Return the content of an unaligned MMSA pickle, with the defects of real ones.

    Each modality correlates with the score.
    """
    rng = np.random.default_rng(seed)
    directions = {
        name: rng.normal(size=w) / w**0.5 for name, w in (("text", text_width), ("audio", 74), ("vision", 35))
    }
    content = {}
    for split, size in zip(("train", "valid", "test"), sizes, strict=True):
        score = (rng.normal(0, 1.2, size) * 3).round().clip(-9, 9) / 3
        attention = np.arange(50) < rng.integers(5, 51, (size, 1))
        part: dict[str, Any] = {
            "id": [f"{split}{index // 8}$_${index % 8}" for index in range(size)],
            "raw_text": np.array(["simulated words"] * size),
            "text_bert": np.stack([attention * 1_000, attention, 0 * attention], axis=1).astype(np.float32),
            "classification_labels": np.sign(score) + 1,
            "regression_labels": score,
        }
        for name, length, noise in (("text", 50, 0.7), ("audio", steps, 2.0), ("vision", steps, 2.0)):
            signal = (score + rng.normal(0, noise, size))[:, None, None] * directions[name]
            part[name] = rng.standard_normal((size, length, len(directions[name])), dtype=np.float32)
            part[name] += signal if name != "text" else signal * attention[..., None]
        for name in ("audio", "vision"):
            lengths = rng.integers(steps // 10, steps + 1, size)
            is_missing = (np.arange(steps) >= lengths[:, None]) | (rng.random((size, steps)) < 0.03)
            part[name] = part[name].astype(np.float64)
            part[name][is_missing | (rng.random((size, 1)) < 0.03)] = 0
            understated = (rng.random(size) < 0.2) & (name == "vision")
            part[f"{name}_lengths"] = np.where(understated, lengths // 2, lengths).tolist()
        part["audio"][:, :2, 7] = rng.choice([-np.inf, np.nan, 1.0], (size, 2))
        content[split] = part
    return content


def _build_samples(samples: int, labels: np.ndarray) -> pl.DataFrame:
    group = np.arange(samples) % 20
    split = np.select([group < 14, group < 17], ["train", "valid"], "test")
    groups = [f"speaker{index:02}" for index in group]
    return pl.DataFrame({"id": _build_ids(samples), "group": groups, "split": split, "label": labels})


def _build_ids(samples: int) -> np.ndarray:
    return np.array([f"s{index:05}" for index in range(samples)])


def _build_modality_table(values: np.ndarray, keep_mask: np.ndarray) -> pl.DataFrame:
    sample, step = np.nonzero(keep_mask)
    features = {f"f{index}": column.astype(np.float32) for index, column in enumerate(values[keep_mask].T)}
    return pl.DataFrame(
        {"id": _build_ids(len(values))[sample], "time": step * _DURATION_SECONDS / keep_mask.shape[1]} | features
    )
