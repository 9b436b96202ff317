"""Finds, in a trace, the accesses whose order a GPU would not keep."""

import collections
import itertools

import numpy as np

COMMUTING = {f"atomic {name}" for name in ("add", "max", "min", "and", "or", "xor")}


def find_race(programs):
    """Describes two conflicting accesses of one program that have no barrier between them."""
    for accesses in programs:
        for _, group in itertools.groupby(enumerate(accesses), lambda pair: pair[1].barriers):
            spans = [
                (number, access, int(access.addresses.min()), int(access.addresses.max()))
                for number, access in group
                if access.lanes.size
            ]

            for (m, first, *one), (n, second, *other) in itertools.combinations(spans, 2):
                if one[0] <= other[1] and other[0] <= one[1] and conflict(first, second):
                    return (
                        f"accesses {m} ({first.kind}) and {n} ({second.kind}) of a program "
                        "touch one address, with no barrier between"
                    )

    return None


def conflict(first, second):
    if first.kind == second.kind == "load":
        return False

    common = np.intersect1d(first.addresses, second.addresses)

    return common.size > 0 and not is_update_in_place(first, second, common)


def is_update_in_place(load, store, common):
    """As in ``x = x + 1``, where each lane's store has to wait for that lane's load."""
    is_alike = load.shape == store.shape or {*load.shape, *store.shape} == {1}

    if (load.kind, store.kind) != ("load", "store") or not is_alike:
        return False

    read, written = (np.isin(access.addresses, common) for access in (load, store))

    return (
        not load.escapes
        and all(user.site == store.site for user in load.users)
        and read.sum() == common.size
        and np.array_equal(load.lanes[read], store.lanes[written])
        and np.array_equal(load.addresses[read], store.addresses[written])
    )


def is_order_free(access):
    return access.kind in COMMUTING and not access.users and not access.escapes


def programs_conflict(programs):
    """Whether the result may depend on the order in which the programs run."""
    touched, by_role = [], collections.defaultdict(list)

    for accesses in filter(None, programs):
        touched.append(np.unique(np.concatenate([access.addresses for access in accesses])))

        for access in accesses:
            is_shareable = access.kind == "load" or is_order_free(access)
            by_role[access.kind if is_shareable else None].append(access.addresses)

    if len(touched) < 2:
        return False

    # Programs may share an address only if all load it, or all add to it, and so on.
    shared = repeated(touched)
    roles = {role: np.intersect1d(np.concatenate(parts), shared) for role, parts in by_role.items()}

    return len(roles.get(None, ())) > 0 or repeated(list(roles.values())).size > 0


def repeated(arrays):
    values, counts = np.unique(np.concatenate(arrays), return_counts=True)

    return values[counts > 1]
