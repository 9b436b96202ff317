"""Serves requests one after the other, and checks the answers afterwards."""

import contextlib
import gc
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch

from serving.log import Row
from serving.model import Decoder, Output, Request
from serving.operator_sets import EAGER, Ops
from serving.requests import KINDS


class Answer(NamedTuple):
    """:param output: On the CPU, so that the GPU's allocator is as it would be without a check."""

    request: Request
    ms: float
    output: Output


def answer(decoder: Decoder, ops: Ops, request: Request) -> Answer:
    # Only for this thread's stream, since other threads may be serving too.
    wait = (
        torch.cuda.current_stream().synchronize if decoder.size.device == "cuda" else lambda: None
    )
    wait()
    start = time.perf_counter()
    output = decoder.forward(ops, request)
    wait()

    return Answer(request, (time.perf_counter() - start) * 1000, output.to("cpu"))


def serve(
    decoder: Decoder,
    ops: Ops,
    requests: Sequence[Request],
    seconds: float,
    reached: Callable[[str], None] = lambda place: None,
) -> list[Answer]:
    """Those that begin within ``seconds``, and at least one."""
    decoder.reset()
    answers, deadline = [], time.monotonic() + seconds

    for number, request in enumerate(requests, 1):
        reached(f"request {number} of {len(requests)} ({request})")
        answers.append(answer(decoder, ops, request))

        if time.monotonic() > deadline:
            break

    return answers


def summary(decoder: Decoder, answers: Sequence[Answer], asked: int, side: str) -> Row:
    """PyTorch serves the same requests from the same cache, so what each left there counts too."""
    decoder.reset()
    errors = [found.output.error(decoder.forward(EAGER, found.request)) for found in answers]
    times = [found.ms for found in answers]
    row: Row = {
        f"{side}_runtime_ms": statistics.median(times),
        "served": len(answers),
        "left_out": asked - len(answers),
        **_latencies("", times),
    }

    for kind in KINDS:
        row |= _latencies(f"{kind}_", [a.ms for a in answers if a.request.kind == kind])

    return row | {
        "slowest": str(answers[times.index(max(times))].request),
        "least_exact": str(answers[errors.index(max(errors))].request),
        "relative_errors": {side: max(errors)},
        "requests": [str(found.request) for found in answers],
        "rounds_ms": {side: times},
    }


@contextlib.contextmanager
def collections_ms() -> Iterator[list[float]]:
    """The pauses of Python's collector, which a slow request may owe its time to."""
    pauses, start = [], 0.0

    def note(phase: str, _: object) -> None:
        nonlocal start

        if phase == "start":
            start = time.perf_counter()
        else:
            pauses.append((time.perf_counter() - start) * 1000)

    gc.callbacks.append(note)

    try:
        yield pauses
    finally:
        gc.callbacks.remove(note)


def _latencies(prefix: str, times: Sequence[float]) -> Row:
    if not times:
        return {}

    return {
        f"{prefix}median_ms": statistics.median(times),
        f"{prefix}p99_ms": sorted(times)[math.ceil(len(times) * 99 / 100) - 1],
        f"{prefix}worst_ms": max(times),
    }
