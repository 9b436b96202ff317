import dataclasses
import functools
import importlib

import ninetoothed
import pytest
import torch
from pass_support import fired
from support import DEVICE, assert_same_memory, copies, meta, strided

import ninetoothed_spec
from ninetoothed_spec.metrics import measure
from ninetoothed_spec.operators import OPERATORS

DTYPE = torch.float16 if DEVICE == "cuda" else torch.float32


def row_major(shape):
    return torch.empty(shape, device="meta").stride()


LAYOUTS = {
    "contiguous": lambda shape: (row_major(shape), 0),
    "transposed": lambda shape: (row_major(shape[::-1])[::-1], 0),
    "sliced": lambda shape: (row_major([size + 3 for size in shape]), 16),
    "stepped": lambda shape: ([2 * stride for stride in row_major(shape)], 0),
    "expanded": lambda shape: ((0, *row_major(shape)[1:]), 0),
    "misaligned": lambda shape: (row_major(shape), 1),
}

# The inputs whose first dim is the output's, which is the one that is made empty.
BATCHED = {"swiglu": (0, 1), "bmm": (0, 1), "addmm": (1,), "attention": (0, 1, 2)}

DIVISIBLE_SHAPES = {
    "add": ((2, 4, 8, 16), (2, 4, 8, 16)),
    "silu": ((4, 256),),
    "swiglu": ((2, 512), (2, 512)),
    "softmax": ((3, 1024),),
    "rms_norm": ((3, 1024), (1024,)),
    "layer_norm": ((3, 1024), (1024,), (1024,)),
    "column_sum": ((1024, 3),),
    "matmul": ((128, 64), (64, 256)),
    "bmm": ((2, 128, 64), (2, 64, 256)),
    "addmm": ((128, 256), (128, 64), (64, 256)),
    "conv2d": ((2, 32, 8, 8), (64, 32, 3, 3)),
    "max_pool2d": ((2, 4, 16, 16),),
    "rope": ((2, 4, 2, 32), (4, 16), (4, 16)),
    "attention": ((1, 2, 128, 32),) * 3,
}


def one_config(make):
    """The first configuration alone, so that both sides use it and compile once."""

    def wrapper(*args, **options):
        kernel = make(*args, **options, max_num_configs=1 if make is not ninetoothed.make else None)

        for value in kernel._launch.__globals__.values():
            if hasattr(value, "configs"):
                value.configs = value.configs[:1]

        return kernel

    return wrapper


STOCK, SPECIALIZED = one_config(ninetoothed.make), one_config(ninetoothed_spec.make)


def random_inputs(shapes, layout="contiguous"):
    inputs = [strided(shape, *LAYOUTS[layout](shape), dtype=DTYPE) for shape in shapes]

    for input in inputs:
        sizes = [n if stride else min(n, 1) for n, stride in zip(input.shape, input.stride())]
        input.as_strided(sizes, input.stride()).normal_()

    return inputs


def compare(operator, inputs, **options):
    launch = operator.prepare(*inputs, **options)
    output = strided(launch.output.shape, launch.output.stride(), dtype=DTYPE)
    args = [output if arg is launch.output else arg for arg in launch.args]
    expected = copies(args)
    dataclasses.replace(launch, args=expected).run(STOCK)
    dataclasses.replace(launch, args=args).run(SPECIALIZED)
    assert_same_memory(args, expected, tolerance=2e-3 if DEVICE == "cuda" else 0)

    if output.numel():
        assert operator.error(output, *inputs, **options) < 2e-3

    return ninetoothed_spec.explain(launch.kernel(SPECIALIZED), *args, **launch.kwargs)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", OPERATORS)
def test_matches_stock_and_torch(name, layout):
    operator = OPERATORS[name]

    assert compare(operator, random_inputs(operator.sample_shapes, layout)).hit


@pytest.mark.parametrize("name", OPERATORS)
def test_matches_on_divisible_shapes(name):
    report = compare(OPERATORS[name], random_inputs(DIVISIBLE_SHAPES[name]))

    # Padding needs its mask at any size.
    assert (measure(report.source).mask_expr_count > 0) == (name in ("conv2d", "max_pool2d"))


