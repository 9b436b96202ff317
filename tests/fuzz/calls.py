"""Random calls: a view for each tensor, the scalars, and which tensors share memory."""

from fuzz.filters import MAX_PROGRAMS
from fuzz.views import draw_view

FIXED_VIEWS = {"table": ((3,), (1,), 0), "total": ((MAX_PROGRAMS + 1,), (1,), 0)}


def draw_calls(rng, target, draw_shapes, outputs, sizes=(), may_share=True):
    """:param draw_shapes: Takes the call's ``B``, and gives a shape for each tensor's name.
    :param sizes: The values that ``B`` may take.
    """
    # On a GPU a new layout costs a compilation, and ahead of time a new kernel costs many.
    count, recurrence = (
        (64, 0.3) if target.is_aot else (24, 0.7) if target.is_parallel else (24, 0.5)
    )
    flags = rng.sample([False, True], 1 if target.is_aot else 2)
    sizes = rng.sample(sizes, 1) if sizes and target.is_aot else sizes
    calls, shapes = [], None

    for number in range(count):
        if calls and rng.random() < recurrence:
            call = vary(rng, target, rng.choice(calls[-6:]), list(shapes))
        else:
            call = {"k": rng.choice([-1, 0, 1, 2, 3]), "flag": rng.choice(flags), **FIXED_VIEWS}
            call |= {"B": rng.choice(sizes)} if sizes else {}

            # Keeping the shapes while the strides change is what shows a stale guard.
            if shapes is None or rng.random() < 0.65:
                shapes = draw_shapes(call.get("B"))

            call |= draw_layout(rng, target, shapes, outputs, may_share)

        calls.append(call | {"data": number})

    return calls


def vary(rng, target, call, names):
    """A layout comes back with its tensors elsewhere, which a stale plan would miss."""
    call = dict(call)

    if rng.random() < 0.3:
        call["k"] = rng.choice([-1, 2, 3])

    if rng.random() < (0.5 if target.is_parallel else 1):
        movable = [n for n in names if n not in call["shared"] or not target.is_parallel]
        moves = [0, 16, 32, 48, 1] if target.is_parallel else [0, 0, 4, 16, 32]

        for name in rng.sample(movable, min(len(movable), 1 if target.is_parallel else 3)):
            call[name] = (*call[name][:2], call[name][2] + rng.choice(moves))

    return call


def draw_layout(rng, target, shapes, outputs, may_share):
    views = {
        name: draw_view(rng, shape, may_overlap=name not in outputs or not target.is_parallel)
        for name, shape in shapes.items()
    }
    model = views[outputs[0]]
    alike = [name for name in views if views[name][0] == model[0]]

    if rng.random() < 0.45:
        views |= dict.fromkeys(alike, model)

    sharing = rng.choice(["none"] * 5 + ["twice", "twice", "shifted", "shifted", "any"])
    shared = rng.sample(alike, min(len(alike), rng.choice([2, 2, 3])))

    if sharing == "none" or not may_share:
        shared = []
    elif sharing == "any":
        names = [name for name in views if name not in outputs or not target.is_parallel]
        shared = rng.sample(names, min(len(names), rng.choice([2, 3])))
    elif sharing == "twice":
        views |= dict.fromkeys(shared, model)
    else:
        views |= {name: shifted_rows(rng, model[0]) for name in shared}

    return views | {"shared": tuple(shared)}


def shifted_rows(rng, shape):
    """Two such views overlap row by row, and no row reaches into another."""
    strides, step = [1], shape[-1] + 48

    for size in reversed(shape[:-1]):
        strides, step = [step, *strides], step * max(size, 1)

    return shape, tuple(strides), rng.choice([0, 0, 1, 3, 16, 32])
