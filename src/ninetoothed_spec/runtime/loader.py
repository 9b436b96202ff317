"""Gives a launch its Triton function, and its compiled code on the current GPU."""

from __future__ import annotations

import ast
import functools
import importlib
import os
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import triton
from triton._C import libtriton

from ninetoothed_spec.compat.driver import current_target
from ninetoothed_spec.compat.features import PIPELINING, SCREENS_COMPILATIONS, STORED_CODE
from ninetoothed_spec.compat.screening import screen
from ninetoothed_spec.compat.settings import code_settings
from ninetoothed_spec.compiler import cache
from ninetoothed_spec.compiler.binary import Binary, Encoding
from ninetoothed_spec.compiler.program import Launch, Scalar
from ninetoothed_spec.compiler.source import define
from ninetoothed_spec.ir.signature import Signature
from ninetoothed_spec.recent import Recent
from ninetoothed_spec.runtime.layout import constant, is_portable
from ninetoothed_spec.runtime.modules import Loaded, onto_device
from ninetoothed_spec.stock.generate import Stock
from ninetoothed_spec.stock.helpers import globals_of
from ninetoothed_spec.stock.naming import relabelled
from ninetoothed_spec.tally import account_of

MAX_FUNCTIONS = 1024


class Loader:
    """A ``compilation`` is what Triton specializes each of a launch's arguments on."""

    def __init__(self, stock: Stock, signature: Signature) -> None:
        self.stock = stock
        self.account = account_of(stock.label)
        self._constexprs = {name for name, p in signature.parameters.items() if p.is_constexpr}
        self._settings = code_settings()
        # Keyed on the text, so that programs with equal source compile once.
        self._functions: Recent[Hashable, Any] = Recent(MAX_FUNCTIONS)
        self._loaded: Recent[Hashable, Loaded | None] = Recent(MAX_FUNCTIONS)
        self._compiled: Recent[Hashable, None] = Recent(MAX_FUNCTIONS)
        self._screened: Recent[Hashable, None] = Recent(MAX_FUNCTIONS)
        self._unsaved: Recent[Hashable, tuple[str, Binary]] = Recent(MAX_FUNCTIONS)

    def function(self, launch: Launch, constants: Sequence[Any] = ()) -> Any:
        """Triton takes equal constants of two types for one, so each type gets its own function."""
        others = tuple((i, constant(c)) for i, c in enumerate(constants) if type(c) is not int)

        if (function := self._functions.get(key := (launch.source, others))) is None:
            source, name = relabelled(
                launch.source or self.stock.text,
                *(launch.entry, self._label(launch), launch.source is None),
            )
            function = self._functions[key] = define(source, name, globals_of(self.stock.helpers))

            if launch.entry == self.stock.entry:
                function.pre_run_hooks = self.stock.hooks

        return function

    def note(self, launch: Launch, compilation: Hashable, variant: str) -> None:
        """Before a launch goes to Triton, which compiles it if it is new."""
        if (key := self.key(launch, compilation)) not in self._compiled:
            self._compiled[key] = None
            self.account.count("compilations")
            self.account.log(f"compiles `{variant}`")

    def screen(self, launch: Launch, compilation: Hashable, arguments: Sequence[Any]) -> None:
        """Before a launch goes to Triton.

        :raises CompilerCrashError: If Triton would end the process.
        """

        def compile() -> None:
            self._function_for(launch, arguments).pre_run_hooks = []
            self.submit(launch, arguments, 1, warmup=True)

        if not SCREENS_COMPILATIONS or self.stock.is_interpreted:
            return

        if (key := self.key(launch, compilation)) not in self._screened:
            screen(compile)
            self._screened[key] = None

    def submit(self, launch: Launch, arguments: Sequence[Any], grid: int, warmup: bool) -> Any:
        """Through Triton, which gives its compiled kernel. A warm-up only compiles."""
        return self.submitter(launch, arguments, grid, warmup)(*arguments)

    def submitter(
        self, launch: Launch, arguments: Sequence[Any], grid: int, warmup: bool
    ) -> Callable[..., Any]:
        """It takes any arguments with the constants of these."""
        run = self._function_for(launch, arguments).run

        return functools.partial(run, grid=(grid,), warmup=warmup, **options_of(launch))

    def load(
        self, launch: Launch, compilation: Hashable, compile: Callable[[], Any]
    ) -> Loaded | None:
        """``None`` if only Triton can launch it, or say why it cannot run."""
        key = self.key(launch, compilation)

        if key not in self._loaded:
            name = self.entry_for(launch, compilation)
            binary = name and cache.load(name, (Binary, Encoding))

            if binary is None:
                binary = binary_of(compile())

                if name and binary:
                    self._unsaved[key] = (name, binary)

            self._loaded[key] = onto_device(binary) if binary else None

        return self._loaded[key]

    def save(self, launch: Launch, compilation: Hashable) -> None:
        """Not called for a tuner's losers."""
        if unsaved := self._unsaved.pop(self.key(launch, compilation), None):
            cache.save(*unsaved)

    def key(self, launch: Launch, compilation: Hashable) -> Hashable:
        device = triton.runtime.driver.active.get_current_device()

        return device, launch.source, launch.num_warps, launch.num_stages, compilation

    def entry_for(self, launch: Launch, compilation: Hashable) -> str | None:
        """The name of the compiled code in the cache, unless it is not to be kept."""
        if not STORED_CODE.is_on:
            return None

        knobs = triton.knobs.compilation

        # Whoever asks for these wants the compiler to run.
        if knobs.always_compile or knobs.override or knobs.dump_ir or not is_portable(compilation):
            return None

        # These change the code too, and are not among the settings.
        if triton.knobs.runtime.debug or triton.knobs.runtime.add_stages_inspection_hook:
            return None

        # After a change, Triton may still hold code from before it.
        if code_settings() != self._settings:
            return None

        options = (self._label(launch), launch.num_warps, launch.num_stages, compilation)

        return cache.name_for(
            "binary", launch.source or self.stock.text, options, _compiler(), self._settings
        )

    def forget(self) -> None:
        """After the files were deleted, so that the code is saved again."""
        self._loaded.clear()

    def _function_for(self, launch: Launch, arguments: Sequence[Any]) -> Any:
        pairs = zip(launch.arguments, arguments)
        constants = [v for a, v in pairs if isinstance(a, Scalar) and a.name in self._constexprs]

        return self.function(launch, constants)

    def _label(self, launch: Launch) -> str:
        own = launch.entry.removeprefix(self.stock.entry)

        return self.stock.label + "_" * (own == launch.entry) + own


