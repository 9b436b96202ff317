"""Counts the masks, strides and pointer arithmetic in a kernel's source."""

from __future__ import annotations

import ast
import collections
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass

from ninetoothed_spec.ir.syntax import callee, dotted

_MASK_POSITIONS = {"load": 1, "store": 2}


@dataclass(frozen=True, eq=False)
class Counts(Mapping[str, int]):
    """The counts of one kernel. Read them as attributes or as keys.

    :param mask_expr_count: Loads and stores whose mask is not constant true.
    :param mask_complexity: Comparisons in those masks. A mask that two accesses share
        counts twice, so giving a term a name changes nothing.
    :param stride_expr_count: Uses of a stride parameter.
    :param pointer_expr_count: Additions to a pointer.
    :param div_mod_count: ``//`` and ``%`` operations.
    :param source_line_count: Lines of the body, with one statement a line.
    """

    mask_expr_count: int
    mask_complexity: int
    stride_expr_count: int
    pointer_expr_count: int
    div_mod_count: int
    source_line_count: int

    def __getitem__(self, key: str) -> int:
        value: int = asdict(self)[key]

        return value

    def __iter__(self) -> Iterator[str]:
        return iter(asdict(self))

    def __len__(self) -> int:
        return len(asdict(self))


def measure(source: str) -> Counts:
    """Count in the kernel's body and in the helpers that it calls.

    The kernel is the function that the module launches, or else the first ``jit``
    function that no other calls.

    :raises ValueError: If ``source`` is not Python, or defines no function.
    """
    try:
        module = ast.parse(source)
    except SyntaxError as error:
        raise ValueError(f"`source` is not the text of a Python module: {error}") from None

    functions = {n.name: n for n in module.body if isinstance(n, ast.FunctionDef)}

    if not functions:
        raise ValueError("`source` defines no kernel function.")

    program = _Program(_find_kernel(module, functions), functions)
    masks = [
        (scope, mask)
        for scope, node in program.nodes
        if (mask := _mask_of(node)) is not None and not program.is_true(scope, mask)
    ]
    operations = [
        (scope, node)
        for scope, node in program.nodes
        if isinstance(node, ast.BinOp | ast.AugAssign)
    ]

    return Counts(
        mask_expr_count=len(masks),
        mask_complexity=sum(program.comparisons(scope, mask) for scope, mask in masks),
        stride_expr_count=program.stride_uses(),
        pointer_expr_count=program.pointer_additions(),
        div_mod_count=sum(isinstance(n.op, ast.FloorDiv | ast.Mod) for _, n in operations)
        + sum(isinstance(n, ast.Call) and callee(n) == "cdiv" for _, n in program.nodes),
        source_line_count=sum(
            len(ast.unparse(statement).splitlines())
            for function in program.functions.values()
            for statement in function.body
        ),
    )


def _find_kernel(module: ast.Module, functions: Mapping[str, ast.FunctionDef]) -> ast.FunctionDef:
    called = {dotted(n.func) for n in ast.walk(module) if isinstance(n, ast.Call)}

    def rank(function: ast.FunctionDef) -> tuple[bool, bool, bool]:
        is_jit = any("jit" in ast.unparse(node) for node in function.decorator_list)

        return (f"launch_{function.name}" not in functions, not is_jit, function.name in called)

    return min(functions.values(), key=rank)


def _mask_of(node: ast.AST) -> ast.expr | None:
    if not isinstance(node, ast.Call) or callee(node) not in _MASK_POSITIONS:
        return None

    position = _MASK_POSITIONS[callee(node)]
    given = [k.value for k in node.keywords if k.arg == "mask"] + node.args[position:]

    return given[0] if given else None


_Name = tuple[str, str]
"""A function and one of its variables. The variable ``return`` is its result."""

_Node = tuple[str, ast.AST]


