"""Describes a lane-wise kernel by its elements, so that it can be cut into other tiles.

The elements are the points of a box. Each address becomes a function of a point's coordinates,
its *digits*, in which no program or lane appears.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from ninetoothed_spec.arith.polynomial import ONE, ZERO, Level, Polynomial, Variable
from ninetoothed_spec.arith.prover import Prover
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.expr import (
    Counter,
    Expr,
    Lane,
    Normal,
    ProgramId,
    broadcast,
    factors_of,
    walk,
)
from ninetoothed_spec.ir.gather_loops import without_gather_loop
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.lanewise import takes_truth_values
from ninetoothed_spec.ir.lifting import Lifted, lift
from ninetoothed_spec.ir.lower import Lowering
from ninetoothed_spec.ir.placement import placed
from ninetoothed_spec.ir.statements import Access, Bound, Comparison, Index, Site, expressions_of
from ninetoothed_spec.passes.contiguous import normalize
from ninetoothed_spec.passes.digits import recast
from ninetoothed_spec.passes.divisible import pruned
from ninetoothed_spec.passes.radices import below, ravel

_STOCKS = (ProgramId, Lane, Counter)
"""The expressions that tie an element to stock's tiles."""


class NoLatticeError(Exception):
    """Says why a kernel's lanes cannot be shown to fill a box."""


@dataclass(frozen=True)
class Lattice:
    """Each lane of stock's launch that stores anything is one point of the box.

    :param digits: A point's coordinates. Each runs from 0 to below its extent.
    :param tiled: For each axis of stock's tile, the digits that it runs through and its size.
    :param accesses: Each of the accesses of ``kernel``, in terms of the digits.
    :param kernel: Stock's, with the application's arithmetic on offsets moved into the accesses.
    :param indices: Each of the offsets that the application sees, in terms of the digits.
    :param premises: What must be nonnegative for the box to be right.
    :param narrow: What must fit int32 for that.
    :param is_recast: Whether the accesses are better than stock's in any tiles, since they
        have taken in the application's arithmetic, divide less, or no longer store backwards.
    """

    digits: tuple[Variable, ...]
    extents: tuple[Polynomial, ...]
    tiled: tuple[tuple[tuple[int, ...], int], ...]
    accesses: Mapping[Access, Access]
    kernel: Kernel
    indices: Mapping[Index, Polynomial]
    premises: tuple[Polynomial, ...]
    narrow: tuple[Polynomial, ...]
    is_recast: bool

    @property
    def gathers(self) -> bool:
        """Whether some address has no normal form, as one from data has not."""
        return not all(isinstance(access.offset, Normal) for access in self.accesses.values())

    @functools.cached_property
    def forms(self) -> dict[Access, tuple[tuple[Polynomial, ...], Polynomial] | None]:
        """How far each digit moves an address, and where it starts, if it is linear."""
        return {original: self._form(access) for original, access in self.accesses.items()}

    def _form(self, access: Access) -> tuple[tuple[Polynomial, ...], Polynomial] | None:
        if not isinstance(access.offset, Normal):
            return None

        rest, steps = access.offset.value, []

        for digit in self.digits:
            step, rest = rest.split(digit)
            steps.append(step)

        return None if any(part.level for part in (*steps, rest)) else (tuple(steps), rest)


def find_lattice(kernel: Kernel, facts: Facts) -> Lattice:
    """:param kernel: A lane-wise kernel, with its accesses as stock wrote them."""
    kernel, counter = without_gather_loop(kernel)

    if (laid := placed(kernel)) is None:
        raise NoLatticeError("one value is broadcast along two different axes")

    lifted = lift(laid) if facts.premises.widths.index == 32 else Lifted(laid)

    # Arithmetic that the prover cannot follow is an index from data like any other.
    if lifted.kernel is not laid and not lifted.loads:
        with contextlib.suppress(NoLatticeError):
            return _lattice(lifted, counter, facts)

        lifted = Lifted(laid)

    return _lattice(lifted, counter, facts)


