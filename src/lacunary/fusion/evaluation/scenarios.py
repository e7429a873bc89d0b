"""The fixed suite of gaps that `evaluate` applies to test samples.

Rows are removed before they are resampled to slots or, for words, embedded.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lacunary.fusion.alignment.clock import Span
from lacunary.fusion.data.dataset import Modality
from lacunary.fusion.evaluation.bert_tokens import encode_remaining_tokens
from lacunary.fusion.pretrained import Pretrained
from lacunary.fusion.text.embedding import embed_texts

RATES = (0.0, 0.1, 0.3, 0.5, 0.7)
GapSpec = tuple[float, str]
"""The fraction of a sequence to remove, and its position: "shared", "shifted", "own" (independent) or "end"."""
WHOLE_MODALITY: GapSpec = (1.0, "shared")


@dataclass(frozen=True)
class Scenario:
    pattern: str
    rate: float
    gaps: tuple[tuple[str, GapSpec], ...]
    """The gap in each modality. Modalities that are not listed are unchanged."""
    affects: tuple[str, ...]


def build_scenarios(modalities: Sequence[str]) -> list[Scenario]:
    """Return the scenarios.

    For three modalities: seven curves of five rates, and seven removals of whole modalities.
    """
    # The text gap is the same in all random patterns, so that they reuse its embeddings.
    names = tuple(sorted(modalities, key=lambda name: name != "text"))
    patterns = {f"gap in {name}": {name: "shared"} for name in modalities}
    if len(names) > 1:
        for pattern, position in (("synchronous", "shared"), ("overlapping", "shifted"), ("asynchronous", "own")):
            patterns[pattern] = {names[0]: "shared"} | dict.fromkeys(names[1:], position)
    patterns["cut short"] = dict.fromkeys(names, "end")
    scenarios = [
        Scenario(
            pattern, rate, tuple((name, (rate, index)) for name, index in positions.items() if rate), tuple(positions)
        )
        for pattern, positions in patterns.items()
        for rate in RATES
    ]
    removals: dict[str, tuple[str, ...]] = {}
    removals |= {f"no {name}": (name,) for name in modalities if len(names) > 1}
    removals |= {f"only {name}": tuple(n for n in names if n != name) for name in modalities if len(names) > 2}
    for pattern, removed in (removals | {"nothing": names}).items():
        scenarios.append(Scenario(pattern, 1.0, tuple((name, WHOLE_MODALITY) for name in removed), removed))
    return scenarios


def select_gap_rows(rows: Modality, span: Span, sample_count: int, cut: GapSpec, modality: int) -> np.ndarray:
    """Return a mask of the rows inside the gap. `modality` selects a random stream; the seed is fixed."""
    rate, position = cut
    if cut == WHOLE_MODALITY:
        return np.ones(len(rows.sample), bool)
    modality_rng = np.random.default_rng([1, modality])
    # Represent a row by a random point in its span, so that even a single row is removed with probability `rate`.
    point = span[0] + modality_rng.random(len(rows.sample)) * (span[1] - span[0])
    max_start = 1 - rate
    start = max_start * (modality_rng if position == "own" else np.random.default_rng(0)).random(sample_count)
    if position == "end":
        return point >= max_start
    if position == "shifted":
        shift = min(rate, max_start) / 2
        start = np.where(start + shift <= max_start, start + shift, start - shift)
    return (point >= start[rows.sample]) & (point < start[rows.sample] + rate)


def remove_rows(rows: Modality, is_dropped: np.ndarray, sample_count: int, encoder: Pretrained | None) -> Modality:
    """Drop rows.

    With an `encoder` the remaining words are re-embedded, so that their vectors do not leak the dropped ones.
    """
    remaining = rows.select_rows(~is_dropped)
    if encoder is None or is_dropped.all():
        return remaining
    if remaining.words is None:
        values = encode_remaining_tokens(rows, is_dropped, encoder)
    else:
        texts = [list(words) for words in np.split(remaining.words, remaining.compute_offsets(sample_count)[1:-1])]
        values = np.concatenate([vectors for vectors in embed_texts(texts, encoder) if len(vectors)])
    return replace(remaining, values=np.where(remaining.observed[:, None], values, np.float16("nan")))
