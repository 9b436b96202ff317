"""The kinds of program. Free drawing seldom hits those that get a schedule."""

import math

from fuzz.applications import draw_application
from fuzz.arrangements import draw_recipe, preparation, text
from fuzz.calls import draw_calls
from fuzz.expressions import Operand
from fuzz.scripts import Program
from fuzz.views import draw_shape, stretch

DTYPES = ("bool", "int8", "int16", "int32", "int64", "float16", "float32", "float64")


def draw_scale(rng, target):
    """On a GPU a tile has to span several warps, and give each thread a vector."""
    return rng.choice([1, 32, 32, 32, 64, 64]) if target.is_parallel else 1


def draw_dtypes(rng, names, choices=DTYPES):
    """Few enough that two tensors often have one type, and so can share memory."""
    palette = rng.sample([*choices, "int32", "float32"], rng.choice([1, 2, 2, 3]))

    return {name: rng.choice(palette) for name in names}


def declare(rng, target, ndim, dtype):
    # On a GPU, a masked lane without `other` is undefined.
    other = rng.choice([0, -5, 9] + [None] * (not target.is_parallel))

    return {"ndim": ndim, "dtype": dtype, "other": other}


def sharing(rng, name, ndim, oddness):
    if rng.random() < oddness:
        return [f"t = {name}", *preparation(rng, ndim), f"{name} = shared(t, B)"]

    return [f"{name} = shared({name}, B)"]


def draw_extras(rng, room):
    tensors = [name for name in ("table", "total") if rng.random() < 0.3]

    return {*tensors[:room], *(name for name in ("k", "flag") if rng.random() < 0.6)}


def row_of_tiles(size, is_flat=True):
    return [
        f"t = t.tile((1, {size})).tile((1, -1))",
        "t.dtype = t.dtype.squeeze(0)",
        *["t.dtype.dtype = t.dtype.dtype.squeeze(0)"] * is_flat,
    ]


