"""The ``NINETOOTHED_SPEC`` environment variable, and what a fault does under it."""

import enum
import os
import warnings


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


class BuildError(RuntimeError):
    """An AOT build failed. The output folder is as it was."""


def current_mode() -> Mode:
    value = os.environ.get("NINETOOTHED_SPEC", "").strip().lower()

    try:
        return Mode(value or "on")
    except ValueError:
        valid = ", ".join(mode.value for mode in Mode)

        raise ValueError(f"NINETOOTHED_SPEC is {value!r}; the valid values are {valid}.") from None


def warn_of_fault(kernel_name: str, error: Exception) -> None:
    warnings.warn(
        f"ninetoothed_spec could not specialize `{kernel_name}` and runs the stock "
        f"kernel ({type(error).__name__}: {error}). "
        "Set NINETOOTHED_SPEC=strict for the traceback.",
        SpecializationWarning,
        stacklevel=2,
    )
