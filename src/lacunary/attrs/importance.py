"""Normalizes and formats feature importances."""

_MIN_LISTED_FRACTION, _MAX_LISTED_INPUTS = 0.1, 3


def normalize_importances(weights: dict[str, float]) -> dict[str, float]:
    """Return the positive `weights` as fractions of their sum, in descending order."""
    positive = sorted(((name, weight) for name, weight in weights.items() if weight > 0), key=lambda pair: -pair[1])
    total = sum(weight for _, weight in positive)
    return {name: float(weight / total) for name, weight in positive}


def format_top_inputs(fractions: dict[str, float]) -> str:
    """Return the most important inputs as text, such as `price 60%, degrees 25%`."""
    entries = [
        f"{name} {fraction:.0%}"
        for index, (name, fraction) in enumerate(fractions.items())
        if fraction >= _MIN_LISTED_FRACTION or not index
    ]
    return ", ".join(entries[:_MAX_LISTED_INPUTS])
