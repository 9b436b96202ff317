"""One call of a kernel, looked at under any configuration without tuning it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.runtime.choice import Occasion
from ninetoothed_spec.runtime.handle import Handle
from ninetoothed_spec.runtime.launch import Plan
from ninetoothed_spec.stock.generate import Config


class Probe:
    """:ivar configs: The tuned configuration, or else where a search would start."""

    def __init__(self, handle: Handle, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        planner, tuner = handle.planner, handle.planner.tuner
        self.handle = handle
        self.call = handle.check(args, dict(kwargs))
        self.effects = planner.effects
        self.kernel = planner.selector.kernel if planner.selector else None
        tuned = tuner.recall(self.call) if tuner else handle.stock.configs[0]

        # On the interpreter a search times nothing, and its winner says nothing.
        self.is_tuned = tuned is not None and not (tuner and planner.launcher.is_interpreted)
        seeds = tuner.space(self.call).seeds() if tuner else []
        known = [tuned] if tuned and self.is_tuned else []
        self.configs = list(dict.fromkeys([*known, *seeds, handle.stock.configs[0]]))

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
