"""Streams that run beside those of other threads or processes."""

import concurrent.futures
import contextlib
import threading
from collections.abc import Iterator

import host
import torch

from serving import phases, requests, stream
from serving.log import Row
from serving.model import Decoder
from serving.server import Server


def threads(server: Server) -> Iterator[Row]:
    """They share the weights and the kernels."""
    job, warm_up_ms = server.job, server.warm_up()
    decoders = [Decoder(server.weights, seed) for seed in range(job.count)]
    streams = [requests.stream(server.size, job.requests, seed) for seed in range(job.count)]
    barrier, before = threading.Barrier(job.count), server.stats()
    on_gpu = server.size.device == "cuda"

    def serve(number: int) -> list[stream.Answer]:
        barrier.wait()
        own = torch.cuda.Stream() if on_gpu else None  # type: ignore[no-untyped-call]

        with torch.cuda.stream(own) if on_gpu else contextlib.nullcontext():
            return stream.serve(decoders[number], server.ops, streams[number], job.stream_seconds)

    # The caches were filled on this thread's stream.
    host.synchronize()
    server.log.reached("the threads' streams")

    with concurrent.futures.ThreadPoolExecutor(job.count) as pool:
        served = list(pool.map(serve, range(job.count)))

    yield {"name": "threads", "warm_up_ms": warm_up_ms} | server.counts_since(before)

    for number, (decoder, answers) in enumerate(zip(decoders, served)):
        server.log.reached(f"the check of thread {number}")
        summary = stream.summary(decoder, answers, job.requests, server.side)

        yield {"name": "thread", "number": number} | _brief(summary)


def process(server: Server) -> Iterator[Row]:
    own = {"name": "process", "number": server.job.seed, "warm_up_ms": server.warm_up()}
    compilations = server.counts_since({}).get("compilations")

    for row in phases.serve_stream(server):
        yield _brief(row) | own | {"warm_up_compilations": compilations}


def _brief(row: Row) -> Row:
    """With so many streams, single requests would swamp the file."""
    dropped = ("requests", "rounds_ms", *requests.KINDS)

    return {key: value for key, value in row.items() if not key.startswith(dropped)}
