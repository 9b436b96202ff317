"""Parses the file that NineToothed generated into a :class:`Kernel`."""

from __future__ import annotations

import ast
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import cast

from ninetoothed_spec.ir.blocks import BlockReader
from ninetoothed_spec.ir.expr import Code, Expr, Lane, walk
from ninetoothed_spec.ir.helpers import read_helpers
from ninetoothed_spec.ir.indices import IndexReader
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.signature import Signature, UnsupportedKernelError, launch_call
from ninetoothed_spec.ir.statements import Access, Block, Comparison, sites_of
from ninetoothed_spec.ir.syntax import dotted, map_children, name


def find_functions(
    module: ast.Module,
) -> tuple[ast.FunctionDef, ast.FunctionDef, list[ast.FunctionDef]]:
    """The kernel, its launcher and the pasted helpers of a stock module."""
    kernel, launcher, *helpers = (n for n in module.body if isinstance(n, ast.FunctionDef))
    assert launcher.name == f"launch_{kernel.name}"

    return kernel, launcher, helpers


def read_kernel(
    module: ast.Module, signature: Signature, unpasted: Iterable[ast.FunctionDef] = ()
) -> Kernel:
    """:param unpasted: Helpers that the kernel may call although ``module`` lacks them."""
    function, launcher, pasted = find_functions(module)
    helpers = read_helpers(function, [*unpasted, *pasted])
    arguments = signature.arguments.values()
    indices = IndexReader()
    reader = BlockReader(function, signature, indices, helpers)
    body = reader.read()

    def read(node: ast.expr) -> Expr:
        return indices.read_partly(node, reader.parameters, lambda kept: kept)

    def read_sizes(texts: tuple[str, ...]) -> tuple[Expr, ...]:
        return tuple(read(ast.parse(text, mode="eval").body) for text in texts)

    grid = read(_grid(launcher, signature, reader.bindings))
    unknown = (part.node for part in walk([grid]) if isinstance(part, Code))

    if any(dotted(node) not in signature.parameters for node in unknown):
        raise UnsupportedKernelError("its grid is not arithmetic on its parameters")

    tile_sizes = {argument.name: read_sizes(argument.tile) for argument in arguments}

    return Kernel(
        name=function.name,
        signature=signature,
        body=body,
        grid=grid,
        sizes={argument.name: read_sizes(argument.sizes) for argument in arguments},
        outer_sizes={argument.name: read_sizes(argument.outer) for argument in arguments},
        tiles=tuple(dict.fromkeys(_tiles(body, tile_sizes))),
        rebinds=not reader.bindings.keys().isdisjoint(signature.parameters),
        names=frozenset(reader.names),
        preamble=tuple(node for node in module.body if isinstance(node, ast.ImportFrom)),
        helpers=helpers,
    )


def _grid(launcher: ast.FunctionDef, signature: Signature, rebound: Container[str]) -> ast.expr:
    """The grid, with the launcher's expressions turned back into parameters."""
    call = launch_call(launcher)
    passed = {
        ast.unparse(value): parameter
        for value, parameter in zip(call.args, signature.parameters)
        if parameter not in rebound
    }

    def restore(node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Subscript) and dotted(node.value) == "meta":
            return name(ast.literal_eval(node.slice))

        if isinstance(node, ast.Call):
            return name(passed.get(ast.unparse(node), ""))

        return map_children(node, restore)

    # The launcher calls `kernel[lambda meta: (size,)]`.
    function = cast(ast.Lambda, cast(ast.Subscript, call.func).slice)

    return restore(cast(ast.Tuple, function.body).elts[0])


def _tiles(body: Block, sizes: Mapping[str, tuple[Expr, ...]]) -> Iterator[tuple[str, Expr, Expr]]:
    """Pairs each lane with the size of its tile, which is the first bound put on it."""
    for access in sites_of(body):
        if not isinstance(access, Access):
            continue

        tile = sizes[access.argument]
        first_limits: dict[Lane, Expr] = {}

        for term in access.terms:
            if isinstance(term, Comparison) and isinstance(term.left, Lane) and term.is_upper:
                first_limits.setdefault(term.left, term.right)

        for lane, limit in first_limits.items():
            if limit in tile and len(first_limits) == len(tile):
                yield access.argument, lane.size, limit
