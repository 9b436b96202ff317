"""z3 and SymPy as independent judges of the arithmetic."""

import itertools

import sympy
import z3

from ninetoothed_spec.arith.polynomial import Division, Extent, Quotient, Variable

TIME_LIMIT_MS = 20_000


def assert_valid(claim, *premises):
    """``unknown`` is no pass, and neither are premises that contradict each other."""
    for formulas, expected in (([], z3.sat), ([z3.Not(claim)], z3.unsat)):
        solver = z3.Solver()
        solver.set(timeout=TIME_LIMIT_MS)
        solver.add(*(z3.simplify(f, som=True) for f in (*premises, *formulas)))
        verdict = solver.check()

        assert verdict == expected, (claim, verdict, verdict == z3.sat and solver.model())


def shift_lemma(first, second, d, k):
    """Numerators that differ by ``k * d`` differ by ``k`` in the quotient, and no more."""
    (x, q, r), (y, p, s) = first, second

    return z3.Implies(x == y + k * d, z3.And(q == p + k, r == s))


class Machine:
    """Translates to z3, with the kernel's truncating division and the host's flooring one."""

    def __init__(self):
        self.premises = []
        self._atoms = {}
        self._divisions = {}

    def divide(self, x, d, floors=False):
        key = (str(z3.simplify(x + z3.IntVal(0))), str(d), floors)

        if key not in self._divisions:
            q, r = z3.Ints(f"q{len(self._divisions)} r{len(self._divisions)}")
            upward = z3.And(r >= 0, r < d)
            rounding = upward if floors else z3.If(x >= 0, upward, z3.And(r <= 0, r > -d))
            self.premises += [x == q * d + r, rounding]
            self._divisions[key] = d, (x, q, r)

        return self._divisions[key][1][1:]

    def lemmas(self, *factors):
        """Instances of :func:`shift_lemma`, which z3 proves but does not think of."""
        divisions = list(self._divisions.values())
        shifts = [q * self(factor) for _, (_, q, _) in divisions for factor in factors]

        return [
            z3.Implies(z3.And(a[0] >= 0, b[0] >= 0), shift_lemma(a, b, d, k))
            for (d, a), (other, b) in itertools.permutations(divisions, 2)
            if d.eq(other)
            for k in shifts
        ]

    def __call__(self, value):
        terms = (z3.Product(z3.IntVal(f), *map(self._atom, m)) for m, f in value.terms.items())

        return z3.Sum(z3.IntVal(0), *terms)

    def _atom(self, atom):
        if atom not in self._atoms:
            if isinstance(atom, Division):
                q, r = self.divide(self(atom.numerator), self(atom.divisor), not atom.level)
                self._atoms[atom] = q if isinstance(atom, Quotient) else r
            elif isinstance(atom, Extent):
                self._atoms[atom] = self(atom.value)
                self.premises.append(self._atoms[atom] >= 1)
            else:
                self._atoms[atom] = variable = z3.Int(atom.name)
                self.premises += [variable >= self(atom.lower)] if atom.lower is not None else []
                self.premises += [variable <= self(atom.upper)] if atom.upper is not None else []

        return self._atoms[atom]


def as_sympy(value):
    def convert(atom):
        if isinstance(atom, Variable):
            return sympy.Symbol(atom.name, integer=True)

        x, d = as_sympy(atom.numerator), as_sympy(atom.divisor)
        quotient = sympy.floor(x / d, evaluate=False)

        return quotient if isinstance(atom, Quotient) else x - d * quotient

    return sympy.Add(*(f * sympy.Mul(*map(convert, m)) for m, f in value.terms.items()))
