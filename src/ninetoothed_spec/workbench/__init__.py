"""What the commands do, apart from reading options and printing."""

FORMAT_VERSION = 1
"""Of the JSON that the commands and the benchmarks write."""
