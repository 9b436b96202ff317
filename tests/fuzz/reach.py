"""Which rewrites changed the kernel that a call runs. A remark alone does not count."""

import itertools
import weakref

from ninetoothed_spec.compiler.build import sources_by_pass
from ninetoothed_spec.passes import pipeline
from ninetoothed_spec.runtime.probe import Probe

_changes = weakref.WeakKeyDictionary()


def all_rewrites():
    return [step.name for step in pipeline.PIPELINE]


def rewrites_of(kernel, arguments, keywords):
    ran = kernel.runner.preview(tuple(arguments), keywords)[0].program.schedule
    variant = Probe(kernel, tuple(arguments), keywords).variant(
        ran.tuners_part(), bool(ran.constants)
    )

    if variant is None or not variant.program.hit:
        return []

    if variant not in _changes:
        steps = itertools.pairwise(sources_by_pass(variant))
        _changes[variant] = [name for (_, before), (name, after) in steps if before != after]

    # These two change what the other passes are given.
    return _changes[variant] + ["constants"] * bool(ran.constants) + ["padding"] * bool(ran.copies)
