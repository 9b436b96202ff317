"""A contender in its process: what the phases and the load checks have in common."""

import collections
import functools
import importlib
import time
from collections.abc import Callable

import host
import torch

import ninetoothed_spec
from serving import requests
from serving.job import Job
from serving.log import Row, Writer
from serving.model import Decoder, Output, Request, Weights
from serving.operator_sets import CONTENDERS, Ops

Stats = dict[str, dict[str, float]]

_COUNTED = ("compilations", "tunings", "unserved", "fallbacks", "seconds_waited")


class Server:
    def __init__(self, job: Job, log: Writer) -> None:
        self.job, self.log, self.size = job, log, job.size
        self.side = CONTENDERS[job.contender].side
        self.has_library = self.side == "submitted"

        if self.side == "baseline" and job.is_rehearsal:
            importlib.import_module("ninetoothed_spec.stock.cpu").prepare()

        start = time.perf_counter()
        self.ops = CONTENDERS[job.contender].load()
        self.imports_ms = (time.perf_counter() - start) * 1000
        # cuDNN makes a plan for each new shape, which would be most of PyTorch's time in a stream.
        torch.backends.cuda.enable_cudnn_sdp(False)

    @functools.cached_property
    def weights(self) -> Weights:
        return Weights(self.size)

    @functools.cached_property
    def decoder(self) -> Decoder:
        return Decoder(self.weights, self.job.seed)

    def freeze(self) -> None:
        if self.has_library:
            self.log.reached("freeze")
            ninetoothed_spec.freeze(background=self.job.background)

    def unfreeze(self) -> None:
        if self.has_library:
            ninetoothed_spec.unfreeze()

    def warm_up(self) -> float:
        """All of it, with nothing checked. Gives the milliseconds."""
        decoder, start = self.decoder, time.perf_counter()

        for name, request in requests.warm_up(self.size).items():
            self.log.reached(name)
            decoder.forward(self.ops, request)

        self.freeze()
        host.synchronize()

        return (time.perf_counter() - start) * 1000

    def stats(self) -> Stats:
        found: Stats = ninetoothed_spec.stats() if self.has_library else {}

        return found

    def counts_since(self, before: Stats) -> Row:
        """The sums over all kernels, and each kernel's own under ``stats``."""
        if not self.has_library:
            return {}

        earlier = collections.defaultdict(dict, before)
        stats = {
            name: {key: value - earlier[name].get(key, 0) for key, value in counts.items()}
            for name, counts in self.stats().items()
        }
        sums = {key: sum(counts[key] for counts in stats.values()) for key in _COUNTED}

        return {**sums, "stats": stats}

    def runner(self, request: Request, ops: Ops | None = None) -> Callable[[], Output]:
        return functools.partial(self.decoder.forward, ops or self.ops, request)
