"""Shows that a product's programs do not depend on one another, nor change its operands."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ninetoothed_spec.arith.polynomial import ZERO, Polynomial, Variable
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.expr import Normal, ProgramId
from ninetoothed_spec.ir.flow import Touch
from ninetoothed_spec.ir.kernel import Kernel, normal_forms
from ninetoothed_spec.ir.statements import Access
from ninetoothed_spec.passes.obstacles import ObstacleError
from ninetoothed_spec.passes.ownership import require_owners
from ninetoothed_spec.passes.programs import grid_of
from ninetoothed_spec.passes.radices import radices_of
from ninetoothed_spec.passes.sites import coordinates_of, lanes_of
from ninetoothed_spec.passes.substitution import is_normal
from ninetoothed_spec.passes.tidy import require_plain


def require_movable(kernel: Kernel) -> None:
    """That a substitution reaches every use of the program's number."""
    require_plain(kernel)

    if not isinstance(kernel.grid, Normal) or any(isinstance(e, ProgramId) for e in kernel.parts):
        raise ObstacleError("the prover cannot simplify an index")


def program_in(kernel: Kernel) -> Variable | None:
    """The program's number, also where other parts of an index come from data."""
    atoms = (atom for value in _indices(kernel) for atom in value.walk())

    return next((atom for atom in atoms if type(atom) is Variable and atom.level), None)


def with_radices(kernel: Kernel, facts: Facts) -> Kernel:
    """Guards that the programs do not depend on one another."""
    if kernel.radices is not None:
        return kernel

    require_movable(kernel)
    program, grid = program_in(kernel), grid_of(kernel, facts)
    require_owners(_with_flat_indices(kernel.accesses, facts), program, grid, facts)

    return replace(kernel, radices=radices_of(program, grid, _indices(kernel), facts))


def require_unwritten(pointers: Iterable[str], kernel: Kernel, facts: Facts) -> None:
    """Guard that the kernel changes none of these tensors."""
    if any(value.touch & Touch.WRITE and not value.access for value in kernel.flow.touches):
        raise ObstacleError("it stores through a pointer of its own")

    stores = {a.pointer: a for a in kernel.accesses if a.is_store and not a.is_buffer}

    for pointer in pointers:
        if pointer in stores:
            raise ObstacleError(f"it stores to `{stores[pointer].argument}`")

        for written in stores:
            facts.require_apart(written, pointer, None)


def _with_flat_indices(accesses: list[Access], facts: Facts) -> list[Access]:
    """With one more coordinate for each group of dims that a store's lane runs through.

    It is a function of the element, so it tells programs apart as a dim does.
    """
    groups = dict.fromkeys(
        tuple(d for d, index in enumerate(coordinates_of(store)) if index and lane in index.walk())
        for store in accesses
        if store.is_store and not store.is_buffer and is_normal(store)
        for lane in lanes_of([store])
    )

    def flat_index(access: Access, dims: tuple[int, ...]) -> Normal | None:
        indices, total = dict(enumerate(coordinates_of(access))), ZERO

        for dim in dims:
            if (index := indices.get(dim)) is None or access.is_buffer:
                return None

            size = facts.sizes[access.argument][dim]
            total = facts.lower.simplifier.recombine(total * size + index)

        return Normal(total)

    def extended(access: Access) -> Access:
        flat = (flat_index(access, dims) for dims in groups if len(dims) > 1)

        return replace(access, coordinates=(*access.coordinates, *flat))

    return list(map(extended, accesses))


def _indices(kernel: Kernel) -> list[Polynomial]:
    coordinates = (index for access in kernel.accesses for index in access.coordinates)

    return [*normal_forms(kernel), *(c.value for c in coordinates if isinstance(c, Normal))]
