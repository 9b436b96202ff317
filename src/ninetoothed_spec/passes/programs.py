"""Shows that a kernel's programs do not depend on one another."""

from __future__ import annotations

import math
from dataclasses import replace

from ninetoothed_spec.arith.polynomial import Polynomial
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.expr import Normal
from ninetoothed_spec.ir.flow import Form, values_of
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.passes.obstacles import ObstacleError
from ninetoothed_spec.passes.ownership import require_owners, require_untouched
from ninetoothed_spec.passes.radices import radices_of
from ninetoothed_spec.passes.sites import polynomials_of, program_of
from ninetoothed_spec.passes.tidy import tidied

MAX_PROGRAMS = 2**31 - 1


def grid_of(kernel: Kernel, facts: Facts) -> Polynomial:
    assert isinstance(kernel.grid, Normal)

    # A constant factor stays in sight, since the digits of a program's number are cut at it.
    factor = Polynomial.of(math.gcd(*kernel.grid.value.terms.values()) or 1)

    return facts.lower.simplifier.extent(kernel.grid.value.split(factor)[0]) * factor


def independent(kernel: Kernel, facts: Facts) -> Kernel:
    """The tidied kernel with its ``radices``."""
    if kernel.radices is not None:
        return kernel

    kernel = tidied(kernel, facts)
    program, grid = program_of(kernel.sites), grid_of(kernel, facts)
    require_owners(kernel.accesses, program, grid, facts)
    values = (value for site in kernel.sites for value in polynomials_of(site))

    return replace(kernel, radices=radices_of(program, grid, values, facts))


def require_stages(kernel: Kernel, facts: Facts) -> None:
    """Guard that each outermost loop may be a launch, which repeats the statements before it.

    The stores outside the loops then wait for the last launch.
    """
    outside = [step for step in kernel.flow.steps if not step.is_loop]

    for step in outside:
        stores = [v for v in values_of([step]) if v.access and v.access.is_store]

        if stores and (stores != [step.result] or step.form is not Form.EXPRESSION):
            raise ObstacleError("a store is within a branch or an expression")

    own = [value.access for value in values_of(outside) if value.access]
    require_untouched(own, kernel.accesses, facts)
