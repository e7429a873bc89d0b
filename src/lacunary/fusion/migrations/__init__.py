"""Upgrades of stored models, one module for each step.

A migration works on the manifest's plain values and on NumPy arrays. It imports nothing from the rest of lacunary, and
writes out every value that the next format needs, so that no change to a default alters an earlier model.
"""
