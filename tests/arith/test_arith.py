"""Each rule is checked for its form, and proved by z3 under truncating division."""

import itertools
import operator

import pytest
import sympy
import z3
from hypothesis import given, settings
from hypothesis import strategies as st
from judges import Machine, as_sympy, assert_valid, shift_lemma

from ninetoothed_spec.arith import prover as prover_module
from ninetoothed_spec.arith.formula import Evaluation
from ninetoothed_spec.arith.interval import Interval
from ninetoothed_spec.arith.polynomial import ONE, ZERO, Division, Level, Polynomial, Variable
from ninetoothed_spec.arith.prover import Prover
from ninetoothed_spec.arith.simplifier import Simplifier
from ninetoothed_spec.arith.text import as_python
from ninetoothed_spec.guards.formulas import polynomial_ranges

of = Polynomial.of


def varying(name, lower=ZERO, upper=None):
    return of(Variable(name, Level.SCALAR, lower, upper))


d, e, m = (of(Variable(name, lower=ONE)) for name in "dem")
u, v = varying("u"), varying("v")
signed = varying("s", None)
below_d, below_8 = varying("r", upper=d - 1), varying("l", upper=of(7))
below_de = varying("p", upper=d * e - 1)


def check_division(kind, x, divisor, expected, simplifier=None):
    """The result has the expected form, and is what the kernel would have computed."""
    result = getattr(simplifier or Simplifier(Prover()), kind)(x, of(divisor))
    machine = Machine()
    quotient, remainder = machine.divide(machine(x), machine(of(divisor)), not x.level)
    claim = machine(result) == (quotient if kind == "quotient" else remainder)

    assert as_python(result) == expected
    assert_valid(claim, *machine.premises, *machine.lemmas(d, e))


@pytest.mark.parametrize(
    ("x", "divisor", "quotient", "remainder"),
    [
        (below_d, d, "0", "r"),
        (u * d + v, d, "u + v // d", "v % d"),
        (u * d + below_d, d, "u", "r"),
        (u * 8 + below_8, 32, "u // 4", "l + (u % 4) * 8"),
        (u * d + below_d, d * e, "u // e", "r + d * (u % e)"),
        (d - 1, 8, "triton.cdiv(d, 8) - 1", "(d + 7) % 8"),
        # Pulling out `u` would leave a negative numerator.
        (u * 8 + 8 - below_8, 8, "(u * 8 + 8 - l) // 8", "(u * 8 + 8 - l) % 8"),
        (u * 4 + below_8, 8, "(u * 4 + l) // 8", "(u * 4 + l) % 8"),
    ],
)
def test_rules_on_sums(x, divisor, quotient, remainder):
    check_division("quotient", x, divisor, quotient)
    check_division("remainder", x, divisor, remainder)


def test_the_lemma_that_the_other_proofs_use():
    k, divisor, *rest = z3.Ints("k d x q r y p s")
    first, second = rest[:3], rest[3:]
    divides = [z3.And(x == q * divisor + r, r >= 0, r < divisor) for x, q, r in (first, second)]

    assert_valid(shift_lemma(first, second, divisor, k), *divides)


def test_nested_quotients_merge():
    simplifier = Simplifier(Prover())

    check_division("quotient", simplifier.quotient(v, e), d, "v // (d * e)", simplifier)
    check_division(
        "quotient", u + simplifier.quotient(v, e), d, "(e * u + v) // (d * e)", simplifier
    )


def test_a_quotient_of_a_remainder_is_a_digit():
    simplifier = Simplifier(Prover())

    check_division("quotient", simplifier.remainder(v, d * e), d, "(v // d) % e", simplifier)


def test_an_inner_remainder_that_the_divisor_divides_goes():
    simplifier = Simplifier(Prover())

    check_division("remainder", simplifier.remainder(v, d * e), d, "v % d", simplifier)
    check_division(
        "remainder", simplifier.remainder(v, of(6)) * 4 + u, 12, "(u + v * 4) % 12", simplifier
    )
    check_division("remainder", simplifier.remainder(v, of(6)), 4, "(v % 6) % 4", simplifier)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda q, r: q(v, d) * d * m + r(v, d) * m, "m * v"),
        (lambda q, r: r(q(v, d), e) * d + r(v, d), "v % (d * e)"),
        (lambda q, r: q(v, d * e) * d * e + r(v, d * e), "v"),
        (lambda q, r: q(v, d) * m + r(v, d), "m * (v // d) + v % d"),
    ],
)
def test_recombination(build, expected):
    simplifier, machine = Simplifier(Prover()), Machine()
    before = build(simplifier.quotient, simplifier.remainder)
    after = simplifier.recombine(before)
    claim = machine(before) == machine(after)

    assert as_python(after) == expected
    assert_valid(claim, *machine.premises, *machine.lemmas(d, e))


