"""Matrix products with long loops, scales and epilogues."""

import math

from fuzz.aligned import draw_aligned_calls, draw_extent, draw_scheduling, draw_strided
from fuzz.arrangements import text
from fuzz.matrices import draw_tile, looped, squeezed, tiled
from fuzz.scripts import Program, mentions

# A letter is a size of the product, `s` counts the steps, and `t` the tiles along N.
DIMS = {
    **dict.fromkeys(["y", "twin", "addend"], "mn"),
    "x": "mk",
    **dict.fromkeys(["z", "gate"], "kn"),
    "bias": "1n",
    "sums": "mt",
    "row_scales": "ms",
    "column_scales": "sn",
    **dict.fromkeys(["block_scales", "pages"], "st"),
}

OUTPUTS = ("y", "twin", "sums")

# Triton inlines it only outside of loops.
EARLY_RETURN = """\
@triton.jit
def doubled(value, k):
    if k > 2:
        return value * 2

    return value"""


class Application:
    """:param kind: The type that ``dot`` is given."""

    def __init__(self, rng, dtypes, kind, is_transposed, depth):
        self.rng, self.dtypes, self.kind = rng, dtypes, kind
        self.is_transposed, self.depth = is_transposed, depth
        self.wide = "ntl.int32" if kind == "int8" else "ntl.float32"

    def draw(self):
        rng = self.rng
        names = {"acc": "z"} | ({"second": "gate"} if rng.random() < 0.15 else {})
        limits = ["x.shape[0]"] * 16 + ["z.shape[0]"] * 3 + ["1, x.shape[0]", "x.shape[0] - 1"]
        # These may end before they start.
        limits += ["x.shape[0] - 2", "3, x.shape[0]"]
        left, index, loop = self.left(), "i", []

        if rng.random() < 0.15:
            other = rng.choice(["pages[i]", "pages[i]", "x.shape[0] - 1 - i", "i + 1"])
            index, loop = "index", [f"index = {other}"]

        if len(names) > 1 or rng.random() < 0.3:
            left, loop = "left", [*loop, f"left = {left}"]

        for name, operand in names.items():
            loop += self.update(name, left, self.right(operand, index))

        # Two sums would multiply to more than a float holds.
        gated = rng.choice(["ntl.where(second > 0, acc, 0)", "acc - second * 2"])
        body = [f"{name} = {self.start()}" for name in names]
        body += [f"for i in range({rng.choice(limits)}):", *(f"    {line}" for line in loop)]

        return body + [f"acc = {gated}"] * (len(names) > 1) + self.epilogue()

    def start(self):
        return self.rng.choice(
            [f"ntl.zeros(y.shape, dtype={self.wide})"] * 9
            + [f"ntl.full(y.shape, 3, {self.wide})"]
            + [f"ntl.cast({name}, {self.wide})" for name in ("addend", "y")]
        )

    def narrowed(self, value):
        return f"({value}).to(ntl.{self.kind})"

    def load(self, name, index="i"):
        tile = f"{name}[{index}]"

        return tile if self.dtypes[name] == self.kind else self.narrowed(tile)

    def left(self):
        x = self.load("x")
        changed = [f"{x} * row_scales[i]", f"{x} * row_scales[i]", f"{x} + 1"]
        changed += [f"ntl.where(x[i].offsets(-1)[None, :] < x.source.shape[-1] - 3, {x}, 0)"]
        changed += [f"ntl.where(x[i].offsets(-1)[None, :] <= y.offsets(-2)[:, None], {x}, 0)"]
        changed += [f"ntl.where(ntl.arange(0, {self.depth})[None, :] % 3 == 0, 0, {x})"]

        return self.rng.choice([x] * 22 + [self.narrowed(value) for value in changed])

    def right(self, name, index):
        tile = self.load(name, index)
        tile = f"ntl.trans({tile})" if self.is_transposed else tile
        scaled = [f"{tile} * column_scales[i]", f"({tile} - 1) * block_scales[i]"]

        return self.rng.choice([tile] * 14 + [self.narrowed(value) for value in scaled])

    def update(self, name, left, right):
        rng = self.rng
        precisions = [', input_precision="ieee"', ', input_precision="tf32"', ""]
        options = rng.choice(precisions) * (self.kind == "float32")
        product = f"ntl.dot({left}, {right}{options})"
        options += ", out_dtype=ntl.int32" * (self.kind == "int8")
        plain = [
            [f"{name} += {product}"],
            [f"{name} += {product}"],
            [f"{name} = ntl.dot({left}, {right}, {name}{options})"],
            [f"{name} = ntl.dot({left}, {right}, acc={name}{options})"],
            [f"part = {product}", f"{name} = part + {name}"],
        ]
        factors = ["row_scales[i] * column_scales[i]", "block_scales[i]", "(i % 3)", "k"]
        unusual = [[f"{name} += {product} * {factor}"] for factor in factors]
        unusual += [[f"{name} -= {product}"], [f"{name} += {product} + 1"]]
        # These are no sums, so that their steps keep their order.
        unusual += [[f"{name} = {product} - {name}"]]
        unusual += [[f"{name} = ntl.maximum({name} + {product}, 0)"]]
        unusual += [[f"{name} += {product}", f"twin = {name}"]]

        return rng.choice(plain * 4 + unusual)

    def epilogue(self):
        rng = self.rng
        rows, columns = "y.offsets(-2)[:, None]", "y.offsets(-1)[None, :]"
        steps = ["acc = acc + bias", "acc = k * acc + 2 * addend", "acc = acc + addend"] * 2
        steps += ["acc = ntl.maximum(acc, 0)", "acc = ntl.where(acc > 0, acc, acc * 2)"]
        steps += [f"acc = ntl.where({rows} >= {columns}, acc, 0)", f"acc = acc + {rows}"]
        steps += [f"acc = ntl.where({columns} < y.source.shape[-1], acc, 7)"]
        steps += ["sums = ntl.sum(acc, 1)[:, None]", "acc = acc - ntl.max(acc, 1)[:, None]"]
        steps += ["twin = acc * 2", "acc = acc + y", "acc = acc + ntl.program_id(0)"]
        steps += ["acc = acc + ntl.num_programs(0)", "acc = acc + x.source.stride(0)"]
        steps += ["acc = acc + acc.shape[1].value", "acc = acc + ntl.full(acc.shape, 1, acc.dtype)"]
        steps += [f"acc = acc + (acc.shape[1:] == [{size}])" for size in (16, 32)]
        steps += ["acc = doubled(acc, k)"]
        lines = rng.sample(steps, rng.choice([0, 0, 1, 1, 1, 2, 3]))
        lines += [rng.choice(["y = acc", "y = acc", f"y = acc.to(ntl.{self.dtypes['y']})"])]

        endings = [["twin = y + 1"], ["if k > 2:", "    twin = acc"]]
        endings += [["if k > 2:", "    twin = acc", "else:", "    twin = acc * 2"]]

        return lines + (rng.choice(endings) if rng.random() < 0.12 else [])


