"""One row of the results, as a worker process is asked for it."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import harness
import torch

from comparison.cases import CASES, NUMBERS
from comparison.cases.base import DTYPES, Case, Operator, Shape

COLUMNS = {
    "stock": "baseline",
    "library": "submitted",
    "eager": "eager",
    "compiled": "compiled",
    "copy": "copy",
}
"""By their names on the command line, those in the JSON."""


@dataclass(frozen=True)
class Job:
    """:param columns: As the JSON names them.
    :param ablated: The passes to switch off in turn, if they fire.
    :param retunes: Whether a kernel with a pass off is tuned anew.
    """

    label: str
    set: str
    dtype: str
    columns: tuple[str, ...] = tuple(COLUMNS.values())
    ablated: tuple[str, ...] = ()
    retunes: bool = False
    is_tiny: bool = False

    def __str__(self) -> str:
        return f"{self.label}-{self.set}-{self.dtype}"

    @property
    def case(self) -> Case:
        return CASES[self.label]

    @property
    def operator(self) -> Operator:
        return self.case.operator

    @property
    def shape(self) -> Shape:
        shape: Shape = getattr(self.case, "tiny" if self.is_tiny else self.set)

        return shape

    def inputs(self, device: str) -> Sequence[torch.Tensor]:
        new = functools.partial(harness.randn, device=device, dtype=DTYPES[self.dtype])

        return self.operator.inputs(new, self.shape)

    def blank_row(self) -> dict[str, Any]:
        """Every field, so that a row has them all also after a failure."""
        return {
            "case": NUMBERS[self.label],
            "name": f"{self.operator.name}, {self.operator.describe(self.shape)}",
            "label": self.label,
            "set": self.set,
            "dtype": self.dtype,
            **{f"{column}_runtime_ms": None for column in COLUMNS.values()},
            **dict.fromkeys(("speedup", "specialization_hit", "variant_name", "config")),
            **dict.fromkeys(("baseline_counts", "submitted_counts", "equals_stock")),
            **dict.fromkeys(("first_call_ms", "first_call_cores", "source")),
            **{field: {} for field in ("relative_errors", "max_errors", "same_bits", "rounds_ms")},
            "fired": [],
            "without_ms": {},
            "failures": {},
        }
