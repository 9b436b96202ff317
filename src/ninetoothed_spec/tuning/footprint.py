"""Finds the outputs of which different block sizes may write different parts."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ninetoothed_spec.ir.expr import Alias, Binary, Counter, Evaluator, Expr, Lane, ProgramId, walk
from ninetoothed_spec.ir.flow import Form, Step
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.statements import Access, Comparison

Launch = tuple[Kernel, Mapping[str, Any], int]
"""The live kernel, its parameters' values and its grid under one configuration."""

_Box = tuple[range, ...]
"""The indices that a store writes along each dim."""


def steady_outputs(launches: Iterable[Launch]) -> set[str]:
    """The pointers to which NineToothed's stores write the same elements in every launch."""
    first, *others = (set(_boxes(*launch)) for launch in launches)
    unsteady = {pointer for pointer, box in first if box is None}
    unsteady |= {pointer for other in others for pointer, _ in first ^ other}

    return {pointer for pointer, _ in first} - unsteady


def _boxes(
    kernel: Kernel, values: Mapping[str, Any], grid: int
) -> Iterator[tuple[str, _Box | None]]:
    evaluate, may_have_left = Evaluator(values), False

    def always_runs(outer: Step) -> bool:
        counter = outer.statement.counter

        return counter is not None and bool(_steps(counter, evaluate))

    # A jump late in a loop also skips the stores of later steps.
    has_jump = any(
        s.form in (Form.JUMP, Form.EXIT) for loop in kernel.flow.loops for s in loop.inner
    )

    for step in kernel.flow.all_steps:
        may_have_left |= step.form is Form.EXIT

        for store in (value for value in step.touches if value.access and value.access.is_store):
            assert store.access is not None
            is_sure = not (may_have_left or has_jump) and all(map(always_runs, step.ancestors))
            box = _box(kernel, store.access, evaluate, grid) if is_sure else None

            yield store.access.pointer, box


def _steps(counter: Counter, evaluate: Evaluator) -> range | None:
    start, stop, step = map(evaluate, (counter.start, counter.stop, counter.step))

    if start is None or stop is None or not step or not counter.reaches_stop:
        return None

    return range(start, stop, step)[:: 1 if step > 0 else -1]


def _box(kernel: Kernel, store: Access, evaluate: Evaluator, grid: int) -> _Box | None:
    terms = [term for term in store.terms if isinstance(term, Comparison)]
    limits: dict[Expr, list[tuple[bool, int | None]]] = {}

    for term in terms:
        limits.setdefault(term.left, []).append((term.is_upper, evaluate(term.right)))

    @functools.cache
    def indices(expr: Expr) -> range | None:
        found = unmasked(expr)

        for is_upper, limit in limits.get(expr, ()):
            if found is None or limit is None:
                return None

            below = len(range(found.start, limit, found.step))
            found = found[:below] if is_upper else found[below:]

        return found

    def unmasked(expr: Expr) -> range | None:
        if (number := evaluate(expr)) is not None:
            return range(number, number + 1)

        match expr:
            case ProgramId():
                return range(grid)
            case Lane(size):
                return range(evaluate(size) or 0)
            case Counter():
                return _steps(expr, evaluate)
            case Alias(_, value):
                return indices(value)
            case Binary(symbol, left, right) if _running(left).isdisjoint(_running(right)):
                first, second = indices(left), indices(right)

                return _combined(symbol, first, second) if first and second else None

        return None

    found = [indices(coordinate) if coordinate else None for coordinate in store.coordinates]
    box = tuple(filter(None, found))
    counts = map(unmasked, _running(store.offset))
    lanes = grid * math.prod(len(count or ()) for count in counts)

    # Each coordinate was taken alone. With too few lanes they cannot fill their box together.
    is_whole = all(indices(term.left) for term in terms) and lanes >= math.prod(map(len, box))
    is_whole = is_whole and _vary_alone(filter(None, store.coordinates), evaluate)
    tiles = math.prod(evaluate(size) or 0 for size in kernel.outer_sizes[store.argument])

    return box if len(box) == len(found) and is_whole and grid >= tiles else None


def _vary_alone(coordinates: Iterable[Expr], evaluate: Evaluator) -> bool:
    """Whether no two share a lane or a counter, except as different digits of one index."""
    digits = [list(_digits(coordinate, evaluate)) for coordinate in coordinates]

    return all(
        _running(first).isdisjoint(_running(second))
        or (first is second and (high <= other_low or other_high <= low))
        for one, other in itertools.combinations(digits, 2)
        for (first, low, high), (second, other_low, other_high) in itertools.product(one, other)
    )


def _digits(expr: Expr, evaluate: Evaluator) -> Iterator[tuple[Expr, float, float]]:
    """``(index, low, high)`` for each ``index % high // low`` that ``expr`` is made of."""
    if isinstance(expr, Binary) and expr.symbol in ("//", "%"):
        divisor, inner = evaluate(expr.right) or 1, list(_digits(expr.left, evaluate))
        index, low, high = inner[0] if len(inner) == 1 else (expr.left, 1, math.inf)

        if expr.symbol == "//":
            yield index, low * divisor, high
        else:
            yield index, low, min(high, low * divisor)
    elif isinstance(expr, Lane | Counter):
        yield expr, 1, math.inf
    else:
        for operand in filter(_running, expr.operands):
            yield from _digits(operand, evaluate)


def _running(expr: Expr) -> set[Expr]:
    """What ``expr`` varies with, within one program."""
    return {part for part in walk([expr]) if isinstance(part, Lane | Counter)}


def _combined(symbol: str, first: range, second: range) -> range | None:
    """The results over all pairs, if they are evenly spaced."""
    if symbol == "-":
        symbol, second = "+", range(-second[-1], 1 - second[0], second.step)

    if symbol == "+":
        fine, coarse = sorted((first, second), key=lambda each: (len(each) == 1, each.step))
        is_even = coarse.step % fine.step == 0 and coarse.step <= fine.step * len(fine)
        sums = range(first[0] + second[0], first[-1] + second[-1] + 1, fine.step)

        return sums if is_even or len(coarse) == 1 else None

    if symbol == "*":
        varying, factor = sorted((first, second), key=len, reverse=True)
        low, high = sorted((varying[0] * factor[0], varying[-1] * factor[0]))

        return (
            range(low, high + 1, abs(varying.step * factor[0]) or 1) if len(factor) == 1 else None
        )

    if len(second) > 1 or second[0] < 1 or first[0] < 0 or (first.step > 1 and len(first) > 1):
        return None

    (low, head), (high, tail) = divmod(first[0], second[0]), divmod(first[-1], second[0])

    if symbol == "//":
        return range(low, high + 1)

    if low == high:
        return range(head, tail + 1)

    return range(second[0]) if len(first) >= second[0] else None
