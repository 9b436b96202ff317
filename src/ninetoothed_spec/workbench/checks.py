"""Takes one cell of ``verify`` as far as it goes: generate, compile, run, compare."""

from __future__ import annotations

import contextlib
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.ir.expr import evaluate
from ninetoothed_spec.runtime.launch import Bound
from ninetoothed_spec.tuning.timing import UNUSABLE
from ninetoothed_spec.workbench import interpreter
from ninetoothed_spec.workbench.comparison import distance, tolerance_for
from ninetoothed_spec.workbench.compiler import Compiler
from ninetoothed_spec.workbench.document import has_gpu
from ninetoothed_spec.workbench.errors import one_line
from ninetoothed_spec.workbench.matrix import Cell
from ninetoothed_spec.workbench.notation import LAUNCHED
from ninetoothed_spec.workbench.replay import Replay
from ninetoothed_spec.workbench.subject import UnfitError
from ninetoothed_spec.workbench.tensors import holds_data
from ninetoothed_spec.workbench.variation import contiguous_twin

STATUSES = ("generated", "compiled", "ran", "passed", "failed", "skipped")

_DOES_NOT_RUN = "does not run"

# For one run of stock, in each of the many variations at a script's own size.
_MAX_VARIED_SECONDS = 1


@dataclass
class Outcome:
    """:param status: The last stage that was reached, or ``failed`` or ``skipped``.
    :param cause: Why it is not ``passed``. It has no numbers, so that cells group by it.
    :param errors: MERE and MARE, against ``stock`` and ``pytorch``.
    :param code: The PTX, if any, for the source of each variant.
    """

    status: str = "skipped"
    cause: str | None = None
    detail: str | None = None
    variant_name: str | None = None
    errors: dict[str, dict[str, float]] = field(default_factory=dict)
    code: dict[str, str] = field(default_factory=dict)


class _StopError(Exception):
    def __init__(self, status: str, cause: str, detail: str | None = None) -> None:
        super().__init__(status, cause, detail)


def check(cell: Cell, compiler: Compiler | None) -> Outcome:
    outcome = Outcome()

    try:
        _Check(cell, compiler, outcome).run()
    except UnfitError as error:
        outcome.status, outcome.cause = "skipped", str(error)
    except _StopError as stop:
        outcome.status, outcome.cause, outcome.detail = stop.args
    except Exception as error:
        outcome.status, outcome.cause = "failed", one_line(error)

    return outcome


