"""Wall-clock timing, for work that the host bounds."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import torch


def synchronize() -> None:
    """A rehearsal has no GPU to wait for."""
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()


def elapsed_ms(run: Callable[[], Any], calls: int = 1) -> float:
    """The time of one call, including the wait for the GPU after the last."""
    synchronize()
    start = time.perf_counter()

    for _ in range(calls):
        run()

    synchronize()

    return (time.perf_counter() - start) * 1000 / calls


def in_turns(
    contenders: Mapping[str, Callable[[], Any]], calls: int, rounds: int
) -> dict[str, list[float]]:
    """Each contender's time in each round."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}

    for run in contenders.values():
        elapsed_ms(run, 3)

    for _ in range(rounds):
        for name, run in contenders.items():
            samples[name].append(elapsed_ms(run, calls))

    return samples


def race(contenders: Mapping[str, Callable[[], Any]], calls: int, rounds: int) -> dict[str, Any]:
    """The fields of a result: each contender's median over interleaved rounds."""
    return summary(in_turns(contenders, calls, rounds))


def summary(samples: Mapping[str, list[float]]) -> dict[str, Any]:
    medians = {name: statistics.median(times) for name, times in samples.items()}

    return {
        **{f"{name}_runtime_ms": median for name, median in medians.items()},
        "speedup": medians["baseline"] / medians["submitted"],
        "rounds_ms": samples,
    }
