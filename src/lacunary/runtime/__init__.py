"""Threads, Dask, fork safety and optional dependencies."""
