"""Programs of the kinds that get a schedule, which free drawing seldom hits."""

from dataclasses import dataclass, field

from fuzz.arrangements import preparation, text
from fuzz.views import draw_view

CALLS = 12


@dataclass
class Program:
    """:param shared: The lines of ``shared(t)``, which ``arranged`` may call."""

    order: str
    tensors: list
    arranged: list
    body: list
    calls: list
    shared: list = field(default_factory=list)


def draw_calls(rng, is_sequential, draw_shapes, **fixed):
    """A layout often comes back with its tensors elsewhere, which a stale plan would miss."""
    calls = []

    for _ in range(CALLS):
        if calls and rng.random() < 0.35:
            call = dict(calls[-1])
            call.update({name: (*call[name][:2], rng.choice([0, 0, 4, 16, 32])) for name in "xzy"})
        else:
            call = {"k": rng.choice([-1, 0, 1, 2]), **fixed}

            for name, shape in zip("xzy", draw_shapes()):
                call[name] = draw_view(rng, shape, may_overlap=name != "y" or is_sequential)

            if rng.random() < 0.4:
                call.update({name: call["y"] for name in "xz" if call[name][0] == call["y"][0]})

        is_in_place = call["x"] == call["y"]
        call["shared"] = rng.choice(["", "", "xz"] + ["xy"] * (is_sequential or is_in_place))
        calls.append(call)

    return calls


def declare(rng, ndim):
    return [f"Tensor({ndim}, other={rng.choice([0, -5, 9])})" for _ in range(3)]


def draw_lanewise(rng, is_sequential):
    """Elementwise work on any layouts, at times spoilt by one thing that sees the tile."""
    ndim = rng.choice([2, 2, 3, 3, 4])
    kind = rng.choice(["flat", "flat", "flat", "rows", "blocks", "halves"])
    ones = [1] * (ndim - 1)
    sliding = f", strides={text([*ones, 1])}"
    pairings = ["", f"{sliding}, dilation={text([*ones, 2])}", *[sliding] * is_sequential]
    shared = {
        "flat": [f"t = t.flatten().tile(({rng.choice([12, 16, 32, 64])},))"],
        "rows": [f"t = t.tile({text([*ones, rng.choice([3, 4, 8])])})"],
        "blocks": [f"t = t.tile({text([*ones[1:], rng.choice([2, 4]), rng.choice([3, 4, 8])])})"],
        "halves": [
            f"t = t.tile({text([*ones, 2])}{rng.choice(pairings)})",
            f"t = t.tile({text([*ones, -1])})",
            f"t.dtype = t.dtype.squeeze({text(range(ndim - 1))})",
        ],
    }[kind]
    arranged = []

    for name in "xzy":
        own = preparation(rng, ndim) if rng.random() < 0.15 else []
        arranged += [f"t = {name}", *own, f"{name} = shared(t)"]

    x, z, y = (f"{name}[0]" if kind == "halves" else name for name in "xzy")
    value = rng.choice(
        [f"{x} + {z}", f"{x} * 2 - {z} + k", f"ntl.where({x} > k, {x}, {z})", f"{x} + {y}", x] * 3
        + [
            f"{x} + {spoiler}"
            for spoiler in (f"ntl.sum({z})", f"{x}.offsets()", f"({z} + 0).max()")
        ]
        + [f"{x} + ntl.program_id(0)", f"ntl.cumsum({x}, -1)", f"{x} + x.source.stride(0)"]
    )
    body = [f"value = {value}", *["if k > 0:", f"    value = value + {z}"] * (rng.random() < 0.2)]
    body += [f"{y} = value", *["y[1] = x[1] - value"] * (kind == "halves")]

    def draw_shapes():
        sizes = [1, 2, 3, 4, 5, 8] if kind == "flat" and ndim < 4 else [1, 1, 2, 2, 3]
        shape = [rng.choice(sizes) for _ in range(ndim - 1)]
        shape.append(4 if kind == "halves" else rng.choice([2, 3, 4, 7, 8]))

        return [shape[::-1] if rng.random() < 0.05 else shape for _ in "xzy"]

    order = rng.choice(["xzy", "yxz"])

    return Program(
        order,
        declare(rng, ndim),
        arranged,
        body,
        draw_calls(rng, is_sequential, draw_shapes),
        shared,
    )


