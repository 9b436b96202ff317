"""Inputs on which stock is wrong or crashes, and the library is right."""

import concurrent.futures
import pathlib

import ninetoothed
import ninetoothed.language as ntl
import pytest
import torch
from kernels import add, block_sum, copy, tensors
from ninetoothed import Symbol, Tensor, block_size
from support import DEVICE, counting, flat, meta, run_script, strided, tensor, tiled

from ninetoothed_spec import TilingHint, explain, make, memory

HINTS = [None, TilingHint(), TilingHint(known_sizes={("x", 0): 7}), TilingHint(index_width=32)]


@pytest.fixture
def real_tuning(clock):
    """Candidates really run, as on a GPU, and a block of 64 is the fastest."""
    clock(lambda config: 1 + abs(config.block_sizes[0][1] - 64) + (config.num_warps != 8))


def increment(x, y):
    y = x + 1


def accumulate(x, y):
    ntl.atomic_add(y.source.data_ptr(), ntl.sum(x))


def beside(size):
    return lambda x, y: (x.tile((size,)), y.tile((1,)))


@pytest.mark.parametrize("hint", HINTS[:2])
def test_tuning_runs_an_in_place_kernel_once(real_tuning, hint):
    x = tensor([0] * 100)
    make(tiled(block_size(32, 128)), increment, tensors(1, 1), hint=hint)(x, x.view(100))

    assert x.tolist() == [1] * 100


@pytest.mark.gpu
def test_tritons_benchmarker_runs_an_in_place_add_once():
    x = torch.zeros(1 << 20, device=DEVICE)
    make(tiled(block_size()), add, tensors(1, 1, 1))(x, torch.ones_like(x), x)

    assert (x == 1).all()


def test_tuning_runs_an_atomic_kernel_once(real_tuning):
    with torch.inference_mode():
        y = tensor([0])

    make(beside(block_size(32, 128)), accumulate, tensors(1, 1, other=0))(counting(100), y)

    assert y.item() == 5050


def test_tuning_leaves_no_partial_sums_of_other_block_sizes(real_tuning):
    y = tensor([0] * 4)
    make(beside(block_size(32, 128)), block_sum, tensors(1, 1, other=0))(tensor([1] * 128), y)

    assert y.tolist() == [64, 64, 0, 0]


@pytest.mark.parametrize(
    ("options", "size", "written"),
    [({}, 96, 128), ({"floor_mode": True}, 96, 64), ({"strides": (256,)}, 64, 64)],
)
def test_tuning_leaves_only_what_the_winner_writes(real_tuning, options, size, written):
    block = block_size(32, 256)
    y = tensor([-1] * 256)
    make(lambda *ts: tuple(t.tile((block,), **options) for t in ts), copy, tensors(1, 1, other=0))(
        counting(size), y
    )

    assert (y != -1).sum() == written


def copy_if_small(x, y):
    if ntl.sum(x) < 40:
        y = x


def test_tuning_leaves_no_store_that_only_another_block_size_makes(real_tuning):
    y = tensor([0] * 128)
    make(tiled(block_size(32, 64)), copy_if_small, tensors(1, 1))(tensor([1] * 128), y)

    assert not y.any()


def append_then_read(y, cache, new, slot):
    slot = new
    y = cache


def read_then_append(y, cache, new, slot):
    y = cache
    slot = new


def test_tuning_keeps_a_store_that_comes_before_every_read(real_tuning):
    """The last program fills the slot that the first one reads, so one cold run races."""

    def arrangement(y, cache, new, slot):
        return tiled(block)(y, cache, new, slot[::-1])

    block = block_size(32, 64)
    cache, y = tensor([0] * 128), strided((128,))
    make(arrangement, append_then_read, tensors(1, 1, 1, 1))(y, cache, tensor([5] * 128), cache)

    assert y.tolist() == cache.tolist() == [5] * 128


def test_tuning_undoes_a_store_that_comes_after_a_read(real_tuning):
    cache, y = tensor([0] * 128), strided((128,))
    kernel = make(tiled(block_size(32, 64)), read_then_append, tensors(1, 1, 1, 1), num_warps=1)
    kernel(y, cache, tensor([5] * 128), cache)

    assert y.tolist() == [0] * 128 and cache.tolist() == [5] * 128


