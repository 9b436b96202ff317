"""Programs whose indices run backwards, come from data or offsets, nest, or cross windows."""

import dataclasses

from fuzz.arrangements import text
from fuzz.calls import draw_calls
from fuzz.families import declare, draw_operand_dtypes, draw_scale, row_of_tiles
from fuzz.scripts import Program
from fuzz.views import stretch


def program(rng, target, ranks, dtypes, arranged, body, draw_shapes, lanes, shared=()):
    tensors = {name: declare(rng, target, ndim, dtypes[name]) for name, ndim in ranks.items()}
    calls = draw_calls(rng, target, draw_shapes, "y")

    return Program(tensors, arranged, body, calls, lanes, list(shared))


def draw_tiles(rng, ndim, scale):
    """The line that tiles ``t``, and the shape of a tile."""
    size = scale * rng.choice([4, 8, 8, 16])
    block = rng.choice([None, [1] * (ndim - 1) + [size], [1] * (ndim - 2) + [4, size][-ndim:]])

    if block is None:
        return f"t = t.flatten().tile(({4 * size},))", [4 * size]

    return f"t = t.tile({text(block)})", block


def draw_sizes(rng, ndim, scale):
    leading = [rng.choice([1, 2, 2, 3, 4, 5][: 10 - 2 * ndim]) for _ in range(ndim - 1)]

    return stretch(rng, [*leading, rng.choice([2, 3, 4, 7, 8, 16])], scale)


def nearly(rng, shape):
    """Mostly the shape that the program is meant for."""
    if rng.random() < 0.9:
        return shape

    dim = rng.randrange(len(shape))

    return [max(size + rng.choice([-1, 1, 2]) * (d == dim), 1) for d, size in enumerate(shape)]


def draw_reversed(rng, target):
    """Inputs and outputs that are sliced with negative steps."""
    ndim, scale = rng.choice([1, 2, 2, 3]), draw_scale(rng, target)
    line, block = draw_tiles(rng, ndim, scale)
    order = rng.choice(["xzy", "yxz"])

    def arranged(name):
        steps = [":", ":", "::-1", "::-1"] + ["::-2", "-2::-1", ":1:-1"] * (rng.random() < 0.2)
        slices = ", ".join(rng.choice(steps) for _ in range(ndim))

        return [f"{name} = shared({name}[{slices}], B)"]

    def draw_shapes(_):
        shape = draw_sizes(rng, ndim, scale)

        return {name: nearly(rng, shape) for name in order}

    body = ["y = " + rng.choice(["x", "x", "x + z", "x - y", "x + z.offsets() - y.offsets()"])]
    parts = (dict.fromkeys(order, ndim), draw_operand_dtypes(rng), {n: arranged(n) for n in order})

    return program(rng, target, *parts, body, draw_shapes, block[-1], [line])


def draw_mirrored(rng, target):
    """Aligned rows that run backwards, in blocks that keep their shape."""
    block = [rng.choice([2, 4]), rng.choice([16, 32, 128] if target.is_parallel else [16, 32])]
    slices = {"x": f"{rng.choice([':', '::-1'])}, ::-1", "z": rng.choice([":, :", ":, ::-1"])}
    arranged = {n: [f"{n} = shared({n}[{slices.get(n, ':, :')}], B)"] for n in "xzy"}
    body = ["y = " + rng.choice(["x + ntl.max(z)", "ntl.cumsum(x, 1) - z", "y + ntl.flip(x, 0)"])]

    def draw_shapes(_):
        return dict.fromkeys("xzy", (rng.choice([2, 3, 4]), rng.choice([16, 32, 48])))

    parts = (dict.fromkeys("xzy", 2), draw_operand_dtypes(rng), arranged)
    drawn = program(
        rng, target, *parts, body, draw_shapes, block[1], [f"t = t.tile({text(block)})"]
    )

    return dataclasses.replace(drawn, options={"size": "large", "without": ("batch",)})