def options_of(launch: Launch) -> dict[str, int]:
    # An older Triton starts the loads of a later step before this step's barrier.
    is_ordered = not PIPELINING.is_supported and _has_barrier_in_loop(launch.source or "")

    return {"num_warps": launch.num_warps, "num_stages": 1 if is_ordered else launch.num_stages}


@functools.lru_cache(MAX_FUNCTIONS)
def _has_barrier_in_loop(source: str) -> bool:
    if "debug_barrier" not in source:
        return False

    kernel, *helpers = (n for n in ast.parse(source).body if isinstance(n, ast.FunctionDef))
    loops = (node for node in ast.walk(kernel) if isinstance(node, ast.For))

    return any("debug_barrier" in ast.unparse(node) for node in (*loops, *helpers))


def _compiler() -> tuple[Any, ...]:
    """Triton's own key for itself takes a second to compute."""
    target = current_target()
    ptxas = importlib.import_module("triton.backends.nvidia.compiler").get_ptxas(target.arch)

    return target, ptxas.version, _size_of(libtriton.__file__)


_size_of = functools.cache(os.path.getsize)


def binary_of(compiled: Any) -> Binary | None:
    try:
        return Binary.of(compiled) if STORED_CODE.is_on else None
    except NotImplementedError:
        return None
