"""Computes the application's own addresses in 64 bits, where a tensor needs that.

An operand is widened where it is used, so only the result changes type. The walk back from an
address leaves out what may be meant to wrap, and the walk onward checks who sees the new type.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from ninetoothed_spec.ir.calls import Inlined
from ninetoothed_spec.ir.edit import Edits, Node, assignment, callee_of, code, edit
from ninetoothed_spec.ir.flow import Binding, Flow, Form, Kind, Step, Value
from ninetoothed_spec.ir.helpers import renamed, returns_of
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.names import Names
from ninetoothed_spec.ir.operations import addresses_of
from ninetoothed_spec.ir.statements import Block, Statement
from ninetoothed_spec.mode import TooWideError
from ninetoothed_spec.passes.scales import BITWISE, DIVISIONS, SUMS, TESTS, Scale, Scales

_BLOCKS = {"make_block_ptr": 3, "make_tensor_descriptor": 3, "advance": 1}
"""How many of its leading operands may have 64 bits."""

_ANY_WIDTH = (
    *("cast", "full", "zeros_like", "not_", "and", "or", "where", "select", "argmax", "argmin"),
    *("assume", "device_assert", "device_print", "static_print", "print", *TESTS),
)

_Reach = tuple[Value, Scale]
"""A value, and the least scale at which it counts as part of an address."""


class _RefusalError(Exception):
    """Says why the addresses cannot be widened."""


def widen_addresses(kernel: Kernel, far: Collection[str]) -> Kernel:
    """:param far: The pointers from which an address may lie 2**31 or more away.
    :raises TooWideError: If an offset is needed both in 64 bits and wrapped to 32.
    """
    if not far:
        return kernel

    graph = Inlined(kernel.flow)
    pointers = {v for v in kernel.flow.values if v.kind is Kind.PARAMETER and v.name in far}
    accesses = [a for a in graph.raw_accesses if pointers & {*graph.parts(addresses_of(a))}]

    if not accesses:
        return kernel

    try:
        return _Widener(kernel, graph, accesses).widened()
    except _RefusalError as cause:
        labels = (kernel.signature.parameters[name].label for name in sorted(far))

        raise TooWideError(
            f"`{kernel.name}` computes addresses in `{'` and `'.join(labels)}` that may pass "
            f"2**31, and they cannot be widened, since {cause}. Cast its operands with "
            "`.to(ntl.int64)`."
        ) from None


class _Widener:
    def __init__(self, kernel: Kernel, graph: Inlined, accesses: list[Value]) -> None:
        self._kernel = kernel
        self._graph = graph
        self._scales = Scales(kernel, graph)
        self._needed = self._behind(accesses, is_needed=True)
        self._parts = self._behind(accesses, is_needed=False) | self._needed
        steps = [s for flow in (kernel.flow, *graph.callees.values()) for s in flow.all_steps]
        self._merges = {merge.value: merge for step in steps for merge in step.merges}
        self._helpers = dict(kernel.helpers)
        self._names = Names([*kernel.names, *kernel.helpers, kernel.name])
        self._edits: dict[Step | None, Edits] = {}
        self._before: dict[Step | None, list[Statement]] = {}
        self._after: dict[Step | None, list[Statement]] = {}

    def widened(self) -> Kernel:
        wide, promoted = set(self._scales.wide), []

        for value in self._graph.values:
            if self._scales.is_wide(value, wide):
                wide.add(value)
            elif self._may_overflow(value) and (value in self._needed or self._is_free(value)):
                self._promote(value.step, next(filter(None, value.operand_nodes), None))
                wide.add(value)
                promoted.append(value)

        changed, bindings = self._onward(promoted)

        # Triton gives a local or a result one type on every path.
        for binding in bindings:
            if binding.value not in wide:
                self._promote_local(binding)

        for value in (value for value in self._graph.values if value in changed):
            ends = returns_of(self._graph.callees[value]) if value in self._graph.callees else []

            for end in ends if len(ends) > 1 else ():
                if end.operands[0] not in wide:
                    self._promote(end.step, self._number(end.operands[0], end.operand_nodes[0]))

            if self._is_join(value) and any(v.kind is Kind.PARAMETER for v in value.operands):
                self._promote_parameter(self._merges[value])

        return replace(self._kernel, body=self._body(self._kernel.flow), helpers=self._helpers)

    def _behind(self, accesses: list[Value], is_needed: bool) -> set[Value]:
        """The values whose overflow would make an address, or a bound on one, wrong.

        :param is_needed: Whether to leave out those that more likely fit 32 bits.
        """
        pending = [reach for access in accesses for reach in self._addresses(access)]
        tests = [value for value in self._graph.values if value.calls(*TESTS)]
        least: dict[Value, Scale] = {}

        while pending:
            value, scale = pending.pop()

            if scale <= self._scales[value] and scale < least.get(value, len(Scale)):
                least[value] = scale
                pending += [(v, max(s, scale)) for v, s in self._sources(value, is_needed)]

            while tests and not pending:
                pending += self._sides(tests.pop(), least, is_needed)

        return set(least)

    def _sides(self, test: Value, parts: Collection[Value], is_needed: bool) -> Iterator[_Reach]:
        is_bound = any(v in parts and self._scales[v] >= Scale.PRODUCT for v in test.operands)

        for side in test.operands:
            # Data times a size may well be a float.
            is_index = not (is_needed or any(v.touch for v in self._graph.parts([side])))

            yield side, Scale.PRODUCT if is_bound or is_index else Scale.STRIDE

    def _addresses(self, access: Value) -> Iterable[_Reach]:
        if access.calls(*_BLOCKS):
            return [(access, Scale.NONE)]

        if access.kind is not Kind.CALL:
            self._check_unknown(access, access.inputs, Scale.PRODUCT)

        first, *others = addresses_of(access)

        return [(first, Scale.NONE), *((other, Scale.PRODUCT) for other in others)]

    def _sources(self, value: Value, is_needed: bool) -> Iterable[_Reach]:
        scales, inputs, least = self._scales, self._scales.carried(value), Scale.NONE

        if value.calls(*_BLOCKS):
            inputs = value.operands[: _BLOCKS[value.name]]
            self._check_unknown(value, value.inputs[len(inputs) :], Scale.STRIDE)
        elif value.calls("cast"):
            is_narrow = any(t.name.endswith(("int8", "int16", "int32")) for t in value.inputs[1:])
            inputs = [] if is_narrow else value.operands[:1]

            # The author has said where 64 bits begin.
            if is_needed and not scales.wide.issuperset(inputs):
                least = Scale.STRIDE
        elif inputs is None:
            inputs = [part for part in value.inputs if part in scales.wide]

            if is_needed and scales[value]:
                self._check_unknown(value, value.inputs, Scale.PRODUCT)
        elif value.calls(*DIVISIONS, *BITWISE) or value.site:
            least = Scale.PRODUCT
        elif value.calls("mul") and scales[value] is Scale.STRIDE:
            least = Scale.PRODUCT if is_needed else Scale.POSITION

        return [(part, least) for part in inputs]

    def _check_unknown(self, value: Value, inputs: list[Value], least: Scale) -> None:
        if any(self._scales[v] >= least and v not in self._scales.wide for v in inputs):
            raise _RefusalError(f"an offset passes through `{value.name}`")

    def _may_overflow(self, value: Value) -> bool:
        scales = self._scales

        if value not in self._parts or value in scales.constants or value in scales.narrow:
            return False

        if value.calls("sum", "cumsum"):
            return scales[value] >= Scale.PRODUCT

        # Data may be bytes that are meant to wrap, and a small step takes no index far.
        if value.calls("add", "sub") and any(map(scales.is_small, value.operands)):
            return bool(scales[value]) or any(map(self._is_join, value.operands))

        return value.calls(*SUMS) and not any(v.calls("tuple", "list") for v in value.operands)

    def _is_free(self, value: Value) -> bool:
        """Whether widening it changes nothing but addresses."""
        with contextlib.suppress(_RefusalError):
            self._onward([value])

            return True

        return False

    def _is_join(self, value: Value) -> bool:
        """Whether it is a local after a branch or a loop, and not one that was unpacked."""
        merge = self._merges.get(value)

        return merge is not None and (merge.step.is_loop or merge.step.form is Form.BRANCH)

    def _onward(self, promoted: list[Value]) -> tuple[set[Value], list[Binding]]:
        """The values that may change type with ``promoted``, and the locals that must."""
        changed = set(promoted)
        bindings: dict[Binding, None] = {}
        pending = [(value, user) for value in promoted for user in self._graph.users[value]]
        joins: list[Binding] = []

        while pending or joins:
            if pending:
                value, user = pending.pop()

                if user not in changed and self._changes_with(user, value):
                    changed.add(user)
                    pending += [(user, later) for later in self._graph.users[user]]
                    joins += self._merges[user].merged if self._is_join(user) else ()
            elif self._is_join((binding := joins.pop()).value):
                pending += [(part, binding.value) for part in binding.value.operands[:1]]
            elif binding.value not in self._scales.wide:
                bindings[binding] = None
                users = self._graph.users[binding.value]
                pending += [(binding.value, u) for u in users if u.step and binding in u.step.reads]

        return changed, list(bindings)

    def _changes_with(self, user: Value, value: Value) -> bool:
        """:raises _RefusalError: If ``user`` may need ``value`` in 32 bits."""
        scales, carried = self._scales, self._scales.carried(user)

        if user.calls(*_BLOCKS):
            is_fine, carried = value not in user.inputs[_BLOCKS[user.name] :], []
        elif user.calls("cast"):
            is_fine = "bitcast" not in user.options
        elif carried is None:
            is_fine = user.name in _ANY_WIDTH or not self._graph.users[user]
        elif user.touch:
            # A descriptor takes its offsets in a list.
            is_fine = user.kind is not Kind.OPAQUE and not value.calls("tuple", "list")
        else:
            is_fine = user in self._parts or user in scales.wide or not self._is_hash(user)

        if not is_fine:
            raise _RefusalError(
                f"an offset also feeds `{user.name}`, which may be a hash or need 32 bits"
            )

        return value in (carried or ()) and user not in scales.wide and user.site is None

    def _is_hash(self, value: Value) -> bool:
        if value.calls("add", "sub"):
            products = (v for v in value.operands if v.calls("mul") and v not in self._parts)

            return any(map(self._is_hash, products))

        if value.calls("mul"):
            return value not in self._scales.constants and self._scales.may_wrap(value)

        return value.calls("lshift", "xor")

    def _number(self, value: Value, node: Node | None) -> Node | None:
        """``node``, unless it may be several numbers."""
        parts = [value, *self._graph.origins.get(value, ())]
        is_several = any(v.calls("tuple", "list") or v.name == "comprehension" for v in parts)

        return None if is_several else node

    def _promote(self, step: Step | None, node: Node | None) -> None:
        if node is None:
            raise _RefusalError("an offset is held in a tuple whose type must not change")

        self._edits.setdefault(step, {})[node] = _widened(node)

    def _promote_local(self, binding: Binding) -> None:
        step, name = binding.step, self._number(binding.value, code(binding.name))

        if binding.node or not name or step.form is not Form.ASSIGNMENT or binding.value.is_fixed:
            self._promote(step, name and binding.node)
        else:
            self._after.setdefault(step, []).append(assignment(binding.name, _widened(name)))

    def _promote_parameter(self, merge: Binding) -> None:
        """A parameter enters a branch or a loop under its own name."""
        if len(merge.merged) < len(merge.value.operands):
            statement = assignment(merge.name, _widened(code(merge.name)))
            self._before.setdefault(merge.step, []).append(statement)

    def _body(self, flow: Flow) -> Block:
        """A helper that changes is copied, since another call may hash with it."""
        for call in (value for value in flow.values if value in self._graph.callees):
            callee = self._graph.callees[call]
            body = self._body(callee)

            if {*callee.all_steps} & {*self._edits, *self._before, *self._after}:
                name = self._names.fresh(f"{call.name}_int64")
                self._helpers[name] = renamed(self._helpers[call.name], name, body)
                self._edits.setdefault(call.step, {})[callee_of(call)] = code(name)

        def rule(step: Step, statement: Statement) -> Iterator[Statement]:
            yield from self._before.get(step, ())
            yield edit(statement, self._edits[step]) if step in self._edits else statement
            yield from self._after.get(step, ())

        return flow.rebuilt(rule)


def _widened(node: Node) -> Node:
    # Unlike a cast, this leaves a pointer or a float as it is.
    return code("value + tl.cast(0, tl.int64)", value=node)
