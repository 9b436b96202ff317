"""Memory over many shapes, and pass time against the size of the source. Needs no GPU."""

import argparse
import gc
import inspect
import json
import os
import pathlib
import runpy
import sys
import tempfile
import time
from typing import Any
from unittest import mock

os.environ["TRITON_INTERPRET"] = "1"

import ninetoothed
import torch
from rich.progress import track

import ninetoothed_spec
from ninetoothed_spec.operators import OPERATORS, Launch, add, attention
from ninetoothed_spec.runtime.handle import Handle
from ninetoothed_spec.runtime.launch import Bound
from ninetoothed_spec.runtime.runner import Runner
from ninetoothed_spec.stock import cpu, hook
from ninetoothed_spec.stock.generate import generate
from ninetoothed_spec.stock.identity import identity_of
from ninetoothed_spec.workbench.document import header


def live_blocks_over_shapes(count: int) -> list[dict[str, Any]]:
    """Everything of a call but the launch itself runs."""
    samples = []
    kernel = add.prepare(*[torch.empty(1, 1, 1)] * 2).kernel(ninetoothed_spec.make)
    start = time.perf_counter()

    with mock.patch.object(Bound, "run", lambda self, call: None):
        for index in track(range(1, count + 1), "Shapes"):
            x = torch.empty((1 + index % 7, index, 48), device="meta")
            kernel(x, x, x)

            if index % (count // 10) == 0:
                gc.collect()
                seconds = time.perf_counter() - start
                samples.append(
                    {"shapes": index, "live_blocks": sys.getallocatedblocks(), "seconds": seconds}
                )

    return samples


def pass_time(copies: int, folder: pathlib.Path) -> dict[str, Any]:
    """Attention, with its body written ``copies`` times."""
    launch = attention.prepare(*[torch.empty((2, 4, 200, 64), device="meta")] * 3, is_causal=True)

    def make_longer(arrangement: Any, application: Any, *args: Any, **options: Any) -> Any:
        head, body = inspect.getsource(application).split('-> "None":\n')
        path = folder / f"attention_{copies}.py"
        path.write_text(
            f"from typing import Any\nimport ninetoothed.language as ntl\n{head}:\n{body * copies}"
        )

        return ninetoothed.make(
            arrangement, runpy.run_path(str(path))[application.__name__], *args, **options
        )

    return {"copies": copies, **first_variant(launch, make_longer)}


def operator_time(name: str) -> dict[str, Any]:
    operator = OPERATORS[name]
    launch = operator.prepare(*(torch.empty(s, device="meta") for s in operator.sample_shapes))

    return {"name": name, **first_variant(launch, ninetoothed.make)}


def first_variant(launch: Launch, make: Any) -> dict[str, Any]:
    """All that the library adds between stock's generator and Triton's compiler, at best."""
    with hook.install(generate):
        stock = launch.build(make, *launch.build_args)

    times = []

    for _ in range(3):
        start = time.perf_counter()
        report = ninetoothed_spec.explain(
            Handle(Runner(stock, None, identity_of(stock, None), written=frozenset())),
            *launch.args,
            **launch.kwargs,
        )
        times.append(time.perf_counter() - start)

    return {"source_bytes": len(stock.text), "seconds": min(times), "hit": report.hit}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=pathlib.Path, help="write the results here as JSON")
    options = parser.parse_args()
    cpu.prepare()
    # Otherwise a second run would find its programs on disk.
    os.environ["NINETOOTHED_SPEC_CACHE_MIB"] = "0"

    with tempfile.TemporaryDirectory() as folder:
        passes = [pass_time(n, pathlib.Path(folder)) for n in track((1, 2, 5, 10, 25), "Passes")]

    document = header(benchmark="Limits")
    document["hardware"]["cores"] = os.cpu_count()
    document |= {
        "operators": [operator_time(name) for name in track(OPERATORS, "Operators")],
        "passes": passes,
        "memory": live_blocks_over_shapes(100_000),
    }
    text = json.dumps(document, indent=2)
    print(text)

    if options.output is not None:
        options.output.write_text(text + "\n")


if __name__ == "__main__":
    main()
