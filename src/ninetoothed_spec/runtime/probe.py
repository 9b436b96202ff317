"""One call of a kernel, looked at under any schedule without tuning it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch

from ninetoothed_spec.compiler.build import Variant
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.guards.width import Widths
from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.runtime.handle import Handle
from ninetoothed_spec.runtime.launch import Bound


class Probe:
    """:param recurs: Of its methods, whether the layout counts as recurring."""

    def __init__(self, handle: Handle, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        self.handle = handle
        self.planner = handle.runner.planner
        self.call = handle.runner.check(args, dict(kwargs))
        self.effects = self.planner.effects
        self.kernel = self.planner.kernel

    @cached_property
    def tuned(self) -> Schedule | None:
        tuner = self.planner.tuner

        if tuner is None:
            return self.planner.schedules[0]

        # On the interpreter a search times nothing, and its winner says nothing.
        return None if self.handle.stock.is_interpreted else tuner.recall(self.call)

    @cached_property
    def schedules(self) -> list[Schedule]:
        """The tuned one, and then those from which a search would start."""
        seeds = self.planner.tuner.space(self.call).seeds() if self.planner.tuner else []

        return list(dict.fromkeys(filter(None, [self.tuned, *seeds, self.planner.schedules[0]])))

    @cached_property
    def wraps_in_stock(self) -> bool:
        """Whether stock's own kernel would reach outside the tensors, with its 32-bit indices."""
        variants = self.planner.variants
        variant = variants and variants.fall_back(self.call, self.schedules[0], "")[1]
        widths = variant.facts.premises.widths if variant else Widths()

        return widths.index == 64 or bool(widths.far)

    def bound(self, schedule: Schedule | None = None, recurs: bool = False) -> Bound:
        self.planner.check_tiles(self.call)
        found = self.planner.select(self.call, schedule or self.schedules[0], recurs, False)

        return self.planner.bind(found[0], self.call)

    def variant(self, schedule: Schedule | None = None, recurs: bool = False) -> Variant | None:
        return self.planner.select(self.call, schedule or self.schedules[0], recurs, False)[1]

    def stock(self, schedule: Schedule | None = None) -> Bound:
        return self.planner.reference(self.call, schedule or self.schedules[0])

    def values(self, bound: Bound) -> dict[str, Any]:
        """Every parameter of the stock kernel, with the block sizes that ``bound`` has."""
        return self.call.named(bound.program.schedule)

    def tensors(self, among: frozenset[str]) -> dict[str, torch.Tensor]:
        """By the application's names."""
        parameters = self.handle.signature.parameters

        return {
            parameters[name].label: value
            for name, value in self.call.values.items()
            if name in among
            and parameters[name].role in (Role.POINTER, Role.SCALAR)
            and isinstance(value, torch.Tensor)
            and not value.is_meta
        }
