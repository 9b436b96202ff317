"""The coarse classes of calls that tuning results are filed under."""

from __future__ import annotations

import enum
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.guards.tiles import find_tilings
from ninetoothed_spec.ir.expr import Evaluator, Expr, Param
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.signature import Role, Signature
from ninetoothed_spec.memory import is_vectorizable
from ninetoothed_spec.stock.generate import Stock

# Fewer programs than this leave a GPU idle either way, and more fill it many times over.
_FEW_PROGRAMS, _MANY_PROGRAMS = 4**3, 4**9

_FEW_ROWS = 16

_LONG_LOOP = 1024
"""A product whose loop has a step or two does not show which blocks suit a long one."""


class Classifier:
    """Sorts calls into classes for which one configuration is likely to be the best.

    :param freeable: The ``constexpr`` sizes that may become run-time values.
    """

    def __init__(
        self,
        stock: Stock,
        signature: Signature,
        kernel: Kernel | None,
        blocks: Sequence[str],
        freeable: frozenset[str],
    ) -> None:
        order = {name: position for position, name in enumerate(signature.launch_names)}
        self._parameters = sorted(
            (p for p in signature.parameters.values() if p.role is not Role.TUNED),
            key=lambda p: (order.get(p.argument or p.label, len(order)), p.origin),
        )
        self._spans: dict[str, list[Expr]] = {name: [] for name in blocks}
        self._bounds = {}
        self._smallest = stock.configs[0]
        self._reads_sizes = kernel is None
        self._freeable = freeable

        for tiling in find_tilings(kernel) if kernel else ():
            if isinstance(tiling.step, Param) and tiling.step.name in self._spans:
                self._spans[tiling.step.name].append(tiling.span)

        for name in blocks:
            sizes = [dict(config.block_sizes)[name] for config in stock.configs]
            self._bounds[name] = (min(sizes), 2 * max(sizes))

    def spans(self, values: Mapping[str, Any]) -> dict[str, int]:
        """For each block size, the largest size that it cuts into tiles."""
        evaluate = Evaluator(values)

        return {
            name: max((evaluate(span) or 0 for span in spans), default=self._bounds[name][1])
            for name, spans in self._spans.items()
        }

    def classify(self, call: Call, is_coarse: bool = True) -> tuple[Any, ...]:
        """Stored results are filed under this, so it must stay as it is.

        :param is_coarse: Otherwise the finer class, under which older results lie.
        """
        values, grid = call.named(self._smallest), call.programs(self._smallest)
        # Among several block sizes, the best depend more on how the programs fill the GPU.
        octaves = 4 if is_coarse and len(self._spans) < 2 else 2
        parts: list[Any] = [_rounded(grid, _FEW_PROGRAMS, _MANY_PROGRAMS, octaves)]

        for name, span in self.spans(values).items():
            low, high = self._bounds[name]
            # A span leaves out the first tile, and a tile's height may shrink below its block.
            longest = max(high, _LONG_LOOP * (len(self._spans) > 1))
            coarse = _rounded(span + values[name], min(low, _FEW_ROWS), longest, 2)
            parts.append(coarse if is_coarse else _rounded(span, low, high, 1))

        for parameter in self._parameters:
            value = values[parameter.name]

            if parameter.role is Role.POINTER:
                # A product reads tile by tile, whatever lies between the rows.
                gaps = " gaps" if is_coarse and len(self._spans) > 1 else ""
                parts.append(layout_class(value).replace(gaps, ""))
            elif parameter.role is Role.SCALAR:
                parts.append(_constant(value) if parameter.is_constexpr else type(value).__name__)
            elif is_coarse and parameter.name in self._freeable:
                parts.append(0)
            elif parameter.is_constexpr or (parameter.role is Role.SIZE and self._reads_sizes):
                parts.append(_rounded(value, 1, 2**62, 1))

        return tuple(parts)


def family_of(kind: tuple[Any, ...]) -> tuple[str, ...]:
    """Classes of one family differ only in their sizes."""
    return tuple(part for part in kind if isinstance(part, str))


def point_of(call: Call) -> tuple[float, ...]:
    """Its sizes on a logarithmic scale. Calls that lie close are likely to want one schedule."""
    logarithms = [math.log2(max(size, 1)) for size in call.sizes]

    # Sizes below the smallest tile differ far less.
    return *(n if n > 4 else 3 + n / 4 for n in logarithms), 4 * call.is_large


def _rounded(number: int, low: int, high: int, octaves: int) -> int:
    """Up to a power of ``2 ** octaves``, or to the highest power of 2 that is told apart."""
    bits, most = ((n - 1).bit_length() for n in (min(max(number, low), high), high))

    return 1 << min(bits + -bits % octaves, most)


def _constant(value: Any) -> str:
    # A dtype prints its name, where its `repr` may hold an address.
    return repr(value) if isinstance(value, str | enum.Enum) else str(value)


def layout_class(tensor: torch.Tensor) -> str:
    """The dtype, and what a variant depends on most: order, gaps and alignment.

    Dims of one element are left out, and so is a broadcast along all leading dims,
    so that one row is in the class of a few rows.
    """
    dims = [(stride, size) for size, stride in zip(tensor.shape, tensor.stride()) if size > 1]

    while dims and dims[0][0] == 0:
        del dims[0]

    words = [str(tensor.dtype).removeprefix("torch.")]
    order = sorted((dim for dim, (stride, _) in enumerate(dims) if stride), key=dims.__getitem__)
    span = 1

    if order != sorted(order, reverse=True):
        words.append(f"order {order[::-1]}")

    if len(order) < len(dims):
        words.append("broadcast")

    for stride, size in map(dims.__getitem__, order):
        if stride != span:
            words.append("gaps" if span > 1 else "steps")

        span = stride * size

    return " ".join(words + ["unaligned"] * (not is_vectorizable(tensor)))
