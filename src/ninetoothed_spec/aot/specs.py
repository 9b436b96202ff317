"""The few layouts that every AOT kernel gets a variant for, as hints."""

from __future__ import annotations

import dataclasses
import enum
import functools
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence

from ninetoothed_spec.guards.equal_sizes import expected_equal_sizes
from ninetoothed_spec.guards.tiles import find_tilings
from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.ir.dots import dot_operands
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.lanewise import lanewise_obstacle
from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.passes.products.form import product_loops


class Alignment(enum.IntEnum):
    """What a variant takes to be a multiple of 16."""

    NOTHING = 0
    POINTERS = 1
    ROWS = 2
    """Also the strides, and the size of each dim whose stride is 1."""


class Purpose(enum.Enum):
    COMMON = enum.auto()
    GIVEN = enum.auto()

    WALK = enum.auto()
    """A layout that is worth a variant only with tiles of its own."""

    PADDED = enum.auto()
    """A product whose operands are first copied into aligned rows."""

    ROWS = enum.auto()
    """A loop along rows that are short enough for one tile, or too few for the GPU."""

    PRODUCT = enum.auto()
    """A large product in aligned tensors."""

    CONVOLUTION = enum.auto()
    """A large product along a flattened K, whose operands are channels-last or are copied so."""

    RESERVE = enum.auto()
    """Too seldom taken for a second, scheduled variant."""


_OWN_VARIANTS = (Purpose.PADDED, Purpose.ROWS, Purpose.PRODUCT, Purpose.CONVOLUTION)


@dataclasses.dataclass(frozen=True)
class Spec:
    """:param kinds: For a product, the smaller calls that get variants too.
    :param before_copies: The operands' layout, if ``hint`` is that of their copies.
    """

    name: str
    hint: TilingHint
    alignment: Alignment
    purpose: Purpose = Purpose.COMMON
    is_usual: bool = False
    kinds: tuple[str, ...] = ()
    before_copies: TilingHint | None = None


def variant_specs(kernel: Kernel, given: Sequence[TilingHint]) -> list[Spec]:
    """In the order in which the dispatcher tries them."""
    users = [
        Spec(f"hint_{number}{suffix}", hint, alignment, purpose, kinds=("short", "few"))
        for number, hint in enumerate(given)
        for suffix, alignment, purpose in (
            *[("", Alignment.ROWS, Purpose.ROWS)] * bool(kernel.flow.loops),
            *[("_product", Alignment.ROWS, Purpose.PRODUCT)] * bool(product_loops(kernel)),
            ("", Alignment.ROWS, Purpose.GIVEN),
            ("_unaligned", Alignment.POINTERS, Purpose.GIVEN),
        )
    ]
    distinct: dict[tuple[TilingHint, Alignment, Purpose | None], Spec] = {}

    for spec in (*users, *_common_specs(kernel)):
        own = spec.purpose if spec.purpose in _OWN_VARIANTS else None
        distinct.setdefault((spec.hint, spec.alignment, own), spec)

    return list(distinct.values())


