"""A benchmark worker's server that fails on request. It imports little, so it starts quickly."""

import os


class MortalServer:
    def __init__(self):
        self._prepared = {}

    def prepare(self, job):
        if job == "dies in prepare":
            os._exit(1)

        self._prepared[job] = job.upper()

    def finish(self, job):
        if job == "raises in finish":
            raise RuntimeError(job)

        return self._prepared[job]
