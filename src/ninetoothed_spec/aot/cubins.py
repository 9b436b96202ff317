"""Compiles a kernel's candidates with Triton, in threads, for any architecture."""

from __future__ import annotations

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompilationError, make_backend
from triton.compiler.compiler import get_cache_invalidating_env_vars, get_cache_key

from ninetoothed_spec.aot.variants import PARTLY_WIDE, Candidate, Menu
from ninetoothed_spec.guards.tiles import ALIGNMENT
from ninetoothed_spec.ir.inputs import Input
from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.mode import BuildError
from ninetoothed_spec.pool import Pool
from ninetoothed_spec.runtime.launch import define

WARP_SIZE = 32


@dataclass(frozen=True)
class Cubin:
    image: bytes
    entry: str
    threads: int
    shared_bytes: int


def compile_menu(menu: Menu) -> dict[str, Cubin]:
    """By the candidates' names. It takes from ``menu`` a last resort that Triton refuses.

    :raises BuildError: Naming the first candidate that fails.
    """
    with Pool() as pool:
        jobs = {c.name: pool.submit(_compile, menu, c) for c in menu.candidates}

    # An error in the application itself reads best in its least rewritten form.
    jobs["stock"].result()
    error = jobs["stock_int64"].exception()

    # Triton refuses to widen a variable in a loop, and the application may ask it to.
    if error and isinstance(error.__cause__, CompilationError) and PARTLY_WIDE in jobs:
        menu.candidates.pop()

    return {candidate.name: jobs[candidate.name].result() for candidate in menu.candidates}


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


def _compile(menu: Menu, candidate: Candidate) -> Cubin:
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
