"""A generated kernel: its parameters, its grid and its statements."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from ninetoothed_spec.arith.polynomial import ONE, Division, Level, Polynomial
from ninetoothed_spec.compiler.program import Buffer, Staging
from ninetoothed_spec.compiler.schedule import Bands
from ninetoothed_spec.ir.expr import Binary, Code, Expr, Normal, Param, walk
from ninetoothed_spec.ir.flow import Flow, Helper
from ninetoothed_spec.ir.flow_builder import build_flow
from ninetoothed_spec.ir.scopes import names_bound_by
from ninetoothed_spec.ir.signature import Signature
from ninetoothed_spec.ir.statements import (
    Access,
    Block,
    Comparison,
    Site,
    Statement,
    expressions_of,
    rewrite_sites,
    sites_of,
    statements_of,
)
from ninetoothed_spec.ir.uniforms import Uniforms, compile_uniforms


@dataclass(frozen=True)
class Turns:
    """The order in which programs take the tiles. Tile ``n`` is the work of stock's program ``n``.

    :param count: Of the tiles.
    :param columns: How many values the digit has that ``bands`` names.
    :param run: How many values the faster digits have.
    :param residents: How many programs start, if each takes several tiles.
    """

    count: Polynomial
    bands: Bands | None = None
    columns: Polynomial = ONE
    run: Polynomial = ONE
    residents: int = 0


@dataclass(frozen=True)
class Kernel:
    """A generated kernel.

    :param preamble: The module's imports.
    :param helpers: The ``@triton.jit`` functions that it may call, by name.
    :param sizes: Each tensor's sizes before the arrangement.
    :param outer_sizes: Each tensor's sizes along the grid.
    :param tiles: ``(argument, lanes, size)`` for each dim of an innermost tile.
    :param rebinds: Whether the body assigns to a parameter, as a jagged one does.
    :param names: Every name that the application's code uses or binds.
    :param reciprocals: The divisors that lanes divide by with a multiply and a shift.
    :param radices: Set once the programs are shown to be independent: the extent of each digit
        of a program's number, slowest first.
    :param earlier: The launches that a pass has split off to run first. Later passes rewrite each.
    :param buffers: What those launches hand on. ``signature`` has a pointer for each.
    """

    name: str
    signature: Signature
    body: Block
    grid: Expr
    sizes: Mapping[str, tuple[Expr, ...]]
    outer_sizes: Mapping[str, tuple[Expr, ...]]
    tiles: tuple[tuple[str, Expr, Expr], ...]
    rebinds: bool
    names: frozenset[str]
    preamble: tuple[ast.stmt, ...]
    helpers: Mapping[str, Helper]
    reciprocals: frozenset[Polynomial] = frozenset()
    staging: Staging = field(default_factory=Staging)
    radices: tuple[Polynomial, ...] | None = None
    earlier: tuple[Kernel, ...] = ()
    buffers: tuple[Buffer, ...] = ()
    turns: Turns | None = None

    @cached_property
    def sites(self) -> list[Site]:
        return sites_of(self.body)

    @cached_property
    def accesses(self) -> list[Access]:
        return [site for site in self.sites if isinstance(site, Access)]

    @cached_property
    def expressions(self) -> list[Expr]:
        sites = dict.fromkeys(self.sites)

        # These bounds appear in no site, but the facts must cover them too.
        counters = (statement.counter for statement in statements_of(self.body))
        bounds = [counter.stop for counter in counters if counter and not counter.reaches_stop]

        return [self.grid, *bounds, *(expr for site in sites for expr in expressions_of(site))]

    @cached_property
    def parts(self) -> list[Expr]:
        """Every distinct expression and subexpression, operands first."""
        return list(walk(self.expressions))

    @cached_property
    def divisions(self) -> list[Binary]:
        return [e for e in self.parts if isinstance(e, Binary) and e.symbol in ("//", "%")]

    @cached_property
    def uniforms(self) -> Uniforms:
        return compile_uniforms(self.parts)

    @cached_property
    def extents(self) -> list[Expr]:
        """The parameters, and all that stock computes from sizes alone."""
        terms = (term for access in self.accesses for term in access.terms)
        limits = [term.right for term in terms if isinstance(term, Comparison)]
        parameters = [part for part in self.parts if isinstance(part, Param)]

        return [e for e in walk([self.grid, *limits, *parameters]) if e.is_uniform]

    @cached_property
    def mentioned(self) -> frozenset[str]:
        """The names in the application's own code, which leaves out what the sites stand for."""
        own = (statement.node for statement in statements_of(self.body))
        from_data = (part.node for part in self.parts if isinstance(part, Code))
        nodes = (node for tree in (*own, *from_data) for node in ast.walk(tree))

        return frozenset(node.id for node in nodes if isinstance(node, ast.Name))

    @cached_property
    def obstacle(self) -> str | None:
        return next((s.obstacle for s in statements_of(self.body) if s.obstacle), None)

    @cached_property
    def flow(self) -> Flow:
        return build_flow(self.body, self.signature.parameters, self.helpers)

    def rewrite(self, rule: Callable[[Site], Site]) -> Kernel:
        return replace(self, body=rewrite_sites(self.body, rule))

    def with_body(self, body: Iterable[Statement]) -> Kernel:
        """For a body with new locals, which later passes must not capture."""
        body = tuple(body)
        bound = (name for statement in body for name in names_bound_by(statement))

        return replace(self, body=body, names=self.names.union(bound))


def normal_forms(kernel: Kernel) -> list[Polynomial]:
    return list(dict.fromkeys(e.value for e in kernel.parts if isinstance(e, Normal)))


def lane_divisors(values: Iterable[Polynomial]) -> list[Polynomial]:
    """The run-time sizes by which every lane divides."""
    atoms = (atom for value in values for atom in value.walk())
    divisors = (a.divisor for a in atoms if isinstance(a, Division) and a.level is Level.LANE)

    return [divisor for divisor in dict.fromkeys(divisors) if divisor.as_int() is None]
