"""A lane-wise kernel as a function of the points of a box, free of programs and lanes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from ninetoothed_spec.arith.polynomial import ONE, ZERO, Level, Polynomial, Variable, product
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.expr import Binary, Expr, Lane, Normal, broadcast
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.lanewise import takes_truth_values
from ninetoothed_spec.ir.lower import Lowering
from ninetoothed_spec.ir.statements import Access, Bound, Comparison, expressions_of
from ninetoothed_spec.passes.contiguous import normalize
from ninetoothed_spec.passes.divisible import pruned


class NoLatticeError(Exception):
    """Says why a kernel's lanes cannot be shown to fill a box."""


@dataclass(frozen=True)
class Lattice:
    """Each lane of stock's launch that stores anything is one point of the box.

    :param digits: A point's coordinates. Each runs from 0 to below its extent.
    :param tiled: For each axis of stock's tile, the digits that it runs through and its size.
    :param accesses: Each of stock's accesses, in terms of the digits.
    """

    digits: tuple[Variable, ...]
    extents: tuple[Polynomial, ...]
    tiled: tuple[tuple[tuple[int, ...], int], ...]
    accesses: Mapping[Access, Access]

    @cached_property
    def forms(self) -> dict[Access, tuple[tuple[Polynomial, ...], Polynomial] | None]:
        """How far each digit moves an address, and where it starts, if it is linear."""
        return {original: self._form(access) for original, access in self.accesses.items()}

    def _form(self, access: Access) -> tuple[tuple[Polynomial, ...], Polynomial] | None:
        assert isinstance(access.offset, Normal)
        rest, steps = access.offset.value, []

        for digit in self.digits:
            step, rest = rest.split(digit)
            steps.append(step)

        return None if any(part.level for part in (*steps, rest)) else (tuple(steps), rest)


def find_lattice(kernel: Kernel, facts: Facts) -> Lattice:
    """:param kernel: A lane-wise kernel, with its accesses as stock wrote them."""
    block = _block(kernel, facts.lower)
    counts = [_extent(size, facts) for size in next(iter(kernel.outer_sizes.values()))]
    tiles = [_ranging("tile", Level.SCALAR, count) for count in counts]
    lanes = {axis: _ranging("lane", Level.LANE, Polynomial.of(n)) for axis, n in block.items()}
    program = ravel(tiles, counts)
    located = facts.lower.moved(program, lanes, {})
    limits = _shared_limits(kernel, located)

    # Each coordinate is a lane, a tile, or a tile and a lane that stock only ever adds up.
    coordinates: dict[Polynomial, tuple[list[Polynomial], int]] = {}
    unpaired = {tile: count for tile, count in zip(tiles, counts) if tile}

    for axis, lane in lanes.items():
        bounds = (n for index, _, limit in limits if index == lane and (n := limit.as_int()))
        width = min([block[axis], *bounds])
        lanes[axis] = _ranging("lane", Level.LANE, Polynomial.of(width))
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

        if width > 1:
            unpaired.pop(tile, None)
            coordinates[tile * width + lanes[axis]] = (extents, width)

    coordinates = {tile: ([count], 1) for tile, count in unpaired.items()} | coordinates

    return _in_digits(kernel, facts, program, lanes, coordinates)


def _in_digits(
    kernel: Kernel,
    facts: Facts,
    program: Polynomial,
    lanes: Mapping[int, Polynomial],
    coordinates: Mapping[Polynomial, tuple[list[Polynomial], int]],
) -> Lattice:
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

    lower = facts.lower.moved(program, lanes, renamed)
    accesses = {a: pruned(normalize(a, lower), facts.prover) for a in kernel.accesses}

    def is_of_digits(value: Polynomial | None) -> bool:
        return value is not None and not any(
            isinstance(a, Variable) and a.level and a not in digits for a in value.walk()
        )

    for original, access in accesses.items():
        values = [term.slack if isinstance(term, Bound) else None for term in access.terms]
        values.append(access.offset.value if isinstance(access.offset, Normal) else None)

        if not all(map(is_of_digits, values)):
            raise NoLatticeError(f"{access.description} depends on where its tile begins")

        known = (c if c and is_of_digits(lower(c)) else None for c in access.coordinates)
        accesses[original] = replace(access, coordinates=tuple(known))

    return Lattice(tuple(digits), tuple(extents), tuple(tiled), accesses)


def ravel(digits: list[Polynomial], radices: list[Polynomial]) -> Polynomial:
    return sum((digit * product(radices[i + 1 :]) for i, digit in enumerate(digits)), ZERO)


def _ranging(name: str, level: Level, count: Polynomial) -> Polynomial:
    return ZERO if count == ONE else Polynomial.of(Variable(name, level, ZERO, count - 1))


def _block(kernel: Kernel, lower: Lowering) -> dict[int, int]:
    """The size of each axis of the tile that all accesses share, counted from the last."""
    shapes = {}

    for access in kernel.accesses:
        parts = [lower.shape(expr) for expr in expressions_of(access)]
        shapes[access] = () if None in parts else broadcast(*filter(None, parts))

    block = broadcast(*shapes.values())

    if not any(access.is_store for access in shapes):
        raise NoLatticeError("it stores nothing")

    for access, shape in shapes.items():
        if not shape or (access.is_store and shape != block):
            raise NoLatticeError(f"{access.description} does not span the tile")

    if any(math.prod(shape) == 1 for shape in shapes.values()) and takes_truth_values(kernel):
        raise NoLatticeError("the application may test a tile of one element")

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
    if isinstance(expr, Binary) and expr.symbol == "*":
        return _factors(expr.left, facts) + _factors(expr.right, facts)

    return [_extent(expr, facts)]


def _extent(expr: Expr, facts: Facts) -> Polynomial:
    value = facts.lower(expr)

    if value is None or not facts.prover.nonnegative(value - 1):
        raise NoLatticeError("a size may be empty")

    return facts.lower.simplifier.extent(value)
