"""Readers for each input format. All return a `Dataset`."""
