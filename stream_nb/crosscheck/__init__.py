"""Runs river's Naive Bayes classes beside the model, event by event."""
