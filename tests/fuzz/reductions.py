"""The kinds of program whose loops get new tiles, and whose programs are merged or split."""

import dataclasses
import math

from fuzz.arrangements import text
from fuzz.calls import draw_calls
from fuzz.scripts import Program

INFINITY = 'float("inf")'


@dataclasses.dataclass
class Layout:
    """How ``shared`` cuts a tensor into programs, loop steps and tiles.

    :param reduced: The dims that a program's loop runs through.
    :param axis: The tile's axis along those, or ``None`` if each step is one of their elements.
    :param result: The shape that a reduction along that axis leaves.
    :param widened: Lines such a result up with a tile again.
    """

    ndim: int
    reduced: list
    shared: list
    tile: tuple
    axis: int | None
    result: tuple = ()
    widened: str = "{}"


def draw_layout(rng, size):
    kind = rng.choice(["flat"] * 6 + ["unit", "rows", "columns", "steps"])
    side = rng.choice([2, 4, 8])

    if kind == "flat":
        ndim = rng.choice([2, 2, 2, 3, 3, 4])
        reduced = rng.sample(range(ndim), rng.randint(1, ndim - 1))
        kept = [dim for dim in range(ndim) if dim not in reduced]
        ones, leading = [1] * len(kept), text(range(len(kept)))
        shared = [
            f"t = t.permute({text(kept + reduced)}).flatten(start_dim={len(kept)})",
            f"t = t.tile({text([*ones, size])}).tile({text([*ones, -1])})",
            f"t.dtype = t.dtype.squeeze({leading})",
            f"t.dtype.dtype = t.dtype.dtype.squeeze({leading})",
        ]

        return Layout(ndim, reduced, shared, (size,), 0)

    if kind in ("unit", "rows"):
        tile = (1 if kind == "unit" else side, size)
        shared = [f"t = t.tile({text(tile)}).tile((1, -1))", "t.dtype = t.dtype.squeeze(0)"]

        return Layout(2, [1], shared, tile, 1, tile[:1], "{}[:, None]")

    tile = (size, side) if kind == "columns" else (1, side * 4)
    shared = [f"t = t.tile({text(tile)}).tile((-1, 1))", "t.dtype = t.dtype.squeeze(1)"]

    if kind == "columns":
        return Layout(2, [0], shared, tile, 0, tile[1:], rng.choice(["{}", "{}[None, :]"]))

    if rng.random() < 0.5:
        return Layout(2, [0], shared, tile, None, tile)

    return Layout(
        2, [0], [*shared, "t.dtype.dtype = t.dtype.dtype.squeeze(0)"], tile[1:], None, tile[1:]
    )


