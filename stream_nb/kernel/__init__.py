"""The only users of numba's low-level API: compilation, native structs, SIMD and vector maths."""
