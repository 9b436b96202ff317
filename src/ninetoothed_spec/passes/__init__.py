"""Rewrites of a kernel, each licensed by a proof from the facts."""
