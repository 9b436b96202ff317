"""Random applications over ``x`` and ``z`` (read), ``y`` (written), ``table`` and ``k``."""

LOOPS = [
    *["range(x.shape[0])"] * 6,
    "range(n)",
    "range(y_steps)",
    "range(x.shape[0] + 1)",
    "range(1, x.shape[0])",
    "range(-1, 2)",
    "range(0, x.shape[0], 2)",
    "range(x.shape[0] - 1, -1, -1)",
    "range(2, -1, -1)",
    "range(k)",
    "range(min(x.shape[0], k + 1))",
    "range(ntl.program_id(0) % 3)",
    "ntl.static_range(3)",
    "ntl.static_range(2, -1, -1)",
]

# A line to run first, and the index.
INDICES = [
    *[("", "i")] * 8,
    *[("", index) for index in ("i - 1", "i + 1", "2 * i", "i // 2", "(i - 1) % 3", "1", "k")],
    ("", "n - 1 - i"),
    ("j = i - 1", "j"),
    ("j = i", "j + 1"),
    ("j = table.source[i]", "j"),
    ("j = table.source[i] + i", "j"),
]


def draw_value(rng, ndim, index):
    """An expression of the block's shape."""
    x, z = (f"{name}[{index}]" if index else name for name in "xz")
    dim = rng.randrange(-ndim, ndim)
    extras = [
        f" + {z}",
        f" * 2 - {z}",
        f" + {x}.offsets()",
        f" + ntl.sum({x}.offsets({dim}) + ntl.zeros((1,), ntl.int32))",
        f" + ntl.sum({z})",
        f" + ntl.max({x})",
        f" + {x}.offsets() * 1103515245 % 7",
        f" + x.source.shape[{dim}] + x.source.stride({dim % ndim})",
        " + table.source[k]",
    ]

    return x + "".join(rng.sample(extras, rng.choice([0, 1, 1, 2])))


def draw_application(rng, recipe, ndim, is_tiled_alike):
    """The lines of a body. ``y`` has ``x``'s levels if alike, and else one block a program."""
    name = rng.choice(["value", "mask", "offsets", "pid", "lanes", "index", "tl", "start"])

    if recipe.is_nested:
        lines = draw_loop(rng, ndim, name, is_tiled_alike)
    else:
        lines = [f"{name} = {draw_value(rng, ndim, None)}"]

        if rng.random() < 0.25:
            lines += ["if k > 0:", f"    {name} = {name} + ({draw_value(rng, ndim, None)})"]

    if rng.random() < 0.2:
        lines.append(f"ntl.atomic_add(total.source.data_ptr(), ntl.sum({name}))")

    if not (is_tiled_alike and recipe.is_nested):
        lines.append(f"y = {name}")

    return lines


def draw_loop(rng, ndim, name, stores_each_step):
    setup, index = rng.choice(INDICES)
    loop = rng.choice(LOOPS)
    body = [setup] * bool(setup)

    if rng.random() < 0.08 and "static" not in loop:
        body.insert(0, "i = i + 1")

    step = f"{name} = {name} * 3 + {draw_value(rng, ndim, index)}"
    body += rng.choice([[step], [step], [step], ["if i != k:", f"    {step}"]])
    body += [f"y[i] = {name}"] * stores_each_step

    return [
        "n = x.shape[0]",
        f"y_steps = {'y' if stores_each_step else 'z'}.shape[0]",
        f"{name} = x[0] * 0",
        f"for i in {loop}:",
        *(f"    {line}" for line in body),
    ]
