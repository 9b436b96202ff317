"""Tries a compilation in a forked process first, where a crash of the compiler ends nothing.

Older Tritons crash on some rewritten kernels whose stock form they compile, such as a product with
a split loop. The child's code stays in Triton's cache, so nothing is compiled twice.
"""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import os
import resource
import signal
import types
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import triton
from triton.errors import TritonError

# A child that waits for a lock of another thread would wait for ever.
_MAX_SECONDS = 120


class CompilerCrashError(TritonError):  # type: ignore[misc]
    """Compiling this kernel would have ended the process."""


def screen(compile: Callable[[], Any]) -> None:
    """Any other failure is left for the caller's own compilation to meet.

    :raises CompilerCrashError:
    """
    driver = triton.runtime.driver.active
    device, target = driver.get_current_device(), driver.get_current_target()
    # A child must not touch the GPU.
    described = types.SimpleNamespace(
        get_current_device=lambda: device,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: target,
    )

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            child = os.fork()

        if child == 0:
            _try_and_exit(compile, described)

        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    except OSError:
        return

    if code not in (0, -signal.SIGALRM):
        raise CompilerCrashError(f"Triton {triton.__version__} crashes on it (exit code {code}).")


def _try_and_exit(compile: Callable[[], Any], driver: Any) -> NoReturn:
    with contextlib.suppress(BaseException):
        # Freeing one of the parent's tensors would touch the GPU.
        gc.disable()
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_MAX_SECONDS)

        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)

        triton.runtime.driver.set_active(driver)
        compile()

    os._exit(0)
