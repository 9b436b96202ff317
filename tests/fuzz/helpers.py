"""The functions that a drawn application may call. Each is named when it is first used."""

import textwrap

# NineToothed pastes these into its module, where they see only the name `triton`.
COMPILED = {
    "pure": """
        def {name}(a, b, scale: triton.language.constexpr = 2):
            return a * scale - b
    """,
    "unary": """
        def {name}(a):
            return triton.language.where(a > 0, a, 1 - a)
    """,
    "pair": """
        def {name}(a, b):
            return a + 1, a - b
    """,
    "reducing": """
        def {name}(a):
            return triton.language.max(a)
    """,
    "loading": """
        def {name}(pointers, mask):
            return triton.language.load(pointers, mask=mask, other=0)
    """,
    "storing": """
        def {name}(pointers, value, mask):
            triton.language.store(pointers, value, mask=mask)
    """,
    "storing a pair": """
        def {name}(pointers, pair, mask):
            zeros = triton.language.zeros((pair[1],), pair[0].dtype)
            triton.language.store(pointers, pair[0] + triton.language.max(zeros), mask=mask)
    """,
    "reading back": """
        def {name}(pointers, value, mask):
            triton.language.store(pointers, value, mask=mask)
            return triton.language.load(pointers, mask=mask, other=1)
    """,
    "swapping": """
        def {name}(pointers, value, mask):
            old = triton.language.load(pointers, mask=mask, other=0)
            for step in range(2):
                triton.language.store(pointers, value + step, mask=mask)
            return old
    """,
}

# NineToothed inlines these, so a parameter may stand for a tensor.
INLINED = {
    "blending": """
        def {name}(a, b):
            twice = a * 2
            return ntl.where(a > b, twice, b)
    """,
    "assigning": """
        def {name}(target, value):
            target = value + 1
    """,
}

NAMES = ("max", "max", "abs", "sum", "len", "load", "store", "exp")


def source_of(kind, name):
    template = COMPILED.get(kind) or INLINED[kind]

    return "@triton.jit\n" * (kind in COMPILED) + textwrap.dedent(template).strip().format(
        name=name
    )
