"""Lists the elements that a store reaches, from its indices alone."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ninetoothed_spec.findings.launch import Launch, strides_of
from ninetoothed_spec.ir.expr import Code, Counter, Lane, broadcast, evaluate, walk
from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.ir.statements import Access, expressions_of
from ninetoothed_spec.ir.syntax import dotted
from ninetoothed_spec.simulator.indices import Indices
from ninetoothed_spec.simulator.tile import Array

_LANES_AT_ONCE = 2**17


class Footprint:
    """It takes every branch around the store, and every step up to a loop's known bound."""

    def __init__(self, launch: Launch, store: Access) -> None:
        self._launch = launch
        self._store = store
        self._parts = list(walk(expressions_of(store)))
        self._steps = {c: self._steps_of(c) for c in self._parts if isinstance(c, Counter)}
        self._block = broadcast(*(self._lanes_of(e) for e in self._parts if isinstance(e, Lane)))

    @property
    def is_known(self) -> bool:
        """Whether no index comes from data, and every loop's limits from sizes."""
        own = (part for part in self._parts if isinstance(part, Code))

        return None not in self._steps.values() and all(self._rows(p) is not None for p in own)

    @property
    def lanes(self) -> int:
        """In one program, masked or not."""
        return math.prod(self._block) * math.prod(len(s or ()) for s in self._steps.values())

    def lanes_in(self, programs: range) -> Iterator[tuple[Array, Array]]:
        """The program and the offset of each lane that the mask lets through, in batches."""
        ranges = [programs, *(steps or range(0) for steps in self._steps.values())]
        shape = tuple(map(len, ranges))
        batch = max(1, _LANES_AT_ONCE // math.prod(self._block))

        for start in range(0, math.prod(shape), batch):
            places = np.unravel_index(np.arange(start, min(start + batch, math.prod(shape))), shape)
            program, *counters = (
                (each.start + each.step * place).reshape(-1, *[1] * len(self._block))
                for each, place in zip(ranges, places)
            )

            yield self._active(program, dict(zip(self._steps, counters)))

    def _active(self, program: Array, counters: dict[Counter, Array]) -> tuple[Array, Array]:
        def look_up(part: Counter | Code) -> Array:
            if isinstance(part, Counter):
                return counters[part]

            row = program // strides_of(self._launch.outer(self._store.argument))[0]

            return np.asarray(self._rows(part)).take(row, mode="clip")

        indices = Indices(self._launch.values, program, look_up)

        with np.errstate(all="ignore"):
            mask, offsets = indices.mask(self._store), indices(self._store.offset)

        mask, offsets, program = np.broadcast_arrays(mask, offsets, program)

        return program[mask], offsets[mask]

    def _rows(self, part: Code) -> Array | None:
        """For a jagged tensor's start or length, its value in each row."""
        argument, name = self._store.argument, dotted(part.node) or ""
        parameters = self._launch.kernel.signature.parameters.values()
        pointers = (p.name for p in parameters if p.role is Role.POINTER and p.dim == 0)
        starts = next((n for n in pointers if self._launch.label(n) == f"{argument}_starts"), None)
        prefix = self._launch.arguments[argument].prefix

        if starts is None or not self._launch.outer(argument):
            return None

        rows = self._launch.tensor(starts).cpu().numpy().astype(np.int64)
        known = {f"{prefix}_seq_start": rows[:-1], f"{prefix}_seq_len": np.diff(rows)}

        return next((value for key, value in known.items() if name.endswith(key)), None)

    def _steps_of(self, counter: Counter) -> range | None:
        limits = (counter.start, counter.stop, counter.step)
        start, stop, step = (evaluate(limit, self._launch.values) for limit in limits)

        return None if start is None or stop is None or not step else range(start, stop, step)

    def _lanes_of(self, lane: Lane) -> tuple[int, ...]:
        size = evaluate(lane.size, self._launch.values) or 1

        return tuple(size if axis == lane.axis else 1 for axis in range(lane.rank))