@pytest.mark.parametrize(
    ("x", "divisor", "lower", "upper"),
    [(below_de, d, "0", "e - 1"), (below_8 + 9, of(4), None, None), (v + d - 1 + e, d, None, None)],
)
def test_the_bounds_of_divisions(x, divisor, lower, upper):
    simplifier = Simplifier(Prover())
    results = simplifier.quotient(x, divisor), simplifier.remainder(x, divisor)
    atoms = [a for result in results for a in result.atoms() if isinstance(a, Division)]

    assert len(atoms) == 2
    assert lower is None or (as_python(atoms[0].lower), as_python(atoms[0].upper)) == (lower, upper)

    for atom, is_lower in itertools.product(atoms, (True, False)):
        for bound in Prover()._bounds_on(atom, is_lower):
            machine = Machine()
            slack = machine(bound.scale * atom - bound.value)

            assert_valid(slack >= 0 if is_lower else slack <= 0, *machine.premises)


def test_substituting_a_scaled_bound_is_sound():
    factor, rest, atom, bound = (of(Variable(name)) for name in ("c", "t", "a", "b"))

    for multiple in (factor, factor * d):
        machine = Machine()
        goal = prover_module._substitute(multiple, rest, prover_module._Bound(d, bound))
        premises = [machine(goal) >= 0, machine(factor * (d * atom - bound)) >= 0]

        assert_valid(machine(multiple * atom + rest) >= 0, *premises, *machine.premises)


@pytest.mark.parametrize("constant", [-7, -6, -1, 0, 5])
def test_tightening_is_exact(constant):
    machine, goal = Machine(), signed * 6 + u * 12 + constant
    tight = prover_module._tighten(goal)

    assert tight != goal
    assert_valid((machine(tight) >= 0) == (machine(goal) >= 0), *machine.premises)


def test_a_linear_function_is_least_at_one_end():
    goal = signed * below_8 + u * 7
    prover = Prover().assuming(signed + u)
    machine = Machine()
    premises = [machine(signed + u) >= 0]

    assert prover.nonnegative(goal) and not prover.nonnegative(goal - u)
    assert_valid(machine(goal) >= 0, *premises, *machine.premises)


def test_symbolic_bounds_prove_what_intervals_cannot():
    simplifier = Simplifier(Prover())
    row = simplifier.quotient(below_de, d)

    assert simplifier.prover.within(row, e)
    assert not simplifier.prover.within(row, e - 1)
    assert not simplifier.prover.nonnegative(signed)


def test_the_prover_gives_up_rather_than_guess(monkeypatch):
    monkeypatch.setattr(prover_module, "MAX_STEPS", 1)
    prover = Prover()

    assert not prover.nonnegative(d * e + d - below_de - below_d)
    assert prover.effort.abandoned == 1


small = st.integers(-4, 9)

trees = st.recursive(
    st.sampled_from(["u", "l", "r", "p", "d", "e"]) | small,
    lambda inner: (
        st.tuples(st.sampled_from("+-*"), inner, inner)
        | st.tuples(
            st.sampled_from(["//", "%"]),
            inner,
            st.sampled_from([2, 3, 4, 8, "d", "e", ("*", "d", "e")]),
        )
    ),
    max_leaves=10,
)

LEAVES = {"u": u, "l": below_8, "r": below_d, "p": below_de, "d": d, "e": e}

RING = {"+": operator.add, "-": operator.sub, "*": operator.mul}

