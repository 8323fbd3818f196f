"""Prequential metrics, drift detection, the metrics feed and the worker's HTTP endpoints."""
