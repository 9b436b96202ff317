"""Analyses that run once for a variant, and whose answer holds for the calls that pass a guard."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, TypeVar

from ninetoothed_spec.compiler.device import UNKNOWN_DEVICE
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.guards.predicates import Predicate, first_broken
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.passes.base import Options, per_variant
from ninetoothed_spec.passes.obstacles import ObstacleError
from ninetoothed_spec.passes.products.form import product_loops
from ninetoothed_spec.remarks import Remark

if TYPE_CHECKING:
    from ninetoothed_spec.compiler.build import Variant

_T = TypeVar("_T")


class Finding(Generic[_T]):
    """What an analysis gives on a trial of the facts, which leaves their guard as it is."""

    def __init__(self, analyse: Callable[[Facts], _T], facts: Facts, kernel: Kernel) -> None:
        trial = facts.trial()
        self._spell = kernel.signature.spell
        self._guard: list[Predicate] = []

        try:
            self._answer: _T | str = analyse(trial)
            self._guard = trial.added_to(facts)
        except ObstacleError as error:
            self._answer = str(error)

    def for_call(self, call: Workload) -> _T | str:
        """A string says what stands in the way."""
        broken = None if call.is_example else first_broken(self._guard, call.values)

        return f"this call fails the check `{broken.text(self._spell)}`" if broken else self._answer


def finder(
    name: str,
) -> Callable[[Callable[[Kernel, Facts], _T]], Callable[[Variant, Workload], _T | str]]:
    """Turns an analysis of the kernel that the pass ``name`` gets into one of a call."""

    def decorate(analyse: Callable[[Kernel, Facts], _T]) -> Callable[[Variant, Workload], _T | str]:
        @per_variant
        def find(variant: Variant) -> Finding[_T]:
            kernel = variant.received[name]

            return Finding(lambda facts: analyse(kernel, facts), variant.facts, kernel)

        return lambda variant, call: find(variant).for_call(call)

    return decorate


def is_large_product(variant: Variant, call: Workload) -> bool:
    return call.is_large and call.device != UNKNOWN_DEVICE and bool(product_loops(variant.original))


def missed(name: str, what: str, obstacle: str, needs: str) -> Options:
    return (), [Remark(name, False, f"{what}, since {obstacle}", needs)]
