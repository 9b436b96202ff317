"""Reviews a kernel, and has the arrangements and applications that the findings' tests share."""

import ninetoothed.language as ntl
import torch
from ninetoothed import Tensor
from support import DEVICE

import ninetoothed_spec
from ninetoothed_spec.workbench.review import QUICK, review_of
from ninetoothed_spec.workbench.subject import Subject

LOWEST = float("-inf")


def new(*shape, low=-1.0, dtype=torch.float32):
    return torch.empty(shape, device=DEVICE).uniform_(low, 1).to(dtype)


def reviewed(arrangement, application, *args, fills=(), depth=QUICK, accepted=(), **keywords):
    """:param fills: Those of the first tensors."""
    tensors = [
        Tensor(
            getattr(value, "ndim", 0),
            other=fill,
            jagged_dim=1 if getattr(value, "is_nested", False) else None,
        )
        for value, fill in zip(args, [*fills, *[None] * len(args)])
    ]
    kernel = ninetoothed_spec.make(arrangement, application, tensors)
    arguments = kernel.runner.check(args, keywords).arguments

    return review_of(Subject("kernel", kernel, arguments, 1), depth, accepted)


def found(*args, **keywords):
    review = reviewed(*args, **keywords)

    assert not review.gaps

    return [(f["status"], f["kind"], f["argument"], f["element"]) for f in review.findings]


def rows(*tensors, size=16):
    def arrange(tensor):
        arranged = tensor.tile((1, size)).tile((1, -1))
        arranged.dtype = arranged.dtype.squeeze(0)
        arranged.dtype.dtype = arranged.dtype.dtype.squeeze(0)

        return arranged

    return tuple(map(arrange, tensors))


def row_and_result(x, y):
    return x.tile((1, 16)), y.tile((1, 1))


def add(x, bias, y):
    y = x + bias


def row_max(x, y):
    y = ntl.max(x)
