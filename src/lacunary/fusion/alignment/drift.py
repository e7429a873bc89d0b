"""Warns about input far from the training distribution, which usually means different units."""

from itertools import compress

import numpy as np

from lacunary.console import print_note
from lacunary.fusion.alignment.adapter import Adapter
from lacunary.fusion.alignment.clock import compute_median_step
from lacunary.fusion.data.columns import format_names
from lacunary.fusion.data.dataset import Dataset

_OUTLIER_STDS = 4
_MAX_STEP_RATIO = 30
_SAMPLED_ROWS = 2_000
_MIN_SAMPLES_FOR_OUTLIERS = 10
_MIN_SAMPLES_FOR_RANGE = 50
# By the scaler's definition, at most 5% of the training rows are outliers, and the central 95% spans 3.92 in z.
_MAX_OUTLIER_FRACTION = 0.2
_MIN_RANGE_STDS = 3.92 / 6


def warn_about_drift(adapter: Adapter, data: Dataset) -> None:
    """Print a note for each drifted feature or time step. `data` is the result of `adapter.preprocess`."""
    for name, rows in data.modalities.items():
        scaled = adapter.inputs[name].scaler(rows.values[:: len(rows.values) // _SAMPLED_ROWS + 1])
        for description, is_drifted in _find_drifted_features(scaled, len(data)).items():
            if columns := [
                column for column in compress(rows.columns, is_drifted) if column in adapter.inputs[name].columns
            ]:
                print_note(f"{data.origin}: {name} {description} in {format_names(columns)}. Check the units.")
        training_step = adapter.clock.steps.get(name)
        if (
            training_step
            and (step := compute_median_step(rows))
            and max(step / training_step, training_step / step) > _MAX_STEP_RATIO
        ):
            print_note(
                f"{data.origin}: {name} has a row every {step:g} s, compared with {training_step:g} s in training. "
                "Check the units."
            )


def _find_drifted_features(scaled: np.ndarray, sample_count: int) -> dict[str, np.ndarray]:
    """Return column masks by description: values too large, and range too small."""
    fraction = (np.abs(scaled) > _OUTLIER_STDS).sum(axis=0) / np.maximum((~np.isnan(scaled)).sum(axis=0), 1)
    # A few samples can be extreme in some feature by chance, but rarely in most features.
    is_large = (
        fraction > _MAX_OUTLIER_FRACTION
        if sample_count >= _MIN_SAMPLES_FOR_OUTLIERS
        else (fraction > 0.5) & ((fraction > 0.5).mean() > 0.5)
    )
    is_narrow = np.zeros_like(is_large)
    if sample_count >= _MIN_SAMPLES_FOR_RANGE and (has_values := ~np.isnan(scaled).all(axis=0)).any():
        low, high = np.nanquantile(scaled[:, has_values], [0.025, 0.975], axis=0)
        # A rare binary feature has a zero quantile range in any units.
        is_narrow[has_values] = (high > low) & (high - low < _MIN_RANGE_STDS)
    return {"is far outside the training range": is_large, "varies far less than in training": is_narrow & ~is_large}
