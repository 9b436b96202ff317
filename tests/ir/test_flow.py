"""Names resolve as Triton resolves them, and a rewrite does not depend on a spelling."""

import ast
import pathlib
import sys

import ninetoothed.language as ntl
import pytest
import torch
import triton
from fuzz.compare import treated_as
from kernels import tensors, tiles_of
from ninetoothed import Tensor
from support import Pair, application_of, counting, flat, meta, strided, tensor, tiled

import ninetoothed_spec
from ninetoothed_spec import explain, make
from ninetoothed_spec.ir.flow import Kind
from ninetoothed_spec.operators import linear
from ninetoothed_spec.runtime.probe import Probe


def fired(report):
    return {remark.pass_name for remark in report.remarks if remark.fired}


def test_no_pass_reads_syntax():
    for path in (pathlib.Path(ninetoothed_spec.__file__).parent / "passes").glob("*.py"):
        imports = (
            n
            for n in ast.walk(ast.parse(path.read_text()))
            if isinstance(n, ast.alias | ast.ImportFrom)
        )
        names = {getattr(node, "module", None) or node.name for node in imports}

        assert not names & {"ast", "ninetoothed_spec.ir.syntax"}, path.name


@pytest.mark.parametrize("name", ["max", "min", "float"])
def test_a_helper_hides_the_builtin_of_its_name(tmp_path, name):
    helper = f"@triton.jit\ndef {name}(v):\n    return triton.language.max(v, 1, keep_dims=True)\n"
    application = application_of(tmp_path, "x, y", f"y = x - {name}(x)", before=helper)
    x, y = counting(16, 16).T, strided((16, 16))
    make(tiled(1, 16), application, tensors(2, 2))(x, y)

    assert torch.equal(y, x - x.amax(1, keepdim=True))


def test_a_helper_named_min_bounds_no_loop(tmp_path):
    helper = "@triton.jit\ndef min(a, b):\n    return a + b\n"
    lines = [
        "total = x[0] * 0",
        "for i in range(min(x.shape[0], 1)):",
        "    total += x[i]",
        "y = total",
    ]
    y = strided((4,))
    make(
        tiles_of(4), application_of(tmp_path, "x, y", *lines, before=helper), tensors(1, 1, other=0)
    )(counting(8), y)

    assert y.tolist() == [6, 8, 10, 12]


@triton.jit
def unrelated(pointer):
    triton.language.store(pointer, 0)


def carried(x, y):
    total = ntl.zeros((4,), ntl.float32)
    unused = 0

    for i in range(x.shape[0]):
        step = x[i]
        unused = i

        if i > 0:
            total += step

    y = total


def test_a_flow_has_the_merges_that_are_read_and_their_shapes():
    kernel = make(tiles_of(4), carried, tensors(1, 1))
    rewritten = Probe(kernel, (meta(8), meta(4)), {}).variant().kernel
    merges = [value for value in rewritten.flow.values if value.kind is Kind.MERGE]

    assert [(merge.name, merge.shape) for merge in merges] == [("total", (4,))] * 2
    assert merges[1] in merges[0].operands and not rewritten.helpers
    assert all(None not in access.coordinates for access in rewritten.accesses)


PRODUCTS = [
    ["total += ntl.dot(input[k].to(ntl.float16), other[k])"],
    ["x = input[k].to(ntl.float16)", "total += ntl.dot(x, other[k])"],
    [
        "x = input[k]",
        "x = ntl.cast(x, ntl.float16)",
        "z = x",
        "total = ntl.dot(z, other[k], total)",
    ],
    ["pair = (input[k], other[k])", "total += ntl.dot(*pair)"],
    ["x, z = input[k], other[k]", "total += ntl.dot(other=z, input=x)"],
]


