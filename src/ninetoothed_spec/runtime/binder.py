"""Binds a call's arguments as the stock launcher does, and rejects bad ones."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
import triton

from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.ir.effects import Effects
from ninetoothed_spec.ir.signature import Argument, Role, Signature, launch_call
from ninetoothed_spec.ir.syntax import map_children, name
from ninetoothed_spec.runtime.jagged import rows_of

_GIVEN, _ROWS = "ninetoothed_spec_arguments", "ninetoothed_spec_rows"


class Binder:
    def __init__(self, kernel_name: str, launcher: ast.FunctionDef, signature: Signature) -> None:
        self._kernel_name = kernel_name
        self._signature = signature
        self._bind = _compile_binder(launcher, signature)

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call:
        try:
            arguments, values, grid = self._bind(*args, **kwargs)
        except (TypeError, AttributeError, IndexError):
            self._check_tensors(self._name_arguments(args, kwargs), ())

            raise

        return Call(self._signature, arguments, dict(zip(self._signature.parameters, values)), grid)

    def has_foreign_values(self, call: Call) -> bool:
        """Whether a pointer is no tensor, or a constant cannot be part of a key."""
        try:
            hash(tuple(call.values.values()))
        except TypeError:
            return True

        return not all(isinstance(value, torch.Tensor) for value in call.tensors.values())

    def check(self, call: Call, effects: Effects, needs_device: bool) -> None:
        """:param effects: Of the code that this call runs. The other arguments may be dummies."""
        parameters = self._signature.parameters
        self._check_tensors(call.arguments, {parameters[name].argument for name in effects.indexed})

        for key in self._signature.with_role(Role.POINTER, Role.SCALAR):
            if not isinstance(value := call.values[key], torch.Tensor):
                continue

            parameter = parameters[key]
            subject = f"`{parameter.argument or parameter.label}` of `{self._kernel_name}`"

            if parameter.role is Role.SCALAR and parameter.name in effects.numbers:
                raise TypeError(f"{subject} is a scalar, but a tensor was passed. Pass `.item()`.")

            # A kernel can reach pinned host memory, and never reads an empty tensor.
            if needs_device and value.is_cpu and value.numel() and not value.is_pinned():
                raise ValueError(f"{subject} is a CPU tensor, but the kernel runs on the GPU.")

    def _name_arguments(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        signature = inspect.signature(self._bind)
        readable = dict(zip(signature.parameters, self._signature.launch_names))

        try:
            return signature.bind(*args, **kwargs).args
        except TypeError as error:
            cause = re.sub(r"'(\w+)'", lambda m: f"`{readable.get(m[1], m[1])}`", str(error))
            usage = f"{self._kernel_name}({', '.join(readable.values())})"

            if named := [name for name in kwargs if name in self._signature.arguments]:
                cause = f"`{named[0]}` must be passed by position"

            raise TypeError(f"Bad call of `{usage}`: {cause}.") from None

    def _check_tensors(self, values: tuple[Any, ...], indexed: Collection[str | None]) -> None:
        for argument, value in zip(self._signature.arguments.values(), values):
            if argument.sizes:
                self._check_tensor(argument, value, argument.name in indexed)

    def _check_tensor(self, argument: Argument, value: Any, is_indexed: bool) -> None:
        subject, rank = (f"`{argument.name}` of `{self._kernel_name}`", len(argument.sizes))

        if not hasattr(value, "stride"):
            raise TypeError(f"{subject} must be a tensor, not {type(value).__name__}.") from None

        if argument.jagged_dim is not None and not hasattr(value, "offsets"):
            raise TypeError(f"{subject} must be a jagged tensor.") from None

        # Stock ignores further dims, which loses nothing if each has one element.
        if len(value.shape) < rank or (
            is_indexed and any(size != 1 for size in value.shape[rank:])
        ):
            raise ValueError(
                f"{subject} must have {rank} dim{'s' * (rank > 1)}, "
                f"but its shape is {tuple(value.shape)}."
            ) from None


def _compile_binder(launcher: ast.FunctionDef, signature: Signature) -> Callable[..., Any]:
    """The stock launcher, returning what it would have launched with."""
    launch = launch_call(launcher)
    assert isinstance(launch.func, ast.Subscript)
    jagged = ", ".join(
        a.launch_name for a in signature.arguments.values() if a.jagged_dim is not None
    )
    arguments = ", ".join(node.arg for node in launcher.args.args)
    lines = [f"{_GIVEN} = ({arguments},)", *[f"{jagged}, = {_ROWS}({jagged})"] * bool(jagged)]
    parts = [name(_GIVEN), ast.Tuple(launch.args, ast.Load()), launch.func.slice]
    binder = map_children(launcher, lambda child: child)
    binder.body[-1] = ast.Return(ast.Tuple(parts, ast.Load()))
    binder.body[:0] = ast.parse("\n".join(lines)).body
    namespace: dict[str, Any] = {"triton": triton, _ROWS: rows_of}
    exec(ast.unparse(binder).replace(".offsets().diff().max().item()", ".longest"), namespace)
    bind: Callable[..., Any] = namespace[launcher.name]

    return bind
