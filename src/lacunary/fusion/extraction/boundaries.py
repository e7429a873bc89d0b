"""Word intervals from CTC spikes.

A spike falls somewhere inside its sound, so a word starts before its first spike and ends after its last.
Between two words the boundary is the edge of a pause, where the level shows one, and otherwise the midpoint.
"""

import numpy as np

from lacunary.fusion.extraction.decode import SAMPLE_RATE

HOP_SECONDS = 0.01
MIN_PAUSE_SECONDS = 0.08
"""Anything shorter may be the closure of a stop consonant."""
MAX_EXTENSION_SECONDS = 0.3
"""How far a word may extend beyond its outermost spike."""
_QUIET_BELOW_SPEECH = 30.0
_QUIET_ABOVE_NOISE = 6.0


def compute_word_intervals(samples: np.ndarray, first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return starts and ends in seconds, from the times of each word's `first` and `last` spike."""
    quiet = _detect_silence(samples, first)
    duration = len(samples) / SAMPLE_RATE
    starts = np.empty(len(first) + 1)
    ends = np.empty(len(first) + 1)
    for gap, (left, right) in enumerate(zip([-np.inf, *last], [*first, np.inf], strict=True)):
        low, high = (round(np.clip(time, 0, duration) / HOP_SECONDS) for time in (left, right))
        edges = low + np.flatnonzero(np.diff(quiet[low:high], prepend=False, append=False)).reshape(-1, 2)
        pauses = HOP_SECONDS * edges[edges[:, 1] - edges[:, 0] >= round(MIN_PAUSE_SECONDS / HOP_SECONDS)]
        middle = np.clip((left + right) / 2, 0, duration)
        end, start = (pauses[0, 0], pauses[-1, 1]) if len(pauses) else (middle, middle)
        ends[gap] = min(end, left + MAX_EXTENSION_SECONDS)
        starts[gap] = max(start, right - MAX_EXTENSION_SECONDS)
    return starts[:-1], np.maximum(ends[1:], starts[:-1] + HOP_SECONDS)


def _detect_silence(samples: np.ndarray, spikes: np.ndarray) -> np.ndarray:
    hop = round(HOP_SECONDS * SAMPLE_RATE)
    # Pre-emphasis raises low-energy fricatives above low-frequency background noise.
    emphasised = np.append(samples[:1], samples[1:] - 0.9 * samples[:-1])
    power = np.square(np.pad(emphasised, (0, -len(samples) % hop))).reshape(-1, hop).mean(axis=1)
    level = 10 * np.log10(power + 1e-12)
    speech = np.quantile(level[np.minimum((spikes / HOP_SECONDS).astype(int), len(level) - 1)], 0.75)
    # Digital silence is excluded, so that padding a clip does not move its noise floor.
    noise = np.quantile(level[level >= min(-90, speech)], 0.1)
    return level < min(max(speech - _QUIET_BELOW_SPEECH, noise + _QUIET_ABOVE_NOISE), speech - 10)
