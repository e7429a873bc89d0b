"""Attributes a prediction to modalities, time segments and features."""
