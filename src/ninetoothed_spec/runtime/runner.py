"""What a kernel has learnt from its calls. Equal kernels share one."""

from __future__ import annotations

import ast
import contextlib
import functools
import logging
import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from triton.errors import TritonError

from ninetoothed_spec.collector import uncollected
from ninetoothed_spec.compiler.call import Call, described
from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.ir.read import find_functions
from ninetoothed_spec.ir.signature import read_signature
from ninetoothed_spec.mode import FrozenError, current_mode
from ninetoothed_spec.recent import Recent
from ninetoothed_spec.runtime import selection
from ninetoothed_spec.runtime.binder import Binder
from ninetoothed_spec.runtime.fallbacks import Fallbacks
from ninetoothed_spec.runtime.frozen.dispatcher import Dispatcher
from ninetoothed_spec.runtime.frozen.state import STATE
from ninetoothed_spec.runtime.jagged import Stores
from ninetoothed_spec.runtime.launch import Bound
from ninetoothed_spec.runtime.layout import MAX_LAYOUTS, Layout, layout_of
from ninetoothed_spec.runtime.planner import Planner
from ninetoothed_spec.runtime.recent_programs import RecentPrograms
from ninetoothed_spec.runtime.repeats import Repeats
from ninetoothed_spec.stock.cpu import has_device
from ninetoothed_spec.stock.generate import Stock
from ninetoothed_spec.stock.identity import Identity
from ninetoothed_spec.tally import outcome_of
from ninetoothed_spec.tuning.timing import UNUSABLE

RUNNERS: weakref.WeakSet[Runner] = weakref.WeakSet()


