"""Reads the application's own arithmetic on offsets as indices, and its loads as accesses."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from ninetoothed_spec.ir.edit import Edits, code, edit, node_of
from ninetoothed_spec.ir.expr import Binary, Code, Const, Expr, Param, walk
from ninetoothed_spec.ir.flow import Binding, Form, Kind, Step, Value, behind
from ninetoothed_spec.ir.flow_expressions import own_parts
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.ir.statements import (
    Access,
    Comparison,
    Hole,
    Index,
    Site,
    Statement,
    expressions_of,
    map_expressions,
)

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "floordiv": "//", "mod": "%"}

_INDEX_TYPES = (".int32", ".int64")

# A polynomial may double in length with each operation.
_MAX_OPERATIONS = 32


class Lifted(NamedTuple):
    """The kernel is the same only if no part of ``arithmetic`` passes int32.

    :param loads: The application's own, which may lie outside their tensors.
    """

    kernel: Kernel
    arithmetic: tuple[Expr, ...] = ()
    loads: tuple[Access, ...] = ()


class _Reading(NamedTuple):
    """:param pointer: The parameter that ``expr`` is an offset from, if it is an address.
    :param is_cast: Whether its type may differ from that of ``expr``.
    """

    expr: Expr
    operations: int = 0
    pointer: str | None = None
    is_cast: bool = False


def lift(kernel: Kernel) -> Lifted:
    """:param kernel: One without loops."""
    readings: dict[Value, _Reading] = {}

    for value in kernel.flow.values:
        if (reading := _read(value, readings, kernel)) and reading.operations <= _MAX_OPERATIONS:
            readings[value] = reading

    changed: list[Site] = []
    loads: list[Access] = []

    def rewrite(step: Step, statement: Statement) -> Iterator[Statement]:
        sites = list(statement.sites)
        edits: Edits = {}

        for value in step.values:
            if value.access in sites and (access := _with_indices(value, readings)):
                sites[sites.index(value.access)] = access
                changed.append(access)
            elif value.calls("load") and (access := _as_access(value, readings, kernel)):
                fill = next(filter(None, value.operand_nodes[2:]), code("None"))
                edits[node_of(value)] = Hole(len(sites), [fill])
                sites.append(access)
                loads.append(access)

        is_same = tuple(sites) == statement.sites

        yield statement if is_same else edit(replace(statement, sites=tuple(sites)), edits)

    body = kernel.flow.rebuilt(rewrite)

    if not changed and not loads:
        return Lifted(kernel)

    stock = set(kernel.parts)
    parts = walk(expr for site in (*changed, *loads) for expr in expressions_of(site))
    own = [part for part in parts if part not in stock and not part.is_opaque]
    arithmetic = tuple(dict.fromkeys(expr for part in own for expr in (part, *part.operands)))

    return Lifted(_without_unread(replace(kernel, body=body)), arithmetic, tuple(loads))


def _read(value: Value, readings: Mapping[Value, _Reading], kernel: Kernel) -> _Reading | None:
    operands = [readings.get(operand) for operand in value.operands]

    match value, operands:
        case Value(Kind.CONSTANT, constant=number), _ if type(number) is int:
            return _Reading(Const(number))
        case Value(Kind.PARAMETER, name), _:
            if kernel.signature.parameters[name].role is Role.POINTER:
                return _Reading(Const(0), pointer=name)

            return _Reading(Param(name)) if kernel.signature.parameters[name].is_index else None
        case Value(site=Index(index)), _:
            held = _locals_in(value, readings)
            known = {part: found for part, found in held.items() if found}
            operations = sum(found.operations + 1 for found in known.values())
            is_cast = any(found.is_cast for found in known.values())

            if len(known) == len(held):
                return _Reading(_replacer(known)(index), operations, is_cast=is_cast)
        case _ if value.options:
            return None
        case Value(Kind.CALL, "to_tensor"), [held]:
            return held
        case Value(Kind.CALL, "cast", [_, kind]), [_Reading(pointer=None) as number, _] if (
            kind.kind is Kind.SYMBOL and kind.name.endswith(_INDEX_TYPES)
        ):
            return number._replace(is_cast=True)
        case Value(Kind.CALL, "neg"), [_Reading() as number]:
            return _combined("-", _Reading(Const(0)), number)
        case Value(Kind.CALL, name), [_Reading() as left, _Reading() as right] if name in _SYMBOLS:
            return _combined(_SYMBOLS[name], left, right)

    return None


def _combined(symbol: str, left: _Reading, right: _Reading) -> _Reading | None:
    if (left.pointer or right.pointer) and (symbol != "+" or (left.pointer and right.pointer)):
        return None

    return _Reading(
        Binary(symbol, left.expr, right.expr),
        left.operations + right.operations + 1,
        left.pointer or right.pointer,
        left.is_cast or right.is_cast,
    )


def _locals_in(site: Value, readings: Mapping[Value, _Reading]) -> dict[Expr, _Reading | None]:
    """The application's own parts of a site, each with the number that it is, if known."""
    assert site.site is not None
    parts = zip(own_parts(expressions_of(site.site)), map(readings.get, site.indices))

    return {p: None if r and r.pointer else r for p, r in parts if isinstance(p, Code)}


