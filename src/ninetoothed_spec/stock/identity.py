"""Recognizes a kernel whatever was made before it."""

from __future__ import annotations

import ast
import hashlib
import inspect
import re
from collections.abc import Callable
from typing import NamedTuple

from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.ir.read import find_functions
from ninetoothed_spec.stock.generate import Stock

REGROUPS_ON_INTERPRETER = False
"""For tests: interpreted kernels that are made meanwhile may regroup as on a GPU."""

_NUMBERED = re.compile(r"(?<=ninetoothed_)(?:tensor|BLOCK_SIZE)_\d+")


class Identity(NamedTuple):
    """A kernel apart from the global counters in its generated names. Stored results hold it.

    :param digest: Equal for kernels with the same code, hint, configurations and ``exact``.
    :param token: Also tells apart kernels of which ``max_num_configs`` takes the same sample.
    :param blocks: The tuned parameters, in an order that no counter changes.
    :param may_regroup: Whether an accumulation may take its terms in another order.
    """

    digest: str
    token: str
    blocks: tuple[str, ...]
    may_regroup: bool


def renumbering() -> Callable[[str], str]:
    """A function that numbers generated names in the order in which it meets them."""
    numbers: dict[str, int] = {}

    return lambda text: _NUMBERED.sub(lambda m: f"#{numbers.setdefault(m[0], len(numbers))}", text)


def identity_of(stock: Stock, hint: TilingHint | None, exact: bool = False) -> Identity:
    function, _, helpers = find_functions(stock.tree)
    lines, renumber = stock.text.split("\n"), renumbering()

    def text(first: ast.stmt, last: ast.stmt) -> str:
        return "\n".join(lines[first.lineno - 1 : last.end_lineno])

    # Parameters and helpers are listed in an order that does change.
    body = text(function.body[0], function.body[-1])
    tensors = [(a.name, a.prefix, a.sizes, a.tile, a.outer, a.jagged_dim) for a in stock.arguments]
    code = [stock.name, repr(tensors), body, *sorted(text(h, h) for h in helpers)]
    code += sorted(inspect.getsource(helper.fn) for helper in stock.helpers.values())
    code = list(map(renumber, code))
    blocks = sorted(dict(stock.configs[0].block_sizes), key=renumber)
    configs, candidates = (
        sorted(([dict(c.block_sizes)[n] for n in blocks], c.num_warps, c.num_stages) for c in each)
        for each in (stock.configs, stock.candidates)
    )
    options = (stock.has_open_warps, stock.has_open_stages, stock.max_num_configs)
    may_regroup = not exact and (REGROUPS_ON_INTERPRETER or not stock.is_interpreted)
    # A default kernel has no mark, so that stored results and graphs still find it.
    marks = ["exact"] * exact + ["regrouping"] * (may_regroup and stock.is_interpreted)
    digest, token = (
        hashlib.sha256(repr((code, each, options, hint, *marks)).encode()).hexdigest()
        for each in (configs, candidates)
    )

    return Identity(digest, token, tuple(blocks), may_regroup)
