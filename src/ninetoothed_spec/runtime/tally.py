"""Counts this process's launches."""

import collections

TALLY: collections.Counter[str] = collections.Counter()
"""Each launch is one of ``hits`` or ``fallbacks``. Some hits are also ``verified``.

``tunings`` counts the searches for a configuration.
"""
