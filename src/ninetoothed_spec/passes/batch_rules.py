"""Gives each value a last axis that runs over a batch of programs: one rule an operation.

Broadcasting lines shapes up from the last axis, so lane-wise work needs no edit.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from ninetoothed_spec.compat import dialect
from ninetoothed_spec.ir.edit import (
    Edits,
    Node,
    assignment,
    assignments,
    code,
    edit,
    node_of,
    test_of,
    with_arguments,
)
from ninetoothed_spec.ir.flow import (
    Binding,
    Form,
    Kind,
    Step,
    Value,
    behind,
    reachable,
    values_of,
    walk_steps,
)
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.names import Names
from ninetoothed_spec.ir.operations import (
    COMPARISONS,
    REDUCTIONS,
    SCANS,
    TRUTH_TESTS,
    is_lanewise,
    is_type,
)
from ninetoothed_spec.ir.shapes import integer, reduced_axes
from ninetoothed_spec.ir.statements import Block, Site, Statement
from ninetoothed_spec.passes.obstacles import ObstacleError

_MAKERS = ("zeros", "full", "arange", "broadcast_to")

_VIEWS = ("getitem", "expand_dims")


class Batching:
    """:param is_batched: Whether a site gets the new axis.
    :param size: That of the new axis.
    """

    def __init__(self, kernel: Kernel, is_batched: Callable[[Site], bool], size: int) -> None:
        self._flow, self._size, self._names = kernel.flow, size, Names(kernel.names)
        starts = (
            value
            for value in kernel.flow.values
            if (value.site and is_batched(value.site))
            or (value.calls(*_MAKERS) and value.shape != ())
        )
        self.values = dict.fromkeys(reachable(starts, _onward))

    def body(self) -> Block:
        """The sites are still the old ones."""
        return self._flow.rebuilt(self._statement)

    def _statement(self, step: Step, statement: Statement) -> Iterator[Statement]:
        edits: Edits = {}

        for value in filter(self.values.__contains__, step.values):
            if value.kind is not Kind.CONTROL and (node := self._rule(value)):
                edits[node_of(value)] = node

        statement = edit(statement, edits) if edits else statement
        widened = [merge for merge in step.merges if self._is_mixed(merge)]

        if step.form is Form.WHILE and any(v in self.values for v in step.values):
            raise ObstacleError("a `while` depends on data")

        if step.form is Form.BRANCH and step.result in self.values:
            yield from self._selects(step, statement)
        elif widened:
            first, second = (
                tuple(
                    new
                    for merge in widened
                    if merge.merged[side].value not in self.values
                    for new in self._spread(merge)
                )
                for side in (0, 1)
            )
            body, orelse = statement.blocks

            if step.is_loop:
                yield from (*first, replace(statement, blocks=(body + second, orelse)))
            else:
                yield replace(statement, blocks=(body + first, orelse + second))
        else:
            yield statement

    def _is_mixed(self, merge: Binding) -> bool:
        if merge.value not in self.values:
            return False

        self._check_shapes(merge.value)

        return len(merge.merged) == 2 and not all(b.value in self.values for b in merge.merged)

    def _spread(self, merge: Binding) -> list[Statement]:
        # The interpreter makes a tensor of a number only in a plain assignment.
        steps = (binding.step for binding in behind([merge]))
        is_plain = not any(len(step.bindings) > 1 or step.is_annotated for step in steps)
        own = "own" if is_plain else "tl.core.to_tensor(own)"
        # Before literals adapted, it made none at all.
        own = own if dialect.LITERALS_ADAPT else "tl.where(True, own, own)"

        return assignments(f"own = tl.broadcast_to({own}, ({self._size},))", own=merge.name)

    def _selects(self, branch: Step, statement: Statement) -> Iterator[Statement]:
        """Both blocks run, and each local takes the one that its program chose."""
        inside, test = set(branch.inner), branch.result
        assert test is not None

        if (
            test.shape != ()
            or any(step.form not in (Form.ASSIGNMENT, Form.BRANCH) for step in inside)
            or any(value.touch for value in values_of(inside))
            or any(len(merge.merged) != 2 or merge.value.shape is None for merge in branch.merges)
        ):
            raise ObstacleError("a branch on data does more than assign")

        _check_divisions(values_of(inside))
        earlier = [b for step in walk_steps(branch.blocks[1]) for b in step.reads]
        earlier += (binding for merge in branch.merges for binding in merge.merged)
        earlier += (b for step in inside for merge in step.merges for b in merge.merged)
        changed = {b.name for step in walk_steps(branch.blocks[0]) for b in step.bindings}
        kept = sorted({b.name for b in earlier if b.step not in inside and b.name in changed})
        before = {name: self._names.temporary("before") for name in kept}
        taken = {merge.name: self._names.temporary("taken") for merge in branch.merges}
        condition = self._names.temporary("condition")

        def copies(pairs: Iterable[tuple[str, str]]) -> Iterator[Statement]:
            return (new for to, of in pairs for new in assignments("to = of", to=to, of=of))

        yield edit(assignment(condition, _truth(test, test_of(statement)), *statement.sites), {})
        yield from copies((saved, name) for name, saved in before.items())
        yield from statement.blocks[0]
        yield from copies((saved, name) for name, saved in taken.items())
        yield from copies(before.items())
        yield from statement.blocks[1]

        for name, saved in taken.items():
            parts = {"own": name, "test": condition, "taken": saved}

            yield from assignments("own = tl.where(test, taken, own)", **parts)

    def _check_shapes(self, value: Value) -> None:
        """An operand without the new axis must be a scalar, or it would not line up."""
        operands = value.operands[: 1 if value.calls(*_VIEWS) else None]
        lone = (each for each in (*operands, *value.options.values()) if each not in self.values)

        if value.shape is None or None in value.shape or any(each.shape != () for each in lone):
            raise ObstacleError(f"the shape of `{value.name}` is not known")

    def _rule(self, value: Value) -> Node | None:
        """The new syntax, or ``None`` if the old will do."""
        if value.calls("tuple") and not value.users:
            return None

        if value.kind not in (Kind.SITE, Kind.CALL, Kind.BUILTIN) or value.calls(*TRUTH_TESTS):
            raise ObstacleError(f"it uses `{value.name}` on a tile")

        if not value.calls(*_MAKERS):
            self._check_shapes(value)

        nodes, batched = value.operand_nodes, [each in self.values for each in value.operands]

        match value:
            case Value(Kind.SITE, name) if not (name == "load" and any(batched)):
                return None
            # Triton lets `:` stand for an axis that a scalar lacks.
            case Value(Kind.CALL, "getitem", [Value(shape=()), _]) if value.shape:
                return _lifted(nodes[0], len(value.shape))
            case Value(Kind.CALL, name) if is_lanewise(value) or (
                name == "getitem" and value.shape
            ):
                return None
            case _ if not all(nodes):
                pass
            case Value(Kind.BUILTIN, "max" | "min" as name, [_, _]) if not value.options:
                return code(f"tl.{name}imum(left, right)", left=nodes[0], right=nodes[1])
            case Value(Kind.CALL, "select"):
                return self._select(value, batched)
            case Value(Kind.CALL, name) if name in _MAKERS:
                return self._made(value, batched)
            case Value(Kind.CALL, name) if name in REDUCTIONS and (axes := reduced_axes(value)):
                if len(axes) == 1 or not name.startswith("arg"):
                    return functools.reduce(
                        lambda inner, axis: with_arguments(value, inner, code(str(axis))),
                        reversed(axes),
                        nodes[0] or code("None"),
                    )
            case Value(Kind.CALL, name, [Value(shape=[_, *_]), *axis]) if name in SCANS:
                if all(integer(each) is not None for each in axis) and len(axis) < 2:
                    return _scan(value)
            case Value(Kind.CALL, "expand_dims", [_, axis]) if value.shape:
                dim = (integer(axis) or 0) % len(value.shape)

                return with_arguments(value, nodes[0], code(str(dim)))
            case Value(Kind.CALL, "trans", [_]):
                return code("tl.permute(tile, (1, 0, 2))", tile=nodes[0])

        raise ObstacleError(f"it uses `{value.name}` on a tile")

    def _select(self, value: Value, batched: list[bool]) -> Node | None:
        test, (first, yes, no) = value.operands[0], value.operand_nodes
        assert value.step is not None

        if batched == [False, True, True]:
            return None

        if not batched[0] or test.shape != () or not all(v.is_certain for v in value.step.touches):
            raise ObstacleError("a conditional expression may skip a load")

        _check_divisions(each for each in value.step.values if not each.is_certain)

        return code("tl.where(test, yes, no)", test=_truth(test, first), yes=yes, no=no)

    def _made(self, value: Value, batched: list[bool]) -> Node:
        first, *others = value.operand_nodes

        if value.shape is None or None in value.shape or any(batched[1:]):
            raise ObstacleError(f"the shape of `{value.name}` is not known")

        shape = code(str((*value.shape, self._size)))

        if value.calls("arange"):
            return code("tl.broadcast_to(lanes[:, None], shape)", lanes=node_of(value), shape=shape)

        if not value.calls("broadcast_to"):
            return with_arguments(value, shape, *others)

        if batched[0] and value.operands[0].shape == () and value.shape:
            first = _lifted(first, len(value.shape))

        return with_arguments(value, first, shape)


def _onward(value: Value) -> Iterator[Value]:
    def is_sizes(user: Value) -> bool:
        return user.name == "shape" and all(each.calls(*_MAKERS) for each in user.users)

    for user in value.users:
        if not (user.kind is Kind.ATTRIBUTE and (is_type(user) or is_sizes(user))):
            yield user

        # What a branch on data assigns differs from program to program.
        if user.kind is Kind.CONTROL and user.step:
            yield from (merge.value for merge in user.step.merges)


def _check_divisions(values: Iterable[Value]) -> None:
    """Dividing an integer by zero is undefined, even where the quotient is not used."""
    for value in values:
        if value.calls("floordiv", "mod", "cdiv") and not integer(value.operands[-1]):
            raise ObstacleError("a branch on data may keep it from dividing by zero")


def _lifted(scalars: Node | None, rank: int) -> Node:
    """With that many axes before the batch's."""
    return code(f"tile[{'None, ' * rank}:]", tile=scalars)


def _truth(test: Value, node: Node | None) -> Node:
    return code("test" if test.calls(*COMPARISONS) else "test != 0", test=node)


def _scan(value: Value) -> Node:
    rank, tile = len(value.shape or ()), value.operand_nodes[0]
    default = -1 if value.calls("sort", "flip") else 0
    dim = (default if len(value.operands) == 1 else integer(value.operands[1]) or 0) % rank

    if not (value.calls("sort") or (value.calls("flip") and not dialect.FLIPS_ANY_AXIS)):
        return with_arguments(value, tile, code(str(dim)))

    # Triton sorts along the last axis alone, and once flipped so.
    order = [*range(rank + 1)]
    order[dim], order[rank] = rank, dim
    swapped = functools.partial(code, f"tl.permute(tile, {tuple(order)})")

    return swapped(tile=with_arguments(value, swapped(tile=tile)))
