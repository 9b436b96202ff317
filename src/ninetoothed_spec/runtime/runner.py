"""What a kernel has learnt from its calls. Equal kernels share one."""

from __future__ import annotations

import ast
import threading
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from triton.errors import TritonError

from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.ir.read import find_functions
from ninetoothed_spec.ir.signature import read_signature
from ninetoothed_spec.recent import Recent
from ninetoothed_spec.runtime import selection
from ninetoothed_spec.runtime.binder import Binder
from ninetoothed_spec.runtime.launch import Bound
from ninetoothed_spec.runtime.layout import MAX_LAYOUTS, Layout, layout_of
from ninetoothed_spec.runtime.planner import Planner
from ninetoothed_spec.stock.cpu import has_device
from ninetoothed_spec.stock.generate import Stock
from ninetoothed_spec.stock.identity import Identity
from ninetoothed_spec.tally import TALLY, outcome_of
from ninetoothed_spec.tuning.timing import UNUSABLE

RUNNERS: weakref.WeakSet[Runner] = weakref.WeakSet()


class Runner:
    """:ivar launch_known: Launches a known layout from C, and says whether it did."""

    def __init__(
        self,
        stock: Stock,
        hint: TilingHint | None,
        identity: Identity,
        without: frozenset[str] = frozenset(),
    ) -> None:
        function, launcher, _ = find_functions(ast.parse(stock.outline))
        self.stock = stock
        self.hint = hint
        self.identity = identity
        self.signature = read_signature(function, launcher, stock.arguments)
        self.planner = Planner(stock, self.signature, hint, identity, without)
        self.binder = Binder(stock.name, launcher, self.signature)
        self.launch_known: Callable[..., bool] = lambda args, kwargs: False
        self._settled: Recent[Layout, Bound] = Recent(MAX_LAYOUTS)
        self._provisional: Recent[Layout, int] = Recent(MAX_LAYOUTS)
        self._lock = threading.RLock()
        RUNNERS.add(self)

    def launch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """For a call that ``launch_known`` has left."""
        call = self.binder.bind(args, kwargs)

        if self.binder.has_foreign_values(call):
            # Such as `triton.reinterpret`, of which only Triton knows what it needs.
            self.check(args, kwargs)
            TALLY["fallbacks"] += 1
            self.stock.launch(*args, **kwargs)

            return

        if not self.stock.is_interpreted and not has_device():
            self.check(args, kwargs)

            raise RuntimeError(
                f"`{self.stock.name}` cannot run, since Triton found no GPU. To run on the "
                "CPU, set TRITON_INTERPRET=1 before Triton is imported."
            )

        direct = self.planner.direct

        if direct and direct.is_jagged and direct.launch(direct.operands(call), {}):
            return

        if (bound := self._settled.get(layout := layout_of(call))) is not None:
            bound.run(call)
        else:
            with self._lock:
                bound = self._first_call(call, layout)

        TALLY[outcome_of(bound.program.hit)] += 1

        if direct and (key := direct.key(call)):
            with self.planner.boundary(), self._lock:
                if self._settled.get(layout) is bound and (entry := bound.entry(call)):
                    direct.remember(key, entry)
                    self.launch_known = self.launch_known if direct.is_jagged else direct.launch

    def preview(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Bound, bool]:
        """What a call would run, and whether tuning may yet pick another schedule."""
        call = self.check(args, kwargs)
        layout = layout_of(call)

        with self._lock:
            recurs = self._recurs(layout)
            known = self._settled.get(layout) or self.planner.recall(call, layout, recurs)

            return (known, False) if known else self.planner.preview(call, recurs)

    def check(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        call = self.binder.bind(args, kwargs)
        self.binder.check(call, self.planner.effects_of(call), needs_device=False)

        return call

    def forget(self) -> None:
        """After the cache was cleared."""
        with self._lock:
            self._settled.clear()
            self.planner.forget()

    def _recurs(self, layout: Layout) -> bool:
        return self._provisional.get(layout, 0) >= selection.CALLS_BEFORE_CONSTANTS

    def _first_call(self, call: Call, layout: Layout) -> Bound:
        recurs = self._recurs(layout)
        bound, is_settled = self._recall_and_run(call, layout, recurs), True

        if bound is None:
            bound, is_settled = self._check_and_run(call, layout, recurs)

        calls = self._provisional.pop(layout, 0) + 1

        if bound.program.is_provisional:
            self._provisional[layout] = calls
        elif is_settled:
            self._settled[layout] = bound

        return bound

    def _recall_and_run(self, call: Call, layout: Layout, recurs: bool) -> Bound | None:
        """An earlier call of this layout passed the checks, but for where a CPU tensor lies."""
        is_on_host = any(tensor.is_cpu and tensor.numel() for tensor in call.tensors.values())

        if is_on_host and not self.stock.is_interpreted:
            return None

        if (bound := self.planner.recall(call, layout, recurs)) is None:
            return None

        try:
            bound.run(call)
        except UNUSABLE:
            return None

        return bound

    def _check_and_run(self, call: Call, layout: Layout, recurs: bool) -> tuple[Bound, bool]:
        effects, needs_device = self.planner.effects_of(call), not self.stock.is_interpreted
        self.binder.check(call, effects, needs_device)

        try:
            return self.planner.run(call, layout, recurs)
        except TritonError:
            # A tensor passed for a scalar might have been a pointer. Now it is the likely cause.
            self.binder.check(call, replace(effects, numbers=effects.mentioned), needs_device)

            raise
