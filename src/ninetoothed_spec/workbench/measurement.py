"""What ``bench`` measures of one launch."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.report import report_of
from ninetoothed_spec.runtime.probe import Probe
from ninetoothed_spec.runtime.selection import CALLS_BEFORE_CONSTANTS
from ninetoothed_spec.tuning.cost import Cost
from ninetoothed_spec.tuning.resources import Resources
from ninetoothed_spec.tuning.snapshot import Snapshot
from ninetoothed_spec.tuning.space import Space
from ninetoothed_spec.tuning.timing import Timer
from ninetoothed_spec.workbench import timing, work
from ninetoothed_spec.workbench.agreement import Check, check_result
from ninetoothed_spec.workbench.capacity import is_gpu_lost
from ninetoothed_spec.workbench.compiler import Compiler
from ninetoothed_spec.workbench.errors import one_line
from ninetoothed_spec.workbench.stock_tuner import limited_tuner
from ninetoothed_spec.workbench.subject import Subject
from ninetoothed_spec.workbench.tensors import copies
from ninetoothed_spec.workbench.traffic import bytes_touched
from ninetoothed_spec.workbench.variation import main_dtype

_PRODUCT_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def measure(
    subject: Subject, compiler: Compiler, sweeps: bool, stock_seconds: float
) -> dict[str, Any]:
    """Each side runs on copies, since a kernel may change the data that decides its work."""
    handle = subject.handle
    ours = _timed(functools.partial(handle, *copies(subject.args)))

    stock: dict[str, Any]

    with limited_tuner(probe := subject.probe(), stock_seconds) as tuning:
        if probe.wraps_in_stock:
            stock = {"error": "its 32-bit indices would wrap at this size, so it was not timed"}
        else:
            stock = _timed(functools.partial(handle.stock.launch, *copies(subject.args)))

    times = {"stock": stock, "specialized": ours}

    if subject.reference is not None:
        times["pytorch"] = _timed(functools.partial(subject.reference, *subject.inputs))

    probe, dtype, has_run = subject.probe(), main_dtype(subject), "error" not in ours
    report = report_of(handle, probe.bound(recurs=True).program)
    check = check_result(subject) if has_run else Check("unchecked", "the kernel did not run")
    touched = bytes_touched(subject) if has_run else None
    size = work.bytes_in_tensors(probe) if touched is None else touched
    flops = work.product_flops(subject, compiler)
    is_rated = flops is not None and dtype in _PRODUCT_DTYPES
    ceilings = {
        "gb_per_s": timing.copy_ceiling(),
        "tflop_per_s": timing.product_ceiling(dtype) if is_rated else None,
    }

    for each in (each for each in times.values() if "error" not in each):
        rates = {
            "gb_per_s": size / each["gpu_ms"] / 1e6,
            "tflop_per_s": flops and flops / each["gpu_ms"] / 1e9,
        }
        shares = (rate / top for key, rate in rates.items() if rate and (top := ceilings[key]))
        each.update(rates, of_ceiling=max(shares, default=0.0))

    calls = subject.calls or 1

    return {
        "kernel": subject.name,
        "launch": subject.describe(),
        "shapes": work.shapes_used(probe),
        "calls": subject.calls,
        "specialization_hit": report.hit,
        "variant_name": report.variant_name,
        "config": report.config,
        "check": dataclasses.asdict(check),
        "bytes": size,
        "bytes_are_counted": touched is not None,
        "flops": flops,
        "ceilings": ceilings,
        "times": times,
        "total_ms": calls * ours["gpu_ms"] if has_run else None,
        "gain_ms": calls * _gain_ms(ours) if has_run else None,
        "speedup": stock["gpu_ms"] / ours["gpu_ms"] if has_run and "error" not in stock else None,
        "stock_tuning": dataclasses.asdict(tuning) if tuning.tried else None,
        "sweep": _sweep(Probe(handle, copies(subject.args), {})) if sweeps and has_run else None,
    }


def _timed(run: Callable[[], Any]) -> dict[str, Any]:
    try:
        # The first calls tune, compile and specialize.
        for _ in range(CALLS_BEFORE_CONSTANTS + 1):
            run()

        return {"gpu_ms": timing.gpu_ms(run), "host_ms": timing.host_ms(run)}
    except Exception as error:
        if is_gpu_lost():
            raise

        return {"error": one_line(error)}


def _gain_ms(times: dict[str, float]) -> float:
    """Even at the ceiling, a launch takes as long as an empty one and then its work."""
    return max(times["gpu_ms"] * (1 - times["of_ceiling"]) - timing.launch_floor_ms(), 0.0)


def _sweep(probe: Probe) -> list[dict[str, Any]]:
    """Each block size in turn, with the others as tuned, by each number of warps."""
    best, tuner = probe.schedules[0], probe.planner.tuner
    stock = dataclasses.replace(probe.handle.stock, has_open_warps=True, has_open_stages=False)
    others = tuner.space(probe.call).schedules if tuner else []
    sizes = set(best.as_tuned().block_sizes)
    near = (s for s in (best, *others) if len(set(s.as_tuned().block_sizes) - sizes) <= 1)
    bases = [dataclasses.replace(best, block_sizes=s.block_sizes, tiles=s.tiles) for s in near]
    resources = Resources(probe.kernel, probe.values(probe.bound()))
    cost = Cost(probe.kernel, probe.call, resources, may_share=False)
    schedules = Space(stock, bases, resources, dict(best.block_sizes), cost).schedules

    def row(schedule: Schedule, milliseconds: float) -> dict[str, Any]:
        parameters, tuned = probe.handle.signature.parameters, schedule.as_tuned()

        return {
            "block_sizes": {parameters[name].label: size for name, size in tuned.block_sizes},
            "num_warps": schedule.num_warps,
            "gpu_ms": milliseconds if milliseconds < math.inf else None,
        }

    bind = functools.cache(functools.partial(probe.bound, recurs=True))
    timer = Timer(bind, probe.call, Snapshot({}, probe.effects, ()), (), (), lambda: None)

    return list(map(row, schedules, timer(schedules)))
