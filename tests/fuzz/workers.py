"""Spreads seeds over processes, and replaces a process that crashes, hangs or loses its GPU."""

import collections
import contextlib
import gc
import logging
import multiprocessing
import multiprocessing.connection
import time
import traceback
from typing import NamedTuple

from fuzz.scripts import Target

# CUDA does not survive a fork.
START_METHOD = "spawn"

MAX_SECONDS_PER_SEED = 240

# After the deadline, a compilation that has begun may take this long to end.
GRACE_SECONDS = 10


class Settings(NamedTuple):
    target: Target
    without_barriers: bool
    shrink_seconds: float
    deadline: float
    families: tuple = ()
    is_served: bool = False


class Worker:
    def __init__(self, settings):
        context = multiprocessing.get_context(START_METHOD)
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, settings), daemon=True)
        self.process.start()
        theirs.close()

    def begin(self, seed):
        self.seed, self.limit = seed, time.time() + MAX_SECONDS_PER_SEED
        self.connection.send(seed)

    def result(self):
        """The counts, the finding if any, and whether the process can go on."""
        if not self.connection.poll():
            return self._lost("hang", f"no result after {MAX_SECONDS_PER_SEED} seconds")

        try:
            return self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join(5)

            return self._lost("crash", f"the process ended with code {self.process.exitcode}")

    def _lost(self, kind, message):
        return collections.Counter(kernels=1), (kind, message, None), False

    def stop(self):
        self.process.kill()
        self.process.join()
        self.connection.close()


def results(seeds, jobs, settings):
    """Gives each seed with its counts and finding. ``seeds`` is read as workers come free."""
    busy = []

    def employ(worker):
        seed = next(seeds, None) if time.time() < settings.deadline else None

        if seed is not None:
            busy.append(worker or Worker(settings))
            busy[-1].begin(seed)
        elif worker is not None:
            worker.stop()

    try:
        for _ in range(jobs):
            employ(None)

        while busy and time.time() < settings.deadline + GRACE_SECONDS:
            ready = multiprocessing.connection.wait([w.connection for w in busy], timeout=1)

            for worker in [w for w in busy if w.connection in ready or time.time() > w.limit]:
                tally, finding, is_usable = worker.result()

                yield worker.seed, tally, finding

                busy.remove(worker)

                if not is_usable:
                    worker.stop()

                employ(worker if is_usable else None)
    finally:
        for worker in busy:
            worker.stop()


def serve(connection, settings):
    import torch

    from fuzz.compare import is_device_alive
    from fuzz.faults import without_barriers
    from fuzz.programs import draw_for
    from fuzz.run import check

    torch.set_num_threads(1)
    logging.getLogger("ninetoothed_spec").setLevel(logging.ERROR)
    # Otherwise the collector spends a quarter of the time on the imported modules.
    gc.freeze()
    fault = without_barriers() if settings.without_barriers else contextlib.nullcontext()

    with fault, contextlib.suppress(EOFError):
        while True:
            seed = connection.recv()

            try:
                program = draw_for(seed, settings)
                tally, finding = check(program, settings.shrink_seconds, settings.deadline)
            except Exception:
                tally, finding = {}, ("fuzzer", traceback.format_exc(limit=-2), None)

            connection.send((tally, finding and finding[:3], is_device_alive()))
