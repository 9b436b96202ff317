"""All that decides what an AOT kernel is built from, as plain data."""

from __future__ import annotations

import ast
import dataclasses
import inspect
import numbers
import re
from collections.abc import Mapping
from typing import Any, cast

import torch
import triton

from ninetoothed_spec.guards.resolve import check_tiled_dims, resolve
from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.read import find_functions, read_kernel
from ninetoothed_spec.ir.signature import (
    Argument,
    Parameter,
    Role,
    UnsupportedKernelError,
    read_signature,
)
from ninetoothed_spec.mode import RequestError, no_fault
from ninetoothed_spec.passes.branches import live_kernel
from ninetoothed_spec.stock.generate import Request, generate, pasted
from ninetoothed_spec.stock.identity import identity_of

TORCH_DTYPES = {
    **{f"i{bits}": getattr(torch, f"int{bits}") for bits in (8, 16, 32, 64)},
    # The wider ones came with PyTorch 2.3.
    **{f"u{n}": getattr(torch, f"uint{n}") for n in (8, 16, 32, 64) if hasattr(torch, f"uint{n}")},
    **{f"fp{bits}": getattr(torch, f"float{bits}") for bits in (16, 32, 64)},
    "bf16": torch.bfloat16,
    "fp8e4nv": torch.float8_e4m3fn,
    "fp8e5": torch.float8_e5m2,
    "i1": torch.bool,
    "u1": torch.bool,
}

# NineToothed's default is a stage for each 32 KiB of shared memory that a block may have.
_DEFAULT_STAGES = {75: 2, 80: 5, 87: 5, 90: 7, 100: 7, 103: 7}

_FEWEST_STAGES = 3


@dataclasses.dataclass(frozen=True)
class Blueprint:
    """:param digest: Of ``text``, apart from the counters in its names.
    :param dtypes: Each argument's type, as Triton spells it, unless it is a constant.
    :param constants: The value of each ``constexpr`` argument.
    :param architecture: 90 for ``sm_90``.
    :param may_regroup: Whether an accumulation may take its terms in another order.
    """

    name: str
    text: str = dataclasses.field(repr=False)
    arguments: tuple[Argument, ...] = dataclasses.field(repr=False)
    digest: str
    dtypes: Mapping[str, str]
    constants: Mapping[str, Any]
    num_warps: int
    num_stages: int
    hints: tuple[TilingHint, ...]
    architecture: int
    may_regroup: bool

    def read(self) -> tuple[Kernel, dict[str, int]]:
        """The kernel without its dead branches, and its integer constants by parameter."""
        tree = ast.parse(self.text)
        function, launcher, _ = find_functions(tree)
        signature = read_signature(function, launcher, self.arguments)

        for parameter in signature.parameters.values():
            self._check(parameter)

        # As in stock, a size that is declared `constexpr` is passed like any other.
        parameters = {
            name: dataclasses.replace(p, is_constexpr=False) if p.role is Role.SIZE else p
            for name, p in signature.parameters.items()
        }
        kernel = read_kernel(tree, dataclasses.replace(signature, parameters=parameters))
        constants = {
            name: value
            for name, p in parameters.items()
            if isinstance(value := self.constants.get(p.argument or ""), int)
        }

        for hint in self.hints:
            check_tiled_dims(hint, kernel)

        flags = {
            n: self.constants[str(p.argument)] for n, p in parameters.items() if p.is_constexpr
        }
        kernel = live_kernel(kernel, flags)

        if kernel.obstacle:
            raise UnsupportedKernelError(kernel.obstacle)

        return kernel, constants

    def torch_dtype(self, argument: str) -> str:
        """PyTorch's name for a tensor's type. Those that the table lacks are 8-bit floats."""
        return str(TORCH_DTYPES.get(self.dtypes[argument], torch.float8_e5m2)).removeprefix(
            "torch."
        )

    def _check(self, parameter: Parameter) -> None:
        if parameter.role in (Role.TUNED, Role.DERIVED) or parameter.argument is None:
            raise RequestError(
                f"`{self.name}` cannot be built ahead of time, since "
                f"`{parameter.origin or parameter.label}` is not known before a call. "
                "Give tile sizes as integers; `build` can choose among several."
            )


def check_name(name: str | None) -> str:
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
        raise RequestError(f"`kernel_name` must be a C identifier, and {name!r} is not.")

    return name


def read_target(target: str | None) -> int:
    if target is None:
        return int(triton.runtime.driver.active.get_current_target().arch)

    if not (match := re.fullmatch(r"sm_(\d{2,3})a?", str(target))):
        raise RequestError(f'`target` must be an architecture such as "sm_90", not {target!r}.')

    return int(match[1])


def draw_up(
    request: Request, hints: tuple[TilingHint, ...], target: str | None, exact: bool = False
) -> Blueprint:
    """:param request: Its application is annotated with the arranged tensors."""
    name = check_name(request.name)
    architecture = read_target(target)

    for option in ("num_warps", "num_stages"):
        if (value := getattr(request, option)) is None:
            continue

        if not isinstance(value, numbers.Integral):
            with no_fault():
                raise TypeError(f"`{option}` of an AOT kernel is one integer, not {value!r}.")

        request = dataclasses.replace(request, **{option: cast(Any, int(value))})

    stock = generate(request)
    sources = {n: tensor.source for n, tensor in inspect.get_annotations(request.func).items()}
    arguments = {argument.name: argument for argument in stock.arguments}
    constants = {n: _constant(n, source.value) for n, source in sources.items() if source.constexpr}
    num_stages = stock.configs[0].num_stages

    if target is not None and stock.has_open_stages:
        num_stages = _DEFAULT_STAGES.get(architecture, _FEWEST_STAGES)

    for argument, source in sources.items():
        if source.jagged_dim is not None:
            raise RequestError(f"`{argument}` is jagged, which an AOT kernel cannot take.")

        if source.dtype is None and argument not in constants:
            raise RequestError(f"`{argument}` needs a `dtype` to be built ahead of time.")

    return Blueprint(
        name,
        stock.text + pasted(stock.helpers),
        stock.arguments,
        identity_of(stock, None).digest,
        {n: _dtype(source) for n, source in sources.items() if n not in constants},
        constants,
        stock.configs[0].num_warps,
        num_stages,
        tuple(resolve(hint, arguments) for hint in hints if hint.is_active()),
        architecture,
        may_regroup=not exact,
    )


def _dtype(source: Any) -> str:
    # Stock's C interface takes a float32 scalar as a double.
    return "fp64" if source.ndim == 0 and str(source.dtype) == "fp32" else str(source.dtype)


def _constant(argument: str, value: Any) -> Any:
    """Without a class of its own, which another process may not have."""
    kinds: dict[type, type] = {bool: bool, numbers.Integral: int, numbers.Real: float, str: str}

    for kind, plain in kinds.items():
        if isinstance(value, kind):
            return plain(getattr(value, "value", value))

    raise RequestError(
        f"`{argument}` is `constexpr`, so it needs a number or a string as its `value` "
        f"to be built ahead of time, not {value!r}."
    )
