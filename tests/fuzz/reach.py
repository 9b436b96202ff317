"""Which rewrites changed the kernel that a call runs. A remark alone does not count."""

import itertools
import weakref

from ninetoothed_spec.passes import pipeline
from ninetoothed_spec.compiler.build import sources_by_pass

_changes = weakref.WeakKeyDictionary()


def all_rewrites():
    return [*(step.name for step in pipeline.PIPELINE), "constants", "padding"]


def rewrites_of(kernel, arguments, keywords):
    selection = kernel.preview(tuple(arguments), keywords)[0].selection

    if not selection.hit:
        return []

    if (variant := selection.variant) not in _changes:
        steps = itertools.pairwise(sources_by_pass(variant))
        _changes[variant] = [name for (_, before), (name, after) in steps if before != after]

    has_constants = kernel.hint is None and bool(variant.facts.hint.known_sizes)

    return _changes[variant] + ["constants"] * has_constants + ["padding"] * bool(selection.padded)
