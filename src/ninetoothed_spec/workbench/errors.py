"""Errors as a command reports them."""


class CommandError(Exception):
    """A command cannot go on. The message names the cause, and needs no traceback."""


def one_line(error: BaseException) -> str:
    """The root cause, without the source that Triton quotes."""
    while error.__cause__ is not None:
        error = error.__cause__

    lines = str(getattr(error, "error_message", None) or error).strip().splitlines()

    return ": ".join([type(error).__name__, *lines[:1]])