def _lattice(lifted: Lifted, counter: Counter | None, facts: Facts) -> Lattice:
    kernel = lifted.kernel

    if any(value.access is None for value in kernel.flow.touches):
        raise NoLatticeError("the application's own `load` may read anywhere")

    if any(access.is_store and access.offset.is_opaque for access in kernel.accesses):
        raise NoLatticeError("two lanes may store to one index from data")

    block = _block(kernel, facts.lower)
    counts = [_extent(size, facts) for size in next(iter(kernel.outer_sizes.values()))]
    tiles = [below("tile", count) for count in counts]
    lanes = {axis: below("lane", Polynomial.of(n), Level.LANE) for axis, n in block.items()}
    program = ravel(tiles, counts)
    lower = facts.lower

    if counter is not None:
        counts.append(_extent(counter.stop, facts))
        tiles.append(below("step", counts[-1]))
        lower = lower.stepping({counter: tiles[-1]})

    limits = _shared_limits(kernel, lower.moved(program, lanes, {}))

    # Each coordinate is a lane, a tile, or a tile and a lane that stock only ever adds up.
    coordinates: dict[Polynomial, tuple[list[Polynomial], int]] = {}
    unpaired = {tile: count for tile, count in zip(tiles, counts) if tile}
    premises: list[Polynomial] = []

    for axis, lane in lanes.items():
        bounds = (n for index, _, limit in limits if index == lane and (n := limit.as_int()))
        width = min([block[axis], *bounds])
        lanes[axis] = below("lane", Polynomial.of(width), Level.LANE)
        choices = [
            (tile, _factors(expr, facts))
            for tile, count in [*unpaired.items(), (ZERO, ONE)]
            for index, expr, limit in limits
            if index == tile * width + lane
            and facts.prover.nonnegative(count * width - limit)
            and (tile or limit.as_int() == width)
        ]
        tile, extents = max(
            choices or [(ZERO, [Polynomial.of(width)])], key=lambda c: (bool(c[0]), len(c[1]))
        )

        # Where the arrangement keeps one tile of a dim, that tile is meant to cover it.
        for index, expr, limit in limits if width > 1 and not tile else ():
            if index == lane and not facts.prover.nonnegative(limit - width):
                extents = _factors(expr, facts)
                premises.append(-limit + width)

                break

        if width > 1:
            unpaired.pop(tile, None)
            coordinates[tile * width + lanes[axis]] = (extents, width)

    coordinates = {tile: ([count], 1) for tile, count in unpaired.items()} | coordinates

    moved = functools.partial(lower.moved, program, lanes)

    return recast(_in_digits(lifted, facts, moved, coordinates, premises), facts)


def _in_digits(
    lifted: Lifted,
    facts: Facts,
    moved: Callable[[Mapping[Polynomial, Polynomial]], Lowering],
    coordinates: Mapping[Polynomial, tuple[list[Polynomial], int]],
    premises: list[Polynomial],
) -> Lattice:
    kernel = lifted.kernel
    digits: list[Variable] = []
    extents: list[Polynomial] = []
    tiled, renamed = [], {}

    for coordinate, (factors, width) in coordinates.items():
        radices = [factor for factor in factors if factor != ONE]
        own = [Variable("digit", Level.LANE, ZERO, radix - 1) for radix in radices]
        renamed[coordinate] = ravel(list(map(Polynomial.of, own)), radices)

        if width > 1 and own:
            tiled.append((tuple(range(len(digits), len(digits) + len(own))), width))

        digits += own
        extents += radices

    lower, signs = _with_premises(kernel, moved(renamed).assuming(*premises))
    prover = lower.simplifier.prover
    accesses = {a: pruned(normalize(a, lower, True), prover) for a in kernel.accesses}
    offsets = {site: lower(site.value) for site in _offsets(kernel)}
    indices = {site: value for site, value in offsets.items() if value is not None}
    narrow = [lower(part) for part in lifted.arithmetic]

    def is_of_digits(value: Polynomial | None) -> bool:
        return value is not None and not any(
            isinstance(a, Variable) and a.level and a not in digits for a in value.walk()
        )

    def follows_digits(exprs: Iterable[Expr]) -> bool:
        return all(
            is_of_digits(part.value) if isinstance(part, Normal) else not isinstance(part, _STOCKS)
            for part in walk(exprs)
        )

    if not all(map(is_of_digits, narrow)):
        raise NoLatticeError("the prover cannot follow the address of the application's own `load`")

    if len(indices) < len(offsets):
        raise NoLatticeError("the prover cannot follow an offset that the application sees")

    if not all(map(is_of_digits, indices.values())):
        raise NoLatticeError("`.offsets()` depends on where its tile begins")

    for original, access in accesses.items():
        if not follows_digits(expressions_of(access)):
            raise NoLatticeError(f"{access.description} depends on where its tile begins")

        if original in lifted.loads and not _is_inside(access, prover, facts):
            raise NoLatticeError(f"the application's own `load` may leave `{access.argument}`")

        known = (c if c and is_of_digits(lower(c)) else None for c in access.coordinates)
        accesses[original] = replace(access, coordinates=tuple(known))

    return Lattice(
        *(tuple(digits), tuple(extents), tuple(tiled), accesses, kernel, indices),
        premises=(*premises, *signs),
        narrow=tuple(dict.fromkeys(filter(None, narrow))),
        is_recast=bool(lifted.arithmetic),
    )


