"""Rotary position embedding, which pairs the two halves of each head."""

from typing import Any

import torch
from ninetoothed import Tensor

from ninetoothed_spec.operators.operator import Launch, Make, Operator, new_like, require


def arrangement(input: Any, sin: Any, cos: Any, output: Any) -> tuple[Any, ...]:
    half = (1, 1, 1, sin.shape[-1])

    def rows(tensor: Any) -> Any:
        arranged = tensor.tile(half)
        arranged.dtype = arranged.dtype.squeeze((0, 1, 2))

        return arranged

    def halves(tensor: Any) -> Any:
        arranged = rows(tensor).tile((1, 1, 1, -1))
        arranged.dtype = arranged.dtype.squeeze((0, 1, 2))

        return arranged

    return halves(input), rows(sin), rows(cos), halves(output)


def rope_kernel(input: Any, sin: Any, cos: Any, output: Any) -> "None":
    first, second = input[0], input[1]
    sine, cosine = sin, cos
    output[0] = first * cosine - second * sine
    output[1] = first * sine + second * cosine


def _build(make: Make) -> Any:
    options = (None, None, None, {"constexpr": True, "upper_bound": 256})
    tensors = [Tensor(4, shape_options=options) for _ in range(4)]

    return make(arrangement, rope_kernel, tensors, num_warps=1)


def _prepare(input: torch.Tensor, sin: torch.Tensor, cos: torch.Tensor) -> Launch:
    """``input`` is (batch, position, head, width); the tables are (position, width / 2)."""
    batch, length, heads, width = input.shape
    require(
        sin.shape == cos.shape == (length, width / 2),
        "The tables must have a row for each position, half as wide as a head.",
    )
    output = new_like(input)

    def spread(table: torch.Tensor) -> torch.Tensor:
        row, column = table.stride()

        return table.as_strided((batch, length, heads, width // 2), (0, row, 0, column))

    return Launch(_build, (), output, (input, spread(sin), spread(cos), output))


def _reference(input: torch.Tensor, sin: torch.Tensor, cos: torch.Tensor) -> torch.Tensor:
    first, second = input.chunk(2, dim=-1)
    sin, cos = sin[:, None], cos[:, None]

    return torch.cat((first * cos - second * sin, first * sin + second * cos), dim=-1)


rope = Operator("rope", _prepare, _reference, ((2, 5, 3, 12), (5, 6), (5, 6)))
