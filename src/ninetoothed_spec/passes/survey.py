"""What may be done to a kernel's loops and programs, found once for all calls of a variant."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from ninetoothed_spec.arith.polynomial import Polynomial, Variable
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.dtypes import Dtypes
from ninetoothed_spec.ir.flow import Step, Value
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.statements import Access, Site
from ninetoothed_spec.passes.base import per_variant
from ninetoothed_spec.passes.batch_rules import Batching
from ninetoothed_spec.passes.obstacles import ObstacleError
from ninetoothed_spec.passes.programs import grid_of, independent, require_stages
from ninetoothed_spec.passes.rows import Row, find_row
from ninetoothed_spec.passes.sites import depends_on, program_of
from ninetoothed_spec.passes.tidy import tidied

if TYPE_CHECKING:
    from ninetoothed_spec.compiler.build import Variant

_T = TypeVar("_T")

_ORDERED = ("sum", "cumsum", "cumprod", "softmax")


@dataclass(frozen=True)
class Survey:
    """A string says what stands in the way.

    :param kernel: Tidied, and with its radices if its programs are independent.
    :param rows: One for each outermost loop.
    :param batch_rounds: Whether a batch takes floating-point terms in another order.
    """

    kernel: Kernel
    program: Variable | None
    grid: Polynomial
    rows: dict[Step, Row | str]
    no_batch: str | None
    no_split: str | None
    batch_rounds: bool


@per_variant
def survey_of(variant: Variant) -> Survey | str:
    facts = variant.facts.trial()
    received = variant.received
    first = next(received[name] for name in ("sweep", "split", "batch") if name in received)
    kernel = (
        "it has a `dot`" if "dot" in first.flow.names else _attempt(lambda: tidied(first, facts))
    )

    if isinstance(kernel, str):
        return kernel

    plain = kernel
    apart = _attempt(lambda: independent(plain, facts))
    kernel = kernel if isinstance(apart, str) else apart
    no_batch = no_split = apart if isinstance(apart, str) else None
    loops = [step for step in kernel.flow.steps if step.is_loop]
    dtypes = Dtypes(facts.premises.dtype)

    def is_exact(value: Value) -> bool:
        dtype = dtypes(value.operands[0]) if value.operands and not value.options else None

        return dtype is not None and not dtype.is_floating_point

    return Survey(
        kernel,
        program_of(kernel.sites),
        grid_of(kernel, facts),
        {loop: _row(loop, kernel, facts) for loop in loops},
        no_batch or _attempt(lambda: _try_batch(kernel)),
        no_split or _attempt(lambda: require_stages(kernel, facts)),
        any(value.calls(*_ORDERED) and not is_exact(value) for value in kernel.flow.values),
    )


def _row(loop: Step, kernel: Kernel, facts: Facts) -> Row | str:
    return _attempt(lambda: find_row(loop, kernel, facts))


def _try_batch(kernel: Kernel) -> None:
    """Before any digit is chosen, so all that depends on the program gets the new axis."""
    program, tiles = program_of(kernel.sites), {v.site for v in kernel.flow.values if v.shape != ()}

    def is_batched(site: Site) -> bool:
        is_store = isinstance(site, Access) and site.is_store

        return is_store or site in tiles or depends_on(site, program)

    Batching(kernel, is_batched, 2).body()


def _attempt(action: Callable[[], _T]) -> _T | str:
    try:
        return action()
    except ObstacleError as error:
        return str(error)
