"""Records each access that Triton's interpreter makes, and where each loaded value goes."""

import contextlib
import dataclasses
import inspect
from unittest import mock

import numpy as np
import torch
from triton.runtime import interpreter

LANEWISE = (
    *("binary_op", "ternary_op", "unary_op", "cast_impl", "create_addptr", "create_bitcast"),
    *("create_fabs", "create_fma", "create_fp_to_fp", "create_idiv"),
)

ACROSS_LANES = (
    *("create_broadcast", "create_cat", "create_dot", "create_expand_dims", "create_gather"),
    *("create_join", "create_reshape", "create_splat", "create_split", "create_trans"),
    "create_unsplat",
)


@dataclasses.dataclass(eq=False)
class Access:
    """:param kind: ``"load"``, ``"store"``, or the operation of an atomic.
    :param site: Where in the source it is made, which the steps of a loop share.
    :param lanes: The flat numbers of the lanes that are not masked, each with an address.
    :param barriers: How many barriers its program passed before it.
    :param users: The accesses that its result reaches lane by lane.
    :param escapes: Whether its result reaches other lanes, or decides a branch or a loop.
    """

    kind: str
    site: tuple
    shape: tuple
    lanes: np.ndarray
    addresses: np.ndarray
    barriers: int
    users: set = dataclasses.field(default_factory=set)
    escapes: bool = False


class StrayAccessError(Exception):
    """Raised before the access is made, which could crash the process."""


class Trace:
    """A list of accesses for each program. A subclass can watch the arithmetic too."""

    def __init__(self):
        self.programs = []
        self._barriers = 0
        self._storages = []

    def launch(self, arguments):
        tensors = (getattr(a, "base", a) for a in arguments)
        storages = (a.untyped_storage() for a in tensors if isinstance(a, torch.Tensor))
        self._storages = [(s.data_ptr(), s.data_ptr() + s.nbytes()) for s in storages]

    def start_program(self, count):
        self.programs.append([])
        self._barriers = 0

    def barrier(self):
        self._barriers += 1

    def access(self, kind, pointers, mask, value):
        """:param value: What is stored, or what a load gives in its masked lanes."""
        lanes = np.flatnonzero(np.broadcast_to(mask.data, pointers.data.shape))
        addresses = pointers.data.ravel()[lanes]
        access = Access(kind, current_site(), pointers.data.shape, lanes, addresses, self._barriers)

        if lanes.size:
            low, high = int(addresses.min()), int(addresses.max())

            if not any(start <= low and high < stop for start, stop in self._storages):
                raise StrayAccessError(f"a {kind} leaves the memory of the arguments")

        for origin in origins_of((pointers, mask, value)):
            origin.users.add(access)

        self.programs[-1].append(access)

        return access

    def compute(self, operation, operands, result):
        """Sees each operation on values, by the name of the builder's method."""

    def combine(self, values, function):
        """Sees each reduction and scan."""


def current_site():
    frame, site = inspect.currentframe(), []

    while frame is not None:
        site.append((id(frame.f_code), frame.f_lasti))
        frame = frame.f_back

    return tuple(site)


def origins_of(values):
    """The loads and atomics from which these values come, lane by lane."""
    handles = (value for value in values if isinstance(value, interpreter.TensorHandle))

    return frozenset().union(*(handle.attr.get("origins", ()) for handle in handles))


def escape(values):
    for origin in origins_of(values):
        origin.escapes = True


class TracingBuilder(interpreter.InterpreterBuilder):
    def set_grid_idx(self, *index):
        super().set_grid_idx(*index)
        self.trace.start_program(self.grid_dim[0])

    def create_barrier(self):
        self.trace.barrier()

    def create_masked_load(self, pointers, mask, other, *args, **kwargs):
        access = self.trace.access("load", pointers, mask, other)

        return result_of(access, super().create_masked_load(pointers, mask, other, *args, **kwargs))

    def create_masked_store(self, pointers, value, mask, *args):
        self.trace.access("store", pointers, mask, value)

        return super().create_masked_store(pointers, value, mask, *args)

    def create_atomic_rmw(self, operation, pointers, value, mask, *args):
        access = self.trace.access(f"atomic {operation.name.lower()}", pointers, mask, value)

        return result_of(access, super().create_atomic_rmw(operation, pointers, value, mask, *args))

    def create_atomic_cas(self, pointers, expected, value, *args):
        access = self.trace.access("atomic cas", pointers, self.get_int1(True), value)
        escape([expected])

        return result_of(access, super().create_atomic_cas(pointers, expected, value, *args))


def result_of(access, handle):
    handle.attr["origins"] = frozenset([access])

    return handle


def is_one_lane(operands, result):
    handles = [value for value in operands if isinstance(value, interpreter.TensorHandle)]

    return all(
        isinstance(handle, interpreter.TensorHandle) and handle.data.size == 1
        for handle in (*handles, result)
    )


def following(name):
    def method(self, *operands):
        result = getattr(interpreter.InterpreterBuilder, name)(self, *operands)
        self.trace.compute(name, operands, result)

        # One element that only changes its shape stays in its lane.
        if name in ACROSS_LANES and not is_one_lane(operands, result):
            escape(operands)
        elif origins := origins_of(operands):
            result.attr["origins"] = origins

        return result

    return method


for _name in (*LANEWISE, *ACROSS_LANES):
    setattr(TracingBuilder, _name, following(_name))


@contextlib.contextmanager
def recording(trace):
    builder, combiner = interpreter.interpreter_builder, interpreter.ReduceOps.__base__
    execute, check = interpreter.GridExecutor.__call__, combiner.check_tensor
    patch_tensor = interpreter._patch_lang_tensor

    def launch(executor, *args, **kwargs):
        trace.launch([*args, *kwargs.values()])

        return execute(executor, *args, **kwargs)

    # Reductions, scans and Python's own control flow go around the builder.
    def combine(operation, tensors):
        check(operation, tensors)
        escape(tensor.handle for tensor in tensors)
        trace.combine(tensors[0].handle.data, operation.combine_fn)

    def patch_conversions(tensor, *scope):
        patch_tensor(tensor, *scope)
        set_attribute = scope[0].set_attr if scope else setattr

        for name in ("__bool__", "__index__"):
            set_attribute(tensor, name, escaping(getattr(tensor, name)))

    def escaping(convert):
        def converted(tensor):
            escape([tensor.handle])

            return convert(tensor)

        return converted

    with (
        mock.patch.object(interpreter.GridExecutor, "__call__", launch),
        mock.patch.object(combiner, "check_tensor", combine),
        mock.patch.object(interpreter, "_patch_lang_tensor", patch_conversions),
        mock.patch.object(builder, "trace", trace, create=True),
        # Applications overflow and divide by zero on purpose.
        np.errstate(all="ignore"),
    ):
        builder.__class__ = TracingBuilder

        try:
            yield trace
        finally:
            builder.__class__ = interpreter.InterpreterBuilder
