"""A Llama-shaped stack with random weights: decode, prefill, and changing lengths."""

import functools
import math
import os
import random
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import host
import ninetoothed
import results
import torch
import torch.nn.functional as F
from harness import randn
from rich.console import Console
from rich.progress import track
from rich.table import Table

import ninetoothed_spec
from ninetoothed_spec import operators
from ninetoothed_spec.operators.operator import Make

LAYERS, HEADS, HEAD_WIDTH, HIDDEN = 8, 16, 128, 5632

WIDTH = HEADS * HEAD_WIDTH

CONTEXT = 512

MAX_ERROR = 1e-2

Function = Callable[..., torch.Tensor]


OPERATORS = (operators.rms_norm, operators.rope, operators.swiglu, operators.add)


@dataclass(frozen=True)
class Ops:
    """The first four differ between the contenders. The rest are PyTorch's in all."""

    norm: Function
    rope: Function
    swiglu: Function
    add: Function
    linear: Function = F.linear
    copy: Function = torch.Tensor.copy_
    attend: Function = F.scaled_dot_product_attention


def ops_of(make: Make | None) -> Ops:
    def bound(operator: operators.Operator) -> Function:
        if make is None:
            return operator.reference

        return lambda *inputs: operator.prepare(*inputs).run(make)

    return Ops(*map(bound, OPERATORS))


def with_static_buffers(run: Callable[[Ops], torch.Tensor], make: Make) -> Function:
    """As an engine decodes: outputs and views are made once, and a step only launches."""
    steps: list[Callable[[], Any]] = []

    def keep(output: torch.Tensor, function: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
        steps.append(functools.partial(function, *args, **kwargs))
        steps[-1]()

        return output

    def kernel(operator: operators.Operator, *inputs: torch.Tensor) -> torch.Tensor:
        launch = operator.prepare(*inputs)

        return keep(launch.output, launch.kernel(make), *launch.args)

    def linear(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        y = F.linear(x, weight)

        return keep(y, torch.mm, x.flatten(0, 1), weight.T, out=y.flatten(0, 1))

    def copy(target: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
        return keep(target, target.copy_, source)

    def attend(*args: Any, **options: Any) -> torch.Tensor:
        compute = functools.partial(F.scaled_dot_product_attention, *args, **options)
        y = compute()

        return keep(y, lambda: y.copy_(compute()))

    functions: list[Function] = [functools.partial(kernel, operator) for operator in OPERATORS]
    functions += [linear, copy, attend]
    output = run(Ops(*functions))

    def step() -> torch.Tensor:
        for launch in steps:
            launch()

        return output

    return step


class Layer:
    """The projections are fused, as inference engines fuse them."""

    def __init__(self) -> None:
        def weight(rows: int, columns: int) -> torch.Tensor:
            return randn(rows, columns) / math.sqrt(columns)

        self.norms = [1 + randn(WIDTH) / 10 for _ in range(2)]
        self.qkv, self.out = weight(3 * WIDTH, WIDTH), weight(WIDTH, WIDTH)
        self.gate_up, self.down = weight(2 * HIDDEN, WIDTH), weight(WIDTH, HIDDEN)
        self.cache = [randn(1, HEADS, CONTEXT + 1, HEAD_WIDTH) for _ in range(2)]
        self.slots = [cache[:, :, CONTEXT:].transpose(1, 2) for cache in self.cache]

    def __call__(self, ops: Ops, x: torch.Tensor, tables: list[torch.Tensor]) -> torch.Tensor:
        batch, length, _ = x.shape
        fused = ops.linear(ops.norm(x, self.norms[0]), self.qkv)
        q, k, v = fused.view(batch, length, 3, HEADS, HEAD_WIDTH).unbind(2)
        q, k = ops.rope(q, *tables), ops.rope(k, *tables)

        if length == 1:
            ops.copy(self.slots[0], k)
            ops.copy(self.slots[1], v)
            k, v = self.cache
        else:
            k, v = k.transpose(1, 2), v.transpose(1, 2)

        heads = ops.attend(q.transpose(1, 2), k, v, is_causal=length > 1)
        x = ops.add(x, ops.linear(heads.transpose(1, 2).reshape(x.shape), self.out))
        gate, up = ops.linear(ops.norm(x, self.norms[1]), self.gate_up).chunk(2, -1)

        return ops.add(x, ops.linear(ops.swiglu(gate, up), self.down))


def contenders(
    layers: list[Layer], batch: int, length: int, is_static: bool = False
) -> dict[str, Function]:
    positions = torch.arange(length, device="cuda") + CONTEXT * (length == 1)
    angles = positions[:, None] / torch.logspace(0, 4, HEAD_WIDTH // 2, device="cuda")
    tokens, tables = randn(batch, length, WIDTH), [angles.sin().half(), angles.cos().half()]

    def forward(ops: Ops) -> torch.Tensor:
        return functools.reduce(lambda x, layer: layer(ops, x, tables), layers, tokens)

    def contender(make: Make | None) -> Function:
        if is_static and make is not None:
            return with_static_buffers(forward, make)

        return functools.partial(forward, ops_of(make))

    makes = {"baseline": ninetoothed.make, "submitted": ninetoothed_spec.make, "eager": None}

    return {name: contender(make) for name, make in makes.items()}


def check(runs: dict[str, Function]) -> dict[str, float]:
    outputs = {name: run().float() for name, run in runs.items()}
    expected = outputs.pop("eager")
    errors = {name: float((y - expected).norm() / expected.norm()) for name, y in outputs.items()}

    if not all(error < MAX_ERROR for error in errors.values()):
        raise SystemExit(f"The outputs differ from eager PyTorch's by {errors}.")

    return errors


def steady(calls: int, *setting: Any) -> dict[str, Any]:
    runs = contenders(*setting)

    return {"relative_errors": check(runs), **host.race(runs, calls, rounds=7)}


def changing(layers: list[Layer], count: int) -> dict[str, Any]:
    """The first pass at each length, with whatever tuning and compiling it takes."""
    lengths = random.Random(0).sample(range(17, 1024), count)
    samples: dict[str, list[float]] = {}

    for length in lengths:
        runs = contenders(layers, 1, length)
        # PyTorch plans each new shape once, and would charge whoever came first.
        runs["eager"]()

        for name, run in runs.items():
            samples.setdefault(name, []).append(host.elapsed_ms(run))

        errors = check(runs)

    return {"lengths": lengths, "relative_errors": errors, **host.summary(samples)}


@torch.inference_mode()
def main() -> None:
    parser = results.new_parser(__doc__)
    parser.add_argument("--lengths", type=int, default=8, help="stock takes seconds for each")
    options = parser.parse_args()
    results.require_gpu()
    document = results.Results("Model", options.output)
    layers = [Layer() for _ in range(LAYERS)]
    phases = {
        "decode": functools.partial(steady, 30, layers, 1, 1),
        "decode, static buffers": functools.partial(steady, 30, layers, 1, 1, True),
        "prefill, 8x2048": functools.partial(steady, 3, layers, 8, 2048),
        "changing lengths": functools.partial(changing, layers, options.lengths),
    }
    table = Table("Phase", "Stock", "Spec", "Eager", "Speed-up", title="One pass (ms)")

    for name, phase in track(phases.items(), "Measuring", console=Console(stderr=True)):
        document.add(row := {"name": name, **phase()})
        times = (row[f"{side}_runtime_ms"] for side in ("baseline", "submitted", "eager"))
        table.add_row(name, *(f"{number:.2f}" for number in (*times, row["speedup"])))

    Console().print(table)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["NINETOOTHED_SPEC_CACHE_DIR"]:
        main()
