"""How a call's arguments become the stock kernel's parameters."""

from __future__ import annotations

import ast
import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property


class UnsupportedKernelError(Exception):
    """The source is valid, but uses something that the passes do not model."""


@dataclass(frozen=True)
class Argument:
    """One parameter of the application.

    :param name: The application's name for it.
    :param launch_name: The stock launcher's name for it.
    :param prefix: What the names that stock generates for it start with.
    :param sizes: Its sizes before the arrangement, as source text.
    :param tile: The sizes of its innermost tile, as source text.
    :param outer: The sizes of its outermost level, as source text.
    :param is_selective: Whether its arrangement leaves elements out on purpose, as a slice does.
    """

    name: str
    launch_name: str
    prefix: str
    sizes: tuple[str, ...]
    tile: tuple[str, ...]
    outer: tuple[str, ...]
    jagged_dim: int | None
    is_selective: bool = False


class Role(enum.Enum):
    POINTER = enum.auto()
    SIZE = enum.auto()
    STRIDE = enum.auto()
    SCALAR = enum.auto()
    """A 0-D argument, or a symbol passed by keyword."""

    DERIVED = enum.auto()
    """An integer that the launcher computes, such as a padded size."""

    TUNED = enum.auto()

    # An enum's own hash runs Python code.
    __hash__ = object.__hash__


NUMBERS = (Role.SIZE, Role.STRIDE, Role.DERIVED)
"""The roles of the integers that a call's shapes and strides decide."""


@dataclass(frozen=True)
class Parameter:
    """One parameter of the stock kernel.

    :param label: A readable name for it.
    :param origin: The launcher's expression for it, in the application's names.
    :param argument: The application's parameter that it comes from, if any.
    """

    name: str
    role: Role
    is_constexpr: bool
    label: str
    origin: str
    argument: str | None = None
    dim: int | None = None

    @property
    def is_index(self) -> bool:
        """Whether the prover may reason about it."""
        return self.is_constexpr or self.role in NUMBERS


@dataclass(frozen=True)
class Signature:
    """:param launch_names: The launcher's parameters, in the application's names.
    :param keywords: Those in the launcher's own names.
    :param in_grid: The scalars whose values the launcher's grid takes as they are.
    """

    arguments: Mapping[str, Argument]
    parameters: Mapping[str, Parameter]
    launch_names: tuple[str, ...]
    keywords: tuple[str, ...]
    in_grid: frozenset[str]

    def spell(self, parameter: str) -> str:
        return self.parameters[parameter].origin

    def with_role(self, *roles: Role) -> tuple[str, ...]:
        """In order. Each new layout asks, so the answer is kept."""
        if roles not in self._by_role:
            self._by_role[roles] = tuple(n for n, p in self.parameters.items() if p.role in roles)

        return self._by_role[roles]

    @cached_property
    def _by_role(self) -> dict[tuple[Role, ...], tuple[str, ...]]:
        return {}

    def find(self, role: Role, argument: str, dim: int | None = None) -> Parameter | None:
        wanted = (role, argument, dim)

        return next(
            (p for p in self.parameters.values() if (p.role, p.argument, p.dim) == wanted), None
        )


def launch_call(launcher: ast.FunctionDef) -> ast.Call:
    """The ``kernel[grid](...)`` that ends a stock launcher."""
    last = launcher.body[-1]
    assert isinstance(last, ast.Expr) and isinstance(last.value, ast.Call)

    return last.value


def read_signature(
    kernel: ast.FunctionDef, launcher: ast.FunctionDef, arguments: Sequence[Argument]
) -> Signature:
    by_launch_name = {argument.launch_name: argument for argument in arguments}
    readable = {argument.launch_name: argument.name for argument in arguments}

    for node in launcher.args.args[len(arguments) :]:
        readable[node.arg] = node.arg + "_" * (node.arg in readable.values())

    assigned = {
        ast.unparse(statement.targets[0]): statement.value
        for statement in launcher.body
        if isinstance(statement, ast.Assign)
    }
    call = launch_call(launcher)
    in_grid = {node.id for node in ast.walk(call.func) if isinstance(node, ast.Name)}
    passed = [assigned.get(ast.unparse(n), n) for n in call.args]
    tuned = kernel.args.args[len(passed) :]
    parameters = [
        _classify(node, value, by_launch_name, readable)
        for node, value in zip(kernel.args.args, passed)
    ] + [Parameter(n.arg, Role.TUNED, True, _block_label(n.arg), "") for n in tuned]
    scalars = ((p.name, node) for p, node in zip(parameters, call.args) if p.role is Role.SCALAR)

    return Signature(
        {argument.name: argument for argument in arguments},
        {parameter.name: parameter for parameter in parameters},
        tuple(readable.values()),
        tuple(readable),
        frozenset(name for name, node in scalars if ast.unparse(node) in in_grid),
    )


def _block_label(name: str) -> str:
    return name.rpartition("_prefix_")[2].removeprefix("ninetoothed_")


def _classify(
    node: ast.arg,
    value: ast.expr,
    by_launch_name: Mapping[str, Argument],
    readable: Mapping[str, str],
) -> Parameter:
    origin = ast.parse(ast.unparse(value), mode="eval").body
    argument = None

    for name in ast.walk(origin):
        if isinstance(name, ast.Name):
            argument = argument or by_launch_name.get(name.id)
            name.id = readable.get(name.id, name.id)

    owner = None if argument is None else argument.name
    role, label, dim = Role.DERIVED, f"{owner or 'padded'}_extent", None

    match origin:
        case ast.Name(id=label):
            role = Role.POINTER if argument and argument.sizes else Role.SCALAR
        case ast.Call(ast.Attribute(ast.Name(), "values"), []):
            role, label = Role.POINTER, str(owner)
        case ast.Call(ast.Attribute(ast.Name(), "offsets"), []):
            role, label, dim = Role.POINTER, f"{owner}_starts", 0
        case ast.Call(ast.Attribute(ast.Name(), "size" | "stride" as method), [index]):
            dim = ast.literal_eval(index)
            role, label = Role[method.upper()], f"{owner}_{method}_{dim}"

    is_constexpr = node.annotation is not None

    return Parameter(node.arg, role, is_constexpr, label, ast.unparse(origin), owner, dim)
