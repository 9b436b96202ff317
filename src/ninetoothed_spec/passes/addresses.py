"""Computes the application's own addresses in 64 bits, where a tensor needs that."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from ninetoothed_spec.ir.edit import Edits, Node, code, edit
from ninetoothed_spec.ir.effects import address_parts
from ninetoothed_spec.ir.flow import Flow, Kind, Step, Value, behind, reachable
from ninetoothed_spec.ir.helpers import helper_flow
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.operations import addresses_of
from ninetoothed_spec.ir.signature import Parameter, Role
from ninetoothed_spec.ir.statements import Block, Index
from ninetoothed_spec.mode import TooWideError

_MAY_OVERFLOW = ("add", "sub", "mul", "lshift", "neg")

_DIVISIONS = ("floordiv", "mod", "rshift", "and_", "cdiv")

_VIEWS = (
    *("to_tensor", "getitem", "expand_dims", "broadcast_to", "reshape", "trans", "permute"),
    *("ravel", "multiple_of", "max_contiguous", "max_constancy", "advance", "sum", "cumsum"),
)

_CHOICES = ("where", "select", "minimum", "maximum", "min", "max", "tuple")

_WRAP_ON_PURPOSE = ("xor", "umulhi")


def widen_addresses(kernel: Kernel, far: Collection[str]) -> Kernel:
    """:param far: The pointers from which an address may lie 2**31 or more away.
    :raises TooWideError: If an offset is needed both in 64 bits and wrapped to 32.
    """
    flow, parameters = kernel.flow, kernel.signature.parameters
    accesses = [
        value
        for value in flow.touches
        if value.access is None
        and any(p.kind is Kind.PARAMETER and p.name in far for p in address_parts([value]))
    ]

    if not accesses:
        return kernel

    widener = _Widener(kernel, " and ".join(f"`{parameters[name].label}`" for name in sorted(far)))
    body, _ = widener.widened(flow, accesses, [], parameters)

    return replace(kernel, body=body, helpers={**kernel.helpers, **widener.helpers})


class _Widener:
    def __init__(self, kernel: Kernel, subject: str) -> None:
        self._kernel = kernel
        self._subject = subject
        self._entered: dict[tuple[str, bool], list[str]] = {}
        self.helpers = dict(kernel.helpers)

    def widened(
        self,
        flow: Flow,
        accesses: list[Value],
        results: list[Value],
        parameters: Mapping[str, Parameter],
    ) -> tuple[Block, list[Value]]:
        """The new statements, and the values that the addresses and ``results`` come from."""
        roots = [*results, *(part for access in accesses for part in self._addresses(access))]
        parts = set(reachable(roots, lambda value: self._sources(value, parameters)))
        wide: set[Value] = set()
        constant: set[Value] = set()
        changed: list[Value] = []
        edits: dict[Step | None, Edits] = {}

        def promote(step: Step | None, node: Node | None) -> None:
            if node is None:
                raise self._refusal("an offset comes from an unpacked tuple or a comprehension")

            edits.setdefault(step, {})[node] = code("value + tl.cast(0, tl.int64)", value=node)

        for value in flow.values:
            if _is_constant(value, constant, parameters):
                constant.add(value)
            elif _is_wide(value, wide, parameters):
                wide.add(value)
            elif value in parts and value.kind is Kind.MERGE:
                wide.add(value)
                changed.append(value)
            elif value in parts and value.calls(*_MAY_OVERFLOW):
                promote(value.step, next(filter(None, value.operand_nodes), None))
                wide.add(value)
                changed.append(value)

        # Triton gives a local one type on every path, so whatever joins a wide value widens.
        affected = set(reachable(changed, _carriers))
        merged = [m for step in flow.all_steps for m in step.merges if m.value in affected]

        for binding in behind(merged):
            if binding.value.kind is not Kind.MERGE and binding.value not in wide:
                promote(binding.step, binding.node)

        others = {user for value in affected for user in value.users} - {*accesses}

        if any(_wraps(user, parameters) for user in others if user not in parts):
            raise self._refusal(
                "an offset also feeds a hash or a helper, which may need it to wrap"
            )

        body = flow.rebuilt(lambda step, old: [edit(old, edits[step]) if step in edits else old])

        return body, list(parts)

    def _addresses(self, access: Value) -> list[Value]:
        return self._through(access, False) if access.kind is Kind.HELPER else addresses_of(access)

    def _sources(self, value: Value, parameters: Mapping[str, Parameter]) -> list[Value]:
        """The values whose overflow would make ``value`` wrong."""
        if value.kind is Kind.HELPER:
            return self._through(value, True)

        if value.calls(*_DIVISIONS):
            numerator = reachable(value.operands[:1], lambda part: _operands(part, _DIVISIONS))

            return [] if any(_wraps(part, parameters) for part in numerator) else value.operands[:1]

        return _operands(value, ())

    def _through(self, call: Value, needs_result: bool) -> list[Value]:
        """Widen within a helper. Gives the arguments that its addresses come from."""
        key, names = (call.name, needs_result), self.helpers[call.name].parameters

        if key not in self._entered:
            self._entered[key] = names
            flow = helper_flow(self.helpers[call.name], self.helpers)
            returns = (v for v in flow.values if (v.kind, v.name) == (Kind.CONTROL, "return"))
            results = [result for value in returns for result in value.operands if needs_result]
            body, parts = self.widened(flow, flow.touches, results, {})
            self.helpers[call.name] = replace(self.helpers[call.name], body=body)
            self._entered[key] = [part.name for part in parts if part.kind is Kind.PARAMETER]

        passed = {**dict(zip(names, call.operands)), **call.options}

        return [passed[name] for name in self._entered[key] if name in passed]

    def _refusal(self, cause: str) -> TooWideError:
        return TooWideError(
            f"`{self._kernel.name}` computes addresses in {self._subject} that may pass 2**31, and "
            f"they cannot be widened, since {cause}. Cast its operands with `.to(ntl.int64)`."
        )


def _operands(value: Value, also: Iterable[str]) -> list[Value]:
    """Those whose number, and not only whose truth or type, is part of ``value``."""
    if value.calls("cast"):
        is_narrow = any(
            kind.name.endswith(("int8", "int16", "int32")) for kind in value.operands[1:]
        )

        return [] if is_narrow else value.operands[:1]

    if value.calls(*_VIEWS, *also):
        return value.operands[:1]

    if value.calls("where", "select"):
        return value.operands[1:]

    is_choice = value.kind in (Kind.CALL, Kind.BUILTIN) and value.name in _CHOICES
    is_sum = value.calls(*_MAY_OVERFLOW) or value.kind is Kind.MERGE

    return value.operands if is_choice or is_sum else []


def _carriers(value: Value) -> Iterator[Value]:
    """The users that become wide with ``value``."""
    for user in value.users:
        if not user.calls("cast") and (user.calls(*_DIVISIONS) or value in _operands(user, ())):
            yield user


def _is_constant(value: Value, constant: set[Value], parameters: Mapping[str, Parameter]) -> bool:
    """Python computes these, in as many bits as they need."""
    if value.kind is Kind.PARAMETER:
        return value.name in parameters and parameters[value.name].is_constexpr

    return value.is_fixed and constant.issuperset(value.operands)


def _is_wide(value: Value, wide: set[Value], parameters: Mapping[str, Parameter]) -> bool:
    if value.kind is Kind.PARAMETER:
        return value.name in parameters and parameters[value.name].role is Role.POINTER

    if value.calls("cast", "zeros", "full"):
        return any(kind.name.endswith("int64") for kind in value.inputs[1:])

    # A loop's merge has the type of its first operand, which is the only one seen so far.
    return not wide.isdisjoint(_operands(value, _DIVISIONS))


def _wraps(value: Value, parameters: Mapping[str, Parameter]) -> bool:
    """Whether ``value`` may be meant to wrap, as the steps of a hash are."""

    def is_scale(factor: Value) -> bool:
        if factor.calls("to_tensor", "getitem"):
            return is_scale(factor.operands[0])

        if isinstance(factor.site, Index):
            return factor.site.original.is_uniform

        if factor.kind is Kind.PARAMETER:
            parameter = parameters.get(factor.name)

            return parameter is not None and (
                parameter.role is not Role.SCALAR or parameter.is_constexpr
            )

        number = factor.constant

        return isinstance(number, float) or (isinstance(number, int) and number & (number - 1) == 0)

    if value.calls("mul"):
        return not any(map(is_scale, value.operands))

    is_bitcast = value.calls("cast") and "bitcast" in value.options

    return is_bitcast or value.calls(*_WRAP_ON_PURPOSE) or value.kind in (Kind.HELPER, Kind.OPAQUE)
