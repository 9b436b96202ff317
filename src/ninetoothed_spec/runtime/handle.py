"""The kernel object that users call."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any

from triton.errors import TritonError

from ninetoothed_spec.guards.resolve import check_tiled_dims, resolve
from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.ir.effects import find_effects, unknown_effects
from ninetoothed_spec.ir.read import find_functions, read_kernel
from ninetoothed_spec.ir.signature import UnsupportedKernelError, read_signature
from ninetoothed_spec.mode import Mode, current_mode, warn_of_fault
from ninetoothed_spec.runtime.call import Binder, Call
from ninetoothed_spec.runtime.footprint import partial_outputs
from ninetoothed_spec.runtime.launch import Launcher, Plan
from ninetoothed_spec.runtime.memory import Snapshot
from ninetoothed_spec.runtime.selection import (
    Selection,
    Selector,
    reject_wide_tensors,
    stock_selection,
)
from ninetoothed_spec.runtime.tally import TALLY
from ninetoothed_spec.runtime.tuning import UNUSABLE, tune
from ninetoothed_spec.runtime.verify import run_verified
from ninetoothed_spec.stock.cpu import has_device
from ninetoothed_spec.stock.generate import Config, Stock

MAX_PLANS = 4096
"""Layouts remembered per kernel. The oldest is forgotten, and tuned again if it returns."""

_Choose = Callable[[dict[str, Any], int], Selection]


class Handle:
    """Like NineToothed's handle, whose ``_kernel``, ``_launch`` and ``_source`` it keeps."""

    def __init__(self, stock: Stock, hint: TilingHint | None) -> None:
        self._kernel = stock.function
        self._launch = stock.launch
        self._source = stock.path

        self._stock = stock
        self.hint = hint
        self._plans: dict[Hashable, Plan] = {}
        self._lock = threading.RLock()
        self._has_warned = False
        self._launcher = Launcher(stock)

        function, launcher, _ = find_functions(stock.tree, stock.name)
        self.signature = read_signature(function, launcher, stock.arguments)
        self._binder = Binder(stock.name, launcher, self.signature)
        self._effects = unknown_effects(self.signature)
        self._selector: Selector | None = None
        self._obstacle = ""
        resolved = hint and resolve(hint, self.signature.arguments)

        try:
            kernel = read_kernel(stock.tree, stock.name, stock.arguments)
            self._effects = find_effects(kernel)
        except UnsupportedKernelError as error:
            self._obstacle = str(error)
        except Exception as error:
            self._obstacle = self._fault(error)
        else:
            check_tiled_dims(resolved or TilingHint(), kernel)
            self._selector = Selector(kernel, resolved)

    def __deepcopy__(self, memo: dict[int, Any]) -> Handle:
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        call = self._binder.bind(args, kwargs)
        layout = self._binder.layout(call)
        plan = self._plans.get(layout)

        if plan is None:
            with self._lock:
                if (plan := self._plans.get(layout)) is None:
                    self._remember(layout, self._check_and_run(call))

                    return

        plan.run(call.values)
        TALLY["hits" if plan.selection.hit else "fallbacks"] += 1

    def preview(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Plan, bool]:
        """The plan for a call, and whether tuning may yet pick another configuration."""
        call = self._binder.bind(args, kwargs)
        self._binder.check(call, self._effects.values, needs_device=False)

        with self._lock:
            if (plan := self._plans.get(self._binder.layout(call))) is not None:
                return plan, False

            self._check_tiles(call)

            return self._plan(call, self._select, self._stock.configs[0]), len(
                self._stock.configs
            ) > 1

    def _remember(self, layout: Hashable, plan: Plan) -> None:
        if len(self._plans) >= MAX_PLANS:
            del self._plans[next(iter(self._plans))]

        self._plans[layout] = plan
        TALLY["hits" if plan.selection.hit else "fallbacks"] += 1

    def _check_and_run(self, call: Call) -> Plan:
        needs_device = not self._launcher.is_interpreted

        if needs_device and not has_device():
            raise RuntimeError(
                f"`{self._stock.name}` cannot run, since Triton found no GPU. To run on the "
                "CPU, set TRITON_INTERPRET=1 before Triton is imported."
            )

        self._binder.check(call, self._effects.values, needs_device)
        self._check_tiles(call)

        try:
            return self._run_first(call)
        except TritonError:
            # A tensor passed for a scalar might have been a pointer. Now it is the likely cause.
            self._binder.check(call, frozenset(self.signature.parameters), needs_device)

            raise

    def _run_first(self, call: Call) -> Plan:
        # The interpreter can fail halfway through a kernel; a compiler fails before it.
        may_rerun = self._launcher.is_interpreted or len(self._stock.configs) > 1
        values = dict(zip(self.signature.parameters, call.values)) if may_rerun else {}
        snapshot = Snapshot(values, self._effects, self._partial_outputs(call))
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
        plan = self._tune_and_run(
            call, lambda v, grid: self._fall_back(v, grid, reason), snapshot
        )

        if is_fault:
            self._fault(failure)

        return plan

    def _partial_outputs(self, call: Call) -> set[str]:
        if self._selector is None or len(self._stock.configs) == 1:
            return set()

        distinct = {
            config.block_sizes: config for config in self._stock.configs
        }.values()
        launches = [
            (self._values(call, c), call.grid(dict(c.block_sizes))[0]) for c in distinct
        ]

        return partial_outputs(self._selector.kernel, launches)

    def _tune_and_run(self, call: Call, choose: _Choose, snapshot: Snapshot) -> Plan:
        configs = self._stock.configs

        if len(configs) > 1 and call.grid(dict(configs[0].block_sizes))[0] > 0:
            plan = tune(
                self._stock,
                lambda c: self._plan(call, choose, c),
                call.values,
                snapshot,
            )
        else:
            plan = self._plan(call, choose, configs[0])

        if plan.selection.hit and current_mode() is Mode.VERIFY:
            reference = self._plan(
                call, functools.partial(self._fall_back, reason=""), plan.config
            )
            run_verified(
                self._stock.name,
                self.signature,
                self._effects,
                plan,
                reference,
                call.values,
            )
        else:
            plan.run(call.values)

        return plan

    def _values(self, call: Call, config: Config) -> dict[str, Any]:
        return dict(
            zip(self.signature.parameters, call.values), **dict(config.block_sizes)
        )

    def _check_tiles(self, call: Call) -> None:
        if self._selector is not None:
            self._selector.check_tiles(self._values(call, self._stock.configs[0]))

    def _plan(self, call: Call, choose: _Choose, config: Config) -> Plan:
        values = self._values(call, config)
        (grid,) = call.grid(dict(config.block_sizes))

        return self._launcher.plan(choose(values, grid), config, values, grid)

    def _select(self, values: dict[str, Any], grid: int) -> Selection:
        if self._selector is None:
            reject_wide_tensors(self.signature, values, self._obstacle)

            return stock_selection(self.hint, self._obstacle)

        try:
            return self._selector.select(values, grid)
        except Exception as error:
            return self._fall_back(values, grid, self._fault(error))

    def _fall_back(self, values: dict[str, Any], grid: int, reason: str) -> Selection:
        assert self._selector is not None

        return self._selector.fall_back(values, grid, reason)

    def _fault(self, error: Exception) -> str:
        if current_mode().raises_faults:
            raise error

        if not self._has_warned:
            self._has_warned = True
            warn_of_fault(self._stock.name, error)

        return f"a fault in the library ({type(error).__name__}: {error})"
