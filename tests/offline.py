"""Compiles kernels for an H100 with no GPU. Run it with the interpreter off."""

import re


def compiled(kernel, *args, **kwargs):
    plan, _ = kernel.preview(args, kwargs)
    values = kernel._binder.bind(args, kwargs).values + plan.numbers

    return plan.function.warmup(
        *(values[position] for position in plan.positions),
        grid=(1,),
        num_warps=plan.config.num_warps,
        num_stages=plan.config.num_stages,
    )


def ptx_of(kernel, *args, **kwargs):
    return compiled(kernel, *args, **kwargs).asm["ptx"]


def summary(ptx):
    return {
        "divisions": len(re.findall(r"\b(?:div|rem)\.[su]\d+", ptx)),
        "vector_loads": len(re.findall(r"ld\.global\S*\.v[248]", ptx)),
        "scalar_loads": len(re.findall(r"ld\.global(?!\S*\.v[248])", ptx)),
    }
