"""Each form of product at real tiles, warps and stages, against PyTorch.

``PYTHONPATH=tests python -m fuzz.forms --count 400 --jobs 16``. The fuzzer's own tiles are too
small for some of the instructions that Triton has miscompiled.
"""

import argparse
import collections
import contextlib
import importlib
import multiprocessing
import os
import pathlib
import random
import tempfile
import time
from unittest import mock

import ninetoothed
import torch
import torch.nn.functional as F
from product_support import on_a_gpu_of, tiles_of
from support import DEVICE
from triton.runtime.errors import OutOfResources

import ninetoothed_spec
from fuzz.long import listed, save
from ninetoothed_spec import operators
from ninetoothed_spec.compat.compiling import ASSEMBLER_ERRORS

ATTENTION = importlib.import_module("ninetoothed_spec.operators.attention")

TOLERANCES = {torch.float16: 4e-3, torch.bfloat16: 3e-2, torch.float32: 1e-2}
"""Of the largest result. A product of float32 has the precision of tf32."""


def draw_matmul(rng, new):
    m, n = rng.choice([3, 200, 520]), rng.choice([136, 520])
    k = rng.choice([64, 328, 1024])
    x, z = (new(*s[::-1]).T if rng.random() < 0.4 else new(*s) for s in ((m, k), (k, n)))

    if rng.random() < 0.3:
        return operators.addmm, (new(n), x, z), torch.addmm

    return operators.matmul, (x, z), torch.mm


def draw_convolution(rng, new):
    channels = rng.choice([32, 72, 128])
    inputs = new(2, channels, 13, 16), new(136, channels, 3, 3)

    if rng.random() < 0.5:
        inputs = [each.contiguous(memory_format=torch.channels_last) for each in inputs]

    return operators.conv2d, inputs, lambda x, w: F.conv2d(x, w, padding=1)


def draw_attention(rng, new):
    width, keys = rng.choice([32, 64, 128]), rng.choice([512, 700])
    queries, is_causal = rng.choice(
        [(1, False), (9, False), (keys, False), (keys, True), (keys, True)]
    )
    inputs = new(1, 3, queries, width), new(1, 3, keys, width), new(1, 3, keys, width)

    def reference(query, key, value, is_causal):
        return F.scaled_dot_product_attention(query, key, value, is_causal=is_causal)

    return operators.attention, (*inputs, is_causal), reference


def check(seed):
    """The passes that fired, and what went wrong."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    dtype = rng.choice(
        [torch.float16] * 3 + [torch.bfloat16] * 2 * (DEVICE == "cuda") + [torch.float32]
    )
    draw = rng.choice([draw_matmul] * 3 + [draw_convolution] + [draw_attention] * 4)
    operator, inputs, reference = draw(rng, lambda *s: torch.randn(s, dtype=dtype).to(DEVICE))
    rows, columns = rng.choice([32, 64, 64, 128, 128, 256]), rng.choice([32, 64, 128, 128, 256])
    warps = rng.choice([n for n in (1, 2, 4, 4, 4, 8, 8, 8, 16) if rows * columns <= 8192 * n])
    depth, stages = rng.choice([32, 64, 128]), rng.choice([1, 2, 3, 3, 4, 5])
    text = f"{operator.name} {dtype}, {rows}x{columns}x{depth}, {warps} warps, {stages} stages"
    launch = operator.prepare(*inputs)

    def make(*parts, **_):
        return ninetoothed_spec.make(*parts, num_warps=warps, num_stages=stages)

    with (
        on_a_gpu_of(rng.choice([2, 2, 132])),
        tiles_of(rows, columns, depth),
        mock.patch.multiple(ATTENTION, BLOCK_SIZE_M=rows, BLOCK_SIZE_N=columns),
    ):
        kernel = launch.build(make, *launch.build_args)
        launch.output.fill_(torch.nan)

        try:
            kernel(*launch.args, **launch.kwargs)
        except (OutOfResources, *ASSEMBLER_ERRORS):
            return ["too large"], None

        remarks = ninetoothed_spec.explain(kernel, *launch.args, **launch.kwargs).remarks

    expected = reference(*(t.cpu().double() if torch.is_tensor(t) else t for t in inputs))
    error = float((launch.output.cpu() - expected).abs().max() / expected.abs().max())
    fired = sorted({remark.pass_name for remark in remarks if remark.fired})

    return fired, None if error < TOLERANCES[dtype] else f"{text}: error {error:.2g} with {fired}"


def attempt(seed):
    # Stock reads half a file if two processes write one text, which holds this counter.
    ninetoothed.Tensor.num_instances = seed * 10**4

    try:
        return seed, *check(seed)
    except Exception as error:
        return seed, [], f"{type(error).__name__}: {str(error)[-300:]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0, help="of the first kernel")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument("--output", type=pathlib.Path, help="write the counts here as JSON")
    options, start = parser.parse_args(), time.time()
    seeds = range(options.seed, options.seed + options.count)
    fired, findings, kernels = collections.Counter(), [], 0

    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        os.environ |= {"NINETOOTHED_SPEC": "strict", "NINETOOTHED_SPEC_CACHE_DIR": folder}
        each = map

        if options.jobs > 1:
            each = stack.enter_context(
                multiprocessing.get_context("spawn").Pool(options.jobs)
            ).imap_unordered

        for seed, names, message in each(attempt, seeds):
            kernels += 1
            fired.update(names)

            if message:
                findings.append({"seed": seed, "message": message})
                print(f"Seed {seed} failed: {message}", flush=True)

            if time.time() > start + options.seconds:
                break

    print(f"{kernels} kernels, {len(findings)} failures: {listed(fired)}")

    if options.output is not None:
        row = {"name": "forms", "seed": options.seed, "kernels": kernels, "failures": len(findings)}
        save(row | {"fired": fired, "findings": findings}, options.output)

    raise SystemExit(bool(findings))


if __name__ == "__main__":
    main()
