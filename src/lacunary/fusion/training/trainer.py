"""Trains one model by the method that suits it."""

import numpy as np

from lacunary.fusion.models import ModelSpec
from lacunary.fusion.models.base import FusionModel
from lacunary.fusion.models.boosted import Boosted
from lacunary.fusion.models.forest import Forest
from lacunary.fusion.models.linear import LinearModel
from lacunary.fusion.training.convex import fit_convex
from lacunary.fusion.training.job import Job


def train_model(spec: ModelSpec, job: Job) -> FusionModel:
    """Return the trained model, on the CPU. The caller's random state is preserved."""
    if spec.is_neural:
        from lacunary.fusion.training.gradient_descent import train_network

        return train_network(spec, job)
    model = spec.build(job.shape)
    rng = np.random.default_rng(job.seed)
    valid_slots, truth, valid_masks = job.validation_set
    match model:
        case LinearModel():
            fit_convex(model, job.training_set, (valid_slots, truth), valid_masks, rng)
        case Boosted():
            model.fit(job.training_set, (valid_slots, truth), valid_masks, rng)
        case Forest():
            model.fit(*job.training_set, rng)
    return model
