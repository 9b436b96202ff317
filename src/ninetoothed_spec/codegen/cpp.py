"""Prints predicates and integers as C++, with the meaning that Python gives them.

The code that it prints uses ``Int``, ``Range`` and the functions of ``aot/prelude.h``.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping

from ninetoothed_spec.arith.polynomial import (
    Atom,
    Division,
    Extent,
    Level,
    Polynomial,
    Quotient,
    Reciprocal,
    Variable,
)
from ninetoothed_spec.arith.text import Spelling
from ninetoothed_spec.guards.predicates import (
    Apart,
    Broken,
    Distinct,
    Divisible,
    Equal,
    Fit,
    Narrow,
    Nonnegative,
    Predicate,
    Reachable,
)
from ninetoothed_spec.ir.expr import Alias, Binary, Counter, Evaluator, Expr, Lane, Param, ProgramId

_DIVISIONS = {"//": "floor_div", "%": "floor_mod"}

_RANGE_OPERATIONS = {"+": "plus", "-": "minus", "*": "times", "//": "quotient", "%": "remainder"}


class Body:
    """The statements of one function. Each value is computed once, where it is first needed.

    :param spell: Gives the ``Int`` expression for a run-time parameter.
    :param constants: The ``constexpr`` parameters.
    """

    def __init__(self, spell: Spelling, constants: Mapping[str, object]) -> None:
        self.lines: list[str] = []
        self._spell = spell
        self._constants = constants
        self._evaluate = Evaluator(constants)
        self._names: dict[str, str] = {}

    def ending_with(self, *last: str) -> list[str]:
        """All lines, less the values that nothing uses, of which a compiler would warn."""
        kept: list[str] = []
        used: set[str] = set()

        for line in reversed([*self.lines, *last]):
            words = re.findall(r"\w+", line)

            if not line.startswith("const ") or words[2] in used:
                kept.append(line)
                used.update(words)

        return kept[::-1]

    def polynomial(self, value: Polynomial) -> str:
        terms = [
            " * ".join([_literal(factor)] * (factor != 1 or not atoms) + [*map(self._atom, atoms)])
            for atoms, factor in value.ordered_terms()
        ]

        return self._let("Int", " + ".join(terms) or _literal(0))

    def number(self, expr: Expr, if_undefined: str) -> str:
        """A uniform expression. Where it divides by zero, ``if_undefined`` is returned."""

        @functools.cache
        def text(expr: Expr) -> str:
            if (known := self._evaluate(expr)) is not None:
                return _literal(known)

            if isinstance(expr, Param | Alias):
                return self._parameter(expr.name) if isinstance(expr, Param) else text(expr.value)

            assert isinstance(expr, Binary)
            left, right = text(expr.left), text(expr.right)

            if expr.symbol not in _DIVISIONS:
                return self._let("Int", f"{left} {expr.symbol} {right}")

            if not self._evaluate(expr.right):
                self.lines.append(f"if ({right} == 0) return {if_undefined};")

            return self._let("Int", f"{_DIVISIONS[expr.symbol]}({left}, {right})")

        return text(expr)

    def conditions(self, predicate: Predicate) -> list[str]:
        """All are true if it holds. The function that they stand in must return a ``bool``."""
        match predicate:
            case Equal(left, right):
                return [f"{self.polynomial(left)} == {self.polynomial(right)}"]
            case Nonnegative(value):
                return [f"{self.polynomial(value)} >= 0"]
            case Divisible(value, divisor, expected):
                remainder = f"floor_mod({self.polynomial(value)}, {self.polynomial(divisor)})"

                return [f"{remainder} {'==' if expected else '!='} 0"]
            case Broken():
                return ["false"]
            case Fit(indices, width):
                return [f"fits({self._interval(index)}, {width})" for index in indices]
            case Reachable(_, dims, scale):
                steps = (f"reach({self.number(n, 'false')}, {self._parameter(s)})" for n, s in dims)

                return [f"fits(exactly(({' + '.join(steps) or 0}) * {scale}), 32)"]
            case Distinct(_, dims):
                pairs = (f"{{{', '.join(map(self.polynomial, dim))}}}" for dim in dims)

                return [f"distinct({{{', '.join(pairs)}}})"]
            case Apart(first, second, differences):
                a, b = (self._parameter(region.pointer) for region in (first, second))
                m, n = (self.polynomial((r.last + 1) * r.itemsize) for r in (first, second))
                same = [f"{a} == {b}", *(f"{self.polynomial(d)} == 0" for d in differences or ())]
                exception = f" || ({' && '.join(same)})" * (differences is not None)

                return [f"{a} + {m} <= {b} || {b} + {n} <= {a}{exception}"]
            case Narrow(kernel, exprs):
                programs = self.number(kernel.grid, "false")
                ranges = dict.fromkeys(map(self._ranges(programs), exprs))

                return [f"fits({found}, 32)" for found in ranges if found is not None]

    def _let(self, kind: str, text: str) -> str:
        if text.isidentifier() or (text.startswith("Int(") and text[4:-1].lstrip("-").isdigit()):
            return text

        if text not in self._names:
            self._names[text] = f"{kind[0].lower()}{len(self._names)}"
            self.lines.append(f"const {kind} {self._names[text]} = {text};")

        return self._names[text]

    def _parameter(self, name: str) -> str:
        return self._let("Int", self._spell(name))

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Variable):
            return self._parameter(atom.name)

        if isinstance(atom, Extent):
            return self.polynomial(atom.value)

        if isinstance(atom, Reciprocal):
            function = "shift_for" if atom.is_shift else "multiplier_for"

            return self._let("Int", f"{function}({self.polynomial(atom.divisor)})")

        assert isinstance(atom, Division)
        function = "floor_div" if isinstance(atom, Quotient) else "floor_mod"
        operands = map(self.polynomial, (atom.numerator, atom.divisor))

        return self._let("Int", f"{function}({', '.join(operands)})")

    def _call(self, function: str, *operands: str) -> str:
        return self._let("Range", f"{function}({', '.join(operands)})")

    def _interval(self, value: Polynomial) -> str:
        """As :func:`ninetoothed_spec.arith.interval.interval`."""
        total = self._call("exactly", self.polynomial(value.select(_is_uniform)))

        for atoms, factor in value.ordered_terms():
            if not _is_uniform(atoms):
                term = self._call("exactly", _literal(factor))

                for atom in atoms:
                    term = self._call("times", term, self._atom_interval(atom))

                total = self._call("plus", total, term)

        return total

    def _atom_interval(self, atom: Atom) -> str:
        if atom.level is Level.UNIFORM:
            return self._call("exactly", self._atom(atom))

        if isinstance(atom, Division):
            function = "quotient" if isinstance(atom, Quotient) else "remainder"

            return self._call(function, *map(self._interval, (atom.numerator, atom.divisor)))

        assert atom.lower is not None and atom.upper is not None

        return self._call("hull", self._interval(atom.lower), self._interval(atom.upper))

    def _ranges(self, programs: str) -> Callable[[Expr], str | None]:
        """As :meth:`ninetoothed_spec.guards.width.Ranges.of`."""

        @functools.cache
        def of(expr: Expr) -> str | None:
            match expr:
                case Binary(symbol, left, right):
                    a, b = of(left), of(right)

                    return a and b and self._call(_RANGE_OPERATIONS[symbol], a, b)
                case Counter(_, start, stop, step):
                    a, b = of(start), of(stop)

                    return a and b and self._call("counter", a, b, of(step) or "exactly(0)")
                case Lane(size):
                    count = self._evaluate(size)

                    return self._call("below", _literal(count)) if count else None
                case ProgramId():
                    return self._call("below", programs)
                case Alias(_, value):
                    return of(value)
                case Param(name) if name not in self._constants:
                    return self._call("exactly", self._parameter(name))

            known = self._evaluate(expr)

            return None if known is None else self._call("exactly", _literal(known))

        return of


def _is_uniform(atoms: tuple[Atom, ...]) -> bool:
    return all(atom.level is Level.UNIFORM for atom in atoms)


def _literal(value: int) -> str:
    if abs(value) < 2**63:
        return f"Int({value})"

    high, low = divmod(value, 2**62)

    return f"({_literal(high)} * (Int(1) << 62) + {low})"
