"""A Triton driver for a GPU that is not there. Kernels compile, and their launches are recorded."""

import ctypes
import os
import shutil
import struct
import zlib
from typing import NamedTuple
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase

from ninetoothed_spec.runtime import direct
from ninetoothed_spec.runtime.launch import Bound
from ninetoothed_spec.runtime.runner import Runner
from ninetoothed_spec.stock.cpu import AbsentDevice

FORMATS = {"i1": "B", "u1": "B", "i32": "i", "i64": "q", "u64": "Q", "fp32": "f"}


class Launches(NamedTuple):
    """:param last: The code, grid, stream and parameters of the last one."""

    was_known: bool
    count: int
    last: list


class StandIn:
    """CPU tensors pass for the GPU's. It cannot be undone, so it is for ``run_on_stand_in``.

    Like the installed Triton's own drivers, it lacks the methods that came later.

    :param target: A backend, an architecture and a warp size, unless it is an H100.
    :ivar by_triton: The names of the kernels that Triton has launched, with their warps.
    """

    def __init__(self, target=None):
        path = os.environ["DRIVER"]
        self.device = self.stream = 0
        self.by_triton, self._target = [], target
        self._library, self.last_by_triton = ctypes.CDLL(path), None
        direct.DRIVER, torch.Tensor.is_cpu = path, False
        # An older Triton takes AMD's linker from ROCm. Nothing runs the linked code.
        os.environ["TRITON_HIP_LLD_PATH"] = shutil.which("true")
        triton.runtime.driver.set_active(self)

    def __getattr__(self, name):
        if name == "get_active_torch_device" and hasattr(DriverBase, name):
            return lambda: "cpu"

        if name == "get_benchmarker" and not hasattr(DriverBase, name):
            raise AttributeError(name)

        return self if name == "utils" else getattr(AbsentDevice(), name)

    def get_current_target(self):
        return GPUTarget(*self._target) if self._target else AbsentDevice().get_current_target()

    def get_device_properties(self, device):
        own = {"max_shared_mem": 2**16} if self._target else {}

        return AbsentDevice().get_device_properties(device) | own

    def get_current_device(self):
        return self.device

    def get_current_stream(self, device):
        return self.stream

    def load_binary(self, name, image, shared, device):
        # The limit on threads came with `knobs`, in Triton 3.4.
        return object(), zlib.crc32(image) * 2 + device, 0, 0, *[1024] * hasattr(triton, "knobs")

    def unload_module(self, module): ...

    def launcher_cls(self, source, metadata):
        def launch(x, y, z, stream, function, packed, info, enter, leave, *arguments):
            enter and enter(info)
            self.by_triton.append((metadata.name, metadata.num_warps))
            pairs = zip(source.signature.values(), arguments, strict=True)
            packed = (
                struct.pack(FORMATS.get(kind, "Q"), value.data_ptr() if "*" in kind else value)
                for kind, value in pairs
                if kind != "constexpr"
            )
            self.last_by_triton = [function, x, stream, [each.hex() for each in packed]]

        return launch

    def set(self, name, value):
        self.get(name).value = value

    def get(self, name, kind=ctypes.c_int):
        return kind.in_dll(self._library, name)

    def through_triton(self, bound, call):
        Bound(bound.program, call, bound._loader).run(call)

        return self.last_by_triton

    def launches_of(self, kernel, *args, **kwargs):
        """The driver cannot tell how many parameters there are, so Triton is asked afterwards."""
        before, self.last_by_triton = self.get("launches").value, None

        with mock.patch.object(Runner, "launch", autospec=True, side_effect=Runner.launch) as slow:
            self.set("parameter_count", 0)
            kernel(*args, **kwargs)

        count, was_known = self.get("launches").value - before, not slow.called

        if self.last_by_triton or count > 1:
            return Launches(was_known, count, self.last_by_triton)

        bound, _ = kernel.runner.preview(args, kwargs)
        *_, theirs = self.through_triton(bound, kernel.runner.check(args, kwargs))
        sizes = [len(parameter) // 2 for parameter in theirs]
        self.set("parameter_count", len(sizes))
        self.get("parameter_bytes", ctypes.c_int * 64)[: len(sizes)] = sizes
        kernel(*args, **kwargs)
        words = self.get("parameters", ctypes.c_longlong * 64)
        code, stream = (
            self.get(n, ctypes.c_void_p).value or 0 for n in ("last_image", "last_stream")
        )
        passed = [struct.pack("q", word)[:size].hex() for word, size in zip(words, sizes)]

        return Launches(was_known, count, [code, self.get("programs").value, stream, passed])