class _Program:
    """A kernel and its helpers, with what flows into each variable."""

    def __init__(self, kernel: ast.FunctionDef, defined: Mapping[str, ast.FunctionDef]) -> None:
        self._kernel = kernel
        self._defined = defined
        self.functions: dict[str, ast.FunctionDef] = {}
        self.nodes: list[_Node] = []
        self._sources: dict[_Name, list[_Node]] = collections.defaultdict(list)
        self._add(kernel)

    def _add(self, function: ast.FunctionDef) -> None:
        scope = function.name
        self.functions[scope] = function

        for node in (n for statement in function.body for n in ast.walk(statement)):
            self.nodes.append((scope, node))

            match node:
                case ast.Assign(targets, value):
                    for target in targets:
                        self._bind(scope, target, value)
                case ast.AnnAssign(target, _, ast.expr() as value):
                    self._bind(scope, target, value)
                case ast.AugAssign(target, _, value):
                    self._bind(scope, target, value)
                case ast.Return(ast.expr() as value):
                    self._sources[scope, "return"].append((scope, value))
                case ast.Call(ast.Name(name), args, keywords) if name in self._defined:
                    names = [parameter.arg for parameter in self._defined[name].args.args]

                    for key, value in [*zip(names, args), *((k.arg, k.value) for k in keywords)]:
                        self._sources[name, str(key)].append((scope, value))

                    if name not in self.functions:
                        self._add(self._defined[name])

    def _bind(self, scope: str, target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            for pair in zip(target.elts, value.elts):
                self._bind(scope, *pair)
        elif isinstance(target, ast.Name):
            self._sources[scope, target.id].append((scope, value))

    def _variable(self, scope: str, node: ast.AST) -> _Name | None:
        if isinstance(node, ast.Call) and dotted(node.func) in self.functions:
            return callee(node), "return"

        return (scope, node.id) if isinstance(node, ast.Name) else None

    def _reach(self, scope: str, root: ast.AST, through: tuple[type, ...]) -> Iterator[_Node]:
        """``root`` and what it is computed from, through variables and these nodes."""
        seen: set[_Name] = set()
        stack = [(scope, root)]

        while stack:
            scope, node = stack.pop()
            variable = self._variable(scope, node)

            yield scope, node

            if variable is None and isinstance(node, through):
                stack += [(scope, child) for child in ast.iter_child_nodes(node) if child._fields]
            elif variable is not None and variable not in seen:
                seen.add(variable)
                stack += self._sources.get(variable, [])

    def is_true(self, scope: str, mask: ast.expr) -> bool:
        return all(
            isinstance(node, ast.BinOp)
            or self._variable(owner, node) in self._sources
            or (isinstance(node, ast.Constant) and node.value in (True, None))
            for owner, node in self._reach(scope, mask, (ast.BinOp,))
        )

    def comparisons(self, scope: str, mask: ast.expr) -> int:
        logic = (ast.BinOp, ast.BoolOp, ast.UnaryOp, ast.Subscript, ast.Call, ast.IfExp)
        reached = self._reach(scope, mask, logic)

        return sum(len(node.ops) for _, node in reached if isinstance(node, ast.Compare))

    def _parameters_behind(self, scope: str, node: ast.AST) -> set[str]:
        """The kernel's parameters of which ``node`` is a plain copy."""
        reached = self._reach(scope, node, ())

        return {n.id for s, n in reached if s == self._kernel.name and isinstance(n, ast.Name)}

    def stride_uses(self) -> int:
        strides = {
            parameter.arg
            for parameter in self._kernel.args.args
            if "stride" in parameter.arg.lower() and parameter.annotation is None
        }
        copies = {
            node
            for sources in self._sources.values()
            for _, node in sources
            if isinstance(node, ast.Name)
        } - {n.value for _, n in self.nodes if isinstance(n, ast.AugAssign)}

        return sum(
            isinstance(node, ast.Name)
            and isinstance(node.ctx, ast.Load)
            and node not in copies
            and bool(self._parameters_behind(scope, node) & strides)
            for scope, node in self.nodes
        )

    def pointer_additions(self) -> int:
        """Follows each address back to its base, which is the leftmost operand."""
        additions: set[ast.AST] = set()
        pointers: set[_Name] = set()
        advanced = {n.value: n for _, n in self.nodes if isinstance(n, ast.AugAssign)}
        stack: list[_Node] = [
            (scope, node.args[0])
            for scope, node in self.nodes
            if isinstance(node, ast.Call)
            and node.args
            and (callee(node) in _MASK_POSITIONS or callee(node).startswith("atomic_"))
        ]

        while stack:
            scope, node = stack.pop()
            variable = self._variable(scope, node)

            if node in advanced:
                additions.add(node)
            elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
                additions.add(node)
                stack.append((scope, node.left))
            elif isinstance(node, ast.Subscript):
                stack.append((scope, node.value))
            elif variable is not None and variable not in pointers:
                pointers.add(variable)
                stack += self._sources.get(variable, [])

        return len(additions)
