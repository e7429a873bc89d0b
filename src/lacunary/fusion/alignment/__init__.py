"""Resamples rows with different timestamps to a fixed number of scaled, masked time bins (slots)."""
