"""A launch's compiled code, as the CUDA driver takes it."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ninetoothed_spec.arith.formula import Formula, call
from ninetoothed_spec.compat.driver import NVIDIA_WARP_SIZE
from ninetoothed_spec.compiler.program import Descriptor, Integer, Launch, Pointer, Scalar

_TENSOR_MEMORY_COLUMNS = 512


class Encoding(NamedTuple):
    """How Triton's code expects a descriptor, in the numbers of ``cuTensorMapEncodeTiled``."""

    data_type: int
    itemsize: int
    swizzle: int
    box: tuple[int, ...]


class TensorMap(NamedTuple):
    """A parameter that the driver encodes. The fastest dim is first, and strides are in bytes."""

    pointer: str
    encoding: Encoding
    sizes: tuple[Formula, ...]
    strides: tuple[Formula, ...]


Parameter = Pointer | Scalar | Integer | TensorMap


@dataclass(frozen=True)
class Binary:
    """:param types: Of the launch's arguments, as Triton spells them.
    :param encodings: One for each descriptor, unless the GPU has none and takes pointers.
    """

    image: bytes
    entry: str
    threads: int
    shared_bytes: int
    types: tuple[str, ...]
    encodings: tuple[Encoding, ...] = ()

    @staticmethod
    def of(compiled: Any) -> Binary:
        """:raises NotImplementedError: If a plain ``cuLaunchKernel`` cannot run it."""
        metadata, types = compiled.metadata, tuple(compiled.src.signature.values())
        maps = metadata.tensordesc_meta or ()

        if metadata.global_scratch_size or metadata.profile_scratch_size:
            raise NotImplementedError("it needs scratch memory, which the C interface lacks")

        if (
            metadata.num_ctas > 1
            or (getattr(metadata, "tmem_size", None) or 0) > _TENSOR_MEMORY_COLUMNS
            or metadata.launch_cooperative_grid
            or metadata.launch_pdl
            or any(each["fp4_padded"] for each in maps)
            or not all(isinstance(kind, str) for kind in types)
        ):
            raise NotImplementedError("it needs a kind of launch that only Triton makes")

        driver = importlib.import_module("triton.backends.nvidia.driver")
        encodings = tuple(
            Encoding(
                driver.TMA_DTYPE_DEVICE_TO_HOST[each["elem_type"]],
                *(each["elem_size"], each["swizzle"], tuple(each["block_size"][::-1])),
            )
            for each in maps
        )
        threads = metadata.num_warps * NVIDIA_WARP_SIZE

        return Binary(
            compiled.asm["cubin"], metadata.name, threads, metadata.shared, types, encodings
        )

    def parameters(self, launch: Launch) -> Iterator[tuple[Parameter, str]]:
        """What the compiled kernel takes, each with its type. Two null pointers follow them."""
        encodings = iter(self.encodings)

        for argument, kind in zip(launch.arguments, self.types, strict=True):
            if isinstance(argument, Descriptor):
                yield from _expanded(argument, next(encodings, None))
            elif kind != "constexpr":
                yield argument, kind


def _expanded(descriptor: Descriptor, encoding: Encoding | None) -> Iterator[tuple[Parameter, str]]:
    pointer, shape, strides = descriptor.pointer, descriptor.shape, descriptor.strides

    if encoding is None:
        yield Pointer(pointer), "*"
        yield from ((Integer(number), "i64") for number in (*shape, *strides))
        # The fill is zero, not NaN.
        yield Integer(0), "i1"
    else:
        in_bytes = tuple(call("*", stride, encoding.itemsize) for stride in strides[-2::-1])

        yield TensorMap(pointer, encoding, shape[::-1], in_bytes), "map"

    yield from ((Integer(size), "i32") for size in shape)
    yield from ((Integer(stride), "i64") for stride in strides)
