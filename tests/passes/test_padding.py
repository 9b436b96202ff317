"""A product's unaligned operands are copied, unless the kernel could tell."""

import ninetoothed.language as ntl
import pytest
import torch
from pass_support import fired, misses, product_pair, small
from support import meta

from ninetoothed_spec import explain


@pytest.mark.usefixtures("large")
@pytest.mark.parametrize(
    "factors",
    [
        lambda: (small(17, 35), small(35, 19)),
        lambda: (small(35, 17).T, small(19, 35).T),
        lambda: (small(17, 40)[:, 1:33], small(32, 32)),
        lambda: (small(2, 17, 21), small(2, 19, 21).mT),
    ],
)
def test_unaligned_factors_are_padded(factors):
    x, z = factors()
    pair = product_pair(ndim=x.ndim)

    for _ in range(2):
        assert "padding" in fired(pair(x, z, small(*x.shape[:-1], z.shape[-1])))
        x.neg_()


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ([(2**22, 7), (7, 64), (2**22, 64)], "cost more than it saves"),
        ([(2048, 1024), (4099, 2051), (2048, 2051)], "only a part"),
    ],
)
def test_a_wasteful_copy_is_not_made(shapes, cause):
    report = explain(product_pair().kernel, *(meta(*shape) for shape in shapes))

    assert "padding" not in fired(report) and cause in misses(report)


def scaled_by_size(input, other, output):
    accumulator = ntl.zeros(output.shape, dtype=ntl.float32)

    for k in range(input.shape[0]):
        accumulator += ntl.dot(input[k], other[k])

    output = accumulator + input.source.shape[1]


def plus_offsets(input, other, output):
    accumulator = ntl.zeros(output.shape, dtype=ntl.float32)

    for k in range(input.shape[0]):
        accumulator += ntl.dot(input[k], other[k]) + input[k].offsets()

    output = accumulator


@pytest.mark.usefixtures("large")
@pytest.mark.parametrize(
    "options", [{"application": scaled_by_size}, {"application": plus_offsets}, {"other": 1}]
)
def test_a_copy_that_the_kernel_would_notice_is_not_made(options):
    report = product_pair(**options)(small(16, 21), small(21, 32), small(16, 32))

    assert "padding" not in fired(report) and "`input` is loaded through unaligned" in misses(
        report
    )


def halves_a_square(input, other, output):
    accumulator = ntl.zeros(output.shape, dtype=ntl.float32)

    for k in range(input.shape[0]):
        accumulator += ntl.dot(input[k], other[k])

    is_square = input.source.data_ptr().to(ntl.int64) == other.source.data_ptr().to(ntl.int64)
    output = ntl.where(is_square, accumulator * 0.5, accumulator)


@pytest.mark.usefixtures("large")
def test_a_factor_whose_address_the_application_reads_is_not_copied():
    x = small(21, 21)
    report = product_pair(halves_a_square)(x, x, small(21, 21))

    assert "padding" not in fired(report) and "reads its address" in misses(report)


@pytest.mark.interpreter
@pytest.mark.usefixtures("large")
def test_a_factor_that_is_also_the_output_is_not_copied():
    pair, x = product_pair(), small(21, 21)

    assert "padding" in fired(pair(x, small(21, 21), small(21, 21)))
    assert "padding" not in fired(pair(x, small(21, 21), x))


@pytest.mark.usefixtures("large")
def test_a_product_runs_without_memory_for_its_copies(monkeypatch):
    empty, refusals = torch.empty, []

    def refuse(*shape, device=None, **options):
        if device == "meta":
            return empty(*shape, device=device, **options)

        refusals.append(shape)

        raise torch.OutOfMemoryError

    pair, args = product_pair(), (small(17, 35), small(35, 19), small(17, 19))

    with monkeypatch.context() as patch:
        patch.setattr(torch, "empty", refuse)
        pair.kernel(*args)

    assert refusals and torch.equal(args[2], args[0] @ args[1])
