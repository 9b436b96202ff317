"""The accesses of one program take effect in the order written."""

import ninetoothed
import ninetoothed.language as ntl
import pytest
import torch
import triton
from aot_support import menu_of, needs_nvcc, typed, values_of
from fuzz.compare import treated_as
from kernels import add, copy, tensors
from ninetoothed import Tensor
from support import (
    Pair,
    application_of,
    body_of,
    counting,
    flat,
    meta,
    run_script,
    strided,
    tiled,
)

from ninetoothed_spec import TilingHint, explain, make
from ninetoothed_spec.operators import OPERATORS
from ninetoothed_spec.passes import dependences

BARRIER = "debug_barrier()"


def order_of(report):
    """The kernel's loads, stores, barriers and loops, a letter each, in the order written."""
    marks = {"tl.load(": "L", "tl.store(": "S", "tl.atomic_": "A", BARRIER: "|"}
    letters = ""

    for line in body_of(report.source).splitlines():
        found = [(line.count(text), letter) for text, letter in marks.items()]
        letters += "f" * line.lstrip().startswith(("for ", "while "))
        letters += "".join(letter * count for count, letter in found)

    return letters


def rows_of(size):
    def arrange(argument):
        rows = argument.tile((1, size)).tile((1, -1))
        rows.dtype = rows.dtype.squeeze(0)
        rows.dtype.dtype = rows.dtype.dtype.squeeze(0)

        return rows

    return lambda *arguments: tuple(map(arrange, arguments))


def read_back(x, h, y):
    h = x + 1
    y = h * 2


def hand_over(total, out):
    out = total
    total = 0.0


def add_and_norm(x, r, h, y):
    for i in range(x.shape[0]):
        h[i] = x[i] + r[i]

    squares = ntl.zeros(x.dtype.shape, ntl.float32)

    for i in range(x.shape[0]):
        value = h[i].to(ntl.float32)
        squares += value * value

    scale = ntl.rsqrt(ntl.sum(squares) / x.source.shape[1] + 1e-5)

    for i in range(x.shape[0]):
        y[i] = h[i] * scale


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("size", ["small", "large"])
def test_a_kernel_without_a_dependence_has_no_barrier(name, size):
    operator = OPERATORS[name]
    launch = operator.prepare(*(meta(*shape) for shape in operator.sample_shapes))

    with treated_as(size):
        report = explain(launch.build(make, *launch.build_args), *launch.args, **launch.kwargs)

    assert report.hit and BARRIER not in report.source


def test_a_load_comes_before_a_store_that_does_not_use_it():
    report = explain(make(tiled(8), hand_over, tensors(1, 1)), counting(8), strided((8,)))

    assert order_of(report) == "LS|S"


def test_one_barrier_stands_between_a_loop_and_those_that_read_its_output():
    pair = Pair(rows_of(16), add_and_norm, tensors(2, 2, 2, 2, other=0), num_warps=1)
    report = explain(pair.kernel, *(counting(3, 48) for _ in range(4)))

    assert order_of(report) == "fLLS|fLfLS"

    with treated_as("large"):
        args = [counting(3, 53) for _ in range(4)]

        # `sweep` keeps the row in registers, and then nothing is read back.
        assert explain(pair.kernel.without("sweep"), *args).source.count(BARRIER) == 1


def carry(x, y):
    for i in range(1, x.shape[0]):
        y[i] = y[i - 1] + x[i]


def accumulate(x, y):
    for i in range(x.shape[0]):
        y[0] = y[0] + x[i]


def shift_left(x, y):
    for i in range(x.shape[0]):
        y[i] = y[i + 1]


def each_alone(x, y):
    for i in range(x.shape[0] - 1, -1, -1):
        y[i] = y[i] + x[i]


def pairs(x, y):
    for i in range(x.shape[0]):
        y[2 * i] = x[i]
        y[2 * i + 1] = y[2 * i + 1] - x[i]


def count_up(x, y):
    while ntl.max(y[0]) < 100:
        y[0] = y[0] * 2


