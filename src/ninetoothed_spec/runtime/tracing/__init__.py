"""Puts a kernel's call into a ``torch.compile`` graph, as one operator that mutates."""
