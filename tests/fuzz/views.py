"""Random shapes and layouts."""


def draw_shape(rng, ndim):
    sizes = {
        1: [1, 2, 3, 7, 8, 16, 16, 24, 32, 33, 48, 64],
        2: [1, 2, 3, 4, 4, 5, 6, 8, 8, 16],
    }.get(ndim, [1, 2, 2, 3, 4, 4])

    return [0 if rng.random() < 0.01 else rng.choice(sizes) for _ in range(ndim)]


def draw_view(rng, shape, may_overlap):
    """``(shape, strides, offset)``."""
    kind = rng.choice(
        ["dense"] * 5 + ["permuted", "sliced", "stepped"] + ["expanded"] * may_overlap
    )
    order = list(range(len(shape)))

    if kind == "permuted":
        rng.shuffle(order)

    strides, step = [0] * len(shape), 2 if kind == "stepped" else 1

    for dim in reversed(order):
        if kind == "expanded" and rng.random() < 0.5:
            continue

        strides[dim] = rng.choice([step, 0, 99]) if shape[dim] == 1 else step
        step *= max(shape[dim], 1) + (rng.choice([0, 1, 3]) if kind == "sliced" else 0)

    return tuple(shape), tuple(strides), rng.choice([0, 0, 1, 16])


def stretch(rng, shape, scale):
    """With a longer last dim, which ends on a vector or does not."""
    if scale == 1:
        return list(shape)

    return [*shape[:-1], max(shape[-1] * scale + rng.choice([0, 0, 0, -16, -3, 1]), 0)]
