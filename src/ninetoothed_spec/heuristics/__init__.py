"""Chooses a schedule from the numbers of a call. No result depends on these choices."""