def _replacer(known: Mapping[Expr, _Reading]) -> Callable[[Expr], Expr]:
    @functools.cache
    def replaced(expr: Expr) -> Expr:
        if isinstance(expr, Binary) and expr.is_opaque:
            return Binary(expr.symbol, replaced(expr.left), replaced(expr.right))

        return known[expr].expr if expr in known else expr

    return replaced


def _with_indices(value: Value, readings: Mapping[Value, _Reading]) -> Access | None:
    """The access with each local in its index replaced by what it holds, if any is known."""
    assert value.access is not None
    held = _locals_in(value, readings)
    known = {part: found for part, found in held.items() if found}

    # Beside data, a number's type decides where a product wraps.
    if len(known) < len(held):
        known = {p: r for p, r in known.items() if r.expr.is_tensor and not r.is_cast}

    return map_expressions(value.access, _replacer(known)) if known else None


def _as_access(load: Value, readings: Mapping[Value, _Reading], kernel: Kernel) -> Access | None:
    if load.options or not 1 <= len(load.operands) <= 3 or not all(load.operand_nodes):
        return None

    address, *rest = load.operands
    reading, terms = readings.get(address), _terms(rest[0], readings) if rest else []

    if not reading or not reading.pointer or terms is None or any(v.shape != () for v in rest[1:]):
        return None

    argument = str(kernel.signature.parameters[reading.pointer].argument)
    nowhere = (None,) * len(kernel.sizes[argument])

    return Access(argument, reading.pointer, False, nowhere, reading.expr, tuple(terms))


def _terms(mask: Value, readings: Mapping[Value, _Reading]) -> list[Comparison] | None:
    terms: list[Comparison] = []
    pending = [mask]

    while pending and len(terms) < _MAX_OPERATIONS:
        if (value := pending.pop()).calls("and_"):
            pending += value.operands[::-1]

            continue

        sides = [s.expr for v in value.operands if (s := readings.get(v)) and not s.pointer]

        if not value.calls("lt", "ge", "gt", "le") or len(sides) != 2:
            return None

        left, right = sides if value.calls("lt", "ge") else sides[::-1]
        terms.append(Comparison(left, value.calls("lt", "gt"), right))

    return None if pending else terms


def _without_unread(kernel: Kernel) -> Kernel:
    read: set[Binding] = set()
    unread = set()

    for step in reversed(kernel.flow.all_steps):
        is_pure = step.form is Form.ASSIGNMENT and not step.touches

        if is_pure and read.isdisjoint(step.bindings):
            unread.add(step)
        else:
            read |= behind(step.reads)

    return replace(kernel, body=kernel.flow.rebuilt(lambda step, own: [own] * (step not in unread)))
