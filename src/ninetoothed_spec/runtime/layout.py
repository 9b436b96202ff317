"""Reads from a call, as cheaply as Python can, all that decides how it is launched."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable
from typing import Any

import torch
import triton

from ninetoothed_spec.ir.signature import Parameter, Role, Signature, launch_call
from ninetoothed_spec.ir.syntax import dotted

Describe = Callable[[tuple[Any, ...], dict[str, Any]], tuple[Hashable, tuple[Any, ...]]]
"""Takes a call's arguments and keywords, and gives its layout and its operands.

Calls with one layout pass the same checks and take the same compiled kernel. Operands
are what may differ between them: addresses, and the values of run-time scalars.
"""

# The generated function also holds the application's names, whatever they are.
_OWN = "ninetoothed_spec_"


def is_operand(parameter: Parameter) -> bool:
    return parameter.role in (Role.POINTER, Role.SCALAR) and not parameter.is_constexpr


def scalar_class(value: Any) -> Hashable:
    """What Triton specializes a run-time scalar on, beside its type."""
    if isinstance(value, int):
        return value == 1, value % 16 == 0, -(2**31) <= value < 2**31, -(2**63) <= value < 2**63

    if isinstance(value, torch.Tensor):
        return value.dtype, value.device, value.data_ptr() % 16 == 0

    return None


def compile_describe(launcher: ast.FunctionDef, signature: Signature) -> Describe:
    call = launch_call(launcher)
    in_grid = {node.id for node in ast.walk(call.func) if isinstance(node, ast.Name)}
    given = ", ".join(node.arg for node in launcher.args.args)
    names, args, kwargs = ", ".join(signature.launch_names), f"{_OWN}args", f"{_OWN}kwargs"
    lines = [f"{names}, = {_OWN}in_order(*{args}, **{kwargs}) if {kwargs} else {args}"]
    layout, operands, addresses = [f"{_OWN}current_device()"], [], []

    for index, (parameter, passed) in enumerate(zip(signature.parameters.values(), call.args)):
        value = parameter.origin
        argument = signature.arguments.get(parameter.argument or "")

        if parameter.role is Role.POINTER:
            tensor, address = f"{_OWN}tensor_{index}", f"{_OWN}address_{index}"
            lines += [f"{tensor} = {value}", f"{address} = {tensor}.data_ptr()"]
            layout += [f"{tensor}.{field}" for field in ("shape", "stride()", "dtype")]
            # A GPU's index is cheaper to hash than its `device`.
            gpu = f"{_OWN}gpu_{index}"
            layout.append(f"{gpu} if ({gpu} := {tensor}.get_device()) >= 0 else {tensor}.device")
            addresses.append(address)
            operands.append(address)
        elif parameter.role is Role.SCALAR:
            # `1`, `1.0` and `True` are one key, but not one type.
            is_fixed = parameter.is_constexpr or dotted(passed) in in_grid
            layout += [f"{_OWN}type({value})", value if is_fixed else f"{_OWN}class({value})"]
            operands += [value] * is_operand(parameter)
        elif argument is not None and argument.jagged_dim is not None:
            layout.append(value)

    # Nearly always, one test shows that all addresses are aligned. The other answer is a
    # tuple even for one address, since `False` and that test's 0 are one key.
    aligned = "".join(f"{address} % 16 == 0, " for address in addresses)
    layout.append(f"({' | '.join(addresses) or 0}) & 15 and ({aligned})")
    lines.append(f"return ({', '.join(layout)},), ({''.join(f'{o}, ' for o in operands)})")
    namespace = {
        "triton": triton,
        f"{_OWN}in_order": eval(f"lambda {given}: ({given},)"),
        f"{_OWN}type": type,
        f"{_OWN}class": scalar_class,
        f"{_OWN}current_device": _device_reader(),
    }
    exec("\n    ".join([f"def describe({args}, {kwargs}):", *lines]), namespace)
    describe: Describe = namespace["describe"]

    return describe


def _device_reader() -> Callable[[], int]:
    read: Callable[[], int] = triton.runtime.driver.active.get_current_device

    # The wrapper only makes sure that CUDA has started, which making a kernel did.
    return torch._C._cuda_getDevice if read is torch.cuda.current_device else read
