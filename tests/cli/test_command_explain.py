"""``ninetoothed-spec explain``."""

import contextlib
import types

import pytest

from ninetoothed_spec.cli import explain
from ninetoothed_spec.operators import OPERATORS
from ninetoothed_spec.workbench import interpreter
from ninetoothed_spec.workbench.compiler import Compiler
from ninetoothed_spec.workbench.ptx import summarize, widest_by_pointer

pytestmark = pytest.mark.usefixtures("one_compiler")


@pytest.fixture(scope="module")
def one_compiler():
    """Without a GPU, each would start a process."""
    with contextlib.closing(Compiler()) as compiler, pytest.MonkeyPatch.context() as patch:
        kept = types.SimpleNamespace(compile=compiler.compile, close=lambda: None)
        patch.setattr(explain, "Compiler", lambda: kept)

        yield


def test_with_no_subject_it_takes_every_operator(terminal, monkeypatch):
    monkeypatch.setattr(explain, "advise", lambda subject, compiler: [])
    rows = terminal("explain", "--json", "--passes").rows

    assert [row["kernel"] for row in rows] == list(OPERATORS)

    for row in rows:
        launches = row["passes"][-1]["source"].split("\n\nimport triton\n")

        assert row["specialization_hit"] and all(each in row["source"] for each in launches)
        assert len(row["passes"][0]["source"]) > len(row["passes"][-1]["source"])


@pytest.mark.parametrize(
    ("operator", "shape", "layout", "advice"),
    [
        ("softmax", "8x4099", "contiguous", "`input` has row stride 4099; strides (4112, 1) in a"),
        ("softmax", "64x1024", "transposed", "`input` has strides (1, 64); a contiguous layout"),
        ("silu", "8192", "offset", "`input` starts 2 bytes past a 16-byte boundary"),
        ("silu", "8192", "sliced", "`input` has strides (2,); a contiguous layout"),
        ("matmul", "4096x4096x4096", "sliced", "would save a padded copy"),
        # Only another size would help these, and it may follow the data.
        ("softmax", "8x4112", "contiguous", None),
        ("silu", "1024x4099", "contiguous", None),
        # These have vector loads, or are too small to gain by them.
        ("silu", "128x128", "transposed", None),
        ("silu", "2048", "offset", None),
        ("column_sum", "8192x4096", "contiguous", None),
    ],
)
def test_advice_says_what_to_change(terminal, operator, shape, layout, advice):
    (row,) = terminal(
        "explain", "--json", "--op", operator, "--shape", shape, "--layout", layout
    ).rows

    assert advice in "\n".join(row["advice"]) if advice else row["advice"] == []


@pytest.fixture
def unrun(monkeypatch):
    """The interpreter leaves a script's launches out."""
    monkeypatch.setattr(interpreter, "MAX_SECONDS", 0)


@pytest.mark.usefixtures("unrun")
def test_advice_on_warps_is_for_a_kernel_without_a_tuner(terminal):
    (row,) = terminal(
        "explain", "--json", terminal.script("made(double, 1, 1)(new(8192), new(8192))")
    ).rows

    assert row["advice"] == [
        "A tile of 64 gives each thread of 8 warps one element at most; `num_warps=1` would allow "
        "vector loads and stores"
    ]


@pytest.mark.interpreter
@pytest.mark.usefixtures("unrun")
def test_no_advice_on_vector_loads_where_the_ptx_has_them(terminal):
    script = """
    from ninetoothed_spec.operators import matmul

    matmul(new(1, 128).half(), new(128, 1000).half())
    """
    (row,) = terminal("explain", "--json", "--ptx", terminal.script(script)).rows

    assert list(row["ptx"]["specialized"]["loads"]) == ["16"] and row["advice"] == []


@pytest.mark.usefixtures("unrun")
def test_several_launches_open_with_a_ranked_table(terminal, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    script = terminal.script("""
    def a_kernel_whose_name_is_much_too_long_for_one_line_of_the_table(x, y):
        y = x


    made(a_kernel_whose_name_is_much_too_long_for_one_line_of_the_table, 1, 1)(new(8), new(8))

    for _ in range(3):
        made(double, 1, 1)(new(9), new(9))
    """)
    text = terminal("explain", script).out
    _, _, first, second, *_ = text.splitlines()

    assert first.split()[:4] == ["double", "9", "3", "75%"] and second.startswith("a_kernel")
    assert "25%" in second and "estimate" in text and "Guard" not in text
    assert terminal("explain", "--details", script).out.count("To go faster") == 2
    assert terminal("explain", "--kernel", "e", script).out.count("To go faster") == 2
    assert terminal("explain", "--json", script).rows[1]["kernel"] == "double"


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


def test_an_access_belongs_to_the_pointer_that_its_address_comes_from():
    ttir = "tt.func public @k(%n: i32, %ids: !tt.ptr<i64> {a = 16 : i32}, %x: !tt.ptr<f16>)"
    ptx = """
    ld.param.b64 %rd1, [k_param_1];
    ld.param.b64 %rd2, [k_param_2];
    @%p1 ld.global.b64 %rd3, [ %rd1 + 0 ];
    mad.wide.s32 %rd4, %r1, 2, %rd2;
    add.s64 %rd5, %rd4, %rd3;
    ld.global.v4.b32 { %r1, %r2, %r3, %r4 }, [ %rd5 + 0 ];
    st.global.b16 [ %rd4 + 0 ], { %rs1 };
    """

    assert widest_by_pointer(ptx, ttir) == {(0, False): 8, (1, False): 16, (1, True): 2}


@pytest.mark.interpreter
def test_a_launch_that_is_too_large_is_explained_but_not_run(terminal, monkeypatch):
    monkeypatch.setattr(interpreter, "MAX_SECONDS", 0.01)
    monkeypatch.setattr("ninetoothed_spec.workbench.simulated._MAX_STEPS", 1000)
    script = "x = torch.ones(2**16)\nmade(double, 1, 1)(x, x)\nassert x.max() == 1"
    result = terminal("explain", "--json", terminal.script(script))

    assert result.status == 0 and "too large for the interpreter" in result.err
