"""Makes run-time values of the ``constexpr`` sizes that only indices and masks use."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from ninetoothed_spec.arith.formula import call
from ninetoothed_spec.compiler.program import Check
from ninetoothed_spec.guards.formulas import uniform_formulas
from ninetoothed_spec.guards.tiles import Tiling
from ninetoothed_spec.ir.expr import Alias, Binary, Expr, Lane, Param, walk
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.ir.statements import Index, map_expressions
from ninetoothed_spec.remarks import Remark

NAME = "constexpr"


def freeable_sizes(kernel: Kernel) -> frozenset[str]:
    """The ``constexpr`` sizes whose value Triton does not need, and the application never sees."""
    if kernel.obstacle or not (sizes := _constexpr_sizes(kernel)):
        return frozenset()

    indices = (s.original for s in kernel.sites if isinstance(s, Index) and not s.is_limit)
    needed = [index for index in indices if not index.is_tensor]
    needed += (part.size for part in kernel.parts if isinstance(part, Lane))
    # A launch could not check that these round alike, nor that such a tile has its lanes.
    needed += (part for part in kernel.divisions if not (part.is_uniform or part.is_tensor))
    # Triton divides an unsigned index from data by a constant, but not by an int32.
    needed += (e for d in kernel.divisions if d.is_opaque for e in d.operands if not e.is_opaque)
    needed += (size for _, _, size in kernel.tiles if not isinstance(size, Param))

    return sizes - _parameters_in(needed) - kernel.mentioned


def cut_by_constants(kernel: Kernel, tilings: Iterable[Tiling], freed: frozenset[str]) -> set[str]:
    """The sizes whose tiles are as long as a size that stays a constant, as a head's halves are."""
    kept = _constexpr_sizes(kernel) - freed
    spans = (tiling.span for tiling in tilings if kept & _parameters_in([tiling.step]))

    return _parameters_in(spans)


def freed(kernel: Kernel, sizes: Collection[str]) -> Kernel:
    parameters = {
        name: replace(parameter, is_constexpr=False) if name in sizes else parameter
        for name, parameter in kernel.signature.parameters.items()
    }

    return replace(kernel, signature=replace(kernel.signature, parameters=parameters))


def rounding_guard(kernel: Kernel, sizes: frozenset[str]) -> tuple[Check, ...]:
    """Triton floors a division of constants, and truncates one of run-time values."""
    divisions = [d for d in kernel.divisions if d.is_uniform and sizes & _parameters_in([d])]
    formulas = uniform_formulas(divisions)
    signs = (call(">=", call("*", formulas[d.left], formulas[d.right]), 0) for d in divisions)

    return (Check("no quotient of sizes is negative", call("&&", *signs)),) * bool(divisions)


def floored(kernel: Kernel, sizes: frozenset[str]) -> Kernel:
    """Floors each division of the freed ``sizes``, as stock does. No pass can simplify these."""
    parameters = kernel.signature.parameters
    constants = sizes | {name for name, p in parameters.items() if p.is_constexpr}
    new: dict[Expr, Expr] = {}

    def rewritten(root: Expr) -> Expr:
        for old in (e for e in walk([root]) if isinstance(e, Binary) and e not in new):
            left, right = (new.get(operand, operand) for operand in old.operands)

            if old.symbol in ("//", "%") and floors(old):
                rest = Binary("%", Binary("+", Binary("%", left, right), right), right)
                new[old] = (
                    rest if old.symbol == "%" else Binary("//", Binary("-", left, rest), right)
                )
            else:
                new[old] = old if (left, right) == old.operands else Binary(old.symbol, left, right)

        return new.get(root, root)

    def floors(division: Binary) -> bool:
        names = _parameters_in([division]) if division.is_uniform else set()

        return bool(names & sizes) and names <= constants and Alias not in division.kinds

    return kernel.rewrite(lambda site: map_expressions(site, rewritten)) if sizes else kernel


def remarks_on(kernel: Kernel, freeable: frozenset[str], sizes: frozenset[str]) -> Iterator[Remark]:
    def spelt(names: frozenset[str]) -> str:
        return ", ".join(sorted(f"`{kernel.signature.spell(name)}`" for name in names))

    if sizes:
        yield Remark(NAME, True, f"these vary, so they are run-time values: {spelt(sizes)}")

    if fixed := _constexpr_sizes(kernel) - freeable:
        reason = f"each value of {spelt(fixed)} compiles, since the application sees it"

        yield Remark(NAME, False, reason, "a size that is not `constexpr`, if it changes")


def _constexpr_sizes(kernel: Kernel) -> frozenset[str]:
    parameters = kernel.signature.parameters.values()

    return frozenset(p.name for p in parameters if p.is_constexpr and p.role is Role.SIZE)


def _parameters_in(exprs: Iterable[Expr]) -> set[str]:
    return {part.name for part in walk(exprs) if isinstance(part, Param)}
