"""Says what to change for a faster kernel. A change is tried on the compiler before it is given."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping

import torch

from ninetoothed_spec.compiler.device import current_device
from ninetoothed_spec.compiler.program import Descriptor, Pointer, Scalar
from ninetoothed_spec.memory import distinct_elements
from ninetoothed_spec.passes.vectors import is_vectorized
from ninetoothed_spec.runtime.handle import Handle
from ninetoothed_spec.runtime.launch import Bound
from ninetoothed_spec.runtime.probe import Probe
from ninetoothed_spec.runtime.runner import Runner
from ninetoothed_spec.stock.identity import identity_of
from ninetoothed_spec.workbench import ptx
from ninetoothed_spec.workbench.compiler import Compiler
from ninetoothed_spec.workbench.relayout import Relayout, relayout
from ninetoothed_spec.workbench.subject import Subject

# Their misses already name something that the author can change.
_PLAIN_SPOKEN = ("guard", "schedule", "limit")

# A tensor below this share of the largest is a few scales or indices, not the bulk of the data.
_LEAST_SHARE = 1 / 16

# Below this, a launch's time does not depend on how it loads.
_LEAST_BYTES = 2**14

_Use = tuple[str, bool]
"""An argument's name, and whether its stores are meant and not its loads."""


def advise(subject: Subject, compiler: Compiler) -> list[str]:
    """None of it asks for another size, since a call does not show which sizes follow the data."""
    subject = dataclasses.replace(subject, handle=_as_on_a_gpu(subject.handle))
    probe = subject.probe()
    bound = probe.bound(recurs=subject.recurs)

    if bound.grid <= 0:
        return []

    advice = list(_on_misses(probe, bound))

    if bound.program.hit:
        adviser = _Adviser(subject, compiler, probe, bound)
        advice += [*adviser.on_layouts(), *adviser.on_warps()]

    return list(dict.fromkeys(advice))


def _as_on_a_gpu(handle: Handle) -> Handle:
    """The interpreter keeps the order of a sum. A GPU may regroup it, and so get vector loads."""
    stock, hint, identity, without = handle.runner.planner.made_from

    if identity.may_regroup or identity == identity_of(stock, hint, exact=True):
        return handle

    return Handle(Runner(stock, hint, identity._replace(may_regroup=True), without))


def _on_misses(probe: Probe, bound: Bound) -> Iterator[str]:
    for remark in bound.program.remarks:
        if remark.fired or remark.pass_name not in _PLAIN_SPOKEN:
            continue

        is_about_sizes = ".size(" in (remark.needs or "")
        reason = f"{remark.reason[0].upper()}{remark.reason[1:]}"

        if not is_about_sizes:
            yield reason + (f"; it needs {remark.needs}" if remark.needs else "")
        elif remark.pass_name == "guard" and probe.handle.hint is not None:
            yield f"The kernel's hint asks for {remark.needs}; a hint without that fits this call"


class _Adviser:
    def __init__(self, subject: Subject, compiler: Compiler, probe: Probe, bound: Bound) -> None:
        self._subject = subject
        self._compiler = compiler
        self._probe = probe
        self._bound = bound
        self._arguments = dict(zip(probe.handle.signature.launch_names, subject.args))
        self._copied = _copied(probe, bound)
        variant = probe.variant(recurs=subject.recurs)
        accesses = [a for a in (variant.kernel.accesses if variant else ()) if a.shape]
        sizes = {
            a.argument: distinct_elements(tensor).nbytes
            for a in accesses
            if isinstance(tensor := self._arguments.get(a.argument), torch.Tensor)
            and not (tensor.is_nested or a.is_buffer)
        }
        self._accesses = [
            a
            for a in accesses
            if not (a.spreads or a.box or a.is_buffer or a.argument in self._copied)
            and a.argument in sizes
            and sizes[a.argument] >= max(_LEAST_BYTES, _LEAST_SHARE * max(sizes.values()))
        ]

    def on_layouts(self) -> Iterator[str]:
        values = self._probe.values(self._bound)
        suspects = {
            (a.argument, a.is_store)
            for a in self._accesses
            if self._arguments[a.argument].data_ptr() % 16 or not is_vectorized(a, values)
        }
        narrow = suspects and suspects & self._uses(self._probe, self._bound, are_wide=False)
        wanted = narrow | {(name, False) for name in self._copied}

        # The lesser change comes first.
        for keeps_order in (True, False):
            if not (changes := self._changes({name for name, _ in wanted}, keeps_order)):
                continue

            probe = self._changed(changes)
            bound = probe.bound(recurs=self._subject.recurs)
            wide = self._uses(probe, bound, are_wide=True)

            for name, change in changes.items():
                if mended := {use for use in wanted & wide if use[0] == name}:
                    wanted = {use for use in wanted if use[0] != name}
                    gain = "save a padded copy" if name in self._copied else _gain(mended)

                    yield f"`{name}` {change.fault}; {change.remedy} would {gain}"

    def on_warps(self) -> Iterator[str]:
        """Where there is a tuner, it chooses the tiles and the warps."""
        schedule = self._bound.program.schedule
        tile = max((math.prod(a.shape or ()) for a in self._accesses), default=0)

        warp_size = current_device().warp_size

        if self._probe.planner.tuner or not warp_size < tile <= warp_size * schedule.num_warps:
            return

        fewer = dataclasses.replace(schedule.tuners_part(), num_warps=1)
        narrow = self._uses(self._probe, self._bound, are_wide=False)
        other = self._probe.bound(fewer, self._subject.recurs)

        if mended := narrow and narrow & self._uses(self._probe, other, are_wide=True):
            yield (
                f"A tile of {tile} gives each thread of {schedule.num_warps} warps one element at "
                f"most; `num_warps=1` would {_gain(mended)}"
            )

    def _changes(self, names: set[str], keeps_order: bool) -> dict[str, Relayout]:
        return {
            name: change
            for name, tensor in self._arguments.items()
            if name in names and (change := relayout(tensor, keeps_order))
        }

    def _changed(self, changes: Mapping[str, Relayout]) -> Probe:
        arguments = self._arguments | {name: change.tensor for name, change in changes.items()}

        return dataclasses.replace(self._subject, args=tuple(arguments.values())).probe()

    def _uses(self, probe: Probe, bound: Bound, are_wide: bool) -> set[_Use]:
        """Those that have vector accesses in the PTX, or those that have only others."""
        assembly, parameters = (
            self._compiler.compile(probe, bound),
            probe.handle.signature.parameters,
        )
        launch = bound.program.launches[-1]
        pointers = [
            (argument.name, value)
            for argument, value in zip(launch.arguments, bound.arguments(probe.call))
            if isinstance(argument, Pointer | Scalar) and isinstance(value, torch.Tensor)
        ]
        described = (a.pointer for a in launch.arguments if isinstance(a, Descriptor) and are_wide)
        uses = {
            (str(parameters[p].argument), p in probe.effects.writes)
            for p in described
            if p in parameters
        }

        for (place, is_store), width in ptx.widest_by_pointer(assembly.ptx, assembly.ttir).items():
            name, tensor = pointers[place]

            if name in parameters and (width > tensor.element_size()) is are_wide:
                uses.add((str(parameters[name].argument), is_store))

        return uses


def _copied(probe: Probe, bound: Bound) -> set[str]:
    parameters = probe.handle.signature.parameters

    return {str(parameters[copy.pointer].argument) for copy in bound.program.schedule.copies}


def _gain(uses: set[_Use]) -> str:
    return "allow vector " + " and ".join(
        "stores" if is_store else "loads" for _, is_store in sorted(uses)
    )
