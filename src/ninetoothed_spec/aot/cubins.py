"""Compiles a kernel's candidates with Triton, for any architecture."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompilationError, make_backend
from triton.compiler.compiler import get_cache_invalidating_env_vars, get_cache_key

from ninetoothed_spec.aot.variants import PARTLY_WIDE, Candidate, Menu
from ninetoothed_spec.guards.tiles import ALIGNMENT
from ninetoothed_spec.codegen.inputs import Input
from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.mode import BuildError
from ninetoothed_spec.runtime.launch import define

WARP_SIZE = 32


@dataclass(frozen=True)
class Cubin:
    image: bytes
    entry: str
    threads: int
    shared_bytes: int


def is_refusal_to_widen(candidate: Candidate, error: Exception, built: Container[str]) -> bool:
    """Whether Triton refuses what the application does with 64-bit indices, which is no fault.

    :param built: The earlier candidates that did compile.
    """
    messages, cause = [], error.__cause__

    while isinstance(cause, CompilationError):
        messages.append(str(cause.error_message))
        cause = cause.__cause__

    # These two differ only in the types that the application sees.
    if candidate.name == "stock_int64" and PARTLY_WIDE in built:
        return bool(messages)

    # A variable must keep its type through a loop or a branch. The message names both types.
    return candidate.width == 64 and any("int32" in m and "int64" in m for m in messages)


def compiler_key(architecture: int) -> str:
    """All but the source that decides a cubin: Triton, its tools and its settings."""
    backend = make_backend(GPUTarget("cuda", architecture, WARP_SIZE))
    no_source = SimpleNamespace(hash=str)
    options, variables = backend.parse_options({}), get_cache_invalidating_env_vars()
    # Triton's key misses these: it reads one on import, and applies the other after a lookup.
    others = (triton.knobs.nvidia.ptxas_options, triton.knobs.compilation.override)

    return f"{get_cache_key(no_source, backend, options, variables)}-{others}"


def input_type(menu: Menu, candidate: Candidate, value: Input) -> str:
    """As Triton spells it."""
    parameter = menu.kernel.signature.parameters[value] if isinstance(value, str) else None

    if parameter is None or parameter.role in (Role.SIZE, Role.STRIDE):
        return f"i{candidate.width}"

    if parameter.is_constexpr:
        return "constexpr"

    return "*" * (parameter.role is Role.POINTER) + menu.blueprint.dtypes[str(parameter.argument)]


def compile_candidate(menu: Menu, candidate: Candidate) -> Cubin:
    """:raises BuildError: With Triton's error as its cause."""
    blueprint = menu.blueprint

    try:
        compiled = triton.compile(
            _source(menu, candidate),
            target=GPUTarget("cuda", blueprint.architecture, WARP_SIZE),
            options={"num_warps": blueprint.num_warps, "num_stages": blueprint.num_stages},
        )
        metadata = compiled.metadata

        if metadata.global_scratch_size or metadata.profile_scratch_size:
            raise NotImplementedError("it needs scratch memory, which the C interface lacks")
    except Exception as error:
        causes = [error, *filter(None, [error.__cause__])]

        raise BuildError(
            f"Variant `{candidate.name}` of `{blueprint.name}` does not compile for "
            f"sm_{blueprint.architecture}: " + "\n".join(map(str, causes))
        ) from error

    threads = metadata.num_warps * WARP_SIZE

    return Cubin(compiled.asm["cubin"], metadata.name, threads, metadata.shared)


def _source(menu: Menu, candidate: Candidate) -> Any:
    function = define(candidate.source, menu.kernel.name, {})
    inputs = dict(zip(function.arg_names, candidate.inputs, strict=True))
    types = {name: input_type(menu, candidate, value) for name, value in inputs.items()}
    parameters = menu.kernel.signature.parameters
    constants = {
        name: menu.blueprint.constants[str(parameters[value].argument)]
        for name, value in inputs.items()
        if isinstance(value, str) and types[name] == "constexpr"
    }
    attributes = {
        (position,): [["tt.divisibility", ALIGNMENT]]
        for position, value in enumerate(candidate.inputs)
        if value in candidate.aligned
    }

    return ASTSource(function, types, constants, attributes)
