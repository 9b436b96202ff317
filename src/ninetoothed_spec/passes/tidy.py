"""Normalizes a kernel for the passes that move work between programs, steps and lanes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from ninetoothed_spec.arith.polynomial import ZERO, Polynomial
from ninetoothed_spec.compat.features import FLIPS
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.edit import Edits, added_access, code, edit, node_of
from ninetoothed_spec.ir.expr import Normal, ProgramId, evaluate
from ninetoothed_spec.ir.flow import Form, Kind, Step, Value
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.shapes import integer
from ninetoothed_spec.ir.statements import Access, Index, Site, Statement
from ninetoothed_spec.passes.cleanup import Cleanup
from ninetoothed_spec.passes.forward import Forward
from ninetoothed_spec.passes.moves import mirrored, moved
from ninetoothed_spec.passes.obstacles import ObstacleError
from ninetoothed_spec.passes.sites import lanes_of, slacks_of
from ninetoothed_spec.passes.substitution import is_normal

_PLACES = frozenset(("program_id", "num_programs"))

_BUILTINS = frozenset(("float", "range"))
"""Those that new statements use."""


def tidied(kernel: Kernel, facts: Facts) -> Kernel:
    """Every index that varies is in normal form, and every loop's limits are uniform."""
    if kernel.radices is not None:
        return kernel

    _check(kernel, facts)
    kernel = Cleanup().apply(kernel, facts)[0].rewrite(lambda site: _in_normal_form(site, facts))

    for rule in (literal_sizes, _mirrored_loads, _scalar_stores):
        kernel = edited(kernel, rule, facts)

    return kernel if "forward" in facts.schedule.without else Forward().apply(kernel, facts)[0]


def require_plain(kernel: Kernel) -> None:
    """That only sites use the program's number or memory, and that every statement is known."""
    flow = kernel.flow

    if kernel.rebinds:
        raise ObstacleError("a tensor is jagged, or a parameter is assigned to")

    if _PLACES & {name.rpartition(".")[2] for name in flow.names}:
        raise ObstacleError("it calls `program_id` or `num_programs`")

    bound = {binding.name for step in flow.all_steps for binding in step.bindings}

    for name in _BUILTINS & {*bound, *kernel.helpers}:
        raise ObstacleError(f"it hides the builtin `{name}`")

    if any(value.access is None for value in flow.touches):
        raise ObstacleError("it has its own `load`, `store` or atomic")

    for step in (s for s in flow.all_steps if s.form in (Form.OTHER, Form.JUMP, Form.EXIT)):
        raise ObstacleError(f"it has a `{type(step.statement.node).__name__.lower()}` statement")


def _check(kernel: Kernel, facts: Facts) -> None:
    require_plain(kernel)

    if not isinstance(kernel.grid, Normal) or not all(map(is_normal, kernel.accesses)):
        raise ObstacleError("an index comes from data")

    for counter in filter(None, (step.statement.counter for step in kernel.flow.all_steps)):
        limits = [facts.lower(limit) for limit in (counter.start, counter.stop)]

        if not counter.reaches_stop or any(end is None or end.level for end in limits):
            raise ObstacleError("a loop's limits vary")


def _in_normal_form(site: Site, facts: Facts) -> Site:
    if not isinstance(site, Index) or isinstance(site.value, Normal) or site.value.is_uniform:
        return site

    value, shape = facts.lower(site.value), facts.lower.shape(site.value)

    # Such an index has a loop variable's type, which is plain to see only in a narrow kernel.
    if value is None or shape is None or facts.premises.widths.index == 64:
        raise ObstacleError("the application uses an index that the prover cannot simplify")

    return Index(Normal(value, shape), ProgramId())


_Rule = Callable[[Value, Statement, Edits, Facts], Statement]
"""Adds to the edits of a value's statement, and gives the statement with any new sites."""


def edited(kernel: Kernel, rule: _Rule, facts: Facts) -> Kernel:
    def rewrite(step: Step, statement: Statement) -> Iterator[Statement]:
        edits: Edits = {}

        for value in step.values:
            statement = rule(value, statement, edits, facts)

        yield edit(statement, edits) if edits else statement

    return replace(kernel, body=kernel.flow.rebuilt(rewrite))


def literal_sizes(value: Value, statement: Statement, edits: Edits, facts: Facts) -> Statement:
    """The flow then knows the shape of ``zeros((BLOCK_SIZE,))``."""
    sizes = []

    if value.calls("zeros", "full", "broadcast_to", "reshape"):
        sizes = [each for each in value.operands if each.calls("tuple", "list")]

    for owner in (value,) if value.calls("arange") else sizes:
        for size, node in zip(owner.operands, owner.operand_nodes):
            if owner.step is value.step and node and (number := constant_of(size, facts)):
                edits[node] = code(str(number))

    return statement


def constant_of(value: Value, facts: Facts) -> int | None:
    """The integer that a literal, a ``constexpr`` parameter or a size stands for."""
    if value.kind is Kind.PARAMETER:
        number = facts.constants.get(value.name)

        return number if type(number) is int else None

    if isinstance(value.site, Index):
        return evaluate(value.site.value, facts.constants)

    return integer(value)


def _mirrored_loads(value: Value, statement: Statement, edits: Edits, facts: Facts) -> Statement:
    """``flip`` of a load is a load from the other end."""
    if not FLIPS.is_supported:
        return statement

    inner, axes = value, []

    while inner.calls("flip") and inner.step is value.step and len(inner.operands) == 2:
        axes.append(integer(inner.operands[1]))
        inner = inner.operands[0]

    load = inner.access

    if not (axes and load and load.shape) or None in axes or inner.step is not value.step:
        return statement

    rank = len(load.shape)
    flipped = [axis % rank - rank for axis in axes if axis is not None]
    lanes = (lane for lane in lanes_of([load]) if flipped.count(lane.axis - len(lane.shape)) % 2)
    statement, edits[node_of(value)] = added_access(statement, mirrored(load, lanes, facts), inner)

    return statement


def _scalar_stores(value: Value, statement: Statement, edits: Edits, facts: Facts) -> Statement:
    """A scalar that is stored to a tile, of which the mask lets only the first lane through."""
    store = value.access

    if not (store and store.is_store and store.shape and value.operands[0].shape == ()):
        return statement

    lanes, prover = lanes_of([store]), facts.prover.assuming(*slacks_of(store))

    if all(prover.nonnegative(-Polynomial.of(lane)) for lane in lanes):
        first = moved(store, dict.fromkeys(lanes, ZERO), facts, ())
        assert isinstance(first, Access)
        statement, edits[node_of(value)] = added_access(statement, first, value)

    return statement
