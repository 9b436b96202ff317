"""Captures a forward pass in a CUDA graph."""

import functools
from collections.abc import Callable

import torch

from serving.model import Output

_GRAPHS: list[torch.cuda.CUDAGraph] = []
"""None is freed, since graphs of one stream share cuBLAS's workspace, which may go with it."""


def captured(run: Callable[[], Output], device: str) -> Callable[[], Output]:
    """A function that replays ``run``. A rehearsal has no graphs, and gets ``run`` itself."""
    if device == "cpu":
        return run

    graph, stream = torch.cuda.CUDAGraph(), _stream()
    torch.cuda.synchronize()

    # cuBLAS and cuDNN set themselves up for a stream and a shape, which a capture does not allow.
    with torch.cuda.stream(stream):
        run()

    torch.cuda.synchronize()

    # The outer context restores the stream even if the capture fails. In this mode, a thread that
    # loads a better program meanwhile cannot make it fail.
    with (
        torch.cuda.stream(stream),
        torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"),
    ):
        output = run()

    _GRAPHS.append(graph)

    def replay() -> Output:
        graph.replay()

        return output

    return replay


@functools.cache
def _stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()  # type: ignore[no-untyped-call]
