"""Random applications, from a grammar of the statements that Triton's compiler accepts."""

from fuzz.expressions import Expressions

MAX_DEPTH = 2

LOOPS = [
    *["range({steps})"] * 10,
    "range({steps} + 1)",
    "range(1, {steps})",
    "range(-1, 2)",
    "range(0, {steps}, 2)",
    "range({steps} - 1, -1, -1)",
    "range(2, -1, -1)",
    "range(min({index}, 3))",
    "range(min({steps}, {index} + 1))",
    "ntl.range({steps})",
    "ntl.range(0, {steps}, num_stages=2)",
    "ntl.static_range(2)",
    "ntl.static_range(1, -1, -1)",
]


def draw_application(rng, target, operands, extras, length):
    """The lines of a body, and the source of each helper that it calls."""
    grammar = Statements(rng, target, operands, extras)

    return grammar.application(length), grammar.helpers


class Statements(Expressions):
    """Each method gives lines. A name that a suite binds is unknown after it."""

    def application(self, length):
        self.outputs = [operand for operand in self.operands if operand.is_output]
        self.is_nested = any(operand.is_nested for operand in self.operands)
        # Some applications are plain, since most rewrites stop at the first oddity.
        self.oddness = self.rng.choice([0.1, 1, 1, 2])
        lines = self.bind("block", self.block(1)) if self.rng.random() < 0.6 else []

        for _ in range(length):
            lines += self.statement(0)

        is_looped = self.is_nested and self.rng.random() < 0.6

        return lines + (self.for_loop(0, self.conclusion) if is_looped else self.conclusion())

    def conclusion(self):
        """Stores what the locals hold, so that a wrong one shows."""
        kept = [self.block(1), *self.names("block")[-3:], *self.names("level")[-2:]]

        return self.store_of(" + ".join(dict.fromkeys(kept)))

    def statement(self, depth):
        may_nest, odd = depth < MAX_DEPTH, self.oddness
        may_loop = may_nest and len(self.loop_indices) < 1 + (self.rng.random() < 0.2)

        return self.pick(
            (8, self.store),
            (1, self.exchange),
            (3, lambda: self.bind("block", self.block())),
            (4 * self.has("block"), self.update),
            (1, lambda: self.bind("level", self.level())),
            (1 + self.is_nested, lambda: self.bind("index", self.index())),
            ((1 + 9 * self.is_nested) * may_loop, lambda: self.for_loop(depth)),
            (odd * may_loop, lambda: self.while_loop(depth)),
            (2 * odd * may_nest, lambda: self.branch(depth)),
            (1.5 * odd, self.unpacking),
            (1.5 * odd, self.inlined_call),
            (3 * odd, self.through_pointers),
            (4 * ("total" in self.extras), self.scalar_access),
            (0.7 * odd, self.no_effect),
            (0.7 * odd * (depth == 0), self.constant),
            (0.7 * odd * (depth == 0), self.early_return),
        )

    def suite(self, depth, first=None):
        outer = dict(self.scope)
        lines = self.named_index() if self.loop_indices and self.rng.random() < 0.3 else []
        lines += first() if first else []

        for _ in range(self.rng.choice([0, 0, 1] if first else [1, 1, 2])):
            lines += self.statement(depth + 1)

        self.scope = outer

        return [f"    {line}" for line in lines]

    def target_name(self, kind):
        name = self.local(kind) if self.has(kind) and self.rng.random() < 0.5 else self.fresh()
        self.scope[name] = kind

        return name

    def bind(self, kind, value):
        annotation = ": ntl.tensor" * (kind == "block" and self.rng.random() < 0.1)

        return [f"{self.target_name(kind)}{annotation} = {value}"]

    def named_index(self):
        i = self.loop_indices[-1]

        return self.bind("index", self.rng.choice([i, f"{i} - 1", f"{i} + 1", self.subscript()]))

    def update(self):
        name, value = self.local("block"), self.block(1)
        forms = [f"{name} += {value}", f"{name} -= {value}", f"{name} = {name} * 3 + {value}"]

        return [self.rng.choice(forms)]

    def output(self):
        operand = self.rng.choice(self.outputs)
        self.stored.append(operand)

        return operand

    def fitted(self, operand, value, is_float=False):
        """On a GPU, a float that an integer type cannot hold becomes anything."""
        is_narrow = operand.dtype in ("bool", "int8", "int16")

        if (is_float or "float" in self.dtype) and is_narrow and self.target.is_parallel:
            return self.cast(value, "int32")

        return value

    def store_of(self, value, is_float=False):
        operand = self.output()

        return [f"{self.place(operand)} = {self.fitted(operand, value, is_float)}"]

    def store(self):
        return self.pick(
            (4, lambda: self.store_of(self.block())),
            (4, lambda: self.store_of(*self.uncast())),
            (0.5, lambda: self.store_of(self.rng.choice(["0", "1", "100"]))),
            (1, self.update_in_place),
        )

    def update_in_place(self):
        operand = self.output()
        place = self.place(operand)
        value = self.fitted(operand, f"{place} + {self.block(0)}")

        return [f"{place} = {value}"]

    def exchange(self):
        """Overwrites what has just been copied elsewhere."""
        operand = self.output()
        place = self.place(operand)
        value = self.rng.choice(["0", self.fitted(operand, self.block(0))])

        return [*self.store_of(place, "float" in operand.dtype), f"{place} = {value}"]

    def for_loop(self, depth, first=None):
        header = self.rng.choice(LOOPS).format(steps=self.steps(), index=self.index(0))
        i = "ij"[len(self.loop_indices)]
        rebinding = [f"    {i} = {i} + 1"] * (self.rng.random() < 0.06 and "static" not in header)
        self.loop_indices.append(i)
        first = first or self.rng.choice([self.store, self.update if self.has("block") else None])
        body = self.suite(depth, first)
        self.loop_indices.pop()

        return [f"for {i} in {header}:", *rebinding, *body]

    def while_loop(self, depth):
        counter, limit = self.fresh(), self.rng.choice(["2", self.steps()])
        self.loop_indices.append(counter)
        body = self.suite(depth)
        self.loop_indices.pop()

        return [f"{counter} = 0", f"while {counter} < {limit}:", *body, f"    {counter} += 1"]

    def branch(self, depth):
        lines = [f"if {self.condition()}:", *self.suite(depth)]

        if self.rng.random() < 0.15:
            lines += [f"elif {self.condition()}:", *self.suite(depth)]

        return lines + (["else:", *self.suite(depth)] if self.rng.random() < 0.4 else [])

    def early_return(self):
        return [f"if {self.condition()}:", *self.suite(0, self.store), "    return"]

    def constant(self):
        name = self.fresh()
        self.scope[name] = "constant"

        return [f"{name}: ntl.constexpr = {self.rng.choice(['1', '2', '3 - 1', '-1 // 2'])}"]

    def no_effect(self):
        constants = [*self.names("constant"), *["flag"] * ("flag" in self.extras), "2"]
        constant = self.rng.choice(constants)
        dead_end = [f"if {constant} == 7:", '    raise ValueError("unreachable")']
        name = self.fresh()
        deleted = [f"{name} = 3", f"del {name}"]
        others = ["pass", f"assert {constant} < 7", f"ntl.static_assert({constant} < 7)"]

        # Only the interpreter runs `del`.
        choices = [dead_end, [self.rng.choice(others)], *[deleted] * (not self.target.is_parallel)]

        return self.rng.choice(choices)

    def unpacking(self):
        a, b, item = self.block(1), self.block(0), self.fresh(["item"])
        value = self.pick(
            (1, lambda: f"{a}, {b}"),
            (1, lambda: f"{self.helper('pair')}({a}, {b})"),
            (2, lambda: f"[{item} * 2 + {self.block(0)} for {item} in ({a}, {b})]"),
        )
        first, second = self.target_name("block"), self.fresh()
        self.scope[second] = "block"

        if self.rng.random() < 0.6:
            return [f"{first}, {second} = {value}"]

        pair = self.fresh(["pair"])

        return [f"{pair} = {value}", f"{first} = {pair}[0]", f"{second} = ntl.maximum(*{pair})"]

    def inlined_call(self):
        """NineToothed inlines a call only where it is the whole value or statement."""
        a, b, operand = self.block(0), self.block(0), self.rng.choice(self.outputs)

        if operand.is_nested or self.rng.random() < 0.6:
            return [f"{self.target_name('block')} = {self.helper('blending')}({a}, {b})"]

        self.stored.append(operand)

        return [f"{self.helper('assigning')}({operand.name}, {self.fitted(operand, a)})"]

    def through_pointers(self):
        """An access that the application addresses itself, between a tensor's two ends."""
        operand = self.rng.choice([self.source(), self.rng.choice(self.outputs)])
        offsets, mask, source = self.fresh(), self.fresh(), f"{operand.name}.source"
        spans = (f"({source}.shape[{d}] - 1) * {source}.stride({d})" for d in range(operand.ndim))
        shift = self.rng.choice(["", "", "", " ^ 1", " ^ 32", " + 1"])
        lines = [
            f"{offsets} = {self.place(operand)}.offsets(){shift}",
            f"{mask} = ({offsets} >= 0) & ({offsets} <= {' + '.join(spans)})",
        ]
        pointers = f"{source}.data_ptr() + {offsets}"

        if self.rng.random() < 0.4:
            pointers, address = self.fresh(), pointers
            lines.append(f"{pointers} = {address}")

        return lines + self.pointer_access(operand, pointers, mask)

    def pointer_access(self, operand, pointers, mask):
        value = self.fitted(operand, self.block(1))
        writes, has_atomics = operand.is_output, operand.dtype in ("int32", "int64")
        operation = self.rng.choice(["add", "add", "max", "xchg"])
        atomic = f"ntl.atomic_{operation}({pointers}, {value}, mask={mask})"
        self.stored += [operand] * writes

        def read(text):
            return self.bind("block", self.cast(text))

        def call(kind, value=value):
            return f"{self.helper(kind)}({pointers}, {value}, {mask})"

        return self.pick(
            (2, lambda: read(f"ntl.load({pointers}, mask={mask}, other=0)")),
            (1, lambda: read(f"{self.helper('loading')}({pointers}, mask={mask})")),
            (2 * writes, lambda: [f"ntl.store({pointers}, {value}, {mask})"]),
            (writes, lambda: [call("storing")]),
            (writes / 2, lambda: [call("storing a pair", f"({value}, 2)")]),
            (writes / 2, lambda: [f"{call('storing')} if 2 > 1 else {call('storing')}"]),
            (writes * has_atomics, lambda: [f"{self.fresh()}: ntl.tensor = {atomic}"]),
            (2 * writes, lambda: read(call(self.rng.choice(["reading back", "swapping"])))),
            (3 * writes * has_atomics, lambda: [atomic]),
            (writes * has_atomics, lambda: read(f"ntl.where({mask}, {atomic}, 0)")),
        )

    def scalar_access(self):
        """All programs add to the first element of ``total``, and each owns a later one."""
        own, first = "ntl.program_id(0) + 1", "total.source.data_ptr()"
        value = self.cast(self.level(), "int32")

        return self.pick(
            (2, lambda: [f"ntl.atomic_add({first}, {value})"]),
            (2, lambda: [f"total.source[{own}] = {value}"]),
            (1, lambda: [f"total.source[{own}] = total.source[{own}] + {value}"]),
            (2, lambda: self.bind("level", self.cast(f"total.source[{own}]"))),
            (not self.target.is_parallel, lambda: self.bind("level", self.cast("total.source[0]"))),
        )
