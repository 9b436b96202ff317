"""Turns specs into programs, each with the types and the guard that it is compiled under."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from ninetoothed_spec.aot import examples, products
from ninetoothed_spec.aot.alignment import aligned_parameters, is_multiple
from ninetoothed_spec.aot.blueprint import Blueprint
from ninetoothed_spec.aot.specs import Purpose, Spec, variant_specs
from ninetoothed_spec.arith.formula import (
    Evaluation,
    Formula,
    call,
    conjuncts,
    parameters_of,
)
from ninetoothed_spec.compiler import checks
from ninetoothed_spec.compiler.arguments import IsAligned, typed
from ninetoothed_spec.compiler.build import Variant, build
from ninetoothed_spec.compiler.choose import first_options, scheduled
from ninetoothed_spec.compiler.program import Check, Program
from ninetoothed_spec.compiler.schedule import Copy, Schedule
from ninetoothed_spec.compiler.wide import Wide
from ninetoothed_spec.guards.formulas import PROGRAMS, last_of
from ninetoothed_spec.guards.infer import infer_hint
from ninetoothed_spec.guards.predicates import Apart, Predicate
from ninetoothed_spec.guards.premises import Overlap, Premises
from ninetoothed_spec.guards.tiles import ALIGNMENT, check_tiles, find_coverages, find_tilings
from ninetoothed_spec.guards.width import Widths, wrapping_numerators
from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.ir.effects import find_effects
from ninetoothed_spec.ir.expr import Code, Evaluator, Param, evaluate, walk
from ninetoothed_spec.ir.flow import Kind
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.ir.syntax import dotted
from ninetoothed_spec.mode import current_mode
from ninetoothed_spec.passes.padding import Padding, after_copies
from ninetoothed_spec.passes.products.masks import compared_scalars
from ninetoothed_spec.passes.products.sizes import has_flattened_depth
from ninetoothed_spec.remarks import Remark

PARTLY_WIDE = "stock_partly_int64"

MIN_PADDED_SIZE = 512
"""A product with a smaller side reads each element too seldom to pay for a copy."""


class Dispatch:
    """A kernel's programs in the order in which they are tried. The last assumes nothing.

    Two neighbours share a name if the second only adds the barriers for tensors that overlap.

    :ivar programs: By their names, with ``_overlapping`` after the second of two.
    :ivar faults: Why others could not be made.
    """

    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint = blueprint
        self.faults: list[Exception] = []
        self.kernel, self.constants = kernel, constants = blueprint.read()
        self.used = used_arguments(kernel, blueprint.hints)
        self._parameters = parameters = kernel.signature.parameters
        self._effects = find_effects(kernel)
        check_tiles(kernel, constants, self._effects.indexed)
        self._tensors = {
            n: str(p.argument) for n, p in parameters.items() if p.role is Role.POINTER
        }
        self._constexprs = {n: constants.get(n) for n, p in parameters.items() if p.is_constexpr}
        self._built: dict[Premises, dict[Schedule, Variant]] = {}
        wide = Wide(kernel, self._constexprs, self._effects.raw.intersection(self._tensors))
        reaches = tuple(map(self._reachable, wide.unwidened))
        self._widths = {32: Widths(), 64: wide.partly}
        self._fits = {32: tuple(self._narrow_guard()), 64: (*reaches, *wide.visible)}
        remark = Remark("guard", False, "no variant's guard holds", "`hint=` with this layout")
        stock = self._stock("stock", Widths(), self._fits[32])
        stock = replace(stock, remarks=(remark, *stock.remarks))
        # Stock's 32 bits come before any 64, which only a call that needs them should get.
        programs = sorted([*self._fast_paths(), stock], key=width_of)

        if wide.visible:
            with self._optional():
                programs.append(self._stock(PARTLY_WIDE, self._widths[64], self._fits[64]))

        with self._optional():
            programs.append(self._stock("stock_int64", wide.wholly, reaches))

        self.programs: dict[str, Program] = {}

        for program in programs:
            self.programs[program.name + "_overlapping" * (program.name in self.programs)] = program

    def choose(self, values: Mapping[str, int]) -> Program | None:
        """What the dispatcher does. ``values`` has the sizes, strides and addresses."""
        values = {**values, PROGRAMS: evaluate(self.kernel.grid, {**values, **self.constants}) or 0}

        return next((p for p in self.programs.values() if not p.first_broken(values)), None)

    @contextlib.contextmanager
    def _optional(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if current_mode().raises_faults:
                raise

            self.faults.append(error)

    def _build(self, premises: Premises, schedule: Schedule) -> Variant:
        built = self._built.setdefault(premises, {})

        if schedule not in built:
            like = next(reversed(built.values()), None)
            built[schedule] = build(self.kernel, premises, schedule, like)

        return built[schedule]

    def _premises(self, hint: TilingHint | None, widths: Widths | None = None) -> Premises:
        """With a hint, for tensors that are apart."""
        constants = tuple((n, value, type(value) is bool) for n, value in self.constants.items())
        dtypes = tuple((n, self.blueprint.torch_dtype(t)) for n, t in self._tensors.items())
        widths = widths or self._widths[(hint and hint.index_width) or 32]

        overlaps = None if hint is None else frozenset[Overlap]()
        scalars = {n: str(self._parameters[n].argument) for n in compared_scalars(self.kernel)}
        integers = (n for n, name in scalars.items() if self.blueprint.dtypes.get(name) == "i32")

        return Premises(hint, constants, dtypes, widths, overlaps, frozenset(integers))

    def _reachable(self, pointer: str) -> Check:
        # After a cast, the application may count in bytes.
        in_bytes = self._effects.casts_pointers and pointer in self._effects.raw
        scale = self._premises(None, Widths()).dtype(pointer).itemsize if in_bytes else 1

        return checks.reachable(self.kernel, self._tensors[pointer], scale)

    def _narrow_guard(self) -> Iterator[Check]:
        """Where it holds, stock's own 32-bit arithmetic is right."""
        used = {pointer: tensor for pointer, tensor in self._tensors.items() if tensor in self.used}
        sizes = [size for tensor in used.values() for size in self.kernel.sizes[tensor]]

        yield from map(self._reachable, used)
        yield checks.narrow(
            (*self.kernel.extents, *sizes), self._constexprs, "the sizes and their products"
        )

    def _stock(self, name: str, widths: Widths, guard: tuple[Check, ...]) -> Program:
        program = self._build(self._premises(None, widths), Schedule()).program

        program = replace(program, name=name, guard=guard)

        return self._closed(
            typed(program, self.kernel.signature, widths.index, lambda value: False)
        )

    def _fast_paths(self) -> Iterator[Program]:
        earlier = set()

        for spec in variant_specs(self.kernel, self.blueprint.hints):
            programs = []

            with self._optional():
                ways = {Purpose.PADDED: self._padded, Purpose.ROWS: self._for_rows}
                ways |= dict.fromkeys((Purpose.PRODUCT, Purpose.CONVOLUTION), self._for_products)
                programs = list(ways.get(spec.purpose, self._specialized)(spec))

            for program in programs:
                # Where a kernel has no use for an alignment, two specs give one variant.
                key = (program.hint, program.launches)

                if key not in earlier and all(check.condition != 0 for check in program.guard):
                    earlier.add(key)

                    yield program

    def _specialized(self, spec: Spec) -> Iterator[Program]:
        """A scheduled variant with a guard of its own comes before the plain one."""
        plain = self._build(self._premises(spec.hint), Schedule())
        # One variant with tails serves the sizes that stock's tiles divide, too.
        ragged = replace(spec.hint, has_divisible_tiles=False)
        has_own_tiles = plain.lattice or examples.has_rows(plain)
        hint = ragged if has_own_tiles and spec.purpose is not Purpose.GIVEN else spec.hint

        if spec.purpose is not Purpose.RESERVE:
            rebuild = functools.partial(self._build, self._premises(hint))
            base = rebuild(Schedule())
            variant, size = examples.for_large_calls(spec, base, rebuild, self.blueprint)

            if size or len(variant.guard) > len(base.guard):
                name = spec.name.removesuffix("_divisible") if hint != spec.hint else spec.name
                suffix = "_scheduled" * (spec.purpose is not Purpose.WALK)

                yield from self._twins(Spec(name + suffix, hint, spec.alignment), variant, size)
            elif base is plain:
                plain = variant

        if spec.purpose is not Purpose.WALK:
            yield from self._twins(spec, plain, ())

    def _for_rows(self, spec: Spec) -> Iterator[Program]:
        rebuild = functools.partial(self._build, self._premises(spec.hint))

        for name, variant, size in examples.for_rows(
            spec, rebuild(Schedule()), rebuild, self.blueprint
        ):
            yield from self._twins(replace(spec, name=f"{spec.name}_{name}"), variant, size)

    def _for_products(self, spec: Spec) -> Iterator[Program]:
        """A call whose tensors overlap goes on to the other variants."""
        rebuild = functools.partial(self._build, self._premises(spec.hint))
        aligned, copies = aligned_parameters(self.kernel, spec), tuple[Copy, ...]()
        is_convolution = has_flattened_depth(rebuild(Schedule()))

        if spec.name.startswith("product") and is_convolution != (
            spec.purpose is Purpose.CONVOLUTION
        ):
            return

        if spec.before_copies:
            dense = self._build(self._premises(spec.before_copies), Schedule())
            copies = products.copies_for(dense, self.blueprint)
            # The tensors' rows are an image's or a window's, which 16 seldom divides.
            channels = {(Role.SIZE, self._tensors[copy.pointer], copy.dim) for copy in copies}
            own = {
                n for n, p in self._parameters.items() if (p.role, p.argument, p.dim) in channels
            }
            aligned &= own | self._tensors.keys()

            if not copies:
                return

        for kind, variant, size in products.for_products(spec, rebuild, self.blueprint, copies):
            named = replace(spec, name=f"{spec.name}_{kind}".rstrip("_"))

            yield self._guarded(
                named, variant.program, size, functools.partial(is_multiple, aligned)
            )

    def _padded(self, spec: Spec) -> Iterator[Program]:
        """What the JIT would make of one ragged call, for all calls that pass its guard."""
        kernel, plain = self.kernel, self._build(self._premises(spec.hint), Schedule())
        before = examples.workload_of(self.blueprint, examples.ragged_call(plain), is_large=True)

        if not (schedule := first_options([Padding()], plain, before)[0]).copies:
            return

        after = after_copies(plain, schedule, before)
        findings = (list(find_tilings(kernel)), list(find_coverages(kernel)))
        hint = infer_hint(kernel, *findings, after.values, Evaluator(after.values), 32)
        rebuild = functools.partial(self._build, self._premises(replace(hint, unaligned_dims=())))
        program = scheduled(rebuild(schedule), rebuild, after)[0].program
        dims = [checks.dims_of(kernel, self._tensors[copy.pointer]) for copy in schedule.copies]
        large = (call(">=", size, MIN_PADDED_SIZE) for each in dims for size, _ in each[-2:])
        ragged = (call("!=", call("floor_mod", each[-2][1], ALIGNMENT), 0) for each in dims)
        is_due = (
            Check("an operand's rows are unaligned", call("||", *ragged)),
            Check(f"the operands' sides are at least {MIN_PADDED_SIZE}", call("&&", *large)),
        )
        example = Evaluation({**before.values, **{b.name: 0 for b in program.buffers}})

        yield self._guarded(spec, program, is_due, lambda value: example(value) % ALIGNMENT == 0)

    def _twins(self, spec: Spec, variant: Variant, size: tuple[Check, ...]) -> Iterator[Program]:
        """The variant for tensors that are apart, and then with the barriers for any overlap."""
        variants = [variant]

        # A call that such a variant turns away goes on to the plain one, and to its twin.
        if _needs_twin(variant) and not variant.facts.schedule.moves_rows:
            facts = variant.facts
            twin = self._build(replace(facts.premises, overlaps=None), facts.schedule)
            variants = [*variants * (twin.written.source != variant.written.source), twin]

        is_aligned = functools.partial(is_multiple, aligned_parameters(self.kernel, spec))

        return (self._guarded(spec, each.program, size, is_aligned) for each in variants)

    def _guarded(
        self, spec: Spec, program: Program, first: tuple[Check, ...], is_aligned: IsAligned
    ) -> Program:
        width = spec.hint.index_width or 32
        numerators = tuple(wrapping_numerators(self.kernel, width))
        wrapping = checks.narrow(numerators, self._constexprs, "the numerators")
        kept = (
            Check(check.text, call("&&", *filter(self._matters, conjuncts(check.condition))))
            for check in program.guard
        )
        program = typed(
            replace(program, guard=(*first, *kept)), self.kernel.signature, width, is_aligned
        )
        guard = (*program.guard, *self._fits[width], wrapping)

        return self._closed(replace(program, name=spec.name, hint=spec.hint, guard=guard))

    def _closed(self, program: Program) -> Program:
        """In terms of the sizes, strides and addresses that a call passes."""
        lasts = {last_of(p): checks.last_offset(self.kernel, t) for p, t in self._tensors.items()}
        # Stock's source names sizes that only its dead branches use.
        numbers = (name for name, p in self._parameters.items() if p.dim is not None)
        dummies = {name: 0 for name in numbers if not self._matters(name)}
        program = program.substituted(lasts).substituted({**self.constants, **dummies})
        guard = tuple(check for check in dict.fromkeys(program.guard) if check.condition != 1)
        tuned = Schedule((), self.blueprint.num_warps, self.blueprint.num_stages)

        return replace(program, guard=guard).under(tuned)

    def _matters(self, condition: Formula) -> bool:
        """Whether it is more than a fact about a dummy, which no proof can have used."""
        names = parameters_of(condition) & self._parameters.keys()
        owners = {self._parameters[name].argument for name in names}

        return not owners or not owners.isdisjoint(self.used)


def width_of(program: Program) -> int:
    return 64 if program.name.endswith("int64") or program.hint.index_width == 64 else 32


def _needs_twin(variant: Variant) -> bool:
    """Whether a call that its guard lets through is likely to break its spacing."""
    spaced = {frozenset(p.pointers): p for p in variant.guard if isinstance(p, Apart)}

    def is_covered(predicate: Predicate) -> bool:
        if not isinstance(predicate, Apart):
            return bool(spaced)

        own = spaced.get(frozenset(predicate.pointers))

        return own is not None and (own.differences is None or predicate.differences is not None)

    return not all(map(is_covered, variant.facts.spacing))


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
