"""The kernel object that users call."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from torch.compiler import is_compiling
from triton.errors import TritonError

from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.ir.read import find_functions
from ninetoothed_spec.ir.signature import read_signature
from ninetoothed_spec.runtime.call import Binder, Call
from ninetoothed_spec.runtime.choice import Occasion
from ninetoothed_spec.runtime.direct import Direct, direct_launch
from ninetoothed_spec.runtime.launch import Plan
from ninetoothed_spec.runtime.layout import compile_describe
from ninetoothed_spec.runtime.planner import Planner
from ninetoothed_spec.runtime.recurrence import CALLS_BEFORE_CONSTANTS
from ninetoothed_spec.tally import TALLY
from ninetoothed_spec.runtime.tracing.tracer import Tracer
from ninetoothed_spec.stock.cpu import has_device
from ninetoothed_spec.stock.generate import Stock
from ninetoothed_spec.stock.identity import Identity

MAX_PLANS = 4096
"""Layouts remembered per kernel. The oldest is forgotten, and planned again if it returns."""

HANDLES: weakref.WeakSet[Handle] = weakref.WeakSet()


class Handle:
    """Like NineToothed's handle, whose ``_kernel``, ``_launch`` and ``_source`` it keeps."""

    def __init__(self, stock: Stock, hint: TilingHint | None) -> None:
        self._kernel = stock.function
        self._launch = stock.launch
        self._source = stock.path

        function, launcher, _ = find_functions(stock.tree)
        identity = Identity(stock, hint)
        keywords = [node.arg for node in launcher.args.args]
        self.signature = read_signature(function, launcher, stock.arguments)
        self.hint = hint
        self.digest = identity.digest
        self.stock = stock
        self._binder = Binder(stock.name, launcher, self.signature)
        self.describe = compile_describe(launcher, self.signature)
        self.planner = Planner(stock, self.signature, hint, identity)
        self._tracer = Tracer(
            self, stock.name, identity.digest, keywords, self.signature, self.planner.effects
        )
        self._plans: dict[Hashable, Plan] = {}
        self._direct: dict[Hashable, Direct] = {}
        self._calls: dict[Hashable, int] = {}
        self._lock = threading.RLock()
        HANDLES.add(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Handle:
        return self

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        if is_compiling():
            self._tracer.record(self, args, kwargs)
        else:
            self.launch(args, kwargs)

    def launch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Run now, even while PyTorch compiles."""
        try:
            layout, operands = self.describe(args, kwargs)
            direct = self._direct.get(layout)
        except Exception:
            if not self._binder.has_foreign_values(self.check(args, kwargs)):
                raise

            # Such as `triton.reinterpret`, of which only Triton knows what it needs.
            TALLY["fallbacks"] += 1

            return self._launch(*args, **kwargs)

        key = layout

        while direct is not None:
            if direct(operands):
                return None

            direct = self._direct.get(key := (key,))

        return self._launch_through_triton(layout, self._binder.bind(args, kwargs))

    def preview(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Plan, bool]:
        """The plan for a call, and whether tuning may yet pick another configuration."""
        call = self.check(args, kwargs)
        layout, _ = self.describe(args, kwargs)

        with self._lock:
            key, plan = self._find(layout, call)

            return (plan, False) if plan else self.planner.preview(call, self._occasion(key))

    def forget_tuning(self) -> None:
        with self._lock:
            if self.planner.tuner is not None:
                self.planner.tuner.results.clear()
                self._plans.clear()
                self._direct.clear()

    def check(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        call = self._binder.bind(args, kwargs)
        self._binder.check(call, self.planner.effects_of(call), needs_device=False)

        return call

    def _find(self, layout: Hashable, call: Call) -> tuple[Hashable, Plan | None]:
        """A layout does not say whether tensors overlap, so it may have a second plan."""
        key = layout

        while (plan := self._plans.get(key)) is not None and not plan.suits(call.values):
            key = (key,)

        return key, plan

    def _occasion(self, key: Hashable) -> Occasion:
        recurs = self._calls.get(key, 0) >= CALLS_BEFORE_CONSTANTS

        return Occasion.RECURRING if recurs else Occasion.RARE

    def _launch_through_triton(self, layout: Hashable, call: Call) -> None:
        key, plan = self._find(layout, call)

        if plan is not None:
            plan.run(call.values)
        else:
            with self._lock:
                plan, is_settled = self._check_and_run(call, self._occasion(key))
                calls = self._calls.pop(key, 0) + 1

                if plan.selection.awaits_constants:
                    _put(self._calls, key, calls)
                elif is_settled:
                    self._direct.pop(_put(self._plans, key, plan), None)

        TALLY[plan.outcome] += 1

        if self._plans.get(key) is plan and key not in self._direct:
            with self.planner.boundary():
                direct = direct_launch(plan, self.signature, call.values)

                with self._lock:
                    if direct and self._plans.get(key) is plan:
                        self._direct[key] = direct

    def _check_and_run(self, call: Call, occasion: Occasion) -> tuple[Plan, bool]:
        needs_device = not self.planner.launcher.is_interpreted

        if needs_device and not has_device():
            raise RuntimeError(
                f"`{self.stock.name}` cannot run, since Triton found no GPU. To run on the "
                "CPU, set TRITON_INTERPRET=1 before Triton is imported."
            )

        effects = self.planner.effects_of(call)
        self._binder.check(call, effects, needs_device)

        try:
            return self.planner.run(call, occasion)
        except TritonError:
            # A tensor passed for a scalar might have been a pointer. Now it is the likely cause.
            self._binder.check(call, replace(effects, numbers=effects.mentioned), needs_device)

            raise


def _put(table: dict[Hashable, Any], key: Hashable, value: Any) -> Hashable:
    """Gives the key that had to make room, if any."""
    table[key] = value

    if len(table) <= MAX_PLANS:
        return None

    oldest: Hashable = next(iter(table))
    del table[oldest]

    return oldest
