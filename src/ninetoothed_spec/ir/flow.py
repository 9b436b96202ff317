"""The application as values, each defined once. Every analysis reads this, and no syntax."""

from __future__ import annotations

import ast
import enum
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ninetoothed_spec.ir.statements import Access, Block, Site, Statement

Dims = tuple[int | None, ...]
"""A shape whose rank is known. A size that is not known is ``None``."""


class Kind(enum.Enum):
    """What a value's ``name`` is the name of."""

    CONSTANT = enum.auto()
    PARAMETER = enum.auto()

    SYMBOL = enum.auto()
    """A module, or a function or type in one, by its dotted path."""

    FUNCTION = enum.auto()
    """A helper or a builtin that is not called here."""

    SITE = enum.auto()
    """``load``, ``store``, ``index`` or ``test``."""

    CALL = enum.auto()
    """One of Triton's operations, whether spelled as a function, a method or an operator."""

    BUILTIN = enum.auto()
    HELPER = enum.auto()
    ATTRIBUTE = enum.auto()
    COUNTER = enum.auto()

    MERGE = enum.auto()
    """A local after a branch, or in and after a loop. It is one of its operands."""

    CONTROL = enum.auto()
    """The use of a value by a statement such as ``if`` or ``return``."""

    OPAQUE = enum.auto()


class Touch(enum.Flag):
    NONE = 0
    READ = 1
    WRITE = 2
    BOTH = 3


class Form(enum.Enum):
    ASSIGNMENT = enum.auto()
    EXPRESSION = enum.auto()
    BRANCH = enum.auto()
    FOR = enum.auto()
    WHILE = enum.auto()

    JUMP = enum.auto()
    """``break`` or ``continue``, which only the interpreter runs."""

    EXIT = enum.auto()
    """``return`` or ``raise``."""

    OTHER = enum.auto()


@dataclass(eq=False, repr=False)
class Value:
    """:param operands: In the order of the operation's parameters, also if passed by keyword.
    :param options: The keywords that are left.
    :param indices: For a site, the application's values in its address and mask.
    :param node: Its syntax, by which a pass names it in an edit.
    :param operand_nodes: The syntax of each operand at this use, where it has any.
    :param is_fixed: Whether it is computed from constants and parameters, through no local.
    :param is_certain: Whether its statement evaluates it exactly once.
    :param shape: ``None`` if not even its rank is known.
    """

    kind: Kind
    name: str
    operands: list[Value] = field(default_factory=list)
    options: Mapping[str, Value] = field(default_factory=dict)
    indices: list[Value] = field(default_factory=list)
    step: Step | None = None
    node: ast.expr | None = None
    operand_nodes: list[ast.expr | None] = field(default_factory=list)
    constant: Any = None
    site: Site | None = None
    touch: Touch = Touch.NONE
    is_fixed: bool = False
    is_certain: bool = True
    shape: Dims | None = None
    users: list[Value] = field(default_factory=list)

    @property
    def inputs(self) -> list[Value]:
        return [*self.operands, *self.options.values(), *self.indices]

    @property
    def access(self) -> Access | None:
        return self.site if isinstance(self.site, Access) else None

    def calls(self, *names: str) -> bool:
        return self.kind is Kind.CALL and self.name in names


@dataclass(eq=False, repr=False)
class Binding:
    """One definition of a local.

    :param merged: For a merge, the definitions that reach it.
    :param node: The syntax of the value, if it is assigned to this local alone.
    """

    name: str
    value: Value
    step: Step
    merged: list[Binding] = field(default_factory=list)
    node: ast.expr | None = None


