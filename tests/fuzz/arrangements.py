"""Random arrangements, as lines of source that transform a tensor ``t``."""

from dataclasses import dataclass, field


@dataclass
class Recipe:
    """:param block: The innermost shape. ``"B"`` is a keyword symbol.
    :param is_injective: Whether no two lanes of a launch share an element.
    """

    ndim: int
    lines: list = field(default_factory=list)
    block: tuple = ()
    is_nested: bool = False
    is_injective: bool = True


def text(items):
    return f"({', '.join(map(str, items))},)"


def permute(rng, recipe):
    recipe.lines.append(f"t = t.permute({text(rng.sample(range(recipe.ndim), recipe.ndim))})")


def pad(rng, recipe):
    widths = [(rng.choice([0, 0, 1, 2]), rng.choice([0, 0, 1, 3])) for _ in range(recipe.ndim)]
    recipe.lines.append(f"t = t.pad({text(widths)})")


def cut(rng, recipe):
    slices = [
        rng.choice([":", ":", "1:", ":-1", "::2", "1::3", "::-1", ":3", "-2:"])
        for _ in range(recipe.ndim)
    ]
    recipe.lines.append(f"t = t[{', '.join(slices)}]")


def select(rng, recipe):
    if recipe.ndim > 1:
        recipe.lines.append(f"t = t[{':, ' * rng.randrange(recipe.ndim)}{rng.choice([0, 1, -2])}]")
        recipe.ndim -= 1


def flatten(rng, recipe):
    start = rng.choice([0, rng.randrange(recipe.ndim)])
    end = rng.choice([recipe.ndim, rng.randint(start + 1, recipe.ndim)])
    recipe.lines.append(f"t = t.flatten({start}, {end})")
    recipe.ndim -= end - start - 1


def expand(rng, recipe):
    if recipe.ndim < 3:
        dim = rng.randint(0, recipe.ndim)
        recipe.ndim += 1
        sizes = [rng.choice([1, 2, 4]) if d == dim else -1 for d in range(recipe.ndim)]
        recipe.lines.append(f"t = t.unsqueeze({dim}).expand({text(sizes)})")
        recipe.is_injective = False


def tile(rng, recipe, shape, oddness):
    options = ""

    if rng.random() < oddness:
        options += f", strides={text(rng.choice([-1, 1, 2, 3, 5]) for _ in shape)}"

    if rng.random() < oddness / 2:
        options += f", dilation={text(rng.choice([1, 1, 2]) for _ in shape)}"

    recipe.is_injective &= not options
    options += ", floor_mode=True" * (rng.random() < oddness)
    recipe.lines.append(f"t = t.tile({text(shape)}{options})")


def windows(rng, recipe):
    """As a convolution does: tile, ravel, and flatten into a matrix."""
    if recipe.ndim <= 2:
        tile(rng, recipe, [rng.choice([1, 2, 3]) for _ in range(recipe.ndim)], 0.6)
        recipe.lines.append(f"t = t.ravel().flatten(end_dim={recipe.ndim}).flatten(start_dim=1)")
        recipe.ndim = 2


def preparation(rng, ndim):
    """Steps that keep the rank, so that each argument can take its own."""
    recipe = Recipe(ndim)
    rng.choice([permute, pad, cut])(rng, recipe)

    return recipe.lines


def draw_recipe(rng, ndim, scale):
    """:param scale: How many times as long the block's last dim is."""
    recipe = Recipe(ndim)

    for _ in range(rng.choice([0, 1, 1, 2, 2, 3])):
        rng.choice([permute, pad, pad, cut, select, flatten, flatten, flatten, expand, windows])(
            rng, recipe
        )

    if recipe.ndim > 3:
        recipe.lines.append("t = t.flatten(1)")
        recipe.ndim = 2

    sizes = {1: [3, 4, 8, 16, 32, 32, "B"], 2: [1, 2, 3, 4, 8, "B"], 3: [1, 2, 4, 4]}[recipe.ndim]
    block = [rng.choice(sizes) for _ in range(recipe.ndim)]

    if scale > 1:
        block[-1] = rng.choice([8, 16]) * scale // (1 if recipe.ndim == 1 else 2)

    tile(rng, recipe, block, 0.15)

    if 1 in block and len(block) > 1 and rng.random() < 0.5:
        recipe.lines.append(f"t.dtype = t.dtype.squeeze({block.index(1)})")
        block.remove(1)
    elif len(block) > 1 and rng.random() < 0.15:
        recipe.lines.append(f"t.dtype = t.dtype.permute({text(range(len(block))[::-1])})")
        block.reverse()

    recipe.block = tuple(block)

    if rng.random() < 0.5:
        along = rng.randrange(recipe.ndim)
        others = [dim for dim in range(recipe.ndim) if dim != along]
        counts = [
            1 if dim in others else rng.choice([-1, -1, -1, 2, 3]) for dim in range(recipe.ndim)
        ]
        recipe.lines.append(f"t = t.tile({text(counts)})")
        recipe.lines += [f"t.dtype = t.dtype.squeeze({text(others)})"] * bool(others)
        recipe.is_nested = True

        if counts[along] == -1 and rng.random() < 0.2:
            sizes = [-1 if dim in others else 2 for dim in range(recipe.ndim)]
            recipe.lines.append(f"t = t.expand({text(sizes)})")
            recipe.is_injective = False

    if rng.random() < 0.2:
        rng.choice([permute, flatten, pad])(rng, recipe)

    return recipe
