"""Message values to events, and predictions to message values."""
