"""AOT variants and their guards. The dispatchers are compiled, and need no GPU."""

import collections
import concurrent.futures
import ctypes
import functools
import itertools
import math
import random
import struct

import hypothesis
import ninetoothed
import ninetoothed.language as ntl
import pytest
import torch
from aot_support import (
    c_tensor,
    compile_dispatchers,
    fixed,
    image_of,
    interpret,
    menu_of,
    needs_compiler,
    typed,
    values_of,
    variant_of,
    with_variants,
)
from hypothesis import strategies
from kernels import copy, tiles_of
from ninetoothed import Tensor
from support import assert_same_memory, copies, flat, strided, tiled

from ninetoothed_spec import TilingHint
from ninetoothed_spec.aot.cubins import type_of
from ninetoothed_spec.aot.variants import width_of
from ninetoothed_spec.arith.formula import Evaluation
from ninetoothed_spec.compiler import workload
from ninetoothed_spec.compiler.binary import Binary
from ninetoothed_spec.compiler.program import Integer, Pointer
from ninetoothed_spec.guards.formulas import PROGRAMS
from ninetoothed_spec.operators import OPERATORS

pytestmark = needs_compiler


def hashed(x, y):
    total = ntl.zeros(y.shape, ntl.float32)

    for i in range(x.shape[0]):
        total += x[i * 1000003 % 7]

    y = total


def windows(x, y):
    x = x.pad(((1, 2),)).tile((4,), strides=(3,), floor_mode=True)

    return x, y.tile((4,))


def scaled(x, factor, y):
    y = x * factor


def optional(x, extra, is_used, y):
    if is_used:
        y = x + extra
    else:
        y = x


NAMES = ("add", "rms_norm", "matmul", "bmm", "conv2d", "max_pool2d")

# Their other variants are slow to make, and `matmul` has their like.
QUICK_VARIANTS = {
    "bmm": ("contiguous_tail", "transposed_b", "unit_stride", "contiguous_int64"),
    "conv2d": ("contiguous_split_loop", "unit_stride", "contiguous_int64"),
}


@pytest.fixture(scope="module")
def menus(is_thorough):
    hint = TilingHint(known_sizes={("x", 1): 48}, known_strides={("x", 0): 67, ("x", 1): 1})
    flag = Tensor(0, constexpr=True, value=False)
    others = [
        menu_of(tiled(64, 64), copy, typed(2, 2), (hint,)),
        menu_of(tiles_of(2), hashed, typed(1, 1)),
        menu_of(windows, copy, typed(1, 1), name="padded"),
        menu_of(tiled(8), scaled, typed(1, 0, 1)),
        menu_of(tiled(32), optional, [*typed(1, 1), flag, *typed(1)]),
    ]

    def of_operator(name):
        with with_variants(*[""] if is_thorough else QUICK_VARIANTS.get(name, [""])):
            return fixed(name, functools.partial(menu_of, name=name))

    return {name: of_operator(name) for name in NAMES} | {
        menu.blueprint.name: menu for menu in others
    }


@pytest.fixture(scope="module")
def library(menus, tmp_path_factory):
    return compile_dispatchers(tmp_path_factory.mktemp("dispatchers"), menus.values())


SCALAR = ctypes.c_double(2.5)

SIZES = (1, 1, 2, 3, 16, 16, 32, 32, 48, 64, 64, 67, 256, 4097, 2**16, 2**31 - 1, 2**31, 0)