def _offsets(kernel: Kernel) -> list[Index]:
    return [
        site for site in kernel.sites if isinstance(site, Index) and not site.original.is_uniform
    ]


def _with_premises(kernel: Kernel, lower: Lowering) -> tuple[Lowering, tuple[Polynomial, ...]]:
    """``(index + size - 5) % size`` has a normal form if the launch checks ``size >= 5``."""
    premises = []

    for division in kernel.divisions:
        numerator, proves = lower(division.left), lower.simplifier.prover.nonnegative

        if numerator is None or not numerator.level or proves(numerator):
            continue

        least = numerator.select(lambda monomial: not any(atom.level for atom in monomial))

        if proves(numerator - least) and not proves(-least - 1):
            premises.append(least)
            lower = lower.assuming(least)

    return lower, tuple(premises)


def _is_inside(load: Access, prover: Prover, facts: Facts) -> bool:
    """Only then does the guard know what else lies at its addresses."""
    masked = prover.assuming(*(term.slack for term in load.terms if isinstance(term, Bound)))
    span = facts.last_offset(load.argument) + 1

    return isinstance(load.offset, Normal) and masked.within(load.offset.value, span)


def _block(kernel: Kernel, lower: Lowering) -> dict[int, int]:
    """The size of each axis of the tile that all sites share, counted from the last."""
    sites: list[Site] = [*kernel.accesses, *_offsets(kernel)]
    shapes = {}

    for site in sites:
        parts = [lower.shape(expr) for expr in expressions_of(site)]

        if None in parts:
            raise NoLatticeError("the size of a tile is not known")

        shapes[site] = broadcast(*filter(None, parts))

    block = broadcast(*shapes.values())
    stores = [access for access in kernel.accesses if access.is_store]

    if not stores:
        raise NoLatticeError("it stores nothing")

    for store in (store for store in stores if not block or shapes[store] != block):
        raise NoLatticeError(f"{store.description} has a smaller tile than the other accesses")

    if any(math.prod(shape) == 1 for shape in shapes.values()) and takes_truth_values(kernel):
        raise NoLatticeError("the application may use a tile of one element as a condition")

    # Triton gives a local one shape on both paths, and one of them may hold a true scalar.
    if () in shapes.values() and kernel.flow.choices:
        raise NoLatticeError("a branch may mix an element of a tensor with a scalar")

    lanes = (part for part in kernel.parts if isinstance(part, Lane))

    if any(max(lower.shape(e) or (0,)) not in (1, block[e.axis - e.rank]) for e in lanes):
        raise NoLatticeError("its tiles differ in shape")

    return {axis - len(block): size for axis, size in enumerate(block)}


def _shared_limits(kernel: Kernel, lower: Lowering) -> list[tuple[Polynomial, Expr, Polynomial]]:
    """``(index, expr, limit)`` where no store happens unless ``index < limit``."""

    def limits(store: Access) -> Iterator[tuple[Polynomial, Expr, Polynomial]]:
        for term in store.terms:
            if isinstance(term, Comparison) and term.is_upper and term.right.is_uniform:
                index, limit = lower(term.left), lower(term.right)

                if index is not None and limit is not None:
                    yield index, term.right, limit

    first, *others = (list(limits(a)) for a in dict.fromkeys(kernel.accesses) if a.is_store)
    pairs = [{(index, limit) for index, _, limit in other} for other in others]

    return [item for item in first if all((item[0], item[2]) in known for known in pairs)]


def _factors(expr: Expr, facts: Facts) -> list[Polynomial]:
    """Any factors of a limit would do. Those of ``flatten`` undo its divisions."""
    return [_extent(factor, facts) for factor in factors_of(expr)]


def _extent(expr: Expr, facts: Facts) -> Polynomial:
    value = facts.lower(expr)

    if value is None or not facts.prover.nonnegative(value - 1):
        raise NoLatticeError("a size may be empty")

    return facts.lower.simplifier.extent(value)
