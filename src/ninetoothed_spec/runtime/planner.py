"""The first call of a layout: selecting, tuning, and falling back after a fault."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ninetoothed_spec.guards.resolve import check_tiled_dims, resolve
from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.ir.effects import find_effects, unknown_effects
from ninetoothed_spec.ir.read import read_kernel
from ninetoothed_spec.ir.signature import Signature, UnsupportedKernelError
from ninetoothed_spec.mode import Mode, current_mode, warn_of_fault
from ninetoothed_spec.runtime.call import Call
from ninetoothed_spec.runtime.footprint import partial_outputs
from ninetoothed_spec.runtime.launch import Launcher, Plan
from ninetoothed_spec.runtime.memory import Snapshot
from ninetoothed_spec.runtime.selection import (
    Selection,
    Selector,
    reject_wide_tensors,
    stock_selection,
)
from ninetoothed_spec.runtime.tuning import UNUSABLE, tune
from ninetoothed_spec.runtime.verify import run_verified
from ninetoothed_spec.stock.generate import Config, Stock

_Choose = Callable[[dict[str, Any], int], Selection]


class Planner:
    def __init__(self, stock: Stock, signature: Signature, hint: TilingHint | None) -> None:
        self._stock = stock
        self._signature = signature
        self._hint = hint and resolve(hint, signature.arguments)
        self._has_warned = False
        self._obstacle = ""
        self.launcher = Launcher(stock)
        self.effects = unknown_effects(signature)
        self.selector: Selector | None = None

        try:
            kernel = read_kernel(stock.tree, stock.name, stock.arguments)
            self.effects = find_effects(kernel)
        except UnsupportedKernelError as error:
            self._obstacle = str(error)
        except Exception as error:
            self._obstacle = self._fault(error)
        else:
            check_tiled_dims(self._hint or TilingHint(), kernel)
            self.selector = Selector(kernel, self._hint)

    def preview(self, call: Call) -> Plan:
        """The plan for the first configuration."""
        self._check_tiles(call)

        return self._plan(call, self._select, self._stock.configs[0])

    def run(self, call: Call) -> Plan:
        """Launch ``call`` once, and return the plan for its layout."""
        self._check_tiles(call)

        # The interpreter can fail halfway through a kernel; a compiler fails before it.
        may_rerun = self.launcher.is_interpreted or len(self._stock.configs) > 1
        values = dict(zip(self._signature.parameters, call.values)) if may_rerun else {}
        snapshot = Snapshot(values, self.effects, self._partial_outputs(call))
        hits = []

        def select(values: dict[str, Any], grid: int) -> Selection:
            selection = self._select(values, grid)
            hits.append(selection.hit)

            return selection

        try:
            return self._tune_and_run(call, select, snapshot)
        except Exception as error:
            is_fault = not isinstance(error, UNUSABLE)

            if not any(hits) or (is_fault and current_mode().raises_faults):
                raise

            failure = error

        # If the stock kernel fails too, the error is the application's own.
        snapshot.restore()
        reason = f"the variant failed ({type(failure).__name__}: {failure})"
        plan = self._tune_and_run(call, lambda v, grid: self._fall_back(v, grid, reason), snapshot)

        if is_fault:
            self._fault(failure)

        return plan

    def _partial_outputs(self, call: Call) -> set[str]:
        if self.selector is None or len(self._stock.configs) == 1:
            return set()

        distinct = {config.block_sizes: config for config in self._stock.configs}.values()
        launches = [(self._values(call, c), call.grid(dict(c.block_sizes))[0]) for c in distinct]

        return partial_outputs(self.selector.kernel, launches)

    def _tune_and_run(self, call: Call, choose: _Choose, snapshot: Snapshot) -> Plan:
        configs = self._stock.configs

        if len(configs) > 1 and call.grid(dict(configs[0].block_sizes))[0] > 0:
            plan = tune(self._stock, lambda c: self._plan(call, choose, c), call.values, snapshot)
        else:
            plan = self._plan(call, choose, configs[0])

        if plan.selection.hit and current_mode() is Mode.VERIFY:
            reference = self._plan(call, functools.partial(self._fall_back, reason=""), plan.config)
            run_verified(
                self._stock.name, self._signature, self.effects, plan, reference, call.values
            )
        else:
            plan.run(call.values)

        return plan

    def _values(self, call: Call, config: Config) -> dict[str, Any]:
        return dict(zip(self._signature.parameters, call.values), **dict(config.block_sizes))

    def _check_tiles(self, call: Call) -> None:
        if self.selector is not None:
            self.selector.check_tiles(self._values(call, self._stock.configs[0]))

    def _plan(self, call: Call, choose: _Choose, config: Config) -> Plan:
        values = self._values(call, config)
        (grid,) = call.grid(dict(config.block_sizes))

        return self.launcher.plan(choose(values, grid), config, values, grid)

    def _select(self, values: dict[str, Any], grid: int) -> Selection:
        if self.selector is None:
            reject_wide_tensors(self._signature, values, self._obstacle)

            return stock_selection(self._hint, self._obstacle)

        try:
            return self.selector.select(values, grid)
        except Exception as error:
            return self._fall_back(values, grid, self._fault(error))

    def _fall_back(self, values: dict[str, Any], grid: int, reason: str) -> Selection:
        assert self.selector is not None

        return self.selector.fall_back(values, grid, reason)

    def _fault(self, error: Exception) -> str:
        if current_mode().raises_faults:
            raise error

        if not self._has_warned:
            self._has_warned = True
            warn_of_fault(self._stock.name, error)

        return f"a fault in the library ({type(error).__name__}: {error})"
