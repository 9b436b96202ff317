"""Does one job in this process. ``bench_model.py`` and ``bench_load.py`` start it."""

import json
import pathlib
import sys
import traceback

from serving import load, shapes
from serving.job import Job
from serving.log import Writer
from serving.phases import PHASES
from serving.server import Server

STEPS = {**PHASES, "threads": load.threads, "processes": load.process, "shapes": shapes.shapes}


def work(job: Job, log: Writer) -> None:
    """A step that fails is recorded, and the next one still runs."""
    server = Server(job, log)

    for name in job.steps:
        log.reached(name)

        try:
            for row in STEPS[name](server):
                log.row(row)
        except Exception as error:
            traceback.print_exc()
            log.row({"name": name, "failure": f"{type(error).__name__}: {error}".split("\n")[0]})

    log.close()


if __name__ == "__main__":
    work(Job(**json.loads(sys.argv[1])), Writer(pathlib.Path(sys.argv[2])))
