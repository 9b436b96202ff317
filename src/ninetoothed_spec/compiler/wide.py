"""The 64-bit widths of a program that is built before its calls."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ninetoothed_spec.compiler import checks
from ninetoothed_spec.guards.width import Widths
from ninetoothed_spec.ir.expr import evaluate
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.statements import Index
from ninetoothed_spec.mode import TooWideError
from ninetoothed_spec.passes.addresses import widen_addresses


class Wide:
    """:param constexprs: Every ``constexpr`` parameter, with ``None`` unless it is an integer.
    :param raw: The pointers from which the application computes addresses.
    :ivar indices: Those that the application sees.
    :ivar partly: What the application sees keeps its type, since a hash of it wraps with it.
    :ivar visible: The guard that ``partly`` needs.
    :ivar wholly: The application sees 64 bits too.
    :ivar unwidened: Those of ``raw`` whose offsets must fit int32 all the same.
    """

    def __init__(self, kernel: Kernel, constexprs: Mapping[str, Any], raw: frozenset[str]) -> None:
        try:
            widen_addresses(kernel, far := raw)
        except TooWideError:
            far = frozenset()

        seen = dict.fromkeys(site.original for site in kernel.sites if isinstance(site, Index))
        indices = tuple(index for index in seen if evaluate(index, constexprs) is None)
        visible = checks.narrow(indices, constexprs, "the indices that the application sees")
        self.indices = indices
        self.partly = Widths(64, frozenset(indices), far=far)
        self.visible = (visible,) * bool(indices)
        self.wholly = Widths(64, frozenset(indices), frozenset(indices), far)
        self.unwidened = sorted(raw - far)
