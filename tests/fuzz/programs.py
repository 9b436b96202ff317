"""Draws a whole program: its family, its further arguments, and how the library makes it."""

import dataclasses
import random

from fuzz import attention, convolutions, families, indexed, products, reductions
from fuzz.scripts import mentions

FAMILIES = families.FAMILIES | indexed.FAMILIES | reductions.FAMILIES
FAMILIES |= products.FAMILIES | convolutions.FAMILIES | attention.FAMILIES

EXTRAS = {
    "table": {"ndim": 1, "dtype": "int32", "other": 0},
    "total": {"ndim": 1, "dtype": "int32", "other": 0},
    "k": {"ndim": 0, "dtype": "int32"},
    "flag": {"ndim": 0, "dtype": "bool", "constexpr": True},
}

# More make the compiler slow.
MAX_LANES_PER_THREAD = 16


def draw_program(seed, target, families=FAMILIES):
    """:param families: The weight of each."""
    rng = random.Random(seed)
    (family,) = rng.choices(list(families), list(families.values()))
    program = family(rng, target)

    for name, tensor in EXTRAS.items():
        if mentions(program.body, name):
            program.tensors[name] = tensor
            program.arranged[name] = [f"{name} = {name}.tile((1,))"] * tensor["ndim"]

    program.options = draw_options(rng, target, program) | program.options

    return without_unused_entries(program)


def draw_for(seed, settings):
    program = draw_program(seed, settings.target, weights_of(settings.families))

    return as_served(program, seed) if settings.is_served else program


def as_served(program, seed):
    """Most kernels are frozen after a few calls, and many have ``constexpr`` sizes."""
    rng = random.Random(seed)
    options = program.options | {"calls_before_freezing": rng.choice([None, 1, 1, 2, 4])}
    share = rng.choice([0, 0.5, 1]) if options["calls_before_freezing"] else 1
    constexpr = {"shape_options": {"constexpr": True, "upper_bound": 4096}}
    tensors = {
        name: constexpr | tensor if tensor["ndim"] and rng.random() < share else tensor
        for name, tensor in program.tensors.items()
    }
    options |= {"has_wide_warm_up": rng.random() < 0.3, "clears_cache": rng.random() < 0.1}
    # The offsets of a gather come from data, and their hash shows how many bits they have.
    hashed = "y = x[i] + x[i].offsets() * 1103515245 // 65536 % 7"
    body = [hashed if line == "y = x[i]" and rng.random() < 0.5 else line for line in program.body]

    return dataclasses.replace(program, tensors=tensors, body=body, options=options)


def weights_of(names):
    """Of the families with these names, or of all."""
    return {f: weight for f, weight in FAMILIES.items() if not names or f.__name__ in names}


def without_unused_entries(program):
    known = {*program.tensors, "B", "shared", "data"}
    calls = [{key: value for key, value in call.items() if key in known} for call in program.calls]

    return dataclasses.replace(program, calls=calls)


def draw_options(rng, target, program):
    warps = [1, 1, 1, 2, 4]

    if target.is_parallel:
        # Triton 3.6 miscompiles some products with 16 warps.
        counts = [1, 2, 4, 4, 8, 8] + [16] * ("dot(" not in "".join(program.body))
        warps = [n for n in counts if program.lanes <= 32 * MAX_LANES_PER_THREAD * n] or counts[-1:]

    tunes_sizes = program.sizes and not target.is_aot and rng.random() < 0.6
    tunes_warps = not target.is_aot and rng.random() < 0.05 and len(set(warps)) > 1
    hints = ["inferred"] * 12 + ["first"] * 4 * (not target.is_aot) + ["divisible"] * 2 + ["wide"]

    return dataclasses.asdict(target) | {
        "num_warps": tuple(rng.sample(sorted(set(warps)), 2)) if tunes_warps else rng.choice(warps),
        "num_stages": rng.choice([1, 2, 3]),
        "tuned_sizes": program.sizes if tunes_sizes else (),
        "hint": rng.choice(hints),
        "size": rng.choice(["small", "large", "large", "recurring", "recurring"]),
    }
