"""Turns specs into variants, each with the types and the guard that it is compiled under."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping

from ninetoothed_spec.aot.blueprint import Blueprint
from ninetoothed_spec.aot.schedules import itemsize, schedule_ahead
from ninetoothed_spec.aot.specs import Alignment, Purpose, Spec, variant_specs
from ninetoothed_spec.arith.polynomial import Polynomial, Variable
from ninetoothed_spec.guards.predicates import (
    Apart,
    Broken,
    Divisible,
    Fit,
    Narrow,
    Nonnegative,
    Predicate,
    Reachable,
    first_broken,
)
from ninetoothed_spec.guards.tiles import ALIGNMENT
from ninetoothed_spec.guards.width import wrapping_numerators
from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.ir.effects import find_effects
from ninetoothed_spec.ir.expr import Code, Param, evaluate, walk
from ninetoothed_spec.ir.flow import Kind
from ninetoothed_spec.codegen.inputs import Input
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.ir.statements import Index
from ninetoothed_spec.ir.syntax import dotted
from ninetoothed_spec.codegen.write import Widths
from ninetoothed_spec.mode import TooWideError, current_mode
from ninetoothed_spec.passes.addresses import widen_addresses
from ninetoothed_spec.remarks import Remark
from ninetoothed_spec.runtime.selection import check_tiles
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.compiler.build import Variant, corrected_stock, specialize

PARTLY_WIDE = "stock_partly_int64"

_TWIN = "_overlapping"


@dataclasses.dataclass(frozen=True)
class Candidate:
    """One entry of a dispatcher.

    :param source: The module that holds the Triton kernel.
    :param inputs: What is passed for each of that kernel's parameters.
    :param aligned: The inputs that Triton is told are multiples of 16.
    :param guard: It speaks of a pointer as its address.
    :param grid: The number of programs, if it is not stock's.
    """

    name: str
    hit: bool
    hint: TilingHint
    source: str
    inputs: tuple[Input, ...]
    width: int
    aligned: frozenset[Input]
    guard: tuple[Predicate, ...]
    remarks: tuple[Remark, ...]
    grid: Polynomial | None = None

    @property
    def variant(self) -> str:
        """What users know it as, whether or not it allows for overlaps."""
        return self.name.removesuffix(_TWIN)


class Menu:
    """A kernel's candidates in order. `stock_int64`, the last, assumes nothing.

    :ivar faults: Why other candidates could not be made.
    """

    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint = blueprint
        self.faults: list[Exception] = []
        self.kernel, self.constants = blueprint.read()
        self._parameters = self.kernel.signature.parameters
        self.used = used_arguments(self.kernel, blueprint.hints)
        self._effects = find_effects(self.kernel)
        check_tiles(self.kernel, self.constants, self._effects.indexed)
        pointers = {n: p for n, p in self._parameters.items() if p.role is Role.POINTER}
        self._itemsizes = {
            n: itemsize(blueprint.dtypes[str(p.argument)]) for n, p in pointers.items()
        }
        far, reaches = self._raw_addresses()

        seen = dict.fromkeys(site.original for site in self.kernel.sites if isinstance(site, Index))
        indices = tuple(index for index in seen if evaluate(index, self.constants) is None)
        visible = Narrow(self.kernel, indices, "the indices that the application sees")
        # What the application sees keeps its type where it can: a hash of it wraps with it.
        self._widths = {32: Widths(), 64: Widths(64, frozenset(indices), far=far)}
        self._fits = {32: tuple(self._narrow_guard()), 64: (*reaches, *[visible] * bool(indices))}
        self._build = functools.cache(self._specialize)
        # Stock's 32 bits come before any 64, which only a call that needs them should get.
        self.candidates = sorted([*self._fast_paths(), self._stock()], key=lambda c: c.width)

        if indices:
            with self._optional():
                self.candidates.append(self._widened(PARTLY_WIDE, self._widths[64], self._fits[64]))

        with self._optional():
            all_wide = Widths(64, frozenset(indices), frozenset(indices), far)
            self.candidates.append(self._widened("stock_int64", all_wide, reaches))

    @contextlib.contextmanager
    def _optional(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if current_mode().raises_faults:
                raise

            self.faults.append(error)

    def _raw_addresses(self) -> tuple[frozenset[str], tuple[Predicate, ...]]:
        """The pointers whose addresses 64-bit variants widen, or else a guard against the need."""
        raw = self._effects.raw.intersection(self._itemsizes)

        try:
            widen_addresses(self.kernel, raw)
        except TooWideError:
            return frozenset(), tuple(
                self._reachable(str(self._parameters[n].argument)) for n in sorted(raw)
            )

        return raw, ()

    def _reachable(self, tensor: str) -> Reachable:
        signature = self.kernel.signature
        dims = enumerate(self.kernel.sizes[tensor])
        pairs = ((size, signature.find(Role.STRIDE, tensor, dim)) for dim, size in dims)
        pointer = signature.find(Role.POINTER, tensor)
        # After a cast, the application may count in bytes.
        in_bytes = pointer and self._effects.casts_pointers and pointer.name in self._effects.raw

        return Reachable(
            tensor,
            tuple((size, stride.name) for size, stride in pairs if stride),
            self._itemsizes[pointer.name] if pointer and in_bytes else 1,
        )

    def spell(self, parameter: str) -> str:
        is_pointer = self._parameters[parameter].role is Role.POINTER

        return self.kernel.signature.spell(parameter) + ".data_ptr()" * is_pointer

    def choose(self, values: Mapping[str, int]) -> Candidate | None:
        """What the dispatcher does. ``values`` has the sizes, strides and addresses."""
        values = {**values, **self.constants}

        return next((c for c in self.candidates if not first_broken(c.guard, values)), None)

    def _widened(self, name: str, widths: Widths, guard: tuple[Predicate, ...]) -> Candidate:
        variant = corrected_stock(self.kernel, self.constants, widths, None)
        source, inputs = variant.written.source, variant.written.inputs

        return Candidate(
            name, False, TilingHint(), source, inputs, 64, frozenset(), guard, variant.remarks
        )

    def _stock(self) -> Candidate:
        remark = Remark("guard", False, "no variant's guard holds", "`hint=` with this layout")
        variant = corrected_stock(self.kernel, self.constants, Widths(), None)
        source, inputs = variant.written.source, variant.written.inputs
        guard, remarks = self._fits[32], (remark, *variant.remarks)

        return Candidate(
            "stock", False, TilingHint(), source, inputs, 32, frozenset(), guard, remarks
        )

    def _narrow_guard(self) -> Iterator[Predicate]:
        """Where it holds, stock's own 32-bit arithmetic is right."""
        kernel = self.kernel
        tensors = dict.fromkeys(a for a in kernel.sizes if kernel.sizes[a] and a in self.used)

        yield from map(self._reachable, tensors)

        sizes = [size for tensor in tensors for size in kernel.sizes[tensor]]

        yield Narrow(kernel, (*kernel.extents, *sizes), "the sizes and their products")

    def _fast_paths(self) -> Iterator[Candidate]:
        earlier = set()

        for spec in variant_specs(self.kernel, self.blueprint.hints):
            candidates = []

            with self._optional():
                candidates = list(self._specialized(spec))

            for candidate in candidates:
                # Where a kernel has no use for an alignment, two specs give one variant.
                aligned = tuple(value in candidate.aligned for value in candidate.inputs)
                key = (candidate.hint, candidate.source, aligned)

                if key not in earlier and not any(isinstance(p, Broken) for p in candidate.guard):
                    earlier.add(key)

                    yield candidate

    def _specialized(self, spec: Spec) -> Iterator[Candidate]:
        """A scheduled variant with a guard of its own comes before the plain one."""
        apart = Schedule(tuple(self._itemsizes.items()), overlaps=frozenset())
        plain = self._build(spec.hint, apart)
        # One variant with tails serves the sizes that stock's tiles divide, too.
        ragged = dataclasses.replace(spec.hint, has_divisible_tiles=False)
        hint = ragged if plain.lattice and spec.purpose is not Purpose.GIVEN else spec.hint

        if spec.purpose is not Purpose.RESERVE:
            base, build = self._build(hint, apart), functools.partial(self._build, hint)
            variant, size = schedule_ahead(spec, base, build, self.blueprint.num_warps)

            if len(variant.guard) > len(base.guard):
                name = spec.name.removesuffix("_divisible") if hint != spec.hint else spec.name
                suffix = "_scheduled" * (spec.purpose is not Purpose.WALK)

                yield from self._twins(Spec(name + suffix, hint, spec.alignment), variant, size)
            elif base is plain:
                plain = variant

        if spec.purpose is not Purpose.WALK:
            yield from self._twins(spec, plain, ())

    def _twins(
        self, spec: Spec, variant: Variant, size: tuple[Predicate, ...]
    ) -> Iterator[Candidate]:
        """The variant for tensors that are apart, and then with the barriers for any overlap."""
        if not _needs_twin(variant):
            yield self._candidate(spec, variant, size)

            return

        twin = self._build(spec.hint, dataclasses.replace(variant.facts.schedule, overlaps=None))

        if twin.written.source != variant.written.source:
            yield self._candidate(spec, variant, size)

            spec = dataclasses.replace(spec, name=spec.name + _TWIN)

        yield self._candidate(spec, twin, size)

    def _specialize(self, hint: TilingHint, schedule: Schedule) -> Variant:
        widths = self._widths[hint.index_width or 32]

        return specialize(self.kernel, hint, self.constants, widths, schedule)

    def _candidate(self, spec: Spec, variant: Variant, size: tuple[Predicate, ...]) -> Candidate:
        width = spec.hint.index_width or 32
        source, inputs = variant.written.source, variant.written.inputs
        aligned = dict.fromkeys(self._aligned(spec, variant))
        computed = tuple(value for value in inputs if not isinstance(value, str))
        numerators = tuple(wrapping_numerators(self.kernel, width))
        *facts, fit = variant.guard
        assert isinstance(fit, Fit)
        # Cheap tests come first, so that the dispatcher leaves a wrong variant early.
        guard = (
            *size,
            *(p for p in facts if not isinstance(p, Nonnegative) or self._matters(p.value)),
            *(Divisible(as_polynomial(value), Polynomial.of(ALIGNMENT)) for value in aligned),
            *variant.spacing,
            *self._fits[width],
            Fit((*filter(self._matters, fit.indices), *computed), width),
            *[Narrow(self.kernel, numerators, "the numerators")] * bool(numerators),
        )

        return Candidate(
            spec.name,
            True,
            spec.hint,
            source,
            inputs,
            width,
            frozenset(aligned),
            guard,
            variant.remarks,
            variant.grid,
        )

    def _matters(self, value: Polynomial) -> bool:
        """Whether it is more than a fact about a dummy, which no proof can have used."""
        names = {atom.name for atom in value.walk() if isinstance(atom, Variable)}
        owners = {self._parameters[name].argument for name in names & self._parameters.keys()}

        return not owners or not owners.isdisjoint(self.used)

    def _aligned(self, spec: Spec, variant: Variant) -> Iterator[Input]:
        hint = spec.hint
        units = {*hint.contiguous_dims, *(d for d, n in hint.known_strides.items() if n == 1)}
        units |= {
            (n, d)
            for n, d, *inner in hint.dense_dims
            if not inner and d + 1 == len(self.kernel.sizes[n])
        }
        with_rows = {name for name, _ in units}
        units |= {dim for group in hint.equal_sizes if units & set(group) for dim in group}

        def is_multiple(name: str) -> bool:
            parameter = self._parameters[name]

            if parameter.role is Role.POINTER:
                return spec.alignment >= Alignment.POINTERS

            if spec.alignment is not Alignment.ROWS:
                return False

            # Without a known unit stride, any of a tensor's strides may be that one.
            if parameter.role is Role.STRIDE:
                return parameter.argument in with_rows

            return (parameter.argument, parameter.dim) in units

        for value in variant.written.inputs:
            if all(
                factor % ALIGNMENT == 0
                or any(isinstance(a, Variable) and is_multiple(a.name) for a in monomial)
                for monomial, factor in as_polynomial(value).terms.items()
            ):
                yield value