def draw_offsets(rng, target):
    """Lane-wise work on coordinates, and loads at addresses that are made of them."""
    ndim, scale = rng.choice([1, 2, 2, 2, 3]), draw_scale(rng, target)
    line, block = draw_tiles(rng, ndim, scale)
    body = []

    def coordinate(dim):
        axes = ", ".join(":" if axis == dim else "None" for axis in range(len(block)))
        is_placed = len(block) > 1 and rng.random() < 0.95

        return f"{rng.choice('yyz')}.offsets({dim})" + f"[{axes}]" * is_placed

    def index(dim, is_raw):
        own, size = coordinate(dim), f"x.source.shape[{dim}]"
        shift = rng.choice(["1", "2", "3", "k"])
        # A raw load has to stay near its tensor.
        inside = [f"({own} + 3 * {size} - {shift}) % {size}", f"{own} % {size}"]
        near = [f"({own} + {size} - {shift}) % {size}", f"({own} - {shift}) % {size}"]
        others = [own, own, own, f"{size} - 1 - {own}", f"{own} // 2", f"{own} - {shift}"]
        others += [f"{own} * 1103515245 % {size}", f"{own}.to(ntl.int64) + 1"]
        value = rng.choice(inside * 2 + near * (scale == 1 or not is_raw) + others * (not is_raw))

        if not is_raw and rng.random() < 0.3:
            return value

        body.append(f"i{dim} = {value}")

        return f"i{dim}"

    kind = rng.choice(["source", "source", "raw", "raw", "seen"])
    indices = [index(dim, kind == "raw") for dim in range(ndim)]

    if rng.random() < 0.15 and indices[0] == "i0":
        body += ["if k > 1:", "    i0 = i0 // 2"]

    if kind == "source":
        value = f"x.source[{', '.join(indices)}]"
    elif kind == "raw":
        address = " + ".join(f"{i} * x.source.stride({dim})" for dim, i in enumerate(indices))
        mask = rng.choice(["", "", f", mask={indices[-1]} > 0, other=7", ", i0 <= 1, 3"])
        value = f"ntl.load(x.source.data_ptr() + {address}{mask})"
    else:
        value = rng.choice(
            [
                f"ntl.where({indices[0]} >= {indices[-1]}, z, 0)",
                f"{indices[-1]} + z.offsets()",
                "ntl.randint(5, z.offsets()) & 63",
            ]
        )

    body.append(f"y = {value}{rng.choice(['', '', ' + z'])}")

    def draw_shapes(_):
        shape = draw_sizes(rng, ndim, scale)

        return {name: nearly(rng, shape) for name in "yzx"}

    arranged = {name: [f"{name} = shared({name}, B)"] for name in "yz"}
    arranged["x"] = [f"x = x.tile({text([1] * ndim)})"]
    parts = (dict.fromkeys("yzx", ndim), draw_operand_dtypes(rng), arranged)

    return program(rng, target, *parts, body, draw_shapes, block[-1], [line])