@pytest.mark.parametrize(
    ("application", "expected"),
    [
        (carry, "fLLS|"),
        (accumulate, "fLLS|"),
        (shift_left, "fLS|"),
        (each_alone, "fLLS"),
        (pairs, "fLSLLS"),
        (count_up, "fL|LS|"),
    ],
)
def test_steps_of_a_loop_that_depend_on_one_another(application, expected):
    pair = Pair(rows_of(16), application, tensors(2, 2, other=0), num_warps=1)
    report = explain(pair.kernel, counting(2, 48), counting(2, 48))

    assert order_of(report) == expected


@pytest.mark.parametrize("view", [lambda t: t[:, :6], lambda t: t[:6, :].T, lambda t: t[::2, :]])
def test_steps_over_a_flattened_view_are_told_apart(view):
    def arrangement(*arguments):
        return tuple(t.flatten().tile((8,)).tile((-1,)) for t in arguments)

    kernel = make(arrangement, each_alone, tensors(2, 2))

    assert BARRIER not in explain(kernel, view(counting(8, 8)), view(counting(8, 8))).source


def centre(x, y):
    y = x - ntl.sum(x)


@pytest.mark.parametrize(
    ("application", "shift", "expected"),
    [(copy, 0, "LS"), (copy, 1, "L|S"), (copy, 8, "LS"), (centre, 0, "LL|S"), (centre, 8, "LLS")],
)
def test_one_tensor_passed_twice(application, shift, expected):
    kernel = make(tiled(8), application, tensors(1, 1))

    # A call without an overlap comes first and last, and neither may take the other's plan.
    for own in (8, shift, 8):
        buffer = counting(16)
        x, y = buffer[:8], buffer[own : own + 8]
        right = x - x.sum() * (application is centre)
        kernel(x, y)

        assert torch.equal(y, right)
        assert order_of(explain(kernel, x, y)) == (
            expected if own == shift else expected.replace("|", "")
        )


def test_in_place_lanes_that_share_an_address_are_ordered():
    kernel, x = make(tiled(2, 4), add, tensors(2, 2, 2)), strided((2, 4), (0, 1))

    assert order_of(explain(kernel, x, counting(2, 4), x)) == "LL|S"


def through_a_pointer(x, y):
    ntl.store(y.source.data_ptr() + ntl.arange(0, 8), x)
    x = ntl.load(y.source.data_ptr() + (7 - ntl.arange(0, 8)))


def counted(x, y):
    y = ntl.atomic_add(x.source.data_ptr(), 1.0) + x


@triton.jit
def reverse(pointer):
    lanes = triton.language.arange(0, 8)
    triton.language.store(pointer + lanes, triton.language.load(pointer + (7 - lanes)))


def through_a_helper(x, y):
    reverse(x.source.data_ptr())
    y = x


@pytest.mark.parametrize(
    ("application", "barriers", "expected"),
    [
        (through_a_pointer, 3, [1, 2, 3, 4, 5, 6, 7, 8]),
        (counted, 1, [3, 3, 4, 5, 6, 7, 8, 9]),
        (through_a_helper, 2, [8, 7, 6, 5, 4, 3, 2, 1]),
    ],
)
def test_the_applications_own_accesses_are_ordered(application, barriers, expected):
    kernel, x, y = make(tiled(8), application, tensors(1, 1)), counting(8), strided((8,))
    kernel(x, y)

    assert y.tolist() == expected and explain(kernel, x, y).source.count(BARRIER) == barriers


WRITERS = """
@triton.jit
def put(pointer, values):
    triton.language.store(pointer + triton.language.arange(0, 8), values)

@triton.jit
def put_pair(pointer, pair):
    triton.language.store(pointer + triton.language.arange(0, pair[1]), pair[0])

@triton.jit
def put_ones(pointer, SIZE: triton.language.constexpr):
    triton.language.store(pointer + triton.language.arange(0, SIZE), 1.0)

@triton.jit
def put_either(pointer, FLAG: triton.language.constexpr):
    put(pointer, 1.0) if FLAG else put(pointer, 2.0)

@triton.jit
def less(a, b):
    return a - b

@triton.jit
def take(pointer):
    old: triton.language.tensor = triton.language.atomic_add(pointer, 1.0)
    return old
"""


OUTPUT = "y.source.data_ptr()"


