"""The six reference scenarios: an identity kernel under explicit hints."""

import functools
from typing import Any

import harness
import torch
from bench_suite import shapes
from harness import Case
from ninetoothed import Tensor

import ninetoothed_spec
from ninetoothed_spec import TilingHint
from ninetoothed_spec.operators import Launch, Operator
from ninetoothed_spec.operators.operator import Make


def arrangement(input: Any, output: Any) -> tuple[Any, Any]:
    tile = (256,) if input.ndim == 1 else (64, 64)

    return input.tile(tile), output.tile(tile)


def identity_kernel(input: Any, output: Any) -> "None":
    output = input


def build(make: Make, ndim: int) -> Any:
    return make(arrangement, identity_kernel, (Tensor(ndim), Tensor(ndim)))


def prepare(input: torch.Tensor) -> Launch:
    output = torch.empty_like(input)

    return Launch(build, (input.ndim,), output, (input, output))


def cases() -> list[Case]:
    identity = Operator("identity", prepare, torch.clone, ())
    innermost = {("input", -1), ("output", -1)}
    contiguous = TilingHint(contiguous_dims=innermost)
    divisible = TilingHint(has_divisible_tiles=True)
    both = TilingHint(contiguous_dims=innermost, has_divisible_tiles=True)
    # The two fallbacks are calls that break their hint.
    rows = [
        ("contiguous and divisible", (2048,), both),
        ("contiguous only", (1027,), contiguous),
        ("divisible only", (2048,), divisible),
        ("pure fallback", (1027,), both),
        ("2-D divisible", (512, 512), divisible),
        ("2-D not divisible", (519, 519), divisible),
    ]

    return [
        Case(
            number,
            name,
            identity,
            shapes(shape),
            functools.partial(ninetoothed_spec.make, hint=hint),
        )
        for number, (name, shape, hint) in enumerate(rows, 1)
    ]


if __name__ == "__main__":
    harness.main("Reference scenarios", cases)
