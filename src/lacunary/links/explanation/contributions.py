"""Feature contributions, grouped by feature family."""

import numpy as np

from lacunary.links.inference.engine import Engine
from lacunary.links.inference.scorer import Scorer


def sum_by_family(engine: Engine, scorer: Scorer, columns: np.ndarray) -> dict[str, np.ndarray]:
    """Return a scorer's contributions to each pair, summed within each feature family."""
    contributions = scorer.compute_contributions(columns)
    families = np.array([*(engine.extractor.plan.features[name].family for name in scorer.features), "baseline"])
    return {family: contributions[families == family].sum(axis=0) for family in dict.fromkeys(families.tolist())}
