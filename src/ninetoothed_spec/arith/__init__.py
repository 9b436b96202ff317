"""Integer polynomials, their simplifier and their prover, over unbounded integers."""
