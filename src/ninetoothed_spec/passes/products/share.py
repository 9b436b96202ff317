"""Split-K: divides the steps of a product's loop among programs, where a call has too few.

Each leaves what it has accumulated in a buffer. The next launch merges those parts in a fixed
order, and runs the rest of the application.
"""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import torch

from ninetoothed_spec.arith.polynomial import Atom, Polynomial
from ninetoothed_spec.compiler.schedule import Shares
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.dtypes import Dtypes
from ninetoothed_spec.ir.expr import Normal, Shape
from ninetoothed_spec.ir.flow import Form, Step, Touch, values_of
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.lower import LaneVariable
from ninetoothed_spec.ir.statements import Site, Statement
from ninetoothed_spec.passes.base import Options, Pass
from ninetoothed_spec.passes.cleanup import unread_among, without_steps
from ninetoothed_spec.passes.moves import moved
from ninetoothed_spec.passes.obstacles import ObstacleError, require_at_most
from ninetoothed_spec.passes.partials import with_partials
from ninetoothed_spec.passes.products.accumulations import (
    Accumulations,
    accumulations_of,
    shows_peak,
)
from ninetoothed_spec.passes.products.axes import Rows, rows_of, with_height
from ninetoothed_spec.passes.products.carried import Carried, carried_by, unviewed
from ninetoothed_spec.passes.products.findings import finder, is_large_product, missed
from ninetoothed_spec.passes.products.form import only_loop, require_range
from ninetoothed_spec.passes.products.independence import (
    program_in,
    require_movable,
    require_unwritten,
    with_radices,
)
from ninetoothed_spec.passes.products.parts import Parts
from ninetoothed_spec.passes.products.readable import readable
from ninetoothed_spec.passes.products.sizes import count_steps, pipeline_bytes, step_bytes
from ninetoothed_spec.passes.programs import MAX_PROGRAMS, grid_of
from ninetoothed_spec.passes.radices import below, unravel
from ninetoothed_spec.passes.scoping import with_private_locals
from ninetoothed_spec.remarks import Remark

if TYPE_CHECKING:
    from ninetoothed_spec.compiler.build import Variant

MIN_LOOP_BYTES, MIN_PART_BYTES = 2**19, 2**17
"""A program that loads less is done before a second launch would have started."""

MERGED_ELEMENTS = 1024
"""Of a tile, for one program of the second launch."""

_MAX_PARTS = 32

_EXACT_ENOUGH = (torch.float32, torch.float64, torch.int32)