class _Check:
    def __init__(self, cell: Cell, compiler: Compiler | None, outcome: Outcome) -> None:
        self._cell = cell
        self._compiler = compiler
        self._outcome = outcome
        self._subject = cell.build()

        with self._blaming("cannot be generated", lambda: self._subject.probe().stock()):
            self._probe = self._subject.probe()

    def run(self) -> None:
        """The estimate of what fits the GPU can be wrong, so a configuration may give way."""
        for schedule in self._probe.schedules[:-1]:
            with contextlib.suppress(*UNUSABLE):
                return self._run_at(schedule)

        return self._run_at(self._probe.schedules[-1])

    def _run_at(self, schedule: Schedule) -> None:
        probe, outcome = self._probe, self._outcome

        with self._blaming("cannot be generated", lambda: probe.stock(schedule)):
            # A layout that recurs may get a second variant, with constant sizes.
            distinct = {
                self._source(p): p for p in (probe.bound(schedule, r) for r in (False, True))
            }

        first = next(iter(distinct.values()))
        outcome.status, outcome.variant_name = "generated", first.program.name
        outcome.code = dict.fromkeys(distinct, "")
        self._reject_missing_tiles(first)

        if self._compiler is not None:
            outcome.code = {
                text: self._ptx(self._compiler, p, schedule) for text, p in distinct.items()
            }
            outcome.status = "compiled"

        is_varied = (
            self._cell.shape in (LAUNCHED, "ragged", "aligned") and self._cell.layout != LAUNCHED
        )
        budget = _MAX_VARIED_SECONDS if is_varied else interpreter.MAX_SECONDS

        if obstacle := interpreter.obstacle(probe, probe.stock(schedule), budget):
            raise _StopError(outcome.status, obstacle)

        for recurs in (False, True)[: len(distinct)]:
            self._compare(schedule, recurs)

        outcome.status = "passed"

    def _source(self, bound: Bound) -> str:
        return bound.program.listing or self._probe.handle.stock.text

    def _reject_missing_tiles(self, bound: Bound) -> None:
        values, kernel = self._probe.values(bound), self._probe.kernel
        divisors = (division.right for division in (kernel.divisions if kernel else ()))

        if bound.grid > 0 and any(d.is_uniform and evaluate(d, values) == 0 for d in divisors):
            raise UnfitError("a tensor has no tiles at this shape, so stock would divide by zero")

    def _ptx(self, compiler: Compiler, bound: Bound, schedule: Schedule) -> str:
        assembly = compiler.compile(self._probe, bound)

        if assembly.error is None:
            return assembly.ptx

        if compiler.compile(self._probe, self._probe.stock(schedule)).error:
            raise self._rejection("does not compile", assembly.error)

        raise _StopError("failed", f"the variant does not compile ({assembly.error})")

    @contextlib.contextmanager
    def _blaming(self, problem: str, with_stock: Callable[[], Any]) -> Iterator[None]:
        try:
            yield
        except UNUSABLE:
            raise
        except Exception as error:
            # After a fault on the GPU every call fails, and that would look like stock's doing.
            if has_gpu():
                torch.cuda.synchronize()

            try:
                with_stock()
            except Exception:
                raise self._rejection(problem, one_line(error)) from None

            raise _StopError("failed", f"the variant {problem} ({one_line(error)})") from None

    def _rejection(self, problem: str, error: str) -> _StopError:
        cause = f"the kernel {problem}, with stock too ({error})"

        if problem == _DOES_NOT_RUN and not has_gpu():
            return _StopError(self._outcome.status, f"the interpreter cannot run it ({error})")

        return _StopError("failed" if self._cell.is_required else "skipped", cause)

    def _compare(self, schedule: Schedule, recurs: bool) -> None:
        subject, probe = self._subject, self._probe

        def with_stock() -> Replay:
            return Replay(subject, lambda probe: probe.stock(schedule))

        with self._blaming(_DOES_NOT_RUN, with_stock):
            ours = Replay(subject, lambda probe: probe.bound(schedule, recurs))

        try:
            stock = with_stock()
        except UNUSABLE:
            raise
        except Exception as error:
            raise _StopError("ran", f"stock fails on this call ({one_line(error)})") from None

        dtypes = [value.dtype for value in subject.args if holds_data(value)]
        has_products = probe.kernel is None or "dot" in probe.kernel.flow.names
        tolerance = tolerance_for(dtypes, has_products and has_gpu())
        # The interpreter neither reorders nor fuses.
        exact = tolerance * has_gpu()

        if difference := self._difference(ours, stock.outputs, exact, "stock"):
            if self._difference(with_stock(), stock.outputs, exact):
                raise _StopError("ran", "stock's own result changes from run to run")

            raise _StopError("failed", "the variant differs from stock", difference)

        if subject.reference is not None:
            expected = subject.reference(*(input.double() for input in subject.inputs))
            outputs = dict.fromkeys(ours.outputs, expected)

            if difference := self._difference(ours, outputs, tolerance, "pytorch"):
                raise _StopError("failed", "the result differs from PyTorch's", difference)
        elif self._cell.layout not in (LAUNCHED, "contiguous") and not self._draws_at_random():
            plain = Replay(contiguous_twin(subject), lambda probe: probe.bound(schedule))

            if difference := self._difference(ours, plain.outputs, tolerance):
                cause = "the result depends on the layout"

                raise _StopError("failed", cause, f"{difference} differ from a contiguous call's")

        results = [tensor for tensor in ours.outputs.values() if tensor.numel()]
        says_nothing = bool(results) and not any(t.double().isfinite().any() for t in results)
        # The script's own call may rightly reach past a view, through a raw pointer.
        baseline = stock if self._cell.layout == LAUNCHED else Replay(subject, None)

        for (name, around), untouched in zip(
            ours.surroundings().items(), baseline.surroundings().values()
        ):
            if not torch.equal(around, untouched):
                raise _StopError("failed", "it writes outside its outputs", f"in or by `{name}`")

        if says_nothing:
            raise _StopError("ran", "no element of the result is finite")

    def _difference(
        self,
        result: Replay,
        expected: Mapping[str, torch.Tensor],
        tolerance: float,
        against: str | None = None,
    ) -> str | None:
        """:param against: The name under which to keep the worst errors."""
        found = {n: distance(t, expected[n], tolerance) for n, t in result.outputs.items()}

        if against is not None:
            kept = self._outcome.errors.setdefault(against, {"mere": 0.0, "mare": 0.0})

            for key in kept:
                kept[key] = max([kept[key], *(getattr(each, key) for each in found.values())])

        wrong = (
            f"{each.wrong} of {expected[name].numel()} elements of `{name}`"
            for name, each in found.items()
            if each.wrong
        )

        return next(wrong, None)

    def _draws_at_random(self) -> bool:
        """Random numbers follow memory offsets, so they rightly change with the layout."""
        stock = self._probe.handle.stock
        sources = [stock.text, *(inspect.getsource(h.fn) for h in stock.helpers.values())]

        return any(re.search(r"\b(rand\w*|philox)\(", source) for source in sources)
