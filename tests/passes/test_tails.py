"""Interior tiles take a path without masks."""

import ast

from pass_support import explain_add
from support import body_of, meta


def test_a_tail_costs_one_comparison_of_a_block():
    x = meta(3, 5, 7, 111)
    source = explain_add(x, x, x).source
    comparisons = [
        ast.unparse(n) for n in ast.walk(ast.parse(source)) if isinstance(n, ast.Compare)
    ]
    interior = body_of(source).partition("return")[0]

    assert comparisons == ["start < x_numel - 1023", "offsets < x_numel"]
    assert "tl.store" in interior and "mask" not in interior
