"""Two requests may share a kernel only if NineToothed would generate the same for both."""

import hypothesis
import ninetoothed
import pytest
import torch
from fuzz.programs import draw_program
from fuzz.scripts import Script, Target
from hypothesis import strategies
from kernels import copy, copy_into_first
from ninetoothed import Symbol, Tensor, block_size
from support import application_of, counting, strided, tiled

from ninetoothed_spec import make
from ninetoothed_spec.stock.fingerprint import fingerprint
from ninetoothed_spec.stock.generate import Request, arranged


def print_of(arrange=lambda t: t.tile((4, 4)), application=copy, declared=(), **options):
    with arranged(
        lambda *tensors: tuple(map(arrange, tensors)),
        application,
        [Tensor(**{"ndim": 2, **dict(declared)}) for _ in "xy"],
    ):
        return fingerprint(Request(application, **options))


def nested(t, dim):
    t = t.tile((1, 4)).tile((1, 1))
    t.dtype = t.dtype.squeeze(dim)

    return t


REQUESTS = [
    {},
    *(
        {"arrange": lambda t, k=k: t.tile((4, 4), **k)}
        for k in ({"strides": (2, 2)}, {"dilation": (2, 1)}, {"floor_mode": True})
    ),
    *({"arrange": lambda t, d=d: t.permute(d).tile((4, 4))} for d in ((0, 1), (1, 0))),
    *({"arrange": lambda t, p=p: t.pad((p, (0, 0))).tile((4, 4))} for p in ((0, 2), (2, 0))),
    *({"arrange": lambda t, s=s: t[s].tile((4, 4))} for s in (slice(0, 4), slice(1, 5))),
    *({"arrange": lambda t, d=d: nested(t, d)} for d in (0, 1)),
    *(
        {"arrange": lambda t, b=b: t.tile((4, block_size(*b)))}
        for b in ((32, 64), (32, 128), (16, 64))
    ),
    *({"arrange": lambda t, n=n: t.tile((4, Symbol(n, constexpr=True)))} for n in "AB"),
    *({"declared": {"other": other}} for other in (0, 0.0, -0.0, False, float("-inf"))),
    *({"declared": {"shape_options": {"constexpr": True, "upper_bound": n}}} for n in (8, 16)),
    {"declared": {"shape": (4, 4)}},
    *({option: n} for option in ("num_warps", "num_stages", "max_num_configs") for n in (1, 2)),
    {"num_warps": (1, 2)},
    {"kernel_name": "other"},
]


def test_whatever_the_generator_reads_is_part_of_it():
    prints = [print_of(**request) for request in REQUESTS]

    assert None not in prints and len(set(prints)) == len(prints)
    assert [print_of(**request) for request in REQUESTS] == prints


def test_one_block_size_for_two_dims_is_not_two():
    shared, one, other = (block_size() for _ in range(3))

    assert print_of(lambda t: t.tile((shared, shared))) != print_of(lambda t: t.tile((one, other)))


@pytest.mark.parametrize("decorator", ["", "@triton.jit\n"])
def test_what_the_application_calls_is_part_of_it(tmp_path, decorator):
    """Both files have one name, as after an edit."""
    for number, factor in enumerate((2, 3)):
        (folder := tmp_path / str(number)).mkdir()
        helper = f"{decorator}def scaled(x):\n    return x * {factor}\n"
        application = application_of(folder, "x, y", "y = scaled(x)", before=helper)
        make(tiled(4), application, [Tensor(1), Tensor(1)])(x := counting(4), y := strided((4,)))

        assert torch.equal(y, x * factor)


def test_an_object_that_it_does_not_know_is_generated_each_time():
    class Fill:
        def __init__(self, value):
            self.value = value

        def __str__(self):
            return str(self.value)

    for value in (5, 6):
        declared = [Tensor(1), Tensor(1, other=Fill(value))]
        make(tiled(4), copy_into_first, declared)(y := strided((4,)), counting(2))

        assert y.tolist() == [1, 2, value, value]


@hypothesis.settings(max_examples=30)
@hypothesis.given(strategies.integers(0, 10**6))
def test_a_fuzzed_kernel_has_one_whatever_the_counters(tmp_path_factory, seed):
    path = tmp_path_factory.mktemp("fuzzed") / "fuzzed.py"
    path.write_text(draw_program(seed, Target(False)).text())
    script, prints = Script(path), set()

    for ninetoothed.Tensor.num_instances in (7, 98):
        arrangement, application, tensors = script.parts()

        try:
            with arranged(arrangement, application, tensors):
                prints.add(fingerprint(Request(application)))
        except Exception:
            hypothesis.reject()

    assert len(prints) == 1 and None not in prints
