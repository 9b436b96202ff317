"""Mends what keeps Triton's interpreter from running NineToothed's kernels."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import threading
import types
from collections.abc import Callable, Sequence
from typing import Any

import triton

from ninetoothed_spec.compat.driver import benchmarker
from ninetoothed_spec.stock import host_memory


@functools.cache
def mend() -> None:
    from triton.runtime import interpreter, jit

    # NineToothed spells the annotation out, and the interpreter knows only `tl.constexpr`.
    jit.type_canonicalisation_dict["triton.language.constexpr"] = "constexpr"

    # Outside debug mode the overflow checks are computed and dropped, at 60% of the time.
    builder = interpreter.interpreter_builder

    if hasattr(options := builder.options, "sanitize_overflow"):
        builder.options = dataclasses.replace(options, sanitize_overflow=options.debug)

    if host_memory.is_broken(interpreter._interpreter):
        interpreter._interpreter = host_memory

    _mend_index(interpreter)
    _mend_booleans(interpreter)
    _mend_comparisons(interpreter)
    _mend_reductions(interpreter)
    _mend_helpers(interpreter)
    _patch_once_a_launch(interpreter)
    _mend_tuner()
    _serialize_launches(interpreter)


def _mend_index(interpreter: Any) -> None:
    """Triton calls ``int`` on a 1-D array in ``range(n)``, which NumPy 2.4 refuses."""
    patch_tensor = interpreter._patch_lang_tensor

    # From 3.6 a scope undoes the patches after each launch.
    def patch_with_index(tensor: type, *scope: Any) -> None:
        patch_tensor(tensor, *scope)
        set_attribute = scope[0].set_attr if scope else setattr
        set_attribute(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter._patch_lang_tensor = patch_with_index


def _mend_booleans(interpreter: Any) -> None:
    """A ``bool`` argument gets the type int1, but the data of an int32."""
    convert, language = interpreter._implicit_cvt, triton.language

    def convert_booleans_too(value: Any) -> Any:
        if not isinstance(value, bool):
            return convert(value)

        return language.tensor(interpreter.interpreter_builder.get_int1(value), language.int1)

    interpreter._implicit_cvt = convert_booleans_too


def _mend_comparisons(interpreter: Any) -> None:
    """A comparison keeps its operand's type, so a scalar one broadcasts to an integer mask."""
    binary_op = interpreter.InterpreterBuilder.binary_op

    def typed_binary_op(*args: Any, **kwargs: Any) -> Any:
        result = binary_op(*args, **kwargs)

        if result.data.dtype == bool:
            result.dtype = triton.language.int1

        return result

    interpreter.InterpreterBuilder.binary_op = typed_binary_op


def _mend_reductions(interpreter: Any) -> None:
    """Before Triton 3.3 a result's shape is a tuple, which cannot be given more axes."""
    operation = interpreter.ReduceOps.__base__
    to_tensor = operation.to_tensor

    def with_a_list(*args: Any, **kwargs: Any) -> Any:
        result = to_tensor(*args, **kwargs)

        if result.type.is_block():
            result.type.shape = list(result.type.shape)

        return result

    # Later, every block's shape is a tuple.
    if type(triton.language.block_type(triton.language.int1, [1]).shape) is list:
        operation.to_tensor = with_a_list


def _mend_helpers(interpreter: Any) -> None:
    """The interpreter refuses a helper whose module does not import ``triton.language``."""
    patch_language = interpreter._patch_lang
    languages = (triton.language, triton.language.core)
    importer = types.SimpleNamespace(__globals__={"tl": triton.language})

    def patch_anyway(function: Any) -> Any:
        sees = any(value is each for value in function.__globals__.values() for each in languages)

        return patch_language(function if sees else importer)

    interpreter._patch_lang = patch_anyway


def _patch_once_a_launch(interpreter: Any) -> None:
    """Each call of a helper, ``tl.sum`` too, would patch the whole language again."""
    patch_language, execute = interpreter._patch_lang, interpreter.GridExecutor.__call__
    modules: set[int] = set()

    def patch_once(function: Any) -> Any:
        if (module := id(function.__globals__)) in modules:
            return None

        modules.add(module)

        return patch_language(function)

    def execute_anew(*args: Any, **kwargs: Any) -> None:
        modules.clear()
        execute(*args, **kwargs)

    interpreter._patch_lang, interpreter.GridExecutor.__call__ = patch_once, execute_anew


def _mend_tuner() -> None:
    """Before 3.2, Triton's tuner times on the GPU without asking the driver."""
    autotuner: Any = importlib.import_module("triton.runtime.autotuner")

    def benchmark(run: Callable[[], Any], quantiles: Sequence[float], **lengths: Any) -> Any:
        return benchmarker()(run, quantiles=quantiles)

    if hasattr(autotuner, "do_bench"):
        autotuner.do_bench = benchmark


def _serialize_launches(interpreter: Any) -> None:
    """The interpreter keeps the running program's index in a global."""
    execute = interpreter.GridExecutor.__call__
    lock = threading.Lock()

    def execute_alone(*args: Any, **kwargs: Any) -> None:
        with lock:
            execute(*args, **kwargs)

    interpreter.GridExecutor.__call__ = execute_alone
