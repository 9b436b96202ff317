"""Serves calls from programs that were compiled beforehand. ``docs/deploying.md`` has the terms."""