def draw_dtypes(rng):
    """Those of the tensors, and the one that ``dot`` is given."""
    kind = rng.choice(["float16"] * 7 + ["float32", "int8"])
    stored = [kind] * 8 + ["int8", "float32"] * (kind == "float16")
    wide = "int32" if kind == "int8" else "float32"
    output = wide if kind == "int8" else rng.choice([kind, kind, wide])
    dtypes = {name: output if dims[1] == "n" else wide for name, dims in DIMS.items()}
    dtypes |= dict.fromkeys(["z", "gate"], rng.choice(stored))

    return dtypes | {"x": rng.choice([kind, *stored]), "pages": "int32"}, kind


def arrange(name, tile, batch_dims, is_transposed):
    dims = DIMS[name]
    sides = [tile.get(dim, 1) for dim in dims]

    if name == "bias":
        repeats = text(f"y.source.shape[{dim}]" for dim in range(batch_dims + 1))
        lines = [f"bias = bias{'.unsqueeze(0)' * (batch_dims + 1)}.expand({repeats} + (-1,))"]

        return lines + tiled(name, (tile["m"], tile["n"]), batch_dims)

    if dims in ("mn", "mt"):
        return tiled(name, sides, batch_dims)

    lines = looped(name, sides, int(dims[0] == "m"), "y", batch_dims)

    if dims == "kn" and is_transposed:
        swap = text([*range(batch_dims), batch_dims + 1, batch_dims])
        lines = [f"{name} = {name}.permute({swap})", *lines]
        lines += [f"{name}.dtype.dtype = {name}.dtype.dtype.permute((1, 0))"]

    return lines + [squeezed(name, (0, 1))] * (dims == "st")


