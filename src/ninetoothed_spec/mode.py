"""The ``NINETOOTHED_SPEC`` environment variable, and what a fault does under it."""

import contextlib
import enum
import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any

_NO_FAULT = "_ninetoothed_spec_no_fault"


class Mode(enum.Enum):
    ON = "on"
    OFF = "off"
    STRICT = "strict"
    VERIFY = "verify"

    @property
    def raises_faults(self) -> bool:
        return self in (Mode.STRICT, Mode.VERIFY)


class SpecializationWarning(RuntimeWarning):
    """The library could not do its work, and NineToothed's own kernel runs."""


class VerificationError(RuntimeError):
    """Under ``NINETOOTHED_SPEC=verify``, a variant's result differs from stock's."""


class TooWideError(OverflowError):
    """A call needs 64-bit indices that the kernel cannot be given."""


class FrozenError(RuntimeError):
    """Under ``NINETOOTHED_SPEC=strict``, a call after ``freeze()`` would have to compile."""


class BuildError(RuntimeError):
    """An AOT build failed. The output folder is as it was."""


class RequestError(ValueError):
    """What the user asked for cannot be made. It is no fault, so stock does not take over."""


def current_mode() -> Mode:
    value = os.environ.get("NINETOOTHED_SPEC", "").strip().lower()

    try:
        return Mode(value or "on")
    except ValueError:
        valid = ", ".join(mode.value for mode in Mode)

        raise ValueError(f"NINETOOTHED_SPEC is {value!r}; the valid values are {valid}.") from None


def warn_of_fault(
    kernel_name: str, error: Exception, outcome: str = "runs the stock kernel"
) -> None:
    warnings.warn(
        f"ninetoothed_spec could not specialize `{kernel_name}` and {outcome} "
        f"({type(error).__name__}: {error}). "
        "Set NINETOOTHED_SPEC=strict for the traceback.",
        SpecializationWarning,
        stacklevel=2,
    )


@contextlib.contextmanager
def no_fault(kind: type[Exception] = Exception) -> Iterator[None]:
    """Around the user's code or stock's, whose errors :func:`or_stock` lets pass as they are."""
    try:
        yield
    except kind as error:
        vars(error)[_NO_FAULT] = True

        raise


def or_stock(
    kernel_name: str, create: Callable[[], Any], by_stock: Callable[[], Any], outcome: str
) -> Any:
    """What ``create`` makes, or after a fault what stock makes, with one warning."""
    try:
        return create()
    except (RequestError, BuildError, SpecializationWarning):
        raise
    except Exception as error:
        if _NO_FAULT in vars(error) or current_mode().raises_faults:
            raise

        # If stock fails too, the error is the user's own, and no warning is due.
        made = by_stock()
        warn_of_fault(kernel_name, error, outcome)

        return made
