"""A decoder that serves requests, for ``bench_model.py`` and ``bench_load.py``."""
