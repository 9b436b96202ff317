"""Prints a kernel as Triton source, and a guard as C++."""