def test_tuning_copies_only_what_is_both_read_and_written(real_tuning, monkeypatch):
    saved = []
    monkeypatch.setattr(memory, "distinct_elements", lambda t: saved.append(t) or t)
    kernel = make(tiled(block_size(32, 64)), add, tensors(1, 1, 1))
    x, z = counting(70), counting(70)
    kernel(x, z, strided((70,)))

    assert saved == []

    kernel(x[:20], z[:20], x[:20])

    assert {t.data_ptr() for t in saved} == {x.data_ptr()}


def far_rows(count, stride):
    """Rows of one byte, far apart. The pages between them are never touched."""
    buffer = torch.empty((count - 1) * stride + 1, dtype=torch.int8, device=DEVICE)

    return buffer.as_strided((count, 1), (stride, 1))


@pytest.mark.parametrize("hint", HINTS)
def test_an_offset_of_2_to_the_31(hint):
    x, y = far_rows(3, 2**30), strided((3, 1), dtype=torch.int8)
    x.copy_(torch.tensor([[1], [2], [3]]))
    kernel = make(tiled(1, 1), copy, tensors(2, 2), hint=hint)
    kernel(x, y)
    report = explain(kernel, x, y)

    assert y.flatten().tolist() == [1, 2, 3]
    assert report.variant_name.endswith("int64") and report.hit == (hint is None)


def copy_and_offsets(x, y):
    y = x.offsets() + x * 0


@pytest.mark.parametrize("hint", HINTS[:2])
def test_the_application_sees_wide_offsets(hint):
    y = strided((3, 1), dtype=torch.int64)
    make(tiled(4, 1), copy_and_offsets, tensors(2, 2), hint=hint)(far_rows(3, 2**30), y)

    assert y.flatten().tolist() == [0, 2**30, 2**31]


def width_of_row_index(x, y):
    y = x * 0 + x.offsets(0).dtype.primitive_bitwidth


@pytest.mark.parametrize("hint", HINTS[:2])
def test_widening_leaves_offsets_that_fit_narrow(hint):
    y = strided((3, 1), dtype=torch.int8)
    make(tiled(4, 1), width_of_row_index, tensors(2, 2), hint=hint)(far_rows(3, 2**30), y)

    assert y.flatten().tolist() == [32] * 3


def chosen_tile(y, x, k):
    j = k
    y = x[j]


def offsets_of_chosen_tile(y, x, k):
    j = k
    y = x[j].offsets()


def all_tiles(y, x, k):
    x = x.tile((1, 1024)).tile((1, -1)).squeeze(1)
    x.dtype = x.dtype.squeeze(0)

    return y.tile((1, 1024)), x, k


@pytest.mark.parametrize("hint", HINTS[:2])
@pytest.mark.parametrize(
    ("application", "expected"), [(chosen_tile, 7), (offsets_of_chosen_tile, 2**31)]
)
def test_an_index_from_data_is_widened(hint, application, expected):
    x = torch.empty((1, 2**31 + 1024), dtype=torch.int8, device=DEVICE)
    x[:, 2**31 :] = 7
    y = strided((1, 1024), dtype=torch.int64)
    declared = (Tensor(2), Tensor(2, other=-1, shape_options={"constexpr": True}), Tensor(0))
    make(all_tiles, application, declared, hint=hint)(y, x, 2**21)

    assert y[0, 0] == expected


def unreadable(x, y):
    try:
        y = x
    finally:
        pass


def test_a_kernel_that_cannot_be_widened_refuses_a_wide_call():
    kernel = make(tiled(1, 1), unreadable, tensors(2, 2))

    assert "`Try`" in explain(kernel, meta(3, 1), meta(3, 1)).remarks[0].reason

    with pytest.raises(OverflowError, match="`x` needs 64-bit indices"):
        kernel(far_rows(3, 2**30), strided((3, 1), dtype=torch.int8))


def first_tile(y, x):
    y = x


