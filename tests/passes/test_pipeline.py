"""The kernel is right after each pass, and with any one pass switched off."""

import pytest
from kernels import add, tensors
from pass_support import along_rows, centre, product_pair, sliced, small
from support import Pair, counting, flat, strided

from ninetoothed_spec.passes.pipeline import PIPELINE

OPTIONAL = [step.name for step in PIPELINE if step.name not in ("fills", "order")]

OF_PRODUCTS = {step.name for step in PIPELINE if ".products." in type(step).__module__}

CASES = {
    "transposed": lambda: (
        Pair(flat(16), add, tensors(2, 2, 2)),
        (sliced(5, 7)[0], counting(7, 5).T, strided((5, 7))),
    ),
    "rows": lambda: (
        Pair(along_rows, centre, tensors(2, 2, other=0)),
        (counting(2, 35), strided((2, 35))),
    ),
    "product": lambda: (product_pair(), (small(17, 19), small(19, 5), small(17, 5))),
}


@pytest.mark.usefixtures("large")
@pytest.mark.parametrize("case", CASES)
def test_any_passes_may_be_switched_off(case, is_thorough):
    (pair, args), sources = CASES[case](), set()
    kernel = pair.kernel

    steps = [name for name in OPTIONAL if case == "product" or name not in OF_PRODUCTS]

    for position, name in enumerate(steps):
        ways = [[name], steps[position:]]

        for names in ways if is_thorough else [ways[position % 2]]:
            pair.kernel = kernel.without(*names)
            report = pair(*args)
            sources.add(report.source)

            assert report.hit and f"{name} missed: it is switched off" in map(str, report.remarks)

    assert len(sources) > 2 + is_thorough
