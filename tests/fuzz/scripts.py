"""A drawn program as data, as a script that reproduces it, and as that script once loaded."""

import dataclasses
import functools
import pathlib
import re
import textwrap

import ninetoothed
import triton
from ninetoothed import Symbol, Tensor
from triton.runtime.interpreter import InterpretedFunction

TEMPLATE = """\
# Run with PYTHONPATH=tests NINETOOTHED_SPEC=strict, and TRITON_INTERPRET=1 if there is no GPU.
from math import inf

import ninetoothed.language as ntl
import triton
from triton.runtime.interpreter import InterpretedFunction

TENSORS = {{
{tensors}
}}

OPTIONS = {options!r}

CALLS = [
{calls}
]


{helpers}def shared(t, B):
{shared}


def arrangement({parameters}, B):
{arranged}


def application({parameters}):
{body}


if __name__ == "__main__":
    from fuzz.compare import compare

    print(dict(compare(__file__)))
"""

AOT_DTYPES = {"bool": "i1"}


@dataclasses.dataclass(frozen=True)
class Target:
    """:param is_parallel: Whether it is for a GPU, where programs run in any order."""

    is_parallel: bool = False
    is_aot: bool = False


@dataclasses.dataclass
class Program:
    """:param tensors: For each argument in order, its ``dtype`` and the keywords of ``Tensor``.
    :param arranged: For each argument that is not a scalar, the lines that arrange it.
    :param shared: The lines of ``shared(t, B)``, which ``arranged`` may call.
    :param helpers: The source of each helper, by its name.
    :param lanes: About how many elements a tile has.
    :param sizes: The values of ``B`` among which a tuner may choose.
    :param options: How the library makes it. ``room`` multiplies the limits on stock's run.
        ``values`` gives a tensor the numbers to draw from, and ``sparse`` how many in a row
        are not zero. ``tolerance`` is the error allowed, relative to a result or to 1.
    """

    tensors: dict
    arranged: dict
    body: list
    calls: list
    lanes: int
    shared: list = dataclasses.field(default_factory=list)
    helpers: dict = dataclasses.field(default_factory=dict)
    sizes: tuple = ()
    options: dict = dataclasses.field(default_factory=dict)

    def text(self):
        parameters = ", ".join(self.tensors)
        arranged = [line for lines in self.arranged.values() for line in lines]

        return TEMPLATE.format(
            tensors=indented(f"{name!r}: {tensor!r}," for name, tensor in self.tensors.items()),
            options=self.options,
            calls=indented(f"{call!r}," for call in self.calls),
            helpers="".join(f"{source}\n\n\n" for source in self.helpers.values()),
            shared=indented([*self.shared, "return t"]),
            parameters=parameters,
            arranged=indented([*arranged, f"return {parameters}"]),
            body=indented(self.body),
        )


def indented(lines):
    return textwrap.indent("\n".join(lines), "    ")


def mentions(lines, name):
    return any(re.search(rf"(?<![\w.]){name}\b", line) for line in lines)


class Script:
    def __init__(self, path):
        self._code = compile(pathlib.Path(path).read_text(), str(path), "exec")
        self.path = str(path)
        module = self._run()
        self.tensors, self.options, self.calls = (
            module["TENSORS"],
            module["OPTIONS"],
            module["CALLS"],
        )
        self.views = [name for name, tensor in self.tensors.items() if tensor["ndim"]]
        self.target = Target(self.options["is_parallel"], self.options["is_aot"])

    def _run(self):
        module = {"__name__": "fuzzed"}
        exec(self._code, module)

        return module

    def parts(self, size=None, is_typed=False):
        """The first arguments of ``make``, fresh, since making and interpreting edit them.

        :param size: What ``B`` is. By default it is a keyword of each call.
        """
        module, tensors = self._run(), []
        size = size or Symbol("B", constexpr=True, upper_bound=4096)

        for name, keywords in self.tensors.items():
            dtype = keywords["dtype"]
            dtype = AOT_DTYPES.get(dtype) or getattr(ninetoothed, dtype)
            value = {"value": self.calls[0][name]} if keywords.get("constexpr") else {}
            tensors.append(
                Tensor(**keywords | ({"dtype": dtype, **value} if is_typed else {"dtype": None}))
            )

        return functools.partial(module["arrangement"], B=size), module["application"], tensors

    def make_stock(self, num_warps=1):
        arrangement, application, tensors = self.parts()
        stock = ninetoothed.make(
            arrangement,
            application,
            tensors,
            num_warps=num_warps,
            num_stages=self.options["num_stages"],
        )

        # Stock pastes compiled helpers into its module, and overlooks interpreted ones.
        for name, value in application.__globals__.items():
            if isinstance(value, triton.runtime.JITFunction | InterpretedFunction):
                stock._kernel.fn.__globals__.setdefault(name, value)

        return stock


def keywords_of(call):
    return {"B": call["B"]} if "B" in call else {}