def _needs_twin(variant: Variant) -> bool:
    """Whether a call that its guard lets through is likely to break its spacing."""
    spaced = {frozenset(p.pointers): p for p in variant.guard if isinstance(p, Apart)}

    def is_covered(predicate: Predicate) -> bool:
        if not isinstance(predicate, Apart):
            return bool(spaced)

        own = spaced.get(frozenset(predicate.pointers))

        return own is not None and (own.differences is None or predicate.differences is not None)

    return not all(map(is_covered, variant.spacing))


def as_polynomial(value: Input) -> Polynomial:
    return Polynomial.of(Variable(value)) if isinstance(value, str) else value


def used_arguments(kernel: Kernel, hints: Iterable[TilingHint]) -> frozenset[str]:
    """The others may be dummies, of which a dispatcher reads nothing."""
    parameters = kernel.signature.parameters
    names = {v.name for v in kernel.flow.values if v.kind is Kind.PARAMETER and v.users}
    # A grid may hold a parameter that is no index.
    names |= {dotted(part.node) or "" for part in walk([kernel.grid]) if isinstance(part, Code)}
    names |= {part.name for part in kernel.parts if isinstance(part, Param)}
    names |= {access.pointer for access in kernel.accesses}

    hinted = {name for hint in hints for name, _ in hint.named_dims()}

    return frozenset(hinted | {str(parameters[n].argument) for n in names & parameters.keys()})
