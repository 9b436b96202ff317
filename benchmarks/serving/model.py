"""A decoder with grouped-query heads and random weights, over any set of operators."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch

from serving.operator_sets import Ops

MAX_ERROR = 0.02


@dataclass(frozen=True)
class Size:
    """Of the model, and of the requests that it gets."""

    layers: int = 6
    heads: int = 12
    key_heads: int = 2
    head_width: int = 128
    inner: int = 8960
    vocabulary: int = 32000
    first_prompt: int = 128
    steady_context: int = 600
    shortest: int = 17
    longest: int = 2048
    max_tokens: int = 4096
    max_prefill_batch: int = 4
    max_decode_batch: int = 16
    device: str = "cuda"
    dtype: torch.dtype = torch.float16

    @property
    def width(self) -> int:
        return self.heads * self.head_width

    @property
    def capacity(self) -> int:
        """The warm-up decodes two tokens after the longest prompt."""
        return self.longest + 2


TINY = Size(
    layers=1,
    heads=4,
    head_width=16,
    inner=48,
    vocabulary=40,
    first_prompt=3,
    steady_context=5,
    shortest=2,
    longest=10,
    max_tokens=20,
    max_prefill_batch=3,
    max_decode_batch=8,
    device="cpu",
    dtype=torch.float32,
)


class Request(NamedTuple):
    """:param length: The new tokens of each sequence: all of the context, or its last."""

    batch: int
    length: int
    context: int

    @property
    def kind(self) -> str:
        return "decode" if self.length == 1 else "prefill"

    def __str__(self) -> str:
        return f"{self.kind} {self.batch}x{self.context}"


def prefill(batch: int, length: int) -> Request:
    return Request(batch, length, length)


def decode(batch: int, context: int) -> Request:
    return Request(batch, 1, context)


class Output(NamedTuple):
    """For the last token of each sequence."""

    logits: torch.Tensor
    probabilities: torch.Tensor

    def to(self, device: str) -> "Output":
        return Output(*(tensor.to(device) for tensor in self))

    def error(self, expected: "Output") -> float:
        return max(map(relative_error, self, expected))


def relative_error(found: torch.Tensor, expected: torch.Tensor) -> float:
    """Of the worst row. It is finite, since ``max`` can drop a NaN and JSON has none."""
    expected = expected.float()
    distances = (found.to(expected.device).float() - expected).norm(dim=-1)

    return float((distances / expected.norm(dim=-1)).nan_to_num(1e9, 1e9).max())


class _Layer(NamedTuple):
    attention_gain: torch.Tensor
    query: torch.Tensor
    key: torch.Tensor
    value: torch.Tensor
    output: torch.Tensor
    inner_gain: torch.Tensor
    gate: torch.Tensor
    up: torch.Tensor
    down: torch.Tensor


class Weights:
    """:ivar embeddings: Stand for the tokens of every request."""

    def __init__(self, size: Size) -> None:
        generator = torch.Generator(size.device).manual_seed(0)
        width, key_width, inner = size.width, size.key_heads * size.head_width, size.inner

        def normal(*shape: int) -> torch.Tensor:
            return torch.randn(shape, generator=generator, device=size.device, dtype=size.dtype)

        def matrix(rows: int, columns: int) -> torch.Tensor:
            return normal(rows, columns) / math.sqrt(rows)

        def gain() -> torch.Tensor:
            return 1 + normal(width) / 10

        def layer() -> _Layer:
            # Sharper scores keep a long context from averaging out, which would hide its errors.
            query = 2 * matrix(width, width)
            attention = (query, matrix(width, key_width), matrix(width, key_width))
            feed_forward = (matrix(width, inner), matrix(width, inner), matrix(inner, width))

            return _Layer(gain(), *attention, matrix(width, width), gain(), *feed_forward)

        periods = torch.logspace(0, 4, size.head_width // 2)
        angles = torch.arange(size.capacity)[:, None] / periods
        self.size = size
        self.sin, self.cos = (t.to(size.device, size.dtype) for t in (angles.sin(), angles.cos()))
        self.embeddings = normal(size.max_tokens, width)
        self.layers = [layer() for _ in range(size.layers)]
        self.gain, self.head = gain(), matrix(width, size.vocabulary)


class Decoder:
    """It has a key/value cache of its own, and may share its weights."""

    def __init__(self, weights: Weights, seed: int = 0) -> None:
        self.size = size = weights.size
        self._weights, self._seed = weights, seed
        shape = (size.max_decode_batch, size.key_heads, size.capacity, size.head_width)
        self._caches = [
            [torch.empty(shape, device=size.device, dtype=size.dtype) for _ in range(2)]
            for _ in weights.layers
        ]
        self.reset()

    def reset(self) -> None:
        """Fill the cache as at first, so that a decode step has a past at any context."""
        generator = torch.Generator(self.size.device).manual_seed(self._seed)

        for keys, values in self._caches:
            keys.normal_(generator=generator)
            values.normal_(generator=generator)

    @torch.inference_mode()
    def forward(self, ops: Ops, request: Request) -> Output:
        (batch, length, end), weights = request, self._weights
        start, tokens = end - length, batch * length
        heads = (batch, length, -1, self.size.head_width)
        sin, cos = weights.sin[start:end], weights.cos[start:end]
        x = weights.embeddings[start : start + tokens]

        for layer, caches in zip(weights.layers, self._caches):
            keys, values = (cache[:batch, :, :end] for cache in caches)
            h = ops.rms_norm(x, layer.attention_gain)
            query = ops.rope(ops.matmul(h, layer.query).view(heads), sin, cos)
            key = ops.rope(ops.matmul(h, layer.key).view(heads), sin, cos)
            keys[:, :, start:] = key.transpose(1, 2)
            values[:, :, start:] = ops.matmul(h, layer.value).view(heads).transpose(1, 2)
            mixed = ops.attention(query.transpose(1, 2), keys, values, is_causal=length > 1)
            x = ops.add(x, ops.matmul(mixed.transpose(1, 2).reshape(tokens, -1), layer.output))
            h = ops.rms_norm(x, layer.inner_gain)
            h = ops.swiglu(ops.matmul(h, layer.gate), ops.matmul(h, layer.up))
            x = ops.add(x, ops.matmul(h, layer.down))

        logits = ops.matmul(ops.rms_norm(x[length - 1 :: length], weights.gain), weights.head)

        return Output(logits, ops.softmax(logits))
