"""Loads variants into Triton and launches kernels."""

from __future__ import annotations

import functools
import itertools
import linecache
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import triton

from ninetoothed_spec.runtime.choice import Attempt, Selection
from ninetoothed_spec.memory import are_spaced
from ninetoothed_spec.runtime.selection import MAX_VARIANTS
from ninetoothed_spec.stock.generate import Config, Stock
from ninetoothed_spec.stock.helpers import globals_of
from ninetoothed_spec.stock.lifetime import is_capturing as is_capturing
from ninetoothed_spec.stock.lifetime import keep_if_captured, unloads, unregister

_module_numbers = itertools.count()


@dataclass(frozen=True)
class Plan:
    """How to launch one layout. It holds no tensor.

    :param names: The stock kernel's parameters, in the order of a call's values.
    :param positions: Where each argument is among the call's values, then ``numbers``.
    :param unpadded: What runs instead if there is no memory for the padded copies.
    """

    selection: Selection
    config: Config
    function: Any
    grid: int
    names: tuple[str, ...]
    positions: tuple[int, ...]
    numbers: tuple[int, ...]
    unpadded: Plan | None = None

    @property
    def outcome(self) -> str:
        return "hits" if self.selection.hit else "fallbacks"

    def suits(self, values: tuple[Any, ...]) -> bool:
        """Whether a call of this layout has its tensors as far apart as the planned one."""
        gaps, missed = self.selection.gaps, self.selection.missed_gaps
        named = dict(zip(self.names, values))

        return are_spaced(gaps, named) and not (missed and are_spaced(missed, named))

    def run(self, values: tuple[Any, ...]) -> None:
        self._submit(values, warmup=False)

    def compile(self, values: tuple[Any, ...]) -> Any:
        """Triton's compiled kernel for these arguments, unless the grid is empty."""
        return self._submit(values, warmup=True)

    def _with_copies(self, values: tuple[Any, ...], warmup: bool) -> tuple[Any, ...]:
        named = dict(zip(self.names, values))

        for operand in self.selection.padded:
            tensor = named[operand.pointer]
            device = "meta" if warmup else "cuda" if tensor.is_pinned() else tensor.device
            named.update(operand.values, **{operand.pointer: operand.empty(tensor, device)})

            if not warmup:
                operand.fill(named[operand.pointer], tensor)

        return tuple(named.values())

    def arguments(self, values: tuple[Any, ...], warmup: bool) -> list[Any]:
        """What ``function`` takes. For a warm-up, padded copies are meta tensors."""
        if self.unpadded is not None:
            values = self._with_copies(values, warmup)

        values += self.numbers

        return [values[position] for position in self.positions]

    def _submit(self, values: tuple[Any, ...], warmup: bool) -> Any:
        if self.grid <= 0:
            return None

        try:
            arguments = self.arguments(values, warmup)
        except torch.OutOfMemoryError:
            assert self.unpadded is not None

            return self.unpadded.run(values)

        compiled = self.function.run(
            *arguments,
            grid=(self.grid,),
            warmup=warmup,
            num_warps=self.config.num_warps,
            num_stages=self.config.num_stages,
        )

        if not warmup and unloads(compiled):
            keep_if_captured(compiled)

        return compiled


class Launcher:
    def __init__(self, stock: Stock) -> None:
        self._stock = stock
        # Keyed on the text, so that variants with equal source compile once.
        self._load = functools.lru_cache(MAX_VARIANTS)(self._define)

    @property
    def is_interpreted(self) -> bool:
        return not isinstance(self._stock.function, triton.runtime.JITFunction)

    def plan(self, selection: Selection, config: Config, attempt: Attempt) -> Plan:
        function, values, grid = self._stock.function, dict(attempt.values), attempt.grid
        inputs: Sequence[Any] = list(values)

        for operand in selection.padded:
            values.update(operand.values)

        if (variant := selection.variant) is not None:
            function, inputs = self._load(variant.written.definition), variant.written.inputs
            grid = grid if variant.grid is None else variant.grid.evaluate(values)

        computed = [value for value in inputs if not isinstance(value, str)]
        numbers = [values[name] for name, _ in config.block_sizes]
        numbers += [value.evaluate(values) for value in computed]
        order = {value: position for position, value in enumerate([*values, *computed])}
        positions = tuple(order[value] for value in inputs)
        unpadded = self.plan(selection.unpadded, config, attempt) if selection.unpadded else None

        return Plan(
            selection, config, function, grid, tuple(values), positions, tuple(numbers), unpadded
        )

    def _define(self, source: str) -> Any:
        function = define(source, self._stock.function.__name__, globals_of(self._stock.helpers))
        function.pre_run_hooks = self._stock.function.pre_run_hooks

        return function


def define(source: str, name: str, helpers: Mapping[str, Any]) -> Any:
    """The Triton kernel ``name`` of a module that exists only as text."""
    # Triton reads a kernel's text through `inspect`, which finds it in `linecache`.
    module = f"ninetoothed_spec_{name}_{next(_module_numbers)}"
    filename = f"{module}.py"
    linecache.cache[filename] = (len(source), None, source.splitlines(True), filename)
    namespace = {**helpers, "__name__": module}
    exec(compile(source, filename, "exec", dont_inherit=True), namespace)
    unregister(namespace.values())
    weakref.finalize(namespace[name], linecache.cache.pop, filename, None)

    return namespace[name]
