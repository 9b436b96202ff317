"""The right result of a call: what stock gives on the interpreter."""

import contextlib
import functools
import os
import pickle
import subprocess
import sys
from typing import NamedTuple

import support
import torch

from fuzz.filters import Bounded, Defined, DefinedSoftmax, LeftOutError
from fuzz.memory import Memory, fill_buffers
from fuzz.scripts import Script, keywords_of
from fuzz.shortcuts import shortcuts
from fuzz.trace import recording


class Expected(NamedTuple):
    buffers: dict
    programs: int


def expect(script, call):
    """:raises LeftOutError: If the library owes the call no particular result."""
    ask = ask_child if script.target.is_parallel else answer
    result = ask(script.path, call)

    if isinstance(result, str):
        raise LeftOutError(result)

    return Expected(*result)


@functools.lru_cache(1)
def load(path):
    script = Script(path)

    try:
        return script, script.make_stock()
    except Exception:
        return script, None


def answer(path, call):
    """The fields of `Expected`, or why the call is left out."""
    script, stock = load(path)

    if stock is None:
        return "refused by stock"

    memory = Memory(script, call, fill_buffers(script, call), "cpu")
    defined = DefinedSoftmax if script.options.get("has_softmax") else Defined
    trace = (defined if script.target.is_parallel else Bounded)(script.options.get("room", 1))

    try:
        with shortcuts(), recording(trace):
            stock(*memory.arguments, **keywords_of(call))

        trace.finish()
    except Exception as error:
        while error.__cause__ is not None:
            error = error.__cause__

        return str(error) if isinstance(error, LeftOutError) else "refused by stock"

    return memory.read(), len(trace.programs)


@functools.cache
def child():
    """Triton chooses its interpreter on import. The process ends when its input is closed."""
    variables = {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    variables["PYTHONPATH"] = os.pathsep.join(sys.path)
    command, pipe = [sys.executable, "-m", "fuzz.oracle"], subprocess.PIPE

    return subprocess.Popen(command, stdin=pipe, stdout=pipe, env=os.environ | variables)


def ask_child(*question):
    try:
        child().stdin.write(pickle.dumps(question))
        child().stdin.flush()

        return pickle.load(child().stdout)
    except (EOFError, BrokenPipeError) as error:
        child.cache_clear()

        raise RuntimeError("The oracle's process died.") from error


def serve():
    assert support.DEVICE == "cpu"
    torch.set_num_threads(1)
    answers, sys.stdout = sys.stdout.buffer, sys.stderr

    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            answers.write(pickle.dumps(answer(*pickle.load(sys.stdin.buffer))))
            answers.flush()


if __name__ == "__main__":
    serve()
