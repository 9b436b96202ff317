"""Spellings of attention on which a rewrite of its loop could go wrong, or could fail to fire."""

import math
import textwrap

import pytest
import torch
from fuzz.choices import limited_products
from fuzz.compare import treated_as
from ninetoothed import Tensor
from support import Pair, application_of, assert_same_memory, copies, regrouped, run_script, tensor

import ninetoothed_spec

FORMS = {"stack", "skip", "share", "edges", "delay"}

# With so many multiprocessors, programs share a loop.
FEW, MANY = 1, 132

LOW = 'float("-inf")'

START = f"""q = query
acc = ntl.zeros(q.shape, dtype=ntl.float32)
norm = ntl.zeros((q.shape[0],), dtype=ntl.float32)
top = ntl.full((q.shape[0],), {LOW}, dtype=ntl.float32)
rows = query.offsets(0)[:, None]"""

SCORES = """s = ntl.dot(q, ntl.trans(key[j]))
columns = key[j].offsets(0)[None, :]"""

LINEAR = "acc += ntl.dot(s.to(ntl.float16), value[j])"

SOFTMAX = """new = ntl.maximum(top, ntl.max(s, 1))
shift = new
p = ntl.exp2(s - shift[:, None])
decay = ntl.exp2(top - shift)
acc = acc * decay[:, None] + ntl.dot(p.to(ntl.float16), value[j])
norm = norm * decay + ntl.sum(p, 1)
top = new"""

GUARDED = SOFTMAX.replace("shift = new", f"shift = ntl.where(new == {LOW}, 0.0, new)")

DIVIDED = "output = acc / norm[:, None]"


def masked(condition="rows >= columns", fill=LOW):
    return f"s = ntl.where({condition}, s, {fill})"


def indented(*lines):
    return textwrap.indent("\n".join(lines), "    ")


def looped(*lines, before="", after="output = acc", first="0"):
    header = f"for j in range({first}, key.shape[0]):"

    return "\n".join([START, before, header, indented(*lines), after])


def pair_of(folder, body, side=16, without=()):
    def arrangement(query, key, value, output, lengths):
        query, output = query.tile((side, -1)), output.tile((side, -1))

        def whole(tensor, *shape):
            tensor = tensor.tile(shape).tile((-1, -1)).expand((query.shape[0], -1))
            tensor.dtype = tensor.dtype.squeeze(1)

            return tensor

        lengths = whole(lengths, 1, 1)
        lengths.dtype.dtype = lengths.dtype.dtype.squeeze((0, 1))

        return query, whole(key, side, -1), whole(value, side, -1), output, lengths

    width = (None, {"constexpr": True, "upper_bound": 32})
    tensors = [*(Tensor(2, other=0, shape_options=width) for _ in range(4)), Tensor(2)]
    application = application_of(folder, "query, key, value, output, lengths", *body.splitlines())

    return Pair(arrangement, application, tensors, without=without, num_warps=4, num_stages=3)


def fired(pair, *args):
    return FORMS & {
        r.pass_name for r in ninetoothed_spec.explain(pair.kernel, *args).remarks if r.fired
    }


@pytest.fixture
def attend(tmp_path):
    """Holds a body against stock's, and gives the output and the rewrites that fired."""

    def run(body, multiprocessors=FEW, queries=32, lengths=(40, 2), dtype=torch.int32):
        draws = (torch.randint(-1, 2, (rows, 16)) for rows in (queries, 64, 64))
        args = [tensor(each, dtype=torch.float16) for each in draws]
        args += [tensor(torch.zeros(queries, 16)), tensor([[n] for n in lengths], dtype=dtype)]

        with treated_as("large"), regrouped(), limited_products(multiprocessors=multiprocessors):
            pair, expected = pair_of(tmp_path, body), copies(args)
            pair.stock(*expected)
            pair.kernel(*args)
            assert_same_memory(args, expected, 2e-3)

            return args[3], fired(pair, *args)

    return run


