"""A convolution walks its K in memory order, after copies where it needs them."""

import ninetoothed.language as ntl
import pytest
import torch
from pass_support import fired, misses
from product_support import FEW, conv2d, matmul, on_a_gpu_of, result, whole
from support import meta

from ninetoothed_spec import explain


def channels_last(n, c, h, w):
    return whole(n, h, w, c).permute(0, 3, 1, 2)


@pytest.mark.parametrize("channels", [16, 24])
@pytest.mark.parametrize(
    ("image", "weight", "copies"),
    [(channels_last, channels_last, 0), (channels_last, whole, 1), (whole, whole, 2)],
)
def test_the_tiles_run_along_the_channels(channels, image, weight, copies):
    with on_a_gpu_of(FEW):
        report = conv2d()(image(2, channels, 4, 5), weight(7, channels, 3, 2), result(2, 7, 4, 6))

    made = [remark for remark in report.remarks if remark.fired and remark.pass_name == "padding"]

    assert "reorder" in fired(report)
    assert len(made) == (copies if channels % 16 == 0 else 2)


def test_a_copy_is_made_anew_in_each_call():
    x, w = whole(1, 16, 4, 4), whole(5, 16, 3, 3)

    with on_a_gpu_of(FEW):
        pair = conv2d()

        for _ in range(2):
            assert "padding" in fired(pair(x, w, result(1, 5, 4, 4)))
            w.neg_()


def test_a_copy_takes_an_image_that_is_a_slice():
    with on_a_gpu_of(FEW):
        report = conv2d()(whole(2, 16, 6, 7)[:, :, 1:5, 2:], whole(5, 16, 3, 3), result(2, 5, 4, 5))

    assert {"padding", "reorder"} <= fired(report)


def test_windows_that_step_over_elements_are_not_copied():
    with on_a_gpu_of(FEW):
        pair = conv2d(stride=3, padding=0)
        report = pair(whole(1, 16, 8, 8), whole(5, 16, 2, 2), result(1, 5, 3, 3))

    assert "padding" not in fired(report)


def weighted_by_step(input, weight, output):
    accumulator = ntl.zeros(output.shape, dtype=ntl.float32)

    for k in range(input.shape[0]):
        accumulator += ntl.dot(input[k], weight[k]) * k

    output = accumulator


def shifted(input, weight, output):
    accumulator = ntl.zeros(output.shape, dtype=ntl.float32)

    for k in range(input.shape[0]):
        accumulator += ntl.dot(input[k] + 1, weight[k] + 1)

    output = accumulator


@pytest.mark.parametrize("application", [weighted_by_step, shifted])
def test_a_kernel_that_would_notice_keeps_its_order(application):
    with on_a_gpu_of(FEW):
        report = conv2d(application)(
            channels_last(1, 24, 4, 4), channels_last(5, 24, 3, 3), result(1, 5, 4, 4)
        )

    assert "reorder" not in fired(report) and "K keeps its order" in misses(report)


@pytest.mark.usefixtures("large")
@pytest.mark.interpreter
def test_the_interpreter_keeps_the_order():
    report = conv2d()(channels_last(1, 16, 4, 4), channels_last(5, 16, 3, 3), result(1, 5, 4, 4))

    assert "reorder" not in fired(report)


@pytest.mark.parametrize(("dtype", "is_copied"), [(torch.float32, True), (torch.float16, False)])
def test_only_16_bit_operands_suit_a_tensor_core_in_either_order(dtype, is_copied):
    report = explain(matmul().kernel, *(meta(2048, 2048, dtype=dtype) for _ in range(3)))

    assert ("`other` is first copied" in "".join(map(str, report.remarks))) == is_copied
