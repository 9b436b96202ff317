"""What ``bench_model.py`` measures in a contender's process."""

import itertools
import statistics
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import host
import torch

from serving import requests, stream
from serving.graphs import captured
from serving.log import Row
from serving.model import Output, Request, decode
from serving.operator_sets import EAGER, Function, Ops
from serving.server import Server

TUNING_CALLS = 3

STEADY_BATCHES = (1, 8)

Run = Callable[[], Output]


def first_token(server: Server) -> Iterator[Row]:
    return itertools.islice(warm_up(server), 2)


def warm_up(server: Server) -> Iterator[Row]:
    """Its first two rows are the start-up and the first token."""
    field, total = f"{server.side}_runtime_ms", 0.0
    weights_ms = host.elapsed_ms(lambda: server.decoder)

    yield {"name": "start-up", "imports_ms": server.imports_ms, "weights_ms": weights_ms}

    for name, request in requests.warm_up(server.size).items():
        before = server.stats()
        found = stream.answer(server.decoder, _announced(server, name), request)
        total += found.ms
        errors = {server.side: found.output.error(server.runner(request, EAGER)())}
        counts = server.counts_since(before)

        yield {"name": name, field: found.ms, "relative_errors": errors} | counts

    if server.has_library:
        before = server.stats()
        total += (ms := host.elapsed_ms(server.freeze))

        yield {"name": "freeze", field: ms} | server.counts_since(before)

    yield {"name": "warm-up", field: total} | server.counts_since({})


def serve_stream(server: Server) -> Iterator[Row]:
    job, decoder, before = server.job, server.decoder, server.stats()
    asked = requests.stream(server.size, job.requests, job.seed)

    with stream.collections_ms() as pauses:
        answers = stream.serve(decoder, server.ops, asked, job.stream_seconds, server.log.reached)

    counts = server.counts_since(before) | {"longest_collection_ms": max(pauses, default=0.0)}
    server.log.reached("the stream's check")

    yield {"name": "stream"} | stream.summary(decoder, answers, len(asked), server.side) | counts


def gpu_time(server: Server) -> Iterator[Row]:
    """A graph keeps the kernels that it captured, so frozen and tuned ones can take turns."""
    job, device, rows = server.job, server.size.device, []
    chosen = requests.sample(requests.stream(server.size, job.requests, job.seed), job.count)
    frozen = {request: captured(server.runner(request), device) for request in chosen}
    server.unfreeze()

    def measure(request: Request) -> Row:
        server.log.reached(f"GPU time of {request}")
        tuning_ms = host.elapsed_ms(server.runner(request), TUNING_CALLS) * TUNING_CALLS
        graphs = {name: captured(run, device) for name, run in _runs(server, request).items()}
        graphs["tuned"] = graphs.pop(server.side)
        graphs[server.side] = frozen[request]
        row = {"name": f"GPU time, {request}", "tuning_ms": tuning_ms}

        return row | _race(server, request, graphs, calls=4)

    for request in chosen:
        rows.append(measure(request))

        yield rows[-1]

    fields = [key for key in rows[0] if key.endswith("_runtime_ms")]
    sums = {key: sum(row[key] for row in rows) for key in fields}

    yield {"name": "GPU time"} | sums | _ratios(server, sums)


def steady(server: Server) -> Iterator[Row]:
    server.unfreeze()

    def measure(request: Request) -> Iterator[Row]:
        name, runs = f"step, batch {request.batch}", _runs(server, request)
        server.log.reached(name)

        yield {"name": f"{name}, launched"} | _race(server, request, runs)

        graphs = {key: captured(run, server.size.device) for key, run in runs.items()}

        yield {"name": f"{name}, graph"} | _race(server, request, graphs)

        sets = {server.side: server.ops, "eager_flash": EAGER}
        growing = {key: _growing(server, ops, request) for key, ops in sets.items()}

        yield {"name": f"{name}, growing"} | _race(server, request, growing)

    for batch in STEADY_BATCHES:
        yield from measure(decode(batch, server.size.steady_context))


PHASES = {
    "first-token": first_token,
    "warm-up": warm_up,
    "stream": serve_stream,
    "gpu-time": gpu_time,
    "steady": steady,
}


def with_needed(phases: list[str]) -> list[str]:
    """In their order, with the warm-up for those that need a frozen model."""
    wanted = set(phases)

    if wanted & {"warm-up", "stream", "gpu-time"}:
        wanted = wanted - {"first-token"} | {"warm-up"}

    return [name for name in PHASES if name in wanted]


def _announced(server: Server, place: str) -> Ops:
    """Stock may be stopped within its first pass, so the log says at which call it is."""
    numbers = itertools.count(1)

    def announced(name: str, function: Function) -> Function:
        def call(*args: Any, **options: Any) -> torch.Tensor:
            server.log.reached(f"{place}, call {next(numbers)} ({name})")

            return function(*args, **options)

        return call

    return Ops(*map(announced, Ops._fields, server.ops))


def _runs(server: Server, request: Request) -> dict[str, Run]:
    """At a shape that repeats, either of PyTorch's kinds of attention may be the faster."""
    eager = server.runner(request, EAGER)

    def with_cudnn() -> Output:
        torch.backends.cuda.enable_cudnn_sdp(True)

        try:
            return eager()
        finally:
            torch.backends.cuda.enable_cudnn_sdp(False)

    return {server.side: server.runner(request), "eager_flash": eager, "eager_cudnn": with_cudnn}


def _growing(server: Server, ops: Ops, first: Request) -> Run:
    """Each step's context is one longer, as in a generation without graphs."""
    contexts = itertools.cycle(range(first.context, server.size.capacity))

    return lambda: server.decoder.forward(ops, decode(first.batch, next(contexts)))


def _race(server: Server, request: Request, runs: Mapping[str, Run], calls: int = 20) -> Row:
    """:param runs: Their first call answers ``request``."""
    expected = server.decoder.forward(EAGER, request)
    errors = {name: run().error(expected) for name, run in runs.items()}
    samples = host.in_turns(runs, *((1, 1) if server.job.is_rehearsal else (calls, 7)))
    medians = {name: statistics.median(times) for name, times in samples.items()}
    peers = [name for name in medians if name.startswith("eager_")]
    times = {"eager_runtime_ms": min(medians[name] for name in peers)}
    times |= {f"{name}_runtime_ms": ms for name, ms in medians.items() if name not in peers}

    return {**times, **_ratios(server, times), "relative_errors": errors, "rounds_ms": samples}


def _ratios(server: Server, times: Mapping[str, float]) -> Row:
    own = times[f"{server.side}_runtime_ms"]
    others = (name for name in ("tuned", "eager") if f"{name}_runtime_ms" in times)

    return {f"over_{name}": own / times[f"{name}_runtime_ms"] for name in others}
