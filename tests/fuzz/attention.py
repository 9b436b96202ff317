"""The tensors and calls of attention: grouped heads, short queries and paged keys."""

import math

from fuzz.aligned import draw_aligned_calls, draw_extent, draw_scheduling, draw_strided
from fuzz.matrices import looped, squeezed, tiled
from fuzz.scripts import Program, mentions
from fuzz.softmaxes import QUERY_LANES, Attention

# Batch, heads of queries, heads of keys, queries, keys, width and steps.
DIMS = {
    **dict.fromkeys(["query", "output"], "bhmd"),
    **dict.fromkeys(["norms", "peaks"], "bhm1"),
    **dict.fromkeys(["key", "value"], "bgnd"),
    **dict.fromkeys(["bias", "allowed", "trail"], "bhmn"),
    "pages": "bs",
    "lengths": "b",
}

PAGES = 6

MAX_STEPS = 36


class Arrangement:
    """:param grouping: How heads share keys: ``"loop"``, ``"expand"`` or not at all.
    :param group: How many do, as source.
    """

    def __init__(self, tile, grouping, group, is_paged):
        self.tile, self.grouping, self.group, self.is_paged = tile, grouping, group, is_paged

    def lines(self, name):
        dims = DIMS[name]
        sides = [self.tile.get(dim, 1) for dim in dims[2:]]

        if name in ("pages", "lengths"):
            return self.by_sequence(name)

        if dims == "bhmn":
            return looped(name, sides, 1, "query", 2)

        if dims == "bgnd":
            return self.keys(name, sides)

        if self.grouping != "loop":
            return tiled(name, sides, 2)

        return [
            *tiled(name, sides, 2),
            f"{name} = {name}.tile((1, {self.group}, 1, 1))",
            f"{name}.dtype = {name}.dtype.squeeze((0, 2, 3))",
        ]

    def keys(self, name, sides):
        lines = looped(name, sides, 0, "query", 2)

        if self.is_paged:
            lines = [
                *tiled(name, sides, 2),
                f"{name} = {name}.tile((-1, 1, 1, 1))",
                f"{name} = {name}.expand((query.shape[0], -1, query.shape[2], -1))",
                f"{name}.dtype = {name}.dtype.squeeze((1, 2, 3))",
            ]

        repeated = (
            f"{name} = {name}.unsqueeze(2).expand((-1, -1, {self.group}, -1, -1))"
            ".flatten(start_dim=1, end_dim=3)"
        )

        return [repeated] * (self.grouping == "expand") + lines

    def by_sequence(self, name):
        repeats = "expand((-1, query.shape[1], query.shape[2], -1))"

        if name == "lengths":
            return [
                f"lengths = lengths[:, None, None, None].{repeats}.tile((1, 1, 1, 1))",
                "lengths.dtype = lengths.dtype.squeeze((0, 1, 2, 3))",
            ]

        return [
            f"pages = pages.unsqueeze(1).unsqueeze(1).{repeats}",
            *looped(name, (1, 1), 1, "query", 2),
            squeezed(name, (0, 1)),
        ]


def draw_extents(rng, tile, groups, is_aligned):
    """The size that each letter of `DIMS` stands for."""
    m, n = tile["m"], tile["n"]

    while True:
        batch, heads, group = rng.choice([1, 1, 2]), rng.choice([1, 1, 2]), rng.choice(groups)
        queries = draw_extent(rng, m, [1, 2, 2, 3, 4], is_aligned)
        keys = draw_extent(rng, n, [1, 2, 3, 4, 5, 8], rng.random() < 0.5)

        if rng.random() < (0.3 if group > 1 else 0.1):
            queries = rng.choice([1, 1, 2, 5])
        elif rng.random() < 0.3:
            keys = queries

        steps = math.ceil(keys / n)

        if batch * heads * group * math.ceil(queries / m) * steps <= MAX_STEPS:
            return dict(zip("bghmns1", (batch, heads, heads * group, queries, keys, steps, 1)))


