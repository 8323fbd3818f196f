"""Labels that arrive after their events: one join for `run`, topic replay and file replay."""
