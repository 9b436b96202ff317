"""Processes compile side by side, but take turns at the GPU, so that tuners time no neighbour."""

import contextlib
import fcntl
import importlib
import pathlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar
from unittest import mock

import triton
from host import synchronize

SHORT_RUN_MS = {"warmup": 3, "rep": 15}

ROUND_MS = {"warmup": 4, "rep": 20}

_T = TypeVar("_T")


def interleaved(contenders: Sequence[_T], rounds: int) -> Iterator[_T]:
    """Each once a round. A run inherits the clock of the one before, so the neighbours change too.

    The rounds are the rows of a balanced Latin square: 0, 1, -1, 2, -2, and so on, plus the round.
    """
    for shift in range(rounds):
        for place in range(len(contenders)):
            step = (place + 1) // 2 if place % 2 else -place // 2

            yield contenders[(shift + step) % len(contenders)]


class Turns:
    """:param path: A file to lock. Unlike a semaphore, it is released if its holder dies.
    :ivar seconds_waited: For other processes, so far.
    """

    def __init__(self, path: pathlib.Path) -> None:
        self.seconds_waited = 0.0
        self._path = path
        self._is_mine = False

    @contextlib.contextmanager
    def take(self) -> Iterator[None]:
        if self._is_mine:
            yield

            return

        with self._path.open("a") as file, mock.patch.object(self, "_is_mine", True):
            start = time.perf_counter()
            fcntl.flock(file, fcntl.LOCK_EX)
            self.seconds_waited += time.perf_counter() - start

            yield

            synchronize()

    def for_triton(self, **defaults: int) -> contextlib.AbstractContextManager[Any]:
        """Within it, the tuners of stock and the library take a turn for each candidate."""
        do_bench = triton.testing.do_bench

        def in_turn(run: Callable[[], Any], *args: Any, **options: Any) -> Any:
            # The first run may compile, for which nobody should wait.
            run()

            with self.take():
                return do_bench(run, *args, **(defaults | options))

        return mock.patch.object(triton.testing, "do_bench", in_turn)

    @contextlib.contextmanager
    def for_inductor(self) -> Iterator[None]:
        """Within it, Inductor's tuner takes turns, and so does cuDNN's at a first convolution."""
        tuner = importlib.import_module(
            "torch._inductor.runtime.triton_heuristics"
        ).CachingAutotuner
        # This import lists the convolution among the external kernels.
        importlib.import_module("torch._inductor.lowering")
        external = importlib.import_module("torch._inductor.select_algorithm").extern_kernels

        with (
            mock.patch.object(tuner, "bench", self.take()(tuner.bench)),
            mock.patch.object(external, "convolution", self.take()(external.convolution)),
        ):
            yield