def draw_ordered(rng, target):
    """A long application on a plain arrangement, in which the order of accesses matters."""
    names = "xyzhuw"[: rng.choice([1, 1, 2, 2, 3, 3, 3, 4, 5, 6])]
    outputs = rng.sample(names, min(len(names), rng.choice([1, 2, 2, 3])))
    kind = rng.choice(["flat", "flat", "rows", "rows", "rows", "row", "blocks"])
    size = rng.choice(
        [256, 256, 512, 1024, 1024, 2048, 4096] if target.is_parallel else [8, 32, 32, 64]
    )
    sizes = (size // 2, size) if rng.random() < 0.3 else ()
    tile, ndim = "B" if sizes else size, rng.choice([1, 2]) if kind == "flat" else 2
    shared = {
        "flat": [f"t = t.flatten().tile(({tile},))"],
        "rows": row_of_tiles(tile, rng.random() < 0.8),
        "row": [f"t = t.tile((1, {tile}))"],
        "blocks": [f"t = t.tile((4, {tile if sizes else size // 4}))"],
    }[kind]
    width = size // 4 if kind == "blocks" else size
    sizes = tuple(each * width // size for each in sizes)
    dtypes = draw_dtypes(rng, names)
    operands = [Operand(n, dtypes[n], ndim, kind == "rows", n in outputs) for n in names]
    extras = draw_extras(rng, 6 - len(names))
    body, helpers = draw_application(rng, target, operands, extras, rng.choice([1, 2, 2, 3, 4]))

    def draw_shapes(_):
        tiles = rng.choice([1, 1, 2, 2, 3] if kind == "rows" or ndim == 1 else [1, 1, 1, 2])
        columns = max(width * tiles + rng.choice([0, 0, 0, -16, -16, -3, -1, 1]), 2)
        shape = [rng.choice([3, 4, 8] if kind == "blocks" else [1, 2, 2]), columns][-ndim:]

        return {n: shape if rng.random() < 0.97 else [*shape[:-1], columns // 2] for n in names}

    return Program(
        {name: declare(rng, target, ndim, dtypes[name]) for name in names},
        {name: sharing(rng, name, ndim, 0.04) for name in names},
        body,
        draw_calls(rng, target, draw_shapes, outputs, sizes),
        size,
        shared,
        helpers,
        sizes,
    )


def draw_general(rng, target):
    """A short application on any arrangement."""
    ndim = rng.choice([1, 1, 2, 2, 2, 3, 3, 4])
    scale = draw_scale(rng, target) if rng.random() < 0.6 else 1
    recipe = draw_recipe(rng, ndim, scale)
    # Otherwise `y` has one block for each program.
    is_alike = (recipe.is_injective or not target.is_parallel) and rng.random() < 0.7
    names = rng.choice(["xzy", "zxy", "yxz", "xy", "yx"])
    dtypes = draw_dtypes(rng, names)
    arranged = {name: sharing(rng, name, ndim, 0.15) for name in names}
    operands = {n: Operand(n, dtypes[n], ndim, recipe.is_nested, n == "y") for n in names}

    if not is_alike:
        arranged["y"] = [f"y = y.tile({text((1, *recipe.block))})", "y.dtype = y.dtype.squeeze(0)"]
        operands["y"] = Operand("y", dtypes["y"], 1 + len(recipe.block), False, True)

    tensors = {name: declare(rng, target, o.ndim, o.dtype) for name, o in operands.items()}

    for tensor in tensors.values():
        if rng.random() < 0.15 and not target.is_aot:
            tensor["shape_options"] = {"constexpr": True}

    def draw_shapes(size):
        shape = stretch(rng, draw_shape(rng, ndim), scale)
        shapes = {
            n: shape if rng.random() < 0.85 else stretch(rng, draw_shape(rng, ndim), scale)
            for n in names
        }
        blocks = [rng.choice([2, 3, 5]), *(size if n == "B" else n for n in recipe.block)]

        return shapes if is_alike else shapes | {"y": blocks}

    body, helpers = draw_application(
        rng, target, list(operands.values()), draw_extras(rng, 2), rng.choice([0, 1, 1])
    )
    sizes = (2, 3, 4, 8, 16) * ("B" in recipe.block)
    calls = draw_calls(rng, target, draw_shapes, "y", sizes)
    lanes = math.prod(16 if size == "B" else size for size in recipe.block)

    return Program(
        tensors, arranged, body, calls, lanes, recipe.lines, helpers, (4, 8) * bool(sizes)
    )


def draw_lanewise(rng, target):
    """Elementwise work on any layouts, at times spoilt by one thing that sees the tile."""
    ndim = rng.choice([2, 2, 3, 3, 4])
    kind = rng.choice(["flat", "flat", "flat", "rows", "blocks", "halves"])
    scale = 1 if kind == "halves" else draw_scale(rng, target)
    size = scale * rng.choice([12, 16, 32, 32, 64] if kind == "flat" else [3, 4, 8])
    ones = [1] * (ndim - 1)
    sliding = f", strides={text([*ones, 1])}"
    pairings = [
        "",
        f"{sliding}, dilation={text([*ones, 2])}",
        *[sliding] * (not target.is_parallel),
    ]
    sizes = (16 * scale, 32 * scale) if kind == "flat" and rng.random() < 0.25 else ()
    shared = {
        "flat": [f"t = t.flatten().tile(({'B' if sizes else size},))"],
        "rows": [f"t = t.tile({text([*ones, size])})"],
        "blocks": [f"t = t.tile({text([*ones[1:], rng.choice([2, 4]), size])})"],
        "halves": [
            f"t = t.tile({text([*ones, 2])}{rng.choice(pairings)})",
            f"t = t.tile({text([*ones, -1])})",
            f"t.dtype = t.dtype.squeeze({text(range(ndim - 1))})",
        ],
    }[kind]
    x, z, y = (f"{name}[0]" if kind == "halves" else name for name in "xzy")
    spoilers = [f"ntl.sum({z})", f"{x}.offsets()", f"({z} + 0).max()", "ntl.program_id(0)"]
    value = rng.choice(
        [f"{x} + {z}", f"{x} * 2 - {z} + k", f"ntl.where({x} > k, {x}, {z})", f"{x} + {y}", x] * 3
        + [f"{x} + {spoiler}" for spoiler in (*spoilers, "x.source.stride(0)")]
        + [f"ntl.cumsum({x}, -1)"]
    )
    body = [f"value = {value}", *["if k > 0:", f"    value = value + {z}"] * (rng.random() < 0.2)]
    body += [f"{y} = value", *["y[1] = x[1] - value"] * (kind == "halves")]
    is_read_back = rng.random() < 0.25
    body += [f"{z} = {y} * 2"] * is_read_back

    def draw_shapes(_):
        sizes = [1, 2, 3, 4, 5, 8] if kind == "flat" and ndim < 4 else [1, 1, 2, 2, 3]
        shape = [rng.choice(sizes) for _ in range(ndim - 1)]
        shape.append(4 if kind == "halves" else rng.choice([2, 3, 4, 7, 8]))
        shape = stretch(rng, shape, scale)

        return {name: shape[::-1] if rng.random() < 0.05 else shape for name in "xzy"}

    order, dtypes = rng.choice(["xzy", "yxz"]), draw_operand_dtypes(rng)

    return Program(
        {name: declare(rng, target, ndim, dtypes[name]) for name in order},
        {name: sharing(rng, name, ndim, 0.15) for name in order},
        body,
        draw_calls(rng, target, draw_shapes, "yz" if is_read_back else "y", sizes),
        max(sizes, default=size * (4 if kind == "blocks" else 1)),
        shared,
        sizes=sizes,
    )


def draw_operand_dtypes(rng):
    """For bodies without casts: ``x`` and ``z`` have one type, which an index does not widen."""
    dtype = rng.choice(["int32", "int32", "int64", "float32"])
    others = ["float16", "float64"] if dtype == "float32" else ["int8", "int16", "int64"]

    return {"x": dtype, "z": dtype, "y": rng.choice([dtype, dtype, *others])}


def draw_rows(rng, target):
    """A reduction along each row, then a loop that is lane-wise or nearly so."""
    scale = max(draw_scale(rng, target) // 2, 1)
    size, is_flat = rng.choice([16, 16, 32]) * scale, rng.random() < 0.8
    step = rng.choice(
        [["y[i] = x[i] * 2 - level"], ["value = x[i] + z[i]", "y[i] = value * level"]] * 6
        + [["y[i] = y[i] + x[i]"], ["y[i] = x[i] + i"], ["y[i] = x[i] + first"]]
        + [["y[i] = x[0] + z[i]"], ["y[i] = x[i - 1] + z[i]"], ["y[i] = x[i] + y[i + 1]"]]
        + [["first = first + x[i]", "y[i] = first"], ["y[i] = x[i] + y[i - 1]"]]
        + [["level = level + 1", "y[i] = x[i] + level"], ["y[i] = x[i]", "y[i] = z[i] + x[i]"]]
    )
    # As in a causal kernel, where each row has a loop of its own length.
    row = "x[0].offsets(0)"
    causal = [f"x.shape[0] - {row}", f"{row} + 1", f"{row} % x.shape[0]", f"{row}, x.shape[0]"]
    limits = ["x.shape[0]"] * 12 + ["y.shape[0]", "2", "x.shape[0] - 1"] + causal * is_flat
    # As in a fused add and norm, whose later loop reads what the first one stored.
    is_fused = rng.random() < 0.3
    body = [
        "first = z[0]",
        "level = ntl.max(first)",
        f"for i in range({rng.choice(limits)}):",
        *["    x[i] = x[i] + z[i]"] * is_fused,
        "    level = level * 3 + ntl.max(x[i])",
        f"for i in range({rng.choice(limits)}):",
        *(f"    {line}" for line in step),
    ]

    def draw_shapes(_):
        columns = rng.choice([7, 16, 17, 31, 32, 33, 47, 48, 50, 64, 67])
        shape = stretch(rng, [rng.choice([1, 2, 3]), columns], scale)

        return {
            n: shape if rng.random() < 0.9 else [shape[0], rng.choice([20, 48]) * scale]
            for n in "xzy"
        }

    dtypes = draw_operand_dtypes(rng)

    return Program(
        {name: declare(rng, target, 2, dtypes[name]) for name in "xzy"},
        {name: sharing(rng, name, 2, 0) for name in "xzy"},
        body,
        draw_calls(rng, target, draw_shapes, "yx" if is_fused else "y"),
        size,
        row_of_tiles(size, is_flat),
        # Rows this short would seldom keep their loops for the later passes.
        options={"without": rng.choice([(), ("spread", "sweep", "batch", "unroll")])},
    )


def draw_product(rng, target):
    """A matrix product, at times with a ``where`` on offsets or a look at a size."""
    scale = rng.choice([1, 2]) if target.is_parallel else 1
    m, n, k = (rng.choice([16, 32]) * scale for _ in range(3))
    arranged = {
        "y": [f"y = y.tile(({m}, {n}))"],
        "x": [
            f"x = x.tile(({m}, {k})).tile((1, -1)).expand((-1, y.shape[1]))",
            "x.dtype = x.dtype.squeeze(0)",
        ],
        "z": [
            f"z = z.tile(({k}, {n})).tile((-1, 1)).expand((y.shape[0], -1))",
            "z.dtype = z.dtype.squeeze(1)",
        ],
    }
    columns = rng.choice(
        ["z[i].offsets(1)", "z[i].offsets(1)[None, :]", "x[i].offsets(0)[:, None]"]
    )
    limit = (
        "x.source.shape[0]" if (columns[0] == "x") == (rng.random() < 0.85) else "z.source.shape[1]"
    )
    test = rng.choice([f"{columns} < {limit}", f"{limit} > {columns}", f"{columns} <= {limit}"])
    extra = rng.choice(
        [[], [], [], ["part = part + x.source.shape[1]"], ["part = part + z.source.stride(0)"]]
        + [[f"part = ntl.where({test}, part, {other})"] for other in ("7", 'float("-inf")')] * 3
    )
    body = [
        "sum = ntl.zeros(y.shape, dtype=ntl.float32)",
        "for i in range(x.shape[0]):",
        *(f"    {line}" for line in ["part = ntl.dot(x[i], z[i])", *extra, "sum += part"]),
        "y = sum",
        *["y = y * 2 + ntl.max(y)"] * (rng.random() < 0.15),
    ]

    def draw_shapes(_):
        rows, inner, columns = (rng.choice([5, 16, 17, 32, 32, 35]) * scale for _ in range(3))

        return {
            "x": [rows, inner],
            "z": [rng.choice([inner] * 5 + [40]), columns],
            "y": [rows, columns],
        }

    others = [0, 0, 0, 0, 1] + [None] * (not target.is_parallel)
    tensors = {name: {"ndim": 2, "dtype": "float16", "other": rng.choice(others)} for name in "yxz"}
    calls = draw_calls(rng, target, draw_shapes, "y", may_share=not target.is_parallel)

    return Program(tensors, arranged, body, calls, m * n)


FAMILIES = {draw_ordered: 7, draw_general: 6, draw_lanewise: 3, draw_rows: 2, draw_product: 2}
