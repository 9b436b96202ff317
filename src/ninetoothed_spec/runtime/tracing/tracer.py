"""The part of a call that PyTorch traces. It keeps to simple Python."""

from __future__ import annotations

from typing import Any

import torch

from ninetoothed_spec.compat.features import TORCH_COMPILE
from ninetoothed_spec.ir.signature import Signature
from ninetoothed_spec.runtime.tracing import hook, operator
from ninetoothed_spec.runtime.tracing.operator import KERNELS, Launchable

_TRACES = TORCH_COMPILE.is_supported

# A graph may ask for a kernel before any is made.
if _TRACES:
    operator.register()
    hook.install()


class Tracer:
    """:param written: The arguments that the kernel may write."""

    def __init__(
        self,
        kernel: Launchable,
        name: str,
        digest: str,
        signature: Signature,
        written: frozenset[str],
    ) -> None:
        self._token = f"{name}-{digest[:32]}"
        self._usage = f"{name}({', '.join(signature.launch_names)})"
        self._keywords = signature.keywords
        self._is_written = tuple(label in written for label in signature.launch_names)
        self._is_jagged = any(a.jagged_dim is not None for a in signature.arguments.values())
        KERNELS[self._token].add(kernel)

    def record(self, kernel: Launchable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not _TRACES:
            return torch.compiler.disable(kernel.launch)(args, kwargs)  # type: ignore[no-any-return,no-untyped-call]

        # It imports Dynamo, which takes seconds that an eager program should not pay.
        from ninetoothed_spec.runtime.tracing import graph

        if not torch.compiler.is_dynamo_compiling() and not graph.are_traced(args, kwargs):
            return kernel.launch(args, kwargs)

        if len(args) > len(self._keywords) or set(kwargs) != set(self._keywords[len(args) :]):
            raise TypeError(f"Bad call of `{self._usage}`.")

        values = [*args, *[kwargs[keyword] for keyword in self._keywords[len(args) :]]]

        if self._is_jagged or not all([_fits_a_graph(value) for value in values]):
            graph.launch_outside(kernel, args, kwargs)
        else:
            graph.add_call(self._token, self._is_written, [_plain(value) for value in values])


def _fits_a_graph(value: Any) -> bool:
    numbers = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)

    return value is None or isinstance(value, (torch.Tensor, str, *numbers))


def _plain(value: Any) -> Any:
    """Without the class of an enumeration, and with a condition on sizes decided."""
    if isinstance(value, (bool, torch.SymBool)):
        # Inductor takes no symbolic condition. A branch guards it, which `bool` does not.
        return True if value else False  # noqa: SIM210

    return int(value) if isinstance(value, int) and type(value) is not int else value
