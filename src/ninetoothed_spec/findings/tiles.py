"""Finds the arguments whose outermost level does not match the grid.

Only the first argument sets the grid. Each tensor takes a program's number apart by its own outer
shape, and gives fill once that number is past its last tile.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import numpy as np

from ninetoothed_spec.findings.differences import find_change
from ninetoothed_spec.findings.finding import Finding, Kind
from ninetoothed_spec.findings.footprint import Footprint
from ninetoothed_spec.findings.launch import (
    Launch,
    Shape,
    conditions_of,
    coordinate_bounds,
    is_arranged,
    strides_of,
    tile_of,
)
from ninetoothed_spec.ir.flow import Kind as ValueKind
from ninetoothed_spec.ir.flow import Value, reachable
from ninetoothed_spec.ir.operations import REDUCTIONS
from ninetoothed_spec.ir.statements import Access, Comparison
from ninetoothed_spec.simulator.experiment import Change, Experiment
from ninetoothed_spec.simulator.indices import Indices

# Between them they turn a test over, pass any `max` or `min`, and do not cancel in a softmax.
_STRANGE_VALUES: tuple[Change, ...] = (
    lambda values: values == 0,
    lambda values: 101 + np.arange(values.size).reshape(values.shape) % 7,
    lambda values: np.full(values.shape, -103),
)


def check_tiles(launch: Launch) -> Iterator[Finding]:
    """Each input is compared with the outputs that are computed from it."""
    for store in launch.stores:
        own = store.access
        model = own.argument if own and _follows_the_grid(launch, own) else launch.first
        loads = {a.argument: a for a in _loads([store]) if _follows_the_grid(launch, a)}

        for name in launch.arguments if launch.outer(model) else ():
            if name in loads and (found := _mismatch(launch, loads[name], store, model)):
                yield found


def _loads(values: Iterable[Value]) -> list[Access]:
    """Those that the values are computed from."""
    return [v.access for v in reachable(values, _inputs) if v.access and not v.access.is_store]


def _inputs(value: Value) -> list[Value]:
    """A type or a shape shows no element."""
    return [] if value.kind is ValueKind.ATTRIBUTE else [*value.inputs, *conditions_of(value)]


def _mismatch(launch: Launch, load: Access, store: Value, model: str) -> Finding | None:
    name = load.argument
    read, stored = (min(math.prod(launch.outer(each)), launch.grid) for each in (name, model))

    if read < stored and (found := _read_past(launch, load, store, model)):
        return found

    if (found := _other_shape(launch, load, model)) or stored >= read:
        return found

    return _stored_nowhere(launch, load, store, model)


def _shown_in(launch: Launch, load: Access, programs: Iterable[int]) -> str | None:
    """An element that depends on what the load gives, or is taken to without a simulation."""
    for program in dict.fromkeys(programs):
        for change in ({load.pointer: each} for each in _STRANGE_VALUES):
            plain = launch.simulate([program])
            changed = plain and launch.simulate([program], Experiment(fills=change, changes=change))

            if plain is None or changed is None:
                return _first_stored(launch, program)

            if difference := find_change(plain, changed):
                return launch.element(difference.pointer, difference.offset)

    return None


def _is_reduced(load: Access, store: Value) -> bool:
    sources = reachable([store], _inputs)

    return load in _loads(value for value in sources if value.calls("dot", *REDUCTIONS))


def _follows_the_grid(launch: Launch, access: Access) -> bool:
    return is_arranged(access) and bool(launch.outer(access.argument))


def _read_past(launch: Launch, load: Access, store: Value, model: str) -> Finding | None:
    name, shape, wanted = load.argument, launch.outer(load.argument), launch.outer(model)
    count = math.prod(shape)
    is_padded = _looks_padded(launch, load, model) and not _is_reduced(load, store)

    # A slice ends early on purpose.
    if is_padded and launch.arguments[name].is_selective:
        return None

    # The application may mask it, or those programs store nothing.
    if not (element := _shown_in(launch, load, [count, min(math.prod(wanted), launch.grid) - 1])):
        return None

    return launch.finding(
        Kind.TOO_FEW_TILES,
        name,
        element,
        not is_padded,
        f"`{name}` has {_tiles(count)} (outer shape {shape}), but `{model}` has "
        f"{math.prod(wanted)} (outer shape {wanted}). From program {count} on `{name}` is all "
        f"fill, and {element} is computed from that",
        _remedy(launch, name, model),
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


def _other_shape(launch: Launch, load: Access, output: str) -> Finding | None:
    name, model = load.argument, output

    # The one that differs from the grid is at fault, unless the input only lacks an `expand`.
    if launch.outer(name) == launch.outer(launch.first) and not _expands(launch, name, model):
        name, model = model, name

    shape, wanted = launch.outer(name), launch.outer(model)
    ours, theirs = ({*strides_of(each), math.prod(each)} for each in (shape, wanted))
    count, are_as_many = min(max(ours), max(theirs), launch.grid), max(ours) == max(theirs)

    # One shape may merge dims of the other.
    if are_as_many and (ours <= theirs or theirs <= ours):
        return None

    if len(shape) == len(wanted):
        starts = (p for p in sorted({*ours, *theirs, count - 1}) if p < count)
        others = (p for p in starts if tile_of(p, shape) != tile_of(p, wanted))
        is_input = name == load.argument
        program = next(
            (p for p in others if not (is_input and _is_same_data(launch, load, p, wanted))), None
        )
    else:
        program = next((p for p in sorted(ours ^ theirs) if p < count and are_as_many), None)

    if program is None or not _shown_in(launch, load, [program, count - 1]):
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
        _own_tiles(name, model)
        if name == output and _expands(launch, name, model)
        else _remedy(launch, name, model),
    )


def _is_same_data(launch: Launch, load: Access, program: int, wanted: Shape) -> bool:
    """Whether the tile that it takes holds what the right one does, as along an ``expand``."""
    shape = launch.outer(load.argument)
    right = [index * (size > 1) for index, size in zip(tile_of(program, wanted), shape)]

    if any(index >= size for index, size in zip(right, shape)):
        return False

    bounds = coordinate_bounds(load)[::2]
    ours, theirs = (
        Indices(launch.values, np.asarray(number), lambda part: np.asarray(1))
        for number in (program, np.ravel_multi_index(right, shape))
    )
    coordinates = (bound.left for bound in bounds if isinstance(bound, Comparison))

    return all(np.array_equal(ours(each), theirs(each)) for each in coordinates)


def _stored_nowhere(launch: Launch, load: Access, store: Value, name: str) -> Finding | None:
    source, count = load.argument, math.prod(shape := launch.outer(name))
    last = min(math.prod(launch.outer(source)), launch.grid) - 1

    # A slice or a dilation may run on past what the output takes, and a branch picks its programs.
    if launch.arguments[source].is_selective or conditions_of(store):
        return None

    # An input that is expanded gives the later programs nothing new.
    if (read := Footprint(launch, load)).is_known:
        taken, later = (
            {offset for _, offsets in read.lanes_in(range(p, p + 1)) for offset in offsets.tolist()}
            for p in (count - 1, last)
        )

        if later <= taken:
            return None

    element = _first_stored(launch, count - 1, name)

    return launch.finding(
        Kind.TOO_FEW_TILES,
        name,
        element,
        _is_reduced(load, store) and (count == 1 or _expands(launch, name, source)),
        f"`{name}` has {_tiles(count)} (outer shape {shape}), but the grid has {launch.grid} "
        f"programs. From program {count} on nothing is stored to `{name}`"
        + f", so {element} gets no part of their work"
        * bool(element),
        _own_tiles(name, source),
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


def _expands(launch: Launch, name: str, model: str) -> bool:
    """Whether an ``expand`` would give it the other's outer shape."""
    shape, wanted = launch.outer(name), launch.outer(model)

    return len(shape) == len(wanted) and all(size in (1, full) for size, full in zip(shape, wanted))


def _own_tiles(output: str, source: str) -> str:
    return f"Give `{output}` a tile for each program, or loop over the tiles of `{source}` in one"


def _remedy(launch: Launch, name: str, model: str) -> str:
    shape, wanted = launch.outer(name), launch.outer(model)

    if _expands(launch, name, model):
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
