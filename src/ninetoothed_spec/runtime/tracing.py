"""Puts a kernel's call into a ``torch.compile`` graph, as one operator that mutates."""

from __future__ import annotations

import ast
import itertools
import weakref
from collections.abc import Sequence
from typing import Any, Protocol

import torch

from ninetoothed_spec.ir.effects import Effects
from ninetoothed_spec.ir.signature import Signature


class Launchable(Protocol):
    def launch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None: ...


_kernels: weakref.WeakValueDictionary[str, Launchable] = weakref.WeakValueDictionary()

_numbers = itertools.count()


class Tracer:
    """:param digest: Keeps a saved graph from calling another kernel in another process.
    :param keywords: The names that the kernel's arguments may be passed by.
    """

    def __init__(
        self,
        kernel: Launchable,
        name: str,
        digest: str,
        keywords: Sequence[str],
        signature: Signature,
        effects: Effects,
    ) -> None:
        written = {signature.parameters[parameter].argument for parameter in effects.writes}
        self._token = f"{name}-{digest[:16]}-{next(_numbers)}"
        self._name = name
        self._keywords = tuple(keywords)
        self._labels = signature.launch_names
        self._is_written = tuple(label in written for label in signature.launch_names)
        _kernels[self._token] = kernel

    def record(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """PyTorch traces this, so it keeps to simple Python."""
        if len(args) > len(self._keywords) or set(kwargs) != set(self._keywords[len(args) :]):
            raise TypeError(f"Bad call of `{self._name}({', '.join(self._labels)})`.")

        values = [*args, *[kwargs[keyword] for keyword in self._keywords[len(args) :]]]
        targets = [
            _base(value)
            for value, is_written in zip(values, self._is_written)
            if is_written and isinstance(value, torch.Tensor)
        ]
        groups: dict[str, list[Any]] = {"r": [], "w": [], "n": [], "c": []}
        kinds = ""

        for label, value in zip(self._labels, values):
            if isinstance(value, torch.Tensor):
                # A view of a written tensor must stay one when PyTorch copies that tensor.
                kind = "w" if any([_base(value) is target for target in targets]) else "r"
                groups[kind].append(value.detach() if value.requires_grad else value)
            elif isinstance(value, bool | float | torch.SymInt | torch.SymFloat):
                groups[kind := "n"].append(value)
            elif isinstance(value, int):
                groups[kind := "n"].append(int(value))
            elif value is None or isinstance(value, str):
                groups[kind := "c"].append(repr(value))
            else:
                raise TypeError(
                    f"Under torch.compile, `{label}` of `{self._name}` must be a tensor, "
                    "a number, a string or None."
                )

            kinds += kind

        torch.ops.ninetoothed_spec.launch(
            self._token, kinds, groups["r"], groups["w"], groups["n"], f"[{','.join(groups['c'])}]"
        )


def _base(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor._base is None else tensor._base


def _launch(
    token: str,
    kinds: str,
    read: list[torch.Tensor],
    written: list[torch.Tensor],
    numbers: list[Any],
    constants: str,
) -> None:
    if (kernel := _kernels.get(token)) is None:
        raise RuntimeError(
            f"The graph calls the kernel `{token.partition('-')[0]}`, which was freed or was "
            "made in another process. Keep the kernel, and trace the function again."
        )

    others = ast.literal_eval(constants) if "c" in kinds else ()
    groups = {"r": iter(read), "w": iter(written), "n": iter(numbers), "c": iter(others)}
    kernel.launch(tuple(next(groups[kind]) for kind in kinds), {})


# One operator serves all kernels, so making a kernel registers nothing with PyTorch.
torch.library.define(
    "ninetoothed_spec::launch",
    "(str token, str kinds, Tensor[] read, Tensor(a!)[] written, Scalar[] numbers, str constants)"
    " -> ()",
    # An application may see its tensors' strides.
    tags=(getattr(torch.Tag, "needs_exact_strides", torch.Tag.needs_fixed_stride_order),),
)
torch.library.impl("ninetoothed_spec::launch", "default", _launch)
torch.library.register_fake("ninetoothed_spec::launch", lambda *args: None)