def draw_sharing(rng, target, views, is_one_column):
    """The output is at times an addend or an operand."""
    names = [name for name in ("addend", "addend", "addend", "twin") if name in views]
    # On a GPU, only the program that writes a row may read it.
    names += ["x"] * is_one_column if target.is_parallel else ["x", "z"]

    if not names or rng.random() < (0.7 if len(names) > 2 else 0.9):
        return {}

    name = rng.choice(names)
    shape = tuple(map(max, views["y"][0], views[name][0]))
    _, strides, offset = draw_strided(rng, shape, range(len(shape)), True)
    shift = 0 if target.is_parallel else rng.choice([0, 0, 16, strides[-2]])

    return {
        "y": (views["y"][0], strides, offset),
        name: (views[name][0], strides, offset + shift),
        "shared": ("y", name),
    }


def draw_products(rng, target):
    """``mm`` or ``bmm``, whose sums are of small whole numbers."""
    (m, n, k), (dtypes, kind) = draw_tile(rng, target), draw_dtypes(rng)
    k = max(k, 32) if kind == "int8" else k
    batch_dims, is_transposed = int(rng.random() < 0.3), rng.random() < 0.2
    body = Application(rng, dtypes, kind, is_transposed, k).draw()
    names = [name for name in DIMS if mentions(body, name)]
    sizes = (max(m // 2, 16), max(m, 32)) if rng.random() < 0.2 else ()
    tile = {"m": "B" if sizes else m, "n": n, "k": k}
    arranged = {name: arrange(name, tile, batch_dims, is_transposed) for name in names}
    # On a GPU a masked lane without `other` is undefined, so that there the tiles must divide.
    may_divide = not sizes and not mentions(body, "index")
    fill = None if rng.random() < 0.2 and (may_divide or not target.is_parallel) else 0
    divides = fill is None and target.is_parallel
    tensors = {
        name: {
            "ndim": 1 if name == "bias" else 2 + batch_dims,
            "dtype": dtypes[name],
            "other": 1 if name in ("x", "z") and rng.random() < 0.07 else fill,
        }
        for name in rng.choice([names, [*names[1:], "y"]])
    }

    def draw_views(is_aligned):
        batch = [rng.choice([1, 2, 2, 3])] * batch_dims
        counts = [(1, 1), (1, 2), (2, 1), (2, 2)]
        counts += [(2, 2), (2, 3), (3, 2), (5, 2), (3, 3)] * (math.prod(batch) == 1)
        rows, columns = rng.choice(counts)
        is_few = rows * columns * math.prod(batch) <= 4
        steps = rng.choice([1, 2, 3, 4, 4, 5] + [6, 8, 8, 9, 13, 16] * is_few)
        extents = {"s": steps, "t": columns}

        for dim, side, count in (("m", m, rows), ("n", n, columns), ("k", k, steps)):
            extents[dim] = side * count if divides else draw_extent(rng, side, [count], is_aligned)

        views = {name: draw_view(name, batch, extents, is_aligned) for name in names}

        return views | draw_sharing(rng, target, views, columns == 1)

    def draw_view(name, batch, extents, is_aligned):
        if name == "bias":
            return draw_strided(rng, [extents["n"]], [0], is_aligned)

        sides = [extents[dim] for dim in DIMS[name]]
        # Operands may disagree on K.
        sides[0] += 8 * (name == "z" and not divides and rng.random() < 0.04)
        shape = batch + (sides[::-1] if is_transposed and DIMS[name] == "kn" else sides)
        order = list(range(len(shape)))

        if rng.random() < (0.15 if name in OUTPUTS else 0.3):
            order[-2:] = order[:-3:-1]

        if batch and rng.random() < 0.15:
            order[:2] = order[1::-1]

        repeated = [0] * (name not in OUTPUTS and rng.random() < 0.25 * batch_dims)

        return draw_strided(rng, shape, order, is_aligned, repeated)

    values = {name: (-2, -1, 1, 2) for name in names if name.endswith("scales")}
    values |= {name: tuple(range(-9, 10)) for name in names if dtypes[name] == "int8"}
    values |= {"pages": tuple(range(-1, 6))} if "pages" in names else {}
    calls = draw_aligned_calls(rng, target, draw_views, sizes)
    options = draw_scheduling(rng) | {"values": values}
    helpers = {"doubled": EARLY_RETURN} if mentions(body, "doubled") else {}

    return Program(tensors, arranged, body, calls, m * n, [], helpers, sizes, options)


FAMILIES = {draw_products: 3}
