"""A decoder's first token, with PyTorch's operators or ntops'. ``bench_startup.py`` starts it."""

import argparse
import importlib
import json
import math
import time
import types
from typing import Any

STARTED = time.perf_counter()

import torch  # noqa: E402
import torch.nn.functional as F  # noqa: E402

LAYERS, WIDTH, HEADS, INNER, VOCABULARY, PROMPT = 6, 1536, 12, 8960, 32000, 128

EAGER = types.SimpleNamespace(
    **{name: getattr(torch, name) for name in ("mm", "add", "mul", "softmax")},
    **{name: getattr(F, name) for name in ("rms_norm", "silu", "scaled_dot_product_attention")},
)

_Layer = list[torch.Tensor]


def new_weights() -> tuple[torch.Tensor, torch.Tensor, list[_Layer], torch.Tensor]:
    """The prompt's embeddings, the norms' weight, the layers and the head."""
    torch.manual_seed(0)

    def matrix(rows: int, columns: int) -> torch.Tensor:
        return torch.randn(rows, columns, dtype=torch.float16, device="cuda") / math.sqrt(rows)

    shapes = [*[(WIDTH, WIDTH)] * 4, (WIDTH, INNER), (WIDTH, INNER), (INNER, WIDTH)]
    layers = [[matrix(*shape) for shape in shapes] for _ in range(LAYERS)]

    return matrix(PROMPT, WIDTH), 1 + matrix(WIDTH, WIDTH)[0], layers, matrix(WIDTH, VOCABULARY)


def probabilities(
    ops: Any, x: torch.Tensor, gain: torch.Tensor, layers: list[_Layer], head: torch.Tensor
) -> torch.Tensor:
    def normed(x: torch.Tensor) -> Any:
        return ops.rms_norm(x, (WIDTH,), gain, 1e-6)

    for query, key, value, output, gate, up, down in layers:
        h = normed(x)
        heads = (
            ops.mm(h, w).view(1, PROMPT, HEADS, -1).transpose(1, 2) for w in (query, key, value)
        )
        mixed = ops.scaled_dot_product_attention(*heads, is_causal=True)
        x = ops.add(x, ops.mm(mixed.transpose(1, 2).reshape(PROMPT, WIDTH), output))
        h = normed(x)
        x = ops.add(x, ops.mm(ops.mul(ops.silu(ops.mm(h, gate)), ops.mm(h, up)), down))

    result: torch.Tensor = ops.softmax(ops.mm(normed(x)[-1:], head), 1)

    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", choices=["eager", "ntops"])
    parser.add_argument("--load", help="a file from `save_cache`")
    parser.add_argument("--save", help="call `save_cache` at the end")
    parser.add_argument("--imports-only", action="store_true", help="only fill the bytecode cache")
    options, ops, start = parser.parse_args(), EAGER, time.perf_counter()

    if options.operators == "ntops":
        plugin = importlib.import_module("ninetoothed_spec")
        plugin.enable()
        ops = importlib.import_module("ntops").torch

    if options.imports_only:
        return

    imported = time.perf_counter()
    weights = new_weights()
    torch.cuda.synchronize()
    ready = time.perf_counter()

    if options.load:
        plugin.load_cache(options.load)

    found = probabilities(ops, *weights).cpu().float()
    end = time.perf_counter()

    if options.save:
        plugin.save_cache(options.save)

    expected = probabilities(EAGER, *weights).cpu().float()
    parts = {
        "torch": start - STARTED,
        "imports": imported - start,
        "weights": ready - imported,
        "token": end - ready,
    }
    times = {
        f"{name}_ms": seconds * 1000 for name, seconds in {**parts, "total": end - STARTED}.items()
    }
    print(
        json.dumps(times | {"relative_error": float((found - expected).norm() / expected.norm())})
    )


if __name__ == "__main__":
    main()