pytestmark = [pytest.mark.interpreter, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

CAUSAL = looped(SCORES, masked(), SOFTMAX, after=DIVIDED)


def test_the_plain_spelling_is_rewritten(attend):
    assert attend(CAUSAL)[1] == {"skip", "edges", "delay"}


UNDELAYED = {
    "both products in one statement": looped(
        LINEAR.replace("s.to", "ntl.dot(q, ntl.trans(key[j])).to")
    ),
    "a factor from the step before": looped(
        "acc = acc * top[:, None]", SCORES, "top = ntl.max(s, 1) / 4", LINEAR, before="top = norm"
    ),
    "within a branch": "if lengths[0] > 3:\n" + indented(CAUSAL),
}


@pytest.mark.parametrize("body", UNDELAYED.values(), ids=UNDELAYED)
def test_a_product_that_cannot_run_late_stays(attend, body):
    output, rewrites = attend(body)

    assert output.any() and "delay" not in rewrites


UNSHARED = {
    "a branch on a sum": looped(
        SCORES, "if count > 1:\n    s = -s", LINEAR, "count += 1", before="count = 0"
    ),
    "the bits of a weight": looped(
        SCORES, SOFTMAX.replace("p.to(", "p.to(ntl.bfloat16).to(bitcast=True, dtype=")
    ),
}


@pytest.mark.parametrize("body", UNSHARED.values(), ids=UNSHARED)
def test_steps_that_depend_on_earlier_ones_are_not_shared(attend, body):
    output, rewrites = attend(body, MANY)

    assert output.any() and "share" not in rewrites


def test_shared_steps_keep_a_maximum_that_is_the_lowest_number(attend):
    lowest = torch.finfo(torch.float32).min
    mask = f"s = ntl.where(columns // 16 != 0, s + {lowest}, {LOW})"
    body = looped(SCORES, mask, GUARDED, after="output = acc * 0 + top[:, None]")
    output, rewrites = attend(body, MANY)

    assert (output == lowest).all() and "share" in rewrites


def weighing(values):
    return masked(fill="0.0"), values, LINEAR.replace("value[j]", "v.to(ntl.float16)")


POISONED = {
    "a logarithm under an added mask": (
        "s += ntl.log2((rows - columns + 17).to(ntl.float32))",
        f"s += ntl.where(rows >= columns, 0.0, {LOW})",
        SOFTMAX,
    ),
    "a root under weights of 0": weighing("v = ntl.sqrt(value[j].to(ntl.float32) + 3 - j)"),
    "a quotient within a branch": weighing(
        "v = value[j].to(ntl.float32)\nif j > 1:\n    v = 1 / v"
    ),
}


@pytest.mark.parametrize("lines", POISONED.values(), ids=POISONED)
def test_a_masked_step_that_makes_nan_of_finite_inputs_runs(attend, lines):
    output, rewrites = attend(looped(SCORES, *lines))

    assert output[0].isnan().any() and "skip" not in rewrites


def test_a_first_maximum_that_overflows_its_type_is_not_finite(attend):
    start = "top = (ntl.zeros((16,), dtype=ntl.float16) - 1e30).to(ntl.float32)"
    output, rewrites = attend(looped(SCORES, masked("rows <= columns"), SOFTMAX, before=start))

    assert output[16:].isnan().all() and output[:16].isfinite().all() and "skip" in rewrites


def test_scores_may_be_added_to_their_mask(attend):
    lines = f"t = ntl.where(rows >= columns, 0.0, {LOW})", "t += s", "s = t"
    output, rewrites = attend(looped(SCORES, *lines, SOFTMAX, after=DIVIDED))

    assert output.isfinite().all() and "skip" in rewrites


@pytest.mark.parametrize("target", ["s", "t"])
def test_an_added_mask_takes_the_sign_off_a_zero_in_every_step(attend, target):
    added = f"{target} = s + ntl.where(rows + 64 >= columns * 2, 0.0, 1.0)"
    output, rewrites = attend(looped(SCORES, "s = s * -0.0", added, f"acc += 1 / {target}"))

    assert (output == math.inf).all() and "edges" in rewrites


NATURAL = {
    "a length that only the rows hold": ("n = lengths[0]\nrows += n - 32", masked()),
    "a difference of clipped lengths": (
        "n = ntl.minimum(lengths[0], 48) - query.source.shape[0]",
        masked("rows + n >= columns"),
    ),
    "a large multiple beside the diagonal": (
        "n = lengths[1]",
        masked("columns < n * 16") + "\n" + masked(),
    ),
    "a band of wide positions": ("", masked("ntl.abs(rows.to(ntl.int64) - columns) <= 5")),
    "capped and divided scores": ("", f"s = 4 * ntl.sigmoid(s / 2.0)\n{masked()}\ns = s / 4.0"),
    "two added masks": (
        "",
        f"s = s / ntl.sqrt(16.0) + ntl.where(columns < 50, 0.0, {LOW})\n"
        f"s += ntl.where(rows >= columns, 0.0, {LOW})",
    ),
}


@pytest.mark.parametrize(("before", "mask"), NATURAL.values(), ids=NATURAL)
def test_a_natural_mask_is_read(attend, before, mask):
    body = looped(SCORES, mask, GUARDED, before=before, after=DIVIDED)

    assert attend(body)[1] == {"skip", "edges", "delay"}


def test_a_maximum_that_is_a_column_is_shared(attend):
    softmax = SOFTMAX.replace("[:, None]", "").replace(", 1)", ", 1, keep_dims=True)")
    before = "top = top[:, None]\nnorm = norm[:, None]"

    assert "share" in attend(looped(SCORES, softmax, before=before), MANY)[1]


@pytest.mark.parametrize("length", [-(2**31), 2**32 + 3])
def test_a_length_from_data_may_be_anything(attend, length):
    body = looped(SCORES, masked("columns < lengths[0] + 1"), masked("columns != 0"), GUARDED)
    output, rewrites = attend(body, lengths=(length,), dtype=torch.int64)

    assert output.any() == (length > 0) and {"skip", "edges"} <= rewrites


def test_a_loop_without_steps_loads_no_length(attend):
    output, rewrites = attend(looped(SCORES, masked("columns < lengths[0]"), GUARDED, first="4"))

    assert not output.any() and not rewrites & {"skip", "edges"}


def test_a_name_may_hold_rows_and_another_tile_of_their_shape(tmp_path):
    other = "t = key[0].to(ntl.float32)", "acc += ntl.max(t)"
    body = looped(
        SCORES,
        LINEAR,
        before="s = key[0].to(ntl.float32)\nq = (q * ntl.max(s)).to(ntl.float16)",
        after=f"t = acc * 2\nacc = t + 1\nif lengths[0] > 3:\n{indented(*other)}\noutput = acc",
    )
    script = f"""
        import pathlib, runpy, torch
        from fuzz.choices import limited_products
        from fuzz.compare import treated_as
        from offline import ptx_of
        from support import meta

        traps = runpy.run_path({__file__!r})
        args = [meta(rows, 32) for rows in (3, 64, 64, 3)] + [meta(1, 1, dtype=torch.int32)]

        with treated_as("large"), limited_products(multiprocessors=1):
            pair = traps["pair_of"](pathlib.Path({str(tmp_path)!r}), {body!r}, 32, ["delay"])
            print(*traps["fired"](pair, *args), "mma" in ptx_of(pair.kernel, *args))
    """

    assert run_script(tmp_path, script, TRITON_INTERPRET="0").split() == ["stack", "True"]