@pytest.mark.parametrize("name", OPERATORS)
def test_empty_input_touches_nothing(name):
    operator = OPERATORS[name]
    shapes = [
        (0, *shape[1:]) if i in BATCHED.get(name, (0,)) else shape
        for i, shape in enumerate(operator.sample_shapes)
    ]

    assert not compare(operator, random_inputs(shapes)).hit


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("attention", {"is_causal": True}),
        ("layer_norm", {"eps": 0.5}),
        ("addmm", {"beta": 0.5, "alpha": -2.0}),
        ("conv2d", {"stride": 2, "padding": 0}),
        ("max_pool2d", {"kernel_size": 2, "stride": 1, "padding": 0}),
    ],
)
def test_options(name, options):
    operator = OPERATORS[name]

    assert compare(operator, random_inputs(operator.sample_shapes), **options).hit


@pytest.mark.parametrize("divisible", [False, True])
@pytest.mark.parametrize("name", OPERATORS)
def test_three_quarters_of_the_comparisons_go(name, divisible):
    shapes = DIVISIBLE_SHAPES[name] if divisible else OPERATORS[name].sample_shapes
    launch = OPERATORS[name].prepare(*(meta(*shape) for shape in shapes))
    kernel = launch.kernel(ninetoothed_spec.make)
    report = ninetoothed_spec.explain(kernel, *launch.args, **launch.kwargs)

    assert (
        4 * measure(report.source).mask_complexity <= measure(report.stock_source).mask_complexity
    )


def test_an_operator_is_called_like_its_reference():
    x, y = random_inputs([(3, 40), (40,)])

    torch.testing.assert_close(OPERATORS["add"](x, y), x + y)


def test_a_layer_norm_leaves_a_tiles_tail_out_of_the_variance():
    x, weight, bias = random_inputs([(3, 33), (33,), (33,)])

    assert compare(OPERATORS["layer_norm"], [x.add_(8), weight, bias]).hit


def test_columns_without_rows_sum_to_zero_and_a_vector_is_refused():
    assert OPERATORS["column_sum"](*random_inputs([(0, 3)])).tolist() == [0, 0, 0]

    with pytest.raises(ValueError, match="two dims"):
        OPERATORS["column_sum"](meta(3))


def test_mismatched_factors_are_refused():
    with pytest.raises(ValueError, match=r"\(2, 3\) and \(4, 2\)"):
        OPERATORS["matmul"](meta(2, 3), meta(4, 2))


def test_a_loop_with_two_products_is_not_split():
    launch = OPERATORS["attention"].prepare(*[meta(2, 2, 45, 16)] * 3)
    source = ninetoothed_spec.explain(launch.kernel(ninetoothed_spec.make), *launch.args).source

    assert source.count("tl.dot(") == 2


@pytest.mark.parametrize(("queries", "is_causal"), [(1, False), (40, True)])
def test_heads_may_share_their_keys(queries, is_causal):
    query, key, value = random_inputs([(2, queries, 4, 16), *[(2, 2, 50, 16)] * 2])
    inputs = [query.transpose(1, 2), key[:, :, :40], value[:, :, :40]]
    operator = OPERATORS["attention"]
    output = operator.prepare(*inputs, is_causal).run(SPECIALIZED)

    assert operator.error(output, *inputs, is_causal=is_causal) < 2e-3
    assert output.transpose(1, 2).is_contiguous()


@pytest.mark.parametrize("key_heads", [0, 4, 12])
def test_heads_that_form_no_groups_are_refused(key_heads):
    with pytest.raises(ValueError, match="multiple"):
        OPERATORS["attention"](meta(1, 6, 5, 16), *[meta(1, key_heads, 5, 16)] * 2)


def test_a_decode_step_stacks_its_grouped_heads_and_shares_its_keys(regrouping):
    cache = meta(16, 2, 4096, 128)[:8, :, :2000]
    launch = OPERATORS["attention"].prepare(meta(8, 1, 12, 128).transpose(1, 2), cache, cache)
    kernel = launch.build(ninetoothed_spec.make, *launch.build_args)

    assert {"stack", "share"} <= fired(ninetoothed_spec.explain(kernel, *launch.args))


@pytest.mark.gpu
def test_attention_with_more_warps_than_its_tiles_need(monkeypatch):
    module = importlib.import_module("ninetoothed_spec.operators.attention")
    monkeypatch.setattr(module, "BLOCK_SIZE_M", 64)
    monkeypatch.setattr(module, "BLOCK_SIZE_N", 32)
    operator = module.attention
    inputs = [torch.randn(shape, device=DEVICE).half() for shape in operator.sample_shapes]
    launch = operator.prepare(*inputs)
    launch.build(functools.partial(ninetoothed_spec.make, num_warps=16))(*launch.args)

    assert operator.error(launch.output, *inputs) < 2e-3
