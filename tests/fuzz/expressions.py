"""Random expressions that are well typed for Triton's compiler.

A *block* has the tile's shape and the application's working type, a *level* is a scalar of
that type, and an *index* is an int32 scalar. An index meets a narrower type nowhere: the
interpreter and the compiler disagree on which ones are constants, and so on the promotion.
"""

from dataclasses import dataclass

from fuzz import helpers

LOCALS = (
    *("value", "mask", "offsets", "pid", "lanes", "index", "tl", "start", "other", "step"),
    *("max", "sum", "abs", "pointers", "stored", "size"),
)

INTEGER_FORMS = (
    *("({} & 15)", "({} ^ {})", "({} | 2)", "({} >> 1)", "({} << 1)"),
    *("({} // 3)", "({} % 7)", "(~{})"),
)

LANEWISE_FORMS = (
    *("ntl.abs({})", "({} + 0).abs()", "ntl.maximum({}, {})", "ntl.maximum(y={}, x={})"),
    *("ntl.minimum(*({}, {}))", "({}, {})[0]", "({}, {})[1]"),
)

CROSS_LANE_FORMS = (
    *("ntl.cumsum({}, 0)", "({} + 0).cumsum(axis=0)"),
    "({} - ntl.max({}, axis=0, keep_dims=True))",
)

ARGUMENT_FORMS = ("({}, {})", "({}, b={})", "({}, {}, scale=3)", "(*({}, {}))")


@dataclass(frozen=True)
class Operand:
    """:param ndim: Of the tensor that is passed.
    :param is_nested: Whether a program has a row of tiles, which takes an index.
    """

    name: str
    dtype: str
    ndim: int
    is_nested: bool
    is_output: bool


