"""A model as plain data: merging, deltas and the stored format."""
