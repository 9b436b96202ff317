"""Memory over many distinct shapes."""

import gc
import itertools
import math
import pathlib
import random
import resource
import sys
import time
from collections.abc import Iterator

import torch

from serving.log import Row
from serving.model import relative_error
from serving.operator_sets import EAGER
from serving.server import Server

KERNELS = ("add", "rms_norm", "softmax", "matmul")

SAMPLES = 10

CHECKS = 1000

PRODUCT_COLUMNS = 64


def shapes(server: Server) -> Iterator[Row]:
    """Each shape goes through one of the kernels, in turn."""
    count, size = server.job.count, server.size
    side = math.isqrt(count) + 1
    places = random.Random(0).sample(range(side * side), count)
    elements = (side + size.shortest) * max(side, PRODUCT_COLUMNS)
    generator = torch.Generator().manual_seed(0)
    first, second = torch.randn(2, elements, generator=generator).to(size.dtype)
    first, second = first.to(size.device), second.to(size.device)

    def inputs_of(kernel: str, place: int) -> list[torch.Tensor]:
        rows, columns = 1 + place // side, size.shortest + place % side
        others: dict[str, list[tuple[int, ...]]] = {
            "add": [(rows, columns)],
            "rms_norm": [(columns,)],
            "matmul": [(columns, PRODUCT_COLUMNS)],
        }
        pairs = zip((first, second), [(rows, columns), *others.get(kernel, [])])

        return [pool[: math.prod(shape)].view(shape) for pool, shape in pairs]

    def error_of(kernel: str, place: int, is_checked: bool) -> float:
        inputs = inputs_of(kernel, place)
        found = getattr(server.ops, kernel)(*inputs)

        if not is_checked:
            return 0.0

        # On the GPU, the kernels that PyTorch loads for new shapes would count as growth.
        return relative_error(found, getattr(EAGER, kernel)(*(t.cpu().float() for t in inputs)))

    error = max(error_of(kernel, side * side - 1, True) for kernel in KERNELS)
    server.freeze()
    before, start = server.stats(), time.perf_counter()
    calls = enumerate(zip(itertools.cycle(KERNELS), places))
    # Odd, so that the checks meet every kernel.
    step, done = count // CHECKS | 1, 0

    for end in sorted({count * sample // SAMPLES for sample in range(SAMPLES + 1)}):
        server.log.reached(f"shapes {done} to {end}")

        for number, (kernel, place) in itertools.islice(calls, end - done):
            error = max(error, error_of(kernel, place, number % step == 0))

        done, counts = end, server.counts_since(before)
        counts.pop("stats", None)
        row = {"name": "shapes", "shapes": done, "after_ms": (time.perf_counter() - start) * 1000}

        yield row | _memory() | counts | {"relative_errors": {server.side: error}}


def _memory() -> Row:
    gc.collect()
    pages = int(pathlib.Path("/proc/self/statm").read_text().split()[1])

    return {
        "resident_bytes": pages * resource.getpagesize(),
        "objects": len(gc.get_objects()),
        "live_blocks": sys.getallocatedblocks(),
        "gpu_bytes": torch.cuda.memory_allocated(),
    }
