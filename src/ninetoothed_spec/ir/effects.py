"""Which of its arguments a kernel uses, and how."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from ninetoothed_spec.ir.calls import Inlined, is_data
from ninetoothed_spec.ir.flow import (
    Form,
    Kind,
    Step,
    Touch,
    Value,
    reachable,
    values_of,
    walk_steps,
)
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.operations import addresses_of, is_lanewise
from ninetoothed_spec.ir.signature import Role, Signature

_POINTER_TYPES = (".pointer_type", ".pi32_t")

_TAKE_POINTERS = ("cast", "is_", "is_not", "eq", "ne", "where", "to_tensor")


@dataclass(frozen=True)
class Stage:
    """:param is_plain: Whether no branch and no index from data decides what it writes."""

    reads: frozenset[str]
    writes: frozenset[str]
    is_plain: bool
    may_exit: bool


@dataclass(frozen=True)
class Effects:
    """Sets of the stock kernel's parameters.

    :param indexed: The pointers that NineToothed's own accesses go through.
    :param raw: The pointers and scalars that the application's own addresses come from.
    :param raw_writes: Those of them that it may write through.
    :param mentioned: Those that the application's own code uses, as with ``.data_ptr()``.
    :param numbers: The scalars that can only be meant as numbers, not as pointers.
    :param casts_pointers: Whether it may turn a number, or another pointer, into a pointer.
    :param writes_anywhere: Whether it may write through such a pointer.
    :param stages: What each top-level statement reads and writes, in order. Empty if the
        application accesses memory itself.
    """

    reads: frozenset[str]
    writes: frozenset[str]
    indexed: frozenset[str]
    raw: frozenset[str]
    raw_writes: frozenset[str]
    mentioned: frozenset[str]
    numbers: frozenset[str] = frozenset()
    casts_pointers: bool = False
    writes_anywhere: bool = False
    stages: tuple[Stage, ...] = ()


def unknown_effects(signature: Signature) -> Effects:
    every = frozenset(signature.parameters)

    return Effects(every, every, every, every, every, every)


def find_effects(kernel: Kernel) -> Effects:
    if kernel.obstacle:
        return unknown_effects(kernel.signature)

    flow = kernel.flow
    own = [value for value in flow.touches if value.access is None]
    read, written = (
        address_parts(value for value in own if value.touch & touch)
        for touch in (Touch.READ, Touch.WRITE)
    )
    raw_reads, raw_writes = _arguments(kernel, read), _arguments(kernel, written)
    whole = _stage(flow.steps)
    parameters = [value for value in flow.values if value.kind is Kind.PARAMETER]

    def used(test: Iterable[bool]) -> frozenset[str]:
        return _arguments(kernel, (value for value, holds in zip(parameters, test) if holds))

    mentioned = used(any(u.kind is not Kind.ATTRIBUTE for u in p.users) for p in parameters)
    numbers = used(any(map(_takes_numbers, _final_users(p))) for p in parameters)
    has_pointer_type = any(f".{name}".endswith(_POINTER_TYPES) for name in flow.names)
    graph = Inlined(flow)
    casts = [
        access
        for access in graph.raw_accesses
        if any(map(_may_make_pointer, graph.parts(addresses_of(access))))
    ]

    return Effects(
        reads=whole.reads | raw_reads,
        writes=whole.writes | raw_writes,
        indexed=whole.reads | whole.writes,
        raw=raw_reads | raw_writes,
        raw_writes=raw_writes,
        mentioned=mentioned,
        numbers=numbers - raw_reads - raw_writes,
        casts_pointers=has_pointer_type or bool(casts),
        writes_anywhere=any(access.touch & Touch.WRITE for access in casts)
        or (has_pointer_type and any(v.kind is Kind.HELPER and v.touch & Touch.WRITE for v in own)),
        stages=() if own else tuple(_stage([step]) for step in flow.steps),
    )


def address_parts(accesses: Iterable[Value]) -> list[Value]:
    """The values that the addresses of the application's own accesses are computed from."""
    addresses = (part for access in accesses for part in addresses_of(access))

    return reachable(addresses, lambda value: [] if is_data(value) else value.inputs)


def _arguments(kernel: Kernel, values: Iterable[Value]) -> frozenset[str]:
    names = (value.name for value in values if value.kind is Kind.PARAMETER)
    parameters = kernel.signature.parameters

    return frozenset(name for name in names if parameters[name].role in (Role.POINTER, Role.SCALAR))


def _stage(steps: list[Step]) -> Stage:
    accesses = [value.access for value in values_of(steps) if value.access]
    forms = {step.form for step in walk_steps(steps)}

    return Stage(
        frozenset(access.pointer for access in accesses if not access.is_store),
        frozenset(access.pointer for access in accesses if access.is_store),
        forms.isdisjoint((Form.BRANCH, Form.WHILE))
        and not any(access.is_store and access.offset.is_opaque for access in accesses),
        Form.EXIT in forms,
    )


def _final_users(parameter: Value) -> list[Value]:
    """Its users, also those of a local that only holds it."""
    holders = [parameter, *(user for user in parameter.users if user.calls("to_tensor"))]

    return [user for holder in holders for user in holder.users]


def _takes_numbers(user: Value) -> bool:
    return user.kind is Kind.SITE or (is_lanewise(user) and not user.calls(*_TAKE_POINTERS))


def _may_make_pointer(value: Value) -> bool:
    """Whether it is a cast to a type that is not plainly a number's."""
    return value.calls("cast") and any(
        kind.name.endswith(_POINTER_TYPES)
        or not (kind.kind is Kind.SYMBOL or kind.name == "element_ty")
        for kind in value.operands[1:2]
    )