def draw_views(rng, menu):
    """Mostly the layouts that variants are for, each now and then with one thing wrong."""
    arguments = menu.kernel.signature.arguments.values()
    sizes = {(a.name, dim): rng.choice(SIZES) for a in arguments for dim in range(len(a.sizes))}
    scale = rng.choice([None, None, 16, 32, 64])
    sizes = {
        dim: size if scale is None else scale * rng.randint(1, 3) for dim, size in sizes.items()
    }
    style = rng.choice(["dense", "dense", "dense", "rows", "mixed"])

    for group in (
        next(p for p in menu.programs.values() if width_of(p) == 64).hint.equal_sizes
        if rng.random() < 0.9
        else ()
    ):
        sizes |= dict.fromkeys(group, sizes[min(group)])

    def view(argument):
        shape = [sizes[argument.name, dim] for dim in range(len(argument.sizes))]

        if not shape:
            return ctypes.addressof(SCALAR), (), ()

        order, strides, span = list(range(len(shape)))[::-1], [0] * len(shape), 1

        if style == "mixed" and rng.random() < 0.5:
            order[:2] = order[1::-1]

        for position, dim in enumerate(order):
            if (style != "dense" and position == 1) or (style == "mixed" and rng.random() < 0.3):
                span = rng.choice([span, span + 16, span + 3, 0, 67, 2**30, -span])

            strides[dim], span = span, span * max(shape[dim], 1)

        address = rng.choice([4096, 4096, 8192, 2**50 + 2**48 * len(argument.name)])

        return address + rng.choice([0] * 9 + [4]), shape, strides

    views = list(map(view, arguments))
    extents = [math.prod(v[1]) for v in views] + [abs(s) for v in views for s in v[2]]

    return views if max(extents) < 2**44 else draw_views(rng, menu)


def expected_variant(menu, values):
    programs = values[PROGRAMS]

    return "empty" if programs <= 0 else menu.choose(values).name if programs < 2**31 else None


def global_of(library, name, kind=ctypes.c_int):
    return kind.in_dll(library, name)


def check_launch(library, menu, views):
    """The variant's image is launched, with the grid and the arguments that Python computes."""
    values, name = values_of(menu, views), menu.blueprint.name
    program = menu.choose(values)
    launch, evaluate = program.launches[-1], Evaluation(values)
    types = tuple(type_of(menu, program, argument) for argument in launch.arguments)
    parameters = list(Binary(b"", "", 0, 0, types).parameters(launch))
    arguments = [argument for argument, _ in parameters]
    sizes = [4 if kind == "i32" else 8 for _, kind in parameters]
    global_of(library, "parameter_count").value = len(arguments) * (len(program.launches) == 1)
    global_of(library, "parameter_bytes", ctypes.c_int * 64)[: len(arguments)] = sizes

    assert library[f"launch_{name}"](ctypes.c_void_p(9), *(c_tensor(*v) for v in views)) == 0
    assert global_of(library, "last_image", ctypes.c_char_p).value == image_of(menu, program)
    assert global_of(library, "last_stream", ctypes.c_void_p).value == 9
    assert global_of(library, "programs").value == evaluate(launch.grid)

    passed = global_of(library, "parameters", ctypes.c_longlong * 64)

    for argument, size, bits in zip(arguments * (len(program.launches) == 1), sizes, passed):
        if isinstance(argument, Pointer | Integer):
            number = ctypes.c_int32(bits).value if size == 4 else bits

            assert number == evaluate(
                argument.name if isinstance(argument, Pointer) else argument.value
            )
            assert not argument.is_aligned or number % 16 == 0
        else:
            assert struct.pack("q", bits) == bytes(SCALAR)


@pytest.mark.parametrize("name", [*NAMES, "copy", "hashed", "padded", "scaled", "optional"])
def test_the_dispatcher_picks_what_the_python_guard_picks(menus, library, name, is_thorough):
    menu, seen = menus[name], collections.Counter()

    @hypothesis.settings(max_examples=20 if is_thorough else 10)
    @hypothesis.given(strategies.integers(0, 2**32))
    def check(seed):
        rng = random.Random(seed)

        for views in (draw_views(rng, menu) for _ in range(25)):
            expected = expected_variant(menu, values_of(menu, views))
            seen[expected] += 1

            assert variant_of(library, name, *(c_tensor(*v) for v in views)) == expected, views

            if expected not in ("empty", None):
                check_launch(library, menu, views)

    check()
    global_of(library, "parameter_count").value = 0

    assert {"stock", "empty"} < seen.keys() and len(seen) >= 6 - (name in QUICK_VARIANTS)
    assert seen["stock_int64"] + seen["stock_partly_int64"]


