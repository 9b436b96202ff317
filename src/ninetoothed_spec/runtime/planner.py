"""The first call of a layout: selecting, tuning, and falling back after a fault."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable

from ninetoothed_spec.guards.resolve import check_tiled_dims, resolve
from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.ir.effects import find_effects, unknown_effects
from ninetoothed_spec.ir.read import read_kernel
from ninetoothed_spec.ir.signature import Signature, UnsupportedKernelError
from ninetoothed_spec.mode import Mode, current_mode, warn_of_fault
from ninetoothed_spec.runtime.call import Call
from ninetoothed_spec.runtime.choice import Attempt, Occasion, Selection, stock_selection
from ninetoothed_spec.runtime.launch import Launcher, Plan, is_capturing
from ninetoothed_spec.runtime.memory import Snapshot
from ninetoothed_spec.runtime.selection import Selector, check_tiles, reject_wide_tensors
from ninetoothed_spec.runtime.tuning.growth import Growth
from ninetoothed_spec.runtime.tuning.timing import UNUSABLE
from ninetoothed_spec.runtime.tuning.tuner import Tuner
from ninetoothed_spec.runtime.verify import run_verified
from ninetoothed_spec.stock.generate import Config, Stock
from ninetoothed_spec.stock.identity import Identity

_Choose = Callable[[Attempt], Selection]


class Planner:
    def __init__(
        self, stock: Stock, signature: Signature, hint: TilingHint | None, identity: Identity
    ) -> None:
        self._stock = stock
        self._signature = signature
        self._hint = hint and resolve(hint, signature.arguments)
        self._has_warned = False
        self._obstacle = ""
        self.launcher = Launcher(stock)
        self.effects = unknown_effects(signature)
        self.selector: Selector | None = None
        self.tuner: Tuner | None = None

        try:
            kernel = read_kernel(stock.tree, signature)
            self.effects = find_effects(kernel)
        except UnsupportedKernelError as error:
            self._obstacle = str(error)
        except Exception as error:
            self._obstacle = self._fault(error)
        else:
            check_tiled_dims(self._hint or TilingHint(), kernel)
            self.selector = Selector(kernel, self._hint, self.effects)

        known = self.selector.kernel if self.selector else None
        self._growth = Growth(stock, known if hint is None or hint.disjoint_outputs else None)

        if len(stock.configs) > 1:
            self.tuner = Tuner(
                stock, signature, known, self.effects, identity, self._growth.configs
            )

    def preview(self, call: Call, occasion: Occasion) -> tuple[Plan, bool]:
        """The plan for the tuned configuration, or else the first, and whether it is that."""
        tuned = self.tuner.recall(call) if self.tuner else self._stock.configs[0]

        return self.plan(call, occasion, tuned or self._stock.configs[0]), tuned is None

    def plan(self, call: Call, occasion: Occasion, config: Config) -> Plan:
        self._check_tiles(call)

        return self._plan(call, self._select, occasion, config)

    def stock_plan(self, call: Call, config: Config) -> Plan:
        """Stock's kernel, with 64-bit indices if its own would wrap."""
        choose = functools.partial(self._fall_back, reason="") if self.selector else self._select

        return self._plan(call, choose, Occasion.RARE, config)

    def run(self, call: Call, occasion: Occasion) -> tuple[Plan, bool]:
        """Launch ``call`` once. Gives the plan, and whether its configuration is settled."""
        self._check_tiles(call)

        # The interpreter can fail halfway through a kernel; a compiler fails before it.
        at_risk = call.named(self._signature, self._stock.configs[0])
        snapshot = Snapshot(at_risk if self.launcher.is_interpreted else {}, self.effects, ())
        hits = []

        def select(attempt: Attempt) -> Selection:
            selection = self._select(attempt)
            hits.append(selection.hit)

            return selection

        try:
            return self._tune_and_run(call, select, occasion)
        except Exception as error:
            is_fault = not isinstance(error, UNUSABLE)

            if not any(hits) or (is_fault and current_mode().raises_faults):
                raise

            failure = error

        # If the stock kernel fails too, the error is the application's own.
        snapshot.restore()
        reason = f"the variant failed ({type(failure).__name__}: {failure})"
        result = self._tune_and_run(
            call, functools.partial(self._fall_back, reason=reason), occasion
        )

        if is_fault:
            self._fault(failure)

        return result

    def _tune_and_run(self, call: Call, choose: _Choose, occasion: Occasion) -> tuple[Plan, bool]:
        first, run = self._stock.configs[0], functools.partial(self._run, call, choose, occasion)

        if self.tuner is None or call.programs(first) <= 0:
            return run(first), True

        # What suits the call's class may still be too large for this call.
        with contextlib.suppress(*UNUSABLE):
            if (known := self.tuner.recall(call)) is not None:
                return run(known), True

        if not is_capturing():
            tuned = self.tuner.tune(
                call, functools.partial(self._plan, call, choose, Occasion.TUNING)
            )

            return run(tuned), True

        # Timing waits for the GPU, which a graph that is being captured forbids.
        for guess in self.tuner.guesses(call):
            with contextlib.suppress(*UNUSABLE):
                return run(guess), False

        return run(first), False

    def _run(self, call: Call, choose: _Choose, occasion: Occasion, config: Config) -> Plan:
        plan = self._plan(call, choose, occasion, config)

        if plan.selection.hit and current_mode() is Mode.VERIFY:
            reference = self.stock_plan(call, config)
            run_verified(
                self._stock.name, self._signature, self.effects, plan, reference, call.values
            )
        else:
            plan.run(call.values)

        return plan

    def _check_tiles(self, call: Call) -> None:
        if self.selector is not None:
            check_tiles(self.selector.kernel, call.named(self._signature, self._stock.configs[0]))

    def _plan(self, call: Call, choose: _Choose, occasion: Occasion, config: Config) -> Plan:
        base, tiles = self._growth.split(config)
        values = call.named(self._signature, base)
        attempt = Attempt(values, call.programs(base), config.num_warps, tiles, occasion)

        return self.launcher.plan(choose(attempt), config, attempt)

    def _select(self, attempt: Attempt) -> Selection:
        if self.selector is None:
            reject_wide_tensors(self._signature, attempt.values, self._obstacle)

            return stock_selection(self._hint, self._obstacle)

        try:
            return self.selector.select(attempt)
        except Exception as error:
            return self._fall_back(attempt, self._fault(error))

    def _fall_back(self, attempt: Attempt, reason: str) -> Selection:
        assert self.selector is not None

        return self.selector.fall_back(attempt.values, attempt.grid, reason)

    def _fault(self, error: Exception) -> str:
        if current_mode().raises_faults:
            raise error

        if not self._has_warned:
            self._has_warned = True
            warn_of_fault(self._stock.name, error)

        return f"a fault in the library ({type(error).__name__}: {error})"
