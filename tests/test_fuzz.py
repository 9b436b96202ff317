"""A short seeded run of the fuzzer, and planted faults that it must catch."""

import collections
import dataclasses

import pytest
from fuzz.run import fuzz

from ninetoothed_spec.arith.polynomial import Polynomial
from ninetoothed_spec.guards import facts, infer, predicates
from ninetoothed_spec.passes import contiguous
from ninetoothed_spec.passes.pipeline import PIPELINE
from ninetoothed_spec.runtime import handle


@pytest.mark.parametrize("seed", [0, 1])
def test_no_difference_from_stock(seed):
    tally = fuzz(15, seed)

    assert tally["calls"] >= 60 and 2 * tally["hits"] > tally["calls"]


def test_the_fuzzer_reaches_every_rewrite():
    # A change to the generator may need other seeds.
    tally = sum((fuzz(1, seed) for seed in (11, 13, 33, 51)), collections.Counter())

    assert {step.name for step in PIPELINE} | {"constants", "padding"} <= set(tally)


def remove_the_equalities_from_the_guard(monkeypatch):
    check = facts.Facts._check

    def check_others(self, predicate):
        if not isinstance(predicate, predicates.Equal):
            check(self, predicate)

    monkeypatch.setattr(facts.Facts, "_check", check_others)


def drop_the_lower_bounds(monkeypatch):
    rewrite = contiguous.normalize

    def without(access, lower):
        terms = tuple(term for term in access.terms if term.is_upper)

        return rewrite(dataclasses.replace(access, terms=terms), lower)

    monkeypatch.setattr(contiguous, "normalize", without)


def take_16_for_the_block_size(monkeypatch):
    def divides(tiling, evaluate):
        span, step = evaluate(tiling.span), evaluate(tiling.step)

        return span is not None and (step or 0) > 0 and span % min(step, 16) == 0

    def holds(self, values):
        divisor = Polynomial.of(min(self.divisor.evaluate(values), 16))

        return honest(dataclasses.replace(self, divisor=divisor), values)

    honest = predicates.Divisible.holds
    monkeypatch.setattr(infer, "_divides", divides)
    monkeypatch.setattr(predicates.Divisible, "holds", holds)


def remember_layouts_by_shape_alone(monkeypatch):
    def describe(args, kwargs):
        return tuple(getattr(value, "shape", None) for value in (*args, *kwargs.values())), ()

    monkeypatch.setattr(handle, "compile_describe", lambda launcher, signature: describe)


# On a GPU, a stray access could take the whole process down.
@pytest.mark.interpreter
@pytest.mark.parametrize(
    ("plant", "seed"),
    [
        (remove_the_equalities_from_the_guard, 6),
        (drop_the_lower_bounds, 0),
        (take_16_for_the_block_size, 3),
        (remember_layouts_by_shape_alone, 1),
    ],
)
def test_a_planted_fault_is_caught_with_a_reproducer(monkeypatch, plant, seed):
    plant(monkeypatch)

    # With these seeds the first kernel shows the fault. Others can search for minutes.
    with pytest.raises(AssertionError, match="differs from stock") as caught:
        fuzz(400, seed)

    # Python 3.10 has no notes of its own, and Hypothesis sets the attribute there too.
    assert any("def application(" in note for note in caught.value.__notes__)
