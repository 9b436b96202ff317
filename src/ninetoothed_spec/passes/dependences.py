"""Which accesses of one program may touch one address, and so must keep their order."""

from __future__ import annotations

import functools
from collections.abc import Callable

from ninetoothed_spec.arith.polynomial import Atom, Level
from ninetoothed_spec.arith.simplifier import varying_divisions
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.guards.premises import Overlap
from ninetoothed_spec.ir.expr import Normal
from ninetoothed_spec.ir.flow import Form, Kind, Step, Touch, Value, reachable
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.operations import is_lanewise, is_type
from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.ir.statements import Access
from ninetoothed_spec.passes.contiguous import normalize
from ninetoothed_spec.passes.divisible import pruned
from ninetoothed_spec.passes.separation import Place, Separation, coincide

MAX_PAIRS = 256
"""Pairs of accesses that a pass tries to tell apart. Further ones count as dependent."""


def may_depend(earlier: Value, later: Value, across: Step | None) -> bool:
    """The cautious answer, which needs no guard: they may, if either of them writes."""
    return bool((earlier.touch | later.touch) & Touch.WRITE)


class Dependences:
    """An answer that rests on where tensors lie adds that to the facts' ``spacing``."""

    def __init__(self, kernel: Kernel, facts: Facts) -> None:
        self._kernel = kernel
        self._facts = facts
        self._overlaps = facts.premises.overlaps
        self._pairs_left = MAX_PAIRS
        self._normal = functools.cache(self._normalize)

    def __call__(self, earlier: Value, later: Value, across: Step | None = None) -> bool:
        """:param across: The loop in an earlier step of which ``earlier`` runs, if any."""
        if not may_depend(earlier, later, across):
            return False

        if any(value.access and value.access.is_buffer for value in (earlier, later)):
            return False

        if across and (counter := across.statement.counter) and counter.has_own_steps:
            return False

        if across and Separation(self._facts, by_coordinates=False).runs_once(across):
            return False

        first, second = self._pointer(earlier), self._pointer(later)

        if first is None or second is None:
            return True

        if first == second:
            return self._meet(earlier, later, across)

        if self._overlaps is None or Overlap.of(first, second, False) in self._overlaps:
            return True

        if self._facts.keeps_apart(first, second):
            return False

        # Often a kernel needs no barrier in place either, and one variant serves both calls.
        is_one = Overlap.of(first, second, True) in self._overlaps
        is_likely = "dot" not in self._kernel.flow.names and self._alike(earlier, later)
        is_tried = self._facts.may_be_one(first, second) and (is_one or is_likely)
        meet = not is_tried or self._meet(earlier, later, across)

        if not (meet and is_one):
            self._facts.rely_on_apart(first, second, or_one=not meet)

        return meet and is_one

    def owns_addresses(self, store: Value) -> bool:
        """Whether no two lanes of ``store`` write one address."""
        place = self._place(store)

        return self._shown(place.access, lambda separation: separation.of_lanes(place))

    def _pointer(self, value: Value) -> str | None:
        """The tensor that an access stays within. The application's own may go anywhere."""
        if value.access:
            return value.access.pointer

        base = value.operands[0] if value.calls("load") and value.operands else value

        while base.calls("add"):
            base = base.operands[0]

        # Only stock's own code can name the starts of a jagged tensor's rows.
        parameter = self._kernel.signature.parameters.get(base.name)
        is_starts = parameter is not None and (parameter.role, parameter.dim) == (Role.POINTER, 0)

        return base.name if base.kind is Kind.PARAMETER and is_starts else None

    def _alike(self, earlier: Value, later: Value) -> bool:
        """Whether their lanes divide alike. If not, a proof is slow to fail."""

        def divisions(value: Value) -> set[Atom]:
            offset = self._normal(value.access).offset if value.access else None

            atoms = varying_divisions(offset.value) if isinstance(offset, Normal) else ()

            return {atom for atom in atoms if atom.level is Level.LANE}

        return divisions(earlier) == divisions(later)

    def _meet(self, earlier: Value, later: Value, across: Step | None) -> bool:
        """Whether they depend on one another if they are to one tensor."""
        self._pairs_left -= 1

        if not (earlier.access and later.access) or self._pairs_left < 0:
            return True

        first, second = self._place(earlier), self._place(later)
        store = second.access if second.access.is_store else first.access

        # No thread stores a lane before it has that lane's value, so this pair orders itself.
        if across is None and coincide(first.access, second.access) and _feeds(earlier, later):
            return not self.owns_addresses(later)

        return not self._shown(store, lambda known: known.of_accesses(first, second, across))

    def _shown(self, store: Access, proof: Callable[[Separation], bool]) -> bool:
        if proof(Separation(self._facts, by_coordinates=False)):
            return True

        if (
            self._overlaps is None
            or Overlap.of(store.pointer, store.pointer, False) in self._overlaps
        ):
            return False

        return proof(Separation(self._facts, by_coordinates=True)) and (
            self._facts.rely_on_distinct(store.argument)
        )

    def _place(self, value: Value) -> Place:
        assert value.access and value.step
        loops = [step for step in value.step.ancestors if step.is_loop]
        # The test of a `while` is part of each step.
        loops += [value.step] * (value.step.form is Form.WHILE)

        return Place(self._normal(value.access), tuple(loops))

    def _normalize(self, access: Access) -> Access:
        if access.shape is not None:
            return access

        return pruned(normalize(access, self._facts.lower), self._facts.prover)


def _feeds(load: Value, store: Value) -> bool:
    """Whether ``load`` has no effect but on the same lanes of what ``store`` writes."""

    def passes_lanes(value: Value) -> bool:
        if value.kind is Kind.MERGE:
            return value.step is not None and not value.step.is_loop

        return is_lanewise(value) or value.calls("tuple")

    def onward(value: Value) -> list[Value]:
        users = value.users if value is load or passes_lanes(value) else []

        return [user for user in users if not is_type(user)]

    if load.touch is not Touch.READ or store.touch is not Touch.WRITE:
        return False

    # In a loop, a step that does not use the load may store before one that does.
    assert load.step and store.step

    if any(outer.is_loop and outer not in load.step.ancestors for outer in store.step.ancestors):
        return False

    _, *affected = reachable([load], onward)

    return (
        store in affected
        and all(value is store or passes_lanes(value) for value in affected)
        and not any(index is load or index in affected for index in store.indices)
    )
