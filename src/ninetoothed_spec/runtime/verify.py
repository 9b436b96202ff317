"""Runs stock on copies beside a variant, and compares all the memory that they write."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch

from ninetoothed_spec.compat.settings import is_interpreting
from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.ir.effects import Effects
from ninetoothed_spec.memory import bytes_around, distinct_elements, overlap, tensors_among
from ninetoothed_spec.mode import VerificationError
from ninetoothed_spec.runtime.launch import Bound
from ninetoothed_spec.stock.lifetime import is_capturing
from ninetoothed_spec.tally import TALLY


def run_verified(
    kernel_name: str,
    effects: Effects,
    bound: Bound,
    reference: Bound,
    call: Call,
) -> None:
    """:raises VerificationError: After ``bound`` has run, if ``reference`` disagrees."""
    named, signature = call.values, call.signature
    written = tensors_among(named, effects.writes)

    if not _can_compare(written, tensors_among(named, effects.reads | effects.writes)):
        bound.run(call)

        return

    storages = {_address(t): t.untyped_storage().clone() for t in written.values()}  # type: ignore[no-untyped-call]

    def twin(value: Any) -> Any:
        if not isinstance(value, torch.Tensor) or _address(value) not in storages:
            return value

        storage = storages[_address(value)]

        return value.new_empty(0).set_(storage, value.storage_offset(), value.shape, value.stride())

    def fail(name: str, how: str) -> VerificationError:
        return VerificationError(
            f"Variant `{bound.program.name}` of `{kernel_name}` and the stock kernel "
            f"differ {how} `{signature.parameters[name].label}` "
            f"(shape {tuple(named[name].shape)}, strides {named[name].stride()})."
        )

    with torch.inference_mode():
        reference.run(replace(call, values={name: twin(value) for name, value in named.items()}))
        bound.run(call)

        for name, tensor in written.items():
            if count := _count_differences(tensor.data, twin(tensor)):
                raise fail(name, f"in {count} of the elements of")

        # With the elements made equal, any difference that is left lies outside them.
        for tensor in written.values():
            distinct_elements(twin(tensor)).copy_(distinct_elements(tensor))

        for name, tensor in written.items():
            if not torch.equal(bytes_around(tensor), bytes_around(twin(tensor))):
                raise fail(name, "in the memory around")

    TALLY["verified"] += 1


def _can_compare(written: dict[str, torch.Tensor], used: dict[str, torch.Tensor]) -> bool:
    # Comparing waits for the GPU, which a graph that is being captured forbids.
    if is_capturing():
        return False

    # Copies of two storages over the same memory would no longer alias.
    return not any(
        _address(a) != _address(b) and overlap(a, b)
        for a in written.values()
        for b in used.values()
    )


def _address(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _count_differences(actual: torch.Tensor, expected: torch.Tensor) -> int:
    if not actual.is_floating_point():
        return int((actual != expected).sum())

    # A GPU may reorder a reduction or fuse a multiply-add. The interpreter does neither.
    tolerance = 0 if is_interpreting() else torch.finfo(actual.dtype).eps ** 0.5

    if actual.element_size() == 1:
        actual, expected = actual.float(), expected.float()

    typical = float(expected.nan_to_num(0, 0, 0).abs().median())
    close = torch.isclose(actual, expected, tolerance, tolerance * typical, equal_nan=True)

    return int(close.logical_not().sum())
