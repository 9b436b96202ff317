"""Convolutions, arranged as products whose K is the flattened window."""

import math
from typing import NamedTuple

from fuzz.aligned import draw_aligned_calls, draw_scheduling, draw_strided
from fuzz.arrangements import text
from fuzz.matrices import draw_tile, looped, tiled
from fuzz.scripts import Program, mentions

# Stock's indices are long, and the interpreter computes them in every step.
MAX_STEPS = 30


class Axis(NamedTuple):
    window: int
    stride: int
    dilation: int
    padding: tuple

    def input_size(self, count):
        """The least that gives ``count`` windows, which padding may bring below 1."""
        return (count - 1) * self.stride + (self.window - 1) * self.dilation + 1 - sum(self.padding)

    def output_size(self, size):
        return (size - self.input_size(1)) // self.stride + 1


def draw_axis(rng, rank):
    window = rng.choice({1: [1, 2, 3, 3, 5], 2: [1, 2, 3, 3], 3: [1, 2, 2]}[rank])
    before = rng.choice([0, 0, 1, 1, 2])
    after = before if rng.random() < 0.85 else rng.choice([0, 1])

    return Axis(window, rng.choice([1, 1, 1, 2, 3]), rng.choice([1, 1, 1, 2]), (before, after))


def arrange(rng, axes, m, n, k):
    rank = len(axes)
    windows, strides, dilations, paddings = zip(*axes)
    window = rng.choice(["*w.shape[1:]"] * 3 + [", ".join(["w.shape[1]", *map(str, windows)])])
    pads = any(map(any, paddings)) or rng.random() < 0.5
    pixels = f"permute({text([0, *range(2, rank + 2), 1])}).flatten(end_dim={rank + 1})"
    repeats = text(-1 if dim == 1 else f"y.source.shape[{dim}]" for dim in range(rank + 2))

    def like_output(name):
        return [f"{name} = {name}.{pixels}", *tiled(name, (m, n))]

    return {
        "y": like_output("y"),
        "x": [
            *[f"x = x.pad({text([(0, 0), (0, 0), *paddings])})"] * pads,
            f"x = x.tile((1, {window}), strides={text([-1, -1, *strides])}, "
            f"dilation={text([1, 1, *dilations])}, floor_mode=True).squeeze(1)",
            "x.dtype = x.dtype.squeeze(0)",
            f"x = x.ravel().flatten(end_dim={rank + 1}).flatten(start_dim=1)",
            *looped("x", (m, k), 1, "y"),
        ],
        "w": ["w = w.flatten(start_dim=1).permute((1, 0))", *looped("w", (k, n), 0, "y")],
        "bias": [f"bias = bias[None, :{', None' * rank}].expand({repeats})", *like_output("bias")],
        "residual": like_output("residual"),
    }


def draw_body(rng, dtype, k):
    def weighted(weights):
        return f"acc += ntl.dot(x[i], ({weights}).to(ntl.{dtype}))"

    plain = ["acc += ntl.dot(x[i], w[i])"] * 2 + ["acc = ntl.dot(x[i], w[i], acc)"]
    lanewise = [f"acc += ntl.dot(ntl.maximum(x[i], 0).to(ntl.{dtype}), w[i])", weighted("w[i] + 1")]
    # Each of these sees the order of K.
    ordered = [
        weighted("ntl.where(w[i].offsets(1)[:, None] % 3 == 0, 0, w[i])"),
        weighted("w[i] + w[i].offsets(-1)[:, None]"),
        weighted("w[i] + w[i].offsets() % 2"),
        weighted(f"w[i] * (ntl.arange(0, {k}) % 3)[:, None]"),
        weighted("w[i] - ntl.max(w[i], 0)[None, :]"),
        "acc += ntl.dot(x[i], w[i]) * (i % 3)",
        "acc += ntl.dot(x[i], w[i + 1])",
        "acc = ntl.maximum(acc + ntl.dot(x[i], w[i]), 0)",
    ]
    limits = ["x.shape[0]"] * 20 + ["w.shape[0]"] * 3 + ["x.shape[0] - 1"]
    results = ["acc", "acc + bias"] * 3 + ["ntl.maximum(acc + bias, 0)", "acc + y"]
    results += ["acc + bias + residual", "acc * k + residual"]
    hides_range = rng.random() < 0.04

    return [
        *["range = 3"] * hides_range,
        "acc = ntl.zeros(y.shape, dtype=ntl.float32)",
        f"for i in {'ntl.' * hides_range}range({rng.choice(limits)}):",
        f"    {rng.choice(plain * 10 + lanewise + ordered)}",
        f"y = {rng.choice(results)}",
    ]


