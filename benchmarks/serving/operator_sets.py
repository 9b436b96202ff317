"""A decoder's operators: PyTorch's, the examples and ntops'. Each imports only what it needs."""

import functools
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

EPS = 1e-5

Function = Callable[..., torch.Tensor]


class Ops(NamedTuple):
    """Each is called like the example operator."""

    matmul: Function
    rms_norm: Function
    rope: Function
    attention: Function
    swiglu: Function
    add: Function
    softmax: Function


def _like_torch(tensors: Any, functional: Any, rope: Function) -> Ops:
    """ntops has PyTorch's names and parameters."""
    return Ops(
        matmul=tensors.mm,
        rms_norm=lambda x, gain: functional.rms_norm(x, gain.shape, gain, EPS),
        rope=rope,
        attention=functools.partial(functional.scaled_dot_product_attention, enable_gqa=True),
        swiglu=lambda gate, up: tensors.mul(functional.silu(gate), up),
        add=tensors.add,
        softmax=lambda x: tensors.softmax(x, 1),
    )


def _rope(x: torch.Tensor, sin: torch.Tensor, cos: torch.Tensor) -> torch.Tensor:
    """Three launches, where the textbook's form takes seven."""
    halves, sin = x.view(*x.shape[:-1], 2, -1), sin[:, None]
    rotated = halves * cos[:, None, None]
    (first, second), (low, high) = halves.unbind(-2), rotated.unbind(-2)
    low.addcmul_(second, sin, value=-1)
    high.addcmul_(first, sin)

    return rotated.flatten(-2)


EAGER = _like_torch(torch, F, _rope)


def examples(is_stock: bool) -> Ops:
    operators = importlib.import_module("ninetoothed_spec.operators")
    make = importlib.import_module("ninetoothed").make

    def on_stock(operator: Any) -> Function:
        return lambda *inputs, **options: operator.prepare(*inputs, **options).run(make)

    chosen = (getattr(operators, name) for name in Ops._fields)

    return Ops(*(map(on_stock, chosen) if is_stock else chosen))


def ntops(is_stock: bool) -> Ops:
    if not is_stock:
        importlib.import_module("ninetoothed_spec").enable()

    functions = importlib.import_module("ntops").torch
    rope = functools.partial(functions.rotary_position_embedding, interleaved=False)

    return _like_torch(functions, functions, rope)


class Contender(NamedTuple):
    """:param side: The prefix of its times in a result.
    :param stock: The contender that runs the same kernels without the library.
    """

    side: str
    load: Callable[[], Ops]
    stock: str | None = None


CONTENDERS = {
    "eager": Contender("eager", lambda: EAGER),
    "operators": Contender("submitted", lambda: examples(is_stock=False), "stock"),
    "ntops": Contender("submitted", lambda: ntops(is_stock=False), "stock-ntops"),
    "stock": Contender("baseline", lambda: examples(is_stock=True)),
    "stock-ntops": Contender("baseline", lambda: ntops(is_stock=True)),
}