ORDERED = {
    "constant in a tuple": [f"put_pair({OUTPUT}, (x + 1, 8))"],
    "shape of a value": [f"put_ones({OUTPUT}, (x + 1).shape[0])"],
    "strides of a descriptor": [
        f"d = ntl.make_tensor_descriptor({OUTPUT}, [8, 8], [ntl.max(x).to(ntl.int64), 1], [8, 8])",
        "x = ntl.sum(d.load([0, 0]), 0)",
    ],
    "helper without a result": [f"put_either({OUTPUT}, True)"],
    "loads by position and by keyword": ["x = less(x, b=ntl.max(x))"],
}


def written(folder, *lines, hint=None):
    application = application_of(folder, "x, y", *lines, before=WRITERS)

    return make(tiled(8), application, tensors(1, 1), hint=hint)


def test_a_kernel_still_compiles_with_its_barriers(tmp_path):
    script = """
        import pathlib

        import offline
        import torch
        from test_order import ORDERED, written

        for lines in ORDERED.values():
            kernel = written(pathlib.Path(__file__).parent, *lines)
            offline.compiled(kernel, torch.zeros(8), torch.zeros(8))
    """

    run_script(tmp_path, script, TRITON_INTERPRET=None, CUDA_VISIBLE_DEVICES="")


@pytest.mark.parametrize("hint", [None, TilingHint()])
@pytest.mark.parametrize(
    "line",
    [
        f"v: ntl.tensor = ntl.atomic_add({OUTPUT}, 1.0)",
        f"v: ntl.tensor = take({OUTPUT}) + 1",
        f"v = take({OUTPUT})",
    ],
)
def test_an_assignment_that_writes_memory_loses_its_annotation(tmp_path, line, hint):
    """Triton's compiler would evaluate its value twice."""
    kernel, args = written(tmp_path, line, hint=hint), (counting(8), counting(8))
    kernel(*args)
    report = explain(kernel, *args)

    assert args[1][0] == 2 and ".tensor = " not in report.source
    assert any(r.pass_name == "order" and "twice" in r.reason for r in report.remarks)


def test_a_store_waits_for_loads_by_position_and_by_keyword(tmp_path):
    """Triton's compiler evaluates the keywords first, and Python last."""
    kernel = written(tmp_path, *ORDERED["loads by position and by keyword"])
    x, y = counting(8), counting(8)
    expected = x - x.max()
    kernel(x, y)

    assert order_of(explain(kernel, x, y)) == "LLS||"
    assert torch.equal(x, expected)


def test_other_annotations_stay(tmp_path):
    kernel = written(tmp_path, "n: ntl.constexpr = 2", "v: ntl.tensor = x * n", "y = v")
    source = explain(kernel, counting(8), counting(8)).source

    assert "n: tl.constexpr" in source and "v: tl.tensor" in source


def test_a_store_in_a_loop_waits_for_a_load_that_only_a_later_step_uses(tmp_path):
    lines = ["v = x", "for i in range(2):", "    w = ntl.zeros((8,), ntl.float32)"]
    kernel = written(tmp_path, *lines, "    if i == 1:", "        w = v", "    x = w")

    assert order_of(explain(kernel, counting(8), counting(8))).startswith("L|f")


def waits_itself(total, out):
    out = total
    ntl.debug_barrier()
    total = 0.0


def test_the_applications_own_barrier_is_enough():
    report = explain(make(tiled(8), waits_itself, tensors(1, 1)), counting(8), strided((8,)))

    assert order_of(report) == "LS|S"


@pytest.mark.parametrize("hint", [TilingHint(), TilingHint(known_sizes={("x", 0): 5})])
def test_the_fallback_is_stock_unless_it_needs_a_barrier(hint):
    args = [counting(2, 32) for _ in range(2)]
    alone, carried = (
        explain(make(rows_of(16), application, tensors(2, 2), hint=hint), *args)
        for application in (each_alone, carry)
    )

    assert alone.source == alone.stock_source
    assert (carried.hit, carried.variant_name, order_of(carried)) == (False, "stock", "fLLS|")


def test_pairs_past_the_limit_count_as_dependent(monkeypatch):
    monkeypatch.setattr(dependences, "MAX_PAIRS", 0)
    kernel = make(rows_of(16), each_alone, tensors(2, 2))

    assert order_of(explain(kernel, counting(2, 48), counting(2, 48))) == "fLL|S|"


