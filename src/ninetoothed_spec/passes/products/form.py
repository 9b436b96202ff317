"""The form in which the passes read a product's kernel, and what they refuse in it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from ninetoothed_spec.arith.polynomial import ONE, ZERO, Polynomial, Variable
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.edit import Edits, code, node_of
from ninetoothed_spec.ir.expr import Normal, ProgramId, evaluate, walk
from ninetoothed_spec.ir.flow import Form, Kind, Step, Touch, Value, values_of
from ninetoothed_spec.ir.kernel import Kernel, normal_forms
from ninetoothed_spec.ir.shapes import integer
from ninetoothed_spec.ir.statements import Access, Statement, expressions_of, sites_of
from ninetoothed_spec.passes.cleanup import Cleanup
from ninetoothed_spec.passes.moves import ObstacleError, coordinates_of, lanes_of
from ninetoothed_spec.passes.ownership import require_owners
from ninetoothed_spec.passes.programs import grid_of
from ninetoothed_spec.passes.radices import radices_of
from ninetoothed_spec.passes.scoping import with_private_locals
from ninetoothed_spec.passes.substitution import is_normal
from ninetoothed_spec.passes.tidy import edited, literal_sizes, require_plain


def dots_of(loop: Step) -> list[Value]:
    """Those that each step runs."""
    return [v for step in loop.blocks[0] for v in step.values if v.calls("dot") and v.is_certain]


def product_loops(kernel: Kernel) -> list[Step]:
    return [loop for loop in kernel.flow.loops if dots_of(loop)]


def only_loop(kernel: Kernel) -> Step:
    """The product's loop, if the kernel has no other."""
    if len(kernel.flow.loops) != 1 or kernel.flow.loops[0].parent or not product_loops(kernel):
        raise ObstacleError("the product's loop is not the only one, or is within a branch")

    # A pass may write the loop anew.
    if "range" in {*kernel.helpers, *(b.name for s in kernel.flow.all_steps for b in s.bindings)}:
        raise ObstacleError("it hides the builtin `range`")

    return kernel.flow.loops[0]


def readable(kernel: Kernel, facts: Facts) -> Kernel:
    """Without its loops of one step, and with literal shapes, so that the flow knows them."""
    kernel = _without_single_steps(Cleanup().apply(kernel, facts)[0], facts)
    kernel = edited(kernel, literal_sizes, facts)

    while any(map(_literal_of, kernel.flow.values)):
        kernel = edited(kernel, _literal_shape, facts)

    return kernel


def require_range(loop: Step, facts: Facts) -> None:
    """That the loop counts up by 1, runs each step to its end and writes nothing."""
    counter = loop.statement.counter
    limits = next((v.operands[0] for v in loop.values if v.kind is Kind.COUNTER), None)

    if limits is None or limits.name != "range" or limits.kind not in (Kind.BUILTIN, Kind.CALL):
        raise ObstacleError("the loop is not over a run-time `range`")

    if not all(limits.operand_nodes) or limits.options.keys() & {"arg1", "arg2", "step"}:
        raise ObstacleError("the loop's limits are not given in order")

    if len(limits.operands) > 2 and not (counter and evaluate(counter.step, facts.constants) == 1):
        raise ObstacleError("the loop does not count up by 1")

    if loop.blocks[1] or any(s.is_loop or s.form in _ENDINGS for s in loop.inner):
        raise ObstacleError("the loop has a loop, a jump or an `else`")

    if any(value.touch & Touch.WRITE for value in values_of([loop])):
        raise ObstacleError("the loop stores")

    if any(merge.name == own.name for merge in loop.merges for own in loop.bindings):
        raise ObstacleError("the loop's variable is read after it")


_ENDINGS = (Form.JUMP, Form.EXIT, Form.OTHER)


def require_movable(kernel: Kernel) -> None:
    """That a substitution reaches every use of the program's number."""
    require_plain(kernel)

    if not isinstance(kernel.grid, Normal) or any(isinstance(e, ProgramId) for e in kernel.parts):
        raise ObstacleError("an index has no normal form")


def program_in(kernel: Kernel) -> Variable | None:
    """The program's number, also where other parts of an index come from data."""
    atoms = (atom for value in _indices(kernel) for atom in value.walk())

    return next((atom for atom in atoms if type(atom) is Variable and atom.level), None)


def with_radices(kernel: Kernel, facts: Facts) -> Kernel:
    """Guards that the programs do not depend on one another."""
    if kernel.radices is not None:
        return kernel

    require_movable(kernel)
    program, grid = program_in(kernel), grid_of(kernel, facts)
    require_owners(_with_flat_indices(kernel.accesses, facts), program, grid, facts)

    return replace(kernel, radices=radices_of(program, grid, _indices(kernel), facts))


