"""Compares models and alignments on held-out groups."""
