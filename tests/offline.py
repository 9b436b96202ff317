"""Compiles kernels for an H100 with no GPU. Run it with the interpreter off."""

import re


def compiled(kernel, *args, **kwargs):
    bound, _ = kernel.runner.preview(args, kwargs)

    return bound.compile(kernel.runner.binder.bind(args, kwargs))


def ptx_of(kernel, *args, **kwargs):
    return compiled(kernel, *args, **kwargs).asm["ptx"]


def summary(ptx):
    return {
        "divisions": len(re.findall(r"\b(?:div|rem)\.[su]\d+", ptx)),
        "vector_loads": len(re.findall(r"ld\.global\S*\.v[248]", ptx)),
        "scalar_loads": len(re.findall(r"ld\.global(?!\S*\.v[248])", ptx)),
    }
