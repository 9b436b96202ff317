"""Products and attention with small tiles, under limits that tiny calls reach."""

import contextlib
from unittest import mock

import ninetoothed.language as ntl
import torch
from fuzz.choices import LOWEST, limited_products
from fuzz.compare import treated_as
from fuzz.shortcuts import shortcuts
from ninetoothed import Tensor
from support import DEVICE, Pair, regrouped, strided, tensor

from ninetoothed_spec.operators import linear, windows

FEW, MANY = 2, 64
"""Multiprocessors. With few, a tiny call has programs enough; with many, its loops are shared."""


@contextlib.contextmanager
def on_a_gpu_of(multiprocessors, limits=(), **device):
    """Make kernels within it, and call them there."""
    with (
        treated_as("large"),
        regrouped(),
        shortcuts() if DEVICE == "cpu" else contextlib.nullcontext(),
        limited_products(LOWEST | dict(limits), multiprocessors=multiprocessors, **device),
    ):
        yield


@contextlib.contextmanager
def tiles_of(rows=16, columns=16, depth=16):
    sizes = {"BLOCK_SIZE_M": rows, "BLOCK_SIZE_N": columns, "BLOCK_SIZE_K": depth}

    with mock.patch.multiple(linear, **sizes):
        yield


def matmul(application=linear.matmul_kernel, ndim=2, count=3, other=0, rows=16, **options):
    with tiles_of(rows):
        tensors = [Tensor(ndim, other=other) for _ in range(count)]

        return Pair(linear.arrangement, application, tensors, **{"num_warps": 4} | options)


def conv2d(application=windows.conv2d_kernel, stride=1, padding=1, **options):
    with tiles_of(), mock.patch.multiple(windows, STRIDE=stride, PADDING=padding):
        tensors = [Tensor(4, other=0) for _ in range(3)]

        return Pair(windows.conv2d_arrangement, application, tensors, **options)


def whole(*shape, strides=None, dtype=torch.float16):
    """Small integers, whose products add up exactly in any order."""
    return tensor(torch.randint(-3, 4, shape), strides, dtype)


def result(*shape, strides=None):
    return strided(shape, strides)


def attend(query, key, value, output, totals, window):
    """Each query sees the ``window`` keys up to its own, counted from the last of both."""
    for head in range(query.shape[0]):
        q = query[head]
        sums = ntl.zeros(q.shape, dtype=ntl.float32)
        total = ntl.zeros((q.shape[0],), dtype=ntl.float32)
        peak = ntl.full((q.shape[0],), float("-inf"), dtype=ntl.float32)
        own = query[head].offsets(-2) + key.source.shape[-2] - query.source.shape[-2]

        for j in range(key.shape[0]):
            places = key[j].offsets(-2)[None, :]
            scores = ntl.dot(q, ntl.trans(key[j]))
            scores = ntl.where(places < key.source.shape[-2], scores, float("-inf"))
            is_seen = (places <= own[:, None]) & (places > own[:, None] - window)
            scores = ntl.where(is_seen, scores, float("-inf"))
            new_peak = ntl.maximum(peak, ntl.max(scores, 1))
            shift = ntl.where(new_peak == float("-inf"), 0.0, new_peak)
            weights = ntl.exp2(scores - shift[:, None])
            decay = ntl.exp2(peak - shift)
            sums = sums * decay[:, None] + ntl.dot(weights.to(q.dtype), value[j])
            total = total * decay + ntl.sum(weights, 1)
            peak = new_peak

        output[head] = sums
        totals[head] = total[:, None] + 0.0 * sums


def attend_unguarded(query, key, value, output, totals, window):
    """As ``attend``, but a row whose first tile has no key becomes NaN."""
    for head in range(query.shape[0]):
        q = query[head]
        sums = ntl.zeros(q.shape, dtype=ntl.float32)
        total = ntl.full((q.shape[0],), 1, dtype=ntl.float32)
        peak = ntl.full((q.shape[0],), float("-inf"), dtype=ntl.float32)
        own = query[head].offsets(-2) + key.source.shape[-2] - query.source.shape[-2]

        for j in range(key.shape[0]):
            places = key[j].offsets(-2)[None, :]
            is_seen = (places <= own[:, None]) & (own[:, None] - places < window)
            scores = ntl.where(is_seen, ntl.dot(q, ntl.trans(key[j])), float("-inf"))
            new_peak = ntl.maximum(peak, ntl.max(scores, 1))
            weights = ntl.exp2(scores - new_peak[:, None])
            decay = ntl.exp2(peak - new_peak)
            sums = sums * decay[:, None] + ntl.dot(weights.to(q.dtype), value[j])
            total = total * decay + ntl.sum(weights, 1)
            peak = new_peak

        output[head] = sums
        totals[head] = total[:, None] + ntl.zeros_like(sums)


def grouped_heads(rows):
    def arrange(query, key, value, output, totals, window):
        def heads(argument):
            arranged = argument.tile((1, rows, 16)).tile((query.shape[0] // key.shape[0], 1, 1))
            arranged.dtype = arranged.dtype.squeeze((1, 2))
            arranged.dtype.dtype = arranged.dtype.dtype.squeeze(0)

            return arranged

        def sequence(argument):
            arranged = argument.tile((1, 16, 16)).tile((1, -1, 1))
            arranged = arranged.expand((-1, queries.shape[1], -1))
            arranged.dtype = arranged.dtype.squeeze((0, 2))
            arranged.dtype.dtype = arranged.dtype.dtype.squeeze(0)

            return arranged

        queries = heads(query)

        return queries, sequence(key), sequence(value), heads(output), heads(totals), window

    return arrange


def attention(application=attend, rows=16, **options):
    tensors = [*(Tensor(3, other=0) for _ in range(5)), Tensor(0)]

    return Pair(grouped_heads(rows), application, tensors, **{"num_warps": 4} | options)


def attention_call(queries, keys, window=2**20, heads=1, key_heads=1):
    """The scores are small integers, so that the weights are powers of 2 and add up exactly."""
    query = tensor(torch.eye(16)[torch.randint(16, (heads, queries))], dtype=torch.float16)
    key, value = (whole(key_heads, keys, 16) for _ in range(2))

    return query, key, value, result(heads, queries, 16), result(heads, queries, 16), window
