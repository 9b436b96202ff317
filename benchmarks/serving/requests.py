"""Which requests a decoder gets."""

import random
from collections.abc import Sequence

from serving.model import Request, Size, decode, prefill

KINDS = ("prefill", "decode")


def warm_up(size: Size) -> dict[str, Request]:
    return {
        "first token": prefill(1, size.first_prompt),
        "long prompt": prefill(1, size.longest),
        "first step": decode(1, size.longest + 1),
        "second step": decode(1, size.longest + 2),
    }


def stream(size: Size, count: int, seed: int) -> list[Request]:
    """Half of each kind. No shape comes twice, or is one of the warm-up's."""
    rng, seen = random.Random(seed), set(warm_up(size).values())
    lengths = range(size.shortest, size.longest + 1)
    prefills = [
        request
        for batch in range(1, size.max_prefill_batch + 1)
        for length in lengths
        if batch * length <= size.max_tokens and (request := prefill(batch, length)) not in seen
    ]
    steps = [decode(batch, n) for batch in range(1, size.max_decode_batch + 1) for n in lengths]

    if count > (most := 2 * min(len(prefills), len(steps))):
        raise ValueError(f"A stream has at most {most} requests, since no shape repeats.")

    chosen = rng.sample(prefills, count - count // 2) + rng.sample(steps, count // 2)
    rng.shuffle(chosen)

    return chosen


def sample(requests: Sequence[Request], count: int) -> list[Request]:
    """Half of each kind, spread evenly from the smallest to the largest."""
    chosen = []

    for kind, wanted in zip(KINDS, (count - count // 2, count // 2)):
        own = sorted((r for r in requests if r.kind == kind), key=lambda r: r.batch * r.context)
        parts = min(wanted, len(own))
        chosen += [own[(2 * part + 1) * len(own) // (2 * parts)] for part in range(parts)]

    return chosen
