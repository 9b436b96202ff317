"""Describes a loop by the columns of the row that it walks, so that it can get other tiles."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from ninetoothed_spec.arith.polynomial import ZERO, Atom, Level, Polynomial, Quotient, product
from ninetoothed_spec.arith.prover import Prover
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.dtypes import Dtypes
from ninetoothed_spec.ir.expr import Param, Shape, broadcast, evaluate
from ninetoothed_spec.ir.flow import Form, Kind, Step, Value, reachable, values_of
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.numbers import Numbers
from ninetoothed_spec.ir.operations import SLACKS, TRUTH_TESTS, is_lanewise, is_type
from ninetoothed_spec.ir.statements import Access, Index, Site, sites_of
from ninetoothed_spec.passes.counters import counter_obstacle
from ninetoothed_spec.passes.fold_patterns import find_folds
from ninetoothed_spec.passes.folds import Body, Fold
from ninetoothed_spec.passes.moves import moved
from ninetoothed_spec.passes.obstacles import ObstacleError
from ninetoothed_spec.passes.ownership import require_owners
from ninetoothed_spec.passes.radices import below, radices_of, ravel
from ninetoothed_spec.passes.sites import (
    coordinates_of,
    depends_on,
    lanes_of,
    polynomials_of,
    program_of,
    slacks_of,
)
from ninetoothed_spec.passes.tidy import constant_of

_FORMS = (Form.ASSIGNMENT, Form.EXPRESSION, Form.BRANCH)


@dataclass(frozen=True, eq=False)
class Row:
    """Each lane of each step that matters is one column, and the columns may go in any tiles.

    :param tile: The shape of the author's tiles, with a new first axis if ``adds_axis``.
    :param axis: The axis of that shape that runs along the row.
    :param digits: A column's coordinates, slowest first. Each runs from 0 to below its radix.
    :param sites: Each site that differs from column to column, in terms of the digits.
    :param counter: The loop's variable in terms of the digits.
    :param constants: The tiles of one number that the loop makes.
    """

    loop: Step
    tile: Shape
    axis: int
    adds_axis: bool
    length: Polynomial
    digits: tuple[Polynomial, ...]
    radices: tuple[Polynomial, ...]
    sites: Mapping[Site, Site]
    counter: Polynomial
    constants: tuple[Value, ...]
    folds: tuple[Fold, ...]

    @property
    def keeps_order(self) -> bool:
        """The first of equal extremes is the one whose position counts."""
        return any(fold.companion and not fold.companion.function for fold in self.folds)

    def shape(self, size: int) -> Shape:
        return (*self.tile[: self.axis], size, *self.tile[self.axis + 1 :])

    def is_masked(self, site: Site | None) -> bool:
        """Whether new tiles must keep ``site`` within the row."""
        atoms = (digit.as_atom() for digit in self.digits)

        if not isinstance(site, Access) or site not in self.sites:
            return False

        return site.is_store or depends_on(self.sites[site], *atoms)


def find_row(loop: Step, kernel: Kernel, facts: Facts) -> Row:
    """:param kernel: A tidied one, of which ``loop`` is an outermost statement."""
    counter = loop.statement.counter

    if counter is None or evaluate(counter.step, facts.constants) != 1 or loop.blocks[1]:
        raise ObstacleError("it does not count up by 1")

    for inner in (inner for inner in loop.inner if inner.form not in _FORMS):
        raise ObstacleError(f"it holds a `{type(inner.statement.node).__name__.lower()}` statement")

    if obstacle := counter_obstacle(loop, facts):
        raise ObstacleError(obstacle)

    shapes = [value.shape for value in values_of(loop.blocks[0]) if value.site]
    tile = broadcast(*(tuple(filter(None, shape)) for shape in shapes if shape))
    rows, errors = [], []

    for axis in (*reversed(range(len(tile))), None):
        try:
            rows.append(_Reader(loop, tile, axis, kernel, facts.trial()).read())
        except ObstacleError as error:
            errors.append(error)

    if not rows:
        raise errors[0]

    # Along the right axis, no division tells a step from a lane.
    best = min(rows, key=lambda row: sum(row.tile[row.axis] == r.as_int() for r in row.radices[1:]))

    return _Reader(loop, tile, None if best.adds_axis else best.axis, kernel, facts).read()


class _Reader:
    def __init__(
        self, loop: Step, tile: Shape, axis: int | None, kernel: Kernel, facts: Facts
    ) -> None:
        counter = loop.statement.counter
        assert counter is not None
        index, first, stop = (
            facts.lower(e) or ZERO for e in (counter, counter.start, counter.stop)
        )
        self._loop, self._tile, self._axis, self._facts = loop, tile, axis, facts
        self._index, self._first, self._count = index, first, stop - first
        self._atom = index.as_atom() if index.level else None
        self._program = program_of(kernel.sites)
        self._dtypes = Dtypes(facts.premises.dtype)
        self._size = 1 if axis is None else tile[axis]
        self._values = list(values_of(loop.blocks[0]))
        self._lanes = [
            lane
            for lane in lanes_of(sites_of(loop.statement.blocks[0]))
            if axis is not None and lane.axis - len(lane.shape) == axis - len(tile)
        ]
        self._own = [
            value
            for value in self._values
            if (value.site and depends_on(value.site, self._atom)) or self._is_long(value)
            if value.site or value.calls("zeros", "full")
        ]

    def read(self) -> Row:
        facts, simplifier = self._facts, self._facts.lower.simplifier

        if not facts.require(self._count - 1):
            raise ObstacleError("it has no step")

        proves = facts.prover.nonnegative

        if any(max(lane.shape) != self._size for lane in self._lanes):
            raise ObstacleError("its tiles differ in shape")

        sites: dict[Site, Site] = {value.site: value.site for value in self._own if value.site}
        width = self._width(sites)
        folds = self._folds(width)

        if width < self._size and not self._is_idle(
            sites, folds, *(Polynomial.of(lane) - width for lane in self._lanes)
        ):
            raise ObstacleError("the lanes that pad its tile add to the result")

        length = self._count * width
        column = below("column", length, Level.LANE)
        step = simplifier.quotient(column, Polynomial.of(width)) + self._first
        lane = simplifier.remainder(column, Polynomial.of(width))
        values: dict[Atom, Polynomial] = dict.fromkeys(self._lanes, lane)
        values |= {self._atom: step} if self._atom else {}
        sites = {site: moved(site, values, facts) for site in sites}

        for end in self._ends(sites, column):
            if proves(length - end) and (
                proves(end - length) or self._is_idle(sites, folds, column - end)
            ):
                length = end

        atom, inside = column.as_atom(), below("column", simplifier.extent(length), Level.LANE)
        within = {atom: inside} if atom else {}
        sites = {old: moved(site, within, facts) for old, site in sites.items()}
        accesses = [sites.get(v.site, v.site) for v in self._values if v.site and v.access]
        own = [access for access in accesses if isinstance(access, Access)]
        require_owners(own, inside.as_atom(), length, facts, self._program)

        polynomials = (value for site in sites.values() for value in polynomials_of(site))
        radices = radices_of(inside.as_atom(), length, polynomials, facts)
        digits = [below("digit", radix, Level.LANE) for radix in radices]
        whole = ravel(digits, list(radices))
        as_digits = {each: whole for each in (atom, inside.as_atom()) if each}

        return Row(
            self._loop,
            self._tile if self._axis is not None else (1, *self._tile),
            self._axis or 0,
            self._axis is None,
            simplifier.extent(length),
            tuple(digits),
            radices,
            {old: moved(site, as_digits, facts) for old, site in sites.items()},
            simplifier.substitute(step, as_digits),
            tuple(value for value in self._own if not value.site),
            tuple(folds),
        )

    def _is_long(self, value: Value) -> bool:
        """Whether the value may have several lanes along the row."""
        if value.shape is None or len(value.shape) > len(self._tile):
            return True

        dim = None if self._axis is None else self._axis - len(self._tile)

        return dim is not None and len(value.shape) >= -dim and value.shape[dim] != 1

    def _width(self, sites: Mapping[Site, Site]) -> int:
        """How many lanes of a tile are no padding."""
        slacks = (s for site in sites if isinstance(site, Access) for s in slacks_of(site))
        ends = ((slack + lane + 1).as_int() for slack in slacks for lane in self._lanes)

        return max((end for end in ends if end and self._size < 2 * end), default=self._size)

    def _folds(self, width: int) -> list[Fold]:
        inside = set(self._loop.inner)
        counters = [value for value in self._loop.values if value.kind is Kind.COUNTER]

        def onward(value: Value) -> list[Value]:
            return [user for user in value.users if user.step in inside and not is_type(user)]

        varying = dict.fromkeys(reachable([*self._own, *counters], onward))
        start = (self._index - self._first) * width if not self._first else None
        body = Body(self._loop, self._tile, self._axis, varying, self._dtypes, self._number, start)
        folds = find_folds(body)
        parts = [addend.tile for fold in folds for addend in fold.addends]

        for value in (v for v in varying if v not in body.chain and v not in counters):
            if obstacle := self._obstacle(value, varying):
                raise ObstacleError(obstacle)

            parts += [] if value.calls("zeros", "full") else value.inputs

        if any(part not in varying and self._is_long(part) for part in parts):
            raise ObstacleError("a tile from outside the loop goes into each step")

        if any(v.access and v.access.is_store and v not in self._own for v in self._values):
            raise ObstacleError("each step stores to the same place")

        if not (folds or any(value.access and value.access.is_store for value in self._values)):
            raise ObstacleError("it has no result")

        return folds

    def _obstacle(self, value: Value, varying: Mapping[Value, None]) -> str | None:
        match value:
            case Value(Kind.SITE, "load", [fill]) if fill in varying:
                return "the `other` of a load differs from column to column"
            case Value(Kind.SITE):
                return None
            case Value(Kind.CONTROL, _, [test]) | Value(Kind.CALL, "select", [test, *_]) if (
                test in varying
            ):
                return "it branches on data"
            # Only a side that varies gets the new shape, and Triton wants one for both.
            case Value(Kind.MERGE, _, sides) | Value(Kind.CALL, "select", [_, *sides]):
                is_even = all(side in varying for side in sides)

                return None if is_even else "only one side of a branch differs from step to step"
            case Value(Kind.CALL, "zeros" | "full", [_, *others]):
                is_plain = value.shape and None not in value.shape and value.operand_nodes[0]

                return (
                    None
                    if is_plain and varying.keys().isdisjoint(others)
                    else "it uses `zeros` or `full`"
                )
            case Value(Kind.CALL, name) if is_lanewise(value) and name not in TRUTH_TESTS:
                return None

        return f"it uses `{value.name}` on a tile"

    def _number(self, value: Value, sites: Mapping[Site, Site] | None = None) -> Polynomial | None:
        """:param sites: What stands for the sites that vary. Without it, only a scalar is read."""
        facts = self._facts

        if (number := constant_of(value, facts)) is not None:
            return Polynomial.of(number)

        match value:
            case Value(Kind.COUNTER) if value.step is self._loop and sites is None:
                return self._index
            case Value(Kind.PARAMETER, name):
                return facts.lower(Param(name))
            case Value(site=Index() as site):
                index = (sites or {}).get(site, site)
                is_read = sites is not None or value.shape == ()

                return facts.lower(index.value) if is_read and isinstance(index, Index) else None
            case Value(Kind.CALL, "to_tensor", [operand]):
                return self._number(operand, sites)
            case Value(Kind.CALL, "mul", [left, right]) if sites is None:
                first, second = self._number(left), self._number(right)

                return None if first is None or second is None else first * second

        return None

    def _ends(self, sites: Mapping[Site, Site], column: Polynomial) -> Iterator[Polynomial]:
        """Where the row may end."""
        slacks = (s for site in sites.values() if isinstance(site, Access) for s in slacks_of(site))
        ends = []

        for slack in dict.fromkeys(slacks):
            top = slack.top

            if isinstance(top, Quotient) and top.numerator == column:
                ends.append((slack + top + 1) * top.divisor)
            else:
                ends.append(slack + column + 1)

        # Where the tiles divide the row, no mask is left to say so.
        for access in (site for site in sites.values() if isinstance(site, Access)):
            dims = zip(coordinates_of(access), self._facts.sizes[access.argument])
            ends.append(product(n for i, n in dims if i and column.as_atom() in set(i.walk())))

        for end in dict.fromkeys(ends):
            if not end.level and self._facts.prover.nonnegative(end - 1):
                yield end

    def _is_idle(
        self, sites: Mapping[Site, Site], folds: list[Fold], *premises: Polynomial
    ) -> bool:
        """Whether the lanes in which ``premises`` hold store nothing and add nothing."""
        prover = self._facts.prover.assuming(*premises)

        def is_masked(value: Value) -> bool:
            site = sites.get(value.site) if value.site else None

            return isinstance(site, Access) and any(_fails(s, prover) for s in slacks_of(site))

        def is_false(value: Value) -> bool:
            if value.kind is not Kind.CALL or value.name not in SLACKS:
                return False

            left, right = (self._number(operand, sites) for operand in value.operands)
            sign, strictness = SLACKS[value.name]

            return not (left is None or right is None) and _fails(
                (right - left) * sign - strictness, prover
            )

        stores = (value for value in self._values if value.access and value.access.is_store)

        return all(map(is_masked, stores)) and all(
            adds_nothing(fold, self._dtypes, is_masked, is_false) for fold in folds
        )


def _fails(slack: Polynomial, prover: Prover) -> bool:
    return prover.nonnegative(-slack - 1)


def adds_nothing(
    fold: Fold,
    dtypes: Dtypes,
    is_masked: Callable[[Value], bool],
    is_false: Callable[[Value], bool] = lambda value: False,
) -> bool:
    """Whether a lane leaves the fold as it is, if these loads are masked and these tests fail."""

    def given(value: Value) -> float | None:
        if value.access:
            return numbers.fill(value) if is_masked(value) else None

        return 0 if is_false(value) else None

    numbers = Numbers(dtypes, given)

    return all(numbers(addend.tile) == fold.identity for addend in fold.addends)
