"""HGNN-AC (Jin et al., 2021), as published and with structure supervision. Needs the `neural` extra."""

from lacunary.attrs.neural.fitted import FittedHgnnAc, fit
from lacunary.attrs.neural.settings import NeuralSettings

__all__ = ["FittedHgnnAc", "NeuralSettings", "fit"]
