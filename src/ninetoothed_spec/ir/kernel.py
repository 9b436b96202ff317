"""A kernel: the application's statements, with sites where stock inserted indices."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from ninetoothed_spec.arith.polynomial import Division, Level, Polynomial
from ninetoothed_spec.ir.expr import Binary, Code, Counter, Expr, Normal, Param, Shape, walk
from ninetoothed_spec.ir.signature import Signature
from ninetoothed_spec.ir.uniforms import Uniforms, compile_uniforms


class Hole(ast.expr):
    """Stands for a statement's site number ``index``.

    ``operands`` holds the value of a store, or the ``other`` of a load.
    """

    _fields = __match_args__ = ("index", "operands")

    index: int
    operands: list[ast.expr]

    def __init__(self, index: int, operands: list[ast.expr]) -> None:
        self.index = index
        self.operands = operands


@dataclass(frozen=True)
class Comparison:
    """A mask term as stock wrote it: ``left < right`` or ``left >= right``."""

    left: Expr
    is_upper: bool
    right: Expr


@dataclass(frozen=True)
class Bound:
    """A mask term in normal form: ``slack >= 0``."""

    slack: Polynomial

    def sides(self) -> tuple[Polynomial, bool, Polynomial]:
        """``(left, is_upper, right)`` as it is printed, with the varying part left."""
        left = self.slack.select(lambda m: bool(m) and m[-1].level > Level.UNIFORM)
        right = self.slack - left

        if left and left.ordered_terms()[0][1] > 0:
            return left, False, -right

        return -left, True, right + 1


Term = Comparison | Bound


@dataclass(frozen=True)
class Access:
    """A load or a store that stock generated.

    :param shape: The block's shape as far as it is known, once terms that carry it may
        have gone. ``None`` while the offset and mask are stock's.
    :param is_chained: Whether a term is right only where the terms before it hold.
    :param spreads: Whether to load only the distinct addresses and then broadcast.
    :param is_last_use: Whether the cache should drop these addresses first.
    """

    argument: str
    pointer: str
    is_store: bool
    offset: Expr
    terms: tuple[Term, ...]
    shape: Shape | None = None
    is_chained: bool = False
    spreads: bool = False
    is_last_use: bool = False

    @property
    def description(self) -> str:
        return f"the {'store to' if self.is_store else 'load of'} `{self.argument}`"


@dataclass(frozen=True)
class Index:
    """An index that the application sees: ``.offsets()``, ``.shape`` or a loop limit.

    :param original: As stock wrote it.
    :param is_limit: Whether it is the start or stop of a run-time loop, where it is
        all one whether Triton holds it as a constant or a tensor.
    """

    value: Expr
    original: Expr
    is_limit: bool = False


@dataclass(frozen=True)
class Test:
    """A scalar condition that a pass added."""

    bounds: tuple[Bound, ...]


Site = Access | Index | Test


@dataclass(frozen=True)
class Statement:
    """One statement. A compound one has its ``body`` and ``orelse`` in ``blocks``.

    :param counter: Set on a loop. If it reaches its stop, the sites are its start, stop
        and step.
    :param alias: Set on an assignment of an index expression, which has no effect
        but to bind this name.
    """

    node: ast.stmt
    sites: tuple[Site, ...] = ()
    blocks: tuple[Block, ...] = ()
    counter: Counter | None = None
    alias: str | None = None


Block = tuple[Statement, ...]


@dataclass(frozen=True)
class Kernel:
    """A generated kernel.

    :param preamble: The module's imports.
    :param helpers: The ``@triton.jit`` functions that stock pasted beside the kernel.
    :param sizes: Each tensor's sizes before the arrangement.
    :param outer_sizes: Each tensor's sizes along the grid.
    :param tiles: ``(argument, lanes, size)`` for each dim of an innermost tile.
    :param rebinds: Whether the body assigns to a parameter, as a jagged one does.
    :param names: Every name that the application's code uses or binds.
    :param reciprocals: The divisors that lanes divide by with a multiply and a shift.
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
    helpers: tuple[ast.FunctionDef, ...]
    reciprocals: frozenset[Polynomial] = frozenset()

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
    def syntax(self) -> list[ast.AST]:
        return [*syntax_of(self.body), *(e.node for e in walk([self.grid]) if isinstance(e, Code))]

    @cached_property
    def bound_names(self) -> frozenset[str]:
        """The application's locals."""
        nodes = (node for s in statements_of(self.body) for node in ast.walk(s.node))

        return frozenset(
            n.id for n in nodes if isinstance(n, ast.Name) and not isinstance(n.ctx, ast.Load)
        )

    def rewrite(self, rule: Callable[[Site], Site]) -> Kernel:
        return replace(self, body=rewrite_sites(self.body, rule))


def statements_of(block: Block) -> Iterator[Statement]:
    for statement in block:
        yield statement

        for inner in statement.blocks:
            yield from statements_of(inner)


def sites_of(block: Block) -> list[Site]:
    return [site for statement in statements_of(block) for site in statement.sites]


def syntax_of(block: Block) -> list[ast.AST]:
    """The trees that hold the application's own code."""
    opaque = (e for site in sites_of(block) for e in expressions_of(site) if e.is_opaque)
    statements = [statement.node for statement in statements_of(block)]

    return [*statements, *(part.node for part in walk(opaque) if isinstance(part, Code))]


def expressions_of(site: Site) -> Iterator[Expr]:
    if isinstance(site, Index):
        yield site.value

        return

    if isinstance(site, Access):
        yield site.offset

    for term in site.terms if isinstance(site, Access) else site.bounds:
        if isinstance(term, Comparison):
            yield from (term.left, term.right)
        else:
            left, _, right = term.sides()

            yield from (Normal(left), Normal(right))


def normal_forms(kernel: Kernel) -> list[Polynomial]:
    return list(dict.fromkeys(e.value for e in kernel.parts if isinstance(e, Normal)))


def lane_divisors(values: Iterable[Polynomial]) -> list[Polynomial]:
    """The run-time sizes by which every lane divides."""
    atoms = (atom for value in values for atom in value.walk())
    divisors = (a.divisor for a in atoms if isinstance(a, Division) and a.level is Level.LANE)

    return [divisor for divisor in dict.fromkeys(divisors) if divisor.as_int() is None]


def rewrite_sites(block: Block, rule: Callable[[Site], Site]) -> Block:
    """Apply ``rule`` once to each distinct site."""
    results = {site: rule(site) for site in dict.fromkeys(sites_of(block))}

    def rebuild(block: Block) -> Block:
        return tuple(
            replace(
                statement,
                sites=tuple(results[site] for site in statement.sites),
                blocks=tuple(map(rebuild, statement.blocks)),
            )
            for statement in block
        )

    return rebuild(block)