@pytest.mark.parametrize("step", PRODUCTS)
def test_every_spelling_of_a_product_is_padded(tmp_path, monkeypatch, step):
    for dim in "MNK":
        monkeypatch.setattr(linear, f"BLOCK_SIZE_{dim}", 64)

    lines = ["total = ntl.zeros(output.shape, ntl.float32)", "for k in range(input.shape[0]):"]
    lines += [*(f"    {line}" for line in step), "output = total"]
    kernel = make(
        linear.arrangement,
        application_of(tmp_path, "input, other, output", *lines),
        tensors(2, 2, 2),
    )
    report = explain(kernel, meta(2048, 2049), meta(2049, 2048), meta(2048, 2048))

    assert "padding" in fired(report)


@pytest.mark.parametrize(
    "lines",
    [
        ["y = ntl.maximum(x, 3.0) * 2"],
        ["low: ntl.constexpr = 3.0", "y = ntl.mul(y=2, x=ntl.maximum(x, low))"],
        ["pair = (x, 3.0)", "v = ntl.maximum(*pair)", "v += v", "y = v"],
        ["pair = (3.0, x)", "y = ntl.where(pair[1] > pair[0], pair[1], pair[0]) * 2"],
    ],
)
def test_every_spelling_of_lanewise_work_is_retiled(tmp_path, lines):
    pair = Pair(flat(8), application_of(tmp_path, "x, y", *lines), tensors(2, 2))

    assert "retile" in fired(pair(counting(5, 4).T, strided((4, 5))))


@pytest.mark.parametrize(
    "lines",
    [
        ["y = ntl.where(x.offsets(0) < x.source.shape[0], x, 0.0)"],
        [
            "n = x.source.shape[0]",
            "at = x.offsets(0)",
            "y = ntl.where(y=0.0, x=x, condition=n > at)",
        ],
        [
            "inside = x.offsets(0) < x.source.shape[0]",
            "for i in range(2):",
            "    y = ntl.where(inside, x, 0.0)",
        ],
    ],
)
def test_every_spelling_of_a_condition_is_dropped(tmp_path, lines):
    pair = Pair(flat(8), application_of(tmp_path, "x, y", *lines), tensors(1, 1))

    assert "conditions" in fired(pair(counting(16), strided((16,))))


def one_name_for_two_indices(x, y):
    total = x[0] * 0
    j = 1

    for i in range(x.shape[0]):
        total += x[j]
        j = i + 1

    for i in range(x.shape[0]):
        j = x.shape[0] - 1 - i
        total = total * 2 + x[j]

    y = total


def test_an_index_is_known_until_its_name_is_bound_again():
    pair = Pair(tiles_of(4), one_name_for_two_indices, tensors(1, 1, other=0))
    loads = [
        line for line in pair(counting(12), strided((4,))).source.splitlines() if "load(" in line
    ]

    assert ["mask=" in line for line in loads] == [False, True, False]


@pytest.mark.parametrize("step", ["v{n} = v{m} * 3 + 1", "v{n} = v{m}", "n{n} = n{m} + n{m}"])
def test_planning_takes_work_in_proportion_to_the_source(tmp_path, step):
    def calls(count):
        chain = (step.format(n=n, m=n - 1) for n in range(1, count + 1))
        last = f"y = x + {step[0]}{count}"
        application = application_of(
            tmp_path, "x, y", "v0 = x", "n0 = x.source.shape[0]", *chain, last
        )
        kernel, total = make(flat(16), application, tensors(2, 2)), 0

        def count_call(frame, event, argument):
            nonlocal total
            total += 1

        sys.setprofile(count_call)

        try:
            with treated_as("large"):
                assert explain(kernel, meta(64, 64).T, meta(64, 64)).hit
        finally:
            sys.setprofile(None)

        return total

    assert calls(200) < 5 * calls(50)


DEAD = [
    ["if flag:", "    raise ValueError(f'no {flag}')"],
    [
        "if flag == 2 or flag > 0 and k > 0:",
        "    try:",
        "        y = 0.0",
        "    finally:",
        "        pass",
    ],
    ["if flag is None or flag < 0:", "    f = lambda v: v", "    y = f(x)"],
    ["if not flag:", "    y = x + 1", "    return"],
]