class Folds:
    """Each method gives the lines before a loop, in it and after it, which leave ``name`` set."""

    def __init__(self, rng, target, layout, dtype):
        self.is_parallel = target.is_parallel
        self.rng, self.layout, self.known = rng, layout, []
        self.is_floating = dtype.startswith("float")
        self.wide = "ntl." + {"float16": "float32", "int8": "int32"}.get(dtype, dtype)

    def draw(self, name):
        kinds = [self.total, self.total, self.lanes, self.extreme, self.position]
        lines = self.rng.choice(kinds + [self.rescaled] * 2 * self.is_floating)(name)

        return lines if self.rng.random() < 0.9 else self.spoilt(name, *lines)

    def load(self, name="x", index="i"):
        return f"ntl.cast({name}[{index}], {self.wide})"

    def term(self):
        rng, x, dim = self.rng, self.load(), self.rng.choice(self.layout.reduced)
        rank = len(self.layout.tile)
        offsets = f"x[i].offsets({dim})"
        terms = [x] * 6 + [f"{x} * {self.load('z')}"] * 2 + [f"({x} + 1)", f"({x} - i)"]
        terms += [self.load(index="i - 1"), self.load("z", "count - 1 - i")]
        terms += [f"({x} + {self.load('z', '0')})", f"ntl.flip({x}, {rank - 1})"]
        # On the interpreter `i` is one of Python's integers, and on a GPU an int32.
        counted = [f"({x} * ((i - 2) // 2))", f"ntl.cast(x[i] * i, {self.wide})"]
        terms += [] if self.is_parallel else counted
        terms += [f"({x} - {self.layout.widened.format(name)})" for name in self.known[:1]]

        if rank == 1 and self.layout.axis is not None:
            terms += [f"ntl.where({offsets} < x.source.shape[{dim}], {x} - 2, 0)"] * 2
            terms += [f"({x} + {offsets})", f"({x} + x[i].offsets({rng.randrange(2)}))"]

        return rng.choice(terms)

    def filled(self, shape, value):
        if not shape:
            return f"ntl.cast({value}, {self.wide})"

        if value == 0:
            return f"ntl.zeros({self.padded(shape)}, dtype={self.wide})"

        return f"ntl.full({self.padded(shape)}, {value}, {self.wide})"

    def padded(self, shape):
        return text(1 << (size - 1).bit_length() for size in shape)

    def across(self, function, tile):
        axis, rank = self.layout.axis, len(self.layout.tile)

        if axis is None:
            return tile

        spellings = [
            f", {axis}",
            f", axis={axis - rank}",
            *[""] * (rank == 1 and "arg" not in function),
        ]

        return f"ntl.{function}({tile}{self.rng.choice(spellings)})"

    def start(self, kind):
        end = INFINITY if self.is_floating else "30000"

        return self.rng.choice([f"{'-' * (kind == 'max')}{end}"] * 4 + [1])

    def total(self, name):
        part, other = (self.across("sum", self.term()) for _ in range(2))
        updates = [[f"{name} += {part}"], [f"part = {part}", f"{name} = part + {name}"]] * 2
        updates += [[f"{name} -= {part}"], [f"{name} = {name} + {part} - {other}"]]
        updates += [[f"{name} += {part} * 2"], [f"{name} = ntl.cast({name} + {part}, {self.wide})"]]
        updates += [["c: ntl.constexpr = 2", f"{name} += {part} * c"]] * (name == "a")
        powers = self.across("sum", f"ntl.exp2({self.load()} - {self.load('z')})")
        updates += [[f"{name} += {powers}"]] * self.is_floating
        counts = (self.across("sum", f"({tensor}[i] > 0)") for tensor in "xz")
        updates += [[f"{name} += {' - '.join(counts)}"]] * (self.wide == "ntl.int64")
        start = self.filled(self.layout.result, self.rng.choice([0, 0, 3]))

        return [f"{name} = {start}"], self.rng.choice(updates), []

    def lanes(self, name):
        kind = self.rng.choice(["sum", "sum", "max", "min"])
        start = self.rng.choice([0, 0, 0, 2]) if kind == "sum" else self.start(kind)
        term = self.rng.choice([self.term()] * 4 + [f"ntl.cast({self.term()}, {name}.dtype)"])
        update = f"{name} + {term}" if kind == "sum" else f"ntl.{kind}imum({name}, {term})"
        updates = [f"{name} += {term}" if kind == "sum" else f"{name} = {update}"] * 5
        updates += [f"{name} = ntl.cast({update.replace(term, f'{term} * 0.5')}, {self.wide})"]

        return (
            [f"{name} = {self.filled(self.layout.tile, start)}"],
            [self.rng.choice(updates)],
            [f"{name} = {self.across(kind, name)}"],
        )

    def extreme(self, name):
        kind = self.rng.choice(["max", "min"])
        term, lines = self.term(), []
        pair = [name, self.across(kind, term)]

        if self.rng.random() < 0.1:
            lines, pair = [f"old = {name}", f"{name} = {term}"], ["old", self.across(kind, name)]

        return (
            [f"{name} = {self.filled(self.layout.result, self.start(kind))}"],
            [*lines, f"{name} = ntl.{kind}imum({', '.join(self.rng.sample(pair, 2))})"],
            [],
        )

    def position(self, name):
        rng, layout, top = self.rng, self.layout, f"{name}_top"
        kind = rng.choice(["max", "min"])
        beats = (">" if kind == "max" else "<") + "=" * (rng.random() < 0.15)
        tile = rng.choice(["tile", self.load()])
        place = "i"

        if layout.axis is not None:
            width = layout.tile[layout.axis] + (rng.random() < 0.1)
            place = f"{self.across(f'arg{kind}', tile)} + i * {width}"

        new = f"ntl.{kind}imum({top}, best)"
        updates = [
            [f"{name} = ntl.where(best {beats} {top}, place, {name})", f"{top} = {new}"],
            [
                f"new = {new}",
                f"{name} = ntl.where(new {beats} {top}, place, {name})",
                f"{top} = new",
            ],
        ]

        if not layout.result:
            updates += [[f"if best {beats} {top}:", f"    {top} = best", f"    {name} = place"]]
            updates += [[f"{name} = place if best {beats} {top} else {name}", f"{top} = {new}"]]

        first = f"ntl.full({self.padded(layout.result)}, -1, ntl.int32)" if layout.result else "-1"
        lines = [f"tile = {self.load()}", f"best = {self.across(kind, tile)}", f"place = {place}"]

        return (
            [f"{top} = {self.filled(layout.result, self.start(kind))}", f"{name} = {first}"],
            [*lines, *rng.choice(updates)],
            [f"{name} = {name} * 2 + {top}"],
        )

    def rescaled(self, name):
        """Powers of two of whole numbers add up exactly."""
        layout, top, x = self.layout, f"{name}_top", self.load()
        shift = self.rng.choice(["new"] * 9 + [top])
        added = self.across("sum", f"ntl.exp2({x} - {layout.widened.format(shift)})")
        start = self.rng.choice([f"-{INFINITY}"] * 3 + [1]) if shift == "new" else 1

        return (
            [
                f"{top} = {self.filled(layout.result, start)}",
                f"{name} = {self.filled(layout.result, 0)}",
            ],
            [
                f"new = ntl.maximum({top}, {self.across('max', x)})",
                f"{name} = {name} * ntl.exp2({top} - new) + {added}",
                f"{top} = new",
            ],
            [f"{name} = ntl.floor({name} * ntl.exp2({top}) * 16) % 64"],
        )

    def spoilt(self, name, before, loop, after):
        """One more line that makes the order of the steps matter."""
        line = self.rng.choice(
            [f"{name} = -{name}", f"{name} = {name} + 1", f"y[i] = x[i] + ntl.max({name} + x[i])"]
        )

        return before, [*loop, line], after