class Runner:
    """:param written: The arguments that the kernel may write, if they are known.
    :ivar launch_known: Launches a known layout, from C if it can, and says whether it did.
    """

    def __init__(
        self,
        stock: Stock,
        hint: TilingHint | None,
        identity: Identity,
        without: frozenset[str] = frozenset(),
        written: frozenset[str] | None = None,
    ) -> None:
        function, launcher, _ = find_functions(ast.parse(stock.outline))
        self.stock = stock
        self.hint = hint
        self.identity = identity
        self.signature = read_signature(function, launcher, stock.arguments)
        self.planner = Planner(stock, self.signature, hint, identity, without)
        self.binder = Binder(stock.name, launcher, self.signature)
        self.dispatcher = Dispatcher(self.planner, self.binder)
        self.account = self.planner.loader.account
        self.written = self._find_written() if written is None else written
        self.launch_known: Callable[..., bool] = lambda args, kwargs: False
        self._settled: Recent[Layout, Bound] = Recent(MAX_LAYOUTS)
        self._provisional: Recent[Layout, int] = Recent(MAX_LAYOUTS)
        self._stores = Stores(self.signature, self.written)
        self._recent = RecentPrograms(self.planner, self.binder)
        self._repeats = Repeats(self.signature, self.account)
        self._fallbacks = Fallbacks(self.planner)
        self._lock = threading.RLock()
        RUNNERS.add(self)

    def launch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """For a call that ``launch_known`` has left."""
        call = self.binder.bind(args, kwargs)

        if self.binder.has_foreign_values(call):
            # Such as `triton.reinterpret`, of which only Triton knows what it needs.
            self.check(args, kwargs)
            self.account.count("fallbacks")
            self.account.log("falls back to the stock launcher, since an argument has no layout")
            self.stock.launch(*args, **kwargs)
            self._stores.note(call.arguments)

            return

        if not self.stock.is_interpreted and not has_device():
            self.check(args, kwargs)

            raise RuntimeError(
                f"`{self.stock.name}` cannot run, since Triton found no GPU. To run on the "
                "CPU, set TRITON_INTERPRET=1 before Triton is imported."
            )

        direct = self.planner.direct

        if not (direct and direct.is_jagged and direct.launch(direct.operands(call), {})):
            self._run(call)

        self._stores.note(call.arguments)

    def preview(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Bound, bool]:
        """What a call would run, and whether tuning may yet pick another schedule."""
        call = self.check(args, kwargs)
        layout = layout_of(call)

        with self._lock:
            recurs = self._recurs(layout)
            known = (
                self._settled.get(layout)
                or (STATE.is_frozen and self.dispatcher.choose(call, is_preview=True))
                or self._recent.like(call, is_preview=True)
                or self.planner.recall(call, layout, recurs)
            )

            return (known, False) if known else self.planner.preview(call, recurs)

    def check(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        call = self.binder.bind(args, kwargs)
        self.binder.check(call, self.planner.effects_of(call), needs_device=False)

        return call

    def forget(self) -> None:
        """After the cache was cleared."""
        with self._lock:
            self._settled.clear()
            self._recent.clear()
            self._repeats.clear()
            self.planner.forget()
            self.dispatcher.forget()

    def _run(self, call: Call) -> None:
        direct, layout, is_frozen = self.planner.direct, layout_of(call), STATE.is_frozen

        if (bound := self._settled.get(layout)) is not None:
            bound.run(call)
        elif is_frozen:
            bound = self._serve(call, layout)
        else:
            with self._waiting(call):
                bound = self._first_call(call, layout, may_time=True)

        self.account.count(outcome_of(bound.program.hit))

        if self.stock.is_interpreted or not (is_frozen or self._settled.get(layout) is bound):
            return

        if direct is None:
            with self.planner.boundary():
                if self._repeats.remember(call, bound):
                    self.launch_known = self._stores.watching(self._repeats.launch, call.arguments)
        elif key := direct.key(call):
            with self.planner.boundary():
                if entry := bound.entry(call):
                    direct.remember(key, entry)

                    if not direct.is_jagged:
                        self.launch_known = self._stores.watching(direct.launch, call.arguments)

    @contextlib.contextmanager
    def _waiting(self, call: Call) -> Iterator[None]:
        with self.account.waiting(functools.partial(described, call)), self._lock, uncollected():
            yield

    def _find_written(self) -> frozenset[str]:
        parameters, writes = self.signature.parameters, self.planner.effects.writes

        return frozenset(filter(None, (parameters[name].argument for name in writes)))

    def _serve(self, call: Call, layout: Layout) -> Bound:
        if call.programs(self.stock.configs[0]) <= 0:
            with self._lock:
                return self._first_call(call, layout, may_time=False)

        if (bound := self.dispatcher.choose(call, STATE.background)) is None:
            with self._waiting(call):
                if (bound := self.dispatcher.choose(call) or self._compile_for(call)) is None:
                    return self._first_call(call, layout, may_time=False)

        self.planner.launch(bound, call)
        self._log_fallback(bound)

        return bound

    def _compile_for(self, call: Call) -> Bound | None:
        """For a call that no program of the frozen kernel takes."""
        self.binder.check(call, self.planner.effects_of(call), not self.stock.is_interpreted)
        self.planner.check_tiles(call)
        self.account.count("unserved")
        self.account.log("is frozen, and has no program", logging.WARNING)

        if current_mode().raises_faults:
            raise FrozenError(
                f"`{self.stock.label}` is frozen, and has no program for {described(call)}. Make "
                "a call with these dtypes and constants before `freeze()`."
            )

        self.dispatcher.cover_call(call)

        return self.dispatcher.choose(call)

    def _log_fallback(self, bound: Bound) -> None:
        if not bound.program.hit and bound.grid > 0:
            misses = (r.reason for r in bound.program.remarks if r.pass_name == "guard")
            self.account.log(f"falls back to `{bound.program.name}`, since {next(misses, '')}")

    def _recurs(self, layout: Layout) -> bool:
        return self._provisional.get(layout, 0) >= selection.CALLS_BEFORE_CONSTANTS

    def _first_call(self, call: Call, layout: Layout, may_time: bool) -> Bound:
        if bound := self._run_known(call, self._recent.like):
            self._settled[layout] = bound

            return bound

        self.planner.history.add(call.values)
        recurs = self._recurs(layout)
        recall = functools.partial(self.planner.recall, layout=layout, recurs=recurs)
        bound, is_settled = self._run_known(call, recall), True

        if bound is None:
            bound, is_settled = self._check_and_run(call, layout, recurs, may_time)

            with self.planner.boundary():
                if is_settled and not bound.program.is_provisional:
                    self._recent.add(call, bound.program)

        calls = self._provisional.pop(layout, 0) + 1

        if bound.program.is_provisional:
            self._provisional[layout] = calls
        elif is_settled:
            self._settled[layout] = bound

        self._log_fallback(bound)

        with self.planner.boundary():
            if bound.grid > 0:
                self.dispatcher.seen.add(call, bound.program.schedule)

        return bound

    def _run_known(self, call: Call, find: Callable[[Call], Bound | None]) -> Bound | None:
        """An earlier call like it passed the checks, but for where a CPU tensor lies."""
        is_on_host = any(tensor.is_cpu and tensor.numel() for tensor in call.tensors.values())

        if is_on_host and not self.stock.is_interpreted:
            return None

        if (bound := find(call)) is None:
            return None

        try:
            self.planner.launch(bound, call)
        except UNUSABLE:
            return None

        return bound

    def _check_and_run(
        self, call: Call, layout: Layout, recurs: bool, may_time: bool
    ) -> tuple[Bound, bool]:
        effects, needs_device = self.planner.effects_of(call), not self.stock.is_interpreted
        self.binder.check(call, effects, needs_device)

        try:
            return self._fallbacks.run(call, layout, recurs, may_time)
        except TritonError:
            # A tensor passed for a scalar might have been a pointer. Now it is the likely cause.
            self.binder.check(call, replace(effects, numbers=effects.mentioned), needs_device)

            raise
