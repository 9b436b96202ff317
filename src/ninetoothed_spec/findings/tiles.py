"""Finds the arguments whose outermost level does not match the grid.

Only the first argument sets the grid. Each tensor takes a program's number apart by its own outer
shape, and gives fill once that number is past its last tile.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from ninetoothed_spec.findings.differences import find_difference
from ninetoothed_spec.findings.finding import Finding, Kind
from ninetoothed_spec.findings.footprint import Footprint
from ninetoothed_spec.findings.launch import Launch, Shape, strides_of, tile_of
from ninetoothed_spec.ir.flow import Form, Touch, Value, reachable
from ninetoothed_spec.ir.flow import Kind as ValueKind
from ninetoothed_spec.ir.operations import REDUCTIONS
from ninetoothed_spec.ir.statements import Access
from ninetoothed_spec.simulator.experiment import Experiment

# Neither is a fill that an author would choose, and one of them passes any `max` or `min`.
_STRANGE_FILLS = (101, -103)


def check_tiles(launch: Launch) -> Iterator[Finding]:
    """Each input is compared with the outputs that are computed from it."""
    stores = [value for value in launch.kernel.flow.touches if value.touch & Touch.WRITE]
    outputs = {store.access and store.access.argument for store in stores}

    for store in stores:
        own = store.access
        model = own.argument if own and _follows_the_grid(launch, own) else launch.first
        sources = (value.access for value in reachable([store], _inputs))
        loads = {
            a.argument: a for a in sources if a and not a.is_store and _follows_the_grid(launch, a)
        }

        for load in loads.values() if launch.outer(model) else ():
            yield from filter(None, [_mismatch(launch, load, model, len(outputs) == 1)])


def _inputs(value: Value) -> list[Value]:
    """With the conditions that it is under. A type or a shape shows no element."""
    around = value.step.ancestors if value.step else ()
    tests = [step.result for step in around if step.form is Form.BRANCH and step.result]

    return [] if value.kind is ValueKind.ATTRIBUTE else [*value.inputs, *tests]


def _mismatch(launch: Launch, load: Access, model: str, is_only_output: bool) -> Finding | None:
    name = load.argument
    read, stored = (min(math.prod(launch.outer(each)), launch.grid) for each in (name, model))

    if read < stored and (found := _read_past(launch, load, model)):
        return found

    # The one that differs from the grid is at fault.
    pair = (model, name) if launch.outer(name) == launch.outer(launch.first) else (name, model)

    if (found := _other_shape(launch, *pair, model)) or stored >= read:
        return found

    return _stored_nowhere(launch, model, name, is_only_output)


def _follows_the_grid(launch: Launch, access: Access) -> bool:
    """An access through ``.source`` has only the two bounds of each dim."""
    rank = len(launch.arguments[access.argument].sizes)

    return len(access.terms) > 2 * rank and bool(launch.outer(access.argument))


def _read_past(launch: Launch, load: Access, model: str) -> Finding | None:
    name, shape, wanted = load.argument, launch.outer(load.argument), launch.outer(model)
    count, element = math.prod(shape), None

    for program in dict.fromkeys([count, min(math.prod(wanted), launch.grid) - 1]):
        runs = [
            launch.simulate([program], Experiment(fills={load.pointer: f})) for f in _STRANGE_FILLS
        ]

        if runs[0] is None or runs[1] is None:
            element = _first_stored(launch, program)
        elif difference := find_difference(runs[0], runs[1]):
            element = launch.element(difference.pointer, difference.offset)

        if element is not None:
            break
    else:
        # The application masks it, or those programs store nothing.
        return None

    return launch.finding(
        Kind.TOO_FEW_TILES,
        name,
        element,
        not _looks_padded(launch, load, model),
        f"`{name}` has {_tiles(count)} (outer shape {shape}), but `{model}` has "
        f"{math.prod(wanted)} (outer shape {wanted}). From program {count} on `{name}` is all "
        f"fill, and {element} is computed from that",
        _remedy(name, shape, model, wanted),
    )


def _looks_padded(launch: Launch, load: Access, model: str) -> bool:
    """A shorter tensor of the output's rank, with a fill of the author's choice."""
    shape, wanted = launch.outer(load.argument), launch.outer(model)
    ranks = {len(launch.arguments[name].sizes) for name in (load.argument, model)}
    fills = (value.operands[0] for value in launch.kernel.flow.touches if value.access == load)

    return (
        len(ranks) == 1
        and shape[1:] == wanted[1:]
        and launch.tensor(load.pointer).size(0) > 1
        and all(fill.constant is not None or fill.operands for fill in fills)
    )


def _other_shape(launch: Launch, name: str, model: str, output: str) -> Finding | None:
    shape, wanted = launch.outer(name), launch.outer(model)
    ours, theirs = ({*strides_of(each), math.prod(each)} for each in (shape, wanted))
    count, are_as_many = min(max(ours), max(theirs), launch.grid), max(ours) == max(theirs)

    # One shape may merge dims of the other.
    if are_as_many and (ours <= theirs or theirs <= ours):
        return None

    if len(shape) == len(wanted):
        starts = (p for p in sorted(ours | theirs) if p < count)
        program = next((p for p in starts if tile_of(p, shape) != tile_of(p, wanted)), None)
    else:
        program = next((p for p in sorted(ours ^ theirs) if p < count and are_as_many), None)

    if program is None:
        return None

    element = _first_stored(launch, program, output) or _first_stored(launch, program)

    return launch.finding(
        Kind.OUTER_SHAPE,
        name,
        element,
        len(shape) == len(wanted),
        f"`{name}` has outer shape {shape}, but `{model}` has {wanted}. So program {program}"
        + f", which stores {element}," * bool(element)
        + f" takes tile {tile_of(program, shape)} of `{name}` with tile "
        f"{tile_of(program, wanted)} of `{model}`",
        _remedy(name, shape, model, wanted),
    )


def _stored_nowhere(launch: Launch, name: str, source: str, is_only_output: bool) -> Finding | None:
    count = math.prod(shape := launch.outer(name))

    # A slice or a dilation may run on past what the output takes.
    if launch.arguments[source].is_selective:
        return None

    element = _first_stored(launch, count - 1, name)

    return launch.finding(
        Kind.TOO_FEW_TILES,
        name,
        element,
        is_only_output and count == 1 and not launch.kernel.flow.names.isdisjoint(REDUCTIONS),
        f"`{name}` has {_tiles(count)} (outer shape {shape}), but the grid has {launch.grid} "
        f"programs. From program {count} on nothing is stored to `{name}`"
        + f", so {element} gets no part of their work"
        * bool(element),
        f"Give `{name}` a tile for each program, or loop over the tiles of `{source}` within one",
    )


def _first_stored(launch: Launch, program: int, argument: str | None = None) -> str | None:
    for store in (
        a for a in launch.kernel.accesses if a.is_store and argument in (None, a.argument)
    ):
        footprint = Footprint(launch, store)

        for _, offsets in footprint.lanes_in(range(program, program + footprint.is_known)):
            if offsets.size:
                return launch.element(store.pointer, offsets[0])

    writes = (write for _, run in launch.each([program]) for write in run.writes)

    return next((launch.element(write.pointer, write.offsets[0]) for write in writes), None)


def _remedy(name: str, shape: Shape, model: str, wanted: Shape) -> str:
    if len(shape) == len(wanted) and all(size in (1, full) for size, full in zip(shape, wanted)):
        sizes = [
            "-1" if size == full else f"{model}.shape[{dim}]"
            for dim, (size, full) in enumerate(zip(shape, wanted))
        ]
        listed = ", ".join(sizes) + "," * (len(sizes) == 1)

        return (
            f"End the arrangement of `{name}` with `.expand(({listed}))`, where `{model}` is the "
            "arranged tensor, or expand the tensor that is passed"
        )

    if shape != wanted and sorted(shape) == sorted(wanted):
        return f"`permute` the outermost level of `{name}` into the order of `{model}`'s"

    return (
        f"Give `{name}` the outer shape {wanted}: pass a tensor of the matching size, or `expand` "
        "it along the dims that it lacks"
    )


def _tiles(count: int) -> str:
    return f"{count} tile{'s' * (count > 1)}"