def draw_tensors(rng, target, ndim, names):
    dtype = rng.choice(
        ["float16", "float32", "float32", "float32", "float64", "int8", "int32", "int64"]
    )
    wide = {"float16": "float32", "int8": "int32"}.get(dtype, dtype)
    others = (
        [0, 0, 0, -5] + [None] * (not target.is_parallel) + [-math.inf] * 2 * ("float" in dtype)
    )
    fills = {"x": rng.choice(others), "z": rng.choice([0, 0, 3])}
    fills["z"] = fills["x"] if fills["x"] == -math.inf and rng.random() < 0.3 else fills["z"]

    return {
        name: {"ndim": ndim, "dtype": dtype if name in "xz" else wide, "other": fills.get(name, 0)}
        for name in names
    }


def draw_sizes(rng, target, ndim, reduced, length):
    """A few programs, each with a row of about ``length``."""
    programs = rng.choice(
        [1, 2, 3, 5, 16, 17, 32, 48] if target.is_parallel else [1, 2, 3, 4, 6, 9]
    )
    shape = [1] * ndim

    for dims, count in (
        (reduced, length),
        ([d for d in range(ndim) if d not in reduced], programs),
    ):
        for dim in rng.sample(dims, len(dims))[1:]:
            shape[dim] = rng.choice([1, 2, 3, 4]) if count > 3 else 1
            count //= shape[dim]

        for dim in (dim for dim in dims if shape[dim] == 1):
            shape[dim], count = max(count, 1), 1

    return shape


def finished(rng, target, tensors, shared, body, draw_shapes, outputs, lanes):
    """With limits on the new tiles that such small calls reach."""
    limits = {
        "BYTES_PER_THREAD": rng.choice([2, 8, 32] if target.is_parallel else [1, 2, 8]),
        "HELD_PER_THREAD": rng.choice([1, 4, 16]),
        "RUN_BYTES": rng.choice([16, 128]),
        "BUSY_PROGRAMS": rng.choice([2, 2, 16, 512]),
    }

    if rng.random() < 0.4:
        limits |= {"BYTES_PER_THREAD": 2, "HELD_PER_THREAD": 1, "BUSY_PROGRAMS": 512}

    options = {"regroups": rng.random() < 0.9, "room": 12, "tilings": limits}
    options |= {"num_warps": rng.choice([1, 2])} if lanes <= 64 and rng.random() < 0.5 else {}

    return Program(
        tensors,
        {name: [f"{name} = shared({name}, B)"] for name in tensors},
        body,
        draw_calls(rng, target, draw_shapes, outputs),
        lanes,
        shared,
        options=options | {"size": rng.choice(["large", "large", "large", "recurring"])},
    )


