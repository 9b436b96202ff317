"""Shapes, dtypes and layouts as people type them. It imports nothing heavy, for ``--help``."""

from __future__ import annotations

import argparse
import math
import re
from collections.abc import Iterable

Shape = tuple[int, ...]

LAUNCHED = "launched"
"""As the script passed it."""

SHAPE_WORDS = (LAUNCHED, "ragged", "small", "aligned", "large")

LAYOUTS = ("contiguous", "transposed", "sliced", "offset", "expanded")

_DTYPES = {
    "float16": ("fp16", "f16", "half"),
    "bfloat16": ("bf16",),
    "float32": ("fp32", "f32", "float"),
    "float64": ("fp64", "f64", "double"),
    "int8": ("i8",),
    "int16": ("i16", "short"),
    "int32": ("i32", "int"),
    "int64": ("i64", "long"),
    "uint8": ("u8",),
    **dict.fromkeys(("uint16", "uint32", "uint64", "bool", "float8_e4m3fn", "float8_e5m2"), ()),
}

_SEPARATOR = r"\s*[x\N{MULTIPLICATION SIGN}*,]\s*|\s+"


def parse_shape(text: str) -> Shape:
    inner = text.strip().lower().removeprefix("torch.size").strip("()[] ").removesuffix(",")
    sizes = re.split(_SEPARATOR, inner)

    # A leading zero is most likely a separator of thousands, as in `8,2,048`.
    if not all(re.fullmatch("[1-9][0-9]*", size) for size in sizes):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a shape of positive sizes, such as 8x2048, 8,2048 or '(8, 2048)'"
        )

    if math.prod(shape := tuple(map(int, sizes))) >= 2**63:
        raise argparse.ArgumentTypeError(f"{text!r} has more elements than int64 can count")

    return shape


def parse_shape_or_word(text: str) -> Shape | str:
    return text.lower() if text.lower() in SHAPE_WORDS else parse_shape(text)


def parse_dtypes(text: str) -> list[str]:
    """PyTorch's names for one dtype, or for several with commas between them."""
    names = {alias: name for name, aliases in _DTYPES.items() for alias in (name, *aliases)}
    words = [word.strip().lower().removeprefix("torch.") for word in text.split(",")]

    if unknown := [word for word in words if word not in names]:
        raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(_DTYPES)}")

    return [names[word] for word in words]


def shape_text(shape: Iterable[int]) -> str:
    return "x".join(map(str, shape)) or "()"


def dtype_text(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")