def draw_rows(rng, is_sequential):
    """A reduction along each row, then a loop that is lane-wise or nearly so."""
    size, is_flat = rng.choice([16, 16, 32]), rng.random() < 0.8
    shared = [
        f"t = t.tile((1, {size})).tile((1, -1))",
        "t.dtype = t.dtype.squeeze(0)",
        *["t.dtype.dtype = t.dtype.dtype.squeeze(0)"] * is_flat,
    ]
    step = rng.choice(
        [["y[i] = x[i] * 2 - level"], ["value = x[i] + z[i]", "y[i] = value * level"]] * 3
        + [
            ["y[i] = y[i] + x[i]"],
            ["y[i] = x[i] + i"],
            ["y[i] = x[i] + first"],
            ["y[i] = x[0] + z[i]"],
        ]
        + [["first = first + x[i]", "y[i] = first"], ["y[i] = x[i - 1] + z[i]"]]
        + [["level = level + 1", "y[i] = x[i] + level"], ["y[i] = x[i]", "y[i] = z[i] + x[i]"]]
        + [["y[i] = x[i] + y[i + 1]"]] * is_sequential
    )
    # As in a causal kernel, where each row has a loop of its own length.
    row = "x[0].offsets(0)"
    causal = [f"x.shape[0] - {row}", f"{row} + 1", f"{row} % x.shape[0]", f"{row}, x.shape[0]"]
    limits = ["x.shape[0]"] * 6 + ["y.shape[0]", "2", "x.shape[0] - 1"] + causal * is_flat
    body = [
        "first = z[0]",
        "level = ntl.sum(first)",
        f"for i in range({rng.choice(limits)}):",
        "    level = level * 3 + ntl.max(x[i])",
        f"for i in range({rng.choice(limits)}):",
        *(f"    {line}" for line in step),
    ]

    def draw_shapes():
        shape = [rng.choice([1, 2, 3]), rng.choice([7, 16, 17, 31, 32, 33, 47, 50, 64, 67])]

        return [shape if rng.random() < 0.9 else [shape[0], rng.choice([20, 48])] for _ in "xzy"]

    arranged = ["x, z, y = shared(x), shared(z), shared(y)"]

    return Program(
        "xzy", declare(rng, 2), arranged, body, draw_calls(rng, is_sequential, draw_shapes), shared
    )


def draw_product(rng, is_sequential):
    """A matrix product, at times with a ``where`` on offsets or a look at a size."""
    m, n, k = (rng.choice([16, 32]) for _ in range(3))
    arranged = [
        f"y = y.tile(({m}, {n}))",
        f"x = x.tile(({m}, {k})).tile((1, -1)).expand((-1, y.shape[1]))",
        "x.dtype = x.dtype.squeeze(0)",
        f"z = z.tile(({k}, {n})).tile((-1, 1)).expand((y.shape[0], -1))",
        "z.dtype = z.dtype.squeeze(1)",
    ]
    columns = rng.choice(
        ["z[i].offsets(1)", "z[i].offsets(1)[None, :]", "x[i].offsets(0)[:, None]"]
    )
    limit = rng.choice(["z.source.shape[1]", "z.source.shape[1]", "x.source.shape[0]"])
    test = rng.choice([f"{columns} < {limit}", f"{limit} > {columns}", f"{columns} <= {limit}"])
    extra = rng.choice(
        [[], [], [], ["part = part + x.source.shape[1]"], ["part = part + z.source.stride(0)"]]
        + [[f"part = ntl.where({test}, part, {other})"] for other in ("7", 'float("-inf")')] * 2
    )
    body = [
        "sum = ntl.zeros(y.shape, dtype=ntl.float32)",
        "for i in range(x.shape[0]):",
        *(f"    {line}" for line in ["part = ntl.dot(x[i], z[i])", *extra, "sum += part"]),
        "y = sum",
    ]

    def draw_shapes():
        rows, inner, columns = (rng.choice([5, 16, 17, 32, 32, 35]) for _ in range(3))

        return [rows, inner], [rng.choice([inner] * 5 + [40]), columns], [rows, columns]

    calls = draw_calls(rng, is_sequential, draw_shapes, dtype="float16")

    for call in () if is_sequential else calls:
        call["shared"] = ""

    tensors = [
        f"Tensor(2, other={rng.choice([0, 0, 0, 1] + [None] * is_sequential)})" for _ in "yxz"
    ]

    return Program("yxz", tensors, arranged, body, calls)


FAMILIES = (draw_lanewise, draw_lanewise, draw_rows, draw_product)
