"""Validates the times and ratings of later input against those of the fit."""

from dataclasses import dataclass

import numpy as np

from lacunary.graph import Relation
from lacunary.schema.scales import reject_other_time_unit, reject_ratings_off_scale


@dataclass(frozen=True)
class FittedScales:
    median_time: float | None
    rating_range: tuple[float, float] | None

    @staticmethod
    def from_relation(relation: Relation) -> FittedScales:
        events = relation.get_events()
        times, ratings = (
            np.zeros(0) if values is None else values[~np.isnan(values)] for values in (events.times, events.ratings)
        )
        return FittedScales(
            float(np.median(times)) if len(times) else None,
            (float(ratings.min()), float(ratings.max())) if len(ratings) else None,
        )

    def check(self, times: np.ndarray | None, ratings: np.ndarray | None, origin: str) -> None:
        """Raise InputError for times in another unit, or ratings on another scale."""
        if times is not None and self.median_time is not None:
            reject_other_time_unit(self.median_time, times, origin)
        if ratings is not None and self.rating_range is not None:
            reject_ratings_off_scale(self.rating_range, ratings, origin)


def mask_missing_ratings(relation: Relation, ratings: np.ndarray) -> np.ndarray:
    """Return `ratings` with NaN for the codes that meant "not rated" in the fit."""
    return np.where(np.isin(ratings, relation.missing_ratings), np.nan, ratings)
