"""A script for the commands to work on. It does not mention the library."""

import argparse
from typing import Any

import ninetoothed
import torch

BLOCK_SIZE = ninetoothed.block_size()


def arrangement(input: Any, factor: Any, output: Any) -> tuple[Any, ...]:
    return input.tile((1, BLOCK_SIZE)), factor, output.tile((1, BLOCK_SIZE))


def scale(input: Any, factor: Any, output: Any) -> "None":
    output = input * factor


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--columns", type=int, default=4099)
    columns = parser.parse_args().columns

    kernel = ninetoothed.make(arrangement, scale, [ninetoothed.Tensor(n) for n in (2, 0, 2)])
    x = torch.randn(8, columns, device="cuda")
    y = torch.empty_like(x)
    kernel(x, 2.0, y)
    torch.testing.assert_close(y, x * 2)