def draw_gather(rng, target):
    """Rows of ``x`` by the indices in ``z``, some of which are out of range."""
    scale = draw_scale(rng, target)
    size, kind = scale * rng.choice([4, 8, 16]), rng.choice(["row", "one", "flat", "block", "tile"])
    by_row = ["t = t.tile((1, B))", "t.dtype = t.dtype.squeeze(0)"]
    repeated = "expand((-1, y.shape[1]))"
    whole = ["x = x.tile((1, 1))"]
    rows = [
        "x = shared(x, {0}).tile((-1, 1)).expand((y.shape[0], -1))",
        "x.dtype = x.dtype.squeeze(1)",
    ]
    tiles = ["x = shared(x, {0}).tile((1, -1))", "x.dtype = x.dtype.squeeze(0)"]
    y, z, x, value = {
        "row": ("shared(y, {0})", f"z.tile((1,)).unsqueeze(1).{repeated}", rows, "x[i]"),
        "tile": ("shared(y, {0})", f"z.tile((1,)).unsqueeze(1).{repeated}", tiles, "x[i]"),
        "one": (
            "shared(y, {0}).squeeze(1)",
            "z.tile((1,))",
            ["x = shared(x, {0}).squeeze(1).tile((-1,)).expand(y.shape)"],
            "x[i]",
        ),
        "block": (
            "y.tile((4, {0}))",
            f"z.tile((4,)).unsqueeze(1).{repeated}",
            whole,
            "x.source[i[:, None], y.offsets(1)[None, :]]",
        ),
        "flat": (
            "y.flatten().tile((4 * {0},))",
            "z.unsqueeze(1).expand((-1, width)).flatten().tile((4 * {0},))",
            whole,
            "x.source[i, y.offsets(1)]",
        ),
    }[kind]
    lines = {"y": ["width = y.shape[1]", f"y = {y}"], "z": [f"z = {z}"], "x": x}
    arranged = {name: [line.format(size) for line in each] for name, each in lines.items()}
    body = [
        "i = " + rng.choice(["(z & 7) - 1", "z % 4", "z & 3", "z", "(z & 7).to(ntl.uint32) - 1"])
    ]
    body += ["i = i * 3"] * (rng.random() < 0.1)
    body += [f"y = {value}" + rng.choice(["", "", " * 2 + y", " + x[i + 1]" * (x is not whole)])]

    def draw_shapes(_):
        count, width = draw_sizes(rng, 2, scale)
        table = [count if kind == "tile" else rng.choice([1, 3, 4, 6]), width]

        return {"y": [count, width], "z": nearly(rng, [count]), "x": nearly(rng, table)}

    dtypes = draw_operand_dtypes(rng) | {"z": rng.choice(["int8", "int32", "int64"])}
    parts = ({"y": 2, "z": 1, "x": 2}, dtypes, arranged)

    return program(rng, target, *parts, body, draw_shapes, size, by_row)


def draw_gather_loop(rng, target):
    """The same in a loop, over rows or over the tiles of a row."""
    scale, rows = draw_scale(rng, target), rng.choice([2, 3, 4])
    size = scale * rng.choice([4, 8])
    spoilers = [[]] * 6 + [["y[n] = y[n] + n"], ["y[0] = y[n] + 1"], ["first = first + 1"]]

    if rng.random() < 0.5:
        y = [f"y = shared(y, {size}).tile(({rows}, 1))", "y.dtype = y.dtype.squeeze(1)"]
        z = [f"z = z.tile(({rows},)).unsqueeze(1).expand((-1, y.shape[1]))"]
        x = [f"x = shared(x, {size}).tile((-1, 1)).expand((y.shape[0], -1))"]
        x += ["x.dtype = x.dtype.squeeze(1)"]
        before, step = [], ["i = (z[n] & 7) - 1", "y[n] = x[i] + first"]
    else:
        y = [f"y = shared(y, {size}).tile((1, -1)).squeeze(1)", "y.dtype = y.dtype.squeeze(0)"]
        z = ["z = z.tile((1,))"]
        x = [f"x = shared(x, {size}).tile((-1, -1)).squeeze(1).expand(y.shape)"]
        before, step = ["i = (z & 7) - 1"], ["y[n] = x[i, n] + first"]

    body = [*before, f"first = {rng.choice(['k', 'k', 'y[0]'])}"]
    body += [f"for n in range({rng.choice(['y.shape[0]'] * 4 + ['2'])}):"]
    body += [f"    {line}" for line in step + rng.choice(spoilers)]

    def draw_shapes(_):
        count, width = draw_sizes(rng, 2, scale)
        table = [rng.choice([1, 3, 4, 6]), width]

        return {"y": [count, width], "z": nearly(rng, [count]), "x": nearly(rng, table)}

    dtypes = draw_operand_dtypes(rng) | {"z": rng.choice(["int8", "int32", "int64"])}
    parts = ({"y": 2, "z": 1, "x": 2}, dtypes, {"y": y, "z": z, "x": x})
    by_row = ["t = t.tile((1, B))", "t.dtype = t.dtype.squeeze(0)"]

    return program(rng, target, *parts, body, draw_shapes, size, by_row)


