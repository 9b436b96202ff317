"""The first call of a layout: selecting, tuning, and falling back after a fault."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch

from ninetoothed_spec.guards.resolve import check_tiled_dims, resolve
from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.ir.effects import Effects, find_effects, unknown_effects
from ninetoothed_spec.ir.read import read_kernel
from ninetoothed_spec.ir.signature import Signature, UnsupportedKernelError
from ninetoothed_spec.mode import (
    Mode,
    SpecializationWarning,
    TooWideError,
    current_mode,
    warn_of_fault,
)
from ninetoothed_spec.remarks import Remark
from ninetoothed_spec.runtime.call import Call
from ninetoothed_spec.runtime.choice import Attempt, Occasion, Selection, stock_selection
from ninetoothed_spec.runtime.launch import Launcher, Plan, is_capturing
from ninetoothed_spec.runtime.selection import Selector, check_tiles, reject_wide_tensors
from ninetoothed_spec.tuning.snapshot import NoUndoError, Snapshot
from ninetoothed_spec.tuning.growth import Growth
from ninetoothed_spec.tuning.timing import UNUSABLE
from ninetoothed_spec.tuning.tuner import Tuner
from ninetoothed_spec.runtime.verify import run_verified
from ninetoothed_spec.stock.generate import Config, Stock
from ninetoothed_spec.stock.helpers import definitions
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
        self._has_guessed = False
        self._obstacle = "a fault in the library"
        self.launcher = Launcher(stock)
        self.effects = unknown_effects(signature)
        self.selector: Selector | None = None
        self.tuner: Tuner | None = None
        self._growth = Growth(stock, None)

        with self.boundary():
            self._read()

        known = self.selector.kernel if self.selector else None

        if known is not None:
            check_tiled_dims(self._hint or TilingHint(), known)

        with self.boundary():
            self._growth = Growth(stock, known if hint is None or hint.disjoint_outputs else None)

        if len(stock.configs) > 1:
            with self.boundary():
                self.tuner = Tuner(stock, signature, known, identity, self._growth.configs)

    def _read(self) -> None:
        try:
            kernel = read_kernel(
                self._stock.tree, self._signature, definitions(self._stock.helpers)
            )
        except UnsupportedKernelError as error:
            self._obstacle = str(error)
        else:
            self.effects, self.selector = find_effects(kernel), Selector(kernel, self._hint)

    @contextlib.contextmanager
    def boundary(self) -> Iterator[None]:
        """A fault within ends the block, with one warning for the kernel."""
        try:
            yield
        except TooWideError:
            raise
        except Exception as error:
            self._fault(error)

    def effects_of(self, call: Call) -> Effects:
        """Of the code that the call's constants leave, whatever the block sizes."""
        with self.boundary():
            if self.selector is not None:
                return self.selector.live(
                    dict(zip(self._signature.parameters, call.values))
                ).effects

        return self.effects

    def preview(self, call: Call, occasion: Occasion) -> tuple[Plan, bool]:
        """The plan for the tuned configuration, or else the first, and whether it is that."""
        tuned = self.tuner.recall(call) if self.tuner else self._stock.configs[0]

        return self.plan(call, occasion, tuned or self._stock.configs[0]), tuned is None

    def plan(self, call: Call, occasion: Occasion, config: Config) -> Plan:
        self._check_tiles(call)

        return self._plan(call, self._select, occasion, config)

    def stock_plan(self, call: Call, config: Config) -> Plan:
        """Stock's kernel, with the barriers and the 64-bit indices that it needs to be right."""
        return self._plan(call, functools.partial(self._fall_back, ""), Occasion.RARE, config)

    def run(self, call: Call, occasion: Occasion) -> tuple[Plan, bool]:
        """Launch ``call`` once. Gives the plan, and whether its configuration is settled."""
        self._check_tiles(call)

        # The interpreter can fail halfway through a kernel; a compiler fails before it.
        at_risk = call.named(self._signature, self._stock.configs[0])
        snapshot = Snapshot(at_risk if self.launcher.is_interpreted else {}, self.effects, ())
        failures: list[Exception] = []

        def after_failure(choose: Callable[[str, Attempt], Selection]) -> _Choose:
            def reason(error: Exception) -> str:
                return f"the variant failed ({type(error).__name__}: {error})"

            return lambda attempt: choose(reason(failures[0]), attempt)

        # Each is the next best way, if the one before it fails.
        ways = [
            (choose, launch)
            for choose in (
                self._select,
                after_failure(self._fall_back),
                after_failure(self._stock_as_is),
            )
            for launch in [self._tune_and_run] * bool(self.tuner) + [self._guess_and_run]
        ]

        for choose, launch in ways:
            try:
                plan, is_settled = launch(call, choose, occasion)
            except Exception as error:
                is_fault = not isinstance(error, UNUSABLE)

                if isinstance(error, TooWideError) or (is_fault and current_mode().raises_faults):
                    raise

                failures.append(error)
                snapshot.undo()
            else:
                for fault in (error for error in failures if not isinstance(error, UNUSABLE)):
                    self._fault(fault)

                return plan, is_settled

        # Stock's own kernel fails too, so the error is the application's.
        raise failures[-1]

    def _tune_and_run(self, call: Call, choose: _Choose, occasion: Occasion) -> tuple[Plan, bool]:
        assert self.tuner is not None
        run = functools.partial(self._run, call, choose, occasion)

        if call.programs(self._stock.configs[0]) <= 0:
            return run(self._stock.configs[0]), True

        # What suits the call's class may still be too large for this call.
        with contextlib.suppress(*UNUSABLE):
            if (known := self.tuner.recall(call)) is not None:
                return run(known), True

        # Timing waits for the GPU, which a graph that is being captured forbids.
        if is_capturing():
            return self._guess_and_run(call, choose, occasion)[0], False

        try:
            plan_for = functools.partial(self._plan, call, choose, Occasion.TUNING)
            tuned = self.tuner.tune(call, self.effects_of(call), plan_for)
        except NoUndoError as error:
            cause = f"a run cannot be undone: {error}"
        except torch.OutOfMemoryError:
            cause = "there is no memory to time and undo its runs"
        else:
            return run(tuned), True

        return self._guess_and_run(call, self._untuned(choose, cause), occasion)

    def _guess_and_run(self, call: Call, choose: _Choose, occasion: Occasion) -> tuple[Plan, bool]:
        guesses = self._stock.configs

        with self.boundary():
            guesses = (*self.tuner.guesses(call), *guesses) if self.tuner else guesses

        *others, last = dict.fromkeys(guesses)

        for guess in others:
            with contextlib.suppress(*UNUSABLE):
                return self._run(call, choose, occasion, guess), True

        return self._run(call, choose, occasion, last), True

    def _untuned(self, choose: _Choose, cause: str) -> _Choose:
        reason = f"`{self._stock.name}` takes its first guess instead of tuning, since {cause}"
        remark = Remark("tuning", False, reason, "block sizes given as integers")

        if not self._has_guessed:
            self._has_guessed = True
            warnings.warn(f"{reason}.", SpecializationWarning, stacklevel=1)

        def noting(attempt: Attempt) -> Selection:
            selection = choose(attempt)

            return replace(selection, remarks=(*selection.remarks, remark))

        return noting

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
            values = call.named(self._signature, self._stock.configs[0])
            check_tiles(self.selector.kernel, values, self.effects_of(call).indexed)

    def _plan(self, call: Call, choose: _Choose, occasion: Occasion, config: Config) -> Plan:
        base, tiles = self._growth.split(config)
        values = call.named(self._signature, base)
        attempt = Attempt(values, call.programs(base), config.num_warps, tiles, occasion)

        return self.launcher.plan(choose(attempt), config, attempt)

    def _select(self, attempt: Attempt) -> Selection:
        if self.selector is None:
            return self._stock_as_is(self._obstacle, attempt)

        try:
            return self.selector.select(attempt)
        except TooWideError:
            raise
        except Exception as error:
            return self._fall_back(self._fault(error), attempt)

    def _fall_back(self, reason: str, attempt: Attempt) -> Selection:
        with self.boundary():
            if self.selector is not None:
                return self.selector.fall_back(attempt.values, attempt.grid, reason)

        return self._stock_as_is(reason or self._obstacle, attempt)

    def _stock_as_is(self, reason: str, attempt: Attempt) -> Selection:
        reject_wide_tensors(self._signature, attempt.values, reason)

        return stock_selection(self._hint, reason)

    def _fault(self, error: Exception) -> str:
        if current_mode().raises_faults:
            raise error

        if not self._has_warned:
            self._has_warned = True
            warn_of_fault(self._stock.name, error)

        return f"a fault in the library ({type(error).__name__}: {error})"
