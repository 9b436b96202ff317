"""Fourteen example operators, each with a PyTorch reference.

Applications are annotated ``-> "None"``, because NineToothed deletes the text ``None:``
from the source that it generates.
"""

from ninetoothed_spec.operators.attention import attention
from ninetoothed_spec.operators.columns import column_sum
from ninetoothed_spec.operators.elementwise import add, silu, swiglu
from ninetoothed_spec.operators.linear import addmm, bmm, matmul
from ninetoothed_spec.operators.operator import Launch, Operator
from ninetoothed_spec.operators.rope import rope
from ninetoothed_spec.operators.rows import layer_norm, rms_norm, softmax
from ninetoothed_spec.operators.windows import conv2d, max_pool2d

OPERATORS = {
    operator.name: operator
    for operator in (
        *(add, silu, swiglu, softmax, rms_norm, layer_norm, column_sum),
        *(matmul, bmm, addmm, conv2d, max_pool2d, rope, attention),
    )
}

__all__ = [
    "OPERATORS",
    "Launch",
    "Operator",
    "add",
    "addmm",
    "attention",
    "bmm",
    "column_sum",
    "conv2d",
    "layer_norm",
    "matmul",
    "max_pool2d",
    "rms_norm",
    "rope",
    "silu",
    "softmax",
    "swiglu",
]
