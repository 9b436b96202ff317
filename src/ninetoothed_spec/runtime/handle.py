"""The kernel object that users call."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from typing import Any

from triton.errors import TritonError

from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.ir.read import find_functions
from ninetoothed_spec.ir.signature import read_signature
from ninetoothed_spec.runtime.call import Binder, Call
from ninetoothed_spec.runtime.launch import Plan
from ninetoothed_spec.runtime.planner import Planner
from ninetoothed_spec.runtime.tally import TALLY
from ninetoothed_spec.stock.cpu import has_device
from ninetoothed_spec.stock.generate import Stock

MAX_PLANS = 4096
"""Layouts remembered per kernel. The oldest is forgotten, and tuned again if it returns."""


class Handle:
    """Like NineToothed's handle, whose ``_kernel``, ``_launch`` and ``_source`` it keeps."""

    def __init__(self, stock: Stock, hint: TilingHint | None) -> None:
        self._kernel = stock.function
        self._launch = stock.launch
        self._source = stock.path

        function, launcher, _ = find_functions(stock.tree, stock.name)
        self.signature = read_signature(function, launcher, stock.arguments)
        self.hint = hint
        self._stock = stock
        self._binder = Binder(stock.name, launcher, self.signature)
        self._planner = Planner(stock, self.signature, hint)
        self._plans: dict[Hashable, Plan] = {}
        self._lock = threading.RLock()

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

    def preview(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Plan, bool]:
        """The plan for a call, and whether tuning may yet pick another configuration."""
        call = self._binder.bind(args, kwargs)
        self._binder.check(call, self._planner.effects.values, needs_device=False)

        with self._lock:
            if (plan := self._plans.get(self._binder.layout(call))) is not None:
                return plan, False

            return self._planner.preview(call), len(self._stock.configs) > 1

    def _remember(self, layout: Hashable, plan: Plan) -> None:
        if len(self._plans) >= MAX_PLANS:
            del self._plans[next(iter(self._plans))]

        self._plans[layout] = plan
        TALLY["hits" if plan.selection.hit else "fallbacks"] += 1

    def _check_and_run(self, call: Call) -> Plan:
        needs_device = not self._planner.launcher.is_interpreted

        if needs_device and not has_device():
            raise RuntimeError(
                f"`{self._stock.name}` cannot run, since Triton found no GPU. To run on the "
                "CPU, set TRITON_INTERPRET=1 before Triton is imported."
            )

        self._binder.check(call, self._planner.effects.values, needs_device)

        try:
            return self._planner.run(call)
        except TritonError:
            # A tensor passed for a scalar might have been a pointer. Now it is the likely cause.
            self._binder.check(call, frozenset(self.signature.parameters), needs_device)

            raise
