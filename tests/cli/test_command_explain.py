"""``ninetoothed-spec explain``."""

import pytest

from ninetoothed_spec.operators import OPERATORS
from ninetoothed_spec.workbench import interpreter
from ninetoothed_spec.workbench.ptx import summarize


def test_with_no_subject_it_takes_every_operator(terminal):
    rows = terminal("explain", "--json", "--passes").rows

    assert [row["kernel"] for row in rows] == list(OPERATORS)

    for row in rows:
        assert row["specialization_hit"] and row["source"].startswith(row["passes"][-1]["source"])
        assert len(row["passes"][0]["source"]) > len(row["passes"][-1]["source"])


@pytest.mark.parametrize(
    ("operator", "shape", "layout", "advice"),
    [
        ("softmax", "8x4099", "contiguous", "`input` has row stride 4099; a multiple of 16 would"),
        ("softmax", "8x4112", "contiguous", "do not divide the 4112 elements of `input`"),
        ("softmax", "64x1024", "transposed", "`input` has stride 1 in dim 0"),
        ("softmax", "8x256", "contiguous", "each thread of 8 warps one element"),
        ("silu", "2048", "offset", "`input` starts 2 bytes past a 16-byte boundary"),
        ("silu", "2048", "sliced", "`input` has strides (2,); a dim with stride 1"),
        ("matmul", "4096x4097x4096", "contiguous", "would save a padded copy"),
        ("silu", "1024x4099", "contiguous", None),
        ("silu", "64x64", "transposed", None),
    ],
)
def test_advice_says_what_to_change(terminal, operator, shape, layout, advice):
    (row,) = terminal(
        "explain", "--json", "--op", operator, "--shape", shape, "--layout", layout
    ).rows

    assert advice in "\n".join(row["advice"]) if advice else row["advice"] == []


def test_a_broken_hint_is_named(terminal):
    script = """
    import ninetoothed_spec

    hint = ninetoothed_spec.TilingHint(contiguous_dims=[("x", 0)])
    ninetoothed_spec.make(flat, double, [Tensor(1), Tensor(1)], hint=hint)(new(8)[::2], new(4))
    """
    result = terminal("explain", "--passes", terminal.script(script))

    assert result.status == 0 and "double: stock" in result.out
    assert "The call breaks the guard; it needs x.stride(0) == 1." in result.out


def test_ptx_bears_the_advice_out(terminal):
    shapes = ("--shape", "8x4x1024", "--shape", "8x4x1027")
    aligned, odd = (
        row["ptx"]
        for row in terminal("explain", "--json", "--ptx", "--op", "softmax", *shapes).rows
    )

    assert aligned["stock"]["divisions"] > aligned["specialized"]["divisions"] == 0
    assert min(map(int, aligned["specialized"]["loads"])) > 2
    assert list(odd["specialized"]["loads"]) == ["2"]


def test_a_helper_and_an_enumeration_compile(terminal):
    script = """
    import enum
    import triton


    class Sign(enum.IntEnum):
        MINUS = -1


    @triton.jit
    def twice(value):
        return value + value


    def signed(x, sign, y):
        y = twice(x) * sign


    tensors = [Tensor(1), Tensor(0, constexpr=True), Tensor(1)]
    ninetoothed.make(flat, signed, tensors)(new(128), Sign.MINUS, new(128))
    """
    result = terminal("explain", "--ptx", terminal.script(script))

    assert result.status == 0 and "PTX loads" in result.out and "1 of 4 B" in result.out


def test_widths_in_ptx():
    ptx = """
    ld.param.u64 %rd1, [p];
    div.s32 %r1, %r2, %r3; div.full.f32 %f1, %f2, %f3; rem.u64 %rd2, %rd3, 7;
    @%p1 ld.global.L1::evict_first.L2::cache_hint.v4.b32 { %r1, %r2, %r3, %r4 }, [ %rd1 + 0 ];
    ld.global.b16 { %rs1 }, [ %rd2 + 0 ];
    cp.async.cg.shared.global [ %r5 + 0 ], [ %rd3 + 0 ], 0x10, %r6;
    st.global.v2.b32 [ %rd4 + 0 ], { %r1, %r2 };
    """

    assert summarize(ptx) == {"divisions": 2, "loads": {"2": 1, "16": 2}, "stores": {"8": 1}}


@pytest.mark.interpreter
def test_a_launch_that_is_too_large_is_explained_but_not_run(terminal, monkeypatch):
    monkeypatch.setattr(interpreter, "MAX_SECONDS", 0.01)
    script = "x = torch.ones(2**16)\nmade(double, 1, 1)(x, x)\nassert x.max() == 1"
    result = terminal("explain", "--json", terminal.script(script))

    assert result.status == 0 and "too large for the interpreter" in result.err
