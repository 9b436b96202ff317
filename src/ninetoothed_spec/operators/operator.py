"""What the example operators have in common."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from ninetoothed_spec import api

Make = Callable[..., Any]
"""``ninetoothed.make`` or ``ninetoothed_spec.make``."""


@dataclass(slots=True)
class Launch:
    """One call of a kernel that is yet to be made.

    :param build: Makes the kernel from a ``make`` function and ``build_args``.
    """

    build: Callable[..., Any]
    build_args: tuple[Any, ...]
    output: torch.Tensor
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any] = field(default_factory=dict)

    def kernel(self, make: Make) -> Any:
        return _build(self.build, make, self.build_args)

    def run(self, make: Make) -> torch.Tensor:
        self.kernel(make)(*self.args, **self.kwargs)

        return self.output


@functools.cache
def _build(build: Callable[..., Any], make: Make, build_args: tuple[Any, ...]) -> Any:
    return build(make, *build_args)


@dataclass(frozen=True)
class Operator:
    """Call it as you would its ``reference``.

    :param prepare: Takes the same arguments, allocates the output and launches nothing.
    :param sample_shapes: The shapes of small inputs, none of which a tile divides.
    """

    name: str
    prepare: Callable[..., Launch]
    reference: Callable[..., torch.Tensor]
    sample_shapes: tuple[tuple[int, ...], ...]

    def __call__(self, *inputs: torch.Tensor, **options: Any) -> torch.Tensor:
        return self.prepare(*inputs, **options).run(api.make)

    def error(self, result: torch.Tensor, *inputs: torch.Tensor, **options: Any) -> float:
        """The distance of ``result`` from the float32 reference, relative to its norm."""
        expected = self.reference(*(input.float() for input in inputs), **options)

        return float((result.float() - expected).norm() / expected.norm())


def new_like(input: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(input, memory_format=torch.contiguous_format)


def require(condition: bool, message: str, *values: Any) -> None:
    """:param values: Are formatted only on failure, as ``torch.compile`` cannot print a length."""
    if not condition:
        raise ValueError(message.format(*values))
