"""Gives the kernel in a generated module its name, without hiding anything else there."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator

from ninetoothed_spec.ir.read import find_functions
from ninetoothed_spec.ir.signature import launch_call

# A variant, or the interpreter's copy of a kernel, may use these where stock's text does not.
_RESERVED = ("range", "interpreter_semantic")


def unused_name(wanted: str, module: ast.Module, other_globals: Iterable[str]) -> str:
    """``wanted``, with underscores after it if the module has another use for that name."""
    taken = {*_other_names(module), *other_globals, *_RESERVED}

    while not taken.isdisjoint((wanted, f"launch_{wanted}", f"{wanted}_with_auto_tuning")):
        wanted += "_"

    return wanted


def renamed(text: str, module: ast.Module, new: str) -> str:
    """Rename the kernel where it is defined, tuned and launched, and nowhere else."""
    kernel, launcher, _ = find_functions(module)
    uses = [_launched(launcher)]

    for statement in module.body:
        if isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Call):
            uses += [statement.targets[0], statement.value.args[0]]

    places = [(use.lineno, use.col_offset) for use in uses]
    places += [(kernel.lineno, len("def ")), (launcher.lineno, len("def launch_"))]
    lines = text.encode().split(b"\n")

    for line, column in sorted(places, reverse=True):
        before, after = lines[line - 1][:column], lines[line - 1][column:]
        lines[line - 1] = before + new.encode() + after.removeprefix(kernel.name.encode())

    return b"\n".join(lines).decode()


def relabelled(source: str, entry: str, label: str, is_stock: bool) -> tuple[str, str]:
    """A launch's source with its kernel called ``label`` or nearly so, and the name that it got."""
    while label != entry and (
        label in _RESERVED or re.search(rf"\b(launch_)?{label}(_with_auto_tuning)?\b", source)
    ):
        label += "_"

    if is_stock:
        return renamed(source, ast.parse(source), label), label

    return source.replace(f"\ndef {entry}(", f"\ndef {label}(", 1), label


def _launched(launcher: ast.FunctionDef) -> ast.expr:
    with_grid = launch_call(launcher).func
    assert isinstance(with_grid, ast.Subscript)

    return with_grid.value


def _other_names(module: ast.Module) -> Iterator[str]:
    kernel, launcher, helpers = find_functions(module)
    launched = _launched(launcher)

    yield from (helper.name for helper in helpers)
    yield from (name for function in (kernel, *helpers) for name in _globals_read(function))
    yield from (n.asname or n.name for n in ast.walk(module) if isinstance(n, ast.alias))
    # The launcher's own names would hide the kernel from it.
    yield from (parameter.arg for parameter in launcher.args.args)
    yield from (n.id for n in ast.walk(launcher) if isinstance(n, ast.Name) and n is not launched)


def _globals_read(function: ast.FunctionDef) -> set[str]:
    nodes = list(ast.walk(function))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    # Triton lets `total = total(x)` call a global.
    called = {n.func.id for n in nodes if isinstance(n, ast.Call) and isinstance(n.func, ast.Name)}

    return ({name.id for name in names} - bound) | called
