"""Recognizes a kernel whatever was made before it."""

from __future__ import annotations

import ast
import hashlib
import inspect
import re

from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.ir.read import find_functions
from ninetoothed_spec.stock.generate import Stock

_NUMBERED = re.compile(r"(?<=ninetoothed_)(?:tensor|BLOCK_SIZE)_\d+")


class Identity:
    """A kernel apart from the global counters in its generated names.

    :ivar digest: Equal for kernels with the same code, hint and configurations.
    :ivar blocks: The tuned parameters, in an order that no counter changes.
    """

    def __init__(self, stock: Stock, hint: TilingHint | None) -> None:
        function, _, helpers = find_functions(stock.tree)
        lines = stock.text.split("\n")

        def text(first: ast.stmt, last: ast.stmt) -> str:
            return "\n".join(lines[first.lineno - 1 : last.end_lineno])

        # Parameters and helpers are listed in an order that does change.
        body = text(function.body[0], function.body[-1])
        tensors = [
            (a.name, a.prefix, a.sizes, a.tile, a.outer, a.jagged_dim) for a in stock.arguments
        ]
        code = [stock.name, repr(tensors), body, *sorted(text(h, h) for h in helpers)]
        code += sorted(inspect.getsource(helper.fn) for helper in stock.helpers.values())
        numbers: dict[str, int] = {}

        def renumber(source: str) -> str:
            return _NUMBERED.sub(lambda m: f"#{numbers.setdefault(m[0], len(numbers))}", source)

        code = list(map(renumber, code))
        self.blocks = sorted(dict(stock.configs[0].block_sizes), key=renumber)
        configs = sorted(
            ([dict(c.block_sizes)[name] for name in self.blocks], c.num_warps, c.num_stages)
            for c in stock.configs
        )
        options = (stock.has_open_warps, stock.has_open_stages, stock.max_num_configs)
        self.digest = hashlib.sha256(repr((code, configs, options, hint)).encode()).hexdigest()
