"""The learning-rate schedule."""


def compute_rate_multiplier(step: int, step_count: int, warm_up_fraction: float) -> float:
    """Return the multiplier at `step` (from 1): a linear warm-up, then a linear decay to zero."""
    return min(step / (warm_up_fraction * step_count + 1), 1 - (step - 1) / step_count)
