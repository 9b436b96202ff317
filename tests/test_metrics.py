import pytest

from ninetoothed_spec.metrics import measure

INLINE = """
@triton.jit
def kernel(x, y, n, x_stride, stride_h: tl.constexpr):
    i = tl.program_id(0) * stride_h + tl.arange(0, 8)
    value = tl.load(x + i // 2 * x_stride, mask=(i < n) & (i >= 0))
    tl.store(y + i % n, value, i < n)

def launch_kernel(x, y):
    kernel[x.size(0) // 8,](x, y, x.size(0), x.stride(0), 8)
"""

TEMPORARIES = """
@triton.jit
def kernel(x, y, n, x_stride, stride_h: tl.constexpr):
    i = tl.program_id(0) * stride_h + tl.arange(0, 8)
    step = x_stride
    below = i < n
    both = below & (i >= 0)
    pointers = x + i // 2 * step
    value = tl.load(pointers, mask=both)
    y += i % n
    tl.store(y, value, mask=below)
"""

HELPERS = """
@triton.jit
def inside(i, n):
    return (i < n) & (i >= 0)

@triton.jit
def fetch(base, i, step, where):
    return tl.load(base + i // 2 * step, mask=where)

@triton.jit
def kernel(x, y, n, x_stride, stride_h: tl.constexpr):
    i = tl.program_id(0) * stride_h + tl.arange(0, 8)
    tl.store(y + i % n, fetch(x, i, x_stride, inside(i, n)), mask=i < n)

@triton.jit
def unused(x, i):
    return tl.load(x + i // 3, mask=i < 3)
"""


@pytest.mark.parametrize("source", [INLINE, TEMPORARIES, HELPERS])
def test_a_term_counts_wherever_it_is_written(source):
    assert dict(measure(source)) | {"source_line_count": 0} == {
        "mask_expr_count": 2,
        "mask_complexity": 3,
        "stride_expr_count": 1,
        "pointer_expr_count": 2,
        "div_mod_count": 2,
        "source_line_count": 0,
    }


def test_lines_are_those_of_the_body():
    assert measure(INLINE).source_line_count == measure(INLINE)["source_line_count"] == 3


@pytest.mark.parametrize(
    ("mask", "count"),
    [
        ("True", 0),
        ("None", 0),
        ("True & True", 0),
        ("yes", 0),
        ("False", 1),
        ("flag", 1),
        ("yes & flag", 1),
    ],
)
def test_a_constant_true_mask_is_no_mask(mask, count):
    source = f"def kernel(x, flag):\n    yes = True\n    tl.load(x, mask={mask})"

    assert measure(source).mask_expr_count == count


def test_a_comparison_outside_a_mask_does_not_count():
    source = "def kernel(x, i):\n    tl.store(x, tl.where(i < 3, 1, 0), mask=i < 4)"

    assert measure(source).mask_complexity == 1


@pytest.mark.parametrize("source", ["", "x = 1", "/a/path.py"])
def test_text_without_a_kernel_is_refused(source):
    with pytest.raises(ValueError, match="`source`"):
        measure(source)
