"""One kernel's tuning results: recalled from memory or disk, guessed, or searched for."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import Any

import triton

from ninetoothed_spec.compiler import workload
from ninetoothed_spec.ir.effects import Effects
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.signature import Signature
from ninetoothed_spec.passes.branches import live_kernel
from ninetoothed_spec.runtime.call import Call
from ninetoothed_spec.runtime.launch import Plan
from ninetoothed_spec.tuning.snapshot import NoUndoError, Snapshot
from ninetoothed_spec.tally import TALLY
from ninetoothed_spec.tuning.classes import Classifier
from ninetoothed_spec.tuning.footprint import steady_outputs
from ninetoothed_spec.tuning.growth import DEFAULT_BOUND
from ninetoothed_spec.tuning.resources import Resources
from ninetoothed_spec.tuning.search import search
from ninetoothed_spec.tuning.space import Space, is_allowed
from ninetoothed_spec.tuning.store import Record
from ninetoothed_spec.tuning.timing import Timer, progress
from ninetoothed_spec.stock.generate import Config, Stock
from ninetoothed_spec.stock.identity import Identity

MAX_RESULTS = 4096
"""Classes of calls remembered per kernel. The oldest is read from disk if it returns."""


class Tuner:
    """:param grown: Configurations beside stock's that a large call may take."""

    def __init__(
        self,
        stock: Stock,
        signature: Signature,
        kernel: Kernel | None,
        identity: Identity,
        grown: tuple[Config, ...],
    ) -> None:
        self._grown = grown
        self._stock = stock
        self._signature = signature
        self._kernel = kernel
        self._identity = identity
        self._classifier = Classifier(stock, signature, kernel, identity.blocks)
        self.results: dict[Hashable, Config] = {}

    def recall(self, call: Call) -> Config | None:
        key = self._key(call)

        if key not in self.results:
            stored = self._record(key).load()

            if stored is None or not is_allowed(self._stock, self._grown, stored):
                return None

            self._remember(key, stored)

        return self.results[key]

    def guesses(self, call: Call) -> list[Config]:
        """Configurations for a call that may not be timed, the likeliest first."""
        return self._seeds(self.space(call))

    def tune(self, call: Call, effects: Effects, plan_for: Callable[[Config], Plan]) -> Config:
        """One run of the winner then leaves what a single run would.

        :param effects: Of the code that any configuration may run.
        :raises NoUndoError: Before anything has run.
        """
        if effects.writes_anywhere:
            raise NoUndoError("it stores through a pointer that it casts")

        stock, space = self._stock, self.space(call)
        unsteady = effects.raw_writes | (effects.writes - self._steady_outputs(call, effects))
        snapshot = Snapshot(self._values(call), effects, unsteady)

        try:
            with progress(stock.name) as advance:
                timer = Timer(plan_for, call.values, snapshot, set(stock.configs), advance)
                best, milliseconds = search(
                    space, self._seeds(space), stock.configs, stock.max_num_configs, timer
                )
        finally:
            snapshot.undo()

        TALLY["tunings"] += 1

        if milliseconds < math.inf:
            self._remember(key := self._key(call), best)

            # Without a GPU nothing was timed.
            if milliseconds > 0:
                self._record(key).save(best, milliseconds)

        return best

    def _seeds(self, space: Space) -> list[Config]:
        # Where all times are equal stock takes its first configuration, and so must this.
        return [*self._stock.configs[: triton.knobs.runtime.interpret], *space.seeds()]

    def space(self, call: Call) -> Space:
        values = self._values(call)
        spans = self._classifier.spans(values)
        is_large = call.programs(self._stock.configs[-1]) * DEFAULT_BOUND >= workload.LARGE_CALL

        return Space(self._stock, Resources(self._kernel, values), spans, self._grown * is_large)

    def _values(self, call: Call) -> dict[str, Any]:
        return call.named(self._signature, self._stock.configs[0])

    def _key(self, call: Call) -> tuple[int, tuple[Any, ...]]:
        grid = call.programs(self._stock.configs[0])
        device = triton.runtime.driver.active.get_current_device()

        return device, self._classifier.classify(self._values(call), grid)

    def _record(self, key: tuple[int, tuple[Any, ...]]) -> Record:
        return Record(self._stock.name, self._identity.digest, self._identity.blocks, key[1])

    def _remember(self, key: Hashable, config: Config) -> None:
        if len(self.results) >= MAX_RESULTS:
            del self.results[next(iter(self.results))]

        self.results[key] = config

    def _steady_outputs(self, call: Call, effects: Effects) -> set[str]:
        configs = {config.block_sizes: config for config in self._stock.configs}.values()

        if len(configs) == 1:
            return set(effects.writes)

        if self._kernel is None or self._kernel.obstacle:
            return set()

        named = ((call.named(self._signature, c), call.programs(c)) for c in configs)

        return steady_outputs((live_kernel(self._kernel, v), v, grid) for v, grid in named)