@pytest.mark.parametrize("hint", HINTS[:2])
def test_a_product_of_sizes_of_2_to_the_31(hint):
    y = strided((4,))
    make(flat(4), first_tile, tensors(1, 2), hint=hint)(y, tensor([[1]]).expand(65536, 32768))

    assert y.tolist() == [1] * 4


@pytest.mark.parametrize(
    ("size", "is_wide"), [(2**31 - 1024, False), (2**31 - 1, False), (2**31 + 1, True)]
)
def test_64_bits_only_when_needed(size, is_wide):
    report = explain(make(flat(1024), copy, tensors(1, 1)), meta(size), meta(size))

    assert report.hit and ("int64" in report.source) == is_wide


@pytest.mark.gpu
@pytest.mark.parametrize("hint", HINTS[:2])
def test_an_add_of_more_than_2_to_the_31_elements(hint):
    x, z = (
        torch.randint(-60, 60, (2, 2**30 + 2048), dtype=torch.int8, device=DEVICE) for _ in "xz"
    )
    y = torch.full_like(x, 127)
    make(flat(1024), add, tensors(2, 2, 2), hint=hint)(x, z, y)

    assert torch.equal(y, x + z)


@pytest.mark.parametrize(
    ("size", "options"),
    [(block_size(), {"max_num_configs": 1}), (block_size(32, 32), {}), (32, {"num_warps": (2,)})],
)
def test_a_single_configuration(size, options):
    x, y = counting(40), strided((40,))
    make(tiled(size), copy, tensors(1, 1), **options)(x, y)

    assert torch.equal(x, y)


def test_an_unbounded_tile_names_the_size():
    with pytest.raises(ValueError, match=r"dim 1 of `x`.*constexpr.*upper_bound"):
        make(tiled(block_size(), -1), copy, tensors(2, 2))


def test_an_output_without_tiles_is_not_divided_by():
    def arrangement(x, y):
        return x.tile((2, 4)), y[:, 1:].tile((2, 4))

    x, y = counting(4, 4), tensor([[0]] * 4)
    kernel = make(arrangement, copy, tensors(2, 2))
    kernel(x, y)

    assert not y.any() and "mask=False" in explain(kernel, x, y).source


def exp(x, y):
    y = ntl.exp(x)


@pytest.mark.parametrize("size", [4, block_size(32, 64)])
@pytest.mark.parametrize(("application", "name"), [(exp, "my"), (copy, "copy_v2")])
def test_a_kernel_name_replaces_only_the_name(application, name, size):
    y = strided((5,))
    kernel = make(tiled(size), application, tensors(1, 1), kernel_name=name)
    kernel(tensor([0] * 5), y)

    assert y.tolist() == [application is exp] * 5
    assert kernel._launch.__name__ == f"launch_{name}"


def test_a_harmless_kernel_name_gives_stocks_file():
    arguments = (tiled(block_size()), increment, tensors(1, 1), "torch", "plus_one")

    assert make(*arguments)._source == ninetoothed.make(*arguments)._source


def test_a_kernel_name_stays_a_name():
    with pytest.raises(ValueError, match="identifier"):
        make(tiled(4), copy, tensors(1, 1), kernel_name="a(): pass #")