def draw_folds(rng, target):
    """One or two loops that accumulate, and at times one that stores."""
    size = rng.choice([1, 3, 4, 8, 16, 16, 32, 32, 48] + [64, 128] * target.is_parallel)
    layout = draw_layout(rng, size)
    tensors = draw_tensors(rng, target, layout.ndim, rng.choice(["xzyr", "xzyr", "yxzr"]))
    folds, body = Folds(rng, target, layout, tensors["x"]["dtype"]), ["count = x.shape[0]"]
    limits = ["x.shape[0]"] * 14 + ["z.shape[0]", "x.shape[0] - 1", "1, x.shape[0]", "2"]

    def header():
        is_static = rng.random() < 0.1

        return f"for i in {'ntl.static_range(3)' if is_static else f'range({rng.choice(limits)})'}:"

    # The loops bind this name too, and new tiles give it another shape there.
    body += [f"tile = {folds.load(index='0')}"] * (rng.random() < 0.1)

    for names in rng.choice([["a"], ["a"], ["a"], ["ab"], ["a", "b"], []]):
        before, loop, after = zip(*map(folds.draw, names))
        fused = [f"y[i] = {folds.load()} + z[i]"] * (rng.random() < 0.15)
        body += [line for lines in before for line in lines]
        body += [header()]
        body += [f"    {line}" for lines in (fused, *loop) for line in lines]
        body += [line for lines in after for line in lines]
        folds.known += names

    results = [layout.widened.format(name) for name in folds.known]
    stored = [f"r[0] = {' - '.join(results)}"] * bool(results)
    again = rng.choice([[], [], [], ["r[0]"], ["y[i]"], ["y[i + 1]"]])
    tile = rng.choice(["tile"] * 5 + ["ntl.cumsum(tile, 0)"])
    loop = [header(), f"    tile = {folds.term()}"]
    loop += [f"    y[i] = {' + '.join([tile, *results, *again])}"]
    body += rng.choice([stored, stored + loop, loop + stored, loop]) or loop

    def draw_shapes(_):
        along = 1 if layout.axis is None else size
        length = max(
            along * rng.choice([1, 2, 3, 4, 8, 12, 17]) + rng.choice([0, 0, 0, -1, 1, -16]), 1
        )
        shape = draw_sizes(rng, target, layout.ndim, layout.reduced, length)

        if len(layout.tile) > 1 or layout.axis is None:
            shape[1 - layout.reduced[0]] *= rng.choice([1, 2])

        shapes = dict.fromkeys("xzy", shape)
        shapes["r"] = [1 if dim in layout.reduced else n for dim, n in enumerate(shape)]

        if rng.random() < 0.1:
            dim = rng.randrange(layout.ndim)
            shapes[rng.choice("xzy")] = [n + (d == dim) for d, n in enumerate(shape)]

        return shapes

    return finished(
        rng, target, tensors, layout.shared, body, draw_shapes, "yr", math.prod(layout.tile)
    )


