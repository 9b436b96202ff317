"""Times the sets ``main`` and ``other`` of ``bench_ntops.py`` beside stock and PyTorch."""
