"""Compiles candidates in parallel and times them, leaving the user's data as it was."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import math
import sys
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, Protocol

import triton
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.errors import OutOfResources

from ninetoothed_spec.compat.compiling import ASSEMBLER_ERRORS
from ninetoothed_spec.compat.driver import benchmarker
from ninetoothed_spec.compat.features import PARALLEL_COMPILING
from ninetoothed_spec.compat.screening import CompilerCrashError
from ninetoothed_spec.compat.settings import is_interpreting
from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.compiler.program import Program
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.pool import Pool
from ninetoothed_spec.tuning.snapshot import Snapshot

UNUSABLE = (
    OutOfResources,
    CompileTimeAssertionFailure,
    CompilerCrashError,
    *ASSEMBLER_ERRORS,
)
"""The errors for which Triton's own tuner skips a configuration, and one that it dies of."""

SECONDS_BEFORE_PROGRESS = 1.0

_SHORT_RUN_MS = {"warmup": 3, "rep": 15}

# Below this time, a run of a third of that length still has dozens of samples.
_BRIEF_MS, _BRIEF_RUN_MS = 0.1, {"warmup": 1, "rep": 5}


class Candidate(Protocol):
    program: Program

    def run(self, call: Call) -> None: ...

    def compile(self, call: Call) -> Any: ...


class Timer:
    """:param own: Stock's schedules. An error in any other is not the user's to see.
    :param spares: Compiled beside the first candidates, and not timed.
    :param on_timed: Called after each candidate.
    """

    def __init__(
        self,
        bind: Callable[[Schedule], Candidate],
        call: Call,
        snapshot: Snapshot,
        own: Collection[Schedule],
        spares: Sequence[Schedule],
        on_timed: Callable[[], None],
    ) -> None:
        self._bind = bind
        self._call = call
        self._snapshot = snapshot
        self._own = own
        self._spares = spares
        self._on_timed = on_timed
        self._least = math.inf

    def __call__(self, schedules: Sequence[Schedule], is_final: bool = False) -> list[float]:
        is_parallel = PARALLEL_COMPILING.is_supported and not is_interpreting()

        # A context of its own, since Triton allows one asynchronous mode in each.
        if len(new := [*schedules, *self._spares]) > 1 and is_parallel:
            contextvars.Context().run(self._compile, new)

        self._spares, times = (), []

        for schedule in schedules:
            times.append(self._time(self._benchmark(is_final), schedule))
            self._least = min(self._least, times[-1])

        return times

    def _benchmark(self, is_final: bool) -> Callable[..., Any]:
        benchmark = benchmarker()
        # A final run is one step longer than the others.
        lengths = (_BRIEF_RUN_MS, _SHORT_RUN_MS, {})[is_final + (self._least >= _BRIEF_MS)]

        return (
            functools.partial(benchmark, **lengths)
            if benchmark is triton.testing.do_bench
            else benchmark
        )

    def _compile(self, schedules: Sequence[Schedule]) -> None:
        """A candidate that fails here fails again when it is timed, and is judged then."""
        with Pool() as pool, triton.AsyncCompileMode(pool, ignore_errors=True):
            for schedule in schedules:
                self._bind(schedule).compile(self._call)

    def _time(self, benchmark: Callable[..., Any], schedule: Schedule) -> float:
        def run() -> None:
            self._bind(schedule).run(self._call)
            self._snapshot.restore()

        try:
            return float(benchmark(run, quantiles=(0.5, 0.2, 0.8))[0])
        except UNUSABLE:
            return math.inf
        except Exception:
            if schedule in self._own:
                raise

            self._snapshot.restore()

            return math.inf
        finally:
            self._on_timed()


@contextlib.contextmanager
def progress(kernel_name: str) -> Iterator[Callable[[], None]]:
    """On a terminal, a line that appears once tuning is long, and goes when it ends."""
    if not _has_terminal():
        yield lambda: None

        return

    # Importing these takes time that a process with nothing to tune should not spend.
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    text = TextColumn("Tuning {task.description}: {task.completed} timed", markup=False)
    display = Progress(
        *(SpinnerColumn(), text, TimeElapsedColumn()),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task = display.add_task(kernel_name, total=None)
    delay = threading.Timer(SECONDS_BEFORE_PROGRESS, display.start)

    # Python 3.12 starts no thread while it exits.
    with contextlib.suppress(RuntimeError):
        delay.start()

    try:
        yield functools.partial(display.advance, task)
    finally:
        delay.cancel()

        if delay.is_alive():
            delay.join()

        if display.live.is_started:
            display.stop()


def _has_terminal() -> bool:
    # `sys.stderr` may be `None`, closed, or a logger's stand-in that can only write.
    with contextlib.suppress(AttributeError, OSError, ValueError):
        return sys.stderr.isatty()

    return False
