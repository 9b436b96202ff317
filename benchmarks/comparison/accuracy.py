"""A contender's error against float64, and whether it repeats itself."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from comparison.cases.base import Operator


class Accuracy(NamedTuple):
    """:param relative: The norm of the error over that of the reference."""

    outputs: tuple[torch.Tensor, ...]
    relative: float
    largest: float
    repeats: bool


def expected_of(operator: Operator, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
    wide = [input.double() if input.is_floating_point() else input for input in inputs]

    return operator.comparable((operator.in_float64 or operator.reference)(*wide), *wide)


def check(
    first: Any,
    second: Any,
    operator: Operator,
    inputs: Sequence[torch.Tensor],
    expected: torch.Tensor,
) -> Accuracy:
    """Of the results of two runs."""
    actual = operator.comparable(first, *inputs)

    if actual.shape != expected.shape:
        raise ValueError(f"The result has the shape {actual.shape}, not {expected.shape}.")

    error = actual.double() - expected
    repeats = have_same_bits(outputs := tensors_of(first), tensors_of(second))

    return Accuracy(
        outputs, float(error.norm() / expected.norm()), float(error.abs().max()), repeats
    )


def tensors_of(result: Any) -> tuple[torch.Tensor, ...]:
    return (result,) if isinstance(result, torch.Tensor) else tuple(result)


def have_same_bits(first: Sequence[torch.Tensor], second: Sequence[torch.Tensor]) -> bool:
    return all(
        torch.equal(*(tensor.contiguous().view(torch.uint8) for tensor in pair))
        for pair in zip(first, second, strict=True)
    )


@contextlib.contextmanager
def poisoned() -> Iterator[None]:
    """``torch.empty`` gives NaNs, and not the memory that holds an earlier, right result."""
    torch.use_deterministic_algorithms(True, warn_only=True)

    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
