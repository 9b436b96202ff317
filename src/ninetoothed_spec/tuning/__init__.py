"""Chooses a configuration for each class of calls, and remembers it on disk."""
