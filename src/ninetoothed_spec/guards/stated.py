"""A hint as the prover reads it and as a launch checks it, built together."""

from __future__ import annotations

import dataclasses

from ninetoothed_spec.arith.polynomial import ONE, ZERO, Polynomial, Variable
from ninetoothed_spec.arith.prover import Prover
from ninetoothed_spec.arith.simplifier import Simplifier
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.guards.predicates import (
    Broken,
    Divisible,
    Equal,
    Nonnegative,
    Predicate,
)
from ninetoothed_spec.guards.premises import Premises
from ninetoothed_spec.guards.reach import find_spares
from ninetoothed_spec.guards.tiles import ALIGNMENT, find_coverages, find_tilings
from ninetoothed_spec.hint import Dim, TilingHint
from ninetoothed_spec.ir.expr import Expr, Param, evaluate
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.lower import Lowering
from ninetoothed_spec.ir.signature import Role, UnsupportedKernelError


class StatedHint:
    """Each substitution and premise is made beside the predicate that checks it.

    :ivar hint: That of the premises, with the schedule's constant sizes and strides.
    :ivar unaligned_counts: The step counts of the loops over sizes that are no multiple of 16.
    """

    def __init__(self, kernel: Kernel, premises: Premises, schedule: Schedule) -> None:
        if kernel.obstacle:
            raise UnsupportedKernelError(kernel.obstacle)

        self.premises = premises
        self.schedule = schedule
        self.hint = hint = _with_constants(premises.hint or TilingHint(), kernel, schedule)
        self.constants = constants = {name: value for name, value, _ in premises.constants}
        self._kernel = kernel
        self._predicates: dict[Predicate, None] = {}
        self._simplifier = Simplifier(Prover())

        # Guards speak of the parameters themselves, and the prover of what replaces them.
        self._actual = {
            p.name: Polynomial.of(
                constants[p.name]
                if p.is_constexpr
                else Variable(p.name, lower=ZERO if p.role is Role.STRIDE else ONE)
            )
            for p in kernel.signature.parameters.values()
            if p.is_index and (not p.is_constexpr or type(constants.get(p.name)) is int)
        }
        self._replaced = dict(self._actual)
        self._state_sizes()
        self._state_scalings()
        self._state_strides()
        self._state_lower_bounds()

        parameters = kernel.signature.parameters.values()
        strides = {p.name for p in parameters if p.role is Role.STRIDE}
        self.lower = Lowering(self._simplifier, self._replaced, strides)
        self.lower.settle(kernel.parts, kernel.grid, self.require)
        self.unaligned_counts: set[Expr] = set()
        self._state_tilings()

        if hint.has_divisible_tiles or hint.covers_grid:
            self._state_coverage()

        if hint.covers_indices:
            self._state_spares()

        if hint.exact_innermost_sizes:
            self._state_exact_tiles()

        self.sizes = {
            argument: tuple(self.lower(size) or ZERO for size in sizes)
            for argument, sizes in kernel.sizes.items()
            if sizes
        }

    @property
    def prover(self) -> Prover:
        return self._simplifier.prover

    def stride(self, argument: str, dim: int) -> Polynomial | None:
        """What the facts make of a stride, if the kernel takes it."""
        parameter = self._kernel.signature.find(Role.STRIDE, argument, dim)

        return None if parameter is None else self._replaced[parameter.name]

    def require(self, value: Polynomial) -> bool:
        """Make ``value >= 0`` a condition of the launch, if it can be checked and can hold."""
        if self.prover.nonnegative(value):
            return True

        # The host cannot check what differs between programs.
        if value.level or self.prover.nonnegative(-value - 1):
            return False

        self._check(Nonnegative(value))
        self._simplifier.learn(value)

        return True

    def _check(self, predicate: Predicate) -> None:
        self._predicates[predicate] = None

    def _size(self, dim: Dim) -> Polynomial:
        size: Expr = self._kernel.sizes[dim[0]][dim[1]]

        if isinstance(size, Param) and size.name in self._actual:
            return self._actual[size.name]

        value = evaluate(size, self.constants)

        if value is None:
            raise ValueError(f"The size of {dim} is not an integer that a hint can speak of.")

        return Polynomial.of(value)

    def _state_sizes(self) -> None:
        groups = [[self._size(dim) for dim in group] for group in self.hint.equal_sizes]
        groups += [[self._size(d), Polynomial.of(n)] for d, n in self.hint.known_sizes.items()]
        classes: dict[Polynomial, frozenset[Polynomial]] = {}

        for group in groups:
            merged = frozenset(group).union(*(classes.get(size, ()) for size in group))
            classes.update(dict.fromkeys(merged, merged))

        position = {argument: i for i, argument in enumerate(self._kernel.sizes)}
        parameters = self._kernel.signature.parameters

        def rank(size: Polynomial) -> tuple[int, int]:
            """Constants first, then the application's order."""
            if not isinstance(variable := size.as_atom(), Variable):
                return -1, size.constant

            parameter = parameters[variable.name]

            return position.get(parameter.argument or "", 0), parameter.dim or 0

        for size in sorted(classes, key=rank):
            representative = min(classes[size], key=rank)

            if size != representative:
                self._check(Equal(size, representative))

                if isinstance(variable := size.as_atom(), Variable):
                    self._replaced[variable.name] = representative

    def _state_scalings(self) -> None:
        def replaced(size: Polynomial) -> Polynomial:
            atom = size.as_atom()

            return self._replaced[atom.name] if isinstance(atom, Variable) else size

        for dim, factor, other in sorted(self.hint.scaled_sizes):
            self._check(Equal(self._size(dim), self._size(other) * factor))
            sides = replaced(self._size(dim)), replaced(self._size(other)) * factor

            # Each side is a multiple of one size at most, and may give that size in the other's.
            for side, equal in (sides, sides[::-1]):
                if (size := side.top) is None or size is equal.top:
                    continue

                if value := equal.divide_exactly(side.split(size)[0]):
                    self._replaced = {
                        name: self._simplifier.substitute(old, {size: value})
                        for name, old in self._replaced.items()
                    }

                    break

    def _state_strides(self) -> None:
        hint = self.hint
        known = [
            *hint.known_strides.items(),
            *((dim, 1) for dim in hint.contiguous_dims),
            *((dim, 0) for dim in hint.broadcast_dims),
        ]
        inner_dims: list[tuple[Dim, Dim]] = []

        for name, axis, *given in sorted(hint.dense_dims):
            inner_axis = given[0] if given else axis + 1

            if inner_axis == len(self._kernel.sizes[name]):
                known.append(((name, axis), 1))
            else:
                inner_dims.append(((name, axis), (name, inner_axis)))

        for dim, value in sorted(known):
            self._check(Equal(self._actual[self._stride_name(dim)], Polynomial.of(value)))
            self._replaced[self._stride_name(dim)] = Polynomial.of(value)

        for outer, inner in inner_dims:
            span = self._actual[self._stride_name(inner)] * self._size(inner)
            self._check(Equal(self._actual[self._stride_name(outer)], span))

        pending = {outer: inner for outer, inner in inner_dims if outer not in dict(known)}

        def replace(outer: Dim) -> None:
            if (inner := pending.pop(outer, None)) is not None:
                replace(inner)
                size = self._size(inner)

                if isinstance(variable := size.as_atom(), Variable):
                    size = self._replaced[variable.name]

                span = self._replaced[self._stride_name(inner)] * size
                self._replaced[self._stride_name(outer)] = span

        for outer in list(pending):
            replace(outer)

    def _stride_name(self, dim: Dim) -> str:
        parameter = self._kernel.signature.find(Role.STRIDE, *dim)

        if parameter is None:
            raise ValueError(f"The kernel does not take the stride of {dim}.")

        return parameter.name

    def _state_lower_bounds(self) -> None:
        atoms = {atom: None for value in self._replaced.values() for atom in value.atoms()}

        for atom in atoms:
            assert atom.lower is not None
            self._check(Nonnegative(Polynomial.of(atom) - atom.lower))

    def _state_tilings(self) -> None:
        for tiling in find_tilings(self._kernel):
            span, step, count = map(self.lower, (tiling.span, tiling.step, tiling.count))

            if span is None or step is None or count is None:
                continue

            if self.hint.has_divisible_tiles or tiling.dims in self.hint.divisible_dims:
                rest = span.split(step)[1] if len(step.terms) == 1 else span

                if rest:
                    self._check(Divisible(rest, step))
                    self._simplifier.learn(span - count * step)

            if tiling.is_looped and tiling.dims in self.hint.unaligned_dims:
                alignment = Polynomial.of(ALIGNMENT)
                self._check(Divisible(span.split(alignment)[1], alignment, expected=False))
                self.unaligned_counts.add(tiling.count)

    def _state_coverage(self) -> None:
        for coverage in find_coverages(self._kernel):
            demand = self.lower(coverage.demand)
            tiles, repeats = map(self.lower.factor, (coverage.tiles, coverage.repeats))

            if demand is not None and tiles is not None and repeats is not None:
                spare = tiles * repeats - demand

                if not self.require(spare):
                    self._check(Broken("a tile of every tensor for each program and loop step"))

    def _state_spares(self) -> None:
        for spare in map(self.lower, find_spares(self._kernel)):
            if spare is not None and not self.require(spare):
                self._check(Broken("a tile of every tensor for each index from loop variables"))

    def _state_exact_tiles(self) -> None:
        for argument, lanes, size in self._kernel.tiles:
            padded, actual = self.lower(lanes), self.lower(size)

            if padded is not None and actual is not None and padded != actual:
                self._check(Broken(f"a tile of `{argument}` that is not padded to a power of two"))


def _with_constants(hint: TilingHint, kernel: Kernel, schedule: Schedule) -> TilingHint:
    known = {Role.SIZE: dict(hint.known_sizes), Role.STRIDE: dict(hint.known_strides)}

    for name, value in schedule.constants:
        parameter = kernel.signature.parameters[name]
        known[parameter.role][str(parameter.argument), parameter.dim or 0] = value

    return dataclasses.replace(hint, known_sizes=known[Role.SIZE], known_strides=known[Role.STRIDE])
