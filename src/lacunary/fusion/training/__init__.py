"""Trains a calibrated ensemble on labelled slots."""