def view(*shape, strides=None, address=4096):
    return address, shape, strides or torch.empty(shape, device="meta").stride()


def apart(original, distance=2**40):
    return original[0] + distance, *original[1:]


SQUARE, TOKENS, LARGE = view(128, 128), view(8, 64, 256), view(8, 512, 1024)

COLUMNS = view(8, 64, 256, strides=(64 * 256, 1, 64))


@pytest.mark.parametrize(
    ("name", "views", "expected"),
    [
        ("copy", [SQUARE] * 2, "contiguous_divisible"),
        ("copy", [view(100, 48)] * 2, "contiguous_tail"),
        ("copy", [view(100, 50)] * 2, "contiguous_unaligned"),
        ("copy", [view(64, 64, strides=(80, 1)), view(64, 64)], "rows_divisible"),
        ("copy", [view(64, 64, strides=(67, 1)), view(64, 64)], "unit_stride_unaligned"),
        ("copy", [view(64, 48, strides=(67, 1)), view(64, 48)], "hint_0"),
        ("copy", [view(128, 128, address=4100), SQUARE], "unit_stride_unaligned"),
        ("copy", [view(128, 128, strides=(1, 128)), SQUARE], "stock"),
        ("copy", [view(128, 128, strides=(1, 128))] * 2, "stock"),
        ("add", [TOKENS, COLUMNS, apart(TOKENS)], "transposed_second"),
        ("add", [COLUMNS, COLUMNS, apart(COLUMNS)], "transposed"),
        ("add", [COLUMNS] * 3, "transposed"),
        ("add", [COLUMNS, COLUMNS, apart(COLUMNS, 16)], "stock"),
        ("add", [TOKENS, COLUMNS, TOKENS], "stock"),
        ("add", [LARGE, LARGE, apart(LARGE)], "contiguous_scheduled"),
        ("add", [LARGE, LARGE, apart(LARGE, 2**24 - 16)], "contiguous_divisible"),
        ("add", [LARGE, LARGE, apart(LARGE, 2**24)], "contiguous_scheduled"),
        ("add", [LARGE, LARGE, apart(view(8, 512, 1024, strides=(0, 0, 1)))], "rows_divisible"),
        ("copy", [view(2**16, 2**16)] * 2, "contiguous_int64"),
        ("copy", [view(3, 1, strides=(2**30, 1)), view(3, 1)], "stock_int64"),
        ("copy", [view(3, 1, strides=(-(2**30) - 1, 1)), view(3, 1)], "stock_int64"),
        ("copy", [view(0, 64)] * 2, "empty"),
        ("add", [TOKENS, view(8, 64, 256, strides=(0, 0, 1)), TOKENS], "rows_divisible"),
        ("add", [TOKENS, view(8, 64, 256, strides=(256, 0, 1)), TOKENS], "strided_tail"),
        ("add", [view(1, 2**16, 2**15, strides=(0, 0, 0))] * 3, "stock_int64"),
        ("matmul", [view(64, 128), view(128, 32, strides=(1, 128)), view(64, 32)], "transposed_b"),
        ("matmul", [view(64, 128, strides=(1, 64)), view(128, 32), view(64, 32)], "transposed_a"),
        ("matmul", [view(63, 65), view(65, 67), view(63, 67)], "contiguous_split_loop"),
        (
            "matmul",
            [view(600, 515), apart(view(515, 640)), apart(view(600, 640), 2**41)],
            "contiguous_padded",
        ),
        ("matmul", [view(600, 515), view(515, 640), view(600, 640)], "contiguous_split_loop"),
        ("conv2d", [view(2, 8, 7, 7), view(4, 8, 3, 3), view(2, 4, 7, 7)], "contiguous_split_loop"),
        ("hashed", [view(2**13), view(2)], "stock"),
        ("optional", [view(64), (0, (), ()), (0, (), ()), view(64)], "contiguous_divisible"),
    ],
)
def test_a_layout_takes_its_variant(library, name, views, expected):
    tensors = [c_tensor(*v) for v in views]

    # Nothing of a dummy may be read.
    for tensor, (address, *_) in zip(tensors, views):
        if address == 0:
            tensor.shape = tensor.strides = None

    assert variant_of(library, name, *tensors) == expected


