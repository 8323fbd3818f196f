"""What every package must agree on: feature kinds, model options and values. Free of numba."""
