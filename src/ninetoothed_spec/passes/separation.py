"""Proves that two accesses of one program, or two lanes of one access, differ in address."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ninetoothed_spec.arith.polynomial import ZERO, Atom, Level, Polynomial, Variable
from ninetoothed_spec.arith.prover import Prover
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.expr import Expr, Normal, evaluate
from ninetoothed_spec.ir.flow import Step
from ninetoothed_spec.ir.lower import CounterVariable, LaneVariable
from ninetoothed_spec.ir.statements import Access, Bound, Index
from ninetoothed_spec.passes.radices import ravel

_MAX_PERMUTED_DIMS = 3

_Renaming = dict[Atom, Polynomial]


@dataclass(frozen=True)
class Place:
    """An access in normal form, as far as it has one, and the loops around it."""

    access: Access
    loops: tuple[Step, ...]


class Separation:
    """Both accesses are taken to be to one tensor.

    :param by_coordinates: Whether that tensor's elements all have addresses of their own.
    """

    def __init__(self, facts: Facts, by_coordinates: bool) -> None:
        self._facts = facts
        self._by_coordinates = by_coordinates

    def of_accesses(self, earlier: Place, later: Place, across: Step | None) -> bool:
        """:param across: The loop in an earlier step of which ``earlier`` runs, if any."""
        shared = [a for a, b in zip(earlier.loops, later.loops) if a is b]
        kept = shared[: shared.index(across)] if across else shared
        renaming: _Renaming = {}
        premises = []

        for loop in earlier.loops[len(kept) :]:
            if (index := self._index(loop)) is not None:
                renaming[index] = self._twin(index, renaming)

        if across and (index := self._index(across)) and (step := self._step(across)):
            premises.append((renaming[index] - index) * (-1 if step > 0 else 1) - abs(step))

        renaming |= {lane: self._twin(lane, {}) for lane in _lanes(earlier.access)}

        return self._differ(earlier, renaming, later, premises)

    def of_lanes(self, place: Place) -> bool:
        """Whether each lane that the mask lets through has an address of its own."""
        lanes, shape = _lanes(place.access), place.access.shape

        if shape is None or sorted(lane.axis - len(lane.shape) for lane in lanes) != [
            axis - len(shape) for axis, size in enumerate(shape) if size > 1
        ]:
            return False

        # Two lanes agree up to some axis, along which one comes first.
        for position, lane in enumerate(lanes):
            renaming: _Renaming = {other: self._twin(other, {}) for other in lanes[position:]}

            if not self._differ(place, renaming, place, [-renaming[lane] + lane - 1]):
                return False

        return True

    def runs_once(self, loop: Step) -> bool:
        limits = self._limits(loop)

        return limits is not None and self._facts.prover.nonnegative(limits[0] + 1 - limits[1])

    def _differ(
        self, earlier: Place, renaming: _Renaming, later: Place, premises: list[Polynomial]
    ) -> bool:
        substitute = self._facts.lower.simplifier.substitute
        renamed = [substitute(premise, renaming) for premise in self._premises(earlier)]
        prover = self._facts.prover.assuming(*self._premises(later), *renamed, *premises)

        for before, after in self._keys(earlier.access, later.access):
            gap = after - substitute(before, renaming)

            if gap and _is_nonzero(gap, prover):
                return True

        return False

    def _keys(self, first: Access, second: Access) -> Iterator[tuple[Polynomial, Polynomial]]:
        """Pairs that are equal wherever the addresses are."""
        if isinstance(first.offset, Normal) and isinstance(second.offset, Normal):
            yield first.offset.value, second.offset.value

        if not self._by_coordinates:
            return

        known = zip(_values(first.coordinates), _values(second.coordinates))
        pairs = {d: (a, b) for d, (a, b) in enumerate(known) if a is not None and b is not None}
        varying = [dim for dim, pair in pairs.items() if any(map(_moves, pair))]
        orders: Sequence[Sequence[int]] = [varying, varying[::-1]]

        yield from pairs.values()

        if len(varying) <= _MAX_PERMUTED_DIMS:
            orders = list(itertools.permutations(varying))

        # A flattened index is the sum of its digits in some order.
        for order in orders if len(varying) > 1 else ():
            sizes = [self._facts.sizes[first.argument][dim] for dim in order]
            before, after = (
                self._facts.lower.simplifier.recombine(ravel(list(digits), sizes))
                for digits in zip(*(pairs[dim] for dim in order))
            )

            yield before, after

    def _premises(self, place: Place) -> Iterator[Polynomial]:
        for loop in place.loops:
            if (index := self._index(loop)) and (limits := self._limits(loop)):
                yield from (-limits[0] + index, limits[1] - index - 1)

        yield from (term.slack for term in place.access.terms if isinstance(term, Bound))

    def _index(self, loop: Step) -> CounterVariable | None:
        counter = loop.statement.counter
        index = counter and self._facts.lower(counter)
        atom = index.as_atom() if index else None

        return atom if isinstance(atom, CounterVariable) and atom.counter is counter else None

    def _step(self, loop: Step) -> int | None:
        counter = loop.statement.counter

        return evaluate(counter.step, self._facts.constants) if counter else None

    def _limits(self, loop: Step) -> tuple[Polynomial, Polynomial] | None:
        """Of a loop that counts up. A pass may have narrowed them."""
        counter, lower = loop.statement.counter, self._facts.lower

        if counter is None or not counter.reaches_stop or (self._step(loop) or 0) <= 0:
            return None

        start, stop = (lower(s.value) for s in loop.statement.sites[:2] if isinstance(s, Index))

        return None if start is None or stop is None else (start, stop)

    def _twin(self, variable: Variable, renaming: Mapping[Atom, Polynomial]) -> Polynomial:
        """The same variable in another lane or step."""
        substitute = self._facts.lower.simplifier.substitute
        lower, upper = (
            substitute(end or ZERO, renaming) for end in (variable.lower, variable.upper)
        )

        return Polynomial.of(Variable(variable.name, variable.level, lower, upper))


def coincide(first: Access, second: Access) -> bool:
    """Whether each lane has the same address in both."""
    offsets = [_values([access.offset]) for access in (first, second)]
    coordinates = [_values(access.coordinates) for access in (first, second)]

    return first.shape == second.shape and any(
        None not in one and one == other for one, other in (offsets, coordinates)
    )


def _is_nonzero(value: Polynomial, prover: Prover) -> bool:
    """By its sign, or by a remainder, as for the even and the odd elements of a row."""
    moduli = sorted({abs(factor) for monomial, factor in value.terms.items() if monomial} - {1})
    rests = ((value.split(Polynomial.of(modulus))[1], modulus) for modulus in moduli)

    return (
        prover.nonnegative(value - 1)
        or prover.nonnegative(-value - 1)
        or any(prover.within(rest - 1, Polynomial.of(modulus - 1)) for rest, modulus in rests)
    )


def _values(coordinates: Sequence[Expr | None]) -> list[Polynomial | None]:
    return [index.value if isinstance(index, Normal) else None for index in coordinates]


def _moves(value: Polynomial) -> bool:
    """Whether it differs within one program."""
    return value.level is Level.LANE or any(isinstance(a, CounterVariable) for a in value.walk())


def _lanes(access: Access) -> list[LaneVariable]:
    slacks = (term.slack for term in access.terms if isinstance(term, Bound))
    values = filter(None, [*_values([access.offset, *access.coordinates]), *slacks])
    lanes = {atom for value in values for atom in value.walk() if isinstance(atom, LaneVariable)}

    return sorted(lanes, key=lambda lane: (lane.axis, lane.order))