class Expressions:
    """:param extras: Which of ``k``, ``flag``, ``table`` and ``total`` may be used."""

    def __init__(self, rng, target, operands, extras):
        self.rng, self.target, self.operands, self.extras = rng, target, operands, extras
        has_floats = any("float" in operand.dtype for operand in operands)
        own = [o.dtype for o in operands if o.dtype[-2:] in ("32", "64")]
        self.dtype = rng.choice([*own, "float32" if has_floats else "int32"])
        self.scope, self.helpers = {}, {}
        self.stored, self.loop_indices = [], []
        self._helper_names, self._taken = {}, set()

    def pick(self, *options):
        """Each option is a weight and a function."""
        weights, functions = zip(*options)

        return self.rng.choices(functions, weights)[0]()

    def fresh(self, pool=LOCALS):
        name = self.rng.choice(pool)
        name = f"{name}_{len(self._taken)}" if name in self._taken else name
        self._taken.add(name)

        return name

    def helper(self, kind):
        if kind not in self._helper_names:
            name = self._helper_names[kind] = self.fresh(helpers.NAMES)
            self.helpers[name] = helpers.source_of(kind, name)

        return self._helper_names[kind]

    def names(self, kind):
        return [name for name, known in self.scope.items() if known == kind]

    def has(self, kind):
        return bool(self.names(kind))

    def local(self, kind):
        return self.rng.choice(self.names(kind))

    def steps(self):
        nested = [f"{o.name}.shape[0]" for o in self.operands if o.is_nested]

        return self.rng.choice([*nested[:1] * 3, *nested] or ["2"])

    def subscript(self):
        """NineToothed leaves a subscript as it is, so it can name no argument."""
        i = self.loop_indices[-1] if self.loop_indices else None
        shifted = [
            f"{i} - 1",
            f"{i} - 1",
            f"{i} + 1",
            f"2 * {i}",
            f"1 - {i}",
            f"({i} + 4) // 2 - 2",
        ]
        # The interpreter's loop index is a Python integer, whose remainder is never negative.
        shifted.append(f"({i} + 5) % 3" if self.target.is_parallel else f"({i} - 1) % 3")

        return self.pick(
            (12 * bool(i), lambda: i),
            (5 * bool(i), lambda: self.rng.choice(shifted)),
            (2, lambda: self.rng.choice(["0", "0", "0", "1", "1", "-1"])),
            (
                10 * self.has("index"),
                lambda: self.local("index") + self.rng.choice(["", "", " + 1"]),
            ),
        )

    def place(self, operand):
        return f"{operand.name}[{self.subscript()}]" if operand.is_nested else operand.name

    def source(self):
        """Often an output that has been stored to."""
        is_read_back = self.stored and self.rng.random() < 0.45

        return self.rng.choice(self.stored if is_read_back else self.operands)

    def cast(self, text, dtype=None):
        dtype = dtype or self.dtype

        # NineToothed takes an attribute of a bare argument for one of its own.
        if text.isidentifier() or self.rng.random() < 0.4:
            return f"ntl.cast({text}, ntl.{dtype})"

        return f"({text}).to(ntl.{dtype})"

    def loaded(self):
        operand = self.source()
        place = self.place(operand)

        return place if operand.dtype == self.dtype else self.cast(place)

    def uncast(self):
        """Arithmetic in the tensors' own types, and whether it may give a float."""
        a, b = self.source(), self.source()
        x, z = self.place(a), self.place(b)
        forms = [x, f"{x} + 1", f"{x} * 2", f"{x} + {z}", f"{x} - {z}"]

        # NumPy adds and subtracts booleans as no GPU does.
        text = x if "bool" in (a.dtype, b.dtype) else self.rng.choice(forms)

        return text, "float" in a.dtype + b.dtype

    def block(self, depth=2):
        leaves = [(3, self.loaded), (3 * self.has("block"), lambda: self.local("block"))]

        if depth == 0:
            return self.pick(*leaves)

        def a():
            return self.block(depth - 1)

        def b():
            return self.block(0)

        def spelt(forms):
            return self.rng.choice(forms).format(a(), b())

        is_integer = "int" in self.dtype

        return self.pick(
            *leaves,
            (6, lambda: spelt(["({} + {})", "({} + {})", "({} - {})"])),
            (2.5, lambda: spelt(["({} * 2 + 1)", "({} * 3)", "({} * -1 + 1)", "(-{})"])),
            (2, lambda: f"({a()} + {self.index()})"),
            (2, lambda: f"({a()} - {self.level()})"),
            (1, lambda: f"({a()} + {self.position()})"),
            (1, lambda: f"ntl.where({self.lanewise_condition()}, {a()}, {b()})"),
            (1, lambda: f"({a()} if {self.condition()} else {b()})"),
            (is_integer, lambda: spelt(INTEGER_FORMS)),
            (1.7, lambda: spelt(LANEWISE_FORMS)),
            (0.8, lambda: spelt(CROSS_LANE_FORMS)),
            (0.5, lambda: self.cast(self.uncast()[0])),
            (0.7, lambda: f"{self.helper('unary')}({a()})"),
            (1, lambda: self.helper("pure") + spelt(ARGUMENT_FORMS)),
        )

    def position(self):
        """What an application can see of the tiling and the layout."""
        operand = self.rng.choice(self.operands)
        name, place = operand.name, self.place(operand)
        dim = self.rng.randrange(-operand.ndim, operand.ndim)

        return self.rng.choice(
            [
                f"{place}.offsets()",
                f"{place}.offsets() * 1103515245 % 7",
                f"ntl.sum({place}.offsets({dim}) + ntl.zeros((1,), ntl.int32))",
                f"{name}.source.shape[{dim}] + {name}.source.stride({dim % operand.ndim})",
            ]
        )

    def level(self):
        forms = [
            "ntl.sum({})",
            "ntl.max({})",
            "ntl.min({}, axis=None)",
            "({} + 0).sum()",
            "({} + 0).max()",
        ]

        return self.pick(
            (3, lambda: self.rng.choice(forms).format(self.block(0))),
            (1.5, lambda: f"{self.helper('reducing')}({self.block(0)})"),
            (4 * self.has("level"), lambda: self.local("level")),
        )

    def index(self, depth=1):
        def a():
            return self.index(depth - 1)

        return self.pick(
            (1, lambda: str(self.rng.choice([0, 1, 2]))),
            (1, lambda: "ntl.program_id(0) % 3"),
            (0.5, self.steps),
            (3 * ("k" in self.extras), lambda: "k"),
            (3 * bool(self.loop_indices), lambda: self.rng.choice(self.loop_indices)),
            (3 * self.has("index"), lambda: self.local("index")),
            (2 * self.has("constant"), lambda: self.local("constant")),
            (2 * ("table" in self.extras), lambda: f"table.source[{self.subscript()}]"),
            (3 * depth, lambda: f"({a()} {self.rng.choice('+--')} {a()})"),
            (0.7 * depth, lambda: f"min({a()}, {a()})"),
            (0.7 * depth, lambda: f"({a()} if {self.comparison()} else {a()})"),
        )

    def comparison(self):
        symbol = self.rng.choice([">", ">=", "<", "<=", "==", "!=", "!="])

        return f"{self.index(0)} {symbol} {self.rng.choice([0, 1, 1, 2])}"

    def condition(self):
        return self.pick(
            (4, self.comparison),
            (1, lambda: f"{self.level()} > 0"),
            (1, lambda: f"not {self.comparison()}"),
            (
                2,
                lambda: f"{self.comparison()} {self.rng.choice(['and', 'or'])} {self.comparison()}",
            ),
            (
                4 * ("flag" in self.extras),
                lambda: self.rng.choice(["flag", "not flag", f"flag and {self.comparison()}"]),
            ),
        )

    def lanewise_condition(self):
        test = f"{self.block(0)} {self.rng.choice(['>', '<=', '!='])} {self.index(0)}"

        return self.pick(
            (3, lambda: test),
            (1, lambda: f"({test}) {self.rng.choice('&|')} ~({self.block(0)} > 2)"),
        )
