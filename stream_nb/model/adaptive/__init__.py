"""Adaptive mode: learned weights for the terms of evidence."""
