"""Where the same kernel source means another thing to an older Triton."""

from __future__ import annotations

from typing import Any

from triton.compiler.code_generator import CodeGenerator
from triton.language import semantic, standard


def _locals_of(function: Any) -> tuple[str, ...]:
    """Its parameters among them."""
    code = getattr(getattr(function, "fn", function), "__code__", None)

    return code.co_varnames if code else ()


# From Triton 3.4 the rules are the methods of a class, and all of them are today's.
_HAS_SEMANTIC_CLASS = hasattr(semantic, "TritonSemantic")

LITERALS_ADAPT = _HAS_SEMANTIC_CLASS or "a_is_scalar" in _locals_of(
    getattr(semantic, "computation_type_impl", None)
)
"""Whether a literal takes the type of a narrower tensor beside it. Before 3.2 it has 32 bits."""

LOADS_BOOLEANS = _HAS_SEMANTIC_CLASS or "is_bool" in _locals_of(
    getattr(semantic, "_load_legacy", None)
)
"""Before 3.2, a load from a boolean tensor gives int8."""

SUM_WIDENS_INTEGERS = _HAS_SEMANTIC_CLASS or "dtype" in _locals_of(standard.sum)
"""Before 3.3, ``sum`` wraps in a narrow integer's own type, and widens only bfloat16."""

FLIP_MOVES_BITS = _HAS_SEMANTIC_CLASS or "idtype" in _locals_of(standard.flip)
"""Before 3.3, ``flip`` sums products with 0 and 1, so that one infinity makes its row NaN."""

FLIPS_ANY_AXIS = _HAS_SEMANTIC_CLASS
"""Before 3.4, ``flip`` takes only the last."""

ACCESSES_ADD_AXES = hasattr(getattr(semantic, "TritonSemantic", None), "broadcast_tensors")
"""Before 3.5, a mask, and a block that is stored, must have as many axes as the pointers."""

LOOPS_MAY_REBIND = "iv_placeholder" in _locals_of(CodeGenerator.visit_For)
"""Before 3.6, ``i = i + 1`` in ``for i in range(n)`` compiles, and leaves ``i`` as it was."""