def test_a_tile_that_stock_pads_too_little_is_refused():
    kernel = make(tiled(Symbol("B", constexpr=True) // 3), copy, tensors(1, 1))

    with pytest.raises(ValueError, match=r"`x` has 5 elements.*only 4"):
        kernel(counting(10), strided((10,)), B=15)


@pytest.mark.parametrize("damage", ["", "import triton\n\n@triton.jit\ndef co"])
def test_a_damaged_file_is_rewritten(damage):
    declared = [Tensor(1, name=f"damaged_{len(damage)}_{i}") for i in range(2)]
    path = pathlib.Path(make(tiled(4), copy, declared)._source)
    text = path.read_text()
    path.write_text(damage)
    x, y = counting(5), strided((5,))
    make(tiled(4), copy, declared)(x, y)

    assert torch.equal(x, y) and path.read_text() == text


COLD_START = """
import multiprocessing
import pathlib

import ninetoothed
import torch

import ninetoothed_spec


def arrangement(x, y):
    return x.flatten().tile((8,)), y.flatten().tile((8,))


def application(x, y):
    y = x


def work(barrier):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    ninetoothed_spec.enable()

    for ndim in (1, 2, 3):
        barrier.wait(timeout=240)
        tensors = [ninetoothed.Tensor(ndim) for _ in "xy"]
        kernel = ninetoothed.make(arrangement, application, tensors)
        x = torch.rand([3] * ndim, device=device)
        y = torch.empty_like(x)
        kernel(x, y)
        assert torch.equal(x, y)


context = multiprocessing.get_context("fork")
barrier = context.Barrier(16)
workers = [context.Process(target=work, args=(barrier,)) for _ in range(16)]

for worker in workers:
    worker.start()

for worker in workers:
    worker.join()

files = [path for path in (pathlib.Path.home() / ".ninetoothed").iterdir() if path.is_file()]
print([worker.exitcode for worker in workers].count(0), sorted(path.suffix for path in files))
"""


def test_sixteen_processes_start_on_a_cold_cache(tmp_path):
    assert (
        run_script(tmp_path, COLD_START, HOME=str(tmp_path)).strip() == "16 ['.py', '.py', '.py']"
    )


def test_threads_share_a_tuned_in_place_kernel(real_tuning):
    kernel = make(tiled(block_size(32, 64)), increment, tensors(1, 1))

    def work(size):
        x = tensor([0] * size)
        kernel(x, x)
        kernel(x, x)

        return x.tolist() == [2] * size

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, [40, 64, 70, 40] * 4))


def scale(x, y, factor):
    y = x * factor


def scale_through_pointer(x, y, factor):
    y = x * ntl.load(factor)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, y: (x, y, tensor(2.0)), TypeError, r"`factor`.*`\.item\(\)`"),
        (lambda x, y: (x, y), TypeError, r"scale\(x, y, factor\).*missing.*`factor`"),
        (lambda x, y: (x, y, 2, 3), TypeError, "too many"),
        (lambda x, y: (x[0], y, 2), ValueError, r"`x`.*2 dims.*\(4,\)"),
        (lambda x, y: (x.view(2, 2, 4), y, 2), ValueError, r"`x`.*2 dims.*\(2, 2, 4\)"),
        (lambda x, y: (3.0, y, 2), TypeError, r"`x`.*tensor, not float"),
        pytest.param(lambda x, y: (x.cpu(), y, 2), ValueError, "`x`.*CPU", marks=pytest.mark.gpu),
    ],
)
def test_a_bad_call_names_the_parameter_and_launches_nothing(call, error, message):
    kernel = make(tiled(2, 2), scale, tensors(2, 2, 0))
    kernel(counting(4, 4), strided((4, 4)), 2)
    y = tensor([[0] * 4] * 4)

    with pytest.raises(error, match=message):
        kernel(*call(counting(4, 4), y))

    assert not y.any()


def scale_and_count(x, y, factor):
    ntl.atomic_add(y.source.data_ptr(), ntl.sum(x * factor))


def test_a_tensor_for_a_scalar_is_named_beside_raw_pointers_too():
    y = tensor([0] * 4)

    with pytest.raises(TypeError, match=r"`factor`.*`\.item\(\)`"):
        make(tiled(4), scale_and_count, tensors(1, 1, 0))(counting(4), y, tensor(2.0))

    assert not y.any()


def test_a_missing_symbol_is_named():
    kernel = make(tiled(Symbol("B", constexpr=True)), copy, tensors(1, 1))

    with pytest.raises(TypeError, match=r"missing.*`B`"):
        kernel(counting(4), strided((4,)))


def test_a_scalar_may_be_a_pointer_that_the_application_loads():
    y = strided((4,))
    make(tiled(4), scale_through_pointer, tensors(1, 1, 0))(counting(4), y, tensor(2.0))

    assert y.tolist() == [2, 4, 6, 8]


def test_trailing_dims_of_one_element_are_ignored_as_in_stock():
    y = strided((4,))
    make(tiled(4), copy, tensors(1, 1))(counting(4, 1), y)

    assert y.tolist() == [1, 2, 3, 4]