POINTS = [
    {"d": d_, "e": e_, "u": u_, "l": l_, "r": r_, "p": p_}
    for d_, e_, u_, l_ in itertools.product([1, 2, 5], [1, 3], [0, 1, 11], [0, 3, 7])
    for r_ in {0, d_ - 1}
    for p_ in {0, d_ * e_ // 2, d_ * e_ - 1}
]


def simplify(tree, simplifier):
    """Divisions of a numerator that may be negative are left out, as the passes leave them."""
    if not isinstance(tree, tuple):
        return of(LEAVES.get(tree, tree)), tree

    (left, a), (right, b) = (simplify(operand, simplifier) for operand in tree[1:])

    if tree[0] in RING:
        return simplifier.recombine(RING[tree[0]](left, right)), (tree[0], a, b)

    if not simplifier.prover.nonnegative(left):
        return left, a

    divide = simplifier.quotient if tree[0] == "//" else simplifier.remainder

    return divide(left, right), (tree[0], a, b)


def interpret(tree, values):
    if not isinstance(tree, tuple):
        return values.get(tree, tree)

    return {**RING, "//": operator.floordiv, "%": operator.mod}[tree[0]](
        *(interpret(operand, values) for operand in tree[1:])
    )


@settings(max_examples=400)
@given(trees, trees)
def test_random_expressions_keep_their_value_and_proofs_hold(tree, premise_tree):
    simplifier = Simplifier(Prover())
    value, tree = simplify(tree, simplifier)
    premise, _ = simplify(premise_tree, simplifier)
    proved = simplifier.prover.assuming(premise).nonnegative(value)
    numerators = [a.numerator for a in value.walk() if isinstance(a, Division) and a.level]

    for point in POINTS:
        assert value.evaluate(point) == interpret(tree, point)
        assert all(numerator.evaluate(point) >= 0 for numerator in numerators)
        assert not proved or premise.evaluate(point) < 0 or value.evaluate(point) >= 0


ring_trees = st.recursive(
    st.sampled_from(list(LEAVES)) | small,
    lambda inner: st.tuples(st.sampled_from("+-*"), inner, inner),
    max_leaves=12,
)


@given(ring_trees)
def test_sympy_agrees_with_the_normal_form(tree):
    symbols = {name: sympy.Symbol(name, integer=True) for name in LEAVES}
    value, _ = simplify(tree, Simplifier(Prover()))
    expected = sympy.expand(interpret(tree, symbols))

    assert as_sympy(value) == expected
    assert len(value.terms) == (len(sympy.Add.make_args(expected)) if expected != 0 else 0)


def test_sympy_agrees_with_recombination():
    simplifier = Simplifier(Prover())
    chain = simplifier.quotient(v, d) * d * m + simplifier.remainder(v, d) * m

    assert sympy.expand(as_sympy(chain) - as_sympy(simplifier.recombine(chain))) == 0


intervals = st.tuples(st.integers(-40, 40), st.integers(-40, 40)).map(
    lambda ends: Interval.spanning(*ends)
)


@settings(max_examples=25)
@given(intervals, intervals)
def test_intervals_cover_every_result(first, second):
    a, b = z3.Ints("a b")
    inside = [a >= first.low, a <= first.high, b >= second.low, b <= second.high]
    results = [(first.plus, a + b, []), (first.minus, a - b, []), (first.times, a * b, [])]

    for floors in (False, True) if second.high > 0 else ():
        machine = Machine()
        q, r = machine.divide(a, b, floors)
        results += [
            (op, x, [b > 0, *machine.premises])
            for op, x in ((first.quotient, q), (first.remainder, r))
        ]

    for operation, result, premises in results:
        low, high = operation(second)

        assert_valid(z3.And(result >= low, result <= high), *inside, *premises)


@pytest.mark.parametrize(("programs", "fits"), [(2**21, True), (2**21 + 1, False)])
def test_int32_is_exact_just_when_the_guard_says_that_it_fits(programs, fits):
    pid, lane = varying("pid", upper=m - 1), varying("lane", upper=of(1023))
    narrow, wide = (z3.BitVecs("pid lane", 32), z3.BitVecs("wide_pid wide_lane", 64))
    solver = z3.Solver()
    solver.add(*(z3.SignExt(32, n) == w for n, w in zip(narrow, wide)))
    solver.add(z3.ULT(narrow[0], programs), z3.ULT(narrow[1], 1024))
    solver.add(z3.SignExt(32, narrow[0] * 1024 + narrow[1]) != wide[0] * 1024 + wide[1])

    assert Evaluation({"m": programs})(polynomial_ranges()(pid * 1024 + lane)).fits(32) == fits
    assert solver.check() == (z3.unsat if fits else z3.sat)


def test_sums_and_products_may_wrap_on_the_way_to_a_result_that_fits():
    a, b, i, j, result = z3.Ints("a b i j result")
    modulus = 2**32

    # Each step keeps the value modulo 2**32, and only one int32 has a given residue.
    for step, carry in ((operator.add, i + j), (operator.mul, a * j + b * i + i * j * modulus)):
        assert_valid(step(a + i * modulus, b + j * modulus) == step(a, b) + carry * modulus)

    in_range = [z3.And(x >= -(2**31), x < 2**31) for x in (a, result)]

    assert_valid(result == a, result == a + i * modulus, *in_range)
