"""Drops a ``where`` on offsets whose condition holds in every lane, as attention's may."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ninetoothed_spec.arith.polynomial import Polynomial
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.edit import Edits, Node, code, edit, node_of
from ninetoothed_spec.ir.expr import Normal, Param, walk
from ninetoothed_spec.ir.flow import Kind, Step, Value
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.operations import SLACKS
from ninetoothed_spec.ir.shapes import broadcast_dims
from ninetoothed_spec.ir.statements import Index
from ninetoothed_spec.passes.base import Pass
from ninetoothed_spec.remarks import Remark

_VIEWS = ("getitem", "expand_dims", "to_tensor")


@dataclass(frozen=True)
class Conditions(Pass):
    name: str = "conditions"

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        if "where" not in kernel.flow.names:
            return kernel, []

        is_proved, products = _comparisons(kernel, facts), _products(kernel)
        edits: dict[Step | None, Edits] = {}
        outcomes = set()

        for value in kernel.flow.values:
            match value:
                case Value(Kind.CALL, "where", [test, _, _]) if (
                    test in is_proved and all(value.operand_nodes) and value.is_certain
                ):
                    outcomes.add(is_proved[test])

                    if is_proved[test]:
                        edits.setdefault(value.step, {})[node_of(value)] = _folded(value, products)

        remarks = {
            True: Remark(self.name, True, "a `where` on offsets is true in every lane"),
            False: Remark(
                self.name,
                False,
                "a `where` on offsets stays",
                "sizes that the tiles divide (has_divisible_tiles)",
            ),
        }

        if edits:
            body = kernel.flow.rebuilt(lambda s, old: [edit(old, edits[s]) if s in edits else old])
            kernel = replace(kernel, body=body)

        return kernel, [remarks[outcome] for outcome in sorted(outcomes)]


def _comparisons(kernel: Kernel, facts: Facts) -> dict[Value, bool]:
    """Each comparison of offsets with a size, and whether it is true in every lane."""
    indices: dict[Value, Polynomial] = {}
    is_proved: dict[Value, bool] = {}

    for value in kernel.flow.values:
        if value.shape is None or None in value.shape:
            continue

        match value:
            # A product with a stride may be the application's own, and wrap on purpose.
            case Value(site=Index(Normal(index), original)) if not any(
                map(facts.lower.is_stride, walk([original]))
            ):
                indices[value] = index
            case Value(Kind.PARAMETER, name) if (size := facts.lower(Param(name))) is not None:
                indices[value] = size
            case Value(Kind.CALL, view, [owner, *_]) if view in _VIEWS and owner in indices:
                indices[value] = indices[owner]
            case Value(Kind.CALL, view, [owner, *_]) if view in _VIEWS and owner in is_proved:
                is_proved[value] = is_proved[owner]
            # Two blocks may lay the same lanes along different axes, so one side must be a size.
            case Value(Kind.CALL, relation, [left, right]) if (
                relation in SLACKS
                and left in indices
                and right in indices
                and bool(left.shape) != bool(right.shape)
            ):
                sign, strictness = SLACKS[relation]
                slack = (indices[right] - indices[left]) * sign - strictness
                is_proved[value] = facts.prover.nonnegative(slack)

    return is_proved


def _products(kernel: Kernel) -> set[Value]:
    """The values that come from a ``dot``, and so have at least 32 bits."""
    products: set[Value] = set()

    for value in kernel.flow.values:
        if (value.calls("dot") and len(value.inputs) == 2) or (
            value.calls("add", "sub", "mul", "truediv") and not products.isdisjoint(value.operands)
        ):
            products.add(value)

    return products


def _folded(where: Value, products: set[Value]) -> Node:
    (test, data, other), (_, kept, fill) = where.operands, where.operand_nodes

    # `where` also broadcasts, and turns integers into floats beside a float. So does this.
    if (
        data in products
        and data.shape is not None
        and broadcast_dims([data.shape, test.shape]) == data.shape
        and _is_infinity(other)
    ):
        return code("kept * 1.0", kept=kept)

    always = code(f"tl.full({test.shape}, True, tl.int1)")

    return code("tl.where(always, kept, fill)", always=always, kept=kept, fill=fill)


def _is_infinity(value: Value) -> bool:
    match value:
        case Value(Kind.CALL, "neg" | "to_tensor", [operand]):
            return _is_infinity(operand)
        case Value(Kind.BUILTIN, "float", [Value(constant="inf" | "-inf")]):
            return True

    return False