def draw_attention(rng, target):
    """A loop over tiles of keys, with masks that may or may not let a step be skipped."""
    m = rng.choice([16, 32, 64, 64] if target.is_parallel else [16, 16, 32, 64])
    n, d = rng.choice([16, 16, 32, 32, 64]), rng.choice([16, 16, 32, 64])
    grouping = rng.choice([None, None, "loop", "loop", "expand"])
    groups = [1] if grouping is None else rng.choice([[1, 2, 3, 4, 4, 8]] * 2 + [[2], [4]])
    group = groups[0] if len(groups) == 1 else "query.source.shape[1] // key.source.shape[1]"
    dtype, is_paged = rng.choice(["float16"] * 7 + ["float32"]), rng.random() < 0.2
    application = Attention(rng, dtype, "[h]" * (grouping == "loop"), n * is_paged)
    body = application.draw()
    names = [name for name in DIMS if mentions(body, name)]
    sizes = (max(m // 2, 16), max(m, 32)) if rng.random() < 0.2 else ()
    # Only a constant width can be a whole tile's.
    is_whole = not target.is_aot and rng.random() < 0.5
    tile = {"m": "B" if sizes else m, "n": n, "d": -1 if is_whole else d}
    arrangement = Arrangement(tile, grouping, group, is_paged)
    dtypes = dict.fromkeys(["query", "key", "value"], dtype) | {"allowed": "bool"}
    dtypes |= {"output": rng.choice([dtype, "float32"]), "pages": "int32", "lengths": "int32"}
    fill, tensors = rng.choice([0, 0, 0 if target.is_parallel else None]), {}

    for name in names:
        # The interpreter takes a scalar load's `other` of 0 for none.
        other = 1 if name == "pages" or (name == "value" and rng.random() < 0.08) else fill
        tensors[name] = {"ndim": len(DIMS[name]), "dtype": dtypes.get(name, "float32")}
        tensors[name]["other"] = other

        if is_whole and "d" in DIMS[name]:
            width = {"constexpr": True, "upper_bound": 128}
            tensors[name]["shape_options"] = (None, None, None, width)

    if mentions(body, "scale"):
        tensors["scale"] = {"ndim": 0, "dtype": "float32"}

    def draw_view(name, extents, is_aligned):
        dims = DIMS[name]
        # The heads of a loop share these tiles.
        dims = "bgmn" if dims == "bhmn" and grouping == "loop" else dims
        shape = [extents[dim] for dim in dims]

        if dims == "bgnd" and is_paged:
            shape[0], shape[2] = PAGES, n

        orders = [(0, 1, 2, 3)] * 7 + [(0, 2, 1, 3)] * 4 + [(0, 1, 3, 2)]
        order = rng.choice(orders) if len(dims) == 4 else range(len(dims))
        is_repeated = name in ("key", "value", "bias", "allowed") and rng.random() < 0.15

        return draw_strided(
            rng, shape, order, is_aligned, [rng.randrange(2)] * is_repeated, "d" not in dims
        )

    def draw_views(is_aligned):
        extents = draw_extents(rng, {"m": m, "n": n}, groups, is_aligned)
        extents["d"] = d if is_whole else rng.choice([d] * 5 + [d - (8 if is_aligned else 3)])
        views = {name: draw_view(name, extents, is_aligned) for name in names}
        # A program reads only the queries that it overwrites, unless a head stores another's.
        is_in_place = rng.random() < 0.05 and not any("output[0]" in line for line in body)
        shared = {"output": views["query"], "shared": ("query", "output")} if is_in_place else {}

        return views | shared | {"scale": application.scale}

    # Expanded keys divide an index, which has no one result on a GPU if it is negative.
    first_page = 0 if target.is_parallel and grouping == "expand" else -1
    values = {
        "query": (-1, 1),
        "key": application.keys,
        "bias": tuple(bias * application.unit for bias in (-1, 0, 0, 0, 1)),
        "allowed": (0, 1, 1, 1),
        "pages": (*range(PAGES), *range(first_page, PAGES + 1)),
        "lengths": (0, 1, n - 3, n, n + 1, 2 * n, 3 * n - 5, 4 * n, 5 * n + 2),
    }
    values["bias"] += (-math.inf,) * (application.exp is not None and rng.random() < 0.5)
    options = draw_scheduling(rng) | {
        "values": {name: each for name, each in values.items() if name in names},
        "sparse": {"query": QUERY_LANES},
        "has_softmax": application.exp is not None,
        "tolerance": application.tolerance(target, dtypes["output"]),
    }
    arranged = {name: arrangement.lines(name) for name in names}
    calls = draw_aligned_calls(rng, target, draw_views, sizes)

    return Program(tensors, arranged, body, calls, m * max(n, d), sizes=sizes, options=options)


FAMILIES = {draw_attention: 3}
