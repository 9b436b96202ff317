"""The reductions, norms, windows and copies that ``bench_ntops.py`` times."""
