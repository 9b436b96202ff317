"""Which pointers a kernel may read, and which it may write."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from ninetoothed_spec.ir.kernel import Access, Kernel, Statement, sites_of
from ninetoothed_spec.ir.signature import Role, Signature
from ninetoothed_spec.ir.syntax import callee

_PYTHON_FUNCTIONS = ("range", "min", "max", "float", "int", "len", "print", "isinstance")


@dataclass(frozen=True)
class Step:
    reads: frozenset[str]
    writes: frozenset[str]


@dataclass(frozen=True)
class Effects:
    """Sets of the stock kernel's parameters.

    :param values: The scalars that can only be meant as numbers, not as pointers.
    :param steps: What each top-level statement reads and writes, in order. Empty if the
        application handles pointers itself.
    :param mentioned: Those that the application's own code uses, as with ``.data_ptr()``.
    """

    reads: frozenset[str]
    writes: frozenset[str]
    values: frozenset[str]
    steps: tuple[Step, ...]
    mentioned: frozenset[str]


def unknown_effects(signature: Signature) -> Effects:
    everything = frozenset(signature.parameters)

    return Effects(everything, everything, frozenset(), (), everything)


def find_effects(kernel: Kernel) -> Effects:
    """A pointer that the application handles itself may do all that its own calls do."""
    parameters = kernel.signature.parameters
    nodes = [node for tree in kernel.syntax for node in ast.walk(tree)]
    parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
    anywhere = {effect for node in nodes for effect in _effects_of(node)}
    found = {(a.pointer, "write" if a.is_store else "read") for a in kernel.accesses}
    mentioned = set()

    for node in nodes:
        if (
            isinstance(node, ast.Name)
            and node.id in parameters
            and parameters[node.id].role in (Role.POINTER, Role.SCALAR)
            and getattr(parents.get(node), "attr", None) != "type"
        ):
            address: ast.AST = node

            while isinstance(parents.get(address), ast.BinOp):
                address = parents[address]

            user = parents.get(address)
            is_direct = isinstance(user, ast.Call) and user.args[:1] == [address]
            found |= {(node.id, e) for e in (is_direct and _effects_of(user)) or anywhere}
            mentioned.add(node.id)

    return Effects(
        frozenset(name for name, effect in found if effect == "read"),
        frozenset(name for name, effect in found if effect == "write"),
        frozenset(() if anywhere else mentioned),
        () if anywhere else tuple(map(_step, kernel.body)),
        frozenset(mentioned),
    )


def _step(statement: Statement) -> Step:
    accesses = [site for site in sites_of((statement,)) if isinstance(site, Access)]

    return Step(
        frozenset(access.pointer for access in accesses if not access.is_store),
        frozenset(access.pointer for access in accesses if access.is_store),
    )


def _effects_of(node: ast.AST | None) -> tuple[str, ...]:
    if not isinstance(node, ast.Call):
        return ()

    function = callee(node)

    if function in ("load", "store"):
        return ("read",) if function == "load" else ("write",)

    is_helper = isinstance(node.func, ast.Name) and function not in _PYTHON_FUNCTIONS
    is_raw = function.startswith(("atomic_", "inline_asm", "scatter")) or "descriptor" in function

    return ("read", "write") if is_helper or is_raw else ()
