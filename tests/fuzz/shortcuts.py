"""Spares the interpreter its repeated work. Stock spells each index out many times."""

import contextlib
from unittest import mock

import numpy as np
import triton.language as tl
from triton.language import semantic
from triton.runtime import interpreter

# Before Triton 3.4 the operations are functions of the module, which take the builder last.
SEMANTIC = getattr(semantic, "TritonSemantic", semantic)

PURE = (
    *("add", "sub", "mul", "floordiv", "mod", "less_than", "greater_equal"),
    *("arange", "expand_dims", "to_tensor"),
)


@contextlib.contextmanager
def shortcuts():
    results, execute = {}, interpreter.GridExecutor.__call__

    def remembering(operation):
        def remembered(*operands, **options):
            key = (operation, *map(identity, operands), *options.items())

            # The operands are kept, so that no other object takes their identities.
            if key not in results:
                results[key] = operation(*operands, **options), operands

            return results[key][0]

        return remembered

    def launch(*args, **kwargs):
        results.clear()

        return execute(*args, **kwargs)

    operations = {n: remembering(getattr(SEMANTIC, n)) for n in PURE if hasattr(SEMANTIC, n)}
    operations["and_"] = remembering(skipping_true(SEMANTIC.and_))

    with (
        mock.patch.multiple(SEMANTIC, **operations),
        mock.patch.object(interpreter.GridExecutor, "__call__", launch),
    ):
        yield


def skipping_true(conjoin):
    """Most terms of stock's masks hold in every lane."""

    def conjoined(*operands):
        mask, term = operands[:2] if SEMANTIC is semantic else operands[1:]
        are_masks = all(isinstance(m, tl.tensor) and m.dtype is tl.int1 for m in (mask, term))

        if are_masks and not term.handle.attr and term.handle.data.all():
            ours, theirs = mask.handle.data.shape, term.handle.data.shape

            if not term.shape or (mask.shape and np.broadcast_shapes(ours, theirs) == ours):
                return mask

        return conjoin(*operands)

    return conjoined


def identity(operand):
    value = operand.value if type(operand) is tl.constexpr else operand

    return (type(operand), type(value), value) if isinstance(value, int) else id(operand)
