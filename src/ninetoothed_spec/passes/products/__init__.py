"""The rewrites of kernels that have a ``dot`` in a loop."""
