"""What the kinds of cases have in common."""

import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import harness
import torch
from harness import Empty

SETS = ("main", "other")

DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}

Shape = tuple[int, ...]


def text_of(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


@dataclass(frozen=True)
class Operator:
    """:param run: Launches one NineToothed kernel.
    :param inputs: Builds them from a function that makes a tensor of a shape, and a shape.
    :param comparable: Takes a result and the inputs, and removes what may rightly differ.
    :param reads_all: Whether it reads all of its inputs, and not only as much as it writes.
    :param in_float64: Takes the place of a ``reference`` that is too costly in float64.
    :param stock_blocks: The arrangement's block sizes for stock, where its own are too many.
    """

    name: str
    run: Callable[..., Any]
    reference: Callable[..., Any]
    inputs: Callable[[Empty, Shape], Sequence[torch.Tensor]] = lambda new, shape: [new(*shape)]
    comparable: Callable[..., torch.Tensor] = lambda result, *inputs: result
    dtypes: tuple[str, ...] = tuple(DTYPES)
    reads_all: bool = True
    in_float64: Callable[..., torch.Tensor] | None = None
    stock_blocks: Mapping[str, Any] = field(default_factory=dict)
    describe: Callable[[Shape], str] = text_of


@dataclass(frozen=True)
class Case:
    """:param tiny: A shape that the interpreter runs quickly.
    :param dtype: That of the main set, unless the user names others.
    :param other_dtypes: The same for the other set.
    :param has_copy: Whether a copy of as many bytes says how fast it could be.
    """

    operator: Operator
    main: Shape
    other: Shape
    tiny: Shape
    dtype: str = "fp16"
    other_dtypes: tuple[str, ...] = tuple(DTYPES)
    has_copy: bool = True
    rounds: int = harness.ROUNDS


@functools.cache
def ntops() -> Any:
    return importlib.import_module("ntops").torch


def channels_last(operator: Operator) -> Operator:
    def inputs(new: Empty, shape: Shape) -> list[torch.Tensor]:
        return [
            input.contiguous(memory_format=torch.channels_last) if input.ndim == 4 else input
            for input in operator.inputs(new, shape)
        ]

    return replace(operator, name=f"{operator.name}, channels-last", inputs=inputs)
