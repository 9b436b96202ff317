"""The application's statements, with sites where stock inserted indices."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

from ninetoothed_spec.arith.polynomial import Level, Polynomial
from ninetoothed_spec.ir.expr import Counter, Expr, Normal, Shape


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
        # Triton keeps vector loads under a mask only if its lanes count up.
        lanes = left.select(lambda m: m[-1].level is Level.LANE) or left

        if lanes and lanes.ordered_terms()[0][1] > 0:
            return left, False, -right

        return -left, True, right + 1


Term = Comparison | Bound


@dataclass(frozen=True)
class Box:
    """An access as a tensor descriptor makes it, with the fastest dim last.

    :param sizes: Of the tensor. Outside them a load gives 0 and a store does nothing.
    :param shape: Of the box. Only its last two sizes are not 1.
    :param is_transposed: Whether the block has those two the other way round.
    """

    sizes: tuple[Polynomial, ...]
    strides: tuple[Polynomial, ...]
    shape: Shape
    starts: tuple[Polynomial, ...]
    is_transposed: bool


@dataclass(frozen=True)
class Access:
    """A load or a store that stock generated.

    :param coordinates: The index along each of the tensor's dims, where it is known. It is
        right in the lanes that the mask lets through.
    :param offset: The sum of the coordinates' products with the strides, as it is written.
    :param shape: The block's shape as far as it is known, once terms that carry it may
        have gone. ``None`` while the offset and mask are stock's.
    :param is_chained: Whether a term is right only where the terms before it hold.
    :param spreads: Whether to load only the distinct addresses and then broadcast.
    :param is_last_use: Whether the cache should drop these addresses first.
    :param is_buffer: Whether it is to a pass's own memory, which no launch both reads and writes
        at one address.
    :param box: Set if it goes through a tensor descriptor, which needs no offset and no mask.
    """

    argument: str
    pointer: str
    is_store: bool
    coordinates: tuple[Expr | None, ...]
    offset: Expr
    terms: tuple[Term, ...]
    shape: Shape | None = None
    is_chained: bool = False
    spreads: bool = False
    is_last_use: bool = False
    is_buffer: bool = False
    box: Box | None = None

    @property
    def description(self) -> str:
        return f"the {'store to' if self.is_store else 'load of'} `{self.argument}`"


@dataclass(frozen=True)
class Index:
    """An index that the application sees: ``.offsets()``, ``.shape`` or a loop limit.

    :param original: As stock wrote it.
    :param is_limit: Whether it is the start or stop of a run-time loop, where it does
        not matter whether Triton holds it as a constant or a tensor.
    """

    value: Expr
    original: Expr
    is_limit: bool = False


@dataclass(frozen=True)
class Test:
    """A scalar condition that a pass added."""

    bounds: tuple[Bound, ...]


Site = Access | Index | Test

_Site = TypeVar("_Site", bound=Site)


@dataclass(frozen=True)
class Statement:
    """One statement. A compound one has its ``body`` and ``orelse`` in ``blocks``.

    :param counter: Set on a loop. If it reaches its stop, the sites are its start, stop
        and step. On an assignment, it is the counter of the statements that follow.
    :param alias: Set on an assignment of an index expression, which has no effect
        but to bind this name.
    :param obstacle: Why ``node`` could not be read. A kernel that runs it stays stock's.
    """

    node: ast.stmt
    sites: tuple[Site, ...] = ()
    blocks: tuple[Block, ...] = ()
    counter: Counter | None = None
    alias: str | None = None
    obstacle: str | None = None


Block = tuple[Statement, ...]


def statements_of(block: Block) -> Iterator[Statement]:
    for statement in block:
        yield statement

        for inner in statement.blocks:
            yield from statements_of(inner)


def sites_of(block: Block) -> list[Site]:
    return [site for statement in statements_of(block) for site in statement.sites]


def expressions_of(site: Site) -> Iterator[Expr]:
    if isinstance(site, Index):
        yield site.value

        return

    if isinstance(site, Access):
        yield site.offset
        yield from map(Normal, site.box.starts if site.box else ())

    for term in site.terms if isinstance(site, Access) else site.bounds:
        if isinstance(term, Comparison):
            yield from (term.left, term.right)
        else:
            left, _, right = term.sides()

            yield from (Normal(left), Normal(right))


def map_expressions(site: _Site, rule: Callable[[Expr], Expr]) -> _Site:
    """Bounds stay as they are, and so does what an index was at first."""
    if isinstance(site, Index):
        return replace(site, value=rule(site.value))

    if not isinstance(site, Access):
        return site

    terms = (
        Comparison(rule(t.left), t.is_upper, rule(t.right)) if isinstance(t, Comparison) else t
        for t in site.terms
    )
    coordinates = tuple(index and rule(index) for index in site.coordinates)

    return replace(site, coordinates=coordinates, offset=rule(site.offset), terms=tuple(terms))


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
