"""Imputation: the methods, their uncertainty estimates, and the result."""
