"""Detectors of changes in the features and in the error rate."""
