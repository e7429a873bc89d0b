"""Estimators of missing values."""
