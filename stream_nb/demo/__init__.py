"""A synthetic stream of card payments, and an in-process deployment that learns from it."""