@dataclass(frozen=True)
class Share(Pass):
    name: str = "share"

    field = "shares"

    def options(self, variant: Variant, call: Workload) -> Options:
        grid, device = variant.kernel.grid, call.device

        if not (is_large_product(variant, call) and call.may_regroup and isinstance(grid, Normal)):
            return (), ()

        # Two small programs hide one another's waits.
        resident = 1 + (3 * pipeline_bytes(variant, call) <= device.shared_bytes)
        programs = max(grid.value.evaluate(call.values), 1)

        if 2 * programs > device.multiprocessors:
            return (), ()

        if isinstance(found := _find(variant, call), str):
            needs = "a loop that only adds, also under a running maximum"

            return missed(self.name, "few programs run long loops", found, needs)

        steps = count_steps(found.loop, call) or 0
        loaded = steps * step_bytes(variant)
        # A power of two, so that a growing length takes few variants.
        most = 1 << min(loaded // MIN_PART_BYTES, steps, _MAX_PARTS).bit_length() >> 1
        parts = min(resident * device.multiprocessors // programs, most)

        return [Shares(parts, _merged_height(found))] * (parts > 1 and loaded >= MIN_LOOP_BYTES), ()

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        if (shares := facts.schedule.shares) is None:
            return kernel, []

        reason = f"{shares.parts} programs share the product's loop, and a second launch merges"

        return _shared(_read(kernel, facts), shares, facts), [Remark(self.name, True, reason)]


class _Found(NamedTuple):
    kernel: Kernel
    loop: Step
    accumulations: Accumulations
    dtypes: dict[Carried, torch.dtype]


def _read(kernel: Kernel, facts: Facts) -> _Found:
    kernel = readable(kernel, facts)
    loop, steps = only_loop(kernel), kernel.flow.steps
    require_movable(kernel)
    require_range(loop, facts)
    found, dtypes = accumulations_of(loop, kernel.flow, facts), {}
    early = [value for value in values_of(steps[: steps.index(loop) + 1]) if value.access]
    loaded = {value.access.pointer for value in early if value.access}

    if any(value.touch & Touch.WRITE for value in early):
        raise ObstacleError("it stores before the loop")

    if loaded.isdisjoint(access.pointer for access in kernel.accesses if access.is_store):
        require_unwritten(sorted(loaded), kernel, facts)
    else:
        with_radices(kernel, facts)

    for each in carried_by(loop):
        dtype, shape = Dtypes(facts.premises.dtype)(unviewed(each.first)), each.value.shape
        allowed = _EXACT_ENOUGH if each in found.sums else _EXACT_ENOUGH[:1]

        if (
            dtype is None
            or dtype not in allowed
            or shape is None
            or None in shape
            or len(shape) > 2
        ):
            raise ObstacleError(
                f"`{each.name}` is not known to be a 1-D or 2-D tile of 32 bits or more"
            )

        dtypes[each] = dtype

    if found.may_give_nan and shows_peak(found, loop):
        raise ObstacleError("the result uses a fully masked row's maximum, which would change")

    if not dtypes:
        raise ObstacleError("the loop has no result")

    return _Found(kernel, loop, found, dtypes)


_find = finder("share")(_read)


def _merged_height(found: _Found) -> int:
    shape = max((each.value.shape or () for each in found.dtypes), key=lambda s: (len(s), s))
    height = max(MERGED_ELEMENTS // math.prod(n or 1 for n in shape[1:]), 2)

    return height if len(shape) == 2 and height < (shape[0] or 0) else 0


def _shared(found: _Found, shares: Shares, facts: Facts) -> Kernel:
    kernel, steps = found.kernel, found.kernel.flow.steps
    grid, atom = grid_of(kernel, facts), program_in(kernel)
    program = Polynomial.of(atom) if atom else below("pid", grid)
    parts = Parts(found.accumulations, found.dtypes, shares.parts, program, grid, kernel, facts)
    position, part = steps.index(found.loop), below("part", Polynomial.of(shares.parts))
    before, after = kernel.body[:position], kernel.body[position + 1 :]

    for count in parts.counts.values():
        require_at_most(count, MAX_PROGRAMS, facts)

    def launch(*body: Statement) -> Kernel:
        result = with_private_locals(with_partials(kernel.with_body(body), parts.counts))
        pure = {step for step in result.flow.steps if step.form is Form.ASSIGNMENT}

        return without_steps(result, unread_among(pure, result))

    first = launch(*before, *parts.accumulate(found.loop, part))
    first = _with_digit(first, program, part, shares.parts, grid, facts)
    last = launch(*before, *parts.merge(), *after)

    with contextlib.suppress(ObstacleError):
        if shares.height and _merged_rows(last, facts.trial()):
            last = _cut(last, _merged_rows(last, facts), shares.height, program, grid, facts)

    return replace(last, earlier=(replace(first, name=f"{kernel.name}_stage_1"),))


def _with_digit(
    kernel: Kernel,
    program: Polynomial,
    digit: Polynomial,
    count: int,
    grid: Polynomial,
    facts: Facts,
) -> Kernel:
    """With ``count`` programs for each of ``grid``, which ``digit`` tells apart."""
    radices = [Polynomial.of(count), grid]
    pairs = zip((digit, program), unravel(below("pid", grid * count), radices, facts))
    values = {atom: new for old, new in pairs for atom in old.atoms()}
    kernel = kernel.rewrite(lambda site: moved(site, values, facts))

    return replace(kernel, grid=Normal(grid * count), radices=None)


def _merged_rows(kernel: Kernel, facts: Facts) -> Rows:
    """Guards that no row reads or writes what another writes."""
    values = [value for value in kernel.flow.touches if value.access]
    merged = (v for v in values if v.access and v.access.is_buffer and len(v.shape or ()) == 2)

    if (seed := next(merged, None)) is None:
        raise ObstacleError("no matrix is merged")

    rows = rows_of(kernel.flow, seed, -2)
    stores = {value: value.access for value in values if value.access and value.access.is_store}

    for value, store in stores.items():
        others = (v.access for v in values if v is not value and v.access)
        pointers = dict.fromkeys(other.pointer for other in others if not other.is_buffer)

        if value not in rows or store.pointer in pointers:
            raise ObstacleError("a store is not the only access to its rows")

        if facts.premises.overlaps or not facts.require_own_addresses(store.argument):
            raise ObstacleError("tensors overlap")

        for pointer in pointers:
            facts.require_apart(store.pointer, pointer, None)

    return rows


def _cut(
    kernel: Kernel, rows: Rows, height: int, program: Polynomial, grid: Polynomial, facts: Facts
) -> Kernel:
    """Several programs merge each tile."""
    value, axis = next(iter(rows.items()))
    count = ((value.shape or ())[axis] or 0) // height
    cut = below("cut", Polynomial.of(count))

    def move(site: Site, old: list[LaneVariable], lane: Polynomial, shape: Shape) -> Site:
        values: dict[Atom, Polynomial] = dict.fromkeys(old, cut * height + lane)

        return moved(site, values, facts, shape)

    if count < 2:
        raise ObstacleError("the tile is short already")

    return _with_digit(
        with_height(kernel, rows, height, move, facts), program, cut, count, grid, facts
    )
