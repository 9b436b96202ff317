"""A differential fuzzer: random kernels and calls, run by stock and by the library."""