@pytest.mark.parametrize("lines", DEAD)
def test_a_branch_that_is_never_taken_may_hold_anything(tmp_path, lines):
    application = application_of(tmp_path, "x, y, flag, k", *lines, "y = x + 1")
    kernel = make(tiled(4), application, (*tensors(1, 1), Tensor(0, constexpr=True), Tensor(0)))
    args = (counting(4), strided((4,)), 0, 1)
    kernel(*args)

    assert args[1].tolist() == [2, 3, 4, 5] and explain(kernel, *args).hit


@pytest.mark.interpreter
def test_a_branch_that_cannot_be_read_runs_as_stock_when_it_is_taken(tmp_path):
    application = application_of(tmp_path, "x, y, flag, k", "y = x", *DEAD[1])
    kernel = make(tiled(4), application, (*tensors(1, 1), Tensor(0, constexpr=True), Tensor(0)))
    args = (counting(4), strided((4,)), 2, 1)
    kernel(*args)

    assert not args[1].any() and "`Try`" in explain(kernel, *args).remarks[0].reason


OPTIONAL = [
    ["v = x", "if flag:", "    v = v + bias * scale", "y = v"],
    ["y = x + bias * scale if flag else x"],
    ["if not flag:", "    y = x", "else:", "    y = x + bias * scale"],
    ["y = x", "if flag is not None and flag != 0:", "    y = x + bias * scale"],
]


@pytest.mark.parametrize("lines", OPTIONAL)
@pytest.mark.parametrize("off", [False, None])
def test_an_argument_that_a_flag_leaves_unused_may_be_anything(tmp_path, lines, off):
    def arrangement(x, bias, scale, y, flag):
        return (
            x.tile((1, 4)),
            bias.unsqueeze(0).expand((2, -1)).tile((1, 4)),
            scale,
            y.tile((1, 4)),
            flag,
        )

    application = application_of(tmp_path, "x, bias, scale, y, flag", *lines)
    kernel = make(arrangement, application, (*tensors(2, 1, 0, 2), Tensor(0, constexpr=True)))
    x, y = counting(2, 4), strided((2, 4))
    kernel(x, x, x, y, off)

    assert torch.equal(y, x)

    kernel(x, x[0], 2.0, y, True)

    assert torch.equal(y, x + x[0] * 2)

    with pytest.raises(ValueError, match=r"`bias`.*1 dim"):
        kernel(x, x, 2.0, y, True)

    with pytest.raises(TypeError, match=r"`scale`.*`\.item\(\)`"):
        kernel(x, x[0], x, y, True)


def scatter(x, places, target):
    ntl.store(target.source.data_ptr() + places, x)


def test_a_tensor_of_which_only_the_address_is_used_may_have_more_dims():
    target = tensor([[0] * 3] * 2)
    places = tensor([5, 0, 3, 1], dtype=torch.int32)
    make(tiled(4), scatter, tensors(1, 1, 1))(counting(4), places, target)

    assert target.tolist() == [[2, 4, 0], [3, 0, 1]]


def test_a_constant_that_has_no_hash_is_left_to_stock(tmp_path):
    application = application_of(tmp_path, "x, y, unused", "y = x")
    kernel = make(tiled(4), application, (*tensors(1, 1), Tensor(0, constexpr=True)))
    call = kernel.runner.check((counting(4), strided((4,)), (1, [2])), {})

    assert kernel.runner.binder.has_foreign_values(call)


@pytest.mark.interpreter
def test_an_index_that_is_only_deleted_stays_bound(tmp_path):
    application, y = application_of(tmp_path, "x, y", "n = 3", "del n", "y = x"), strided((4,))

    Pair(tiled(4), application, tensors(1, 1))(counting(4), y)
