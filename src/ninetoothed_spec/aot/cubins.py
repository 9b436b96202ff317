"""Compiles a kernel's programs with Triton, for any architecture."""

from __future__ import annotations

from collections.abc import Container
from types import SimpleNamespace
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import CompilationError, compiler, make_backend

from ninetoothed_spec.aot.blueprint import TORCH_DTYPES
from ninetoothed_spec.aot.variants import PARTLY_WIDE, Dispatch, width_of
from ninetoothed_spec.compat.driver import NVIDIA_WARP_SIZE
from ninetoothed_spec.compiler.binary import Binary
from ninetoothed_spec.compiler.program import (
    Argument,
    Descriptor,
    Integer,
    Launch,
    Pointer,
    Program,
    Scalar,
)
from ninetoothed_spec.compiler.source import define, typed_source
from ninetoothed_spec.mode import BuildError


def is_refusal_to_widen(program: Program, error: Exception, built: Container[str]) -> bool:
    """Whether Triton refuses what the application does with 64-bit indices, which is no fault.

    :param built: The names of the earlier programs that did compile.
    """
    messages, cause = [], error.__cause__

    while isinstance(cause, CompilationError):
        messages.append(str(cause.error_message))
        cause = cause.__cause__

    # These two differ only in the types that the application sees.
    if program.name == "stock_int64" and PARTLY_WIDE in built:
        return bool(messages)

    # A variable must keep its type through a loop or a branch. The message names both types.
    return width_of(program) == 64 and any("int32" in m and "int64" in m for m in messages)


def compiler_key(architecture: int) -> str:
    """All but the source that decides a cubin: Triton, its tools and its settings."""
    backend = make_backend(GPUTarget("cuda", architecture, NVIDIA_WARP_SIZE))
    no_source = SimpleNamespace(hash=str)
    options, variables = backend.parse_options({}), compiler.get_cache_invalidating_env_vars()
    # Triton's key misses these: it reads one on import, and applies the other after a lookup.
    others = (triton.knobs.nvidia.ptxas_options, triton.knobs.compilation.override)

    return f"{compiler.get_cache_key(no_source, backend, options, variables)}-{others}"


def compile_program(dispatch: Dispatch, program: Program) -> list[Binary]:
    """One for each launch.

    :raises BuildError: With Triton's error as its cause.
    """
    blueprint = dispatch.blueprint
    target = GPUTarget("cuda", blueprint.architecture, NVIDIA_WARP_SIZE)

    def compiled(launch: Launch) -> Any:
        options = {"num_warps": launch.num_warps, "num_stages": launch.num_stages}

        return triton.compile(_source(dispatch, program, launch), target=target, options=options)

    try:
        return [Binary.of(compiled(launch)) for launch in program.launches]
    except Exception as error:
        causes = [error, *filter(None, [error.__cause__])]

        raise BuildError(
            f"Variant `{program.name}` of `{blueprint.name}` does not compile for "
            f"sm_{blueprint.architecture}: " + "\n".join(map(str, causes))
        ) from error


def type_of(dispatch: Dispatch, program: Program, argument: Argument) -> str:
    """As Triton spells it."""
    parameters, blueprint = dispatch.kernel.signature.parameters, dispatch.blueprint

    def dtype(name: str) -> str:
        for buffer in (buffer for buffer in program.buffers if buffer.name == name):
            return next(k for k, v in TORCH_DTYPES.items() if str(v) == f"torch.{buffer.dtype}")

        return blueprint.dtypes[str(parameters[name].argument)]

    match argument:
        case Integer(_, width):
            return f"i{width}"
        case Pointer(name):
            return f"*{dtype(name)}"
        case Descriptor(pointer, _, _, box):
            return f"tensordesc<{dtype(pointer)}{list(box)}>"
        case Scalar(name):
            return "constexpr" if parameters[name].is_constexpr else dtype(name)


def _source(dispatch: Dispatch, program: Program, launch: Launch) -> Any:
    assert launch.source is not None
    function, parameters = (
        define(launch.source, launch.entry, {}),
        dispatch.kernel.signature.parameters,
    )
    types = [type_of(dispatch, program, argument) for argument in launch.arguments]
    constants = {
        position: dispatch.blueprint.constants[str(parameters[argument.name].argument)]
        for position, argument in enumerate(launch.arguments)
        if isinstance(argument, Scalar) and types[position] == "constexpr"
    }

    return typed_source(function, launch, types, constants)
