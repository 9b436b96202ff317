"""Typical calls, for which variants are scheduled while no real one is known."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from ninetoothed_spec.aot.blueprint import Blueprint
from ninetoothed_spec.aot.specs import Alignment, Purpose, Spec
from ninetoothed_spec.arith.formula import Evaluation
from ninetoothed_spec.arith.polynomial import ZERO, Polynomial, Variable, product
from ninetoothed_spec.compiler import workload
from ninetoothed_spec.compiler.build import Variant
from ninetoothed_spec.compiler.checks import dims_of, last_offset
from ninetoothed_spec.compiler.choose import scheduled
from ninetoothed_spec.compiler.program import Check
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.guards.formulas import PROGRAMS, last_of
from ninetoothed_spec.guards.predicates import Nonnegative
from ninetoothed_spec.ir.expr import Param, evaluate
from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.passes.rows import Row
from ninetoothed_spec.passes.survey import Survey, survey_of

_TYPICAL_SIZE = 2**20

# One more than a multiple of any tile, which is the least that padding can count on.
_RAGGED_SIZE, _BETWEEN_SIZES = 4097, 1024


_ROWS = {
    **{f"rows_to_{length}": (length, 2**16) for length in (128, 1024, 4096, 16384)},
    **{f"programs_to_{2 * count}": (2**17, count) for count in (8, 128, 4096)},
}
"""Examples of a row's length and of the number of programs, in the dispatcher's order."""

_EMPTIEST_TILE = 8
"""A row that fills less than one part in this many of a tile takes another variant."""

_Build = Callable[[Schedule], Variant]


def workload_of(
    blueprint: Blueprint, values: Mapping[str, int], is_large: bool
) -> workload.Workload:
    return workload.Workload(
        values, blueprint.num_warps, is_large, may_regroup=blueprint.may_regroup
    )


def for_large_calls(
    spec: Spec, plain: Variant, build: _Build, blueprint: Blueprint
) -> tuple[Variant, tuple[Check, ...]]:
    """The scheduled variant, and tests of the sizes if a smaller call should not take it."""
    values = _typical_call(spec, plain)

    def with_tails(schedule: Schedule) -> Variant:
        walk = tuple(axis._replace(is_whole=False) for axis in schedule.walk)
        # A chain of loads is slow to build, so only the likeliest layouts get one.
        opening = schedule.opening if spec.purpose is Purpose.GIVEN or spec.is_usual else None

        # A product has variants of its own for that.
        spreads = schedule.spreads and "dot" not in plain.kernel.flow.names

        return build(dataclasses.replace(schedule, walk=walk, opening=opening, spreads=spreads))

    small, large = (
        scheduled(plain, with_tails, workload_of(blueprint, values, is_large))[0]
        for is_large in (False, True)
    )

    if large.facts.schedule.moves_rows:
        return large, _suited(large, build, values)

    if small is not plain or len(large.guard) == len(plain.guard):
        return large, ()

    return large, as_checks([spare_elements(large)], large)


def has_rows(plain: Variant) -> bool:
    """Whether it has a loop that may get new tiles."""
    survey = survey_of(plain) if plain.kernel.flow.loops else ""

    return isinstance(survey, Survey) and any(isinstance(row, Row) for row in survey.rows.values())


def for_rows(
    spec: Spec, plain: Variant, build: _Build, blueprint: Blueprint
) -> Iterator[tuple[str, Variant, tuple[Check, ...]]]:
    """For a kernel that loops along rows, the variants for short rows and for few, by name."""
    if not has_rows(plain) or isinstance(survey := survey_of(plain), str):
        return

    lengths = [row.length for row in survey.rows.values() if not isinstance(row, str)]
    earlier = set()

    for name, (length, programs) in _ROWS.items():
        values = _typical_call(spec, plain)

        for extent, size in ((survey.grid, programs), (lengths[0], length)):
            sizes = dict.fromkeys(atom.name for atom in extent.walk() if isinstance(atom, Variable))
            values |= dict.fromkeys(sizes, 2)
            values |= {last: max(2 * size >> len(sizes), 2) for last in list(sizes)[-1:]}

        variant = scheduled(plain, build, workload_of(blueprint, values, is_large=True))[0]
        schedule = variant.facts.schedule
        is_own = schedule.parts > 0 or any(pace.is_whole for pace in schedule.paces)

        if is_own and schedule not in earlier:
            earlier.add(schedule)

            yield name, variant, _suited(variant, build, values)


def _typical_call(spec: Spec, plain: Variant) -> dict[str, int]:
    parameters, oddness = plain.kernel.signature.parameters, spec.alignment is not Alignment.ROWS

    return {
        name: _TYPICAL_SIZE ** (1 if p.role is Role.SIZE else len(parameters) - p.dim) + oddness
        for name, p in parameters.items()
        if p.dim is not None
    }


def _suited(variant: Variant, build: _Build, example: Mapping[str, int]) -> tuple[Check, ...]:
    """That a call fills the new tiles, and has as few programs as a split was meant for."""
    schedule = variant.facts.schedule
    survey = survey_of(build(Schedule(opening=schedule.opening, spreads=schedule.spreads)))
    assert isinstance(survey, Survey)
    rows, spares = list(survey.rows.values()), [spare_elements(variant)]

    for pace in schedule.paces:
        row = rows[pace.loop]
        assert not isinstance(row, str)
        spares.append(row.length - pace.size * max(schedule.parts, 1) // _EMPTIEST_TILE)

    if schedule.group:
        spares.append(survey.grid - schedule.group.size)

    if schedule.parts > 0:
        spares.append(-survey.grid + 2 * survey.grid.evaluate(example))

    return as_checks(spares, variant)


def spare_elements(variant: Variant) -> Polynomial:
    tensors = dict.fromkeys(access.argument for access in variant.original.accesses)

    return sum((product(variant.facts.sizes[t]) for t in tensors), ZERO) - workload.LARGE_CALL


def as_checks(spares: Iterable[Polynomial], variant: Variant) -> tuple[Check, ...]:
    tests = map(Nonnegative, spares)

    return tuple(Check(t.text(variant.kernel.signature.spell), t.condition) for t in tests)


def ragged_call(plain: Variant) -> dict[str, Any]:
    """Dense, large tensors with unaligned rows, whose sizes are equal only where the hint's are."""
    kernel, values = plain.original, dict[str, Any](plain.facts.constants)
    groups = {dim: min(group) for group in plain.facts.hint.equal_sizes for dim in group}
    numbers: dict[tuple[str, int], int] = {}

    for tensor, sizes in kernel.sizes.items():
        for dim, size in enumerate(sizes):
            new = _RAGGED_SIZE + _BETWEEN_SIZES * len(numbers) if dim + 2 >= len(sizes) else 2
            number = numbers.setdefault(groups.get((tensor, dim), (tensor, dim)), new)
            values |= {size.name: number} if isinstance(size, Param) else {}

    for position, (pointer, _) in enumerate(plain.facts.premises.dtypes):
        tensor, step = str(kernel.signature.parameters[pointer].argument), 1

        for size_formula, stride in reversed(dims_of(kernel, tensor)):
            values[stride], step = step, step * Evaluation(values)(size_formula)

        values[pointer] = position << 48
        values[last_of(pointer)] = Evaluation(values)(last_offset(kernel, tensor))

    return values | {PROGRAMS: evaluate(kernel.grid, values) or 0}
