"""Runs the command in this process."""

import json
import textwrap
from typing import NamedTuple

from ninetoothed_spec.cli import main

HEAD = """
import sys

import ninetoothed
import ninetoothed.language as ntl
import torch
from ninetoothed import Tensor


def flat(*tensors):
    return tuple(t.flatten().tile((64,)) if t.ndim else t for t in tensors)


def made(application, *ranks, arrangement=flat):
    return ninetoothed.make(arrangement, application, [Tensor(rank) for rank in ranks])


def new(*shape):
    return torch.randn(shape, device="cuda")


def double(x, y):
    y = x * 2
"""

DOUBLE = "made(double, 2, 2)(new(5, 21), new(5, 21))"


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def document(self):
        return json.loads(self.out)

    @property
    def rows(self):
        return self.document["results"]


class Terminal:
    def __init__(self, folder, capture):
        self._folder = folder
        self._capture = capture

    def script(self, text, name="script.py"):
        (self._folder / name).write_text(f"{HEAD}\n\n{textwrap.dedent(text)}\n")

        return name

    def __call__(self, *arguments):
        try:
            status = main(arguments)
        except SystemExit as stop:
            status = stop.code

        return Result(status, *self._capture.readouterr())
