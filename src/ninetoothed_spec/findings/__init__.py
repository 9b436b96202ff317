"""Looks for mistakes in the user's own kernel, which stock and every variant share."""