def draw_convolutions(rng, target):
    """In one to three dims, with the channels first or last in each tensor's memory."""
    rank, (m, n, k) = rng.choice([1, 2, 2, 2, 3]), draw_tile(rng, target)
    axes = [draw_axis(rng, rank) for _ in range(rank)]
    # Such a one is a linear layer over flattened rows.
    axes = [Axis(1, 1, 1, (0, 0))] * rank if rng.random() < 0.15 else axes
    taps = math.prod(axis.window for axis in axes)
    k = max(k, 32) if taps > 4 else k
    dtype = rng.choice(["float16"] * 5 + ["float32"])
    body = draw_body(rng, dtype, k)
    sizes = (max(m // 2, 16), max(m, 32)) if rng.random() < 0.12 else ()
    arranged = arrange(rng, axes, "B" if sizes else m, n, k)
    arranged = {name: lines for name, lines in arranged.items() if mentions(body, name)}
    fill = rng.choice([0, 0, 0 if target.is_parallel else None])
    tensors = {
        name: {
            "ndim": 1 if name == "bias" else rank + 2,
            "dtype": dtype,
            "other": 1 if name in ("x", "w") and rng.random() < 0.07 else fill,
        }
        for name in [*list(arranged)[1:], "y"]
    }

    if not target.is_aot and rng.random() < 0.2:
        tensors["w"]["shape_options"] = {"constexpr": True}

    def draw_shapes(is_aligned):
        channels = rng.choice([16, 16, 32, 32, 48] if is_aligned else [1, 3, 8, 17, 24, 32])
        filters = rng.choice([n, n, 16, 2 * n, n + 8] if is_aligned else [1, 5, n, n + 3])
        each = math.ceil(channels * taps / k) * math.ceil(filters / n)
        pixels = m * min(max(MAX_STEPS // each, 1), rng.choice([1, 2, 3]))
        batch, image = rng.choice([1, 2, 2, 3]), []
        pixels //= batch

        for left, axis in zip(range(rank, 0, -1), axes):
            count = max(round(pixels ** (1 / left)) - rng.choice([0, 0, 1]), 1)
            count = 1 if left == 2 and rng.random() < 0.2 else count
            image.append(max(axis.input_size(count) + rng.randrange(axis.stride), 1))
            pixels = max(pixels // axis.output_size(image[-1]), 1)

        output = [batch, filters, *map(Axis.output_size, axes, image)]

        return {
            "x": [batch, channels, *image],
            "w": [filters, channels, *(axis.window for axis in axes)],
            "bias": [filters],
            **dict.fromkeys(["y", "residual"], output),
        }

    def draw_views(is_aligned):
        shapes, views = draw_shapes(is_aligned), {}
        orders = [range(rank + 2), [0, *range(2, rank + 2), 1]]

        for name in tensors:
            order = rng.choice(orders * 6 + [rng.sample(range(rank + 2), rank + 2)])
            order = [0] if name == "bias" else order
            views[name] = draw_strided(rng, shapes[name], order, is_aligned, (), rng.random() < 0.9)

        if "residual" in views and rng.random() < 0.3:
            return views | {"residual": views["y"], "shared": ("y", "residual")}

        # A copy of an operand would miss what earlier programs stored in it.
        is_overwritten = not target.is_parallel and rng.random() < 0.05

        return views | {"shared": ("y", rng.choice("xw")) * is_overwritten}

    calls = draw_aligned_calls(rng, target, draw_views, sizes)

    return Program(tensors, arranged, body, calls, m * n, sizes=sizes, options=draw_scheduling(rng))


FAMILIES = {draw_convolutions: 2}