def draw_batches(rng, target):
    """A short row a program, with operations that have a batching rule, and a loop over rows."""
    ndim, size = rng.choice([2, 2, 3]), rng.choice([4, 8, 16, 32, 12])
    rank, is_looped = rng.choice([1, 1, 2]), rng.random() < 0.4
    ones = [1] * (ndim - 1)
    tile = [*ones[1:], rng.choice([1, 2]) if rank == 2 else 1, size]
    shared = [f"t = t.permute({text(rng.sample(range(ndim), ndim))}).tile({text(tile)})"]
    squeezed = f"squeeze({text(range(ndim - rank))})"

    if is_looped:
        shared += [f"t = t.tile({text([*ones[1:], rng.choice([3, -1]), 1])})"]
        shared += [f"t.dtype = t.dtype.squeeze({text(d for d in range(ndim) if d != ndim - 2)})"]

    inner = "t.dtype.dtype" if is_looped else "t.dtype"
    shared += [f"{inner} = {inner}.{squeezed}"] * (ndim > rank)
    x, z, y = (f"{name}[i]" if is_looped else name for name in "xzy")
    tensors = draw_tensors(rng, target, ndim, "xzy")
    tensors["x"]["other"] = rng.choice([0, -5])
    wide, last = f"ntl.{tensors['y']['dtype']}", rank - 1
    lanes = 1 << (size - 1).bit_length()
    choices = [
        ["v = v - ntl.max(v)"],
        [f"v = v + ntl.sum(v, {rng.choice([last, -1])}, keep_dims=True)"],
        [f"v = v * 2 + ntl.expand_dims(ntl.min(v, axis={last}), -1)"],
        [f"v = v + ntl.argmax(v, {last})[{':, ' * last}None]"],
        [f"v = ntl.cumsum(v, {rng.choice([0, -1])})"],
        [f"v = v.cumsum(axis={last}, reverse=True)"],
        [f"v = ntl.sort(v{rng.choice(['', ', descending=True', f', {last}'])})"],
        [f"v = ntl.flip(v, {last}) - v"],
        [f"v = v + {x}.offsets()"],
        [f"v = v + {z}.offsets({rng.randrange(ndim)})"],
        [f"v = v * ntl.arange(0, {lanes})"],
        [f"v = v + ntl.full(v.shape, 2, {wide})", f"v = v + {z}"],
        ["v = v + 1 if ntl.max(v) > 2 else v - 1"],
        [f"v = v + {z} if ntl.min(v) < 0 else v"],
        ["s = 0", "if ntl.min(v) < -2:", "    s = 3", "    v = -v", "v = v + s"],
        [
            "if ntl.max(v) > 3:",
            "    w = v + 1",
            "    v = w * 2",
            "else:",
            "    w = v - 1",
            "v = v + w",
        ],
        [f"s = ntl.cast(1, {wide})", "if k > 0:", "    s = ntl.max(v)", "v = v - s"],
        [
            f"s = ntl.cast(0, {wide})",
            "for j in range(2):",
            "    s = s * 2 + ntl.min(v)",
            "v = v + s",
        ],
        ["v = v - ntl.max(v)[:, None]"],
        ["s, t = 0, 1", "if k > 0:", "    s = ntl.max(ntl.cast(v, ntl.int32))", "v = v + s * t"],
        [f"s = ntl.cast(0, {wide})", "for j in range(2):", "    s = ntl.max(v)", "    v = v - s"],
        [
            "if k > 0:",
            "    u = ntl.max(v)",
            "    v = v - u",
            "else:",
            f"    u = ntl.cast(2, {wide})",
        ],
        ["if ntl.sum(v) > 0:", f"    {z} = v"],
        ["v = v + ntl.program_id(0)"],
        [f"v = v + {y}"],
        *[["v = v + i"], ["v = v + y[i - 1]"]] * is_looped,
    ]
    picked = rng.sample(choices, rng.choice([1, 2, 2, 3]))
    body = [f"v = ntl.cast({x}, {wide})", *(line for lines in picked for line in lines), f"{y} = v"]

    if is_looped:
        body = ["for i in range(x.shape[0]):", *(f"    {line}" for line in body)]

    order = [int(dim) for dim in shared[0].partition("((")[2].partition(")")[0].split(",") if dim]

    def draw_shapes(_):
        length = rng.choice([size, size, size - 1, 2 * size])
        shape = draw_sizes(rng, target, ndim, [order[-1]], length)

        return dict.fromkeys("xzy", shape)

    return finished(rng, target, tensors, shared, body, draw_shapes, "yz", size * 2)


def draw_poolings(rng, target):
    """A pooling of overlapping or padded windows."""
    window = [rng.choice([1, 2, 3]), rng.choice([2, 3, 4])]
    stride, pad, block = rng.choice([1, 2, 3]), rng.choice([0, 0, 1]), rng.choice([8, 32, 128])
    kind = rng.choice(["max", "min", "sum"])
    dtype = rng.choice(["float16", "float32", "float32", "int32"])
    fills = [0, -5] + [{"max": -math.inf, "min": math.inf, "sum": 0}[kind]] * 2 * ("float" in dtype)
    arranged = {
        "x": [
            f"x = x.pad(((0, 0), ({pad}, {pad}), ({pad}, {pad})))",
            f"x = x.tile({text([1, *window])}, strides=(-1, {stride}, {stride}), floor_mode=True)",
            f"x = x.ravel().flatten(end_dim=3).flatten(start_dim=1).tile(({block}, -1))",
        ],
        "y": [f"y = y.flatten().tile(({block},))"],
    }
    tile = rng.choice(["x", "x", "x", "x * 2", "x + 1", "ntl.cast(x, ntl.float32)", "x * x"])
    result = f"ntl.{kind}({tile}, {rng.choice(['1', 'axis=-1'])})"
    body = [
        rng.choice([f"y = {result}"] * 3 + [f"y = {result} - ntl.max(x, 1)", f"y = {result} + y"])
    ]

    def draw_shapes(_):
        shape = [rng.choice([1, 3, 16]), *(rng.choice([4, 5, 8]) for _ in window)]
        counts = ((size + 2 * pad - span) // stride + 1 for size, span in zip(shape[1:], window))

        return {"x": shape, "y": [shape[0], *(n + (rng.random() < 0.03) for n in counts)]}

    tensors = {name: {"ndim": 3, "dtype": dtype, "other": rng.choice(fills)} for name in "yx"}
    program = finished(rng, target, tensors, [], body, draw_shapes, "y", block * 16)

    return dataclasses.replace(program, arranged=arranged)


FAMILIES = {draw_folds: 6, draw_batches: 2, draw_poolings: 1}
