"""Forced alignment: the likeliest path through a CTC model's output that spells the given tokens."""

import numpy as np

_CHECKPOINT_INTERVAL = 512


def find_forced_path(log_probabilities: np.ndarray, tokens: np.ndarray, blank: int) -> np.ndarray | None:
    """Return each frame's index in `tokens`, or -1 for a blank. None if the tokens do not fit.

    Viterbi's backpointers for a long clip would take gigabytes, so scores are checkpointed and recomputed when
    backtracking.
    """
    states = np.full(2 * len(tokens) + 1, blank)
    states[1::2] = tokens
    # A blank may be skipped only between two different tokens.
    skip = np.where(states[2:] != states[:-2], 0, -np.inf)

    def advance(scores: np.ndarray, frame: int) -> np.ndarray:
        best = scores.copy()
        np.maximum(best[1:], scores[:-1], out=best[1:])
        np.maximum(best[2:], scores[:-2] + skip, out=best[2:])
        return best + log_probabilities[frame, states]

    scores = np.full(len(states), -np.inf)
    checkpoints = {}
    scores[0] = 0
    for frame in range(len(log_probabilities)):
        if frame % _CHECKPOINT_INTERVAL == 0:
            checkpoints[frame] = scores
        scores = advance(scores, frame)
    if not np.isfinite(scores[-2:]).any():
        return None
    state = len(states) - 2 + int(scores[-2:].argmax())
    path = np.empty(len(log_probabilities), np.int64)
    for first in reversed(checkpoints):
        frames = range(first, min(first + _CHECKPOINT_INTERVAL, len(path)))
        history = [checkpoints[first]]
        for frame in frames[:-1]:
            history.append(advance(history[-1], frame))
        for frame, before in zip(reversed(frames), reversed(history), strict=True):
            path[frame] = state
            max_step = 2 if state >= 2 and skip[state - 2] == 0 else min(state, 1)
            state += int(before[state - max_step : state + 1].argmax()) - max_step
    return np.where(path % 2 == 1, path // 2, -1)
