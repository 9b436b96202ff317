"""Standard output and error that may be closed, full, or read by nobody."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO, cast

from ninetoothed_spec.workbench.errors import CommandError

_OUTPUT, _ERROR = 1, 2


class _Guarded:
    """Losing results ends the command. Losing a message does not."""

    def __init__(self, stream: TextIO | None, descriptor: int) -> None:
        self.stream = stream
        self._descriptor = descriptor

        if stream is None:
            # The next file to be opened would take the number, and get what C code prints.
            _point_at_null(descriptor)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._usable(), name)

    def write(self, text: str) -> int:
        stream = self._usable()
        encoding = stream.encoding or "utf-8"

        try:
            stream.write(text.encode(encoding, "replace").decode(encoding))
            stream.flush()
        except OSError as error:
            # Python would fail on what is left in the buffer once more, as it exits.
            _point_at_null(stream.fileno())

            if self._descriptor == _OUTPUT:
                reason = "its reader has closed it" if isinstance(error, BrokenPipeError) else error

                raise CommandError(f"Cannot write to standard output: {reason}.") from None

        return len(text)

    def flush(self) -> None:
        self.write("")

    def _usable(self) -> TextIO:
        """A script may close or detach the stream, which leaves the descriptor open."""
        with contextlib.suppress(ValueError):
            if self.stream is not None and not self.stream.closed:
                return self.stream

        self.stream = os.fdopen(self._descriptor, "w", closefd=False)

        return self.stream


@contextlib.contextmanager
def guarded() -> Iterator[None]:
    with (
        contextlib.redirect_stdout(cast(TextIO, _Guarded(sys.stdout, _OUTPUT))),
        contextlib.redirect_stderr(cast(TextIO, _Guarded(sys.stderr, _ERROR))),
    ):
        yield


def require_output() -> None:
    """Before the work, whose results would be lost."""
    if sys.__stdout__ is None:
        raise CommandError("Cannot write to standard output: it is closed.")


@contextlib.contextmanager
def unguarded() -> Iterator[None]:
    """For a script that is to meet the streams as it would under ``python``."""
    output, error = (getattr(each, "stream", each) for each in (sys.stdout, sys.stderr))

    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(error):
        yield


@contextlib.contextmanager
def output_to_error() -> Iterator[None]:
    """Also what child processes and C code print."""
    sys.stdout.flush()
    saved = os.dup(_OUTPUT)
    os.dup2(_ERROR, _OUTPUT)

    try:
        with contextlib.redirect_stdout(sys.stderr), contextlib.redirect_stderr(sys.stderr):
            yield
    finally:
        # What the script wrote to `sys.__stdout__` must not come out among the results.
        with contextlib.suppress(CommandError):
            sys.stdout.flush()

        os.dup2(saved, _OUTPUT)
        os.close(saved)


def _point_at_null(descriptor: int) -> None:
    null = os.open(os.devnull, os.O_WRONLY)

    if null == descriptor:
        os.set_inheritable(null, True)
    else:
        os.dup2(null, descriptor)
        os.close(null)
