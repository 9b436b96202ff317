"""Lets a script that names the GPU run on a machine without one."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode


@contextlib.contextmanager
def cpu_for_cuda() -> Iterator[None]:
    set_default, start = torch.set_default_device, threading.Thread.start

    # PyTorch keeps a mode for one thread only.
    def start_in_mode(thread: Any) -> None:
        run = thread.run

        def run_in_mode() -> None:
            with _CpuForCuda():
                run()

        thread.run = run_in_mode
        start(thread)

    with (
        _CpuForCuda(),
        mock.patch.object(threading.Thread, "start", start_in_mode),
        mock.patch.object(torch.cuda, "synchronize", lambda device=None: None),
        mock.patch.object(torch, "set_default_device", lambda device: set_default(_on_cpu(device))),
    ):
        yield


class _CpuForCuda(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is torch.Tensor.cuda:
            return args[0]

        if func.__name__ in ("to", "_parse_to"):
            args = [_on_cpu(value) for value in args]

        return func(
            *args, **{k: _on_cpu(v) if k == "device" else v for k, v in (kwargs or {}).items()}
        )


def _on_cpu(value: Any) -> Any:
    is_cuda = isinstance(value, str | torch.device) and str(value).startswith("cuda")

    return "cpu" if is_cuda else value
