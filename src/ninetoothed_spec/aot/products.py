"""Schedules a product for typical calls, and says which calls each schedule suits."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator

from ninetoothed_spec.aot.blueprint import Blueprint
from ninetoothed_spec.aot.examples import as_checks, spare_elements, workload_of
from ninetoothed_spec.aot.specs import Spec
from ninetoothed_spec.arith.polynomial import ZERO, Polynomial, Variable
from ninetoothed_spec.compiler.build import Variant
from ninetoothed_spec.compiler.choose import scheduled
from ninetoothed_spec.compiler.device import Device
from ninetoothed_spec.compiler.program import Check
from ninetoothed_spec.compiler.schedule import Copy, Schedule
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.ir.expr import Normal
from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.passes.copies import copy_along
from ninetoothed_spec.passes.products.form import product_loops
from ninetoothed_spec.passes.products.orders import wanted_dims
from ninetoothed_spec.passes.products.reorder import MAX_WASTE, find_depths
from ninetoothed_spec.passes.products.share import MIN_LOOP_BYTES
from ninetoothed_spec.passes.products.sizes import has_flattened_depth, step_bytes

MULTIPROCESSORS = 128
"""About as many as the GPU will have. That is too rough for persistent programs."""

PARTS = 8

_SHARED_BYTES, _LEAST_SHARED_BYTES = {80: 166912, 90: 232448, 100: 232448}, 101376

_SIDES = {"short": 2, "few": 256, "": 4096}
"""Of the tensors' last two dims, unless the loop runs along them."""

_LONG_LOOP, _BATCH, _GROUP, _WINDOW, _CHANNELS = 2**16, 16, 8, 3, 256


def for_products(
    spec: Spec, build: Callable[[Schedule], Variant], blueprint: Blueprint, copies: tuple[Copy, ...]
) -> Iterator[tuple[str, Variant, tuple[Check, ...]]]:
    """By the end of their names, in the dispatcher's order."""
    plain = build(Schedule(without=frozenset({"persist"}), copies=copies))
    earlier = {plain.facts.schedule}

    for name in (*spec.kinds, ""):
        call = example_of(plain, blueprint, name)
        variant = scheduled(plain, build, call)[0]
        schedule = variant.facts.schedule

        if schedule.shares:
            schedule = dataclasses.replace(schedule, shares=schedule.shares._replace(parts=PARTS))
            variant = build(schedule)

        if schedule not in earlier and bool(name) == bool(schedule.shares or schedule.stacking):
            earlier.add(schedule)
            spares = [spare_elements(variant), *_spares(variant, plain, build, call)]

            yield name, variant, as_checks(spares, variant)


def copies_for(plain: Variant, blueprint: Blueprint) -> tuple[Copy, ...]:
    """Those that put a convolution's operands into the order that its tiles want."""
    call, signature, copies = example_of(plain, blueprint, ""), plain.kernel.signature, []

    for pointer, dim in wanted_dims(plain, call).items():
        tensor = str(signature.parameters[pointer].argument)
        sizes = [size.evaluate(call.values) for size in plain.facts.sizes[tensor]]
        strides = (plain.facts.stride(tensor, each) or ZERO for each in range(len(sizes)))
        copies.append(copy_along(pointer, dim, sizes, [s.evaluate(call.values) for s in strides]))

    return tuple(filter(None, copies)) if all(copies) else ()


def example_of(plain: Variant, blueprint: Blueprint, kind: str) -> Workload:
    """Its numbers only guide the choices, so they need not fit one another."""
    kernel, looped = plain.kernel, _names(_lengths(plain))
    values, is_convolution = dict(plain.facts.constants), has_flattened_depth(plain)

    for name, parameter in kernel.signature.parameters.items():
        if parameter.dim is None or parameter.is_constexpr:
            continue

        rank = len(kernel.sizes[str(parameter.argument)])

        if parameter.role is Role.STRIDE:
            values[name] = _LONG_LOOP ** (rank - parameter.dim)
        elif is_convolution:
            values[name] = _WINDOW if parameter.dim >= 2 and name in looped else _CHANNELS
        elif parameter.dim + 2 < rank:
            # The first tensor has more heads than the others, so that groups of them share keys.
            is_grouped = kind == "short" and parameter.argument == kernel.signature.launch_names[0]
            values[name] = (
                _GROUP if is_grouped and parameter.dim + 3 == rank else 1 if kind else _BATCH
            )
        else:
            values[name] = _LONG_LOOP if name in looped else _SIDES[kind]

    shared_bytes = _SHARED_BYTES.get(blueprint.architecture, _LEAST_SHARED_BYTES)

    return dataclasses.replace(
        workload_of(blueprint, values, is_large=True),
        num_stages=blueprint.num_stages,
        device=Device(blueprint.architecture, MULTIPROCESSORS, shared_bytes),
        is_example=True,
    )


def _lengths(variant: Variant) -> list[Polynomial]:
    counters = (loop.statement.counter for loop in product_loops(variant.kernel))
    stops = (variant.facts.lower(counter.stop) for counter in counters if counter)

    return [stop for stop in stops if stop is not None and not stop.level]


def _names(values: Iterable[Polynomial]) -> set[str]:
    return {atom.name for value in values for atom in value.walk() if isinstance(atom, Variable)}


def _spares(
    variant: Variant, plain: Variant, build: Callable[[Schedule], Variant], call: Workload
) -> Iterator[Polynomial]:
    """Values that are negative in a call which the choices would slow down."""
    schedule = variant.facts.schedule

    if schedule.shares and isinstance(grid := variant.kernel.earlier[0].grid, Normal):
        whole = build(dataclasses.replace(schedule, shares=None))

        yield -grid.value + 2 * MULTIPROCESSORS
        yield from (steps * step_bytes(whole) - MIN_LOOP_BYTES for steps in _lengths(plain))

    if schedule.depth and not isinstance(found := find_depths(variant, call), str):
        yield found.radices[schedule.depth.digit] * MAX_WASTE - found.size
