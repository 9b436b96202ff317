"""The operator. One serves all kernels, so making a kernel registers nothing with PyTorch."""

from __future__ import annotations

import ast
import collections
import functools
import itertools
import weakref
from collections.abc import Iterator
from typing import Any, Protocol

import torch


class Launchable(Protocol):
    def launch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None: ...


KERNELS: dict[str, weakref.WeakSet[Launchable]] = collections.defaultdict(weakref.WeakSet)
"""By name and digest. Any of a set will do, also for a graph from another process."""


def _launch(
    token: str,
    kinds: str,
    read: list[torch.Tensor] | None,
    roots: list[torch.Tensor],
    views: list[int] | None,
    numbers: list[Any] | None,
    constants: str,
) -> None:
    """:param kinds: For each argument, the list that it is next in, or ``m`` for a meta tensor.
    :param roots: The tensors that are written, or that written arguments are views of.
    """
    if (kernel := next(iter(KERNELS[token]), None)) is None:
        raise RuntimeError(
            f"The graph calls the kernel `{token.partition('-')[0]}`, which this process has "
            "freed or has not made. Make it as before, and keep it while the graph runs."
        )

    layouts, literals = iter(views or ()), iter(_parsed(constants))
    groups = {
        "r": iter(read or ()),
        "v": _views(roots, layouts),
        "m": _metas(literals, layouts),
        "n": iter(numbers or ()),
        "c": literals,
    }
    kernel.launch(tuple(next(groups[kind]) for kind in kinds), {})


@functools.cache
def _parsed(constants: str) -> tuple[Any, ...]:
    return tuple(ast.literal_eval(constants))


def _views(roots: list[torch.Tensor], numbers: Iterator[int]) -> Iterator[torch.Tensor]:
    """Each is a root's index, an offset from that root, and a layout."""
    for index in numbers:
        root, offset = roots[index], next(numbers)

        yield root.as_strided(*_layout(numbers), root.storage_offset() + offset)


def _metas(dtypes: Iterator[str], numbers: Iterator[int]) -> Iterator[torch.Tensor]:
    for dtype in dtypes:
        yield torch.empty_strided(*_layout(numbers), dtype=getattr(torch, dtype), device="meta")


def _layout(numbers: Iterator[int]) -> tuple[list[int], list[int]]:
    """Takes a rank, sizes and strides."""
    rank = next(numbers)

    return list(itertools.islice(numbers, rank)), list(itertools.islice(numbers, rank))


def register() -> None:
    torch.library.define(
        "ninetoothed_spec::launch",
        # An empty list cannot be saved, so these are optional.
        "(str token, str kinds, Tensor[]? read, Tensor(a!)[] roots, SymInt[]? views, "
        "Scalar[]? numbers, str constants) -> ()",
        # Views are rebuilt from strides, and an application may see them.
        tags=(getattr(torch.Tag, "needs_exact_strides", torch.Tag.needs_fixed_stride_order),),
    )
    torch.library.impl("ninetoothed_spec::launch", "default", _launch)
    torch.library.register_fake("ninetoothed_spec::launch", lambda *args: None)
