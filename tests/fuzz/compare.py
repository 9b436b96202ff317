"""Runs one fuzzed kernel through its calls, beside stock."""

import collections
import contextlib
import dataclasses
from unittest import mock

import ninetoothed
import torch
from support import DEVICE, assert_same_memory, copies

import ninetoothed_spec
from ninetoothed_spec import TilingHint
from ninetoothed_spec.ir.expr import Binary, Counter, evaluate

# Stock's masks take the interpreter milliseconds in each program and loop step.
MAX_PROGRAMS, MAX_STEPS = (6, 16) if DEVICE == "cpu" else (512, 2**20)

BUFFER, MARGIN = 16384, 1024

LARGE = {
    "heuristics.workload.LARGE_CALL": 0,
    "runtime.padding.MIN_LOADED_ELEMENTS": 0,
    "runtime.padding.MIN_REUSE": 0,
    "runtime.padding.MAX_GROWTH": 64,
}

THRESHOLDS = {
    "small": {},
    "large": LARGE,
    "recurring": LARGE | {"runtime.handle.CALLS_BEFORE_CONSTANTS": 0},
}


def arguments(call, order):
    generator = torch.Generator().manual_seed(0)

    def buffer(dtype=torch.int32):
        # Small whole numbers, so that no order of a sum rounds differently.
        limit = 3 if dtype.is_floating_point else 99

        return torch.randint(-limit, limit, (BUFFER,), generator=generator).to(DEVICE, dtype)

    dtype = getattr(torch, call.get("dtype", "int32"))
    common = buffer(dtype)
    views = [
        (common if name in call["shared"] else buffer(dtype)).as_strided(
            *call[name][:2], MARGIN + call[name][2]
        )
        for name in order
    ]
    table = (buffer() % 5 - 1)[MARGIN : MARGIN + 3]

    return [*views, table, buffer()[MARGIN : MARGIN + 1], call["k"]]


def is_too_long(kernel, call):
    values = dict(zip(kernel.signature.parameters, call.values))
    parts = kernel.planner.selector.kernel.parts
    steps = (evaluate(part.stop, values) or 1 for part in parts if isinstance(part, Counter))
    (programs,) = call.grid({})

    return programs > MAX_PROGRAMS or programs * max(steps, default=1) > MAX_STEPS


def refuse_undefined_division(kernel, call):
    """Stock divides by a tensor's tile count. If that is 0, a GPU may do anything."""
    values = dict(zip(kernel.signature.parameters, call.values))

    for part in kernel.planner.selector.kernel.parts:
        divides = isinstance(part, Binary) and part.symbol in ("//", "%")

        if divides and part.right.is_uniform and (evaluate(part.right, values) or 0) <= 0:
            raise ZeroDivisionError


@contextlib.contextmanager
def treated_as(size):
    """Fuzzed calls are tiny, and some rewrites wait for a large or a recurring one."""
    with contextlib.ExitStack() as stack:
        for name, value in THRESHOLDS[size].items():
            stack.enter_context(mock.patch(f"ninetoothed_spec.{name}", value))

        yield


def compare(arrangement, application, tensors, order, hint, size, calls):
    """:param hint: ``"first"`` keeps the facts of the first call for all that follow."""
    with treated_as(size):
        return compare_calls(arrangement, application, tensors, order, hint, calls)


def compare_calls(arrangement, application, tensors, order, hint, calls):
    try:
        stock = ninetoothed.make(arrangement, application, tensors, num_warps=1)
    except TypeError:
        return collections.Counter({"refused by stock": len(calls)})

    given = {
        "divisible": TilingHint(has_divisible_tiles=True, contiguous_dims={("x", -1)}),
        "wide": TilingHint(index_width=64),
    }.get(hint)
    kernel = ninetoothed_spec.make(arrangement, application, tensors, num_warps=1, hint=given)
    tally = collections.Counter()

    for call in calls:
        args = arguments(call, order)
        kwargs = {"B": call["B"]} if "B" in call else {}
        expected = copies(args)

        # Only a program that works on stock is owed the same result.
        try:
            bound = kernel._binder.bind(args, kwargs)

            if is_too_long(kernel, bound):
                continue

            if DEVICE == "cuda":
                refuse_undefined_division(kernel, bound)

            stock(*expected, **kwargs)
        except Exception:
            tally["refused by stock"] += 1

            continue

        if hint == "first" and not tally["calls"]:
            facts = ninetoothed_spec.explain(kernel, *args, **kwargs).hint
            facts = dataclasses.replace(facts, exact_innermost_sizes=False)
            kernel = ninetoothed_spec.make(
                arrangement, application, tensors, num_warps=1, hint=facts
            )

        try:
            kernel(*args, **kwargs)
            assert_same_memory(args, expected)
        except Exception as error:
            raise AssertionError(f"The call {call} differs from stock.") from error

        tally["calls"] += 1
        report = ninetoothed_spec.explain(kernel, *args, **kwargs)
        tally["hits"] += report.hit
        tally.update({remark.pass_name for remark in report.remarks if remark.fired})

    return tally
