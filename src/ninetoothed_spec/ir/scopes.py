"""Which definition each name has at a point of a function."""

from __future__ import annotations

import ast
import collections
from collections.abc import Iterator, Mapping

from ninetoothed_spec.ir.flow import Binding, Helper, Kind, Step, Value
from ninetoothed_spec.ir.operations import BUILTINS, LIBDEVICE, LIBDEVICE_ALIAS
from ninetoothed_spec.ir.statements import Statement, statements_of
from ninetoothed_spec.ir.syntax import bound_names


class Scope:
    """Resolves a name as Triton does: to a local, else a global, else a builtin.

    :ivar values: All values so far, in order.
    """

    def __init__(self, parameters: list[str], helpers: Mapping[str, Helper]) -> None:
        self.values = [Value(Kind.PARAMETER, name, is_fixed=True) for name in parameters]
        self.locals: collections.ChainMap[str, Binding] = collections.ChainMap()
        self._outer = {value.name: value for value in self.values}
        self._helpers = helpers

    def read(self, name: str, step: Step) -> Value:
        if (binding := self.locals.get(name)) is None:
            return self._global(name) or self._define(Kind.OPAQUE, name, name)

        step.reads.append(binding)

        return binding.value

    def bind(self, name: str, value: Value, step: Step, node: ast.expr | None = None) -> None:
        self.locals[name] = Binding(name, value, step, node=node)
        step.bindings.append(self.locals[name])

    def merge(self, name: str, step: Step, *incoming: Binding | None) -> Binding:
        """:param incoming: ``None`` for a path on which the name is no local."""
        merged = Binding(name, Value(Kind.MERGE, name, step=step), step)

        for binding in incoming:
            self.join(merged, binding)

        self.values.append(merged.value)
        self.locals[name] = merged
        step.merges.append(merged)

        return merged

    def join(self, merged: Binding, binding: Binding | None) -> None:
        if binding is None:
            merged.value.operands += filter(None, [self._global(merged.name)])
        elif binding is not merged:
            merged.merged.append(binding)
            merged.value.operands.append(binding.value)

    def _global(self, name: str) -> Value | None:
        if name in self._outer:
            return self._outer[name]

        if name in self._helpers or name in BUILTINS:
            return self._define(Kind.FUNCTION, name, name)

        modules = {"triton": "triton", LIBDEVICE_ALIAS: LIBDEVICE.rstrip(".")}

        return self._define(Kind.SYMBOL, modules[name], name) if name in modules else None

    def _define(self, kind: Kind, path: str, name: str) -> Value:
        self._outer[name] = Value(kind, path)
        self.values.append(self._outer[name])

        return self._outer[name]


def names_bound_by(statement: Statement) -> Iterator[str]:
    """Within its blocks too."""
    return (name for inner in statements_of((statement,)) for name in bound_names(inner.node))
