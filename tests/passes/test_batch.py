"""One program for several neighbours."""

import pytest
import torch
from pass_support import fired, misses
from row_support import along, limited, looping, pair_of, reduced, row_sum, whole_numbers
from support import DEVICE, Pair, application_of, body_of, strided

import ninetoothed_spec
from ninetoothed_spec import explain
from ninetoothed_spec.compat.features import SCREENS_COMPILATIONS


@pytest.fixture(autouse=True)
def _limited():
    with limited(BYTES_PER_THREAD=16, HELD_PER_THREAD=8):
        yield


def one_row(*arguments):
    rows = [argument.tile((1, 8)) for argument in arguments]

    for each in rows:
        each.dtype = each.dtype.squeeze(0)

    return tuple(rows)


def run(folder, lines, x, y):
    return Pair(one_row, application_of(folder, "x, y", *lines), pair_of(), num_warps=1)(x, y)


def chosen(x, yes, no):
    return torch.where(x.amax(1, keepdim=True) > 7, yes, no)


RULES = {
    "sum": (["y = x - ntl.sum(x)"], lambda x: x - x.sum(1, keepdim=True)),
    "keep_dims": (["y = x * ntl.min(x, -1, keep_dims=True)"], lambda x: x * x.amin(1, True)),
    "argmax": (["y = x + ntl.argmax(x, 0)"], lambda x: x + x.argmax(1, keepdim=True)),
    "cumsum": (["y = ntl.cumsum(x, -1)"], lambda x: x.cumsum(1)),
    "sort": (["y = ntl.sort(x, descending=True)"], lambda x: x.sort(1, descending=True).values),
    "flip": (["y = ntl.flip(x * 2, 0)"], lambda x: x.flip(1) * 2),
    "outer": (
        ["v = x", "y = ntl.sum(v[:, None] * v[None, :], 1)"],
        lambda x: x * x.sum(1, keepdim=True),
    ),
    "offsets": (
        ["y = x.offsets(0) + ntl.max(x.offsets(1))"],
        lambda x: (torch.arange(11.0)[:, None] + 7).expand(11, 8),
    ),
    "select": (["v = x", "y = v if ntl.max(v) > 7 else -v"], lambda x: chosen(x, x, -x)),
    "branch": (
        ["v, s = x, 1", "if ntl.max(v) > 7:", "    s = 3", "else:", "    v = -v * s", "y = v * s"],
        lambda x: chosen(x, x * 3, -x),
    ),
}


@pytest.mark.parametrize("strides", [(8, 1), (1, 11)])
@pytest.mark.parametrize("rule", RULES)
def test_each_operation_keeps_its_meaning(tmp_path, rule, strides):
    lines, reference = RULES[rule]
    x, y = whole_numbers(11, 8, strides=strides), strided((11, 8), strides)

    assert "batch" in fired(run(tmp_path, lines, x, y))
    assert torch.equal(y.cpu(), reference(x.cpu()))


def test_neighbours_are_taken_along_the_dim_that_memory_runs_along():
    x = whole_numbers(8, 12, 3, strides=(1, 8, 96))
    y = reduced(x, 1)
    report = Pair(along(1), row_sum, pair_of(3), num_warps=1)(x, y)

    assert "one program does the work of 8" in str(report.remarks)
    assert "// " not in body_of(report.source).replace("pid // ", "")
    assert torch.equal(y, x.sum(1, keepdim=True))


@pytest.mark.skipif(
    SCREENS_COMPILATIONS and DEVICE == "cuda", reason="an older Triton crashes on the variant"
)
def test_a_loop_that_keeps_its_tiles_carries_a_local_for_each_program(tmp_path):
    x = whole_numbers(12, 5)
    application = looping(tmp_path, "total = total * 2 + ntl.max(x[i])")
    report = Pair(along(0), application, pair_of(), num_warps=1)(x, reduced(x, 0))

    assert "batch" in fired(report)
    assert "sweep" not in fired(report)


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        (["y = x + ntl.max(x) + ntl.program_id(0)"], "`program_id`"),
        (["if ntl.max(x) > 7:", "    y = x"], "does more than assign"),
        (["v = x", "y = y if ntl.max(v) > 7 else v"], "may skip a load"),
        (["y = ntl.reshape(ntl.trans(ntl.reshape(x, (2, 4))), (8,))"], "is not known"),
    ],
)
def test_an_application_without_a_rule_says_why(tmp_path, lines, reason):
    report = run(tmp_path, lines, whole_numbers(11, 8), whole_numbers(11, 8))

    assert "batch" not in fired(report)
    assert reason in misses(report)


@pytest.mark.interpreter
def test_a_program_that_reads_what_its_neighbour_wrote_stays_alone(tmp_path):
    memory = whole_numbers(12, 8)
    report = run(tmp_path, ["y = x + ntl.max(x)"], memory[:11], memory[1:])

    assert "batch" not in fired(report)
    assert "do not overlap" in misses(report)


@pytest.mark.parametrize(("function", "is_batched"), [("sum", False), ("max", True)])
def test_an_exact_kernel_is_batched_unless_it_adds_floats(tmp_path, function, is_batched):
    application = application_of(tmp_path, "x, y", f"y = x - ntl.{function}(x)")
    kernel = ninetoothed_spec.make(one_row, application, pair_of(), num_warps=1, exact=True)

    assert ("batch" in fired(explain(kernel, strided((11, 8)), strided((11, 8))))) == is_batched


def test_an_output_that_overlaps_itself_is_not_batched(tmp_path):
    application = application_of(tmp_path, "x, y", "y = x + ntl.max(x)")
    kernel = ninetoothed_spec.make(one_row, application, pair_of(), num_warps=1)
    report = explain(kernel, strided((11, 8)), strided((11, 8), (4, 1)))

    assert "batch" not in fired(report)
    assert "y does not overlap itself" in misses(report)
