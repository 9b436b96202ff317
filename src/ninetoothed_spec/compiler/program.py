"""What runs for a call: a guard, buffers and launches. It is plain data, and holds no IR."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ninetoothed_spec.arith.formula import Evaluation, Formula, substitution
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.remarks import Remark


@dataclass(frozen=True)
class Pointer:
    """:param name: Of one of the stock kernel's parameters, or of a buffer.
    :param is_aligned: Whether the guard shows that 16 divides the address.
    """

    name: str
    is_aligned: bool = False


@dataclass(frozen=True)
class Scalar:
    """A parameter that is passed as it is, at run time or as a ``constexpr``."""

    name: str


@dataclass(frozen=True)
class Integer:
    """The JIT leaves the last two fields to Triton, which sees the value."""

    value: Formula
    width: int | None = None
    is_aligned: bool = False


@dataclass(frozen=True)
class Descriptor:
    """A tensor descriptor, through which a launch loads or stores boxes. Its fill is zero."""

    pointer: str
    shape: tuple[Formula, ...]
    strides: tuple[Formula, ...]
    box: tuple[int, ...]


Argument = Pointer | Scalar | Integer | Descriptor


@dataclass(frozen=True)
class Buffer:
    """Memory of one call's own, which starts aligned and holds anything.

    :param dtype: PyTorch's name for it.
    """

    name: str
    dtype: str
    count: Formula


@dataclass(frozen=True)
class Launch:
    """:param source: A module that defines the kernel ``entry``, or ``None`` for stock's."""

    source: str | None
    entry: str
    grid: Formula
    arguments: tuple[Argument, ...]
    num_warps: int
    num_stages: int


@dataclass(frozen=True)
class Check:
    text: str
    condition: Formula


@dataclass(frozen=True)
class Program:
    """Its formulas speak of the stock kernel's parameters, and of a pointer as its address.

    :param hit: Whether it is a fast path, not only stock's kernel with its corrections.
    :param launches: They run in order on one stream. The last is the application's.
    :param listing: The application's kernel and a launcher, for people. ``None`` for stock's.
    :param is_provisional: Whether a layout that recurs gets a better program.
    """

    name: str
    hit: bool
    hint: TilingHint
    schedule: Schedule
    launches: tuple[Launch, ...]
    buffers: tuple[Buffer, ...] = ()
    guard: tuple[Check, ...] = ()
    listing: str | None = None
    remarks: tuple[Remark, ...] = ()
    is_provisional: bool = False

    def first_broken(self, values: Mapping[str, Any]) -> Check | None:
        evaluate = Evaluation(values)

        return next((check for check in self.guard if not evaluate(check.condition)), None)

    def noting(self, *remarks: Remark) -> Program:
        return replace(self, remarks=(*self.remarks, *remarks)) if remarks else self

    def under(self, tuned: Schedule) -> Program:
        """With those of the tuner's choices that no pass reads."""
        options: dict[str, Any] = {"num_warps": tuned.num_warps, "num_stages": tuned.num_stages}
        schedule = replace(
            self.schedule, block_sizes=tuned.block_sizes, tiles=tuned.tiles, **options
        )
        # A copy has warps of its own.
        copies = len(self.schedule.copies)
        own = (replace(launch, **options) for launch in self.launches[copies:])

        return replace(self, schedule=schedule, launches=(*self.launches[:copies], *own))

    def substituted(self, replacements: Mapping[str, Formula]) -> Program:
        """:param replacements: For a pointer, the name of a buffer."""
        substitute = substitution(replacements)

        def argument(old: Argument) -> Argument:
            match old:
                case Pointer(name):
                    return replace(old, name=str(substitute(name)))
                case Integer(value):
                    return replace(old, value=substitute(value))
                case Descriptor(pointer, shape, strides, box):
                    layout = (tuple(map(substitute, numbers)) for numbers in (shape, strides))

                    return Descriptor(str(substitute(pointer)), next(layout), next(layout), box)

            return old

        def launch(old: Launch) -> Launch:
            arguments = tuple(map(argument, old.arguments))

            return replace(old, grid=substitute(old.grid), arguments=arguments)

        return replace(
            self,
            launches=tuple(map(launch, self.launches)),
            buffers=tuple(replace(b, count=substitute(b.count)) for b in self.buffers),
            guard=tuple(Check(c.text, substitute(c.condition)) for c in self.guard),
        )


@dataclass(frozen=True)
class Staging:
    """What a pass puts before the application's launch.

    :param replacements: What that launch takes in place of some of its parameters.
    """

    buffers: tuple[Buffer, ...] = ()
    launches: tuple[Launch, ...] = ()
    guard: tuple[Check, ...] = ()
    replacements: tuple[tuple[str, Formula], ...] = ()
