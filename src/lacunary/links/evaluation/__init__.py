"""Evaluation of a model on edges that it has not seen."""
