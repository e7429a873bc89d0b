"""Popularity, RP3beta and ALS as pair scores. All three are among a fit's own signals, so they need no training."""

import numpy as np
from sklearn.isotonic import IsotonicRegression

from lacunary.links.extractor import FeatureExtractor
from lacunary.links.training.classifier import compute_balanced_weights
from lacunary.links.training.examples import PairExamples
from lacunary.links.training.pilot import compute_baseline_scores, list_baseline_features


class PairBaselines:
    def __init__(self, extractor: FeatureExtractor, examples: PairExamples) -> None:
        """The extractor and the examples have every feature."""
        self.extractor = extractor
        self.ids = list_baseline_features(extractor.view)
        weights = compute_balanced_weights(examples.labels)
        self.calibrations = {
            name: IsotonicRegression(out_of_bounds="clip").fit(scores, examples.labels, sample_weight=weights)
            for name, scores in compute_baseline_scores(
                extractor.view, list(extractor.plan.features), examples.columns
            ).items()
        }
        """From each baseline's score to a probability, learned on hidden edges."""

    def compute_scores(self, columns: np.ndarray) -> dict[str, np.ndarray]:
        """Return each baseline's scores from the features `ids`."""
        return compute_baseline_scores(self.extractor.view, self.ids, columns)

    def calibrate(self, name: str, scores: np.ndarray) -> np.ndarray:
        return np.clip(self.calibrations[name].predict(scores), 1e-6, 1 - 1e-6)
