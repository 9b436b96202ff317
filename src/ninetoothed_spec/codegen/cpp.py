"""Prints formulas as C++, which uses ``Int``, ``Range`` and the functions of ``aot/prelude.h``."""

from __future__ import annotations

from ninetoothed_spec.arith.formula import RANGES, Formula, Operation
from ninetoothed_spec.arith.text import Spelling


class Body:
    """The statements of one function. Each value is computed once, where it is first needed.

    :param spell: Gives the ``Int`` expression for a parameter.
    """

    def __init__(self, spell: Spelling) -> None:
        self.lines: list[str] = []
        self._spell = spell
        self._names: dict[Formula, str] = {}

    def value(self, formula: Formula) -> str:
        """A name or a literal."""
        if isinstance(formula, int):
            return _literal(formula)

        if formula not in self._names:
            is_range = isinstance(formula, Operation) and formula.name in RANGES
            kind, text = "Range" if is_range else "Int", self.expression(formula)
            self._names[formula] = name = f"{kind[0].lower()}{len(self._names)}"
            self.lines.append(f"const {kind} {name} = {text};")

        return self._names[formula]

    def expression(self, formula: Formula) -> str:
        if not isinstance(formula, Operation):
            return self._spell(formula) if isinstance(formula, str) else _literal(formula)

        name, operands = formula.name, [self.value(operand) for operand in formula.operands]

        if name == "distinct":
            pairs = (f"{{{step}, {count}}}" for step, count in zip(operands[::2], operands[1::2]))

            return f"distinct({{{', '.join(pairs)}}})"

        return (
            f"{name}({', '.join(operands)})" if name.isidentifier() else f" {name} ".join(operands)
        )


def _literal(value: int) -> str:
    if abs(value) < 2**63:
        return f"Int({value})"

    high, low = divmod(value, 2**62)

    return f"({_literal(high)} * (Int(1) << 62) + {low})"
