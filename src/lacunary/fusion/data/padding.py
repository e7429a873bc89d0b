"""Zero padding before the start of each sequence, as in MulT's pickles."""

from collections.abc import Mapping

import numpy as np


def find_nonzero_rows(values: np.ndarray) -> np.ndarray:
    """Return a samples x steps mask of the rows that have a finite, nonzero cell."""
    return (np.isfinite(values) & (values != 0)).any(axis=2)


def find_sequence_starts(nonzero_rows: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return each sample's first step, for the modalities that are left-padded.

    A modality is left-padded if more samples have a nonzero last row than a nonzero first row. A modality that is
    aligned with the text starts where the text does, so its leading lost frames are kept.
    """
    first_steps = {name: (~np.logical_or.accumulate(mask, axis=1)).sum(axis=1) for name, mask in nonzero_rows.items()}
    starts = {name: first_steps[name] for name, mask in nonzero_rows.items() if mask[:, -1:].sum() > mask[:, :1].sum()}
    text_mask = nonzero_rows.get("text")
    if text_mask is None or text_mask[:, -1:].sum() < text_mask[:, :1].sum():
        return starts
    has_text = text_mask.any(axis=1)
    for name, mask in nonzero_rows.items():
        is_aligned = mask.shape == text_mask.shape and (first_steps[name] >= first_steps["text"])[has_text].all()
        if is_aligned and (name in starts or "text" in starts):
            starts[name] = np.minimum(first_steps[name], first_steps["text"])
    return starts
