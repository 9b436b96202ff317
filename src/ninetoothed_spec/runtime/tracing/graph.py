"""Hands a call's tensors to the operator in a way that survives functionalization.

PyTorch may give the operator a copy of each tensor that it mutates. Two copies of one
tensor would lose a write, and some views of a copy come out at the wrong offset. So each
written tensor's root is passed once, and the operator makes the views itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake
from torch._subclasses.functional_tensor import FunctionalTensor

from ninetoothed_spec.memory import last_offset
from ninetoothed_spec.runtime.tracing.operator import Launchable


def are_traced(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """``is_compiling`` is also true while another thread compiles."""
    return any(map(is_fake, (*args, *kwargs.values())))


@torch.compiler.disable  # type: ignore[untyped-decorator]
def launch_outside(kernel: Launchable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """A graph break, for arguments that no operator can take."""
    kernel.launch(args, kwargs)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def add_call(token: str, is_written: Sequence[bool], values: list[Any]) -> None:
    tensors = list(filter(_has_memory, values))
    written = [value for value, writes in zip(values, is_written) if writes and _has_memory(value)]
    aliases = [t for t in tensors if any(_is_alias(t, w) for w in written)]
    roots = _roots(aliases)
    groups: dict[str, list[Any]] = {"r": [], "v": [], "n": [], "c": []}
    kinds = ""

    for value in values:
        if not isinstance(value, torch.Tensor):
            groups[kind := "c" if value is None or isinstance(value, str) else "n"].append(value)
        elif not _has_memory(value):
            # Given a meta tensor, PyTorch may skip the operator, and Inductor fails.
            groups["c"].append(str(value.dtype).removeprefix("torch."))
            groups["v"] += [value.ndim, *value.shape, *value.stride()]
            kind = "m"
        elif any(value is alias for alias in aliases):
            index = next(i for i, root in enumerate(roots) if _holds(root, _root(value)))
            offset = value.storage_offset() - roots[index].storage_offset()
            groups[kind := "v"] += [index, offset, value.ndim, *value.shape, *value.stride()]
        else:
            groups[kind := "r"].append(_detached(value))

        kinds += kind

    torch.ops.ninetoothed_spec.launch(
        *(token, kinds, groups["r"] or None, list(map(_detached, roots))),
        *(groups["v"] or None, groups["n"] or None, repr(groups["c"])),
    )


def _has_memory(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.device.type != "meta"


def _detached(tensor: torch.Tensor) -> torch.Tensor:
    """Autograd does not see an eager call either."""
    return tensor.detach() if tensor.requires_grad else tensor


def _root(tensor: torch.Tensor) -> torch.Tensor:
    base = tensor._base

    return base if base is not None and base.dtype == tensor.dtype else tensor


def _is_alias(first: torch.Tensor, second: torch.Tensor) -> bool:
    # Only a functional tensor's storage tells what is an alias inside the graph.
    return _root(first) is _root(second) or (
        isinstance(first, FunctionalTensor) and torch._C._is_alias_of(first, second)  # type: ignore[attr-defined]
    )


def _holds(root: torch.Tensor, other: torch.Tensor) -> bool:
    """Whether a copy of ``root`` has all of ``other``, as after ``detach``."""
    if root is other or not _is_alias(root, other) or root.dtype != other.dtype:
        return root is other

    start, size = other.storage_offset() - root.storage_offset(), last_offset(root) + 1

    if start == 0 and (root.shape, root.stride()) == (other.shape, other.stride()):
        return True

    return bool(size == root.numel() and start >= 0 and start + last_offset(other) < size)


def _roots(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    roots: list[torch.Tensor] = []

    for new in map(_root, tensors):
        if not any(_holds(root, new) for root in roots):
            roots = [*(root for root in roots if not _holds(new, root)), new]

    if any(_is_alias(a, b) for index, a in enumerate(roots) for b in roots[:index]):
        raise RuntimeError(
            "Two arguments of a NineToothed kernel share memory that it writes, but one was "
            "detached or viewed as another dtype. Pass plain views of one tensor instead."
        )

    return roots
