"""Model-specific explanations: the anchored model's terms, and the mixture of experts' router weights."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from lacunary.fusion.explanation.value_function import ValueFunction
from lacunary.fusion.models.base import FusionModel, Modalities, mask_absent_codes

type SubsetValues = dict[Modalities, np.ndarray]
"""A value per sample, for each subset of modalities."""


def compute_effects(value_function: ValueFunction) -> SubsetValues:
    """Return each main and pair effect on the explained quantity, averaged over the anchored members.

    Members fitted on the log score are not additive in the score, and are skipped.
    """
    task = value_function.task

    def compute_effect(term: np.ndarray) -> np.ndarray:
        if not task.classes:
            return term[:, -1] * task.score_std
        return np.vecdot(term[:, : len(task.classes)], value_function.contrast) / value_function.ensemble.temperature

    def compute_member_effects(model: FusionModel, codes: Sequence[np.ndarray], present: np.ndarray) -> SubsetValues:
        terms = {} if model.log_score and not task.classes else model.compute_terms(codes, present)
        return {modalities: compute_effect(term) for modalities, term in terms.items()}

    return _average_over_members(value_function, compute_member_effects)


def compute_routing(value_function: ValueFunction) -> SubsetValues:
    """Return each expert's router weight, averaged over the `experts` members."""
    return _average_over_members(value_function, lambda model, codes, present: model.compute_routing(codes, present))


def _average_over_members(
    value_function: ValueFunction, compute: Callable[[FusionModel, Sequence[np.ndarray], np.ndarray], SubsetValues]
) -> SubsetValues:
    """Return the weighted mean of `compute(model, codes, present)` over the predictors for which it is not empty."""
    totals: SubsetValues = defaultdict(lambda: np.zeros(len(value_function.slots)))
    total_weight = 0.0
    for index, member in enumerate(value_function.ensemble.members):
        codes = [code for modality_codes in value_function.codes if (code := modality_codes[index]) is not None]
        for subset, weight in member.subset_weights.items():
            present = value_function.present[:, member.modalities] & np.isin(member.modalities, subset)
            values = compute(member.network, mask_absent_codes(codes, present), present)
            total_weight += weight * bool(values)
            for modalities, value in values.items():
                totals[modalities] += weight * value
    return {modalities: total / total_weight for modalities, total in totals.items()}
