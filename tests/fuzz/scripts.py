"""Whole random programs. Each is its own reproducer."""

import math
import textwrap

from fuzz.applications import draw_application
from fuzz.arrangements import draw_recipe, preparation, text
from fuzz.families import CALLS, FAMILIES, Program
from fuzz.views import draw_shape, draw_view

TEMPLATE = """\
# Run with PYTHONPATH=tests, and with TRITON_INTERPRET=1 if there is no GPU.
import ninetoothed.language as ntl
from fuzz.compare import compare
from ninetoothed import Symbol, Tensor

B = Symbol("B", constexpr=True, upper_bound=16)


def shared(t):
{shared}
    return t


def arrangement({parameters}):
{arranged}
    return {results}


def application({parameters}):
{body}


def main():
    return compare(arrangement, application, {tensors}, {order!r}, {hint!r}, {size!r}, [
{calls}
    ])


if __name__ == "__main__":
    main()
"""


def indented(lines, depth=1):
    return textwrap.indent("\n".join(lines), "    " * depth)


def draw_script(rng, is_sequential):
    """:param is_sequential: Whether programs run one at a time, so that races are harmless."""
    family = rng.choice([*FAMILIES, *[draw_general] * len(FAMILIES)])
    program = family(rng, is_sequential)

    return TEMPLATE.format(
        shared=indented(program.shared),
        parameters=", ".join([*program.order, "table", "total", "k"]),
        arranged=indented(program.arranged),
        results=", ".join([*program.order, "table.tile((1,))", "total.tile((1,))", "k"]),
        body=indented(program.body),
        tensors=text([*program.tensors, "Tensor(1, other=0)", "Tensor(1)", "Tensor(0)"]),
        order=program.order,
        hint=rng.choice(["inferred"] * 12 + ["first", "first", "divisible", "wide"]),
        size=rng.choice(["small", "large", "large", "large", "recurring"]),
        calls=indented([f"{call!r}," for call in program.calls], 2),
    )


def draw_general(rng, is_sequential):
    ndim = rng.choice([1, 1, 2, 2, 2, 3, 3, 4])
    recipe = draw_recipe(rng, ndim)
    is_alike = (recipe.is_injective or is_sequential) and rng.random() < 0.7
    order = rng.choice(["xzy", "xzy", "zxy", "yxz"])
    arranged = []

    for name in "xzy" if is_alike else "xz":
        own = preparation(rng, ndim) if rng.random() < 0.15 else []
        arranged += [f"t = {name}", *own, f"{name} = shared(t)"]

    if not is_alike:
        arranged += [f"y = y.tile({text((1, *recipe.block))})", "y.dtype = y.dtype.squeeze(0)"]

    def declare(name):
        rank = ndim if is_alike or name != "y" else 1 + len(recipe.block)
        # On a GPU, a masked lane without `other` is undefined.
        other = rng.choice([0, -5, 9] + [None] * is_sequential)
        options = ", shape_options={'constexpr': True}" * (rng.random() < 0.15)

        return f"Tensor({rank}, other={other}{options})"

    body = draw_application(rng, recipe, ndim, is_alike)
    calls, shape = [], draw_shape(rng, ndim)

    for _ in range(CALLS):
        # Keeping the shape while the strides change is what shows a stale guard.
        shape = shape if rng.random() < 0.4 else draw_shape(rng, ndim)
        call = {"k": rng.choice([-1, 0, 1, 2, 3])}

        if "B" in recipe.block:
            call["B"] = rng.choice([2, 3, 4, 8, 16])

        for name in "xzy":
            own = shape if rng.random() < 0.85 else draw_shape(rng, ndim)

            if name == "y" and not is_alike:
                own = [rng.choice([3, 8]), *(call["B"] if n == "B" else n for n in recipe.block)]

            call[name] = draw_view(rng, own, may_overlap=name != "y" or is_sequential)

        call["shared"] = rng.choice(["", "", "", "xz"] + ["xy", "xzy"] * is_sequential)

        if math.prod(call["x"][0]) <= 256:
            calls.append(call)

    return Program(order, list(map(declare, order)), arranged, body, calls, recipe.lines)
