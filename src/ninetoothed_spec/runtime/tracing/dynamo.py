"""The only code that uses Dynamo's internals. It lets a graph get a kernel from a cache.

Dynamo ignores ``functools.cache`` and traces the function behind it, but it cannot trace the
making of a kernel. So such a function is called for real. The graph's guards call it again,
and hence see the kernel that an eager call would get.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo import variables
from torch._dynamo.comptime import ComptimeContext
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import CallFunctionNoArgsSource, GlobalSource, get_global_source_name
from torch._dynamo.variables import builder
from torch._dynamo.variables.base import VariableTracker
from torch._dynamo.variables.functions import WrapperUserFunctionVariable
from torch._dynamo.variables.tensor import SymNodeVariable

from ninetoothed_spec.mode import Mode, current_mode
from ninetoothed_spec.runtime.tracing.hook import tolerate
from ninetoothed_spec.runtime.tracing.reach import Reach

_PREFIX = "__ninetoothed_spec_call"


class _UntraceableError(Exception):
    """Says why the graph must break."""


class _Call(functools.partial[Any]):
    """:ivar result: Keeps the graph's kernel alive, whatever the cache drops."""

    result: Any


def extend() -> None:
    _guard_duplicates(builder)
    _intercept(WrapperUserFunctionVariable, _call_cached)
    _intercept(variables.TorchInGraphFunctionVariable, _read_precision)


def _guard_duplicates(module: Any) -> None:
    """Dynamo does not check that a local is still the global that it was found to be.

    A call's result counts as a global, and the same kernel may also be an argument.
    """
    original = module.make_dupe_guard

    def make_dupe_guard(source: Any, earlier: Any) -> Any:
        guard = original(source, earlier)

        if (
            guard is None
            and earlier not in (None, source)
            and any(map(_is_ours, (source, earlier)))
        ):
            return GuardBuilder.ID_MATCH

        return guard

    module.make_dupe_guard = make_dupe_guard


def _is_ours(source: Any) -> bool:
    return (get_global_source_name(source) or "").startswith(_PREFIX)


def _intercept(kind: Any, handler: Callable[..., VariableTracker | None]) -> None:
    """Give ``handler`` the calls of a kind of variable. Dynamo takes those that it declines."""
    original = kind.call_function

    @functools.wraps(original)
    def call_function(function: Any, tx: Any, args: Any, kwargs: Any) -> Any:
        result = None

        with tolerate():
            result = handler(function, tx, args, kwargs)

        return original(function, tx, args, kwargs) if result is None else result

    kind.call_function = call_function


def _read_precision(function: Any, tx: Any, args: Any, kwargs: Any) -> VariableTracker | None:
    """A product asks for it, and Dynamo breaks the graph at a function that gives a string."""
    if function.value is not torch.get_float32_matmul_precision or current_mode() is Mode.OFF:
        return None

    call = _Call(function.value, *args, **kwargs)
    call.result = call()

    return _guarded(tx, call)


def _call_cached(function: Any, tx: Any, args: Any, kwargs: Any) -> VariableTracker | None:
    cached = function.wrapper_obj

    if not isinstance(cached, functools._lru_cache_wrapper) or current_mode() is Mode.OFF:
        return None

    args = [*function.self_args(), *args]
    given = [_referent(variable) for variable in (*args, *kwargs.values())]

    if not (reach := Reach([cached, *given])).makes_kernels:
        return None

    try:
        call = _Call(cached, *map(_constant, args), **{k: _constant(v) for k, v in kwargs.items()})
        _check_settled(tx, reach)

        try:
            call.result = call()
        except Exception as error:
            # After the break, the program meets the error itself.
            raise _UntraceableError(f"it raised {type(error).__name__}: {error}") from error
    except _UntraceableError as reason:
        name = cached.__wrapped__.__name__
        ComptimeContext(tx).graph_break(
            f"ninetoothed_spec cannot get a kernel from `{name}`, since {reason}"
        )

    # Dynamo guards only its type. A method is pinned by its object.
    if not function.self_args():
        _pin(function)

    return _guarded(tx, call)


def _guarded(tx: Any, call: _Call) -> VariableTracker:
    """The result, as a value that each guard on it gets by making the call."""
    scope = tx.output.global_scope
    earlier = (name for name in tx.output.installed_globals if _is_same(scope.get(name), call))
    name = next(earlier, None) or tx.output.install_global(_PREFIX, call)
    source = CallFunctionNoArgsSource(GlobalSource(name))
    result: VariableTracker = VariableTracker.build(tx, call.result, source)

    return result


def _is_same(other: Any, call: _Call) -> bool:
    return (
        isinstance(other, _Call)
        and other.result is call.result
        and (other.func, other.args, other.keywords) == (call.func, call.args, call.keywords)
    )


def _referent(variable: Any) -> Any:
    """The function or object that an argument is, if it is one."""
    if isinstance(variable, variables.TupleVariable):
        return tuple(map(_referent, variable.items))

    if isinstance(variable, variables.UserFunctionVariable):
        return variable.fn

    return variable.value if isinstance(variable, variables.UserDefinedObjectVariable) else None


def _constant(variable: Any) -> Any:
    """An argument's value, with a guard that it is the same at each run."""
    variable = variable.realize()

    if isinstance(variable, SymNodeVariable):
        return variable.evaluate_expr()

    if isinstance(variable, variables.ConstantVariable):
        return variable.value

    if isinstance(variable, variables.BaseListVariable):
        kind = variable.python_type()

        if kind in (tuple, torch.Size):
            return kind([_constant(item) for item in variable.items])

    if isinstance(variable, variables.UserDefinedObjectVariable):
        value = variable.value
    elif variable.is_python_constant():
        value = variable.as_python_constant()
    else:
        raise _UntraceableError(f"an argument is no constant ({variable})")

    # The parts of a new object, such as a `partial`, would have no guard.
    if variable.source is None and not isinstance(value, (enum.Enum, type)):
        raise _UntraceableError(f"the compiled code creates an argument ({variable})")

    # Dynamo guards only a function's code, which closures share.
    _pin(variable)

    return value


def _pin(variable: Any) -> None:
    if variable.source is not None:
        install_guard(variable.source.make_guard(GuardBuilder.ID_MATCH))


def _check_settled(tx: Any, reach: Reach) -> None:
    """Dynamo holds back the traced code's writes, so a real call would not see them."""
    effects = tx.output.side_effects

    for key, variable in effects.id_to_variable.items():
        stored = effects.store_attr_mutations.get(variable)

        if isinstance(variable, (variables.NewGlobalVariable, variables.PythonModuleVariable)):
            is_used = not reach.names.isdisjoint(stored or ())
        else:
            is_used = key in reach.values and effects.is_modified(variable)

        if is_used:
            raise _UntraceableError("the compiled code has changed a value that it may read")
