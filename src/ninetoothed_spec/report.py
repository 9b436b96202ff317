"""What a call would run, and why."""

from __future__ import annotations

import itertools
import pathlib
from dataclasses import dataclass, field, replace
from typing import Any

from ninetoothed_spec.aot.family import Family, LazyFamily
from ninetoothed_spec.aot.kernel import AotKernel
from ninetoothed_spec.compiler.program import Program
from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.metrics import measure
from ninetoothed_spec.remarks import Remark
from ninetoothed_spec.runtime.handle import Handle


@dataclass(frozen=True)
class Report:
    """The result of :func:`explain`. Print it for a summary.

    :param hit: Whether a specialized variant runs.
    :param variant_name: ``"stock"``, or words for what the variant gains.
    :param hint: The facts that were given, or those inferred from the call.
    :param source: The module that runs.
    :param stock_source: The module that NineToothed generated.
    :param remarks: What fired and what did not.
    :param guard: The conditions under which the variant may run.
    :param config: The tuned block sizes, ``num_warps`` and ``num_stages``.
    """

    hit: bool
    variant_name: str
    hint: TilingHint
    source: str = field(repr=False)
    stock_source: str = field(repr=False)
    remarks: tuple[Remark, ...]
    guard: tuple[str, ...] = ()
    config: dict[str, int] = field(default_factory=dict)

    def __str__(self) -> str:
        before, after = measure(self.stock_source), measure(self.source)
        sections = {
            "config": [f"{name} = {value}" for name, value in self.config.items()],
            "guard": self.guard,
            "counts": [f"{name:<19}{before[name]:>5} -> {after[name]}" for name in before],
            "remarks": sorted(self.remarks, key=lambda remark: not remark.fired),
        }
        lines = [f"variant: {self.variant_name} ({'hit' if self.hit else 'fallback'})"]

        for title, items in sections.items():
            lines += [f"{title}:", *(f"  {item}" for item in items)] if items else []

        return "\n".join(lines)


def explain(kernel: Any, /, *args: Any, **kwargs: Any) -> Report:
    """Say what ``kernel(*args, **kwargs)`` would run, without running it.

    CPU and meta tensors will do. For a JIT call whose class is not tuned yet, the
    report is for the kernel's first configuration.
    """
    if isinstance(kernel, LazyFamily):
        kernel = kernel.built()

    if isinstance(kernel, Family | AotKernel):
        if kwargs:
            raise TypeError("An AOT kernel takes no keywords.")

        return _explain_aot(*(kernel.route(args) if isinstance(kernel, Family) else (kernel, args)))

    if not isinstance(getattr(kernel, "_source", None), str):
        raise TypeError(
            "`explain` takes a NineToothed JIT kernel, or an AOT kernel that was built with the "
            f"library on, not {type(kernel).__name__}."
        )

    if not isinstance(kernel, Handle):
        stock_source = pathlib.Path(kernel._source).read_text(encoding="utf-8")
        reason = "the kernel was made with the library off"
        remark = Remark("guard", False, reason, "`enable()` before the kernel is made")

        return Report(False, "stock", TilingHint(), stock_source, stock_source, (remark,))

    bound, is_untuned = kernel.runner.preview(args, kernel.renamed(kwargs))
    reason = "this layout is not tuned yet, so this is the first configuration"
    untuned = Remark("tuning", False, reason, "one call with these arguments")

    return report_of(kernel, bound.program.noting(*[untuned] * is_untuned))


def report_of(kernel: Handle, program: Program) -> Report:
    tuned, parameters = program.schedule.as_tuned(), kernel.signature.parameters
    config = {parameters[name].label: size for name, size in tuned.block_sizes}

    return _report(replace(program, hint=kernel.hint or program.hint), kernel.stock.text, config)


def _report(program: Program, stock_source: str, block_sizes: dict[str, int]) -> Report:
    schedule = program.schedule

    return Report(
        hit=program.hit,
        variant_name=program.name,
        hint=program.hint,
        source=program.listing or stock_source,
        stock_source=stock_source,
        remarks=program.remarks,
        guard=tuple(dict.fromkeys(check.text for check in program.guard if program.listing)),
        config=block_sizes | {"num_warps": schedule.num_warps, "num_stages": schedule.num_stages},
    )


def _explain_aot(kernel: AotKernel, args: tuple[Any, ...]) -> Report:
    (chosen, values), blueprint = kernel.preview(args), kernel.blueprint
    config = {"num_warps": blueprint.num_warps, "num_stages": blueprint.num_stages}
    stock_source = blueprint.text

    if chosen is None:
        remark = Remark("guard", False, "the grid is empty, so nothing runs")

        return Report(
            False, "empty", TilingHint(), stock_source, stock_source, (remark,), (), config
        )

    earlier = itertools.takewhile(
        lambda p: p.name != chosen.name, kernel.dispatch.programs.values()
    )
    # Of two programs with one name, the second asks for less.
    passed_over = [
        Remark("guard", False, f"variant `{name}` does not apply", broken.text)
        for name, other in {other.name: other for other in earlier}.items()
        if (broken := other.first_broken(values))
    ]

    return _report(chosen.noting(*passed_over), stock_source, {})
