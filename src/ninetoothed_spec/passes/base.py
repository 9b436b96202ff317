"""What every pass is."""

from __future__ import annotations

import abc
import functools
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.remarks import Remark

if TYPE_CHECKING:
    from ninetoothed_spec.compiler.build import Variant

_T = TypeVar("_T")

Options = tuple[Sequence[Any], Sequence[Remark]]
"""Values for a pass's field of the schedule, the likeliest first, and why there are none."""


@dataclass(frozen=True)
class Pass(abc.ABC):
    """:cvar field: The field of a schedule that it follows, if it has a choice."""

    name: str

    field: ClassVar[str] = ""

    @abc.abstractmethod
    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]: ...

    def options(self, variant: Variant, call: Workload) -> Options:
        """:param variant: One that was built without this choice."""
        return (), ()

    def neighbours(self, tuned: Schedule, filled: Schedule) -> list[Schedule]:
        """What the tuner may try instead of ``tuned``, which a call turned into ``filled``."""
        is_used = self.field and getattr(filled, self.field)

        return [replace(tuned, without=tuned.without | {self.name})] if is_used else []


def per_variant(analyse: Callable[[Variant], _T]) -> Callable[[Variant], _T]:
    """All the calls that take a variant share the answer, which must not refer to the variant."""
    answers: weakref.WeakKeyDictionary[Variant, _T] = weakref.WeakKeyDictionary()

    @functools.wraps(analyse)
    def recall(variant: Variant) -> _T:
        if variant not in answers:
            answers[variant] = analyse(variant)

        return answers[variant]

    return recall
