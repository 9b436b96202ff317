"""Traces that stop a run of stock that is too long, or that a GPU need not reproduce."""

import numpy as np
import triton.language as tl

from fuzz.races import is_order_free, programs_conflict
from fuzz.trace import Trace

MAX_PROGRAMS, MAX_ACCESSES = 8, 100


class LeftOutError(Exception):
    """The call says nothing about the library. The argument is the reason."""


class Bounded(Trace):
    """:param room: How many times the usual programs and accesses it allows."""

    def __init__(self, room=1):
        super().__init__()
        self._programs, self._accesses = MAX_PROGRAMS * room, MAX_ACCESSES * room

    def start_program(self, count):
        expected = len(self.programs[0]) * count if self.programs else 0

        if count > self._programs or expected > self._accesses:
            raise LeftOutError("too long")

        super().start_program(count)

    def access(self, kind, pointers, mask, value):
        if len(self.programs[-1]) > self._accesses:
            raise LeftOutError("too long")

        return super().access(kind, pointers, mask, value)

    def finish(self):
        """Judges what only the whole launch shows."""


class Defined(Bounded):
    """Lets through only a call that has one right result on a GPU."""

    def access(self, kind, pointers, mask, value):
        access = super().access(kind, pointers, mask, value)

        if kind == "load" and value is None and access.lanes.size < pointers.data.size:
            raise LeftOutError("undefined value")

        if kind == "store" and collides(access):
            order = np.argsort(access.addresses)
            addresses, values = access.addresses[order], value.data.ravel()[access.lanes][order]

            if ((addresses[1:] == addresses[:-1]) & (values[1:] != values[:-1])).any():
                raise LeftOutError("lanes collide")

        return access

    def compute(self, operation, operands, result):
        if operation == "create_idiv" or operands[-1] is np.fmod:
            check_division(operands[0].data, operands[1].data)
        elif operation == "cast_impl":
            check_cast(operands[0].data, result.data)
        elif operation == "create_dot" and result.data.dtype.kind == "f":
            a, b, start = (np.abs(operand.data.astype(np.float64)) for operand in operands[:3])
            check_sum(a @ b + start, result.data.dtype)
        elif operation == "binary_op" and result.data.dtype.kind == "f":
            # A GPU's maximum drops a NaN, and its fused multiply-add does not round a product.
            if np.isnan(result.data).any():
                raise LeftOutError("undefined value")

            if operands[-1] is np.multiply:
                check_sum(np.abs(result.data), result.data.dtype)

    def combine(self, values, function):
        if values.dtype.kind == "f" and function is tl.standard._sum_combine:
            check_sum(np.abs(values).sum(dtype=np.float64), values.dtype)

    def finish(self):
        atomics = (a for accesses in self.programs for a in accesses if "atomic" in a.kind)

        if any(collides(atomic) and not is_order_free(atomic) for atomic in atomics):
            raise LeftOutError("lanes collide")

        if programs_conflict(self.programs):
            raise LeftOutError("programs conflict")


class DefinedSoftmax(Defined):
    """Its family keeps the sums exact, and a row that is masked entirely may be NaN."""

    def compute(self, operation, operands, result):
        if operation == "binary_op" and operands[-1] in (np.maximum, np.minimum):
            check_ordered(operands[0].data, operands[1].data)
        elif operation not in ("binary_op", "create_dot") or result.data.dtype.kind != "f":
            super().compute(operation, operands, result)

    def combine(self, values, function):
        if function is not tl.standard._sum_combine:
            check_ordered(values)


def check_ordered(*arrays):
    """A GPU's maximum drops a NaN."""
    if any(np.isnan(values).any() for values in arrays):
        raise LeftOutError("undefined value")


def collides(access):
    return np.unique(access.addresses).size < access.addresses.size


def check_division(numerator, divisor):
    if not divisor.all():
        raise LeftOutError("undefined value")

    # The compiler takes an argument of 1 for a constant, and floors where this truncates.
    if numerator.size == 1 and np.fmod(numerator, divisor) != np.mod(numerator, divisor):
        raise LeftOutError("undefined value")


def check_cast(values, result):
    if values.dtype.kind == "f" and result.dtype.kind in "iu" and (values != result).any():
        raise LeftOutError("undefined value")


def check_sum(magnitudes, dtype):
    """All values are whole numbers, so below this limit nothing rounds, in any order."""
    if not (np.asarray(magnitudes, np.float64) < 2.0 ** (np.finfo(dtype).nmant + 1)).all():
        raise LeftOutError("rounding")
