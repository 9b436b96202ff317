"""Lists a kernel's variants inside its library, where reading them needs no driver."""

from __future__ import annotations

import re
from collections.abc import Iterable

_PREFIX = "ninetoothed_spec variants of"


def contents_mark(kernel: str, variants: Iterable[str]) -> str:
    """A definition in C++."""
    text = f"{_PREFIX} {kernel}: {' '.join(variants)}"

    return f'extern "C" const char ninetoothed_spec_contents_{kernel}[] = "{text}";'


def read_contents(library: bytes) -> dict[str, list[str]]:
    """The names of the variants, by kernel."""
    marks = re.findall(rf"{_PREFIX} (\w+): ([\w ]+)".encode(), library)

    return {kernel.decode(): variants.decode().split() for kernel, variants in marks}
