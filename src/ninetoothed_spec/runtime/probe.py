"""One call of a kernel, looked at under any configuration without tuning it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch

from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.runtime.choice import Occasion
from ninetoothed_spec.runtime.handle import Handle
from ninetoothed_spec.runtime.launch import Plan
from ninetoothed_spec.stock.generate import Config


class Probe:
    def __init__(self, handle: Handle, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        planner = handle.planner
        self.handle = handle
        self.call = handle.check(args, dict(kwargs))
        self.effects = planner.effects
        self.kernel = planner.selector.kernel if planner.selector else None

    @cached_property
    def tuned(self) -> Config | None:
        planner = self.handle.planner

        if planner.tuner is None:
            return self.handle.stock.configs[0]

        # On the interpreter a search times nothing, and its winner says nothing.
        return None if planner.launcher.is_interpreted else planner.tuner.recall(self.call)

    @cached_property
    def configs(self) -> list[Config]:
        """The tuned configuration, and then those from which a search would start."""
        tuner = self.handle.planner.tuner
        seeds = tuner.space(self.call).seeds() if tuner else []

        return list(dict.fromkeys(filter(None, [self.tuned, *seeds, self.handle.stock.configs[0]])))

    def plan(self, config: Config | None = None, recurs: bool = False) -> Plan:
        occasion = Occasion.TUNING if recurs else Occasion.RARE

        return self.handle.planner.plan(self.call, occasion, config or self.configs[0])

    def stock_plan(self, config: Config | None = None) -> Plan:
        return self.handle.planner.stock_plan(self.call, config or self.configs[0])

    def values(self, plan: Plan) -> dict[str, Any]:
        """Every parameter of the stock kernel, with the block sizes that ``plan`` passes."""
        return dict(zip(plan.names, self.call.values + plan.numbers))

    def tensors(self, among: frozenset[str]) -> dict[str, torch.Tensor]:
        """By the application's names."""
        pairs = zip(self.handle.signature.parameters.values(), self.call.values)

        return {
            parameter.label: value
            for parameter, value in pairs
            if parameter.name in among
            and parameter.role in (Role.POINTER, Role.SCALAR)
            and isinstance(value, torch.Tensor)
            and not value.is_meta
        }
