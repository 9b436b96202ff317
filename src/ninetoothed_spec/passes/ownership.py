"""Proves that each element that is written belongs to one program, loop step or column."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ninetoothed_spec.arith.polynomial import ONE, Atom, Polynomial, Variable
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.statements import Access
from ninetoothed_spec.passes.obstacles import ObstacleError
from ninetoothed_spec.passes.radices import below, radices_of, ravel
from ninetoothed_spec.passes.sites import coordinates_of, slacks_of

_Keys = set[tuple[int, Polynomial, Polynomial]]
"""``(dim, tile, size)`` where only the owner moves ``tile``, which is ``coordinate // size``."""


def require_owners(
    accesses: Sequence[Access],
    owner: Atom | None,
    count: Polynomial,
    facts: Facts,
    fixed: Atom | None = None,
) -> None:
    """Guard that no value of ``owner`` touches what another writes.

    :param count: How many values it has, from 0 on.
    :param fixed: A variable that is the same for all that are compared.
    """
    by_pointer: dict[str, list[Access]] = {}

    for access in dict.fromkeys(accesses):
        by_pointer.setdefault(access.pointer, []).append(access)

    stores = {access.pointer: access for access in accesses if access.is_store}
    keys = {
        pointer: set.intersection(*(_keys(access, owner, fixed, facts) for access in own))
        for pointer, own in (by_pointer.items() if stores else ())
    }

    for pointer, store in stores.items() if count != ONE else ():
        if not (
            _determine(keys[pointer], owner, count, facts)
            and facts.require_own_addresses(store.argument)
        ):
            raise ObstacleError(
                f"several programs or steps may touch one element of `{store.argument}`"
            )

        for other in (other for other in keys if other != pointer):
            if _determine(keys[pointer] & keys[other], owner, count, facts):
                facts.require_apart_or_one(pointer, other)
            else:
                facts.require_apart(pointer, other, None)


def require_untouched(some: Iterable[Access], accesses: Sequence[Access], facts: Facts) -> None:
    """Guard that ``some`` of the accesses depend on none of the others."""
    for one in some:
        others = list(accesses)
        others.remove(one)

        for other in (other for other in others if one.is_store or other.is_store):
            if one.pointer == other.pointer:
                raise ObstacleError(f"{one.description} cannot move past another access to it")

            facts.require_apart(
                min(one.pointer, other.pointer), max(one.pointer, other.pointer), None
            )


def _keys(access: Access, owner: Atom | None, fixed: Atom | None, facts: Facts) -> _Keys:
    def is_steady(value: Polynomial) -> bool:
        varying = (atom for atom in value.walk() if isinstance(atom, Variable) and atom.level)

        return all(atom in (owner, fixed) for atom in varying)

    simplifier = facts.lower.simplifier.assuming(*slacks_of(access))
    keys = set()

    for dim, index in enumerate(coordinates_of(access)):
        if index is None or owner not in set(index.walk()):
            continue

        if is_steady(index):
            keys.add((dim, index, ONE))

            continue

        # Lanes and inner steps fill a tile, and the owner picks the tile.
        for atom in (atom for atom in index.atoms() if owner in set(Polynomial.of(atom).walk())):
            size = index.split(atom)[0]

            if size.is_positive_monomial() and not size.level and simplifier.computable(index):
                tile = simplifier.quotient(index, size)
                keys |= {(dim, tile, size)} if is_steady(tile) else set()

    return keys


def _determine(keys: _Keys, owner: Atom | None, count: Polynomial, facts: Facts) -> bool:
    """Whether each digit of the owner is a multiple of one key, but for a constant."""
    if owner is None:
        return False

    values = [tile for _, tile, _ in sorted(keys, key=lambda key: key[0])]
    radices = radices_of(owner, count, values, facts)
    digits = [below("digit", radix) for radix in radices]
    whole = {owner: ravel(digits, list(radices))}
    forms = [facts.lower.simplifier.substitute(value, whole) for value in values]
    atoms = {digit.as_atom() for digit in digits}

    def shows(form: Polynomial, digit: Polynomial) -> bool:
        factor, rest = form.split(digit)

        return (
            not factor.level
            and (factor.is_positive_monomial() or (-factor).is_positive_monomial())
            and atoms.isdisjoint(rest.walk())
        )

    return all(any(shows(form, digit) for form in forms) for digit in digits if digit)