def _common_specs(kernel: Kernel) -> Iterator[Spec]:
    # A tensor that only dead code reads may be a dummy of any shape.
    accessed = {access.argument for access in kernel.accesses}
    ranks = {name: len(sizes) for name, sizes in kernel.sizes.items() if name in accessed}
    related = TilingHint(
        equal_sizes=expected_equal_sizes(kernel, accessed), covers_grid=True, index_width=32
    )

    def layout(dense: int, base: TilingHint = related, swapped: Sequence[str] = ()) -> TilingHint:
        """The last stride is 1, and all dims but the last ``dense`` are dense."""
        return _with_strides(base, kernel, ranks, dense, swapped)

    def divisible(hint: TilingHint) -> TilingHint:
        return dataclasses.replace(hint, has_divisible_tiles=True)

    contiguous, rows, no_dense = layout(1), layout(2), max(ranks.values(), default=0)
    looped = [tiling.dims for tiling in find_tilings(kernel) if tiling.is_looped and tiling.dims]
    unrelated = layout(no_dense, TilingHint(index_width=32))

    factors = {load.argument for loop in kernel.flow.loops for load in dot_operands(loop)}
    swaps: dict[str, list[str]] = {}

    if len(factors) == 2 and all(ranks[name] in (2, 3) for name in factors):
        first, second = (name for name in ranks if name in factors)
        swaps = {"b": [second], "a": [first], "ab": [first, second]}

    if product_loops(kernel):
        product = functools.partial(Spec, alignment=Alignment.ROWS, purpose=Purpose.PRODUCT)

        if len(factors) == 2 and all(ranks[name] > 2 for name in factors):
            yield from _convolution_specs(related, contiguous, ranks, factors)

        yield product("product", layout(no_dense), kinds=("short", "few"))

        for label, names in swaps.items():
            kinds = {"a": ("few",), "b": ("short",)}.get(label, ())

            yield product(
                f"product_transposed_{label}", layout(no_dense, swapped=names), kinds=kinds
            )

    if kernel.flow.loops:
        yield Spec("contiguous", contiguous, Alignment.ROWS, Purpose.ROWS)

    yield Spec("contiguous_divisible", divisible(contiguous), Alignment.ROWS)
    yield Spec("contiguous_tail", contiguous, Alignment.ROWS, is_usual=True)

    if any(map(dot_operands, kernel.flow.loops)):
        yield Spec("contiguous_padded", contiguous, Alignment.POINTERS, Purpose.PADDED)

    if looped:
        ragged = dataclasses.replace(contiguous, unaligned_dims=looped)

        yield Spec("contiguous_split_loop", ragged, Alignment.POINTERS)

    yield Spec("contiguous_unaligned", contiguous, Alignment.POINTERS, is_usual=True)
    # Any distance between rows, which covers padding and a broadcast row alike.
    yield Spec("rows_divisible", divisible(rows), Alignment.ROWS)
    yield Spec("rows_tail", rows, Alignment.ROWS)
    yield Spec("strided_tail", layout(no_dense), Alignment.ROWS)

    for label, names in swaps.items():
        yield Spec(f"transposed_{label}", layout(no_dense, swapped=names), Alignment.ROWS)

    if len(set(ranks.values())) == 1 and not lanewise_obstacle(kernel):
        yield from _reordered_specs(related, list(ranks), no_dense)

    # Only a loop or a division has a schedule that needs no equal sizes.
    purpose = Purpose.COMMON if lanewise_obstacle(kernel) else Purpose.RESERVE
    wide = dataclasses.replace(contiguous, index_width=64)

    yield Spec("unit_stride", unrelated, Alignment.ROWS, purpose)
    yield Spec("unit_stride_unaligned", unrelated, Alignment.NOTHING, purpose)
    yield Spec("contiguous_int64", wide, Alignment.POINTERS, Purpose.RESERVE)


def _convolution_specs(
    base: TilingHint, contiguous: TilingHint, ranks: Mapping[str, int], factors: Collection[str]
) -> Iterator[Spec]:
    spec = functools.partial(Spec, alignment=Alignment.ROWS, purpose=Purpose.CONVOLUTION)
    channels = [(name, min(rank - 1, 1)) for name, rank in ranks.items()]
    others = (dim for dim in contiguous.contiguous_dims if dim[0] not in factors)
    copied = dataclasses.replace(
        base,
        contiguous_dims=[*(dim for dim in channels if dim[0] in factors), *others],
        dense_dims=[dims for dims in contiguous.dense_dims if dims[0] not in factors],
    )

    yield spec("product_channels_last", dataclasses.replace(base, contiguous_dims=channels))
    yield spec("product_copied", copied, before_copies=contiguous)


def _reordered_specs(base: TilingHint, tensors: Sequence[str], rank: int) -> Iterator[Spec]:
    """Dense layouts in which a lane-wise kernel's own tiles would cross memory."""

    def spec(name: str, orders: Mapping[str, Sequence[int]], alignment: Alignment) -> Spec:
        each = {tensor: orders.get(tensor, range(rank)) for tensor in tensors}
        hint = dataclasses.replace(
            base,
            contiguous_dims=[(tensor, order[-1]) for tensor, order in each.items()],
            dense_dims=[
                (t, *pair) for t, order in each.items() for pair in itertools.pairwise(order)
            ],
        )

        return Spec(name, hint, alignment, Purpose.WALK)

    swapped = [*range(rank - 2), rank - 1, rank - 2]

    if rank >= 2:
        yield spec("transposed", dict.fromkeys(tensors, swapped), Alignment.POINTERS)

    if rank >= 4:
        order = [0, *range(2, rank), 1]

        yield spec("channels_last", dict.fromkeys(tensors, order), Alignment.POINTERS)

    # Three at most, so that more arguments bring no more variants.
    odd_ones = dict(zip(("first", "second"), tensors[:-1]), last=tensors[-1])

    for label, tensor in odd_ones.items() if rank in (2, 3) else ():
        yield spec(f"transposed_{label}", {tensor: swapped}, Alignment.ROWS)


def _with_strides(
    hint: TilingHint, kernel: Kernel, ranks: Mapping[str, int], dense: int, swapped: Sequence[str]
) -> TilingHint:
    def has_strides(name: str, *dims: int) -> bool:
        return all(kernel.signature.find(Role.STRIDE, name, dim) for dim in dims)

    units = ((name, rank - 1 - (name in swapped)) for name, rank in ranks.items())

    return dataclasses.replace(
        hint,
        contiguous_dims=[dim for dim in units if has_strides(*dim)],
        dense_dims=[
            (name, dim)
            for name, rank in ranks.items()
            for dim in range(rank - dense)
            if has_strides(name, dim, dim + 1)
        ],
    )