def hash_of_column(x, y):
    y = x * 0 + x.offsets(1)[None, :] * 1103515245 % 7


@pytest.mark.interpreter
def test_a_wide_stride_does_not_widen_what_the_application_hashes():
    parts = (tiled(1, 8), hash_of_column, typed(2, 2, dtype=ninetoothed.int32))
    x, y, expected = (strided((1, 8), dtype=torch.int32) for _ in range(3))
    ninetoothed.make(*parts)(x, expected)
    menu = menu_of(*parts)
    values = values_of(menu, [(x, (1, 8), (2**31, 1)), (y, (1, 8), (8, 1))])
    candidate = menu.choose(values | {n: 16 for n, v in values.items() if torch.is_tensor(v)})
    interpret(candidate, values)

    assert candidate.name == "stock_partly_int64" and torch.equal(y, expected)


def folded_hash(x, y):
    total = ntl.zeros(y.shape, ntl.float32)

    for i in range(x.shape[0]):
        total += x[i * 3000003 % 3]

    y = total


@pytest.mark.parametrize(
    ("arrangement", "application", "views", "expected"),
    [
        # The remainder is 0 over the integers, but not once its numerator has wrapped.
        (tiles_of(2), folded_hash, [view(2**13), view(2)], "stock"),
        # Every element is within int32, and the last tile's spare lanes are not.
        (tiled(768), copy, [view(2**31 - 1)] * 2, "stock"),
        (tiled(1, 8), hash_of_column, [view(1, 2**31 + 8)] * 2, "stock_int64"),
    ],
    ids=["numerator", "lanes", "visible index"],
)
def test_each_range_check_rules_out_a_call_of_its_own(arrangement, application, views, expected):
    menu = menu_of(arrangement, application, typed(*(len(shape) for _, shape, _ in views)))

    assert menu.choose(values_of(menu, views)).name == expected


def total(a, b, c, d, e, f, g, h, i, j, k, y):
    y = a + b + c + d + e + f + g + h + i + j + k


def test_the_number_of_variants_does_not_grow_with_the_arguments(menus, tmp_path, monkeypatch):
    # The scalar is `tensor_1`, beside `tensor_10` and `tensor_11`.
    monkeypatch.setattr(Tensor, "num_instances", 0)
    menu = menu_of(flat(32), total, typed(3, 0, *[3] * 10))
    library = compile_dispatchers(tmp_path, [menu])
    views = [TOKENS, (ctypes.addressof(SCALAR), (), ()), *[TOKENS] * 10]
    check_launch(library, menu, views)

    assert len(menu.programs) == len(menus["add"].programs)
    assert len({program.name for program in menu.programs.values()}) <= 19


def launch_copy(library, *views):
    return library.launch_copy(None, *(c_tensor(*v) for v in views))


def test_an_empty_grid_succeeds_and_too_large_a_one_fails(library):
    before = global_of(library, "launches").value

    assert launch_copy(library, view(0, 64), view(0, 64)) == 0
    assert launch_copy(library, *[view(2**22, 2**22, strides=(0, 0))] * 2) != 0
    assert global_of(library, "launches").value == before


def test_each_context_loads_a_variant_once_whatever_the_threads(library):
    context, loads = global_of(library, "context", ctypes.c_ulonglong), global_of(library, "loads")
    before = loads.value

    for context.value in (7, 8, 7):
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            assert not any(pool.map(lambda _: launch_copy(library, SQUARE, SQUARE), range(200)))

    context.value = 0
    without_context = launch_copy(library, SQUARE, SQUARE)
    context.value = 1

    assert loads.value == before + 2 and without_context == 201


def test_a_variant_that_is_too_large_for_the_device_is_passed_over(menus, tmp_path):
    library = compile_dispatchers(
        tmp_path, [menus["copy"]], lambda name: 200_000 if "divisible" in name else 60_000
    )
    global_of(library, "shared_limit").value = 100_000

    assert launch_copy(library, SQUARE, SQUARE) == 0
    assert global_of(library, "last_image", ctypes.c_char_p).value.startswith(b"contiguous_tail ")


