"""Lets NineToothed generate without a GPU, and Triton's interpreter run the result."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import threading
import types
from collections.abc import Callable, Sequence
from typing import Any

import triton
from triton.backends.compiler import GPUTarget


class AbsentDevice:
    """A Triton driver that describes an H100 and can launch nothing."""

    @property
    def utils(self) -> AbsentDevice:
        return self

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", 90, 32)

    def get_device_properties(self, device: int) -> dict[str, int]:
        return {"max_num_regs": 65536, "max_shared_mem": 232448, "multiprocessor_count": 132}

    def get_benchmarker(self) -> Callable[..., list[float]]:
        return _time_nothing


def _time_nothing(run: Callable[[], Any], quantiles: Sequence[float]) -> list[float]:
    """The interpreter's speed means nothing. With equal times the first candidate wins."""
    return [0.0] * len(quantiles)


def has_device() -> bool:
    return not isinstance(triton.runtime.driver.active, AbsentDevice)


def prepare() -> None:
    """Touches no device: the driver is chosen when something first asks Triton for it."""
    _offer_absent_device()

    if triton.knobs.runtime.interpret:
        _mend_interpreter()


@functools.cache
def _offer_absent_device() -> None:
    # The attribute `triton.runtime.driver` is an object that shadows this module.
    module: Any = importlib.import_module("triton.runtime.driver")
    create_driver = module._create_driver

    def create_or_stand_in() -> Any:
        try:
            return create_driver()
        except RuntimeError:
            has_gpu = any(backend.driver.is_active() for backend in module.backends.values())

            # Triton's message says what the GPU lacks, such as a C compiler.
            if has_gpu and not triton.knobs.runtime.interpret:
                raise

            return AbsentDevice()

    module._create_driver = create_or_stand_in


@functools.cache
def _mend_interpreter() -> None:
    from triton.runtime import interpreter, jit

    # NineToothed spells the annotation out, and the interpreter knows only `tl.constexpr`.
    jit.type_canonicalisation_dict["triton.language.constexpr"] = "constexpr"

    # Outside debug mode the overflow checks are computed and dropped, at 60% of the time.
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=builder.options.debug)

    _mend_index(interpreter)
    _mend_comparisons(interpreter)
    _mend_helpers(interpreter)
    _serialize_launches(interpreter)


def _mend_index(interpreter: Any) -> None:
    """Triton 3.6 calls ``int`` on a 1-D array in ``range(n)``, which NumPy 2.4 refuses."""
    patch_tensor = interpreter._patch_lang_tensor

    def patch_with_index(tensor: type, scope: Any) -> None:
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter._patch_lang_tensor = patch_with_index


def _mend_comparisons(interpreter: Any) -> None:
    """A comparison keeps its operand's type, so a scalar one broadcasts to an integer mask."""
    binary_op = interpreter.InterpreterBuilder.binary_op

    def typed_binary_op(*args: Any, **kwargs: Any) -> Any:
        result = binary_op(*args, **kwargs)

        if result.data.dtype == bool:
            result.dtype = triton.language.int1

        return result

    interpreter.InterpreterBuilder.binary_op = typed_binary_op


def _mend_helpers(interpreter: Any) -> None:
    """The interpreter refuses a helper whose module does not import ``triton.language``."""
    patch_language = interpreter._patch_lang
    languages = (triton.language, triton.language.core)
    importer = types.SimpleNamespace(__globals__={"tl": triton.language})

    def patch_anyway(function: Any) -> Any:
        sees = any(value is each for value in function.__globals__.values() for each in languages)

        return patch_language(function if sees else importer)

    interpreter._patch_lang = patch_anyway


def _serialize_launches(interpreter: Any) -> None:
    """The interpreter keeps the running program's index in a global."""
    execute = interpreter.GridExecutor.__call__
    lock = threading.Lock()

    def execute_alone(*args: Any, **kwargs: Any) -> None:
        with lock:
            execute(*args, **kwargs)

    interpreter.GridExecutor.__call__ = execute_alone
