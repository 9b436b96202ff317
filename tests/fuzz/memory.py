"""The buffers of a call, and its arguments as views of them."""

import numpy as np
import torch

MARGIN = 1024


def owner(script, call, name):
    """The tensor in whose buffer ``name`` lies. Only tensors of one type share."""
    group = [n for n in call["shared"] if n in script.tensors] if name in call["shared"] else [name]
    dtype = script.tensors[name]["dtype"]

    return next(other for other in group if script.tensors[other]["dtype"] == dtype)


def fill_buffers(script, call):
    """Small whole numbers, so that no order of a sum rounds differently."""
    rng, spans, buffers = np.random.default_rng(call["data"]), {}, {}

    for name in script.views:
        shape, strides, offset = call[name]
        span = offset + 1 + sum(max(size - 1, 0) * step for size, step in zip(shape, strides))
        spans[owner(script, call, name)] = max(span, spans.get(owner(script, call, name), 0))

    for name, span in spans.items():
        dtype = np.dtype(script.tensors[name]["dtype"])
        limits = (
            (-1, 4) if name == "table" else {"b": (0, 2), "f": (-4, 5), "i": (-99, 100)}[dtype.kind]
        )
        count, choices = span + 2 * MARGIN, script.options.get("values", {}).get(name)
        values = rng.choice(choices, count) if choices else rng.integers(*limits, count)
        # Triton may store any byte in a `bool`.
        buffers[name] = values.astype(np.int8 if dtype.kind == "b" else dtype)

    for name, count in script.options.get("sparse", {}).items():
        if name in script.views:
            thin_out(rng, buffers[owner(script, call, name)], call[name], count)

    return buffers


def thin_out(rng, buffer, view, count):
    """Zeroes all but ``count`` elements in each row of the view."""
    shape, strides, offset = view
    steps = [stride * buffer.itemsize for stride in strides]
    rows = np.lib.stride_tricks.as_strided(buffer[MARGIN + offset :], shape, steps)
    rows[rng.random(shape).argsort() >= count] = 0


class Memory:
    """A copy of the buffers on a device."""

    def __init__(self, script, call, buffers, device):
        self._initial = {name: torch.from_numpy(values) for name, values in buffers.items()}
        self._buffers = {name: t.to(device, copy=True) for name, t in self._initial.items()}
        self.arguments = [
            self._view(script, call, name) if name in script.views else call[name]
            for name in script.tensors
        ]

    def _view(self, script, call, name):
        shape, strides, offset = call[name]
        dtype = getattr(torch, script.tensors[name]["dtype"])

        return (
            self._buffers[owner(script, call, name)]
            .view(dtype)
            .as_strided(shape, strides, MARGIN + offset)
        )

    def restore(self):
        for name, buffer in self._buffers.items():
            buffer.copy_(self._initial[name])

    def read(self):
        return {name: buffer.cpu().numpy().copy() for name, buffer in self._buffers.items()}


def describe_difference(actual, expected, tolerance=0):
    for name, ours in actual.items():
        theirs = expected[name]
        wrong = np.flatnonzero((ours != theirs) & ((ours == ours) | (theirs == theirs)))

        if tolerance and ours.dtype.kind == "f":
            pair = (values[wrong].astype(np.float64) for values in (ours, theirs))
            wrong = wrong[~np.isclose(*pair, rtol=tolerance, atol=tolerance)]

        if wrong.size:
            return (
                f"{wrong.size} elements in the buffer of `{name}` differ from stock; "
                f"element {wrong[0] - MARGIN} is {ours[wrong[0]]}, not {theirs[wrong[0]]}"
            )

    return None
