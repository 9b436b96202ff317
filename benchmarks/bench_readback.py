"""A fused add and RMS norm that reads its own output back, beside stock and PyTorch, in fp16."""

import functools
import itertools
import statistics
from collections.abc import Callable
from typing import Any

import ninetoothed
import ninetoothed.language as ntl
import results
import torch
import torch.nn.functional as F
from harness import MAX_ERROR, ROUNDS, randn
from rich.console import Console
from rich.progress import track
from rich.table import Table

import ninetoothed_spec
from ninetoothed_spec.operators.rows import arrangement
from ninetoothed_spec.workbench.timing import gpu_ms

EPS = 1e-5

SHAPES = ((8192, 1001), (8192, 1024), (8192, 4096), (4096, 5001), (4096, 8192))

_Pair = tuple[torch.Tensor, torch.Tensor]


def add_rms_norm(
    input: Any, residual: Any, weight: Any, eps: Any, total: Any, output: Any
) -> "None":
    for i in range(input.shape[0]):
        total[i] = input[i] + residual[i]

    squares = ntl.zeros(input.dtype.shape, dtype=ntl.float32)

    for i in range(input.shape[0]):
        x = ntl.cast(total[i], ntl.float32)
        squares += x * x

    scale = ntl.rsqrt(ntl.sum(squares) / input.source.shape[-1] + eps)

    for i in range(input.shape[0]):
        output[i] = total[i] * scale * weight[i]


def reference(input: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor) -> _Pair:
    total = input + residual

    return total, F.rms_norm(total, total.shape[-1:], weight, EPS)


def launcher(make: Callable[..., Any]) -> Callable[..., _Pair]:
    tensors = [ninetoothed.Tensor(rank, other=0) for rank in (2, 2, 2, 0, 2, 2)]
    kernel = make(arrangement, add_rms_norm, tensors)

    def launch(input: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor) -> _Pair:
        total, output = torch.empty_like(input), torch.empty_like(input)
        kernel(input, residual, weight.expand_as(input), EPS, total, output)

        return total, output

    return launch


def measure(shape: tuple[int, int], kernels: dict[str, Callable[..., _Pair]]) -> dict[str, Any]:
    inputs = (randn(*shape), randn(*shape), randn(shape[1]))
    functions = {**kernels, "eager": reference, "compiled": torch.compile(reference, dynamic=False)}
    contenders = {name: functools.partial(f, *inputs) for name, f in functions.items()}
    expected = torch.stack(reference(*(input.float() for input in inputs)))
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    errors = {}

    for name, run in contenders.items():
        # The next call gets this memory, where a result from tuning would hide a race.
        for tensor in run():
            tensor.fill_(float("nan"))

        del tensor
        errors[name] = float((torch.stack(run()) - expected).norm() / expected.norm())

        # Nothing orders stock's accesses, so its error is recorded and not judged.
        if name != "baseline" and not errors[name] < MAX_ERROR:
            raise SystemExit(f"{shape}: `{name}` is off by {errors[name]:.2g}.")

    for _, (name, run) in itertools.product(range(ROUNDS), contenders.items()):
        samples[name].append(gpu_ms(run))

    times = {f"{name}_runtime_ms": statistics.median(ms) for name, ms in samples.items()}

    return {
        "name": "x".join(map(str, shape)),
        **times,
        "speedup": times["baseline_runtime_ms"] / times["submitted_runtime_ms"],
        "relative_errors": errors,
        "rounds_ms": samples,
    }


def main() -> None:
    options = results.new_parser(__doc__).parse_args()
    results.require_gpu()
    document = results.Results("Read-back", options.output)
    kernels = {"baseline": launcher(ninetoothed.make), "submitted": launcher(ninetoothed_spec.make)}
    table = Table("Shape", "Stock", "Spec", "Eager", "Compiled", title="Add and RMS norm (µs)")

    for shape in track(SHAPES, "Measuring", console=Console(stderr=True)):
        document.add(row := measure(shape, kernels))
        table.add_row(
            row["name"], *(f"{row[f'{n}_runtime_ms'] * 1000:.1f}" for n in row["rounds_ms"])
        )

    Console().print(table)


if __name__ == "__main__":
    main()
