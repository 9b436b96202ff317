"""The applications of attention, spelt so that no order of the keys rounds differently.

A scaled score is a whole number in [-6, 5]. Each weight is then a power of two that fp16 holds,
and a few hundred of them, times values up to 4, add up exactly in fp32.
"""

import math

MINUS_INFINITY = 'float("-inf")'

LOWEST = "-3.4028234663852886e38"

# Before the scale. The ends are rare, so that the maximum differs between tiles.
KEYS = (-2, 2, *[-1, 1] * 3, *[0] * 6)

# The lanes of a query that are not zero, each of which is 1 or -1.
QUERY_LANES = 2


class Attention:
    """:param head: Follows the name of a tensor that has a tile for each head of a group.
    :param paging: The size of a page of keys, if they are paged.
    """

    def __init__(self, rng, dtype, head, paging):
        self.rng, self.dtype, self.head, self.paging = rng, dtype, head, paging
        # TF32 truncates, so that only fp16 rounds away the error of `exp`.
        self.exp = rng.choice(["exp2"] * 6 + ["exp"] * 2 * (dtype == "float16") + [None])
        places = {"exp2": ["query", "scores", "scores", "exponent", "both"], "exp": ["scores"]}
        self.scaled = rng.choice(places.get(self.exp, ["query", "scores"]))
        self.is_late = self.scaled in ("exponent", "both")
        power = rng.choice([1.0, 0.5, 0.5, 0.25, 2.0] + [-0.5] * (not self.is_late))
        # With ln 2 in the scale, `exp` comes so near a power of two that fp16 rounds to it.
        base = math.log(2) if self.exp == "exp" else 1.0
        self.scale, self.keys = power * base, tuple(key / power for key in KEYS)
        self.factor = rng.choice(["scale", repr(self.scale)])
        # What doubles a weight, where the masks see the scores.
        self.unit = 1 / power if self.is_late else base
        self.divides = self.exp is not None and rng.random() < 0.65
        self.has_logarithm = self.exp is not None and rng.random() < 0.25
        self.has_window = self.has_lowest = False
        # The lines before the loop, and the source of a row's position less a key's.
        self.preamble, self.distance = [], None

    def tolerance(self, target, output_dtype):
        """A GPU rounds a quotient and a logarithm in its own way."""
        if self.exp != "exp" and not (target.is_parallel and (self.divides or self.has_logarithm)):
            return 0

        if output_dtype == "float16":
            return 2**-10

        return 2**-19 if self.exp != "exp" else 2**-16 if self.divides else 2**-13

    def draw(self):
        rng, query = self.rng, f"query{self.head}"
        is_early = self.scaled == "query"
        q = f"({query} * {self.factor}).to(ntl.{self.dtype})" if is_early else query
        before = [f"q = {q}", f"acc = ntl.zeros(output{self.head}.shape, dtype=ntl.float32)"]
        loop = ["page = pages[j]"] * bool(self.paging)
        loop += [f"scores = ntl.dot(q, ntl.trans({self.tile('key')}))"]
        loop[-1] += f" * {self.factor}" * (self.scaled == "scores")
        product, self.preamble = len(loop), before
        is_inline = self.exp is None and rng.random() < 0.25
        loop += [] if is_inline else self.masks()
        parts = self.softmax() if self.exp else ([], [self.accumulation("scores")], [])

        if is_inline:
            parts = [], [self.accumulation(f"({loop.pop().removeprefix('scores = ')})")], []
            product = 0

        before, loop, after = before + parts[0], loop + parts[1], parts[2]

        # A step that does this adds something even where its mask is false.
        match rng.choice(
            [None] * 22 + ["count", "add"] + ["store", "branch", "lag"] * bool(product)
        ):
            case "count":
                before, loop = [*before, "count = 0"], [*loop, "count += 1"]
                after = [*after, "acc += count"]
            case "add":
                loop += ["acc += 1"]
            case "store":
                loop += ["trail[j] = scores"]
            case "branch":
                loop[product:product] = ["if count > 1:", "    scores = -scores"]
                before, loop = [*before, "count = 0"], [*loop, "count += 1"]
            case "lag":
                before = [*before, "sign = ntl.full((q.shape[0],), 1, dtype=ntl.float32)"]
                loop.insert(product, "sign = ntl.where(ntl.max(scores, 1) > 0, -1.0, 1.0)")
                loop.insert(0, "acc *= sign[:, None]")

        # A name for a tile of rows, and then for one of that shape which has none.
        if rng.random() < 0.1:
            other = ["spare = ntl.zeros(acc.shape, dtype=ntl.float32)", "acc += ntl.max(spare)"]
            after = [*after, "spare = -acc", "acc = -spare", "if scale != 7:", *indented(other)]

        limits = ["pages.shape[0]"] * 2 + [f"ntl.cdiv(lengths, {self.paging})"]
        limits = limits if self.paging else ["key.shape[0]"] * 15 + ["1, key.shape[0]"]
        body = [*before, f"for j in range({rng.choice(limits)}):", *indented(loop), *after]
        body += [f"output{self.head} = acc"]
        body = ["if scale != 7:", *indented(body)] if rng.random() < 0.06 else body

        if not self.head:
            return body

        # These tie a head to its place in the loop.
        ties = [[]] * 14 + [["output[h] = acc + h"], ["output[0] = acc"]]

        return ["for h in range(query.shape[0]):", *indented(body + rng.choice(ties))]

    def tile(self, name):
        return f"{name}[{'page' if self.paging else 'j'}]"

    def conditions(self):
        rng, rows = self.rng, f"query{self.head}.offsets(-2)[:, None]"
        columns, length = "key[j].offsets(-2)[None, :]", "key.source.shape[-2]"

        if self.paging:
            columns = f"(j * {self.paging} + ntl.arange(0, {self.paging}))[None, :]"
            length = rng.choice(["lengths", "lengths", "length"])
            held = ["lengths", "lengths + 1", f"ntl.minimum(lengths, {3 * self.paging})"]
            self.preamble += [f"length = {rng.choice(held)}"] * (length == "length")

        if rng.random() < 0.1:
            rows += ".to(ntl.int64)"

        if rng.random() < 0.45:
            rows = f"{rows} + {length} - query.source.shape[-2]"

        if rng.random() < 0.2:
            self.preamble += [f"rows = {rows}"]
            rows = "rows"

        self.distance = f"({rows} - {columns})"
        width = rng.choice([1, 8, 16, 17, 40, "k * 8"])
        tail = rng.choice([f"{columns} < {length}"] * 3 + [f"{length} > {columns}"])
        causal = rng.choice(
            [f"{rows} >= {columns}", f"{columns} <= {rows}"] * 3
            + [f"{rows} - {columns} >= 0", f"~({columns} > {rows})", f"{rows} > {columns}"]
        )
        window = rng.choice(
            [f"{rows} - {columns} < {width}", f"{columns} >= {rows} - {width}"] * 2
            + [f"ntl.abs{self.distance} < {width}"]
        )
        unusual = [f"({causal}) | ({columns} < 4)", f"{rows} <= {columns}", f"{rows} != {columns}"]
        kinds = [[]] * 3 + [[causal]] * 6 + [[causal, window]] * 3 + [[window]]
        picked = rng.choice([*kinds, [rng.choice(unusual)]])
        self.has_window = window in picked
        picked = [tail] * (rng.random() < 0.8) + picked + ["allowed[j]"] * (rng.random() < 0.08)

        if len(picked) > 1 and rng.random() < 0.5:
            return [*picked[:-2], " & ".join(f"({each})" for each in picked[-2:])]

        return picked

    def masks(self):
        rng = self.rng
        masks = [self.masked(condition) for condition in self.conditions()]

        if masks and rng.random() < 0.2:
            masks[-1] = ["if flag:", *indented(masks[-1])]

        if rng.random() < 0.12:
            masks.insert(rng.randint(0, len(masks)), ["scores += bias[j]"])

        # Far above the diagonal this is NaN, which an added mask does not hide.
        if self.divides and not self.has_logarithm and rng.random() < 0.06:
            masks.insert(0, [f"scores += ntl.sqrt(({self.distance} + 40).to(ntl.float32)) * 0"])

        return [line for lines in masks for line in lines]

    def masked(self, condition):
        rng, lines = self.rng, []

        if rng.random() < 0.3:
            lines, condition = [f"mask = {condition}"], "mask"

        if self.exp is None:
            fill = rng.choice(["0"] * 3 + ["0.0"] * 3 + ["1"])
            forms = [f"scores = ntl.where({condition}, scores, {fill})"] * 4

            return [*lines, rng.choice([*forms, f"scores = scores * ({condition})"])]

        # A finite fill gives weight to the keys of a row that is masked entirely.
        finite = ["-1e30", "0.0", repr(-5 * self.unit)] + ["-10000.0"] * (self.exp == "exp2")
        fill = rng.choice([MINUS_INFINITY] * 18 + finite + [LOWEST] * (not self.is_late))
        self.has_lowest |= fill == LOWEST
        forms = [f"scores = ntl.where({condition}, scores, {fill})"] * 5
        forms += [f"scores = ntl.where(~({condition}), {fill}, scores)"]
        is_exact = fill in (MINUS_INFINITY, "-10000.0")
        forms += [f"scores += ntl.where({condition}, 0.0, {fill})"] * 2 * is_exact

        if is_exact and rng.random() < 0.05:
            added = f"added = ntl.where({condition}, 0.0, {fill})"

            return [*lines, added, "added += scores", "scores = added"]

        return [*lines, rng.choice(forms)]

    def accumulation(self, weights, start="acc"):
        kind = self.rng.choice([f"ntl.{self.dtype}", "q.dtype", f"{self.tile('value')}.dtype"])
        weights, values = f"{weights}.to({kind})", self.tile("value")

        match self.rng.choice([None] * 25 + ["root", "bits"]):
            # NaN from the fourth step on, even under weights of 0.
            case "root":
                values = f"({values} + ntl.sqrt(ntl.cast(2 - j, ntl.float32)) * 0).to({kind})"
            # Multiples of 1/8, which are not linear in the weights.
            case "bits" if (self.exp, self.dtype) == ("exp2", "float16"):
                weights += ".to(ntl.bfloat16).to(ntl.float16, bitcast=True)"

        operands = f"{weights}, {values}"
        forms = [f"acc = {start} + ntl.dot({operands})", f"acc = ntl.dot({operands}, {start})"]

        return self.rng.choice(forms + [f"acc += ntl.dot({operands})"] * (start == "acc"))

    def softmax(self):
        """The lines before the loop, in it and after it."""
        rng, rows, head = self.rng, "(q.shape[0],)", self.head
        # From -inf, a row is NaN once its first tile is masked, as it often is before a window.
        starts = [MINUS_INFINITY] * (3 if self.has_window else 12) + ["-1e30"] * 3 + ["-10000.0"]
        start = rng.choice(starts) if rng.random() < 0.96 else "0.0"
        ones = f"ntl.full({rows}, 1, dtype=ntl.float32)"
        before = [
            f"top = ntl.full({rows}, {start}, dtype=ntl.float32)",
            f"norm = {rng.choice([f'ntl.zeros({rows}, dtype=ntl.float32)'] * 2 + [ones])}",
        ]

        # The number overflows its type.
        if start == MINUS_INFINITY and rng.random() < 0.1:
            before[0] = f"top = (ntl.zeros({rows}, dtype=ntl.float16) - 1e30).to(ntl.float32)"

        times = f" * {self.factor}"
        inner, outer = (times * (self.scaled == place) for place in ("both", "exponent"))
        loop, shift = [f"new = ntl.maximum(top, ntl.max(scores, 1){inner})"], "new"

        # Beside a row of NaN, `share` may take a maximum of `LOWEST` for -inf.
        guarding = 1 if self.has_lowest else 0.7 if self.has_window else 0.2

        if start == MINUS_INFINITY and rng.random() < guarding:
            shift = rng.choice(["shift"] * 3 + ["new"])
            loop += [f"{shift} = ntl.where(new == {MINUS_INFINITY}, 0.0, new)"]

        loop += [
            f"weights = ntl.{self.exp}((scores{inner} - {shift}[:, None]){outer})",
            f"decay = ntl.{self.exp}((top - {shift}){outer})",
        ]
        updates = [
            ["top = new"],
            [f"norm = norm * decay + ntl.sum(weights, {rng.choice(['1', 'axis=-1'])})"],
            rng.choice(
                [
                    [self.accumulation("weights", "acc * decay[:, None]")],
                    ["acc *= decay[:, None]", self.accumulation("weights")],
                ]
            ),
        ]
        loop += [line for lines in rng.sample(updates, 3) for line in lines]
        divisions = ["acc /= norm[:, None]", "acc = acc / norm[:, None]"] * 2
        divisions += ["acc = acc * (1 / norm)[:, None]"]
        divisions += ["acc = acc / ntl.where(norm == 0, 1.0, norm)[:, None]"]
        after = [rng.choice(divisions) if self.divides else f"norms{head} = norm[:, None]"]
        peak = f"top{outer} + ntl.{self.exp.replace('exp', 'log')}(norm)"
        after += [f"peaks{head} = ({peak})[:, None]"] * self.has_logarithm
        after += [f"peaks{head} = top[:, None]"] * (not self.divides and not self.has_logarithm)

        return before, loop, after


def indented(lines):
    return [f"    {line}" for line in lines]
