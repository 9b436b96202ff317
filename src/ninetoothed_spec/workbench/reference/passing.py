"""Which of a kernel's arguments a reference function gets, and how."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from ninetoothed_spec.runtime.probe import Probe


class Roles(NamedTuple):
    """The names of a call's arguments, in order.

    :param inputs: The tensors that the kernel reads, and the application's scalars.
    :param symbols: Those passed by keyword, such as a block size.
    """

    arguments: tuple[str, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    scalars: tuple[str, ...]
    symbols: tuple[str, ...]


class Passing(NamedTuple):
    positional: tuple[str, ...]
    keywords: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return self.positional + self.keywords

    def call(self, function: Callable[..., Any], values: Mapping[str, Any]) -> Any:
        return function(
            *(values[n] for n in self.positional), **{n: values[n] for n in self.keywords}
        )

    def __str__(self) -> str:
        return f"({', '.join([*self.positional, *(f'{name}={name}' for name in self.keywords)])})"


def roles_of(probe: Probe) -> Roles:
    signature = probe.handle.signature
    named = dict(zip(signature.arguments, probe.call.arguments))
    scalars = tuple(name for name, value in named.items() if not isinstance(value, torch.Tensor))
    # A flag that leaves an input unread must not move the function's other parameters.
    read = {signature.parameters[n].argument for n in probe.effects.reads - _offsets(probe)}
    written = probe.tensors(probe.planner.effects_of(probe.call).writes)

    return Roles(
        tuple(named),
        tuple(name for name in named if name in read or name in scalars),
        tuple(name for name in named if name in written),
        scalars,
        signature.launch_names[len(named) :],
    )


def ways_to_call(function: Callable[..., Any], roles: Roles) -> list[Passing]:
    """The likeliest first. Only a function without a signature has several, to be tried."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return list(dict.fromkeys(_for_builtin(roles)))

    kinds = {parameter.kind for parameter in signature.parameters.values()}
    fitting = [way for way in _for_signature(signature, roles) if _binds(signature, way)]

    return fitting if inspect.Parameter.VAR_POSITIONAL in kinds else fitting[:1]


def _offsets(probe: Probe) -> frozenset[str]:
    """NineToothed reads those of a jagged output too."""
    parameters = probe.handle.signature.parameters

    return frozenset(name for name, p in parameters.items() if p.origin.endswith(".offsets()"))


def _leading(names: Sequence[str]) -> Iterator[tuple[str, ...]]:
    return (tuple(names[:count]) for count in range(len(names) - 1, 0, -1))


def _for_builtin(roles: Roles) -> Iterator[Passing]:
    """PyTorch takes some scalars by keyword only, as ``add`` does ``alpha``."""
    yield Passing(roles.inputs)
    yield Passing(tuple(name for name in roles.inputs if name not in roles.scalars), roles.scalars)
    yield from map(Passing, _leading(roles.inputs))


def _for_signature(signature: inspect.Signature, roles: Roles) -> Iterator[Passing]:
    parameters, known = signature.parameters.values(), roles.arguments + roles.symbols
    by_name = Passing((), tuple(p.name for p in parameters if p.name in known))
    keywords = tuple(p.name for p in parameters if p.kind is p.KEYWORD_ONLY and p.name in known)
    # `f(x, y)` for `add(x, z, y)` means the two inputs, whatever it calls the second.
    has_names = _binds(signature, by_name) and (
        set(by_name.names).isdisjoint(set(roles.outputs) - set(roles.inputs))
        or set(by_name.names) >= set(roles.inputs)
    )

    def by_position(names: tuple[str, ...]) -> Iterator[Passing]:
        way = Passing(tuple(name for name in names if name not in keywords), keywords)
        taken = dict(zip(signature.parameters, way.positional))

        if not has_names or all(taken.get(name) == name for name in by_name.names):
            yield way

    unwritten = tuple(n for n in roles.arguments if n in roles.inputs or n not in roles.outputs)

    yield from by_position(roles.inputs)
    yield from [by_name] * (has_names and bool(by_name.names))

    for names in (unwritten, roles.arguments, roles.inputs + roles.symbols, known):
        yield from by_position(names)

    for names in _leading(roles.inputs):
        yield from by_position(names)


def _binds(signature: inspect.Signature, way: Passing) -> bool:
    try:
        signature.bind(*way.positional, **dict.fromkeys(way.keywords))
    except TypeError:
        return False

    return True
