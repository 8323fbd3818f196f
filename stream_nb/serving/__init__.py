"""Answers HTTP requests for predictions from a group's live model, or from a model file."""
