"""Calls and options for kernels with a ``dot``, whose schedules want aligned tensors."""

import math

# In elements, so that it is a multiple of 16 bytes for every type.
UNIT = 16


def draw_extent(rng, tile, counts, is_aligned):
    """The size of a dim that has one of these counts of tiles."""
    tails = [0, 0, 0, 8, 16] if is_aligned and rng.random() < 0.85 else [0, 1, 3, tile - 1]

    return tile * rng.choice(counts) - rng.choice(tails) % tile


def draw_strided(rng, shape, order, is_aligned, repeated=(), is_dense=False):
    """``(shape, strides, offset)``.

    :param order: The dims, from the outermost in memory.
    :param repeated: The dims of stride 0.
    :param is_dense: Whether an aligned view leaves its rows unpadded.
    """
    flaw = None if is_aligned else rng.choice([None, None, None, "base", "pitch", "step"])
    strides, step = [0] * len(shape), 2 if flaw == "step" else 1

    for dim in (dim for dim in reversed(order) if dim not in repeated):
        strides[dim], step = step, step * max(shape[dim], 1)

        if dim == order[-1] and is_aligned and not is_dense:
            step = math.ceil(step / UNIT) * UNIT + rng.choice([0, 0, 0, 0, UNIT, UNIT // 2])
        elif dim == order[-1] and flaw == "pitch":
            step += rng.choice([1, 2, 4])
        # A gap may hide behind the next dim, if that has one element.
        elif rng.random() < (0.3 if 1 in shape[1:-1] else 0.05):
            step += strides[dim] * UNIT if dim == order[-1] else strides[dim]

    return tuple(shape), tuple(strides), rng.choice([1, 2, 4] if flaw == "base" else [0, 0, UNIT])


def draw_aligned_calls(rng, target, draw_views, sizes=()):
    """:param draw_views: Takes whether to align them, and gives the views and ``shared``."""
    count, recurrence = (
        (24, 0.3) if target.is_aot else (10, 0.6) if target.is_parallel else (6, 0.3)
    )
    flags = rng.choices([True, True, False], k=1 if target.is_aot else 2)
    sizes = rng.sample(sizes, 1) if sizes and target.is_aot else sizes
    layouts, calls = [], []

    for number in range(count):
        if layouts and rng.random() < recurrence:
            call = moved(rng, rng.choice(layouts))
        else:
            call = {"k": rng.choice([-1, 2, 3]), "flag": rng.choice(flags), "shared": ()}
            call |= {"B": rng.choice(sizes)} if sizes else {}
            call |= draw_views(rng.random() < 0.72)
            layouts.append(call)

        calls.append(call | {"data": number})

    return calls


def moved(rng, call):
    """A descriptor holds an address, which must not outlive its call."""
    views = [name for name in call if isinstance(call[name], tuple) and name != "shared"]
    name = rng.choice([name for name in views if name not in call["shared"]])
    shape, strides, offset = call[name]

    return call | {name: (shape, strides, offset + rng.choice([0, UNIT, UNIT, 2 * UNIT] * 2 + [1]))}


def draw_scheduling(rng):
    """``choices`` is a seed that picks among the schedule's options."""
    # Calls as varied as these seldom meet a given hint.
    hint = {"hint": "inferred"} if rng.random() < 0.7 else {}

    return hint | {
        "choices": rng.getrandbits(31),
        "regroups": rng.random() < 0.7,
        "room": 12,
        "size": rng.choice(["large"] * 7 + ["recurring"] * 4 + ["small"]),
    }
