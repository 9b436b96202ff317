"""Runs a few programs of a stock kernel in NumPy, and follows the lanes that a mask held back.

Floats are float64 whatever their type says, so rounding hides no difference and makes none.
"""