def draw_nested(rng, target):
    """Groups of tiles that share one element of ``z``, as in a block-scaled product."""
    size, group = max(draw_scale(rng, target), 2) * 2, rng.choice([2, 2, 3, 4])
    count = "x.shape[0]"
    outer, first, which = rng.choice(
        [("z.shape[0]", f"i * {group}", "i")] * 3
        + [(f"{count} // {group}", f"i * {group}", "i"), (f"0, {count}, {group}", "i", "0")]
        + [(f"ntl.cdiv({count}, {group})", f"{group} * i", f"n // {group}")]
        + [(f"1, {count}, {group}", "i", f"i // {group}")]
    )
    body = [
        "sum = ntl.zeros(y.shape, ntl.int32)",
        f"for i in range({outer}):",
        f"    for j in {rng.choice(['range', 'ntl.static_range'])}({group}):",
        f"        n = {first} + j{rng.choice([''] * 6 + [' + 1', ' - 1'])}",
        f"        sum += x[n] * z[{which}]",
        "y = sum",
    ]

    def draw_shapes(_):
        rows, groups = rng.choice([1, 2]), rng.choice([1, 2, 3])
        columns = groups * group * size + rng.choice([0, 0, 0, -1, -size, size])

        return {"y": [rows, size], "x": [rows, columns], "z": nearly(rng, [rows, groups])}

    arranged = {
        "y": [f"y = y.tile((1, {size}))"],
        "x": [f"x = shared(x, {size})"],
        "z": ["z = shared(z, 1)"],
    }
    parts = (dict.fromkeys("yxz", 2), dict.fromkeys("yxz", "int32"), arranged)

    return program(rng, target, *parts, body, draw_shapes, size, row_of_tiles("B", False))


def draw_windows(rng, target):
    """Moves the elements of each window into channels, or the other way."""
    scale, (high, wide) = draw_scale(rng, target), rng.choice([(2, 2), (2, 2), (1, 2), (3, 2)])
    size, is_flat = scale * rng.choice([4, 8]), rng.random() < 0.4
    space, depth = rng.choice(["xy", "xy", "yx"])
    pairs = f".ravel().flatten(end_dim=3).flatten(start_dim=1).tile(({size}, -1))"
    flat = f".flatten().tile(({4 * size},))"
    ends = (f".ravel().permute((0, 3, 4, 5, 1, 2)){flat}", flat)
    ends = ends if is_flat else (pairs, f".tile(({high * wide}, 1, 1)){pairs}")
    lines = {
        space: [f"{space} = {space}.tile((1, {high}, {wide})){ends[0]}"],
        depth: [f"{depth} = {depth}{ends[1]}"],
    }

    def draw_shapes(_):
        planes, rows = rng.choice([1, 2, 2]), rng.choice([1, 2, 3])
        (columns,) = stretch(rng, [rng.choice([2, 2, 3, 4])], scale)

        return {
            space: nearly(rng, [planes, rows * high, columns * wide]),
            depth: nearly(rng, [planes * high * wide, rows, columns]),
        }

    order = rng.choice(["xy", "yx"])
    parts = (dict.fromkeys(order, 3), draw_operand_dtypes(rng), {n: lines[n] for n in order})

    return program(rng, target, *parts, ["y = x"], draw_shapes, 8 * size)


FAMILIES = {
    draw_reversed: 1,
    draw_mirrored: 1,
    draw_offsets: 2,
    draw_gather: 1,
    draw_gather_loop: 1,
    draw_nested: 1,
    draw_windows: 1,
}
