"""The state of a whole group, as read from its feed."""
