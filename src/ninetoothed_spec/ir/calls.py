"""A kernel's values together with those of its helpers, as if each call were inlined."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

from ninetoothed_spec.ir.flow import Flow, Form, Kind, Value, reachable
from ninetoothed_spec.ir.helpers import helper_flow, returns_of


class Inlined:
    """:ivar callees: A flow of its own for each call of a helper that is not recursive.
    :ivar origins: What a helper's parameter or result, or an item of a tuple, may be.
    :ivar values: Each after its inputs, apart from what a loop carries.
    """

    def __init__(self, flow: Flow) -> None:
        self.callees: dict[Value, Flow] = {}
        self.origins: dict[Value, list[Value]] = {}
        self.values: list[Value] = []
        self._enter(flow, ())

    def inputs(self, value: Value) -> list[Value]:
        return self.origins.get(value, value.inputs)

    @cached_property
    def users(self) -> dict[Value, list[Value]]:
        users: dict[Value, list[Value]] = {value: [] for value in self.values}

        for value in self.values:
            for used in dict.fromkeys(self.inputs(value)):
                users.setdefault(used, []).append(value)

        return users

    @cached_property
    def raw_accesses(self) -> list[Value]:
        """Those that the application addresses itself."""
        return [v for v in self.values if v.touch and not v.access and v not in self.callees]

    def parts(self, addresses: Iterable[Value]) -> list[Value]:
        """The values that ``addresses`` are computed from, up to data."""
        return reachable(addresses, lambda value: [] if is_data(value) else self.inputs(value))

    def _enter(self, flow: Flow, callers: tuple[str, ...]) -> None:
        for value in flow.values:
            if value.kind is Kind.HELPER and value.name not in callers:
                helper = flow.helpers[value.name]
                self.callees[value] = callee = helper_flow(helper, flow.helpers)
                passed = {**dict(zip(helper.parameters, value.operands)), **value.options}

                for parameter in callee.values[: len(helper.parameters)]:
                    name = parameter.name
                    self.origins[parameter] = [passed[name]] if name in passed else []

                self._enter(callee, (*callers, value.name))
                self.origins[value] = [end.operands[0] for end in returns_of(callee)]
            elif items := self._items(value):
                self.origins[value] = items

            self.values.append(value)

    def _items(self, value: Value) -> list[Value]:
        """What ``value`` is, if it is taken from a known place in a tuple or a list."""
        step = value.step

        if value.calls("getitem") and type(value.operands[1].constant) is int:
            whole, position, count = value.operands[0], value.operands[1].constant, None
        elif value.kind is Kind.MERGE and step and step.form is Form.ASSIGNMENT and step.result:
            if value.operands[-1].operands != [step.result]:
                return []

            names = [binding.name for binding in step.bindings]
            whole, position, count = step.result, names.index(value.name), len(names)
        else:
            return []

        found = reachable([whole], lambda part: self.origins.get(part, []))
        tuples = [part for part in found if not self.origins.get(part)]
        are_known = all(
            part.calls("tuple", "list")
            and position < len(part.operands)
            and count in (None, len(part.operands))
            for part in tuples
        )

        return [part.operands[position] for part in tuples] if are_known else []


def is_data(value: Value) -> bool:
    """Whether it shows nothing of the numbers and pointers that it is computed from."""
    return value.site is not None or value.calls("load") or value.kind is Kind.ATTRIBUTE
