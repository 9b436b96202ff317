"""Turns a call that was seen into examples, whose programs also take calls of other sizes.

A program relies on whatever its call happens to have, such as a length that the tile divides.
An example has awkward numbers for the sizes that are likely to change. A poor guess costs
only speed, since each program has its guard.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.guards.equal_sizes import expected_equal_sizes
from ninetoothed_spec.guards.tiles import ALIGNMENT, dims_in, find_tilings
from ninetoothed_spec.hint import Dim, TilingHint
from ninetoothed_spec.ir.expr import Param, evaluate
from ninetoothed_spec.ir.signature import NUMBERS
from ninetoothed_spec.runtime.binder import Binder
from ninetoothed_spec.runtime.frozen.sketch import Sketch, size_names
from ninetoothed_spec.runtime.keys import typing_of
from ninetoothed_spec.runtime.selection import Variants

_FEW = 7
"""What a batch of one becomes."""

# A number that 16 divides at all of these sizes is taken to be aligned at any.
_SAMPLES = (37, 331, 1001)

_Group = tuple[Dim, ...]


class Example(NamedTuple):
    """:param changing: The sizes and strides that its program should not rely on.
    :param samples: The example, and calls that differ from it in all that may change.
    """

    call: Call
    changing: frozenset[str]
    samples: tuple[Call, ...]


class Examples:
    """Those for one call. The sizes that were equal in all calls change together, as a group.

    A size is *inner* if it is a tensor's contiguous dim or has to match one. Vector loads depend
    on those, and they seldom change.

    :param seen: The calls of the same typing.
    """

    def __init__(
        self, variants: Variants, binder: Binder, sketch: Sketch, seen: Sequence[Call]
    ) -> None:
        self._variants, self._binder, self._sketch = variants, binder, sketch
        self._call = call = sketch.bound(binder)
        self._signature = signature = call.signature
        self._numbers = signature.with_role(*NUMBERS)
        self._varied = {n for n in self._numbers if len({c.values[n] for c in (call, *seen)}) > 1}
        live, names = variants.live(call.values), size_names(signature)
        self._names = names
        used = {signature.parameters[pointer].argument for pointer in live.effects.indexed}
        written = {signature.parameters[pointer].argument for pointer in live.effects.writes}
        self._sizes = sizes = {dim: call.values[each[0]] for dim, each in names.items()}
        hint = variants.inferred(call.numbers(sketch.schedule))
        inner = self._with_matches(dim for dim in hint.contiguous_dims if dim[0] in used)
        leading = self._with_matches(dim for dim in sizes if dim[1] == 0)
        likely = {dim for dim in sizes if names[dim][0] in self._varied} | self._tiled()
        groups: dict[Hashable, list[Dim]] = {}

        for dim, (name, *_) in names.items():
            history = tuple(each.values[name] for each in (call, *seen))
            groups.setdefault((history, dim in inner, sizes[dim] > 1 or dim in leading), []).append(
                dim
            )

        def may_change(group: _Group) -> bool:
            fixed = [n for d in group for n in names[d] if signature.parameters[n].is_constexpr]
            is_steady = group[0] in inner and self._varied.isdisjoint(fixed)

            return not fixed or (variants.freeable.issuperset(fixed) and not is_steady)

        free = list(filter(may_change, map(tuple, groups.values())))
        ratios = (d for d in variants.kernel.divisions if isinstance(d.left, Param))
        self._in_ratios = {dim for ratio in ratios for dim in dims_in(variants.kernel, ratio)}
        self._inner = [g for g in free if g[0] in inner]
        self._others = [g for g in free if g[0] not in inner and sizes[g[0]] > 1]
        self._outer = [g for g in self._others if not (likely | leading).isdisjoint(g)]
        self._ones = [
            group
            for group in free
            if sizes[group[0]] == 1 and group[0] in leading
            if any(dim[0] in written or names[dim][0] in self._varied for dim in group)
        ]

    def exact(self) -> Example:
        return self._example([])

    def of_other_lengths(self) -> Example:
        return self._example(self._outer)

    def of_other_batches(self) -> Example | None:
        """A size of 1 takes much work away, so the other examples keep it."""
        return self._example([*self._outer, *self._ones]) if self._ones else None

    def of_other_strides(self) -> Example:
        """Also since a batch of one does not show whether a tensor is broadcast along it."""
        return self._example([*self._outer, *self._ones], gap=ALIGNMENT)

    def of_other_widths(self) -> Example | None:
        return self._example([*self._outer, *self._ones, *self._inner]) if self._inner else None

    def _example(self, groups: Sequence[_Group], gap: int = 0) -> Example:
        sizes: dict[Dim, int] = {}
        changed: list[_Group] = []

        for group in groups:
            tried = sizes | dict.fromkeys(group, self._awkward(group, {**self._sizes, **sizes}))

            if (call := self._resized(tried)) and self._is_faithful(call):
                sizes, changed = tried, [*changed, group]

        def samples(groups: Iterable[_Group]) -> list[Call]:
            """A ratio of sizes, such as the heads that share keys, has to stay as it is."""
            free = [group for group in groups if self._in_ratios.isdisjoint(group)]
            numbers = (zip(free, itertools.count(base, 2)) for base in _SAMPLES)
            others = ({dim: size for group, size in each for dim in group} for each in numbers)

            return [call for other in others if (call := self._resized(sizes | other, gap))]

        call = self._resized(sizes, gap) or self._call
        moved = (
            name
            for other in (self._call, *samples(changed))
            for name in self._numbers
            if other.values[name] != call.values[name]
        )
        named = (name for group in changed for dim in group for name in self._names[dim])
        changing = frozenset({*moved, *named, *self._varied})

        return Example(call, changing, (call, *samples(dict.fromkeys([*changed, *self._others]))))

    def _awkward(self, group: _Group, sizes: Mapping[Dim, int]) -> int:
        """The nearest odd number that is no other group's."""
        size, taken = sizes[group[0]], {n for dim, n in sizes.items() if dim not in group}
        below = range((size - 1) | 1, 2, -2)
        odd = itertools.chain(below, itertools.count(size | 1 if size > 1 else _FEW, 2))

        return next(number for number in odd if number not in taken)

    def _is_faithful(self, call: Call) -> bool:
        """Whether the sizes still fit together, as those of a window and its output must."""

        def relations(call: Call) -> tuple[Hashable, TilingHint]:
            hint = self._variants.inferred(call.numbers(self._sketch.schedule))

            return typing_of(call, self._variants.freeable), hint

        (old_typing, old), (new_typing, new) = relations(self._call), relations(call)

        return (
            old_typing == new_typing
            and new.covers_grid >= old.covers_grid
            and new.covers_indices >= old.covers_indices
            and set(new.scaled_sizes) >= set(old.scaled_sizes)
        )

    def _resized(self, sizes: Mapping[Dim, int], gap: int = 0) -> Call | None:
        """``None`` if no such call can be made."""
        with contextlib.suppress(ArithmeticError, RuntimeError):
            call = self._sketch.resized(self._signature, sizes, gap).bound(self._binder)

            return call if call.programs(self._sketch.schedule) > 0 else None

        return None

    def _with_matches(self, dims: Iterable[Dim]) -> set[Dim]:
        kernel, given = self._variants.kernel, set(dims) & self._sizes.keys()

        return given | {
            dim
            for group in expected_equal_sizes(kernel, kernel.sizes)
            for dim in group
            if any(self._sizes.get(dim) == self._sizes[other] for other in given & group)
        }

    def _tiled(self) -> set[Dim]:
        """The dims that blocks may or may not divide. A convolution's are better as constants."""
        kernel, values = self._variants.kernel, self._call.named(self._sketch.schedule)

        return {
            dim
            for tiling in find_tilings(kernel)
            if (evaluate(tiling.step, values) or 1) > 1 and not dims_in(kernel, tiling.step)
            if len(tiling.dims) == 1 or "dot" not in kernel.flow.names
            for dim in tiling.dims
        }
