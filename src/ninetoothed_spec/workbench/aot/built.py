"""An AOT kernel beside a JIT twin, through which its calls are probed and stock's is run."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import torch

from ninetoothed_spec.aot.blueprint import TORCH_DTYPES, Blueprint, read_target
from ninetoothed_spec.aot.kernel import AotKernel
from ninetoothed_spec.aot.library import check_count, check_tensor
from ninetoothed_spec.aot.variants import used_arguments
from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.ir.signature import Argument
from ninetoothed_spec.runtime.handle import Handle
from ninetoothed_spec.runtime.launch import Bound
from ninetoothed_spec.runtime.probe import Probe
from ninetoothed_spec.runtime.runner import Runner
from ninetoothed_spec.stock.generate import Stock
from ninetoothed_spec.stock.identity import identity_of
from ninetoothed_spec.workbench.tensors import is_plain


class LibraryCall(NamedTuple):
    kernel: AotKernel

    def run(self, call: Call) -> None:
        self.kernel(*call.arguments)


@dataclasses.dataclass(eq=False)
class Built:
    """:param name: The build's. For one of its configurations, the blueprint has another.
    :param stock: What the blueprint was drawn from, so both name their parameters alike.
    :param max_size: The least upper bound that is declared for a size.
    :param load: Gives the kernel, once its build has ended.
    """

    name: str
    blueprint: Blueprint
    stock: Stock
    max_size: int
    is_compiled: bool
    load: Callable[[], AotKernel]

    @cached_property
    def kernel(self) -> AotKernel:
        return self.load()

    @cached_property
    def twin(self) -> Handle:
        """Its only configuration is the AOT kernel's."""
        own = (Schedule((), self.blueprint.num_warps, self.blueprint.num_stages),)
        stock = dataclasses.replace(
            self.stock, configs=own, candidates=own, has_open_warps=False, has_open_stages=False
        )

        return Handle(Runner(stock, None, identity_of(stock, None, not self.blueprint.may_regroup)))

    @property
    def variants(self) -> list[str]:
        return list(dict.fromkeys(p.name for p in self.kernel.dispatch.programs.values()))

    @property
    def obstacle(self) -> str | None:
        """Why the GPU in use cannot run the library."""
        if self.stock.is_interpreted:
            return None

        own, gpu = self.blueprint.architecture, read_target(None)

        if own <= gpu and own // 10 == gpu // 10:
            return None

        return f"it was built for sm_{own}, and this GPU is sm_{gpu}"

    def as_declared(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """The arguments as the library takes them, so that the twin gets the same.

        :raises TypeError, ValueError: If the library would refuse them.
        """
        check_count(self.blueprint, args)

        return tuple(map(self._as_declared, self.stock.arguments, args))

    def chosen(self, probe: Probe) -> Bound | None:
        """The program that the dispatcher takes, unless the grid is empty."""
        program, _ = self.kernel.preview(probe.call.arguments)

        return Bound(program, probe.call, probe.planner.loader) if program else None

    def bind(self, probe: Probe) -> Bound | LibraryCall:
        """The library on a GPU, and otherwise the program that it would run."""
        if self.stock.is_interpreted:
            return self.chosen(probe) or probe.stock()

        return LibraryCall(self.kernel)

    @cached_property
    def _used(self) -> frozenset[str]:
        return used_arguments(self.blueprint.read()[0], self.blueprint.hints)

    def _as_declared(self, argument: Argument, value: Any) -> Any:
        blueprint, label = self.blueprint, argument.name

        if label in blueprint.constants:
            return blueprint.constants[label]

        dtype = TORCH_DTYPES.get(blueprint.dtypes[label])

        if not argument.sizes:
            return _number(value.item() if isinstance(value, torch.Tensor) else value, dtype)

        # Anything may stand for a tensor that the kernel does not use.
        if label not in self._used:
            rank, device = len(argument.sizes), "cpu" if self.stock.is_interpreted else "cuda"
            fits = is_plain(value) and value.ndim == rank and value.device.type == device

            return value if fits else torch.zeros((1,) * rank, dtype=dtype, device=device)

        check_tensor(blueprint, label, value, is_indexed=False)

        return value if dtype in (None, value.dtype) else value.view(dtype)


def _number(value: Any, dtype: torch.dtype | None) -> Any:
    if dtype is not None and dtype.is_floating_point:
        return torch.tensor(value, dtype=dtype, device="cpu").item()

    number = operator.index(value)

    return bool(number) if dtype is torch.bool else number
