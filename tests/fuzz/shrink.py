"""Makes a failing program smaller, one edit at a time, for as long as it still fails."""

import ast
import copy
import itertools
import time
from dataclasses import replace

from fuzz.programs import without_unused_entries
from fuzz.scripts import mentions

PLAIN_OPTIONS = {"hint": "inferred", "size": "small", "tuned_sizes": ()}


def shrink(program, failure, attempt, deadline):
    """The smallest program found, with its failure.

    :param attempt: Runs a program, and gives its failure or ``None``.
    """
    program = replace(program, calls=program.calls[: failure.call_number + 1])
    steps = (fewer_calls, fewer_statements, fewer_tensors, plainer_making, smaller_expressions)
    before = None

    while program != before:
        before = program

        for step in steps:
            # After a success, the edits that have just failed are not tried again.
            position = 0

            while candidate := next(itertools.islice(step(program), position, None), None):
                if time.time() > deadline:
                    return program, failure

                candidate = without_unused_helpers(candidate)
                found = attempt(candidate)

                if found is not None and found.kind == failure.kind:
                    program = replace(candidate, calls=candidate.calls[: found.call_number + 1])
                    failure = found
                else:
                    position += 1

    return program, failure


def without_unused_helpers(program):
    used = {name: text for name, text in program.helpers.items() if mentions(program.body, name)}

    return replace(program, helpers=used)


def fewer_calls(program):
    *earlier, last = program.calls

    if earlier:
        yield replace(program, calls=[last])

    # A stale plan or guard takes one earlier call.
    if len(earlier) > 1:
        yield from (replace(program, calls=[call, last]) for call in earlier)

    if last["shared"]:
        yield replace(program, calls=[*earlier, last | {"shared": ()}])


def fewer_tensors(program):
    for name in program.tensors:
        if not mentions(program.body, name):
            tensors, arranged = (
                {n: v for n, v in table.items() if n != name}
                for table in (program.tensors, program.arranged)
            )

            if tensors:
                yield without_unused_entries(replace(program, tensors=tensors, arranged=arranged))


def plainer_making(program):
    for name, value in PLAIN_OPTIONS.items():
        if program.options[name] != value:
            yield replace(program, options=program.options | {name: value})

    for number in range(len(program.shared)):
        yield replace(program, shared=program.shared[:number] + program.shared[number + 1 :])


def fewer_statements(program):
    def edits(node):
        if isinstance(node, ast.stmt):
            yield []
            yield from filter(None, (getattr(node, suite, []) for suite in ("body", "orelse")))

    return edited(program, edits)


def smaller_expressions(program):
    def edits(node):
        match node:
            case ast.BinOp(left, _, right) | ast.IfExp(_, left, right):
                yield from (left, right)
            case ast.UnaryOp(_, operand) | ast.Call(ast.Attribute(operand, "to")):
                yield operand
            case ast.BoolOp(_, parts) | ast.Call(_, parts) | ast.Subscript(ast.Tuple(parts)):
                yield from (part for part in parts if not isinstance(part, ast.Starred))

    return edited(program, edits)


def edited(program, edits):
    """:param edits: Gives what may take the place of a node."""
    tree = ast.parse("\n".join(program.body))

    for node in ast.walk(tree):
        for replacement in edits(node):
            # The copy stops at `node`, for which it finds the replacement in its memo.
            body = ast.unparse(copy.deepcopy(tree, {id(node): replacement}))

            if is_python(body):
                yield replace(program, body=[line for line in body.splitlines() if line])


def is_python(source):
    try:
        return bool(ast.parse(source).body)
    except SyntaxError:
        return False
