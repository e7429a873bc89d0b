"""Estimators that the tools share: boosting, logistic regression and calibration."""
