"""Errors as a command reports them."""

import re

# PyTorch and Triton raise plain errors for most of these.
_TOO_LARGE = re.compile(
    "out of memory|can't allocate memory|not enough memory|bad_alloc|ALLOC_FAILED"
    "|calculation overflowed|multiplication overflow|Overflow when unpacking"
)


class CommandError(Exception):
    """A command cannot go on. The message names the cause, and needs no traceback."""


def is_too_large(error: BaseException) -> bool:
    """Whether tensors did not fit the CPU's memory, the GPU's, or 64-bit sizes."""
    return isinstance(error, MemoryError) or bool(_TOO_LARGE.search(str(error)))


def one_line(error: BaseException) -> str:
    """The root cause, without the source that Triton quotes."""
    while error.__cause__ is not None:
        error = error.__cause__

    lines = str(getattr(error, "error_message", None) or error).strip().splitlines()

    return ": ".join([type(error).__name__, *lines[:1]])
