"""Reads a product's loop as a sum over K, and splits a flattened K into its dims, or digits."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ninetoothed_spec.arith.polynomial import ONE, Atom, Division, Level, Polynomial, Quotient
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.dtypes import Dtypes
from ninetoothed_spec.ir.flow import Kind, Step, Value, values_of
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.numbers import Numbers
from ninetoothed_spec.ir.operations import is_lanewise, is_type
from ninetoothed_spec.ir.statements import Access, Index
from ninetoothed_spec.passes.moves import moved
from ninetoothed_spec.passes.obstacles import ObstacleError
from ninetoothed_spec.passes.products.accumulations import accumulations_of
from ninetoothed_spec.passes.products.axes import row_lanes
from ninetoothed_spec.passes.products.form import dots_of, only_loop, require_range
from ninetoothed_spec.passes.products.masks import step_atom
from ninetoothed_spec.passes.products.readable import readable
from ninetoothed_spec.passes.radices import below, radices_of, ravel
from ninetoothed_spec.passes.sites import coordinates_of, polynomials_of, slacks_of
from ninetoothed_spec.passes.substitution import is_normal


@dataclass(frozen=True)
class Depths:
    """:param size: Of a tile along K.
    :param axes: K's axis in each load.
    :param loads: Each with ``digits`` in the place of the step and of its lane along K.
    """

    kernel: Kernel
    loop: Step
    size: int
    radices: tuple[Polynomial, ...]
    digits: list[Polynomial]
    axes: dict[Value, int]
    loads: dict[Value, Access]


def depths_of(kernel: Kernel, facts: Facts) -> Depths:
    """The points of K may be taken in any order, beside any number of masked lanes."""
    kernel = readable(kernel, facts)
    loop, simplifier = only_loop(kernel), facts.lower.simplifier
    require_range(loop, facts)
    step, counter = step_atom(loop, facts), loop.statement.counter
    axes, size = _operands(loop, kernel, facts)

    if (
        counter is None
        or not counter.reaches_stop
        or facts.lower(counter.start) != Polynomial.of(0)
    ):
        raise ObstacleError("the loop does not run from 0 to a known end")

    if (stop := facts.lower(counter.stop)) is None or stop.level or not facts.require(stop - 1):
        raise ObstacleError("the programs differ in their numbers of steps")

    span, tile = simplifier.extent(stop) * size, Polynomial.of(size)
    depth = below("depth", span, Level.LANE)
    at: dict[Atom, Polynomial] = {step: simplifier.quotient(depth, tile)} if step else {}
    loads = {}

    for value, axis in axes.items():
        assert value.access is not None
        lanes: list[Atom] = [*row_lanes(value.access, axis)]
        values = at | dict.fromkeys(lanes, simplifier.remainder(depth, tile))
        loads[value] = _moved(value.access, values, facts)

    extent = _extent(list(loads.values()), depth, facts)
    indices = [v for load in loads.values() for v in (*polynomials_of(load), *coordinates_of(load))]
    radices = radices_of(depth.top, extent, filter(None, indices), facts)
    digits = [below("digit", radix, Level.LANE) for radix in radices]
    whole = dict.fromkeys(depth.atoms(), ravel(digits, list(radices)))
    loads = {value: _moved(load, whole, facts) for value, load in loads.items()}
    atoms = (a for load in loads.values() for each in polynomials_of(load) for a in each.atoms())
    divided = {part for a in atoms if isinstance(a, Division) for part in a.numerator.walk()}

    if not facts.require(span - extent) or any(digit.top in divided for digit in digits):
        raise ObstacleError("K is not the flattening of some dims")

    return Depths(kernel, loop, size, radices, digits, axes, loads)


def _moved(access: Access, values: dict[Atom, Polynomial], facts: Facts) -> Access:
    result = moved(access, values, facts)
    assert isinstance(result, Access)

    return result


def _extent(loads: list[Access], depth: Polynomial, facts: Facts) -> Polynomial:
    """From where on every load is masked."""
    provers = [facts.prover.assuming(*slacks_of(load)) for load in loads]

    for load in loads:
        for index, size in zip(coordinates_of(load), facts.sizes[load.argument]):
            atom = index and index.as_atom()
            is_slowest = isinstance(atom, Quotient) and atom.numerator == depth

            if size.is_positive_monomial() and (index == depth or is_slowest):
                extent = size * (atom.divisor if isinstance(atom, Quotient) else ONE)

                if all(prover.nonnegative(extent - 1 - depth) for prover in provers):
                    return extent

    raise ObstacleError("the operands differ in their K")


def _operands(loop: Step, kernel: Kernel, facts: Facts) -> tuple[dict[Value, int], int]:
    """K's axis in each load, and its size."""
    found, dots, body = accumulations_of(loop, kernel.flow, facts), dots_of(loop), set(loop.inner)
    sizes = {(dot.operands[0].shape or (None,))[-1] for dot in dots}
    size = sizes.pop() if len(sizes) == 1 else None

    if found.peak or not size or any(t not in dots for ts in found.sums.values() for t in ts):
        raise ObstacleError("the loop does more than add up products")

    def loads(value: Value, axis: int) -> Iterator[tuple[Value, int]]:
        shape = value.shape

        if shape is None or None in shape:
            raise ObstacleError("the shape of an operand is not known")

        if value.step in body and value.access and len(shape) == 2 and shape[axis] == size:
            yield value, axis
        elif value.step in body and value.calls("trans") and len(shape) == 2:
            yield from loads(value.operands[0], -3 - axis)
        elif value.step in body and is_lanewise(value):
            yield from (pair for each in value.inputs for pair in loads(each, axis))
        elif not is_type(value) and (len(shape) >= -axis and shape[axis] != 1):
            raise ObstacleError("an operand is more than lane-wise work on loads")

    pairs = {p for dot in dots for axis in (-1, -2) for p in loads(dot.operands[-1 - axis], axis)}
    sites = [value for value in values_of(loop.blocks[0]) if value.site or value.touch]
    axes = {value: axis for value in sites for other, axis in pairs if other is value}

    def is_steady(value: Value) -> bool:
        return isinstance(value.site, Index) and value.site.value.is_uniform

    if (
        len(axes) < len(pairs)
        or not all(v.access and is_normal(v.access) if v in axes else is_steady(v) for v in sites)
        or any(value.users for value in loop.values if value.kind is Kind.COUNTER)
    ):
        raise ObstacleError("the application uses the loop variable, or offsets along K")

    def masked(value: Value) -> float | None:
        if value.calls("trans"):
            return numbers(value.operands[0])

        return numbers.fill(value) if value in axes else None

    numbers = Numbers(Dtypes(facts.premises.dtype), masked)

    if any(numbers(operand) != 0 for dot in dots for operand in dot.operands[:2]):
        raise ObstacleError("a masked lane of an operand is not 0")

    return axes, size
