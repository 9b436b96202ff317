"""The functions that compute each lane from the same lane of their operands."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import triton.language as tl

from ninetoothed_spec.simulator.tile import (
    BINARY,
    Array,
    Tile,
    as_tile,
    combined,
    common_type,
    converted,
    lanewise,
    only,
    union,
)

_AS_IN_PYTORCH = (
    *("acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "ceil", "copysign", "cos"),
    *("cosh", "erf", "erfc", "erfinv", "exp", "exp2", "expm1", "floor", "fmax", "fmin", "fmod"),
    *("hypot", "lgamma", "log", "log10", "log1p", "log2", "pow", "rsqrt", "sigmoid", "sin"),
    *("sinh", "sqrt", "tan", "tanh", "trunc", "nextafter"),
)

_RENAMED = {
    **{"sqrt_rn": "sqrt", "rint": "round", "nearbyint": "round", "rcp_rn": "reciprocal"},
    **{f"fast_{name}f": name for name in ("exp", "log", "log2", "log10", "pow")},
    **{f"fast_{name}f": name for name in ("sin", "cos", "tan", "tanh")},
    **{"normcdf": "special.ndtr", "normcdfinv": "special.ndtri", "erfcx": "special.erfcx"},
    **{"cyl_bessel_i0": "special.i0", "cyl_bessel_i1": "special.i1"},
}

_TESTS = {
    **{"isnan": np.isnan, "isinf": np.isinf, "signbit": np.signbit},
    **dict.fromkeys(("finitef", "isfinited"), np.isfinite),
}

_PYTORCH_TYPES = {
    **{"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32, "fp64": torch.float64},
    **{"fp8e4nv": torch.float8_e4m3fn, "fp8e5": torch.float8_e5m2},
    **{f"{u}int{n}": getattr(torch, f"{u}int{n}") for u in ("", "u") for n in (8, 16, 32, 64)},
}


def where(condition: Any, x: Any, y: Any) -> Tile:
    test, yes, no = as_tile(condition), as_tile(x), as_tile(y)

    if yes.pointer != no.pointer:
        raise TypeError("a choice between two tensors' pointers")

    dtype, holds = yes.dtype if yes.pointer else common_type(x, y), test.data != 0
    data = np.where(holds, converted(yes.data, dtype), converted(no.data, dtype))
    padding, unset = (
        union(getattr(test, kind), only(getattr(yes, kind), holds), only(getattr(no, kind), ~holds))
        for kind in ("padding", "unset")
    )
    is_data = any(tile.is_data and tile.shape == data.shape for tile in (test, yes, no))

    return Tile(data, dtype, padding, unset, is_data, yes.pointer)


def _cast(input: Any, dtype: Any, fp_downcast_rounding: Any = None, bitcast: bool = False) -> Tile:
    tile, dtype = as_tile(input), dtype.scalar

    if tile.pointer or dtype.is_ptr():
        raise TypeError("a cast of a pointer")

    data = _reinterpreted(tile, dtype) if bitcast else tile.data

    return replace(tile, data=converted(data, dtype), dtype=dtype)


def _reinterpreted(tile: Tile, dtype: Any) -> Array:
    source, target = (_PYTORCH_TYPES.get(kind.name) for kind in (tile.dtype, dtype))

    if source is None or target is None:
        raise TypeError(f"the bits of {tile.dtype} as {dtype}")

    bits = torch.tensor(tile.data, device="cpu").to(source).view(target)

    return np.asarray(bits.double() if bits.is_floating_point() else bits)


def _from_pytorch(name: str) -> Callable[..., Tile]:
    known = operator.attrgetter(name)(torch)

    def function(*arrays: Array) -> Array:
        return np.asarray(known(*(torch.tensor(a, device="cpu") for a in arrays)))

    def apply(*operands: Any) -> Tile:
        common = common_type(*operands)
        dtype = common if common.is_floating() else tl.float32

        return lanewise(function, *(_cast(operand, dtype) for operand in operands))

    return apply


def _bound(skipping: np.ufunc, spreading: np.ufunc) -> Callable[..., Tile]:
    def apply(x: Any, y: Any, propagate_nan: Any = None) -> Tile:
        return lanewise(spreading if propagate_nan == tl.PropagateNan.ALL else skipping, x, y)

    return apply


def scrambled(seed: Any, offsets: Array) -> Array:
    """Numbers between 0 and 1 that depend on nothing else."""
    bits = np.asarray(offsets).astype(np.uint64) + np.asarray(seed).astype(np.uint64) + np.uint64(1)

    for factor in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        bits = bits * np.uint64(factor)
        bits = bits ^ (bits >> np.uint64(31))

    return np.asarray(((bits >> np.uint64(12)) + 0.5) / 2**52)


def _random(shaped: Callable[[Array], Array], dtype: Any) -> Callable[..., Tile]:
    """Not Triton's numbers, but like them a function of the seed and the offset."""

    def draw(seed: Any, offset: Any, n_rounds: Any = None) -> Tile:
        seed, offset = as_tile(seed), as_tile(offset)

        return combined(shaped(scrambled(seed.data, offset.data)), dtype, seed, offset)

    return draw


_MAXIMUM, _MINIMUM = _bound(np.fmax, np.maximum), _bound(np.fmin, np.minimum)

RANDOM = {
    "rand": _random(np.asarray, tl.float32),
    "randn": _random(lambda uniform: np.log(uniform / (1 - uniform)) * 0.6, tl.float32),
    "randint": _random(lambda uniform: uniform * 2**32, tl.uint32),
}

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _from_pytorch(name) for name in _AS_IN_PYTORCH},
    **{name: _from_pytorch(known) for name, known in _RENAMED.items()},
    **{name: functools.partial(lanewise, test, dtype=tl.int1) for name, test in _TESTS.items()},
    **{name: lambda x, y, n=name, **_: BINARY[n](x, y) for name in ("add", "sub", "mul")},
    **dict.fromkeys(("fdiv", "div_rn", "fast_dividef"), lambda x, y, *_, **__: as_tile(x) / y),
    **dict.fromkeys(("cast", "to"), _cast),
    "abs": functools.partial(lanewise, np.abs),
    "round": functools.partial(lanewise, lambda x: np.trunc(x + np.copysign(0.5, x))),
    "llrint": functools.partial(lanewise, np.rint, dtype=tl.int64),
    "float2int_rn": functools.partial(lanewise, np.rint, dtype=tl.int32),
    "float_as_int": functools.partial(_cast, dtype=tl.int32, bitcast=True),
    "int_as_float": functools.partial(_cast, dtype=tl.float32, bitcast=True),
    "cbrt": functools.partial(lanewise, np.cbrt),
    "exp10": functools.partial(lanewise, lambda x: 10**x),
    "ldexp": functools.partial(lanewise, lambda x, power: x * 2**power),
    "remainder": functools.partial(lanewise, lambda x, y: x - np.rint(x / y) * y),
    "cdiv": lambda x, div: (x + div - 1) // div,
    "fma": lambda x, y, z: as_tile(x) * y + z,
    "maximum": _MAXIMUM,
    "minimum": _MINIMUM,
    "clamp": lambda x, min, max, **keywords: _MINIMUM(
        _MAXIMUM(x, min, **keywords), max, **keywords
    ),
    "where": where,
    **RANDOM,
}