@dataclass(eq=False, repr=False)
class Step:
    """One statement at one place.

    :param values: Those that it computes itself, in order, without those of its blocks.
    :param result: What it assigns, evaluates, returns or branches on.
    :param merges: Its merges that are read.
    :param is_annotated: Whether it assigns with an annotation other than ``constexpr``.
    """

    statement: Statement
    form: Form
    parent: Step | None
    blocks: list[list[Step]] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)
    result: Value | None = None
    bindings: list[Binding] = field(default_factory=list)
    reads: list[Binding] = field(default_factory=list)
    merges: list[Binding] = field(default_factory=list)
    is_annotated: bool = False

    @property
    def is_loop(self) -> bool:
        return self.form in (Form.FOR, Form.WHILE)

    @property
    def is_static(self) -> bool:
        """Whether it is a loop over ``static_range``, which Triton unrolls."""
        return bool(self.statement.counter and self.statement.counter.is_static)

    @property
    def may_jump(self) -> bool:
        """Whether its blocks hold a jump, an exit or a statement that is not understood."""
        return any(inner.form in (Form.JUMP, Form.EXIT, Form.OTHER) for inner in self.inner)

    @cached_property
    def ancestors(self) -> tuple[Step, ...]:
        """Outermost first."""
        return () if self.parent is None else (*self.parent.ancestors, self.parent)

    @property
    def inner(self) -> Iterator[Step]:
        return walk_steps(step for block in self.blocks for step in block)

    @property
    def touches(self) -> list[Value]:
        """Its own accesses to memory, in order."""
        return [value for value in self.values if value.touch]


@dataclass(frozen=True, eq=False)
class Helper:
    """A ``@triton.jit`` function.

    :param node: Its definition, whose statements ``body`` replaces.
    :param touch: What it may do to memory, also through other helpers.
    :param names: The operations and symbols that it uses, also through other helpers.
    """

    node: ast.FunctionDef
    body: Block
    touch: Touch = Touch.BOTH
    names: frozenset[str] = frozenset()

    @property
    def parameters(self) -> list[str]:
        return [node.arg for node in ast.walk(self.node.args) if isinstance(node, ast.arg)]


@dataclass(frozen=True, eq=False)
class Flow:
    """:param values: Each after its inputs, apart from what a loop carries into its merges."""

    steps: list[Step]
    values: list[Value]
    helpers: Mapping[str, Helper]

    @cached_property
    def all_steps(self) -> list[Step]:
        return list(walk_steps(self.steps))

    @cached_property
    def loops(self) -> list[Step]:
        return [step for step in self.all_steps if step.is_loop]

    @cached_property
    def touches(self) -> list[Value]:
        return [value for value in self.values if value.touch]

    @cached_property
    def choices(self) -> dict[Value, None]:
        """The ``if`` statements, and the expressions that may skip an operand."""
        return dict.fromkeys(
            value
            for value in self.values
            if value.calls("select", "and", "or")
            or (value.kind, value.name) == (Kind.CONTROL, "if")
        )

    @cached_property
    def names(self) -> frozenset[str]:
        """The operations and symbols that it uses, also through helpers."""
        own = (v.name for v in self.values if v.kind in (Kind.CALL, Kind.SYMBOL))
        helpers = (v.name for v in self.values if v.kind in (Kind.HELPER, Kind.FUNCTION))

        return frozenset(own).union(*(self.helpers[n].names for n in helpers if n in self.helpers))

    def rebuilt(self, rule: Callable[[Step, Statement], Iterable[Statement]]) -> Block:
        """The statements that ``rule`` makes of each step, whose blocks are rebuilt first."""

        def block(steps: list[Step]) -> Block:
            return tuple(new for step in steps for new in rule(step, statement(step)))

        def statement(step: Step) -> Statement:
            if not step.blocks:
                return step.statement

            return replace(step.statement, blocks=tuple(map(block, step.blocks)))

        return block(self.steps)


def walk_steps(steps: Iterable[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        yield from step.inner


def values_of(steps: Iterable[Step]) -> Iterator[Value]:
    """Those of ``steps`` and of their blocks."""
    return (value for step in walk_steps(steps) for value in step.values)


def reachable(starts: Iterable[Value], onward: Callable[[Value], Iterable[Value]]) -> list[Value]:
    """``starts``, and all that ``onward`` leads to from them."""
    found = dict.fromkeys(starts)
    pending = list(found)

    while pending:
        for value in onward(pending.pop()):
            if value not in found:
                found[value] = None
                pending.append(value)

    return list(found)


def behind(bindings: Iterable[Binding]) -> set[Binding]:
    """``bindings``, and those that reach them through merges."""
    found: set[Binding] = set()
    pending = list(bindings)

    while pending:
        if (binding := pending.pop()) not in found:
            found.add(binding)
            pending += binding.merged

    return found
