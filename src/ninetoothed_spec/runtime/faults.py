"""Turns the library's own errors into one warning for each kernel."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ninetoothed_spec.mode import RequestError, TooWideError, current_mode, warn_of_fault


class Faults:
    def __init__(self, kernel_name: str) -> None:
        self._kernel_name = kernel_name
        self.has_warned = False

    @contextlib.contextmanager
    def boundary(self) -> Iterator[None]:
        """A fault within ends the block. An error that is meant for the user passes."""
        try:
            yield
        except (TooWideError, RequestError):
            raise
        except Exception as error:
            self.report(error)

    def report(self, error: Exception) -> str:
        """Warn, or raise in a strict mode. Gives the reason for a remark."""
        if current_mode().raises_faults:
            raise error

        if not self.has_warned:
            self.has_warned = True
            warn_of_fault(self._kernel_name, error)

        return f"a fault in the library ({type(error).__name__}: {error})"
