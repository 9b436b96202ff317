"""An index such as ``i * 4 + j`` needs no mask where every step has a tile."""

import pytest
from kernels import tensors
from pass_support import rows_of
from support import Pair, application_of, counting, strided

from ninetoothed_spec import TilingHint

LOOPS = [
    ("scale.shape[0]", "i * 4 + j", "i"),
    ("ntl.cdiv(x.shape[0], 4)", "4 * i + j", "k // 4"),
    ("0, x.shape[0], 4", "i + j", "i // 4"),
]


def scaled_sum(folder, limits, index, group, hint=None):
    application = application_of(
        folder,
        "y, x, scale",
        "total = ntl.zeros(y.shape, ntl.float32)",
        f"for i in range({limits}):",
        "    for j in range(4):",
        f"        k = {index}",
        f"        total += x[k] * scale[{group}]",
        "y = total",
    )

    def arrangement(y, x, scale):
        return y.tile((1, 2)), *rows_of(2)(x), *rows_of(1)(scale)

    return Pair(arrangement, application, tensors(2, 2, 2, other=0), hint)


@pytest.mark.parametrize("loops", LOOPS)
def test_whole_groups_need_no_mask_and_a_short_one_does(tmp_path, loops):
    pair, y = scaled_sum(tmp_path, *loops), strided((1, 2))
    whole = pair(y, counting(1, 16), counting(1, 2))

    assert y.tolist() == [[112, 124]] and "mask" not in whole.source

    short = pair(y, counting(1, 12), counting(1, 2))

    assert y.tolist() == [[56, 64]] and short.hit and not short.hint.covers_indices


def test_the_fact_is_guarded(tmp_path):
    pair = scaled_sum(tmp_path, *LOOPS[0], TilingHint(covers_indices=True))

    assert pair(strided((1, 2)), counting(1, 16), counting(1, 2)).hit
    assert not pair(strided((1, 2)), counting(1, 14), counting(1, 2)).hit