def require_unwritten(pointers: Iterable[str], kernel: Kernel, facts: Facts) -> None:
    """Guard that the kernel changes none of these tensors."""
    if any(value.touch & Touch.WRITE and not value.access for value in kernel.flow.touches):
        raise ObstacleError("it stores through a pointer of its own")

    stores = {a.pointer: a for a in kernel.accesses if a.is_store and not a.is_buffer}

    for pointer in pointers:
        if pointer in stores:
            raise ObstacleError(f"it stores to `{stores[pointer].argument}`")

        for written in stores:
            facts.require_apart(written, pointer, None)


def _with_flat_indices(accesses: list[Access], facts: Facts) -> list[Access]:
    """With one more coordinate for each group of dims that a store's lane runs through.

    It is a function of the element, so it tells programs apart as a dim does.
    """
    groups = dict.fromkeys(
        tuple(d for d, index in enumerate(coordinates_of(store)) if index and lane in index.walk())
        for store in accesses
        if store.is_store and not store.is_buffer and is_normal(store)
        for lane in lanes_of([store])
    )

    def flat_index(access: Access, dims: tuple[int, ...]) -> Normal | None:
        indices, total = dict(enumerate(coordinates_of(access))), ZERO

        for dim in dims:
            if (index := indices.get(dim)) is None or access.is_buffer:
                return None

            size = facts.sizes[access.argument][dim]
            total = facts.lower.simplifier.recombine(total * size + index)

        return Normal(total)

    def extended(access: Access) -> Access:
        flat = (flat_index(access, dims) for dims in groups if len(dims) > 1)

        return replace(access, coordinates=(*access.coordinates, *flat))

    return list(map(extended, accesses))


def _indices(kernel: Kernel) -> list[Polynomial]:
    coordinates = (index for access in kernel.accesses for index in access.coordinates)

    return [*normal_forms(kernel), *(c.value for c in coordinates if isinstance(c, Normal))]


def _without_single_steps(kernel: Kernel, facts: Facts) -> Kernel:
    def runs_once(loop: Step) -> bool:
        counter = loop.statement.counter

        if not (counter and counter.reaches_stop) or evaluate(counter.step, facts.constants) != 1:
            return False

        start, stop = facts.lower(counter.start), facts.lower(counter.stop)
        sites = sites_of(loop.statement.blocks[0])

        return (
            start is not None
            and stop is not None
            and stop - start == ONE
            and any(inner.is_loop for inner in loop.inner)
            and not (loop.merges or loop.blocks[1] or any(b.value.users for b in loop.bindings))
            and not any(inner.form in _ENDINGS for inner in loop.inner)
            and counter not in walk(expr for site in sites for expr in expressions_of(site))
        )

    def rewrite(step: Step, statement: Statement) -> Iterator[Statement]:
        yield from statement.blocks[0] if step in single else (statement,)

    single = set(filter(runs_once, kernel.flow.loops))

    return with_private_locals(kernel.with_body(kernel.flow.rebuilt(rewrite))) if single else kernel


def _known_shape(value: Value) -> tuple[int | None, ...] | int | None:
    """What ``x.shape`` or ``x.shape[0]`` is."""
    match value:
        case Value(Kind.ATTRIBUTE, "shape", [owner]) if owner.shape and None not in owner.shape:
            return owner.shape
        case Value(Kind.CALL, "getitem", [whole, key]) if (dim := integer(key)) is not None:
            is_literal = whole.calls("tuple") and whole.is_fixed
            shape = tuple(map(integer, whole.operands)) if is_literal else _known_shape(whole)

            if isinstance(shape, tuple) and -len(shape) <= dim < len(shape):
                return shape[dim]

    return None


def _literal_of(value: Value) -> str | None:
    """Unless a user could tell. On the interpreter a shape is a list of ``constexpr`` objects."""
    if (known := _known_shape(value)) is None:
        return None

    def is_blind(user: Value) -> bool:
        if isinstance(known, int):
            return user.kind not in (Kind.ATTRIBUTE, Kind.HELPER, Kind.OPAQUE)

        return user.calls("zeros", "full", "broadcast_to", "reshape") or bool(_literal_of(user))

    return str(known) if all(map(is_blind, value.users)) else None


def _literal_shape(value: Value, statement: Statement, edits: Edits, facts: Facts) -> Statement:
    if literal := _literal_of(value):
        edits[node_of(value)] = code(literal)

    return statement
