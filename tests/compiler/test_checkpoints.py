"""A build that resumes from another variant gives what a fresh one does."""

import dataclasses
import itertools

from product_support import MANY, attention, attention_call, on_a_gpu_of

from ninetoothed_spec.compiler.build import build
from ninetoothed_spec.runtime.probe import Probe


def test_the_source_and_the_guard_do_not_depend_on_the_variant_resumed_from(is_thorough):
    with on_a_gpu_of(MANY):
        full = Probe(attention(rows=32).kernel, attention_call(2, 70, 30, 6, 2), {}).variant()

    kernel, premises, chosen = full.original, full.facts.premises, full.facts.schedule
    schedules = [
        chosen,
        dataclasses.replace(chosen, shares=None, descriptors=frozenset()),
        dataclasses.replace(chosen, shares=None, stacking=None),
        dataclasses.replace(chosen, shares=None, stacking=None, spreads=False),
    ]
    fresh = {schedule: build(kernel, premises, schedule) for schedule in schedules}

    there_and_back = itertools.pairwise([*schedules, chosen])

    for first, second in itertools.permutations(schedules, 2) if is_thorough else there_and_back:
        resumed = build(kernel, premises, second, fresh[first])

        assert resumed.received["contiguous"] is fresh[first].received["contiguous"]
        assert resumed.program.listing == fresh[second].program.listing
        assert {c.text for c in resumed.program.guard} == {
            c.text for c in fresh[second].program.guard
        }