def test_every_aot_variant_is_ordered():
    menu = menu_of(rows_of(16), add_and_norm, typed(2, 2, 2, 2))

    def is_ordered(program):
        is_forwarded = any(r.pass_name == "forward" and r.fired for r in program.remarks)

        return BARRIER in program.listing or is_forwarded or len(program.launches) > 1

    assert all(map(is_ordered, menu.programs.values()))
    assert BARRIER in menu.programs["contiguous_scheduled"].listing


@pytest.mark.parametrize(
    ("application", "shift", "is_ordered"), [(copy, 0, False), (copy, 16, True), (centre, 0, True)]
)
def test_an_aot_call_with_an_overlap_takes_a_variant_that_allows_for_it(
    application, shift, is_ordered
):
    menu = menu_of(tiled(1, 64), application, typed(2, 2))
    chosen, apart = (
        menu.choose(values_of(menu, [(4096 + n, (4, 64), (128, 1)) for n in (0, distance)]))
        for distance in (shift, 2**20)
    )

    assert chosen.name == apart.name == "rows_divisible"
    assert (BARRIER in chosen.listing) == is_ordered
    assert BARRIER not in apart.listing


def cuda(*shape, dtype=torch.float16):
    return torch.randn(shape, device="cuda").to(dtype)


def maker(caller, folder):
    def build(arrangement, application, args, **options):
        names = (str(t.dtype).removeprefix("torch.") for t in args)
        declared = [
            Tensor(t.ndim, dtype=getattr(ninetoothed, n), other=0) for t, n in zip(args, names)
        ]
        where = {"caller": caller, "output_dir": folder} if caller == "cuda" else {}

        return make(arrangement, application, declared, **where, **options)

    return build


@pytest.fixture(params=["torch", pytest.param("cuda", marks=needs_nvcc)])
def build(request, tmp_path):
    return maker(request.param, tmp_path)


@pytest.mark.gpu
@pytest.mark.parametrize("is_transposed", [False, True])
def test_mixed_widths_are_read_back_on_a_gpu(build, is_transposed):
    x = cuda(1001, 8192).T if is_transposed else cuda(8192, 1001)
    h, y = cuda(8192, 1001, dtype=torch.float32), cuda(8192, 1001)
    kernel = build(flat(2048), read_back, (x, h, y))

    for _ in range(3):
        kernel(x, h.fill_(9), y.fill_(9))

        assert torch.equal(y, (x + 1) * 2)


@pytest.mark.gpu
def test_a_total_is_handed_over_before_it_is_cleared_on_a_gpu(build):
    old, out = cuda(2**23, dtype=torch.float32), cuda(2**23)
    kernel = build(tiled(256), hand_over, (old, out))

    for _ in range(5):
        kernel(total := old.clone(), out)

        assert torch.equal(out, old.half()) and not total.any()


@pytest.mark.gpu
@pytest.mark.parametrize("in_place", [False, True])
def test_a_fused_add_and_norm_on_a_gpu(build, in_place):
    x, r, y = (cuda(8192, 1001) for _ in range(3))
    total = (x + r).float()
    kernel = build(rows_of(1024), add_and_norm, (x, r, r, y))

    for _ in range(3):
        own = r.clone()
        kernel(x, own, own if in_place else torch.zeros_like(r), y)

        torch.testing.assert_close(y, torch.nn.functional.rms_norm(total, (1001,), eps=1e-5).half())


@pytest.mark.gpu
@pytest.mark.parametrize("num_warps", [2, 8, 16])
def test_rows_shift_in_place_on_a_gpu(num_warps):
    kernel = make(rows_of(1024), shift_left, tensors(2, 2, other=0), num_warps=num_warps)
    shift = make(tiled(1, 4096), copy, tensors(2, 2), num_warps=num_warps)
    old = cuda(4096, 4097)

    for _ in range(3):
        kernel(old, y := old.clone())
        shift((z := old.clone())[:, :-1], z[:, 1:])

        assert torch.equal(y[:, :-1024], old[:, 1024:]) and torch.equal(z[:, 1:], old[:, :-1])