LAYOUTS = {
    "dense": lambda shape: strided(shape),
    "offset": lambda shape: strided(shape, offset=1),
    "padded": lambda shape: strided([*shape[:-1], shape[-1] + 16])[..., : shape[-1]],
    "transposed": lambda shape: strided(shape[::-1]).permute(*range(len(shape))[::-1]),
    "columns": lambda shape: strided([*shape[:-2], *shape[:-3:-1]]).transpose(
        -1, -min(len(shape), 2)
    ),
}

SHAPES = {
    "add": [[(2, 2, 16)] * 2, [(1, 3, 16), (16,)], [(2, 3, 7)] * 2, [(1, 16, 16)] * 2],
    "rms_norm": [
        [(1, 2, 64), (64,)],
        [(2, 1, 48), (48,)],
        [(1, 2, 35), (35,)],
        [(1, 2, 67), (1, 2, 67)],
    ],
    "matmul": [[(32, 64), (64, 32)], [(16, 48), (48, 16)], [(5, 35), (35, 7)]],
    "max_pool2d": [[(1, 2, 5, 16)]],
}


@pytest.mark.interpreter
@pytest.mark.parametrize("name", SHAPES)
def test_every_variant_whose_guard_holds_matches_stock(name, monkeypatch):
    monkeypatch.setattr(workload, "LARGE_CALL", 0)
    monkeypatch.setattr("ninetoothed_spec.aot.variants.MIN_PADDED_SIZE", 0)
    menu = fixed(name, lambda *parts, **options: menu_of(*parts, name=name, **options))
    stock, ran = fixed(name, ninetoothed.make), set()
    labels = list(menu.kernel.signature.arguments)
    layouts = [(layout, layout) for layout in LAYOUTS.values()]
    layouts += itertools.permutations([LAYOUTS["dense"], LAYOUTS["columns"]])

    for shapes, pair in itertools.product(SHAPES[name], layouts):
        inputs = [layout(shape).copy_(torch.randn(shape)) for shape, layout in zip(shapes, pair)]
        launch = OPERATORS[name].prepare(*inputs)
        args = [strided(v.shape) if v is launch.output else v for v in launch.args]
        views = [
            (v.data_ptr(), v.shape, v.stride()) if torch.is_tensor(v) else (v, (), ()) for v in args
        ]
        values, expected = values_of(menu, views), copies(args)
        stock(*expected)

        for program in set(menu.programs.values()) - ran:
            if program.first_broken(values):
                continue

            actual = dict(zip(labels, copies(args)))
            parameters = menu.kernel.signature.parameters.items()
            interpret(
                program, values | {n: actual[p.argument] for n, p in parameters if p.dim is None}
            )
            assert_same_memory(actual.values(), expected)
            ran.add(program)

    # These calls are too small to fill the tiles of a variant that merges programs or steps.
    left = (p for p in menu.programs.values() if p not in ran and not p.schedule.moves_rows)

    assert len({program.name for program in left}) <= 5
    assert any(program.buffers for program in ran) == (name == "matmul")


RAGGED = [view(600, 515), apart(view(515, 641)), apart(view(600, 641), 2**41)]


@pytest.mark.parametrize(("bytes_free", "launches"), [(2**30, 3), (1_500_000, 1), (0, 1)])
def test_buffers_are_freed_on_the_stream_and_done_without_if_memory_is_short(
    library, bytes_free, launches
):
    free, count = (
        global_of(library, "bytes_free", ctypes.c_longlong),
        global_of(library, "launches"),
    )
    free.value, before = bytes_free, count.value
    result = library.launch_matmul(ctypes.c_void_p(9), *(c_tensor(*v) for v in RAGGED))
    left, free.value = free.value, 2**62

    assert (result, count.value - before, left) == (0, launches, bytes_free)
    assert bytes_free == 0 or global_of(library, "freeing_stream", ctypes.c_void_p).value == 9
