"""Holds a cell's result against stock's, a reference's, a contiguous call's, and its own memory."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping

import torch

from ninetoothed_spec.runtime.probe import Probe
from ninetoothed_spec.tuning.timing import UNUSABLE
from ninetoothed_spec.workbench.comparison import (
    distance,
    tolerance_for,
    worst_element,
    worst_errors,
)
from ninetoothed_spec.workbench.document import has_gpu
from ninetoothed_spec.workbench.errors import one_line
from ninetoothed_spec.workbench.jagged import is_jagged
from ninetoothed_spec.workbench.matrix import Cell
from ninetoothed_spec.workbench.notation import LAUNCHED
from ninetoothed_spec.workbench.outcome import Outcome, StopError
from ninetoothed_spec.workbench.reference.results import MisfitError
from ninetoothed_spec.workbench.replay import Bind, Replay
from ninetoothed_spec.workbench.subject import Subject
from ninetoothed_spec.workbench.tensors import holds_data
from ninetoothed_spec.workbench.variation import contiguous_twin

# Who gave the expected values, by the key in `Outcome.errors`.
_JUDGES = {"stock": "stock", "pytorch": "PyTorch", "reference": "the reference"}


class Judge:
    """:param outcome: Gets the errors that are measured."""

    def __init__(self, cell: Cell, subject: Subject, probe: Probe, outcome: Outcome) -> None:
        self._cell = cell
        self._subject = subject
        self._probe = probe
        self._outcome = outcome
        self._tolerance = tolerance_of(probe)

    def doubt(self, ours: Replay, stock: Bind, first_call: Bind, is_exact: bool) -> str | None:
        """Why a result that nothing contradicts proves little.

        :param first_call: What runs for another layout of the same values.
        :param is_exact: Whether the result has to be stock's bit for bit.
        :raises StopError: If it is wrong, or stock has no result to compare with.
        """
        try:
            theirs = self._against_stock(ours, stock, 0 if is_exact else self._tolerance)
        except StopError as stop:
            # The user's function can still judge what stock cannot.
            if stop.args[0] == "ran":
                self._against_reference(ours)

            raise

        doubt = self._against_reference(ours)

        if self._subject.reference is not None:
            self._against_pytorch(ours, self._subject.reference)
        elif self._cell.layout not in (LAUNCHED, "contiguous") and not self._draws_at_random():
            plain = Replay(contiguous_twin(self._subject), first_call)

            if difference := self._difference(ours, plain.outputs, self._tolerance):
                raise StopError("failed", "the result depends on the layout", difference)

        results = [tensor for tensor in ours.outputs.values() if tensor.numel()]

        if results and not any(tensor.double().isfinite().any() for tensor in results):
            doubt = "no element of the result is finite"

        self._reject_stray_writes(ours, theirs)

        return doubt

    def _against_stock(self, ours: Replay, bind: Bind, tolerance: float) -> Replay:
        try:
            stock = Replay(self._subject, bind)
        except Exception as error:
            # A JIT kernel has other configurations to try.
            if isinstance(error, UNUSABLE) and not self._subject.aot:
                raise

            raise StopError("ran", f"stock fails on this call ({one_line(error)})") from None

        if difference := self._difference(ours, stock.outputs, tolerance, "stock"):
            if self._difference(Replay(self._subject, bind), stock.outputs, tolerance):
                raise StopError("ran", "stock's own result changes from run to run")

            raise StopError("failed", "the variant differs from stock", difference)

        return stock

    def _against_pytorch(self, ours: Replay, function: Callable[..., torch.Tensor]) -> None:
        expected = function(*(input.double() for input in self._subject.inputs))
        outputs = dict.fromkeys(ours.outputs, expected)

        if difference := self._difference(ours, outputs, self._tolerance, "pytorch"):
            raise StopError("failed", "the result differs from PyTorch's", difference)

    def _against_reference(self, ours: Replay) -> str | None:
        """Gives the reason if the user's function cannot judge this variation."""
        if (reference := self._cell.reference) is None:
            return None

        try:
            expected = reference.expected(self._subject)
        except MisfitError as error:
            self._outcome.detail = f"it {error}"

            return "the reference does not fit this variation"

        if (difference := self._difference(ours, expected, self._tolerance, "reference")) is None:
            return None

        if scalar := reference.stale_scalar(self._subject):
            del self._outcome.errors["reference"]

            return f"`{scalar}` may be a size, so the reference cannot judge another shape"

        raise StopError("failed", "the result differs from the reference", difference)

    def _reject_stray_writes(self, ours: Replay, stock: Replay) -> None:
        # The script's own call may rightly reach past a view, through a raw pointer.
        baseline = stock if self._cell.layout == LAUNCHED else Replay(self._subject, None)

        for (name, around), untouched in zip(
            ours.surroundings().items(), baseline.surroundings().values()
        ):
            if not torch.equal(around, untouched):
                raise StopError("failed", "it writes outside its outputs", f"in or by `{name}`")

    def _difference(
        self,
        result: Replay,
        expected: Mapping[str, torch.Tensor],
        tolerance: float,
        against: str | None = None,
    ) -> str | None:
        """:param against: The name under which to keep the worst errors."""
        found = {n: distance(result.outputs[n], t, tolerance) for n, t in expected.items()}

        if against is not None:
            kept = self._outcome.errors.setdefault(against, {"mere": 0.0, "mare": 0.0})

            for key, error in worst_errors(found.values()).items():
                kept[key] = max(kept[key], error)

        if (name := next((name for name, each in found.items() if each.wrong), None)) is None:
            return None

        ours, theirs = result.outputs[name], expected[name]
        index = worst_element(ours, theirs, tolerance)
        named = dict(zip(self._probe.handle.signature.launch_names, self._subject.args))
        element = name + ".values()" * is_jagged(named.get(name)) + str(list(index) or "")

        return (
            f"{found[name].wrong} of {theirs.numel()} elements of `{name}`; {element} is "
            f"{_number(ours[index])}, and {_JUDGES.get(against or '', 'a contiguous call')} gives "
            f"{_number(theirs[index])}"
        )

    def _draws_at_random(self) -> bool:
        """Random numbers follow memory offsets, so they rightly change with the layout."""
        stock = self._probe.handle.stock
        sources = [stock.text, *(inspect.getsource(h.fn) for h in stock.helpers.values())]

        return any(re.search(r"\b(rand\w*|philox)\(", source) for source in sources)


def tolerance_of(probe: Probe) -> float:
    dtypes = [value.dtype for value in probe.call.arguments if holds_data(value)]
    has_products = probe.kernel is None or "dot" in probe.kernel.flow.names

    return tolerance_for(dtypes, has_products and has_gpu())


def _number(element: torch.Tensor) -> str:
    """With enough digits to tell two float32 values apart."""
    return f"{element.item():.9g}" if element.is_floating_point() else str(element.item())
