"""Keeps an older Triton from dropping an assignment to a loop's own variable."""

from __future__ import annotations

import ast
import itertools

from ninetoothed_spec.ir.syntax import bound_names, name


def with_own_counters(source: str) -> str:
    """``for i in r`` becomes ``for i_0 in r: i = i_0`` where the body assigns to ``i``."""
    module = ast.parse(source)
    taken = {node.id for node in ast.walk(module) if isinstance(node, ast.Name)}
    is_changed = False

    for loop in ast.walk(module):
        match loop:
            case ast.For(ast.Name(variable) as target, ast.Call(function), body) if (
                # Each step of a static loop is written out, with a constant.
                not ast.unparse(function).endswith("static_range")
                and any(variable in bound_names(statement) for statement in body)
            ):
                numbered = (f"{variable}_{number}" for number in itertools.count())
                target.id = next(each for each in numbered if each not in taken)
                taken.add(target.id)
                body.insert(0, ast.Assign([ast.Name(variable, ast.Store())], name(target.id)))
                is_changed = True

    return ast.unparse(ast.fix_missing_locations(module)) + "\n" if is_changed else source
