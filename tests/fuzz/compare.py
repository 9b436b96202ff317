"""Runs one script's calls through the library, and holds each against the oracle."""

import collections
import contextlib
import functools
import math
import os
import tempfile
import time
from unittest import mock

import torch
from support import regrouped

import ninetoothed_spec
from fuzz.choices import drawn_limits, limited_products
from fuzz.filters import LeftOutError
from fuzz.memory import Memory, describe_difference, fill_buffers
from fuzz.oracle import expect
from fuzz.races import find_race
from fuzz.scripts import Script, keywords_of
from fuzz.shortcuts import shortcuts
from fuzz.subjects import has_gpu, make_subject
from fuzz.trace import Trace, recording
from ninetoothed_spec.compat.settings import is_interpreting

# A shape gets its constants on the third run, and the direct launch on the next.
RUNS_ON_A_GPU = 4

LARGE = {
    "compiler.workload.LARGE_CALL": 0,
    "passes.padding.MIN_LOADED_ELEMENTS": 0,
    "passes.padding.MIN_REUSE": 0,
    "passes.padding.MAX_GROWTH": 64,
    "aot.variants.MIN_PADDED_SIZE": 0,
}

THRESHOLDS = {
    "small": {},
    "large": LARGE,
    "recurring": LARGE | {"runtime.selection.CALLS_BEFORE_CONSTANTS": 0},
}


class FailureError(AssertionError):
    """:param kind: ``"values"``, ``"race"``, or the type of the error that the library raised."""

    def __init__(self, kind, message):
        super().__init__(message)
        self.kind = kind
        self.call_number = None


@contextlib.contextmanager
def treated_as(size, **tilings):
    """Fuzzed calls are tiny, and some rewrites wait for a large or a recurring one.

    :param tilings: Limits in ``passes/tilings.py`` to replace.
    """
    limits = {f"passes.tilings.{name}": value for name, value in tilings.items()}

    with contextlib.ExitStack() as stack:
        for name, value in (THRESHOLDS[size] | limits).items():
            stack.enter_context(mock.patch(f"ninetoothed_spec.{name}", value))

        yield


def compare(path, tally=None, deadline=math.inf):
    """Adds to ``tally`` what ran and what was left out, and returns it."""
    script, tally = Script(path), collections.Counter() if tally is None else tally

    with (
        treated_as(script.options["size"], **script.options.get("tilings", {})),
        limited_products(**drawn_limits(script.options.get("choices"))),
        regrouped() if script.options.get("regroups") else contextlib.nullcontext(),
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, NINETOOTHED_SPEC_CACHE_DIR=folder),
        contextlib.ExitStack() as after,
    ):
        after.callback(ninetoothed_spec.unfreeze)
        subject = functools.cache(lambda: make_subject(script, folder))

        for number, call in enumerate(script.calls):
            if time.time() > deadline:
                break

            try:
                tally.update(["calls", *check_call(script, subject, call)])
            except LeftOutError as reason:
                tally[f"left out: {reason}"] += 1

                # The next call would wait for the same compiler errors.
                if str(reason) == "stock does not compile":
                    break
            except FailureError as failure:
                failure.call_number = number

                raise

    return tally


def check_call(script, subject, call):
    # A tuner runs every block size, so each has to be safe.
    calls = [call | {"B": size} for size in script.options["tuned_sizes"]] or [call]
    results = {each.get("B"): expect(script, each) for each in calls}
    programs = results[calls[0].get("B")].programs
    memory = Memory(script, call, fill_buffers(script, call), "cuda" if has_gpu() else "cpu")

    for run in range(RUNS_ON_A_GPU if has_gpu() else 1):
        memory.restore()

        with blaming_the_library(script, calls[0], memory), traced() as trace:
            subject().run(call, memory.arguments, programs)
            actual, as_run = memory.read(), subject().as_run(call, memory.arguments)

        expected = results.get(as_run.get("B")) or expect(script, as_run)
        difference = describe_difference(actual, expected.buffers, tolerance_of(script))

        if difference and has_gpu():
            opinion = stock_on_the_gpu(script, as_run, memory, actual, expected.buffers)

            raise FailureError("values", f"in run {run}, {difference} ({opinion})")

        if difference and is_interpreting():
            raise FailureError("values", difference)

        if race := find_race(trace.programs):
            raise FailureError("race", race)

    with blaming_the_library(script, calls[0], memory):
        return subject().counts(call, memory.arguments)


def tolerance_of(script):
    """The interpreter owes stock's bits unless it regroups."""
    may_round = has_gpu() or script.options.get("regroups")

    return script.options.get("tolerance", 0) if may_round else 0


@contextlib.contextmanager
def traced():
    if is_interpreting():
        with shortcuts(), recording(Trace()) as trace:
            yield trace
    else:
        yield Trace()


@contextlib.contextmanager
def blaming_the_library(script, call, memory):
    try:
        yield
    except Exception as error:
        if not is_interpreting() and is_device_alive() and not stock_compiles(script, call, memory):
            raise LeftOutError("stock does not compile") from error

        cause = error

        while cause.__cause__ is not None:
            cause = cause.__cause__

        kind, lines = type(cause).__name__, str(cause).strip().splitlines() or [""]
        summary = " ... ".join(dict.fromkeys([lines[0], lines[-1]]))

        raise FailureError(kind, f"{kind}: {summary[:300]}") from error


def is_device_alive():
    """After a stray access, every further use of a CUDA context fails."""
    try:
        if has_gpu():
            torch.ones(1, device="cuda").item()
    except RuntimeError:
        return False

    return True


def compiled_stock(script):
    num_warps = script.options["num_warps"]

    return script.make_stock(num_warps if isinstance(num_warps, int) else num_warps[0])


def stock_compiles(script, call, memory):
    """The interpreter accepts more than the compiler does."""
    stock = compiled_stock(script)
    run = stock._kernel.run
    stock._kernel.run = lambda *args, **kwargs: run(*args, **kwargs | {"warmup": True})

    try:
        stock(*memory.arguments, **keywords_of(call))
    except Exception:
        return False

    return True


def stock_on_the_gpu(script, call, memory, actual, expected):
    """Tells a fault of the library from a race or a miscompilation that stock shares."""
    memory.restore()

    try:
        compiled_stock(script)(*memory.arguments, **keywords_of(call))
        theirs = memory.read()
    except Exception:
        return "stock fails on this GPU"

    if not describe_difference(theirs, expected, tolerance_of(script)):
        return "stock is right on this GPU"

    return (
        f"stock is {'otherwise' if describe_difference(theirs, actual) else 'as'} wrong on this GPU"
    )
